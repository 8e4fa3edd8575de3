"""The estimators, bins, reliability table and baseline of score_gaps, against slow definitions."""

import itertools
import json
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fairsel_fast as fs

# Few distinct scores, so that ties and empty bins are common.
ROWS = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([3, 4, 9]), st.integers(0, 16)),
    min_size=1,
    max_size=40,
)


def bin_of_each(probs, bins, binning):
    if binning == "width":
        return np.minimum(np.floor(probs * bins), bins - 1).astype(int)
    middles = (Fraction(int((probs < p).sum() + (probs <= p).sum()), 2) for p in probs)
    return np.array([math.floor(middle * bins / len(probs)) for middle in middles])


def curve(labels, probs, binned):
    """The mean score, share of positives and rows of each occupied bin."""
    cells = [binned == each for each in np.unique(binned)]
    return np.array([(probs[c].mean(), labels[c].mean(), c.sum()) for c in cells]).T


def slow_gaps(labels, groups, probs, binned, estimator):
    scores, rates, _ = curve(labels, probs, binned)
    pooled = dict(zip(np.unique(binned), rates, strict=True))
    gaps, sizes = [], []
    for own in (groups == name for name in np.unique(groups)):
        x, y, rows = curve(labels[own], probs[own], binned[own])
        if estimator == "interpolated":
            gaps.append(np.abs(np.interp(scores, x, y) - rates).mean())
        else:
            others = [pooled[each] for each in np.unique(binned[own])]
            gaps.append(np.average(np.abs(y - others), weights=rows))
        sizes.append(1 if estimator == "interpolated" else own.sum())
    return np.average(gaps, weights=sizes), gaps


@pytest.mark.parametrize("binning", ["width", "mass"])
@pytest.mark.parametrize("estimator", ["binned", "interpolated"])
@settings(max_examples=40)
@given(rows=ROWS, bins=st.sampled_from([1, 3, 10, 50]))
def test_every_figure_is_its_definition(device, binning, estimator, rows, bins):
    labels, groups, sixteenths = np.array(rows).T
    probs = sixteenths / 16
    options = {"bins": bins, "binning": binning, "estimator": estimator}
    found = fs.score_gaps(labels, groups, probs=torch.tensor(probs, device=device), **options)
    binned = bin_of_each(probs, bins, binning)
    gap, group_gaps = slow_gaps(labels, groups, probs, binned, estimator)
    assert found.sufficiency == pytest.approx(gap, abs=1e-13)
    assert found.group_sufficiency.tolist() == pytest.approx(group_gaps, abs=1e-13)
    edges = found.bin_edges.numpy()
    assert ((edges[binned] <= probs) & ((probs < edges[binned + 1]) | (probs == 1))).all()

    own = (found.group_bin_score, found.group_bin_rate, found.group_bin_rows)
    tables = [*zip(*own, found.group_calibration_error, strict=True)]
    tables.append((found.bin_score, found.bin_rate, found.bin_rows, found.calibration_error))
    members = [*(groups == name for name in found.groups), slice(None)]
    for (*table, error), chosen in zip(tables, members, strict=True):
        expected = np.full((3, bins), [[math.nan], [math.nan], [0]])
        x, y, sizes = curve(labels[chosen], probs[chosen], binned[chosen])
        expected[:, np.unique(binned[chosen])] = x, y, sizes
        np.testing.assert_allclose(np.array([each.numpy() for each in table]), expected, atol=1e-14)
        assert float(error) == pytest.approx(np.average(np.abs(x - y), weights=sizes), abs=1e-14)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_row_order_and_unknown_rows_change_nothing(device, dtype):
    labels, groups = torch.randint(2, (3000,)), torch.randint(250, 256, (3000,), dtype=torch.uint8)
    logits = (4 * torch.randn(3000)).round(decimals=1).to(dtype)
    options = {"binning": "mass", "estimator": "interpolated", "permutations": 20}
    known, order = groups != 252, torch.randperm(3000)
    expected = fs.score_gaps(labels[known], groups[known], logits=logits[known].double(), **options)
    found = fs.score_gaps(
        labels[order], groups[order], logits=logits[order].to(device), unknown_group=252, **options
    )
    for name, value in expected.to_dict().items():
        # A GPU's exp may differ in its last bit.
        close = {"rtol": 0, "atol": 1e-12 if device.type == "cuda" else 0}
        np.testing.assert_allclose(found.to_dict()[name], value, err_msg=name, **close)


@pytest.mark.parametrize(
    ("logits", "rows"),
    [
        ([40, 50, 60, math.inf], [2, 2]),  # A sigmoid would tie them all.
        ([-0.0, 0.0, -0.0, 1], [3, 1]),
        ([-math.inf, 2, 2, 2], [1, 3]),
        ([5, 5, 5, 5], [0, 4]),
    ],
)
def test_equal_mass_bins_part_distinct_scores_only(logits, rows):
    found = fs.score_gaps([0, 1, 0, 1], list("abab"), logits=logits, bins=2, binning="mass")
    assert found.bin_rows.tolist() == rows


