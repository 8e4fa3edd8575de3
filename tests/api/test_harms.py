"""Harms and clusters. benchmarks/audit_simulations.py has the long simulations."""

import json
import math

import numpy as np
import pytest
import torch
from generated import on, predictions
from scipy.stats import binomtest

import fairsel_fast as fs
from fairsel_fast.metrics.uncertainty import bootstrap, permutation
from fairsel_fast.report.audit import summarize


def by_definition(labels, predicted, accepted, chosen, figure, positive, weights):
    flagged, actual = predicted == positive, labels == positive
    events, among = {
        "error": (labels != predicted, accepted),
        "fdr": (~actual, accepted & flagged),
        "fpr": (flagged, accepted & ~actual),
        "fnr": (~flagged, accepted & actual),
        "deferral": (~accepted, torch.ones_like(accepted)),
    }[figure]
    among = among & chosen
    share = weights[events & among].sum() / weights[among].sum()
    return float(share), int((events & among).sum()), int(among.sum())


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_figures_follow_their_definitions(device, classes, overlap, weighted):
    labels, groups = torch.randint(classes, (600,)), torch.randint(4, (600,))
    predicted = labels.where(torch.rand(600) < 0.6, torch.randint(classes, (600,)))
    confidence, weights = torch.randint(50, (600,)), torch.rand(600).double() * weighted + 1
    member, rated = groups[:, None] == torch.arange(3), (groups < 3)[:, None].expand(-1, 3)
    given = {"groups": groups, "unknown_group": 3}
    if overlap:
        member, rated = torch.rand(600, 3) < 0.3, torch.rand(600, 3) < 0.8
        given = {"groups": member.float().where(rated, math.nan)}
    given |= {"labels": labels, "confidence": confidence, "predictions": predicted}
    found = fs.Audit(**on(device, given), weights=weights if weighted else None).disparities(0.7)

    covered = [weights[confidence >= t].sum() / weights.sum() for t in range(50)]
    threshold = max(t for t in range(50) if covered[t] >= 0.7)
    assert len(found.rates) == (9 if classes == 2 else 21)
    for at, (figure, coverage, positive) in enumerate(found.rates):
        assert coverage == 1 or coverage == pytest.approx(float(covered[threshold]))
        rows = labels, predicted, confidence >= (0 if coverage == 1 else threshold)
        for group in range(3):
            own, others = (
                by_definition(*rows, side & rated[:, group], figure, positive or 0, weights)
                for side in (member[:, group], ~member[:, group])
            )
            harm = found.at(at, group)
            assert (harm.value, harm.count, harm.rows) == pytest.approx(own)
            assert (harm.others, harm.others_count, harm.others_rows) == pytest.approx(others)
            assert harm.interval[0] < harm.difference < harm.interval[1]


def test_an_interval_joins_two_exact_ones():
    # All are flagged and tied, which leaves error, fdr, fpr and fnr for each of two groups.
    labels, groups = [0] * 30 + [1] * 20 + [0] * 10 + [1] * 190, ["a"] * 50 + ["b"] * 200
    harm = fs.Audit(labels, groups, logits=[1] * 250).harms()[0]
    own, others = (binomtest(*x).proportion_ci(1 - 0.05 / 8) for x in ((30, 50), (10, 200)))
    low = 0.55 - math.hypot(0.6 - own.low, others.high - 0.05)
    high = 0.55 + math.hypot(own.high - 0.6, 0.05 - others.low)
    assert (harm.group, harm.coverage, harm.interval) == ("a", 1, pytest.approx((low, high)))


