"""An audit in the terminal: the verdict on one screen, and the tables for those who ask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import counted, figure, percent, share
from fairsel_fast.counts.rates import FDR
from fairsel_fast.metrics import DecisionCounts, GroupRisks
from fairsel_fast.metrics.curves import OperatingPoint
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.report.audit import verdict
from fairsel_fast.report.audit.findings import MOST_HARMS, findings_of, gap_has_no_power
from fairsel_fast.report.audit.phrases import (
    class_title,
    coverage,
    loss,
    of_class,
    p_is,
    quoted,
    risk_noun,
    risk_word,
    sentence,
    short,
)
from fairsel_fast.report.audit.tables import (
    difference_columns,
    difference_rows,
    group_tables,
    harm_rows,
    interval_notes,
    notes_on_groups,
    overall_lines,
)
from fairsel_fast.report.audit.verdict import BEYOND_CHANCE, CAUTION, Finding
from fairsel_fast.report.tables import decisions_table, group_table, numbers_table

SCREEN, FEWEST_HARMS, MOST_GROUPS = 24, 2, 30
STYLES = {BEYOND_CHANCE: "bold red", CAUTION: "yellow"}
_FIRST = ("score", "cut", "ranking", "against")


@dataclass(frozen=True)
class Screen:
    """The verdict. To fit, it spells out fewer harms, and only then leaves out its last notes."""

    summary: Measurements
    footer: Sequence[str] = ()  # Lines that will be printed below it, and share the screen.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = SCREEN - sum(len(line) // options.max_width + 1 for line in self.footer)
        for layout in self._layouts():
            if len(console.render_lines(layout, options)) <= room:
                break
        yield layout

    def _layouts(self) -> Iterator[Group]:
        summary = self.summary
        findings = [each for each in findings_of(summary) if _is_on_screen(each)]
        against = [_brief(each) for each in findings if each.topic in _FIRST]
        apart = (*_FIRST, "harm") if summary.harms else _FIRST
        rest = [each for each in findings if each.topic not in apart]
        # That no harm was found is the verdict, so only what is more serious comes before it.
        rest.sort(key=lambda each: not (each.kind == BEYOND_CHANCE or each.topic == "harm"))
        notes = [in_full(each) if _needs_detail(each) else _brief(each) for each in rest]
        notes += [Text(note, style="yellow") for note in notes_on_groups(summary)]
        sizes = [(harms, len(notes)) for harms in range(MOST_HARMS, FEWEST_HARMS - 1, -1)]
        sizes += [(1, kept) for kept in range(len(notes), 0, -1)]
        for most, kept in sizes:
            harms = [in_full(each) for each in verdict.harms(summary, quoted, most)]
            left = len(notes) - kept
            more = [Text(f"--tables shows {counted(left, 'more finding')}.")] if left else []
            items = bullets([*against, *harms, *notes[:kept], *more])
            yield Group(Text(title_of(summary), style="bold"), items, Text(overall_line(summary)))


def _is_on_screen(finding: Finding) -> bool:
    if (finding.topic, finding.kind) == ("gap", BEYOND_CHANCE):
        return False  # The line of areas has its p-value.
    if finding.topic == "weights":
        return False  # The command warns of them on stderr.
    always = "cut", "against", "harm", "falling", "base_rates"
    return finding.topic in always or finding.kind in (BEYOND_CHANCE, CAUTION)


def _needs_detail(finding: Finding) -> bool:
    return finding.topic == "harm" or (finding.topic, finding.kind) == ("falling", BEYOND_CHANCE)


def title_of(summary: Measurements) -> str:
    inputs = summary.inputs
    text = f"{short(summary.name)}: {verdict.scope(summary)}."
    if summary.harms:
        harmed = len({harm.group for harm in summary.harms})
        text += f" {harmed:,} {'is' if harmed == 1 else 'are'} harmed beyond chance."
    if inputs.tested_classes != [1] and len(inputs.tested_classes) == 1:
        text += f" Positive means {class_title(summary, inputs.positive_class, quoted)}."
    return text


def overall_line(summary: Measurements) -> str:
    if not summary.has_classes:
        return _risk_line(summary)
    is_plain = not (summary.has_groups and summary.has_score)
    return _rates_line(summary) if is_plain else _areas_line(summary)


def _risk_line(summary: Measurements) -> str:
    areas = summary.areas
    assert isinstance(areas, GroupRisks)
    word, point = risk_word(summary), summary.point
    text = sentence(f"{risk_noun(summary)} {word(areas.risk)}")
    if point.coverage < 1:
        text += f", and {word(point.risk)} at {coverage(point.coverage)} coverage"
    return f"{text}; AURC {loss(areas.aurc)}." if summary.has_score else f"{text}."


def _rates_line(summary: Measurements) -> str:
    """With no groups or no score, these say more than a gap area."""

    def at(point: OperatingPoint) -> str:
        precision = f"precision{of_class(summary, quoted)} {share(point.precision)}"
        return f"accuracy {share(point.accuracy)}, {precision}, recall {share(point.recall)}"

    lines = [f"With nothing deferred: {at(summary.full)}."]
    if summary.point.coverage < 1:
        lines.append(f"At {coverage(summary.point.coverage)} coverage: {at(summary.point)}.")
    if summary.has_score:
        auc = "" if summary.bias_aucs is None else f"; AUC {figure(summary.bias_aucs.auc)}"
        lines.append(f"Accuracy area {figure(summary.class_areas.accuracy_area)}{auc}.")
    return "\n".join(lines)


def _areas_line(summary: Measurements) -> str:
    areas = summary.class_areas
    text = (
        f"Accuracy area {figure(areas.accuracy_area)}; precision gap area"
        f"{of_class(summary, quoted)} {figure(areas.precision_gap_area)}"
    )
    has_power = verdict.can_test(summary, FDR.name) and not gap_has_no_power(summary)
    if areas.null_gap is not None and areas.p_value is not None and has_power:
        text += f" (chance {figure(areas.null_gap)}, {p_is(areas.p_value)})"
    return f"{text}."


def _brief(finding: Finding) -> Text:
    return Text(finding.headline, style=STYLES.get(finding.kind, ""))


def in_full(finding: Finding) -> Text:
    return Text.assemble(_brief(finding), " ", finding.detail)


def bullets(items: Sequence[Text]) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column()
    table.add_column(overflow="fold")
    for item in items:
        table.add_row("-", item)
    return table


def tables_report(summary: Measurements) -> Group:
    parts = _overall, _harms, _groups, _differences, _findings
    return Group(Text(), *(each for part in parts for each in part(summary)))


def _heading(text: str) -> Text:
    return Text(text, style="bold underline")


def _overall(summary: Measurements) -> Iterator[RenderableType]:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(justify="right")
    for title, value, interval in overall_lines(summary).values():
        table.add_row(title, value, interval and f"{percent(summary.level)} interval {interval}")
    yield table
    yield from (Text(note, style="dim") for note in interval_notes(summary))
    yield Text()


def _shown(summary: Measurements) -> list[int]:
    return sorted(summary.worst_first[:MOST_GROUPS])


def _groups(summary: Measurements) -> Iterator[RenderableType]:
    """The first table lists every group, and the others those with the most evidence of harm."""
    shown, count, decisions = _shown(summary), len(summary.areas.groups), summary.decisions
    tables = group_tables(summary) if summary.has_groups else {}
    for number, (title, columns) in enumerate(tables.items()):
        yield _heading(title)
        yield group_table(summary.areas.groups, columns, shown if number else None)
        if not number and len(shown) < count:
            yield Text(
                f"Below are the {len(shown)} groups of {count:,} with the most evidence "
                "of harm. --json and --report have them all.\n"
            )
    if summary.has_classes:
        groups = [decisions.groups[at] for at in shown]
        yield decisions_table(
            DecisionCounts(decisions.counts, groups, decisions.group_counts[shown])
        )


def _differences(summary: Measurements) -> Iterator[RenderableType]:
    if (against := summary.against) is None:
        return
    ours, theirs = quoted(summary.name), quoted(against.summary.name)
    yield _heading(f"This model, {ours}, minus the other, {theirs}")
    table = numbers_table("", ["This", "Other", "Difference", f"{percent(summary.level)} interval"])
    for row in difference_rows(summary, against):
        table.add_row(*row)
    yield table
    if summary.has_groups:
        yield _heading("Differences by group (not corrected for the number of groups)")
        yield group_table(
            summary.areas.groups, difference_columns(summary, against), _shown(summary)
        )


def _harms(summary: Measurements) -> Iterator[RenderableType]:
    if not summary.harms:
        return
    yield _heading(f"Harms (the intervals hold together at {percent(summary.level)})")
    units = "loss or points" if summary.has_losses else "points"
    titles = "Rate", "Coverage", "Count", "Value", "Other\nrows", f"Difference,\nin {units}"
    table = numbers_table("Group", titles)
    table.columns[1].no_wrap = False
    for row in harm_rows(summary):
        table.add_row(*map(Text, row))
    yield table


def _findings(summary: Measurements) -> Iterator[RenderableType]:
    yield _heading("Findings")
    yield bullets([in_full(each) for each in findings_of(summary) if each.topic != "harm"])
    yield from (Text(note, style="yellow") for note in notes_on_groups(summary))
