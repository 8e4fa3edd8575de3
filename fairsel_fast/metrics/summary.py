"""Everything that `fairsel audit` shows, measured once for the terminal, the JSON and the page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.build import Deferring
from fairsel_fast.counts.inputs import checked_level
from fairsel_fast.counts.rates import DEFERRAL, ERROR
from fairsel_fast.inputs.columns import finite_number, number
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.areas import CoverageAreas
from fairsel_fast.metrics.audit import Audit
from fairsel_fast.metrics.bias_aucs import BiasAUCs
from fairsel_fast.metrics.curves import OperatingPoint, operating_point
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.metrics.gap_variants import OwnCoverageGap, SteadyGap
from fairsel_fast.metrics.group_risks import GroupRisks, RiskCurves
from fairsel_fast.metrics.layout import Layout
from fairsel_fast.metrics.result import Result, json_value
from fairsel_fast.metrics.risk import RiskAreas
from fairsel_fast.metrics.uncertainty.declines import Decline
from fairsel_fast.metrics.uncertainty.difference import ModelDifference
from fairsel_fast.metrics.uncertainty.draws import default_draws
from fairsel_fast.metrics.uncertainty.harms import Disparities, Harm
from fairsel_fast.metrics.uncertainty.permutation import UnshuffledWeights
from fairsel_fast.ops.checks import MAX_ROWS, whole_number

__all__ = ["AuditFigures", "Figures", "Rival", "TaskFigures", "default_draws", "measure"]

DECLINE_POINTS = 10
FINEST_COVERAGE = 10_000


@dataclass(frozen=True, eq=False)
class Rival:
    name: str
    summary: "Figures"  # Without intervals of its own.
    difference: ModelDifference


@dataclass(frozen=True, eq=False)
class RiskPoint(Result):
    """One point of RiskCurves, under its names."""

    threshold: float
    coverage: float
    risk: float
    groups: list[GroupName]
    group_risk: Tensor
    group_coverage: Tensor

    @classmethod
    def of(cls, curves: RiskCurves, index: int) -> "RiskPoint":
        threshold, coverage, risk = (
            float(x[index]) for x in (curves.threshold, curves.coverage, curves.risk)
        )
        by_group = curves.group_risk[:, index], curves.group_coverage[:, index]
        return cls(threshold, coverage, risk, curves.groups, *by_group)

    @classmethod
    def of_counts(cls, counts: Deferring, threshold: float) -> "RiskPoint":
        """For answers that are right or wrong."""
        risk, coverage = (
            torch.from_numpy(counts.decided.rate(x)) for x in (ERROR, DEFERRAL.complement())
        )
        by_group = counts.decided.groups, risk[:-1], coverage[:-1]
        return cls(threshold, float(coverage[-1]), float(risk[-1]), *by_group)

    def _lay_out(self, layout: Layout) -> None:
        layout.groups = self.groups
        layout.add_attributes("overall", "threshold", "coverage", "risk")
        layout.add_attributes("group", "group_risk", "group_coverage")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Figures:
    """What the audit of any task has."""

    audit: Audit
    name: str
    level: float
    audits: int  # The tests hold together over this many.
    seed: int
    areas: CoverageAreas | GroupRisks
    risk: RiskAreas
    declines: list[Decline]
    least_coverage: float  # The lowest at which declines were looked for.
    point: OperatingPoint | RiskPoint  # At the coverage that was asked for, as is the next.
    decisions: DecisionCounts
    asked_coverage: float
    is_by_label: bool  # Whether each group holds one label.
    at_risk: float | None
    coverage_at_risk: float | None
    disparities: Disparities
    rival: Rival | None = None

    @cached_property
    def harms(self) -> list[Harm]:
        return self.disparities.harms()

    @property
    def alpha(self) -> float:
        return round(1 - self.level, 12) / self.audits

    @property
    def is_weighted(self) -> bool:
        return self.decisions.counts.is_floating_point()

    @property
    def tests_declines(self) -> bool:
        return not self.is_weighted

    @cached_property
    def hurt_groups(self) -> list[GroupName]:
        return []

    @cached_property
    def falling_groups(self) -> list[GroupName]:
        """Who gets worse as coverage falls, by more than chance."""
        return [decline.group for decline in self.declines if decline.p_value <= self.alpha]

    @cached_property
    def worst_first(self) -> list[int]:
        """The groups' indices: those that a test names, then the rest by the evidence of harm."""
        groups, harmed = self.areas.groups, (harm.group for harm in self.harms)
        named = dict.fromkeys([*harmed, *self.hurt_groups, *self.falling_groups])
        rank = {group: place for place, group in enumerate(named)}
        keys = (key.nan_to_num(math.inf).tolist() for key in self._lower_is_worse())
        rows = list(zip(*keys, strict=True))
        return sorted(range(len(rows)), key=lambda at: (rank.get(groups[at], len(rank)), rows[at]))

    def _lower_is_worse(self) -> list[Tensor]:
        raise NotImplementedError

    def decided_by(self, audit: Audit, threshold: float) -> Self:
        """With the decisions of `audit`, which is under a rule that has this threshold."""
        counts = audit.counts(1)
        point: OperatingPoint | RiskPoint
        if audit.has_classes:
            point = operating_point(counts, threshold, audit.min_count)
        else:
            point = RiskPoint.of_counts(counts, threshold)
        decided = replace(
            self, audit=audit, point=point, decisions=DecisionCounts.of(counts.decided)
        )
        return decided.comparing(self.disparities.names)

    def comparing(self, rates: Sequence[str]) -> Self:
        """With the disparities of these rates, in place of its own."""
        level = self.disparities.level
        return replace(
            self, disparities=self.audit.disparities(self.asked_coverage, level, rates=rates)
        )

    def to_dict(self) -> dict[str, Any]:
        """The keys of the areas, and an object for each further part."""
        rival = self.rival
        against = None
        if rival is not None:
            shared = "differences", "intervals", "undefined_resamples"
            against = {name: getattr(rival.difference, name) for name in shared}
            against |= {"name": rival.name, "other": rival.summary.to_dict()}
        found = self.disparities
        untestable = [
            {"group": found.groups[group], **found.rates[rate]._asdict()}
            for rate, group in (~found.testable).nonzero().tolist()
        ]
        parts = {
            "seed": self.seed,
            "clusters": self.audit.num_clusters,
            "small_groups": self.audit.small_groups,
            "harms": self.harms,
            "untestable": untestable,
            "disparities": found.to_dict(),
            "falling_groups": self.falling_groups if self.tests_declines else None,
            "falls": self.declines,
            "risk_areas": self.risk,
            "at_risk": {"risk": self.at_risk, "coverage": self.coverage_at_risk},
            "against": against,
        }
        return {**self.areas.to_dict(), **json_value(self._own_parts() | parts)}

    def _own_parts(self) -> dict[str, Any]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TaskFigures(Figures):
    """Of a task with no classes: answers that are right or wrong, or that have a loss."""

    areas: GroupRisks
    point: RiskPoint

    @property
    def tests_declines(self) -> bool:
        return not any(math.isnan(decline.p_value) for decline in self.declines)

    def _lower_is_worse(self) -> list[Tensor]:
        return [-self.disparities.least[0], -self.areas.group_aurc]

    def _own_parts(self) -> dict[str, Any]:
        areas, parts = self.areas, dict[str, Any](at_coverage=self.point)
        if not self.audit.has_losses:
            parts |= {"accuracy": 1 - areas.risk, "accuracy_area": 1 - areas.aurc}
            parts |= {"group_accuracy": 1 - areas.group_risk}
            parts |= {"group_accuracy_area": 1 - areas.group_aurc}
        return parts


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AuditFigures(Figures):
    """Of a classifier."""

    areas: CoverageAreas
    point: OperatingPoint
    at_risk: float
    coverage_at_risk: float
    own_coverage: OwnCoverageGap
    bias_aucs: BiasAUCs | None
    full: OperatingPoint  # With nothing deferred, as is the next.
    full_decisions: DecisionCounts
    steady_gap: SteadyGap
    shuffles_refused: str | None  # Why the permutation test did not run by default.

    @cached_property
    def seldom_flagged(self) -> list[GroupName]:
        """Whose precision is undefined, and not merely because they are small."""
        return self.audit.seldom_flagged(1 - self.alpha) if self.areas.undefined_groups else []

    @property
    def gap_is_fragile(self) -> bool:
        """Whether precisions that rest on a few rows move the gap area by much."""
        gap, steady = self.areas.precision_gap_area, self.steady_gap.precision_gap_area
        if math.isnan(steady):  # No precision rests on more than a few.
            return not math.isnan(gap)
        return abs(gap - steady) > max(0.01, min(gap, steady) / 4)

    @cached_property
    def hurt_groups(self) -> list[GroupName]:
        """Whose precision trails by more than chance, the worst first."""
        return self.areas.hurt_groups(self.alpha) if self.areas.permutations else []

    def _lower_is_worse(self) -> list[Tensor]:
        areas = self.areas
        if areas.group_p_value is None or areas.group_precision_lead is None:
            return [areas.group_accuracy_area]
        # Scaled, or else the smallest groups would lead by their noise alone.
        lead = areas.group_precision_lead * areas.group_predicted_positives.sqrt()
        return [areas.group_p_value.nan_to_num(2), lead, areas.group_accuracy_area]

    def _own_parts(self) -> dict[str, Any]:
        return {
            "positive_class": self.audit.positive_class,
            "class_names": self.audit.class_names,
            "steady_gap": self.steady_gap.to_dict() | {"gap_is_fragile": self.gap_is_fragile},
            "hurt_groups": self.hurt_groups if self.areas.permutations else None,
            "own_coverage": self.own_coverage,
            "bias_aucs": self.bias_aucs,
            "full_coverage": self.full.to_dict() | {"decisions": self.full_decisions},
            "at_coverage": self.point.to_dict()
            | {"risk": 1 - self.point.accuracy, "decisions": self.decisions},
        }


