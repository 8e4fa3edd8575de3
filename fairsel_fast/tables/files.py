"""Unpacks and decodes files."""

import bz2
import gzip
import io
import logging
import lzma
import math
import os
import re
import shutil
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, Any, TextIO

log = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Excel and PowerShell write these. Nearly any bytes are valid Windows-1252, so it comes last.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK = 2**18


def _open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # The Finder adds a folder of its own to what it packs.
        names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise zipfile.BadZipFile(f"it holds {len(names)} files; unpack the one that you mean")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # A password, or a rare method of packing.
            raise zipfile.BadZipFile(error) from error


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zipped,
}


def content_suffix(path: Path) -> str:
    """Returns the suffix without any compression: `.csv` for `a.CSV` and `a.csv.gz`."""
    packed = path.suffix.lower() in _UNPACKERS
    return (Path(path.stem) if packed else path).suffix.lower()


def inner_suffix(path: Path) -> str:
    """Works like `content_suffix`, but reads the name of the file in a zip archive."""
    if path.suffix.lower() != ".zip":
        return content_suffix(path)
    with _open_bytes(path) as file:
        return Path(file.name).suffix.lower() or content_suffix(path)


def first_bytes(path: Path) -> bytes:
    with _open_bytes(path) as file:
        return file.read(16)


def unpacked_start(path: Path) -> tuple[bytes, float]:
    """Returns a file's first megabyte, and its size, both unpacked. That size is an estimate."""
    with _open_bytes(path) as file:
        start = file.read(2**20)
    if len(start) < 2**20:
        return start, len(start)
    is_packed = path.suffix.lower() in _UNPACKERS
    return start, path.stat().st_size * (
        1.5 * 2**20 / len(zlib.compress(start)) if is_packed else 1
    )


def temporary_folder(owner: object) -> Path:
    """Makes a folder that is removed when `owner` is freed, or when this process exits."""
    folder, process = mkdtemp(prefix="fairsel-"), os.getpid()

    def remove() -> None:
        if os.getpid() == process:  # A forked child must leave its parent's folder alone.
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(owner, remove)
    return Path(folder)


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    unpack = _UNPACKERS.get(path.suffix.lower())
    try:
        with unpack(path) if unpack else path.open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if unpack is None or getattr(error, "errno", None):  # The system's fault, not the file's.
            raise
        raise ValueError(f"cannot unpack {path}: {error}") from error


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text for the `csv` module, unpacking it if its name says that it is packed."""
    with _open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        yield text


def plain_text(path: Path, owner: object) -> Path:
    """Returns the file if it is plain UTF-8, or else such a copy that lasts as long as `owner`."""
    encoding, has_mark = _encoding(path)
    if encoding == "utf_8" and not has_mark and path.suffix.lower() not in _UNPACKERS:
        return path
    if encoding == "cp1252":
        log.warning("Warning: %s is not UTF-8, so it is read as Windows-1252.", path)
    plain = temporary_folder(owner) / "plain"
    with _open_bytes(path) as file, plain.open("w", encoding="utf-8", newline="") as copy:
        text = io.TextIOWrapper(file, encoding.replace("utf_8", "utf_8_sig"), newline="")
        try:
            shutil.copyfileobj(text, copy)
        except UnicodeDecodeError as error:
            raise not_text(path) from error
    return plain


def not_text(path: Path) -> ValueError:
    return ValueError(
        f"{path} is not Parquet, or text that is UTF-8, UTF-16 or Windows-1252 throughout; "
        "save it with the encoding UTF-8"
    )


def _encoding(path: Path) -> tuple[str, bool]:
    """Returns the encoding, and whether the file starts with a byte order mark.

    The first block that is not ASCII is the sample, since a file may not fit in memory.
    """
    with _open_bytes(path) as file:
        blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK * 8), b"")
        sample = next((block for block in blocks if not block.isascii()), None)
    if sample is None:
        return "utf_8", False
    from charset_normalizer import from_bytes

    sample += b" " * (len(sample) % 2)  # The block may end halfway through a UTF-16 line break.
    # A table is no prose, so the library is told not to reject a reading for looking untidy.
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise not_text(path)
    best = min(matches, key=lambda match: _ENCODINGS.index(match.encoding))
    return best.encoding, best.bom
