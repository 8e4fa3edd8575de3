"""Copying a user's table to a new file, with columns added."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.atomic import check_new_path, new_file
from fairsel_fast.tables.files import content_suffix
from fairsel_fast.tables.formats.base import Database, database_errors
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.spreadsheets import escaped
from fairsel_fast.tables.table import Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

log = logging.getLogger(__name__)

_UNWRITTEN = {".json", ".jsonl", ".ndjson", ".npz", ".npy", ".xlsx", ".xls", ".ods", ".feather"}
_NARROW = 100  # Columns.
_OTHER_PACKINGS = {".bz2", ".xz", ".zip", ".zst"}


def check_new_file(out: Path) -> None:
    """Refuse a name that `write_with_columns` would, before any long work."""
    check_new_path(out)
    packed = out.suffix.lower() == ".gz"
    unwritten = _UNWRITTEN | {".parquet"} if packed else _UNWRITTEN
    if content_suffix(out) in unwritten or out.suffix.lower() in _OTHER_PACKINGS:
        raise ValueError(f"name a .csv, .tsv, .csv.gz or .parquet file, not {out.name}")


def write_with_columns(table: Table, out: Path, columns: Mapping[str, Any]) -> list[str]:
    """Write the rows in use and every column of `table` to the new file `out`, and then `columns`.

    Those are lists, arrays or CPU tensors of numbers, booleans or text, just as they are: this
    function makes text safe for a spreadsheet. NaN and None become empty cells. Returns their
    titles, which have `new_` in front where the table has the name already.
    """
    check_new_file(out)
    if table.taken is not None and (np.diff(table.taken) <= 0).any():
        raise ValueError(f"a copy of {table.path} needs its rows in their order")
    cells = table.every_cell()
    added = {f"added{index}": _vector(values) for index, values in enumerate(columns.values())}
    rows = len(table)
    for title, values in zip(columns, added.values(), strict=True):
        if values.shape != (rows,):
            raise ValueError(f"{title!r} has shape {list(values.shape)}; expected [{rows}]")
    taken = set(map(name_key, table.names))
    titles = [*table.names, *(_unused(title, taken) for title in columns)]

    db = table.db
    out.parent.mkdir(parents=True, exist_ok=True)
    with new_file(out) as partial, database_errors(db, f"cannot write {out}"):
        db.register("added", added)
        db.execute("CREATE OR REPLACE VIEW whole AS FROM cells POSITIONAL JOIN added")
        types = {name: kind for name, kind, *_ in db.execute("DESCRIBE whole").fetchall()}
        types = {name: types[name] for name in (*cells, *added)}
        if content_suffix(out) == ".parquet":
            _named(db, types, titles).write_parquet(str(partial.absolute()))
        else:
            _as_text(db, types, titles).write_csv(
                str(partial.absolute()),
                sep="\t" if content_suffix(out) == ".tsv" else ",",
                header=False,
                compression="gzip" if out.suffix.lower() == ".gz" else "none",
                use_tmp_file=False,
            )
    return titles[len(cells) :]


def _vector(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind == "f":
        return np.ascontiguousarray(array, np.float64)
    if array.dtype.kind in "biu":
        return np.ascontiguousarray(array)
    return np.array([None if value is None else str(value) for value in array.tolist()], object)


def _unused(title: str, taken: set[str]) -> str:
    """`taken` holds the keys of the names so far, and gains this one."""
    free = title
    while name_key(free) in taken:
        free = f"new_{free}"
    taken.add(name_key(free))
    if free != title:
        log.info("The file has a column %r already, so the new one is %r.", title, free)
    return free


def _as_text(db: Database, types: Mapping[str, str], titles: list[str]) -> "DuckDBPyRelation":
    # The header is a row like the others, so that names are bound, and may repeat or be empty.
    db.execute("SET VARIABLE titles = $titles", {"titles": titles})
    # The short text of a float32 would read back as another value.
    texts = [f"{x}::DOUBLE::VARCHAR" if types[x] == "FLOAT" else f"{x}::VARCHAR" for x in types]
    places = range(1, len(titles) + 1)
    if len(titles) <= _NARROW:
        header = (_guarded(f"getvariable('titles')[{place}]") for place in places)
        are_floats = (kind in ("FLOAT", "DOUBLE") for kind in types.values())
        cells = (
            x if is_float else _guarded(x) for x, is_float in zip(texts, are_floats, strict=True)
        )
        return db.sql(f"SELECT {', '.join(header)} UNION ALL SELECT {', '.join(cells)} FROM whole")
    # A guard takes milliseconds to plan. As a list a row needs only one, but is slower to write.
    rows = f"SELECT getvariable('titles') AS row UNION ALL SELECT [{', '.join(texts)}] FROM whole"
    guarded = f"SELECT list_transform(row, lambda cell: {_guarded('cell')}) AS safe FROM ({rows})"
    return db.sql(f"SELECT {', '.join(f'safe[{place}]' for place in places)} FROM ({guarded})")


def _guarded(text: str) -> str:
    return escaped(f"nullif({text}, '')")


def _named(db: Database, types: Mapping[str, str], titles: list[str]) -> "DuckDBPyRelation":
    if len({title.lower() for title in titles}) < len(titles) or not all(titles):
        raise ValueError("Parquet needs a name of its own for each column; write a .csv file")
    # A name cannot be bound. Between quotes, with its own quotes doubled, it is still only a name.
    quoted = (title.replace('"', '""') for title in titles)
    named = ", ".join(f'{cell} AS "{title}"' for cell, title in zip(types, quoted, strict=True))
    return db.sql(f"SELECT {named} FROM whole")
