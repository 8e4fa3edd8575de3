"""Where a CSV file's header is, and its rows as Python's own reader finds them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fairsel_fast.tables.files import open_text
from fairsel_fast.tables.header import name_key

SEPARATORS = ",;\t|"
SEARCHED_ROWS = 50


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    rows_above: int

    @property
    def is_plain(self) -> bool:
        """Whether it is the file's first line and no more, with no quote inside a name."""
        return self.rows_above == 0 and set('"\r\n').isdisjoint("".join(self.names))


def find_header(path: Path, wanted: Sequence[str]) -> Header:
    """The first row of a CSV file, under any separator, that names most of the wanted columns.

    A sniffer judges by the shape of the rows, and so may take data for a title and skip it.
    The names leave no such doubt.
    """
    keys = {name_key(name) for name in wanted}
    candidates = [
        Header(cells, separator, index)
        for separator in SEPARATORS
        for index, (_, cells) in enumerate(islice(records(path, separator), SEARCHED_ROWS))
        if not _is_blank(cells)
    ]
    if not candidates:
        raise ValueError(f"{path} is empty, or its first row never ends")

    def merit(header: Header) -> tuple[int, bool, int]:
        found = keys.intersection(map(name_key, header.names))
        return len(found), len(header.names) > 1, -header.rows_above

    return max(candidates, key=merit)


def data_rows(path: Path, header: Header, keep_empty: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header, each after its line number. Slow."""
    width = len(header.names)
    every = records(path, header.separator, must_close_quotes=True)
    for line, cells in islice(every, header.rows_above + 1, None):
        cells = cells or [""]
        if _is_blank(cells) and not (keep_empty and len(cells) >= width):
            continue
        if len(cells) < width or not _is_blank(cells[width:]):
            raise ValueError(
                f"{path}, line {line}: the header has {width} cells and this row {len(cells)}; "
                f"look for a missing or extra {header.separator!r}, or a quote left open"
            )
        yield line, cells[:width]


def records(
    path: Path, separator: str, must_close_quotes: bool = False
) -> Iterator[tuple[int, list[str]]]:
    with open_text(path) as file:
        reader = csv.reader(
            file, delimiter=separator, skipinitialspace=True, strict=must_close_quotes
        )
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{path} is not UTF-8 text or Parquet; save it as CSV with the encoding UTF-8"
            ) from error
        except csv.Error as error:
            # Under the wrong separator, a sound file can look like one cell of enormous length.
            if must_close_quotes:
                raise ValueError(
                    f"{path}, line {line}: {error}; is a quote left open, or the file cut short?"
                ) from error


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip(" ")
