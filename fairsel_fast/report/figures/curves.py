"""The numbers behind a comparison's figures, from the saved predictions of each seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.metrics import coverage_curves
from fairsel_fast.ops.class_confidence import class_confidence
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.training.comparison.results import Comparison, Row

POINTS = 200


@dataclass(frozen=True)
class RowCurves:
    """One row's test split in every seed. Groups are indexed by id, and NaN is undefined."""

    row: Row
    coverage: NDArray[Any]  # [points]; the mean over seeds, which differ only where scores tie
    accuracy: NDArray[Any]  # [seeds, points]
    precision: NDArray[Any]  # [groups, seeds, points]
    margins: list[NDArray[Any]]  # for each group, its rows in all seeds


def row_curves(comparison: Comparison, row: Row) -> RowCurves:
    num_groups = len(comparison.group_names)
    coverage, accuracy = np.empty((2, len(row.trials), POINTS))
    precision = np.full((num_groups, len(row.trials), POINTS), np.nan)
    by_seed = []
    for index, trial in enumerate(row.trials):
        labels, groups, logits = trial.predictions()
        curves = coverage_curves(
            labels,
            groups,
            logits=logits,
            points=POINTS,
            positive_class=comparison.positive_class,
            unknown_group=UNKNOWN,
        )
        coverage[index], accuracy[index] = curves.coverage.numpy(), curves.accuracy.numpy()
        precision[np.array(curves.groups, int), index] = curves.group_precision.numpy()
        signed = margins(labels, logits).float()
        by_seed.append([signed[groups == group].numpy() for group in range(num_groups)])
    pooled = [np.concatenate(seeds) for seeds in zip(*by_seed, strict=True)]
    return RowCurves(row, coverage.mean(0), accuracy, precision, pooled)


def margins(labels: Tensor, logits: Tensor) -> Tensor:
    """The confidence of a right prediction, and minus that of a wrong one."""
    if logits.dim() == 1:
        return torch.where(labels == 1, logits, -logits) / 2
    confidence, predictions = class_confidence(logits)
    return torch.where(predictions == labels, confidence, -confidence)
