"""Sums of squares and products over clusters, from which the variance of any rate follows.

A table by cluster has millions of cells. Each cluster's events, and its residual from a rate, are
linear in its outcomes. So one pass over the table for the products of its outcomes serves them all.
"""

import numpy as np
import torch

from fairsel_fast.counts.rates import Rate
from fairsel_fast.counts.table import Array
from fairsel_fast.ops import cluster_moments as op


def cluster_moments(first: Array, second: Array) -> Array:
    """[..., groups, outcomes, outcomes], from two tables [..., clusters, groups, outcomes]."""
    if first.ndim == 3:
        tables = (torch.from_numpy(np.require(x, np.float64, ("C", "W"))) for x in (first, second))
        return np.asarray(op.cluster_moments(*tables))
    moments = np.empty((*first.shape[:-3], *first.shape[-2:], first.shape[-1]))
    for at in range(len(first)):
        moments[at] = cluster_moments(first[at], second[at if len(second) > 1 else 0])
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
