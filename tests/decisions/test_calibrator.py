"""GroupCalibrator, against generated scores whose true probabilities are known."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import fairsel_fast as fs

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*were used in fitting")
both_methods = pytest.mark.parametrize("method", ["platt", "isotonic"])
INF = math.inf


def skewed(rows=600, seed=0):
    """Labels, groups, the model's logits and the true ones. Group 1 is overconfident."""
    draw = np.random.default_rng(seed)
    groups, truth = np.arange(rows) % 2, draw.normal(0, 2, rows)
    labels = (draw.logistic(size=rows) < truth).astype(int)
    return labels, groups, np.where(groups, 3 * truth + 2, truth), truth


def fitted(method, labels, groups=None, **scores):
    groups = [0] * len(labels) if groups is None else groups
    return fs.GroupCalibrator(method, min_group_size=1).fit(labels, groups, **scores)


def stand_ins(labels):
    return 1 / ((labels == 0).sum() + 2), (labels.sum() + 1) / (labels.sum() + 2)


@pytest.mark.parametrize(("method", "error"), [("platt", 0.005), ("isotonic", 0.02)])
def test_new_rows_get_their_true_probability(device, method, error):
    labels, groups, logits, _ = skewed(20_000)
    calibrator = fs.GroupCalibrator(method).fit(labels, groups, logits=logits)
    _, groups, logits, truth = skewed(seed=1)
    new = calibrator.transform(groups, logits=torch.tensor(logits, device=device).float())
    assert (new.dtype, new.device.type) == (torch.float64, device.type)
    assert np.abs(expit(new.cpu().numpy()) - expit(truth)).mean() < error
    assert np.abs(expit(logits) - expit(truth)).mean() > 4 * error


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e4, 1e6)])
@pytest.mark.parametrize("separable", [False, True])
def test_platt_leaves_the_cross_entropy_no_gradient(scale, shift, separable):
    labels, groups, logits, truth = skewed()
    labels = (truth > 0).astype(int) if separable else labels
    scores = scale * logits + shift
    probs = fitted("platt", labels, groups, scores=scores).transform(groups, scores=scores).numpy()
    for own in (groups == 0, groups == 1):
        residual = probs[own] - np.array(stand_ins(labels[own]))[labels[own]]
        assert [residual.mean(), (residual * logits[own]).mean()] == pytest.approx(
            [0, 0], abs=1e-12
        )


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-4, 4)), max_size=25))
def test_isotonic_is_the_max_min_of_the_means(rows):
    labels, scores = np.array([*rows, (0, 1), (1, 0)]).T
    distinct = np.unique(scores)

    def mean(low, high):
        return labels[(low <= scores) & (scores <= high)].mean()

    expected = [
        max(min(mean(a, b) for b in distinct[distinct >= x]) for a in distinct[distinct <= x])
        for x in distinct
    ]
    grid = np.arange(-6, 6.1, 0.25)
    found = fitted("isotonic", labels, scores=scores).transform([0] * len(grid), scores=grid)
    line = np.interp(grid, distinct, np.clip(expected, *stand_ins(labels)))
    np.testing.assert_allclose(found, line, atol=1e-14)


EXTREMES = st.sampled_from([-INF, -1e300, -40, -1, -0.0, 0.0, 5e-324, 1, 1 + 1e-15, 900, 3e38, INF])


@both_methods
@pytest.mark.parametrize("kind", ["logits", "scores"])
@given(rows=st.lists(st.tuples(st.integers(0, 1), EXTREMES), max_size=8), ends=st.tuples(EXTREMES))
def test_a_map_never_falls_and_never_gives_nan(method, kind, rows, ends):
    labels, values = zip(*rows, (0, *ends), (1, *ends), strict=True)
    calibrator = fitted(method, labels, **{kind: values})
    grid = np.sort([*values, -INF, -1e308, -3, 0.5, 1e308, INF])
    new = calibrator.transform([0] * len(grid), **{kind: grid}, as_logits=True)
    assert (new[1:] >= new[:-1]).all()
    assert calibrator.transform([0] * len(values), **{kind: values}).isfinite().all()
    json.dumps(calibrator.to_dict(), allow_nan=False)


@both_methods
def test_probabilities_of_0_and_1_are_calibrated_like_any_other(method):
    labels, probs = [0] * 900 + [1] * 100 + [0] * 300 + [1] * 700, [0.0] * 1000 + [1.0] * 1000
    new = fitted(method, labels, probs=probs).transform([0, 0], probs=[0, 1])
    assert new.tolist() == pytest.approx([0.1, 0.7], abs=0.001)


def test_a_masked_logit_does_not_flatten_the_map():
    labels, groups, logits, _ = skewed()
    usual = fitted("platt", labels, groups, logits=logits).groups[0].map.slope
    labels[0], logits[0] = 0, -1e9
    masked = fitted("platt", labels, groups, logits=logits).groups[0].map.slope
    assert masked == pytest.approx(usual, rel=0.03)


@both_methods
def test_a_score_that_points_the_wrong_way_is_flattened_not_reversed(method):
    new = fitted(method, [1, 1, 0, 0], logits=[-2, -1, 1, 2]).transform([0, 0], logits=[-INF, 5])
    assert new.tolist() == pytest.approx([0, 0], abs=1e-15)


