"""Reads CSV and similar text, with any of the usual separators.

DuckDB reads the cells. Python's slower reader finds the header, tidies the files that DuckDB would
misread, and looks for rows that were lost.
"""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fairsel_fast.tables.files import not_text, open_text, plain_text
from fairsel_fast.tables.formats.base import (
    Database,
    TableFile,
    escaped_path,
    query_name,
    query_names,
)
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.spreadsheets import (
    ESCAPED_FORMULA,
    unescape_formula,
    unescaped,
    written_by_a_command,
)

log = logging.getLogger(__name__)

SEPARATORS = ",;\t| "
SEARCHED_ROWS = 50  # The header must be among this many rows.
# Real texts of several lines soon show one that does not look like rows.
SEARCHED_CELLS = 20
MAX_ROW_BYTES = 2_000_000  # DuckDB's limit.
_MAX_SEARCHED_CELL = 2**26  # How far Python's reader looks for a closing quote.

# `0,25` or `12,3456`, but neither `1,234` nor a short list such as `1,2`.
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d{3}|\d+,(\d\d|\d{4,}))")

# Detection is off, and with it the guess that a row starting with `#N/A` is a comment.
_CSV = """read_csv($path, auto_detect = false, columns = $columns, delim = $separator,
    header = true, quote = '"', escape = '"', comment = '', strict_mode = true,
    hive_partitioning = false, parallel = $parallel)"""


class Text(NamedTuple):
    """Messages name the user's `path`, and its UTF-8 text is read from `plain`."""

    path: Path
    plain: Path

    def __str__(self) -> str:
        return str(self.path)


class Delimited(TableFile):
    def __init__(self, path: Path, wanted: Sequence[str], keep_empty: bool) -> None:
        self._text, self._keep_empty = Text(path, plain_text(path, self)), keep_empty
        self._header = _with_row_names(self._text, _find_header(self._text, wanted))
        self.names, self.separator = self._header.names, self._header.separator
        self._has_escapes = written_by_a_command(self.names) and _holds_escapes(self._text)
        if self._has_escapes:
            self.names = list(map(unescape_formula, self.names))
        self._is_checked = False

    def suggests_decimal_commas(self) -> bool:
        """Judges by its semicolons or, with tabs or bars, by the numbers in its first rows."""
        if self.separator in ",;":
            return self.separator == ";"
        rows = islice(_records(self._text, self.separator), 2 * SEARCHED_ROWS)
        return any(_DECIMAL_COMMA.fullmatch(cell.strip()) for _, cells in rows for cell in cells)

    def load(self, db: Database, columns: Sequence[int]) -> None:
        self._load(db, columns)
        if not self._is_checked:
            self._is_checked = True
            [(rows,)] = db.execute("SELECT count(*) FROM file").fetchall()
            for warning in _lost_row_warnings(self._text, self._header, rows):
                log.warning("Warning: %s", warning)

    def _load(self, db: Database, columns: Sequence[int]) -> None:
        from duckdb import InvalidInputException, NotImplementedException

        header = self._header
        every = [query_name(column) for column in range(len(self.names))]
        cells = query_names(columns)
        if self._has_escapes:
            cells = ", ".join(f"{unescaped(x)} AS {x}" for x in map(query_name, columns))
        query = f"CREATE OR REPLACE TABLE file AS SELECT {cells} FROM {_CSV}"
        if not self._keep_empty:
            # The first character settles nearly every row, which spares joining its cells.
            query += f""" WHERE CASE WHEN unicode({every[0]}) > 32 THEN true
                          ELSE trim(concat({", ".join(every)}), ' ') <> '' END"""
        layout = {"columns": dict.fromkeys(every, "VARCHAR"), "separator": header.separator}
        if header.is_plain:
            with suppress(InvalidInputException):
                source = {**layout, "path": escaped_path(self._text.plain)}
                try:
                    db.execute(query, {**source, "parallel": True})
                except NotImplementedException:  # A thread's share began inside a quoted cell.
                    db.execute(query, {**source, "parallel": False})
                return
        # DuckDB can lose rows while it skips a title, and its strict mode stops at mixed line ends
        # and lines of spaces. Such files are tidied row by row, which also names any real fault.
        with TemporaryDirectory() as folder:
            tidy = Path(folder, "tidy.csv")
            with tidy.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=header.separator)
                writer.writerow(every)
                rows = _data_rows(self._text, header, self._keep_empty)
                writer.writerows(cells for _, cells in rows)
            db.execute(query, {**layout, "path": escaped_path(tidy), "parallel": False})

    def locate(self, row: int) -> str:
        # Blank rows and quoted line breaks shift line numbers, so an error counts the lines again.
        with suppress(ValueError, StopIteration):  # then the row number alone must do
            rows = _data_rows(self._text, self._header, self._keep_empty)
            line, _ = next(islice(rows, row, None))
            return f"row {row + 1} (line {line})"
        return f"row {row + 1}"


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    rows_above: int
    lacks_first_name: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether DuckDB can read the file as it is, which needs a simple first line."""
        if self.lacks_first_name or self.separator == " ":  # A run of spaces is one separator.
            return False
        return self.rows_above == 0 and set('"\r\n').isdisjoint("".join(self.names))


def _find_header(text: Text, wanted: Sequence[str]) -> Header:
    """Finds the first row, under any separator, that names most of the wanted columns.

    A sniffer judges by the shape of the rows, and so may take data for a title and skip it.
    The names leave no such choice.
    """
    keys = {name_key(name) for name in wanted}
    candidates = [
        Header(cells, separator, index)
        for separator in SEPARATORS
        for index, (_, cells) in enumerate(islice(_records(text, separator), SEARCHED_ROWS))
        if not _is_blank(cells)
        and (separator != " " or set(SEPARATORS[:-1]).isdisjoint("".join(cells)))
    ]
    if not candidates:
        raise ValueError(f"{text} is empty, or its first row never ends")

    def rank(header: Header) -> tuple[int, bool, bool, int]:
        present = keys.intersection(map(name_key, map(unescape_formula, header.names)))
        return len(present), header.separator != " ", len(header.names) > 1, -header.rows_above

    return max(candidates, key=rank)


def _with_row_names(text: Text, header: Header) -> Header:
    """R's `write.table` starts each row with its name, and leaves that column out of the header."""
    if header.rows_above:
        return header
    rows = [cells for _, cells in islice(_records(text, header.separator), 1, SEARCHED_ROWS)]
    rows = [cells for cells in rows if cells]
    with open_text(text.plain) as file:
        is_quoted = all(line.startswith('"') for line in islice(file, 2))
    # Without quotes or tabs, the extra cell could be half of a decimal comma or of a name.
    if (
        (is_quoted or header.separator == "\t")
        and {len(cells) for cells in rows} == {len(header.names) + 1}
        and len({cells[0] for cells in rows}) == len(rows)
        and all(cells[-1].strip() for cells in rows)
    ):
        return replace(header, names=["", *header.names], lacks_first_name=True)
    return header


