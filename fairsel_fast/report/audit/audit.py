"""Every metric of a set of predictions, from one sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.build import count_at
from fairsel_fast.counts.inputs import Inputs, checked_level
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.rates import ERROR
from fairsel_fast.inputs.columns import Column, finite_number, number
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.metrics.areas import CoverageAreas, areas_of
from fairsel_fast.metrics.bias_aucs import BiasAUCs, bias_aucs
from fairsel_fast.metrics.curves import CoverageCurves, curves_of
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.metrics.gap_variants import (
    OwnCoverageGap,
    SteadyGap,
    own_coverage_gap,
    steady_gap,
)
from fairsel_fast.metrics.group_risks import GroupRisks, RiskCurves, group_risks, risk_curves
from fairsel_fast.metrics.margins import Margins, margins
from fairsel_fast.metrics.measurements import read_and_rank
from fairsel_fast.metrics.risk import RiskAreas, coverage_at, risk_areas
from fairsel_fast.metrics.slices import Slice, find_slices
from fairsel_fast.metrics.uncertainty.declines import Decline, clearest_declines
from fairsel_fast.metrics.uncertainty.difference import ModelDifference, difference
from fairsel_fast.metrics.uncertainty.harms import Disparities, Harm, disparities, seldom_flagged
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.core import limit_threads_after_fork
from fairsel_fast.report.audit.slices import frame_columns
from fairsel_fast.report.audit.subgroups import SubgroupTable
from fairsel_fast.report.audit.summary import Summary, plot_groups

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
        at_recall: in place of `cut`, takes the strictest one that finds this share of the
            positives in these rows. :attr:`cut` then holds it.
        min_group_size: groups with fewer rows are set aside, as `small_groups`. They are not
            measured and take no part in the gap, but their rows count among the other rows.
        class_names: what reports call the classes, in order. The labels may be these words.
        device: where to work. By default, where the columns are.
    """

    @keywords_of(read_and_rank)
    def __init__(
        self,
        labels: Column | None = None,
        groups: AnyGroups | None = None,
        *,
        min_count: int = 1,
        **options: Any,
    ) -> None:
        self.min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
        self._read = read_and_rank(labels, groups, **options)
        self.class_names = self._read.class_names

    @property
    def _inputs(self) -> Inputs:
        limit_threads_after_fork()
        return self._read

    @property
    def _ranked(self) -> Ranked:
        return self._inputs.ranked

    def __repr__(self) -> str:
        return f"<Audit of {self._ranked.num_rows:,} rows in {len(self.groups):,} groups>"

    @property
    def groups(self) -> list[GroupName]:
        return self._ranked.names

    @property
    def positive_class(self) -> int:
        return self._inputs.positive_class

    @property
    def cut(self) -> float | None:
        """The cut that `at_recall` chose, in the scores' own units; otherwise None."""
        return None if self._inputs.at_recall is None else self._inputs.at_recall.cut

    @property
    def num_classes(self) -> int:
        return self._inputs.num_classes

    @property
    def tested_classes(self) -> list[int]:
        """The classes that :meth:`harms` takes as the positive class, each in turn."""
        return self._inputs.tested_classes

    @property
    def small_groups(self) -> list[GroupName]:
        return self._ranked.small_groups

    @property
    def num_clusters(self) -> int | None:
        return None if self._ranked.clusters is None else self._ranked.num_clusters

    @property
    def has_aucs(self) -> bool:
        """Whether there is one score a row for a binary label, as :meth:`bias_aucs` needs."""
        return self._inputs.has_one_score

    @keywords_of(Summary.measure)
    def summary(
        self, *, against: Audit | None = None, against_name: str = "the other model", **options: Any
    ) -> Summary:
        """What `fairsel audit` shows, with its gate and page. The keywords are its flags.

        Args:
            against: another model on the same rows, compared on shared resamples.
            rates: the names of the rates to compare, in place of the usual ones.
            at_coverage: where deferrals are counted and each group's rates are read.
            at_risk: the risk for which the most coverage is found; 0.05, or none for a loss.
            convention: for AURC and AUGRC, as in :meth:`risk_areas`.
            resamples, permutations: 1,000 each by default, or 200 past 250,000 rows. 0 skips them.
            level: of the intervals. The tests are at 1 - level.
            name, against_name: what the findings and the page call the models.
            audits: the number of audits, with this one, that the tests are corrected for.
        """
        if against is None:
            return Summary.measure(self._inputs, self.min_count, **options)
        if (resamples := options.get("resamples")) == 0:
            raise ArgumentError("resamples", "must be at least 1 to compare two models")
        theirs: dict[str, Any] = options | {"resamples": 0, "name": against_name, "audits": 1}
        other = Summary.measure(self._inputs_of(against), self.min_count, **theirs)
        return self.summary(**options).compared_with(other, resamples)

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
        return disparities(self._inputs, _checked_coverage(coverage), level, rates)

    def slices(
        self,
        frame: Any,
        coverage: float = 0.8,
        level: float = 0.95,
        *,
        rates: Sequence[str] | None = None,
        seed: int = 0,
    ) -> list[Slice]:
        """Where up to three conditions on the frame's columns mark rows that fare worse.

        The frame, or dict of columns, has the audit's rows in their order. `seed` picks the half
        that is searched, and the other half gives the figures. The rest is as in :meth:`harms`.
        """
        names, read = frame_columns(frame, len(self._inputs.labels))
        return find_slices(
            self._inputs, names, read, _checked_coverage(coverage), level, rates, seed
        )

    def table(self, coverage: float = 0.8, level: float = 0.95) -> SubgroupTable:
        """Each group's AUC, sensitivity and so on, with `to_frame()` and `save(path)`."""
        return SubgroupTable.of(self._inputs, _checked_coverage(coverage), level)

    def declines(self, points: int = 10) -> list[Decline]:
        """For each group that gets worse at one of these points of coverage, the clearest case."""
        return clearest_declines(self._inputs, self.min_count, points)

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

    def plot(self, figure: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Each group's curve, with 95% bands, and the harmed groups first.

        `figure` is "accuracy", "precision", "recall", "coverage" or "risk". The default is the
        first, or with no classes the last.
        """
        return plot_groups(self._inputs, self.min_count, figure, ax)

    def risk_areas(self, convention: str = "fairsel") -> RiskAreas:
        """AURC and AUGRC; also as "torch-uncertainty" or "fd-shifts" (over 1000) define them."""
        return risk_areas(self._inputs, convention)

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
        if self._inputs.ranking.kind.has_losses:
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
        return DecisionCounts.of(count_at(self._inputs, _checked_coverage(coverage)).decided)

    def margins(self, bins: int = 40) -> Margins:
        """Histograms of confidence, with wrong predictions on the negative side."""
        return margins(self._inputs.right_or_wrong(), bins)

    def against(
        self, other: Audit, *, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> ModelDifference:
        """This model minus another on the same rows, with intervals from shared resamples."""
        theirs = self._inputs_of(other)
        return difference(self._inputs, theirs, self.min_count, resamples, level, seed)

    def _inputs_of(self, other: Audit) -> Inputs:
        if not isinstance(other, Audit) or other.min_count != self.min_count:
            raise ValueError("other must be an Audit with the same min_count")
        return other._inputs


summarize = Audit.summary


def _checked_coverage(coverage: float) -> float:
    if not 0 < (coverage := number("coverage", coverage)) <= 1:
        raise ArgumentError("coverage", f"must be above 0 and at most 1, not {coverage}")
    return coverage
