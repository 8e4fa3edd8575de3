"""`certify_threshold`, against tests done one candidate and one group at a time."""

import importlib.util
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import binom

import fairsel_fast as fs
from fairsel_fast.decisions import pilot as pilot_module
from fairsel_fast.decisions.candidates import candidates_for, shared_candidates
from fairsel_fast.decisions.pilot import draw_pilot
from fairsel_fast.decisions.policy import Policy, limited
from fairsel_fast.decisions.sample import read_sample
from fairsel_fast.decisions.scale import read_scored
from fairsel_fast.decisions.search import Search
from fairsel_fast.decisions.tally import Bucketed
from fairsel_fast.inputs.scores import GivenScores

CPU = torch.device("cpu")


def rows(size=4000, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-0.5, 4, size)
    return (rng.random(size) < expit(logits)).astype(int), rng.integers(2, size=size), logits


def of_kind(kind, logits):
    """The arguments, each row's prediction, and the value that cut-offs are compared with."""
    three = np.stack([np.zeros_like(logits), logits, np.cos(logits * 50) - 4], 1)
    ordered = np.sort(three, 1)
    kappa = (ordered[:, 2] - np.logaddexp(ordered[:, 0], ordered[:, 1]) + math.log(2)) / 2
    p, deciles, sure = expit(logits), np.ceil(expit(logits / 3) * 10), -np.exp(-abs(logits))
    return {
        "logits": ({"logits": logits}, logits > 0, logits),
        "logits, cut": ({"logits": logits, "cut": 0.3}, logits > 0.3, logits),
        "probs": ({"probs": p}, p > 0.5, p),
        "probs, cut": ({"probs": p, "cut": 0.3}, p > 0.3, p),
        "rounded probs": ({"probs": p.round(2)}, p.round(2) > 0.5, p.round(2)),
        "deciles": ({"scores": deciles, "cut": 5}, deciles > 5, deciles),
        "confidence": ({"confidence": sure, "predictions": logits > 0}, logits > 0, sure),
        "class logits": ({"logits": three}, three.argmax(1), kappa),
        "class probs": ({"probs": softmax(three, 1)}, three.argmax(1), softmax(three, 1).max(1)),
    }[kind]


KINDS = [
    *("logits", "logits, cut", "probs", "probs, cut", "rounded probs", "deciles"),
    *("confidence", "class logits", "class probs"),
]


def sample_of(labels, groups, arguments, positive_class=1, clusters=None):
    scored = read_scored(GivenScores.of(arguments), positive_class, CPU)
    return read_sample(
        scored, labels, groups, label_cut=None, unknown_group=None, clusters=clusters
    )


def accepted_by(clear, flag, values, predicted, positive_class, two_sided):
    def reach(cutoff, upward):
        return np.zeros(len(values), bool) if cutoff is None else upward(values, cutoff)

    low = np.less_equal if two_sided else np.greater_equal
    ways = (low, np.greater_equal) if positive_class == 1 else (np.greater_equal, low)
    return np.where(predicted == positive_class, reach(flag, ways[1]), reach(clear, ways[0]))


def risk_counts(risk, labels, predicted, positive_class, accepted):
    positive, flagged = labels == positive_class, predicted == positive_class
    among, mistake = {
        "error": (True, labels != predicted),
        "fdr": (flagged, ~positive),
        "fnr": (positive, ~flagged),
        "fpr": (~positive, flagged),
    }[risk]
    return (accepted & among & mistake).sum(), (accepted & among).sum()


@pytest.mark.parametrize(
    ("kind", "risk", "positive_class"),
    [
        *((kind, "error", 1) for kind in KINDS),
        *(
            (kind, *risk)
            for kind in ("probs", "class logits")
            for risk in (("fdr", 0), ("fnr", 1), ("fpr", 1))
        ),
    ],
)
def test_the_rule_is_the_passing_candidate_with_most_coverage(kind, risk, positive_class):
    labels, groups, logits = rows()
    arguments, predicted, values = of_kind(kind, logits)
    options = {"max_risk": 0.1, "risk": risk, "positive_class": positive_class, "separate": False}
    rule = fs.certify_threshold(labels, groups, **arguments, **options)
    sample = sample_of(labels, groups, arguments, positive_class)
    draw = draw_pilot(sample)
    candidates = shared_candidates(sample.rows.take(draw.pilot))
    search = Search(sample, candidates, draw)
    shares = search.shares(Policy({risk: 0.1}, 0.05)).risks[0]
    is_tested = ~np.isin(np.arange(len(labels)), draw.pilot)

    def counts(rows):
        return [
            risk_counts(risk, labels, predicted, positive_class, rows & (groups == group))
            for group in (0, 1)
        ]

    best, level = np.zeros(len(labels), bool), 0
    for index, share in enumerate(shares):
        accepted = accepted_by(
            *candidates[index], values, predicted, positive_class, rule.cut is not None
        )
        level += share
        if binom.cdf(*np.transpose(counts(accepted & is_tested)), 0.1).max() > level:
            level = 0
        elif binom.cdf(*np.transpose(counts(accepted)), 0.1).max() <= 0.05:
            best = accepted
    best_counts, best_p_values = counts(best), binom.cdf(*np.transpose(counts(best)), 0.1)
    assert 0.2 < best.mean() == rule.coverage < 1
    assert (np.asarray(rule.accept(**arguments)) == best).all()
    assert [(test.mistakes, test.tested) for test in rule.certificate.tests] == best_counts
    assert [test.p_value for test in rule.certificate.tests] == pytest.approx(best_p_values)


