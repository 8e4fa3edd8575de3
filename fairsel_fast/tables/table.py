"""The one reader of users' tables: their columns as numbers, texts and categories."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.cells import MISSING, Cells

INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
_A_NUMBER = "a number"
_MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_A_WORD = r"[^\d\[{]*|#.*"  # A spreadsheet's #DIV/0! is one, despite its digit.
_CELLS_AT_ONCE = 2**24
_FIRST_ROWS = 2**16  # A few groups usually all appear among this many rows.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"[0-3]?\d(st|nd|rd|th)?", r"(\d{4}|\d\d)"
_DATES = (
    rf"\d{{4}}[-/.][01]?\d[-/.]{_DAY}",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}",
    rf"{_DAY}[-/. ]+(of )?{_MONTH}[-/, ]+{_YEAR}",
    rf"{_MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}",
    rf"\d{{4}}[-/ ]{_MONTH}[-/ ]{_DAY}",
    rf"{_DAY}{_MONTH}\d{{4}}(:[\d:.]+)?",  # SAS and Stata.
    rf"{_MONTH} +{_DAY} \d\d?:\d\d.{{0,16}} \d{{4}}",  # C, Java, git and Twitter.
)
_WEEKDAY, _TIME = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+", r"(t|,? +(at )?)\d\d?:\d\d.{0,24}"
_DATE = f"(?i)({_WEEKDAY})?({'|'.join(_DATES)})({_TIME})?"

Codes = NDArray[np.signedinteger[Any]]


class Profile(NamedTuple):
    """Counts over the cells of a column that are not missing."""

    filled: int = 0
    distinct: int = 0
    numeric: int = 0
    dates: int = 0
    mean_words: float = 0


class Table(Cells):
    """A method that takes several columns reads them together, however many they are."""

    def numbers(self, column: str, **options: Any) -> NDArray[np.float64]:
        return next(self.numbers_of([column], **options))

    def numbers_of(
        self,
        columns: Sequence[str],
        *,
        allow_missing: bool = False,
        also_missing: Sequence[str] = (),
        expected: str = _A_NUMBER,
    ) -> Iterator[NDArray[np.float64]]:
        """Reads each column as float64: true and yes are 1, false and no 0, missing NaN."""
        self.want(columns)
        types = self.types()

        def quick(cell: str) -> str:
            # A float32 column with gaps goes through its text, as saved runs' fingerprints expect.
            if allow_missing and types[cell] == "VARCHAR":
                return f"TRY_CAST(coalesce({cell}, 'NaN') AS DOUBLE)"
            if allow_missing and types[cell] in ("DOUBLE", *INTEGER_TYPES):
                return f"coalesce({cell}::DOUBLE, 'NaN')"
            return f"TRY_CAST({cell} AS DOUBLE)"

        missing = [*MISSING, *map(str.lower, also_missing)] if allow_missing else []
        for batch in self._batches(columns):
            parsed = dict(
                zip(batch, self.arrays([quick(self.cell(x)) for x in batch]), strict=True)
            )
            if slow := [
                x for x, values in parsed.items() if also_missing or np.ma.is_masked(values)
            ]:
                parsed.update(zip(slow, self._numbers_from_text(slow, missing), strict=True))
            for column in batch:
                if np.ma.is_masked(values := parsed[column]):
                    row = int(values.mask.argmax())
                    if expected == _A_NUMBER and any(map(str.isdigit, self.written(column, row))):
                        expected += ", such as -1234.5, with no unit or thousands separator"
                    raise self.cell_error(column, row, expected)
                yield np.ascontiguousarray(values)

    def missing_numbers(
        self, columns: Sequence[str], stray_word: bool = False
    ) -> list[NDArray[np.bool_]]:
        """Marks each column's cells that are empty, NaN, `NA` or the like.

        With `stray_word`, one other word, such as `error`, is missing too. Several words would more
        likely mean that the wrong column was named.
        """
        self.want(columns)
        texts = [x for x in columns if stray_word and self.types()[self.cell(x)] == "VARCHAR"]
        query = f"""SELECT DISTINCT lower(text) FROM {self._stacked(texts)}
                    WHERE TRY_CAST(text AS DOUBLE) IS NULL AND regexp_full_match(text, '{_A_WORD}')
                    AND lower(text) NOT IN {(*MISSING, "true", "false", "yes", "no")} LIMIT 2"""
        words = [word for (word,) in self.execute(query).fetchall()] if texts else []
        self.execute("SET VARIABLE marks = $marks", marks=[*MISSING, *words[: len(words) == 1]])
        cells = zip(map(self.cell, columns), map(self.text, columns), strict=True)
        tests = [
            f"""coalesce(isnan(TRY_CAST({cell} AS DOUBLE)),
                         list_contains(getvariable('marks'), lower({text})))"""
            for cell, text in cells
        ]
        return list(map(np.asarray, self.arrays(tests)))

    def as_stored(self, column: str, kind: str, stored: Collection[str]) -> NDArray[Any] | None:
        """Casts the column to `kind`, if its type is among `stored` and every value fits."""
        cell = self.cell(column)
        if self.types()[cell] not in stored:
            return None
        values = self.array(f"TRY_CAST({cell} AS {kind})")
        return None if np.ma.is_masked(values) else np.asarray(values)

    def check_thousands_points(self, columns: Sequence[str]) -> None:
        """Refuse `1.234` among whole numbers in a file with decimal commas, where it is 1234."""
        if self._file.suggests_decimal_commas():
            point = "contains(text, '.')"
            thousands = f"regexp_full_match(replace(text, '.', ','), '{_MAYBE_THOUSANDS}')"
            expected = "no thousands separator; if this is a fraction, write a fourth decimal"
            self._refuse(columns, f"bool_and({thousands}) FILTER ({point})", point, expected)

    def matrix(self, column: str) -> NDArray[np.float64] | None:
        """Reads a column of lists of numbers as [rows, width], or else returns None."""
        if not self.written(column, 0).startswith("["):
            return None
        cell = self.cell(column)
        if self.types()[cell] == "VARCHAR":  # NumPy prints an array with no commas.
            spaced = rf"regexp_replace(trim({cell}, '[] '), '\s+', ',', 'g')"
            cell = f"CASE WHEN contains({cell}, ',') THEN {cell} ELSE '[' || {spaced} || ']' END"
        lists = f"TRY_CAST({cell} AS DOUBLE[])"
        # `list_count` leaves out the items that are no numbers.
        lengths = self.arrays([f"len({lists})", f"list_count({lists})"])
        widths, numbers = (np.ma.filled(each, 0) for each in lengths)
        if (odd := (widths != widths[0]) | (numbers != widths) | (widths == 0)).any():
            expected = "a list of numbers, of one length in every row"
            raise self.cell_error(column, int(odd.argmax()), expected)
        items = self.execute(f"SELECT unnest({lists}) AS item FROM cells").fetchnumpy()["item"]
        return np.asarray(self._in_order(np.reshape(items, (-1, widths[0]))))

    def codes(
        self, column: str, allowed: Sequence[int], missing: int | None = None
    ) -> NDArray[np.int64]:
        """Reads a column of only the `allowed` numbers. A missing cell gives `missing`."""
        expected = " or ".join(map(str, allowed))
        values = self.numbers(column, allow_missing=missing is not None, expected=expected)
        values = values if missing is None else np.where(np.isnan(values), missing, values)
        if (bad := ~np.isin(values, allowed)).any():
            raise self.cell_error(column, int(bad.argmax()), expected)
        return values.astype(np.int64)

    def texts(self, column: str) -> list[str]:
        """Returns the column's trimmed cells. A missing one is empty."""
        return [text for (text,) in self._fetch(self.text(column))]

    def rows(self) -> Iterator[tuple[str, ...]]:
        """Yields every row as it is written."""
        return self._fetch(
            ", ".join(f"coalesce({cell}::VARCHAR, '')" for cell in self.every_cell())
        )

    def profiles(self, columns: Sequence[str]) -> dict[str, Profile]:
        # This test is loose, since "$1,200" is meant as a number and should be refused as one.
        digits = r"regexp_replace(text, '[\s\p{Zs}\p{Sc},.%''\x{2212}]', '', 'g')"
        profiles = dict.fromkeys(columns, Profile())
        self.want(columns)
        for batch in self._batches(columns):
            counts = self.execute(
                f"""SELECT place, sum(copies), count(*),
                           sum(if(TRY_CAST({digits} AS DOUBLE) IS NULL, 0, copies)),
                           sum(if(regexp_full_match(text, '{_DATE}'), copies, 0)),
                           1 + weighted_avg(length(text) - length(replace(text, ' ', '')), copies)
                    FROM (SELECT place, text, count(*) AS copies FROM {self._stacked(batch)}
                          GROUP BY ALL)
                    WHERE lower(text) NOT IN {MISSING} GROUP BY place"""
            ).fetchall()
            profiles.update((batch[place], Profile(*rest)) for place, *rest in counts)
        return profiles

    def categories_of(
        self, columns: Sequence[str]
    ) -> Iterator[tuple[list[str], NDArray[np.int32]]]:
        """Yields what `categories` returns for each column."""
        self.want(columns)
        for batch in self._batches(columns):
            codes = self._numbered("text", self._stacked(batch), len(batch))
            texts = self.execute("SELECT unnest(enum_range(NULL::names))").fetchall()
            for own in self._in_order(codes.reshape(-1, len(batch))).T:
                used, places = np.unique(own, return_inverse=True)
                yield [texts[code][0] for code in used.tolist()], places.astype(np.int32)

    def categories(self, column: str) -> tuple[list[str], NDArray[np.int32]]:
        """Returns the column's distinct trimmed texts, and each row's index into them."""
        texts, codes = self.narrow_categories(column)
        return texts, codes.astype(np.int32, copy=False)

    def narrow_categories(self, column: str) -> tuple[list[str], Codes]:
        """As `categories`, but the indices take as few bytes as they can."""
        return self._kept_or(f"categories of {self.cell(column)}", lambda: self._categories(column))

    def _categories(self, column: str) -> tuple[list[str], Codes]:
        if (small := self.as_stored(column, "SMALLINT", INTEGER_TYPES)) is not None:
            numbers, codes = number_integers(small)  # Far quicker than printing each.
            return list(map(str, numbers.tolist())), codes
        codes = self._in_order(self._numbered(f"{self.cell(column)}::VARCHAR", "cells"))
        # Only the distinct texts are trimmed, which may make some of them one.
        trimmed = self.execute("SELECT trim(unnest(enum_range(NULL::names)))").fetchall()
        trimmed += [("",)] if codes.min() < 0 else []
        places: dict[str, int] = {}
        merged = [places.setdefault(text, len(places)) for (text,) in trimmed]
        return list(places), renumbered(codes, merged)

    def number_texts(self, column: str) -> NDArray[np.int32]:
        """Makes the enum `names` of the sorted texts, and returns row indices; null is -1."""
        codes = self._numbered(f"{self.cell(column)}::VARCHAR", "cells")
        return np.asarray(self._in_order(codes), np.int32)

    def _numbered(self, written: str, source: str, each: int = 1) -> Codes:
        self.execute("DROP TYPE IF EXISTS names")
        self.execute(
            f"""CREATE TYPE names AS ENUM (
                SELECT name FROM (SELECT DISTINCT {written} AS name FROM {source})
                WHERE name IS NOT NULL ORDER BY name)"""
        )
        # DuckDB applies a cast that cannot fail to a Parquet dictionary, and not to each row.
        query = f"SELECT enum_code(TRY_CAST({written} AS names)) FROM {source}"
        [codes] = self._numbers(query, each)
        signed = codes.astype(_type_for(int(np.ma.filled(codes, 0).max(initial=0))))
        return np.asarray(np.ma.filled(signed, -1))

    def _batches(self, columns: Sequence[str]) -> Iterator[Sequence[str]]:
        """Splits the columns into batches that each fit in a modest amount of memory."""
        size = max(_CELLS_AT_ONCE // max(len(self), 1), 1)
        return (columns[start : start + size] for start in range(0, len(columns), size))

    def _stacked(self, columns: Sequence[str]) -> str:
        """A query for every cell, row by row: its trimmed `text`, and its column's `place`.

        An expression over that is planned once, where one for each column takes seconds.
        """
        if len(columns) == 1:
            return f"(SELECT 0 AS place, {self.text(columns[0])} AS text FROM cells)"
        cells = ", ".join(f"{self.cell(column)}::VARCHAR" for column in columns)
        # Unnesting a list in the query that makes it takes time quadratic in its length.
        return f"""(SELECT place, coalesce(trim(cell), '') AS text FROM (
                    SELECT unnest(range({len(columns)})) AS place, unnest(row) AS cell
                    FROM (SELECT [{cells}] AS row FROM cells)))"""

    def number_sql(self, column: str) -> str:
        """Returns SQL for a text column's numbers. It is null where `numbers` would refuse."""
        cell = f"{self.cell(column)}::VARCHAR"
        self.check_thousands_points([column])
        if self.execute(f"SELECT 1 FROM cells WHERE contains({cell}, ',') LIMIT 1").fetchall():
            self._check_decimal_marks([column])
        return f"coalesce(TRY_CAST({cell} AS DOUBLE), {_number_in(f'trim({cell})')})"

    def _check_decimal_marks(self, columns: Sequence[str]) -> None:
        comma = r"regexp_full_match(text, '[^.,]*\d,\d[^.,]*')"
        maybe_thousands = f"""bool_or({comma}) AND (bool_or(contains(text, '.')) OR
            bool_and(regexp_full_match(text, '{_MAYBE_THOUSANDS}')) FILTER ({comma}))"""
        expected = "one decimal mark throughout, and no thousands separator"
        self._refuse(columns, maybe_thousands, comma, expected)

    def _numbers_from_text(self, columns: Sequence[str], missing: list[str]) -> Any:
        """Parses the text into [columns, rows], which is masked where a cell is no number."""
        self._check_decimal_marks(columns)
        values = self._vector(
            f"""SELECT CASE WHEN list_contains($missing::VARCHAR[], lower(text)) THEN 'NaN'::DOUBLE
                            ELSE {_number_in("text")} END
                FROM {self._stacked(columns)}""",
            missing=missing,
        )
        return self._in_order(values.reshape(-1, len(columns))).T

    def _refuse(self, columns: Sequence[str], fault: str, culprit: str, expected: str) -> None:
        """Raises for the first column with the aggregate `fault`, at its first `culprit` cell."""
        for batch in self._batches(columns):
            query = f"SELECT place FROM {self._stacked(batch)} GROUP BY place HAVING {fault}"
            if places := self.execute(query).fetchall():
                column = batch[min(places)[0]]
                rows = self._in_order(
                    self._vector(f"SELECT {culprit} FROM {self._stacked([column])}")
                )
                raise self.cell_error(column, int(rows.argmax()), expected)


def _number_in(text: str) -> str:
    return f"""CASE WHEN lower({text}) IN ('true', 'yes') THEN 1
                    WHEN lower({text}) IN ('false', 'no') THEN 0
                    ELSE TRY_CAST(translate({text}, ',\N{MINUS SIGN}', '.-') AS DOUBLE) END"""


def number_integers(ids: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """Returns the sorted distinct ids, and each row's index into them."""
    low, high = (int(ids.min()), int(ids.max())) if len(ids) else (0, 0)
    if high - low >= max(4 * len(ids), 2**16):
        distinct, codes = np.unique(ids, return_inverse=True)
        return distinct, codes.astype(np.int32)
    # Ids in a short range need no sort. Where the subtraction wraps, its result still fits.
    offsets = np.subtract(ids, np.int64(low), dtype=_type_for(high - low), casting="unsafe")
    is_used = np.zeros(high - low + 1, np.bool_)
    for part in offsets[:_FIRST_ROWS], offsets[_FIRST_ROWS:]:
        if not is_used.all():
            is_used[part] = True
    return np.flatnonzero(is_used) + low, renumbered(offsets, is_used.cumsum() - 1)


def renumbered(codes: Codes, numbers: Sequence[int] | NDArray[Any]) -> Codes:
    """Equals `numbers[codes]` in a narrow type. It is `codes` itself, if none of them changes."""
    table = np.asarray(numbers)
    if np.array_equal(table, np.arange(len(table))) and codes.min(initial=0) >= 0:
        return codes
    return table.astype(_type_for(int(table.max())))[codes]


def _type_for(largest: int) -> np.dtype[Any]:
    """The smallest signed type that holds this number."""
    return np.min_scalar_type(-max(largest, 0) - 1)
