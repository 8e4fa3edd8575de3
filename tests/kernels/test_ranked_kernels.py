"""The ops that rank, shuffle and scan rows, against the reference and their fallbacks."""

import itertools
import math

import numpy as np
import pytest
import reference
import torch
from generated import FLOATS, assert_fields, on, predictions
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_audit import Rows

import fairsel_fast as fs
from fairsel_fast.metrics.uncertainty.bootstrap import RESAMPLED, resample
from fairsel_fast.ops.rank_rows import rank_rows, rank_rows_fallback
from fairsel_fast.ops.scan_ranked import (
    ScanInput,
    copies_of_rows,
    scan_ranked,
    scan_ranked_fallback,
)
from fairsel_fast.ops.shuffle_blocks import shuffle_blocks

native_only = pytest.mark.native_only
MARGIN = None, "margin", 0.0, 2, 1


def scan_input(rows, count, overlap, distinct=None, **fields):
    labels, groups, logits = predictions(rows, count + 1, distinct)
    order, _, flags = rank_rows_fallback(logits, labels, *MARGIN)
    ids = (groups - 1).int()
    if overlap:
        member = np.zeros((rows, -(-count // 32) * 32), bool)
        member[:, :count] = torch.rand(rows, count) < min(0.4, 3 / count)
        ids = torch.from_numpy(np.packbits(member, 1, bitorder="little").view(np.int32))
    return ScanInput(flags, ids, count, **fields), order


def check_scan(device, rows):
    found = scan_ranked(*on(device, rows)).cpu()
    torch.testing.assert_close(found, scan_ranked_fallback(*rows), rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [0, 1, 64, 65, 3000])
def test_ranks_equal_a_stable_sort(device, dtype, rows):
    labels, _, logits = predictions(rows, distinct=200, dtype=dtype)
    found = rank_rows(*on(device, [logits, labels]), *MARGIN)
    torch.testing.assert_close(on("cpu", found), rank_rows_fallback(logits, labels, *MARGIN))


@native_only
@pytest.mark.parametrize("threads", [1, 3])
def test_ties_keep_their_order_in_a_bucket_too_large_for_the_cache(set_threads, threads):
    set_threads(threads)
    labels, _, logits = predictions(300_000)
    logits[:200_000] = 1 + torch.randint(40, (200_000,)) * 2.0**-23
    found = rank_rows(logits, labels, *MARGIN)
    torch.testing.assert_close(found, rank_rows_fallback(logits, labels, *MARGIN), rtol=0, atol=0)


@native_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("spread", [1e-6, 1e-3, 1, 12])
def test_ranks_at_each_size_of_sorting_network_and_bucket(isa, dtype, spread):
    """A wide spread leaves no room for a key's last bits, and a narrow one makes many ties."""
    for rows in 17, 32, 33, 100, 129, 256, 257, 300, 2000, 8192, 8193, 40_000:
        labels, _, logits = predictions(rows, dtype=torch.float64)
        logits = (logits * spread).exp().to(dtype)
        logits[::7] = logits[0] * (1 + torch.rand(len(logits[::7]), dtype=dtype) * 1e-5)
        found, expected = (f(logits, labels, *MARGIN) for f in (rank_rows, rank_rows_fallback))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("count", "overlap"), [(1, False), (5, False), (3, True), (33, True)])
@pytest.mark.parametrize("distinct", [None, 2, 60])
def test_one_scan_over_several_segments(device, count, overlap, distinct):
    weights = torch.rand(2000, dtype=torch.float64) + 0.01
    check_scan(device, scan_input(2000, count, overlap, distinct, weights=weights, min_count=4)[0])


@native_only
@pytest.mark.parametrize("distinct", [None, 3])
def test_many_rows_give_the_same_bits_on_any_number_of_threads(device, set_threads, distinct):
    weights = torch.rand(70_000, dtype=torch.float64) + 0.01
    rows, order = scan_input(70_000, 3, True, distinct, weights=weights)
    check_scan(device, rows)
    for case in (rows, rows._replace(order=order, draws=11)):
        results = []
        for threads in (1, 3):
            set_threads(threads)
            results.append(scan_ranked(*on(device, case)))
        assert torch.equal(*results)


@pytest.mark.parametrize(("overlap", "distinct"), [(False, None), (True, 9)])
def test_resamples_and_shuffles_on_each_instruction_set(device, isa, overlap, distinct):
    rows, order = scan_input(700, 3, overlap, distinct, min_count=2, draws=9)
    sources = torch.rand(9, 700).argsort().int()
    levels = torch.rand(701, dtype=torch.float64).cumsum(0)
    weighted = rows._replace(weights=torch.rand(700, dtype=torch.float64) + 0.01)
    for case in (rows, weighted):
        check_scan(device, case._replace(order=order, seed=2**63 - 1, first_draw=5))
        check_scan(device, case._replace(sources=sources, levels=levels, wrong_factor=2.5))


@pytest.mark.parametrize("distinct", [None, 1, 7, 9000])
def test_a_scan_whose_prefix_sum_has_three_levels_on_a_gpu(device, distinct):
    weights = torch.rand(40_000, dtype=torch.float64) + 0.01
    levels = torch.rand(40_001, dtype=torch.float64).cumsum(0) / 20_000
    rows = scan_input(40_000, 2, False, distinct, weights=weights, levels=levels, min_count=900)[0]
    check_scan(device, rows)


def test_a_resample_equals_repeating_the_rows(device):
    labels, groups, logits = predictions(120, distinct=40)
    audit = fs.Audit(*on(device, [labels, groups]), logits=logits.to(device), min_count=2)
    found = resample(audit._ranked, 2, 3, 7, dict.fromkeys(RESAMPLED))
    for draw, copies in enumerate(copies_of_rows(torch.arange(120), 7, torch.arange(3))):
        repeated = [column.repeat_interleave(copies) for column in (labels, groups, logits)]
        decided, rank, _ = reference.decide("logits", repeated[2])
        expected, _ = reference.coverage(*repeated[:2], decided, rank, min_count=2)
        expected["worst_group_accuracy"] = expected["group_accuracy"].min()
        for name in RESAMPLED:
            np.testing.assert_allclose(found[name][draw], expected[name], atol=1e-13, err_msg=name)


@native_only
def test_copies_are_poisson_and_independent():
    copies = copies_of_rows(torch.arange(2000), 0, torch.arange(500)).double()
    shares = copies.flatten().long().bincount()[:6] / copies.numel()
    poisson = torch.tensor([math.exp(-1) / math.factorial(k) for k in range(6)])
    assert ((shares - poisson).abs() < 4 * (poisson / copies.numel()).sqrt()).all()
    for table in (copies, copies.T[:500]):  # Between draws, and between rows.
        correlations = (table.corrcoef() - torch.eye(500)) * table.shape[1] ** 0.5
        assert abs(correlations.std() - 1) < 0.02 and correlations.abs().max() < 6


def test_shuffles_stay_in_their_blocks_and_are_uniform(device):
    starts = torch.tensor([0, 3, 3, 4, 50], device=device)
    sources = shuffle_blocks(starts, 50, 1, 0, 1200).cpu()
    for begin, end in itertools.pairwise(starts.tolist()):
        assert (sources[:, begin:end].sort().values == torch.arange(begin, end)).all()
    orders, counts = sources[:, :3].unique(dim=0, return_counts=True)
    assert len(orders) == 6 and ((counts - 200) ** 2 / 200).sum() < 20
    assert torch.equal(shuffle_blocks(starts.cpu(), 50, 1, 700, 3), sources[700:703])
    assert not torch.equal(shuffle_blocks(starts, 50, 2, 0, 3).cpu(), sources[:3])


def test_long_blocks_are_shuffled_as_well_as_short_ones(device):
    size, draws = 4500, 60
    sources = shuffle_blocks(torch.tensor([0, 9, 9 + size], device=device), 9 + size, 3, 0, draws)
    sources = sources[:, 9:].cpu() - 9
    assert (sources.sort().values == torch.arange(size)).all()
    # How many of the first rows come from among the first, or from every 68th, is hypergeometric.
    for chosen in sources < 2250, sources % 68 < 34:
        share, counts = chosen.double().mean(), chosen[:, :300].sum(1).double()
        spread = (300 * share * (1 - share) * 14 / 15).sqrt()
        assert abs(counts.mean() - 300 * share) < 4 * spread / draws**0.5
        assert 0.65 < counts.std() / spread < 1.35
    assert (sources.diff().abs() == 1).double().mean() < 2.7 / size


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_plain_groups_with_some_unknown(device, weighted, classes):
    labels, groups = torch.randint(classes, (150,)), torch.randint(4, (150,))
    logits = (torch.randn(150, classes) + torch.eye(classes)[labels]).round(decimals=1)
    logits = logits[:, 1] - logits[:, 0] if classes == 2 else logits
    weights = torch.rand(150).double() if weighted else None
    decided, rank, _ = reference.decide("logits", logits)
    rank = rank if classes == 2 else rank.round(9)
    member = np.array([groups == group for group in (0, 2, 3)])
    expected = Rows(labels, decided, rank, member, weights, min_count=2)
    scores = {"confidence": torch.tensor(rank), "predictions": torch.tensor(decided)}
    scores = {"logits": logits} if classes == 2 else scores
    given = on(device, {"labels": labels, "groups": groups, "weights": weights, **scores})
    given |= {"unknown_group": 1, "min_count": 2}

    audit = fs.Audit(**given)
    areas = fs.coverage_areas(**given, permutations=2)
    assert areas.groups == [0, 2, 3] and areas.unknown_rows == (groups == 1).sum()
    assert_fields(areas, expected.areas() | {"group_precision_lead": expected.leads(member.any(0))})
    assert_fields(fs.coverage_curves(**given, points=None), expected.curves())
    assert_fields(audit.curves(None), expected.curves())
    assert_fields(audit.own_coverage_gap(), expected.own_coverage_gap())
    if classes == 2:
        assert_fields(audit.bias_aucs(), expected.bias_aucs(logits.numpy(), [member.any(0)] * 3))


@native_only
@pytest.mark.parametrize("distinct", [None, 2, 150])
def test_identities_over_several_blocks_equal_the_reference(isa, distinct):
    labels, _, logits = predictions(600, distinct=distinct)
    member, weights = torch.rand(600, 6) < torch.rand(600, 1), torch.rand(600).double() + 0.01
    decided, rank, _ = reference.decide("logits", logits)
    expected = Rows(labels, decided, rank, member.T, weights, min_count=3)
    audit = fs.Audit(labels, member, logits=logits, weights=weights, min_count=3)
    assert_fields(audit.areas(resamples=0, permutations=0), expected.areas(), 1e-12)
    assert_fields(audit.curves(None), expected.curves(), 1e-12)
    assert_fields(audit.own_coverage_gap(), expected.own_coverage_gap(), 1e-12)
    rated = np.ones((6, 600), bool)
    assert_fields(audit.bias_aucs(), expected.bias_aucs(logits.numpy(), rated), 1e-12)


@settings(max_examples=25)
@given(
    rows=st.lists(
        st.tuples(
            st.integers(0, 1),
            st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.0, math.inf]) | st.floats(-4, 4, width=32),
            st.sampled_from([0.0, 1.0, 1.0, 0.375, 7.0]),
            *[st.sampled_from([0.0, 1.0, 1.0, math.nan])] * 3,
        ),
        min_size=1,
        max_size=30,
    ),
    min_count=st.integers(1, 2),
)
def test_any_small_input_with_weights_and_identities(device, rows, min_count):
    table = torch.tensor(rows, dtype=torch.float64)
    labels, logits, weights, values = *table[:, :3].T, table[:, 3:]
    weights[0] = 0.5
    decided, rank, _ = reference.decide("logits", logits)
    expected = Rows(labels, decided, rank, (values == 1).T, weights, min_count)
    given = on(device, {"labels": labels, "groups": values, "logits": logits, "weights": weights})
    audit, rated = fs.Audit(**given, min_count=min_count), ~values.isnan().T.numpy()
    areas = audit.areas(permutations=1)
    assert_fields(areas, expected.areas(), 1e-12)
    assert_fields(areas, {"group_precision_lead": expected.leads(rated.any(0))}, 1e-12)
    assert_fields(audit.curves(None), expected.curves(), 1e-12)
    assert_fields(audit.own_coverage_gap(), expected.own_coverage_gap(), 1e-12)
    assert_fields(audit.bias_aucs(), expected.bias_aucs(logits.numpy(), rated), 1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        {"groups": torch.full((40,), 3, dtype=torch.int32)},
        {"groups": torch.full((40,), -2, dtype=torch.int32)},
        {"groups": torch.full((40, 1), 8, dtype=torch.int32)},
        {"groups": torch.zeros(40, 2, dtype=torch.int32)},
        {"groups": torch.zeros(40)},
        {"flags": torch.zeros(40, dtype=torch.uint8)},
        {"flags": torch.full((40,), 255, dtype=torch.uint8)},
        {"weights": torch.ones(39, dtype=torch.float64)},
        {"levels": torch.ones(40, dtype=torch.float64)},
        {"sources": torch.full((1, 40), 40, dtype=torch.int32)},
        {"sources": torch.zeros(1, 40, dtype=torch.int32), "draws": 2},
        {"draws": 2},
        {"num_groups": 0},
        {"seed": -1},
    ],
)
def test_the_scan_refuses_bad_arguments(device, changes):
    rows = scan_input(40, 3, False)[0]._replace(**changes)
    with pytest.raises((ValueError, TypeError), match=r"must|draws are"):
        scan_ranked(*on(device, rows))


@pytest.mark.parametrize("starts", [[], [1, 5], [0, 6], [0, 7, 5], [0, -1, 5]])
def test_the_shuffle_refuses_bad_blocks(device, starts):
    with pytest.raises(ValueError, match="starts must rise from 0 to 5"):
        shuffle_blocks(torch.tensor(starts, dtype=torch.int64, device=device), 5, 0, 0, 1)
