"""Groups that overlap, as one bit for each row and identity."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import RowError
from fairsel_fast.inputs.columns import (
    Column,
    HoldsColumns,
    as_array,
    as_tensor,
    as_vector,
    at_least,
    finite_number,
    has_names,
    is_missing,
)
from fairsel_fast.inputs.groups import (
    GroupName,
    Groups,
    NamedGroups,
    UnknownGroup,
    checked_names,
    read_groups,
)
from fairsel_fast.ops.checks import check_between, check_rows
from fairsel_fast.ops.sums import sums_by

MAX_IDENTITIES = 4096
# Multiplying eight bytes of 0 or 1 by this gathers them as the bits of the top byte.
_GATHER = 0x0102040810204080
_CACHED_BYTES = 2**19

_NOT_IDENTITIES = (
    "several columns are identities that may overlap, so for columns that name groups use "
    "intersect(race, sex), or Audits to take each in turn"
)

Flags: TypeAlias = tuple[Tensor, Tensor | None]  # The rows that belong, and those rated if not all.


class Identities(HoldsColumns):
    """Groups that overlap: a row may belong to none, or to several.

    Args:
        columns: a mapping from each name to its column, a data frame, or an [n, identities]
            matrix. A missing value means that the row was not rated for that identity.
        names: for a matrix, whose identities are otherwise numbered from 0.
        cut: a row belongs where its value, such as a share of raters, is at least this. Without
            a cut the values must be booleans, or 0 and 1.
        rated: another way to mark rows as not rated: booleans, [n] or a column for each name.
    """

    def __init__(
        self,
        columns: Any,
        *,
        names: Sequence[GroupName] | None = None,
        cut: float | None = None,
        rated: Any = None,
    ) -> None:
        own_names, self.columns, self.matrix = _split_columns(columns)
        self.names = checked_names(own_names if names is None else names, MAX_IDENTITIES)
        self.cut = None if cut is None else finite_number("cut", cut)
        self.rated = [] if rated is None else _in_order(rated, self.names)
        if not self.columns or len(self.names) != len(self.columns):
            raise ValueError(f"found {len(self.names)} names for {len(self.columns)} identities")
        if len(self.rated) not in (0, 1, len(self.columns)):
            raise ValueError(f"rated has {len(self.rated)} columns for {len(self.names)} names")

    def held_columns(self) -> list[Column]:
        return self.columns

    def __array__(self, *_: object, **__: object) -> NDArray[Any]:
        raise TypeError("this needs one group for each row, and identities may overlap")


@dataclass(frozen=True)
class Members:
    """Holds checked identities, sorted by name. It has the same methods as `Groups`."""

    bits: Tensor  # [n, words] of int32. Identity j is bit j % 32 of word j // 32.
    names: Sequence[GroupName]
    rated: Sequence[Tensor | None]  # For each identity; None if all rows are. Equals are shared.

    def known(self, rows_by_index: NDArray[np.int64]) -> NDArray[np.intp]:
        """An identity that was asked for is reported, even if no row has it."""
        return np.arange(len(self.names))

    def names_of(self, indices: NDArray[np.intp]) -> list[GroupName]:
        return [self.names[index] for index in indices.tolist()]

    def count(self, cells: Tensor, num_cells: int, weights: Tensor | None = None) -> Tensor:
        tables = [
            sums_by(cells[rows], None if weights is None else weights[rows], num_cells)
            for rows in rows_of_each(self.bits, len(self.names))
        ]
        return torch.stack(tables).to(torch.int64 if weights is None else weights.dtype)


AnyGroups: TypeAlias = Column | NamedGroups | Identities | Members


def rows_of_each(bits: Tensor, identities: int) -> Iterator[Tensor]:
    """Lists the indices of each identity's rows, in ascending order."""
    for first in range(0, identities, 8):
        plane = bits.view(torch.uint8)[:, first // 8]
        rows = plane.nonzero()[:, 0]  # Most rows have none of these eight.
        plane = plane[rows]
        for bit in range(min(8, identities - first)):
            yield rows[(plane & (1 << bit)).nonzero()[:, 0]]


def may_overlap(groups: AnyGroups) -> bool:
    """Whether these are identities. A bare matrix or data frame of them needs no wrapping."""
    if isinstance(groups, list | tuple):
        return bool(groups) and isinstance(groups[0], list | tuple) and len(groups[0]) > 1
    shape: Sequence[int] = getattr(groups, "shape", ())
    return isinstance(groups, Identities | Members | Mapping) or (len(shape) == 2 and shape[-1] > 1)


def read_any_groups(
    groups: AnyGroups, rows: int, device: torch.device, unknown: UnknownGroup, cells_each: int = 1
) -> Groups | Members:
    if not isinstance(groups, Identities | Members):
        if not may_overlap(groups):
            return read_groups(groups, rows, device, unknown, cells_each)
        groups = Identities(groups)
    if not is_missing(unknown):
        raise TypeError("identities take no unknown_group: mark a row not rated with NaN")
    if isinstance(groups, Members):
        return _moved(groups, rows, device)

    names = groups.names
    if (matrix := _flags_by_row(groups, rows, device)) is not None:
        order = _sorted_order(names)
        return Members(_pack_rows(matrix, order), [names[j] for j in order], [None] * len(names))
    given = [_read_flags("rated", column, rows, device, None)[0] for column in groups.rated]

    def flags_of(index: int) -> Flags:
        argument = f"groups[{names[index]!r}]"
        belongs, mask = _read_flags(argument, groups.columns[index], rows, device, groups.cut)
        if not given:
            return belongs, mask
        marked = given[index % len(given)]
        return belongs & marked, marked if mask is None else mask & marked

    return pack_members(names, flags_of, rows, device)


def pack_members(
    names: Sequence[GroupName], flags_of: Callable[[int], Flags], rows: int, device: torch.device
) -> Members:
    """`flags_of` takes an index into `names`. One identity at a time is held as booleans."""
    order = _sorted_order(names)
    rated: list[Tensor | None] = []

    def columns() -> Iterator[Tensor]:
        for belongs, mask in map(flags_of, order):
            rated.append(_shared(mask, rated))
            yield belongs

    bits = _pack_columns(columns(), len(names), rows, device)
    return Members(bits, [names[index] for index in order], rated)


def _sorted_order(names: Sequence[GroupName]) -> list[int]:
    return sorted(range(len(names)), key=lambda index: (type(names[index]) is str, names[index]))


def _moved(members: Members, rows: int, device: torch.device) -> Members:
    if len(members.bits) != rows:
        raise ValueError(f"groups has {len(members.bits):,} rows, but the scores have {rows:,}")
    masks = {mask: None if mask is None else mask.to(device) for mask in set(members.rated)}
    return Members(members.bits.to(device), members.names, [masks[x] for x in members.rated])


def _flags_by_row(groups: Identities, rows: int, device: torch.device) -> Tensor | None:
    """Returns a 0/1 matrix as bytes, if reading it one column at a time would be slow."""
    matrix = groups.matrix
    if matrix is None or groups.cut is not None or groups.rated or not len(matrix) == rows > 0:
        return None
    is_by_row = matrix.is_contiguous() if isinstance(matrix, Tensor) else matrix.flags.c_contiguous
    return _as_flags(matrix, device) if is_by_row else None


def _as_flags(array: Tensor | NDArray[Any], device: torch.device) -> Tensor | None:
    """Returns the array as uint8, if it holds booleans or bytes that are all 0 or 1."""
    kind = str(array.dtype).removeprefix("torch.")
    if kind not in ("bool", "uint8", "int8") or not len(array):
        return None
    flags = as_tensor("groups", array, device).view(torch.uint8)
    return flags if kind == "bool" or flags.amax() <= 1 else None


def _shared(mask: Tensor | None, earlier: Sequence[Tensor | None]) -> Tensor | None:
    if mask is None:
        return None
    masks = (other for other in dict.fromkeys(earlier) if other is not None)
    return next((other for other in masks if other is mask or other.equal(mask)), mask)


def _read_flags(
    argument: str, column: Column, rows: int, device: torch.device, cut: float | None
) -> Flags:
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind == "f":
        column = column.filled(np.nan)  # Keeps the type that the cut is compared in.
    array = as_vector(argument, column, rows)
    if cut is None and (flags := _as_flags(array, device)) is not None:
        return flags.view(torch.bool), None
    if isinstance(array, np.ndarray) and array.dtype == object:
        array = np.array([np.nan if is_missing(value) else value for value in array], object)
    try:
        values = as_tensor(argument, array, device)
    except RowError as error:
        raise RowError(argument, error.row, error.value, "0 or 1", _NOT_IDENTITIES) from None
    missing = values.isnan() if values.is_floating_point() else None
    if cut is not None:
        belongs = at_least(values, cut)
    else:
        belongs = values == 1
        good = belongs | (values == 0) if missing is None else belongs | (values == 0) | missing
        check_rows(
            argument,
            values,
            good,
            f"0 or 1; fractions need Identities(..., cut=); {_NOT_IDENTITIES}",
        )
    return belongs, ~missing if missing is not None and missing.any() else None


def _in_order(rated: Any, names: Sequence[GroupName]) -> list[Column]:
    own_names, columns, _ = _split_columns(rated)
    if not has_names(rated):
        return columns
    if set(own_names) != set(names):
        raise ValueError(f"rated names {list(own_names)}, but the identities are {list(names)}")
    return [rated[name] for name in names]


def _split_columns(table: Any) -> tuple[Sequence[Any], list[Column], Tensor | NDArray[Any] | None]:
    """Returns the names, the columns, and the plain matrix that holds them, if there is one."""
    if has_names(table):
        names = list(getattr(table, "columns", table))
        return names, [table[name] for name in names], None
    is_masked = isinstance(table, np.ma.MaskedArray) and table.ndim == 2
    matrix = table if is_masked else as_array("groups", table)
    if matrix.ndim == 1:
        return [0], [matrix], None
    check_between("the number of identities", matrix.shape[1], 0, MAX_IDENTITIES)
    columns = [matrix[:, j] for j in range(matrix.shape[1])]
    return range(len(columns)), [*columns], None if is_masked else matrix


def _pack_columns(columns: Iterable[Tensor], count: int, rows: int, device: torch.device) -> Tensor:
    """Packs `count` boolean vectors into bits, holding only one of them at a time."""
    planes = torch.empty((count + 7) // 8, -(-rows // 4), dtype=torch.int32, device=device)
    for place, column in enumerate(columns):
        plane, flags = planes[place // 8].view(torch.uint8)[:rows], column.view(torch.uint8)
        if place % 8 == 0:
            plane.copy_(flags)
        elif rows and rows % 4 == 0 and flags.storage_offset() % 4 == 0 and flags.is_contiguous():
            # This takes four rows at once, since processors cannot multiply vectors of bytes.
            plane.view(torch.int32).add_(flags.view(torch.int32), alpha=1 << place % 8)
        else:
            plane.add_(flags, alpha=1 << place % 8)
    bits = torch.empty(rows, (count + 31) // 32, dtype=torch.int32, device=device)
    by_byte = planes.view(torch.uint8)[:, :rows] if rows else planes
    for part in _parts(rows, 4, device):
        for index, plane in enumerate(by_byte[:, part]):
            if index % 4 == 0:
                bits[part, index // 4] = plane
            else:
                bits[part, index // 4].add_(plane, alpha=1 << index % 4 * 8)
    return bits


def _pack_rows(matrix: Tensor, order: Sequence[int]) -> Tensor:
    """Packs the columns of a row-major uint8 0/1 matrix into bits, in the given order."""
    (rows, count), device = matrix.shape, matrix.device
    used = (count + 7) // 8
    packed = torch.zeros(rows, (count + 31) // 32 * 4, dtype=torch.uint8, device=device)
    for part in _parts(rows, count, device):
        block = matrix[part]
        if count % 8 or block.storage_offset() % 8 or block.data_ptr() % 8:
            block = torch.cat([block, block.new_zeros(len(block), -count % 8)], 1)
        gathered = (block.reshape(-1).view(torch.int64) * _GATHER).view(torch.uint8)
        for index in range(used):
            packed[part, index] = gathered[8 * index + 7 :: 8 * used]
    if list(order) == list(range(count)):
        return packed.view(torch.int32)
    planes = [packed[:, index].contiguous() for index in range(used)]
    return _pack_columns(((planes[j // 8] >> j % 8) & 1 for j in order), count, rows, device)


def _parts(rows: int, row_bytes: int, device: torch.device) -> list[slice]:
    """Splits the rows so that, on the CPU, each part's temporaries stay in the cache."""
    cached = _CACHED_BYTES * torch.get_num_threads() // row_bytes
    step = max(cached if device.type == "cpu" else rows, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]
