"""Rows with their labels and groups, on which a rule is chosen or checked."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.counts.build import Deferring, count_decided
from fairsel_fast.counts.inputs import Inputs, is_class
from fairsel_fast.decisions.scale import Scored
from fairsel_fast.inputs.columns import Column, extremes, read_clusters, read_counts, read_weights
from fairsel_fast.inputs.groups import Groups, NamedGroups, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups, Members, read_any_groups
from fairsel_fast.inputs.input_warnings import warn_of_order, warn_of_scores
from fairsel_fast.ops.checks import check_ids

ALL_ROWS = "all rows"  # The one group there is, if the caller names none.


@dataclass(frozen=True, kw_only=True)
class Sample(Inputs):
    """Checked rows with their scores in a rule's units. `clusters` is None if no rows share one."""

    rows: Scored
    has_labels: bool  # If not, the predictions stand in for them.

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_rows(self) -> int:
        return len(self) if self.counts is None else int(self.counts.sum())

    def without_empty_lines(self) -> "Sample":
        """A line with the count 0 must not place a cut-off."""
        if self.counts is None or self.counts.all():
            return self
        return self.take(np.flatnonzero(self.counts.cpu().numpy()))

    @cached_property
    def wrong(self) -> Tensor:
        return self.labels != self.rows.predictions

    @cached_property
    def positive(self) -> Tensor:
        return is_class(self.labels, self.positive_class)

    def groups_of(self, rows: Tensor) -> Groups | Members:
        if isinstance(self.groups, Groups):
            return replace(self.groups, ids=self.groups.ids[rows])
        return replace(self.groups, bits=self.groups.bits[rows])

    def take(self, rows: NDArray[np.intp]) -> "Sample":
        """Some of the rows, on the CPU. They can be counted, but not ranked."""
        at = torch.from_numpy(rows).to(self.labels.device)
        groups = self.groups_of(at)
        if isinstance(groups, Groups):
            groups = replace(groups, ids=groups.ids.cpu())
        else:
            groups = replace(groups, bits=groups.bits.cpu())
        clusters = self.clusters
        clusters = None if clusters is None else clusters[at].cpu().unique(return_inverse=True)[1]
        labels, scored = self.labels[at].cpu(), self.rows.take(rows)
        taken = replace(self, rows=scored, labels=labels, groups=groups, clusters=clusters)
        return taken if self.counts is None else replace(taken, counts=self.counts[at].cpu())

    def count(self, accepted: Tensor) -> Deferring:
        return count_decided(self, self.rows.predictions, accepted)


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
    counts: Column | None = None,
    clusters: Column | None = None,
    cells_each: int = 1,
    needs_labels: bool = True,
) -> Sample:
    size, device, scale = len(rows.stored), rows.stored.device, rows.scale
    stands_in = not scale.kind.has_classes and rows.given.companion is not None
    classes, has_labels = rows.predictions, labels is not None or stands_in
    if has_labels or needs_labels:
        if not scale.kind.has_classes and not stands_in:
            raise TypeError("this needs correct=, which says whether each answer was right")
        classes = rows.given.outcomes(labels, size, device, label_cut)[0]
    if size and not all(0 <= end < scale.num_classes for end in extremes(classes)):
        check_ids("labels", classes, scale.num_classes)
    scores, companion = rows.given.columns
    facts = {"labels": labels, "groups": groups, "weights": weights, "clusters": clusters}
    warn_of_order(scores=scores, counts=counts, **facts, **{scale.kind.companion or "": companion})
    sizes = read_counts(counts, size, device, weights=weights, clusters=clusters)
    warn_of_scores(rows.ranking, classes if has_labels else None, counts=sizes)
    groups = one_group(size) if groups is None else groups
    coded = read_any_groups(groups, size, device, unknown_group, cells_each)
    ids = None if clusters is None else read_clusters(clusters, size, device)
    if ids is not None and (not size or int(ids.max()) + 1 == size):
        ids = None
    shared = (
        rows.ranking,
        classes,
        coded,
        read_weights(weights, size, device),
        scale.positive_class,
        ids,
    )
    return Sample(*shared, counts=sizes, rows=rows, has_labels=has_labels)
