"""Groups as real data has them, and the metrics that one sort gives."""

import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from generated import assert_fields, predictions
from sklearn.metrics import roc_auc_score

import fairsel_fast as fs

NAN = math.nan


def of_errors(errors, confidence=(0.9, 0.8, 0.7, 0.6), **options):
    return fs.Audit(errors, confidence=confidence, predictions=[0] * len(errors), **options)


def test_an_audit_and_the_functions_pick_the_same_points():
    labels, groups, logits = predictions(1000, distinct=300)
    ranked = fs.Audit(labels, groups, logits=logits).curves(37, level=0.9)
    fused = fs.coverage_curves(labels, groups, logits=logits, points=37, level=0.9)
    assert ranked.to_dict() == fused.to_dict()


def test_whole_weights_are_repeated_rows():
    labels, groups, logits = predictions(300)
    copies = torch.randint(4, (300,))
    weighted = fs.Audit(labels, groups, logits=logits, weights=copies)
    labels, groups, logits = (each.repeat_interleave(copies) for each in (labels, groups, logits))
    repeated = fs.Audit(labels, groups, logits=logits)
    for ask, names in {
        fs.Audit.areas: ["accuracy_area", "precision_gap_area", "group_accuracy_area"],
        fs.Audit.curves: ["threshold", "coverage", "group_precision", "group_recall"],
        fs.Audit.risk_areas: ["aurc", "augrc", "excess_augrc"],
        fs.Audit.bias_aucs: ["auc", "score", "bpsn_auc"],
        lambda audit: audit.decisions(0.6): ["counts", "group_counts"],
    }.items():
        assert_fields(ask(weighted), {name: getattr(ask(repeated), name) for name in names})


def test_weights_are_summed_in_float64():
    weights = torch.tensor([2.0**24, 1, 1])
    audit = fs.Audit([1, 1, 0], logits=[3, 2, 1], weights=weights)
    assert audit.decisions(1).counts.sum() == 16_777_218
    assert audit.areas().accuracy == 16_777_217 / 16_777_218


@pytest.mark.parametrize("weight", [0.01, 0.7])
def test_equal_weights_pick_the_rows_that_no_weights_do(weight):
    labels, _, logits = predictions(100)
    audit = fs.Audit(labels, logits=logits, weights=np.full(100, weight))
    assert audit.curves(100).accepted.tolist() == list(range(1, 101))
    assert of_errors([1] + [0] * 9, [1] * 10, weights=[weight] * 10).coverage_at(0.1) == 1


def test_full_coverage_takes_a_row_too_light_to_change_the_sum():
    audit = fs.Audit([1, 1, 0], [*"aab"], logits=[3, 2, 1], weights=[1, 1, 1e-17])
    assert audit.curves(2).accepted.tolist() == [1, 3] and audit.decisions(1).deferred == 0


def test_rated_is_matched_by_name():
    columns = {"a": [1, 1, 0, 0], "b": [0, 0, 1, 1]}
    groups = fs.Identities(columns, rated={"b": [0, 0, 1, 1], "a": [1, 1, 1, 1]})
    assert fs.coverage_areas([1] * 4, groups, logits=[1] * 4).group_rows.tolist() == [2, 2]
    with pytest.raises(ValueError, match="rated names"):
        fs.Identities(columns, rated={"b": [0, 0, 1, 1]})


def test_a_light_group_keeps_its_figures_beside_a_heavy_one():
    labels, groups, logits = predictions(400, 2)
    plain = fs.Audit(labels, groups, logits=logits)
    weights = torch.where(groups == 0, 1e30, 1e-30)
    uneven = fs.Audit(labels, groups, logits=logits, weights=weights)
    assert_fields(uneven.bias_aucs(), {"subgroup_auc": plain.bias_aucs().subgroup_auc})
    assert_fields(uneven.own_coverage_gap(), plain.own_coverage_gap().to_dict())


FRACTIONS = {"woman": [0.5, 0.0, None, 0.9, 0.2], "black": [0.7, 0.4, None, 0.0, 1.0]}


@pytest.mark.parametrize(
    "groups",
    [
        fs.Identities(FRACTIONS, cut=0.5),
        fs.Identities(pd.DataFrame(FRACTIONS), cut=0.5),
        fs.Identities(pd.DataFrame(FRACTIONS, dtype="Float64"), cut=0.5),
        fs.Identities(pl.DataFrame(FRACTIONS), cut=0.5),
        fs.Identities(np.array([*FRACTIONS.values()], "f4").T, names=[*FRACTIONS], cut=0.5),
        pd.DataFrame({"woman": [1, 0, NAN, 1, 0], "black": [True, False, None, False, True]}),
        fs.Identities({"woman": [1, 0, 1, 1, 0], "black": [1, 0, 1, 0, 1]}, rated=[1, 1, 0, 1, 1]),
    ],
)
def test_identities_in_any_container(groups):
    areas = fs.coverage_areas(
        [0.5, 0.1, 1, 0.4, 0.8], groups, logits=[5, 4, 3, 2, 1], label_cut=0.5
    )
    assert (areas.groups, areas.unknown_rows) == (["black", "woman"], 1)
    assert areas.group_rows.tolist() == [2, 2] and areas.group_precision.tolist() == [1, 0.5]


