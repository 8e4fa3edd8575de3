"""An audit in the terminal. The findings come last, so that they stay on the screen."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import percent, printable
from fairsel_fast.metrics import DecisionCounts
from fairsel_fast.report.audit.findings import BEYOND_CHANCE, CAUTION
from fairsel_fast.report.audit.phrases import coverage, quoted
from fairsel_fast.report.audit.summary import AuditSummary
from fairsel_fast.report.audit.tables import (
    RIVAL_COLUMNS,
    group_columns,
    interval_notes,
    overall_lines,
    rival_rows,
)
from fairsel_fast.report.decisions import decisions_table
from fairsel_fast.report.tables import areas_table, figures_table, grouping_notes

MOST_GROUPS = 30
STYLES = {BEYOND_CHANCE: "bold red", CAUTION: "bold yellow"}


def summary_report(summary: AuditSummary) -> Group:
    return Group(*_figures(summary), *_by_group(summary), *_rival(summary), *_findings(summary))


def _heading(text: str) -> Text:
    return Text(text, style="bold underline")


def _figures(summary: AuditSummary) -> Iterator[RenderableType]:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(justify="right")
    for title, value, interval in overall_lines(summary).values():
        table.add_row(title, value, interval and f"{percent(summary.level)} interval {interval}")
    yield table
    yield from (Text(note, style="dim") for note in interval_notes(summary))
    yield Text()


def _shown(summary: AuditSummary) -> list[int]:
    return sorted(summary.worst_first[:MOST_GROUPS])


def _table(summary: AuditSummary, keys: Sequence[str]) -> Table:
    columns = group_columns(summary, keys)
    table = figures_table("Group", [_two_lines(column.title) for column in columns])
    for at in _shown(summary):
        name = Text(printable(summary.areas.groups[at]))
        table.add_row(name, *(column.cells[at] for column in columns))
    return table


def _two_lines(title: str) -> str:
    return title.replace(" ", "\n", 1)


def _by_group(summary: AuditSummary) -> Iterator[RenderableType]:
    areas, decisions, shown = summary.areas, summary.decisions, _shown(summary)
    yield _heading("By group")
    yield areas_table(areas)
    if len(shown) < len(areas.groups):
        yield Text(
            f"Below are the {len(shown)} groups of {len(areas.groups):,} with the most evidence "
            "of harm. --json and --report have them all.\n"
        )
    if areas.resamples or areas.permutations:
        yield _heading("Precision against chance (a lead below 0 trails the pooled precision)")
        yield _table(summary, ["precision", "precision.interval", "lead", "p"])
    yield _heading("Finding the positives")
    yield _table(summary, ["positives", "recall", "subgroup", "bpsn", "bnsp"])
    yield _heading(f"At {coverage(summary.point.coverage)} coverage")
    yield _table(summary, ["accuracy_at", "agnostic_at", "precision_at", "recall_at"])
    groups = [decisions.groups[at] for at in shown]
    yield decisions_table(DecisionCounts(decisions.counts, groups, decisions.group_counts[shown]))


def _rival(summary: AuditSummary) -> Iterator[RenderableType]:
    if (rival := summary.rival) is None:
        return
    yield _heading(f"This model, {quoted(summary.name)}, minus the other, {quoted(rival.name)}")
    table = figures_table("", ["This", "Other", "Difference", f"{percent(summary.level)} interval"])
    for row in rival_rows(summary, rival):
        table.add_row(*row)
    yield table
    yield _heading("Differences by group (not corrected for the number of groups)")
    yield _table(summary, RIVAL_COLUMNS)


def _findings(summary: AuditSummary) -> Iterator[RenderableType]:
    yield _heading("Findings")
    table = Table.grid(padding=(0, 1))
    table.add_column()
    table.add_column(overflow="fold")
    for finding in summary.findings:
        style = STYLES.get(finding.kind, "bold")
        table.add_row("-", Text.assemble((finding.headline, style), "\n", finding.detail))
    yield table
    yield from (Text(note, style="yellow") for note in grouping_notes(summary.areas))
