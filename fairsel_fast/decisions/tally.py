"""The rows counted once, from which every candidate's counts follow.

The rows are sorted into buckets that no cut-off splits, from the surest cleared row to the surest
flagged one. A candidate then clears the buckets before its span, and flags those after it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.decisions.candidates import Candidates
from fairsel_fast.decisions.lookup import bucket_of
from fairsel_fast.decisions.pilot import Indices
from fairsel_fast.decisions.risks import (
    CLEARED,
    DEFERRED,
    FLAGGED,
    POSITIVE,
    STATES,
    Floats,
    quick_p_values,
)
from fairsel_fast.decisions.sample import Sample
from fairsel_fast.decisions.scale import Scored
from fairsel_fast.inputs.groups import Groups
from fairsel_fast.metrics.decisions import DecisionCounts

CELLS_EACH = 600 * STATES
EVERYONE = np.array([-1])  # In place of groups: all rows.
ALL = slice(None)
_CELLS_AT_ONCE = 2**16

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Tally:
    before: NDArray[np.int32]  # [groups and then everyone, buckets + 1, state]: running sums.
    spans: Indices  # [2, candidates]: the first bucket that is deferred, and the first flagged.

    @classmethod
    def of(cls, table: NDArray[np.int32], spans: Indices) -> "Tally":
        """From counts by cell, which is a bucket and a state."""
        before = np.zeros((len(table), table.shape[1] // STATES + 1, STATES), np.int32)
        np.cumsum(table.reshape(len(table), -1, STATES), 1, out=before[:, 1:])
        return cls(before, spans)

    @property
    def rows(self) -> Counts:
        """Of each group, and last of everyone."""
        return np.asarray(self.before[:, -1].sum(1, dtype=np.int64))

    def counts(self, groups: Indices, cells: Counts, candidates: Indices | slice = ALL) -> Counts:
        """[2, groups, candidates]: the tested rows and the mistakes, as `Risk.cells` has them."""
        start, end = spans = self.spans[:, candidates]
        if 4 * spans.size > self.before.shape[1]:
            before = self.before[groups]
        else:
            before = self.before[groups[:, None], np.append(spans, -1)]
            start, end = np.arange(spans.size).reshape(2, -1)
        steps = cells[:, CLEARED] - cells[:, DEFERRED], cells[:, DEFERRED] - cells[:, FLAGGED]
        # Float64 is exact here, and much the quickest to multiply.
        sums = np.tensordot(
            np.array([*steps, cells[:, FLAGGED]], float), before.astype(float), (2, 2)
        )
        found = sums[0].take(start, 2) + sums[1].take(end, 2) + sums[2, ..., -1:]
        return np.asarray(found, dtype=np.int64)

    def p_values(
        self, groups: Indices, cells: Counts, limit: float, candidates: Indices | slice = ALL
    ) -> Floats:
        """[groups, candidates], against the claim that the rate is above the limit."""
        tested, mistakes = self.counts(groups, cells, candidates)
        return quick_p_values(mistakes, tested, limit)


def batches(groups: Indices, candidates: int) -> Iterator[Indices]:
    size = max(_CELLS_AT_ONCE // max(candidates, 1), 1)
    return (groups[start : start + size] for start in range(0, len(groups), size))


class Bucketed:
    """A sample, with each row's bucket and state as one number."""

    def __init__(self, sample: Sample, candidates: Candidates) -> None:
        bucket, self._spans, buckets = _buckets(sample.rows, candidates)
        confused = sample.wrong & ~sample.rows.flagged
        self.cells = bucket.mul_(STATES).add_(
            torch.maximum(confused.byte(), sample.positive.byte() * POSITIVE)
        )
        self.sample, self.size = sample, buckets * STATES
        table = self._count(None)
        self.known = sample.groups.known(table[:-1].sum(1))
        self.names = sample.groups.names_of(self.known)
        self.all = self._tally(table)

    def tally_of(self, rows: Indices) -> Tally:
        return self._tally(self._count(torch.from_numpy(rows).to(self.cells.device)))

    def decisions(self, candidate: int | None) -> DecisionCounts:
        """What a candidate does to the rows. None defers them all."""
        before = self.all.before
        start, end = (0, -1) if candidate is None else self._spans[:, candidate]
        parts = before[:, -1] - before[:, end], before[:, start], before[:, end] - before[:, start]
        found = np.stack(parts, 2, dtype=np.int64)
        counts = torch.from_numpy(np.stack([found[:, :POSITIVE].sum(1), found[:, POSITIVE]], 1))
        return DecisionCounts(counts[-1], self.names, counts[:-1])

    def _count(self, rows: Tensor | None) -> NDArray[np.int32]:
        groups = self.sample.groups if rows is None else self.sample.groups_of(rows)
        cells = self.cells if rows is None else self.cells[rows]
        table = groups.count(cells, self.size).int()
        if isinstance(groups, Groups):  # Each row is in one, if only the unknown one.
            everyone = table.sum(0)
        else:
            everyone = cells.bincount(minlength=self.size)
        return torch.cat([table, everyone.int()[None]]).cpu().numpy()

    def _tally(self, table: NDArray[np.int32]) -> Tally:
        return Tally.of(table[np.append(self.known, -1)], self._spans)


def _buckets(rows: Scored, candidates: Candidates) -> tuple[Tensor, Indices, int]:
    """Each row's bucket, each candidate's span, and the number of buckets."""
    scale, cutoffs = rows.scale, candidates.cutoffs.reshape(2, -1)
    falls = scale.sign(True) < 0
    if scale.cut is not None:  # Each cut-off becomes the first value of a bucket.
        low, high = cutoffs[::-1] if falls else cutoffs
        is_strict = (high == low) | (high == scale.cut)
        high = np.where(is_strict, np.nextafter(high, math.inf), high)
        cutoffs = np.stack([np.nextafter(low, math.inf), high])
    never = np.isnan(cutoffs)
    edges = np.unique(cutoffs[~never])
    inner = torch.from_numpy(edges).to(rows.values.device)
    bucket = bucket_of(rows.values, inner)
    firsts, count = edges.searchsorted(cutoffs) + 1, len(edges) + 1
    if scale.cut is None:  # The cleared rows are laid out backwards, before the flagged ones.
        bucket = (count + bucket).where(rows.flagged, count - 1 - bucket)
        firsts, count = count + np.stack([-firsts[0], firsts[1]]), 2 * count
    spans = np.where(never, [[0], [count]], firsts)
    if falls:
        return count - 1 - bucket, count - spans[::-1], count
    return bucket, spans, count
