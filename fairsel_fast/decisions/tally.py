"""The rows counted once, from which every candidate's counts follow."""

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.decisions.candidates import STEPS, Candidates, buckets
from fairsel_fast.decisions.risks import POSITIVE, STATES, Risk
from fairsel_fast.decisions.sample import Sample
from fairsel_fast.inputs.groups import Groups
from fairsel_fast.metrics.decisions import DecisionCounts

CELLS_EACH = (2 * STEPS + 1) * 2 * STATES
Counts = NDArray[np.int64]


class Tally:
    """Its tables are [groups, buckets, cleared or flagged, state]."""

    def __init__(self, sample: Sample, candidates: Candidates, risk: Risk) -> None:
        bucket, accepts = buckets(sample.rows, candidates)
        self._accepts, self._pairs, self._risk = accepts.astype(np.float64), candidates.pairs, risk
        shape = (accepts.shape[2], 2, STATES)
        size = int(np.prod(shape))
        states = torch.maximum(sample.wrong.byte(), sample.positive.byte() * POSITIVE)
        states.add_(sample.rows.flagged, alpha=STATES)
        cells = bucket.mul_(2 * STATES).add_(states)

        table = sample.groups.count(cells, size).cpu().numpy()
        known = sample.groups.known(table.sum(1))
        self.names = sample.groups.names_of(known)
        self._table = table[known].reshape(-1, *shape)
        self.group_rows: Counts = self._table.sum((1, 2, 3))
        if isinstance(sample.groups, Groups):  # Each row is in one, if only the unknown one.
            everyone = table.sum(0)
        else:
            everyone = cells.bincount(minlength=size).cpu().numpy()
        self._everyone = everyone.reshape(1, *shape)
        self.accepted = self._accepted(self._everyone.sum(3), slice(None))[0]

    def counts(
        self, groups: NDArray[np.intp] | slice, candidates: list[int] | slice = slice(None)
    ) -> tuple[Counts, Counts]:
        """The tested rows and the mistakes, each as [groups, candidates]."""
        table = self._table[groups]
        tested, mistakes = (
            self._accepted(np.einsum("gbfs,fs->gbf", table, cells), candidates)
            for cells in self._risk.cells()
        )
        return tested, mistakes

    def decisions(self, candidate: int | None) -> DecisionCounts:
        """What a candidate does to the rows. None defers them all."""
        accepts = np.zeros((2, self._accepts.shape[2]), np.int64)
        if candidate is not None:
            accepts[:] = self._accepts[(0, 1), self._pairs[:, candidate]]

        def by_label_and_decision(table: Counts) -> torch.Tensor:
            cleared, flagged = np.einsum("gbfs,fb->fgs", table, accepts)
            found = np.stack([flagged, cleared, table.sum((1, 2)) - flagged - cleared], 2)
            return torch.from_numpy(np.stack([found[:, :POSITIVE].sum(1), found[:, POSITIVE]], 1))

        everyone, by_group = map(by_label_and_decision, (self._everyone, self._table))
        return DecisionCounts(everyone[0], self.names, by_group)

    def _accepted(self, table: Counts, candidates: list[int] | slice) -> Counts:
        # Counts are below 2**53, so products in float64 are exact, and much the quickest.
        cleared, flagged = (
            (table[:, :, side] @ self._accepts[side].T)[:, self._pairs[side, candidates]]
            for side in (0, 1)
        )
        return np.asarray(cleared + flagged, dtype=np.int64)
