"""Matching the rows of two files by id."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.spreadsheets import runs_as_formula
from fairsel_fast.tables.table import INTEGER_TYPES, Table, number_integers

NO_MATCH = -1
_EXAMPLES = 3


@dataclass(frozen=True)
class Join:
    """A second file with labels, groups or weights.

    `id` is its column of ids, if that has another name than in the first file.
    """

    path: Path
    id: str | None = None
    drop_unmatched: bool = False


@dataclass(frozen=True)
class Ids:
    """A table's column of ids."""

    table: Table
    column: str

    def read(self) -> NDArray[Any]:
        """Integers, which sort fastest, or else text. `7.0` is `7`; `007` is not."""
        ids = self._integers()
        ids = self.table.array(_tidy(self.table.text(self.column))) if ids is None else ids
        if np.ma.is_masked(ids):
            raise self.table.cell_error(self.column, int(ids.mask.argmax()), "an id")
        return np.asarray(ids)

    def codes(self) -> NDArray[np.int32]:
        """Codes from 0 in the order of the sorted ids, and -1 where there is none."""
        if (ids := self._integers()) is None:
            return self._codes_of_words()
        if not np.ma.is_masked(ids):
            return number_integers(np.asarray(ids))[1]
        codes = np.full(len(ids), -1, np.int32)
        codes[~ids.mask] = number_integers(ids.compressed())[1]
        return codes

    def repeated(self) -> str | None:
        """A sentence on the rows that repeat an id, if any do. An empty cell repeats none."""
        codes = self.codes()
        later = codes >= 0
        if codes.max() + 1 == later.sum():
            return None
        later[later] = _repeats(codes[later])
        return self.sentence(later, "that repeat an id")

    def sentence(self, chosen: NDArray[np.bool_], which: str) -> str | None:
        """How many rows are chosen, with the first few; None if none is."""
        rows = np.flatnonzero(chosen)
        if not rows.size:
            return None
        shown = [repr(self.table.written(self.column, row)[:40]) for row in rows[:_EXAMPLES]]
        shown[0] += f" in {self.table.locate(rows[0])}"
        more = ", ..." if len(rows) > _EXAMPLES else ""
        count = f"{len(rows):,} of {len(chosen):,}"
        return f"Rows of {self.table.path} {which}: {count} ({', '.join(shown)}{more})"

    def _integers(self) -> Any:
        """Masked where there is no id. None if any id is not an integer."""
        table, cell = self.table, self.table.cell(self.column)
        if table.types()[cell] in INTEGER_TYPES:
            return table.array(f"{cell}::BIGINT")
        # Tidying takes ten times as long as the cast, and is seldom needed.
        for text in (f"{cell}::VARCHAR", _tidy(table.text(self.column))):
            query = f"""SELECT 1 FROM (SELECT {text} AS id FROM cells)
                        WHERE TRY_CAST(id AS BIGINT)::VARCHAR IS DISTINCT FROM id LIMIT 1"""
            if not table.execute(query).fetchall():
                return table.array(f"({text})::BIGINT")
        return None

    def _codes_of_words(self) -> NDArray[np.int32]:
        """Only the distinct texts are tidied, and none becomes a Python string."""
        written = self.table.number_texts(self.column)
        ranks = self.table.execute(
            f"""SELECT if(id IS NULL, 0, dense_rank() OVER (ORDER BY id NULLS LAST)) - 1 AS code
                FROM (SELECT name, {_tidy("text")} AS id FROM (
                    SELECT name, trim(name) AS text FROM unnest(enum_range(NULL::names)) AS t(name)
                )) ORDER BY name"""
        ).fetchnumpy()["code"]
        return np.append(ranks, -1).astype(np.int32)[written]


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

    if repeats := second.sentence(_repeats(theirs), "that repeat an id"):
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
        repeated=first.sentence(_repeats(ours), "that repeat an id"),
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


def _tidy(text: str) -> str:
    """The expression for the id in a trimmed text, or null."""
    rest = f"substr({text}, 2)"  # After an apostrophe that a command added.
    return rf"""CASE WHEN lower({text}) IN ('', 'nan', '#n/a') THEN NULL
                WHEN starts_with({text}, chr(39)) AND {runs_as_formula(rest)} THEN {rest}
                WHEN NOT contains({text}, '.0') AND NOT contains({text}, ',0') THEN {text}
                ELSE regexp_replace({text}, '^(-?(?:0|[1-9]\d*))[.,]00?$', '\1') END"""


def _numbered(first: NDArray[Any], second: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Equal ids get equal numbers, counted from 0."""
    if object in (first.dtype, second.dtype):
        seen: dict[str, int] = {}
        texts = map(str, [*first.tolist(), *second.tolist()])
        numbers = np.fromiter((seen.setdefault(text, len(seen)) for text in texts), np.intp)
    else:
        numbers = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    return np.split(numbers, [len(first)])


def _repeats(codes: NDArray[Any]) -> NDArray[np.bool_]:
    """The rows whose code an earlier row has."""
    rows = np.arange(len(codes), dtype=np.min_scalar_type(len(codes)))
    first = np.full(int(codes.max()) + 1, len(codes), rows.dtype)
    np.minimum.at(first, codes, rows)
    return np.asarray(first[codes] != rows)