def test_equal_weights_and_clusters_of_one_row_change_nothing():
    labels, groups, logits = predictions(2000)
    usual = fs.Audit(labels, groups, logits=logits).disparities()
    for option in {"weights": torch.full((2000,), 1e-7)}, {"clusters": torch.arange(2000)}:
        found = fs.Audit(labels, groups, logits=logits, **option).disparities()
        torch.testing.assert_close(
            [found.low, found.high], [usual.low, usual.high], atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("seed", range(4))
def test_copies_in_a_cluster_count_once(seed):
    torch.manual_seed(seed)
    labels, groups, logits = predictions(1000)
    once = fs.Audit(labels, groups, logits=logits)
    labels, groups, logits = (x.repeat_interleave(5) for x in (labels, groups, logits))
    copied = fs.Audit(labels, groups, logits=logits, clusters=torch.arange(5000) // 5)
    torch.testing.assert_close(copied.disparities().low, once.disparities().low, atol=1e-3, rtol=0)
    ours, theirs = (x.areas(resamples=200, permutations=400) for x in (copied, once))
    assert ours.intervals["accuracy_area"] == pytest.approx(theirs.intervals["accuracy_area"])
    torch.testing.assert_close(*(x.intervals["group_accuracy_area"] for x in (ours, theirs)))
    assert ours.intervals["accuracy"] == pytest.approx(theirs.intervals["accuracy"], abs=0.002)
    assert ours.null_gap == pytest.approx(theirs.null_gap, rel=0.25)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("size", [2, 20])
def test_copies_in_a_cluster_do_not_narrow_the_interval_of_a_rare_loss(overlap, size):
    groups = torch.rand(300, 3) < 0.4 if overlap else torch.randint(-1, 4, (300,))
    loss, confidence = torch.rand(300) * (torch.rand(300) < 0.02), torch.rand(300)
    unknown, intervals = None if overlap else -1, []
    for copies in 1, size:
        rows = torch.arange(300).repeat_interleave(copies)
        columns = {"loss": loss[rows], "confidence": confidence[rows], "clusters": rows}
        audit = fs.Audit(groups=groups[rows], unknown_group=unknown, **columns)
        intervals.append(audit.risks(resamples=200).intervals)
    for name in "aurc", "group_aurc":
        torch.testing.assert_close(*(each[name] for each in intervals))


@pytest.mark.parametrize("case", ["plain", "rare", "uneven weights", "sampled negatives"])
def test_a_fair_model_with_tiny_groups_is_seldom_accused(case):
    groups, alarms = torch.repeat_interleave(torch.tensor([3000, *[1, 2, 5, 10, 40] * 4])), 0
    for _ in range(100):
        logits = torch.randn(len(groups)) * 2.5 - (6 if case == "rare" else 1)
        labels = logits.sigmoid().bernoulli()
        kept = 0.1 + 0.9 * labels
        weights = {
            "uneven weights": torch.randn(len(groups)).exp(),
            "sampled negatives": kept.bernoulli() / kept,
        }
        alarms += bool(fs.Audit(labels, groups, logits=logits, weights=weights.get(case)).harms())
    assert alarms <= 5


def patients(count=400):
    labels, groups, logits = (x.repeat_interleave(5) for x in predictions(count, 2))
    return {"labels": labels, "groups": groups, "logits": logits + 0.01 * torch.randn(5 * count)}


def test_clusters_reach_every_test_and_interval():
    truth = fs.coverage_areas(**patients(100_000))
    failures = {"clustered": np.zeros(5), "ignored": np.zeros(5)}
    for seed in range(40):
        rows = patients()
        for name, clusters in ("clustered", torch.arange(2000) // 5), ("ignored", None):
            audit = fs.Audit(**rows, clusters=clusters)
            areas = audit.areas(resamples=100, permutations=39, seed=seed)
            misses = [
                not areas.intervals[x][0] <= getattr(truth, x) <= areas.intervals[x][1]
                for x in ("accuracy_area", "accuracy")
            ]
            failures[name] += [
                bool(audit.harms()),
                areas.p_value <= 0.05,
                bool(areas.hurt_groups()),
                *misses,
            ]
    assert failures["clustered"].max() <= 9 and failures["clustered"].sum() <= 22
    assert failures["ignored"].min() >= 5 and failures["ignored"].sum() >= 50


def test_a_decline_that_one_patient_makes_is_not_beyond_chance():
    logits = np.arange(1.0, 401)
    labels = (logits <= 380) & (logits % 10 > 0)  # The 20 surest rows are wrong.
    plain, clustered = (
        fs.Audit(labels, [0] * 400, logits=logits, clusters=x).declines()[0].p_value
        for x in (None, np.arange(400) // 20)
    )
    assert plain < 1e-6 and clustered > 0.05


@pytest.mark.parametrize("ids", [["x", "y", "x"], [2**63 + 1, 2**63, 2**63 + 1], [0.5, 7.0, 0.5]])
def test_clusters_of_any_type(ids):
    assert fs.Audit([1, 0, 1], logits=[1, 2, 3], clusters=ids).num_clusters == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clusters": ["a", None]}, "clusters has a missing value at row 1"),
        ({"clusters": [math.nan, 1]}, "clusters has nan at row 0"),
        ({"clusters": [1]}, "clusters has 1 rows"),
        ({"class_names": ["a"]}, "1 names for 2 classes"),
        ({"device": "cuda:99"}, "device must be one that torch can use"),
        ({"min_group_size": -1}, "min_group_size must"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        fs.Audit([0, 1], [0, 1], logits=[1, 2], **changes)


def test_a_group_that_no_shuffle_reaches_is_untested_and_its_harm_named():
    groups = torch.arange(5000) % 5 == 0
    probs = torch.where(groups, 1.0, torch.rand(5000) * 0.38 + 0.61)
    audit = fs.Audit(probs.where(~groups, 0.5).bernoulli(), groups, probs=probs)
    areas = audit.areas(permutations=50)
    assert math.isnan(areas.p_value) and True in areas.unmixed_groups
    assert (True, "fdr") in {(harm.group, harm.figure) for harm in audit.harms()}


def test_what_has_no_power_cannot_be_tested():
    labels, groups, logits = predictions(3000, 2)
    groups[0], logits[groups == 1] = 2, -logits[groups == 1].abs()
    found = fs.Audit(labels, groups, logits=logits).disparities()
    testable = {
        (x.figure, x.coverage): row
        for x, row in zip(found.rates, found.testable.tolist(), strict=True)
    }
    assert testable["error", 1] == [True, True, False] and not testable["fdr", 1][1]
    tied = fs.Audit(labels, groups, logits=logits.sign()).disparities()
    assert tied.rates[-1].figure == "deferral" and not tied.testable[-1].any()


def test_a_harm_in_any_class_is_found_unless_one_class_is_asked_for():
    labels, groups = torch.randint(3, (6000,)), torch.randint(2, (6000,))
    logits = torch.randn(6000, 3) + 3 * torch.eye(3)[labels]
    logits[groups == 1, 2] -= 2
    top = fs.Audit(labels, groups, logits=logits).harms()[0]
    assert (top.group, top.figure, top.positive_class) == (1, "fnr", 2)
    only = fs.Audit(labels, groups, logits=logits, positive_class=1).harms()
    assert {harm.positive_class for harm in only} <= {None, 1}


@pytest.mark.parametrize("overlap", [False, True])
def test_small_groups_are_set_aside_but_count_among_the_others(overlap):
    labels, _, logits = predictions(1010)
    ids = torch.repeat_interleave(torch.tensor([10, 400, 600]))
    groups = ids[:, None] == torch.arange(3) if overlap else ids
    audit = fs.Audit(labels, groups, logits=logits, min_group_size=11)
    assert (audit.groups, audit.small_groups, audit.areas().unknown_rows) == ([1, 2], [0], 0)
    assert audit.disparities().others_rows[0].tolist() == [610, 410]
    without = fs.coverage_areas(labels, ids, logits=logits, unknown_group=0)
    assert audit.areas().precision_gap_area == pytest.approx(without.precision_gap_area, abs=1e-14)


def test_only_a_group_large_enough_to_be_flagged_is_seldom_flagged():
    labels, _, logits = predictions(2203)
    groups = torch.repeat_interleave(torch.tensor([2000, 200, 3]))
    logits[groups > 0] = -logits[groups > 0].abs()
    assert fs.Audit(labels, groups, logits=logits).seldom_flagged() == [1]
    assert fs.Audit(labels, groups, logits=logits, min_count=100).seldom_flagged() == [1]
    logits[2000] = 1
    assert fs.Audit(labels, groups, logits=logits, min_count=20).seldom_flagged() == [1]
    assert fs.Audit(labels, groups, logits=logits, min_count=100).seldom_flagged() == []


def test_one_confident_mistake_does_not_move_the_steady_gap():
    labels, groups, logits = predictions(20_000, 2)
    logits[groups == 1] = logits[groups == 1].clamp(max=2.5)
    logits[0], groups[0], found = 20, 1, []
    for labels[0] in 1, 0:
        found.append(
            summarize(fs.Audit(labels, groups, logits=logits), resamples=0, permutations=0)
        )
    assert found[1].areas.precision_gap_area > found[0].areas.precision_gap_area + 0.2
    steady = [each.steady_gap.precision_gap_area for each in found]
    assert abs(steady[1] - steady[0]) < 0.005 and found[1].gap_is_fragile
    areas = fs.coverage_areas(labels, groups, logits=logits, min_count=100)
    assert steady[1] == pytest.approx(areas.precision_gap_area, abs=1e-13)


@pytest.mark.parametrize("case", ["plain", "ties", "identities with weights"])
def test_draws_on_a_table_agree_with_draws_on_the_rows(device, monkeypatch, case):
    labels, groups, logits = predictions(30_000, 3, 6 if case == "ties" else None)
    given = {"labels": labels, "groups": groups, "logits": logits}
    if "identities" in case:
        given |= {"groups": torch.rand(30_000, 3) < 0.3, "weights": torch.rand(30_000) + 2 - labels}
    audit, found = fs.Audit(**on(device, given), min_count=5), []
    for least in 10**9, 0:
        for module in bootstrap, permutation:
            monkeypatch.setattr(module, "TABLE_FROM_ROWS", least)
        found.append(audit.areas(resamples=600, permutations=600))
    rows, table = found
    assert table.null_gap != rows.null_gap == pytest.approx(table.null_gap, rel=0.1)
    assert table.p_value == pytest.approx(rows.p_value, abs=0.17)
    for name in bootstrap.AREAS:
        (low, high), (table_low, table_high) = (map(np.asarray, x.intervals[name]) for x in found)
        assert (table_low != low).all()
        assert (
            np.maximum(abs(table_low - low), abs(table_high - high)) < 0.25 * (high - low)
        ).all()


@pytest.mark.parametrize("rows", [0, 1, 50])
@pytest.mark.parametrize("shape", [None, (), (2,)])
def test_clustered_audits_of_any_size_give_strict_json(rows, shape):
    groups, ones = None if shape is None else torch.ones(rows, *shape), torch.ones(rows)
    audit = fs.Audit(ones, groups, logits=ones, clusters=torch.arange(rows) // 2)
    found = json.loads(
        json.dumps(summarize(audit, resamples=3, permutations=3).to_dict(), allow_nan=False)
    )
    assert found["harms"] == [] and found["clusters"] == (rows + 1) // 2
