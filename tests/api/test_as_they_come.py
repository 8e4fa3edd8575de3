"""Python's columns as users have them."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import fairsel_fast as fs

_rng = np.random.default_rng(0)
P, G, AGE = _rng.random(2000), _rng.choice(["a", "b"], 2000), _rng.uniform(1, 99, 2000)
Y = (_rng.random(2000) < P).astype(int)
BOTH = np.stack([1 - P, P], 1)
AREAS = fs.coverage_areas(Y, G, probs=P).to_dict()
CALLS = {
    "areas": fs.coverage_areas,
    "curves": fs.coverage_curves,
    "audit": fs.Audit,
    "gaps": fs.score_gaps,
    "certify": lambda *x, **y: fs.certify_threshold(*x, **y, max_risk=0.2),
    "budget": lambda *x, **y: fs.budget_threshold(*x, **y, review_budget=0.2),
    "calibrate": lambda *x, **y: fs.GroupCalibrator().fit(*x, **y),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
pytestmark = pytest.mark.filterwarnings("error::fairsel_fast.InputWarning")


@every_call
def test_a_doubtful_score_gets_a_warning_at_the_callers_line(call):
    for scores, words in ({"probs": 1 - P}, "seems reversed"), ({"logits": P}, "go in probs="):
        with pytest.warns(fs.InputWarning, match=words) as caught:
            call(Y, G, **scores)
        assert [each.filename for each in caught] == [__file__]


def test_a_probability_given_as_a_confidence_gets_a_warning():
    with pytest.warns(fs.InputWarning, match="probability goes in probs="):
        fs.Audit(Y, G, confidence=P, predictions=P > 0.5)


def test_classes_in_the_wrong_order_get_a_warning():
    labels = _rng.integers(3, size=500)
    logits = _rng.normal(size=(500, 3)) + 2 * np.eye(3)[labels]
    fs.coverage_areas(labels, logits=logits)
    with pytest.warns(fs.InputWarning, match="out of order"):
        fs.coverage_areas(labels, logits=np.roll(logits, 1, 1))


def test_a_score_that_says_nothing_is_seldom_called_reversed():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(200):
            fs.coverage_areas(Y[:300], logits=_rng.normal(size=300))
    assert len(caught) <= 2


def test_a_rule_that_only_flags_is_audited_with_no_warning():
    assert fs.ThresholdRule("probs", clear=None, flag=0.5).harms(Y, G, probs=P) == []


@every_call
@pytest.mark.parametrize("shuffled", ["g", "p"])
def test_indexes_in_another_order_get_a_warning(call, shuffled):
    frame = pd.DataFrame({"y": Y, "g": G, "p": P}).sample(frac=1, random_state=0)
    columns = dict(frame.items())
    call(frame.y, frame.g, probs=frame.p)
    call(frame.y[:900], frame.g[:900], probs=frame.p[:900].reset_index(drop=True))
    columns[shuffled] = frame[shuffled].sort_index()
    with pytest.warns(fs.InputWarning, match="same pandas index in different orders"):
        call(columns["y"], columns["g"], probs=columns["p"])


def test_identities_and_intersections_in_another_order_get_a_warning():
    ours, theirs = pd.Series(Y), pd.Series(G == "a")[::-1]
    with pytest.warns(fs.InputWarning, match="pandas index"):
        fs.intersect(ours, theirs)
    with pytest.warns(fs.InputWarning, match="labels and groups have the same pandas index"):
        fs.Audit(ours, fs.intersect(theirs, G), probs=P)
    with pytest.warns(fs.InputWarning, match="pandas index"):
        fs.Audit(ours, fs.Identities({"a": theirs}), probs=P)


@pytest.mark.parametrize("form", [pd.Series, pd.Categorical, np.asarray, list])
def test_bands_are_groups_in_their_own_order(form):
    bands = pd.cut(AGE, [0, 5, 25, 100])
    areas = fs.coverage_areas(Y, form(bands), probs=P)
    assert areas.groups == ["(0, 5]", "(5, 25]", "(25, 100]"]
    assert areas.group_rows.tolist() == bands.value_counts().tolist()


def test_a_continuous_group_is_told_to_make_bands():
    with pytest.raises(ValueError, match=r"pandas\.cut"):
        fs.coverage_areas(Y, AGE, probs=P)


@pytest.mark.parametrize("form", [list, np.array, pd.Series])
@pytest.mark.parametrize("words", [("no", "YES"), ("false", " True"), ("0", "1")])
def test_labels_may_be_the_words_that_a_file_may_hold(words, form):
    labels = form([words[label] for label in Y])
    assert fs.coverage_areas(labels, G, probs=P).to_dict() == AREAS
    assert fs.score_gaps(labels, G, probs=P).to_dict() == fs.score_gaps(Y, G, probs=P).to_dict()
    assert (
        CALLS["certify"](labels, G, probs=P).to_dict() == CALLS["certify"](Y, G, probs=P).to_dict()
    )


def test_other_words_need_their_positive_one_or_their_order():
    labels, said = (np.array(["toxic", "fine"], object)[1 - x] for x in (Y, (P > 0.5) * 1))
    with pytest.raises(fs.RowError, match="positive_class="):
        fs.coverage_areas(labels, G, probs=P)
    assert fs.coverage_areas(labels, G, probs=P, positive_class="Toxic").to_dict() == AREAS
    audit = fs.Audit(labels, G, predictions=said, class_names=["fine", "toxic"])
    assert audit.areas().to_dict()["group_precision"] == AREAS["group_precision"]
    with pytest.raises(ValueError, match="'spam' is no word of the labels"):
        fs.Audit(labels, G, probs=P, positive_class="spam")
    labels[7] = "toxci"
    with pytest.raises(fs.RowError, match="'toxci' at row 7"):
        fs.Audit(labels, G, probs=P, positive_class="toxic")


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_columns_of_words_are_told_to_be_intersected(form):
    table = form({"g": G, "h": G[::-1]})
    with pytest.raises(fs.RowError, match=r"intersect\("):
        fs.coverage_areas(Y, table, probs=P)
    with pytest.raises(ValueError, match=r"intersect\("):
        fs.score_gaps(Y, table, probs=P)
    assert fs.intersect(table).names == ["a × a", "a × b", "b × a", "b × b"]


@pytest.mark.parametrize(
    ("one", "two"),
    [({"probs": P}, {"probs": BOTH}), ({"logits": 4 * P - 2}, {"logits": np.c_[0 * P, 4 * P - 2]})],
)
def test_two_columns_give_the_results_of_one(one, two, device):
    two = {name: torch.tensor(values, device=device) for name, values in two.items()}
    for measure in (
        lambda **scores: fs.Audit(Y, G, **scores).bias_aucs(),
        lambda **scores: fs.coverage_areas(Y, G, **scores, cut=0.3),
        lambda **scores: fs.score_gaps(Y, G, **scores),
    ):
        pd.testing.assert_frame_equal(
            measure(**two).to_frame(), measure(**one).to_frame(), rtol=1e-12
        )


@every_call
def test_rounding_past_a_bound_is_forgiven_and_no_more(call):
    def result(*ends):
        found = call(Y, G, probs=np.r_[ends, P[2:]])
        return (found.areas() if call is fs.Audit else found).to_dict()

    assert result(1.0000012, -1e-9) == result(1, 0)
    with pytest.raises(fs.RowError, match=r"1\.39 at row 0"):
        result(1.39, 0)


def test_an_areas_interval_covers_with_ten_errors():
    """Errors grow evenly from 0 to 1% as confidence falls, so the AURC is a quarter of that."""
    covered = 0
    for seed in range(100):
        confidence = _rng.random(2000)
        correct = _rng.random(2000) > 0.01 * (1 - confidence)
        areas = fs.coverage_areas(confidence=confidence, correct=correct, resamples=200, seed=seed)
        low, high = areas.intervals["accuracy_area"]
        covered += low <= 0.9975 <= high and high - low < 0.012
    assert covered >= 92
