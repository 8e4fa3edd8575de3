"""The areas under the accuracy and precision-gap curves."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.inputs import Inputs, checked_draws, checked_level, read_inputs
from fairsel_fast.inputs.columns import Column
from fairsel_fast.inputs.groups import GroupName, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import ScoreArguments
from fairsel_fast.metrics.curve_counts import count_at_points
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.totals import estimates_of, fused_estimates, reported
from fairsel_fast.metrics.uncertainty.bootstrap import (
    AREAS,
    Estimate,
    Intervals,
    intervals_of,
    resample,
    widened_for_few_errors,
)
from fairsel_fast.metrics.uncertainty.permutation import permutation_test
from fairsel_fast.metrics.uncertainty.shares import share_intervals
from fairsel_fast.ops import coverage
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.ranked_sums import ranked_areas
from fairsel_fast.ops.shuffle_blocks import MAX_SEED


@dataclass(frozen=True, eq=False)
class CoverageAreas(Result):
    """Undefined values are NaN. The tensors are on the CPU, with one value for each group."""

    accuracy_area: float
    precision_gap_area: float  # The mean gap over the coverage at which it is defined,
    precision_gap_coverage: float  # which is this much.
    rows: int
    unknown_rows: int
    accuracy: float  # At full coverage, as are group_accuracy and the next two.
    groups: list[GroupName]
    group_accuracy_area: Tensor
    group_precision_coverage: Tensor
    group_rows: Tensor
    group_accuracy: Tensor
    group_precision: Tensor
    group_predicted_positives: Tensor

    # With resamples=: (low, high) by the name of an estimate, and how many resamples lacked it.
    resamples: int = 0
    level: float | None = None
    intervals: Intervals = field(default_factory=dict)
    undefined_resamples: dict[str, Estimate] = field(default_factory=dict)

    # With permutations=:
    permutations: int = 0
    null_gap: float | None = None  # The gap area that chance alone would give.
    p_value: float | None = None  # NaN where the shuffles have no power.
    group_precision_lead: Tensor | None = None  # Own minus pooled precision; below 0 is hurt.
    group_p_value: Tensor | None = None  # Against trailing, corrected for the number of groups.
    # Those whose predicted positives have almost no others of like confidence to be shuffled with.
    unmixed_groups: list[GroupName] | None = None

    _derived = ("aurc", "worst_group_accuracy", "excess_gap", "undefined_groups")

    @property
    def aurc(self) -> float:
        return 1 - self.accuracy_area

    @property
    def worst_group_accuracy(self) -> float:
        """At full coverage."""
        return float(np.fmin.reduce(self.group_accuracy.numpy(), initial=math.nan))

    @property
    def excess_gap(self) -> float | None:
        """How far the gap area is above what chance alone would give."""
        return None if self.null_gap is None else self.precision_gap_area - self.null_gap

    def hurt_groups(self, alpha: float = 0.05) -> list[GroupName]:
        """The groups whose precision trails by more than chance, the worst first."""
        if self.group_p_value is None or self.group_precision_lead is None:
            raise ValueError("naming the groups that are hurt needs permutations=")
        leads, p_values = self.group_precision_lead.tolist(), self.group_p_value.tolist()
        hurt = [at for at, p_value in enumerate(p_values) if p_value <= alpha and leads[at] < 0]
        return [self.groups[at] for at in sorted(hurt, key=leads.__getitem__)]

    @property
    def undefined_groups(self) -> list[GroupName]:
        """The groups whose precision is never defined. The gap says nothing about them."""
        coverages = self.group_precision_coverage.tolist()
        return [name for name, share in zip(self.groups, coverages, strict=True) if share == 0]


@keywords_of(ScoreArguments, without=["loss"])
def coverage_areas(
    labels: Column | None = None,
    groups: AnyGroups | None = None,
    *,
    min_count: int = 1,
    positive_class: int | str = 1,
    unknown_group: UnknownGroup = None,
    weights: Column | None = None,
    counts: Column | None = None,
    label_cut: float | None = None,
    clusters: Column | None = None,
    resamples: int = 0,
    level: float = 0.95,
    permutations: int = 0,
    seed: int = 0,
    **scores: Unpack[ScoreArguments],
) -> CoverageAreas:
    """Accuracy, and the gap in precision between groups, averaged over every level of abstention.

    Columns may be tensors on any device, NumPy arrays, lists, or pandas or polars columns. Give
    exactly one kind of score.

    Args:
        labels: [n] class ids, yes and no, or two words of which `positive_class` names one.
        groups: [n] integers, booleans, strings or bands; an :func:`intersect` of columns;
            overlapping :class:`Identities`; or None, for the overall estimates alone.
        logits: [n] for a binary label, or [n, classes].
        probs: [n] probabilities of class 1, or [n, classes].
        scores: [n] on any scale, with `cut`.
        confidence: [n], higher for surer rows, with `predictions` or `correct`.
        uncertainty: [n], in its place: lower for surer rows, as a variance is.
        predictions: [n] class ids. Alone, they give the estimates at full coverage.
        correct: [n], whether each answer is right, in place of labels and predictions. Every
            answer then counts as a flag, so precision is accuracy.
        cut: a row is predicted 1 above this logit, probability or score.
        min_count: a group's precision is defined once it has this many accepted positives.
        positive_class: the class whose precision is compared.
        unknown_group: the value that marks rows of no known group, or NaN for missing values.
            Such rows count in the overall estimates and in no group's.
        weights: [n], 0 or more. A row of weight 2 counts as two tied rows, except in counts of
            rows and for `min_count`. A row of weight 0 is left out.
        counts: [n] whole numbers. Each line then stands for that many independent rows, in
            every estimate, interval and test. It cannot go with `weights` or `clusters`.
        label_cut: for fractional labels: the class is 1 where the label is at least this.
        clusters: [n] ids, shared by rows that are not independent, such as one patient's. The
            estimates stay the same; their intervals and tests allow for it.
        resamples: the number of bootstrap resamples behind `intervals`.
        level: of those intervals.
        permutations: the number of shuffles behind `null_gap` and the p-values.
        seed: for both.
    """
    inputs = read_inputs(
        labels,
        groups,
        scores,
        positive_class=positive_class,
        unknown_group=unknown_group,
        weights=weights,
        counts=counts,
        label_cut=label_cut,
        clusters=clusters,
        will_rank=bool(resamples or permutations),
    )
    return areas_of(inputs.right_or_wrong(), min_count, resamples, level, permutations, seed)


def areas_of(
    inputs: Inputs, min_count: int, resamples: int, level: float, permutations: int, seed: int
) -> CoverageAreas:
    min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
    resamples = checked_draws("resamples", resamples, len(inputs.groups.names))
    permutations = checked_draws("permutations", permutations, len(inputs.groups.names))
    level, seed = checked_level(level), whole_number("seed", seed, 0, MAX_SEED)
    fields = _point_estimates(inputs, min_count)
    if resamples:
        resampled = resample(
            inputs.ranked, min_count, resamples, seed, {x: fields[x] for x in AREAS}
        )
        intervals, fields["undefined_resamples"] = intervals_of(resampled, fields, level)
        for name in "accuracy_area", "group_accuracy_area":
            evidence = fields[name], resampled[name], inputs.ranked
            intervals[name] = widened_for_few_errors(intervals[name], *evidence, level)
        shares = share_intervals(count_at_points(inputs, 1, for_intervals=True), min_count, level)
        fields["intervals"] = intervals | shares
        fields |= {"resamples": resamples, "level": level}
    if permutations:
        fields |= permutation_test(inputs.ranked, min_count, permutations, seed)
    return CoverageAreas(**fields)


def _point_estimates(inputs: Inputs, min_count: int) -> dict[str, Any]:
    """Plain groups with no weights are summed exactly, whether or not they are ranked already."""
    if fused := inputs.fused():
        with inputs.ranking.kind.in_errors():
            areas, counts = coverage.coverage_areas(*fused, min_count)
        by_id = counts.cpu().numpy()
        known = inputs.groups.known(by_id.sum(1))
        estimates = fused_estimates(areas.cpu().numpy(), by_id, known, min_count)
        names, rows = inputs.groups.names_of(known), len(fused.scores)
        known_rows = int(estimates["group_rows"].sum())
    else:
        ranked = inputs.ranked
        names, rows = ranked.names, ranked.num_rows
        known_rows = rows - ranked.unknown_rows
        if ranked.weights is None and ranked.groups.dim() == 1:
            outputs = ranked_areas(*ranked.rows[:3], ranked.confidence, min_count)
            areas, counts = (output.cpu().numpy() for output in outputs)
            estimates = fused_estimates(areas, counts, np.arange(len(names)), min_count)
        else:
            estimates = {
                x: draws[0] for x, draws in estimates_of(ranked.scan(min_count), min_count).items()
            }
            del estimates["worst_group_accuracy"], estimates["group_precision_lead"]
            sizes = estimates["group_rows"] if ranked.weights is None else ranked.group_rows.numpy()
            estimates["group_rows"] = sizes.astype(np.int64)
    fields = {name: reported(value) for name, value in estimates.items()}
    return fields | {"rows": rows, "unknown_rows": rows - known_rows, "groups": names}
