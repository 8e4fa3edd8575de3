"""A result's tables, as a data frame, as text and as HTML. Users' text stays text in each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from html import escape
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from torch import Tensor

from fairsel_fast.common.wording import first_few, printable

# What a table has a row for. "overall" has one row.
By: TypeAlias = Literal["overall", "group", "point", "group_point", "group_rate"]

PRINTED_GROUPS, PRINTED_POINTS, PRINTED_RATES, PRINTED_ITEMS = 30, 10, 90, 10
LINE_WIDTH = 100


class TableColumn(NamedTuple):
    by: By
    name: str
    parts: list[Any]  # The values, or an interval's low and high ends. Arrays, except overall.
    hide_zeros: bool  # Whether printing leaves it out where it would only say "none".


class PrintedTable(NamedTuple):
    columns: list[list[str]]  # Each starts with its heading.
    note: str = ""
    labels: int = 1  # How many of the columns name the rows.


class Layout:
    """The columns of a result's tables, which its `_lay_out` method adds in their order."""

    def __init__(self, result: Any) -> None:
        self._result, self._title = result, type(result).__name__
        self.groups: Sequence[Any] = []
        self.rates: Sequence[Any] = []  # Named tuples, which label the rows of "group_rate".
        self.columns: list[TableColumn] = []

    def add(self, by: By, name: str, values: Any, hide_zeros: bool = False) -> None:
        """A column, or an interval if `values` is a pair. None adds nothing.

        A table by group needs no `group_` in front of its columns' names, so that is dropped.
        """
        if values is not None:
            parts = list(values) if isinstance(values, tuple) else [values]
            parts = [_off_torch(part) for part in parts]
            self.columns.append(TableColumn(by, name.removeprefix("group_"), parts, hide_zeros))

    def add_attributes(self, by: By, *names: str) -> None:
        """The result's fields and properties. A field at its default was not asked for."""
        defaults = {field.name: field.default for field in fields(self._result)}
        for name in names:
            if (values := getattr(self._result, name)) is not defaults.get(name):
                self.add(by, name, values)

    def add_figures(
        self, figures: Mapping[str, Any], suffix: str = "", hide_zeros: bool = False
    ) -> None:
        """Numbers go in the overall table, and tensors in that of the groups; so do intervals."""
        for name, values in figures.items():
            first = values[0] if isinstance(values, tuple) else values
            by: By = "group" if isinstance(first, Tensor) else "overall"
            self.add(by, name + suffix, values, hide_zeros)

    def add_layout(self, prefix: str, other: "Layout") -> None:
        self.columns += (column._replace(name=prefix + column.name) for column in other.columns)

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

    def text(self) -> str:
        return "\n\n".join(
            f"{_text_table(columns, labels)}\n{note}".rstrip()
            for columns, note, labels in self._printed()
        )

    def html(self) -> str:
        parts = []
        for columns, note, _ in self._printed():
            titles, *rows = zip(*columns, strict=True)
            head, body = _html_row("th", titles), "".join(_html_row("td", row) for row in rows)
            parts.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
            parts.append(note and f"<p>{note}</p>")
        # Without these classes a notebook would typeset a name such as "$10k to $20k" as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _table(self, by: By) -> list[TableColumn]:
        return [column for column in self.columns if column.by == by]

    def _frame_columns(self, by: By) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for _, name, parts, _ in self._table(by):
            names = [name] if len(parts) == 1 else [f"{name}_low", f"{name}_high"]
            columns.update(zip(names, parts, strict=True))
        return columns

    def _rate_labels(self) -> dict[str, list[Any]]:
        names = "group", *self.rates[0]._fields
        rows = [(group, *rate) for group in self.groups for rate in self.rates]
        return {name: [row[place] for row in rows] for place, name in enumerate(names)}

    def _printed(self) -> list[PrintedTable]:
        overall = _cells(self._table("overall"), None)
        names, values = ([column[place] for column in overall] for place in (0, 1))
        printed = [PrintedTable([[self._title, *names], ["", *values]])]
        for by in "group", "point", "group_rate":
            if columns := self._table(by):
                printed.append(self._excerpt(by, columns))
        if self._table("group_point"):
            note = f'{printed[-1].note} to_frame("group_point") has the points of each group.'
            printed[-1] = printed[-1]._replace(note=note.lstrip())
        return printed

    def _excerpt(self, by: By, columns: list[TableColumn]) -> PrintedTable:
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
        cells = _cells(columns, shown)
        return PrintedTable([*labels, *cells], note if len(shown) < size else "", len(labels))


def _off_torch(values: Any) -> Any:
    if not isinstance(values, Tensor):
        return values
    return values.cpu().numpy() if values.dim() else values.item()


def _cells(columns: list[TableColumn], rows: np.ndarray | None) -> list[list[str]]:
    """These rows of each column, under its heading. An interval goes beside its figure."""
    cells: dict[str, list[str]] = {}
    for _, name, parts, hide_zeros in sorted(columns, key=lambda column: len(column.parts)):
        values = [[part] if rows is None else part[rows].tolist() for part in parts]
        texts = [list(map(_cell, part)) for part in values]
        if len(parts) == 2:
            ends = zip(cells.get(name, [""] * len(texts[0])), *texts, strict=True)
            cells[name] = [f"{value} [{low}, {high}]".lstrip() for value, low, high in ends]
        elif not hide_zeros or any(values[0]):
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


def _text_table(columns: list[list[str]], labels: int) -> str:
    """Columns that do not fit go on below, beside the rows' names again."""
    from rich.cells import cell_len  # Wide characters take two cells.

    def padding(column: list[str]) -> list[tuple[str, str]]:
        width = max(map(cell_len, column))
        return [(cell, " " * (width - cell_len(cell))) for cell in column]

    padded = ([cell + space for cell, space in padding(column)] for column in columns[:labels])
    names = ["  ".join(row) for row in zip(*padded, strict=True)]
    blocks = [names]
    for column in columns[labels:]:
        cells = [f"  {space}{cell}" for cell, space in padding(column)]
        if blocks[-1] is not names and cell_len(blocks[-1][0] + cells[0]) > LINE_WIDTH:
            blocks.append(names)
        blocks[-1] = [line + cell for line, cell in zip(blocks[-1], cells, strict=True)]
    return "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks)


def _html_row(tag: str, cells: tuple[str, ...]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
