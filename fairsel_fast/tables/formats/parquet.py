"""Parquet: one file, or the parts that a pattern or a folder holds."""

from collections.abc import Sequence
from pathlib import Path

from fairsel_fast.tables.formats.base import (
    Database,
    TableFile,
    check_same_columns,
    escaped_path,
    query_name,
    sql_list,
)
from fairsel_fast.tables.parts import NULL_PARTITIONS, Part, partitions_in


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


class Parquet(TableFile):
    def __init__(self, db: Database, parts: Sequence[Part]) -> None:
        self._db, self._parts = db, [part.path for part in parts]
        for part in self._parts:
            if not is_parquet(part):
                raise ValueError(f"{part} is not Parquet, as the other parts are")
        names = {part: _names(db, part) for part in self._parts}
        check_same_columns(names)
        self._stored = names[self._parts[0]]
        self._keys = [key for key in parts[0].partitions if key not in self._stored]
        self.names = [*self._stored, *self._keys]
        # DuckDB takes partitions from the whole path, and lets them replace a file's own columns.
        folders = self._parts[0].absolute().parts[:-1]
        stored = set(map(str.lower, self._stored))
        for key in partitions_in(folders) if self._keys else ():
            is_above = key not in parts[0].partitions and key.lower() in stored
            if is_above or (key in self._keys and key.lower() in stored):
                raise ValueError(
                    f"{self._parts[0]} has a column {key!r}, and lies in a folder that gives it "
                    "another value; rename that folder"
                )

    def load(self, db: Database, columns: Sequence[int]) -> None:
        # A view is used, as decoding a column again is cheaper than a copy. Parts match by name, or
        # later parts would be cast to the first one's types, and their fractions rounded.
        db.execute("SET VARIABLE parts = $parts", {"parts": list(map(escaped_path, self._parts))})
        cells = list(map(query_name, range(len(self.names))))
        stored = [f'"={place}"' for place in range(len(self._stored))]  # No key has such a name.
        found = [f"{name} AS {cell}" for name, cell in zip(stored, cells, strict=False)]
        for place, key in enumerate(self._keys, len(self._stored)):
            db.execute(f"SET VARIABLE key{place} = $key", {"key": key})
            cell = cells[place]
            found.append(f"COLUMNS(lambda name: name = getvariable('key{place}')) AS {cell}")
            cells[place] = f"if({cell} IN {sql_list(NULL_PARTITIONS)}, NULL, {cell}) AS {cell}"
        # Partitions stay text, so that `01` is not read as 1.
        db.execute(
            f"""CREATE OR REPLACE VIEW file AS SELECT {", ".join(cells[x] for x in columns)} FROM (
                SELECT {", ".join(found)}
                FROM read_parquet(getvariable('parts'), hive_partitioning = {bool(self._keys)},
                                  hive_types_autocast = false,
                                  union_by_name = {len(self._parts) > 1})
                AS parts({", ".join(stored)}))"""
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
