"""Risk against coverage, overall and by group, for any task that has a loss.

Note [A loss on the kernels]
The kernels know only rows that are right or wrong, with weights. A row whose loss lies a share s of
the way from the lowest to the highest counts as two tied rows, with weights s and 1 - s. The share
of the first kind among the accepted weight is then the mean loss, at every threshold.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.inputs import Inputs, checked_draws, checked_level
from fairsel_fast.counts.ranked import gathered, with_run_ends
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.curve_counts import checked_points, ends_of_points
from fairsel_fast.metrics.curves import curves_of
from fairsel_fast.metrics.plots import plot_against_coverage
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.totals import Estimates, estimates_of, reported
from fairsel_fast.metrics.uncertainty.bootstrap import (
    Intervals,
    at_least_as_wide,
    intervals_of,
    resample,
    widened_for_few_errors,
)
from fairsel_fast.metrics.uncertainty.means import LossSums, ScaledLosses, mean_intervals
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.ops.coverage import RIGHT
from fairsel_fast.ops.shuffle_blocks import MAX_SEED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTTED_RISKS: tuple[str, ...] = ("risk", "coverage")
# What the kernels' statistics are, once the rows that they call right carry the loss.
NAMES = {
    "aurc": "accuracy_area",
    "risk": "accuracy",
    "group_aurc": "group_accuracy_area",
    "group_risk": "group_accuracy",
}


@dataclass(frozen=True, eq=False)
class GroupRisks(Result):
    """Risk is the mean loss of the accepted rows: their error rate, unless `loss=` was given."""

    aurc: float  # The risk, averaged over coverage.
    risk: float  # At full coverage.
    rows: int
    unknown_rows: int
    groups: list[GroupName]
    group_aurc: Tensor  # Of the group's rows alone.
    group_risk: Tensor
    group_rows: Tensor
    resamples: int = 0
    level: float | None = None
    intervals: Intervals = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class RiskCurves(Result):
    """As CoverageCurves, on the CPU, with the mean loss of the accepted rows for their accuracy."""

    groups: list[GroupName]
    threshold: Tensor
    coverage: Tensor
    risk: Tensor
    accepted: Tensor
    group_coverage: Tensor
    group_risk: Tensor
    group_accepted: Tensor
    bands: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def plot(self, figure: str = "risk", *, ax: "Axes | None" = None) -> "Axes":
        """Each group's "risk" or "coverage" against the coverage of all rows."""
        return plot_against_coverage(self, figure, PLOTTED_RISKS, ax)


def risk_curves(inputs: Inputs, points: int | None, level: float | None) -> RiskCurves:
    if (losses := inputs.ranked_losses) is None:
        curves = curves_of(inputs, points, 1, level)
        shared = "threshold", "coverage", "accepted", "group_coverage", "group_accepted"
        fields: dict[str, Any] = {name: getattr(curves, name).cpu() for name in shared}
        for of in "", "group_":
            fields[f"{of}risk"] = 1 - getattr(curves, f"{of}accuracy").cpu()
        ends = {f"{of}risk": curves.bands.get(f"{of}accuracy") for of in ("", "group_")}
        bands = {name: (1 - x[1].cpu(), 1 - x[0].cpu()) for name, x in ends.items() if x}
        return RiskCurves(curves.groups, **fields, bands=bands)
    return _loss_curves(inputs, losses, checked_points(points), level)


def _loss_curves(
    inputs: Inputs, in_units: Tensor, points: int | None, level: float | None
) -> RiskCurves:
    ranked, losses = inputs.ranked, ScaledLosses.of(in_units)
    ends = ends_of_points(ranked, points)
    sums = LossSums.of(ranked, losses, ends).accepted()
    mean, (rows, weight) = sums.mean(losses), sums.by_row[:2].cpu().mT

    risk, coverage, bands = torch.from_numpy(mean.value.T), weight / weight[:, -1:], {}
    if level is not None:
        interval = mean_intervals(ranked, in_units, ends, (1 - checked_level(level)) / 2)
        low, high = (torch.from_numpy(end.clip(losses.lowest).T) for end in interval)
        bands = {"risk": (low[-1], high[-1]), "group_risk": (low[:-1], high[:-1])}
    threshold = inputs.ranking.to_threshold(ranked.confidence[ends - 1].double()).cpu()
    rows = rows.long()
    by_group = coverage[:-1], risk[:-1], rows[:-1]
    return RiskCurves(ranked.names, threshold, coverage[-1], risk[-1], rows[-1], *by_group, bands)


