"""Everything that `fairsel audit` shows, measured once for the terminal, the JSON and the page."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.inputs.columns import number
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.areas import CoverageAreas
from fairsel_fast.metrics.arguments import checked_level
from fairsel_fast.metrics.audit import Audit
from fairsel_fast.metrics.bias_aucs import BiasAUCs
from fairsel_fast.metrics.curves import OperatingPoint, operating_point
from fairsel_fast.metrics.decisions import DecisionCounts, groups_divide_labels
from fairsel_fast.metrics.gap_variants import OwnCoverageGap, SteadyGap
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.risk import RiskAreas
from fairsel_fast.metrics.uncertainty.declines import Decline
from fairsel_fast.metrics.uncertainty.difference import ModelDifference
from fairsel_fast.metrics.uncertainty.draws import default_draws
from fairsel_fast.metrics.uncertainty.harms import Disparities, Harm
from fairsel_fast.metrics.uncertainty.permutation import UnshuffledWeights

__all__ = ["AuditFigures", "Rival", "default_draws", "measure"]

DECLINE_POINTS = 10
FINEST_COVERAGE = 10_000


@dataclass(frozen=True, eq=False)
class Rival:
    name: str
    summary: "AuditFigures"  # Without intervals of its own.
    difference: ModelDifference


@dataclass(frozen=True, eq=False, repr=False)
class AuditFigures:
    audit: Audit
    name: str
    level: float
    seed: int
    areas: CoverageAreas
    risk: RiskAreas
    own_coverage: OwnCoverageGap
    bias_aucs: BiasAUCs | None
    declines: list[Decline]
    least_coverage: float  # The lowest at which declines were looked for.
    full: OperatingPoint  # With nothing deferred, as is the next.
    full_decisions: DecisionCounts
    point: OperatingPoint  # At the coverage that was asked for, as is the next.
    decisions: DecisionCounts
    at_risk: float
    coverage_at_risk: float
    disparities: Disparities
    steady_gap: SteadyGap
    shuffles_refused: str | None  # Why the permutation test did not run by default.
    rival: Rival | None = None

    @cached_property
    def harms(self) -> list[Harm]:
        return self.disparities.harms()

    @cached_property
    def seldom_flagged(self) -> list[GroupName]:
        """Whose precision is undefined, and not merely because they are small."""
        return self.audit.seldom_flagged(self.level) if self.areas.undefined_groups else []

    @property
    def gap_is_fragile(self) -> bool:
        """Whether precisions that rest on a few rows move the gap area by much."""
        gap, steady = self.areas.precision_gap_area, self.steady_gap.precision_gap_area
        if math.isnan(steady):  # No precision rests on more than a few.
            return not math.isnan(gap)
        return abs(gap - steady) > max(0.01, min(gap, steady) / 4)

    @property
    def falls(self) -> list[Decline]:
        """The declines, by the name that they have in JSON."""
        return self.declines

    @property
    def alpha(self) -> float:
        return round(1 - self.level, 12)

    @property
    def is_weighted(self) -> bool:
        return self.decisions.counts.is_floating_point()

    @cached_property
    def is_by_label(self) -> bool:
        return groups_divide_labels(self.decisions)

    @cached_property
    def hurt_groups(self) -> list[GroupName]:
        """Whose precision trails by more than chance, the worst first."""
        return self.areas.hurt_groups(self.alpha) if self.areas.permutations else []

    @cached_property
    def falling_groups(self) -> list[GroupName]:
        """Whose accuracy or precision falls with coverage by more than chance."""
        return [decline.group for decline in self.declines if decline.p_value <= self.alpha]

    @cached_property
    def worst_first(self) -> list[int]:
        """The groups' indices: those that a test names, then the rest by the evidence of harm."""
        areas, harmed = self.areas, (harm.group for harm in self.harms)
        named = dict.fromkeys([*harmed, *self.hurt_groups, *self.falling_groups])
        rank = {group: place for place, group in enumerate(named)}
        keys = [areas.group_accuracy_area]
        if areas.group_p_value is not None and areas.group_precision_lead is not None:
            # Scaled, or else the smallest groups would lead by their noise alone.
            lead = areas.group_precision_lead * areas.group_predicted_positives.sqrt()
            keys = [areas.group_p_value.nan_to_num(2), lead, *keys]
        rows = list(zip(*(key.nan_to_num(math.inf).tolist() for key in keys), strict=True))
        return sorted(
            range(len(rows)), key=lambda at: (rank.get(areas.groups[at], len(rank)), rows[at])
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
            "positive_class": self.audit.positive_class,
            "seed": self.seed,
            "class_names": self.audit.class_names,
            "clusters": self.audit.num_clusters,
            "small_groups": self.audit.small_groups,
            "harms": self.harms,
            "untestable": untestable,
            "disparities": found.to_dict(),
            "steady_gap": self.steady_gap.to_dict() | {"gap_is_fragile": self.gap_is_fragile},
            "hurt_groups": self.hurt_groups if self.areas.permutations else None,
            "falling_groups": None if self.is_weighted else self.falling_groups,
            "falls": self.declines,
            "risk_areas": self.risk,
            "own_coverage": self.own_coverage,
            "bias_aucs": self.bias_aucs,
            "full_coverage": self.full.to_dict() | {"decisions": self.full_decisions},
            "at_coverage": self.point.to_dict()
            | {"risk": 1 - self.point.accuracy, "decisions": self.decisions},
            "at_risk": {"risk": self.at_risk, "coverage": self.coverage_at_risk},
            "against": against,
        }
        return {**self.areas.to_dict(), **json_value(parts)}


