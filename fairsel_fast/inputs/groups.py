"""Groups of any kind, as a range of integer ids with a name for each."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import RowError
from fairsel_fast.common.values import declared_order
from fairsel_fast.inputs.columns import (
    Column,
    HoldsColumns,
    as_array,
    as_integers,
    as_tensor,
    as_vector,
    class_ids,
    common_device,
    extremes,
    has_names,
    is_missing,
    pieces_of,
)
from fairsel_fast.inputs.input_warnings import pandas_indexes, warn_of_order
from fairsel_fast.ops.checks import MAX_GROUPS, check_between, check_ids
from fairsel_fast.ops.core import is_forked_child, limit_threads_after_fork
from fairsel_fast.ops.sums import sums_by

GroupName: TypeAlias = int | bool | str
UnknownGroup: TypeAlias = GroupName | float | None

_NOT_MISSING = "a group; unknown_group=float('nan') keeps rows without one in the overall figures"


@dataclass(frozen=True, eq=False)
class NamedGroups(HoldsColumns):
    """Groups that are coded already: `ids` index `names`, and -1 marks an unknown group."""

    ids: Column
    names: Sequence[GroupName]
    index: Any = field(default=None, repr=False, kw_only=True)

    def held_columns(self) -> Iterable[Column]:
        return [self.ids]


def no_groups(rows: int) -> NamedGroups:
    return NamedGroups(torch.tensor(-1, dtype=torch.int8).expand(rows), [])


@dataclass(frozen=True)
class Groups:
    ids: Tensor
    first: int  # The id of names[0]. Some ids in the range may have no rows.
    names: Sequence[Any]
    unknown: int  # The index among the names of the unknown group, or -1.

    def indices(self) -> Tensor:
        return self.ids.long() - self.first

    def count(self, cells: Tensor, num_cells: int, weights: Tensor | None = None) -> Tensor:
        """Counts each group's rows, or their weight, in each cell: [names, num_cells]."""
        size = len(self.names) * num_cells
        if weights is not None:
            return sums_by(self.indices() * num_cells + cells, weights, size).view(-1, num_cells)
        table = torch.zeros(size, dtype=torch.int64, device=cells.device)
        for ids, own in zip(pieces_of(self.ids, size), pieces_of(cells, size), strict=True):
            wide = torch.int32 if ids.itemsize < 4 and size < 2**31 else torch.int64
            index = ids.to(wide, copy=True).sub_(self.first).mul_(num_cells).add_(own)
            table += index.bincount(minlength=size)
        return table.view(-1, num_cells)

    def known(self, rows_by_index: NDArray[np.int64]) -> NDArray[np.intp]:
        """Returns the indices of the groups that have rows, except the unknown group."""
        is_known = np.arange(len(rows_by_index)) != self.unknown
        return np.flatnonzero(is_known & (rows_by_index > 0))

    def names_of(self, indices: NDArray[np.intp]) -> list[GroupName]:
        return [self.names[index] for index in indices.tolist()]


