"""`budget_threshold`, and what any rule does with new rows and on disk."""

import json
import math
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import fairsel_fast as fs
from fairsel_fast.common.wording import percent, share
from fairsel_fast.decisions import lookup

AWKWARD = [0.0, -0.0, 1.0, 1 + 1e-12, 0.1, 0.3, 0.7, 5e-324, 1e308, math.inf]
NUMBERS = st.one_of(
    st.sampled_from([*AWKWARD, *(-x for x in AWKWARD)]), st.floats(allow_nan=False, width=32)
)
PROBS = st.one_of(
    st.integers(0, 20).map(lambda k: k / 20),
    st.sampled_from([1e-300, 1e-17, 1 - 2**-53, 1 - 2**-24, 0.5 + 2**-53]),
    st.floats(0, 1),
)
SCORES = st.one_of(
    *(
        st.fixed_dictionaries({kind: st.lists(values, min_size=1, max_size=20), "cut": cuts})
        for kind, values, cuts in (
            ("logits", NUMBERS, st.sampled_from([None, 0.3])),
            ("probs", PROBS, st.sampled_from([None, 0.3])),
            ("scores", st.integers(1, 10), st.sampled_from([4, 4.5, 4.3])),
        )
    ),
    st.lists(NUMBERS, min_size=1, max_size=20).map(
        lambda sure: {"confidence": sure, "predictions": np.arange(len(sure)) % 3}
    ),
)


def size_of(scores):
    return len(next(value for key, value in scores.items() if key != "cut"))


@given(SCORES, st.integers(0, 99), st.integers(0, 1))
def test_the_budget_takes_the_last_point_of_the_curves_within_it(scores, hundredths, positive):
    size = size_of(scores)
    labels = np.arange(size) % 2
    options = {"review_budget": hundredths / 100, "positive_class": positive}
    rule = fs.budget_threshold(labels, labels, **scores, **options)
    accepted = fs.coverage_curves(labels, labels, **scores, points=None).accepted
    expected = accepted[(size - accepted) * 100 <= hundredths * size][0]
    assert rule.accept(**scores).sum() == expected == rule.counts.counts[:, :2].sum()


@given(SCORES, st.integers(0, 99), st.randoms(use_true_random=False))
def test_separate_cutoffs_defer_the_most_mistakes_within_the_budget(scores, hundredths, random):
    size = size_of(scores)
    labels = np.array([random.randrange(2) for _ in range(size)])
    rule = fs.budget_threshold(
        labels, labels, **scores, review_budget=hundredths / 100, separate=True
    )
    rows = rule.read(**scores)
    values, flagged = rows.values.numpy(), rows.flagged.numpy()
    wrong = rows.predictions.numpy() != labels
    outward = values if rule.cut is None else np.where(flagged, values, -values)
    choices = [
        [np.zeros(size, bool), *(side & (outward <= last) for last in outward[side])]
        for side in (flagged, ~flagged)
    ]
    within = [
        a | b for a in choices[0] for b in choices[1] if (a | b).sum() * 100 <= hundredths * size
    ]
    deferred = ~rule.accept(**scores).numpy()
    assert deferred.sum() * 100 <= hundredths * size
    assert wrong[deferred].sum() == max(wrong[choice].sum() for choice in within)


@settings(max_examples=30)
@given(SCORES, st.booleans(), st.sampled_from([None, 0.9]))
def test_awkward_scores_certify_with_the_counts_that_the_rule_gives(scores, separate, budget):
    scores = {k: v if k == "cut" else np.repeat(v, 30) for k, v in scores.items()}
    size = size_of(scores)
    labels = np.arange(size) // 30 % 2
    policy = {"max_risk": 0.6, "review_budget": budget, "separate": separate}
    rule = fs.certify_threshold(labels, [0] * size, **scores, **policy)
    tested = rule.certificate.tests[0].tested if rule.certificate.certified else 0
    assert rule.accept(**scores).sum() == tested


@given(st.lists(NUMBERS | st.floats(allow_nan=False), min_size=1, max_size=30))
def test_the_table_of_leading_bits_places_scores_as_a_search_does(monkeypatch, marks):
    monkeypatch.setattr(lookup, "_MANY", 0)
    edges = torch.tensor(marks[::2], dtype=torch.float64).unique()
    beside = (
        edges.nextafter(torch.tensor(end, dtype=torch.float64)) for end in (-math.inf, math.inf)
    )
    values = torch.cat([torch.tensor(marks, dtype=torch.float64), -edges, *beside])
    assert lookup.bucket_of(values, edges).tolist() == (values[:, None] >= edges).sum(1).tolist()
    assert set(lookup.rows_near(values, edges).tolist()) >= set(
        np.flatnonzero(np.isin(values, edges))
    )


