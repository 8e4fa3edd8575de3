"""The page's charts, as SVG paths in a square that the browser stretches to fit.

Their words are HTML, so names in any script wrap and print as all other text does.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fairsel_fast.counts.build import count_along
from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.metrics.curves import PLOTTED, CoverageCurves, curves_of
from fairsel_fast.metrics.group_risks import PLOTTED_RISKS, RiskCurves, risk_curves
from fairsel_fast.metrics.margins import margins
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.phrases import Quote, is_loss, sentence
from fairsel_fast.report.audit.verdict import event

SIDE = 1000
MOST_COLOURED, MOST_DRAWN = 5, 240
HARM_POINTS, FEWEST_ROWS = 50, 20


class Axis(NamedTuple):
    low: float
    high: float
    step: float
    is_share: bool = True

    @property
    def ticks(self) -> list[str]:
        count = round((self.high - self.low) / self.step)
        values = (self.high - self.step * at for at in range(count + 1))
        if self.is_share:
            return [f"{100 * value:.4g}%" for value in values]
        return [f"{round(value / self.step) * self.step:g}" for value in values]

    def places(self, values: Array) -> Array:
        places: Array = ((self.high - values) / (self.high - self.low)).clip(0, 1) * SIDE
        return places


def axis_for(values: Array) -> Axis:
    """The finest round steps of which at most five hold all the values."""
    defined = values[~np.isnan(values)]
    for step in (0.005, 0.01, 0.02, 0.05, 0.1, 0.2) if len(defined) else ():
        low, high = math.floor(defined.min() / step), math.ceil(defined.max() / step - 1e-9)
        if 2 <= high - low <= 5 and (high - low) * step < 0.9:
            return Axis(low * step, high * step, step)
    return Axis(0, 1, 0.25)


def axis_for_losses(values: Array) -> Axis:
    least, most = float(np.nanmin(values)), float(np.nanmax(values))
    span = max(most - least, 1e-3 * abs(most)) or 1.0
    steps = (x * 10.0 ** math.floor(math.log10(span)) for x in (0.25, 0.5, 1, 2, 2.5))
    step = next(step for step in steps if span / step <= 4)
    low = math.floor(least / step)
    return Axis(low * step, max(math.ceil(most / step), low + 1) * step, step, is_share=False)


class Charts:
    """Methods take the name of a curve and a group's index, where -1 stands for all rows."""

    def __init__(self, summary: Measurements) -> None:
        inputs, order = summary.inputs, summary.worst_first
        points = 100 if len(order) <= 30 else 50
        curves: CoverageCurves | RiskCurves
        if summary.has_classes:
            curves, drawn = curves_of(inputs, points, summary.min_count, summary.level), PLOTTED
        else:
            curves, drawn = risk_curves(inputs, points, summary.level), PLOTTED_RISKS
        self.drawn, named = order[:MOST_DRAWN], len(summary.named_groups)
        # Among many groups, colour only what the tests name, or else the first in line.
        coloured = len(order) if len(order) <= MOST_COLOURED else min(named or 1, MOST_COLOURED)
        self.coloured = order[:coloured]
        self.marker = round(summary.point.coverage * SIDE)

        def with_overall(groups: Tensor, overall: Tensor) -> Array:
            return np.vstack([groups.cpu().numpy(), overall.cpu().numpy()])

        self._x = curves.coverage.cpu().numpy() * SIDE
        self._values = {
            name: with_overall(getattr(curves, f"group_{name}"), getattr(curves, name))
            for name in drawn
        }
        self._bands = {
            name: list(map(with_overall, curves.bands[f"group_{name}"], curves.bands[name]))
            for name in drawn
            if name in curves.bands
        }
        self.axes = {name: axis_for(each[[*self.drawn, -1]]) for name, each in self._values.items()}
        if summary.has_losses:
            self.axes["risk"] = axis_for_losses(self._values["risk"][[*self.drawn, -1]])
        if not isinstance(curves, CoverageCurves):
            return

        self._agnostic = curves.group_agnostic_accuracy.cpu().numpy()
        histogram = margins(inputs, 40)
        counts = with_overall(histogram.group_counts, histogram.counts)
        self._margins = ratio(counts, counts.max(1, keepdims=True))
        self.widest_margin = f"{float(histogram.edges[-1]):.3g}"

    def line(self, curve: str, group: int) -> str:
        return self._path(self.axes[curve].places(self._values[curve][group]))

    def agnostic(self, group: int) -> str:
        return self._path(self.axes["accuracy"].places(self._agnostic[group]))

    def band(self, curve: str, group: int) -> str:
        if curve not in self._bands:
            return ""
        low, high = (self.axes[curve].places(end[group]) for end in self._bands[curve])
        return _through(np.r_[self._x, self._x[::-1]], np.r_[low, high[::-1]])

    def margins(self, group: int) -> tuple[str, str]:
        """The histogram's outline for the wrong rows, and for the right ones."""
        heights = self._margins[group]
        # A bin with any rows at all stays visible, since confident errors matter most.
        tops = SIDE * (1 - np.where(heights > 0, heights.clip(0.015), 0))
        wrong, right = (
            _through(
                np.linspace(start, start + SIDE / 2, len(half) + 1).repeat(2),
                np.r_[SIDE, half.repeat(2), SIDE],
            )
            for start, half in zip((0, SIDE / 2), np.split(tops, 2), strict=True)
        )
        return wrong, right

    def _path(self, y: Array) -> str:
        path = _through(self._x, y)
        return path and f"{path}h0"  # Leaves a dot where the line has one point.


class HarmCurve:
    """A harm's rate against coverage, for its group and for the rows that it is compared with."""

    def __init__(self, summary: Measurements, harm: Harm, quote: Quote) -> None:
        inputs, group = summary.inputs, summary.disparities.groups.index(harm.group)
        self.group, self.marker = sentence(quote(harm.group)), round(summary.point.coverage * SIDE)
        if is_loss(summary, harm.figure):
            risks = risk_curves(inputs, HARM_POINTS, None)
            self.title, self.others, self.fewest = "Mean loss of the accepted rows", "All rows", 0
            coverage = risks.coverage.cpu().numpy()
            values = np.stack([x.cpu().numpy() for x in (risks.group_risk[group], risks.risk)])
            axis = axis_for_losses(values)
        else:
            whose, happens = event(summary, harm, quote)
            self.title = f"Share of {harm.rate.qualified(whose)} that {happens}"
            self.others = "The other rows"
            self.fewest = min(FEWEST_ROWS, harm.rows, harm.others_rows)
            coverage, sides = count_along(inputs, HARM_POINTS, group, harm.positive_class)
            values = np.stack([side.rate(harm.rate) for side in sides])
            # A rate of a few rows swings so far that it would be all that the eye sees.
            values[np.stack([side.rows_in(harm.rate) for side in sides]) < self.fewest] = np.nan
            axis = axis_for(np.append(values, 0))
        self.ticks = axis.ticks
        self.own, self.rest = (f"{_through(coverage * SIDE, axis.places(x))}h0" for x in values)


def _through(x: Array, y: Array) -> str:
    """Once defined, a rate stays so: there is no hole to leave in a line."""
    points = " ".join(f"{a:.0f},{b:.0f}" for a, b in zip(x, y, strict=True) if not math.isnan(b))
    return points and f"M{points}"
