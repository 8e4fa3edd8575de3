"""A result's columns, sorted into tables: whole in a data frame, or in excerpts for printing."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from torch import Tensor

from fairsel_fast.common.display import TextTable
from fairsel_fast.common.wording import first_few, printable

# What a table has a row for. "overall" has one row.
By: TypeAlias = Literal["overall", "group", "point", "group_point", "group_rate"]

PRINTED_GROUPS, PRINTED_POINTS, PRINTED_RATES, PRINTED_ITEMS = 30, 10, 90, 10


class TableColumn(NamedTuple):
    by: By
    name: str
    parts: list[Any]  # The values, or an interval's low and high ends. Arrays, except overall.


class Layout:
    """Sorts columns into tables by their names and shapes. A pair of values is an interval.

    A number is overall, and a vector is by point. With `group_` in front of its name, a vector is
    by group and a matrix by group and point. A result with `rates`, which are named tuples, has a
    value for each group and rate in its vectors.
    """

    def __init__(
        self,
        title: str,
        columns: Iterable[tuple[str, Any]],
        groups: Sequence[Any],
        rates: Sequence[Any],
    ) -> None:
        self._title, self.groups, self.rates = title, groups, rates
        self.columns = [self._column(*column) for column in columns if column[1] is not None]

    def _column(self, name: str, values: Any) -> TableColumn:
        parts = list(map(_off_torch, values if isinstance(values, tuple) else [values]))
        by: By = "overall"
        if isinstance(parts[0], np.ndarray):
            by = "group_rate" if self.rates else "point"
            if name.startswith("group_"):
                by = "group" if parts[0].ndim == 1 else "group_point"
        return TableColumn(by, name if by == "overall" else name.removeprefix("group_"), parts)

    def frame(self, by: By | None) -> Any:
        import pandas

        tables = [table for table in get_args(By) if self._table(table)]
        usual: list[By] = ["group", "group_point"] if self.groups else []
        usual += ["group_rate", "overall", "point"]
        by = by or next(table for table in usual if table in tables)
        if by not in tables:
            choices = " or ".join(map(repr, tables))
            raise ValueError(f"by must be {choices} for {self._title}, not {by!r}")
        columns = self._frame_columns(by)
        if by == "overall":
            return pandas.DataFrame([columns])
        if by == "point":
            return pandas.DataFrame(columns).rename_axis("point")
        groups = pandas.Index(self.groups, name="group")
        if by == "group":
            return pandas.DataFrame(columns, groups)
        if by == "group_rate":
            labels = self._rate_labels()
            index = pandas.MultiIndex.from_arrays(list(labels.values()), names=list(labels))
            return pandas.DataFrame(columns, index)
        points = pandas.RangeIndex(next(iter(columns.values())).shape[1], name="point")
        shared = {
            f"overall_{name}" if name in columns else name: np.tile(values, len(groups))
            for name, values in self._frame_columns("point").items()
        }
        own = {name: values.flatten() for name, values in columns.items()}
        return pandas.DataFrame(own | shared, pandas.MultiIndex.from_product([groups, points]))

    def _table(self, by: By) -> list[TableColumn]:
        return [column for column in self.columns if column.by == by]

    def _frame_columns(self, by: By) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for _, name, parts in self._table(by):
            names = [name] if len(parts) == 1 else [f"{name}_low", f"{name}_high"]
            columns.update(zip(names, parts, strict=True))
        return columns

    def _rate_labels(self) -> dict[str, list[Any]]:
        names = "group", *self.rates[0]._fields
        rows = [(group, *rate) for group in self.groups for rate in self.rates]
        return {name: [row[place] for row in rows] for place, name in enumerate(names)}

    def tables(self) -> list[TextTable]:
        printed = [TextTable([self._title, ""], _cells(self._table("overall"), None))]
        for by in "group", "point", "group_rate":
            if columns := self._table(by):
                printed.append(self._excerpt(by, columns))
        if self._table("group_point"):
            note = f'{printed[-1].note} to_frame("group_point") has the points of each group.'
            printed[-1] = printed[-1]._replace(note=note.lstrip())
        return printed

    def _excerpt(self, by: By, columns: list[TableColumn]) -> TextTable:
        """The first rows of a long table, or for points an even spread."""
        size, noun = len(columns[0].parts[0]), f"{by}s"
        if by == "group":
            shown = np.arange(min(size, PRINTED_GROUPS))
            labels = [[by, *map(printable, self.groups[: len(shown)])]]
        elif by == "point":
            steps = min(size, PRINTED_POINTS)
            shown = np.arange(1, steps + 1) * size // max(steps, 1) - 1
            labels = [[by, *map(str, shown.tolist())]]
        else:
            shown, noun = np.arange(min(size, PRINTED_RATES)), "rows"
            labels = [
                [name, *("" if value is None else _cell(value) for value in values[: len(shown)])]
                for name, values in self._rate_labels().items()
            ]
        note = f'{len(shown)} of {size:,} {noun}; to_frame("{by}") has them all.'
        titles, *rows = zip(*labels, *_cells(columns, shown), strict=True)
        return TextTable(titles, rows, note if len(shown) < size else "", len(labels))


def _off_torch(values: Any) -> Any:
    if not isinstance(values, Tensor):
        return values
    return values.cpu().numpy() if values.dim() else values.item()


def _cells(columns: list[TableColumn], rows: np.ndarray | None) -> list[list[str]]:
    """These rows of each column, under its heading. An interval goes beside its estimate."""
    cells: dict[str, list[str]] = {}
    for _, name, parts in sorted(columns, key=lambda column: len(column.parts)):
        values = [[part] if rows is None else part[rows].tolist() for part in parts]
        texts = [list(map(_cell, part)) for part in values]
        if len(parts) == 2:
            ends = zip(cells.get(name, [""] * len(texts[0])), *texts, strict=True)
            cells[name] = [f"{value} [{low}, {high}]".lstrip() for value, low, high in ends]
        elif "undefined_" not in name or any(values[0]):  # Print what is undefined only if any is.
            cells[name] = texts[0]
    return [[name, *values] for name, values in cells.items()]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return first_few(value, PRINTED_ITEMS)
    if isinstance(value, float):
        if math.isnan(value):
            return "undefined"
        return f"{value:,.4f}" if value == 0 or 1e-4 <= abs(value) < 1e12 else f"{value:.1e}"
    return f"{value:,}" if type(value) is int else printable(value)
