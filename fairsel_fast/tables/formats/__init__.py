"""The formats of users' tables, one to a file."""

from collections.abc import Sequence
from pathlib import Path

from fairsel_fast.tables.files import content_suffix
from fairsel_fast.tables.formats.base import Database, TableFile
from fairsel_fast.tables.formats.delimited import Delimited
from fairsel_fast.tables.formats.frame import Frame, Source
from fairsel_fast.tables.formats.json_lines import JsonLines
from fairsel_fast.tables.formats.npz import Npz
from fairsel_fast.tables.formats.parquet import Parquet, is_parquet, parquet_parts

_UNREAD = {
    **dict.fromkeys((".xlsx", ".xlsm", ".ods"), "a spreadsheet; save the sheet as CSV (UTF-8)"),
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth"), "a pickle, which could run code"),
    **dict.fromkeys((".feather", ".arrow"), "an Arrow file; save it as Parquet"),
    **dict.fromkeys((".zst", ".7z", ".tar", ".tgz"), "packed; unpack it, or use gzip"),
    ".npy": "one unnamed array; save named columns with numpy.savez",
}


def is_table(path: Path) -> bool:
    """Whether `path` is a file, or a folder or a pattern with Parquet files."""
    return path.is_file() or bool(parquet_parts(path))


def open_table_file(
    db: Database, path: Source, wanted: Sequence[str], keep_empty: bool
) -> TableFile:
    """The file's columns, with no row read yet. `wanted` names some that it should have."""
    if isinstance(path, Frame):
        return path
    if not path.is_file():
        return Parquet(db, path, parquet_parts(path))
    if is_parquet(path):
        return Parquet(db, path, [path])
    suffix = content_suffix(path)
    if suffix in _UNREAD:
        raise ValueError(f"cannot read {path}: it is {_UNREAD[suffix]}")
    if suffix == ".npz":
        return Npz(path, wanted)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return JsonLines(db, path)
    return Delimited(path, wanted, keep_empty)