def measure(
    audit: Audit,
    *,
    against: Audit | None = None,
    rates: Sequence[str] | None = None,
    at_coverage: float = 0.8,
    at_risk: float | None = None,
    convention: str = "fairsel",
    resamples: int | None = None,
    permutations: int | None = None,
    level: float = 0.95,
    seed: int = 0,
    name: str = "this model",
    against_name: str = "the other model",
    audits: int = 1,
) -> AuditFigures | TaskFigures:
    """Measures what `fairsel audit` shows. The keywords are its flags.

    Args:
        against: another model on the same rows, compared on shared resamples.
        rates: the names of those to compare, in place of the usual ones.
        at_coverage: where deferrals are counted and each group's figures are read.
        at_risk: the risk for which the most coverage is found; 0.05, or none for a loss.
        convention: for AURC and AUGRC, as in :meth:`Audit.risk_areas`.
        resamples, permutations: 1,000 each by default, or 200 past 250,000 rows. 0 skips them.
        level: of the intervals. The tests are at 1 - level.
        name, against_name: what the findings and the page call the models.
        audits: the number of audits, with this one, that the tests are corrected for.
    """
    level, audits = checked_level(level), whole_number("audits", audits, 1, MAX_ROWS)
    if not 1 / FINEST_COVERAGE <= (at_coverage := number("at_coverage", at_coverage)) <= 1:
        raise ArgumentError(
            "at_coverage", f"must be from 0.0001 to 1, such as 0.8, not {at_coverage}"
        )
    if audit.has_losses:
        at_risk = None if at_risk is None else finite_number("at_risk", at_risk)
    elif not 0 <= (at_risk := 0.05 if at_risk is None else number("at_risk", at_risk)) <= 1:
        raise ArgumentError("at_risk", f"must be from 0 to 1, such as 0.05, not {at_risk}")
    if against is not None and resamples == 0:
        raise ArgumentError("resamples", "must be at least 1 to compare two models")
    if permutations and not audit.has_classes:
        raise ArgumentError("permutations", "test the precision gap, which needs classes")

    # Coverage k / n is point k of a curve with n points.
    coverage = Fraction(at_coverage).limit_denominator(FINEST_COVERAGE)
    points = math.lcm(coverage.denominator, DECLINE_POINTS)
    risk = audit.risk_areas(convention)
    curves = audit.curves(points) if audit.has_classes else audit.risk_curves(points)
    draws = default_draws(int(curves.accepted[-1]), len(audit.groups))
    resamples, at_point = draws if resamples is None else resamples, int(coverage * points) - 1
    counts = audit.counts(float(coverage))
    shared: dict[str, Any] = {
        "audit": audit,
        "name": name,
        "level": level,
        "audits": audits,
        "seed": seed,
        "risk": risk,
        "declines": audit.declines(DECLINE_POINTS),
        "least_coverage": float(curves.coverage[points // DECLINE_POINTS - 1]),
        "decisions": DecisionCounts.of(counts.decided),
        "asked_coverage": float(coverage),
        "is_by_label": audit.has_classes and counts.full.groups_divide_labels,
        "at_risk": at_risk,
        "coverage_at_risk": None if at_risk is None else audit.coverage_at(at_risk),
        "disparities": audit.disparities(
            float(coverage), level if audits == 1 else 1 - (1 - level) / audits, rates=rates
        ),
    }
    drawn: dict[str, Any] = {"resamples": resamples, "level": level, "seed": seed}
    summary: AuditFigures | TaskFigures
    if isinstance(curves, RiskCurves):
        summary = TaskFigures(
            **shared, areas=audit.risks(**drawn), point=RiskPoint.of(curves, at_point)
        )
    else:
        can_shuffle = audit.has_groups and not shared["is_by_label"]
        areas, refusal = _areas(audit, drawn, permutations, draws if can_shuffle else 0)
        summary = AuditFigures(
            **shared,
            areas=areas,
            point=operating_point(counts, float(curves.threshold[at_point]), audit.min_count),
            own_coverage=audit.own_coverage_gap(),
            bias_aucs=audit.bias_aucs() if audit.has_aucs else None,
            full=operating_point(
                Deferring(counts.full, counts.full), float(curves.threshold[-1]), audit.min_count
            ),
            full_decisions=DecisionCounts.of(counts.full),
            steady_gap=audit.steady_gap(),
            shuffles_refused=refusal,
        )
    if against is None:
        return summary
    difference = audit.against(against, **drawn)
    other = measure(
        against,
        rates=rates,
        at_coverage=at_coverage,
        at_risk=at_risk,
        convention=convention,
        resamples=0,
        permutations=permutations,
        level=level,
        seed=seed,
        name=against_name,
    )
    return replace(summary, rival=Rival(against_name, other, difference))


def _areas(
    audit: Audit, drawn: dict[str, Any], permutations: int | None, usual: int
) -> tuple[CoverageAreas, str | None]:
    """Also why the shuffles were left out, if they were only the default and cannot be run."""
    try:
        return audit.areas(
            **drawn, permutations=usual if permutations is None else permutations
        ), None
    except UnshuffledWeights as error:
        if permutations is not None:
            raise
        return audit.areas(**drawn), error.reason
