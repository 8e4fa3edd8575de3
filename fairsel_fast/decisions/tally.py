"""The rows counted once, from which every candidate's counts follow.

The rows are sorted into buckets that no cut-off splits, from the surest cleared row to the surest
flagged one. A candidate then clears the buckets before its span, and flags those after it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.counts import rates
from fairsel_fast.counts.bounds import quick_p_values
from fairsel_fast.counts.rates import Rate
from fairsel_fast.counts.table import Array, Counts
from fairsel_fast.decisions.candidates import Candidates
from fairsel_fast.decisions.lookup import bucket_of
from fairsel_fast.decisions.pilot import Indices
from fairsel_fast.decisions.sample import Sample
from fairsel_fast.decisions.scale import Scored
from fairsel_fast.inputs.columns import pieces_of
from fairsel_fast.inputs.groups import Groups
from fairsel_fast.metrics.decisions import CLEARED, DEFERRED, FLAGGED
from fairsel_fast.ops.sums import sums_by

# A row's state is its label: a negative, a negative that is taken for another negative class, or a
# positive. With the decision, it gives the row's outcome.
POSITIVE, STATES = 2, 3
_OUTCOME_OF = np.array(
    [
        [rates.FALSE_POSITIVE, rates.FALSE_POSITIVE, rates.TRUE_POSITIVE],
        [rates.TRUE_NEGATIVE, rates.OTHER_MISTAKE, rates.FALSE_NEGATIVE],
        [rates.DEFERRED_NEGATIVE, rates.DEFERRED_NEGATIVE, rates.DEFERRED_POSITIVE],
    ]
)
CELLS_EACH = 600 * STATES
EVERYONE = np.array([-1])  # In place of groups: all rows.
ALL = slice(None)
_CELLS_AT_ONCE = 2**16

Integers = NDArray[np.int64]
Table = NDArray[np.int32 | np.int64]  # Only counted lines need the wider type.


@cache
def cells_of(rate: Rate) -> Integers:
    """[2, decision, state]: 1 for the rows that the rate is among, and for its events."""
    sets = rate.among_outcomes, rate.event_outcomes
    return np.array([np.isin(_OUTCOME_OF, list(outcomes)) for outcomes in sets], np.int64)


@dataclass(frozen=True)
class CandidateCounts:
    """The counts of thousands of candidates at once, as running sums over the buckets."""

    before: Table  # [groups and then everyone, buckets + 1, state]: running sums.
    spans: Indices  # [2, candidates]: the first bucket that is deferred, and the first flagged.

    @classmethod
    def of(cls, table: Table, spans: Indices) -> "CandidateCounts":
        """Sums a table of counts by cell. A cell is a bucket and a state."""
        before = np.zeros((len(table), table.shape[1] // STATES + 1, STATES), table.dtype)
        np.cumsum(table.reshape(len(table), -1, STATES), 1, out=before[:, 1:])
        return cls(before, spans)

    @property
    def rows(self) -> Integers:
        """The number of rows in each group, and last in all."""
        return np.asarray(self.before[:, -1].sum(1, dtype=np.int64))

    def counts(self, groups: Indices, rate: Rate, candidates: Indices | slice = ALL) -> Integers:
        """[2, groups, candidates]: the rows that the rate is among, and its events."""
        cells = cells_of(rate)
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
        totals = sums[0].take(start, 2) + sums[1].take(end, 2) + sums[2, ..., -1:]
        return np.asarray(totals, dtype=np.int64)

    def p_values(
        self, groups: Indices, rate: Rate, limit: float, candidates: Indices | slice = ALL
    ) -> Array:
        """The p-values, [groups, candidates], of the hypothesis that the rate is too high."""
        tested, mistakes = self.counts(groups, rate, candidates)
        return quick_p_values(mistakes, tested, limit)


def batches(groups: Indices, candidates: int) -> Iterator[Indices]:
    size = max(_CELLS_AT_ONCE // max(candidates, 1), 1)
    return (groups[start : start + size] for start in range(0, len(groups), size))


class Bucketed:
    """A sample, with each row's bucket and state as one number.

    `rules` are the candidates, or one rule's decision for each row, which is then candidate 0.
    """

    def __init__(self, sample: Sample, rules: Candidates | Tensor) -> None:
        if isinstance(rules, Candidates):
            bucket, self._spans, buckets = _buckets(sample.rows, rules)
        else:
            bucket = (rules == DEFERRED).int() + 2 * (rules == FLAGGED).int()
            self._spans, buckets = np.array([[1], [2]]), 3
        columns = bucket, sample.wrong, sample.rows.flagged, sample.positive
        for cells, wrong, flagged, positive in zip(*map(pieces_of, columns), strict=True):
            confused = (wrong & ~flagged).view(torch.uint8)
            cells.mul_(STATES).add_(torch.maximum(confused, positive.view(torch.uint8) * POSITIVE))
        self.cells = bucket
        self.sample, self.size = sample, buckets * STATES
        table = self._count(None)
        self.known = sample.groups.known(table[:-1].sum(1))
        self.names = sample.groups.names_of(self.known)
        self.all = self._tally(table)

    def tally_of(self, rows: Indices) -> CandidateCounts:
        """Each index stands for one row, even where a line stands for many."""
        return self._tally(self._count(torch.from_numpy(rows).to(self.cells.device)))

    def counts(self, candidate: int | None) -> Counts:
        """What a candidate does to the rows. None defers them all."""
        before = self.all.before
        start, end = (0, -1) if candidate is None else self._spans[:, candidate]
        parts = before[:, -1] - before[:, end], before[:, start], before[:, end] - before[:, start]
        return Counts(
            self.names, np.hstack(parts) @ np.eye(len(rates.OUTCOMES))[_OUTCOME_OF.ravel()]
        )

    def _count(self, rows: Tensor | None) -> Table:
        groups = self.sample.groups if rows is None else self.sample.groups_of(rows)
        cells, counts = (
            (self.cells, self.sample.counts) if rows is None else (self.cells[rows], None)
        )
        dtype = torch.int32 if self.sample.counts is None else torch.int64
        table = groups.count(cells, self.size, counts).to(dtype)
        is_partition = isinstance(groups, Groups)  # Each row is in one, if only the unknown one.
        everyone = table.sum(0) if is_partition else sums_by(cells, counts, self.size)
        return torch.cat([table, everyone.to(dtype)[None]]).cpu().numpy()

    def _tally(self, table: Table) -> CandidateCounts:
        return CandidateCounts.of(table[np.append(self.known, -1)], self._spans)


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
    inner = torch.from_numpy(edges).to(rows.stored.device)
    bucket = bucket_of(rows.stored, inner)
    firsts, count = edges.searchsorted(cutoffs) + 1, len(edges) + 1
    if scale.cut is None:  # The cleared rows are laid out backwards, before the flagged ones.
        bucket = (count + bucket).where(rows.flagged, count - 1 - bucket)
        firsts, count = count + np.stack([-firsts[0], firsts[1]]), 2 * count
    spans = np.where(never, [[0], [count]], firsts)
    if falls:
        return count - 1 - bucket, count - spans[::-1], count
    return bucket, spans, count
