"""Data frames, read as files are, so that a cell means the same in either."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.inputs.columns import is_missing
from fairsel_fast.tables.header import name_key

NAME = "the data frame"


@contextmanager
def as_file(table: Any, wanted: Collection[str] = ()) -> Iterator[Path]:
    """A path as it is, or a pandas or polars frame or a dict of columns as a passing Parquet file.

    If the frame has all the `wanted` columns, the file has only those.
    """
    if isinstance(table, Path | str):
        yield Path(table)
        return
    if not (isinstance(table, Mapping) or hasattr(table, "columns")):
        raise TypeError(f"expected a data frame, a dict of columns or a path, not {type(table)}")
    import duckdb

    names, keys = list(getattr(table, "columns", table)), set(map(name_key, wanted))
    if keys and keys <= {name_key(str(name)) for name in names}:
        names = [name for name in names if name_key(str(name)) in keys]
    if len({str(name).lower() for name in names}) < len(names):
        raise ValueError(f"{NAME} needs a name of its own for each column")
    columns = {f"c{index}": _cells(table[name]) for index, name in enumerate(names)}
    if len({cells.shape for cells in columns.values()}) != 1 or columns["c0"].ndim != 1:
        raise ValueError(f"{NAME} needs columns of one length, with one value in each cell")
    with TemporaryDirectory() as folder:
        path = Path(folder, "frame.parquet")
        with duckdb.connect() as db:
            db.register("frame", columns)
            cells = zip(map(duckdb.ColumnExpression, columns), names, strict=True)
            db.view("frame").select(*(x.alias(str(n)) for x, n in cells)).write_parquet(str(path))
        try:
            yield path
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), NAME)) from None


def frame_like(table: Any, columns: Mapping[str, Any]) -> Any:
    """The columns in a frame of `table`'s library, under its index; or else in a dict."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    library = type(table).__module__.split(".")[0]
    if library == "pandas":
        return type(table)(arrays, index=table.index)
    if library == "polars":
        return type(table)({k: x.tolist() if x.dtype == object else x for k, x in arrays.items()})
    return arrays


def _cells(column: Any) -> NDArray[Any]:
    values = np.asarray(column)
    if values.dtype.kind in "biuf" or values.ndim != 1:
        return np.ascontiguousarray(values)
    values = np.asarray(column if isinstance(column, list) else values, object)  # NaN stays NaN.
    return np.array([None if is_missing(value) else str(value) for value in values], object)
