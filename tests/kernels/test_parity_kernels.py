"""The parity penalty's kernels, against the plain PyTorch form and the exact gap area."""

import math

import pytest
import torch
from generated import FLOATS

import fairsel_fast as fs
from fairsel_fast.ops import parity_fallback
from fairsel_fast.ops.parity import parity_gradient, parity_tally
from fairsel_fast.ops.parity_fallback import ParityRows


def batch(device, size, count, overlap=False, dtype=torch.float64):
    """Group 0 is seldom flagged, group 1 rather seldom, and some rows have no group."""
    ids = torch.randint(-1, count, (size,))
    logits = 3 * torch.randn(size) - 7 * (ids == 0) - 3 * (ids == 1)
    labels = (torch.rand(size) < 0.3 + 0.1 * (ids % 5)).byte()
    groups = ids
    if overlap:
        groups = ((ids[:, None] == torch.arange(count)) | (torch.rand(size, count) < 0.05)).byte()
    return ParityRows(logits.to(device, dtype), labels.to(device), groups.to(device), count, -1)


def step(rows, counts=None, settings=(500.0, 0.3, 2)):
    counts = rows.labels.new_zeros(rows.table, dtype=torch.int64) if counts is None else counts
    return parity_gradient(*rows, parity_tally(*rows), counts, *settings)


@pytest.mark.parametrize(
    ("count", "overlap", "dtype"),
    [(1, False, torch.float64), (3, True, torch.float64), (400, False, torch.float64)]
    + [(4, False, dtype) for dtype in FLOATS],
)
def test_the_plain_form_agrees_over_several_batches(device, count, overlap, dtype):
    counts = torch.zeros(count + 1, 24, 2, dtype=torch.int64, device=device)
    for size in (0, 1, 700, 257):
        rows = batch(device, size, count, overlap, dtype)
        tally = parity_fallback.tally(rows)
        assert torch.equal(parity_tally(*rows), tally)
        expected = parity_fallback.gradient(rows, tally, counts, 500.0, 0.3, 2)
        *found, counts = step(rows, counts)
        tolerance = 1e-6 if dtype is torch.float64 else 1e-5
        torch.testing.assert_close(found, list(expected[:2]), rtol=tolerance, atol=1e-10)
        torch.testing.assert_close(counts, expected[2], rtol=0, atol=1)


@pytest.mark.parametrize("overlap", [False, True])
def test_rows_with_the_ignored_label_count_in_nothing(device, overlap):
    rows, kept = batch(device, 700, 3, overlap), torch.arange(700, device=device) % 4 > 0
    fewer = ParityRows(*(column[kept] for column in rows[:3]), *rows[3:])
    penalty, gradient, counts = step(fewer)
    expected = penalty, torch.zeros_like(rows.logits).index_put((kept,), gradient), counts
    rows = rows._replace(labels=rows.labels.long().where(kept, -1))
    rows.logits[::8] = math.nan
    torch.testing.assert_close(step(rows), expected, rtol=0, atol=0)
    tally = parity_fallback.tally(rows)
    assert torch.equal(tally, parity_tally(*fewer))
    plain = parity_fallback.gradient(rows, tally, torch.zeros_like(counts), 500.0, 0.3, 2)
    torch.testing.assert_close(plain, expected, rtol=1e-6, atol=1e-10)


def test_a_label_of_1_counts_even_if_it_is_the_ignore_index(device):
    rows = batch(device, 100, 1)
    same = rows._replace(groups=rows.groups.abs(), ignore_index=1)
    for tally in (parity_tally(*same), parity_fallback.tally(same)):
        assert torch.equal(tally, parity_tally(*rows))


def test_infinite_logits_get_finite_gradients(device):
    rows = batch(device, 200, 3)
    rows.logits[:4] = torch.tensor([math.inf, -math.inf, 1e300, -1e300])
    penalty, gradient, _ = step(rows)
    assert penalty.isfinite() and gradient.isfinite().all()


@pytest.mark.parametrize(
    ("column", "value"), [("logits", math.nan), ("labels", 2), ("groups", 3), ("groups", -2)]
)
def test_a_bad_value_is_reported_and_leaves_the_counts(device, column, value):
    rows = batch(device, 50, 3)
    counts = step(rows)[2]
    getattr(rows, column)[41] = value
    try:
        penalty, gradient, after = step(rows, counts)
    except ValueError as error:  # The CPU can say so at once.
        assert f"{column} has {value} at row 41" in str(error)
    else:
        assert penalty.isnan() and gradient.isnan().all() and torch.equal(after, counts)


@pytest.mark.native_only
def test_the_value_is_the_gap_area_and_the_gradient_its_slope(device):
    """Moving the logits a little way down the gradient takes off the gap what it promises."""
    size = 200_000
    groups = torch.arange(size) % 2
    logits = 1.5 * torch.randn(size, dtype=torch.float64)
    labels = (torch.rand(size) < (logits - 1 + groups).sigmoid()).long()
    rows = ParityRows(logits.to(device), labels.to(device), groups.to(device), 2, -1)
    penalty, gradient, _ = (x.cpu() for x in step(rows, settings=(1e6, 0.0, 1)))

    def soft_area(moved):
        """From the definition, at many more thresholds, with a sigmoid at each."""
        thresholds = logits.abs().quantile((torch.arange(20).double() + 0.5) / 20)
        accepted = ((moved[:, None] - thresholds) / 0.5).sigmoid()
        low, high = (labels[g::2].double() @ accepted[g::2] / accepted[g::2].sum(0) for g in (0, 1))
        return (high - low).mean()

    expected = torch.func.grad(soft_area)(logits)
    assert torch.cosine_similarity(gradient, expected, dim=0) > 0.95
    assert gradient.norm() == pytest.approx(expected.norm(), rel=0.25)
    exact = fs.coverage_areas(labels, groups, logits=logits, min_count=100)
    assert penalty == pytest.approx(exact.precision_gap_area, abs=0.02)
