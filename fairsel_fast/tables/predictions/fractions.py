"""Columns that are cut into yes and no, such as the share of raters who saw an identity."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.values import ROUNDING
from fairsel_fast.tables.table import INTEGER_TYPES, Table

_NO, _YES, _EMPTY, _UNREAD = range(4)
_CELLS_IN_A_BYTE = 4


class Outcomes(NamedTuple):
    """A column's cells, as two bits of each row's byte. Other columns may have the other bits."""

    packed: NDArray[np.uint8]
    shift: int

    def reached(self) -> NDArray[np.bool_]:
        return (self.packed & (_YES << self.shift)).astype(np.bool_)

    def filled(self) -> NDArray[np.bool_] | None:
        """Marks the cells that are filled, or returns None if all are."""
        empty = _EMPTY << self.shift
        return np.equal(self.packed & empty, 0) if _any_bits(self.packed) & empty else None


def cut_columns(table: Table, columns: Sequence[str], cut: float | None) -> list[Outcomes]:
    """Marks where each column reaches `cut`, and where it is empty.

    With no cut, the cells must be 0 or 1. A cut between 0 and 1 takes only shares, so that neither
    percentages nor a -1 for "not rated" pass for one.
    """
    if cut is not None and not math.isfinite(cut):
        raise ValueError(f"a cut-off must be a finite number, not {cut}")
    cells = [table.cell(column) for column in columns]
    if math.isinf(bounds_for(cut)[1]):
        table.check_thousands_points(columns)
    types = table.types()
    # The query applies the cut, so that a cell reaches NumPy as two bits and not nine bytes.
    shifts = [index % _CELLS_IN_A_BYTE * 2 for index in range(len(cells))]
    terms = [_outcome(x, types[x], cut, shift) for x, shift in zip(cells, shifts, strict=True)]
    starts = range(0, len(terms), _CELLS_IN_A_BYTE)
    packed_bytes = table.arrays(
        [" | ".join(terms[start : start + _CELLS_IN_A_BYTE]) for start in starts]
    )
    read = [
        Outcomes(packed_bytes[at // _CELLS_IN_A_BYTE], shift) for at, shift in enumerate(shifts)
    ]
    unread = [_any_bits(packed & (packed >> 1)) for packed in packed_bytes]
    slow = [at for at, shift in enumerate(shifts) if unread[at // _CELLS_IN_A_BYTE] >> shift & 1]
    expected = "0 or 1 (--group COL reads a column of names)" if cut is None else "a number"
    numbers = table.numbers_of([columns[at] for at in slow], allow_missing=True, expected=expected)
    for at, values in zip(slow, numbers, strict=True):
        read[at] = Outcomes(_cell_by_cell(table, columns[at], values, cut), 0)
    return read


def _any_bits(packed: NDArray[np.uint8]) -> int:
    return int(np.bitwise_or.reduce(packed))


def bounds_for(cut: float | None) -> tuple[float, float]:
    if cut is None:
        return 0, 1
    return (-ROUNDING, 1 + ROUNDING) if 0 < cut < 1 else (-math.inf, math.inf)


def _outcome(cell: str, kind: str, cut: float | None, shift: int) -> str:
    no, yes, empty, unread = (f"{x << shift}::UTINYINT" for x in (_NO, _YES, _EMPTY, _UNREAD))
    start = f"CASE WHEN {cell} IS NULL THEN {empty}"
    if cut is None or 0 < cut < 1:  # Whole numbers need no cast, which would double the time.
        if kind == "BOOLEAN":
            return f"{start} WHEN {cell} THEN {yes} ELSE {no} END"
        if kind in INTEGER_TYPES:
            return f"{start} WHEN {cell} = 0 THEN {no} WHEN {cell} = 1 THEN {yes} ELSE {unread} END"
    # The cut takes the column's type, since 0.7 in float32 is below 0.7 but should reach it.
    kind = "FLOAT" if kind == "FLOAT" else "DOUBLE"
    value = f"TRY_CAST({cell} AS {kind})"
    low, high, least = (
        f"'{float(x)}'::{kind}" for x in (*bounds_for(cut), 1 if cut is None else cut)
    )
    below = f"{value} = 0" if cut is None else f"{value} >= {low} AND {value} < {least}"
    return f"""{start} WHEN {below} THEN {no}
                       WHEN {value} BETWEEN {least} AND {high} THEN {yes}
                       WHEN isnan({value}) THEN {empty}
                       ELSE {unread} END"""


def _cell_by_cell(
    table: Table, column: str, values: NDArray[np.float64], cut: float | None
) -> NDArray[np.uint8]:
    """This slow path handles decimal commas, words such as `yes` and `NA`, and errors."""
    low, high = bounds_for(cut)
    if cut is None:
        good, expected = np.isin(values, (0, 1)), "0 or 1 (--identity-cut X reads fractions)"
    else:
        good, expected = (low <= values) & (values <= high), "a share from 0 to 1, like the cut-off"
    missing = np.isnan(values)
    if not (good := good | missing).all():
        raise table.cell_error(column, int(good.argmin()), expected)
    return np.where(missing, _EMPTY, values >= (1 if cut is None else cut)).astype(np.uint8)