def test_the_budget_is_counted_in_decimals_and_divided_as_asked():
    logits = np.arange(1, 101) * np.tile([1, -1], 50)
    labels = np.zeros(100, int)
    rule = fs.budget_threshold(labels, labels, logits=logits, review_budget=0.29)
    assert (rule.clear, rule.flag, rule.threshold, rule.coverage) == (-30, 30, 15, 0.71)
    rule = fs.budget_threshold(labels, labels, logits=logits, review_budget=0.2, flag_share=0.75)
    deferred = ~rule.accept(logits=logits).numpy()
    assert (deferred[logits > 0].sum(), deferred[logits < 0].sum()) == (15, 5)


@pytest.mark.parametrize("separate", [False, True])
def test_whole_weights_act_as_repeated_rows(separate):
    rng = np.random.default_rng(0)
    logits, weights, (labels, groups) = (
        rng.normal(size=300),
        rng.integers(1, 5, 300),
        rng.integers(2, size=(2, 300)),
    )
    options = {"review_budget": 0.2, "separate": separate}
    rule = fs.budget_threshold(labels, groups, logits=logits, weights=weights, **options)
    labels, groups, logits = (x.repeat(weights) for x in (labels, groups, logits))
    assert rule.to_dict() == fs.budget_threshold(labels, groups, logits=logits, **options).to_dict()


def test_a_budget_needs_no_labels_and_no_groups(tmp_path):
    logits, groups = np.arange(1, 101) * np.tile([1, -1], 50), ["a"] * 50 + ["b"] * 50
    rule = fs.budget_threshold(None, groups, logits=logits, review_budget=0.2)
    assert rule == fs.budget_threshold(logits > 9, logits=logits, review_budget=0.2)
    assert (rule.counts, rule.coverage) == (None, 0.8)
    assert rule.decided.group_counts == ((15, 15, 20), (25, 25, 0))
    rule.save(tmp_path / "rule.json")
    assert fs.ThresholdRule.load(tmp_path / "rule.json").to_dict() == rule.to_dict()
    with pytest.raises(ValueError, match="separate needs labels"):
        fs.budget_threshold(logits=logits, review_budget=0.2, separate=True)


@pytest.mark.parametrize(
    ("cutoffs", "positive_class", "decided"),
    [
        ((0.1, 0.3), 1, [1, 2, 0, 0, 0, 0, 0]),
        ((0.7, 0.9), 1, [1, 1, 1, 1, 1, 2, 0]),
        ((0.3, 0.3), 1, [1, 1, 1, 0, 0, 0, 0]),
        ((None, 0.3), 1, [2, 2, 0, 0, 0, 0, 0]),
        ((0.3, 0.1), 0, [0, 2, 1, 1, 1, 1, 1]),
        ((0.7, 0.7), 0, [0, 0, 0, 0, 0, 1, 1]),
    ],
)
def test_cutoffs_past_the_cut_decide_and_are_saved(cutoffs, positive_class, decided, tmp_path):
    rule = fs.ThresholdRule(
        "probs", clear=cutoffs[0], flag=cutoffs[1], positive_class=positive_class
    )
    rule.save(tmp_path / "rule.json")
    loaded = fs.ThresholdRule.load(tmp_path / "rule.json")
    assert loaded.decide(probs=[0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9]).tolist() == decided
    assert json.loads((tmp_path / "rule.json").read_text())["version"] == 2
    assert ("at or above" in str(rule)) == (cutoffs[0] != cutoffs[1])


