"""Where a table's header, its rows and the columns that a user asked for are."""

import csv
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fairsel_fast.data.files import open_text

SEPARATORS = ",;\t|"
SEARCHED_ROWS = 50
LISTED_COLUMNS = 20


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
        for index, (_, cells) in enumerate(islice(_records(path, separator), SEARCHED_ROWS))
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
    records = _records(path, header.separator, must_close_quotes=True)
    for line, cells in islice(records, header.rows_above + 1, None):
        cells = cells or [""]
        if _is_blank(cells) and not (keep_empty and len(cells) >= width):
            continue
        if len(cells) < width or not _is_blank(cells[width:]):
            raise ValueError(
                f"{path}, line {line}: the header has {width} cells and this row {len(cells)}; "
                f"look for a missing or extra {header.separator!r}, or a quote left open"
            )
        yield line, cells[:width]


def _records(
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


def column_index(path: Path, names: Sequence[str], wanted: str) -> int:
    """Where `wanted` is among `names`. Case and stray spaces count only to break a tie."""
    matches = [index for index, name in enumerate(names) if name == wanted]
    matches = matches or [
        index for index, name in enumerate(names) if name_key(name) == name_key(wanted)
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{path} has {len(matches)} columns named {wanted!r}; rename all but one")
    by_key = {name_key(name): name for name in names}
    close = difflib.get_close_matches(name_key(wanted), by_key, n=1)
    hint = f" Did you mean {by_key[close[0]]!r}?" if close else ""
    listed = ", ".join(repr(name[:40]) for name in names[:LISTED_COLUMNS])
    more = f" and {len(names) - LISTED_COLUMNS} more" if len(names) > LISTED_COLUMNS else ""
    raise ValueError(f"{path} has no column {wanted!r}.{hint} Its columns are {listed}{more}.")


def matching(names: Sequence[str], wanted: str) -> list[str]:
    """The columns that `wanted` stands for, or else itself.

    It may be a name, that of a matrix with the columns `wanted[0]`, `wanted[1]` and so on,
    a pattern with `*`, or several of these between commas.
    """
    key = name_key(wanted)
    if key in map(name_key, names):
        return [wanted]
    if "," in wanted:
        parts = [part.strip() for part in wanted.split(",") if part.strip()]
        return [name for part in parts for name in matching(names, part)] or [wanted]
    pattern = re.compile(".*".join(map(re.escape, key.split("*"))) + r"(\[\d+\])?")
    found = [name for name in names if pattern.fullmatch(name_key(name))]
    return sorted(found, key=natural_order) or [wanted]


def natural_order(name: object) -> tuple[str, str]:
    """A key that sorts `part-2` before `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)), str(name)


def name_key(name: str) -> str:
    return " ".join(name.split()).casefold()
