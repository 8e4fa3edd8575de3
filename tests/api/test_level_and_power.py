"""Tests keep their level and power on generated heavy tails, uneven clusters and tied scores.

benchmarks/audit_simulations.py measures the rates that these tests only bound.
"""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
from commands import fairsel

import fairsel_fast as fs

SEEDS = pytest.mark.parametrize("seed", range(3))
QUICK = {"resamples": 0, "permutations": 99}


def harmed_losses(seed, largest, rows=5000):
    """Group 1's mean loss is 3 against 1, before one of its losses is replaced."""
    rng, groups = np.random.default_rng(seed), np.arange(5000 + rows) < rows
    loss = rng.exponential(1 + 2 * groups)
    loss[0] = largest
    return {"groups": groups.astype(int), "loss": loss, "confidence": rng.random(len(loss))}


@SEEDS
@pytest.mark.parametrize("largest", [1e4, 1e30])
@pytest.mark.parametrize("design", ["plain", "small", "weights", "clusters", "mirrored"])
def test_one_large_loss_hides_no_harm(seed, largest, design):
    rows = harmed_losses(seed, largest, 300 if design == "small" else 5000)
    rows["confidence"][0] = 2  # Abstaining must not remove the large loss.
    if design == "weights":
        rows["weights"] = np.random.default_rng(seed).uniform(0.5, 2, 10_000)
    if design == "clusters":
        rows["clusters"] = np.arange(10_000) // 4
    if design == "mirrored":  # The other rows then hold one very low loss.
        rows |= {"groups": 1 - rows["groups"], "loss": -rows["loss"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fs.InputWarning)
        summary = fs.Audit(**rows).summary(resamples=0)
    harms = [harm for harm in summary.harms if harm.figure == "error"]
    assert {harm.group for harm in harms} == {1}
    assert all(0.5 < harm.least < 2.2 for harm in harms)
    assert not summary.gate(fail_on={"error": 0.5})


@SEEDS
def test_one_large_loss_hides_no_rise_or_difference_and_leaves_a_lower_bound(seed):
    rows = harmed_losses(seed, 1e5)
    columns = {"groups": [0] * 10_000, "confidence": -np.arange(10_000.0)}
    with pytest.warns(fs.InputWarning, match="reversed"):
        audit = fs.Audit(**columns, loss=rows["loss"])
    assert audit.declines()[0].p_value < 1e-6
    assert 1.5 < audit.risks(resamples=100).intervals["risk"][0] < 2.1
    better = fs.Audit(**columns, loss=np.random.default_rng(seed).exponential(1, 10_000))
    found = audit.against(better, resamples=200).intervals
    assert found["risk"][0] > 0.5 and found["aurc"][0] > 0.5


@SEEDS
def test_unlike_tails_raise_few_false_alarms_and_leave_power(seed):
    rng, groups = np.random.default_rng(seed), np.arange(2100) < 100

    def harms(times):
        loss = np.append(rng.lognormal(-2, 2, 100), rng.exponential(times, 2000))
        return bool(fs.Audit(None, groups, confidence=rng.random(2100), loss=loss).harms())

    assert sum(harms(1) for _ in range(100)) <= 9  # Student's t gives about 22.
    assert sum(harms(20) for _ in range(20)) >= 16


def clustered(rng, sizes, groups, shift=0.0):
    """Each cluster repeats one row, and group 1's logits are too high by `shift`."""
    ids, logits = np.repeat(np.arange(len(sizes)), sizes), rng.normal(-1, 2.5, len(sizes))
    labels, own = rng.logistic(size=len(sizes)) < logits, rng.integers(groups, size=len(sizes))
    logits += shift * (own == 1)
    return {"labels": labels[ids], "groups": own[ids], "logits": logits[ids], "clusters": ids}


@SEEDS
def test_one_cluster_that_holds_most_flags_gets_no_p_value_and_fails_no_gate(seed):
    rng, ids = np.random.default_rng(seed), np.arange(3500).clip(1999)
    logits, groups = rng.normal(0, 2.5, 3500), (ids % 2).astype(int)
    labels = rng.logistic(size=3500) < logits - 1.5 * (ids == 1999)
    summary = fs.Audit(labels, groups, logits=logits, clusters=ids).summary(**QUICK)
    assert math.isnan(summary.areas.p_value) and summary.areas.group_p_value.isnan().all()
    assert summary.gate(0.02) and "a few clusters hold too many" in str(summary)
    assert not fs.Audit(labels, groups, logits=logits).summary(**QUICK).gate(0.02)


@pytest.mark.parametrize("seed", range(2))
def test_shuffles_of_repeated_rows_keep_their_level_and_power(seed):
    rng = np.random.default_rng(seed)

    def alarms(trials, groups, shift):
        rows = (clustered(rng, [5] * 600, groups, shift) for _ in range(trials))
        found = [fs.coverage_areas(**each, permutations=99) for each in rows]
        return np.sum([(x.p_value <= 0.05, bool(x.hurt_groups())) for x in found], 0)

    assert alarms(100, 12, 0).max() <= 11
    assert alarms(10, 2, 2.5).min() >= 7


def scored_rows(seed, rows):
    rng = np.random.default_rng(seed)
    p, g = rng.random(rows), rng.integers(2, size=rows)
    return pd.DataFrame({"y": (rng.random(rows) < p - 0.1 * g).astype(int), "g": g, "p": p})


@SEEDS
def test_counts_given_as_weights_get_a_warning_wherever_they_are_tested(seed, tmp_path):
    table = scored_rows(seed, 50_000).round(2).value_counts().reset_index(name="n")
    columns = {"labels": table.y, "groups": table.g, "probs": table.p, "weights": table.n}
    for call in (
        lambda: fs.Audit(**columns),
        lambda: fs.coverage_areas(**columns, resamples=5),
        lambda: fs.coverage_curves(**columns, level=0.9),
    ):
        with pytest.warns(fs.InputWarning, match="counts="):
            call()
    table.to_csv(path := tmp_path / "counts.csv", index=False)
    flags = "--label y --group g --prob p --weight n --resamples 0 --permutations 0"
    assert "give them as --count" in fairsel(f"audit {path} {flags}").stderr


@SEEDS
@pytest.mark.parametrize("places", [2, 12])
@pytest.mark.filterwarnings("error::fairsel_fast.InputWarning")
def test_sampling_weights_get_no_warning(seed, places):
    rows = scored_rows(seed, 3000).round(places)
    audit = fs.Audit(rows.y, rows.g, probs=rows.p, weights=np.where(rows.y, 1, 100))
    assert "weights" not in {finding.topic for finding in audit.summary(**QUICK).findings}


@SEEDS
def test_a_gate_on_deferral_passes_when_ties_defer_nobody(seed):
    rows = scored_rows(seed, 2000)
    audit = fs.Audit(rows.y, rows.g, probs=np.where(rows.p > 0.5, 0.75, 0.25))
    gate = audit.summary(**QUICK).gate(fail_on={"deferral": 0.05})
    assert gate and "no row is deferred" in str(gate) and "cannot be tested" not in str(gate)
