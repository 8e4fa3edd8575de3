"""Intervals for plain shares, which hold up where few rows fail a bootstrap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.metrics.curve_counts import PointCounts
from fairsel_fast.metrics.ranked import (
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    OTHER_MISTAKE,
    TRUE_NEGATIVE,
    TRUE_POSITIVE,
)
from fairsel_fast.metrics.totals import Array, ratio
from fairsel_fast.metrics.uncertainty.bootstrap import Intervals

# For each risk, the kinds of accepted row that count against it, and the rest that it is among.
RISK_KINDS = {
    "error": ([FALSE_NEGATIVE, FALSE_POSITIVE, OTHER_MISTAKE], [TRUE_NEGATIVE, TRUE_POSITIVE]),
    "fdr": ([FALSE_POSITIVE], [TRUE_POSITIVE]),
    "fpr": ([FALSE_POSITIVE], [TRUE_NEGATIVE, OTHER_MISTAKE]),
    "fnr": ([FALSE_NEGATIVE], [TRUE_POSITIVE]),
}
RISK_OF = {"accuracy": "error", "precision": "fdr"}


def split(table: Tensor, risk: str) -> Tensor:
    """A table by kind, as [2, ...]: what counts against the risk, and the rest."""
    return torch.stack([table[..., kinds].sum(-1) for kinds in RISK_KINDS[risk]])


@dataclass(frozen=True)
class Share:
    """Events among some rows. The arrays are [2, ...]: for the events, and for the rest."""

    sums: Array
    row_squares: Array  # Of the rows' weights,
    squares: Array  # and of the clusters' sums, if there are clusters.
    products: Array  # [...]: of each cluster's two sums.

    @classmethod
    def of(cls, sums: Tensor, row_squares: Tensor, by_cluster: Tensor | None) -> "Share":
        """`by_cluster` is [2, ..., clusters, groups], and the others lack its axis of clusters."""
        squares, products = row_squares, torch.zeros_like(sums[0])
        if by_cluster is not None:
            squares, products = by_cluster.square().sum(-2), by_cluster.prod(0).sum(-2)
        return cls(*(each.cpu().numpy() for each in (sums, row_squares, squares, products)))

    @classmethod
    def stacked(cls, shares: Sequence["Share"]) -> "Share":
        fields = zip(*(vars(share).values() for share in shares), strict=True)
        return cls(*(np.stack(arrays, -2) for arrays in fields))

    @property
    def value(self) -> Array:
        return ratio(self.sums[0], self.sums.sum(0))

    @property
    def units(self) -> Array:
        """Kish's effective number of clusters, or of rows."""
        return ratio(self.sums.sum(0) ** 2, self.squares.sum(0) + 2 * self.products)

    @property
    def rest_to_event_weight(self) -> Array:
        """How much more than an event another row weighs, as when negatives were sampled."""
        events, rest = ratio(self.row_squares, self.sums)
        return np.nan_to_num(ratio(rest, events), nan=1.0)

    def bounds(self, tail: float, rest_to_event_weight: Array) -> tuple[Array, Array]:
        """Each is wrong with a chance of at most about `tail`; Clopper-Pearson for plain rows.

        The two sums are taken as gamma variables with their estimated variances, and the far one
        gets one more unit, as in Fay and Feuer's intervals for weighted counts.
        """
        from scipy.special import betaincinv

        gain = self.gain_from_mixed_clusters(tail)
        scales = np.nan_to_num(ratio(self.squares, self.sums))

        def lowest(near: int, far: int, weight_ratio: Array) -> Array:
            unit = np.maximum(scales[far], scales[near] * weight_ratio)
            padded = self.sums[far] + unit / gain
            scale = ratio(self.squares[far] + unit**2 / gain, padded)
            shapes = ratio(self.sums[near], scales[near]) * gain, padded / scale * gain
            quantile = betaincinv(*shapes, tail)
            part = quantile * scales[near]
            return np.where(self.sums[near] > 0, ratio(part, part + (1 - quantile) * scale), 0)

        low, high = lowest(0, 1, rest_to_event_weight), 1 - lowest(1, 0, 1 / rest_to_event_weight)
        return np.minimum(low, self.value), np.maximum(high, self.value)

    def gain_from_mixed_clusters(self, tail: float) -> Array | float:
        """Clusters that hold both events and other rows say more than as many single rows would.

        That gain is estimated, so few clusters keep less of it, by Student's t. It never exceeds
        what independent rows would give.
        """
        if not self.products.any():
            return 1.0
        from scipy.special import ndtri, stdtrit

        apart, by_row = (ratio(x, self.sums**2).sum(0) for x in (self.squares, self.row_squares))
        variance = np.maximum(apart - 2 * ratio(self.products, self.sums.prod(0)), by_row)
        kept = (ndtri(tail) / stdtrit(np.maximum(self.units - 1, 0.5), tail)) ** 2
        gain: Array = np.fmax(apart / variance * kept, 1)
        return gain


def share_bands(counted: PointCounts, min_count: int, level: float) -> Intervals:
    """At each point, for accuracy and precision: overall, and with `group_` in front by group."""
    bands: Intervals = {}
    for name, risk in RISK_OF.items():
        sums, squares = split(counted.weight, risk), split(counted.squares, risk)
        if counted.by_cluster is None:
            low, high = _wilson(sums[1], sums.sum(0), squares.sum(0), level)
        else:
            share = Share.of(sums, squares, split(counted.by_cluster, risk))
            bounds = share.bounds((1 - level) / 2, share.rest_to_event_weight[:, -1:])
            high, low = (1 - torch.from_numpy(end).to(sums.device) for end in bounds)
        if name == "precision":
            for end in low, high:
                end[:, :-1].masked_fill_(
                    split(counted.rows, risk).sum(0)[:, :-1] < min_count, math.nan
                )
        bands |= {name: (low[:, -1], high[:, -1]), f"group_{name}": (low.T[:-1], high.T[:-1])}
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
    share, rows = part / whole, whole**2 / squares
    pull = NormalDist().inv_cdf((1 - level) / 2) ** 2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = (pull * (share * (1 - share) + pull / 4)).sqrt() / (1 + pull)
    low, high = (centre - reach).clamp(min=0), (centre + reach).clamp(max=1)
    return low.minimum(share), high.maximum(share)
