"""The columns that a search for slices reads, and the words for what it finds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from fairsel_fast.common.values import is_missing
from fairsel_fast.common.wording import percent, share
from fairsel_fast.counts.table import Array
from fairsel_fast.metrics.conditions import Texts
from fairsel_fast.metrics.slices import Slice
from fairsel_fast.tables.cells import MISSING
from fairsel_fast.tables.formats.frame import Frame
from fairsel_fast.tables.predictions import Predictions


def frame_reader(frame: Any, rows: int) -> tuple[list[str], Callable[[str], Array | Texts]]:
    """The names of a frame's columns, and a function that reads one."""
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

    return list(keys), read


def file_column(predictions: Predictions, name: str) -> Array | Texts:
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


def slice_lines(slices: Sequence[Slice], level: float, classes: Sequence[object]) -> list[str]:
    """A lead, and then a sentence for each slice. `classes` is empty unless there are several."""
    if not slices:
        return [
            "The search found no slice that fares worse beyond chance. That proves no fairness."
        ]
    lines = [
        "Slices that fare worse beyond chance, measured on the half of the rows that the search "
        f"never saw, with {percent(level)} intervals:"
    ]
    for found in slices:
        low, high = (f"{100 * end:.1f}" for end in found.interval)
        at = "nothing deferred" if found.coverage == 1 else f"{percent(found.coverage)} coverage"
        if classes and found.positive_class is not None:
            at += f", for class {classes[found.positive_class]!r}"
        lines.append(
            f"Where {found.where}, with {at}: {share(found.value)} of {found.rate.among_words} "
            f"are {found.rate.events.adjective} ({found.count:,} of {found.rows:,}), against "
            f"{share(found.others)} elsewhere; {low} to {high} points more."
        )
    return lines