def _data_rows(text: Text, header: Header, keep_empty: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row under the header. This is slow."""
    width = len(header.names)
    every = _records(text, header.separator, must_close_quotes=True)
    for line, cells in islice(every, header.rows_above + 1, None):
        cells = cells or [""]
        if _is_blank(cells) and not (keep_empty and len(cells) >= width):
            continue
        if len(cells) < width or not _is_blank(cells[width:]):
            raise ValueError(
                f"{text}, line {line}: the header has {width} cells and this row {len(cells)}; "
                f"look for a missing or extra {header.separator!r}, or a quote left open"
            )
        if sum(map(len, cells)) > MAX_ROW_BYTES // 8 and _bytes_of(cells) > MAX_ROW_BYTES:
            raise ValueError(
                f"{text}, line {line}: the row is longer than the limit of 2 MB for CSV; "
                "shorten its longest cell, or save the file as Parquet"
            )
        yield line, cells[:width]


def _bytes_of(cells: list[str]) -> int:
    """Returns an upper bound on the row's bytes, with quotes and separators."""
    return sum(len(cell.encode()) + cell.count('"') + 3 for cell in cells)


def _records(
    text: Text, separator: str, must_close_quotes: bool = False
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_SEARCHED_CELL))
    with open_text(text.plain) as file:
        reader = csv.reader(
            file, delimiter=separator, skipinitialspace=True, strict=must_close_quotes
        )
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except UnicodeDecodeError as error:
            raise not_text(text.path) from error
        except csv.Error as error:
            # Under the wrong separator, a sound file can look like one cell of enormous length.
            if must_close_quotes:
                raise ValueError(
                    f"{text}, line {line}: {error}; is a quote left open, or the file cut short?"
                ) from error


def _holds_escapes(text: Text) -> bool:
    """This quick search spares most files a test of every cell."""
    with suppress(UnicodeDecodeError), open_text(text.plain) as file:
        blocks = iter(lambda: file.read(2**20) + file.readline(), "")
        return any(map(ESCAPED_FORMULA.search, blocks))
    return True


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip(" ")


def _lost_row_warnings(text: Text, header: Header, rows: int) -> Iterator[str]:
    """A valid file can lose rows in two ways: to its title, and to a cell with a stray quote."""
    if count := _data_rows_in_title(text, header):
        yield (
            f"{text}: {count} of the rows above the header {header.names[:3]} look like data, "
            "and were passed over as a title. Are two tables in one file?"
        )
    if line := _line_of_stray_quote(text, header, rows):
        yield (
            f"{text}, line {line}: a cell that starts with a quote runs on over lines that look "
            "like rows, which were read as its text. If they are rows, save the file with its "
            "quotes escaped."
        )


def _data_rows_in_title(text: Text, header: Header) -> int:
    """One full row may be a second tier of the header; several are a table."""
    width = len(header.names)
    above = [cells for _, cells in islice(_records(text, header.separator), header.rows_above)]
    full = sum(len(cells) == width and 2 * sum(map(bool, cells)) > width for cells in above)
    return full if full > 1 and width > 1 else 0


def _line_of_stray_quote(text: Text, header: Header, rows: int) -> int | None:
    """Finds the first cell that spans lines, if every such cell holds a row's separators."""
    separator, first = header.separator, None
    with suppress(ValueError):  # Text that cannot be decoded, in a column that nobody wants.
        if not _may_hold_long_cells(text, header.rows_above + 1 + rows):
            return None
        body = islice(_records(text, separator), header.rows_above + 1, None)
        long_cells = ((line, cell) for line, cells in body for cell in cells if "\n" in cell)
        for line, cell in islice(long_cells, SEARCHED_CELLS):
            if not 0 < cell.count(separator) >= cell.count("\n") * (len(header.names) - 1):
                return None
            first = first or line
    return first


def _may_hold_long_cells(text: Text, known_lines: int) -> bool:
    """This quick count spares most files the slow search."""
    lines, has_quotes, block = 0, False, ""
    with open_text(text.plain) as file:
        for block in iter(lambda: file.read(2**20), ""):
            lines += block.count("\n")
            has_quotes |= '"' in block
    return has_quotes and lines + (not block.endswith("\n")) > known_lines
