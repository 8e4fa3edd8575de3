"""The little that differs between the engines that count: naming columns, and fetching counts."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np

from fairsel_fast.tables.formats.base import database_errors
from fairsel_fast.tables.formats.frame import Frame, Source, as_source
from fairsel_fast.tables.header import ColumnNames
from fairsel_fast.tables.table import Table
from fairsel_fast.tables.tallies.lines import ONE_COLUMN, Untallied, saved_tallies

Progress: TypeAlias = Callable[[float], None]  # It is given the share that is done.
ROW = "row"


class Engine:
    """A lazy frame of PySpark, DuckDB or polars. Queries know its columns by position alone."""

    path = Frame.path
    has_rows = False  # Whether `frame` can number the rows.

    def __init__(self, native: Any) -> None:
        frame = nw.from_native(native).lazy()
        schema = frame.collect_schema()
        self._names = schema.names()
        self.header = ColumnNames(self._names)
        safe = [f"c{place}" for place in range(len(self._names))]
        if frame.implementation.is_duckdb():
            cells = (_hidden(f"#{at}", kind) for at, kind in enumerate(schema.dtypes(), 1))
            native = native.project(", ".join(map("{} AS {}".format, cells, safe)))
        elif frame.implementation.is_polars():
            native = native.lazy().rename(dict(zip(self._names, safe, strict=True)))
        else:
            native = native.toDF(*safe)
        self._frame: nw.LazyFrame[Any] = nw.from_native(native)

    def cell(self, column: str) -> str:
        if len(places := self.header.places(column)) > 1:
            raise ValueError(f"{self.path} has {len(places)} columns named {column!r}")
        if not places:
            raise self.header.absent(self.path, column)
        return f"c{places[0]}"

    def frame(
        self, columns: Sequence[str], numbers: Sequence[str], rows: bool
    ) -> nw.LazyFrame[Any]:
        """Has each of `columns` under its `cell` name, and with `rows` a column ROW.

        `numbers` lists those that are read as numbers, with the score first.
        """
        return self._frame

    def number(self, column: str, schema: nw.Schema) -> tuple[str, str | None]:
        """Names a column's numbers in `frame`, and its cells that are none if it may have any."""
        if not _is_number(kind := schema[self.cell(column)]):
            raise ValueError(
                f"{self.path}: column {column!r} holds {kind}; cast it to a number, since each "
                "engine reads text in its own way"
            )
        return self.cell(column), None

    def fetch(self, counts: nw.LazyFrame[Any], progress: Progress | None) -> dict[str, Any]:
        """Runs the query, and returns an array for each column. No other step moves data."""
        native = counts.to_native()
        if counts.implementation.is_duckdb():
            return dict(native.fetchnumpy())
        if counts.implementation.is_polars():
            rows = native.collect(engine="streaming").rows()
        else:
            rows = native.collect()
        names = counts.collect_schema().names()
        return dict(zip(names, np.array(rows, object).reshape(-1, len(names)).T, strict=True))


class FileEngine(Engine):
    """A file or a frame in memory, which the usual reader hands to DuckDB."""

    has_rows = True

    def __init__(self, source: Source, hints: Sequence[str]) -> None:
        if isinstance(source, Path) and saved_tallies(source):
            raise ValueError(f"{source} is a tally, not rows; open it with Tally.load, and add it")
        self.table = Table(source, [], optional=hints, may_spill=True)
        self.path, self.header = self.table.path, self.table.header

    def cell(self, column: str) -> str:
        return self.table.cell(column)

    def frame(
        self, columns: Sequence[str], numbers: Sequence[str], rows: bool
    ) -> nw.LazyFrame[Any]:
        table = self.table
        table.want(columns)
        schema = nw.from_native(table.db.sql("FROM cells")).collect_schema()
        # The grid passes NaN on whichever way a comparison goes, so the score need not be hidden.
        names = list(map(table.cell, columns))
        is_score = {x: x == table.cell(numbers[0]) and names.count(x) == 1 for x in names}
        cells = [x if is_score[x] else f"{_hidden(x, schema[x])} AS {x}" for x in is_score]
        parsed = {table.cell(x): x for x in numbers if not _is_number(schema[table.cell(x)])}
        if parsed and table.written(numbers[0], 0).startswith("["):
            raise Untallied(ONE_COLUMN.format("score"))
        cells += [f"{table.number_sql(x)} AS {cell}_number" for cell, x in parsed.items()]
        cells += [f"row_number() OVER () - 1 AS {ROW}"] * rows
        words = "".join(f", if({x}_number IS NULL, {x}::VARCHAR, NULL) AS {x}_word" for x in parsed)
        # Parquet's statistics spare the checks of whole numbers, and the floats are hidden.
        table.db.execute("SET disabled_optimizers = 'in_clause'")
        query = f"SELECT *{words} FROM (SELECT {', '.join(cells)} FROM cells)"
        frame: nw.LazyFrame[Any] = nw.from_native(table.db.sql(query))
        return frame

    def number(self, column: str, schema: nw.Schema) -> tuple[str, str | None]:
        cell = self.cell(column)
        return (f"{cell}_number", f"{cell}_word") if f"{cell}_word" in schema else (cell, None)

    def fetch(self, counts: nw.LazyFrame[Any], progress: Progress | None) -> dict[str, Any]:
        db = self.table.db
        # Counts spill too, but many sums for each line need more room than the cells did.
        [(threads,)] = db.execute("SELECT current_setting('threads')").fetchall()
        db.execute(f"SET memory_limit = '{(threads + 1) * (128 + 4 * len(counts.columns))}MB'")
        with database_errors(db, f"cannot read {self.path}"), _watching(db, progress):
            return super().fetch(counts, progress)


def engine_for(table: Any, hints: Sequence[str]) -> Engine:
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame | nw.DataFrame):
        kind = frame.implementation
        if kind.is_duckdb() or kind.is_polars() or kind.is_spark_like():
            return Engine(table)
    return FileEngine(as_source(table), hints)


def _hidden(cell: str, kind: Any) -> str:
    """Hides a float from DuckDB's optimizer, without changing it.

    The optimizer answers `isnan` and comparisons from Parquet's statistics, which may omit NaN.
    """
    return f"nextafter({cell}, {cell})" if kind.is_float() else cell


def _is_number(kind: Any) -> bool:
    return bool(kind.is_numeric() or kind == nw.Boolean)


@contextmanager
def _watching(db: Any, progress: Progress | None) -> Iterator[None]:
    if progress is None:
        yield
        return
    db.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    is_done = threading.Event()

    def watch() -> None:
        while not is_done.wait(0.2):
            progress(max(db.query_progress(), 0) / 100)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()
