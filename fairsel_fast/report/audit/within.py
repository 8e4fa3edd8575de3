"""A column as strata, and what becomes of each harm within them."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.display import Paragraph, TextTable
from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.wording import counted, exact, share
from fairsel_fast.inputs.columns import Column, as_vector, is_missing
from fairsel_fast.inputs.groups import NamedGroups
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.uncertainty.strata import Contrast, Within, within
from fairsel_fast.report.audit.findings import MOST_HARMS
from fairsel_fast.report.audit.phrases import (
    at_coverage,
    names,
    quoted,
    rate_title,
    sentence,
    short,
)
from fairsel_fast.tables.cells import MISSING

MOST_STRATA, BANDS, UNKNOWN = 20, 5, "(missing)"


def harms_within(summary: Measurements, column: Column | NamedGroups) -> list[Within]:
    inputs = summary.inputs
    if not summary.has_groups:
        raise ArgumentError("within", "compares groups, and this audit has none")
    if inputs.ranked_losses is not None:
        raise ArgumentError("within", "compares shares of rows, so it takes no loss but 0 and 1")
    strata, codes = _strata(column, len(inputs.labels))
    ids = torch.from_numpy(codes).to(inputs.labels.device)
    return within(
        inputs, summary.disparities, summary.asked_coverage, ids, strata, summary.is_by_label
    )


def _strata(column: Column | NamedGroups, rows: int) -> tuple[list[str], NDArray[np.intp]]:
    """Rows with no value are a stratum too, so that the same rows are compared as in the audit."""
    array = as_vector("within", column.ids if isinstance(column, NamedGroups) else column, rows)
    if isinstance(array, torch.Tensor):
        array = (array.double() if array.is_floating_point() else array).cpu().numpy()
    if array.dtype.kind == "O":
        array = np.array(["" if is_missing(x) else str(x) for x in array.tolist()], object)
    distinct, codes = np.unique(array, return_inverse=True)
    texts = ["" if is_missing(x) else str(x) for x in distinct]
    if isinstance(column, NamedGroups):
        texts = [str(column.names[at]) if at >= 0 else "" for at in distinct.tolist()]
    try:
        numbers = np.array([math.nan if x.lower() in MISSING else float(x) for x in texts])
    except ValueError:
        order = sorted(set(texts) - {""})
    else:
        texts = ["" if math.isnan(x) else text for x, text in zip(numbers, texts, strict=True)]
        order = [texts[at] for at in numbers.argsort() if texts[at]]
        if len(order) > MOST_STRATA:
            order, texts = _bands(numbers, codes)
    if len(order) > MOST_STRATA:
        raise ArgumentError(
            "within",
            f"takes numbers, or up to {MOST_STRATA} categories, not {len(order):,}; "
            "join the rare ones in a new column",
        )
    places = {text: at for at, text in enumerate([*order, *[""] * ("" in texts)])}
    if len(places) < 2:
        raise ArgumentError("within", "needs a column with at least two values in these rows")
    return [text or UNKNOWN for text in places], np.array([places[x] for x in texts])[codes]


def _bands(numbers: NDArray[np.float64], codes: NDArray[np.intp]) -> tuple[list[str], list[str]]:
    """The names of some bands of about equal size, and the band of each of the numbers."""
    known = np.sort(numbers[codes][~np.isnan(numbers[codes])])
    # Where most rows share one value, as 0 in a count, that value is kept apart from the rest.
    steps = known[np.arange(1, BANDS) * len(known) // BANDS]
    values, repeats = np.unique(steps, return_counts=True)
    after = known.searchsorted(values[(repeats > 1) | (values == known[0])], "right")
    edges = np.setdiff1d([*steps, *known[after[after < len(known)]]], known[:1])
    ends = list(map(exact, edges.tolist()))
    inner = (f"{low} to under {high}" for low, high in pairwise(ends))
    bands = [f"under {ends[0]}", *inner, f"{ends[-1]} and over"]
    places = zip(numbers, edges.searchsorted(numbers, "right"), strict=True)
    return bands, ["" if math.isnan(x) else bands[at] for x, at in places]


def within_blocks(summary: Measurements, found: list[Within]) -> Iterator[Paragraph | TextTable]:
    if not found:
        yield Paragraph("No harm shows beyond chance within the strata either.")
    # A harm that shows only here has been told nowhere else, so each kind gets its own room.
    kinds = ([x for x in found if x.is_harm is kind][:MOST_HARMS] for kind in (True, False))
    for each in (shown := [x for kind in kinds for x in kind]):
        harm = each.overall
        rate = rate_title(summary, harm.figure, harm.positive_class, quoted)
        start = sentence(f"{quoted(harm.group)}, {rate} {at_coverage(harm.coverage)}")
        yield Paragraph(f"{start}: {_verdict(each)}")
        overall = Contrast(harm.value, harm.others, *harm.interval, harm.rows, harm.others_rows)
        lines = [("(all rows)", overall), ("(same mix)", each.adjusted), *each.strata.items()]
        titles = "Stratum", "Rows", "Group", "Others", "Difference in points"
        yield TextTable(titles, [_line(*line) for line in lines])
    if rest := len(found) - len(shown):
        yield Paragraph(f"The JSON has {counted(rest, 'more harm')}.")
    if found:
        yield Paragraph(
            "The same mix weighs the strata alike for the group and the other rows. Rows of one "
            "stratum may still differ, and a column that accounts for a harm does not excuse it."
        )


def _verdict(each: Within) -> str:
    if not each.adjusted.rows:
        return "no stratum holds both its rows and others, so they cannot be compared."
    if not each.is_harm:
        text = "a harm shows only among rows that are alike."
    elif each.remains:
        text = "the harm remains among rows that are alike."
    elif each.reverses:
        text = "the difference reverses among rows that are alike."
    else:
        text = "over the strata together, no harm shows beyond chance, which does not rule one out."
    if each.harmed_in and not each.remains:
        text += f" It is beyond chance in {names([*each.harmed_in], quoted)}."
    if each.differs is None:
        return f"{text} The strata are not shown to differ."
    return f"{text} It differs beyond chance between {names(each.differs, quoted)}."


def _line(name: str, each: Contrast) -> list[str]:
    difference, low, high = (
        f"{100 * x:+.1f}" for x in (each.value - each.others, each.low, each.high)
    )
    interval = "undefined" if math.isnan(each.low) else f"{difference} ({low} to {high})"
    return [short(name), f"{each.rows:,}", share(each.value), share(each.others), interval]
