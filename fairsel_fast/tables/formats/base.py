"""Every format of table implements this interface."""

import glob
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from fairsel_fast.common.errors import is_interrupt

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Database: TypeAlias = "DuckDBPyConnection"


class TableFile(Protocol):
    """An opened file, whose rows are read when `load` is called."""

    names: list[str]

    def load(self, db: Database, columns: Sequence[int]) -> None:
        """Make a table or view named `file`, with these columns under their `query_name`."""

    def locate(self, row: int) -> str:
        """Says where a person would look for this row, which is counted from 0."""


@contextmanager
def database_errors(db: Database, failure: str) -> Iterator[None]:
    """Turns DuckDB's errors into ValueErrors that start with `failure`, and passes Ctrl-C on."""
    import duckdb

    try:
        with _stopping_at_ctrl_c(db):
            yield
    except (duckdb.Error, RuntimeError) as error:
        if is_interrupt(error):
            raise KeyboardInterrupt from None
        if not isinstance(error, duckdb.Error):
            raise
        raise ValueError(f"{failure}: {str(error).splitlines()[0]}") from error


@contextmanager
def _stopping_at_ctrl_c(db: Database) -> Iterator[None]:
    """Left to itself, DuckDB hears Ctrl-C but waits for its other threads to finish the query."""

    def stop(*_: object) -> None:
        db.interrupt()
        raise KeyboardInterrupt

    is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def query_name(column: int) -> str:
    return f"c{column}"


def query_names(columns: Sequence[int]) -> str:
    return ", ".join(map(query_name, columns))


def escaped_path(path: Path) -> str:
    """DuckDB would expand `scores[1].csv` as a pattern."""
    return glob.escape(str(path.absolute()))
