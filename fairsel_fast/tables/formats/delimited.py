"""CSV and its kin, with any of the usual separators."""

import csv
import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from fairsel_fast.tables.files import unpacked
from fairsel_fast.tables.formats.csv_doubts import doubts
from fairsel_fast.tables.formats.csv_rows import data_rows, find_header
from fairsel_fast.tables.formats.source import Database, literal, query_name, query_names

log = logging.getLogger(__name__)

# Detection is off, and with it the guess that a row starting with `#N/A` is a comment.
_CSV = """read_csv($path, auto_detect = false, columns = $columns, delim = $separator,
    header = true, quote = '"', escape = '"', comment = '', strict_mode = true,
    hive_partitioning = false)"""


class Delimited:
    def __init__(self, path: Path, wanted: Sequence[str], keep_empty: bool) -> None:
        self._path, self._keep_empty = path, keep_empty
        self._header = find_header(path, wanted)
        self.names, self.separator = self._header.names, self._header.separator
        self._is_checked = False

    def load(self, db: Database, columns: Sequence[int]) -> None:
        self._load(db, columns)
        if not self._is_checked:
            self._is_checked = True
            [(rows,)] = db.execute("SELECT count(*) FROM file").fetchall()
            for doubt in doubts(self._path, self._header, rows):
                log.warning("Warning: %s", doubt)

    def _load(self, db: Database, columns: Sequence[int]) -> None:
        from duckdb import InvalidInputException

        header = self._header
        every = [query_name(column) for column in range(len(self.names))]
        query = f"CREATE OR REPLACE TABLE file AS SELECT {query_names(columns)} FROM {_CSV}"
        if not self._keep_empty:
            # The first character settles nearly every row, which spares joining its cells.
            query += f""" WHERE CASE WHEN unicode({every[0]}) > 32 THEN true
                          ELSE trim(concat({", ".join(every)}), ' ') <> '' END"""
        layout = {"columns": dict.fromkeys(every, "VARCHAR"), "separator": header.separator}
        if header.is_plain:
            with unpacked(self._path) as plain, suppress(InvalidInputException):
                db.execute(query, {**layout, "path": literal(plain)})
                return
        # DuckDB can lose rows while it skips a title, and its strict mode stops at mixed line ends
        # and lines of spaces. Such files are tidied row by row, which also names any real fault.
        with TemporaryDirectory() as folder:
            tidy = Path(folder, "tidy.csv")
            with tidy.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=header.separator)
                writer.writerow(every)
                rows = data_rows(self._path, header, self._keep_empty)
                writer.writerows(cells for _, cells in rows)
            db.execute(query, {**layout, "path": literal(tidy)})

    def locate(self, row: int) -> str:
        # Blank rows and quoted line breaks part rows from lines, so count again. Only errors pay.
        with suppress(ValueError, StopIteration):  # then the row number alone must do
            rows = data_rows(self._path, self._header, self._keep_empty)
            line, _ = next(islice(rows, row, None))
            return f"row {row + 1} (line {line})"
        return f"row {row + 1}"
