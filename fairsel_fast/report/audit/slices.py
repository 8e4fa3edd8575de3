"""The columns that a search for slices reads, and the words for what it finds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fairsel_fast.common.display import Paragraph
from fairsel_fast.common.values import is_missing
from fairsel_fast.common.wording import share
from fairsel_fast.counts.table import Array
from fairsel_fast.metrics.conditions import Texts
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.slices import Slice
from fairsel_fast.report.audit.phrases import at_coverage, quoted
from fairsel_fast.report.audit.verdict import event
from fairsel_fast.tables.cells import MISSING
from fairsel_fast.tables.formats.frame import Frame
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.predictions import Predictions


class SearchedColumns(NamedTuple):
    """They are read late, so that a search of too many is refused before that work."""

    names: list[str]
    read: Callable[[str], Array | Texts]


def frame_columns(frame: Any, rows: int) -> SearchedColumns:
    if isinstance(frame, SearchedColumns):
        return frame
    keys = dict(zip(Frame(frame).names, getattr(frame, "columns", frame), strict=True))

    def read(name: str) -> Array | Texts:
        column = frame[keys[name]]
        cells = np.asarray(column, object if isinstance(column, list) else None)
        if len(cells) != rows:
            raise ValueError(f"the frame has {len(cells):,} rows, but the audit has {rows:,}")
        if cells.dtype.kind in "iuf":
            return cells.astype(np.float64, copy=False)
        if cells.dtype.kind in "mM":  # Otherwise times would turn into counts of nanoseconds.
            cells = np.where(np.isnat(cells), "", cells.astype(str))
        places: defaultdict[Any, int] = defaultdict(count().__next__)
        ids = np.fromiter(map(places.__getitem__, cells.tolist()), np.int32, rows)
        return _typed(["" if is_missing(x) else str(x).strip() for x in places], ids)

    return SearchedColumns(list(keys), read)


def file_columns(predictions: Predictions, wanted: Sequence[str]) -> SearchedColumns:
    names = list(dict.fromkeys(predictions.table.header.matching(wanted)))
    roles = {name_key(name): role for name, role in predictions.roles.items()}
    for name in names:
        if (role := roles.get(name_key(name))) in ("the score", "the label"):
            raise ValueError(f"--search cannot take {name!r}: it is {role}, which sets the rates")
    return SearchedColumns(names, partial(_file_column, predictions))


def _file_column(predictions: Predictions, name: str) -> Array | Texts:
    with suppress(ValueError):
        numbers = predictions.number_column(name, allow_missing=True)
        if not np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():  # These may be yes and no.
            return numbers
    column = predictions.text_column(name)
    return _typed(list(map(str, column.names)), np.asarray(column.ids))


def _typed(texts: Sequence[str], ids: Any) -> Array | Texts:
    # "None" and "NA" are missing among numbers, but among words they may be real categories.
    with suppress(ValueError):
        return np.asarray(
            np.array([np.nan if x.lower() in MISSING else float(x) for x in texts])[ids]
        )
    places: defaultdict[str, int] = defaultdict(count().__next__)
    merged = np.array([places[text] for text in texts], np.int32)
    return Texts(list(places), merged[ids])


def slice_blocks(summary: Measurements, slices: Sequence[Slice]) -> Iterator[Paragraph]:
    if not slices:
        yield Paragraph("No slice fares worse beyond chance, which does not rule one out.")
        return
    for found in slices:
        low, high = (f"{100 * end:.1f}" for end in found.interval)
        whose, happens = event(summary, found, quoted)
        yield Paragraph(
            f"Where {found.where}: {share(found.value)} of {whose} {happens} "
            f"{at_coverage(found.coverage)} ({found.figure}, {found.count:,} of {found.rows:,}), "
            f"against {share(found.others)} elsewhere. That is {low} to {high} points more."
        )
    yield Paragraph("These figures come from the half of the rows that the search never saw.")
