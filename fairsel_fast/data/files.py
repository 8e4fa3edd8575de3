"""Finding, opening and writing files."""

import gzip
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

PARTIAL = ".partial"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-]([\d.,]*(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)


def open_text(path: Path) -> TextIO:
    """Open UTF-8 text for the `csv` module, through gzip if the name ends in `.gz`."""
    if path.suffix == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def find_download(dataset: str, path: Path | None, layouts: Sequence[str]) -> Path:
    """The file `path`, or else the first of `layouts` that is in the folder `path`."""
    if path is None:
        raise ValueError(f"{dataset} is not bundled; download it, and name its folder with --data")
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    for candidate in (path, *(path / layout for layout in layouts)):
        if candidate.is_file():
            return candidate
    raise ValueError(f"found no copy of {dataset} in {path}; looked for {', '.join(layouts)}")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is whole and on disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def inert(cell: object) -> str:
    """A cell for a CSV file, after an apostrophe if a spreadsheet would run it as a formula."""
    text = str(cell)
    runs = text.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if runs else text
