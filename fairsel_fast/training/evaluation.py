"""Measuring a model on one split."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.inputs.groups import GroupName, NamedGroups
from fairsel_fast.inputs.identities import Identities
from fairsel_fast.metrics import CoverageAreas, ScoreGaps, coverage_areas, score_gaps
from fairsel_fast.tables.names import UNKNOWN

HEADLINES = ("accuracy", "accuracy_area", "precision_gap_area", "precision_gap_coverage")
# The heaviest row is counted this often when rows are reweighted.
MAX_REPEATS = 256
RESAMPLES = 200  # Behind the intervals of a test split.

Predicted = tuple[Tensor, Tensor, Tensor]  # Labels, group ids and logits.


@dataclass(frozen=True)
class Evaluation:
    """The tensors are on the CPU, with one entry for each row, or for each case."""

    labels: Tensor
    groups: Tensor
    logits: Tensor
    areas: CoverageAreas
    sufficiency_gap: float
    clusters: Tensor | None = None
    id_columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def predicted(self) -> Predicted:
        return self.labels, self.groups, self.logits

    def to_dict(self) -> dict[str, Any]:
        gap = None if math.isnan(self.sufficiency_gap) else self.sufficiency_gap
        return {**self.areas.to_dict(), "sufficiency_gap": gap}


def evaluate(
    logits: Tensor, rows: Split, data: Splits, min_count: int = 1, resamples: int = 0
) -> Evaluation:
    if logits.isnan().any():
        raise ValueError("training diverged, and the model predicts NaN; lower the learning rate")
    rows = replace(rows, inputs=logits).to(logits.device)
    if rows.cases is not None:
        views = _most_positive(logits, rows.cases)
        rows, logits = rows.take(views), logits[views]
    options: dict[str, Any] = {"min_count": min_count}
    if resamples:
        options |= {"resamples": resamples, "clusters": rows.clusters}
    areas = _areas(rows.labels, rows.groups, logits, data, **options)
    named = replace(areas, groups=[data.group_names[int(group)] for group in areas.groups])
    predicted = rows.labels, rows.groups, logits
    gap = gaps_of(predicted, data.positive_class).sufficiency
    return Evaluation(*predicted, named, gap, rows.clusters, rows.id_columns)


def measured(predicted: Predicted, data: Splits, min_count: int = 1) -> Evaluation:
    labels, groups, logits = predicted
    return evaluate(logits, Split(logits, labels, groups), data, min_count)


def measured_clusters(rows: Split) -> Tensor | None:
    """The cluster of each row that `evaluate` measures, which is one row for each case."""
    if rows.clusters is None or rows.cases is None:
        return rows.clusters
    return rows.clusters[_most_positive(torch.zeros(len(rows)), rows.cases)]


def gaps_of(
    predicted: Predicted, positive: int, clusters: Tensor | None = None, **options: Any
) -> ScoreGaps:
    """`score_gaps` for the positive class. A row counts once in each of its identities."""
    labels, groups, logits = predicted
    if groups.dim() == 2:
        rows, groups = (groups == 1).nonzero().T
        labels, logits, clusters = (
            labels[rows],
            logits[rows],
            rows if clusters is None else clusters[rows],
        )
    logits = logits.double()
    probs = logits.sigmoid() if logits.dim() == 1 else logits.softmax(1)[:, positive]
    labels = labels == (1 if logits.dim() == 1 else positive)  # One logit is class 1's.
    return score_gaps(
        labels, groups, probs=probs, unknown_group=UNKNOWN, clusters=clusters, **options
    )


def named_groups(ids: Tensor, names: Sequence[GroupName]) -> NamedGroups | Identities:
    """A split's groups, as the metrics take them."""
    if ids.dim() == 2:
        return Identities(ids == 1, names=names, rated=ids != UNKNOWN)
    return NamedGroups(ids.masked_fill(ids == UNKNOWN, -1), names)


def numbered_groups(ids: Tensor) -> dict[str, Any]:
    """The arguments with which a metric reports a split's groups by their ids."""
    if ids.dim() == 2:
        return {"groups": named_groups(ids, range(ids.shape[1]))}
    return {"groups": ids, "unknown_group": UNKNOWN}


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
    labels: Tensor, groups: Tensor, logits: Tensor, data: Splits, **options: Any
) -> CoverageAreas:
    options |= numbered_groups(groups)
    return coverage_areas(labels, logits=logits, positive_class=data.positive_class, **options)


def _most_positive(logits: Tensor, cases: Tensor) -> Tensor:
    """For each case, in order of id, its row with the highest logit."""
    order = logits.argsort(stable=True)
    order = order[cases[order].argsort(stable=True)]
    _, sizes = cases[order].unique_consecutive(return_counts=True)
    return order[sizes.cumsum(0) - 1]
