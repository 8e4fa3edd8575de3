"""From a scan's totals to the figures that are reported, whichever op gave them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.ops.coverage import POSITIVE, RIGHT
from fairsel_fast.ops.scan_ranked import Totals

Array: TypeAlias = NDArray[np.float64]
Figures: TypeAlias = dict[str, Array]


def ratio(part: NDArray[Any], whole: NDArray[Any]) -> Array:
    """NaN, with no warning, where the whole is 0."""
    quotient: Array = part / np.where(whole > 0, whole, np.nan)
    return quotient


def figures_of(
    totals: Totals[Array], min_count: int, full_coverage: float | None = None
) -> Figures:
    """Arrays [draws] and [draws, groups], under the names of CoverageAreas's fields.

    `full_coverage` is the last of the scan's levels, if it had any.
    """
    full = totals.seen[:, -1:] if full_coverage is None else np.array([[full_coverage]])
    covered = np.where(totals.positive_rows >= min_count, full - totals.defined_from, 0)[:, :-1]
    areas, gap = ratio(totals.accuracy_sum, totals.seen), ratio(totals.gap_sum[:, -1], full[:, 0])
    figures = _figures(totals[:5], areas, np.nan_to_num(ratio(covered, full)), gap, min_count)
    return figures | {"group_precision_lead": ratio(totals.lead_sum, totals.lead_weight)[:, :-1]}


def fused_figures(
    areas: Array, counts: NDArray[np.int64], groups: NDArray[np.intp], min_count: int
) -> Figures:
    """The same for some groups of the fused op's output, as one draw."""
    counts = np.concatenate([counts[groups], counts.sum(0, keepdims=True)])[None]
    true_positives = counts[..., POSITIVE | RIGHT]
    positives, right = counts[..., POSITIVE] + true_positives, counts[..., RIGHT] + true_positives
    tallies = counts.sum(2), right, positives, true_positives, positives
    own = areas[None, np.append(groups, -1)]
    return _figures(tallies, own[..., 0], own[:, :-1, 1], own[:, -1, 1], min_count)


def _figures(
    counts: tuple[NDArray[Any], ...], areas: Array, covered: Array, gap: Array, min_count: int
) -> Figures:
    seen, right, positives, true_positives, positive_rows = counts
    # Once defined, a precision stays so; the gap is defined from where the second one is.
    gap_covered = np.partition(covered, -2)[:, -2] if covered.shape[1] > 1 else np.zeros(len(gap))
    accuracy = ratio(right, seen)
    return {
        "accuracy_area": areas[:, -1],
        "precision_gap_area": np.minimum(ratio(gap, gap_covered), 1),
        "precision_gap_coverage": gap_covered,
        "accuracy": accuracy[:, -1],
        "worst_group_accuracy": np.fmin.reduce(accuracy[:, :-1], 1, initial=np.nan),
        "group_accuracy_area": areas[:, :-1],
        "group_precision_coverage": covered,
        "group_accuracy": accuracy[:, :-1],
        "group_precision": ratio(true_positives, positives * (positive_rows >= min_count))[:, :-1],
        "group_predicted_positives": positive_rows[:, :-1].astype(np.int64),
        "group_weight": seen[:, :-1],
    }