@pytest.mark.parametrize("estimator", ["binned", "interpolated"])
def test_the_baseline_is_that_of_every_possible_shuffle(estimator):
    labels, groups = np.array([1, 1, 0, 0, 0, 1, 1, 0, 0]), np.array(list("aabbcaabc"))
    probs = np.array([0.1, 0.2, 0.3, 0.4, 0.15, 0.6, 0.7, 0.8, 0.9])
    binned = bin_of_each(probs, 2, "width")
    orders = [sorted(set(itertools.permutations(labels[binned == each]))) for each in (0, 1)]
    shuffled = [np.array(low + high) for low, high in itertools.product(*orders)]
    every = [slow_gaps(each, groups, probs, binned, estimator) for each in shuffled]
    gaps, group_gaps = map(np.array, zip(*every, strict=True))
    found = fs.score_gaps(
        labels, groups, probs=probs, bins=2, estimator=estimator, permutations=40_000
    )
    assert found.null_gap == pytest.approx(gaps.mean(), abs=0.002)
    assert found.group_null_gap.tolist() == pytest.approx(group_gaps.mean(0), abs=0.004)
    assert found.p_value == pytest.approx((gaps >= found.sufficiency - 1e-9).mean(), abs=0.007)


def small_groups(seed, shift=0.0):
    """Generated: 50 groups of 60 rows, all calibrated but for the shift in group 7."""
    draw = np.random.default_rng(seed)
    groups, logits = np.arange(3000) % 50, draw.normal(0, 1.5, 3000)
    labels = draw.logistic(size=3000) < logits + shift * (groups == 7)
    return {"labels": labels, "groups": groups, "logits": logits}


def test_a_fair_score_has_a_large_gap_that_the_baseline_explains():
    found = [fs.score_gaps(**small_groups(seed), permutations=19, seed=seed) for seed in range(100)]
    gap, null = np.mean([(each.sufficiency, each.null_gap) for each in found], 0)
    assert gap > 0.1
    assert null == pytest.approx(gap, rel=0.02)
    # At a level of 0.1, 100 trials give 3 to 18 false alarms with probability 0.99.
    assert 3 <= sum(each.p_value <= 0.1 for each in found) <= 18
    assert 3 <= sum(each.group_p_value.min() <= 0.1 for each in found) <= 18


def test_the_unfair_group_is_the_one_named():
    found = fs.score_gaps(**small_groups(0, shift=3), permutations=199)
    assert (found.group_p_value <= 0.05).nonzero().flatten().tolist() == [7]
    assert found.group_p_value[7] == 1 / 200


def test_the_seed_decides_the_shuffles():
    null = [fs.score_gaps(**small_groups(0), permutations=5, seed=s).null_gap for s in (1, 1, 2)]
    assert null[0] == null[1] != null[2]
    assert fs.score_gaps(**small_groups(0)).null_gap is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", ["binned", "interpolated"])
@pytest.mark.parametrize(
    ("labels", "groups", "p_value"),
    [([], [], None), ([0, 1], [-1, -1], None), ([0, 1], [5, 5], 1), ([1, 1], [5, 6], 1)],
)
def test_nothing_to_compare_is_no_evidence(estimator, labels, groups, p_value):
    options = {"binning": "mass", "estimator": estimator, "permutations": 9, "unknown_group": -1}
    found = fs.score_gaps(labels, groups, probs=[0.3] * len(labels), **options).to_dict()
    assert json.loads(json.dumps(found, allow_nan=False))["p_value"] == p_value
    assert set(found["group_p_value"]) <= {1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimator": "fams"}, "estimator must be 'binned' or 'interpolated', not 'fams'"),
        ({"binning": ["mass"]}, "binning must be 'width' or 'mass'"),
        ({"permutations": -1}, "permutations must be from 0"),
        ({"permutations": 10**9}, "permutations must be from 0 to 33,554,432"),
        ({"seed": 0.5}, "seed must be an integer"),
        ({"bins": 2**24}, "bins must be from 1 to 8,388,608"),
        ({"probs": [0.1, math.nan, 0.2]}, "probs has nan at row 1"),
        ({"probs": [0.1, 0.2, 1.5]}, "probs has 1.5 at row 2"),
        ({"labels": [0, 2, 1]}, "labels has 2 at row 1"),
    ],
)
def test_bad_input_is_named(changes, message):
    usual = {"labels": [0, 1, 1], "groups": [0, 1, 0], "probs": [0.1, 0.5, 0.9], "binning": "mass"}
    with pytest.raises((ValueError, TypeError), match=message):
        fs.score_gaps(**(usual | changes))


@pytest.mark.parametrize("binning", ["width", "mass"])
def test_clusters_keep_the_test_honest_and_leave_it_power(binning):
    def alarms(clustered, shift=0.0):
        count, ids = 0, np.arange(4000) // 5
        for seed in range(30):
            rng = np.random.default_rng(seed)
            z, g = rng.normal(0, 2, 800), rng.integers(-1, 2, size=800)
            y = rng.random(800) < 1 / (1 + np.exp(-z - shift * g))
            options = {"binning": binning, "permutations": 99, "seed": seed, "unknown_group": -1}
            options["clusters"] = ids if clustered else None
            count += fs.score_gaps(y[ids], g[ids], logits=z[ids], **options).p_value <= 0.05
        return count

    assert alarms(True) <= 6 and alarms(False) >= 15 and alarms(True, shift=2) >= 24
