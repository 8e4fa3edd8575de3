"""Every metric of a set of predictions, from one sort."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, Unpack

import torch

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.build import Deferring, count_at
from fairsel_fast.counts.inputs import Inputs, RuleDecisions, checked_level, read_inputs
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.rates import ERROR, rates_named
from fairsel_fast.inputs.columns import Column, finite_number, number
from fairsel_fast.inputs.groups import GroupName, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.input_warnings import ScoreProblem, score_problems
from fairsel_fast.inputs.scores import ScoreArguments
from fairsel_fast.metrics.areas import CoverageAreas, areas_of
from fairsel_fast.metrics.bias_aucs import BiasAUCs, bias_aucs
from fairsel_fast.metrics.curve_counts import count_at_points
from fairsel_fast.metrics.curves import PLOTTED, CoverageCurves, curves_of
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.metrics.gap_variants import (
    OwnCoverageGap,
    SteadyGap,
    own_coverage_gap,
    steady_gap,
)
from fairsel_fast.metrics.group_risks import GroupRisks, RiskCurves, group_risks, risk_curves
from fairsel_fast.metrics.margins import Margins, margins
from fairsel_fast.metrics.plots import plot_against_coverage
from fairsel_fast.metrics.risk import RiskAreas, coverage_at, loss_areas, risk_areas
from fairsel_fast.metrics.uncertainty.declines import Decline, clearest_declines, clearest_rises
from fairsel_fast.metrics.uncertainty.difference import ModelDifference, difference
from fairsel_fast.metrics.uncertainty.harms import (
    Disparities,
    Harm,
    disparities,
    seldom_flagged,
)
from fairsel_fast.metrics.uncertainty.means import Losses
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.core import limit_threads_after_fork

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Audit:
    """Ranks the rows once, and then answers any number of questions about them.

    The arguments are those of :func:`coverage_areas`. The columns are not copied, so they must not
    change while the audit is in use.

    Args:
        loss: [n] numbers, such as squared errors, in place of labels and predictions. Then
            :meth:`risks` and :meth:`risk_curves` take the place of areas and curves.
        positive_class: 1 by default, and then :meth:`harms` covers every class, up to 100.
        min_group_size: groups with fewer rows are set aside, as `small_groups`. They have no
            figures and take no part in the gap, but their rows count among the other rows.
        class_names: what reports call the classes, in order. The labels may be these words.
        device: where to work. By default, where the columns are.
    """

    def __init__(
        self,
        labels: Column | None = None,
        groups: AnyGroups | None = None,
        *,
        min_count: int = 1,
        positive_class: int | str | None = None,
        unknown_group: UnknownGroup = None,
        weights: Column | None = None,
        label_cut: float | None = None,
        clusters: Column | None = None,
        min_group_size: int = 0,
        class_names: Sequence[object] | None = None,
        device: str | torch.device | None = None,
        **scores: Unpack[ScoreArguments],
    ) -> None:
        self.min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
        self._read = read_inputs(
            labels,
            groups,
            scores,
            positive_class=positive_class,
            unknown_group=unknown_group,
            weights=weights,
            label_cut=label_cut,
            clusters=clusters,
            min_group_size=min_group_size,
            device=device,
            will_rank=True,
            class_names=class_names,
        )
        _ = self._ranked  # Now, so that a bad row is reported here.
        self.class_names = self._read.class_names
        if self.class_names is not None and len(self.class_names) < self.num_classes:
            found = len(self.class_names)
            raise ValueError(f"class_names has {found} names for {self.num_classes} classes")

    @property
    def _inputs(self) -> Inputs:
        limit_threads_after_fork()
        return self._read

    @property
    def _ranked(self) -> Ranked:
        return self._inputs.ranked

    def __repr__(self) -> str:
        return f"<Audit of {len(self._ranked):,} rows in {len(self.groups):,} groups>"

    @property
    def groups(self) -> list[GroupName]:
        return self._ranked.names

    @property
    def positive_class(self) -> int:
        return self._inputs.positive_class

    @property
    def num_classes(self) -> int:
        return self._inputs.num_classes

    @property
    def tested_classes(self) -> list[int]:
        """Those that :meth:`harms` takes as the positive class, each in turn."""
        return self._inputs.tested_classes

    def class_name(self, index: int) -> str:
        names = self.class_names or []
        return names[index] if index < len(names) else str(index)

    @property
    def small_groups(self) -> list[GroupName]:
        return self._ranked.small_groups

    @property
    def min_group_size(self) -> int:
        return self._inputs.min_group_size

    @property
    def num_clusters(self) -> int | None:
        return None if self._ranked.clusters is None else self._ranked.num_clusters

    @property
    def has_classes(self) -> bool:
        """False with `correct=` or `loss=`."""
        return self._inputs.ranking.kind.has_classes

    @property
    def has_losses(self) -> bool:
        return self._inputs.ranking.kind.has_losses

    @property
    def has_groups(self) -> bool:
        """Whether any were given, even if no row is in one."""
        return any(name is not None for name in self._inputs.groups.names)

    @property
    def has_score(self) -> bool:
        """With none, all rows tie, and nothing can be deferred."""
        return self._inputs.ranking.source is not None

    def under(self, rule: RuleDecisions | None) -> Self:
        """An audit whose harms and decisions are a rule's, whatever coverage is asked for."""
        audit = copy.copy(self)
        audit._read = self._inputs.under(rule)
        return audit

    def counts(self, coverage: float) -> Deferring:
        """The rows by group and outcome: at this coverage, and with nothing deferred."""
        return count_at(self._inputs, _checked_coverage(coverage))

    def doubts(self) -> list[ScoreProblem]:
        """Whether the score seems reversed, or of another kind than it was named."""
        return score_problems(self._inputs.ranking, self._inputs.outcomes)

    @property
    def has_aucs(self) -> bool:
        """Whether there is one score a row for a binary label, as :meth:`bias_aucs` needs."""
        return self._inputs.has_one_score

    def harms(
        self, coverage: float = 0.8, level: float = 0.95, *, rates: Sequence[str] | None = None
    ) -> list[Harm]:
        """Where a group fares worse than the other rows beyond chance, the largest first.

        Each of the `rates` is compared at full coverage and at this one. docs/audit.md lists them,
        and which are the default. With `loss=`, the rate `error` is the mean loss. On a fair model,
        the chance that any harm is named is at most 1 - `level`. An empty list is no proof of
        fairness: :meth:`disparities` says what could have been missed.
        """
        return self.disparities(coverage, level, rates=rates).harms()

    def disparities(
        self, coverage: float = 0.8, level: float = 0.95, *, rates: Sequence[str] | None = None
    ) -> Disparities:
        """Every comparison behind :meth:`harms`, and which of them cannot be tested."""
        chosen = rates_named(rates, self.has_classes, "rates")
        return disparities(self._inputs, _checked_coverage(coverage), checked_level(level), chosen)

    def declines(self, points: int = 10) -> list[Decline]:
        """For each group that gets worse at one of these points of coverage, the clearest case."""
        inputs, ranked = self._inputs, self._ranked
        if (losses := inputs.ranked_losses) is not None:
            return clearest_rises(
                ranked, Losses.of(losses), whole_number("points", points, 1, 1000)
            )
        curves, tested, by_cluster = (
            curves_of(inputs, points, self.min_count, None),
            ranked.weights is None,
            None,
        )
        if tested and ranked.clusters is not None:
            by_cluster = count_at_points(inputs, points, for_intervals=True).by_cluster
        return clearest_declines(
            curves, tested=tested, by_cluster=by_cluster, has_classes=self.has_classes
        )

    def seldom_flagged(self, level: float = 0.95) -> list[GroupName]:
        """The groups that have no precision, though at the other rows' rate of flags they would."""
        return seldom_flagged(self._ranked, self.min_count, 1 - checked_level(level))

    def areas(
        self, *, resamples: int = 0, level: float = 0.95, permutations: int = 0, seed: int = 0
    ) -> CoverageAreas:
        """As :func:`coverage_areas`."""
        return areas_of(
            self._inputs.right_or_wrong(), self.min_count, resamples, level, permutations, seed
        )

    def curves(self, points: int | None = 200, *, level: float | None = None) -> CoverageCurves:
        """As :func:`coverage_curves`."""
        return curves_of(self._inputs.right_or_wrong(), points, self.min_count, level)

    def risks(self, *, resamples: int = 0, level: float = 0.95, seed: int = 0) -> GroupRisks:
        """The mean loss or error rate, and its area over coverage, overall and by group."""
        return group_risks(self._inputs, resamples, level, seed)

    def risk_curves(self, points: int | None = 200, *, level: float | None = None) -> RiskCurves:
        """The same against coverage, at the points of :meth:`curves`."""
        return risk_curves(self._inputs, points, level)

    def plot(self, figure: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Each group's curve, with 95% bands, and the harmed groups first.

        `figure` is "accuracy", "precision", "recall", "coverage" or "risk". The default is the
        first, or with no classes the last.
        """
        figures = (*PLOTTED, "risk") if self.has_classes else ("risk", "coverage")
        figure = figure or figures[0]
        curves = self.curves if self.has_classes and figure != "risk" else self.risk_curves
        harmed = [harm.group for harm in self.harms()]
        return plot_against_coverage(curves(100, level=0.95), figure, figures, ax, harmed)

    def risk_areas(self, convention: str = "fairsel") -> RiskAreas:
        """AURC and AUGRC; also as "torch-uncertainty" or "fd-shifts" (over 1000) define them."""
        if self._inputs.ranked_losses is not None:
            return loss_areas(self._inputs, convention)
        return risk_areas(self._ranked, convention)

    def risk_at(self, coverage: float) -> float:
        """The error rate, or mean loss, at the highest threshold that reaches this coverage."""
        ends = self._ranked.ends_reaching([_checked_coverage(coverage)])
        if (losses := self._inputs.ranked_losses) is not None:
            weights = self._ranked.weighted(torch.ones_like(losses))[: int(ends)]
            return float(losses[: len(weights)] @ weights / weights.sum())
        wrong, right = ERROR.split(self._ranked.tally(ends)[0, -1])
        return float(wrong / (wrong + right))

    def coverage_at(self, risk: float) -> float:
        """The most coverage whose risk on these rows is within `risk`; 0 if there is none."""
        if self.has_losses:
            return coverage_at(self._inputs, finite_number("risk", risk))
        if not 0 <= (risk := number("risk", risk)) <= 1:
            raise ArgumentError("risk", f"must be from 0 to 1, not {risk}")
        return coverage_at(self._inputs, risk)

    def own_coverage_gap(self) -> OwnCoverageGap:
        """The gap area if each group had its own threshold, and all the same coverage."""
        return own_coverage_gap(self._inputs.right_or_wrong().ranked, self.min_count)

    def steady_gap(self) -> SteadyGap:
        """The gap area with a `min_count` of at least 100, which no few rows can carry."""
        return steady_gap(self._inputs.right_or_wrong().ranked, self.min_count)

    def bias_aucs(self) -> BiasAUCs:
        """Jigsaw's subgroup, BPSN and BNSP AUCs, and its overall score."""
        return bias_aucs(self._inputs)

    def decisions(self, coverage: float) -> DecisionCounts:
        """What is flagged, cleared and deferred at the highest threshold with this coverage."""
        return DecisionCounts.of(self.counts(coverage).decided)

    def margins(self, bins: int = 40) -> Margins:
        """Histograms of confidence, with wrong predictions on the negative side."""
        return margins(self._inputs.right_or_wrong(), bins)

    def against(
        self, other: "Audit", *, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> ModelDifference:
        """This model minus another on the same rows, with intervals from shared resamples."""
        if not isinstance(other, Audit) or other.min_count != self.min_count:
            raise ValueError("other must be an Audit with the same min_count")
        return difference(self._inputs, other._inputs, self.min_count, resamples, level, seed)


def _checked_coverage(coverage: float) -> float:
    if not 0 < (found := number("coverage", coverage)) <= 1:
        raise ArgumentError("coverage", f"must be above 0 and at most 1, not {found}")
    return found