class LossRows:
    """Ranked rows, of which the right ones carry the loss. See Note [A loss on the kernels]."""

    def __init__(self, inputs: Inputs) -> None:
        ranked, losses = inputs.ranked, inputs.ranked_losses
        if losses is None:
            self.losses = ScaledLosses((~ranked.right).double(), 0.0, 1.0)
            self.rows = replace(
                ranked,
                flags=with_run_ends((~ranked.right).byte() * RIGHT, ranked.confidence),
                kinds=None,
            )
            return
        self.losses = ScaledLosses.of(losses)
        shares = self.losses.shares
        weights = torch.stack([ranked.weighted(shares), ranked.weighted(1 - shares)], 1).flatten()
        halves = weights.nonzero()[:, 0].int()
        rows = ranked.at(halves // 2)
        flags = with_run_ends((1 - halves % 2).byte() * RIGHT, rows.confidence)
        self.rows = replace(rows, flags=flags, weights=gathered(weights, halves))

    def observed(self) -> dict[str, Any]:
        """As shares of the losses' span, by the keys of NAMES."""
        estimates = estimates_of(self.rows.scan(1), 1)
        return {ours: reported(estimates[theirs][0]) for ours, theirs in NAMES.items()}

    def resampled(
        self, observed: dict[str, Any], resamples: int, seed: int, is_paired: bool = False
    ) -> Estimates:
        seed = whole_number("seed", seed, 0, MAX_SEED)
        named = {NAMES[x]: observed[x] for x in NAMES}
        drawn = resample(self.rows, 1, resamples, seed, named, is_paired)
        return {ours: drawn[theirs] for ours, theirs in NAMES.items()}


def group_risks(inputs: Inputs, resamples: int, level: float, seed: int) -> GroupRisks:
    ranked, loss_rows = inputs.ranked, LossRows(inputs)
    resamples, level = (
        checked_draws("resamples", resamples, len(ranked.names)),
        checked_level(level),
    )
    observed, in_units = loss_rows.observed(), loss_rows.losses.in_units
    fields: dict[str, Any] = {name: in_units(share) for name, share in observed.items()}
    fields |= {"rows": ranked.num_rows, "unknown_rows": ranked.unknown_rows}
    fields |= {"groups": ranked.names, "group_rows": ranked.group_rows}
    if not (resamples and len(ranked)):
        return GroupRisks(**fields)

    drawn, shares = loss_rows.resampled(observed, resamples, seed), loss_rows.losses.shares
    percentiles, bands = (
        intervals_of(drawn, observed, level)[0],
        risk_curves(inputs, 1, level).bands,
    )
    # A loss that the sample missed is taken to be as large as those that carry its mean.
    summed = shares if ranked.counts is None else shares * ranked.counts
    missed = float(summed @ shares / summed.sum()) if shares.any() else 1.0
    intervals: Intervals = {}
    for of in "", "group_":
        name = f"{of}aurc"
        evidence = observed[name], drawn[name], ranked
        low, high = widened_for_few_errors(percentiles[name], *evidence, level, missed)
        intervals[name] = in_units(low), in_units(high)
        low, high = (reported(end[..., -1].numpy()) for end in bands[f"{of}risk"])
        intervals[f"{of}risk"] = low, high
        if inputs.ranked_losses is not None:
            low, high = at_least_as_wide(
                intervals[name], (low, high), name, f"{of}risk", fields, drawn
            )
            lowest = np.asarray(low).clip(loss_rows.losses.lowest)
            intervals[name] = reported(lowest), high
    return GroupRisks(**fields, resamples=resamples, level=level, intervals=intervals)
