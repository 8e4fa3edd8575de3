"""An audit's measurements, with their findings, gate, page and JSON."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairsel_fast.common.display import Paragraph, TextTable, notebook_html
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.inputs.columns import Column
from fairsel_fast.inputs.groups import NamedGroups
from fairsel_fast.metrics.curves import PLOTTED, curves_of
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.metrics.group_risks import PLOTTED_RISKS, GroupRisks, risk_curves
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.plots import plot_against_coverage
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.slices import Slice
from fairsel_fast.metrics.subgroups import is_of_one_class
from fairsel_fast.metrics.uncertainty.declines import can_test_declines
from fairsel_fast.metrics.uncertainty.harms import disparities
from fairsel_fast.metrics.uncertainty.strata import Within
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.report.audit.findings import findings_of
from fairsel_fast.report.audit.gate import Gate, gate_of
from fairsel_fast.report.audit.page import write_page
from fairsel_fast.report.audit.phrases import short
from fairsel_fast.report.audit.shown import Mistakes, mistake_blocks, mistakes_of
from fairsel_fast.report.audit.slices import slice_blocks
from fairsel_fast.report.audit.subgroups import SubgroupTable
from fairsel_fast.report.audit.terminal import overall_line, title_of
from fairsel_fast.report.audit.verdict import Finding
from fairsel_fast.report.audit.within import harms_within, within_blocks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary(Measurements):
    """What `fairsel audit` shows, for any kind of task. :meth:`Audit.summary` makes one."""

    mistakes: list[Mistakes] | None = None
    within: list[Within] | None = None
    within_name: str = ""
    slices: list[Slice] | None = None

    def __repr__(self) -> str:
        plain = [] if self.has_groups and self.has_classes else [overall_line(self)]
        return "\n".join([*map(str, self.findings), *plain, *self.section_texts()])

    def _repr_html_(self) -> str:
        title, last_line = Paragraph("", title_of(self)), Paragraph(overall_line(self))
        blocks: list[Paragraph | TextTable] = [title, *(x.paragraph for x in self.findings)]
        blocks.append(last_line)
        for heading, own in self.sections().items():
            blocks += [Paragraph("", heading), *own]
        return notebook_html(blocks)

    def with_mistakes(
        self,
        column: Column | NamedGroups,
        most: int = 3,
        *,
        locate: Callable[[int], str] = "index {}".format,
    ) -> Summary:
        """The same summary, which also shows this column for the surest mistakes behind each harm.

        `locate` turns a row's index into the words that say where it is.
        """
        most = whole_number("most", most, 1, MAX_ROWS)
        return replace(self, mistakes=mistakes_of(self, column, most, locate, self.slices or ()))

    def with_strata(self, column: Column | NamedGroups, name: str | None = None) -> Summary:
        """The same summary, with each harm compared again among rows alike in this column.

        The results are in `within`. Numbers of over 20 values are cut into bands. Gates still
        judge the harms over all rows.
        """
        name = str(name or getattr(column, "name", None) or "the column")
        return replace(self, within=harms_within(self, column), within_name=name)

    def with_slices(self, slices: list[Slice]) -> Summary:
        """The same summary with what :meth:`Audit.slices` found. Call it before `with_mistakes`."""
        return replace(self, slices=slices)

    def sections(self) -> dict[str, list[Paragraph | TextTable]]:
        """The parts that were asked for beyond the findings, by their headings."""
        found = {}
        if self.within is not None:
            found[f"Within {short(self.within_name)}"] = list(within_blocks(self, self.within))
        if self.slices is not None:
            found["Slices that fare worse"] = list(slice_blocks(self, self.slices))
        if self.mistakes is not None:
            found["The rows behind each harm"] = list(mistake_blocks(self, self.mistakes))
        return found

    def section_texts(self) -> list[str]:
        """The same parts as plain text."""
        return [
            "\n".join(
                [
                    f"\n{heading}",
                    *(f"\n{x.text}" if isinstance(x, Paragraph) else str(x) for x in own),
                ]
            )
            for heading, own in self.sections().items()
        ]

    def plot(self, figure: str | None = None, *, ax: Axes | None = None) -> Axes:
        """As :meth:`Audit.plot`."""
        return plot_groups(self.inputs, self.min_count, figure, ax)

    @cached_property
    def findings(self) -> list[Finding]:
        """What the measurements say, in plain words, with the harms first."""
        return findings_of(self)

    def gate(
        self,
        fail_above: float | None = None,
        *,
        fail_on: Mapping[str, float] | None = None,
        min_ratio: Mapping[str, float] | None = None,
    ) -> Gate:
        """Whether a pipeline may go on.

        Args:
            fail_above: fails if the precision gap, or one group's precision, is worse than chance
                explains by more than this.
            fail_on: limits by rate, such as {"fpr": 0.05}. Fails if some group's rate exceeds
                the other rows' by more than its limit, beyond chance.
            min_ratio: {"selection": X} fails if some group's share flagged is under X times
                the highest group's, beyond chance.
        """
        return gate_of(self, fail_above, fail_on or {}, min_ratio or {})

    def table(self) -> SubgroupTable:
        """As :meth:`Audit.table`, at this summary's coverage or under its rule."""
        return SubgroupTable.of(self.inputs, self.asked_coverage, self.level)

    def write_html(self, path: str | Path, *, gate: Gate | None = None) -> None:
        """One self-contained page. An earlier one is replaced only once this one is whole."""
        write_page(self, Path(path), gate, self.sections())

    def to_dict(self) -> dict[str, Any]:
        """The keys of the areas, an object for each further part, and the findings."""
        compared, against = self.disparities, None
        if self.against is not None:
            other, difference = self.against
            assert isinstance(other, Summary)
            shared = "differences", "intervals", "undefined_resamples"
            against = {name: getattr(difference, name) for name in shared}
            against |= {"name": other.name, "other": other.to_dict()}
        parts: dict[str, Any] = {
            "seed": self.seed,
            "clusters": self.num_clusters,
            "small_groups": self.small_groups,
            "harms": self.harms,
            "untestable": [
                {"group": compared.groups[group], **compared.rates[rate]._asdict()}
                for rate, group in (~compared.testable).nonzero().tolist()
            ],
            "disparities": compared,
            "falling_groups": self.falling_groups if can_test_declines(self.inputs) else None,
            "falls": self.declines,
            "risk_areas": self.risk,
            "at_risk": {"risk": self.at_risk, "coverage": self.coverage_at_risk},
            "against": against,
            "findings": self.findings,
        }
        if self.slices is not None:
            parts["slices"] = [each.to_dict() for each in self.slices]
        if self.mistakes is not None:
            parts["mistakes"] = [each.to_dict() for each in self.mistakes]
        if self.within is not None:
            parts["within"] = {"column": self.within_name, "harms": self.within}
        parts |= {} if self.area_error is None else {"area_error": self.area_error}
        return {**self.areas.to_dict(), **json_value(self._task_parts() | parts)}

    def _task_parts(self) -> dict[str, Any]:
        """The keys that depend on the kind of task. With no classes, none is about precision."""
        areas, point = self.areas, self.point.to_dict()
        if isinstance(areas, GroupRisks):
            keys = "threshold", "coverage", "risk", "groups", "group_risk", "group_coverage"
            accuracies = {
                "accuracy": 1 - areas.risk,
                "accuracy_area": 1 - areas.aurc,
                "group_accuracy": 1 - areas.group_risk,
                "group_accuracy_area": 1 - areas.group_aurc,
            }
            at_coverage = {key: point[key] for key in keys}
            return {"at_coverage": at_coverage} | ({} if self.has_losses else accuracies)
        full_decisions = DecisionCounts.of(self.counts.full)
        return {
            "positive_class": self.inputs.positive_class,
            "class_names": self.inputs.class_names,
            "at_recall": self.inputs.at_recall and self.inputs.at_recall._asdict(),
            "steady_gap": self.steady_gap.to_dict() | {"gap_is_fragile": self.gap_is_fragile},
            "hurt_groups": self.hurt_groups if areas.permutations else None,
            "own_coverage": self.own_coverage,
            "bias_aucs": self.bias_aucs,
            "selection_ratios": self.selection_ratios.rows
            if is_of_one_class(self.inputs)
            else None,
            "full_coverage": self.full.to_dict() | {"decisions": full_decisions},
            "at_coverage": point | {"decisions": self.decisions},
        }


def plot_groups(inputs: Inputs, min_count: int, figure: str | None, ax: Axes | None) -> Axes:
    """Draws what `Audit.plot` describes."""
    choices = (*PLOTTED, "risk") if inputs.ranking.kind.has_classes else PLOTTED_RISKS
    figure = figure or choices[0]
    is_of_risk = figure == "risk" or not inputs.ranking.kind.has_classes
    curves = (
        risk_curves(inputs, 100, 0.95) if is_of_risk else curves_of(inputs, 100, min_count, 0.95)
    )
    harmed = [harm.group for harm in disparities(inputs, 0.8, 0.95, None).harms()]
    return plot_against_coverage(curves, figure, choices, ax, harmed)
