"""Columns that are cut into yes and no, such as the share of raters who saw an identity."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.table import Table

NO_VALUE, _UNREAD = 2, 3


def at_least(table: Table, columns: Sequence[str], cut: float | None) -> list[NDArray[np.uint8]]:
    """For each column, 1 where it reaches `cut`, 0 where it does not, and NO_VALUE where empty.

    With no cut, the cells must be 0 or 1. A cut between 0 and 1 takes only shares, so that neither
    percentages nor a -1 for "not rated" pass for one.
    """
    if cut is not None and not math.isfinite(cut):
        raise ValueError(f"a cut-off must be a finite number, not {cut}")
    cells = [table.cell(column) for column in columns]
    types = table.types()
    # In the query, so that a cell reaches NumPy as one byte instead of nine.
    found = table.arrays([_outcome(cell, types[cell], cut) for cell in cells])
    return [
        codes if codes.max() < _UNREAD else _cell_by_cell(table, column, cut)
        for column, codes in zip(columns, found, strict=True)
    ]


def _bounds(cut: float | None) -> tuple[float, float]:
    return (0, 1) if cut is None or 0 < cut < 1 else (-math.inf, math.inf)


def _outcome(cell: str, kind: str, cut: float | None) -> str:
    # In the column's own type: 0.7 in float32 is less than 0.7, and should reach that cut.
    kind = "FLOAT" if kind == "FLOAT" else "DOUBLE"
    value = f"TRY_CAST({cell} AS {kind})"
    low, high, least = (f"'{float(x)}'::{kind}" for x in (*_bounds(cut), 1 if cut is None else cut))
    below = f"{value} = 0" if cut is None else f"{value} >= {low} AND {value} < {least}"
    return f"""CASE WHEN {cell} IS NULL THEN {NO_VALUE}::UTINYINT
                    WHEN {below} THEN 0::UTINYINT
                    WHEN {value} BETWEEN {least} AND {high} THEN 1::UTINYINT
                    WHEN isnan({value}) THEN {NO_VALUE}::UTINYINT
                    ELSE {_UNREAD}::UTINYINT END"""


def _cell_by_cell(table: Table, column: str, cut: float | None) -> NDArray[np.uint8]:
    """For decimal commas, words such as `yes` and `NA`, and faults."""
    values = table.numbers(column, allow_missing=True)
    low, high = _bounds(cut)
    if cut is None:
        good, expected = np.isin(values, (0, 1)), "0 or 1 (--identity-cut X reads fractions)"
    else:
        good, expected = (low <= values) & (values <= high), "a share from 0 to 1, like the cut-off"
    missing = np.isnan(values)
    if not (good := good | missing).all():
        raise table.cell_error(column, int(good.argmin()), expected)
    return np.where(missing, NO_VALUE, values >= (1 if cut is None else cut)).astype(np.uint8)
