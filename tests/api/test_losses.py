"""Tasks with no classes, against a reference that loops over the thresholds."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fairsel_fast as fs

pytestmark = pytest.mark.filterwarnings("ignore::fairsel_fast.InputWarning")


def risk_curve(loss, confidence, weights):
    """At each distinct threshold: coverage, and the mean loss."""
    kept = [confidence >= threshold for threshold in np.unique(confidence)[::-1]]
    coverage = np.array([weights[rows].sum() for rows in kept]) / weights.sum()
    return coverage, np.array([np.average(loss[rows], weights=weights[rows]) for rows in kept])


def aurc(*columns):
    coverage, risk = risk_curve(*columns)
    return np.diff(coverage, prepend=0) @ risk


def regression(rows=4000, seed=0):
    """Squared errors and their predicted variance, which is upside down for group c."""
    rng = np.random.default_rng(seed)
    groups, variance = rng.choice(list("abc"), rows, p=[0.5, 0.3, 0.2]), rng.lognormal(0, 0.6, rows)
    loss = np.where(groups == "c", 2 / variance, variance) * rng.normal(size=rows) ** 2
    return {"groups": groups, "uncertainty": variance, "loss": loss}


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    scale=st.sampled_from([1e-9, 1, 1e9]),
    shift=st.sampled_from([0, -3, 1000]),
    weighted=st.booleans(),
    overlap=st.booleans(),
)
def test_risks_equal_the_reference(seed, scale, shift, weighted, overlap, device):
    rng = np.random.default_rng(seed)
    loss, confidence = scale * (rng.lognormal(0, 2, 60).round(1) + shift), rng.integers(12, size=60)
    weights = rng.choice([0, 0.5, 3], 60) if weighted else np.ones(60)
    members = rng.random((60, 2)) < 0.5 if overlap else np.eye(2, dtype=bool)[np.arange(60) % 2]
    audit = fs.Audit(
        None,
        members if overlap else members.argmax(1),
        confidence=torch.tensor(confidence, device=device),
        loss=loss,
        weights=weights if weighted else None,
    )
    columns = np.stack([loss, confidence, weights])
    risks, curves, (coverage, risk) = (
        audit.risks(),
        audit.risk_curves(None),
        risk_curve(*columns[:, weights > 0]),
    )

    def check(found, expected):
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-11 * scale)

    check([risks.aurc, audit.risk_areas().aurc], aurc(*columns[:, weights > 0]))
    check(risks.group_aurc, [aurc(*columns[:, own & (weights > 0)]) for own in members.T])
    for found in risks.group_risk, curves.group_risk[:, -1]:
        check(found, [np.average(loss[own], weights=weights[own]) for own in members.T])
    check(curves.risk, risk)
    check(audit.risk_at(0.5), risk[coverage >= 0.5 - 1e-12][0])
    check(
        audit.risk_areas().augrc,
        np.sum(np.diff(coverage, prepend=0) * np.convolve(coverage * risk, [0.5, 0.5])[:-1]),
    )
    limit = np.sort(risk)[2] + 1e-6 * scale
    assert audit.coverage_at(limit) == pytest.approx(coverage[risk <= limit].max())
    np.testing.assert_allclose(curves.coverage, coverage)


def test_the_best_ranking_has_no_excess():
    loss = regression(300)["loss"]
    areas = fs.Audit(uncertainty=loss, loss=loss).risk_areas()
    assert (areas.excess_aurc, areas.excess_augrc) == pytest.approx((0, 0), abs=1e-12)


def test_right_answers_losses_of_0_or_1_and_predictions_agree():
    rng = np.random.default_rng(0)
    groups, confidence, labels = (
        rng.integers(3, size=3000),
        rng.random(3000),
        rng.integers(4, size=3000),
    )
    correct = rng.random(3000) < np.where(
        groups == 2, 0.8 - 0.4 * confidence, 0.5 + 0.4 * confidence
    )
    predictions = np.where(correct, labels, labels + 1)
    classes = fs.Audit(labels, groups, confidence=confidence, predictions=predictions)
    answers = fs.Audit(None, groups, confidence=confidence, correct=correct)
    losses = fs.Audit(None, groups, confidence=confidence, loss=1.0 - correct)
    for audit in classes, answers, losses:
        np.testing.assert_allclose(
            audit.risks().group_aurc, 1 - classes.areas().group_accuracy_area
        )
    assert answers.areas().aurc == classes.areas().aurc
    assert answers.disparities().to_dict() == losses.disparities().to_dict()
    assert {rate.figure for rate in answers.disparities().rates} == {"error", "deferral"}
    assert {(harm.group, harm.figure) for harm in answers.harms()} == {(2, "error")}
    [rise] = [each for each in answers.declines() if each.p_value < 0.05]
    assert (rise.group, rise.full) == (2, pytest.approx(1 - correct[groups == 2].mean()))


def test_a_group_whose_loss_is_higher_and_rises_is_named(device):
    rows = regression()
    audit = fs.Audit(**rows, device=device)
    harm, own = audit.harms()[0], rows["groups"] == "c"
    accepted = rows["uncertainty"] <= np.sort(rows["uncertainty"])[3199]
    assert (harm.group, harm.figure, harm.coverage) == ("c", "error", 0.8)
    means = [rows["loss"][accepted & side].mean() for side in (own, ~own)]
    assert (harm.value, harm.others) == pytest.approx(means)
    assert 0 < harm.interval[0] < harm.difference < harm.interval[1]
    assert {harm.group for harm in audit.harms()} == {"c"}
    assert [each.group for each in audit.declines() if each.p_value < 0.05] == ["c"]
    assert audit.risk_curves(5).threshold[-2] == np.sort(rows["uncertainty"])[3199]


def test_a_plain_interval_is_students():
    from scipy import stats

    loss = np.arange(40.0)  # With no skew, neither end allows for a missed row.
    expected = stats.ttest_1samp(loss, 0).confidence_interval(0.9)
    risks = fs.Audit(confidence=np.arange(40), loss=loss).risks(resamples=20, level=0.9)
    assert risks.intervals["risk"] == pytest.approx(expected)


@pytest.mark.parametrize("copies", [1, 5])
def test_heavy_tails_small_groups_and_clusters_raise_few_false_alarms(copies):
    rng, alarms = np.random.default_rng(0), 0
    groups = np.repeat(np.arange(8), [300, 100, 30, 10, 5, 3, 2, 1])
    for _ in range(60):
        columns = groups, rng.random(451), rng.lognormal(0, 1.5, 451), np.arange(451)
        own, confidence, loss, ids = (np.repeat(column, copies) for column in columns)
        audit = fs.Audit(
            None, own, confidence=confidence, loss=loss, clusters=ids if copies > 1 else None
        )
        alarms += bool(audit.harms()) + any(each.p_value <= 0.05 for each in audit.declines())
    assert alarms <= 6


def test_two_models_are_compared_on_shared_resamples():
    rows = regression(1000)
    ours = fs.Audit(**rows)
    found = ours.against(fs.Audit(**rows | {"loss": rows["loss"] + 0.25}), resamples=50)
    assert found.intervals["aurc"] == pytest.approx((-0.25, -0.25))
    with pytest.raises(ValueError, match="kind of task"):
        ours.against(fs.Audit(None, rows["groups"], correct=rows["loss"] < 1))


@pytest.mark.parametrize("loss", [[], [2.5], [2.5] * 9])
def test_no_rows_and_equal_losses_give_a_summary_with_no_harm(loss, tmp_path):
    rows = np.arange(len(loss))
    summary = fs.Audit(None, rows % 2, confidence=rows, loss=loss).summary(resamples=10)
    summary.write_html(tmp_path / "page.html")
    assert (summary.harms, summary.to_dict()["aurc"]) == ([], 2.5 if loss else None)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"loss": [1, np.inf]}, fs.RowError, "loss has inf at row 1"),
        ({"loss": [np.nan, 1]}, fs.RowError, "loss has nan at row 0"),
        ({"loss": None, "correct": [1, 2]}, fs.RowError, "correct has 2 at row 1"),
        ({"labels": [0, 1]}, TypeError, "takes the place of labels"),
        ({"correct": [0, 1]}, TypeError, "correct= or loss="),
        ({"confidence": None, "logits": [0, 1]}, TypeError, "correct= or loss="),
        ({"uncertainty": [0, 1]}, TypeError, "one kind of score"),
        ({"positive_class": 0}, ValueError, "no classes"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        fs.Audit(**{"confidence": [1, 2], "loss": [0.5, 2]} | changes)


def test_a_loss_has_no_accuracy():
    with pytest.raises(TypeError, match=r"risks\(\)"):
        fs.coverage_areas(**regression(10))
