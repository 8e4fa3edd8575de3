"""How many rows each point of a curve accepts, by group and outcome."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fairsel_fast.metrics.groups import GroupName
from fairsel_fast.metrics.inputs import Inputs
from fairsel_fast.metrics.scores import scores_named
from fairsel_fast.ops import coverage
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.ops.ranking import (
    MAX_CURVE_CELLS,
    OUTCOMES,
    POSITIVE,
    RIGHT,
    ScoredRows,
    check_curve_size,
)


class Accepted(NamedTuple):
    """Each is [groups + 1, points], with all rows last."""

    accepted: Tensor
    right: Tensor
    positives: Tensor
    true_positives: Tensor
    actual_positives: Tensor


class PointCounts(NamedTuple):
    names: list[GroupName]
    confidence: Tensor
    rows: Accepted
    weight: Accepted
    squares: Accepted  # Of the weights, if asked for.


def checked_points(points: int | None) -> int | None:
    return None if points is None else whole_number("points", points, 1, MAX_CURVE_CELLS)


def count_at_points(inputs: Inputs, points: int | None, with_squares: bool) -> PointCounts:
    fused = inputs.fused()
    if fused is None or inputs.is_ranked:
        return _from_ranked(inputs, points, with_squares)
    with scores_named(inputs.kind):
        return _from_fused(inputs, fused, points or 0)


def _accepted(counts: Tensor, actual_positives: Tensor | None) -> Accepted:
    """From [groups + 1, outcomes, points]. With two classes the outcomes give the labels too."""
    true_positives = counts[:, POSITIVE | RIGHT]
    positives, right = counts[:, POSITIVE] + true_positives, counts[:, RIGHT] + true_positives
    actual = counts[:, 0] + true_positives if actual_positives is None else actual_positives
    accepted = counts[:, 0] + counts[:, RIGHT] + positives
    return Accepted(accepted, right, positives, true_positives, actual)


def _from_fused(inputs: Inputs, fused: ScoredRows, points: int) -> PointCounts:
    confidence, counts = coverage.coverage_curves(*fused, points)
    actual = None
    if fused.num_classes > 2:  # Labels that predict themselves are true positives where positive.
        as_labelled = coverage.coverage_curves(*fused._replace(predictions=fused.labels), points)
        actual = as_labelled[1][:, POSITIVE | RIGHT]
    known = inputs.groups.known(counts[:, :, -1:].sum((1, 2)).cpu().numpy())
    chosen = torch.from_numpy(known).to(counts.device)
    by_id = _accepted(counts, actual)
    rows = Accepted(*(torch.cat([each[chosen], each.sum(0, keepdim=True)]) for each in by_id))
    return PointCounts(inputs.groups.names_of(known), confidence, rows, rows, rows)


def _from_ranked(inputs: Inputs, points: int | None, with_squares: bool) -> PointCounts:
    ranked, ends = inputs.ranked, inputs.ranked.run_ends
    size, tables = points or len(ends), len(ranked.names) + 1
    check_curve_size(len(ranked.names), size)
    if len(ranked) == 0:
        ends, confidence = ends.new_zeros(size), ranked.confidence.new_full((size,), math.nan)
    else:
        if points:
            wanted = torch.arange(1, points + 1, device=ends.device).double()
            ends = ends[ranked.runs_reaching(wanted / wanted[-1:])]
        confidence = ranked.confidence[ends - 1]
    first_point = torch.repeat_interleave(ends.diff(prepend=ends.new_zeros(1)))
    cells = (ranked.flags % OUTCOMES).long() * size + first_point

    def accepted(weights: Tensor | None) -> Accepted:
        counts = ranked.count(cells, OUTCOMES * size, weights).view(tables, OUTCOMES, size)
        actual = None
        if inputs.ranking.num_classes > 2:
            by_label = inputs.is_positive().long() * size + first_point
            actual = ranked.count(by_label, 2 * size, weights)[:, size:].cumsum(-1)
        return _accepted(counts.cumsum(-1), actual)

    rows = weight = squares = accepted(None)
    if ranked.weights is not None:
        weight = accepted(ranked.weights)
        squares = accepted(ranked.weights**2) if with_squares else weight
    return PointCounts(ranked.names, confidence, rows, weight, squares)
