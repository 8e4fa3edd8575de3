"""Two variants of the precision gap: over each group's own coverage, and steadied."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fairsel_fast.counts.ranked import Ranked, gathered, index_type
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.totals import estimates_of
from fairsel_fast.ops.coverage import RIGHT
from fairsel_fast.ops.rank_rows import rank_rows

STEADY_COUNT = 100  # No row then moves a precision by more than 0.01.


@dataclass(frozen=True, eq=False)
class OwnCoverageGap(Result):
    precision_gap_area: float  # The mean gap over the own coverage at which it is defined,
    precision_gap_coverage: float  # which is this much.


@dataclass(frozen=True, eq=False)
class SteadyGap(Result):
    """The gap area where a precision counts only once it rests on `min_count` rows."""

    precision_gap_area: float
    precision_gap_coverage: float
    min_count: int


def own_coverage_gap(ranked: Ranked, min_count: int) -> OwnCoverageGap:
    """Merges the groups' predicted positives by the share of their own group that precedes them."""
    merged = _by_own_level(ranked)
    levels = merged.confidence.new_ones(len(merged) + 1)
    torch.neg(merged.confidence, out=levels[:-1])
    return OwnCoverageGap(*_gap(merged, levels, min_count))


def _by_own_level(ranked: Ranked) -> Ranked:
    """The entries' confidence is minus their level."""
    groups, places, levels = ranked.positives()
    right, weights = gathered(ranked.flags, places) & RIGHT, gathered(ranked.weights, places)
    groups = groups.to(index_type(len(ranked.names)))
    del places  # The sort below is where an audit's memory peaks.
    order, earliness, flags = rank_rows(
        levels.neg_(), right, torch.ones_like(right), "confidence", 0.0, 2, 1
    )
    weights = gathered(weights, order)
    merged = Ranked(order, earliness, flags, gathered(groups, order), ranked.names, weights)
    return merged if ranked.counts is None else replace(merged, counts=weights)


def steady_gap(ranked: Ranked, min_count: int) -> SteadyGap:
    min_count = max(min_count, STEADY_COUNT)
    return SteadyGap(*_gap(*ranked.known_positives, min_count), min_count)


def _gap(positives: Ranked, levels: Tensor, min_count: int) -> tuple[float, float]:
    estimates = estimates_of(positives.scan(min_count, levels=levels), min_count, 1.0)
    return estimates["precision_gap_area"].item(), estimates["precision_gap_coverage"].item()
