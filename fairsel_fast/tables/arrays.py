"""Fetches a query's numbers as NumPy arrays, through Arrow's C stream.

DuckDB's `fetchnumpy` grows its arrays by doubling, and holds the GIL while it fills them. That
takes twice the memory and several times as long, and it stalls a thread that is importing torch.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.formats.base import Database

# Arrow names each type by a letter, which is a capital for an unsigned integer.
_SIGNED = {"c": "int8", "s": "int16", "i": "int32", "l": "int64"}
_DTYPES = _SIGNED | {letter.upper(): f"u{name}" for letter, name in _SIGNED.items()}
_DTYPES |= {"b": "bool", "f": "float32", "g": "float64"}


def fetch_numbers(db: Database, query: str, rows: int) -> list[NDArray[Any]] | None:
    """Returns each numeric or boolean column, masked where it is null.

    It returns None if the query does not give exactly `rows` rows.
    """
    import duckdb
    import nanoarrow

    values: dict[int, NDArray[Any]] = {}
    masks: dict[int, NDArray[np.bool_]] = {}
    end = 0
    try:
        with nanoarrow.c_array_stream(db.sql(query)) as stream:
            for at, field in enumerate(stream.get_schema().children):
                values[at] = np.empty(rows, _DTYPES[field.format])
            for batch in stream:
                start, end = end, end + len(batch)
                if end > rows:
                    return None
                for at, column in enumerate(batch.view().children):
                    values[at][start:end] = _read(column, 1, values[at].dtype)
                    if column.null_count:
                        if at not in masks:
                            masks[at] = np.zeros(rows, np.bool_)
                        masks[at][start:end] = ~_read(column, 0, np.dtype(np.bool_))
    except RuntimeError as error:  # The stream passes on only the text of DuckDB's error.
        raise duckdb.Error(getattr(error, "message", error)) from error
    columns = [np.ma.array(x, mask=masks[at]) if at in masks else x for at, x in values.items()]
    return columns if end == rows else None


def _read(column: Any, buffer: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Arrow packs booleans, and the marks of cells that are not null, into bits."""
    if dtype == np.bool_:
        packed = np.frombuffer(column.buffer(buffer), np.uint8)
        cells = np.unpackbits(packed, bitorder="little").view(np.bool_)
    else:
        cells = np.frombuffer(column.buffer(buffer), dtype)
    return cells[column.offset : column.offset + len(column)]
