"""Parquet: one file, or the parts that a pattern or a folder holds."""

import glob
from collections.abc import Sequence
from pathlib import Path

from fairsel_fast.tables.formats.base import Database, escaped_path, query_names
from fairsel_fast.tables.header import natural_order


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def parquet_parts(path: Path) -> list[Path]:
    """The files of a folder or a pattern, with `part-2` before `part-10`."""
    candidates = path.rglob("*.parquet") if path.is_dir() else glob.glob(str(path), recursive=True)
    # Spark and its like keep their own records and unfinished parts under such names.
    root = len(path.parts) - (not path.is_dir())
    parts = [
        part
        for part in map(Path, candidates)
        if part.is_file() and not any(name.startswith(("_", ".")) for name in part.parts[root:])
    ]
    return sorted(parts, key=natural_order)


class Parquet:
    def __init__(self, db: Database, path: Path, parts: Sequence[Path]) -> None:
        if not parts:
            if path.exists():
                raise ValueError(f"{path} is not a file, or a folder with .parquet files")
            is_pattern = glob.escape(str(path)) != str(path)
            raise ValueError(f"no file matches {path}" if is_pattern else f"{path} does not exist")
        self._db, self._parts = db, parts
        for part in parts:
            if not is_parquet(part):
                raise ValueError(f"{part} is not Parquet, the only format that is read in parts")
        self.names = _names(db, parts[0])
        for part in parts[1:]:
            if odd := set(self.names).symmetric_difference(_names(db, part)):
                raise ValueError(f"only one of {parts[0]} and {part} has the column {min(odd)!r}")

    def load(self, db: Database, columns: Sequence[int]) -> None:
        # A view is used, as decoding a column again is cheaper than a copy. Parts match by name, or
        # later parts would be cast to the first one's types, and their fractions rounded.
        db.execute("SET VARIABLE parts = $parts", {"parts": list(map(escaped_path, self._parts))})
        db.execute(
            f"""CREATE OR REPLACE VIEW file AS SELECT {query_names(columns)}
                FROM read_parquet(getvariable('parts'), hive_partitioning = false,
                                  union_by_name = {len(self._parts) > 1})
                AS parts({query_names(range(len(self.names)))})"""
        )

    def locate(self, row: int) -> str:
        if len(self._parts) == 1:
            return f"row {row + 1}"
        for part in self._parts:
            query = "SELECT num_rows FROM parquet_file_metadata($path)"
            [(rows,)] = self._db.execute(query, {"path": escaped_path(part)}).fetchall()
            if row < rows:
                break
            row -= rows
        return f"row {row + 1} of {part}"


def _names(db: Database, path: Path) -> list[str]:
    """From the file's own schema, since DuckDB would rename `p` beside `P` to `p_1`."""
    query = "SELECT name, coalesce(num_children, 0) FROM parquet_schema($path)"
    _root, *fields = db.execute(query, {"path": escaped_path(path)}).fetchall()
    names, nested = [], 0
    for name, children in fields:  # Depth first: a list or struct is followed by its parts.
        if nested == 0:
            names.append(name)
        nested = max(nested - 1, 0) + children
    return names
