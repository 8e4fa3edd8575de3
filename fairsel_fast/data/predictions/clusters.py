"""Rows that are not independent, such as those of one patient."""

import shlex

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.names import read_names
from fairsel_fast.data.table import Table


def read_clusters(table: Table, column: str) -> NDArray[np.int32]:
    """Codes from 0, in the order of the sorted ids, whatever the file's format."""
    return read_names(table, column, "the id of a cluster")[1]


def repeats_note(repeated: str, id: str, suggest_cluster: bool) -> str:
    """`repeated` says which rows repeat an id."""
    note = f"{repeated}. Each counts as a row of its own"
    if not suggest_cluster:
        return f"{note}, although such rows are seldom independent."
    return (
        f"{note}, and tests and intervals take rows as independent; "
        f"if these are not, as one patient's are not, add --cluster {shlex.quote(id)}"
    )
