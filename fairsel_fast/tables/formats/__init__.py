"""The one place that turns a path into rows. Each format has a file here, and none needs torch."""

import glob
from collections.abc import Sequence
from pathlib import Path

from fairsel_fast.tables.files import JSON_SUFFIXES, content_suffix, first_bytes, inner_suffix
from fairsel_fast.tables.formats.base import Database, TableFile, check_same_columns
from fairsel_fast.tables.formats.delimited import Delimited
from fairsel_fast.tables.formats.frame import Frame, Source
from fairsel_fast.tables.formats.json_lines import JsonLines
from fairsel_fast.tables.formats.npz import Npz
from fairsel_fast.tables.formats.parquet import Parquet, is_parquet
from fairsel_fast.tables.formats.text_parts import TextParts
from fairsel_fast.tables.parts import find_parts

_CONVERT = "save it as CSV or Parquet"
# Each format that is not read has its suffixes, its first bytes, and a description with the way on.
_UNREAD: list[tuple[str, tuple[bytes, ...], str]] = [
    (".xlsx .xlsm .ods", (b"\xd0\xcf\x11\xe0",), "a spreadsheet; save the sheet as CSV"),
    (".pkl .pickle .pt .pth", (b"\x80\x04", b"\x80\x05"), "a pickle, which could run code"),
    (".feather .arrow", (b"ARROW1",), "an Arrow file; save it as Parquet"),
    (".npy", (b"\x93NUMPY",), "one unnamed array; save named columns with numpy.savez"),
    (".dta", (b"<stata_dta>",), f"a Stata file; {_CONVERT}, as with pandas.read_stata"),
    (".sav .zsav .por", (b"$FL2", b"$FL3"), f"an SPSS file; {_CONVERT}, as with pandas.read_spss"),
    (".sas7bdat .xpt", (b"HEADER RECORD*",), f"a SAS file; {_CONVERT}, as with pandas.read_sas"),
    (".rds .rda .rdata", (), "an R data file; save it with write.csv"),
    (".h5 .hdf5", (b"\x89HDF",), f"an HDF5 file; {_CONVERT}"),
    (".orc .avro", (b"Obj\x01",), f"an ORC or Avro file; {_CONVERT}"),
    (".sqlite .duckdb", (b"SQLite format 3",), f"a database; select a table, and {_CONVERT}"),
    (".zst .7z .tar .tgz", (b"\x28\xb5\x2f\xfd",), "packed; unpack it, or use gzip"),
    ("", (b"PK\x03\x04",), "a zip archive; unpack it, and name the file that holds the rows"),
    ("", (b"\x1f\x8b",), "packed with gzip; add .gz to its name"),
    ("", (b"PAR1",), "packed Parquet; unpack it"),
]


def is_table(path: Path) -> bool:
    """Whether `path` is a file, or a folder or a pattern with the parts of a table."""
    return bool(find_parts(path))


def open_table_file(
    db: Database, path: Source, wanted: Sequence[str], keep_empty: bool = False
) -> TableFile:
    """Finds the table's columns, without loading its rows. `wanted` names some that it should have.

    With `db` from `connect`, `open_table_file(db, path, wanted).load(db, columns)` makes the
    relation `file`.
    """
    if isinstance(path, Frame):
        return path
    if not (parts := find_parts(path)):
        if path.exists():
            raise ValueError(f"{path} is not a file, or a folder with Parquet, CSV or JSON files")
        is_pattern = glob.escape(str(path)) != str(path)
        raise ValueError(f"no file matches {path}" if is_pattern else f"{path} does not exist")
    check_same_columns({part.path: list(part.partitions) for part in parts})
    if any(is_parquet(part.path) for part in parts):
        return Parquet(db, parts)
    if len(parts) == 1 and content_suffix(parts[0].path) == ".npz":
        return Npz(parts[0].path, wanted)
    if path.is_file():
        return _open_text(db, path, wanted, keep_empty)
    # Spark writes an empty file for a task that had no rows.
    parts = [part for part in parts if first_bytes(part.path)] or parts
    return TextParts(parts, [_open_text(db, part.path, wanted, keep_empty) for part in parts])


def _open_text(db: Database, path: Path, wanted: Sequence[str], keep_empty: bool) -> TableFile:
    suffix, start = inner_suffix(path), first_bytes(path)
    if suffix == ".npz":
        raise ValueError(f"cannot read {path} as a part; join the NPZ files' arrays into one file")
    by_suffix = [what for suffixes, _, what in _UNREAD if suffix in suffixes.split()]
    if known := by_suffix or [what for _, starts, what in _UNREAD if start.startswith(starts)]:
        raise ValueError(f"cannot read {path}: it is {known[0]}")
    if suffix in JSON_SUFFIXES or start.startswith(b'{"'):
        return JsonLines(db, path, wanted)
    return Delimited(path, wanted, keep_empty)