@pytest.mark.parametrize("kind", KINDS)
def test_the_rule_is_a_point_of_the_curves(kind):
    labels, groups, logits = rows()
    arguments = of_kind(kind, logits)[0]
    rule = fs.certify_threshold(labels, groups, **arguments, max_risk=0.05)
    curves = fs.coverage_curves(labels, groups, **arguments, points=None)
    assert curves.coverage[curves.threshold >= rule.threshold][-1] == rule.coverage


@pytest.mark.parametrize("clusters", [None, np.arange(1000) // 3])
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("limits", [{"fdr": 0.1}, {"fpr": 0.1, "fnr": 0.2, "review_budget": 0.3}])
def test_the_levels_add_up_to_delta_and_owe_nothing_to_a_tested_row(limits, overlap, clusters):
    """That is what the proof rests on. Only the sizes of separate groups may play a part."""
    labels, groups, logits = rows(1000)
    draw = draw_pilot(sample_of(labels, groups, {"logits": logits}, clusters=clusters))
    in_pilot, found = np.isin(np.arange(1000), draw.pilot), []
    for other_labels, other_groups, other_logits in (
        rows(1000),
        (1 - labels, groups * 0, logits / 9),
    ):
        own = (
            np.where(in_pilot, groups, other_groups) if overlap or clusters is not None else groups
        )
        sample = sample_of(
            np.where(in_pilot, labels, other_labels),
            {"a": own == 0, "b": own == 1} if overlap else own,
            {"logits": np.where(in_pilot, logits, other_logits)},
            clusters=clusters,
        )
        candidates = candidates_for(sample.rows.take(draw.pilot), Policy(limits, 0.05), True)
        search = Search(sample, candidates, draw)
        found.append(shares := search.shares(Policy(limits, 0.05)))
        assert shares.risks.sum() + shares.deferrals[:, 0].sum() == pytest.approx(0.05)
        assert search.units[-1] == (1000 - len(draw.pilot) if clusters is None else 334 - 33)
    assert (found[0].risks == found[1].risks).all()


def test_the_pilot_favours_no_score_and_no_label_among_ties():
    chosen = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        labels, scores = rng.random(400) < 0.3, rng.integers(4, size=400)
        pilot = draw_pilot(sample_of(labels, None, {"scores": scores, "cut": 1.5})).pilot
        assert len(set(pilot)) == 40
        chosen.append([labels[pilot].mean(), scores[pilot].mean()])
    assert np.mean(chosen, 0) == pytest.approx([0.3, 1.5], rel=0.06)
    # Fixed ranks would give a spread of almost none.
    assert np.std(chosen, 0)[1] == pytest.approx(math.sqrt(1.25 / 40), rel=0.2)


@pytest.mark.parametrize("positive_class", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_each_candidate_is_counted_as_its_rule_decides(kind, positive_class):
    labels, groups, logits = rows(600)
    arguments = of_kind(kind, logits)[0]
    labels = np.where(np.arange(600) % 9 < ("class" in kind), 2, labels)
    sample = sample_of(labels, groups, arguments, positive_class)
    candidates = candidates_for(
        sample.rows.take(draw_pilot(sample).pilot), Policy({"fpr": 0.1, "fnr": 0.1}, 0.05), True
    )
    tally, moves = Bucketed(sample, candidates).all, []
    for index in [*range(0, len(candidates), 1013), *range(199, len(candidates), 2600)]:
        rule = fs.ThresholdRule.on(sample.rows.scale, *candidates[index])
        predicted, accepted = rule.read(**arguments).predictions.numpy(), rule.accept(**arguments)
        for risk in ("error", "fdr", "fpr", "fnr"):
            found = tally.counts(np.array([1]), limited(risk), np.array([index]))
            among = accepted.numpy() & (groups == 1)
            assert tuple(found.ravel()[::-1]) == risk_counts(
                risk, labels, predicted, positive_class, among
            )
        assert accepted.all() or index % 200 < 199 or rule.threshold is None
        moves.append(rule.moves_cut)
    assert any(moves) == (rule.cut is not None)


def test_separate_cutoffs_can_win_and_with_one_limit_keep_the_models_cut():
    labels, groups, logits = rows(8000)
    options = {"logits": logits, "risk": "fnr", "max_risk": 0.04}
    shared = fs.certify_threshold(labels, groups, **options, separate=False)
    rule = fs.certify_threshold(labels, groups, **options)
    assert rule.coverage > shared.coverage + 0.05
    assert (rule.flag, rule.moves_cut) == (0, False)
    accepted = (logits <= rule.clear) | (logits > 0)
    for group in (0, 1):
        counts = risk_counts("fnr", labels, logits > 0, 1, accepted & (groups == group))
        assert binom.cdf(*counts, 0.04) <= 0.05


def faultless(sizes):
    groups = np.repeat(list(sizes), list(sizes.values()))
    return np.ones(len(groups), int), groups, np.full(len(groups), 3.0)


def test_a_small_group_blocks_until_it_has_the_rows_that_it_was_told():
    labels, groups, logits = faultless({"large": 1000, "small": 20})
    rule = fs.certify_threshold(labels, groups, logits=logits, max_risk=0.05)
    assert (rule.threshold, rule.coverage, rule.accept(logits=logits).any()) == (None, 0, False)
    assert rule.certificate.blocking_groups == ["small"]
    needed = rule.certificate.tests[1].rows_needed
    assert math.log(0.05) / math.log(0.95) < needed < 120
    assert "'small' blocks it" in (said := " ".join(rule.certificate.explain()))
    assert f"needs about {needed} rows, and it has 20" in said
    assert "It would pass with no guarantee for 'small'." in said
    for size, threshold in ((58, None), (needed + 10, 0)):
        labels, groups, logits = faultless({"large": 1000, "small": size})
        rule = fs.certify_threshold(labels, groups, logits=logits, max_risk=0.05)
        assert rule.threshold == threshold


def test_small_groups_are_set_aside_and_listed():
    labels, groups, logits = faultless({"large": 1000, "small": 20})
    options = {"logits": logits, "max_risk": 0.05}
    rule = fs.certify_threshold(labels, groups, **options, min_group_size=21)
    assert (rule.coverage, rule.certificate.uncertified_groups) == (1, ["small"])
    assert fs.certify_threshold(labels, groups, **options, min_group_size=20).threshold is None
    assert fs.certify_threshold(labels, groups, **options, min_group_size=1001).threshold is None
    assert fs.certify_threshold(labels, groups, **options, unknown_group="small").coverage == 1
    assert fs.certify_threshold([], [], logits=[], max_risk=0.05).threshold is None


def test_a_group_with_no_tested_rows_or_too_much_risk_blocks():
    labels, groups, logits = faultless({"a": 1000, "b": 1000})
    logits[1000:], labels[1000:] = -3, np.arange(1000) % 5 == 0
    for risk, cause in (("fdr", "no flagged rows among its 1,000"), ("error", "not below the")):
        rule = fs.certify_threshold(
            labels, groups, logits=logits, max_risk={risk: 0.05}, separate=False
        )
        assert rule.certificate.blocking_groups == ["b"]
        assert rule.certificate.tests[1].rows_needed is None
        assert cause in " ".join(rule.certificate.explain())


def test_overlapping_groups_must_each_pass():
    labels, groups, logits = rows()
    members = {"a": groups == 0, "all": groups >= 0, "early": np.arange(4000) < 1000}
    options = {"logits": logits, "max_risk": 0.08}
    rule = fs.certify_threshold(labels, fs.Identities(members), **options)
    alone = [
        fs.certify_threshold(labels, member, **options, unknown_group=False).coverage
        for member in members.values()
    ]
    assert rule.coverage == pytest.approx(min(alone), abs=0.02) and rule.coverage < max(alone)
    assert [test.rows for test in rule.certificate.tests] == [m.sum() for m in members.values()]


def test_containers_order_and_device_make_no_difference(device):
    labels, groups, logits = rows(2000)
    logits = logits.astype(np.float32)
    expected = fs.certify_threshold(labels, groups, logits=logits, max_risk=0.1).to_dict()
    for convert in (
        pd.Series,
        np.ndarray.tolist,
        np.flip,
        lambda x: torch.tensor(x, device=device),
    ):
        rule = fs.certify_threshold(
            convert(labels), convert(groups), logits=convert(logits), max_risk=0.1
        )
        assert rule.to_dict() == expected
    assert rule.accept(logits=convert(logits)).device.type == device.type
    options = {"logits": logits, "max_risk": 0.1, "label_cut": 0.5}
    assert fs.certify_threshold(labels * 0.6, groups, **options).to_dict() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [1, 1]}, "does not hold with weights"),
        ({"max_risk": 5}, "such as 0.05 for 5%, not 5"),
        ({"delta": 0}, "delta must lie"),
        ({"risk": "recall"}, "risk must be one of"),
        ({"max_risk": {"recall": 0.1}}, "max_risk must be one of"),
        ({"max_risk": {}}, "must name a limit"),
        ({"max_risk": {"fpr": 0.1}, "risk": "fnr"}, "risk goes with one number"),
        ({"review_budget": 20}, "review_budget must lie"),
        ({"clusters": [1, math.nan]}, "clusters has nan at row 1"),
        ({"logits": [1, math.nan]}, "logits has nan at row 1"),
        ({"logits": [[1, 2], [math.nan, 0]]}, "logits has nan at row 1"),
        ({"logits": None, "probs": [0.5, 1.39]}, "probs has 1.39 at row 1"),
        ({"logits": None, "probs": [0.5, 1], "cut": 1}, "strictly between"),
        ({"labels": [0, 2]}, "labels has 2 at row 1"),
        ({"positive_class": 2}, "positive_class must be"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"labels": [0, 1], "groups": [0, 1], "logits": [1, 2], "max_risk": 0.1}
    with pytest.raises(ValueError, match=message):
        fs.certify_threshold(**arguments | change)


@pytest.fixture(scope="module")
def study():
    path = Path(__file__).parents[2] / "benchmarks" / "certified_thresholds.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    ("name", "coverage"),
    [
        ("Calibrated", 0.4),
        ("The surest rows are often wrong", 0.6),
        ("Every rule just too risky", 0),
    ],
)
def test_in_simulation_certified_rules_keep_the_limit_and_others_do_not(study, name, coverage):
    found = study.simulate(study.SETTINGS[name], trials=40)
    # At the full 5%, more than 7 failures in 40 have a chance of under 1 in 1,000.
    assert found["failed"] <= 7 / 40
    assert found["failed"] < found["failed_by_eye"]
    assert found["coverage"] >= coverage


