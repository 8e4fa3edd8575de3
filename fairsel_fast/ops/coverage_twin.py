"""The coverage ops in plain PyTorch."""

import math
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops.ranking import OUTCOMES, POSITIVE, RIGHT, ScoredRows, check_curve_size


def _decide(rows: ScoredRows) -> tuple[Tensor, Tensor]:
    """Each row's confidence and prediction."""
    if rows.predictions is not None:
        return rows.scores, rows.predictions
    if rows.rule == "margin":
        return rows.scores.abs(), rows.scores > 0
    if rows.rule == "probability":
        return -torch.minimum(rows.scores, 1 - rows.scores), rows.scores > 0.5
    scores = rows.scores.double()
    cut = scores.new_tensor(rows.cut)
    if rows.rule == "margin_from_cut":
        return (scores - cut).abs(), scores > cut
    return ((scores / (1 - scores)).log() - (cut / (1 - cut)).log()).abs(), scores > cut


def sort_rows(rows: ScoredRows) -> tuple[Tensor, Tensor, Tensor]:
    """Confidences from the highest down, the rows' tags, and the rows each threshold accepts."""
    rows.check_values()
    confidence, predictions = _decide(rows)
    predictions = predictions.long()
    tags = (rows.groups.long() - rows.first_group) * OUTCOMES
    tags += (predictions == rows.positive_class) * POSITIVE + (predictions == rows.labels) * RIGHT
    confidence, order = (confidence + 0.0).sort(descending=True, stable=True)
    accepted = torch.unique_consecutive(confidence, return_counts=True)[1].cumsum(0)
    return confidence, tags[order], accepted


def coverage_areas(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows, min_count = ScoredRows(*arguments[:-1]).checked(), arguments[-1]
    _, tags, accepted = sort_rows(rows)
    groups, right, positive = tags // OUTCOMES, tags & RIGHT > 0, tags & POSITIVE > 0

    def count(chosen: Tensor) -> Tensor:
        return chosen.cumsum(0)[accepted - 1].double()

    def entering(counts: Tensor) -> Tensor:
        return counts.diff(prepend=counts.new_zeros(1))

    weights = entering(accepted.double())
    areas = weights.new_empty(rows.num_groups + 1, 2)
    highest = lowest = torch.full_like(weights, math.nan)
    for group in range(rows.num_groups):
        member = groups == group
        seen, positives = count(member), count(member & positive)
        defined = (positives >= min_count) & (group != rows.unknown_group)
        areas[group, 0] = (entering(seen) * count(member & right) / seen).nansum() / member.sum()
        areas[group, 1] = (weights * defined).sum() / len(tags)
        precision = (count(member & positive & right) / positives).where(defined, math.nan)
        highest, lowest = highest.fmax(precision), lowest.fmin(precision)
    areas[-1, 0] = (weights * count(right) / accepted).sum() / len(tags)
    areas[-1, 1] = (weights * (highest - lowest)).nansum() / len(tags)
    return areas, tags.bincount(minlength=rows.num_groups * OUTCOMES).view(-1, OUTCOMES)


def coverage_curves(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows, points = ScoredRows(*arguments[:-1]).checked(), arguments[-1]
    confidence, tags, accepted = sort_rows(rows)
    size, shape = len(tags), (rows.num_groups, OUTCOMES, points or len(accepted))
    check_curve_size(rows.num_groups, shape[-1])
    if size == 0:
        return confidence.new_full((points,), math.nan).double(), tags.new_zeros(shape)
    if points:
        wanted = (torch.arange(1, points + 1, device=tags.device) * size + points - 1) // points
        accepted = accepted[torch.searchsorted(accepted, wanted)]
    first_point = torch.searchsorted(accepted, torch.arange(size, device=tags.device), right=True)
    entering = (tags * len(accepted) + first_point).bincount(minlength=math.prod(shape))
    return confidence[accepted - 1].double(), entering.view(shape).cumsum(-1)
