"""The findings that only describe these rows, and keep a high accuracy from flattering."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairsel_fast.common.wording import counted, figure, share
from fairsel_fast.report.audit.findings.finding import CAUTION, OBSERVED, Finding
from fairsel_fast.report.audit.phrases import Quote, amount, coverage, names, sentence

if TYPE_CHECKING:
    from fairsel_fast.report.audit.summary import AuditSummary

SMALL = 100


def constant(summary: "AuditSummary", _: Quote) -> Iterator[Finding]:
    (false_flags, cleared), (found, missed) = summary.full_decisions.counts[:, :2].tolist()
    negatives, positives = false_flags + cleared, found + missed
    total, area = negatives + positives, figure(summary.areas.accuracy_area)
    if found + cleared > max(negatives, positives):
        return
    if not found + false_flags:
        headline = "The model never predicts positive."
    elif not cleared + missed:
        headline = "The model always predicts positive."
    else:
        headline = "The model tells positives from negatives no more often than a constant answer."
    label = "negative" if negatives >= positives else "positive"
    detail = (
        f"{share(max(negatives, positives) / total)} of the labels are {label}, "
        f"so its accuracy area of {area} says little."
    )
    yield Finding("constant", CAUTION, headline, detail)


def undefined(summary: "AuditSummary", quote: Quote) -> Iterator[Finding]:
    if groups := summary.areas.undefined_groups:
        least = summary.audit.min_count
        few = "no" if least == 1 else f"fewer than {least:,}"
        yield Finding(
            "undefined",
            CAUTION,
            f"Precision is never defined for {names(groups, quote)}.",
            f"A group with {few} predicted positives takes no part in the gap or its test.",
        )


def flagged(summary: "AuditSummary", _: Quote) -> Iterator[Finding]:
    negatives, positives = summary.decisions.counts.tolist()
    if not sum(positives):
        return
    found, cleared, left = (share(count / sum(positives)) for count in positives)
    weight = " by weight" if summary.is_weighted else ""
    yield Finding(
        "positives",
        OBSERVED,
        f"At {coverage(summary.point.coverage)} coverage, {found} of the positives are flagged.",
        f"Another {left} are deferred and {cleared} wrongly cleared, out of "
        f"{amount(sum(positives))}{weight}. Of the negatives, {amount(negatives[0])} in "
        f"{amount(sum(negatives))} are wrongly flagged.",
    )


def missed(summary: "AuditSummary", quote: Quote) -> Iterator[Finding]:
    decisions = summary.decisions
    by_group, overall = decisions.group_counts[:, 1].double(), decisions.counts[1].double()
    positives, shares = by_group.sum(1).tolist(), (by_group[:, 1] / by_group.sum(1)).tolist()
    # Sums of weights have any scale, so there a group's size is its rows' share of positives.
    sizes = by_group.sum(1) / decisions.group_counts.sum((1, 2)) * summary.areas.group_rows
    if (ends := _extremes(shares, sizes.round().tolist(), "positives")) is None:
        return
    most, least, among = ends
    count = amount(positives[most])
    whose = "its positives' weight" if summary.is_weighted else f"its positives ({count})"
    yield Finding(
        "missed",
        OBSERVED,
        sentence(
            f"{among}positives are wrongly cleared most often for {quote(decisions.groups[most])}."
        ),
        f"At {coverage(summary.point.coverage)} coverage, that is {share(shares[most])} of "
        f"{whose}, against {share(float(overall[1] / overall.sum()))} "
        f"overall and {share(shares[least])} for {quote(decisions.groups[least])}, the lowest.",
    )


def deferred(summary: "AuditSummary", quote: Quote) -> Iterator[Finding]:
    decisions, rows = summary.decisions, summary.areas.group_rows.tolist()
    shares = decisions.group_deferred.tolist()
    if (ends := _extremes(shares, rows, "rows")) is None:
        return
    most, least, among = ends
    whose = "its weight" if summary.is_weighted else f"its {counted(rows[most], 'row')}"
    yield Finding(
        "deferred",
        OBSERVED,
        sentence(f"{among}{quote(decisions.groups[most])} is deferred most often."),
        f"At {coverage(summary.point.coverage)} coverage, that is {share(shares[most])} of "
        f"{whose}, against {share(decisions.deferred)} overall and {share(shares[least])} for "
        f"{quote(decisions.groups[least])}, the lowest.",
    )


def _extremes(shares: list[float], sizes: list[float], noun: str) -> tuple[int, int, str] | None:
    """The groups with the highest and lowest share, and the words for which groups competed."""
    present = [at for at, each in enumerate(shares) if not math.isnan(each)]
    large = [at for at in present if sizes[at] >= SMALL]  # The smallest would win by noise.
    compared = large if len(large) > 1 else present
    if len({shares[at] for at in compared}) < 2:
        return None
    among = "" if compared == present else f"among groups with {SMALL} {noun} or more, "
    return max(compared, key=shares.__getitem__), min(compared, key=shares.__getitem__), among
