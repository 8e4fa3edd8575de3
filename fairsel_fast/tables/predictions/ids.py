"""A column of ids, which name rows, or clusters of rows such as those of one patient."""

import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.formats.base import sql_list
from fairsel_fast.tables.names import MISSING_AMONG_NUMBERS
from fairsel_fast.tables.table import INTEGER_TYPES, Table, number_integers

_EXAMPLES = 3


@dataclass(frozen=True)
class Ids:
    """A table's column of ids."""

    table: Table
    column: str

    def read(self) -> NDArray[Any]:
        """Reads integers, which sort fastest, or else text. `7.0` is `7`; `007` is not."""
        ids = self._integers()
        ids = self.table.text_array(_tidy(self.table.text(self.column))) if ids is None else ids
        if np.ma.is_masked(ids):
            raise self.table.cell_error(self.column, int(ids.mask.argmax()), "an id")
        return np.asarray(ids)

    def codes(self) -> NDArray[np.int32]:
        """Numbers the sorted ids from 0, and gives -1 to a row that has none."""
        if (ids := self._integers()) is None:
            return self._codes_of_words()
        if not np.ma.is_masked(ids):
            return number_integers(np.asarray(ids))[1].astype(np.int32, copy=False)
        codes = np.full(len(ids), -1, np.int32)
        codes[~ids.mask] = number_integers(ids.compressed())[1]
        return codes

    def repeated(self) -> str | None:
        """Describes any rows that repeat an id. An empty cell does not count as a repeat."""
        codes = self.codes()
        later = codes >= 0
        if codes.max() + 1 == later.sum():
            return None
        later[later] = repeats_earlier(codes[later])
        return self.sentence(later, "that repeat an id")

    def sentence(self, chosen: NDArray[np.bool_], which: str) -> str | None:
        """Counts the chosen rows and names the first few, or returns None if there are none."""
        rows = np.flatnonzero(chosen)
        if not rows.size:
            return None
        shown = [repr(self.table.written(self.column, row)[:40]) for row in rows[:_EXAMPLES]]
        shown[0] += f" in {self.table.locate(rows[0])}"
        more = ", ..." if len(rows) > _EXAMPLES else ""
        count = f"{len(rows):,} of {len(chosen):,}"
        return f"Rows of {self.table.path} {which}: {count} ({', '.join(shown)}{more})"

    def _integers(self) -> Any:
        """Returns the ids, masked where missing, or None if any id is not an integer."""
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


def read_cluster_column(ids: Ids) -> NDArray[np.int32]:
    codes = ids.codes()
    if (missing := (codes < 0) | _marked_missing(ids)).any():
        raise ids.table.cell_error(ids.column, int(missing.argmax()), "the id of a cluster")
    return codes


def missing_ids(ids: Ids) -> NDArray[np.bool_]:
    return np.asarray((ids.codes() < 0) | _marked_missing(ids))


def _marked_missing(ids: Ids) -> NDArray[np.bool_] | bool:
    """Marks `NA` and the like among numbers, which would otherwise pass for one cluster."""
    table, text = ids.table, ids.table.text(ids.column)
    if table.types()[table.cell(ids.column)] != "VARCHAR":
        return False
    marked = f"lower({text}) IN {sql_list(MISSING_AMONG_NUMBERS)}"
    words = f"SELECT 1 FROM cells WHERE TRY_CAST({text} AS DOUBLE) IS NULL AND NOT {marked} LIMIT 1"
    return False if table.execute(words).fetchall() else np.asarray(table.array(marked))


def repeats_note(repeated: str, id: str, suggest_cluster: bool) -> str:
    """`repeated` says which rows repeat an id."""
    note = f"{repeated}. Each counts as a row of its own"
    if not suggest_cluster:
        return f"{note}, although such rows are seldom independent."
    return (
        f"{note}, and tests and intervals take rows as independent; "
        f"if these are not, as one patient's are not, add --cluster {shlex.quote(id)}"
    )


def repeats_earlier(codes: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the rows whose code an earlier row has."""
    rows = np.arange(len(codes), dtype=np.min_scalar_type(len(codes)))
    first = np.full(int(codes.max()) + 1, len(codes), rows.dtype)
    np.minimum.at(first, codes, rows)
    return np.asarray(first[codes] != rows)


def _tidy(text: str) -> str:
    """Returns the SQL expression for the id in a trimmed text, which may be null."""
    return rf"""CASE WHEN lower({text}) IN ('', 'nan', '#n/a') THEN NULL
                WHEN NOT contains({text}, '.0') AND NOT contains({text}, ',0') THEN {text}
                ELSE regexp_replace({text}, '^(-?(?:0|[1-9]\d*))[.,]00?$', '\1') END"""