def test_a_cut_is_compared_in_the_values_own_type():
    fractions = torch.tensor([0.7, 0.6])  # Below 0.7 in float64.
    groups = fs.Identities(np.ma.masked_less(fractions[:, None].numpy(), 0.65), cut=0.7)
    areas = fs.coverage_areas(fractions, groups, logits=[1, -1], label_cut=0.7)
    assert areas.accuracy == 1 and areas.group_rows.tolist() == [1]


def test_an_identity_with_no_rows_is_reported_as_undefined():
    areas = fs.coverage_areas([1, 0], {"a": [1, 1], "b": [0, 0]}, logits=[2, 1], permutations=5)
    assert areas.undefined_groups == ["b"] and areas.group_rows.tolist() == [2, 0]
    assert math.isnan(areas.precision_gap_area) and math.isnan(areas.p_value)


def test_intersections():
    race, labels = ["b", "a", "b", None, "a"], [1, 0, 1, 1, 1]
    areas = fs.coverage_areas(labels, fs.intersect(race, labels), logits=[1, 2, -3, 4, 5])
    assert areas.groups == ["a × 0", "a × 1", "b × 1"] and areas.unknown_rows == 1
    assert areas.group_accuracy.tolist() == [0, 1, 0.5] and areas.worst_group_accuracy == 0
    assert fs.intersect([0, 1], ["?", "a"], unknown_group="?").ids.tolist() == [-1, 0]
    assert len(set(fs.intersect(["a × b", "a"], ["c", "b × c"]).names)) == 2


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"groups": {"a": [0, 0.4]}}, ValueError, r"groups\['a'\] has 0.4 at row 1.*cut="),
        ({"groups": {"a": [0]}}, ValueError, "has 1 rows, but the scores have 2"),
        ({"groups": {"a": [0, 1]}, "unknown_group": 0}, TypeError, "NaN"),
        ({"groups": fs.NamedGroups([0, 2], ["a", "b"])}, ValueError, "groups has 2 at row 1"),
        ({"groups": fs.NamedGroups([0, 1], ["a", "a"])}, ValueError, "two groups are named 'a'"),
        ({"weights": [1, -1]}, ValueError, "weights has -1.0 at row 1"),
        ({"weights": [NAN, 1]}, ValueError, "weights has nan at row 0"),
        ({"weights": [1, 1], "logits": [1, NAN]}, ValueError, "logits has nan at row 1"),
        ({"weights": [1, 0], "labels": [1, 2]}, ValueError, "labels has 2 at row 1"),
        ({"labels": [0.3, NAN], "label_cut": 0.5}, ValueError, "labels has nan at row 1"),
        ({"resamples": 10**7}, ValueError, "resamples must be from 0 to 1,000,000"),
        ({"permutations": 2.5}, TypeError, "permutations must be an integer"),
        ({"level": 95}, ValueError, "such as 0.95"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        fs.coverage_areas(**{"labels": [0, 1], "groups": [0, 1], "logits": [1, 2]} | changes)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [None, (), (2,)])
def test_too_few_rows_give_strict_json(rows, weighted, shape):
    groups = None if shape is None else torch.ones(rows, *shape)
    ones = torch.ones(rows)
    audit = fs.Audit(ones, groups, logits=ones, weights=ones if weighted else None)
    results = [audit.areas(resamples=3, permutations=3), audit.curves(2, level=0.9)]
    results += [audit.risk_areas(), audit.own_coverage_gap(), audit.bias_aucs(), audit.margins()]
    results += [audit.decisions(0.5), audit.against(audit, resamples=2)]
    found = [json.loads(json.dumps(each.to_dict(), allow_nan=False)) for each in results]
    assert found[0]["accuracy_area"] == (1 if rows else None)


@pytest.mark.parametrize(
    ("convention", "aurc"),
    [("fairsel", 1 / 3), ("torch-uncertainty", 13 / 36), ("fd-shifts", 13 / 48)],
)
def test_conventions_of_aurc(convention, aurc):
    assert of_errors([0, 1, 0, 1]).risk_areas(convention).aurc == pytest.approx(aurc, abs=1e-15)
    first, last = (of_errors(errors, [1] * 4) for errors in ([1, 0, 0, 0], [0, 0, 0, 1]))
    assert first.risk_areas(convention).aurc == last.risk_areas(convention).aurc == 0.25


