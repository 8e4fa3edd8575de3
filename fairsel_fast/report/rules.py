"""What `fairsel threshold` prints."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fairsel_fast.common.wording import percent, printable, share
from fairsel_fast.decisions.certificate import Certificate, GroupTest, LimitTests, Nearest
from fairsel_fast.decisions.decided import Decided
from fairsel_fast.decisions.policy import BUDGET, guards
from fairsel_fast.decisions.review import Review
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import ALL_ROWS
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.decisions import DECISIONS, DEFERRED, DecisionCounts
from fairsel_fast.report.tables import EVERYONE, decisions_table, numbers_table, pairs

MOST_GROUPS = 20
_DEFERRALS = 0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8
STYLES = {
    "blocks": "bold red",
    "broken": "bold red",
    "all deferred": "bold red",
    "too few rows": "yellow",
    "labels missing": "yellow",
}


def rule_report(rule: ThresholdRule) -> Group:
    """A rule that was just chosen, with its evidence."""
    certificate = rule.certificate
    if certificate is not None and not certificate.certified:
        return Group(*_refusal(certificate))
    parts: list[RenderableType] = [_clauses(rule)]
    if certificate is not None:
        parts += _guarantee(rule, certificate)
    parts += _decisions(rule)
    if certificate is not None:
        parts += map(Text, certificate.choices())
        parts += note_lines(_uncovered(rule, certificate))
    if rule.review is not None:
        parts += _review(rule, rule.review)
    return Group(*parts)


def counts_report(rule: ThresholdRule) -> Group:
    return Group(_clauses(rule), *_decisions(rule))


def decided_line(counts: Mapping[str, Any]) -> str:
    names = DECISIONS if DECISIONS[0] in counts else ("accepted", DECISIONS[DEFERRED])
    return ", ".join(f"{counts[name]:,} {name}" for name in names)


def policy_flags(policy: Nearest) -> str:
    words = [f"--limit {name}={limit:g}" for name, limit in policy.max_risk.items()]
    words += [] if policy.review_budget is None else [f"--review-budget {policy.review_budget:g}"]
    words += [f"--min-group-size {policy.min_group_size}"] if policy.min_group_size else []
    return " ".join(words)


def note_lines(lines: Iterable[str]) -> list[RenderableType]:
    return [Text(line, style="yellow") for line in lines]


def group_name(group: GroupName | None) -> Text:
    return EVERYONE if group in (None, ALL_ROWS) else Text(printable(group))


def left_out(shown: int, groups: int, which: str) -> list[RenderableType]:
    note = f"Shown: the {shown} {which}, of {groups:,} groups. --json has them all."
    return [Text(note)] if shown < groups else []


def _clauses(rule: ThresholdRule) -> RenderableType:
    rest = "the rest"
    if (decided := rule.decided) is not None:
        budget = rule.review.budget if rule.review else None
        rest += f": {share(decided.counts[DEFERRED] / sum(decided.counts), budget)} of the rows"
        rest += "" if budget is None else f", with a budget of {percent(budget)}"
    if rule.by is None:
        return pairs({verb.capitalize(): x for verb, x in rule.clauses().items()} | {"Defer": rest})
    title = Column(Text(printable(rule.by_column or "Value")))
    table = Table(title, *map(str.capitalize, rule.clauses()), box=None, pad_edge=False)
    for value in list(rule.by)[:MOST_GROUPS]:
        table.add_row(
            Text(printable(value) or "(empty)"), *rule.for_value(value).clauses().values()
        )
    table.add_row(Text("any other", style="italic"), *rule.clauses().values())
    more = [f"{len(rule.by) - MOST_GROUPS:,} more values have their own cut-offs. --json has them."]
    return Group(table, *note_lines(more * (len(rule.by) > MOST_GROUPS)), Text(f"Defer {rest}"))


def _largest(decided: Decided) -> list[int]:
    named = (at for at, group in enumerate(decided.groups) if group != ALL_ROWS)
    return sorted(sorted(named, key=lambda at: -sum(decided.group_counts[at]))[:MOST_GROUPS])


def _decisions(rule: ThresholdRule) -> list[RenderableType]:
    if (decided := rule.decided) is None:
        return []
    shown = _largest(decided)
    groups = [decided.groups[at] for at in shown]
    if rule.counts is not None and rule.scale.kind.has_classes:
        counts = rule.counts
        table = decisions_table(DecisionCounts(counts.counts, groups, counts.group_counts[shown]))
    else:
        used = range(3) if rule.scale.kind.has_classes else (0, DEFERRED)
        titles = (rule.decision_names[at].capitalize() for at in used)
        table = numbers_table("Group", [*titles, "Deferred\nshare"])
        rows = [decided.counts, *(decided.group_counts[at] for at in shown)]
        for group, row in zip([None, *groups], rows, strict=True):
            deferred = share(row[DEFERRED] / (sum(row) or math.nan))
            table.add_row(group_name(group), *(f"{row[at]:,.10g}" for at in used), deferred)
    return [table, *left_out(len(shown) or 1, len(decided.groups), "largest")]


def _guarantee(rule: ThresholdRule, certificate: Certificate) -> Iterator[RenderableType]:
    units = "rows" if certificate.clusters is None else "clusters"
    yield Text(
        f"\n{certificate.claim()} This holds if the {units} are independent, like those met in "
        "use, and unused in fitting."
    )
    yield from _tests(certificate)


def _uncovered(rule: ThresholdRule, certificate: Certificate) -> Iterator[str]:
    if rule.moves_cut:
        yield f"The rule overrides the model's own cut of {rule.cut:g} for some rows."
    yield from certificate.caveats()
    if small := [test.rows for test in certificate.tests if test.status == "all deferred"]:
        yield (
            (
                f"No cut-offs passed for them. --min-group-size {max(small) + 1} would give groups "
                "that small the fallback cut-offs, with no guarantee."
            )
            if max(small) < max(test.rows for test in certificate.tests)
            else "No cut-offs passed for them."
        )
    if certificate.uncertified_groups:
        yield "The rule decides their rows too, with no guarantee."
    if rule.counts is not None and rule.counts.counts.sum() > rule.counts.group_counts.sum():
        yield "Some rows are in no group, and the guarantee does not cover them."
    for flags, mistakes in enumerate(["positives that are cleared", "negatives that are flagged"]):
        if rule.scale.kind.has_classes and not guards(certificate.policy, bool(flags)):
            yield f"The guarantee puts no limit on the {mistakes}."


def _refusal(certificate: Certificate) -> Iterator[RenderableType]:
    yield Text(certificate.claim(), style="bold")
    yield from note_lines(certificate.obstacles())
    yield from _tests(certificate)
    yield from note_lines([*certificate.choices(), *certificate.caveats()])
    yield from _tradeoffs(certificate)
    if certificate.nearest:
        yield Text("The nearest policies that these rows do certify:", style="bold")
        for each in certificate.nearest:
            yield Text(f"- With {certificate.change_to(each)} ({share(each.coverage)} coverage):")
            yield Text(f"  {policy_flags(each)}", style="cyan")
        yield from note_lines(
            ["These rows chose those limits. For the full guarantee, use fresh ones."]
        )
    elif certificate.blocking_groups and certificate.shared_coverage is None:
        yield Text("These rows certify no limit up to 90% for most of the groups. Add more rows.")


def limit_cell(name: str, limit: float) -> str:
    return f"{'deferred' if name == BUDGET.name else name} ≤ {percent(limit)}"


def _tests(certificate: Certificate) -> Iterator[RenderableType]:
    def urgency(test: GroupTest) -> tuple[bool, bool, float]:
        return test.status != "blocks", test.status != "passes", -test.p_value

    by_group: dict[int, list[tuple[LimitTests, int]]] = {}
    for limit in certificate.limits:
        for at in range(len(limit.tests)):
            by_group.setdefault(-1 if limit.risk == BUDGET.name else at, []).append((limit, at))
    budget = by_group.pop(-1, [])
    order = sorted(by_group, key=lambda x: min(urgency(a.tests[at]) for a, at in by_group[x]))
    shown = [by_group[at] for at in sorted(order[:MOST_GROUPS])]

    rates = ["Rate"] if certificate.clusters is None else ["Rate\nby row", "Rate by\nperson"]
    table = numbers_table("Group", ["Rows", "Limit", "Count", *rates, "Result"])
    for lines in (*shown, budget):
        for place, (limit, at) in enumerate(lines):
            test = limit.tests[at]
            found = [test.rate, *(limit.rates_by_person or ())[at : at + 1]]
            is_certified = certificate.certified and test.status == "passes"
            table.add_row(
                *(("", "") if place else (group_name(test.group), f"{test.rows:,}")),
                limit_cell(limit.risk, limit.max_risk),
                f"{test.mistakes:,} of {test.tested:,}",
                *(rate_cell(each, limit.max_risk) for each in found),
                Text("certified" if is_certified else test.status, STYLES.get(test.status, "")),
            )
    yield table
    yield from left_out(len(shown), len(by_group), "with the weakest evidence")


def rate_cell(rate: float | None, limit: float | None = None) -> str:
    return "none" if rate is None or math.isnan(rate) else share(rate, limit)


def _tradeoffs(certificate: Certificate) -> Iterator[RenderableType]:
    curves = [each for each in certificate.tradeoffs if each.deferred]
    if not curves:
        return
    others = ", if the others stay" if len(certificate.tradeoffs) > 1 else ""
    yield Text(f"About the lowest limit that each amount of review allows{others}:", style="bold")
    table = numbers_table("Deferred", [f"{each:.0%}" for each in _DEFERRALS])
    for curve in curves:
        places = (bisect_right(curve.deferred, each) for each in _DEFERRALS)
        table.add_row(curve.risk, *(share(curve.certified[x - 1]) if x else "none" for x in places))
    yield table


def _review(rule: ThresholdRule, review: Review) -> list[RenderableType]:
    notes = ["The budget holds on these rows. On new rows the deferred share will vary."]
    if rule.counts is None or (decided := rule.decided) is None:
        return note_lines(notes)
    names = ("Accuracy", "Precision") if rule.scale.kind.has_classes else ("Accuracy",)
    titles = [f"{name},\n{rows}" for name in names for rows in ("all rows", "accepted")]
    table = numbers_table("Group", titles)
    for effect in (review.overall, *(review.effects[at] for at in _largest(decided))):
        figures = effect.accuracy_before, effect.accuracy, effect.precision_before, effect.precision
        cells = ("undefined" if x is None else share(x) for x in figures[: len(titles)])
        table.add_row(group_name(effect.group), *cells)
    if review.used_labels:
        notes.append("These labels chose the cut-offs, so the rates are a little flattering.")
    return [table, *note_lines(notes)]
