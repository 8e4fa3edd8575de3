"""From a scan's totals to the estimates that are reported, whichever op gave them."""

from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.ops.coverage import OUTCOMES, POSITIVE, RIGHT
from fairsel_fast.ops.scan_ranked import Totals

Estimates: TypeAlias = dict[str, Array]

# Whether each outcome counts in each of the first five Totals.
_OUTCOMES_IN_TOTALS = np.array(
    [
        [x & flags == flags for flags in (0, RIGHT, POSITIVE, POSITIVE | RIGHT, POSITIVE)]
        for x in range(OUTCOMES)
    ],
    np.int64,
)


def estimates_of(
    totals: Totals[Array], min_count: int, full_coverage: float | None = None
) -> Estimates:
    """Arrays [draws] and [draws, groups], under the names of CoverageAreas's fields.

    `full_coverage` is the last of the scan's levels, if it had any.
    """
    full = totals.seen[:, -1:] if full_coverage is None else np.array([[full_coverage]])
    covered = np.where(totals.positive_rows >= min_count, full - totals.defined_from, 0)[:, :-1]
    areas, gap = ratio(totals.accuracy_sum, totals.seen), ratio(totals.gap_sum[:, -1], full[:, 0])
    areas = np.minimum(areas, 1)  # Sums of weights round.
    estimates = _estimates(totals[:5], areas, np.nan_to_num(ratio(covered, full)), gap, min_count)
    return estimates | {
        "worst_group_accuracy": np.fmin.reduce(estimates["group_accuracy"], 1, initial=np.nan),
        "group_precision_lead": ratio(totals.lead_sum, totals.lead_weight)[:, :-1],
    }


def fused_estimates(
    areas: Array, counts: NDArray[np.int64], groups: NDArray[np.intp], min_count: int
) -> Estimates:
    """The same for some groups of the fused op's output, with no axis of draws."""
    tallies = np.concatenate([counts[groups], counts.sum(0)[None]]) @ _OUTCOMES_IN_TOTALS
    covered, own = areas[groups, 1], np.concatenate([areas[groups, 0], areas[-1:, 0]])
    return _estimates(tallies.T, own, covered, areas[-1, 1], min_count)


def _estimates(counts: Any, areas: Array, covered: Array, gap: Array, min_count: int) -> Estimates:
    """The last axis holds the groups and, except in `covered`, then all rows."""
    seen, right, positives, true_positives, positive_rows = counts
    # Once defined, a precision stays so; the gap is defined from where the second one is.
    gap_covered = np.sort(covered)[..., -2] if covered.shape[-1] > 1 else np.zeros_like(gap)
    accuracy, precision = (
        ratio(right, seen),
        ratio(true_positives, positives * (positive_rows >= min_count)),
    )
    return {
        "accuracy_area": areas[..., -1],
        "precision_gap_area": np.minimum(ratio(gap, gap_covered), 1),
        "precision_gap_coverage": gap_covered,
        "accuracy": accuracy[..., -1],
        "group_accuracy_area": areas[..., :-1],
        "group_precision_coverage": covered,
        "group_accuracy": accuracy[..., :-1],
        "group_precision": precision[..., :-1],
        "group_predicted_positives": positive_rows[..., :-1].astype(np.int64),
        "group_rows": seen[..., :-1],  # Their weight, if they have any.
    }


def reported(value: Array) -> float | Tensor:
    return value.item() if value.ndim == 0 else torch.from_numpy(value.copy())
