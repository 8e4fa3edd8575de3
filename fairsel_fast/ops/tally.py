"""The ops that fill a float64 table for each step of coverage, from RankedRows.

Step i holds the rows from `ends[i - 1]` up to `ends[i]`, and the last group stands for all rows.

``tally_rows`` gives [steps, buckets, groups + 1, kinds]: the weight of the rows whose flags, modulo
`kinds`, are that kind. Rows of one `unit`, such as a cluster, share a bucket: unit u has bucket u
if there is one, and otherwise one that the seed picks.

``tally_windows`` gives [steps, groups + 1, width]: the sum over the rows of their weight times
`values[offset : offset + width]`, which are booleans.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops.checks import check_between, checked
from fairsel_fast.ops.core import address, define_op, launch
from fairsel_fast.ops.rank_rows import RANKED_SCHEMA, RankedRows
from fairsel_fast.ops.shuffle_blocks import MAX_SEED, random_words
from fairsel_fast.ops.sums import sums_by

MAX_TALLY_CELLS = 2**30


def _checked_steps(rows: RankedRows, ends: Tensor, table: tuple[int, ...]) -> Tensor:
    ends = checked("ends", ends, (ends.numel(),), [torch.int64], rows.flags.device)
    check_between("the number of cells", math.prod(table), 0, MAX_TALLY_CELLS)
    bounds = torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), len(rows.flags))])
    if (bounds[1:] < bounds[:-1]).any():
        raise ValueError(f"ends must rise, from 0 to at most {len(rows.flags):,}")
    return ends


def _filled(op: str, rows: RankedRows, ends: Tensor, shape: tuple[int, ...], *rest: int) -> Tensor:
    tables = rows.flags.new_empty(shape, dtype=torch.float64)
    if not (len(rows.flags) and len(ends)):
        return tables.zero_()
    steps = len(ends), address(ends), address(tables)
    launch(op, rows.flags, rows.for_kernel(), steps, *rest)
    return tables


def _step_of_rows(rows: RankedRows, ends: Tensor) -> Tensor:
    return torch.searchsorted(ends, torch.arange(len(rows.flags), device=ends.device), right=True)


def _rows_shape(*arguments: Any) -> tuple[int, ...]:
    _, _, num_groups, _, ends, kinds, _, buckets, _ = arguments
    return ends.numel(), buckets, num_groups + 1, kinds


def _checked_rows(*arguments: Any) -> tuple[RankedRows, Tensor, int, Tensor | None, int, int]:
    rows, (ends, kinds, units, buckets, seed) = RankedRows(*arguments[:4]).checked(), arguments[4:]
    if kinds not in (1, 2, 4, 8):
        raise ValueError(f"kinds must be 1, 2, 4 or 8, not {kinds}")
    check_between("buckets", buckets, 1, 1 if units is None else MAX_TALLY_CELLS)
    check_between("seed", seed, 0, MAX_SEED)
    ends = _checked_steps(rows, ends, _rows_shape(*arguments))
    return rows, ends, kinds, rows.column("units", units, torch.int32), buckets, seed


def _rows_kernel(*arguments: Any) -> Tensor:
    rows, ends, kinds, units, buckets, seed = _checked_rows(*arguments)
    shape = _rows_shape(*arguments)
    return _filled("tally_rows", rows, ends, shape, kinds, address(units), buckets, seed)


def tally_rows_fallback(*arguments: Any) -> Tensor:
    rows, ends, kinds, units, buckets, seed = _checked_rows(*arguments)
    cells = _step_of_rows(rows, ends) * buckets
    if units is not None:
        hashed = ((random_words(seed, units) >> 32) & 2**32 - 1) * buckets >> 32
        cells += units.where((units >= 0) & (units < buckets), hashed)
    cells, size = cells * kinds + rows.flags % kinds, (len(ends) + 1) * buckets * kinds
    tables = [sums_by(cells, rows.all_weights() * each, size).double() for each in rows.members()]
    return torch.stack([table.view(-1, buckets, kinds)[:-1] for table in tables], 2)


def _windows_shape(*arguments: Any) -> tuple[int, ...]:
    _, _, num_groups, _, ends, _, _, width = arguments
    return ends.numel(), num_groups + 1, width


def _checked_windows(*arguments: Any) -> tuple[RankedRows, Tensor, Tensor, Tensor, int]:
    rows, (ends, offsets, values, width) = RankedRows(*arguments[:4]).checked(), arguments[4:]
    check_between("width", width, 1, values.numel())
    return (
        rows,
        _checked_steps(rows, ends, _windows_shape(*arguments)),
        rows.column("offsets", offsets.contiguous(), torch.int32),
        rows.column("values", values, torch.bool, values.numel()),
        width,
    )


def _windows_kernel(*arguments: Any) -> Tensor:
    rows, ends, offsets, values, width = _checked_windows(*arguments)
    windows = address(offsets), address(values), len(values), width
    return _filled("tally_windows", rows, ends, _windows_shape(*arguments), *windows)


def tally_windows_fallback(*arguments: Any) -> Tensor:
    rows, ends, offsets, values, width = _checked_windows(*arguments)
    windows = values.unfold(0, width, 1)[offsets.clamp(0, len(values) - width)]
    terms, steps = rows.all_weights()[:, None] * windows, _step_of_rows(rows, ends)
    empty = terms.new_zeros(len(ends) + 1, width)
    return torch.stack([empty.index_add(0, steps[x], terms[x])[:-1] for x in rows.members()], 1)


tally_rows = define_op(
    f"tally_rows({RANKED_SCHEMA}, Tensor ends, int kinds, Tensor? units, int buckets, int seed)"
    " -> Tensor",
    kernel=_rows_kernel,
    fallback=tally_rows_fallback,
    fake=lambda *given: given[0].new_empty(_rows_shape(*given), dtype=torch.float64),
)

tally_windows = define_op(
    f"tally_windows({RANKED_SCHEMA}, Tensor ends, Tensor offsets, Tensor values, int width)"
    " -> Tensor",
    kernel=_windows_kernel,
    fallback=tally_windows_fallback,
    fake=lambda *given: given[0].new_empty(_windows_shape(*given), dtype=torch.float64),
)
