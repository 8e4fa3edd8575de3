"""Data frames in memory, read as files are, so that a cell means the same in either."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.values import declared_order, is_missing
from fairsel_fast.tables.formats.base import Database, TableFile, query_name
from fairsel_fast.tables.header import name_key


class Frame(TableFile):
    """A pandas or polars frame, or a dict of columns. The columns are copied as they are needed."""

    # Errors name a table by its path, and relative paths in its cells start at that path's parent.
    path = Path("the data frame")

    def __init__(self, table: Any, wanted: Collection[str] = (), path: Path = path) -> None:
        self.path = path
        if not (isinstance(table, Mapping) or hasattr(table, "columns")):
            raise TypeError(
                f"expected a data frame, a dict of columns or a path, not {type(table)}"
            )
        keys, needed = list(getattr(table, "columns", table)), set(map(name_key, wanted))
        if needed and needed <= {name_key(str(key)) for key in keys}:
            keys = [key for key in keys if name_key(str(key)) in needed]
        self._table, self._keys, self.names = table, keys, list(map(str, keys))
        if len(set(self.names)) < len(keys):
            raise ValueError(f"{self} needs a name of its own for each column")
        shapes = {np.shape(table[key]) for key in keys}
        if len(shapes) != 1 or len(shapes.pop()) != 1:
            raise ValueError(f"{self} needs columns of one length, with one value in each cell")

    def __str__(self) -> str:
        return str(self.path)

    def load(self, db: Database, columns: Sequence[int]) -> None:
        db.register("frame", {query_name(x): _cells(self._table[self._keys[x]]) for x in columns})
        # DuckDB would otherwise convert Python's strings again for every query.
        db.execute("CREATE OR REPLACE TABLE file AS FROM frame")
        db.unregister("frame")

    def declared_order(self, column: int) -> list[str]:
        return list(map(str, declared_order(self._table[self._keys[column]])))

    def locate(self, row: int) -> str:
        return f"row {row + 1}"


Source: TypeAlias = Path | Frame


def as_source(table: Any, wanted: Collection[str] = ()) -> Source:
    """Prepares a path or frame for `Table`. A frame with all `wanted` columns hides the rest."""
    return Path(table) if isinstance(table, Path | str) else Frame(table, wanted)


def frame_like(table: Any, columns: Mapping[str, Any]) -> Any:
    """Puts the columns in a frame of `table`'s library, under its index, or else in a dict."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    library = type(table).__module__.split(".")[0]
    if library == "pandas":
        return type(table)(arrays, index=table.index)
    if library == "polars":
        return type(table)({k: x.tolist() if x.dtype == object else x for k, x in arrays.items()})
    return arrays


def _cells(column: Any) -> NDArray[Any]:
    values = np.asarray(column)
    if values.ndim != 1:  # A polars column of arrays reports the shape of a vector.
        raise ValueError(f"{Frame.path} needs one value in each cell")
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values)
    values = np.asarray(column if isinstance(column, list) else values, object)  # NaN stays NaN.
    return np.array([None if is_missing(value) else str(value) for value in values], object)
