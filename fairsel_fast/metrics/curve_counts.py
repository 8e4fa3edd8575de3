"""How many rows each point of a curve accepts, by group and kind."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fairsel_fast.counts.build import cluster_buckets
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.rates import FALSE_NEGATIVE, OTHER_MISTAKE, TRUE_POSITIVE
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.uncertainty.draws import running_sums
from fairsel_fast.ops import coverage
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.ops.coverage import MAX_CURVE_CELLS, ScoredRows, check_curve_size


class PointCounts(NamedTuple):
    """The tables are float64 [points, groups + 1, outcomes] of accepted rows; all rows last."""

    names: list[GroupName]
    confidence: Tensor
    rows: Tensor
    weight: Tensor
    # For intervals: the squared weights, and [points, buckets, groups + 1, kinds] with clusters.
    squares: Tensor
    by_cluster: Tensor | None = None


def checked_points(points: int | None) -> int | None:
    return None if points is None else whole_number("points", points, 1, MAX_CURVE_CELLS)


def count_at_points(inputs: Inputs, points: int | None, for_intervals: bool) -> PointCounts:
    if (fused := inputs.fused()) is None:
        return _from_ranked(inputs.ranked, points, for_intervals)
    with inputs.ranking.kind.in_errors():
        return _from_fused(inputs, fused, points or 0)


def _from_fused(inputs: Inputs, fused: ScoredRows, points: int) -> PointCounts:
    confidence, counts = coverage.coverage_curves(*fused, points)
    table = torch.nn.functional.pad(counts.permute(2, 0, 1).double(), (0, 1))
    if fused.num_classes > 2:  # Labels that predict themselves are true positives where positive.
        as_labelled = coverage.coverage_curves(*fused._replace(predictions=fused.labels), points)
        missed = (as_labelled[1] - counts)[:, TRUE_POSITIVE].T
        table[..., OTHER_MISTAKE] = table[..., FALSE_NEGATIVE] - missed
        table[..., FALSE_NEGATIVE] = missed
    known = inputs.groups.known(counts[:, :, -1:].sum((1, 2)).cpu().numpy())
    chosen = torch.from_numpy(known).to(counts.device)
    rows = torch.cat([table[:, chosen], table.sum(1, keepdim=True)], 1)
    return PointCounts(inputs.groups.names_of(known), confidence, rows, rows, rows)


def ends_of_points(ranked: Ranked, points: int | None) -> Tensor:
    """The number of rows that each point accepts."""
    check_curve_size(len(ranked.names), points or len(ranked.run_ends))
    if points is None:
        return ranked.run_ends
    return ranked.ends_reaching(
        [1] if points == 1 else torch.arange(1, points + 1).double() / points
    )


def _from_ranked(ranked: Ranked, points: int | None, for_intervals: bool) -> PointCounts:
    ends = ends_of_points(ranked, points)
    if len(ranked):
        confidence = ranked.confidence[ends - 1].double()
    else:
        confidence = ends.new_full(ends.shape, math.nan, dtype=torch.float64)
    rows = weight = squares = ranked.tally(ends, power=0).cumsum_(0)
    if ranked.is_weighted:
        weight = squares = ranked.tally(ends).cumsum_(0)
        squares = ranked.tally(ends, power=2).cumsum_(0) if for_intervals else weight
    by_cluster = None
    if for_intervals and ranked.clusters is not None:
        by_cluster = running_sums(
            ranked.tally_by_flags(ends, 1, cluster_buckets(ranked, len(ends)))
        )
    return PointCounts(ranked.names, confidence, rows, weight, squares, by_cluster)
