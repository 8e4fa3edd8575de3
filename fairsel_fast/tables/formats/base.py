"""Every format of table implements this interface."""

import glob
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from fairsel_fast.common.errors import is_interrupt
from fairsel_fast.tables.files import temporary_folder

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Database: TypeAlias = "DuckDBPyConnection"

_SPILL_MEGABYTES = 128  # For each thread, and once more.
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # A Parquet column's stated maximum ignores NaN, which would then pass `x <= 1` unread.
    # The others take time that grows faster than the number of columns.
    "disabled_optimizers": "statistics_propagation, in_clause",
}


class TableFile(Protocol):
    """An opened file, whose rows are read when `load` is called."""

    names: list[str]

    def load(self, db: Database, columns: Sequence[int]) -> None:
        """Make a table or view named `file`, with these columns under their `query_name`."""

    def locate(self, row: int) -> str:
        """Says where a person would look for this row, which is counted from 0."""

    def suggests_decimal_commas(self) -> bool:
        return False

    def declared_order(self, column: int) -> list[str]:
        """Lists a column's categories, if its type puts them in an order."""
        return []


def usual_threads() -> int | None:
    """Follows torch if it is loaded, and else the variable that it would follow. None is all."""
    if get_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return int(get_threads())
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) or None if wanted.isdecimal() else None


def connect(threads: int | None, may_spill: bool = False) -> Database:
    import duckdb  # This is imported here, so that the bundled data sets train without it.

    db = duckdb.connect(config=_SETTINGS | ({"threads": threads} if threads else {}))
    if may_spill:
        [(used,)] = db.execute("SELECT current_setting('threads')").fetchall()
        db.execute(f"SET memory_limit = '{_SPILL_MEGABYTES * (used + 1)}MB'")
    db.execute("SET enable_progress_bar = false")
    # By default every connection spills into ./.tmp under the same names, and corrupts the others.
    db.execute("SET temp_directory = $folder", {"folder": str(temporary_folder(db))})
    return db


def check_same_columns(names_by_part: Mapping[Path, Sequence[str]]) -> None:
    (first, names), *others = names_by_part.items()
    for part, own in others:
        if odd := set(names).symmetric_difference(own):
            raise ValueError(f"only one of {first} and {part} has the column {min(odd)!r}")


def sql_list(texts: Iterable[str]) -> str:
    """Quotes the package's own constants for use after `IN`."""
    return "('" + "', '".join(sorted(texts)) + "')"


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
