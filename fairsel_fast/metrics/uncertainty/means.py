"""Intervals and tests for mean losses, which may be far from normal.

Student's t fails on a heavy tail in two ways. A sample that lacks the tail looks surer than it is.
So a side's variance is at least that of both sides together, and a skewed side is taken to have
missed one more row of its tail. A sample that holds one huge loss looks too unsure to show
anything. So the higher side is also tested with its losses capped, which can only lower its mean.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.build import cluster_buckets
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.table import Array, ratio

_FEW_CARRY_IT = 0.2  # A skewness of the mean from which a cap is worth a pass over the rows.
_MOST_CAPS = 8
# How far beyond the seen tail a missed row may lie, by the rows' skewness and over the root of
# their number. The log-normal and Pareto cases of benchmarks/audit_simulations.py set both.
_BY_SKEWNESS, _BY_ROWS = 3, 60


class ScaledLosses(NamedTuple):
    """Each ranked row's loss, as a share of the way from the lowest to the highest."""

    shares: Tensor
    lowest: float
    span: float
    is_capped: Tensor | None = None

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

    # [11, steps, ...]: sums of 1, w, ws, w², w²s, w²s², w³, w³s, w³s², w³s³, and the capped rows.
    by_row: Tensor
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

    def mean(self, losses: ScaledLosses) -> "Mean":
        rows, weight, loss, *powers, capped = self.by_row.cpu().numpy()
        value, squares, cubes = ratio(loss, weight * (rows > 0)).clip(0, 1), powers[:3], powers[3:]
        scatter = squares[2] - 2 * value * squares[1] + value**2 * squares[0]
        third = cubes[3] - value * (3 * cubes[2] - value * (3 * cubes[1] - value * cubes[0]))
        unit_squares, rounding = squares[0], 1e-9 * squares[2]
        if self.by_cluster is not None:  # Never less than independent rows would give.
            weights, sums = self.by_cluster.cpu().numpy()
            residuals = sums - value[:, None] * weights
            of_clusters = (squared := residuals**2).sum(1)
            third = np.where(of_clusters > scatter, (squared * residuals).sum(1), third)
            scatter, unit_squares = np.maximum(scatter, of_clusters), (weights**2).sum(1)
        units = ratio(weight**2, unit_squares)
        spread = ratio(scatter.clip(0) * units**2, weight**2 * (units - 1) * (units > 1.5))
        skew = np.nan_to_num(ratio(third, scatter.clip(0) ** 1.5 * (scatter > rounding)))
        deviation = losses.span * np.sqrt(spread)
        return Mean(losses.in_units(value), deviation, skew.clip(-1, 1), units, rows, capped)


def _tables(ranked: Ranked, losses: ScaledLosses, ends: Tensor, tally: Any) -> tuple[Any, Any]:
    """The kernels sum a weight by step and group, so each term takes a turn as the weight."""

    def summed(terms: list[Tensor | None], buckets: int = 0) -> list[Tensor]:
        sides = (tally(replace(ranked, weights=term), buckets=buckets) for term in terms)
        return [torch.stack([table.sum(-1) for table in side]) for side in zip(*sides, strict=True)]

    weights, weighted = ranked.weights, ranked.weighted(losses.shares)
    capped = [] if losses.is_capped is None else [losses.is_capped.double()]
    if weights is None or not ranked.is_weighted:
        terms = [None, *(weighted * losses.shares**k for k in range(3))]
        places = [0, 0, 1, 0, 1, 2, 0, 1, 2, 3]
    else:
        terms = [None, *(weights**n * losses.shares**k for n in (1, 2, 3) for k in range(n + 1))]
        places = list(range(len(terms)))
    by_row = [torch.cat([x[places], x[-1:] * len(capped)]) for x in summed([*terms, *capped])]
    if ranked.clusters is None:
        return by_row, None
    return by_row, summed([weights, weighted], cluster_buckets(ranked, 2 * len(ends)))


class Mean(NamedTuple):
    """A mean loss, in the units of the loss."""

    value: Array
    deviation: Array  # The standard deviation of one unit. NaN with fewer than two.
    skew: (
        Array  # Of the mean, from -1 to 1. It is near either end if one unit carries the variance.
    )
    units: Array  # Kish's effective number of clusters, or of rows.
    rows: Array
    capped_rows: Array

    def leaning(self, sign: int, pooled: "Mean", is_bounded: bool = False) -> "Mean":
        """What a bound from above (1) or below (-1) starts from: a tail on that side gains a row.

        As in Fay and Feuer's intervals, that row is like those that carry the variance. Unless
        the losses are bounded it may lie farther out, the more so with few and skewed rows.
        """
        skew, root = (sign * self.skew).clip(0), np.sqrt(self.units)
        farther = 0 if is_bounded else np.minimum(_BY_SKEWNESS * skew * root, _BY_ROWS / root)
        missed = self.deviation * skew * (1 + farther)
        deviation = np.hypot(np.maximum(self.deviation, pooled.deviation), missed)
        return self._replace(value=self.value + sign * ratio(missed, root), deviation=deviation)

    @property
    def error(self) -> Array:
        return ratio(self.deviation, np.sqrt(self.units))

    def reach(self, tail: float) -> Array:
        """How far the true mean may lie to one side, but for a chance of about `tail`."""
        from scipy.special import stdtrit

        return np.asarray(-stdtrit(self.units - 1, tail) * self.error)