def test_in_simulation_a_policy_holds_and_clusters_still_let_a_safe_rule_pass(study):
    found = study.simulate(study.SETTINGS["Policy that must move the cut"], trials=10)
    assert found["failed"] <= 0.1 and found["coverage"] > 0.6
    assert study.simulate(study.SETTINGS["Too risky, 20 copies"], trials=15)["failed"] <= 0.2
    lenient = replace(study.SETTINGS["Safe, 20 copies"], limits={"error": 0.08})
    assert study.simulate(lenient, trials=10)["coverage"] >= 0.9


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [0, 30, 1500])
def test_the_pilot_is_the_same_in_any_order_and_by_either_sort(kind, size, monkeypatch):
    labels, groups, logits = rows(size)

    def pilot(order):
        sample = sample_of(labels[order], groups[order], of_kind(kind, logits[order])[0])
        at = draw_pilot(sample).pilot
        return [x[at].tolist() for x in (sample.rows.values, labels[order], groups[order])]

    by_numpy = pilot(np.arange(size))
    monkeypatch.setattr(pilot_module, "sorted_values", lambda values: values.sort().values)
    assert pilot(np.random.default_rng(0).permutation(size)) == by_numpy


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("max_risk", "separate"), [(0.3, False), (0.3, True), (1e-4, False)])
def test_the_counts_are_those_of_applying_the_rule(kind, max_risk, separate):
    labels, groups, logits = rows(1500)
    scores = of_kind(kind, logits)[0]
    for each in (groups, {"a": groups == 1, "b": logits < 1}):
        rule = fs.certify_threshold(labels, each, **scores, max_risk=max_risk, separate=separate)
        assert rule.counts.to_dict() == rule.count(labels, each, **scores).to_dict()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("separate", [False, True])
def test_rows_on_a_gpu_give_the_same_rule(kind, separate):
    labels, groups, logits = rows()
    scores = of_kind(kind, logits)[0]
    on_cpu, on_gpu = (
        fs.certify_threshold(each, groups, **scores, max_risk=0.1, separate=separate).to_dict()
        for each in (labels, torch.from_numpy(labels).cuda())
    )
    assert on_gpu == on_cpu
