"""The tables behind some predictions: the file of scores, and perhaps one that is joined to it."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.formats.frame import Source
from fairsel_fast.tables.header import ColumnNames
from fairsel_fast.tables.predictions.ids import Ids
from fairsel_fast.tables.predictions.joins import ONLY_EVENTS, Join, join_rows
from fairsel_fast.tables.selection import Conditions, keep_where, rows_where
from fairsel_fast.tables.table import Table

# This holds the rows in use of each table in `Sources.in_step`.
Rows = list[NDArray[np.intp] | None]


class Sources:
    """No row is read until all the wanted columns are known. `hints` name some of them."""

    def __init__(
        self, path: Source | Table, id: str | None, join: Join | None, hints: Sequence[str]
    ) -> None:
        self._id, self._join = id, join
        hints = [*hints, *(part for each in hints for part in re.split("[,&.]", each))]
        own = hints + ([] if id is None else [id])
        self.first = path if isinstance(path, Table) else Table(path, [], optional=own)
        self.first.want([name for name in own if name in self.first.header])
        self.second: Table | None = None
        self.in_step = [self.first]  # The tables whose rows match.
        self.header = self.first.header
        if join is not None:
            self.second = Table(join.path, [], optional=[join.id or str(id), *hints])
            self.header = ColumnNames([*self.second.names, *self.first.names])
        self.lists_events = join is not None and join.lists_events
        self.notes: list[str] = []
        self.repeated: str | None = None  # The rows that repeat an id, if a join has found any.
        self._table_of: dict[str, Table] = {}

    def __getitem__(self, column: str) -> Table:
        return self._table_of[column]

    def want(self, labels: Iterable[str], facts: Iterable[str]) -> None:
        """Prefers the joined file's columns, though a file of events gives only labels."""
        first, second = self.first, self.second
        for column, is_label in {**dict.fromkeys(facts), **dict.fromkeys(labels, True)}.items():
            table = first
            if second is not None and (is_label or not self.lists_events):
                if second.has(column) and first.has(column):
                    self.notes.append(f"Both files have {column!r}; that of {second.path} is used.")
                table = second if second.has(column) or not first.has(column) else first
                if is_label and not table.has(column):
                    absent = second.header.absent(second.path, column)
                    raise ValueError(
                        f"{absent} It needs no --label: {ONLY_EVENTS}."
                        if len(second.names) == 1 or self.lists_events
                        else str(absent)
                    )
            self._table_of[column] = table
        for table in dict.fromkeys(self._table_of.values()):
            table.want([column for column, own in self._table_of.items() if own is table])

    def select(self, where: Conditions, *, strict: bool = True) -> None:
        """Keeps the rows that meet `where`, and joins them. If `strict`, its columns must exist."""
        first, second = self.first, self.second
        own = {name: values for name, values in where.items() if first.has(name)}
        theirs = {x: where[x] for x in where if second is not None and second.has(x)}
        for column in where:
            if strict and column not in own | theirs:
                raise first.header.absent(first.path, column)
        keep_where(first, own)
        if second is None or self._join is None:
            return
        # Either file may repeat its ids for each model or split, so both are narrowed first.
        keep_where(second, {name: values for name, values in theirs.items() if name in own})
        theirs = {name: values for name, values in theirs.items() if name not in own}
        if self.lists_events:
            keep_where(second, theirs)
            return
        if second not in self._table_of.values() and not theirs:
            raise ValueError(
                f"{second.path} has none of the columns of labels, groups or weights; {ONLY_EVENTS}"
            )
        notes, self.repeated = join_rows(*self.ids(), self._join.drop_unmatched)
        self.notes += notes
        self.in_step.append(second)
        if theirs:
            self.keep(rows_where(second, theirs))

    def ids(self) -> tuple[Ids, Ids]:
        assert self._id is not None and self._join is not None and self.second is not None
        return Ids(self.first, self._id), Ids(self.second, self._join.id or self._id)

    def keep(self, chosen: NDArray[np.bool_]) -> None:
        for table in () if chosen.all() else self.in_step:
            table.take(np.flatnonzero(chosen))

    @property
    def rows(self) -> Rows:
        return [table.taken for table in self.in_step]

    @rows.setter
    def rows(self, rows: Rows) -> None:
        for table, taken in zip(self.in_step, rows, strict=True):
            table.taken = taken
