"""Loading torch takes longer than reading millions of rows, so a command does both at once."""

import gc
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from fairsel_fast.cli.columns import Columns

if TYPE_CHECKING:
    from fairsel_fast.tables.table import Table


def load_while_reading(module: str, file: Path, columns: Columns) -> "Table | None":
    """Imports a module that needs torch. Returns what was read meanwhile, for `Columns.read`."""
    # Imports make many objects and little garbage. Searching them for cycles, as they load and
    # again as Python exits, would take a quarter of the start-up.
    pauses = gc.isenabled() and "torch" not in sys.modules
    if pauses:
        gc.disable()
    try:
        return _load_while_reading(module, file, columns)
    finally:
        if pauses:
            gc.freeze()
            gc.enable()


def _load_while_reading(module: str, file: Path, columns: Columns) -> "Table | None":
    from fairsel_fast.tables.ahead import read_ahead

    # These flags read a column in another form, or only some of its rows.
    is_recoded = columns.label_cut is not None or columns.positive is not None or columns.classes
    takes_all_rows = not (columns.where or columns.join or columns.drop_missing)
    scores = columns.logit or columns.prob or []
    label, score = None if is_recoded else columns.label, scores[0] if len(scores) == 1 else None
    groups = () if columns.bins else columns.group or ()

    for library in "duckdb", "nanoarrow":  # Two threads must never load libraries at once.
        import_module(library)
    with _switching_often(), ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_ahead, file, label, score, groups) if takes_all_rows else None
        import_module(module)
        import_module("scipy.special")
    if reading is None or (table := reading.result()) is None:
        return None
    table.use_usual_threads()
    return table


@contextmanager
def _switching_often() -> Iterator[None]:
    """The reader needs the GIL briefly for each batch, and would wait 5 ms for it every time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
