"""Two models on the same rows, compared on shared resamples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fairsel_fast.counts.inputs import Inputs, checked_draws, checked_level
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.areas import CoverageAreas, areas_of
from fairsel_fast.metrics.group_risks import GroupRisks, LossRows, group_risks
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.totals import Estimates, reported
from fairsel_fast.metrics.uncertainty.bootstrap import (
    RESAMPLED,
    Estimate,
    Intervals,
    at_least_as_wide,
    intervals_of,
    resample,
)
from fairsel_fast.metrics.uncertainty.means import mean_intervals
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.shuffle_blocks import MAX_SEED


@dataclass(frozen=True, eq=False)
class ModelDifference(Result):
    """The first model's estimates minus the second's, under the names that CoverageAreas uses.

    For a task with no classes, they are those of GroupRisks.
    """

    groups: list[GroupName]
    differences: dict[str, Estimate]
    intervals: Intervals  # A difference is beyond chance where its interval leaves out 0.
    undefined_resamples: dict[str, Estimate]
    resamples: int
    level: float
    first: CoverageAreas | GroupRisks
    second: CoverageAreas | GroupRisks

    def _columns(self) -> Iterator[tuple[str, Any]]:
        for name, values in *self.differences.items(), *self.intervals.items():
            yield f"{name}_difference", values
        yield from ((f"{x}_undefined_resamples", n) for x, n in self.undefined_resamples.items())
        yield from {"resamples": self.resamples, "level": self.level}.items()
        for model, areas in ("first", self.first), ("second", self.second):
            for name, values in areas._columns():
                scope = "group_" if name.startswith("group_") else ""
                yield f"{scope}{model}_{name.removeprefix(scope)}", values


def difference(
    first: Inputs, second: Inputs, min_count: int, resamples: int, level: float, seed: int
) -> ModelDifference:
    min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
    resamples = checked_draws("resamples", resamples, len(first.groups.names), least=1)
    level, seed = checked_level(level), whole_number("seed", seed, 0, MAX_SEED)
    _check_same_rows(first, second)

    def measured(inputs: Inputs) -> tuple[CoverageAreas | GroupRisks, Estimates]:
        if inputs.ranking.kind.has_classes:
            areas = areas_of(inputs, min_count, 0, level, 0, seed)
            observed = {name: getattr(areas, name) for name in RESAMPLED}
            return areas, resample(
                inputs.ranked, min_count, resamples, seed, observed, is_paired=True
            )
        rows = LossRows(inputs)
        shares = rows.resampled(rows.observed(), resamples, seed, is_paired=True)
        risks = {name: rows.losses.in_units(values) for name, values in shares.items()}
        return group_risks(inputs, 0, level, seed), risks

    (one, ours), (other, theirs) = measured(first), measured(second)
    differences = {name: getattr(one, name) - getattr(other, name) for name in ours}
    resampled = {name: ours[name] - theirs[name] for name in ours}
    intervals, undefined = intervals_of(resampled, differences, level, lowest=-1)
    has_classes = first.ranking.kind.has_classes
    names = ("accuracy", "accuracy_area") if has_classes else ("risk", "aurc")
    if len(first.ranked):
        for of, paired in zip(("", "group_"), _paired_intervals(first, second, level), strict=True):
            for name in names:
                evidence = of + name, of + names[0], differences, resampled
                intervals[of + name] = at_least_as_wide(intervals[of + name], paired, *evidence)
    return ModelDifference(
        one.groups, differences, intervals, undefined, resamples, level, one, other
    )


def _paired_intervals(
    first: Inputs, second: Inputs, level: float
) -> list[tuple[Estimate, Estimate]]:
    """Of the difference in accuracy or risk, from that of each row: overall, and by group."""

    def by_row(inputs: Inputs) -> Tensor:
        ranked, values = inputs.ranked, inputs.ranked_losses
        if values is None:
            values = (ranked.right == inputs.ranking.kind.has_classes).double()
        values = values.new_zeros(len(inputs.labels)).index_put_((ranked.order,), values)
        return values.to(first.labels.device)[first.ranked.order]

    is_bounded = first.ranked_losses is None and second.ranked_losses is None
    paired, everyone = by_row(first) - by_row(second), first.ranked.ends_reaching([1])
    low, high = mean_intervals(first.ranked, paired, everyone, (1 - level) / 2, is_bounded)
    return [(reported(low[0, at]), reported(high[0, at])) for at in (-1, slice(-1))]


def _check_same_rows(first: Inputs, second: Inputs) -> None:
    def facts(inputs: Inputs) -> dict[str, object]:
        ranked, kind = inputs.ranked, inputs.ranking.kind
        groups = ranked.groups.new_zeros((len(inputs.labels), *ranked.groups.shape[1:]))
        groups[ranked.order] = ranked.groups
        return {
            "the kind of task": (kind.has_classes, kind.has_losses),
            "labels": inputs.labels if kind.has_classes else len(inputs.labels),
            "weights": inputs.weights,
            "counts": inputs.counts,
            "clusters": inputs.clusters,
            "group names": ranked.names,
            "groups": groups,
            "positive_class": inputs.positive_class,
        }

    theirs = facts(second)
    for name, ours in facts(first).items():
        pair = (each.cpu() if isinstance(each, Tensor) else each for each in (ours, theirs[name]))
        one, other = map(np.asarray, pair)
        if not np.array_equal(one, other):
            raise ValueError(f"the models need the same rows in one order, but differ in {name}")
