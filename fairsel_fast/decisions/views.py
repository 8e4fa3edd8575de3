"""What a notebook shows of a rule, and the table that a rule and a calibrator share."""

import math
from collections.abc import Sequence

from fairsel_fast.common.display import Paragraph, TextTable, notebook_html
from fairsel_fast.common.wording import percent, printable, share
from fairsel_fast.decisions.certificate import Certificate
from fairsel_fast.decisions.decided import Decided

MOST_ROWS = 30


def rule_view(
    rule: str, certificate: Certificate | None, decided: Decided | None, decisions: Sequence[str]
) -> str:
    parts: list[Paragraph | TextTable] = [Paragraph(f"{rule[0].upper()}{rule[1:]}.")]
    if certificate is not None:
        rows = [
            (x.group, limit.risk, percent(limit.max_risk), share(x.rate, limit.max_risk), x.status)
            for limit in certificate.limits
            for x in limit.tests
        ]
        rows.sort(key=lambda row: row[-1] != "blocks")
        parts += map(Paragraph, certificate.explain())
        parts.append(table(["Group", "Risk", "Limit", "Rate", "Result"], rows))
    if decided is not None:
        own = zip(decided.groups, decided.group_counts, strict=True)
        shares = [(x, *(share(n / (sum(row) or math.nan)) for n in row)) for x, row in own]
        parts.append(table(["Group", *map(str.capitalize, decisions)], shares))
    return notebook_html(parts)


def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> TextTable:
    left = len(rows) - MOST_ROWS
    shown = [list(map(printable, row)) for row in rows[:MOST_ROWS]]
    return TextTable(titles, shown, f"{left:,} more rows are in to_dict()." if left > 0 else "")