def read_groups(
    column: Column | NamedGroups,
    rows: int,
    device: torch.device,
    unknown: UnknownGroup,
    cells_each: int = 1,
) -> Groups:
    """`cells_each` is the size of the op's output for each id, which unused ids would waste."""
    if isinstance(column, NamedGroups):
        return _from_named(column, rows, device, unknown)
    if has_names(column) and len(getattr(column, "columns", column)) > 1:  # type: ignore[arg-type]
        raise ValueError("groups must be one column here; intersect(groups) makes one of several")
    factors = factorize(column) if rows else None
    array = as_vector("groups", column if factors is None else factors[1], rows)
    if isinstance(unknown, np.generic | Tensor):
        unknown = unknown.item()
    if not isinstance(unknown, numbers.Real | str | None) and not is_missing(unknown):
        raise TypeError(f"unknown_group must be one group's name, not {unknown!r}")
    if rows == 0:
        return Groups(torch.empty(0, dtype=torch.uint8, device=device), 0, [None], -1)
    if factors is not None:
        return _from_factors(*factors, device, unknown, declared_order(column))
    if isinstance(array, np.ndarray) and array.dtype.kind in "mM":
        times, codes = np.unique(array, return_inverse=True)
        times = times.astype(f"{array.dtype.kind}8[us]").astype(object)
        return _from_factors(times, codes, device, unknown)
    if isinstance(array, np.ndarray) and (array.dtype.kind in "OUST" or array.dtype == np.uint64):
        return _from_objects(array, device, unknown)
    if isinstance(unknown, str):
        raise TypeError(f"unknown_group is the text {unknown!r}, but the groups are numbers")

    tensor = as_tensor("groups", array, device)
    if tensor.is_floating_point() and (missing := tensor.isnan()).any():
        if not _marks_missing(unknown):
            raise RowError("groups", int(missing.nonzero()[0]), None, _NOT_MISSING)
        ids = _whole(tensor.masked_fill(missing, 0)).long()
        unknown = int(ids.min()) - 1
        tensor = ids.masked_fill_(missing, unknown)
    ids = _whole(tensor)

    first, last = extremes(ids)
    names: Sequence[Any] = range(first, last + 1)
    # Ids in a short range serve as they are, which saves a pass over the rows.
    if last - first >= max(min(rows, 2**16, 2**22 // cells_each), 4):
        distinct, ids = ids.unique(return_inverse=True)
        check_between("the number of groups", len(distinct), 1, MAX_GROUPS)
        first, names = 0, distinct.tolist()
    elif array.dtype is torch.bool or array.dtype is np.dtype(bool):
        names = [bool(name) for name in names]
    return Groups(ids, first, names, _index_of(unknown, names))


def _whole(groups: Tensor) -> Tensor:
    try:
        return as_integers("groups", groups)
    except RowError as error:
        advice = "cut a continuous column into bands first, as with pandas.cut"
        raise RowError("groups", error.row, error.value, error.expected, advice) from None


def _from_named(
    named: NamedGroups, rows: int, device: torch.device, unknown: UnknownGroup
) -> Groups:
    names = checked_names(named.names, MAX_GROUPS - 1)
    ids = class_ids("groups", named.ids, rows, device)
    first, last = extremes(ids) if rows else (-1, -1)
    if first < -1 or last >= len(names):
        check_ids("groups", ids, len(names) + 1, -1)
    if (unknown_index := _index_of(unknown, names)) >= 0:
        ids, first = ids.long().masked_fill(ids.long() == unknown_index, -1), -1
    return Groups(ids, -1, [None, *names], 0) if first < 0 else Groups(ids, 0, names, -1)


def checked_names(given: Iterable[object], most: int) -> list[GroupName]:
    names: dict[GroupName, None] = {}
    for value in given:
        if (name := _name(value)) is None:
            raise TypeError(f"a group's name is an integer, a boolean or a string, not {value!r}")
        if name in names:
            raise ValueError(f"two groups are named {name!r}")
        names[name] = None
    check_between("the number of groups", len(names), 0, most)
    return list(names)


def _marks_missing(unknown: UnknownGroup) -> bool:
    return unknown is not None and is_missing(unknown)


def _index_of(unknown: UnknownGroup, names: Sequence[Any]) -> int:
    given = unknown is not None and not is_missing(unknown)
    return names.index(unknown) if given and unknown in names else -1


def _from_factors(
    distinct: NDArray[Any],
    codes: NDArray[Any],
    device: torch.device,
    unknown: UnknownGroup,
    order: Sequence[object] = (),
) -> Groups:
    try:
        coded = _from_objects(distinct, torch.device("cpu"), unknown, order)
    except RowError as error:
        row = int((codes == error.row).argmax())
        raise RowError(error.argument, row, error.value, error.expected) from None
    return replace(coded, ids=torch.from_numpy(coded.ids.numpy()[codes]).to(device))


def _from_objects(
    array: NDArray[Any], device: torch.device, unknown: UnknownGroup, order: Sequence[object] = ()
) -> Groups:
    values = array.tolist()
    try:
        distinct = dict.fromkeys(values)
    except TypeError:
        raise TypeError(
            "groups must hold integers, booleans or strings, one for each row"
        ) from None

    def refuse(value: object, shown: object, expected: str) -> RowError:
        row = next(row for row, each in enumerate(values) if each is value)
        return RowError("groups", row, shown, expected)

    name_of: dict[Any, Any] = {}
    is_text = None
    for value in distinct:
        # In an array of text, NumPy has already turned a NaN into "nan".
        if is_missing(value) or (array.dtype.kind == "U" and value == "nan" != unknown):
            if not _marks_missing(unknown):
                raise refuse(value, None, _NOT_MISSING)
        elif unknown is None or is_missing(unknown) or value != unknown:
            name = name_of[value] = _name(value)
            is_text = isinstance(name, str) if is_text is None else is_text
            if name is None:
                raise refuse(value, value, "an integer, a boolean or a string")
            if isinstance(name, str) != is_text:
                raise refuse(
                    value, value, f"{'text' if is_text else 'a number'}, as in earlier rows"
                )

    names = sorted(set(name_of.values()))
    if not order and len(set(map(type, name_of))) == 1 and _has_own_order(next(iter(name_of))):
        order = sorted(name_of)
    places = {_name(value): place for place, value in enumerate(order)}
    names.sort(key=lambda name: places.get(name, len(places)))
    check_between("the number of groups", len(names), 0, MAX_GROUPS - 1)
    index_of = {name: index for index, name in enumerate(names)}
    id_of = {value: index_of.get(name_of.get(value), len(names)) for value in distinct}
    ids = np.fromiter(map(id_of.__getitem__, values), np.int32, len(values))
    if len(name_of) == len(distinct):
        return Groups(torch.from_numpy(ids).to(device), 0, names, -1)
    return Groups(torch.from_numpy(ids).to(device), 0, [*names, None], len(names))


def _name(value: object) -> GroupName | None:
    """Returns a group's plain Python name, or None if the value cannot name a group."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float | Decimal) and float(value).is_integer():
        return int(value)
    if isinstance(value, int | str):
        return value
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value) if _has_own_order(value) else None


def _has_own_order(value: object) -> bool:
    """Whether it is a time, a period or a band of `pandas.cut`, whose text would sort wrongly."""
    is_of_pandas = type(value).__name__ in ("Interval", "Period")
    return is_of_pandas or isinstance(value, date | time | timedelta)


Factors = tuple[NDArray[Any], NDArray[np.integer[Any]]]

_SAMPLE_ROWS = 2048


def factorize(column: Any) -> Factors | None:
    """Returns a text column's distinct values and row codes, without a Python object a row.

    None for a column that its own library cannot code more quickly than Python would.
    """
    library, dtype = type(column).__module__.split(".")[0], getattr(column, "dtype", None)
    if library == "pandas" and str(dtype).startswith(("str", "category", "period")):
        codes, distinct = column.factorize(use_na_sentinel=False)
        return np.asarray(distinct, dtype=object), codes
    is_text = str(dtype).startswith(("String", "Categorical", "Enum"))
    if library == "polars" and is_text and not is_forked_child():  # Its threads would hang there.
        import polars

        names = column.unique().drop_nulls().cast(polars.String)
        codes = column.cast(polars.Enum(names)).to_physical().cast(polars.Int32)
        missing = [None] if column.has_nulls() else []
        return np.array([*names, *missing], dtype=object), codes.fill_null(len(names)).to_numpy()
    if type(column) is np.ndarray and column.dtype.kind == "U" and column.ndim == 1:
        return _from_sample(column)
    return None


def _from_sample(column: NDArray[np.str_]) -> Factors | None:
    """Looks each row up among the values of a sample, which nearly all rows have."""
    common = np.unique(column[:: max(len(column) // _SAMPLE_ROWS, 1)])
    if not 0 < len(common) <= _SAMPLE_ROWS // 8:
        return None
    codes = common[:-1].searchsorted(column)
    missed = np.flatnonzero(common[codes] != column)
    rare, rare_codes = np.unique(column[missed], return_inverse=True)
    codes[missed] = len(common) + rare_codes
    return np.concatenate([common, rare]), codes


JOINER = " × "


def intersect(
    *columns: Column | NamedGroups, unknown_group: UnknownGroup = math.nan
) -> NamedGroups:
    """Makes a group of each combination that occurs, named like ``"Black × Female"``.

    ``intersect(labels, groups)`` gives label × group cells, and a frame or dict stands for its
    columns. A row's group is unknown if any of its values is `unknown_group`, by default missing.
    """
    if not columns:
        raise TypeError("intersect needs a column of groups")
    limit_threads_after_fork()
    columns = tuple(each for column in columns for each in _own_columns(column))
    warn_of_order(**{f"column {place}": column for place, column in enumerate(columns, 1)})
    values = [column.ids if isinstance(column, NamedGroups) else column for column in columns]
    rows, device = len(as_array("groups", values[0])), common_device(*values)
    ids = torch.zeros(rows, dtype=torch.int64, device=device)
    combinations: list[tuple[str, ...]] = [()]
    for column, array in zip(columns, values, strict=True):
        # A text value cannot match any row in a column of numbers.
        by_text = isinstance(unknown_group, str) and not isinstance(column, NamedGroups)
        unmarked = by_text and _holds_numbers(array)
        coded = read_groups(column, rows, device, None if unmarked else unknown_group)
        indices, size = coded.indices(), len(coded.names)
        crossed = (ids * size + indices).masked_fill_((ids < 0) | (indices == coded.unknown), -1)
        distinct, ids = crossed.unique(return_inverse=True)
        present = distinct[distinct >= 0].tolist()
        ids -= len(distinct) - len(present)
        combinations = [(*combinations[at // size], str(coded.names[at % size])) for at in present]
    names = [JOINER.join(map(_unambiguous, parts)) for parts in combinations]
    index = next((index for column in columns for index in pandas_indexes(column)), None)
    return NamedGroups(ids, names, index=index)


def _own_columns(table: Any) -> list[Any]:
    return (
        [table[name] for name in getattr(table, "columns", table)] if has_names(table) else [table]
    )


def _holds_numbers(column: Column) -> bool:
    array = as_array("groups", column)
    return isinstance(array, torch.Tensor) or array.dtype.kind in "biuf"


def _unambiguous(part: str) -> str:
    return repr(part) if JOINER.strip() in part else part
