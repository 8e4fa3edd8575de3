"""A user's table inside DuckDB: which cells are loaded, and where in the file each one is.

No text of the user's enters a query. Paths are bound as parameters, and columns go by position.
"""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.wording import listed
from fairsel_fast.tables.arrays import fetch_numbers
from fairsel_fast.tables.formats import open_table_file
from fairsel_fast.tables.formats.base import (
    Database,
    connect,
    database_errors,
    query_name,
    query_names,
    usual_threads,
)
from fairsel_fast.tables.formats.frame import Frame, Source
from fairsel_fast.tables.header import ColumnNames, numeric_fields

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_FETCHED_ROWS = 16384
# These mark a missing number. Stata, SAS and SPSS write the full stop.
MISSING = ("", ".", "?", "na", "<na>", "n/a", "#n/a", "nan", "null", "none")


class Cells:
    """The columns of one file or data frame, in order. Only wholly blank CSV rows are left out.

    The file must have `columns`. The `optional` ones are read along with them if it has them, as
    are all with `every_column`; any other costs another pass over the file when it is first used.
    `keep_empty` keeps a row that has all its cells, each empty. `doc.level` names the field
    `level` of the objects in column `doc`. With `may_spill`, the cells of a large text file are
    kept in a temporary folder.

    Queries find the rows in the view `cells`, with each column under its `cell` name. The view is
    always in file order: after `take`, results are reordered, which costs far less than the cells.
    """

    def __init__(
        self,
        path: Source,
        columns: Sequence[str],
        *,
        optional: Sequence[str] = (),
        every_column: bool = False,
        keep_empty: bool = False,
        may_spill: bool = False,
        threads: int | None = None,
    ) -> None:
        self.path: Path = path.path if isinstance(path, Frame) else path
        self._db = connect(threads or usual_threads(), may_spill)
        with self._reading():
            self._file = open_table_file(self._db, path, [*columns, *optional], keep_empty)
        self.names = self._file.names
        self.header = ColumnNames(self.names)
        # This is added to the error about a missing cell. With None, no flag is offered.
        self.missing_advice: str | None = ""
        self._fields: dict[str, str | None] = {}  # The `cell` names of nested ones; None if absent.
        self._field_cells: list[str] = []
        self._twins: dict[int, list[int]] = {}  # Columns of one name, until they are compared.
        self._compared: set[int] = set()
        self._types: dict[str, str] | None = None
        self._wanted = set(range(len(self.names)) if every_column else ())
        self._loaded: set[int] = set()
        self._file_rows: int | None = None
        self._taken: NDArray[np.intp] | None = None  # The rows in use have these file positions.
        self._order: NDArray[np.intp] | None = None  # They have these positions in the view.
        self._viewed_rows = 0
        self._kept: dict[str, object] = {}  # These results were read ahead.
        self._keeps = False
        self.want([name for name in optional if name in self.header])
        self.want(columns)
        if columns or every_column:
            self._load()

    def __len__(self) -> int:
        self._load()
        return (self._file_rows or 0) if self._taken is None else len(self._taken)

    def close(self) -> None:
        """Free the cells, which for a large file take gigabytes."""
        self._db.close()

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Each column that is read in this block is kept, until it is asked for a second time."""
        self._keeps = True
        try:
            yield
        finally:
            self._keeps = False

    def use_usual_threads(self) -> None:
        self._db.execute(f"SET threads = {usual_threads()}")

    def want(self, columns: Sequence[str]) -> None:
        """Read these columns too, in one pass, by the time that any is used."""
        # Finding a field reads its column, so the others are asked for first.
        for column in sorted(columns, key=lambda name: name not in self.header):
            self.cell(column)

    def take(self, rows: NDArray[np.intp]) -> None:
        """Keep only these rows, in this order. Errors still point into the file."""
        self.taken = rows if self._taken is None else self._taken[rows]

    @property
    def taken(self) -> NDArray[np.intp] | None:
        """These are the file positions of the rows in use, or None if all are, in order."""
        return self._taken

    @taken.setter
    def taken(self, rows: NDArray[np.intp] | None) -> None:
        changed, self._taken = rows is not self._taken, rows
        if changed and self._loaded:
            self._kept.clear()
            self._update_view()

    @property
    def file_rows(self) -> int:
        self._load()
        return self._file_rows or 0

    def has(self, column: str) -> bool:
        return column in self.header or self._field(column) is not None

    def spelling(self, column: str) -> str:
        """Returns the column's name as the file spells it."""
        return column if self._field(column) else self.names[self._index(column)]

    def declared_order(self, column: str) -> list[str]:
        return [] if self._field(column) else self._file.declared_order(self._index(column))

    def cell_error(self, column: str, row: int, expected: str) -> ValueError:
        """Builds an error that shows a cell as it is written, and where to find it."""
        text = self.written(column, row)
        content = f"holds {text[:60]!r}" if text else "is empty"
        if self.missing_advice and text.lower() in MISSING:
            expected += f". {self.missing_advice}"
        if text.startswith(("{", "[")) and (fields := self._numeric_fields(column, row)):
            expected = f"{expected}. The cell is nested, so name a field: {listed(fields, 4)}"
        return ValueError(
            f"{self.path}, {self.locate(row)}: column {column!r} {content}; expected {expected}"
        )

    def written(self, column: str, row: int) -> str:
        return str(self._at(self.text(column), row))

    def _at(self, expression: str, row: int) -> Any:
        self._load()
        place = int(row if self._order is None else self._order[row])
        query = f"SELECT {expression} FROM cells LIMIT 1 OFFSET {place}"
        with self._reading():
            return self.execute(query).fetchall()[0][0]

    def _numeric_fields(self, column: str, row: int) -> list[str]:
        try:
            return numeric_fields(column, json.loads(self._at(self._json(self.cell(column)), row)))
        except (TypeError, ValueError):  # The text only looks like JSON.
            return []

    def _json(self, cell: str) -> str:
        is_text = self.types()[cell] == "VARCHAR"
        return f"TRY_CAST({cell} AS JSON)" if is_text else f"to_json({cell})"

    def locate(self, row: int) -> str:
        return self._file.locate(int(row if self._taken is None else self._taken[row]))

    def cell(self, column: str) -> str:
        """Returns the name that a column has in queries."""
        if field := self._field(column):
            return field
        index = self._index(column)
        self._wanted.update([index, *self._twins.get(index, ())])
        return query_name(index)

    def every_cell(self) -> list[str]:
        self._wanted.update(range(len(self.names)))
        return [query_name(index) for index in range(len(self.names))]

    def text(self, column: str) -> str:
        """Returns the SQL expression for a column's trimmed text."""
        return f"coalesce(trim({self.cell(column)}::VARCHAR), '')"

    def types(self) -> dict[str, str]:
        """Returns DuckDB's type for each `cell` name in use."""
        self._load()
        if self._types is None:
            described = self.execute("DESCRIBE cells").fetchall()
            self._types = {name: kind for name, kind, *_ in described}
        return self._types

    def array(self, expression: str) -> Any:
        return self.arrays([expression])[0]

    def arrays(self, expressions: Sequence[str]) -> list[Any]:
        """Evaluates each numeric SQL expression to an array, which is masked where it is null."""
        selected = ", ".join(f"{each} AS value{index}" for index, each in enumerate(expressions))

        def read() -> list[Any]:
            return list(map(self._in_order, self._numbers(f"SELECT {selected} FROM cells")))

        return self._kept_or(selected, read)

    def text_array(self, expression: str) -> Any:
        return self._in_order(self._vector(f"SELECT {expression} FROM cells"))

    def _numbers(self, query: str, each: int = 1) -> list[Any]:
        """The query must give `each` rows for every row of `cells`."""
        self._load()
        with self._reading():
            if (columns := fetch_numbers(self._db, query, each * self._viewed_rows)) is None:
                raise ValueError(f"{self.path} changed while it was being read")
        return columns

    def _vector(self, query: str, **parameters: object) -> Any:
        with self._reading():
            [values] = self.execute(query, **parameters).fetchnumpy().values()
        return values

    def _kept_or(self, key: str, read: Callable[[], Result]) -> Result:
        if key in self._kept:
            return cast(Result, self._kept.pop(key))
        if not self._keeps:
            return read()
        self._keeps = False  # What `read` needs on the way is not asked for again.
        self._kept[key] = result = read()
        self._keeps = True
        return result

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
        self._wanted = self._wanted or set(range(len(self.names)))
        if len(self._wanted) > len(self._loaded):
            with self._reading():
                self._file.load(self._db, sorted(self._wanted))
                self._check_length()
            self._loaded = set(self._wanted)
            self._update_view()
        if self._twins:
            self._compare_twins()

    def _compare_twins(self) -> None:
        """A name may repeat, as after a careless merge, if it makes no difference which is read."""
        for index in [index for index in self._twins if index in self._loaded]:
            name, (first, *others) = self.names[index], map(query_name, self._twins.pop(index))
            self._compared.add(index)
            differs = " OR ".join(f"{first}::VARCHAR IS DISTINCT FROM {x}::VARCHAR" for x in others)
            problem = f"{self.path} has {len(others) + 1} columns named {name!r}"
            with self._reading():
                if self._db.execute(f"SELECT 1 FROM file WHERE {differs} LIMIT 1").fetchall():
                    raise ValueError(f"{problem}, whose values differ; rename all but one")
            log.warning("Warning: %s. Their values are equal, so the first is read.", problem)

    def _field(self, column: str) -> str | None:
        if "." not in column or column in self.header:
            return None
        if column not in self._fields:
            self._fields[column] = self._add_field(column.split("."))
        return self._fields[column]

    def _add_field(self, parts: list[str]) -> str | None:
        ends = (end for end in range(len(parts), 0, -1) if ".".join(parts[:end]) in self.header)
        if (end := next(ends, None)) is None:
            return None
        whole, name = self.cell(".".join(parts[:end])), f"field{len(self._fields)}"
        keys = (key.replace("~", "~0").replace("/", "~1") for key in parts[end:])
        self.execute(f"SET VARIABLE {name} = $pointer", pointer="/" + "/".join(keys))
        field = f"json_extract_string({self._json(whole)}, getvariable('{name}'))"
        if not self.execute(f"SELECT 1 FROM file WHERE {field} IS NOT NULL LIMIT 1").fetchall():
            return None
        self._field_cells.append(f"{field} AS {name}")
        self._update_view()
        return name

    def _check_length(self) -> None:
        [(rows,)] = self._db.execute("SELECT count(*) FROM file").fetchall()
        if rows == 0:
            raise ValueError(f"{self.path} has a header but no rows")
        if self._file_rows not in (None, rows):
            raise ValueError(f"{self.path} changed while it was being read")
        self._file_rows = rows

    def _update_view(self) -> None:
        self._order = self._types = None
        shown, self._viewed_rows = "file", self._file_rows or 0
        if self._taken is not None:
            used = np.zeros(self._file_rows or 0, np.bool_)
            used[self._taken] = True
            self._order = np.cumsum(used)[self._taken] - 1
            if not used.all():
                self._viewed_rows = int(used.sum())
                self._db.register("uses", {"used": used})
                shown = "file POSITIONAL JOIN uses WHERE used"
        columns = ", ".join([query_names(sorted(self._loaded)), *self._field_cells])
        self._db.execute(f"CREATE OR REPLACE VIEW cells AS SELECT {columns} FROM {shown}")

    def _reading(self) -> AbstractContextManager[None]:
        return database_errors(self._db, f"cannot read {self.path}")

    def _index(self, column: str) -> int:
        if not (places := self.header.places(column)):
            raise self.header.absent(self.path, column)
        if len(places) > 1 and places[0] not in self._compared:
            self._twins[places[0]] = places
        return places[0]

    def _fetch(self, expressions: str) -> Iterator[tuple[str, ...]]:
        # Rows are fetched in pieces, or all the text would be held twice during conversion.
        result = self.execute(f"SELECT {expressions} FROM cells")
        with self._reading():
            if self._order is not None:
                yield from map(result.fetchall().__getitem__, self._order.tolist())
            while rows := result.fetchmany(_FETCHED_ROWS):
                yield from rows
