"""The tallies and the one-pass sums of ranked rows, against their plain PyTorch forms.

test_ranked_kernels.py holds the metrics that they serve to the brute-force reference.
"""

import numpy as np
import pytest
import torch
from generated import on, predictions

from fairsel_fast.ops import cluster_moments, rank_rows, ranked_sums, scan_ranked, scan_steps, tally
from fairsel_fast.ops.coverage import coverage_areas
from fairsel_fast.ops.rank_rows import RankedRows, rank_rows_fallback

MARGIN = None, "margin", 0.0, 2, 1
CASES = [(0, 3, False, None), (1, 1, True, None), (700, 0, False, 3), (900, 33, True, 40)]
CASES += [(9000, 3, False, None), (9000, 5, True, 2)]
LARGE = pytest.param(70_000, 24, True, 5000, marks=pytest.mark.native_only)
cases = pytest.mark.parametrize(("size", "count", "overlap", "distinct"), [*CASES, LARGE])


def ranked(size, count, overlap, distinct):
    """Some rows name groups past the last, which stand for none."""
    labels, groups, logits = predictions(size, count + 2, distinct)
    ids = (groups - 1).int()
    if overlap:
        member = (torch.rand(size, -(-count // 32) * 32) < min(0.4, 2 / count)).numpy()
        ids = torch.from_numpy(np.packbits(member, 1, bitorder="little").view(np.int32))
    weights = torch.rand(size, dtype=torch.float64) + 0.01
    return RankedRows(rank_rows_fallback(logits, labels, *MARGIN)[2], ids, count, weights)


def check(device, module, name, *arguments):
    found = getattr(module, name)(*on(device, arguments))
    expected = getattr(module, f"{name}_fallback")(*arguments)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-9, check_device=False)


@pytest.mark.parametrize("dtype", [torch.bool, torch.half, torch.int32, torch.double])
def test_gathering(device, dtype):
    column = torch.randint(2 if dtype is torch.bool else 999, (80,)).to(dtype)[::2]
    check(device, rank_rows, "gather_rows", column, torch.randint(-2, 45, (300,)).int())


@cases
def test_sums(device, size, count, overlap, distinct):
    rows = ranked(size, count, overlap, distinct)
    check(device, ranked_sums, "ranked_pairs", *rows, torch.rand(size) < 0.8)
    check(device, ranked_sums, "ranked_risk", rows.flags, rows.weights, 0.1)
    check(device, ranked_sums, "ranked_positives", *rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("size", [900, pytest.param(70_000, marks=pytest.mark.native_only)])
def test_groups_of_one_byte(device, isa, size, weighted):
    rows, ends = ranked(size, 125, False, size // 3), torch.tensor([size // 3, size])
    rows = rows._replace(groups=rows.groups.char(), weights=rows.weights if weighted else None)
    check(device, ranked_sums, "ranked_pairs", *rows, None)
    check(device, ranked_sums, "ranked_positives", *rows)
    check(device, tally, "tally_rows", *rows, ends, 4, None, 1, 0)
    rows = rows._replace(groups=rows.groups.clamp(max=2), num_groups=3)
    check(device, tally, "tally_rows", *rows, ends, 4, None, 1, 0)
    check(device, scan_ranked, "scan_ranked", *scan_ranked.ScanInput(*rows, min_count=3))


@cases
def test_the_positives_of_all_rows(device, size, count, overlap, distinct):
    flags, *_, weights = ranked(size, count, overlap, distinct)
    check(device, ranked_sums, "ranked_positives", flags, None, 0, weights)


@pytest.mark.native_only
@pytest.mark.parametrize("overlap", [False, True])
def test_unweighted_windows_of_more_rows_than_16_bits_count(isa, overlap):
    size = 2**20 + 2**17
    groups = torch.ones((size, 1) if overlap else size, dtype=torch.int32)
    rows = torch.zeros(size, dtype=torch.uint8), groups, 2, None, torch.tensor([size])
    table = tally.tally_windows(*rows, groups.flatten() - 1, torch.tensor([True, False, True]), 3)
    sizes = [size, 0, size] if overlap else [0, size, size]
    assert table[0].tolist() == [[each, 0, each] for each in sizes]


@pytest.mark.native_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("lines", "draws"), [(1, 1), (2, 32), (6, 75)])
def test_steps_are_scanned_as_runs_would_be(isa, dtype, lines, draws):
    weights = torch.randint(-2, 4, (30, lines, 4, draws)).clamp(min=0).to(dtype)
    rows, spans = torch.randint(3, (30, lines)).to(dtype), torch.rand(30).double()
    check("cpu", scan_steps, "scan_steps", weights, None, None, 4, None)
    check("cpu", scan_steps, "scan_steps", weights[:, :, 2:], rows, None, 4, spans)
    buckets, copies = torch.randint(3, (30, 7, lines, 4)), torch.randint(3, (7, draws)).to(dtype)
    for rows in None, buckets[..., 0].to(dtype):
        check("cpu", scan_steps, "scan_steps", buckets.to(dtype), rows, copies, 9, None)


@pytest.mark.native_only
@pytest.mark.parametrize("shape", [(1, 1, 1), (33, 3, 4), (5000, 9, 7), (40, 2, 11), (0, 2, 7)])
def test_moments_over_clusters(isa, shape):
    check("cpu", cluster_moments, "cluster_moments", *torch.rand(2, *shape, dtype=torch.float64))


def test_a_table_with_a_step_for_each_run_gives_the_scan_of_its_rows():
    rows = ranked(3000, 4, True, 25)._replace(groups=torch.randint(16, (3000, 1)).int())
    ends = rows.run_bounds()[1:]
    weights = tally.tally_rows(*rows, ends, 4, None, 1, 0)[:, 0, ..., None]
    counts = tally.tally_rows(*rows[:3], None, ends, 4, None, 1, 0)[:, 0, :, 2:].sum(2)
    found = scan_ranked.Totals(*scan_steps.scan_steps(weights, counts, None, 20, None)[0].T)
    expected = scan_ranked.Totals(*scan_ranked.scan_ranked(*scan_ranked.ScanInput(*rows, 20))[0].T)
    torch.testing.assert_close((found[:6], found.gap_sum), (expected[:6], expected.gap_sum))
    torch.testing.assert_close(found.defined_from[:-1], expected.defined_from[:-1])


@cases
def test_tallies(device, size, count, overlap, distinct):
    rows, units = ranked(size, count, overlap, distinct), torch.randint(-2, 30, (size,)).int()
    ends = torch.tensor([0, size // 50, size // 50, size - size // 20])
    check(device, tally, "tally_rows", *rows, ends, 8, units, 7, 2**62)
    check(device, tally, "tally_rows", *rows[:3], None, ends[3:], 4, None, 1, 0)
    width = 300 if size == 900 else 5
    check(
        device,
        tally,
        "tally_windows",
        *rows,
        ends,
        units,
        torch.rand(width + 20) < 0.5,
        width,
    )


def test_a_tally_of_more_groups_than_shared_memory_holds(device):
    rows = ranked(3000, 1100, False, None)
    check(device, tally, "tally_rows", *rows, torch.tensor([3000]), 4, None, 1, 0)


@pytest.mark.native_only
def test_each_instruction_set_and_thread_count(isa, set_threads):
    rows, ends, found = ranked(70_000, 3, True, 900), torch.tensor([9, 60_000, 70_000]), []
    check("cpu", ranked_sums, "ranked_pairs", *rows, None)
    for threads in 1, 3:
        set_threads(threads)
        table = tally.tally_rows(*rows, ends, 4, None, 1, 0)
        found.append([table, ranked_sums.ranked_pairs(*rows, None)])
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.native_only
@pytest.mark.parametrize("distinct", [None, 3, 150, 20_000])
@pytest.mark.parametrize("share", [0.03, 0.2, 1.0])
def test_blocks_of_32_identities_over_two_segments(isa, distinct, share):
    """Runs are shorter or longer than a block, and rows have few identities or all of them."""
    size = 35_001
    member = (torch.rand(size, 32) < share).numpy()
    bits = torch.from_numpy(np.packbits(member, 1, bitorder="little").view(np.int32))
    rows = ranked(size, 32, False, distinct)._replace(groups=bits)
    check("cpu", ranked_sums, "ranked_pairs", *rows, torch.rand(size) < 0.8)
    check("cpu", ranked_sums, "ranked_positives", *rows)
    check("cpu", ranked_sums, "ranked_risk", rows.flags, rows.weights, 0.1)
    for weights in rows.weights, None:
        check(
            "cpu", tally, "tally_rows", *rows[:3], weights, torch.tensor([300, size]), 8, None, 1, 0
        )
    check("cpu", scan_ranked, "scan_ranked", *scan_ranked.ScanInput(*rows, min_count=5))
    sums = ranked_sums.RiskSums(*ranked_sums.ranked_risk(rows.flags, rows.weights, 1.0))
    assert sums.within_risk == sums.weight


@pytest.mark.parametrize("distinct", [None, 4])
def test_ranked_areas_have_the_fused_ops_bits(device, distinct):
    labels, groups, logits = predictions(3000, 4, distinct)
    order, confidence, flags = rank_rows_fallback(logits, labels, *MARGIN)
    arguments = flags, groups[order].masked_fill(groups[order] == 3, -1).int(), 3, confidence, 5
    expected = coverage_areas(logits, labels, groups, *MARGIN, 0, 4, 3, 5)
    found = ranked_sums.ranked_areas(*on(device, arguments))
    torch.testing.assert_close(on("cpu", found), expected, rtol=0, atol=0)
    check(device, ranked_sums, "ranked_areas", *arguments)


@pytest.mark.parametrize("ends", [[-1], [5, 4], [41]])
def test_a_tally_refuses_bad_steps(device, ends):
    rows = on(device, [*ranked(40, 3, False, None), torch.tensor(ends)])
    with pytest.raises(ValueError, match="ends must rise"):
        tally.tally_rows(*rows, 4, None, 1, 0)