def test_excess_over_the_best_ranking():
    found = of_errors([0, 1, 0, 1]).risk_areas()
    assert_fields(found, {"augrc": 3 / 16, "excess_augrc": 1 / 16, "excess_aurc": 1 / 8})
    for convention in ("fairsel", "torch-uncertainty"):
        best = of_errors([0, 0, 1, 1]).risk_areas(convention)
        assert_fields(best, {"excess_aurc": 0, "excess_augrc": 0})
    assert_fields(of_errors([0, 0, 1, 1], weights=[3, 1, 1, 2]).risk_areas(), {"excess_aurc": 0})
    limit = of_errors([0, 1, 0, 1]).risk_areas("fd-shifts")
    assert limit.aurc - limit.excess_aurc == pytest.approx(0.5 + 0.5 * math.log(0.5))


def test_risk_at_a_coverage_and_coverage_at_a_risk():
    audit = of_errors([0] * 54 + [1] * 46, np.arange(100.0)[::-1])
    assert audit.risk_at(0.55) == 1 / 55  # 0.55 * 100 rounds up to 56 rows in floating point.
    assert audit.decisions(0.55).counts[:, 2].sum() == 45
    assert (audit.coverage_at(0.1), audit.coverage_at(0), audit.coverage_at(1)) == (0.6, 0.54, 1)
    assert (
        of_errors([1, 0, 0, 0]).coverage_at(0.25) == 1 and of_errors([1] * 4).coverage_at(0.5) == 0
    )


@pytest.mark.parametrize(("kind", "cut"), [("logits", None), ("probs", 0.3), ("scores", 1e17)])
def test_aucs_agree_with_scikit_learn(kind, cut):
    labels, _, logits = predictions(2000, distinct=100)
    scores, member = logits.sigmoid() if kind == "probs" else logits, torch.rand(2000, 3) < 0.2
    found = fs.Audit(labels, member, **{kind: scores}, cut=cut).bias_aucs()
    subsets = [(rows, rows ^ (labels == 1), rows ^ (labels == 0)) for rows in member.T]
    three = np.array([[roc_auc_score(labels[s], scores[s]) for s in each] for each in subsets]).T
    auc = roc_auc_score(labels, scores)
    score = (auc + ((three**-5).mean(1) ** -0.2).sum()) / 4
    expected = dict(zip(["subgroup_auc", "bpsn_auc", "bnsp_auc"], three, strict=True))
    assert_fields(found, expected | {"auc": auc, "score": score})


def test_decisions_and_margins():
    audit = fs.Audit([1, 0, 0, 1, 0], [*"aabbb"], logits=[8, 6, -4, -2, 1])
    decisions = audit.decisions(0.6)
    assert decisions.counts.tolist() == [[1, 1, 1], [1, 0, 1]]
    assert decisions.group_deferred.tolist() == [0, 2 / 3]
    margins = audit.margins(4)
    assert margins.edges.tolist() == [-4, -2, 0, 2, 4]
    assert margins.group_counts.tolist() == [[1, 0, 0, 1], [0, 2, 0, 1]]


def test_bands_are_wilsons_intervals():
    from scipy.stats import binomtest

    labels = [1] * 7 + [0] * 3
    expected = binomtest(7, 10).proportion_ci(0.9, "wilson")
    for weights in (None, [0.01] * 10):
        curves = fs.coverage_curves(labels, [0] * 10, logits=[1] * 10, level=0.9, weights=weights)
        for low, high in curves.bands.values():
            np.testing.assert_allclose([low.flatten()[-1], high.flatten()[-1]], expected)


def test_rows_of_no_group_stay_so_when_a_small_group_is_set_aside():
    groups, random = np.repeat([0, 1, 2, -1], [3, 100, 100, 50]), np.random.default_rng(0)
    rows = random.integers(2, size=253), groups
    audit = fs.Audit(*rows, logits=random.normal(size=253), unknown_group=-1, min_group_size=10)
    assert (audit.areas().group_rows.tolist(), audit.areas().unknown_rows) == ([100, 100], 50)


def test_weighted_results_do_not_depend_on_what_was_asked_before():
    random = np.random.default_rng(0)
    y, groups = random.integers(2, size=(2, 50_000))
    rows = {"logits": random.normal(size=50_000), "weights": random.random(50_000)}
    fresh, used = (fs.Audit(y, groups, **rows) for _ in range(2))
    used.curves(points=100), used.curves(points=10)
    assert used.decisions(0.8).to_dict() == fresh.decisions(0.8).to_dict()
