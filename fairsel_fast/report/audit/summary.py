"""An audit's figures, with its findings, gate and page."""

from functools import cached_property
from pathlib import Path
from typing import Any

from fairsel_fast.metrics import Audit
from fairsel_fast.metrics.result import plain
from fairsel_fast.metrics.summary import AuditFigures, Rival, default_draws, measure
from fairsel_fast.report.audit.findings import Finding, findings_of
from fairsel_fast.report.audit.gate import Gate, gate_of

__all__ = ["AuditSummary", "Rival", "default_draws", "summarize"]


class AuditSummary(AuditFigures):
    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))

    @cached_property
    def findings(self) -> list[Finding]:
        """What the figures say, in plain words, with the gravest first."""
        return findings_of(self)

    def gate(self, fail_above: float) -> Gate:
        """Fails if the gap exceeds chance by more than this, or if it could be hiding a group."""
        return gate_of(self, fail_above)

    def write_html(self, path: str | Path, *, gate: Gate | None = None) -> None:
        """One self-contained page. An earlier one is replaced only once this one is whole."""
        from fairsel_fast.report.audit.page import write_page

        write_page(self, Path(path), gate)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"findings": plain(self.findings)}


def summarize(audit: Audit, **options: Any) -> AuditSummary:
    return AuditSummary(**vars(measure(audit, **options)))
