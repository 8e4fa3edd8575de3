"""The numbers behind an audit's summary, measured once for the terminal, the JSON and the page.

Every task has a risk, which is a mean loss: a wrong answer has the loss 1, and a right one 0. A
task with classes also has precision and recall, and the areas and tests that rest on them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Self, Unpack

import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.build import Deferring, count_at
from fairsel_fast.counts.inputs import Inputs, RuleDecisions, checked_level, read_inputs
from fairsel_fast.inputs.columns import Column, finite_number, number
from fairsel_fast.inputs.groups import GroupName, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import ScoreArguments
from fairsel_fast.metrics.area_error import AreaError
from fairsel_fast.metrics.areas import CoverageAreas, areas_of
from fairsel_fast.metrics.bias_aucs import BiasAUCs, bias_aucs
from fairsel_fast.metrics.curves import OperatingPoint, operating_point
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.metrics.gap_variants import (
    OwnCoverageGap,
    SteadyGap,
    own_coverage_gap,
    steady_gap,
)
from fairsel_fast.metrics.group_risks import GroupRisks, group_risks, risk_curves
from fairsel_fast.metrics.risk import RiskAreas, coverage_at, risk_areas
from fairsel_fast.metrics.selection import SelectionRatios
from fairsel_fast.metrics.uncertainty.declines import Decline, clearest_declines
from fairsel_fast.metrics.uncertainty.difference import ModelDifference, difference
from fairsel_fast.metrics.uncertainty.draws import default_draws
from fairsel_fast.metrics.uncertainty.harms import Disparities, Harm, disparities, seldom_flagged
from fairsel_fast.metrics.uncertainty.shuffled_weights import UnshuffledWeights
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.core import limit_threads_after_fork

DECLINE_POINTS = 10
FINEST_COVERAGE = 10_000


@keywords_of(ScoreArguments)
def read_and_rank(
    labels: Column | None,
    groups: AnyGroups | None,
    *,
    positive_class: int | str | None = None,
    unknown_group: UnknownGroup = None,
    weights: Column | None = None,
    counts: Column | None = None,
    label_cut: float | None = None,
    at_recall: float | None = None,
    clusters: Column | None = None,
    min_group_size: int = 0,
    class_names: Sequence[object] | None = None,
    device: str | torch.device | None = None,
    **scores: Unpack[ScoreArguments],
) -> Inputs:
    """Checks and ranks the rows of an audit. `Audit` explains the keywords."""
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
        min_group_size=min_group_size,
        device=device,
        class_names=class_names,
        will_rank=True,
        at_recall=at_recall,
    )
    _ = inputs.ranked  # The rows are ranked now, so that a bad one is reported here.
    if (names := inputs.class_names) is not None and len(names) < inputs.num_classes:
        raise ValueError(f"class_names has {len(names)} names for {inputs.num_classes} classes")
    return inputs


class OtherModel(NamedTuple):
    summary: Measurements  # It has no intervals of its own.
    difference: ModelDifference


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Measurements:
    _inputs: Inputs
    min_count: int
    name: str
    level: float
    audits: int  # The tests hold together over this many audits.
    seed: int
    areas: CoverageAreas | GroupRisks
    shuffles_refused: str | None  # It says why the permutation test did not run by default.
    risk: RiskAreas
    declines: list[Decline]
    least_coverage: float  # Declines were looked for down to this coverage.
    asked_coverage: float
    counts: Deferring  # These counts and the point are at the coverage that was asked for.
    point: OperatingPoint
    full: OperatingPoint  # Here nothing is deferred.
    is_by_label: bool  # It is true if each group holds one label.
    at_risk: float | None
    coverage_at_risk: float | None
    disparities: Disparities
    against: OtherModel | None = None
    area_error: AreaError | None = None  # Only the audit of a tally has one.

    @classmethod
    def measure(
        cls,
        inputs: Inputs,
        min_count: int,
        *,
        rates: Sequence[str] | None = None,
        at_coverage: float = 0.8,
        at_risk: float | None = None,
        convention: str = "fairsel",
        resamples: int | None = None,
        permutations: int | None = None,
        level: float = 0.95,
        seed: int = 0,
        name: str = "this model",
        audits: int = 1,
    ) -> Self:
        """`Audit.summary` explains the keywords."""
        kind = inputs.ranking.kind
        level, audits = checked_level(level), whole_number("audits", audits, 1, MAX_ROWS)
        if not 1 / FINEST_COVERAGE <= (at_coverage := number("at_coverage", at_coverage)) <= 1:
            raise ArgumentError(
                "at_coverage", f"must be from 0.0001 to 1, such as 0.8, not {at_coverage}"
            )
        if kind.has_losses:
            at_risk = None if at_risk is None else finite_number("at_risk", at_risk)
        elif not 0 <= (at_risk := 0.05 if at_risk is None else number("at_risk", at_risk)) <= 1:
            raise ArgumentError("at_risk", f"must be from 0 to 1, such as 0.05, not {at_risk}")
        if permutations and not kind.has_classes:
            raise ArgumentError("permutations", "test the precision gap, which needs classes")

        # Coverage k / n is point k of a curve with n points.
        coverage = Fraction(at_coverage).limit_denominator(FINEST_COVERAGE)
        points = math.lcm(coverage.denominator, DECLINE_POINTS)
        # This comes first, since its scan serves the risk areas too.
        coverage_at_risk = None if at_risk is None else coverage_at(inputs, at_risk)
        risk, curves = risk_areas(inputs, convention), risk_curves(inputs, points, None)
        counts, at = count_at(inputs, float(coverage)), int(coverage * points) - 1
        point = operating_point(counts, float(curves.threshold[at]), min_count)
        if kind.has_losses:  # Counts know only whether a row is right or wrong.
            point = replace(point, risk=float(curves.risk[at]), group_risk=curves.group_risk[:, at])
        undeferred = Deferring(counts.full, counts.full)
        is_by_label = kind.has_classes and counts.full.groups_divide_labels
        joint_level = level if audits == 1 else 1 - (1 - level) / audits
        compared = disparities(inputs, float(coverage), joint_level, rates)

        draws = default_draws(inputs.ranked.num_rows, len(inputs.ranked.names))
        resamples = draws if resamples is None else resamples
        shuffles = draws if _has_groups(inputs) and not is_by_label else 0
        areas, refusal = _areas(inputs, min_count, resamples, level, permutations, shuffles, seed)
        return cls(
            _inputs=inputs,
            min_count=min_count,
            name=name,
            level=level,
            audits=audits,
            seed=seed,
            areas=areas,
            shuffles_refused=refusal,
            risk=risk,
            declines=clearest_declines(inputs, min_count, DECLINE_POINTS),
            least_coverage=float(curves.coverage[points // DECLINE_POINTS - 1]),
            asked_coverage=float(coverage),
            counts=counts,
            point=point,
            full=operating_point(undeferred, float(curves.threshold[-1]), min_count),
            is_by_label=is_by_label,
            at_risk=at_risk,
            coverage_at_risk=coverage_at_risk,
            disparities=compared,
        )

    def compared_with(self, other: Measurements, resamples: int | None) -> Self:
        """With the difference from another model on the same rows."""
        if resamples is None:
            resamples = default_draws(self.areas.rows, len(self.areas.groups))
        drawn = resamples, self.level, self.seed
        between = difference(self.inputs, other.inputs, self.min_count, *drawn)
        return replace(self, against=OtherModel(other, between))

    def under_rule(self, decisions: RuleDecisions, threshold: float) -> Self:
        """With the decisions and harms of a rule. The areas stay the model's."""
        inputs = self.inputs.under(decisions)
        counts = count_at(inputs, 1)
        point = operating_point(counts, threshold, self.min_count)
        decided = replace(self, _inputs=inputs, counts=counts, point=point)
        return decided.with_rates(self.disparities.names)

    def with_rates(self, rates: Sequence[str]) -> Self:
        """With the disparities of these rates, in place of its own."""
        compared = disparities(self.inputs, self.asked_coverage, self.disparities.level, rates)
        return replace(self, disparities=compared)

    @property
    def inputs(self) -> Inputs:
        limit_threads_after_fork()
        return self._inputs

    @property
    def has_classes(self) -> bool:
        """False with `correct=` or `loss=`."""
        return self._inputs.ranking.kind.has_classes

    @property
    def has_losses(self) -> bool:
        return self._inputs.ranking.kind.has_losses

    @cached_property
    def has_groups(self) -> bool:
        return _has_groups(self._inputs)

    @property
    def has_score(self) -> bool:
        """With none, all rows tie, and nothing can be deferred."""
        return self._inputs.ranking.source is not None

    @property
    def is_weighted(self) -> bool:
        return self._inputs.weights is not None

    @property
    def small_groups(self) -> list[GroupName]:
        return self._inputs.ranked.small_groups

    @property
    def num_clusters(self) -> int | None:
        return None if self._inputs.clusters is None else self._inputs.ranked.num_clusters

    def class_name(self, index: int) -> str:
        names = self._inputs.class_names or []
        return names[index] if index < len(names) else str(index)

    @property
    def alpha(self) -> float:
        return round(1 - self.level, 12) / self.audits

    @cached_property
    def harms(self) -> list[Harm]:
        return self.disparities.harms()

    @cached_property
    def decisions(self) -> DecisionCounts:
        return DecisionCounts.of(self.counts.decided)

    @cached_property
    def falling_groups(self) -> list[GroupName]:
        """The groups that get worse as coverage falls, by more than chance."""
        return [decline.group for decline in self.declines if decline.p_value <= self.alpha]

    @cached_property
    def hurt_groups(self) -> list[GroupName]:
        """The groups whose precision trails by more than chance, the worst first."""
        is_tested = self.has_classes and self.class_areas.permutations
        return self.class_areas.hurt_groups(self.alpha) if is_tested else []

    @cached_property
    def named_groups(self) -> list[GroupName]:
        """The groups that any test names, with the harmed ones first."""
        harmed = (harm.group for harm in self.harms)
        return list(dict.fromkeys([*harmed, *self.hurt_groups, *self.falling_groups]))

    @cached_property
    def worst_first(self) -> list[int]:
        """The groups' indices: those that a test names, then the rest by the evidence of harm."""
        groups = self.areas.groups
        rank = {group: place for place, group in enumerate(self.named_groups)}
        keys = (key.nan_to_num(math.inf).tolist() for key in self._lower_is_worse())
        rows = list(zip(*keys, strict=True))
        return sorted(range(len(rows)), key=lambda at: (rank.get(groups[at], len(rank)), rows[at]))

    def _lower_is_worse(self) -> list[Tensor]:
        areas = self.areas
        if isinstance(areas, GroupRisks):
            return [-self.disparities.least[0], -areas.group_aurc]
        if areas.group_p_value is None or areas.group_precision_lead is None:
            return [areas.group_accuracy_area]
        # The lead is scaled, or else the smallest groups would come first by their noise alone.
        lead = areas.group_precision_lead * areas.group_predicted_positives.sqrt()
        return [areas.group_p_value.nan_to_num(2), lead, areas.group_accuracy_area]

    # The rest needs classes. What the first screen does not show is measured on first use.

    @property
    def class_areas(self) -> CoverageAreas:
        assert isinstance(self.areas, CoverageAreas), "a task with no classes has no precision"
        return self.areas

    @cached_property
    def own_coverage(self) -> OwnCoverageGap:
        _ = self.steady_gap  # It is the last to need the predicted positives of all rows.
        self.inputs.ranked.forget_positives()
        return own_coverage_gap(self.inputs.ranked, self.min_count)

    @cached_property
    def steady_gap(self) -> SteadyGap:
        return steady_gap(self.inputs.ranked, self.min_count)

    @cached_property
    def bias_aucs(self) -> BiasAUCs | None:
        return bias_aucs(self.inputs) if self._inputs.has_one_score else None

    @cached_property
    def selection_ratios(self) -> SelectionRatios:
        return SelectionRatios.of(self.inputs, self.asked_coverage, self.disparities.level)

    @cached_property
    def seldom_flagged(self) -> list[GroupName]:
        """The groups whose precision is undefined, and not merely because they are small."""
        if not self.class_areas.undefined_groups:
            return []
        return seldom_flagged(self.inputs.ranked, self.min_count, self.alpha)

    @property
    def gap_is_fragile(self) -> bool:
        """Whether precisions that rest on a few rows move the gap area by much."""
        gap, steady = self.class_areas.precision_gap_area, self.steady_gap.precision_gap_area
        if math.isnan(steady):  # No precision rests on more than a few.
            return not math.isnan(gap)
        return abs(gap - steady) > max(0.01, min(gap, steady) / 4)


def _has_groups(inputs: Inputs) -> bool:
    """Whether any groups were given, even if no row is in one."""
    return any(name is not None for name in inputs.groups.names)


def _areas(
    inputs: Inputs,
    min_count: int,
    resamples: int,
    level: float,
    permutations: int | None,
    usual_permutations: int,
    seed: int,
) -> tuple[CoverageAreas | GroupRisks, str | None]:
    """The areas, and why the shuffles were left out if they were the default and cannot be run."""
    if not inputs.ranking.kind.has_classes:
        return group_risks(inputs, resamples, level, seed), None
    shuffles = usual_permutations if permutations is None else permutations
    try:
        return areas_of(inputs, min_count, resamples, level, shuffles, seed), None
    except UnshuffledWeights as error:
        if permutations is not None:
            raise
        return areas_of(inputs, min_count, resamples, level, 0, seed), error.reason
