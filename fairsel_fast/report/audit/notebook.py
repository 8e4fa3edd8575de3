"""Findings as a notebook shows them: no style sheet, and users' text stays text."""

from collections.abc import Sequence
from html import escape

from fairsel_fast.report.audit.verdict import Finding


def findings_html(title: str, findings: Sequence[Finding], last_line: str = "") -> str:
    items = "".join(
        f"<li><b>{escape(each.headline)}</b> {escape(each.detail)} <i>({each.kind})</i></li>"
        for each in findings
    )
    # Without these classes a notebook would typeset a name such as "$10k to $20k" as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>'
        f"<ul>{items}</ul><p>{escape(last_line)}</p></div>"
    )