@both_methods
def test_small_one_class_unknown_and_unseen_groups_take_the_pooled_map(method):
    labels, _, logits, _ = skewed()
    groups = np.array(
        ["big"] * 401 + ["enough"] * 50 + ["small"] * 49 + ["same"] * 60 + [None] * 40
    )
    labels[groups == "same"] = 0
    calibrator = fs.GroupCalibrator(method)
    calibrator.fit(labels, groups, logits=logits, unknown_group=math.nan)
    assert calibrator.pooled_groups == ["same", "small"]
    pooled = fitted(method, labels, logits=logits).transform([0] * 600, logits=logits)
    for name in ("small", "same", "new", None, "enough"):
        found = calibrator.transform([name] * 600, logits=logits, unknown_group=math.nan)
        assert found.equal(pooled) == (name != "enough")


@both_methods
def test_row_order_containers_and_kinds_give_one_result(method):
    labels, groups, logits, _ = skewed()
    logits = logits.round(1) / 2
    calibrator = fitted(method, labels, groups, logits=logits)
    table = pd.DataFrame({"y": labels == 1, "g": groups, "z": logits}).sample(
        frac=1, random_state=0
    )
    assert fitted(method, table.y, table.g, logits=table.z).to_dict() == calibrator.to_dict()
    expected = calibrator.transform(groups, logits=logits)
    probs = fitted(method, labels, groups, probs=expit(logits)).transform(
        groups, probs=expit(logits)
    )
    np.testing.assert_allclose(logit(probs.numpy()), expected, atol=1e-9)
    assert calibrator.transform([], logits=[]).shape == (0,)


@both_methods
@pytest.mark.parametrize("names", [(False, True), (-7, 2**60 + 1), ("1", "true"), ("", 'é\n"')])
def test_a_saved_calibrator_is_the_same_calibrator(tmp_path, method, names):
    labels, ids, logits, _ = skewed()
    groups, logits[0] = [names[index] for index in ids], INF
    calibrator = fitted(method, labels, groups, logits=logits)
    calibrator.save(tmp_path / "maps.json")
    loaded = fs.GroupCalibrator.load(tmp_path / "maps.json")
    assert [(type(name), name) for name in loaded.groups] == [(type(name), name) for name in names]
    assert loaded.transform(groups, logits=logits).equal(
        calibrator.transform(groups, logits=logits)
    )


VERSION_1 = {
    "format": "fairsel calibrator",
    "version": 1,
    "method": "platt",
    "min_group_size": 50,
    "units": "logits",
    "limits": ["-inf", 4],
    "pooled": {"slope": 1, "intercept": 0.5},
    "groups": [{"name": "a", "rows": 60, "positives": 9, "map": {"slope": 2, "intercept": -1}}],
}
(A,) = VERSION_1["groups"]


def load(tmp_path, **changes):
    (tmp_path / "maps.json").write_text(json.dumps(VERSION_1 | changes))
    return fs.GroupCalibrator.load(tmp_path / "maps.json")


def isotonic(scores, probs):
    return {"method": "isotonic", "pooled": {"scores": scores, "probs": probs}, "groups": []}


def test_version_1_is_read_as_documented(tmp_path):
    assert load(tmp_path).transform(list("aab"), logits=[3, 9, 3]).tolist() == [5, 7, 3.5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "has version 3"),
        ({"format": "fairsel rule"}, "is not a fairsel calibrator"),
        ({"method": "beta"}, "method must be"),
        ({"units": "probs"}, "units must be"),
        ({"limits": [1, -1]}, "limits must rise"),
        ({"pooled": {"slope": 1}}, "has no 'intercept'"),
        ({"pooled": {"slope": -1, "intercept": 0}}, "slope must be at least 0"),
        ({"pooled": {"slope": "inf", "intercept": 0}}, "finite number"),
        ({"pooled": None}, "damaged"),
        ({"groups": {}}, "must be a list"),
        ({"groups": [A, A]}, "appears twice"),
        ({"groups": [A, A | {"name": 3}]}, "groups are like 'a'"),
        ({"groups": [A | {"name": 0.5}]}, "no group's name"),
        ({"groups": [A | {"positives": 61}]}, "positives must be"),
        (isotonic([], []), "0 scores"),
        (isotonic([1, 1], [0.2, 0.3]), "must rise"),
        (isotonic([1, 2], [0.3, 0.2]), "never fall"),
        (isotonic([1, 2], [0.3, 1.2]), "between 0 and 1"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=rf"maps\.json.*{message}"):
        load(tmp_path, **changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.fit([1, 1], [0, 0], logits=[1, 2]), "every label is 1"),
        (lambda c: c.fit([], [], logits=[]), "no rows"),
        (lambda c: c.fit([0, 2], [0, 0], logits=[1, 2]), "labels has 2 at row 1"),
        (lambda c: c.fit([0, 1], [0, None], scores=[1, 2]), "groups has a missing value at row 1"),
        (lambda c: c.fit([0, 1], [0, 0], logits=np.eye(2, 3)), "one value a row"),
        (lambda c: c.transform(["a"], logits=[math.nan]), "logits has nan at row 0"),
        (lambda c: c.transform(["a"], probs=[1.5]), "probs has 1.5 at row 0.*logits="),
        (lambda c: c.transform(["a"], scores=[1]), "fitted on logits or probabilities"),
        (lambda c: c.transform([1], logits=[1]), "groups has 1, but .* like 'a'"),
        (lambda c: c.transform(["a"]), "exactly one kind"),
        (lambda c: fs.GroupCalibrator().transform(["a"], logits=[1]), "not fitted"),
        (lambda c: fs.GroupCalibrator(min_group_size=0), "min_group_size must be"),
    ],
)
def test_bad_input_is_named_and_spoils_no_earlier_fit(tmp_path, call, message):
    calibrator = load(tmp_path)
    with pytest.raises((ValueError, TypeError), match=message):
        call(calibrator)
    assert calibrator.to_dict() == load(tmp_path).to_dict()
