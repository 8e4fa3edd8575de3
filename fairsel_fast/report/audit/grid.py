"""The page's picture of groups by rate: differences from the other rows, with intervals."""

import math
from typing import NamedTuple

from torch import Tensor

from fairsel_fast.common.wording import share
from fairsel_fast.counts.rates import RATES
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.charts import MOST_DRAWN
from fairsel_fast.report.audit.phrases import (
    Quote,
    at_coverage,
    class_title,
    is_loss,
    loss,
    places_for,
    risk_noun,
    sentence,
    shown_difference,
    span,
)
from fairsel_fast.report.audit.verdict import loss_rates

REACHES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1)


class Bar(NamedTuple):
    kind: str  # "harm", "tested" or "untested"
    is_full: bool  # Whether nothing is deferred.
    label: str
    hint: str
    places: tuple[float, ...] = ()  # Of low, the difference and high, in percent of the cell.


class Cell(NamedTuple):
    bars: list[Bar]
    class_title: str  # Empty unless several classes are tested.


class Grid:
    def __init__(self, summary: Measurements, quote: Quote) -> None:
        self._summary, self._quote = summary, quote
        compared = summary.disparities
        self.rates = {
            name: sentence(risk_noun(summary) if is_loss(summary, name) else RATES[name].title)
            for name in compared.names
        }
        harmed = [
            compared.groups.index(harm.group)
            for harm in summary.disparities.distinct_harms()[:MOST_DRAWN]
        ]
        self.groups = list(dict.fromkeys([*harmed, *summary.worst_first]))[:MOST_DRAWN]
        self._in_losses = loss_rates(summary)
        self.reach = next((x for x in REACHES if x >= self._needed(~self._in_losses)), 1)
        self.loss_reach = self._needed(self._in_losses) or 1
        self._evidence = compared.least.where(compared.testable, -math.inf).T.tolist()

    def _needed(self, rates: Tensor) -> float:
        """Wide enough for every harm. The smallest groups' intervals may run off the edge."""
        compared = self._summary.disparities
        shown = compared.testable & rates[:, None]
        sizes = (compared.value - compared.others)[shown].abs().nan_to_num()
        widths = (compared.high - compared.low)[shown].nan_to_num()
        usual = float((sizes + widths / 2).median()) if len(sizes) else 1
        return max(
            [
                2 * usual,
                *compared.high.maximum(-compared.low)[shown & (compared.least > 0)].tolist(),
            ]
        )

    def cell(self, group: int, name: str) -> Cell:
        """Of several classes, the one with the most evidence of harm."""
        summary, rates = self._summary, self._summary.disparities.rates
        own = [at for at, rate in enumerate(rates) if rate.figure == name]
        index = rates[max(own, key=self._evidence[group].__getitem__)].positive_class
        bars = [self._bar(at, group) for at in own if rates[at].positive_class == index]
        if index is None or len(summary.inputs.tested_classes) == 1:
            return Cell(bars, "")
        return Cell(bars, class_title(summary, index, self._quote))

    def _bar(self, rate: int, group: int) -> Bar:
        compared = self._summary.disparities
        harm = compared.at(rate, group)
        is_full, where = harm.coverage == 1, sentence(at_coverage(harm.coverage))
        if not compared.testable[rate, group]:
            return Bar("untested", is_full, "?", f"{where}: cannot be tested")
        low, high = harm.interval
        reach = self.loss_reach if self._in_losses[rate] else self.reach
        places = tuple(_place(each / reach) for each in (low, harm.difference, high))
        if self._in_losses[rate]:
            label = f"{float(f'{harm.difference:.2g}'):+g}"
            hint = f"{loss(harm.value)} against {loss(harm.others)}; {span(low, high, loss)}"
        else:
            digits = min(places_for(harm.difference), 1)
            label, hint = f"{100 * shown_difference(harm, digits):+.{digits}f}", _hint(harm)
        kind = "harm" if harm.least > 0 else "tested"
        return Bar(kind, is_full, label.replace("-", "−"), f"{where}: {hint}", places)


def _place(share_of_reach: float) -> float:
    return round(50 + 50 * min(max(share_of_reach, -1), 1), 1)


def _hint(harm: Harm) -> str:
    low, high = harm.interval
    return (
        f"{share(harm.value)} ({harm.count:,} of {harm.rows:,}) against {share(harm.others)}; "
        f"{100 * low:+.1f} to {100 * high:+.1f} points"
    )
