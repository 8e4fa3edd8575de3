"""The HTML by which a notebook shows a rule or a calibrator. Every piece of text is escaped."""

import math
from collections.abc import Iterable, Sequence
from html import escape

from fairsel_fast.common.wording import percent, printable, share
from fairsel_fast.decisions.certificate import Certificate
from fairsel_fast.decisions.decided import Decided

MOST_ROWS = 30


def rule_view(
    rule: str, certificate: Certificate | None, decided: Decided | None, decisions: Sequence[str]
) -> str:
    parts = [paragraphs([f"{rule[0].upper()}{rule[1:]}."])]
    if certificate is not None:
        rows = [
            (x.group, limit.risk, percent(limit.max_risk), share(x.rate, limit.max_risk), x.status)
            for limit in certificate.limits
            for x in limit.tests
        ]
        rows.sort(key=lambda row: row[-1] != "blocks")
        parts.append(paragraphs(certificate.explain()))
        parts.append(table(["Group", "Risk", "Limit", "Rate", "Result"], rows))
    if decided is not None:
        own = zip(decided.groups, decided.group_counts, strict=True)
        shares = [(x, *(share(n / (sum(row) or math.nan)) for n in row)) for x, row in own]
        parts.append(table(["Group", *map(str.capitalize, decisions)], shares))
    return view(*parts)


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        inner = "".join(f"<{tag}><bdi>{escape(printable(x))}</bdi></{tag}>" for x in cells)
        return f"<tr>{inner}</tr>"

    body = "".join(line("td", row) for row in rows[:MOST_ROWS])
    left = len(rows) - MOST_ROWS
    more = paragraphs([f"{left:,} more rows are in to_dict()."] if left > 0 else [])
    return f"<table><thead>{line('th', titles)}</thead><tbody>{body}</tbody></table>{more}"


def view(*parts: str) -> str:
    """The classes keep a notebook from reading a group such as "$5 to $10" as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
