"""The ops ``coverage_areas`` and ``coverage_curves``. Each takes the fields of ScoredRows first.

``coverage_areas(..., min_count)`` returns

- areas [groups + 1, 2]: each group's accuracy area and precision coverage, and in the last row
  the accuracy area and the integral of the precision gap over coverage;
- counts [groups, 4] of the rows by outcome.

``coverage_curves(..., points)``, with 0 points for every distinct threshold, returns

- confidence [points], as the rule defines it;
- counts [groups, 4, points] of the accepted rows by outcome.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.ops import checks
from fairsel_fast.ops.checks import MAX_ROWS, check_between, explain_refusal
from fairsel_fast.ops.core import address, array, define_op, launch

# How a score s gives a prediction and a confidence, with c the cut:
RULES = (
    "margin",  # 1 if s > 0, with confidence |s|
    "probability",  # 1 if s > 0.5, with confidence -min(s, 1 - s)
    "margin_from_cut",  # 1 if s > c, with confidence |s - c| in float64
    "probability_from_cut",  # 1 if s > c, with confidence |logit s - logit c| in float64
    "confidence",  # as `predictions` says, with confidence s
)

# An outcome, by which counts are indexed, is a sum of these flags.
RIGHT, POSITIVE, OUTCOMES = 1, 2, 4

MAX_CURVE_CELLS = 10**8  # Groups times points.

SCHEMA = (
    "Tensor scores, Tensor labels, Tensor groups, Tensor? predictions, str rule, float cut, "
    "int num_classes, int positive_class, int first_group, int num_groups, int unknown_group"
)


class ScoredRows(NamedTuple):
    scores: Tensor
    labels: Tensor
    groups: Tensor  # Ids in [first_group, first_group + num_groups).
    predictions: Tensor | None
    rule: str
    cut: float
    num_classes: int
    positive_class: int
    first_group: int
    num_groups: int
    unknown_group: int  # The index, from 0, of the group left out of the gap; or -1.

    def checked(self) -> "ScoredRows":
        """Checks the shapes, types and settings, and returns the rows contiguous."""
        if self.rule not in RULES:
            raise ValueError(f"rule must be one of {RULES}, not {self.rule!r}")
        if (self.predictions is None) == (self.rule == "confidence"):
            raise ValueError("predictions go with the rule 'confidence', and with no other")
        if not math.isfinite(self.cut):
            raise ArgumentError("cut", f"must be finite, not {self.cut}")
        if self.rule == "probability_from_cut" and not 0 < self.cut < 1:
            raise ArgumentError(
                "cut", f"must lie strictly between 0 and 1 for probs, not {self.cut}"
            )
        checks.check_between("num_classes", self.num_classes, 2, checks.MAX_CLASSES)
        checks.check_between("positive_class", self.positive_class, 0, self.num_classes - 1)
        checks.check_group_range(self.first_group, self.num_groups)
        checks.check_between("unknown_group", self.unknown_group, -1, self.num_groups - 1)
        ids = {"labels": self.labels, "groups": self.groups}
        if self.predictions is not None:
            ids["predictions"] = self.predictions
        columns = checks.checked_columns(self.scores, **ids)
        return ScoredRows._make((*columns, *self[len(columns) :]))

    def check_values(self) -> None:
        """Raises for the bad value. For speed, kernels only report that there is one."""
        checks.check_scores(self.scores, self.rule.startswith("probability"))
        checks.check_ids("labels", self.labels, self.num_classes)
        checks.check_ids("groups", self.groups, self.num_groups, self.first_group)
        if self.predictions is not None:
            checks.check_ids("predictions", self.predictions, self.num_classes)

    def for_kernel(self, with_groups: bool = True) -> tuple[object, ...]:
        """Without groups, the kernel puts each row in a group of its own."""
        return (
            len(self.scores),
            array(self.scores),
            array(self.labels),
            array(self.labels if self.predictions is None else self.predictions),
            (array(self.groups) if with_groups else (0, 0), self.first_group, self.num_groups),
            self.unknown_group,
            RULES.index(self.rule),
            self.cut,
            self.num_classes,
            self.positive_class,
        )


def check_curve_size(num_groups: int, points: int) -> None:
    if not 0 <= num_groups * points <= MAX_CURVE_CELLS:
        raise ValueError(
            f"curves of {points:,} points for {num_groups:,} groups pass the limit of "
            f"{MAX_CURVE_CELLS:,} values; ask for fewer points"
        )


def _decide(rows: ScoredRows) -> tuple[Tensor, Tensor]:
    """Computes each row's confidence and prediction."""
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


