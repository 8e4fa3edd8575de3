"""Sums of squares and products over clusters, from which the variance of any rate follows.

A table by cluster has millions of cells. Each cluster's events, and its residual from a rate, are
linear in its outcomes. So one pass over the table for the products of its outcomes serves them all.
"""

import numpy as np

from fairsel_fast.counts.rates import Rate
from fairsel_fast.counts.table import Array

_CLUSTERS_AT_ONCE = 256  # So that they stay in cache while each group's outcomes are read.


def cluster_moments(first: Array, second: Array) -> Array:
    """[..., groups, outcomes, outcomes], from two tables [..., clusters, groups, outcomes]."""
    left, right = np.moveaxis(first, -3, -1), np.moveaxis(second, -3, -2)
    moments: Array = left[..., :_CLUSTERS_AT_ONCE] @ right[..., :_CLUSTERS_AT_ONCE, :]
    for start in range(_CLUSTERS_AT_ONCE, left.shape[-1], _CLUSTERS_AT_ONCE):
        some = slice(start, start + _CLUSTERS_AT_ONCE)
        moments += left[..., some] @ right[..., some, :]
    return moments


def summed_products(first: Array, moments: Array, second: Array) -> Array:
    """The sum over clusters of the product of two combinations [..., outcomes] of outcomes."""
    sums: Array = np.einsum("...i,...ij,...j->...", first, moments, second)
    return sums


def indicators(rate: Rate, outcomes: int) -> Array:
    """[2, outcomes]: the combinations that give a rate's events, and the rest of its rows."""
    sides = rate.event_outcomes, rate.among_outcomes - rate.event_outcomes
    return np.array([[outcome in side for outcome in range(outcomes)] for side in sides], float)


def residuals(rate: Rate, values: Array, outcomes: int) -> Array:
    """[..., outcomes]: the combinations that give the events beyond those that `values` expect."""
    events, rest = indicators(rate, outcomes)
    combinations: Array = events - values[..., None] * (events + rest)
    return combinations
