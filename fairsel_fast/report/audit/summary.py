"""An audit's figures, with their findings, gate and page."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairsel_fast.metrics import Audit
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.summary import AuditFigures, Figures, TaskFigures, measure
from fairsel_fast.report.audit.findings import findings_of
from fairsel_fast.report.audit.gate import Gate, gate_of
from fairsel_fast.report.audit.notebook import findings_html
from fairsel_fast.report.audit.page import write_page
from fairsel_fast.report.audit.terminal import overall_line, title_of
from fairsel_fast.report.audit.verdict import Finding

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Figures):
    def __repr__(self) -> str:
        plain = [] if self.audit.has_groups and self.audit.has_classes else [overall_line(self)]
        return "\n".join([*map(str, self.findings), *plain])

    def _repr_html_(self) -> str:
        return findings_html(title_of(self), self.findings, overall_line(self))

    def plot(self, figure: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """As :meth:`Audit.plot`."""
        return self.audit.plot(figure, ax=ax)

    @cached_property
    def findings(self) -> list[Finding]:
        """What the figures say, in plain words, with the harms first."""
        return findings_of(self)

    def gate(
        self, fail_above: float | None = None, *, fail_on: Mapping[str, float] | None = None
    ) -> Gate:
        """Whether a pipeline may go on.

        Args:
            fail_above: fails if the precision gap, or one group's precision, is worse than chance
                explains by more than this.
            fail_on: limits by figure, such as {"fpr": 0.05}. Fails if some group's figure exceeds
                the other rows' by more than its limit, beyond chance.
        """
        return gate_of(self, fail_above, fail_on or {})

    def write_html(self, path: str | Path, *, gate: Gate | None = None) -> None:
        """One self-contained page. An earlier one is replaced only once this one is whole."""
        write_page(self, Path(path), gate)

    def to_dict(self) -> dict[str, Any]:
        """The keys of the areas, an object for each further part, and the findings."""
        return super().to_dict() | {"findings": json_value(self.findings)}


@dataclass(frozen=True, eq=False, repr=False)
class AuditSummary(AuditFigures, Summary):
    """Of a classifier."""


@dataclass(frozen=True, eq=False, repr=False)
class TaskSummary(TaskFigures, Summary):
    """Of a task with no classes."""


def summarize(audit: Audit, **options: Any) -> AuditSummary | TaskSummary:
    """What `fairsel audit` shows. The keywords are its flags, as :func:`measure` lists them."""
    return _worded(measure(audit, **options))


def _worded(figures: Figures) -> AuditSummary | TaskSummary:
    parts = {field.name: getattr(figures, field.name) for field in fields(figures)}
    if (rival := figures.rival) is not None:
        parts["rival"] = replace(rival, summary=_worded(rival.summary))
    return AuditSummary(**parts) if isinstance(figures, AuditFigures) else TaskSummary(**parts)
