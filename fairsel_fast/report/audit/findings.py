"""What an audit's measurements say, in plain words. No sentence claims more than was tested."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from fairsel_fast.common.wording import counted, figure, percent, share
from fairsel_fast.counts.rates import DEFERRAL, ERROR, FDR, RATES, Rate
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.uncertainty.declines import Decline
from fairsel_fast.report.audit import verdict
from fairsel_fast.report.audit.cut import cut, ranking
from fairsel_fast.report.audit.phrases import (
    Quote,
    amount,
    coverage,
    names,
    of_class,
    p_is,
    quoted,
    risk_noun,
    risk_word,
    sentence,
    signed,
    span,
)
from fairsel_fast.report.audit.tables import few_errors, number_words
from fairsel_fast.report.audit.verdict import (
    BEYOND_CHANCE,
    CAUTION,
    FINDING_KINDS,
    OBSERVED,
    WITHIN_CHANCE,
    Finding,
)

MOST_HARMS, MOST_CITED = 6, 3
NOISY_GAP, SMALL = 0.1, 100
Topic = Callable[[Measurements, Quote], Iterator[Finding]]


def findings_of(summary: Measurements, quote: Quote = quoted) -> list[Finding]:
    """The score, its cut, the comparison and the harms, and then the rest by their kind."""
    if not summary.areas.rows:
        return [Finding("rows", CAUTION, "There are no rows.", "Every rate is undefined.")]
    of_model: list[Topic] = [verdict.score_warnings]
    cautions: list[Topic] = []
    of_precision: list[Topic] = []
    if summary.has_classes:
        of_model += [cut, ranking]
        cautions = [undefined]
        of_precision = [trailing, gap, fragile, unmixed] if summary.has_groups else []
        of_precision += [verdict.base_rates, flagged, missed]
    limits = verdict.no_harm, verdict.untestable, verdict.set_aside, verdict.few_clusters
    topics = *cautions, *limits, falling, *of_precision, deferred
    rest = [finding for topic in topics for finding in topic(summary, quote)]
    rest.sort(key=lambda finding: FINDING_KINDS.index(finding.kind))
    first = [finding for topic in (*of_model, comparison) for finding in topic(summary, quote)]
    if summary.against is not None:
        other = summary.against.summary
        first += [
            replace(each, topic="against", headline=f"With {quote(other.name)}: {each.headline}")
            for topic in (*of_model, *cautions)
            for each in topic(other, quote)
            if each.topic != "weights"  # The models share them.
        ]
    first += verdict.rounded_scores(summary)
    return [*first, *verdict.harms(summary, quote, MOST_HARMS), *rest]


def enough_shuffles(summary: Measurements) -> bool:
    """Whether any p-value could reach the level."""
    return 1 / (1 + summary.class_areas.permutations) <= summary.alpha


def gap_has_no_power(summary: Measurements) -> bool:
    return summary.class_areas.p_value is not None and math.isnan(summary.class_areas.p_value)


def _within_chance(topic: str, test: str, detail: str, summary: Measurements) -> Finding:
    """Words a shuffle test that found nothing, so that nobody takes it to disprove a harm."""
    if any(harm.figure == FDR.name for harm in summary.harms):
        headline = f"Go by the harm in precision: the shuffle test of {test} cannot rule it out."
        why = (
            "That test compares only flags of similar confidence, so it misses a harm that arises "
            f"because the model is surer of one group. --fail-on {FDR.name}=X gates on the harm."
        )
        return Finding(topic, OBSERVED, headline, f"{why} {detail}")
    if summary.harms:
        detail += " The test is about precision alone, so the harms above still stand."
    headlines = {
        "trailing": "No group's precision was shown to trail by more than chance.",
        "gap": "The precision gap could be chance.",
    }
    return Finding(topic, WITHIN_CHANCE, headlines[topic], detail)


def trailing(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    areas, hurt = summary.class_areas, summary.hurt_groups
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
            f"Precision{of_class(summary, quote)} is lower for "
            f"{names(hurt, quote)} than chance explains.",
            f"{start} {each}. The test is {tested}.",
        )
    elif all(map(math.isnan, p_values)) or not verdict.can_test(summary, FDR.name):
        detail = "The groups have too few flags, or too few of similar confidence, to compare."
        if summary.num_clusters:
            detail += " Or a few clusters hold too many of them."
        yield Finding("trailing", CAUTION, "Whose precision trails cannot be tested.", detail)
    else:
        behind = [at for at in summary.worst_first if leads[at] < -1e-12 and p_values[at] <= 1]
        nearest = min(behind, key=p_values.__getitem__, default=None)
        closest = "" if nearest is None else f"{start} {evidence(nearest)}, the clearest case. "
        detail = f"{closest}The test is {tested}, and can miss harm to a small one."
        yield _within_chance("trailing", "each group's precision", detail, summary)


def falling(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    noun, word = risk_noun(summary), risk_word(summary)
    verb, rates = ("lower", "accuracy or precision") if summary.has_classes else ("raise", noun)

    def evidence(decline: Decline) -> str:
        rate = decline.figure if summary.has_classes else f"the {noun}"
        rows = counted(decline.rows, "predicted positive" if rate == "precision" else "row")
        if not math.isnan(decline.p_value):
            rows += f", {p_is(min(decline.p_value * summary.audits, 1))}"
        return (
            f"for {quote(decline.group)}, {rate} goes from {word(decline.full)} at full "
            f"coverage to {word(decline.value)} at {coverage(decline.coverage)} ({rows})"
        )

    declines, named = summary.declines, summary.falling_groups
    widens = any(verdict.is_widened(summary, x) for x in summary.disparities.distinct_harms())
    end = ", but it widens a difference." if widens else "."
    detail = f"The clearest decline: {evidence(declines[0])}." if declines else ""
    if summary.least_coverage == 1 and summary.has_score:
        kind, headline = CAUTION, "The rows are too closely tied to abstain on."
        detail = "No threshold that accepts a tenth of the rows defers any."
    elif summary.least_coverage == 1:
        kind, detail = OBSERVED, "A confidence would show what abstaining does."
        headline = "With no score nothing is deferred, so all rates are at full coverage."
    elif named:
        who = f"{names(named, quote)} {'gets' if len(named) == 1 else 'get'}"
        kind, headline = BEYOND_CHANCE, sentence(f"{who} worse as coverage falls.")
        each = "; ".join(map(evidence, declines[: min(len(named), 2)]))
        detail = f"Abstention backfires: {each}."
    elif len(summary.areas.groups) > 1 and not verdict.can_test(summary, ERROR.name):
        kind, headline = CAUTION, "Whether abstaining backfires cannot be tested."
        detail = "There are too few rows."
    elif declines and math.isnan(declines[0].p_value):
        kind, headline = OBSERVED, f"Abstention may backfire for {quote(declines[0].group)}."
        headline += " With weights, that cannot be tested."
    elif declines:
        kind, headline = (
            WITHIN_CHANCE,
            f"Abstaining was not shown to {verb} any group's {rates}{end}",
        )
    elif summary.areas.groups:
        kind, headline = OBSERVED, f"Here abstaining {verb}s no group's {rates}{end}"
        detail = "At each tenth of coverage, each group does as well as with nothing deferred."
    else:
        return
    yield Finding("falling", kind, headline, detail)


def gap(summary: Measurements, _: Quote) -> Iterator[Finding]:
    areas = summary.class_areas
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
        if summary.num_clusters and not summary.shuffles_refused:
            why = f"a few clusters hold too many of the flags, or {why}"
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
    if areas.null_gap > NOISY_GAP and summary.min_count == 1:
        detail += " A higher --min-count would keep the noise of small groups out of it."
    if areas.p_value <= summary.alpha:
        yield Finding("gap", BEYOND_CHANCE, "The precision gap exceeds chance.", detail)
    elif not verdict.can_test(summary, FDR.name):
        detail = f"{gap}. The groups have too few flags to tell that from chance."
        yield Finding("gap", CAUTION, "The precision gap cannot be tested.", detail)
    else:
        detail += " This is no proof that the groups fare alike."
        yield _within_chance("gap", "the gap area", detail, summary)


def fragile(summary: Measurements, _: Quote) -> Iterator[Finding]:
    if not summary.gap_is_fragile or summary.is_by_label:
        return
    gap, steady = summary.class_areas.precision_gap_area, summary.steady_gap.precision_gap_area
    flags = summary.steady_gap.min_count
    detail = (
        "At the highest thresholds a group has few flags, so one mistake moves its precision far."
    )
    steadier = f"No two groups have the {flags:,} flags that a steady gap area needs."
    if not math.isnan(steady):
        steadier = f"From {flags:,} flags a group, it is {figure(steady)}."
        detail += f" --min-count {flags} measures and tests the steadier one."
    effect = "hold down" if steady > gap else "carry"
    headline = f"A few rows {effect} the gap area of {figure(gap)}. {steadier}"
    yield Finding("fragile", CAUTION, headline, detail)


def unmixed(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    if groups := summary.class_areas.unmixed_groups:
        yield Finding(
            "unmixed",
            CAUTION,
            f"{sentence(names(groups, quote, MOST_CITED))} cannot be tested by the gap's shuffles.",
            "Almost no flag of another group has a similar confidence, so the gap's p-value says "
            "nothing of them. The harms do not depend on the shuffles.",
        )


def comparison(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    if summary.against is None:
        return
    (other, difference), (word, difference_word) = summary.against, number_words(summary)
    titles, better = {"aurc": "AURC", "risk": risk_noun(summary)}, ", and lower is better"
    if summary.has_classes:
        titles, better = {"accuracy_area": "accuracy area"}, ""
        if summary.has_groups and not summary.is_by_label:
            titles["precision_gap_area"] = "precision gap"
    for key, title in titles.items():
        low, high = difference.intervals[key]
        values = [getattr(each.areas, key) for each in (summary, other)]
        ours, theirs = map(word, values)
        detail = (
            f"It is {ours} against {theirs}{better}. The {percent(summary.level)} interval of the "
            f"difference is {span(low, high, difference_word)}."
        )
        if key == "precision_gap_area" and summary.class_areas.null_gap is not None:
            ours, theirs = (word(each.class_areas.null_gap or 0) for each in (summary, other))
            detail += f" Chance alone would give the two models {ours} and {theirs}."
        detail += "".join(f" {note}" for note in few_errors(summary))
        rounding = 1e-12 * (max(map(abs, values)) if summary.has_losses else 1)
        if math.isnan(low):
            kind, verb = CAUTION, "cannot be compared with"
        elif low > rounding or high < -rounding:
            kind, verb = BEYOND_CHANCE, f"is {'larger' if low > 0 else 'smaller'} than"
        else:
            kind, verb = WITHIN_CHANCE, "cannot be told from"
        headline = f"The {title} of {quote(summary.name)} {verb} that of {quote(other.name)}."
        yield Finding("against", kind, headline, detail)


def undefined(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    least, seldom = summary.min_count, summary.seldom_flagged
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
    if groups := [each for each in summary.class_areas.undefined_groups if each not in seldom]:
        headline = f"Precision is never defined for {names(groups, quote, MOST_CITED)}."
        yield Finding("undefined", CAUTION, headline, detail)


def flagged(summary: Measurements, _: Quote) -> Iterator[Finding]:
    negatives, positives = summary.decisions.counts.tolist()
    if not sum(positives):
        return
    caught, cleared, left = (share(count / sum(positives)) for count in positives)
    weight = " by weight" if summary.is_weighted else ""
    yield Finding(
        "positives",
        OBSERVED,
        f"At {coverage(summary.point.coverage)} coverage, {caught} of the positives are flagged.",
        f"Another {left} are deferred and {cleared} wrongly cleared, out of "
        f"{amount(sum(positives))}{weight}. Of the negatives, {amount(negatives[0])} in "
        f"{amount(sum(negatives))} are wrongly flagged.",
    )


def missed(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    headline = "positives are wrongly cleared most often for {}."
    return _most_often(summary, quote, "missed", RATES["fnr_all"], headline)


def deferred(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    return _most_often(summary, quote, "deferred", DEFERRAL, "{} is deferred most often.")


def _most_often(
    summary: Measurements, quote: Quote, topic: str, rate: Rate, headline: str
) -> Iterator[Finding]:
    """Names the group with the highest rate, in the braces of `headline`, and the lowest."""
    counts, noun = summary.counts.decided, rate.among.noun
    (*shares, overall), sizes = counts.rate(rate).tolist(), counts.rows_in(rate).tolist()
    present = [at for at, each in enumerate(shares) if not math.isnan(each)]
    large = [at for at in present if sizes[at] >= SMALL]  # The smallest would win by noise.
    compared = large if len(large) > 1 else present
    if len({shares[at] for at in compared}) < 2:
        return
    most, least = (pick(compared, key=shares.__getitem__) for pick in (max, min))
    among = "" if compared == present else f"among groups with {SMALL} {noun} or more, "
    whose = counted(int(sizes[most]), noun.removesuffix("s"))
    yield Finding(
        topic,
        OBSERVED,
        sentence(among + headline.format(quote(counts.groups[most]))),
        f"At {coverage(summary.point.coverage)} coverage, that is {share(shares[most])} of its "
        f"{whose}{' by weight' * summary.is_weighted}, against {share(overall)} overall and "
        f"{share(shares[least])} for {quote(counts.groups[least])}, the lowest.",
    )