def test_counts_and_effects_by_hand():
    labels, groups = [1, 1, 0, 0, 1, 0], list("ababab")
    rule = fs.budget_threshold(labels, groups, logits=[4, 3, 2, -2, 1, -1], review_budget=0.4)
    assert rule.counts.group_counts.tolist() == [[[1, 0, 0], [1, 0, 1]], [[0, 1, 1], [1, 0, 0]]]
    assert list(vars(rule.review.effects[0]).values()) == ["a", 2 / 3, 1 / 2, 2 / 3, 1 / 2]
    assert (rule.review.overall.accuracy_before, rule.review.overall.accuracy) == (5 / 6, 3 / 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("decimals", [1, 2, 9])
def test_a_score_keeps_its_side_when_widened_or_printed(dtype, decimals):
    rng = np.random.default_rng(decimals)
    exact = expit(rng.normal(0, 3, 3000))
    labels, probs = rng.random(3000) < exact, exact.round(decimals).astype(dtype)
    printed = probs.astype(str).astype(float)
    rules = [
        *(
            fs.budget_threshold(labels, labels, probs=probs, review_budget=budget, separate=apart)
            for budget in np.linspace(0.02, 0.6, 12)
            for apart in (False, True)
        ),
        fs.certify_threshold(labels, [0] * 3000, probs=probs, max_risk=0.1),
    ]
    for rule in rules:
        decided = rule.decide(probs=probs)
        assert decided.equal(rule.decide(probs=probs.astype(float)))
        assert decided.equal(rule.decide(probs=printed))


@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_a_saved_rule_is_exact_at_its_printed_boundary(kind, tmp_path):
    logits = torch.randn(5000) * 3
    labels, scores = (
        torch.rand(5000) < logits.sigmoid(),
        logits if kind == "logits" else logits.sigmoid(),
    )
    rule = fs.certify_threshold(labels, ["a", "b"] * 2500, **{kind: scores}, max_risk=0.08)
    rule.save(tmp_path / "rule.json")
    loaded = fs.ThresholdRule.load(tmp_path / "rule.json")
    assert (loaded, loaded.to_dict()) == (rule, rule.to_dict())
    texts = [clause.split()[-1] for clause in loaded.clauses().values()]
    assert max(map(len, texts)) <= 7
    for dtype in (torch.float32, torch.float64):
        on = torch.tensor(list(map(float, texts)), dtype=dtype)
        assert loaded.decide(**{kind: on}).tolist() == [1, 0]
        assert loaded.decide(**{kind: on.nextafter(on.flip(0))}).tolist() == [2, 2]


def test_a_rule_by_hand():
    rule = fs.ThresholdRule("scores", clear=2, flag=8, cut=4)
    assert str(rule) == "clear a score at or below 2; flag a score at or above 8; defer the rest"
    assert rule.decide(scores=[2, 3, 7, 8]).tolist() == [1, 2, 2, 0]
    assert rule.count([0, 1], ["a", "a"], scores=[2, 3]).counts.tolist() == [[0, 1, 0], [0, 0, 1]]
    sure = fs.ThresholdRule("confidence", clear=0.5, flag=0.5)
    assert sure.accept(confidence=[0.4, 0.5]).tolist() == [False, True]
    with pytest.raises(TypeError, match="in units of scores=, and cannot take probs="):
        rule.accept(probs=[0.5])
    with pytest.raises(ValueError, match="the rule's cut is 4"):
        rule.accept(scores=[1], cut=5)
    with pytest.raises(ValueError, match="takes 1 logits a row, not 3"):
        fs.ThresholdRule("logits", clear=-1, flag=1).accept(logits=[[1, 2, 3]])
    with pytest.raises(ValueError, match="scores has nan at row 1"):
        rule.accept(scores=[1, math.nan])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "has version 4, and this release reads up to 3"),
        ({"version": 3}, "it has no 'by'"),
        ({"format": "other"}, "but a 'other' file"),
        ({"flag": math.nan}, "NaN is not valid JSON"),
        ({"flag": "high"}, "expected a number"),
        ({"flag": -1, "version": 1}, "must each lie on its side of the cut"),
        ({"clear": 3, "version": 2}, "flag must be at least clear"),
        ({"origin": {"group": "sex"}}, "a list of column names"),
        ({"unlabelled": {"counts": [1], "groups": [], "group_counts": []}}, "do not fit"),
        ({"counts": []}, "damaged"),
        ({"kind": "odds"}, "kind must be one of"),
        ({"columns": {"logits": 3}}, "a list of column names"),
        ({"counts": {"counts": [[1]], "groups": []}}, "damaged"),
    ],
)
def test_a_damaged_file_is_refused(change, message, tmp_path):
    rule, path = fs.ThresholdRule("logits", clear=-math.inf, flag=2), tmp_path / "rule.json"
    rule.save(path)
    assert fs.ThresholdRule.load(path) == rule
    path.write_text(json.dumps(json.loads(path.read_text(), parse_constant=pytest.fail) | change))
    with pytest.raises(ValueError, match=message):
        fs.ThresholdRule.load(path)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    rule, path = fs.ThresholdRule("probs", clear=0.08, flag=0.93), tmp_path / "rule.json"
    rule.save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fs.ThresholdRule("probs", clear=0.1, flag=0.9).save(path)
    assert (fs.ThresholdRule.load(path), list(tmp_path.iterdir())) == (rule, [path])


def test_shares_are_not_rounded_onto_a_limit():
    assert [share(x) for x in (0, 1e-5, 0.25, 0.99999)] == ["0.0%", "0.001%", "25.0%", "99.999%"]
    assert [share(x, 0.05) for x in (0.04996, 0.05, 0.05001)] == ["4.996%", "5%", "5.001%"]
    assert share(0.01255, 0.01255) == "1.255%"
    assert (percent(0.1), percent(1e-7, complement=True)) == ("10%", "99.99999%")
