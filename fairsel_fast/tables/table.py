"""The one reader of users' tables: their columns as numbers, texts and categories."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.cells import Cells
from fairsel_fast.tables.formats.delimited import Delimited

INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
_A_NUMBER = "a number"
_MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_MISSING = "('', '?', 'na', 'n/a', '#n/a', 'nan', 'null', 'none')"


class Profile(NamedTuple):
    """Counts over the cells of a column that are not missing."""

    filled: int
    distinct: int
    numeric: int
    mean_words: float


class Table(Cells):
    def numbers(
        self, column: str, *, allow_missing: bool = False, expected: str = _A_NUMBER
    ) -> NDArray[np.float64]:
        """The column as float64. True and yes read as 1, false and no as 0, and missing as NaN."""
        text = self.text(column)
        missing = f"WHEN {allow_missing} AND lower({text}) IN {_MISSING} THEN 'NaN'::DOUBLE"
        cell = self.cell(column)
        quick = f"TRY_CAST({cell} AS DOUBLE)"
        # A float32 column with gaps goes through its text, which saved runs' fingerprints expect.
        if allow_missing and self.types()[cell] != "FLOAT":
            quick = f"CASE WHEN {cell} IS NULL THEN 'NaN'::DOUBLE ELSE {quick} END"
        values = self.array(quick)
        if np.ma.is_masked(values):
            self._check_decimal_commas(column)
            values = self.array(
                f"""CASE {missing}
                         WHEN lower({text}) IN ('true', 'yes') THEN 1
                         WHEN lower({text}) IN ('false', 'no') THEN 0
                         ELSE TRY_CAST(translate({text}, ',\N{MINUS SIGN}', '.-') AS DOUBLE) END"""
            )
        if np.ma.is_masked(values):
            row = int(values.mask.argmax())
            if expected == _A_NUMBER and any(map(str.isdigit, self.written(column, row))):
                expected += ", such as -1234.5, with no unit or thousands separator"
            raise self.cell_error(column, row, expected)
        return np.asarray(values)

    def as_stored(self, column: str, kind: str, stored: Collection[str]) -> NDArray[Any] | None:
        """The column as DuckDB's type `kind`, if it has one of the `stored` types and all fits."""
        cell = self.cell(column)
        if self.types()[cell] not in stored:
            return None
        values = self.array(f"TRY_CAST({cell} AS {kind})")
        return None if np.ma.is_masked(values) else np.asarray(values)

    def check_thousands_points(self, column: str) -> None:
        """Refuse `1.234` among whole numbers in a file with semicolons, where it is often 1234."""
        if isinstance(self._file, Delimited) and self._file.separator == ";":
            text = self.text(column)
            point = f"contains({text}, '.')"
            thousands = f"regexp_full_match(replace({text}, '.', ','), '{_MAYBE_THOUSANDS}')"
            if self._one(f"SELECT bool_and({thousands}) FILTER ({point}) FROM cells"):
                expected = "no thousands separator; if this is a fraction, write a fourth decimal"
                raise self.cell_error(column, int(self.array(point).argmax()), expected)

    def matrix(self, column: str) -> NDArray[np.float64] | None:
        """[rows, width], if the column holds a list of numbers in each cell."""
        if not self.written(column, 0).startswith("["):
            return None
        cell = self.cell(column)
        if self.types()[cell] == "VARCHAR":  # NumPy prints an array with no commas.
            spaced = rf"regexp_replace(trim({cell}, '[] '), '\s+', ',', 'g')"
            cell = f"CASE WHEN contains({cell}, ',') THEN {cell} ELSE '[' || {spaced} || ']' END"
        lists = f"TRY_CAST({cell} AS DOUBLE[])"
        # `list_count` leaves out the items that are no numbers.
        found = self.arrays([f"len({lists})", f"list_count({lists})"])
        widths, numbers = (np.ma.filled(each, 0) for each in found)
        if (odd := (widths != widths[0]) | (numbers != widths) | (widths == 0)).any():
            expected = "a list of numbers, of one length in every row"
            raise self.cell_error(column, int(odd.argmax()), expected)
        items = self.execute(f"SELECT unnest({lists}) AS item FROM cells").fetchnumpy()["item"]
        return np.asarray(self._in_order(np.reshape(items, (-1, widths[0]))))

    def codes(
        self, column: str, allowed: Sequence[int], missing: int | None = None
    ) -> NDArray[np.int64]:
        """A column that holds only the `allowed` numbers. A missing cell reads as `missing`."""
        expected = " or ".join(map(str, allowed))
        values = self.numbers(column, allow_missing=missing is not None, expected=expected)
        values = values if missing is None else np.where(np.isnan(values), missing, values)
        if (bad := ~np.isin(values, allowed)).any():
            raise self.cell_error(column, int(bad.argmax()), expected)
        return values.astype(np.int64)

    def texts(self, column: str) -> list[str]:
        """The column's cells, trimmed. A missing one is empty."""
        return [text for (text,) in self._fetch(self.text(column))]

    def rows(self) -> Iterator[tuple[str, ...]]:
        """Every row as it is written."""
        return self._fetch(
            ", ".join(f"coalesce({cell}::VARCHAR, '')" for cell in self.every_cell())
        )

    def profile(self, column: str) -> Profile:
        text = self.text(column)
        # Loose on purpose: "$1,200" is meant as a number, and should be refused as one.
        digits = rf"regexp_replace({text}, '[\s\p{{Zs}}\p{{Sc}},.%''\x{{2212}}]', '', 'g')"
        filled, distinct, numeric, spaces = self.execute(
            f"""SELECT count(*), count(DISTINCT {text}), count(TRY_CAST({digits} AS DOUBLE)),
                coalesce(avg(length({text}) - length(replace({text}, ' ', ''))), 0)
                FROM cells WHERE lower({text}) NOT IN {_MISSING}"""
        ).fetchall()[0]
        return Profile(filled, distinct, numeric, spaces + 1)

    def categories(self, column: str) -> tuple[list[str], NDArray[np.int32]]:
        """The column's distinct texts, trimmed, and each row's index into them."""
        if (small := self.as_stored(column, "SMALLINT", INTEGER_TYPES)) is not None:
            numbers, codes = number_integers(small)  # Far quicker than printing each.
            return list(map(str, numbers.tolist())), codes
        codes = self.number_texts(column)
        # Only the distinct texts are trimmed, which may make some of them one.
        trimmed = self.execute("SELECT trim(unnest(enum_range(NULL::names)))").fetchall()
        trimmed += [("",)] if codes.min() < 0 else []
        places: dict[str, int] = {}
        merged = np.array([places.setdefault(text, len(places)) for (text,) in trimmed], np.int32)
        return list(places), merged[codes]

    def number_texts(self, column: str) -> NDArray[np.int32]:
        """Each row's index into the enum `names`, made here of the sorted texts; -1 for null."""
        written = f"{self.cell(column)}::VARCHAR"
        self.execute("DROP TYPE IF EXISTS names")
        self.execute(
            f"""CREATE TYPE names AS ENUM (
                SELECT text FROM (SELECT DISTINCT {written} AS text FROM cells)
                WHERE text IS NOT NULL ORDER BY text)"""
        )
        return np.asarray(self.array(f"coalesce(enum_code(CAST({written} AS names))::INTEGER, -1)"))

    def _check_decimal_commas(self, column: str) -> None:
        """Refuse a column in which a comma might separate thousands."""
        text = self.text(column)
        comma = rf"regexp_full_match({text}, '[^.,]*\d,\d[^.,]*')"
        if self._one(
            f"""SELECT bool_or({comma}) AND (bool_or(contains({text}, '.')) OR
                bool_and(regexp_full_match({text}, '{_MAYBE_THOUSANDS}')) FILTER ({comma}))
                FROM cells"""
        ):
            expected = "one decimal mark throughout, and no thousands separator"
            raise self.cell_error(column, int(self.array(comma).argmax()), expected)


def number_integers(ids: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The distinct ids, sorted, and each row's index into them."""
    low, high = (int(ids.min()), int(ids.max())) if len(ids) else (0, 0)
    if high - low >= max(4 * len(ids), 2**16):
        distinct, codes = np.unique(ids, return_inverse=True)
        return distinct, codes.astype(np.int32)
    # Ids in a short range need no sort.
    offsets = np.subtract(ids, low, dtype=np.int32 if ids.itemsize < 4 else np.int64)
    is_used = np.zeros(high - low + 1, np.bool_)
    is_used[offsets] = True
    return np.flatnonzero(is_used) + low, (is_used.cumsum(dtype=np.int32) - 1)[offsets]
