"""Accuracy and precision against coverage, overall and by group."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fairsel_fast.metrics.columns import Column, common_device
from fairsel_fast.metrics.groups import GroupName, UnknownGroup, read_groups
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.scores import given_kind, read_ranking, scores_named
from fairsel_fast.ops import coverage
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.ranking import MAX_CURVE_CELLS, POSITIVE, RIGHT


@dataclass(frozen=True, eq=False)
class CoverageCurves(Result):
    """Tensors on the input's device, with coverage rising. Undefined values are NaN."""

    groups: list[GroupName]
    threshold: Tensor  # [points]: kappa for logits and probabilities, or else the caller's units.
    coverage: Tensor
    accuracy: Tensor
    accepted: Tensor  # Rows, as integers.
    group_coverage: Tensor  # [groups, points]: the accepted share of the group's own rows.
    group_accuracy: Tensor
    group_precision: Tensor
    group_accepted: Tensor
    group_predicted_positives: Tensor


def coverage_curves(
    labels: Column,
    groups: Column,
    *,
    logits: Column | None = None,
    probs: Column | None = None,
    scores: Column | None = None,
    confidence: Column | None = None,
    predictions: Column | None = None,
    cut: float | None = None,
    points: int | None = 200,
    min_count: int = 1,
    positive_class: int = 1,
    unknown_group: UnknownGroup = None,
) -> CoverageCurves:
    """What one confidence threshold, shared by all groups, does to each as it is lowered.

    Point j, from 1, is the highest threshold that accepts at least ceil(j * n / points) rows, so
    points repeat where scores tie. ``points=None`` gives every distinct threshold. The other
    arguments are those of :func:`coverage_areas`.
    """
    kind, column = given_kind(logits=logits, probs=probs, scores=scores, confidence=confidence)
    device = common_device(column, labels, groups, predictions)
    min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
    points = 0 if points is None else whole_number("points", points, 1, MAX_CURVE_CELLS)
    with scores_named(kind):
        ranking = read_ranking(kind, column, predictions, cut, device)
        rows = len(ranking.values)
        coded = read_groups(groups, rows, device, unknown_group, cells_each=points or rows)
        sure, counts = coverage.coverage_curves(
            *ranking.rows(labels, coded, positive_class), points
        )

    known = coded.known(counts[:, :, -1:].sum((1, 2)).cpu().numpy())
    positives = counts[:, POSITIVE] + counts[:, POSITIVE | RIGHT]
    accepted = counts[:, 0] + counts[:, RIGHT] + positives
    right = (counts[:, RIGHT] + counts[:, POSITIVE | RIGHT]).double()
    precision = counts[:, POSITIVE | RIGHT].double() / positives
    all_accepted, all_right = accepted.sum(0), right.sum(0)
    if len(known) < len(counts):
        chosen = torch.from_numpy(known).to(device)
        positives, accepted, right, precision = (
            values[chosen] for values in (positives, accepted, right, precision)
        )
    return CoverageCurves(
        groups=coded.names_of(known),
        threshold=ranking.to_threshold(sure),
        coverage=all_accepted.double() / all_accepted[-1:],
        accuracy=all_right / all_accepted,
        accepted=all_accepted,
        group_coverage=accepted.double() / accepted[:, -1:],
        group_accuracy=right / accepted,
        group_precision=precision.masked_fill_(positives < min_count, math.nan),
        group_accepted=accepted,
        group_predicted_positives=positives,
    )
