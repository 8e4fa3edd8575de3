"""Intervals and tests for mean losses, which may be far from normal.

A few rows seldom show how heavy a tail is. So a side's variance is at least what it would be if its
rows varied as those of both sides do, and Student's t allows for the rest.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.build import cluster_buckets
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.table import Array, ratio


class ScaledLosses(NamedTuple):
    """Each ranked row's loss, as a share of the way from the lowest to the highest."""

    shares: Tensor
    lowest: float
    span: float

    @classmethod
    def of(cls, losses: Tensor) -> "ScaledLosses":
        lowest, highest = map(float, losses.aminmax()) if len(losses) else (0.0, 0.0)
        span = highest - lowest or 1.0
        return cls((losses - lowest) / span, lowest, span)

    def in_units(self, shares: Any) -> Any:
        return self.lowest + self.span * shares


@dataclass(frozen=True)
class LossSums:
    """With w a row's weight and s its share of loss. The last axis is that of the groups."""

    by_row: Tensor  # [6, steps, ...]: sums of 1, w, ws, w², w²s and w²s².
    by_cluster: Tensor | None  # [2, steps, buckets, ...]: of w and ws.

    @classmethod
    def of(cls, ranked: Ranked, losses: ScaledLosses, ends: Tensor) -> "LossSums":
        """For each group, and last for all rows."""
        tables = _tables(ranked, losses, ends, lambda rows, **how: (rows.tally(ends, **how),))
        return cls(*(each and each[0] for each in tables))

    @classmethod
    def with_others(cls, ranked: Ranked, losses: ScaledLosses, ends: Tensor) -> list["LossSums"]:
        """For each group, and for its other rows."""
        by_row, by_cluster = _tables(
            ranked, losses, ends, lambda rows, **how: rows.tally_with_others(ends, **how)
        )
        return [cls(*side) for side in zip(by_row, by_cluster or (None, None), strict=True)]

    def map(self, over_steps: Any) -> "LossSums":
        by_cluster = None if self.by_cluster is None else over_steps(self.by_cluster)
        return LossSums(over_steps(self.by_row), by_cluster)

    def accepted(self) -> "LossSums":
        """At each step, the rows up to it."""
        return self.map(lambda table: table.cumsum(1))

    def deferred(self) -> "LossSums":
        """At each step, the rows after it. Summed afresh, since a difference may be rounding."""

        def later(table: Tensor) -> Tensor:
            return torch.cat([table[:, 1:].flip(1).cumsum(1).flip(1), 0 * table[:, :1]], 1)

        return self.map(later)

    def __add__(self, other: "LossSums") -> "LossSums":
        ours, theirs = self.by_cluster, other.by_cluster
        by_cluster = None if ours is None or theirs is None else ours + theirs
        return LossSums(self.by_row + other.by_row, by_cluster)

    def mean(self) -> "Mean":
        rows, weight, loss, *squares = self.by_row.cpu().numpy()
        value = ratio(loss, weight * (rows > 0)).clip(0, 1)
        scatter, unit_squares = (
            squares[2] - 2 * value * squares[1] + value**2 * squares[0],
            squares[0],
        )
        if self.by_cluster is not None:  # Never less than independent rows would give.
            weights, sums = self.by_cluster.cpu().numpy()
            scatter = np.maximum(scatter, ((sums - value[:, None] * weights) ** 2).sum(1))
            unit_squares = (weights**2).sum(1)
        units = ratio(weight**2, unit_squares)
        spread = ratio(scatter.clip(0) * units**2, weight**2 * (units - 1) * (units > 1.5))
        return Mean(value, spread, units, rows)


def _tables(ranked: Ranked, losses: ScaledLosses, ends: Tensor, tally: Any) -> tuple[Any, Any]:
    """The kernels sum a weight by step and group, so each term takes a turn as the weight."""

    def summed(terms: list[Tensor | None], buckets: int = 0) -> list[Tensor]:
        sides = (tally(replace(ranked, weights=term), buckets=buckets) for term in terms)
        return [torch.stack([table.sum(-1) for table in side]) for side in zip(*sides, strict=True)]

    weights, weighted = ranked.weights, ranked.weighted(losses.shares)
    if weights is None:
        by_row = [x[[0, 0, 1, 0, 1, 2]] for x in summed([None, weighted, weighted**2])]
    else:
        by_row = summed([None, weights, weighted, weights**2, weights * weighted, weighted**2])
    if ranked.clusters is None:
        return by_row, None
    return by_row, summed([weights, weighted], cluster_buckets(ranked, 2 * len(ends)))


@dataclass(frozen=True)
class Mean:
    value: Array
    spread: Array  # The variance of one unit. NaN with fewer than two.
    units: Array  # Kish's effective number of clusters, or of rows.
    rows: Array

    def variance(self, pooled: "Mean") -> Array:
        return ratio(np.maximum(self.spread, pooled.spread), self.units)

    def reach(self, pooled: "Mean", tail: float) -> Array:
        """How far the true mean may lie to one side, but for a chance of about `tail`."""
        from scipy.special import stdtrit

        return np.asarray(-stdtrit(self.units - 1, tail) * np.sqrt(self.variance(pooled)))

    def chance_of_lead(self, other: "Mean", pooled: "Mean") -> Array:
        """The p-value against a higher mean than the other's, by Welch's test."""
        from scipy.special import stdtr

        ours, theirs = self.variance(pooled), other.variance(pooled)
        shares = ratio(ours, ours + theirs), ratio(theirs, ours + theirs)
        freedom = 1 / (
            ratio(shares[0] ** 2, self.units - 1) + ratio(shares[1] ** 2, other.units - 1)
        )
        return np.asarray(stdtr(freedom, ratio(other.value - self.value, np.sqrt(ours + theirs))))
