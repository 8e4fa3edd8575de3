"""The command to try after an audit that found harm."""

import math
from typing import NamedTuple

from fairsel_fast.common.wording import percent
from fairsel_fast.counts.rates import FDR
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.cut import USUAL_RECALL, needs_another_cut
from fairsel_fast.report.audit.gate import Gate
from fairsel_fast.report.audit.phrases import quoted
from fairsel_fast.report.audit.verdict import at_other_coverage

ENOUGH_ROWS = 1000
ROWS_TO_MEND = 100  # A remedy needs two groups of this size.


class Suggestion(NamedTuple):
    """What a command is for, its name, and its flags besides those that name the columns."""

    purpose: str
    command: str
    flags: list[str]


def suggestion(summary: Measurements, gate: Gate | None, is_usual: bool) -> Suggestion | None:
    """It follows from the failed gate, a cut that misses most positives, or the first harm.

    `is_usual` says that the audit had its default settings, so `mend` will find the same harm.
    """
    failed = None if gate is None or gate.passed else _harm_that_failed(summary, gate)
    if failed is None and needs_another_cut(summary):
        purpose = f"audit at a cut that finds {percent(USUAL_RECALL)} of the positives"
        return Suggestion(purpose, "audit", ["--at-recall", str(USUAL_RECALL)])
    harm = failed or next(iter(summary.disparities.distinct_harms()), None)
    if harm is None or summary.has_losses or not summary.has_score or summary.is_by_label:
        return None
    inputs = summary.inputs
    is_binary = inputs.ranking.predictions is None and inputs.positive_class == 1
    can_mend = is_binary and inputs.counts is None
    if can_mend and (summary.areas.group_rows >= ROWS_TO_MEND).sum() >= 2:
        is_default = is_usual and failed is None and not harm.rate.counts_deferrals
        purpose = f"mend the {harm.rate.in_prose} of {quoted(harm.group)}"
        flags = [] if is_default else ["--rate", harm.figure]
        return Suggestion(f"{purpose}, with and without the group", "mend", [*flags, "--use-group"])
    # A certificate counts rows, and its limits on deferrals and selection are no remedy.
    if summary.is_weighted or harm.rate.counts_deferrals or harm.rate.two_sided:
        return None
    return _limit(summary, harm)


def _harm_that_failed(summary: Measurements, gate: Gate) -> Harm | None:
    """The harm that is furthest past its limit. A gap in precision is mended as one in fdr."""
    limits = ({} if gate.fail_above is None else {FDR.name: gate.fail_above}) | gate.fail_on
    gated = [x for x in summary.disparities.distinct_harms() if x.figure in limits]
    return max(gated, key=lambda harm: harm.least - limits[harm.figure], default=None)


def _limit(summary: Measurements, harm: Harm) -> Suggestion:
    """Holds the harm's rate to what the other rows have with nothing deferred."""
    full = harm if harm.coverage == 1 else at_other_coverage(summary, harm) or harm
    limit, areas = min(max(math.ceil(100 * full.others), 1), 99) / 100, summary.areas
    flags, among = ["--limit", f"{harm.figure}={limit:g}"], "every group"
    # One tiny group would keep any rule from being certified. The harmed one always takes part.
    least = min(int(areas.group_rows[areas.groups.index(harm.group)]), ENOUGH_ROWS)
    if summary.small_groups or int(areas.group_rows.min()) < least:
        flags, among = [*flags, "--min-group-size", str(least)], f"groups of {least:,}+ rows"
    of_class = summary.inputs.positive_class if harm.positive_class is None else harm.positive_class
    flags += [] if of_class == 1 else ["--positive-class", str(of_class)]
    purpose = f"look for thresholds that hold {harm.figure} to {percent(limit)} in {among}"
    return Suggestion(purpose, "threshold", flags)
