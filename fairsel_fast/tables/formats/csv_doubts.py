"""Signs that a valid CSV file holds rows which were read as something else."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fairsel_fast.tables.files import open_text
from fairsel_fast.tables.formats.csv_rows import Header, records

# Real texts of several lines soon show one that does not look like rows.
SEARCHED_CELLS = 20


def doubts(path: Path, header: Header, rows: int) -> Iterator[str]:
    """Warnings about a file of which `rows` rows were read."""
    if count := _rows_above(path, header):
        yield (
            f"{path}: {count} of the rows above the header {header.names[:3]} look like data, "
            "and were passed over as a title. Are two tables in one file?"
        )
    if line := _swallowing_line(path, header, rows):
        yield (
            f"{path}, line {line}: a cell that starts with a quote runs on over lines that look "
            "like rows, which were read as its text. If they are rows, save the file with its "
            "quotes escaped."
        )


def _rows_above(path: Path, header: Header) -> int:
    """One full row may be a second tier of the header; several are a table."""
    width = len(header.names)
    above = [cells for _, cells in islice(records(path, header.separator), header.rows_above)]
    full = sum(len(cells) == width and 2 * sum(map(bool, cells)) > width for cells in above)
    return full if full > 1 and width > 1 else 0


def _swallowing_line(path: Path, header: Header, rows: int) -> int | None:
    """Where the first cell of several lines starts, if each such holds a row's separators."""
    separator, first = header.separator, None
    with suppress(ValueError):  # Text that cannot be decoded, in a column that nobody wants.
        if not _may_hold_long_cells(path, header.rows_above + 1 + rows):
            return None
        body = islice(records(path, separator), header.rows_above + 1, None)
        long_cells = ((line, cell) for line, cells in body for cell in cells if "\n" in cell)
        for line, cell in islice(long_cells, SEARCHED_CELLS):
            if not 0 < cell.count(separator) >= cell.count("\n") * (len(header.names) - 1):
                return None
            first = first or line
    return first


def _may_hold_long_cells(path: Path, known_lines: int) -> bool:
    """A quick count, which spares most files the slow search."""
    lines, has_quotes, block = 0, False, ""
    with open_text(path) as file:
        for block in iter(lambda: file.read(2**20), ""):
            lines += block.count("\n")
            has_quotes |= '"' in block
    return has_quotes and lines + (not block.endswith("\n")) > known_lines
