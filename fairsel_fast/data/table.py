"""The one reader of users' tables: CSV and Parquet, through DuckDB.

No text of the user's enters a query. Paths are bound as parameters, and columns go by position.
"""

import csv
import glob
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.header import Header, column_index, data_rows, find_header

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


class Table:
    """The named columns of one file, in file order. Only wholly blank CSV rows are left out."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        if not path.is_file():
            raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        self.path = path
        self._header = None if _is_parquet(path) else find_header(path, columns)
        self._db = duckdb.connect(config=_OFFLINE)
        self._db.execute("SET enable_progress_bar = false")
        try:
            if self._header is None:
                self._ids = self._load_parquet(columns)
            else:
                self._ids = self._load_csv(self._header, columns)
        except duckdb.Error as error:
            raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
        if self._one("SELECT count(*) FROM cells") == 0:
            raise ValueError(f"{path} has a header but no rows")

    def numbers(self, column: str) -> NDArray[np.float64]:
        """The column as float64. True and yes read as 1, false and no as 0."""
        cell = self._ids[column]
        values = self._array(f"TRY_CAST({cell} AS DOUBLE)")
        if np.ma.is_masked(values):
            text = self._text(column)
            self._check_decimal_commas(column)
            values = self._array(
                f"""CASE WHEN lower({text}) IN ('true', 'yes') THEN 1
                         WHEN lower({text}) IN ('false', 'no') THEN 0
                         ELSE TRY_CAST(translate({text}, ',\N{MINUS SIGN}', '.-') AS DOUBLE) END"""
            )
        if np.ma.is_masked(values):
            raise self.cell_error(column, int(values.mask.argmax()), "a number")
        return np.asarray(values)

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

    def _load_parquet(self, columns: Sequence[str]) -> dict[str, str]:
        parameters = {"path": _literal(self.path)}
        names = [
            row[0] for row in self._db.execute(f"DESCRIBE FROM {_PARQUET}", parameters).fetchall()
        ]
        ids = self._identify(names, columns)
        source = f"{_PARQUET} AS file({', '.join(_every_id(names))})"
        self._db.execute(_copy(ids, source), parameters)
        return ids

    def _load_csv(self, header: Header, columns: Sequence[str]) -> dict[str, str]:
        ids, every = self._identify(header.names, columns), _every_id(header.names)
        query = _copy(ids, f"{_CSV} WHERE trim(concat({', '.join(every)}), ' ') <> ''")
        layout = {"columns": dict.fromkeys(every, "VARCHAR"), "separator": header.separator}
        if header.is_plain:
            with suppress(duckdb.InvalidInputException):
                self._db.execute(query, {**layout, "path": _literal(self.path)})
                return ids
        # DuckDB can lose rows while it skips a title, and its strict mode stops at mixed line ends
        # and lines of spaces. Such files are tidied row by row, which also names any real fault.
        with TemporaryDirectory() as folder:
            tidy = Path(folder, "tidy.csv")
            with tidy.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=header.separator)
                writer.writerow(every)
                writer.writerows(cells for _, cells in data_rows(self.path, header))
            self._db.execute(query, {**layout, "path": _literal(tidy)})
        return ids

    def _identify(self, names: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
        """The name that each wanted column has in queries."""
        every = _every_id(names)
        return {column: every[column_index(self.path, names, column)] for column in columns}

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
                line, _ = next(islice(data_rows(self.path, self._header), row, None))
                return f"row {row + 1} (line {line})"
        return f"row {row + 1}"

    def _text(self, column: str) -> str:
        return f"coalesce(trim({self._ids[column]}::VARCHAR), '')"

    def _array(self, expression: str) -> Any:
        return self._db.execute(f"SELECT {expression} AS value FROM cells").fetchnumpy()["value"]

    def _one(self, query: str, **parameters: object) -> Any:
        return self._db.execute(query, parameters).fetchall()[0][0]


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _literal(path: Path) -> str:
    """DuckDB would expand `scores[1].csv` as a pattern."""
    return glob.escape(str(path.absolute()))


def _every_id(names: Sequence[str]) -> list[str]:
    return [f"c{index}" for index in range(len(names))]


def _copy(ids: dict[str, str], source: str) -> str:
    return f"CREATE TABLE cells AS SELECT {', '.join(sorted(set(ids.values())))} FROM {source}"
