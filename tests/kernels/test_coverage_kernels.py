"""The coverage kernels against the brute-force reference and the fallback."""

import math

import numpy as np
import pytest
import reference
import torch
from generated import FLOATS, assert_fields, on, predictions
from hypothesis import given
from hypothesis import strategies as st

import fairsel_fast as fs
from fairsel_fast.ops import coverage
from fairsel_fast.ops.class_confidence import class_confidence, class_confidence_fallback

native_only = pytest.mark.native_only

CURVES = ["accepted", "coverage", "accuracy", "group_accepted", "group_coverage"]
CURVES += ["group_accuracy", "group_precision", "group_predicted_positives"]


def check(device, labels, groups, kind, scores, cut=None, predicted=None, points=7, **options):
    if predicted is None:
        decided, rank, thresholds = reference.decide(kind, scores, cut)
    else:
        decided, rank, thresholds = predicted, scores.double().numpy(), scores.double().numpy()
    areas, curves = reference.coverage(labels, groups, decided, rank, **options)
    given = on(device, {"labels": labels, "groups": groups, kind: scores, "predictions": predicted})
    assert_fields(fs.coverage_areas(**given, cut=cut, **options), areas)

    wanted = [-(-j * len(labels) // points) for j in range(1, points + 1)]
    sampled = [int(np.argmax(curves["accepted"] >= rows)) for rows in wanted]
    for count, chosen in ((None, slice(None)), (points, sampled)):
        found = fs.coverage_curves(**given, cut=cut, points=count, **options)
        assert_fields(found, {name: curves[name][..., chosen] for name in CURVES}, tolerance=1e-15)
        assert_fields(found, {"threshold": thresholds[curves["row"][chosen]]}, tolerance=1e-12)


@pytest.mark.parametrize("rows", [1, 2, 31, 32, 33, 511, 512, 513, 1023, 1025, 4095, 4096, 4097])
@pytest.mark.parametrize("distinct", [None, 1, 5])
def test_sizes_around_a_warp_and_a_tile(device, rows, distinct):
    labels, groups, logits = predictions(rows, distinct=distinct)
    check(device, labels, groups, "logits", logits)


@pytest.mark.parametrize("count", [1, 2, 8, 9, 32, 33, 64, 65, 1100])
@pytest.mark.parametrize("distinct", [None, 3, 400])
def test_any_number_of_groups(device, count, distinct):
    labels, groups, logits = predictions(1700, count, distinct)
    check(device, labels, groups, "logits", logits)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("kind", "cut"),
    [("logits", None), ("logits", -0.3), ("probs", None), ("probs", 0.3), ("scores", 1.5)],
)
def test_kinds_of_score(device, dtype, kind, cut):
    labels, groups, logits = predictions(700, dtype=torch.float64)
    scores = (logits.sigmoid() if kind == "probs" else logits).to(dtype)
    check(device, labels, groups, kind, scores, cut)


@pytest.mark.parametrize("dtype", FLOATS)
def test_confidence_of_either_sign_with_predictions(device, dtype):
    _, groups, confidence = predictions(700, dtype=dtype)
    confidence[:4] = torch.tensor([0.0, -0.0, math.inf, -math.inf])
    labels, predicted = torch.randint(4, (2, 700))
    check(device, labels, groups, "confidence", confidence, predicted=predicted, positive_class=3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("kind", "classes"), [("logits", 2), ("logits", 7), ("probs", 4)])
def test_several_classes(device, dtype, kind, classes):
    logits = torch.randn(400, classes, dtype=torch.float64) * 2
    scores = (logits.softmax(1) if kind == "probs" else logits).to(dtype)
    labels, groups = torch.randint(classes, (400,)), torch.randint(3, (400,))
    check(device, labels, groups, kind, scores, positive_class=classes - 1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.bool])
def test_types_of_id(device, dtype):
    labels, groups, logits = predictions(300)
    groups = groups - 2 if dtype.is_signed else groups
    check(device, labels.to(dtype), groups.to(dtype), "logits", logits)


@pytest.mark.parametrize("count", [4, 50])
@pytest.mark.parametrize(
    "options", [{"min_count": 9}, {"min_count": 5000}, {"positive_class": 0}, {"unknown_group": 1}]
)
def test_options(device, count, options):
    labels, groups, logits = predictions(1500, count, distinct=300)
    check(device, labels, groups, "logits", logits, points=2000, **options)


@given(
    rows=st.lists(
        st.tuples(
            st.integers(0, 1),
            st.sampled_from([-(2**62), -1, 0, 1, 5]),
            st.sampled_from([0.0, -0.0, 1.0, -1.0, math.inf, -math.inf])
            | st.floats(allow_nan=False, width=32),
        ),
        min_size=1,
        max_size=70,
    ),
    dtype=st.sampled_from(FLOATS),
    min_count=st.integers(1, 3),
)
def test_any_small_input(device, rows, dtype, min_count):
    labels, groups, logits = (torch.tensor(column) for column in zip(*rows, strict=True))
    check(device, labels, groups, "logits", logits.to(dtype), min_count=min_count)


def op_arguments(labels, groups, scores, rule="margin", cut=0.0):
    return scores, labels, groups, None, rule, cut, 2, 1, 0, int(groups.max()) + 1, -1


def check_against_fallback(arguments):
    areas, counts = coverage.coverage_areas(*arguments, 2)
    fallback_areas, fallback_counts = coverage.coverage_areas_fallback(*arguments, 2)
    torch.testing.assert_close(areas, fallback_areas, rtol=0, atol=1e-12, equal_nan=True)
    assert torch.equal(counts, fallback_counts)
    for points in (0, 33):
        confidence, counts = coverage.coverage_curves(*arguments, points)
        fallback_confidence, fallback_counts = coverage.coverage_curves_fallback(*arguments, points)
        torch.testing.assert_close(confidence, fallback_confidence, rtol=0, atol=1e-12)
        assert torch.equal(counts, fallback_counts)


