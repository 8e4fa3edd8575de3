"""Measuring a model on one split."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.metrics import CoverageAreas, coverage_areas, score_gaps
from fairsel_fast.tables.names import UNKNOWN

HEADLINES = ("accuracy", "accuracy_area", "precision_gap_area", "precision_gap_coverage")
# The heaviest row is counted this often when rows are reweighted.
MAX_REPEATS = 256

Predicted = tuple[Tensor, Tensor, Tensor]  # Labels, group ids and logits.


@dataclass(frozen=True)
class Evaluation:
    """The tensors are on the CPU, with one entry for each row, or for each case."""

    labels: Tensor
    groups: Tensor
    logits: Tensor
    areas: CoverageAreas
    sufficiency_gap: float

    @property
    def predicted(self) -> Predicted:
        return self.labels, self.groups, self.logits

    def to_dict(self) -> dict[str, Any]:
        gap = None if math.isnan(self.sufficiency_gap) else self.sufficiency_gap
        return {**self.areas.to_dict(), "sufficiency_gap": gap}


def evaluate(logits: Tensor, rows: Split, data: Splits, min_count: int = 1) -> Evaluation:
    if logits.isnan().any():
        raise ValueError("training diverged, and the model predicts NaN; lower the learning rate")
    labels, groups = rows.labels.cpu(), rows.groups.cpu()
    if rows.cases is not None:
        views = _most_positive(logits, rows.cases)
        labels, groups, logits = labels[views], groups[views], logits[views]
    areas = _areas(labels, groups, logits, data, min_count)
    named = replace(areas, groups=[data.group_names[int(group)] for group in areas.groups])
    positive = data.positive_class
    probs = (
        logits.double().sigmoid() if logits.dim() == 1 else logits.double().softmax(1)[:, positive]
    )
    gaps = score_gaps(labels == positive, groups, probs=probs, unknown_group=UNKNOWN)
    return Evaluation(labels, groups, logits, named, gaps.sufficiency)


def measured(predicted: Predicted, data: Splits, min_count: int = 1) -> Evaluation:
    labels, groups, logits = predicted
    return evaluate(logits, Split(logits, labels, groups), data, min_count)


def reweighted(test: Evaluation, data: Splits) -> dict[str, float | None]:
    """The headline figures if labels and groups were mixed as they are in training."""
    labels = torch.cat([data.train.labels.cpu(), test.labels])
    groups = torch.cat([data.train.groups.cpu(), test.groups])
    kinds, cells = (data.num_classes * groups + labels).unique(return_inverse=True)
    train_cells, test_cells = cells.split([len(data.train), len(test.labels)])
    wanted, found = (each.bincount(minlength=len(kinds)) for each in (train_cells, test_cells))
    weights = (wanted / found)[test_cells]
    # Tied rows are accepted together, so a row repeated k times is a row of weight k.
    rows = torch.repeat_interleave((MAX_REPEATS * weights / weights.max()).round().long())
    figures = _areas(test.labels[rows], test.groups[rows], test.logits[rows], data).to_dict()
    return {name: figures[name] for name in HEADLINES}


def _areas(
    labels: Tensor, groups: Tensor, logits: Tensor, data: Splits, min_count: int = 1
) -> CoverageAreas:
    return coverage_areas(
        labels,
        groups,
        logits=logits,
        min_count=min_count,
        positive_class=data.positive_class,
        unknown_group=UNKNOWN,
    )


def _most_positive(logits: Tensor, cases: Tensor) -> Tensor:
    """For each case, in order of id, its row with the highest logit."""
    order = logits.argsort(stable=True)
    order = order[cases[order].argsort(stable=True)]
    _, sizes = cases[order].unique_consecutive(return_counts=True)
    return order[sizes.cumsum(0) - 1]
