"""The page's picture of groups by figure: differences from the other rows, with intervals."""

import math
from typing import NamedTuple

from fairsel_fast.common.wording import share
from fairsel_fast.metrics.summary import AuditFigures
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.charts import MOST_DRAWN
from fairsel_fast.report.audit.phrases import (
    MEANINGS,
    Quote,
    at_coverage,
    class_title,
    places_for,
    sentence,
    shown_difference,
)
from fairsel_fast.report.audit.verdict import gravest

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
    def __init__(self, summary: AuditFigures, quote: Quote) -> None:
        self._summary, self._quote = summary, quote
        found = summary.disparities
        self.figures = MEANINGS
        harmed = [found.groups.index(harm.group) for harm in gravest(summary)[:MOST_DRAWN]]
        self.groups = list(dict.fromkeys([*harmed, *summary.worst_first]))[:MOST_DRAWN]
        # Wide enough for every harm. The smallest groups' intervals may run off the edge.
        sizes = (found.value - found.others)[found.testable].abs().nan_to_num()
        widths = (found.high - found.low)[found.testable].nan_to_num()
        usual = float((sizes + widths / 2).median()) if len(sizes) else 1
        needed = max([2 * usual, *(harm.interval[1] for harm in summary.harms)])
        self.reach = next((reach for reach in REACHES if reach >= needed), 1)
        self._evidence = found.low.where(found.testable, -math.inf).T.tolist()

    def cell(self, group: int, figure: str) -> Cell:
        """Of several classes, the one with the most evidence of harm."""
        audit, rates = self._summary.audit, self._summary.disparities.rates
        own = [at for at, rate in enumerate(rates) if rate.figure == figure]
        index = rates[max(own, key=self._evidence[group].__getitem__)].positive_class
        bars = [self._bar(at, group) for at in own if rates[at].positive_class == index]
        if index is None or len(audit.tested_classes) == 1:
            return Cell(bars, "")
        return Cell(bars, class_title(audit, index, self._quote))

    def _bar(self, rate: int, group: int) -> Bar:
        found = self._summary.disparities
        harm = found.at(rate, group)
        is_full, where = harm.coverage == 1, sentence(at_coverage(harm.coverage))
        if not found.testable[rate, group]:
            return Bar("untested", is_full, "?", f"{where}: cannot be tested")
        low, high = harm.interval
        places = tuple(self._place(each) for each in (low, harm.difference, high))
        digits = min(places_for(harm.difference), 1)
        label = f"{100 * shown_difference(harm, digits):+.{digits}f}"
        kind = "harm" if low > 0 else "tested"
        return Bar(kind, is_full, label.replace("-", "−"), f"{where}: {_figures(harm)}", places)

    def _place(self, difference: float) -> float:
        return round(50 + 50 * min(max(difference / self.reach, -1), 1), 1)


def _figures(harm: Harm) -> str:
    low, high = harm.interval
    return (
        f"{share(harm.value)} ({harm.count:,} of {harm.rows:,}) against {share(harm.others)}; "
        f"{100 * low:+.1f} to {100 * high:+.1f} points"
    )