@pytest.mark.parametrize(
    ("rule", "cut"),
    [("margin", 0), ("probability", 0), ("margin_from_cut", 0.3), ("probability_from_cut", 0.3)],
)
def test_fallback_agrees_on_each_rule(device, rule, cut):
    labels, groups, logits = on(device, predictions(9000, distinct=2000))
    scores = logits.sigmoid() if rule.startswith("probability") else logits
    check_against_fallback(op_arguments(labels, groups, scores, rule, cut))


def shaped(logits, shape):
    """Scores that take the CPU's sort down each of its paths."""
    half = torch.arange(len(logits)) % 2 == 0
    return {
        "smooth": logits,
        "sorted": logits.abs().sort().values * logits.sign(),
        "equal": logits.sign(),
        "one_spike": logits.where(half, 2.0),
        "narrow_cluster": logits.where(half, 1 + logits * 1e-6),
        "every_exponent": (logits * 12).exp() * logits.flip(0).sign(),
    }[shape]


SHAPES = ["smooth", "sorted", "equal", "one_spike", "narrow_cluster", "every_exponent"]


@native_only
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", SHAPES)
def test_large_inputs_match_the_fallback(device, dtype, shape):
    labels, groups, logits = predictions(200_003, dtype=torch.float64)
    check_against_fallback(
        op_arguments(*on(device, (labels, groups, shaped(logits, shape).to(dtype))))
    )


@native_only
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("kind", "cut"), [("logits", None), ("probs", None), ("probs", 0.2)])
def test_each_instruction_set(isa, dtype, kind, cut):
    labels, groups, logits = predictions(40_001, 11, distinct=60, dtype=dtype)
    scores = (logits / 9).sigmoid() if kind == "probs" else logits
    check("cpu", labels.byte(), groups, kind, scores, cut)


@native_only
@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize("distinct", [None, 4, 5000])
def test_same_bits_for_any_order_threads_and_device(device, set_threads, count, distinct):
    columns = predictions(150_000, count, distinct)

    def results(labels, groups, logits):
        areas = fs.coverage_areas(labels, groups, logits=logits)
        return areas.to_dict(), fs.coverage_curves(labels, groups, logits=logits).to_dict()

    expected = results(*columns)
    for threads in (1, 3, 8):
        set_threads(threads)
        order = torch.randperm(150_000)
        assert results(*on(device, [column[order] for column in columns])) == expected


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [
        (torch.bfloat16, 300),
        (torch.float16, 3000),
        pytest.param(torch.float32, 2**24 + 2, marks=native_only),
    ],
)
def test_counts_pass_what_the_scores_type_can_count(device, dtype, rows):
    logits = torch.ones(rows, dtype=dtype, device=device)
    labels = torch.ones(rows, dtype=torch.uint8, device=device)
    groups, labels[0] = labels.clone(), 0
    areas = fs.coverage_areas(labels, groups, logits=logits)
    assert areas.group_predicted_positives.tolist() == [rows]
    assert areas.accuracy_area == pytest.approx((rows - 1) / rows, abs=1e-15)


@pytest.mark.parametrize("rows", [40, pytest.param(70_000, marks=native_only)])
@pytest.mark.parametrize("op", [coverage.coverage_areas, coverage.coverage_curves])
@pytest.mark.parametrize(
    ("column", "value"),
    [("scores", math.nan), ("labels", 2), ("labels", -1), ("groups", -1), ("groups", 2**40)],
)
def test_ops_refuse_a_bad_value(device, rows, op, column, value):
    arguments = op_arguments(*on(device, predictions(rows)))
    arguments[["scores", "labels", "groups"].index(column)][rows - 3] = value
    with pytest.raises(fs.RowError, match=f"{column} has {value} at row {rows - 3}"):
        op(*arguments, 5)


def test_no_rows(device):
    labels, groups, logits = on(device, predictions(0))
    areas = fs.coverage_areas(labels, groups, logits=logits)
    assert (areas.rows, areas.groups, areas.precision_gap_coverage) == (0, [], 0)
    assert math.isnan(areas.accuracy_area) and math.isnan(areas.precision_gap_area)
    assert fs.coverage_curves(labels, groups, logits=logits, points=None).accuracy.shape == (0,)
    assert fs.coverage_curves(labels, groups, logits=logits, points=3).accuracy.isnan().sum() == 3


@pytest.mark.parametrize("implementation", [class_confidence, class_confidence_fallback])
def test_class_confidence_at_ties_and_infinities(device, implementation):
    inf, half_log_2 = math.inf, math.log(2) / 2
    rows = [[1, 1, 1], [0, inf, inf], [-inf, -inf, -inf], [0, inf, 0], [-inf, -inf, 2]]
    rows += [[-inf, 3, 3], [0, math.nan, 1]]
    confidence, predicted = implementation(torch.tensor(rows, device=device))
    assert predicted.tolist()[:-1] == [0, 1, 0, 1, 2, 1]
    np.testing.assert_allclose(confidence.cpu(), [0, half_log_2, 0, inf, inf, half_log_2, math.nan])


def test_rows_with_the_same_logits_in_any_order_tie(device):
    logits = torch.randn(9, dtype=torch.float64)[torch.rand(300, 9).argsort(1)].to(device)
    confidence, _ = class_confidence(logits)
    assert len(confidence.unique()) == 1
    torch.testing.assert_close(confidence, class_confidence_fallback(logits)[0], rtol=0, atol=1e-14)
