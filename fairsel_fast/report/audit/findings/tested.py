"""The findings that a test or an interval stands behind."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairsel_fast.common.wording import counted, figure, percent, share
from fairsel_fast.metrics.falls import Fall
from fairsel_fast.report.audit.findings.finding import (
    BEYOND_CHANCE,
    CAUTION,
    OBSERVED,
    WITHIN_CHANCE,
    Finding,
)
from fairsel_fast.report.audit.phrases import Quote, coverage, names, p_is, sentence, signed, span

if TYPE_CHECKING:
    from fairsel_fast.report.audit.summary import AuditSummary

MOST_CITED = 3
NOISY_GAP = 0.1


def _can_test(summary: "AuditSummary") -> bool:
    """Whether the shuffles are enough for any p-value to reach the level."""
    return 1 / (1 + summary.areas.permutations) <= summary.alpha


def trailing(summary: "AuditSummary", quote: Quote) -> Iterator[Finding]:
    areas, hurt = summary.areas, summary.hurt_groups
    if summary.is_by_label or math.isnan(areas.precision_gap_area) or not _can_test(summary):
        return
    assert areas.group_precision_lead is not None and areas.group_p_value is not None
    leads, p_values = areas.group_precision_lead.tolist(), areas.group_p_value.tolist()
    tested = f"corrected for {counted(sum(not math.isnan(p) for p in p_values), 'group')}"

    def evidence(at: int) -> str:
        positives = counted(int(areas.group_predicted_positives[at]), "predicted positive")
        by = signed(-leads[at]).lstrip("+")
        return f"{quote(areas.groups[at])} trails by {by} ({positives}, {p_is(p_values[at])})"

    start = "Against the pooled precision, averaged over thresholds,"
    if hurt:
        each = "; ".join(evidence(areas.groups.index(group)) for group in hurt[:MOST_CITED])
        yield Finding(
            "trailing",
            BEYOND_CHANCE,
            f"Precision is lower for {names(hurt, quote)} than chance explains.",
            f"{start} {each}. The test is {tested}.",
        )
    else:
        behind = [at for at in summary.worst_first if leads[at] < -1e-12]
        nearest = min(behind, key=p_values.__getitem__, default=None)
        closest = "" if nearest is None else f"{start} {evidence(nearest)}, the clearest case. "
        yield Finding(
            "trailing",
            WITHIN_CHANCE,
            "No single group's precision trails by more than chance.",
            f"{closest}The test is {tested}, and can miss harm to a small one.",
        )


def falling(summary: "AuditSummary", quote: Quote) -> Iterator[Finding]:
    def evidence(fall: Fall) -> str:
        rows = counted(fall.rows, "row" if fall.figure == "accuracy" else "predicted positive")
        p = "" if math.isnan(fall.p_value) else f", {p_is(fall.p_value)}"
        return (
            f"for {quote(fall.group)}, {fall.figure} goes from {share(fall.full)} at full coverage "
            f"to {share(fall.value)} at {coverage(fall.coverage)} ({rows}{p})"
        )

    falls, falling = summary.falls, summary.falling_groups
    if summary.least_coverage == 1:
        detail = "No threshold that accepts a tenth of the rows defers any."
        yield Finding("falling", CAUTION, "The rows are too closely tied to abstain on.", detail)
    elif falling:
        each = "; ".join(map(evidence, falls[: min(len(falling), MOST_CITED)]))
        verb = "gets" if len(falling) == 1 else "get"
        headline = sentence(f"{names(falling, quote)} {verb} worse as coverage falls.")
        yield Finding("falling", BEYOND_CHANCE, headline, f"Abstention backfires: {each}.")
    elif falls and summary.is_weighted:
        headline = f"Abstention may backfire for {quote(falls[0].group)}."
        detail = f"This is not tested for weighted rows. The clearest fall: {evidence(falls[0])}."
        yield Finding("falling", OBSERVED, headline, detail)
    elif falls:
        headline = "As coverage falls, no group loses accuracy or precision beyond chance."
        yield Finding(
            "falling", WITHIN_CHANCE, headline, f"The clearest fall: {evidence(falls[0])}."
        )
    elif summary.areas.groups:
        yield Finding(
            "falling",
            OBSERVED,
            "As coverage falls, no group loses accuracy or precision.",
            "At each tenth of coverage, every accuracy and precision that is defined is at least "
            "what it is with nothing deferred.",
        )


def gap(summary: "AuditSummary", _: Quote) -> Iterator[Finding]:
    areas = summary.areas
    if math.isnan(areas.precision_gap_area):
        detail = "It needs two groups whose precision is defined, and is not a gap of 0."
        yield Finding("gap", CAUTION, "The gap is undefined.", detail)
        return
    if summary.is_by_label:
        detail = "Every group holds one label, so its precision is 0 or 1. Compare their accuracy."
        yield Finding("gap", CAUTION, "The precision gap means nothing here.", detail)
        return
    gap = (
        f"The highest and lowest precision are {figure(areas.precision_gap_area)} apart on average"
    )
    if areas.precision_gap_coverage < 0.9:
        gap += f", over the {share(areas.precision_gap_coverage)} of coverage where two are defined"
    if areas.null_gap is None or areas.p_value is None or not _can_test(summary):
        detail = (
            f"{gap}. A fair model has a gap too, and {counted(areas.permutations, 'shuffle')} "
            f"cannot tell the two apart at the {percent(summary.alpha)} level."
        )
        yield Finding("gap", OBSERVED, "The precision gap was not tested.", detail)
        return
    detail = (
        f"{gap}. Chance alone would give {figure(areas.null_gap)} "
        f"({counted(areas.permutations, 'shuffle')}, {p_is(areas.p_value)})."
    )
    if areas.null_gap > NOISY_GAP and summary.audit.min_count == 1:
        detail += " A higher --min-count would keep the noise of small groups out of it."
    if areas.p_value <= summary.alpha:
        yield Finding("gap", BEYOND_CHANCE, "The precision gap exceeds chance.", detail)
    else:
        detail += " This is no proof that the groups fare alike."
        yield Finding("gap", WITHIN_CHANCE, "The precision gap could be chance.", detail)


def comparison(summary: "AuditSummary", quote: Quote) -> Iterator[Finding]:
    if (rival := summary.rival) is None:
        return
    other, difference = rival.summary, rival.difference
    for key, title in ("accuracy_area", "accuracy area"), ("precision_gap_area", "precision gap"):
        if key == "precision_gap_area" and summary.is_by_label:
            continue
        low, high = difference.intervals[key]
        ours, theirs = (figure(getattr(each.areas, key)) for each in (summary, other))
        detail = (
            f"It is {ours} against {theirs}. The {percent(summary.level)} interval of the "
            f"difference is {span(low, high, signed)}."
        )
        if key == "precision_gap_area" and summary.areas.null_gap is not None:
            ours, theirs = (figure(each.areas.null_gap or 0) for each in (summary, other))
            detail += f" Chance alone would give the two models {ours} and {theirs}."
        if math.isnan(low):
            kind, verb = CAUTION, "cannot be compared with"
        elif low > 1e-12 or high < -1e-12:
            kind, verb = BEYOND_CHANCE, f"is {'larger' if low > 0 else 'smaller'} than"
        else:
            kind, verb = WITHIN_CHANCE, "cannot be told from"
        headline = f"The {title} of {quote(summary.name)} {verb} that of {quote(rival.name)}."
        yield Finding("against", kind, headline, detail)
