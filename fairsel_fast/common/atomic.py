"""Writing a file so that a full disk or a crash leaves the earlier one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path, suffix: str = PARTIAL) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is whole and on disk."""
    partial = path.with_name(path.name + suffix)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # A full disk names no file.
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def check_new_path(path: Path) -> None:
    """Refuse a place that is taken or cannot be written to, before any output is written."""
    if path.exists():
        raise ValueError(f"{path} exists, and is never overwritten; name a new file")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write {path}: {nearest.name} is a file, not a folder")


def write_text(path: Path, text: str) -> None:
    """Several processes may write one path at once, as the ranks of a job do."""
    with atomic(path, f".{os.getpid()}{PARTIAL}") as partial:
        partial.write_text(text, encoding="utf-8")
