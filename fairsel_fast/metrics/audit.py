"""Every metric of a set of predictions, from one sort."""

import math

import torch

from fairsel_fast.metrics.areas import CoverageAreas, areas_of
from fairsel_fast.metrics.bias_aucs import BiasAUCs, bias_aucs
from fairsel_fast.metrics.columns import Column, as_array, number
from fairsel_fast.metrics.curves import CoverageCurves, curves_of
from fairsel_fast.metrics.decisions import DecisionCounts, decision_cells
from fairsel_fast.metrics.difference import ModelDifference, difference
from fairsel_fast.metrics.groups import GroupName, NamedGroups, UnknownGroup
from fairsel_fast.metrics.identities import AnyGroups
from fairsel_fast.metrics.inputs import Inputs, read_inputs
from fairsel_fast.metrics.margins import Margins, margins
from fairsel_fast.metrics.own_coverage import OwnCoverageGap, own_coverage_gap
from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.risk import RiskAreas, accepted_errors, risk_areas
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.ops.core import limit_threads_after_fork


class Audit:
    """Ranks the rows once, and then answers any number of questions about them.

    The arguments are those of :func:`coverage_areas`, and `groups` may be left out. The columns
    are not copied, so they must not change while the audit is in use.
    """

    def __init__(
        self,
        labels: Column,
        groups: AnyGroups | None = None,
        *,
        logits: Column | None = None,
        probs: Column | None = None,
        scores: Column | None = None,
        confidence: Column | None = None,
        predictions: Column | None = None,
        cut: float | None = None,
        min_count: int = 1,
        positive_class: int = 1,
        unknown_group: UnknownGroup = None,
        weights: Column | None = None,
        label_cut: float | None = None,
    ) -> None:
        if groups is None:
            nobody = torch.tensor(-1, dtype=torch.int8).expand(len(as_array("labels", labels)))
            groups = NamedGroups(nobody, [])
        self.min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
        self._read = read_inputs(
            labels,
            groups,
            logits=logits,
            probs=probs,
            scores=scores,
            confidence=confidence,
            predictions=predictions,
            cut=cut,
            positive_class=positive_class,
            unknown_group=unknown_group,
            weights=weights,
            label_cut=label_cut,
            will_rank=True,
        )
        _ = self._ranked  # Now, so that a bad row is reported here.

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
    def has_aucs(self) -> bool:
        """Whether there is one score a row for a binary label, as :meth:`bias_aucs` needs."""
        return self._inputs.has_one_score

    def areas(
        self, *, resamples: int = 0, level: float = 0.95, permutations: int = 0, seed: int = 0
    ) -> CoverageAreas:
        """As :func:`coverage_areas`."""
        return areas_of(self._inputs, self.min_count, resamples, level, permutations, seed)

    def curves(self, points: int | None = 200, *, level: float | None = None) -> CoverageCurves:
        """As :func:`coverage_curves`."""
        return curves_of(self._inputs, points, self.min_count, level)

    def risk_areas(self, convention: str = "fairsel") -> RiskAreas:
        """AURC and AUGRC; also as "torch-uncertainty" or "fd-shifts" (over 1000) define them."""
        return risk_areas(self._ranked, convention)

    def risk_at(self, coverage: float) -> float:
        """The error rate at the highest threshold that reaches this coverage."""
        run = self._run_reaching(coverage)
        accepted, errors = accepted_errors(self._ranked)
        return float(errors[run] / accepted[run]) if len(accepted) else math.nan

    def coverage_at(self, risk: float) -> float:
        """The most coverage whose error rate on these rows is within `risk`; 0 if there is none."""
        if not 0 <= (risk := number("risk", risk)) <= 1:
            raise ValueError(f"risk must be from 0 to 1, not {risk}")
        accepted, errors = accepted_errors(self._ranked)
        within = self._ranked.coverage[errors / accepted <= risk * (1 + self._ranked.slack)]
        return float(within[-1]) if len(within) else 0.0

    def own_coverage_gap(self) -> OwnCoverageGap:
        """The gap area if each group had its own threshold, and all the same coverage."""
        return own_coverage_gap(self._ranked, self.min_count)

    def bias_aucs(self) -> BiasAUCs:
        """Jigsaw's subgroup, BPSN and BNSP AUCs, and its overall score."""
        return bias_aucs(self._inputs)

    def decisions(self, coverage: float) -> DecisionCounts:
        """What is flagged, cleared and deferred at the highest threshold with this coverage."""
        ranked, run = self._ranked, self._run_reaching(coverage)
        accepted = torch.zeros_like(ranked.flags, dtype=torch.bool)
        accepted[: int(ranked.run_ends[run]) if len(ranked) else 0] = True
        cells = decision_cells(self._inputs.is_positive(), ranked.positive, accepted)
        counts = ranked.count(cells, 6, ranked.weights).view(-1, 2, 3).cpu()
        return DecisionCounts(counts[-1], ranked.names, counts[:-1])

    def margins(self, bins: int = 40) -> Margins:
        """Histograms of confidence, with wrong predictions on the negative side."""
        return margins(self._inputs, bins)

    def against(
        self, other: "Audit", *, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> ModelDifference:
        """This model minus another on the same rows, with intervals from shared resamples."""
        if not isinstance(other, Audit) or other.min_count != self.min_count:
            raise ValueError("other must be an Audit with the same min_count")
        return difference(self._inputs, other._inputs, self.min_count, resamples, level, seed)

    def _run_reaching(self, coverage: float) -> int:
        if not 0 < (coverage := number("coverage", coverage)) <= 1:
            raise ValueError(f"coverage must be above 0 and at most 1, not {coverage}")
        return int(self._ranked.runs_reaching(self._ranked.coverage.new_tensor([coverage])))
