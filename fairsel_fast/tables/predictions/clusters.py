"""Rows that are not independent, such as those of one patient."""

import shlex

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.names import MISSING_AMONG_NUMBERS
from fairsel_fast.tables.predictions.joins import Ids


def read_clusters(ids: Ids) -> NDArray[np.int32]:
    codes = ids.codes()
    if (missing := (codes < 0) | _marked_missing(ids)).any():
        raise ids.table.cell_error(ids.column, int(missing.argmax()), "the id of a cluster")
    return codes


def _marked_missing(ids: Ids) -> NDArray[np.bool_] | bool:
    """The rows with `NA` or the like among numbers, which would otherwise pass for one cluster."""
    table, text = ids.table, ids.table.text(ids.column)
    if table.types()[table.cell(ids.column)] != "VARCHAR":
        return False
    marked = f"lower({text}) IN {tuple(sorted(MISSING_AMONG_NUMBERS))}"
    words = f"SELECT 1 FROM cells WHERE TRY_CAST({text} AS DOUBLE) IS NULL AND NOT {marked} LIMIT 1"
    return False if table.execute(words).fetchall() else np.asarray(table.array(marked))


def repeats_note(repeated: str, id: str, suggest_cluster: bool) -> str:
    """`repeated` says which rows repeat an id."""
    note = f"{repeated}. Each counts as a row of its own"
    if not suggest_cluster:
        return f"{note}, although such rows are seldom independent."
    return (
        f"{note}, and tests and intervals take rows as independent; "
        f"if these are not, as one patient's are not, add --cluster {shlex.quote(id)}"
    )
