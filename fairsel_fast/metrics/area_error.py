"""How far the areas of a tally can be from those of its rows.

A tally knows the order of its cells, but not the order within one. While the rows of a cell enter,
a rate is lowest if all its misses come first, and highest if all its hits do. The bounds take that
worst case in every cell, so they are certain, and usually several times the real error.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.metrics.result import Result

_SLACK = 1e-12  # This covers the rounding of the sums, where a bound is reached.


@dataclass(frozen=True, eq=False)
class AreaError(Result):
    """No area of the rows is further than this from the tally's. NaN marks an undefined area."""

    accuracy_area: float
    group_accuracy_area: float  # This is the largest bound of any group.
    precision_gap_area: float


def area_error(
    areas: Any,
    levels: Array,
    counts: Array,
    is_right: NDArray[np.bool_],
    is_flagged: NDArray[np.bool_],
    groups: Iterable[NDArray[np.intp]],
    min_count: int,
) -> AreaError:
    """`areas` are the tally's own, and `groups` gives the lines of each of their groups."""
    distinct, cells = np.unique(-levels, return_inverse=True)

    def by_cell(lines: Any) -> tuple[Array, Array]:
        own, sizes = cells[lines], counts[lines]
        hits, rows = (np.bincount(own, x, len(distinct)) for x in (sizes * is_right[lines], sizes))
        return hits.astype(np.float64), rows.astype(np.float64)

    def accuracy_error(lines: Any, area: float) -> float:
        hits, rows = by_cell(lines)
        (low, high), last = _range(hits, rows), np.nan_to_num(ratio(hits.cumsum(), rows.cumsum()))
        # The rows that come second lead from the extreme to the cell's last value, on a curve
        # that stays on the near side of the straight line. The last of them is on that value.
        misses = rows - hits
        lowest = rows @ low + (hits + (hits > 0)) @ (last - low) / 2
        highest = rows @ high - (misses + (misses > 0)) @ (high - last) / 2
        return float(abs(ratio(np.array([lowest, highest]), rows.sum()) - area).max()) + _SLACK

    sizes = by_cell(slice(None))[1]
    # Each of these has a maximum and a -minimum.
    widest, narrowest, final = np.zeros((3, 2, len(sizes))) - np.inf
    possible, certain = np.zeros((2, len(sizes)), int)
    by_group = []
    for lines, area in zip(groups, areas.group_accuracy_area.tolist(), strict=True):
        by_group.append(accuracy_error(lines, area))
        hits, rows = by_cell(lines[is_flagged[lines]])
        low, high = _range(hits, rows)
        may_count, counts_already = rows.cumsum() >= min_count, rows.cumsum() - rows >= min_count
        widest = np.maximum(widest, np.where(may_count, [high, -low], -np.inf))
        narrowest = np.maximum(narrowest, np.where(counts_already, [low, -high], -np.inf))
        last = ratio(hits.cumsum(), rows.cumsum())
        final = np.maximum(final, np.where(may_count, [last, -last], -np.inf))
        possible, certain = possible + may_count, certain + counts_already

    # In the one cell where the gap may begin, it is anything from 0 to 1, or it is undefined.
    has_gap, may_have = certain > 1, possible > 1
    # Whatever the order, the last row of a cell has the gap that the tally gives it.
    known = np.where(may_have, final.sum(0), 0).sum()
    lowest = known + (sizes - 1) @ np.where(has_gap, narrowest.sum(0).clip(0), 0)
    highest = known + (sizes - 1) @ np.where(has_gap, widest.sum(0), may_have)
    gap = abs(ratio(np.array([lowest, highest]), sizes @ may_have) - areas.precision_gap_area).max()
    worst = float(np.fmax.reduce(by_group, initial=np.nan))
    return AreaError(accuracy_error(slice(None), areas.accuracy_area), worst, float(gap) + _SLACK)


def _range(hits: Array, rows: Array) -> tuple[Array, Array]:
    """Returns the lowest and the highest rate of hits that is possible within each cell."""
    hits_before, rows_before = hits.cumsum() - hits, rows.cumsum() - rows
    low = ratio(hits_before, rows_before + rows - hits)
    high = ratio(hits_before + hits, rows_before + hits)
    return np.nan_to_num(low, nan=1), np.nan_to_num(high, nan=0)
