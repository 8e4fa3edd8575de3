"""Paragraphs and tables, as plain text and as a notebook's HTML. Users' text stays text in both.

Every result, rule, calibrator and summary shows itself through this module. It lies below
`report/` because `print(result)` must work for the results of the lower layers too.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from io import StringIO
from typing import Any, NamedTuple

LINE_WIDTH, COLUMN_GAP = 100, 2

# Without the two classes, a notebook would typeset a name such as "$10k to $20k" as a formula.
_NOTEBOOK = """<div class="tex2jax_ignore mathjax_ignore">
{%- for block in blocks %}
{%- if block.rows is defined %}
<table><thead><tr>{% for title in block.titles %}<th>{{ title }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in block.rows %}
<tr>{% for cell in row %}<td dir="auto">{{ cell }}</td>{% endfor %}</tr>
{%- endfor %}</tbody></table>
{%- if block.note %}<p>{{ block.note }}</p>{% endif %}
{%- else %}
<p>{% if block.lead %}<b>{{ block.lead }}</b> {% endif %}{{ block.text }}</p>
{%- endif %}
{%- endfor %}</div>"""


class Paragraph(NamedTuple):
    text: str
    lead: str = ""  # It comes before the text, in bold.


class TextTable(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    labels: int = 1  # This many of the first columns name the rows.

    def __str__(self) -> str:
        """Columns that do not fit on a line go on below, beside the rows' names again."""
        from rich.cells import cell_len  # Rich is slow to load, and most programs never print.

        columns = zip(self.titles, *self.rows, strict=True)
        widths = [max(map(cell_len, column)) + COLUMN_GAP for column in columns]
        parts = [list(range(self.labels))]
        for column in range(self.labels, len(widths)):
            width = sum(widths[at] for at in [*parts[-1], column]) - COLUMN_GAP
            if len(parts[-1]) > self.labels and width > LINE_WIDTH:
                parts.append(list(range(self.labels)))
            parts[-1].append(column)
        text = "\n\n".join(self._aligned(part, sum(widths)) for part in parts)
        return f"{text}\n{self.note}".rstrip()

    def _aligned(self, columns: list[int], width: int) -> str:
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        sides = (Column(justify="left" if at < self.labels else "right") for at in columns)
        table = Table.grid(*sides, padding=(0, COLUMN_GAP))
        for row in self.titles, *self.rows:
            table.add_row(*(Text(row[at]) for at in columns))
        text = StringIO()
        Console(file=text, width=width + 1, color_system=None, force_jupyter=False).print(table)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def notebook_html(blocks: Iterable[Paragraph | TextTable]) -> str:
    return str(_template().render(blocks=blocks))


@cache
def _template() -> Any:
    from jinja2 import Template

    return Template(_NOTEBOOK, autoescape=True)
