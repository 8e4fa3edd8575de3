"""Writing a file so that a full disk or a crash leaves the earlier one whole."""

import glob
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial"
_LOCK = ".lock"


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
    return _among_writers(path, _place_if_free)


def _place_if_free(partial: Path, path: Path) -> None:
    try:
        try:
            os.link(partial, path)
        except OSError:  # The name is taken, or the file system has no links.
            path.touch(exist_ok=False)
            partial.replace(path)
    except FileExistsError:
        raise _taken(path) from None


@contextmanager
def _among_writers(path: Path, place: Callable[[Path, Path], object]) -> Iterator[Path]:
    """Gives this writer a partial file of its own, and a lock that shows that it is still alive."""
    from filelock import FileLock

    _remove_abandoned(path)
    suffix = f".{secrets.token_hex(4)}{PARTIAL}"
    lock = FileLock(f"{path}{suffix}{_LOCK}")
    try:
        if path.parent.is_dir():  # The lock would otherwise make the folder.
            with suppress(OSError, NotImplementedError):  # Some file systems have no locks.
                lock.acquire()
        with atomic(path, suffix, place) as partial:
            yield partial
    finally:
        lock.release()
        with suppress(OSError):
            os.unlink(lock.lock_file)


def _remove_abandoned(path: Path) -> None:
    """Removes what killed writers of `path` left. A lock ends with its process, however it dies."""
    from filelock import FileLock

    for lock in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}{PARTIAL}{_LOCK}"):
        with suppress(OSError, NotImplementedError):  # A timeout is an OSError too.
            with FileLock(lock, timeout=0):
                lock.with_suffix("").unlink(missing_ok=True)
            lock.unlink()


def _taken(path: Path) -> ValueError:
    return ValueError(f"{path} exists, and is never overwritten; name a new file")


def check_new_path(path: Path) -> None:
    """Refuse a place that is taken or cannot be written to, before any output is written."""
    _remove_abandoned(path)
    if path.exists():
        raise _taken(path)
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write {path}: {nearest.name} is a file, not a folder")


def replacing(path: Path) -> AbstractContextManager[Path]:
    """Works like `atomic`, where several processes may write one path, as the ranks of a job do."""
    return _among_writers(path, Path.replace)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
