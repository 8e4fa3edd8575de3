"""Writing a file so that a full disk or a crash leaves the earlier one whole."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

PARTIAL = ".partial"


@contextmanager
def atomic(
    path: Path, suffix: str = PARTIAL, place: Callable[[Path, Path], object] = Path.replace
) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is whole and on disk."""
    partial = path.with_name(path.name + suffix)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        place(partial, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # A full disk names no file.
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def new_file(path: Path) -> AbstractContextManager[Path]:
    """Works like `atomic`, but never overwrites. Of concurrent writers, exactly one succeeds."""
    check_new_path(path)
    return atomic(path, _own_suffix(), _place_if_free)


def _place_if_free(partial: Path, path: Path) -> None:
    try:
        try:
            os.link(partial, path)
        except OSError:  # The name is taken, or the file system has no links.
            path.touch(exist_ok=False)
            partial.replace(path)
    except FileExistsError:
        raise _taken(path) from None


def _own_suffix() -> str:
    return f".{secrets.token_hex(4)}{PARTIAL}"


def _taken(path: Path) -> ValueError:
    return ValueError(f"{path} exists, and is never overwritten; name a new file")


def check_new_path(path: Path) -> None:
    """Refuse a place that is taken or cannot be written to, before any output is written."""
    if path.exists():
        raise _taken(path)
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write {path}: {nearest.name} is a file, not a folder")


def write_text(path: Path, text: str) -> None:
    """Several processes may write one path at once, as the ranks of a job do."""
    with atomic(path, _own_suffix()) as partial:
        partial.write_text(text, encoding="utf-8")
