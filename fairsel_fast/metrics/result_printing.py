"""Any result as text for a terminal, and as HTML for a notebook. Users' text stays text in both."""

import math
from html import escape
from typing import Any, NamedTuple

import numpy as np

from fairsel_fast.common.wording import first_few, printable
from fairsel_fast.metrics.result_tables import Tables

MAX_GROUPS, MAX_POINTS, MAX_LISTED = 30, 10, 10
LINE_WIDTH = 100


class Printed(NamedTuple):
    columns: list[list[str]]  # Each starts with its heading. The first one names the rows.
    note: str = ""


def as_text(result: Any) -> str:
    blocks = [f"{_text_table(table.columns)}\n{table.note}".rstrip() for table in _printed(result)]
    return "\n\n".join(blocks)


def as_html(result: Any) -> str:
    parts = []
    for columns, note in _printed(result):
        head, *rows = zip(*columns, strict=True)
        body = "".join(_html_row("td", row) for row in rows)
        parts.append(f"<table><thead>{_html_row('th', head)}</thead><tbody>{body}</tbody></table>")
        parts.append(note and f"<p>{note}</p>")
    # Without these classes a notebook would typeset a name such as "$10k to $20k" as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _printed(result: Any) -> list[Printed]:
    tables = Tables(result)
    overall = _cells({name: [value] for name, value in tables.columns.get("overall", {}).items()})
    printed = [Printed([[tables.title, *(c[0] for c in overall)], ["", *(c[1] for c in overall)]])]
    for by in "group", "point":
        if not (columns := tables.columns.get(by)):
            continue
        size = len(next(iter(columns.values())))
        if by == "group":
            shown = np.arange(min(size, MAX_GROUPS))
            names = [tables.groups[at] for at in shown]
        else:
            steps = min(size, MAX_POINTS)
            shown = np.arange(1, steps + 1) * size // max(steps, 1) - 1
            names = shown.tolist()
        cells = _cells({name: values[shown].tolist() for name, values in columns.items()})
        note = f'{len(shown)} of {size:,} {by}s; to_frame("{by}") has them all.'
        first = [by, *map(printable, names)]
        printed.append(Printed([first, *cells], note if len(shown) < size else ""))
    if "group_point" in tables.columns:
        note = f'{printed[-1].note} to_frame("group_point") has the points of each group.'
        printed[-1] = printed[-1]._replace(note=note.lstrip())
    return printed


def _cells(columns: dict[str, list[Any]]) -> list[list[str]]:
    """An interval goes beside its figure, and what would only say "none" is left out."""
    cells = {
        name: list(map(_cell, values))
        for name, values in columns.items()
        if "undefined_" not in name or any(values)
    }
    for figure in [name.removesuffix("_low") for name in cells if name.endswith("_low")]:
        if f"{figure}_high" in cells:
            lows, highs = cells.pop(f"{figure}_low"), cells.pop(f"{figure}_high")
            ends = zip(cells.get(figure, [""] * len(lows)), lows, highs, strict=True)
            cells[figure] = [f"{value} [{low}, {high}]".lstrip() for value, low, high in ends]
    return [[name, *values] for name, values in cells.items()]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return first_few(value, MAX_LISTED)
    if isinstance(value, float):
        if math.isnan(value):
            return "undefined"
        return f"{value:,.4f}" if value == 0 or 1e-4 <= abs(value) < 1e12 else f"{value:.1e}"
    return f"{value:,}" if type(value) is int else printable(value)


def _text_table(columns: list[list[str]]) -> str:
    """Columns that do not fit go on below, beside the rows' names again."""
    from rich.cells import cell_len  # Wide characters take two cells.

    def padding(column: list[str]) -> list[tuple[str, str]]:
        width = max(map(cell_len, column))
        return [(cell, " " * (width - cell_len(cell))) for cell in column]

    names = [cell + space for cell, space in padding(columns[0])]
    blocks = [names]
    for column in columns[1:]:
        cells = [f"  {space}{cell}" for cell, space in padding(column)]
        if blocks[-1] is not names and cell_len(blocks[-1][0] + cells[0]) > LINE_WIDTH:
            blocks.append(names)
        blocks[-1] = [line + cell for line, cell in zip(blocks[-1], cells, strict=True)]
    return "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks)


def _html_row(tag: str, cells: tuple[str, ...]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
