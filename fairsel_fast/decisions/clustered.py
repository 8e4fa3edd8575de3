"""Tests that hold however alike the rows of a cluster are.

The risk is by person: pick one of a group's clusters, and then one of its rows in that group. A
risk by row has no such test, since one huge cluster that the sample missed could outweigh the rest.

Two tests share the level. One is the binomial test of one random row from each cluster, which is
the stronger where a cluster's rows are much alike. The other bets on every cluster's mean.
"""

import math
from collections.abc import Iterator

import numpy as np

from fairsel_fast.counts.rates import Rate
from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.pilot import Indices
from fairsel_fast.decisions.tally import ALL, STATES, Bucketed, CandidateCounts, cells_of
from fairsel_fast.inputs.groups import Groups
from fairsel_fast.inputs.identities import rows_of_each
from fairsel_fast.metrics.decisions import CLEARED, DEFERRED, FLAGGED

_STAKES, _LARGEST_STAKE = 5, 0.9


class ClusterTally:
    """Its `p_values` are those of a `CandidateCounts`, for some rows in a random order."""

    def __init__(self, bucketed: Bucketed, shuffled: Indices) -> None:
        assert bucketed.sample.clusters is not None
        cells, clusters = bucketed.cells.cpu().numpy(), bucketed.sample.clusters.cpu().numpy()
        one_each = np.zeros((len(bucketed.names) + 1, bucketed.size), np.int32)
        self._parts: list[tuple[Indices, Indices, Array]] = []
        for table, rows in zip(one_each, _members(bucketed, shuffled), strict=True):
            _, first, cluster, sizes = np.unique(
                clusters[rows], return_index=True, return_inverse=True, return_counts=True
            )
            table[:] = np.bincount(cells[rows[first]], minlength=table.size)
            self._parts.append((cluster, cells[rows], 1 / sizes[cluster]))
        self.one_each = CandidateCounts.of(one_each, bucketed.all.spans)

    def p_values(
        self, groups: Indices, rate: Rate, limit: float, candidates: Indices | slice = ALL
    ) -> Array:
        # Each row's gain is at least -1, and their mean is positive only below the limit.
        cells = cells_of(rate)
        gains = (limit * cells[0] - cells[1]) / (1 - limit)
        bets = [_bet(*self._moments(group, gains, candidates), limit) for group in groups.tolist()]
        exact = self.one_each.p_values(groups, rate, limit, candidates)
        return np.asarray(np.minimum(2 * np.minimum(exact, bets), 1))

    def rate(self, group: int, rate: Rate, candidate: int) -> float | None:
        """The risk by person on these rows."""
        _, own, weights = self._parts[group]
        bucket, state = np.divmod(own, STATES)
        start, end = self.one_each.spans[:, candidate]
        decision = np.select([bucket < start, bucket >= end], [CLEARED, FLAGGED], DEFERRED)
        tested, mistakes = cells_of(rate)[:, decision, state] @ weights
        return float(mistakes / tested) if tested else None

    def _moments(
        self, group: int, gains: Array, candidates: Indices | slice
    ) -> tuple[int, Array, Array]:
        """The clusters, and for each candidate the sum of their mean gains and of the squares."""
        from scipy import sparse  # It is slow to load, and rows with no clusters do without it.

        cluster, own, weights = self._parts[group]
        count = int(cluster.max(initial=-1)) + 1
        used, bucket = np.unique(own // STATES, return_inverse=True)
        start, end = used.searchsorted(self.one_each.spans[:, candidates])

        # A cluster's gain is what it has with every row deferred, plus what its cleared and its
        # flagged buckets add. The first is in column 0 of `cleared`, which every candidate sums.
        def by_bucket(per_state: Array, columns: Indices) -> sparse.csr_array:
            terms = weights * per_state[own % STATES], (cluster, columns)
            return sparse.csr_array(terms, shape=(count, len(used) + 1))

        cleared = by_bucket(gains[DEFERRED], 0 * bucket)
        cleared = cleared + by_bucket(gains[CLEARED] - gains[DEFERRED], bucket + 1)
        flagged = by_bucket(gains[FLAGGED] - gains[DEFERRED], len(used) - bucket)
        rest = len(used) - end

        def products(one: sparse.csr_array, other: sparse.csr_array) -> Array:
            return np.asarray((one.T @ other).toarray().cumsum(0).cumsum(1))

        sums = cleared.sum(0).cumsum()[start] + flagged.sum(0).cumsum()[rest]
        squares = products(cleared, cleared)[start, start] + products(flagged, flagged)[rest, rest]
        squares += 2 * products(cleared, flagged)[start, rest]
        return count, sums, squares


def _bet(clusters: int, sums: Array, squares: Array, limit: float) -> Array:
    """One over the wealth from staking a share on each cluster's gain x: Markov's inequality.

    The wealth is bounded below through log(1 + sx) >= sx + (s + log(1 - s)) x², for x >= -1.
    """
    cautious = min(2.5 * math.sqrt((1 - limit) / limit / max(clusters, 1)), 0.5)
    stakes = np.geomspace(cautious, _LARGEST_STAKE, _STAKES)[:, None]
    logs = stakes * sums + (stakes + np.log1p(-stakes)) * squares
    return np.asarray(1 / np.exp(logs.clip(-600, 600)).mean(0))


def _members(bucketed: Bucketed, rows: Indices) -> Iterator[Indices]:
    """Those of the rows that are in each group, in their order, and last all of them."""
    groups = bucketed.sample.groups
    if isinstance(groups, Groups):
        indices = groups.indices().cpu().numpy()[rows]
        order = indices.argsort(kind="stable")
        starts, ends = indices[order].searchsorted([bucketed.known, bucketed.known + 1])
        yield from (rows[order[start:end]] for start, end in zip(starts, ends, strict=True))
    else:
        own = rows_of_each(groups.bits.cpu()[rows], len(groups.names))
        yield from (rows[each.numpy()] for each in own)
    yield rows
