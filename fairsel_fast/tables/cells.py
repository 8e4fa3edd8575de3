"""A user's table inside DuckDB: which cells are loaded, and where in the file each one is.

No text of the user's enters a query. Paths are bound as parameters, and columns go by position.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.tables.formats import open_table_file
from fairsel_fast.tables.formats.base import Database, query_name, query_names
from fairsel_fast.tables.header import column_index, name_key

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # A Parquet column's stated maximum ignores NaN, which would then pass `x <= 1` unread.
    "disabled_optimizers": "statistics_propagation",
}
_FETCHED_ROWS = 16384


class Cells:
    """The columns of one file, in file order. Only wholly blank CSV rows are left out.

    The file must have `columns`. The `optional` ones are read along with them if it has them, as
    are all with `every_column`; any other costs another pass over the file when it is first used.
    `keep_empty` keeps a row that has all its cells, each empty.

    Queries find the rows in the view `cells`, with each column under its `cell` name. The view is
    always in file order: after `take`, results are reordered, which costs far less than the cells.
    """

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        *,
        optional: Sequence[str] = (),
        every_column: bool = False,
        keep_empty: bool = False,
    ) -> None:
        import duckdb  # Here, so that the bundled data sets train without it.

        self.path = path
        self._db = duckdb.connect(config=_SETTINGS | {"threads": torch.get_num_threads()})
        self._db.execute("SET enable_progress_bar = false")
        with self._reading():
            self._file = open_table_file(self._db, path, [*columns, *optional], keep_empty)
        self.names = self._file.names
        self._wanted = {self._index(name) for name in (*columns, *filter(self.has, optional))}
        if every_column:
            self._wanted.update(range(len(self.names)))
        self._loaded: set[int] = set()
        self._file_rows: int | None = None
        self._taken: NDArray[np.intp] | None = None  # The rows in use, as rows of the file,
        self._order: NDArray[np.intp] | None = None  # and as rows of the view.
        if columns or every_column:
            self._load()

    def __len__(self) -> int:
        self._load()
        return (self._file_rows or 0) if self._taken is None else len(self._taken)

    def close(self) -> None:
        """Free the cells, which for a large file take gigabytes."""
        self._db.close()

    def want(self, columns: Sequence[str]) -> None:
        """Read these columns too, in one pass, by the time that any is used."""
        self._wanted.update(map(self._index, columns))

    def take(self, rows: NDArray[np.intp]) -> None:
        """Keep only these rows, in this order. Errors still point into the file."""
        self._taken = rows if self._taken is None else self._taken[rows]
        if self._loaded:
            self._update_view()

    @property
    def is_whole(self) -> bool:
        """Whether it has the file's rows, in the file's order."""
        return self._taken is None

    def has(self, column: str) -> bool:
        return name_key(column) in map(name_key, self.names)

    def spelling(self, column: str) -> str:
        """The column's name as the file writes it."""
        return self.names[column_index(self.path, self.names, column)]

    def cell_error(self, column: str, row: int, expected: str) -> ValueError:
        """An error that shows a cell as it is written, and where to find it."""
        text = self.written(column, row)
        found = f"holds {text[:60]!r}" if text else "is empty"
        return ValueError(
            f"{self.path}, {self.locate(row)}: column {column!r} {found}; expected {expected}"
        )

    def written(self, column: str, row: int) -> str:
        text = self.text(column)
        self._load()
        place = int(row if self._order is None else self._order[row])
        return str(self._one(f"SELECT {text} FROM cells LIMIT 1 OFFSET {place}"))

    def locate(self, row: int) -> str:
        return self._file.locate(int(row if self._taken is None else self._taken[row]))

    def cell(self, column: str) -> str:
        """The name that a column has in queries."""
        self.want([column])
        return query_name(self._index(column))

    def every_cell(self) -> list[str]:
        self._wanted.update(range(len(self.names)))
        return [query_name(index) for index in range(len(self.names))]

    def text(self, column: str) -> str:
        """The expression for a column's trimmed text."""
        return f"coalesce(trim({self.cell(column)}::VARCHAR), '')"

    def types(self) -> dict[str, str]:
        """DuckDB's type for each `cell` name in use."""
        return {name: kind for name, kind, *_ in self.execute("DESCRIBE cells").fetchall()}

    def array(self, expression: str) -> Any:
        return self.arrays([expression])[0]

    def arrays(self, expressions: Sequence[str]) -> list[Any]:
        """One array for each expression, masked where it is null."""
        selected = ", ".join(f"{each} AS value{index}" for index, each in enumerate(expressions))
        with self._reading():
            found = self.execute(f"SELECT {selected} FROM cells").fetchnumpy().values()
        return list(map(self._in_order, found))

    def execute(self, query: str, **parameters: object) -> Database:
        self._load()
        with self._reading():
            return self._db.execute(query, parameters)

    @property
    def db(self) -> Database:
        """The connection, with the columns in use loaded."""
        self._load()
        return self._db

    def _in_order(self, rows: Any) -> Any:
        return rows if self._order is None else rows[self._order]

    def _load(self) -> None:
        columns = sorted(self._wanted or range(len(self.names)))
        if not self._loaded.issuperset(columns):
            with self._reading():
                self._file.load(self._db, columns)
                self._check_length()
            self._loaded = set(columns)
            self._update_view()

    def _check_length(self) -> None:
        [(rows,)] = self._db.execute("SELECT count(*) FROM file").fetchall()
        if rows == 0:
            raise ValueError(f"{self.path} has a header but no rows")
        if self._file_rows not in (None, rows):
            raise ValueError(f"{self.path} changed while it was being read")
        self._file_rows = rows

    def _update_view(self) -> None:
        used = np.full(self._file_rows or 0, self._taken is None)
        if self._taken is not None:
            used[self._taken] = True
            self._order = np.cumsum(used)[self._taken] - 1
        shown = "file"
        if not used.all():
            self._db.register("uses", {"used": used})
            shown = "file POSITIONAL JOIN uses WHERE used"
        columns = query_names(sorted(self._loaded))
        self._db.execute(f"CREATE OR REPLACE VIEW cells AS SELECT {columns} FROM {shown}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            raise ValueError(f"cannot read {self.path}: {str(error).splitlines()[0]}") from error

    def _index(self, column: str) -> int:
        return column_index(self.path, self.names, column)

    def _fetch(self, expressions: str) -> Iterator[tuple[str, ...]]:
        # In pieces, or two million comments would be held once more while they are converted.
        result = self.execute(f"SELECT {expressions} FROM cells")
        with self._reading():
            if self._order is not None:
                yield from map(result.fetchall().__getitem__, self._order.tolist())
            while rows := result.fetchmany(_FETCHED_ROWS):
                yield from rows

    def _one(self, query: str) -> Any:
        with self._reading():
            return self.execute(query).fetchall()[0][0]
