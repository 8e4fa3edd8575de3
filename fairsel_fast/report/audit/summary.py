"""An audit's figures, with their findings, gate and page."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fairsel_fast.metrics import Audit
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.summary import AuditFigures, measure
from fairsel_fast.report.audit.findings import findings_of
from fairsel_fast.report.audit.gate import Gate, gate_of
from fairsel_fast.report.audit.page import write_page
from fairsel_fast.report.audit.verdict import Finding


@dataclass(frozen=True, eq=False, repr=False)
class AuditSummary(AuditFigures):
    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))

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


def summarize(
    audit: Audit,
    *,
    against: Audit | None = None,
    at_coverage: float = 0.8,
    at_risk: float = 0.05,
    convention: str = "fairsel",
    resamples: int | None = None,
    permutations: int | None = None,
    level: float = 0.95,
    seed: int = 0,
    name: str = "this model",
    against_name: str = "the other model",
) -> AuditSummary:
    """Measures what `fairsel audit` shows. The keywords are its flags.

    Args:
        against: another model on the same rows, compared on shared resamples.
        at_coverage: where deferrals are counted and each group's figures are read.
        at_risk: the error rate for which the most coverage is found.
        convention: for AURC and AUGRC, as in :meth:`Audit.risk_areas`.
        resamples, permutations: 1,000 each by default, or 200 past 250,000 rows. 0 skips them.
        level: of the intervals. The tests are at 1 - level.
        name, against_name: what the findings and the page call the models.
    """
    figures = measure(
        audit,
        against=against,
        at_coverage=at_coverage,
        at_risk=at_risk,
        convention=convention,
        resamples=resamples,
        permutations=permutations,
        level=level,
        seed=seed,
        name=name,
        against_name=against_name,
    )
    return _worded(figures)


def _worded(figures: AuditFigures) -> AuditSummary:
    parts = {field.name: getattr(figures, field.name) for field in fields(figures)}
    if (rival := figures.rival) is not None:
        parts["rival"] = replace(rival, summary=_worded(rival.summary))
    return AuditSummary(**parts)
