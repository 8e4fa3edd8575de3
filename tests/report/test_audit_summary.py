"""The summary's figures against brute force, and what its findings do and do not claim."""

import math

import numpy as np
import pytest

from fairsel_fast import Audit, intersect
from fairsel_fast.metrics.uncertainty.draws import default_draws
from fairsel_fast.report.audit import summarize


def generated(rows=3000, groups=3, seed=0, backfires=False):
    """Calibrated logits; if it backfires, group 0 is wrong the more often, the surer the model."""
    rng = np.random.default_rng(seed)
    z, g = rng.normal(0, 2, rows), rng.integers(groups, size=rows)
    right = np.where(backfires & (g == 0), 1 / (1 + abs(z) / 2), 1 / (1 + np.exp(-abs(z))))
    return ((rng.random(rows) < right) == (z > 0)).astype(int), g, z


def summary_of(y, g, z, weights=None, **options):
    audit = Audit(y, g, logits=z, weights=weights)
    return summarize(audit, **{"resamples": 0, "permutations": 99} | options)


def finding(summary, topic):
    return next(each for each in summary.findings if each.topic == topic)


@pytest.mark.parametrize(("coverage", "kept"), [(0.55, 1650), (2 / 3, 2000), (0.995, 2985)])
def test_the_figures_at_a_coverage_are_those_of_the_surest_rows(coverage, kept):
    y, g, z = generated()
    point = summary_of(y, g, z, at_coverage=coverage).point
    accepted, right = abs(z) >= np.sort(abs(z))[-kept], (z > 0) == y
    assert point.coverage == kept / len(z)
    for group in range(3):
        own, rows = g == group, accepted & (g == group)
        kept_right, kept_wrong = (accepted[x].mean() * x[own].sum() for x in (right, ~right))
        expected = [right[x].mean() for x in (rows, rows & (z > 0), rows & (y == 1))]
        found = point.group_accuracy, point.group_precision, point.group_recall
        assert [float(each[group]) for each in found] == pytest.approx(expected, rel=1e-12)
        agnostic = float(point.group_agnostic_accuracy[group])
        assert agnostic == pytest.approx(kept_right / (kept_right + kept_wrong), rel=1e-12)


def test_a_decline_has_the_hypergeometric_p_value_times_the_comparisons():
    # The surer 10 of 20 rows hold 8 of the 9 errors. Nothing is predicted positive.
    y = [1] * 8 + [0] * 11 + [1]
    (decline,) = Audit(y, ["a"] * 20, logits=np.arange(-20.0, 0)).declines(2)
    tail = sum(math.comb(9, k) * math.comb(11, 10 - k) for k in (8, 9)) / math.comb(20, 10)
    assert (decline.figure, decline.coverage, decline.rows) == ("accuracy", 0.5, 10)
    assert (decline.full, decline.value, decline.p_value) == pytest.approx((0.55, 0.2, tail))

    twice = Audit(y * 2, ["a"] * 20 + ["b"] * 20, logits=np.tile(np.arange(-20.0, 0), 2))
    assert [each.p_value for each in twice.declines(2)] == pytest.approx([2 * tail] * 2)


def test_confidence_that_is_noise_seldom_gives_a_decline_beyond_chance():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        z = rng.normal(size=1000)
        y = (z > 0) == (rng.random(1000) < 0.7)
        declines = Audit(y, rng.integers(5, size=1000), logits=z).declines(10)
        alarms += any(decline.p_value <= 0.05 for decline in declines)
    assert alarms <= 10


def test_the_group_for_which_abstention_backfires_is_named():
    summary = summary_of(*generated(backfires=True))
    first = finding(summary, "falling")
    assert (first.kind, first.headline) == (
        "beyond chance",
        "Group 0 gets worse as coverage falls.",
    )
    assert (summary.falling_groups, summary.worst_first[0]) == ([0], 0)


def test_a_fair_model_is_neither_accused_nor_declared_fair():
    summary = summary_of(*generated())
    assert "beyond chance" not in {each.kind for each in summary.findings}
    assert "no proof" in finding(summary, "gap").detail


def test_weighted_declines_are_not_called_tested():
    y, g, z = generated(backfires=True)
    summary = summary_of(y, g, z, weights=np.full(len(y), 1000))
    assert finding(summary, "falling").kind == "observed"
    assert summary.to_dict()["falling_groups"] is None


def test_too_few_shuffles_for_the_level_clear_nobody():
    summary = summary_of(*generated(backfires=True), level=0.999)
    assert finding(summary, "gap").headline == "The precision gap was not tested."
    assert "trailing" not in {each.topic for each in summary.findings}


def test_a_model_that_never_predicts_positive_is_not_flattered():
    _, g, z = generated()
    y = (np.arange(len(z)) % 100 == 0).astype(int)
    summary = summary_of(y, g, -1 - abs(z))
    assert summary.areas.accuracy_area > 0.98
    assert summary.findings[0].headline.startswith("The model never predicts positive, so it")
    assert "0.0% of the positives are flagged" in finding(summary, "positives").headline
    assert not summary.gate(1)


def test_the_groups_that_are_most_missed_and_most_deferred_are_named():
    y, g, z = generated()
    z = np.where(g == 1, z - 4, np.where(g == 2, z / 10, z))
    summary = summary_of(y, g, z)
    accepted = abs(z) >= np.sort(abs(z))[-2400]
    missed, deferred = finding(summary, "missed"), finding(summary, "deferred")
    assert missed.headline.endswith("group 1.") and deferred.headline.startswith("Group 2 ")
    assert f"is {(accepted & (z < 0))[(g == 1) & (y == 1)].mean():.1%} of" in missed.detail
    assert f"is {1 - accepted[g == 2].mean():.1%} of" in deferred.detail


