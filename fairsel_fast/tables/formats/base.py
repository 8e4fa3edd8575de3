"""What each format of file gives the table."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Database: TypeAlias = "DuckDBPyConnection"


class TableFile(Protocol):
    """An opened file, whose rows are read when `load` is called."""

    names: list[str]

    def load(self, db: Database, columns: Sequence[int]) -> None:
        """Make a table or view named `file`, with these columns under their `query_name`."""

    def locate(self, row: int) -> str:
        """Where a person would look for this row, which is counted from 0."""


def query_name(column: int) -> str:
    return f"c{column}"


def query_names(columns: Sequence[int]) -> str:
    return ", ".join(map(query_name, columns))


def escaped_path(path: Path) -> str:
    """DuckDB would expand `scores[1].csv` as a pattern."""
    return glob.escape(str(path.absolute()))
