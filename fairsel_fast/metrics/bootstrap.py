"""Percentile intervals by the Poisson bootstrap, whose resamples only reweight the sorted rows."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.metrics.columns import number
from fairsel_fast.metrics.draws import in_chunks
from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.totals import Array, Figures, figures_of

Figure: TypeAlias = Any  # A float, or a tensor with one value for each group.
Intervals: TypeAlias = dict[str, tuple[Figure, Figure]]

AREAS = ("accuracy_area", "precision_gap_area", "group_accuracy_area")
RESAMPLED = (*AREAS, "accuracy", "worst_group_accuracy", "group_accuracy", "group_precision")

# The extreme of many groups. Resampling adds noise to each, which pushes the extreme out further.
_EXTREMES = ("precision_gap_area", "worst_group_accuracy")


def checked_level(level: float) -> float:
    if not 0 < (found := number("level", level)) < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, such as 0.95, not {found}")
    return found


def resample(
    ranked: Ranked, min_count: int, resamples: int, seed: int, names: Iterable[str] = RESAMPLED
) -> Figures:
    """How often a resample holds a row depends on the row's index alone, not on its score."""

    def run(first: int, draws: int) -> Figures:
        drawn = {"order": ranked.order, "seed": seed, "first_draw": first, "draws": draws}
        return figures_of(ranked.scan(min_count, **drawn), min_count)

    return in_chunks(ranked, resamples, names, run)


def intervals_of(
    resampled: Figures, observed: Mapping[str, Figure], level: float, lowest: float = 0.0
) -> tuple[Intervals, dict[str, Figure]]:
    """Each figure's interval, and the number of resamples in which the figure is undefined.

    With more of those than an interval may leave out, the others say too little, and it is NaN.
    """
    intervals, undefined = {}, {}
    for name, values in resampled.items():
        missing = np.isnan(values).sum(0)
        usable = missing <= (1 - level) * len(values)
        found = np.nanquantile(
            np.where(usable, values, 0), [(1 - level) / 2, (1 + level) / 2, 0.5], 0
        )
        *ends, median = np.where(usable, found.reshape(3, *values.shape[1:]), np.nan)
        if name in _EXTREMES:
            ends = [np.clip(end - median + observed[name], lowest, 1) for end in ends]
        intervals[name], undefined[name] = (reported(ends[0]), reported(ends[1])), reported(missing)
    return intervals, undefined


def reported(value: Array) -> float | Tensor:
    return value.item() if np.ndim(value) == 0 else torch.from_numpy(value.copy())