def test_a_tiny_group_does_not_take_the_headline():
    y, g, z = generated()
    g[abs(z).argmin()] = 9
    headline = finding(summary_of(y, g, z), "deferred").headline
    assert headline.startswith("Among groups with 100 rows or more") and "9" not in headline


def test_cells_of_label_and_group_raise_no_alarm_about_precision():
    y, g, z = generated()
    summary = summarize(Audit(y, intersect(g, y), logits=z), resamples=0)
    assert finding(summary, "gap").headline == "The precision gap means nothing here."
    assert summary.hurt_groups == []
    assert not summary.gate(1)


def test_tied_rows_are_not_said_to_fare_well_under_abstention():
    y, g, z = generated()
    assert finding(summary_of(y, g, np.sign(z)), "falling").kind == "caution"


def test_a_gate_that_passes_still_names_a_hurt_group():
    summary = summary_of(*generated(backfires=True))
    excess = max(
        summary.areas.excess_gap, *(h.interval[0] for h in summary.harms if h.figure == "fdr")
    )
    assert not summary.gate(math.nextafter(excess, 0))
    assert summary.gate(excess) and "precision trails for group 0" in str(summary.gate(excess))


def test_a_model_does_not_differ_from_itself_and_a_rival_is_not_flattered():
    y, g, z = generated()
    same = summary_of(y, g, z, against=Audit(y, g, logits=z), resamples=50)
    assert [each.kind for each in same.findings[:2]] == ["within chance"] * 2
    silent = summary_of(y, g, z, against=Audit(y, g, logits=-abs(z)), resamples=50)
    assert 'With "the other model": The model never predicts positive,' in repr(silent)


def test_large_audits_take_fewer_draws():
    sizes = (250_000, 200), (2_000_000, 24), (10_000, 5000), (10**6, 10**6)
    assert [default_draws(*size) for size in sizes] == [1000, 200, 200, 0]


def test_harms_lead_and_no_later_finding_undoes_them():
    y, g, z = generated(6000)
    summary = summary_of(y, g, z + 2 * (g == 1))
    topics = [each.topic for each in summary.findings]
    assert set(topics[: topics.count("harm")]) == {"harm"}
    assert summary.findings[0].headline.startswith("Group 1: ")
    assert "within chance" not in {finding(summary, each).kind for each in ("gap", "trailing")}


@pytest.mark.parametrize(("surest", "effect"), [(True, "widens"), (False, "narrows")])
def test_a_harm_says_what_abstaining_does_to_it(surest, effect):
    _, g, z = generated(6000)
    wrong = (g == 0) & ((abs(z) > 2) if surest else (abs(z) < 0.7))
    findings = summary_of((z > 0) ^ wrong, g, z).findings
    error = next(each for each in findings if each.headline.endswith("(error)."))
    assert f"abstaining {effect} it" in error.detail


def test_a_widened_difference_also_says_that_the_groups_own_mistakes_fall():
    y, g, z = generated(6000)
    y[(g == 0) & (z > 2)] = 0
    harms = summary_of(y, g, z, rates=["fpr"], at_coverage=0.5).findings
    false_flags = (g == 0) & (y == 0) & (z > 0)
    before, after = false_flags.sum(), (false_flags & (abs(z) > np.median(abs(z)))).sum()
    assert f"its false flags from {before} to {after}, but widens the difference" in harms[0].detail


def test_with_no_harm_the_finding_says_how_much_could_be_hidden():
    summary = summary_of(*generated())
    found = summary.disparities
    widest = 100 * float(found.high[found.testable].max())
    assert f"still allow an excess of {math.ceil(widest)} points" in finding(summary, "harm").detail


def test_a_handful_of_rows_reassures_of_nothing():
    summary = summary_of([1, 0, 1, 0], list("aabb"), [1.0, 2, 3, -4])
    assert finding(summary, "harm").headline == "Harm cannot be tested."
    assert "within chance" not in {each.kind for each in summary.findings}
    assert not summary.gate(fail_on={"error": 0.5})


def test_a_group_with_no_negatives_is_named_as_untested_by_finding_and_gate():
    y, g, z = generated()
    g[np.flatnonzero(y)[:50]] = 7
    summary = summary_of(y, g, z)
    assert "Group 7 (fpr) cannot be tested" in finding(summary, "untestable").headline
    gate = summary.gate(fail_on={"fpr": 0.2})
    assert gate and "group 7 (fpr) cannot be tested" in str(gate)


def test_a_gate_needs_a_limit():
    with pytest.raises(ValueError, match="needs fail_above, fail_on or min_ratio"):
        summary_of(*generated()).gate()


def test_weights_that_allow_no_shuffles_leave_the_gate_to_each_groups_precision():
    y, g, z = generated(6000)
    weights = np.where((g == 0) & (y == 0), 5.0, 1.0)
    summary = summary_of(y, g, z, weights, permutations=None)
    assert finding(summary, "gap").headline == "The precision gap cannot be tested."
    strict, loose = summary.gate(0.02), summary.gate(0.9)
    assert not strict and "for group 0, fdr exceeds" in str(strict)
    assert loose and all("the gap cannot be tested" in str(gate) for gate in (strict, loose))


def test_deferrals_follow_wrong_decisions_however_large():
    y, g, z = generated(6000)
    summary = summary_of(y, g, np.where(g == 2, z / 100, z + (g == 1)), at_coverage=0.7)
    assert summary.harms[0].figure == "deferral"
    assert not summary.findings[0].headline.endswith("(deferral).")
