"""Intervals, the permutation test and model comparisons. benchmarks/ has the long simulations."""

import math
import signal
import time

import numpy as np
import pytest
import torch
from generated import on, predictions

import fairsel_fast as fs
from fairsel_fast.metrics.uncertainty import draws


def test_a_seed_fixes_the_result_whatever_the_threads_chunks_and_device(
    device, set_threads, monkeypatch
):
    labels, groups, logits = predictions(3000, distinct=50)

    def run(device, seed):
        columns = on(device, {"labels": labels, "groups": groups, "logits": logits})
        areas = fs.coverage_areas(**columns, resamples=40, permutations=40, seed=seed)
        return [*areas.intervals["accuracy_area"], areas.null_gap, areas.p_value]

    expected = run("cpu", 1)
    set_threads(1)
    monkeypatch.setattr(draws, "_CPU_CHUNK", 1)
    np.testing.assert_allclose(run(device, 1), expected, rtol=1e-12)
    assert run(device, 2)[:3] != pytest.approx(expected[:3], rel=1e-6)


def test_resamples_of_accuracy_spread_as_the_binomial_does():
    labels, groups, logits = predictions(4000)
    audit = fs.Audit(labels, groups, logits=logits)
    always_wrong = fs.Audit(labels, groups, logits=1 - 2 * labels)
    areas = audit.areas(resamples=10, level=0.9)
    reach = 1.645 * math.sqrt(areas.accuracy * (1 - areas.accuracy) / 4000)
    ends = pytest.approx((areas.accuracy - reach, areas.accuracy + reach), abs=reach / 8)
    assert audit.against(always_wrong, resamples=2000, level=0.9).intervals["accuracy"] == ends
    assert areas.intervals["accuracy"] == ends
    assert areas.accuracy_area == fs.coverage_areas(labels, groups, logits=logits).accuracy_area


def test_five_right_rows_do_not_prove_a_precision_of_one():
    areas = fs.coverage_areas([1] * 5, [0] * 5, logits=[1, 2, 3, 4, 5], resamples=10)
    for name in ("group_precision", "group_accuracy", "worst_group_accuracy"):
        assert list(map(float, areas.intervals[name])) == pytest.approx([0.5655, 1], abs=1e-4)


def test_the_worst_groups_interval_covers_the_truth_among_equal_groups():
    groups, covered = torch.arange(2000) % 20, 0
    for _ in range(40):
        areas = fs.coverage_areas(torch.rand(2000) < 0.8, groups, logits=groups + 1, resamples=1)
        low, high = areas.intervals["worst_group_accuracy"]
        covered += low <= 0.8 <= high
    assert covered >= 35


def test_intervals_of_extremes_over_many_groups_hold_their_figure():
    labels, groups, logits = predictions(20_000, 200)
    areas = fs.coverage_areas(labels, groups, logits=logits, resamples=100, level=0.5, min_count=9)
    for name in ("precision_gap_area", "worst_group_accuracy"):
        low, high = areas.intervals[name]
        assert low < getattr(areas, name) < high


def test_a_group_that_resamples_lose_gets_nan_and_the_count_that_explains_it():
    areas = fs.coverage_areas([1] * 11, ["a"] * 10 + ["b"], logits=np.arange(1, 12), resamples=500)
    low, _ = areas.intervals["group_accuracy_area"]
    assert 0.6 < low[0] < 0.7 and low[1].isnan()  # Ten right rows do not show an area of 1.
    assert areas.undefined_resamples["group_accuracy_area"][1] / 500 == pytest.approx(
        0.37, abs=0.06
    )


def test_the_null_gap_is_that_of_shuffled_groups():
    labels, groups, logits = predictions(3000, 12)
    areas = fs.coverage_areas(labels, groups, logits=logits, permutations=300)
    positives = (logits > 0).nonzero()[:, 0]
    blocks = positives[logits[positives].argsort()].split(32)
    gaps = []
    for _ in range(300):
        for block in blocks:
            groups[block] = groups[block[torch.randperm(len(block))]]
        gaps.append(fs.coverage_areas(labels, groups, logits=logits).precision_gap_area)
    assert areas.null_gap == pytest.approx(np.mean(gaps), rel=0.06)


@pytest.mark.parametrize("count", [2, 40])
def test_a_fair_model_rarely_raises_an_alarm_though_groups_differ_in_confidence(count):
    p_values, alarms = [], 0
    for seed in range(100):
        groups = torch.randint(count, (1500,))
        logits = torch.randn(1500) * 2 + groups % 2 * 2 - 1
        areas = fs.coverage_areas(
            logits.sigmoid().bernoulli(), groups, logits=logits, permutations=39, seed=seed
        )
        p_values.append(areas.p_value)
        alarms += bool(areas.hurt_groups())
    assert alarms <= 10 and np.mean(np.array(p_values) <= 0.05) <= 0.1
    assert 0.4 < np.mean(p_values) < 0.62


