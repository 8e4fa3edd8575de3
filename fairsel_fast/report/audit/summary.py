"""Everything that `fairsel audit` shows, measured once for the terminal, the JSON and the page."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

from fairsel_fast.metrics import (
    Audit,
    BiasAUCs,
    CoverageAreas,
    DecisionCounts,
    ModelDifference,
    OwnCoverageGap,
    RiskAreas,
)
from fairsel_fast.metrics.bootstrap import checked_level
from fairsel_fast.metrics.columns import number
from fairsel_fast.metrics.falls import Fall, clearest_falls
from fairsel_fast.metrics.groups import GroupName
from fairsel_fast.metrics.operating_point import OperatingPoint, operating_point
from fairsel_fast.metrics.result import plain
from fairsel_fast.report.audit.findings import Finding, findings_of
from fairsel_fast.report.audit.gate import Gate, gate_of

FALL_POINTS = 10
FINEST_COVERAGE = 10_000


@dataclass(frozen=True, eq=False)
class Rival:
    name: str
    summary: "AuditSummary"  # Without intervals of its own.
    difference: ModelDifference


@dataclass(frozen=True, eq=False, repr=False)
class AuditSummary:
    audit: Audit
    name: str
    level: float
    seed: int
    areas: CoverageAreas
    risk: RiskAreas
    own_coverage: OwnCoverageGap
    bias_aucs: BiasAUCs | None
    falls: list[Fall]
    least_coverage: float  # The lowest at which falls were looked for.
    full: OperatingPoint  # With nothing deferred, as is the next.
    full_decisions: DecisionCounts
    point: OperatingPoint  # At the coverage that was asked for, as is the next.
    decisions: DecisionCounts
    at_risk: float
    coverage_at_risk: float
    rival: Rival | None = None

    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))

    @cached_property
    def findings(self) -> list[Finding]:
        """What the figures say, in plain words, with the gravest first."""
        return findings_of(self)

    @property
    def alpha(self) -> float:
        return round(1 - self.level, 12)

    @property
    def is_weighted(self) -> bool:
        return self.decisions.counts.is_floating_point()

    @cached_property
    def is_by_label(self) -> bool:
        return _is_by_label(self.decisions)

    @cached_property
    def hurt_groups(self) -> list[GroupName]:
        """Whose precision trails by more than chance, the worst first."""
        return self.areas.hurt_groups(self.alpha) if self.areas.permutations else []

    @cached_property
    def falling_groups(self) -> list[GroupName]:
        """Whose accuracy or precision falls with coverage by more than chance."""
        return [fall.group for fall in self.falls if fall.p_value <= self.alpha]

    @cached_property
    def worst_first(self) -> list[int]:
        """The groups' indices: those that a test names, then the rest by the evidence of harm."""
        areas, named = self.areas, dict.fromkeys([*self.hurt_groups, *self.falling_groups])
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

    def gate(self, fail_above: float) -> Gate:
        """Fails if the gap exceeds chance by more than this, or if it could be hiding a group."""
        return gate_of(self, fail_above)

    def write_html(self, path: str | Path, *, gate: Gate | None = None) -> None:
        """One self-contained page. An earlier one is replaced only once this one is whole."""
        from fairsel_fast.report.audit.page import write_page

        write_page(self, Path(path), gate)

    def to_dict(self) -> dict[str, Any]:
        """The keys of the areas, and an object for each further part."""
        rival = self.rival
        against = None
        if rival is not None:
            shared = "differences", "intervals", "undefined_resamples"
            against = {name: getattr(rival.difference, name) for name in shared}
            against |= {"name": rival.name, "other": rival.summary.to_dict()}
        parts = {
            "positive_class": self.audit.positive_class,
            "seed": self.seed,
            "findings": self.findings,
            "hurt_groups": self.hurt_groups if self.areas.permutations else None,
            "falling_groups": None if self.is_weighted else self.falling_groups,
            "falls": self.falls,
            "risk_areas": self.risk,
            "own_coverage": self.own_coverage,
            "bias_aucs": self.bias_aucs,
            "full_coverage": self.full.to_dict() | {"decisions": self.full_decisions},
            "at_coverage": self.point.to_dict()
            | {"risk": 1 - self.point.accuracy, "decisions": self.decisions},
            "at_risk": {"risk": self.at_risk, "coverage": self.coverage_at_risk},
            "against": against,
        }
        return {**self.areas.to_dict(), **plain(parts)}


def summarize(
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
) -> AuditSummary:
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
        raise ValueError(f"at_coverage must be from 0.0001 to 1, such as 0.8, not {at_coverage}")
    if not 0 <= (at_risk := number("at_risk", at_risk)) <= 1:
        raise ValueError(f"at_risk must be from 0 to 1, such as 0.05, not {at_risk}")
    if against is not None and resamples == 0:
        raise ValueError("resamples must be at least 1 to compare two models")

    # Coverage k / n is point k of a curve with n points.
    coverage = Fraction(at_coverage).limit_denominator(FINEST_COVERAGE)
    points = math.lcm(coverage.denominator, FALL_POINTS)
    risk = audit.risk_areas(convention)
    curves = audit.curves(points)
    decisions = audit.decisions(float(coverage))
    tenths = curves if points == FALL_POINTS else audit.curves(FALL_POINTS)

    draws = default_draws(int(curves.accepted[-1]), len(audit.groups))
    if permutations is None:
        permutations = 0 if _is_by_label(decisions) else draws
    resamples = draws if resamples is None else resamples
    summary = AuditSummary(
        audit=audit,
        name=name,
        level=level,
        seed=seed,
        areas=audit.areas(resamples=resamples, level=level, permutations=permutations, seed=seed),
        risk=risk,
        own_coverage=audit.own_coverage_gap(),
        bias_aucs=audit.bias_aucs() if audit.has_aucs else None,
        falls=clearest_falls(tenths, tested=not decisions.counts.is_floating_point()),
        least_coverage=float(tenths.coverage[0]),
        full=operating_point(curves, -1),
        full_decisions=audit.decisions(1),
        point=operating_point(curves, int(coverage * points) - 1),
        decisions=decisions,
        at_risk=at_risk,
        coverage_at_risk=audit.coverage_at(at_risk),
    )
    if against is None:
        return summary
    difference = audit.against(against, resamples=resamples, level=level, seed=seed)
    other = summarize(
        against,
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


def default_draws(rows: int, groups: int) -> int:
    """A resample or shuffle passes over the rows and keeps figures for every group."""
    if groups > 100_000:
        return 0
    return 1000 if rows <= 250_000 and groups <= 2500 else 200


def _is_by_label(decisions: DecisionCounts) -> bool:
    """Whether the groups divide the labels, which leaves every precision at 0 or 1."""
    has_label = decisions.group_counts.sum(2) > 0
    return bool(has_label.any(0).all() and not has_label.all(1).any())
