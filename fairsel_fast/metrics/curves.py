"""Accuracy and precision against coverage, overall and by group."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Unpack

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.build import Deferring
from fairsel_fast.counts.inputs import Inputs, checked_level, read_inputs
from fairsel_fast.counts.rates import DEFERRAL, ERROR, FDR, FNR, Rate
from fairsel_fast.inputs.columns import Column
from fairsel_fast.inputs.groups import GroupName, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.input_warnings import COUNTS_AS_WEIGHTS, warn_user
from fairsel_fast.inputs.scores import ScoreArguments
from fairsel_fast.metrics.curve_counts import checked_points, count_at_points
from fairsel_fast.metrics.plots import plot_against_coverage
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.uncertainty.shares import share_bands
from fairsel_fast.ops.checks import MAX_ROWS, whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTTED: tuple[str, ...] = ("accuracy", "precision", "recall", "coverage")


def _nothing() -> Tensor:
    return torch.empty(0, dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class CoverageCurves(Result):
    """Tensors on the input's device, with coverage rising. Undefined values are NaN."""

    groups: list[GroupName]
    threshold: Tensor  # [points]: kappa for logits and probabilities, or else the caller's units.
    coverage: Tensor
    accuracy: Tensor
    accepted: Tensor  # Rows, as integers.
    group_coverage: Tensor  # [groups, points]: the accepted share of the group's own rows.
    group_accuracy: Tensor
    group_precision: Tensor
    group_accepted: Tensor
    group_predicted_positives: Tensor
    precision: Tensor = field(default_factory=_nothing)  # [points], of all rows.
    recall: Tensor = field(default_factory=_nothing)  # Among the accepted rows.
    group_recall: Tensor = field(default_factory=_nothing)
    # What the groups' accuracy would be if abstention ignored them (Jones et al., 2021).
    group_agnostic_accuracy: Tensor = field(default_factory=_nothing)
    # With level=: (low, high) at each point, for accuracy and precision, overall and by group.
    bands: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)

    _derived = ("worst_group_accuracy",)

    @property
    def worst_group_accuracy(self) -> Tensor:
        """[points]: the lowest among the groups that have accepted rows."""
        padded = torch.nn.functional.pad(self.group_accuracy, (0, 0, 0, 1), value=math.nan)
        worst = padded.nan_to_num(math.inf).amin(0)
        return worst.masked_fill(worst.isinf(), math.nan)

    def plot(self, figure: str = "accuracy", *, ax: Axes | None = None) -> Axes:
        """Each group's "accuracy", "precision", "recall" or "coverage", with any bands."""
        return plot_against_coverage(self, figure, PLOTTED, ax)


@keywords_of(ScoreArguments, without=["loss"])
def coverage_curves(
    labels: Column | None = None,
    groups: AnyGroups | None = None,
    *,
    points: int | None = 200,
    min_count: int = 1,
    positive_class: int | str = 1,
    unknown_group: UnknownGroup = None,
    weights: Column | None = None,
    counts: Column | None = None,
    label_cut: float | None = None,
    clusters: Column | None = None,
    level: float | None = None,
    **scores: Unpack[ScoreArguments],
) -> CoverageCurves:
    """What one confidence threshold, shared by all groups, does to each as it is lowered.

    Point j, from 1, is the highest threshold that accepts at least ceil(j * n / points) rows, so
    points repeat where scores tie. ``points=None`` gives every distinct threshold. A `level`,
    such as 0.95, adds `bands`. The other arguments are those of :func:`coverage_areas`.
    """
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
        points=checked_points(points),
    )
    if level is not None and inputs.weights_look_like_counts:
        warn_user(COUNTS_AS_WEIGHTS.text())
    return curves_of(inputs.right_or_wrong(), points, min_count, level)


def curves_of(
    inputs: Inputs, points: int | None, min_count: int, level: float | None
) -> CoverageCurves:
    min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
    level = None if level is None else checked_level(level)
    counted = count_at_points(inputs, checked_points(points), for_intervals=level is not None)

    def by_group(table: Tensor, rate: Rate) -> Tensor:
        return torch.stack(rate.split(table)).transpose(1, 2).contiguous()

    rows, positives = (by_group(counted.rows, rate).sum(0).long() for rate in (ERROR, FDR))
    (wrong, right), flags, actual = (by_group(counted.weight, x) for x in (ERROR, FDR, FNR))
    accepted = wrong + right
    accuracy, coverage = right / accepted, accepted / accepted[:, -1:]
    precision, recall = flags[1] / flags.sum(0), actual[1] / actual.sum(0)
    precision[:-1].masked_fill_(positives[:-1] < min_count, math.nan)

    return CoverageCurves(
        groups=counted.names,
        threshold=inputs.ranking.to_threshold(counted.confidence),
        coverage=coverage[-1],
        accuracy=accuracy[-1],
        accepted=rows[-1],
        group_coverage=coverage[:-1],
        group_accuracy=accuracy[:-1],
        group_precision=precision[:-1],
        group_accepted=rows[:-1],
        group_predicted_positives=positives[:-1],
        precision=precision[-1],
        recall=recall[-1],
        group_recall=recall[:-1],
        group_agnostic_accuracy=_agnostic_accuracy(right, wrong),
        bands={} if level is None else share_bands(counted, min_count, level),
    )


def _agnostic_accuracy(right: Tensor, wrong: Tensor) -> Tensor:
    """Each group's accuracy if its right and wrong rows were accepted at the overall rates."""
    kept_right, kept_wrong = (
        counts[:-1, -1:] * (counts[-1] / counts[-1, -1:]).nan_to_num() for counts in (right, wrong)
    )
    return kept_right / (kept_right + kept_wrong)


@dataclass(frozen=True, eq=False)
class OperatingPoint(Result):
    """One point of CoverageCurves and RiskCurves, under their names. The tensors are on the CPU."""

    threshold: float
    coverage: float
    risk: float
    accuracy: float
    precision: float
    recall: float
    worst_group_accuracy: float
    groups: list[GroupName]
    group_coverage: Tensor
    group_risk: Tensor
    group_accuracy: Tensor
    group_agnostic_accuracy: Tensor
    group_precision: Tensor
    group_recall: Tensor


def operating_point(counts: Deferring, threshold: float, min_count: int) -> OperatingPoint:
    decided = counts.decided
    accuracy, precision, recall = (decided.rate(x.complement()) for x in (ERROR, FDR, FNR))
    risk, coverage = decided.rate(ERROR), decided.rate(DEFERRAL.complement())
    precision[:-1][decided.rows_in(FDR)[:-1] < min_count] = math.nan
    wrong, right = torch.from_numpy(np.stack([ERROR.split(x.amounts) for x in counts], -1))
    return OperatingPoint(
        threshold=threshold,
        coverage=float(coverage[-1]),
        risk=float(risk[-1]),
        accuracy=float(accuracy[-1]),
        precision=float(precision[-1]),
        recall=float(recall[-1]),
        worst_group_accuracy=float(np.fmin.reduce(accuracy[:-1], initial=math.nan)),
        groups=decided.groups,
        group_coverage=torch.from_numpy(coverage[:-1]),
        group_risk=torch.from_numpy(risk[:-1]),
        group_accuracy=torch.from_numpy(accuracy[:-1]),
        group_agnostic_accuracy=_agnostic_accuracy(right, wrong)[:, 0],
        group_precision=torch.from_numpy(precision[:-1]),
        group_recall=torch.from_numpy(recall[:-1]),
    )