@pytest.mark.parametrize("case", ["tie", "cliff", "group weights", "label weights"])
def test_a_fair_model_rarely_raises_an_alarm_in_awkward_cases(case):
    groups, alarms = (torch.arange(2000) >= (30 if case in ("tie", "cliff") else 200)).long(), 0
    for seed in range(60):
        probs = torch.rand(2000).double() * (0 if case == "tie" else 0.02) + 0.6
        if "weights" not in case:
            probs[:30] += 0.35
        labels = probs.bernoulli()
        weights = {"group weights": 9 - 8 * groups, "label weights": 9 - 8 * labels}.get(case)
        areas = fs.coverage_areas(
            labels, groups, probs=probs, weights=weights, permutations=39, seed=seed
        )
        alarms += (areas.p_value <= 0.05) + bool(areas.hurt_groups())
    assert alarms <= 12


def test_weights_that_depend_on_both_group_and_label_are_refused():
    labels, groups, logits = predictions(6000, 2)
    noise = torch.randn(6000).exp()
    for weights in (noise, noise * (1 + 9 * groups) * (10 - 9 * labels)):
        areas = fs.coverage_areas(labels, groups, logits=logits, weights=weights, permutations=9)
        assert 0 < areas.null_gap < 0.2
    weights = noise * (1 + 9 * groups * (1 - labels))
    with pytest.raises(ValueError, match="depend on the label differently in each group"):
        fs.coverage_areas(labels, groups, logits=logits, weights=weights, permutations=9)


def test_the_hurt_identity_is_named_and_rows_not_rated_take_no_part():
    member = (torch.rand(8000, 6) < 0.1).float()
    labels = torch.where(member[:, 4] == 1, 0.45, 0.7).bernoulli()
    member[5000:], labels[5000:] = math.nan, 1
    areas = fs.coverage_areas(labels, member, logits=torch.rand(8000), permutations=199)
    assert areas.hurt_groups() == [4] and areas.group_p_value[4] == 1 / 200
    assert areas.group_precision_lead[4] == pytest.approx(-0.225, abs=0.08)
    assert areas.p_value <= 0.01 and areas.excess_gap > 0.1


def test_tied_rows_are_shuffled_together_even_in_a_file_sorted_by_group():
    labels, groups = [1] * 200 + [0] * 200, [0] * 200 + [1] * 200
    areas = fs.coverage_areas(labels, groups, logits=[1] * 400, permutations=99)
    assert (areas.precision_gap_area, areas.p_value) == (1, 0.01) and areas.null_gap < 0.06


def test_shared_resamples_resolve_a_small_difference():
    labels, groups, logits = predictions(4000)
    worse = logits + 0.5 * torch.randn(4000)
    first, second = (fs.Audit(labels, groups, logits=each) for each in (logits, worse))
    found = first.against(second, resamples=300)
    low, high = found.intervals["accuracy_area"]
    assert 0 < low < found.differences["accuracy_area"] < high
    own_low, own_high = first.areas(resamples=300).intervals["accuracy_area"]
    assert high - low < (own_high - own_low) / 2
    assert first.against(first, resamples=20).intervals["precision_gap_area"] == (0, 0)
    with pytest.raises(ValueError, match="differ in labels"):
        first.against(fs.Audit(1 - labels, groups, logits=logits))
    with pytest.raises(ValueError, match="differ in groups"):
        first.against(fs.Audit(labels, groups.flip(0), logits=logits))


@pytest.mark.parametrize("kind", ["resamples", "permutations"])
def test_ctrl_c_stops_a_run_that_would_take_minutes(kind):
    labels, groups, logits = predictions(200_000)
    audit, before = fs.Audit(labels, groups, logits=logits), time.monotonic()
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            audit.areas(**{kind: 10**6})
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert time.monotonic() - before < 30  # A hang, not a speed.


@pytest.mark.parametrize("rows", [20, 300, 50_000])
def test_weighted_rows_with_no_error_still_get_an_interval(rows):
    """Their area is 1 only up to rounding."""
    for seed in range(8):
        random = np.random.default_rng(seed)
        z, weights = random.normal(size=rows), random.random(rows) + 0.1
        areas = fs.coverage_areas(
            z > 0, np.arange(rows) % 2, logits=z, weights=weights, resamples=20
        )
        assert 1 - 1e-12 < areas.accuracy_area <= 1
        assert areas.intervals["accuracy_area"][0] < 1 - 2 / rows
        assert (areas.intervals["group_accuracy_area"][0] < 1 - 4 / rows).all()


def test_weights_with_no_flagged_row_leave_nothing_to_shuffle():
    rows = {"logits": [-1.0, -2, -3, -4], "weights": [1.5, 2, 1, 1]}
    assert np.isnan(fs.coverage_areas([0, 1, 0, 1], [0, 0, 1, 1], **rows, permutations=10).p_value)
