"""The areas under the accuracy and precision-gap curves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.metrics.columns import Column, common_device
from fairsel_fast.metrics.groups import GroupName, UnknownGroup, read_groups
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.scores import given_kind, read_ranking, scores_named
from fairsel_fast.ops import coverage
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.ranking import POSITIVE, RIGHT


@dataclass(frozen=True, eq=False)
class CoverageAreas(Result):
    """Undefined values are NaN. The tensors are on the CPU, with one value for each group."""

    accuracy_area: float
    precision_gap_area: float  # The mean gap over the coverage at which it is defined,
    precision_gap_coverage: float  # which is this much.
    rows: int
    unknown_rows: int
    accuracy: float  # At full coverage, as are the last three fields.
    groups: list[GroupName]
    group_accuracy_area: Tensor
    group_precision_coverage: Tensor
    group_rows: Tensor
    group_accuracy: Tensor
    group_precision: Tensor
    group_predicted_positives: Tensor

    @property
    def undefined_groups(self) -> list[GroupName]:
        """The groups whose precision is never defined. The gap says nothing about them."""
        coverages = self.group_precision_coverage.tolist()
        return [name for name, share in zip(self.groups, coverages, strict=True) if share == 0]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"undefined_groups": self.undefined_groups}


def coverage_areas(
    labels: Column,
    groups: Column,
    *,
    logits: Column | None = None,
    probs: Column | None = None,
    scores: Column | None = None,
    confidence: Column | None = None,
    predictions: Column | None = None,
    cut: float | None = None,
    min_count: int = 1,
    positive_class: int = 1,
    unknown_group: UnknownGroup = None,
) -> CoverageAreas:
    """Accuracy, and the gap in precision between groups, averaged over every level of abstention.

    Columns may be tensors on any device, NumPy arrays, lists, or pandas or polars columns. Give
    exactly one kind of score.

    Args:
        labels: [n] class ids.
        groups: [n] integers, booleans or strings.
        logits: [n] for a binary label, or [n, classes].
        probs: [n] probabilities of class 1, or [n, classes].
        scores: [n] on any scale, with `cut`.
        confidence: [n], higher for surer rows, with `predictions`.
        predictions: [n] class ids.
        cut: a row is predicted 1 above this logit, probability or score.
        min_count: a group's precision is defined once it has this many accepted positives.
        positive_class: the class whose precision is compared.
        unknown_group: the value that marks rows of no known group, or NaN for missing values.
            Such rows count in the overall figures and in no group's.
    """
    kind, column = given_kind(logits=logits, probs=probs, scores=scores, confidence=confidence)
    device = common_device(column, labels, groups, predictions)
    min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
    with scores_named(kind):
        ranking = read_ranking(kind, column, predictions, cut, device)
        rows = len(ranking.values)
        coded = read_groups(groups, rows, device, unknown_group)
        outputs = coverage.coverage_areas(*ranking.rows(labels, coded, positive_class), min_count)
    areas, counts = (output.cpu().numpy() for output in outputs)

    known = coded.known(counts.sum(1))
    all_right = int((counts[:, RIGHT] + counts[:, POSITIVE | RIGHT]).sum())
    counts, (accuracy_areas, coverages) = counts[known], areas[known].T
    accuracy_area, gap_integral = areas[-1].tolist()
    group_rows, true_positives = counts.sum(1), counts[:, POSITIVE | RIGHT]
    positives = counts[:, POSITIVE] + true_positives
    # Once defined, a precision stays so; the gap is defined from where the second one is.
    gap_coverage = float(np.sort(coverages)[-2]) if len(known) > 1 else 0.0
    precision = true_positives / np.where(positives >= min_count, positives, np.nan)
    return CoverageAreas(
        accuracy_area=accuracy_area,
        precision_gap_area=gap_integral / (gap_coverage or math.nan),
        precision_gap_coverage=gap_coverage,
        rows=rows,
        unknown_rows=rows - int(group_rows.sum()),
        accuracy=all_right / (rows or math.nan),
        groups=coded.names_of(known),
        group_accuracy_area=torch.from_numpy(accuracy_areas.copy()),
        group_precision_coverage=torch.from_numpy(coverages.copy()),
        group_rows=torch.from_numpy(group_rows),
        group_accuracy=torch.from_numpy((counts[:, RIGHT] + true_positives) / group_rows),
        group_precision=torch.from_numpy(precision),
        group_predicted_positives=torch.from_numpy(positives),
    )
