"""Wilson's score intervals for plain shares, which hold up where few rows fail a bootstrap."""

import math
from statistics import NormalDist

from torch import Tensor

from fairsel_fast.metrics.bootstrap import Intervals
from fairsel_fast.metrics.curve_counts import PointCounts


def share_bands(counted: PointCounts, min_count: int, level: float) -> Intervals:
    """At each point, for accuracy and precision: overall, and with `group_` in front by group."""
    mass, squares = counted.weight, counted.squares
    accuracy = _wilson(mass.right, mass.accepted, squares.accepted, level)
    precision = _wilson(mass.true_positives, mass.positives, squares.positives, level)
    for end in precision:
        end[:-1].masked_fill_(counted.rows.positives[:-1] < min_count, math.nan)
    bands: Intervals = {}
    for name, (low, high) in ("accuracy", accuracy), ("precision", precision):
        bands |= {name: (low[-1], high[-1]), f"group_{name}": (low[:-1], high[:-1])}
    return bands


def share_intervals(counted: PointCounts, min_count: int, level: float) -> Intervals:
    """From the counts at full coverage, under the names of CoverageAreas."""
    bands = share_bands(counted, min_count, level)
    found: Intervals = {
        name: (bands[name][0][:, -1].cpu(), bands[name][1][:, -1].cpu())
        for name in ("group_accuracy", "group_precision")
    }
    low, high = bands["accuracy"]
    # The worst group's own interval bounds it from below. From above, any group's might, by chance.
    strict = 1 - (1 - level) / max(len(counted.names), 1)
    highs = share_bands(counted, min_count, strict)["group_accuracy"][1]
    worst = _least(found["group_accuracy"][0]), _least(highs)
    return {"accuracy": (float(low[-1]), float(high[-1])), "worst_group_accuracy": worst, **found}


def _least(values: Tensor) -> float:
    defined = values[~values.isnan()]
    return float(defined.min()) if len(defined) else math.nan


def _wilson(part: Tensor, whole: Tensor, squares: Tensor, level: float) -> tuple[Tensor, Tensor]:
    """With weights, the rows count as Kish's effective number: whole² / squares."""
    share, rows = part.double() / whole, whole.double() ** 2 / squares
    pull = NormalDist().inv_cdf((1 - level) / 2) ** 2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = (pull * (share * (1 - share) + pull / 4)).sqrt() / (1 + pull)
    return (centre - reach).clamp(min=0).minimum(share), (centre + reach).clamp(max=1).maximum(
        share
    )
