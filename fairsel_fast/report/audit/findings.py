"""What an audit's figures say, in plain words. No sentence claims more than was tested."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from fairsel_fast.common.wording import counted, figure, percent, share
from fairsel_fast.metrics.summary import AuditFigures, Figures
from fairsel_fast.metrics.uncertainty.declines import Decline
from fairsel_fast.report.audit import task, verdict
from fairsel_fast.report.audit.phrases import (
    Quote,
    amount,
    coverage,
    names,
    of_class,
    p_is,
    quoted,
    sentence,
    signed,
    span,
)
from fairsel_fast.report.audit.tables import few_errors
from fairsel_fast.report.audit.verdict import (
    BEYOND_CHANCE,
    CAUTION,
    KINDS,
    OBSERVED,
    WITHIN_CHANCE,
    Finding,
)

MOST_HARMS, MOST_CITED = 6, 3
NOISY_GAP, SMALL = 0.1, 100
Topic = Callable[[Any, Quote], Iterator[Finding]]  # Each takes the figures of its own kind of task.


def findings_of(summary: Figures, quote: Quote = quoted) -> list[Finding]:
    """Any doubt about the score, the comparison, the harms, and then the rest by their kind."""
    if not summary.areas.rows:
        return [Finding("rows", CAUTION, "There are no rows.", "Every figure is undefined.")]
    chance = verdict.no_harm, verdict.untestable, verdict.set_aside, verdict.few_clusters
    topics: tuple[Topic, ...] = (*chance, task.rising, deferred)
    cautions: tuple[Topic, ...] = ()
    compare: Topic = task.comparison
    if summary.audit.has_classes:
        of_groups = (trailing, gap, fragile, unmixed) if summary.audit.has_groups else ()
        cautions, compare = (constant, undefined), comparison
        counts = verdict.base_rates, flagged, missed, deferred
        topics = (*cautions, *chance, falling, *of_groups, *counts)
    found = [finding for topic in topics for finding in topic(summary, quote)]
    found.sort(key=lambda finding: KINDS.index(finding.kind))
    found = [*verdict.harms(summary, quote, MOST_HARMS), *found]
    if (rival := summary.rival) is not None:  # Whoever compares two models asks about that first.
        theirs = [
            replace(each, topic="against", headline=f"With {quote(rival.name)}: {each.headline}")
            for topic in (verdict.doubts, *cautions)
            for each in topic(rival.summary, quote)
        ]
        found = [*compare(summary, quote), *theirs, *found]
    return [*verdict.doubts(summary, quote), *found]


def enough_shuffles(summary: AuditFigures) -> bool:
    """Whether any p-value could reach the level."""
    return 1 / (1 + summary.areas.permutations) <= summary.alpha


def gap_has_no_power(summary: AuditFigures) -> bool:
    return summary.areas.p_value is not None and math.isnan(summary.areas.p_value)


def _not_cleared(topic: str, test: str, detail: str, summary: AuditFigures) -> Finding:
    """A test of precision found nothing. That must not be read as undoing a harm."""
    if any(harm.figure == "fdr" for harm in summary.harms):
        headline = f"The test of {test} neither adds to the harm in precision nor undoes it."
        why = "Its shuffles compare only flags of similar confidence."
        return Finding(topic, OBSERVED, headline, f"{why} {detail}")
    if summary.harms:
        detail += " It is about precision alone, and undoes none of the harms."
    headlines = {
        "trailing": "No group's precision was shown to trail by more than chance.",
        "gap": "The precision gap could be chance.",
    }
    return Finding(topic, WITHIN_CHANCE, headlines[topic], detail)


def trailing(summary: AuditFigures, quote: Quote) -> Iterator[Finding]:
    areas, hurt = summary.areas, summary.hurt_groups
    if summary.is_by_label or math.isnan(areas.precision_gap_area) or not enough_shuffles(summary):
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
            f"Precision{of_class(summary.audit, quote)} is lower for "
            f"{names(hurt, quote)} than chance explains.",
            f"{start} {each}. The test is {tested}.",
        )
    elif all(map(math.isnan, p_values)) or not verdict.can_test(summary, "fdr"):
        detail = "The groups have too few flags, or too few of similar confidence, to compare."
        yield Finding("trailing", CAUTION, "Whose precision trails cannot be tested.", detail)
    else:
        behind = [at for at in summary.worst_first if leads[at] < -1e-12 and p_values[at] <= 1]
        nearest = min(behind, key=p_values.__getitem__, default=None)
        closest = "" if nearest is None else f"{start} {evidence(nearest)}, the clearest case. "
        detail = f"{closest}The test is {tested}, and can miss harm to a small one."
        yield _not_cleared("trailing", "each group's precision", detail, summary)


def falling(summary: AuditFigures, quote: Quote) -> Iterator[Finding]:
    def evidence(decline: Decline) -> str:
        rows = counted(
            decline.rows, "row" if decline.figure == "accuracy" else "predicted positive"
        )
        p = (
            ""
            if math.isnan(decline.p_value)
            else f", {p_is(min(decline.p_value * summary.audits, 1))}"
        )
        return (
            f"for {quote(decline.group)}, {decline.figure} goes from {share(decline.full)} at full "
            f"coverage to {share(decline.value)} at {coverage(decline.coverage)} ({rows}{p})"
        )

    declines, falling = summary.declines, summary.falling_groups
    end = ", but it widens a harm." if verdict.abstaining_widens_a_harm(summary) else "."
    if summary.least_coverage == 1:
        yield from verdict.tied(summary)
    elif falling:
        each = "; ".join(map(evidence, declines[: min(len(falling), 2)]))
        verb = "gets" if len(falling) == 1 else "get"
        headline = sentence(f"{names(falling, quote)} {verb} worse as coverage falls.")
        yield Finding("falling", BEYOND_CHANCE, headline, f"Abstention backfires: {each}.")
    elif len(summary.areas.groups) > 1 and not verdict.can_test(summary, "error"):
        headline = "Whether abstaining backfires cannot be tested."
        yield Finding("falling", CAUTION, headline, "There are too few rows.")
    elif declines and summary.is_weighted:
        headline = f"Abstention may backfire for {quote(declines[0].group)}."
        headline += " With weights, that cannot be tested."
        detail = f"The clearest decline: {evidence(declines[0])}."
        yield Finding("falling", OBSERVED, headline, detail)
    elif declines:
        headline = f"Abstaining was not shown to lower any group's accuracy or precision{end}"
        yield Finding(
            "falling", WITHIN_CHANCE, headline, f"The clearest decline: {evidence(declines[0])}."
        )
    elif summary.areas.groups:
        yield Finding(
            "falling",
            OBSERVED,
            f"Here abstaining lowers no group's accuracy or precision{end}",
            "At each tenth of coverage, every accuracy and precision that is defined is at least "
            "what it is with nothing deferred.",
        )


def gap(summary: AuditFigures, _: Quote) -> Iterator[Finding]:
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
    if summary.shuffles_refused or gap_has_no_power(summary):
        why = summary.shuffles_refused or "no shuffle of similar predictions can move it"
        detail = f"{gap}. {sentence(why).rstrip('.')}."
        yield Finding("gap", CAUTION, "The precision gap cannot be tested.", detail)
        return
    if areas.null_gap is None or areas.p_value is None or not enough_shuffles(summary):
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
    elif not verdict.can_test(summary, "fdr"):
        detail = f"{gap}. The groups have too few flags to tell that from chance."
        yield Finding("gap", CAUTION, "The precision gap cannot be tested.", detail)
    else:
        detail += " This is no proof that the groups fare alike."
        yield _not_cleared("gap", "the gap area", detail, summary)


def fragile(summary: AuditFigures, _: Quote) -> Iterator[Finding]:
    if not summary.gap_is_fragile or summary.is_by_label:
        return
    gap, steady = summary.areas.precision_gap_area, summary.steady_gap.precision_gap_area
    flags = summary.steady_gap.min_count
    detail = (
        "At the highest thresholds a group has few flags, so one mistake moves its precision far."
    )
    steadier = f"No two groups have the {flags:,} flags that a steady figure needs."
    if not math.isnan(steady):
        steadier = f"From {flags:,} flags a group, it is {figure(steady)}."
        detail += f" --min-count {flags} measures and tests the steadier figure."
    effect = "hold down" if steady > gap else "carry"
    headline = f"A few rows {effect} the gap area of {figure(gap)}. {steadier}"
    yield Finding("fragile", CAUTION, headline, detail)


def unmixed(summary: AuditFigures, quote: Quote) -> Iterator[Finding]:
    if groups := summary.areas.unmixed_groups:
        yield Finding(
            "unmixed",
            CAUTION,
            f"{sentence(names(groups, quote, MOST_CITED))} cannot be tested by the gap's shuffles.",
            "Almost no flag of another group has a similar confidence, so the gap's p-value says "
            "nothing of them. The harms do not depend on the shuffles.",
        )


def comparison(summary: AuditFigures, quote: Quote) -> Iterator[Finding]:
    if (rival := summary.rival) is None:
        return
    other, difference = rival.summary, rival.difference
    assert isinstance(other, AuditFigures)
    for key, title in ("accuracy_area", "accuracy area"), ("precision_gap_area", "precision gap"):
        if key == "precision_gap_area" and (summary.is_by_label or not summary.audit.has_groups):
            continue
        low, high = difference.intervals[key]
        ours, theirs = (figure(getattr(each.areas, key)) for each in (summary, other))
        detail = (
            f"It is {ours} against {theirs}. The {percent(summary.level)} interval of the "
            f"difference is {span(low, high, signed)}."
        )
        if key == "precision_gap_area" and summary.areas.null_gap is not None:
            ours, theirs = (figure(each.null_gap or 0) for each in (summary.areas, other.areas))
            detail += f" Chance alone would give the two models {ours} and {theirs}."
        detail += "".join(f" {note}" for note in few_errors(summary))
        if math.isnan(low):
            kind, verb = CAUTION, "cannot be compared with"
        elif low > 1e-12 or high < -1e-12:
            kind, verb = BEYOND_CHANCE, f"is {'larger' if low > 0 else 'smaller'} than"
        else:
            kind, verb = WITHIN_CHANCE, "cannot be told from"
        headline = f"The {title} of {quote(summary.name)} {verb} that of {quote(rival.name)}."
        yield Finding("against", kind, headline, detail)


def constant(summary: AuditFigures, _: Quote) -> Iterator[Finding]:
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


def undefined(summary: AuditFigures, quote: Quote) -> Iterator[Finding]:
    least, seldom = summary.audit.min_count, summary.seldom_flagged
    few = "no" if least == 1 else f"fewer than {least:,}"
    detail = f"A group with {few} predicted positives takes no part in the gap or its test."
    if seldom and not summary.is_by_label:
        headline = (
            f"Precision is never defined for {names(seldom, quote, MOST_CITED)}: "
            "flags are rarer there than chance explains."
        )
        yield Finding("undefined", CAUTION, headline, detail)
    else:
        seldom = []
    if groups := [each for each in summary.areas.undefined_groups if each not in seldom]:
        headline = f"Precision is never defined for {names(groups, quote, MOST_CITED)}."
        yield Finding("undefined", CAUTION, headline, detail)


def flagged(summary: AuditFigures, _: Quote) -> Iterator[Finding]:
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


def missed(summary: AuditFigures, quote: Quote) -> Iterator[Finding]:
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


def deferred(summary: Figures, quote: Quote) -> Iterator[Finding]:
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
