"""Intervals for plain shares, which hold up where few rows fail a bootstrap."""

import math
from statistics import NormalDist

import torch
from torch import Tensor

from fairsel_fast.counts.bounds import Share
from fairsel_fast.counts.moments import cluster_moments
from fairsel_fast.counts.rates import ERROR, FDR
from fairsel_fast.counts.table import Array
from fairsel_fast.metrics.curve_counts import PointCounts
from fairsel_fast.metrics.uncertainty.bootstrap import Intervals

COMPLEMENT_OF = {"accuracy": ERROR, "precision": FDR}


def share_bands(counted: PointCounts, min_count: int, level: float) -> Intervals:
    """At each point, for accuracy and precision: overall, and with `group_` in front by group."""
    return _bands(counted, _moments(counted), min_count, level)


def _moments(counted: PointCounts) -> Array | None:
    if counted.by_cluster is None:
        return None
    by_cluster = counted.by_cluster.cpu().numpy()
    return cluster_moments(by_cluster, by_cluster)


def _bands(counted: PointCounts, moments: Array | None, min_count: int, level: float) -> Intervals:
    bands: Intervals = {}
    for name, rate in COMPLEMENT_OF.items():
        if moments is None:
            wrong, right = rate.split(counted.weight)
            low, high = _wilson(
                right, wrong + right, torch.add(*rate.split(counted.squares)), level
            )
        else:
            weight, squares = (x.cpu().numpy() for x in (counted.weight, counted.squares))
            share = Share.of(rate, weight, squares, moments)
            bounds = share.bounds((1 - level) / 2, share.rest_to_event_weight[:, -1:])
            high, low = (1 - torch.from_numpy(end).to(counted.weight.device) for end in bounds)
        if name == "precision":
            too_few = torch.add(*rate.split(counted.rows))[:, :-1] < min_count
            for end in low, high:
                end[:, :-1].masked_fill_(too_few, math.nan)
        bands |= {name: (low[:, -1], high[:, -1]), f"group_{name}": (low.T[:-1], high.T[:-1])}
    return bands


def share_intervals(counted: PointCounts, min_count: int, level: float) -> Intervals:
    """From the counts at full coverage, under the names of CoverageAreas."""
    moments = _moments(counted)
    bands = _bands(counted, moments, min_count, level)
    by_group: Intervals = {
        name: (bands[name][0][:, -1].cpu(), bands[name][1][:, -1].cpu())
        for name in ("group_accuracy", "group_precision")
    }
    low, high = bands["accuracy"]
    # The worst group's own interval bounds it from below. From above, any group's might, by chance.
    strict = 1 - (1 - level) / max(len(counted.names), 1)
    highs = _bands(counted, moments, min_count, strict)["group_accuracy"][1]
    worst = _least(by_group["group_accuracy"][0]), _least(highs)
    return {
        "accuracy": (float(low[-1]), float(high[-1])),
        "worst_group_accuracy": worst,
        **by_group,
    }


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
