"""A few of the rows behind each harm, which appear only for those who ask."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fairsel_fast.common.display import Paragraph, TextTable
from fairsel_fast.common.wording import counted, shortened
from fairsel_fast.inputs.columns import Column, as_vector, is_missing
from fairsel_fast.inputs.groups import NamedGroups
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.mistakes import rows_of_group, surest_mistakes
from fairsel_fast.metrics.slices import Slice
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.findings import MOST_HARMS
from fairsel_fast.report.audit.phrases import at_coverage, is_loss, quoted, sentence
from fairsel_fast.report.audit.verdict import event

LONGEST_TEXT = 200


@dataclass(frozen=True)
class Mistakes:
    """`rows` are indices into the audited rows, and `places` say where a reader finds each."""

    harm: Harm | Slice
    rows: list[int]
    places: list[str]
    texts: list[str]

    def to_dict(self) -> dict[str, Any]:
        whose = "where" if isinstance(self.harm, Slice) else "group"
        keys = whose, "figure", "coverage", "positive_class"
        shown = [{"place": x, "text": y} for x, y in zip(self.places, self.texts, strict=True)]
        return {key: getattr(self.harm, key) for key in keys} | {"rows": shown}


def text_reader(column: Column | NamedGroups, rows: int) -> Callable[[int], str]:
    """Gives one row's cell as text, so that a long column is never converted as a whole."""
    names = column.names if isinstance(column, NamedGroups) else None
    values = as_vector("column", column.ids if isinstance(column, NamedGroups) else column, rows)

    def text(row: int) -> str:
        [value] = values[row : row + 1].tolist()
        if names is not None:
            value = names[value] if value >= 0 else None
        return "" if is_missing(value) else str(value)

    return text


def mistakes_of(
    summary: Measurements,
    column: Column | NamedGroups,
    most: int,
    locate: Callable[[int], str],
    slices: Sequence[Slice],
) -> list[Mistakes]:
    inputs, found = summary.inputs, []
    text = text_reader(column, len(inputs.labels))
    harms: list[Harm | Slice] = [*summary.disparities.distinct_harms(), *slices]
    for harm in harms:
        # A group that is flagged too seldom is harmed by the rows that are not flagged.
        rate = harm.rate.complement() if harm.difference < 0 else harm.rate
        own = (
            torch.from_numpy(harm.mask())
            if isinstance(harm, Slice)
            else rows_of_group(inputs, harm.group)
        )
        rows = surest_mistakes(inputs, own, rate, harm.coverage, harm.positive_class, most)
        found.append(Mistakes(harm, rows, list(map(locate, rows)), list(map(text, rows))))
    return found


def mistake_blocks(summary: Measurements, found: list[Mistakes]) -> Iterator[Paragraph | TextTable]:
    if not found:
        yield Paragraph("No harm was found, so no rows are shown.")
    of_groups = [each for each in found if isinstance(each.harm, Harm)]
    for each in of_groups[:MOST_HARMS] + found[len(of_groups) :]:
        harm = each.harm
        whose, happens = event(summary, harm, quoted)
        happens = happens.replace("are", "are not", 1) if harm.difference < 0 else happens
        what = f"the surest of its {whose} that {happens}"
        what = "its largest losses" if is_loss(summary, harm.figure) else what
        where = f"{at_coverage(harm.coverage)} ({harm.figure})"
        name = f"Where {harm.where}" if isinstance(harm, Slice) else quoted(harm.group)
        yield Paragraph(sentence(f"{name}: {what} {where}."))
        texts = (shortened(text, LONGEST_TEXT) for text in each.texts)
        yield TextTable(["Where", "Content"], list(zip(each.places, texts, strict=True)), labels=2)
    if rest := len(of_groups[MOST_HARMS:]):
        yield Paragraph(f"The JSON has the rows of {counted(rest, 'more harm')}.")
