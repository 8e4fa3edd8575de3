"""Copying a user's table to a new file, with columns added."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.files import FORMULA_STARTS, SIGNED_NUMBER, atomic, content_suffix, inert
from fairsel_fast.data.header import name_key
from fairsel_fast.data.table import Table

log = logging.getLogger(__name__)

_UNWRITTEN = {".json", ".jsonl", ".ndjson", ".npz", ".npy", ".xlsx", ".xls", ".ods", ".feather"}
_UNPACKED = {".bz2", ".xz", ".zip", ".zst"}


def check_new_file(out: Path) -> None:
    """Refuse a name that `write_with_columns` would, before any long work."""
    if out.exists():
        raise ValueError(f"{out} exists, and is never overwritten; name a new file")
    packed = out.suffix.lower() == ".gz"
    unwritten = _UNWRITTEN | {".parquet"} if packed else _UNWRITTEN
    if content_suffix(out) in unwritten or out.suffix.lower() in _UNPACKED:
        raise ValueError(f"name a .csv, .tsv, .csv.gz or .parquet file, not {out.name}")


def write_with_columns(table: Table, out: Path, columns: Mapping[str, Any]) -> list[str]:
    """Write every row and column of `table` to the new file `out`, and then `columns`.

    Those are lists, arrays or CPU tensors of numbers, booleans or text, just as they are: this
    function makes text safe for a spreadsheet. NaN and None become empty cells. Returns their
    titles, which have `new_` in front where the table has the name already.
    """
    import duckdb

    check_new_file(out)
    cells = table.every_cell()
    added = {f"added{index}": _vector(values) for index, values in enumerate(columns.values())}
    rows = len(table)
    for title, values in zip(columns, added.values(), strict=True):
        if values.shape != (rows,):
            raise ValueError(f"{title!r} has shape {list(values.shape)}; expected [{rows}]")
    titles = list(table.names)
    for title in columns:
        titles.append(_unused(title, titles))

    db = table.db
    db.register("added", added)
    db.execute("CREATE OR REPLACE VIEW whole AS FROM cells POSITIONAL JOIN added")
    types = {name: kind for name, kind, *_ in db.execute("DESCRIBE whole").fetchall()}
    types = {name: types[name] for name in (*cells, *added)}
    is_parquet = content_suffix(out) == ".parquet"
    query, parameters = _parquet(types, titles) if is_parquet else _delimited(types, titles, out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic(out) as partial:
        try:
            db.execute(query, {**parameters, "path": str(partial.absolute())})
        except duckdb.Error as error:
            raise ValueError(f"cannot write {out}: {str(error).splitlines()[0]}") from error
    return titles[len(cells) :]


def _vector(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind == "f":
        return np.ascontiguousarray(array, np.float64)
    if array.dtype.kind in "biu":
        return np.ascontiguousarray(array)
    return np.array([None if value is None else str(value) for value in array.tolist()], object)


def _unused(title: str, names: Sequence[str]) -> str:
    free = title
    while name_key(free) in map(name_key, names):
        free = f"new_{free}"
    if free != title:
        log.info("The file has a column %r already, so the new one is %r.", title, free)
    return free


def _delimited(
    types: Mapping[str, str], titles: list[str], out: Path
) -> tuple[str, dict[str, Any]]:
    # The header is a row like the others, so that names are bound, and may repeat or be empty.
    header = ", ".join(f"nullif($titles[{index + 1}], '')" for index in range(len(titles)))
    separator = "\t" if content_suffix(out) == ".tsv" else ","
    packing = "gzip" if out.suffix.lower() == ".gz" else "none"
    query = f"""COPY (SELECT {header} UNION ALL
                      SELECT {", ".join(map(_inert_text, types, types.values()))} FROM whole)
                TO $path (FORMAT csv, HEADER false, DELIMITER '{separator}',
                          COMPRESSION {packing}, USE_TMP_FILE false)"""
    return query, {"titles": list(map(inert, titles))}


def _inert_text(cell: str, kind: str) -> str:
    """What `inert` does, for a whole column."""
    if kind in ("FLOAT", "DOUBLE"):  # The short text of a float32 would read back as another value.
        return f"{cell}::DOUBLE::VARCHAR"
    text = f"{cell}::VARCHAR"
    starts = ", ".join(str(ord(start)) for start in FORMULA_STARTS)
    runs = f"unicode({text}) IN ({starts}) AND NOT regexp_full_match({text}, '{SIGNED_NUMBER}')"
    return f"CASE WHEN {runs} THEN '''' || {text} ELSE nullif({text}, '') END"


def _parquet(types: Mapping[str, str], titles: list[str]) -> tuple[str, dict[str, Any]]:
    if len({title.lower() for title in titles}) < len(titles) or not all(titles):
        raise ValueError("Parquet needs a name of its own for each column; write a .csv file")
    # The one place where a user's text is part of a query, since a column's name cannot be bound.
    quoted = ('"' + title.replace('"', '""') + '"' for title in titles)
    named = ", ".join(f"whole.{cell} AS {name}" for cell, name in zip(types, quoted, strict=True))
    return f"COPY (SELECT {named} FROM whole) TO $path (FORMAT parquet, USE_TMP_FILE false)", {}
