"""Matching the rows of two files by id."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.predictions.ids import Ids, repeats_earlier
from fairsel_fast.tables.table import Table

NO_MATCH = -1


@dataclass(frozen=True)
class Join:
    """A second file with labels, groups or weights.

    `id` is its column of ids, if that has another name than in the first file.
    """

    path: Path
    id: str | None = None
    drop_unmatched: bool = False


@dataclass(frozen=True)
class Match:
    rows: NDArray[np.intp]  # For each row of the first file, that of the second, or NO_MATCH.
    unmatched: str | None  # Each of these is a sentence, if there are such rows.
    unused: str | None
    repeated: str | None


def match(first: Ids, second: Ids) -> Match:
    """An id that the second file repeats is refused, since either row could be meant."""
    ours, theirs = _numbered(first.read(), second.read())
    size = int(max(ours.max(), theirs.max())) + 1
    our_counts = np.bincount(ours, minlength=size)
    here, there = first.table.path, second.table.path

    if repeats := second.sentence(repeats_earlier(theirs), "that repeat an id"):
        raise ValueError(f"{repeats}. Keep one row for each id")
    row_of = np.full(size, NO_MATCH)
    row_of[theirs] = np.arange(len(theirs))
    rows = row_of[ours]
    if (rows == NO_MATCH).all():
        raise ValueError(
            f"{here} and {there} share no id: their first ones are "
            + " and ".join(repr(ids.table.written(ids.column, 0)[:40]) for ids in (first, second))
        )
    return Match(
        rows,
        unmatched=first.sentence(rows == NO_MATCH, f"whose id is not in {there}"),
        unused=second.sentence(our_counts[theirs] == 0, f"whose id is not in {here}"),
        repeated=first.sentence(repeats_earlier(ours), "that repeat an id"),
    )


class Joined:
    """A table of scores, and the file that is joined to it."""

    def __init__(self, first: Table, id: str, join: Join, wanted: Sequence[str]) -> None:
        self._second = Table(join.path, [], optional=[join.id or id, *wanted])
        self._first, self._id, self._join = first, id, join
        self.names = [*self._second.names, *first.names]
        self.notes: list[str] = []
        self.repeated: str | None = None  # As in `Match`.

    def tables_of(self, columns: Sequence[str]) -> dict[str, Table]:
        """Where to read each column: in the joined file if it has it. The tables' rows match."""
        first, second = self._first, self._second
        tables = {x: first if first.has(x) and not second.has(x) else second for x in columns}
        for column, table in tables.items():
            table.want([column])
            if table is second and first.has(column):
                self.notes.append(f"Both files have {column!r}; that of {second.path} is used.")
        if second not in tables.values():
            raise ValueError(f"{second.path} has none of the columns of labels, groups or weights")

        found = match(Ids(first, self._id), Ids(second, self._join.id or self._id))
        if found.unmatched:
            if not self._join.drop_unmatched:
                raise ValueError(f"{found.unmatched}. --drop-unmatched measures the others alone")
            self.notes.append(f"{found.unmatched}. They are left out.")
            first.take(np.flatnonzero(found.rows != NO_MATCH))
        self.repeated = found.repeated
        if found.unused:
            self.notes.append(f"{found.unused}. They have no score, and are not used.")
        second.take(found.rows[found.rows != NO_MATCH])
        return tables


def align(first: Table, second: Table, id: str | None, label: str | None) -> list[str]:
    """Put another model's rows in the order of the first's. Returns notes for the user."""
    if id is not None:
        found = match(Ids(first, id), Ids(second, id))
        if fault := found.unmatched or found.repeated:
            raise ValueError(f"{fault}. Two models are compared on the same rows")
        second.take(found.rows)
        return [f"{found.unused}. They are not used."] if found.unused else []
    if len(first) != len(second):
        raise ValueError(
            f"{first.path} has {len(first):,} rows and {second.path} {len(second):,}; "
            "--id COL matches rows by a column"
        )
    if label is None or not second.has(label):
        raise ValueError(
            f"{second.path} has no labels to show that its rows are in the order of "
            f"{first.path}; add them, or match the rows with --id COL"
        )
    return []


def _numbered(first: NDArray[Any], second: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Equal ids get equal numbers, counted from 0."""
    if object in (first.dtype, second.dtype):
        seen: dict[str, int] = {}
        texts = map(str, [*first.tolist(), *second.tolist()])
        numbers = np.fromiter((seen.setdefault(text, len(seen)) for text in texts), np.intp)
    else:
        numbers = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    return np.split(numbers, [len(first)])
