"""From a scan's totals to the figures that are reported."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.ops.scan_input import Totals

Array: TypeAlias = NDArray[np.float64]
Figures: TypeAlias = dict[str, Array]


def ratio(part: NDArray[Any], whole: NDArray[Any]) -> Array:
    """NaN, with no warning, where the whole is 0."""
    quotient: Array = part / np.where(whole > 0, whole, np.nan)
    return quotient


def second_highest(values: Array) -> Array:
    """Of each row; 0 where there are fewer than two."""
    if values.shape[1] < 2:
        return np.zeros(len(values))
    return np.partition(values, -2)[:, -2]


def figures_of(
    totals: Totals[Array], min_count: int, full_coverage: float | None = None
) -> Figures:
    """Arrays [draws] and [draws, groups], under the names of CoverageAreas's fields.

    `full_coverage` is the last of the scan's levels, if it had any.
    """
    full = totals.seen[:, -1:] if full_coverage is None else np.array([[full_coverage]])
    defined = totals.positive_rows >= min_count
    covered = np.where(defined, full - totals.defined_from, 0)[:, :-1]
    # Once defined, a precision stays so; the gap is defined from where the second one is.
    gap_covered = second_highest(covered)
    accuracy, area = ratio(totals.right, totals.seen), ratio(totals.accuracy_sum, totals.seen)
    return {
        "accuracy_area": area[:, -1],
        "precision_gap_area": np.minimum(ratio(totals.gap_sum[:, -1], gap_covered), 1),
        "precision_gap_coverage": np.nan_to_num(ratio(gap_covered, full[:, 0])),
        "accuracy": accuracy[:, -1],
        "worst_group_accuracy": np.fmin.reduce(accuracy[:, :-1], 1, initial=np.nan),
        "group_accuracy_area": area[:, :-1],
        "group_precision_coverage": np.nan_to_num(ratio(covered, full)),
        "group_accuracy": accuracy[:, :-1],
        "group_precision": ratio(totals.true_positives, totals.positives * defined)[:, :-1],
        "group_precision_lead": ratio(totals.lead_sum, totals.lead_weight)[:, :-1],
    }
