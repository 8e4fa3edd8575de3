"""Matching the rows of two files by id."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.predictions.ids import Ids, repeats_earlier
from fairsel_fast.tables.table import Table

NO_MATCH = -1
ONLY_EVENTS = "if it lists only the events, --unmatched-negative gives the other rows label 0"


@dataclass(frozen=True)
class Join:
    """A second file with labels, groups or weights.

    `id` is its column of ids, if that has another name than in the first file. A file that
    `lists_events` holds only labels, and the rows that it lacks have label 0.
    """

    path: Path
    id: str | None = None
    drop_unmatched: bool = False
    lists_events: bool = False


@dataclass(frozen=True)
class Match:
    rows: NDArray[np.intp]  # For each row of the first file, that of the second, or NO_MATCH.
    unmatched: str | None  # Each of these is a sentence, if there are such rows.
    unused: str | None
    repeated: str | None


def match(first: Ids, second: Ids) -> Match:
    """An id that the second file repeats is refused, since either row could be meant."""
    ours, theirs = _numbered(first.read(), second.read())
    size = int(max(ours.max(), theirs.max())) + 1
    our_counts = np.bincount(ours, minlength=size)
    here, there = first.table.path, second.table.path

    if repeats := second.sentence(repeats_earlier(theirs), "that repeat an id"):
        raise ValueError(f"{repeats}. Keep one row for each id")
    row_of = np.full(size, NO_MATCH)
    row_of[theirs] = np.arange(len(theirs))
    rows = row_of[ours]
    _check_shared(first, second, rows != NO_MATCH)
    return Match(
        rows,
        unmatched=first.sentence(rows == NO_MATCH, f"whose id is not in {there}"),
        unused=second.sentence(our_counts[theirs] == 0, f"whose id is not in {here}"),
        repeated=first.sentence(repeats_earlier(ours), "that repeat an id"),
    )


def _check_shared(first: Ids, second: Ids, matched: NDArray[np.bool_]) -> None:
    if not matched.any():
        raise ValueError(
            f"{first.table.path} and {second.table.path} share no id: their first ones are "
            + " and ".join(repr(ids.table.written(ids.column, 0)[:40]) for ids in (first, second))
        )


def join_rows(first: Ids, second: Ids, drop_unmatched: bool) -> tuple[list[str], str | None]:
    """Makes the two tables' rows match. Returns notes, and `repeated` as in Match."""
    matched, notes = match(first, second), []
    if matched.unmatched:
        if not drop_unmatched:
            raise ValueError(
                f"{matched.unmatched}. --drop-unmatched measures the others alone; {ONLY_EVENTS}"
            )
        notes.append(f"{matched.unmatched}. They are left out.")
        first.table.take(np.flatnonzero(matched.rows != NO_MATCH))
    if matched.unused:
        notes.append(f"{matched.unused}. They have no score, and are not used.")
    second.table.take(matched.rows[matched.rows != NO_MATCH])
    return notes, matched.repeated


def event_labels(
    first: Ids, events: Ids, labels: NDArray[Any], otherwise: str = "have label 0"
) -> tuple[NDArray[Any], list[str]]:
    """Returns the highest label of each row's events, or 0 if it has none, and notes."""
    ours, theirs = _numbered(first.read(), events.read())
    matched, used = np.isin(ours, theirs), np.isin(theirs, ours)
    _check_shared(first, events, matched)
    highest = np.zeros(len(ours) + len(theirs), labels.dtype)
    np.maximum.at(highest, theirs, labels)
    notes = []
    if unmatched := first.sentence(~matched, f"whose id is not in {events.table.path}"):
        notes.append(f"{unmatched}. They {otherwise}.")
    if unused := events.sentence(~used, f"whose id is not in {first.table.path}"):
        notes.append(f"{unused}. They have no score, and are not used.")
    return highest[ours], notes


def align(first: Table, second: Table, id: str | None, can_check: bool) -> list[str]:
    """Put another model's rows in the order of the first's. Returns notes for the user.

    `can_check` says whether the two share a column that will show a difference in order.
    """
    if id is not None:
        matched = match(Ids(first, id), Ids(second, id))
        if fault := matched.unmatched or matched.repeated:
            raise ValueError(f"{fault}. Two models are compared on the same rows")
        second.take(matched.rows)
        return [f"{matched.unused}. They are not used."] if matched.unused else []
    if (
        len(first) != len(second)
        and first.taken is not None
        and second.file_rows == first.file_rows
    ):
        second.taken = first.taken  # The rows that were left out of one are left out of both.
    if len(first) != len(second):
        raise ValueError(
            f"{first.path} has {len(first):,} rows and {second.path} {len(second):,}; "
            "--id COL matches rows by a column"
        )
    if not can_check:
        raise ValueError(
            f"{second.path} has no labels to show that its rows are in the order of "
            f"{first.path}; add them, or match the rows with --id COL"
        )
    return []


def _numbered(first: NDArray[Any], second: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Equal ids get equal numbers, counted from 0."""
    if object in (first.dtype, second.dtype):
        seen: dict[str, int] = {}
        texts = map(str, [*first.tolist(), *second.tolist()])
        numbers = np.fromiter((seen.setdefault(text, len(seen)) for text in texts), np.intp)
    else:
        numbers = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    return np.split(numbers, [len(first)])
