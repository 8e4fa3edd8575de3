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
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops import coverage_twin
from fairsel_fast.ops.checks import MAX_ROWS, check_between, explain_refusal
from fairsel_fast.ops.core import address, launch
from fairsel_fast.ops.ranking import OUTCOMES, SCHEMA, ScoredRows, check_curve_size
from fairsel_fast.ops.registry import define_op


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
    twin=coverage_twin.coverage_areas,
    fake=_empty_areas,
)

coverage_curves = define_op(
    f"coverage_curves({SCHEMA}, int points) -> (Tensor, Tensor)",
    kernel=_curves_kernel,
    twin=coverage_twin.coverage_curves,
    fake=_curves_fake,
)
