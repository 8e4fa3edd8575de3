"""Reads what a file says about its rows apart from scores and groups: outcomes and weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.ops.checks import MAX_COUNTED_ROWS
from fairsel_fast.tables.names import names_differ
from fairsel_fast.tables.predictions.grouping import CodedLabels
from fairsel_fast.tables.predictions.joins import event_labels
from fairsel_fast.tables.predictions.labels import Classes
from fairsel_fast.tables.predictions.sources import Sources
from fairsel_fast.tables.table import Table


def read_outcomes(table: Table, column: str, outcome: str, classes: Classes) -> NDArray[Any]:
    if outcome != "loss":
        return classes.labels(table, column)
    table.check_thousands_points([column])
    return table.numbers(column)


def read_events(
    sources: Sources, label: str | None, classes: Classes
) -> tuple[NDArray[Any], list[str]]:
    """Returns the labels that a joined file of events gives, and notes."""
    if label is not None and sources[label] is not sources.second:
        raise ValueError(
            f"{label!r} is a column of {sources.first.path}; the events are the labels"
        )
    ours, events = sources.ids()
    if label is None:
        return event_labels(ours, events, np.ones(len(events.table), np.uint8))
    return event_labels(ours, events, classes.labels(events.table, label))


def read_some_labels(
    sources: Sources, label: str, classes: Classes
) -> tuple[NDArray[Any], list[str]]:
    """Returns labels that are NaN where a row has none, and notes."""
    table = sources[label]
    is_labelled, every_row = ~classes.missing(table, label), table.taken
    if is_labelled.all() and not sources.lists_events:
        return classes.labels(table, label), []
    labels = np.full(len(table), np.nan)
    if is_labelled.any():
        table.take(np.flatnonzero(is_labelled))
        labels[is_labelled] = classes.labels(table, label)
        table.taken = every_row
    if not sources.lists_events:
        return labels, []
    coded, notes = event_labels(*sources.ids(), np.nan_to_num(labels + 1), "have no label")
    return np.where(coded > 0, coded - 1, np.nan), notes


def read_weights(table: Table, column: str, are_counts: bool = False) -> NDArray[np.float64]:
    table.check_thousands_points([column])
    weights, noun, expected = table.numbers(column), "weight", "a finite weight of 0 or more"
    good = np.isfinite(weights) & (weights >= 0)
    if are_counts:
        good &= (weights == weights.round()) & (weights <= MAX_COUNTED_ROWS)
        noun, expected = "count", f"a whole number of rows, from 0 to {MAX_COUNTED_ROWS:,}"
    if not good.all():
        raise table.cell_error(column, int(good.argmin()), expected)
    if not weights.any():
        raise ValueError(f"{table.path}: every {noun} in column {column!r} is 0")
    return weights


def coded_labels(labels: NDArray[Any], title: str, classes: Classes) -> CodedLabels:
    values, ids = np.unique(labels, return_inverse=True)
    return [f"{title}={classes.name_of(int(value))}" for value in values], ids


def check_same(
    ours: Table, theirs: Table, column: str, classes: Classes | None, advice: str
) -> None:
    """Refuses two files that disagree on a row's group, or with `classes` on its label."""
    if classes is None:
        differs = names_differ(ours, theirs, column)
    else:
        differs = classes.labels(theirs, column) != classes.labels(ours, column)
    if differs.any():
        row = int(differs.argmax())
        same = f"{ours.written(column, row)!r}, as in {ours.path}{advice}"
        raise theirs.cell_error(column, row, same)
