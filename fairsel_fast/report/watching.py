"""What `fairsel threshold` prints about a rule in use: a check, a history or a spot check."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from fairsel_fast.common.wording import listed, share
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import ALL_ROWS
from fairsel_fast.decisions.watching.check import RuleCheck
from fairsel_fast.decisions.watching.monitor import Watch
from fairsel_fast.decisions.watching.spot_check import DAYS_TO_NOTICE, SpotCheck
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.report.rules import (
    MOST_GROUPS,
    STYLES,
    group_name,
    left_out,
    limit_cell,
    note_lines,
    rate_cell,
)
from fairsel_fast.report.tables import numbers_table


def check_report(rule: ThresholdRule, check: RuleCheck) -> Group:
    """The verdict, each group beside each limit, and how the shares have moved."""
    verdict, *notes = check.explain()
    parts: list[RenderableType] = [Text(verdict, style="bold" if check else "bold red")]
    if check.limits:
        parts += _checked_limits(check.limits, lambda x: x.p_value)
    if check.shifts and (check.moved or not (check.has_labels and check.limits)):
        parts += _shifts(check, rule.decision_names)
    if check.has_labels and not check.limits:
        notes.append("The rule records no limit to check. Name one with --limit RISK=X.")
    if check.limits:
        notes.append(
            "This check is for one look. Repeated, it will raise false alarms; add --history "
            "FILE.json, and the evidence adds up safely."
        )
    return Group(*parts, *note_lines(notes))


def history_report(watch: Watch) -> Group:
    """The verdict of all the batches so far, and each group's recent rates."""
    verdict, *notes = watch.explain()
    headline = Text(verdict, style="bold" if watch else "bold red")
    table = _checked_limits(watch.limits, lambda x: -x.evidence)
    counts = "A count is of the labelled rows in the latest batches, or since a limit was broken."
    return Group(headline, *map(Text, notes), *table, Text(counts))


def spot_check_report(drawn: SpotCheck) -> Group:
    """How many rows are marked, beside how many labels each group needs."""
    table = numbers_table("Group", ["Accepted\nrows", "Chance", "Marked", "Needed\na day"])
    plans = sorted(drawn.groups, key=lambda x: x.marked / (x.needed or math.inf))[:MOST_GROUPS]
    for plan in (each for each in drawn.groups if each in plans):
        needed = "unknown" if plan.needed is None else f"{plan.needed:,}"
        cells = f"{plan.rows:,}", share(plan.chance), f"{plan.marked:,}", needed
        table.add_row(group_name(plan.group), *cells)
    notes = [
        "The last column is the labels of accepted rows that it takes to notice a doubled rate "
        f"within {DAYS_TO_NOTICE} days. It rests on the rule's limits and its labelled rows."
    ]
    if short := [x for x in drawn.groups if x.marked < min(x.needed or 0, x.rows)]:
        most = max(each.needed or 0 for each in short)
        groups = listed([each.group for each in short], 5)
        notes.append(f"If these rows are a day's, --min-labels {most} gives {groups} enough.")
    marked = f"Marked {int(drawn.to_label.sum()):,} rows in `to_label`, with every deferred row."
    shown = left_out(MOST_GROUPS, len(drawn.groups), "that are shortest of labels")
    return Group(Text(marked), table, *shown, *map(Text, notes))


def _most_urgent(
    lines: Sequence[Any], order: Callable[[Any], float]
) -> tuple[dict[GroupName, list[Any]], int]:
    """The lines of the groups that come first in `order`, and the number of all groups."""
    by_group: dict[GroupName, list[Any]] = {}
    for line in lines:
        by_group.setdefault(line.group, []).append(line)
    named = [group for group in by_group if group != ALL_ROWS]
    named.sort(key=lambda x: min(map(order, by_group[x])))
    kept = {ALL_ROWS, *named[:MOST_GROUPS]}
    return {group: own for group, own in by_group.items() if group in kept}, len(named)


def _checked_limits(limits: Sequence[Any], order: Callable[[Any], float]) -> list[RenderableType]:
    table = numbers_table("Group", ["Limit", "Count", "Rate", "Result"])
    shown, groups = _most_urgent(limits, order)
    for group, lines in shown.items():
        for place, line in enumerate(lines):
            result = Text(line.status, STYLES.get(line.status, ""))
            table.add_row(
                "" if place else group_name(group),
                limit_cell(line.risk, line.limit),
                f"{line.mistakes:,} of {line.tested:,}",
                rate_cell(line.rate, line.limit),
                f"{line.status}, uncertified" if line.set_aside else result,
            )
    return [table, *left_out(MOST_GROUPS, groups, "nearest to breaking")]


def _shifts(check: RuleCheck, names: Sequence[str]) -> list[RenderableType]:
    titles = f"{names[0].capitalize()},\nbefore", "now", "Deferred,\nbefore", "now"
    table = numbers_table("Group", ["Rows", *titles, ""])
    shown, groups = _most_urgent(check.shifts, lambda x: 1 if x.p_value is None else x.p_value)
    for group, lines in shown.items():
        shares = (rate_cell(each) for line in lines for each in (line.before, line.now))
        moved = Text("moved" if any(line.moved for line in lines) else "", "yellow")
        table.add_row(group_name(group), f"{lines[0].rows:,}", *shares, moved)
    return [table, *left_out(MOST_GROUPS, groups, "that moved most clearly")]
