"""Models measured side by side on the same rows, and the one rule that chooses among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.wording import first_few
from fairsel_fast.counts.build import count_at
from fairsel_fast.counts.inputs import Inputs, read_inputs
from fairsel_fast.counts.rates import RATES
from fairsel_fast.counts.table import Array
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.metrics.areas import areas_of
from fairsel_fast.metrics.gap_variants import STEADY_COUNT
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.uncertainty.bootstrap import intervals_of, resample
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.training.frontier_plot import plot_frontier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_COST, COVERAGE = 0.01, 0.8
LEVEL, RESAMPLES, SHUFFLES = 0.95, 200, 50
LEAST_COUNT = 30  # Where flags are few, a precision may rest on this many.
KEPT_FLAGS = 0.5  # A model that keeps less than this of a group's flags is hiding the group.
ACCURACY, GAP = AREAS = "accuracy_area", "precision_gap_area"
# The rates that are shown for each group, under their keys in a saved frontier.
GROUP_RATES = {name: RATES[name] for name in ("fpr", "fnr", "deferral")} | {
    "flagged": RATES["selection"]
}

Interval = tuple[float, float]


@dataclass(frozen=True)
class Goal:
    """How models are measured and chosen.

    Attributes:
        max_cost: the most accuracy area to give up.
        min_count: raises the number of flags that a precision must rest on.
        coverage: where the groups' rates are taken.
    """

    max_cost: float = MAX_COST
    min_count: int = 1
    coverage: float = COVERAGE

    def __post_init__(self) -> None:
        whole_number("min_count", self.min_count, 1, MAX_ROWS)
        if not 0 <= self.max_cost <= 1:
            raise ArgumentError("max_cost", f"must be from 0 to 1, not {self.max_cost}")
        if not 0 < self.coverage <= 1:
            raise ArgumentError("coverage", f"must be above 0 and at most 1, not {self.coverage}")


@dataclass(frozen=True)
class Candidate:
    """A model's logits, for each of its seeds. Those of one `family` differ in `lam` alone."""

    name: str
    logits: Sequence[Tensor]
    family: str = ""
    lam: float | None = None
    needs_group: bool = False


@dataclass(frozen=True)
class Point:
    """One model's areas and rates, as means over its seeds. NaN is undefined.

    `intervals` are for the sampling of the rows. Those of `cost` and `gain`, which are the plain
    model's areas minus this one's, allow for the seeds as well.
    """

    name: str
    family: str
    lam: float | None
    needs_group: bool
    accuracy_area: float
    precision_gap_area: float
    null_gap: float  # The gap area that chance alone would give.
    by_seed: dict[str, list[float]]
    intervals: dict[str, Interval]
    group_rates: dict[str, list[float]]  # By the names in GROUP_RATES.
    group_predicted_positives: list[int]  # At full coverage, in the seed that has fewest.
    cost: float = math.nan
    gain: float = math.nan
    objection: str | None = None  # Why it may not be chosen.
    draws: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: json_value(x) for name, x in vars(self).items() if name != "draws"}


@dataclass(frozen=True)
class Frontier:
    """What each model does to accuracy, to the gap and to every group.

    `plain` names the model that the others are set against, if there is one. `chosen` is always
    from validation rows, whichever rows these are.
    """

    points: list[Point]
    groups: list[GroupName]
    rows: int
    min_count: int
    goal: Goal
    plain: str | None = None
    chosen: str | None = None
    reason: str | None = None

    def __getitem__(self, name: str) -> Point:
        return {point.name: point for point in self.points}[name]

    @property
    def is_measurable(self) -> bool:
        """Whether the plain model flags enough rows for its gap to have an interval."""
        return self.plain is not None and not math.isnan(self[self.plain].intervals[GAP][0])

    def with_choice(self, validation: "Frontier | None" = None) -> "Frontier":
        """With the choice that `validation` makes, or else that these rows do."""
        if validation is None:
            chosen, reason = _choice(self)
            return replace(self, chosen=chosen, reason=reason)
        points = [replace(x, objection=validation[x.name].objection) for x in self.points]
        return replace(self, points=points, chosen=validation.chosen, reason=validation.reason)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the gap area against the accuracy area, on `ax` or on a new pyplot figure."""
        return plot_frontier(self, ax)

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "groups": self.groups,
            "min_count": self.min_count,
            "coverage": self.goal.coverage,
            "max_cost": self.goal.max_cost,
            "level": LEVEL,
            "plain": self.plain,
            "chosen": self.chosen,
            "reason": self.reason,
            "points": [point.to_dict() for point in self.points],
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame, with a row for each model and group."""
        import pandas

        columns = (*AREAS, "null_gap", "cost", "gain")
        return pandas.DataFrame(
            {"name": point.name, "chosen": point.name == self.chosen, "group": group}
            | {name: getattr(point, name) for name in columns}
            | {f"{name}_low": low for name, (low, _) in point.intervals.items()}
            | {f"{name}_high": high for name, (_, high) in point.intervals.items()}
            | {name: rates[index] for name, rates in point.group_rates.items()}
            for point in self.points
            for index, group in enumerate(self.groups)
        )


