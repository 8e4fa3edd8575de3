"""Groups that overlap, as one bit for each row and identity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.metrics.columns import (
    Column,
    HoldsColumns,
    as_array,
    as_tensor,
    as_vector,
    at_least,
    finite_number,
    is_missing,
)
from fairsel_fast.metrics.groups import (
    GroupName,
    Groups,
    NamedGroups,
    UnknownGroup,
    checked_names,
    read_groups,
)
from fairsel_fast.ops.checks import check_between, check_rows

MAX_IDENTITIES = 4096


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
        own_names, self.columns = _split_columns(columns)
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


AnyGroups: TypeAlias = Column | NamedGroups | Identities


@dataclass(frozen=True)
class Members:
    """Identities once read, in the order of their sorted names. The methods are those of Groups."""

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
            cells[rows].bincount(None if weights is None else weights[rows], num_cells)
            for rows in rows_of_each(self.bits, len(self.names))
        ]
        return torch.stack(tables).to(torch.int64 if weights is None else weights.dtype)

    def rated_for_any(self) -> Tensor | None:
        masks = [mask for mask in dict.fromkeys(self.rated) if mask is not None]
        return None if any(mask is None for mask in self.rated) else torch.stack(masks).any(0)


def rows_of_each(bits: Tensor, identities: int) -> Iterator[Tensor]:
    """The indices of each identity's rows, rising."""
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
    return isinstance(groups, Identities | Mapping) or (len(shape) == 2 and shape[-1] > 1)


def read_any_groups(
    groups: AnyGroups, rows: int, device: torch.device, unknown: UnknownGroup, cells_each: int = 1
) -> Groups | Members:
    if not isinstance(groups, Identities):
        if not may_overlap(groups):
            return read_groups(groups, rows, device, unknown, cells_each)
        groups = Identities(groups)
    if not is_missing(unknown):
        raise TypeError("identities take no unknown_group: mark a row not rated with NaN")

    names = groups.names
    order = sorted(range(len(names)), key=lambda index: (type(names[index]) is str, names[index]))
    given = [_read_flags("rated", column, rows, device, None)[0] for column in groups.rated]
    planes = torch.zeros((len(names) + 31) // 32 * 4, rows, dtype=torch.uint8, device=device)
    rated: list[Tensor | None] = []
    for place, index in enumerate(order):
        argument = f"groups[{names[index]!r}]"
        belongs, mask = _read_flags(argument, groups.columns[index], rows, device, groups.cut)
        if given:
            marked = given[index % len(given)]
            belongs, mask = belongs & marked, marked if mask is None else mask & marked
        planes[place // 8].add_(belongs.view(torch.uint8), alpha=1 << place % 8)
        rated.append(_shared(mask, rated))
    bits = torch.stack(planes.unbind(), 1).view(torch.int32)
    return Members(bits, [names[index] for index in order], rated)


def _shared(mask: Tensor | None, earlier: Sequence[Tensor | None]) -> Tensor | None:
    if mask is None:
        return None
    masks = (other for other in dict.fromkeys(earlier) if other is not None)
    return next((other for other in masks if other is mask or other.equal(mask)), mask)


def _read_flags(
    argument: str, column: Column, rows: int, device: torch.device, cut: float | None
) -> tuple[Tensor, Tensor | None]:
    """Which rows belong, and which have a value; None if all have."""
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind == "f":
        column = column.filled(np.nan)  # Keeps the type that the cut is compared in.
    array = as_vector(argument, column, rows)
    if isinstance(array, np.ndarray) and array.dtype == object:
        array = np.array([np.nan if is_missing(value) else value for value in array], object)
    values = as_tensor(argument, array, device)
    missing = values.isnan() if values.is_floating_point() else None
    if cut is not None:
        belongs = at_least(values, cut)
    elif array.dtype is torch.bool or array.dtype is np.dtype(bool):
        belongs = values.view(torch.bool)
    else:
        belongs = values == 1
        good = belongs | (values == 0) if missing is None else belongs | (values == 0) | missing
        check_rows(argument, values, good, "0 or 1; fractions need Identities(..., cut=)")
    return belongs, ~missing if missing is not None and missing.any() else None


def _in_order(rated: Any, names: Sequence[GroupName]) -> list[Column]:
    own_names, columns = _split_columns(rated)
    if not _has_names(rated):
        return columns
    if set(own_names) != set(names):
        raise ValueError(f"rated names {list(own_names)}, but the identities are {list(names)}")
    return [rated[name] for name in names]


def _has_names(table: Any) -> bool:
    return hasattr(table, "columns") or isinstance(table, Mapping)


def _split_columns(table: Any) -> tuple[Sequence[Any], list[Column]]:
    if _has_names(table):
        names = list(getattr(table, "columns", table))
        return names, [table[name] for name in names]
    is_masked = isinstance(table, np.ma.MaskedArray) and table.ndim == 2
    matrix = table if is_masked else as_array("groups", table)
    if matrix.ndim == 1:
        return [0], [matrix]
    check_between("the number of identities", matrix.shape[1], 0, MAX_IDENTITIES)
    columns = [matrix[:, j] for j in range(matrix.shape[1])]
    return range(len(columns)), [*columns]
