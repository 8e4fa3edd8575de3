"""What an audit's figures say, in plain words. No sentence claims more than was tested."""

from dataclasses import replace
from typing import TYPE_CHECKING

from fairsel_fast.report.audit.findings import observed, tested
from fairsel_fast.report.audit.findings.finding import BEYOND_CHANCE, CAUTION, KINDS, Finding
from fairsel_fast.report.audit.phrases import Quote, quoted

if TYPE_CHECKING:
    from fairsel_fast.report.audit.summary import AuditSummary

__all__ = ["BEYOND_CHANCE", "CAUTION", "Finding", "findings_of"]

_CAUTIONS = observed.constant, observed.undefined
_TOPICS = (
    *_CAUTIONS,
    *(tested.falling, tested.trailing, tested.gap),
    *(observed.flagged, observed.missed, observed.deferred),
)


def findings_of(summary: "AuditSummary", quote: Quote = quoted) -> list[Finding]:
    if not summary.areas.rows:
        return [Finding("rows", CAUTION, "There are no rows.", "Every figure is undefined.")]
    found = [finding for topic in _TOPICS for finding in topic(summary, quote)]
    found.sort(key=lambda finding: KINDS.index(finding.kind))
    if (rival := summary.rival) is None:
        return found
    # Whoever compares two models asks about that first.
    cautions = [
        replace(each, topic="against", headline=f"With {quote(rival.name)}: {each.headline}")
        for topic in _CAUTIONS
        for each in topic(rival.summary, quote)
    ]
    return [*tested.comparison(summary, quote), *cautions, *found]
