"""An audit as one HTML page, with no script and nothing to fetch."""

from pathlib import Path
from typing import Any

from fairsel_fast.common.atomic import write_text
from fairsel_fast.common.wording import counted, percent, printable, share
from fairsel_fast.counts.rates import RATES
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.report.audit import phrases
from fairsel_fast.report.audit.brief import brief_of
from fairsel_fast.report.audit.charts import Charts
from fairsel_fast.report.audit.findings import findings_of
from fairsel_fast.report.audit.gate import Gate
from fairsel_fast.report.audit.grid import Grid
from fairsel_fast.report.audit.tables import (
    difference_columns,
    difference_rows,
    group_tables,
    interval_notes,
    notes_on_groups,
    overall_lines,
)
from fairsel_fast.report.audit.verdict import scope


def check_page_name(path: Path) -> None:
    """A page replaces the file of its name, so it must not be given a table's by mistake."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report is a web page; name a file that ends in .html, not {path}")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file for the report")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")


def write_page(
    summary: Measurements, path: Path, gate: Gate | None, sections: dict[str, Any]
) -> None:
    write_template("audit.html", path, **_content(summary), gate=gate, sections=sections)


def write_template(template: str, path: Path, **content: Any) -> None:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    check_page_name(path)
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = counted, percent, share, printable, phrases.amount, phrases.coverage, phrases.loss
    templates.globals["RATES"] = RATES
    templates.filters |= {word.__name__: word for word in words}
    write_text(path, templates.get_template(template).render(content))


def isolated(name: object) -> str:
    """So that a right-to-left name does not reorder the sentence around it."""
    return f"“\u2068{phrases.short(name)}\u2069”" if isinstance(name, str) else phrases.quoted(name)


def group_title(group: object) -> str:
    return printable(group) if isinstance(group, str) else f"Group {group}"


def _content(summary: Measurements) -> dict[str, Any]:
    against = summary.against
    findings = findings_of(summary, isolated)
    # The picture follows the last finding about harm.
    leading = max((at + 1 for at, each in enumerate(findings) if each.topic == "harm"), default=0)
    return {
        "noun": phrases.risk_noun(summary),
        "positive": phrases.class_title(summary, summary.inputs.positive_class, isolated),
        "interval_notes": interval_notes(summary),
        "tables": group_tables(summary),
        "summary": summary,
        "areas": summary.areas,
        "names": [group_title(group) for group in summary.areas.groups],
        "marked": set(summary.named_groups),
        "scope": scope(summary),
        "brief": brief_of([summary], findings, isolated, is_joint=False),
        "leading": findings[:leading],
        "following": findings[leading:],
        "grid": Grid(summary, isolated) if len(summary.areas.groups) else None,
        "notes": notes_on_groups(summary),
        "lines": overall_lines(summary),
        "difference_rows": against and difference_rows(summary, against),
        "difference_columns": against and difference_columns(summary, against),
        "charts": Charts(summary) if summary.areas.rows else None,
    }
