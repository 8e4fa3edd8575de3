"""Intervals and tests of a rate, and of the difference between two.

SciPy is imported where it is used, since the plain metrics do without it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.counts.moments import cluster_moments, indicators, residuals, summed_products
from fairsel_fast.counts.rates import Rate
from fairsel_fast.counts.table import Array, Counts, ratio

_NEGLIGIBLE = 1e-10
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Share:
    """Events among some rows. The arrays are [2, ...]: for the events, and for the rest."""

    sums: Array
    row_squares: Array  # Of the rows' weights,
    squares: Array  # and of the clusters' sums, if there are clusters.
    products: Array  # [...]: of each cluster's two sums.

    @classmethod
    def of(cls, rate: Rate, sums: Array, row_squares: Array, moments: Array | None) -> "Share":
        """From tables that end in [groups, outcomes], and the `cluster_moments` of the sums."""
        sums, row_squares = np.stack(rate.split(sums)), np.stack(rate.split(row_squares))
        if moments is None:
            return cls(sums, row_squares, row_squares, np.zeros_like(sums[0]))
        events, rest = indicators(rate, moments.shape[-1])
        squares = np.stack([summed_products(x, moments, x) for x in (events, rest)])
        return cls(sums, row_squares, squares, summed_products(events, moments, rest))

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


def intervals(rates: Sequence[Rate], counts: Counts, tail: float) -> Array:
    """[rates, 3, groups + 1]: each rate and its two bounds, or NaN where it has no rows."""
    clusters = counts.by_cluster
    moments = None if clusters is None else cluster_moments(clusters, clusters)
    squares = counts.rows if counts.squares is None else counts.squares
    share = Share.stacked([Share.of(rate, counts.amounts, squares, moments) for rate in rates])
    found = np.stack([share.value, *share.bounds(tail, share.rest_to_event_weight[:, -1:])], 1)
    return np.where(np.isnan(found[:, :1]), np.nan, found)


class Difference(NamedTuple):
    """Each group's rate minus that of its other rows. The arrays are [rates, groups]."""

    low: Array
    high: Array
    could_be_higher: NDArray[np.bool_]  # Whether a rate of 1 would be shown to exceed the others',
    could_be_lower: NDArray[np.bool_]  # and whether a rate of 0 would be shown to fall short.


def differences(compared: Sequence[tuple[Rate, Counts, Counts]], tail: float) -> Difference:
    """For each rate, between each group's counts and its other rows', by Newcombe's method.

    Each end of an interval is wrong with a chance of at most about `tail`.
    """
    moments = cache(_moments)  # Several rates are read from each table.
    pairs = [
        [_share_of(rate, side, moments(side, side)) for side in sides] for rate, *sides in compared
    ]
    own, others = (Share.stacked(side) for side in zip(*pairs, strict=True))
    units = np.minimum(own.units, others.units)
    correlation = np.stack(
        [_correlation(*x, n, moments) for x, n in zip(compared, units, strict=True)]
    )
    pooled = Share(*(x + y for x, y in zip(vars(own).values(), vars(others).values(), strict=True)))
    (own_low, own_high), (low, high) = (
        side.bounds(tail, pooled.rest_to_event_weight) for side in (own, others)
    )

    def joined(first: Array, second: Array) -> Array:
        squared: Array = first**2 + second**2 - 2 * correlation * first * second
        return np.asarray(np.sqrt(squared.clip(0)))

    value, rest = own.value, others.value
    at_extreme = 1 - tail ** ratio(np.ones(1), own.units * own.gain_from_mixed_clusters(tail))
    return Difference(
        low=(value - rest - joined(value - own_low, high - rest)).clip(-1),
        high=(value - rest + joined(own_high - value, rest - low)).clip(max=1),
        could_be_higher=1 - rest > joined(at_extreme, high - rest),
        could_be_lower=rest > joined(at_extreme, rest - low),
    )


def _moments(first: Counts, second: Counts) -> Array | None:
    """For the groups, without all rows."""
    if first.by_cluster is None or second.by_cluster is None:
        return None
    return cluster_moments(first.by_cluster, second.by_cluster)[:-1]


def _share_of(rate: Rate, counts: Counts, moments: Array | None) -> Share:
    """For the groups, without all rows."""
    squares = counts.rows if counts.squares is None else counts.squares
    return Share.of(rate, counts.amounts[:-1], squares[:-1], moments)


def _correlation(
    rate: Rate,
    own: Counts,
    others: Counts,
    clusters: Array,
    moments: Callable[[Counts, Counts], Any],
) -> Array:
    """Between the two sides' errors, where clusters hold rows of both.

    A positive one narrows the interval, so it is taken at three standard errors less.
    """
    if (across := moments(own, others)) is None:
        return np.zeros(len(own.groups))

    def standardised(side: Counts) -> Array:
        errors, within = (
            residuals(rate, side.rate(rate)[:-1], across.shape[-1]),
            moments(side, side),
        )
        squares, scale = (summed_products(x, within, x) for x in (errors, abs(errors)))
        # The terms cancel where every cluster has the same rate, and what is left is rounding.
        return ratio(errors, np.sqrt(squares * (squares > _ROUNDING * scale))[:, None])

    observed = np.nan_to_num(summed_products(standardised(own), across, standardised(others)))
    margin = 3 / np.sqrt(np.fmax(clusters - 3, 1e-9))
    least: Array = np.tanh(np.arctanh(observed.clip(0, 0.99)) - margin).clip(0)
    return np.where(observed > 0, least, observed)


def p_values(mistakes: Any, tested: Any, max_risk: float) -> Array:
    """The chance of so few mistakes if the risk were `max_risk`. It is 1 with no rows."""
    from scipy.special import betainc

    good = np.asarray(tested - mistakes, dtype=np.float64)
    chance = betainc(np.where(good > 0, good, 1), mistakes + 1.0, 1 - max_risk)
    return np.where(good > 0, chance, 1.0)


def strength(mistakes: Any, tested: Any, max_risk: float) -> Array:
    """Chernoff's exponent, which minus the log of the p-value is at least. 0 from the limit up."""
    from scipy.special import rel_entr

    rate = np.minimum(mistakes / np.maximum(tested, 1), max_risk)
    return np.asarray(tested * (rel_entr(rate, max_risk) + rel_entr(1 - rate, 1 - max_risk)))


def quick_p_values(mistakes: Any, tested: Any, max_risk: float) -> Array:
    """Upper bounds on `p_values`, which are exact unless negligible or the limit is reached."""
    bound = np.exp(-strength(mistakes, tested, max_risk))
    close = (bound > _NEGLIGIBLE) & (bound < 1)
    if np.max(tested, initial=0) >= 2**31:  # Two such counts do not fit in one integer.
        bound[close] = p_values(mistakes[close], tested[close], max_risk)
        return bound
    # Small groups have few distinct counts, and finding those is quicker than the sums.
    pairs, places = np.unique(tested[close] << 32 | mistakes[close], return_inverse=True)
    bound[close] = p_values(pairs & (2**32 - 1), pairs >> 32, max_risk)[places]
    return bound


@lru_cache(maxsize=4096)  # Thousands of small groups have few distinct rates.
def rows_to_pass(rate: float, max_risk: float, level: float) -> int | None:
    """The tested rows at which mistakes at this rate reach a p-value of `level`, if any do."""
    if not rate < max_risk:
        return None

    def passes(rows: int) -> bool:
        return bool(p_values(rate * rows, rows, max_risk) <= level)

    low, high = 0, 1
    while not passes(high):
        if high > 2**50:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = math.ceil((low + high) / 2)
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high
