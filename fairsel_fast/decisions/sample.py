"""Rows with their labels and groups, on which a rule is chosen or checked."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fairsel_fast.decisions.scale import Scored, is_class
from fairsel_fast.inputs.columns import Column, extremes, read_clusters, read_weights
from fairsel_fast.inputs.doubts import warn_of_order, warn_of_scores
from fairsel_fast.inputs.groups import Groups, NamedGroups, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups, Members, read_any_groups
from fairsel_fast.metrics.decisions import DecisionCounts, count_decisions
from fairsel_fast.ops.checks import check_ids

ALL_ROWS = "all rows"  # The one group there is, if the caller names none.


@dataclass(frozen=True)
class Sample:
    rows: Scored
    labels: Tensor
    groups: Groups | Members
    weights: Tensor | None
    clusters: Tensor | None = None  # Numbered from 0. None if no two rows share one.
    has_labels: bool = True  # If not, the predictions stand in for them.

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def wrong(self) -> Tensor:
        return self.labels != self.rows.predictions

    @cached_property
    def positive(self) -> Tensor:
        return is_class(self.labels, self.rows.scale.positive_class)

    def groups_of(self, rows: Tensor) -> Groups | Members:
        if isinstance(self.groups, Groups):
            return replace(self.groups, ids=self.groups.ids[rows])
        return replace(self.groups, bits=self.groups.bits[rows])

    def count(self, accepted: Tensor) -> DecisionCounts:
        flagged = self.rows.flagged
        return count_decisions(self.positive, flagged, accepted, self.groups, self.weights)


def one_group(rows: int) -> NamedGroups:
    return NamedGroups(torch.zeros(rows, dtype=torch.uint8), [ALL_ROWS])


def read_sample(
    rows: Scored,
    labels: Column | None,
    groups: AnyGroups | None,
    *,
    label_cut: float | None,
    unknown_group: UnknownGroup,
    weights: Column | None = None,
    clusters: Column | None = None,
    cells_each: int = 1,
    needs_labels: bool = True,
) -> Sample:
    size, device = len(rows.values), rows.values.device
    stands_in = not rows.scale.kind.has_classes and rows.given.companion is not None
    classes, has_labels = rows.predictions, labels is not None or stands_in
    if has_labels or needs_labels:
        if not rows.scale.kind.has_classes and not stands_in:
            raise TypeError("this needs correct=, which says whether each answer was right")
        classes = rows.given.outcomes(labels, size, device, label_cut)[0]
    if size and not all(0 <= end < rows.scale.num_classes for end in extremes(classes)):
        check_ids("labels", classes, rows.scale.num_classes)
    scores, companion = rows.given.columns
    facts = {"labels": labels, "groups": groups, "weights": weights, "clusters": clusters}
    warn_of_order(scores=scores, **facts, **{rows.scale.kind.companion or "": companion})
    warn_of_scores(rows.ranking, classes if has_labels else None)
    groups = one_group(size) if groups is None else groups
    coded = read_any_groups(groups, size, device, unknown_group, cells_each)
    ids = None if clusters is None else read_clusters(clusters, size, device)
    if ids is not None and (not size or int(ids.max()) + 1 == size):
        ids = None
    return Sample(rows, classes, coded, read_weights(weights, size, device), ids, has_labels)
