"""The findings and tables of a task with no classes, whose answers are right or have a loss."""

import math
from collections.abc import Iterator
from typing import Any

from fairsel_fast.common.wording import counted, percent, share
from fairsel_fast.metrics.summary import AuditFigures, Figures, TaskFigures
from fairsel_fast.metrics.uncertainty.bootstrap import Intervals
from fairsel_fast.metrics.uncertainty.declines import Decline
from fairsel_fast.report.audit import verdict
from fairsel_fast.report.audit.phrases import (
    Quote,
    Word,
    amount,
    coverage,
    loss,
    names,
    p_is,
    sentence,
    span,
)
from fairsel_fast.report.audit.tables import Column, Line, overall_lines
from fairsel_fast.report.audit.verdict import (
    BEYOND_CHANCE,
    CAUTION,
    OBSERVED,
    WITHIN_CHANCE,
    Finding,
)


def risk_noun(summary: Figures) -> str:
    return "mean loss" if summary.audit.has_losses else "error rate"


def risk_word(summary: Figures) -> Word:
    return loss if summary.audit.has_losses else share


def overall(summary: TaskFigures) -> str:
    word, point = risk_word(summary), summary.point
    text = sentence(f"{risk_noun(summary)} {word(summary.areas.risk)}")
    if point.coverage < 1:
        text += f", and {word(point.risk)} at {coverage(point.coverage)} coverage"
    return f"{text}; AURC {loss(summary.areas.aurc)}." if summary.audit.has_score else f"{text}."


def rising(summary: TaskFigures, quote: Quote) -> Iterator[Finding]:
    noun, word = risk_noun(summary), risk_word(summary)

    def evidence(rise: Decline) -> str:
        p = "" if math.isnan(rise.p_value) else f", {p_is(min(rise.p_value * summary.audits, 1))}"
        return (
            f"for {quote(rise.group)}, it goes from {word(rise.full)} at full coverage to "
            f"{word(rise.value)} at {coverage(rise.coverage)} ({counted(rise.rows, 'row')}{p})"
        )

    rises, named = summary.declines, summary.falling_groups
    if summary.least_coverage == 1:
        yield from verdict.tied(summary)
    elif named:
        headline = f"The {noun} of {names(named, quote)} rises as the model abstains."
        each = "; ".join(map(evidence, rises[: min(len(named), 2)]))
        yield Finding("falling", BEYOND_CHANCE, headline, f"Abstention backfires: {each}.")
    elif rises:
        kind, headline = WITHIN_CHANCE, f"Abstaining was not shown to raise any group's {noun}."
        if not summary.tests_declines:
            headline = f"Abstention may backfire for {quote(rises[0].group)}."
            kind, headline = OBSERVED, f"{headline} With weights, that cannot be tested."
        yield Finding("falling", kind, headline, f"The clearest rise: {evidence(rises[0])}.")
    elif summary.areas.groups:
        detail = "At each tenth of coverage it is at most what it is with nothing deferred."
        yield Finding("falling", OBSERVED, f"Here abstaining raises no group's {noun}.", detail)


def comparison(summary: TaskFigures, quote: Quote) -> Iterator[Finding]:
    if (rival := summary.rival) is None:
        return
    for key, title in ("aurc", "AURC"), ("risk", risk_noun(summary)):
        low, high = rival.difference.intervals[key]
        ours, theirs = (loss(getattr(each.areas, key)) for each in (summary, rival.summary))
        detail = (
            f"It is {ours} against {theirs}, and lower is better. The {percent(summary.level)} "
            f"interval of the difference is {span(low, high, loss)}."
        )
        kind, verb = WITHIN_CHANCE, "cannot be told from"
        if math.isnan(low):
            kind, verb = CAUTION, "cannot be compared with"
        elif low > 0 or high < 0:
            kind, verb = BEYOND_CHANCE, f"is {'larger' if low > 0 else 'smaller'} than"
        headline = f"The {title} of {quote(summary.name)} {verb} that of {quote(rival.name)}."
        yield Finding("against", kind, headline, detail)


def lines_of(summary: Figures) -> dict[str, Line]:
    """The overall figures of either kind of task."""
    if isinstance(summary, AuditFigures):
        return overall_lines(summary)
    assert isinstance(summary, TaskFigures)
    areas, risk, point, noun = summary.areas, summary.risk, summary.point, risk_noun(summary)
    named = "" if risk.convention == "fairsel" else f" ({risk.convention})"
    figures = {
        "risk": (sentence(noun), areas.risk),
        "risk_at": (f"  at {coverage(point.coverage)} coverage", point.risk),
        "aurc": ("AURC", areas.aurc),
        **({"other_aurc": (f"AURC{named}", risk.aurc)} if named else {}),
        "excess_aurc": ("  excess over the best", risk.excess_aurc),
        "augrc": (f"AUGRC{named}", risk.augrc),
        "excess_augrc": ("  excess over the best", risk.excess_augrc),
    }
    if summary.at_risk is not None and summary.coverage_at_risk is not None:
        figures["coverage"] = f"Coverage at a risk of {summary.at_risk:g}", summary.coverage_at_risk
    lines = {"rows": Line("Rows", f"{areas.rows:,}")}
    for key, (title, value) in figures.items():
        interval = areas.intervals.get(key)
        lines[key] = Line(title, loss(value), "" if interval is None else span(*interval, loss))
    return lines


def group_columns(summary: TaskFigures) -> dict[str, list[Column]]:
    """Each table by group, under its title."""
    areas, point, noun = summary.areas, summary.point, sentence(risk_noun(summary))
    at, interval = f"at {coverage(point.coverage)}", f"{percent(summary.level)} interval"

    def measured(
        title: str, key: str, figures: dict[str, Any], intervals: Intervals
    ) -> list[Column]:
        found = [Column(title, list(map(loss, figures[key].tolist())))]
        if key in intervals:
            ends = zip(*(end.tolist() for end in intervals[key]), strict=True)
            found.append(Column(interval, [span(low, high, loss) for low, high in ends]))
        return found

    deferred = (1 - point.group_coverage).tolist()
    tables = {
        noun: [
            Column("Rows", list(map(amount, areas.group_rows.tolist()))),
            *measured(noun, "group_risk", vars(areas), areas.intervals),
            *measured(sentence(at), "group_risk", vars(point), {}),
            Column(f"Deferred {at}", list(map(share, deferred))),
        ],
        "Over all coverage": measured("AURC", "group_aurc", vars(areas), areas.intervals),
    }
    if (rival := summary.rival) is not None:
        found = rival.difference.differences, rival.difference.intervals
        title = "This model minus the other, not corrected for the number of groups"
        tables[title] = measured(noun, "group_risk", *found) + measured(
            "AURC", "group_aurc", *found
        )
    return tables