class Lead(NamedTuple):
    """By how much the first mean exceeds the second."""

    first: Mean
    second: Mean
    pooled: Mean

    def _least(self) -> tuple[Mean, Mean, Array]:
        first, second = self.first.leaning(-1, self.pooled), self.second.leaning(1, self.pooled)
        # Rounding must not part two means of equal losses.
        rounding = 1e-12 * (abs(first.value) + abs(second.value))
        return first, second, first.value - second.value - rounding

    def low(self, tail: float) -> Array:
        """The lead is less than this with a chance of about `tail`."""
        first, second, lead = self._least()
        return np.asarray(lead - np.hypot(first.reach(tail), second.reach(tail)))

    def high(self, tail: float) -> Array:
        return -Lead(self.second, self.first, self.pooled).low(tail)

    def p_value(self) -> Array:
        """Against any lead, by Welch's test."""
        from scipy.special import stdtr

        first, second, lead = self._least()
        # Like tails partly cancel in a difference, so the first side's offsets the missed row.
        lead = lead + (first.skew * self.first.error).clip(0, second.value - self.second.value)
        error = np.hypot(first.error, second.error)
        inverse = sum(ratio(ratio(x.error, error) ** 4, x.units - 1) for x in (first, second))
        return np.asarray(stdtr(1 / inverse, ratio(-lead, error)))


def leads(
    ranked: Ranked, losses: Tensor, sides: Callable[[ScaledLosses], Sequence[LossSums]]
) -> Iterator[Lead]:
    """The lead of one side's mean over the other's, and then leads that are truly no larger.

    In those, the first side's highest losses are capped, or the second side's lowest are raised.
    """

    def measured(scaled: ScaledLosses) -> Lead:
        first, second = sides(scaled)
        return Lead(*(sums.mean(scaled) for sums in (first, second, first + second)))

    yield (plain := measured(ScaledLosses.of(losses)))
    for sign in 1, -1:
        near, far = plain[:2][::sign]
        caps = _caps(ranked, losses, sign)
        while (sign * near.skew > _FEW_CARRY_IT).any() and (scaled := next(caps, None)):
            lead = measured(scaled)
            near, capped = lead[:2][::sign]
            # Where no cap touches the other side, these sums of it are free of a huge loss's
            # rounding. Elsewhere it keeps its own losses, since a cap would add to the lead.
            far = Mean(*np.where(capped.capped_rows == 0, capped, far))
            first, second = (near, far)[::sign]
            yield Lead(first, second, lead.pooled)


def mean_intervals(
    ranked: Ranked, losses: Tensor, ends: Tensor, tail: float, is_bounded: bool = False
) -> tuple[Array, Array]:
    """[steps, groups + 1]: each end for the mean loss of the rows that a step accepts."""

    def measured(scaled: ScaledLosses) -> tuple[Mean, dict[int, Array]]:
        sums = LossSums.of(ranked, scaled, ends).accepted()
        mean, pooled = sums.mean(scaled), sums.map(lambda table: table[..., -1:]).mean(scaled)
        sides = {sign: mean.leaning(sign, pooled, is_bounded) for sign in (-1, 1)}
        return mean, {sign: x.value + sign * x.reach(tail) for sign, x in sides.items()}

    plain, bounds = measured(ScaledLosses.of(losses))
    for sign in () if is_bounded else (1, -1):
        mean, caps, tighter = plain, _caps(ranked, losses, sign), np.fmax if sign > 0 else np.fmin
        while (sign * mean.skew > _FEW_CARRY_IT).any() and (scaled := next(caps, None)):
            mean, capped = measured(scaled)
            bounds[-sign] = tighter(bounds[-sign], capped[-sign])
    return bounds[-1], bounds[1]


def _caps(ranked: Ranked, losses: Tensor, sign: int) -> Iterator[ScaledLosses]:
    """Each cap is a loss at most a third as far beyond the median as the last."""
    signed = sign * losses
    median, cap = signed.median(), signed.max()
    if (counts := ranked.counts) is not None:
        rising, order = signed.sort()
        median = rising[torch.searchsorted(counts[order].cumsum(0), ranked.num_rows / 2)]
    for _ in range(_MOST_CAPS):
        cap = signed.where(signed <= median + (cap - median) / 3, median).max()
        is_capped = signed > cap
        if (
            not 0
            < 4 * int((is_capped if counts is None else counts[is_capped]).sum())
            <= ranked.num_rows
        ):
            return
        yield ScaledLosses.of(sign * signed.minimum(cap))._replace(is_capped=is_capped)
        if cap == median:
            return
