"""The certificate to try after an audit that found harm."""

import math
from typing import NamedTuple

from fairsel_fast.common.wording import percent
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.report.audit.verdict import at_other_coverage, ranked_harms

ENOUGH_ROWS = 1000


class SuggestedLimit(NamedTuple):
    """Keywords of `certify_threshold`."""

    risk: str
    max_risk: float
    separate: bool
    min_group_size: int
    positive_class: int

    def __str__(self) -> str:
        among = f"groups of {self.min_group_size:,}+ rows" if self.min_group_size else "every group"
        return f"look for thresholds that hold {self.risk} to {percent(self.max_risk)} in {among}"


def suggested_limit(summary: Measurements) -> SuggestedLimit | None:
    """Holds the first harm's rate to what the other rows have with nothing deferred."""
    inputs, areas = summary.inputs, summary.areas
    harms = (x for x in ranked_harms(summary) if not x.rate.counts_deferrals and x.difference > 0)
    harm = next(harms, None)
    if summary.has_losses or not summary.has_score:
        return None
    # A certificate counts rows, of both labels.
    if harm is None or summary.is_weighted or summary.is_by_label:
        return None
    full = harm if harm.coverage == 1 else at_other_coverage(summary, harm) or harm
    # One tiny group would keep any rule from being certified. The harmed one always takes part.
    least = min(int(areas.group_rows[areas.groups.index(harm.group)]), ENOUGH_ROWS)
    has_smaller = summary.small_groups or int(areas.group_rows.min()) < least
    return SuggestedLimit(
        harm.figure,
        min(max(math.ceil(100 * full.others), 1), 99) / 100,
        separate=harm.rate.needs_classes and inputs.num_classes == 2,
        min_group_size=least if has_smaller else 0,
        positive_class=inputs.positive_class
        if harm.positive_class is None
        else harm.positive_class,
    )
