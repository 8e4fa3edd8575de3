"""The terminal table of flagged, cleared and deferred rows."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import printable, share
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.report.tables import figures_table

EVERYONE = Text("All rows", style="bold")


def decisions_table(counts: DecisionCounts) -> Table:
    """Two lines for all rows and for each group: its positives, then its negatives."""
    table = figures_table("Group", ["Label", "Flagged", "Cleared", "Deferred", "Deferred\nshare"])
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
