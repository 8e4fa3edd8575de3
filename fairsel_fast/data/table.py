"""The one reader of users' tables: CSV and Parquet, through DuckDB.

No text of the user's enters a query. Paths are bound as parameters, and columns go by position.
"""

import csv
import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.header import Header, column_index, data_rows, find_header, name_key

_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Detection is off, and with it the guess that a row starting with `#N/A` is a comment.
_CSV = """read_csv($path, auto_detect = false, columns = $columns, delim = $separator,
    header = true, quote = '"', escape = '"', comment = '', strict_mode = true,
    hive_partitioning = false)"""
_PARQUET = "read_parquet($path, hive_partitioning = false)"
_MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_MISSING = "('', '?', 'na', 'n/a', '#n/a', 'nan', 'null', 'none')"
_FETCHED_ROWS = 16384


class Profile(NamedTuple):
    """Counts over the cells of a column that are not missing."""

    filled: int
    distinct: int
    numeric: int
    mean_words: float


class Table:
    """The columns of one file, in file order. Only wholly blank CSV rows are left out.

    The file must have `columns`. Only those are read, and the `optional` ones that it has,
    unless `every_column` is set. `keep_empty` keeps a row that has all its cells, each empty.
    """

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        *,
        optional: Sequence[str] = (),
        every_column: bool = False,
        keep_empty: bool = False,
    ) -> None:
        import duckdb  # Here, so that the bundled data sets train without it.

        if not path.is_file():
            raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        self.path, self._keep_empty = path, keep_empty
        self._header = None if _is_parquet(path) else find_header(path, [*columns, *optional])
        self._db = duckdb.connect(config=_OFFLINE)
        self._db.execute("SET enable_progress_bar = false")
        try:
            self.names = self._parquet_names() if self._header is None else self._header.names
            ids = [self._id(name) for name in (*columns, *filter(self.has, optional))]
            ids = self._every_id() if every_column or not ids else sorted(set(ids))
            if self._header is None:
                self._load_parquet(ids)
            else:
                self._load_csv(self._header, ids, duckdb.InvalidInputException)
        except duckdb.Error as error:
            raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
        if len(self) == 0:
            raise ValueError(f"{path} has a header but no rows")

    def __len__(self) -> int:
        return int(self._one("SELECT count(*) FROM cells"))

    def close(self) -> None:
        """Free the cells, which for a large file take gigabytes."""
        self._db.close()

    def has(self, column: str) -> bool:
        return name_key(column) in map(name_key, self.names)

    def spelling(self, column: str) -> str:
        """The column's name as the file writes it."""
        return self.names[column_index(self.path, self.names, column)]

    def numbers(
        self, column: str, *, allow_missing: bool = False, expected: str = "a number"
    ) -> NDArray[np.float64]:
        """The column as float64. True and yes read as 1, false and no as 0, and missing as NaN."""
        text = self._text(column)
        missing = f"WHEN {allow_missing} AND lower({text}) IN {_MISSING} THEN 'NaN'::DOUBLE"
        values = self._array(f"TRY_CAST({self._id(column)} AS DOUBLE)")
        if np.ma.is_masked(values):
            self._check_decimal_commas(column)
            values = self._array(
                f"""CASE {missing}
                         WHEN lower({text}) IN ('true', 'yes') THEN 1
                         WHEN lower({text}) IN ('false', 'no') THEN 0
                         ELSE TRY_CAST(translate({text}, ',\N{MINUS SIGN}', '.-') AS DOUBLE) END"""
            )
        if np.ma.is_masked(values):
            raise self.cell_error(column, int(values.mask.argmax()), expected)
        return np.asarray(values)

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
        return [text for (text,) in self._fetch(self._text(column))]

    def rows(self) -> Iterator[tuple[str, ...]]:
        """Every row as it is written. It needs `every_column`."""
        return self._fetch(", ".join(f"coalesce({cell}::VARCHAR, '')" for cell in self._every_id()))

    def profile(self, column: str) -> Profile:
        text = self._text(column)
        # Loose on purpose: "$1,200" is meant as a number, and should be refused as one.
        digits = rf"regexp_replace({text}, '[\s\p{{Zs}}\p{{Sc}},.%''\x{{2212}}]', '', 'g')"
        filled, distinct, numeric, spaces = self._db.execute(
            f"""SELECT count(*), count(DISTINCT {text}), count(TRY_CAST({digits} AS DOUBLE)),
                coalesce(avg(length({text}) - length(replace({text}, ' ', ''))), 0)
                FROM cells WHERE lower({text}) NOT IN {_MISSING}"""
        ).fetchall()[0]
        return Profile(filled, distinct, numeric, spaces + 1)

    def categories(self, column: str) -> tuple[list[str], NDArray[np.int32]]:
        """The column's distinct texts, trimmed, and each row's index into them."""
        text = self._text(column)
        self._db.execute("DROP TYPE IF EXISTS names")
        self._db.execute(f"CREATE TYPE names AS ENUM (SELECT DISTINCT {text} FROM cells)")
        codes = self._array(f"enum_code(CAST({text} AS names))::INTEGER")
        return self._one("SELECT enum_range(NULL::names)"), np.asarray(codes)

    def cell_error(self, column: str, row: int, expected: str) -> ValueError:
        """An error that shows a cell as it is written, and where to find it."""
        text = self._one(f"SELECT {self._text(column)} FROM cells WHERE rowid = $row", row=row)
        found = f"holds {text[:60]!r}" if text else "is empty"
        return ValueError(
            f"{self.path}, {self._locate(row)}: column {column!r} {found}; expected {expected}"
        )

    def _parquet_names(self) -> list[str]:
        """From the file's own schema, since DuckDB would rename `p` beside `P` to `p_1`."""
        query = "SELECT name, coalesce(num_children, 0) FROM parquet_schema($path)"
        _root, *fields = self._db.execute(query, {"path": _literal(self.path)}).fetchall()
        names, nested = [], 0
        for name, children in fields:  # Depth first: a list or struct is followed by its parts.
            if nested == 0:
                names.append(name)
            nested = max(nested - 1, 0) + children
        return names

    def _load_parquet(self, ids: Sequence[str]) -> None:
        source = f"{_PARQUET} AS file({', '.join(self._every_id())})"
        self._db.execute(_copy(ids, source), {"path": _literal(self.path)})

    def _load_csv(self, header: Header, ids: Sequence[str], untidy: type[Exception]) -> None:
        every = self._every_id()
        filled = f"trim(concat({', '.join(every)}), ' ') <> ''"
        query = _copy(ids, _CSV if self._keep_empty else f"{_CSV} WHERE {filled}")
        layout = {"columns": dict.fromkeys(every, "VARCHAR"), "separator": header.separator}
        if header.is_plain:
            with suppress(untidy):
                self._db.execute(query, {**layout, "path": _literal(self.path)})
                return
        # DuckDB can lose rows while it skips a title, and its strict mode stops at mixed line ends
        # and lines of spaces. Such files are tidied row by row, which also names any real fault.
        with TemporaryDirectory() as folder:
            tidy = Path(folder, "tidy.csv")
            with tidy.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=header.separator)
                writer.writerow(every)
                rows = data_rows(self.path, header, self._keep_empty)
                writer.writerows(cells for _, cells in rows)
            self._db.execute(query, {**layout, "path": _literal(tidy)})

    def _id(self, column: str) -> str:
        """The name that a column has in queries."""
        return f"c{column_index(self.path, self.names, column)}"

    def _every_id(self) -> list[str]:
        return [f"c{index}" for index in range(len(self.names))]

    def _check_decimal_commas(self, column: str) -> None:
        """Refuse a column in which a comma might separate thousands."""
        text = self._text(column)
        comma = rf"regexp_full_match({text}, '[^.,]*\d,\d[^.,]*')"
        first, has_points, all_ambiguous = self._one(
            f"""SELECT [min(rowid) FILTER ({comma}), bool_or(contains({text}, '.'))::INTEGER,
                bool_and(regexp_full_match({text}, '{_MAYBE_THOUSANDS}')) FILTER ({comma})::INTEGER]
                FROM cells"""
        )
        if first is not None and (has_points or all_ambiguous):
            raise self.cell_error(
                column, first, "one decimal mark throughout, and no thousands separator"
            )

    def _locate(self, row: int) -> str:
        # Blank rows and quoted line breaks part rows from lines, so count again. Only errors pay.
        if self._header is not None:
            with suppress(ValueError, StopIteration):  # then the row number alone must do
                rows = data_rows(self.path, self._header, self._keep_empty)
                line, _ = next(islice(rows, row, None))
                return f"row {row + 1} (line {line})"
        return f"row {row + 1}"

    def _text(self, column: str) -> str:
        return f"coalesce(trim({self._id(column)}::VARCHAR), '')"

    def _array(self, expression: str) -> Any:
        return self._db.execute(f"SELECT {expression} AS value FROM cells").fetchnumpy()["value"]

    def _fetch(self, expressions: str) -> Iterator[tuple[str, ...]]:
        # In pieces, or two million comments would be held once more while they are converted.
        result = self._db.execute(f"SELECT {expressions} FROM cells")
        while rows := result.fetchmany(_FETCHED_ROWS):
            yield from rows

    def _one(self, query: str, **parameters: object) -> Any:
        return self._db.execute(query, parameters).fetchall()[0][0]


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _literal(path: Path) -> str:
    """DuckDB would expand `scores[1].csv` as a pattern."""
    return glob.escape(str(path.absolute()))


def _copy(ids: Sequence[str], source: str) -> str:
    return f"CREATE TABLE cells AS SELECT {', '.join(ids)} FROM {source}"