def sorted_in_torch(rows: ScoredRows) -> tuple[Tensor, Tensor, Tensor]:
    """Returns falling confidences, the rows' tags, and the count that each threshold accepts."""
    rows.check_values()
    confidence, predictions = _decide(rows)
    predictions = predictions.long()
    tags = (rows.groups.long() - rows.first_group) * OUTCOMES
    tags += (predictions == rows.positive_class) * POSITIVE + (predictions == rows.labels) * RIGHT
    confidence, order = (confidence + 0.0).sort(descending=True, stable=True)
    accepted = torch.unique_consecutive(confidence, return_counts=True)[1].cumsum(0)
    return confidence, tags[order], accepted


def coverage_areas_fallback(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows, min_count = ScoredRows(*arguments[:-1]).checked(), arguments[-1]
    _, tags, accepted = sorted_in_torch(rows)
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


def coverage_curves_fallback(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows, points = ScoredRows(*arguments[:-1]).checked(), arguments[-1]
    confidence, tags, accepted = sorted_in_torch(rows)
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


def _empty_areas(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows = ScoredRows(*arguments[:-1])
    return (
        rows.scores.new_empty((rows.num_groups + 1, 2), dtype=torch.float64),
        rows.scores.new_empty((rows.num_groups, OUTCOMES), dtype=torch.int64),
    )


def _areas_kernel(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows, min_count = ScoredRows(*arguments[:-1]).checked(), arguments[-1]
    check_between("min_count", min_count, 1, MAX_ROWS)
    areas, counts = _empty_areas(*arguments)
    if len(rows.scores) == 0:
        return areas.fill_(math.nan), counts.zero_()
    outputs = address(areas), address(counts)
    if not launch("coverage_areas", rows.scores, rows.for_kernel(), min_count, *outputs):
        explain_refusal(rows.check_values)
    return areas, counts


def _empty_curves(rows: ScoredRows, points: int) -> tuple[Tensor, Tensor]:
    return (
        rows.scores.new_empty(points, dtype=torch.float64),
        rows.scores.new_empty((rows.num_groups, OUTCOMES, points), dtype=torch.int64),
    )


def _curves_fake(*arguments: Any) -> tuple[Tensor, Tensor]:
    points: Any = arguments[-1] or torch.library.get_ctx().new_dynamic_size()
    return _empty_curves(ScoredRows(*arguments[:-1]), points)


def _curves_kernel(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows, points = ScoredRows(*arguments[:-1]).checked(), arguments[-1]
    check_curve_size(rows.num_groups, points)
    if len(rows.scores) == 0:
        confidence, counts = _empty_curves(rows, points)
        return confidence.fill_(math.nan), counts.zero_()
    outputs: list[Tensor] = []

    def allocate(points_found: int) -> tuple[int, int]:
        check_curve_size(rows.num_groups, points_found)
        outputs.extend(_empty_curves(rows, points_found))
        return address(outputs[0]), address(outputs[1])

    if not launch("coverage_curves", rows.scores, rows.for_kernel(), points, allocate):
        explain_refusal(rows.check_values)
    return outputs[0], outputs[1]


coverage_areas = define_op(
    f"coverage_areas({SCHEMA}, int min_count) -> (Tensor, Tensor)",
    kernel=_areas_kernel,
    fallback=coverage_areas_fallback,
    fake=_empty_areas,
)

coverage_curves = define_op(
    f"coverage_curves({SCHEMA}, int points) -> (Tensor, Tensor)",
    kernel=_curves_kernel,
    fallback=coverage_curves_fallback,
    fake=_curves_fake,
)
