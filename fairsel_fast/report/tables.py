"""Terminal tables. Whatever a user wrote goes in as `Text`, so Rich never reads it as markup."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from torch import Tensor

from fairsel_fast.common.wording import figure, printable, share
from fairsel_fast.metrics import CoverageAreas, GroupRisks
from fairsel_fast.metrics.decisions import DecisionCounts

EVERYONE = Text("All rows", style="bold")


class GroupColumn(NamedTuple):
    title: str
    cells: Sequence[str]  # One for each group.


def areas_report(areas: CoverageAreas, extra: Mapping[str, float] | None = None) -> Group:
    """The overall numbers and any `extra` ones, a table by group, and what they leave out."""
    numbers = {
        "Accuracy": areas.accuracy,
        "Accuracy area": areas.accuracy_area,
        "Precision gap area": areas.precision_gap_area,
        "Precision gap coverage": areas.precision_gap_coverage,
        **(extra or {}),
    }
    overall = {"Rows": f"{areas.rows:,}"} | {name: figure(x) for name, x in numbers.items()}
    parts: list[RenderableType] = [pairs(overall), group_table(areas.groups, area_columns(areas))]
    return Group(*parts, *(Text(note, style="yellow") for note in _notes(areas)))


def pairs(values: Mapping[str, object]) -> Table:
    """Names beside their values."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in values.items():
        table.add_row(Text(name), Text(str(value)))
    return table


def numbers_table(first: str, titles: Iterable[str]) -> Table:
    """An empty table, with a column of names and then columns of numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for title in titles:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def column(
    title: str, values: Tensor | None, word: Callable[[float], str] = figure
) -> list[GroupColumn]:
    """One column, or none if the values were not measured."""
    return [] if values is None else [GroupColumn(title, list(map(word, values.tolist())))]


def area_columns(areas: CoverageAreas) -> list[GroupColumn]:
    return [
        *column("Rows", areas.group_rows, _amount),
        *column("Accuracy", areas.group_accuracy),
        *column("Accuracy area", areas.group_accuracy_area),
        *column("Predicted positive", areas.group_predicted_positives, _amount),
        *column("Precision", areas.group_precision),
        *column("Precision coverage", areas.group_precision_coverage),
    ]


def group_table(
    groups: Sequence[object], columns: Sequence[GroupColumn], shown: Iterable[int] | None = None
) -> Table:
    """A row for each group, or for those whose indices are `shown`."""
    table = numbers_table("Group", [each.title.replace(" ", "\n", 1) for each in columns])
    for at in range(len(groups)) if shown is None else shown:
        table.add_row(Text(printable(groups[at])), *(each.cells[at] for each in columns))
    return table


def _notes(areas: CoverageAreas) -> list[str]:
    notes = []
    if areas.undefined_groups:
        names = ", ".join(map(printable, areas.undefined_groups))
        notes.append(
            f"Precision is never defined for: {names}. "
            "With too few predicted positives, a group takes no part in the gap."
        )
    if math.isnan(areas.precision_gap_area):
        notes.append("The gap is undefined: it needs two groups whose precision is defined.")
    return notes + grouping_notes(areas)


def grouping_notes(areas: CoverageAreas | GroupRisks) -> list[str]:
    notes = []
    if areas.unknown_rows:
        notes.append(
            f"Rows of unknown group: {areas.unknown_rows:,}. They count in no group's rates."
        )
    for names_alike in _alike(areas):
        notes.append(f"Counted as separate groups, though they differ only in case: {names_alike}.")
    return notes


def _alike(areas: CoverageAreas | GroupRisks) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for name in map(printable, areas.groups):
        spellings.setdefault(name.casefold(), []).append(name)
    return [", ".join(names) for names in spellings.values() if len(names) > 1]


def decisions_table(counts: DecisionCounts) -> Table:
    """Two lines for all rows and for each group: its positives, then its negatives."""
    table = numbers_table("Group", ["Label", "Flagged", "Cleared", "Deferred", "Deferred\nshare"])
    table.add_column("Of both\nlabels", justify="right", no_wrap=True)
    names = [EVERYONE, *(Text(printable(group)) for group in counts.groups)]
    tables = [counts.counts.tolist(), *counts.group_counts.tolist()]
    for name, (negatives, positives) in zip(names, tables, strict=True):
        both = [sum(pair) for pair in zip(negatives, positives, strict=True)]
        table.add_row(name, "positive", *_cells(positives), _deferred(both))
        table.add_row("", "negative", *_cells(negatives))
    return table


def _cells(counts: Sequence[float]) -> list[str]:
    return [*map(_amount, counts), _deferred(counts)]


def _amount(count: float) -> str:
    """Rows, or a sum of weights."""
    return f"{count:,.0f}" if count == int(count) or count >= 10**6 else f"{count:,.6g}"


def _deferred(counts: Sequence[float]) -> str:
    return share(counts[2] / sum(counts)) if sum(counts) else "no rows"
