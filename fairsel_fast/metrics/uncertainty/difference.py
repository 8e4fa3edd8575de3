"""Two models on the same rows, compared on shared resamples."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fairsel_fast.counts.inputs import Inputs, checked_draws, checked_level
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.areas import CoverageAreas, areas_of
from fairsel_fast.metrics.group_risks import Carried, GroupRisks, group_risks
from fairsel_fast.metrics.layout import Layout
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.totals import Figures
from fairsel_fast.metrics.uncertainty.bootstrap import (
    RESAMPLED,
    Figure,
    Intervals,
    intervals_of,
    resample,
)
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.shuffle_blocks import MAX_SEED


@dataclass(frozen=True, eq=False)
class ModelDifference(Result):
    """The first model's figures minus the second's, under the names that CoverageAreas uses.

    For a task with no classes, they are those of GroupRisks.
    """

    groups: list[GroupName]
    differences: dict[str, Figure]
    intervals: Intervals  # A difference is beyond chance where its interval leaves out 0.
    undefined_resamples: dict[str, Figure]
    resamples: int
    level: float
    first: CoverageAreas | GroupRisks
    second: CoverageAreas | GroupRisks

    def _lay_out(self, layout: Layout) -> None:
        layout.groups = self.groups
        layout.add_figures(self.differences, "_difference")
        layout.add_figures(self.intervals, "_difference")
        layout.add_figures(self.undefined_resamples, "_undefined_resamples", hide_zeros=True)
        layout.add_attributes("overall", "resamples", "level")
        layout.add_layout("first_", self.first._layout())
        layout.add_layout("second_", self.second._layout())


def difference(
    first: Inputs, second: Inputs, min_count: int, resamples: int, level: float, seed: int
) -> ModelDifference:
    min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
    resamples = checked_draws("resamples", resamples, len(first.groups.names), least=1)
    level, seed = checked_level(level), whole_number("seed", seed, 0, MAX_SEED)
    _check_same_rows(first, second)
    if not first.ranking.kind.has_classes:
        return _difference_in_risk(first, second, resamples, level, seed)
    one, other = (areas_of(each, min_count, 0, level, 0, seed) for each in (first, second))
    ours, theirs = (
        resample(
            inputs.ranked, min_count, resamples, seed, {x: getattr(areas, x) for x in RESAMPLED}
        )
        for inputs, areas in ((first, one), (second, other))
    )
    differences = {name: getattr(one, name) - getattr(other, name) for name in RESAMPLED}
    resampled = {name: ours[name] - theirs[name] for name in RESAMPLED}
    intervals, undefined = intervals_of(resampled, differences, level, lowest=-1)
    return ModelDifference(
        one.groups, differences, intervals, undefined, resamples, level, one, other
    )


def _difference_in_risk(
    first: Inputs, second: Inputs, resamples: int, level: float, seed: int
) -> ModelDifference:
    def drawn(carried: Carried) -> Figures:
        shares = carried.resampled(carried.observed(), resamples, seed)
        return {name: carried.losses.in_units(values) for name, values in shares.items()}

    one, other = (group_risks(each, 0, level, seed) for each in (first, second))
    ours, theirs = (drawn(Carried(each)) for each in (first, second))
    differences = {name: getattr(one, name) - getattr(other, name) for name in ours}
    resampled = {name: ours[name] - theirs[name] for name in ours}
    intervals, undefined = intervals_of(resampled, differences, level)
    return ModelDifference(
        one.groups, differences, intervals, undefined, resamples, level, one, other
    )


def _check_same_rows(first: Inputs, second: Inputs) -> None:
    def facts(inputs: Inputs) -> dict[str, object]:
        ranked, kind = inputs.ranked, inputs.ranking.kind
        groups = ranked.groups.new_zeros((len(inputs.labels), *ranked.groups.shape[1:]))
        groups[ranked.order] = ranked.groups
        return {
            "the kind of task": (kind.has_classes, kind.has_losses),
            "labels": inputs.labels if kind.has_classes else len(inputs.labels),
            "weights": inputs.weights,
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
