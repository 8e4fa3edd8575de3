"""The metrics as users call them: known values, containers, and bad input."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from generated import assert_fields, predictions

import fairsel_fast as fs

pytestmark = pytest.mark.filterwarnings("error")

EXAMPLE = {"labels": [1, 1, 0, 0, 1, 0], "groups": list("ababab"), "logits": [4, 3, 2, 2, 1, -1]}
REAL_PREDICTIONS = Path(__file__).parents[3] / "shared" / "data" / "predictions"
NAN = math.nan


def test_worked_example():
    expected = {
        "accuracy_area": 13 / 18,
        "precision_gap_coverage": 5 / 6,
        "precision_gap_area": 1 / 15,
    }
    assert_fields(fs.coverage_areas(**EXAMPLE), expected, tolerance=5e-16)
    curves = fs.coverage_curves(**EXAMPLE, points=None)
    assert curves.groups == ["a", "b"]
    assert np.asarray(curves.threshold).tolist() == [2, 1.5, 1, 0.5]


@pytest.mark.skipif(not REAL_PREDICTIONS.is_dir(), reason="the real predictions are not here")
@pytest.mark.parametrize(
    ("name", "areas", "gaps"),
    [
        (
            "income",
            [0.960306698, 0.028195224, 0.999795250],
            [0.013150904, 0.076910844, 0.038406211],
        ),
        (
            "criminal_recidivism",
            [0.724900493, 0.027770580, 0.824552846],
            [0.013844574, 0.049027679, 0.041782722],
        ),
        (
            "health",
            [0.933906595, 0.078857957, 0.896739130],
            [0.034578284, 0.116026166, 0.056413354],
        ),
    ],
)
def test_real_predictions(name, areas, gaps):
    table = pd.read_csv(REAL_PREDICTIONS / f"{name}.csv")
    for metric, expected in ((fs.coverage_areas, areas), (fs.score_gaps, gaps)):
        found = metric(table.label, table.group, probs=table.prediction).to_dict()
        assert list(found.values())[:3] == pytest.approx(expected, abs=6e-10)


@pytest.mark.parametrize(
    ("labels", "scores", "area", "thresholds"),
    [
        ([0, 1, 1, 1], {"logits": [2, 2, 2, 2]}, 0.75, 1),
        ([1, 1, 1, 0], {"logits": [2, 2, 2, 2]}, 0.75, 1),
        ([0, 1], {"logits": np.float32([20, 30])}, 0.75, 2),
        ([0, 1], {"logits": [1, 1 + 1e-12]}, 0.75, 2),
        ([1, 1], {"logits": [0.1, 0.9]}, 1, 2),
        ([0, 0], {"probs": [0.1, 0.9]}, 0.25, 2),
        ([0, 1], {"probs": [0.25, 0.75]}, 1, 1),
        ([0, 0], {"logits": [0.0, -0.0]}, 1, 1),
        ([1, 1], {"scores": [5, 6], "cut": 5}, 0.75, 2),
        ([1, 0, 1, 0], {"confidence": [0.9, 0.8, 0.7, 0.6], "predictions": [1] * 4}, 2 / 3, 4),
    ],
)
def test_ties_are_those_of_the_stored_values(labels, scores, area, thresholds):
    groups = [0] * len(labels)
    assert fs.coverage_areas(labels, groups, **scores).accuracy_area == pytest.approx(
        area, abs=1e-15
    )
    assert len(fs.coverage_curves(labels, groups, **scores, points=None).threshold) == thresholds


def test_a_requested_coverage_is_not_rounded_up():
    labels, groups, logits = predictions(100)
    curves = fs.coverage_curves(labels, groups, logits=logits, points=100)
    assert curves.accepted.tolist() == list(range(1, 101))


def test_undefined_is_nan_with_the_counts_that_explain_it():
    areas = fs.coverage_areas([1, 0, 1], ["a", "b", "b"], logits=[1, -1, -2])
    assert math.isnan(areas.precision_gap_area) and areas.precision_gap_coverage == 0
    assert areas.undefined_groups == ["b"]
    plain = json.loads(json.dumps(areas.to_dict(), allow_nan=False))
    assert (plain["group_precision"], plain["group_predicted_positives"]) == ([1, None], [1, 0])
    assert math.isnan(fs.score_gaps([], [], probs=[]).sufficiency)


def read_only(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        np.array,
        read_only,
        pd.Series,
        pl.Series,
        lambda values: np.array(values, dtype=object),
        lambda values: np.array(values[::-1])[::-1],
        lambda values: np.array(values)[:, None],
        lambda values: np.array(values, np.array(values).dtype.newbyteorder()),
        lambda values: pd.Series(values, index=range(9, 3, -1)).convert_dtypes(),
        lambda values: pd.Series(values, dtype="category"),
    ],
)
def test_any_container(container):
    columns = {name: container(values) for name, values in EXAMPLE.items()}
    assert fs.coverage_areas(**columns).to_dict() == fs.coverage_areas(**EXAMPLE).to_dict()


def test_logits_that_require_a_gradient():
    logits = torch.tensor(EXAMPLE["logits"], dtype=torch.float32, requires_grad=True)
    assert fs.coverage_areas(**EXAMPLE | {"logits": logits}).accuracy_area == pytest.approx(13 / 18)


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        ([2, 2], [2]),
        ([3, 0], [0, 3]),
        ([2**63 - 1, -(2**63)], [-(2**63), 2**63 - 1]),
        (np.array([2**64 - 1, 5], dtype=np.uint64), [5, 2**64 - 1]),
        ([True, False], [False, True]),
        (torch.tensor([True, True]), [True]),
        ([1.0, 7.0], [1, 7]),
        (["nan", "Nan"], ["Nan", "nan"]),
        (pl.Series(["z", "é"], dtype=pl.Categorical), ["z", "é"]),
    ],
)
@pytest.mark.parametrize("metric", [fs.coverage_areas, fs.coverage_curves, fs.score_gaps])
def test_groups_keep_their_names(metric, groups, names):
    assert repr(metric([0, 1], groups, logits=[1, 2]).groups) == repr(names)


MISSING = [
    ["a", "a", NAN],
    ["a", "a", None],
    np.array(["a", "a", NAN]),
    np.array(["a", "a", NAN], dtype=object),
    pd.Series(["a", "a", NAN]),
    pd.Series(["a", "a", None], dtype="string"),
    pd.Series([1, 1, None], dtype="Int64"),
    pl.Series(["a", "a", None]),
    torch.tensor([1, 1, NAN]),
    np.ma.array([1, 1, 1], mask=[False, False, True]),
]


@pytest.mark.parametrize("groups", MISSING)
def test_a_missing_group_is_the_same_error_in_every_container(groups):
    with pytest.raises(
        fs.RowError, match=r"^groups has a missing value at row 2; expected a group;"
    ):
        fs.coverage_areas([0, 1, 1], groups, logits=[1, 2, 3])
    areas = fs.coverage_areas([0, 1, 1], groups, logits=[1, 2, 3], unknown_group=NAN)
    assert (areas.rows, areas.unknown_rows, areas.group_rows.tolist()) == (3, 1, [2])


@pytest.mark.parametrize(("groups", "unknown"), [(list("ab?ab?"), "?"), ([0, 1, -100] * 2, -100)])
def test_unknown_rows_count_overall_and_in_no_gap(groups, unknown):
    columns = EXAMPLE | {"groups": groups, "unknown_group": unknown}
    areas = fs.coverage_areas(**columns)
    assert (areas.accuracy_area, areas.groups) == (pytest.approx(13 / 18), groups[:2])
    known = {name: np.array(columns[name])[[0, 1, 3, 4]] for name in EXAMPLE}
    assert fs.score_gaps(**columns).to_dict() == fs.score_gaps(**known).to_dict()


GOOD = {"labels": [0, 1, 1], "groups": [0, 1, 0], "logits": [1.0, 2.0, 3.0]}
INSTEAD = {"logits": None}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"logits": [1, NAN, NAN]}, ValueError, "logits has nan at row 1"),
        ({"logits": [[1, 2], [3, 4], [NAN, 0]]}, ValueError, "logits has nan at row 2"),
        ({"logits": [1, None, 2]}, ValueError, "logits has a missing value at row 1"),
        ({"logits": [1, 2, 2**60]}, ValueError, "logits has .* at row 2; .* float64 holds"),
        ({"logits": [1j, 2j, 3j]}, TypeError, "logits must hold"),
        ({"logits": [[1], [2, 3], [4]]}, ValueError, "logits has rows of unequal length"),
        ({"logits": np.ones((3, 2, 2))}, ValueError, "logits must hold one entry for each row"),
        ({"logits": [torch.ones(1, requires_grad=True)] * 3}, TypeError, "torch.cat"),
        ({"logits": 1.0}, ValueError, "not a single float"),
        (
            INSTEAD | {"probs": [0, 1.39, 1]},
            ValueError,
            "probs has 1.39 at row 1.*logits=.*scores=",
        ),
        (INSTEAD | {"probs": [[0, 1], [0, 1], [-1, 1]]}, ValueError, "probs has -1.0 at row 2"),
        (INSTEAD | {"probs": [0, 1, 1], "cut": 1}, ValueError, "cut must lie strictly between"),
        (INSTEAD | {"scores": [1, 2, 3]}, TypeError, "scores= needs cut="),
        (INSTEAD | {"confidence": [1, 2, 3]}, TypeError, "must be given together"),
        (
            INSTEAD | {"confidence": [1, 2, 3], "predictions": [0, -1, 0]},
            ValueError,
            "predictions has -1 at row 1",
        ),
        (INSTEAD, TypeError, "exactly one kind of score .* found none"),
        ({"probs": [0, 1, 1]}, TypeError, "found logits= and probs="),
        ({"cut": NAN}, ValueError, "cut must be finite"),
        ({"cut": "high"}, TypeError, "cut must be a number"),
        ({"logits": np.ones((3, 3)), "cut": 1}, TypeError, "cut= applies only"),
        ({"labels": [0, 1, 2]}, ValueError, "labels has 2 at row 2; expected 0 or 1"),
        ({"labels": [-1, 1, 1]}, ValueError, "labels has -1 at row 0"),
        ({"labels": [0, 0.6, 1]}, ValueError, "labels has 0.6 at row 1"),
        ({"labels": [0, 256.0, 1]}, ValueError, "labels has 256 at row 1"),
        ({"labels": ["no", "spam", "no"]}, ValueError, "labels has 'spam' at row 1"),
        ({"labels": [0, 1]}, ValueError, "labels has 2 rows, but the scores have 3"),
        ({"groups": [0, 0.5, 1]}, ValueError, "groups has 0.5 at row 1"),
        ({"groups": ["1", "2", 1]}, ValueError, "groups has 1 at row 2; expected text"),
        ({"groups": np.ones((3, 2, 2))}, ValueError, "groups must hold one entry for each row"),
        ({"unknown_group": "?"}, TypeError, "the groups are numbers"),
        ({"min_count": 0}, ValueError, "min_count must be from 1"),
        ({"min_count": 1.5}, TypeError, "min_count must be an integer"),
        ({"positive_class": 2}, ValueError, "positive_class must be from 0 to 1"),
        (
            {"logits": torch.ones(1).expand(2**31)},
            ValueError,
            "rows in logits must be from 0 to 2,147,483,647",
        ),
    ],
)
@pytest.mark.parametrize("metric", [fs.coverage_areas, fs.coverage_curves])
def test_bad_input_is_named(metric, changes, error, message):
    with pytest.raises(error, match=message):
        metric(**GOOD | changes)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (fs.coverage_curves, {"points": 0}, "points must be from 1"),
        (fs.coverage_curves, {"points": 10**8}, "ask for fewer points"),
        (fs.score_gaps, {"bins": 0}, "bins must be from 1"),
        (fs.score_gaps, {"bins": 2**25}, "bins must be from 1 to 16,777,216"),
        (fs.score_gaps, INSTEAD | {"probs": [0, 2, 1]}, "probs has 2.0 at row 1.*logits="),
        (fs.score_gaps, {"logits": np.ones((3, 3))}, "one value a row"),
    ],
)
def test_bad_options_are_named(metric, options, message):
    with pytest.raises(ValueError, match=message):
        metric(**GOOD | options)


def test_a_row_error_crosses_process_boundaries():
    error = pickle.loads(pickle.dumps(fs.RowError("labels", 3, 2, "0 or 1")))
    assert (str(error), error.row) == ("labels has 2 at row 3; expected 0 or 1", 3)


@pytest.mark.parametrize("container", [np.array, pd.Series, pd.Categorical, pl.Series])
def test_text_groups_that_a_sample_would_miss(container):
    names = ["m", "f"] * 5000
    names[1], names[4001], names[9999] = "a", "g", "zebra"
    labels, logits = torch.randint(2, (10_000,)), torch.randn(10_000)
    found = fs.coverage_areas(labels, container(names), logits=logits)
    assert found.to_dict() == fs.coverage_areas(labels, names, logits=logits).to_dict()
    assert found.groups == ["a", "f", "g", "m", "zebra"]