class FrontierBuilder:
    """Measures models on one set of rows, and on the same resamples of them.

    `first` is measured at once. It is the plain model, unless `is_plain` says that there is none.
    """

    def __init__(
        self,
        labels: Tensor,
        groups: AnyGroups,
        first: Candidate,
        goal: Goal,
        *,
        is_plain: bool = True,
        positive_class: int = 1,
        clusters: Tensor | None = None,
    ) -> None:
        self._rows, self._goal = (labels, groups), goal
        self._options: dict[str, Any] = {"weights": None, "clusters": clusters}
        self._options |= {"positive_class": positive_class, "will_rank": True}
        areas = areas_of(self._read(first.logits[0]), 1, 0, LEVEL, 0, 0)
        self._groups = areas.groups
        self.min_count = max(goal.min_count, _steady_count(areas.group_predicted_positives))
        self.first = self._measure(first)
        self._plain = self.first if is_plain else None

    def point(self, candidate: Candidate) -> Point:
        point, plain = self._measure(candidate), self._plain
        if plain is None:
            return point
        (cost, of_cost), (gain, of_gain) = (_difference(plain, point, name) for name in AREAS)
        intervals = point.intervals | {"cost": of_cost, "gain": of_gain}
        point = replace(point, cost=cost, gain=gain, intervals=intervals)
        return replace(point, objection=self._objection(plain, point))

    def frontier(self, others: Sequence[Point]) -> Frontier:
        plain = None if self._plain is None else self._plain.name
        facts = self._groups, len(self._rows[0]), self.min_count, self._goal, plain
        return Frontier([self.first, *others], *facts)

    def intervals(self, candidate: Candidate, areas: dict[str, float]) -> dict[str, Interval]:
        """The intervals of a model's mean `areas`, which were taken at the goal's `min_count`."""
        by_seed = [self._read(logits) for logits in candidate.logits]
        draws = _resampled(by_seed, self._goal.min_count, [areas] * len(by_seed))
        return intervals_of(draws, areas, LEVEL)[0]

    def _measure(self, candidate: Candidate) -> Point:
        inputs = [self._read(logits) for logits in candidate.logits]
        shuffles = max(SHUFFLES // len(inputs), 10)
        areas = [areas_of(each, self.min_count, 0, LEVEL, shuffles, 0) for each in inputs]
        rates = [_rates(each, self._goal.coverage) for each in inputs]
        by_seed = {name: [getattr(each, name) for each in areas] for name in (*AREAS, "null_gap")}
        means = {name: float(np.mean(values)) for name, values in by_seed.items()}
        resampled = _resampled(inputs, self.min_count, [vars(each) for each in areas])
        flags = torch.stack([each.group_predicted_positives for each in areas]).amin(0)
        return Point(
            candidate.name,
            candidate.family or candidate.name,
            candidate.lam,
            candidate.needs_group,
            means[ACCURACY],
            means[GAP],
            means["null_gap"],
            by_seed={name: by_seed[name] for name in AREAS},
            intervals=intervals_of(resampled, means, LEVEL)[0],
            group_rates=dict(zip(GROUP_RATES, torch.stack(rates).nanmean(0).tolist(), strict=True)),
            group_predicted_positives=flags.tolist(),
            draws=resampled,
        )

    def _read(self, logits: Tensor) -> Inputs:
        unused: dict[str, Any] = {"unknown_group": None, "label_cut": None}
        labels, groups = self._rows
        return read_inputs(labels, groups, {"logits": logits}, **unused, **self._options)

    def _objection(self, plain: Point, point: Point) -> str | None:
        flags = plain.group_predicted_positives, point.group_predicted_positives
        hidden = [
            group
            for group, before, after in zip(self._groups, *flags, strict=True)
            if before >= LEAST_COUNT
            and (after < KEPT_FLAGS * before or after < self.min_count <= before)
        ]
        if point.cost > self._goal.max_cost:
            return "costs too much"
        if hidden:
            return f"flags too few in group {first_few(hidden, 3)}"
        if math.isnan(point.intervals["gain"][0]):
            return "too few flags to tell"
        if not point.gain > 0:
            return "no gain"
        return None if point.intervals["gain"][0] > 0 else "gain within noise"


def _resampled(
    seeds: Sequence[Inputs], min_count: int, observed: Sequence[dict[str, Any]]
) -> dict[str, Array]:
    """Both areas in each resample, as means over the seeds."""
    draws = [
        resample(inputs.ranked, min_count, RESAMPLES, 0, {name: areas[name] for name in AREAS})
        for inputs, areas in zip(seeds, observed, strict=True)
    ]
    return {name: np.mean([each[name] for each in draws], 0) for name in AREAS}


def _steady_count(flags: Tensor) -> int:
    """A `min_count` at which no one row moves the gap, and yet two groups have a precision."""
    second_most = int(flags.sort().values[-2]) if len(flags) > 1 else 0
    return min(max(second_most // 2, LEAST_COUNT), STEADY_COUNT)


def _rates(inputs: Inputs, coverage: float) -> Tensor:
    """Each rate of GROUP_RATES for each group, as [rates, groups]."""
    counts = count_at(inputs, coverage).decided
    return torch.from_numpy(np.stack([counts.rate(rate)[:-1] for rate in GROUP_RATES.values()]))


def _difference(plain: Point, point: Point, name: str) -> tuple[float, Interval]:
    observed = getattr(plain, name) - getattr(point, name)
    draws = {name: plain.draws[name] - point.draws[name]}
    low, high = intervals_of(draws, {name: observed}, LEVEL, lowest=-1)[0][name]
    reach = _reach_of_seeds(plain.by_seed[name], point.by_seed[name])
    below, above = math.hypot(observed - low, reach), math.hypot(high - observed, reach)
    return observed, (observed - below, observed + above)


def _reach_of_seeds(*samples: Sequence[float]) -> float:
    """Half the width of Student's interval for a difference of means."""
    if (seeds := min(map(len, samples))) < 2:
        return 0.0
    from scipy.special import stdtrit

    error = math.sqrt(sum(np.var(each, ddof=1) / len(each) for each in samples))
    return float(stdtrit(2 * seeds - 2, (1 + LEVEL) / 2) * error)


def _choice(frontier: Frontier) -> tuple[str | None, str | None]:
    if frontier.plain is None:
        return None, None
    plain, cost = frontier[frontier.plain], f"{frontier.goal.max_cost:g} of accuracy area"
    others = [point for point in frontier.points if point is not plain]
    if allowed := [point for point in others if point.objection is None]:
        best = min(allowed, key=lambda point: point.precision_gap_area)
        return best.name, f"it has the smallest gap on validation rows for at most {cost}"
    if not frontier.is_measurable:
        flags = zip(plain.group_predicted_positives, frontier.groups, strict=True)
        counts = first_few([f"{group} ({count:,})" for count, group in sorted(flags)[::-1]], 5)
        return plain.name, (
            f"the gap cannot be measured, as that takes two groups with well over "
            f"{frontier.min_count:,} flagged validation rows, and {plain.name} has {counts}"
        )
    reason = f"on validation rows, nothing narrows the gap beyond noise for at most {cost}"
    return plain.name, reason
