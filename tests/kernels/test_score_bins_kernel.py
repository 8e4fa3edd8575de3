"""The binned counts behind score_gaps, against the reference and the fallback."""

import math

import pytest
import reference
import torch
from generated import FLOATS, assert_fields, on, predictions

import fairsel_fast as fs
from fairsel_fast.ops.score_bins import score_bins, score_bins_fallback


@pytest.mark.parametrize("rows", [1, 33, 8191, 8192, 8193])
@pytest.mark.parametrize(("count", "bins"), [(3, 10), (2, 1), (32, 32), (150, 7)])
def test_gaps_match_the_reference(device, rows, count, bins):
    labels, groups, logits = predictions(rows, count)
    expected = reference.score_gaps(labels, groups, logits.sigmoid(), bins)
    found = fs.score_gaps(*on(device, (labels, groups)), probs=logits.sigmoid(), bins=bins)
    assert_fields(found, expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("are_logits", [False, True])
def test_fallback_agrees(device, dtype, are_logits):
    labels, groups, logits = on(device, predictions(900, dtype=dtype))
    arguments = logits if are_logits else logits.sigmoid(), labels, groups + 4, are_logits, 4, 3, 6
    counts, sums = score_bins(*arguments)
    fallback_counts, fallback_sums = score_bins_fallback(*arguments)
    assert torch.equal(counts, fallback_counts)
    torch.testing.assert_close(sums, fallback_sums, rtol=0, atol=1e-12)


def test_one_shares_the_last_bin(device):
    probs, zeros = (
        torch.tensor([0.0, 0.95, 1.0], device=device),
        torch.zeros(3, device=device).long(),
    )
    counts, _ = score_bins(probs, zeros, zeros, False, 0, 1, 10)
    assert counts[0, :, 0].tolist() == [1, 0, 0, 0, 0, 0, 0, 0, 0, 2]


def test_a_full_tile_of_the_largest_scores_does_not_overflow(device):
    probs = torch.full((20_000,), 1 - 2.0**-52, dtype=torch.float64, device=device)
    zeros = torch.zeros(20_000, dtype=torch.uint8, device=device)
    assert score_bins(probs, zeros, zeros, False, 0, 1, 1)[1][0, 0, 0] == 20_000 * (1 - 2.0**-52)


@pytest.mark.native_only
def test_same_bits_for_any_order_threads_and_device(device, set_threads):
    labels, groups, logits = predictions(100_000, dtype=torch.float64)
    probs = logits.sigmoid()
    expected = fs.score_gaps(labels, groups, probs=probs).to_dict()
    for threads in (1, 5):
        set_threads(threads)
        order = torch.randperm(100_000)
        found = fs.score_gaps(labels[order], groups[order], probs=probs[order].to(device))
        assert found.to_dict() == expected


@pytest.mark.parametrize(
    ("column", "value"),
    [("scores", math.nan), ("scores", 1.5), ("labels", 2), ("groups", -1), ("groups", 3)],
)
def test_op_refuses_a_bad_value(device, column, value):
    labels, groups, logits = on(device, predictions(50))
    columns = {"scores": logits.sigmoid(), "labels": labels, "groups": groups}
    columns[column][41] = value
    with pytest.raises(fs.RowError, match=f"{column} has {value} at row 41"):
        score_bins(*columns.values(), False, 0, 3, 10)
