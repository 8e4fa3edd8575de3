"""Several audits of the same rows under one verdict, with their tests corrected together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Group
from rich.text import Text

from fairsel_fast.common.display import Paragraph, notebook_html
from fairsel_fast.common.wording import counted, percent
from fairsel_fast.metrics import Harm
from fairsel_fast.metrics.result import json_value
from fairsel_fast.report.audit import verdict
from fairsel_fast.report.audit.audit import Audit
from fairsel_fast.report.audit.brief import brief_of
from fairsel_fast.report.audit.cut import (
    USUAL_RECALL,
    found,
    misses_most,
    needs_another_cut,
    shares_flagged,
)
from fairsel_fast.report.audit.findings import findings_of
from fairsel_fast.report.audit.gate import Gate
from fairsel_fast.report.audit.grid import Grid
from fairsel_fast.report.audit.page import group_title, isolated, write_template
from fairsel_fast.report.audit.phrases import Quote, names, quoted, short
from fairsel_fast.report.audit.subgroups import SubgroupTable
from fairsel_fast.report.audit.summary import Summary
from fairsel_fast.report.audit.terminal import bullets, in_full, overall_line
from fairsel_fast.report.audit.verdict import (
    BEYOND_CHANCE,
    CAUTION,
    OBSERVED,
    WITHIN_CHANCE,
    Finding,
)
from fairsel_fast.report.tables import numbers_table

MOST_HARMS, MOST_LISTED, MOST_ROWS = 3, 3, 30
# What the verdict says of the audits that have a finding on each of these topics.
_GATHERED = {
    ("score", CAUTION): "The score seems reversed or misnamed in",
    ("weights", CAUTION): "The weights look like counts of rows, which go in --count, in",
    ("falling", BEYOND_CHANCE): "Abstention backfires for some group in",
    ("trailing", BEYOND_CHANCE): "Some group's precision trails in",
    ("gap", BEYOND_CHANCE): "The precision gap exceeds chance in",
    ("ranking", CAUTION): "The model hardly tells positives from negatives in",
    ("harm", CAUTION): "Harm cannot be tested in",
    ("untestable", CAUTION): "Some rate cannot be tested for some group in",
    ("small_groups", CAUTION): "Small groups are set aside in",
    ("clusters", CAUTION): "There are too few clusters for more than rough tests in",
}


class Part(NamedTuple):
    """Which audit: each is None if all the audits share it."""

    label: str | None
    attribute: str | None

    def __str__(self) -> str:
        return " by ".join(short(name) for name in self if name is not None) or "all rows"


@dataclass(frozen=True, eq=False)
class JointHarm(Harm):
    label: str | None
    attribute: str | None


def joint_harms(harms: Mapping[Part, Sequence[Harm]]) -> list[JointHarm]:
    """The largest first."""
    joint = (JointHarm(**vars(x), **part._asdict()) for part, own in harms.items() for x in own)
    return sorted(joint, key=lambda harm: -abs(harm.difference))


@dataclass(frozen=True, eq=False, repr=False)
class JointSummary:
    name: str
    level: float  # The chance that the intervals of all the audits hold at once.
    parts: dict[Part, Summary]

    @classmethod
    def of(
        cls,
        audits: Mapping[Part, Audit],
        *,
        name: str = "this model",
        level: float = 0.95,
        resamples: int | None = None,
        permutations: int | None = None,
        **options: Any,
    ) -> "JointSummary":
        """The harms need no resamples or shuffles, so by default none is drawn."""
        options |= {"resamples": resamples or 0, "permutations": permutations or 0, "level": level}
        parts = {
            part: audit.summary(name=str(part), audits=len(audits), **options)
            for part, audit in audits.items()
        }
        return cls(name, level, parts)

    def __repr__(self) -> str:
        return "\n".join([self.title, *map(str, self.findings)])

    def _repr_html_(self) -> str:
        return notebook_html([Paragraph("", self.title), *(x.paragraph for x in self.findings)])

    def __rich__(self) -> Group:
        titles, rows = self._overview()
        table = numbers_table("", [])
        for title in titles:
            table.add_column(Text(title), overflow="fold")
        for name, cells in rows[:MOST_ROWS]:
            table.add_row(Text(name), *(Text(text) for _, text in cells))
        table.columns[0].width = min(max(cell_len(name) for name, _ in rows), 30)
        more = [f"--json and --report have all {len(rows):,} rows."] * (len(rows) > MOST_ROWS)
        findings = bullets([in_full(each) for each in self.findings])
        return Group(Text(self.title, style="bold"), findings, Text(self._caption), table, *more)

    @cached_property
    def harms(self) -> list[JointHarm]:
        return joint_harms({part: summary.harms for part, summary in self.parts.items()})

    @cached_property
    def findings(self) -> list[Finding]:
        """The verdict on all the audits. Each of `parts` has its own findings."""
        return list(self._findings(quoted))

    @property
    def title(self) -> str:
        harmed = sum(bool(summary.harms) for summary in self.parts.values())
        subject = f"{harmed:,} {'finds' if harmed == 1 else 'find'}" if harmed else "None finds"
        return f"{short(self.name)}: {self._scope}. {subject} harm beyond chance."

    def gate(
        self,
        fail_above: float | None = None,
        *,
        fail_on: Mapping[str, float] | None = None,
        min_ratio: Mapping[str, float] | None = None,
    ) -> Gate:
        """As :meth:`Summary.gate`. It fails if that of any audit does."""
        gates = {
            part: x.gate(fail_above, fail_on=fail_on, min_ratio=min_ratio)
            for part, x in self.parts.items()
        }
        failed = {part: gate for part, gate in gates.items() if not gate}
        first = next(iter((failed or gates).values()))
        if failed:
            reasons = [f"in {x}, {'; '.join(gate.reasons)}" for x, gate in failed.items()]
            rest = list(failed)[MOST_LISTED:]
            more = [f"it also fails in {names(rest, str)}"] if rest else []
            return replace(first, reasons=reasons[:MOST_LISTED] + more)
        shared = [x for x in first.reasons if all(x in gate.reasons for gate in gates.values())]
        own = [f"in {part}, {x}" for part in gates for x in gates[part].reasons if x not in shared]
        more = [f"and {len(own) - MOST_LISTED:,} more such remarks"] * (len(own) > MOST_LISTED)
        start = f"each of {counted(len(gates), 'audit')} passes"
        return replace(first, reasons=[start, *shared, *own[:MOST_LISTED], *more])

    def table(self) -> SubgroupTable:
        """Every audit's table, after the `label` and `attribute` that tell the audits apart."""
        rows = []
        for part, summary in self.parts.items():
            named = {key: name for key, name in part._asdict().items() if name is not None}
            rows += [named | row for row in summary.table().rows]
        return SubgroupTable(rows, self.level)

    def write_html(self, path: str | Path, *, gate: Gate | None = None) -> None:
        """One self-contained page: the verdict, and each audit's findings and picture of harms."""
        parts = [
            {
                "summary": summary,
                "last_line": overall_line(summary),
                "findings": findings_of(summary, isolated),
                "grid": Grid(summary, isolated) if summary.areas.groups else None,
                "names": list(map(group_title, summary.areas.groups)),
            }
            for summary in self.parts.values()
        ]
        findings = list(self._findings(isolated))
        brief = brief_of(list(self.parts.values()), findings, isolated, is_joint=True)
        content = {"summary": self, "scope": self._scope, "findings": findings, "brief": brief}
        titles, rows = self._overview()
        overview = {"caption": self._caption, "attributes": titles, "rows": rows}
        write_template("joint.html", Path(path), **content, **overview, audits=parts, gate=gate)

    def to_dict(self) -> dict[str, Any]:
        """The harms and findings of all, and under `audits` the JSON of each."""
        audits = [part._asdict() | summary.to_dict() for part, summary in self.parts.items()]
        shared = json_value({"harms": self.harms, "findings": self.findings})
        return {"level": self.level, **shared, "audits": audits}

    @property
    def _axes(self) -> tuple[list[str], list[str]]:
        labels, attributes = (dict.fromkeys(axis) for axis in zip(*self.parts, strict=True))
        return [short(x or "") for x in labels], [short(x or "") for x in attributes]

    @property
    def _scope(self) -> str:
        labels, attributes = self._axes
        axes = (labels, "label"), (attributes, "attribute")
        sizes = " by ".join(counted(len(axis), noun) for axis, noun in axes if len(axis) > 1)
        rows = {summary.areas.rows for summary in self.parts.values()}
        of = f"{'up to ' * (len(rows) > 1)}{counted(max(rows), 'row')}"
        return f"{counted(len(self.parts), 'audit')}{sizes and f' ({sizes})'} of {of}"

    @property
    def _caption(self) -> str:
        has_groups = any(summary.has_groups for summary in self.parts.values())
        return "Rates in which some group is harmed:" if has_groups else "Overall results:"

    def _overview(self) -> tuple[list[str], list[tuple[str, list[tuple[int, str]]]]]:
        """The columns' titles, and the rows. A cell is an audit's number, and its harms."""
        labels, attributes = self._axes
        is_grid = len(labels) > 1 and len(attributes) > 1
        rows: dict[str, list[tuple[int, str]]] = {}
        for number, (part, summary) in enumerate(self.parts.items()):
            harmed = {harm.figure for harm in summary.harms}
            text = " ".join(rate for rate in summary.disparities.names if rate in harmed)
            none = "-" if summary.disparities.testable.any() else "untested"
            text = text or (none if summary.has_groups else overall_line(summary))
            rows.setdefault(str(part.label if is_grid else part), []).append((number, text))
        return attributes if is_grid else [""], [(short(name), x) for name, x in rows.items()]

    def _findings(self, quote: Quote) -> Iterator[Finding]:
        gathered = list(self._gathered())
        yield from (each for each in gathered if each.topic in ("score", "weights"))
        yield from self._cuts(quote)
        harms = [
            (x, part) for part, own in self.parts.items() for x in own.disparities.distinct_harms()
        ]
        harms.sort(key=lambda pair: pair[0].order)
        leading: dict[Part, Harm] = {}
        for harm, part in harms:
            leading.setdefault(part, harm)
        for part, harm in list(leading.items())[:MOST_HARMS]:
            finding = verdict.harm_finding(self.parts[part], harm, quote)
            yield replace(finding, headline=f"{part}, {finding.headline}")
        together = f"The intervals hold together at {percent(self.level)} over all the audits."
        if (rest := len(harms) - min(len(leading), MOST_HARMS)) > 0:
            yield Finding("harm", BEYOND_CHANCE, f"{counted(rest, 'more harm')}.", together)
        elif not harms and any(x.disparities.testable.any() for x in self.parts.values()):
            detail = f"That is no proof of fairness. {together}"
            yield Finding("harm", WITHIN_CHANCE, "No harm was found beyond chance.", detail)
        yield from (each for each in gathered if each.topic not in ("score", "weights"))

    def _cuts(self, quote: Quote) -> Iterator[Finding]:
        """Audits of one label share a cut, so each label is named once."""
        chosen, missing = {}, {}
        for part, own in self.parts.items():
            label = "" if part.label is None else f" for {quote(part.label)}"
            if (at := own.inputs.at_recall) is not None:
                chosen[f"{at.cut}{label}"] = at.recall
            elif misses_most(own):
                missing[f"{found(own, quote)}{label}"] = shares_flagged(own)[0]
        if chosen:
            recall, cuts = percent(max(chosen.values())), names([*chosen], str, len(chosen))
            detail = "New rows may fall short of that recall."
            yield Finding("cut", OBSERVED, f"The cut for {recall} recall is {cuts}.", detail)
        if missing:
            fewest = names(sorted(missing, key=missing.__getitem__)[:MOST_LISTED], str)
            of = f" of {len(missing):,} labels" * (len(missing) > 1)
            headline = f"The model misses most positives{of}: it finds {fewest}."
            detail = "So its accuracy says little."
            if any(map(needs_another_cut, self.parts.values())):
                detail += f" --at-recall {USUAL_RECALL} audits each label at a cut that finds more."
            yield Finding("cut", CAUTION, headline, detail)

    def _gathered(self) -> Iterator[Finding]:
        said = {part: {(x.topic, x.kind) for x in own.findings} for part, own in self.parts.items()}
        for (topic, kind), start in _GATHERED.items():
            if parts := [part for part in said if (topic, kind) in said[part]]:
                headline = f"{start} {counted(len(parts), 'audit')}."
                detail = "" if len(parts) == len(said) else f"See {names(parts, str, MOST_LISTED)}."
                yield Finding(topic, kind, headline, detail)


def shuffles_to_gate(audits: int, level: float) -> int:
    """Enough for a p-value to reach the level, once that is corrected for all the audits."""
    return max(1000, math.ceil(2 * audits / (1 - level)))
