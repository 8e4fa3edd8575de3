"""Estimators of the sufficiency gap, and what they give when the groups make no difference.

An estimator is made from tables [groups, bins] of rows and score sums, with no empty group or bin.
It maps tables of positives [..., groups, bins] to the gap [...] and each group's [..., groups].
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Estimator: TypeAlias = Callable[[Array], tuple[Array, Array]]
# Makes so many tables of positives, as they might be if the groups made no difference.
Draw: TypeAlias = Callable[[np.random.Generator, int], Array]

CHUNK_CELLS = 2**20
# Gaps that are equal but for rounding must count as ties.
ROUNDING = 1e-12


def deviations(totals: Array, counts: Array) -> Array:
    """From tables [groups, strata]: for each group, |its mean - the pooled mean| over its rows."""
    pooled = totals.sum(-2, keepdims=True) / np.maximum(counts.sum(0), 1)
    summed: Array = np.abs(totals - counts * pooled).sum(-1)
    return summed


def binned(rows: Array, sums: Array) -> Estimator:
    """Compares a group with all rows in each bin. Every row weighs the same."""
    group_rows = rows.sum(1)

    def estimate(positives: Array) -> tuple[Array, Array]:
        summed = deviations(positives, rows)
        return summed.sum(-1) / group_rows.sum(), summed / group_rows

    return estimate


def interpolated(rows: Array, sums: Array) -> Estimator:
    """Reads a group's curve at the pooled bin means. Every bin and every group weighs the same."""
    divisor, bin_rows = np.maximum(rows, 1), rows.sum(0)
    means, targets = sums / divisor, sums.sum(0) / bin_rows
    last = len(targets) - 1
    left = _nearest_before(rows > 0, means <= targets)
    right = last - _nearest_before(rows[:, ::-1] > 0, (means >= targets)[:, ::-1])[:, ::-1]
    # The curve is flat beyond its ends.
    left, right = np.where(left < 0, right, left), np.where(right > last, left, right)
    group = np.arange(len(rows))[:, None]
    low, span = means[group, left], means[group, right] - means[group, left]
    weight = np.divide(targets - low, span, out=np.zeros_like(span), where=span > 0).clip(0, 1)

    def estimate(positives: Array) -> tuple[Array, Array]:
        rates = positives / divisor
        curves = (1 - weight) * rates[..., group, left] + weight * rates[..., group, right]
        gaps = np.abs(curves - positives.sum(-2, keepdims=True) / bin_rows).mean(-1)
        return gaps.mean(-1), gaps

    return estimate


def _nearest_before(occupied: Array, own_will_do: Array) -> Array:
    """For each cell, its own bin if that will do, else the group's last occupied one, or -1."""
    bins = np.arange(occupied.shape[1])
    latest = np.maximum.accumulate(np.where(occupied, bins, -1), axis=1)
    earlier = np.pad(latest[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
    return np.where(occupied & own_will_do, bins, earlier)


class Baseline(NamedTuple):
    null_gap: float
    p_value: float
    group_null_gap: Array
    group_p_value: Array


def shuffled(rows: Array, positives: Array) -> Draw:
    """Shuffles the labels within each bin.

    A shuffle deals a bin's positives out among its groups' rows, which is one hypergeometric draw,
    so its cost does not grow with the rows.
    """
    bins = list(zip(rows.T, positives.sum(0), strict=True))

    def draw(generator: np.random.Generator, size: int) -> Array:
        dealt = [generator.multivariate_hypergeometric(*each, size=size) for each in bins]
        return np.stack(dealt, -1)

    return draw


def flipped(counts: Array) -> Draw:
    """From [clusters, groups, bins, labels]. Rows of a cluster cannot be shuffled apart.

    So each cluster's surplus of positives over its bins' rates gets a random sign instead.
    """
    rows, positives = counts.sum(-1), counts[..., 1]
    expected = rows * (positives.sum((0, 1)) / rows.sum((0, 1)))
    surplus, centre = positives - expected, expected.sum(0)

    def draw(generator: np.random.Generator, size: int) -> Array:
        signs = generator.choice([-1.0, 1.0], (size, len(surplus)))
        return np.asarray(centre + np.tensordot(signs, surplus, 1))

    return draw


def baseline(
    estimate: Estimator, draw: Draw, positives: Array, permutations: int, seed: int
) -> Baseline:
    generator = np.random.default_rng(seed)
    estimates = [estimate(positives[None])]
    chunk = max(CHUNK_CELLS // positives.size, 1)
    for done in range(0, permutations, chunk):
        estimates.append(estimate(draw(generator, min(chunk, permutations - done))))
    # The observed gaps come first. Counting them among the shuffles makes the p-values exact.
    gaps, group_gaps = (np.concatenate(parts) for parts in zip(*estimates, strict=True))

    # Holding each group against a shuffle's most extreme one corrects for the number of groups.
    spread = group_gaps.std(0)
    excess = (group_gaps - group_gaps.mean(0)) / np.where(spread > ROUNDING, spread, np.inf)
    return Baseline(
        null_gap=float(gaps[1:].mean()),
        p_value=float(_share_reaching(gaps, gaps[:1])[0]),
        group_null_gap=group_gaps[1:].mean(0),
        group_p_value=np.where(spread > ROUNDING, _share_reaching(excess.max(1), excess[0]), 1.0),
    )


def _share_reaching(values: Array, observed: Array) -> Array:
    below = np.searchsorted(np.sort(values), observed - ROUNDING)
    return (len(values) - below) / len(values)