def measure(
    audit: Audit,
    *,
    against: Audit | None = None,
    at_coverage: float = 0.8,
    at_risk: float = 0.05,
    convention: str = "fairsel",
    resamples: int | None = None,
    permutations: int | None = None,
    level: float = 0.95,
    seed: int = 0,
    name: str = "this model",
    against_name: str = "the other model",
) -> AuditFigures:
    """Measures what `fairsel audit` shows. The keywords are its flags.

    Args:
        against: another model on the same rows, compared on shared resamples.
        at_coverage: where deferrals are counted and each group's figures are read.
        at_risk: the error rate for which the most coverage is found.
        convention: for AURC and AUGRC, as in :meth:`Audit.risk_areas`.
        resamples, permutations: 1,000 each by default, or 200 past 250,000 rows. 0 skips them.
        level: of the intervals. The tests are at 1 - level.
        name, against_name: what the findings and the page call the models.
    """
    level = checked_level(level)
    if not 1 / FINEST_COVERAGE <= (at_coverage := number("at_coverage", at_coverage)) <= 1:
        raise ArgumentError(
            "at_coverage", f"must be from 0.0001 to 1, such as 0.8, not {at_coverage}"
        )
    if not 0 <= (at_risk := number("at_risk", at_risk)) <= 1:
        raise ArgumentError("at_risk", f"must be from 0 to 1, such as 0.05, not {at_risk}")
    if against is not None and resamples == 0:
        raise ArgumentError("resamples", "must be at least 1 to compare two models")

    # Coverage k / n is point k of a curve with n points.
    coverage = Fraction(at_coverage).limit_denominator(FINEST_COVERAGE)
    points = math.lcm(coverage.denominator, DECLINE_POINTS)
    risk = audit.risk_areas(convention)
    curves = audit.curves(points)
    decisions = audit.decisions(float(coverage))

    draws = default_draws(int(curves.accepted[-1]), len(audit.groups))
    resamples = draws if resamples is None else resamples
    by_default, refusal = permutations is None, None
    if permutations is None:
        permutations = 0 if groups_divide_labels(decisions) else draws
    try:
        areas = audit.areas(resamples=resamples, level=level, permutations=permutations, seed=seed)
    except UnshuffledWeights as error:
        if not by_default:
            raise
        areas, permutations = audit.areas(resamples=resamples, level=level, seed=seed), 0
        refusal = error.reason
    summary = AuditFigures(
        audit=audit,
        name=name,
        level=level,
        seed=seed,
        areas=areas,
        risk=risk,
        own_coverage=audit.own_coverage_gap(),
        bias_aucs=audit.bias_aucs() if audit.has_aucs else None,
        declines=audit.declines(DECLINE_POINTS),
        least_coverage=float(curves.coverage[points // DECLINE_POINTS - 1]),
        full=operating_point(curves, -1),
        full_decisions=audit.decisions(1),
        point=operating_point(curves, int(coverage * points) - 1),
        decisions=decisions,
        at_risk=at_risk,
        coverage_at_risk=audit.coverage_at(at_risk),
        disparities=audit.disparities(float(coverage), level),
        steady_gap=audit.steady_gap(),
        shuffles_refused=refusal,
    )
    if against is None:
        return summary
    difference = audit.against(against, resamples=resamples, level=level, seed=seed)
    other = measure(
        against,
        at_coverage=at_coverage,
        at_risk=at_risk,
        convention=convention,
        resamples=0,
        permutations=None if by_default else permutations,
        level=level,
        seed=seed,
        name=against_name,
    )
    return replace(summary, rival=Rival(against_name, other, difference))
