"""Unpacking and opening files."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TextIO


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


@contextmanager
def unpacked(path: Path, drop_mark: bool = False) -> Iterator[Path]:
    """Yields the file, or a plain temporary copy if it is compressed or has a byte order mark."""
    with _open_bytes(path) as file:
        start = file.read(len(codecs.BOM_UTF8))
    marked = drop_mark and start == codecs.BOM_UTF8
    if not marked and path.suffix.lower() not in _UNPACKERS:
        yield path
        return
    with TemporaryDirectory() as folder:
        plain = Path(folder, "unpacked")
        with _open_bytes(path) as file, plain.open("wb") as copy:
            file.read(len(start) if marked else 0)
            shutil.copyfileobj(file, copy)
        yield plain
