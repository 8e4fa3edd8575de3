"""Labelled rows, on which a rule is chosen or checked."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from fairsel_fast.decisions.scale import Scored, is_class
from fairsel_fast.inputs.columns import Column, extremes, read_labels, read_weights
from fairsel_fast.inputs.groups import Groups, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups, Members, read_any_groups
from fairsel_fast.metrics.decisions import DecisionCounts, count_decisions
from fairsel_fast.ops.checks import check_ids


@dataclass(frozen=True)
class Sample:
    rows: Scored
    labels: Tensor
    groups: Groups | Members
    weights: Tensor | None

    @property
    def wrong(self) -> Tensor:
        return self.labels != self.rows.predictions

    @cached_property
    def positive(self) -> Tensor:
        return is_class(self.labels, self.rows.scale.positive_class)

    def count(self, accepted: Tensor) -> DecisionCounts:
        flagged = self.rows.flagged
        return count_decisions(self.positive, flagged, accepted, self.groups, self.weights)


def read_sample(
    rows: Scored,
    labels: Column,
    groups: AnyGroups,
    weights: Column | None,
    label_cut: float | None,
    unknown_group: UnknownGroup,
    cells_each: int = 1,
) -> Sample:
    size, device = len(rows.values), rows.values.device
    classes = read_labels(labels, size, device, label_cut)
    if size and not all(0 <= end < rows.scale.num_classes for end in extremes(classes)):
        check_ids("labels", classes, rows.scale.num_classes)
    coded = read_any_groups(groups, size, device, unknown_group, cells_each)
    return Sample(rows, classes, coded, read_weights(weights, size, device))
