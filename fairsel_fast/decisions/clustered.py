"""Tests that hold however alike the rows of a cluster are.

The risk is by person: pick one of a group's clusters, and then one of its rows in that group. A
risk by row has no such test, since one huge cluster that the sample missed could outweigh the rest.

Two tests share the level. One is the binomial test of one random row from each cluster, which is
the stronger where a cluster's rows are much alike. The other bets on every cluster's mean.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fairsel_fast.decisions.pilot import Indices
from fairsel_fast.decisions.risks import CLEARED, DEFERRED, FLAGGED, STATES, Floats
from fairsel_fast.decisions.tally import ALL, Bucketed, Counts, Tally
from fairsel_fast.inputs.groups import Groups
from fairsel_fast.inputs.identities import rows_of_each

_STAKES, _LARGEST_STAKE = 5, 0.9


class ClusterTally:
    """Its `p_values` are those of a `Tally`, for some rows in a random order."""

    def __init__(self, bucketed: Bucketed, shuffled: Indices) -> None:
        assert bucketed.sample.clusters is not None
        cells, clusters = bucketed.cells.cpu().numpy(), bucketed.sample.clusters.cpu().numpy()
        one_each = np.zeros((len(bucketed.names) + 1, bucketed.size), np.int32)
        self._parts: list[tuple[Indices, Indices, Floats]] = []
        for table, rows in zip(one_each, _members(bucketed, shuffled), strict=True):
            _, first, cluster, sizes = np.unique(
                clusters[rows], return_index=True, return_inverse=True, return_counts=True
            )
            table[:] = np.bincount(cells[rows[first]], minlength=table.size)
            self._parts.append((cluster, cells[rows], 1 / sizes[cluster]))
        self.one_each = Tally.of(one_each, bucketed.all.spans)

    def p_values(
        self, groups: Indices, cells: Counts, limit: float, candidates: Indices | slice = ALL
    ) -> Floats:
        # Each row's gain is at least -1, and their mean is positive only below the limit.
        gains = (limit * cells[0] - cells[1]) / (1 - limit)
        bets = [_bet(*self._moments(group, gains, candidates), limit) for group in groups.tolist()]
        exact = self.one_each.p_values(groups, cells, limit, candidates)
        return np.asarray(np.minimum(2 * np.minimum(exact, bets), 1))

    def rate(self, group: int, cells: Counts, candidate: int) -> float | None:
        """The risk by person on these rows."""
        _, own, weights = self._parts[group]
        bucket, state = np.divmod(own, STATES)
        start, end = self.one_each.spans[:, candidate]
        decision = np.select([bucket < start, bucket >= end], [CLEARED, FLAGGED], DEFERRED)
        tested, mistakes = cells[:, decision, state] @ weights
        return float(mistakes / tested) if tested else None

    def _moments(
        self, group: int, gains: Floats, candidates: Indices | slice
    ) -> tuple[int, Floats, Floats]:
        """The clusters, and for each candidate the sum of their mean gains and of the squares."""
        cluster, own, weights = self._parts[group]
        count = int(cluster.max(initial=-1)) + 1
        used, bucket = np.unique(own // STATES, return_inverse=True)
        start, end = used.searchsorted(self.one_each.spans[:, candidates])
        # A cluster's gain is `deferred`, plus what its cleared and its flagged buckets add.
        deferred = gains[DEFERRED, 0]
        cleared, flagged = (
            sparse.csr_array(
                (weights * (gains[decision] - deferred)[own % STATES], (cluster, places + 1)),
                shape=(count, len(used) + 1),
            )
            for decision, places in ((CLEARED, bucket), (FLAGGED, len(used) - 1 - bucket))
        )
        rest = len(used) - end

        def products(one: sparse.csr_array, other: sparse.csr_array) -> Floats:
            return np.asarray((one.T @ other).toarray().cumsum(0).cumsum(1))

        sums = cleared.sum(0).cumsum()[start] + flagged.sum(0).cumsum()[rest]
        squares = products(cleared, cleared)[start, start] + products(flagged, flagged)[rest, rest]
        squares += 2 * products(cleared, flagged)[start, rest]
        return count, sums + count * deferred, squares + deferred * (2 * sums + count * deferred)


def _bet(clusters: int, sums: Floats, squares: Floats, limit: float) -> Floats:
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
