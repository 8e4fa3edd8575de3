"""Leaving rows out at the user's wish: by a column's value, or for a missing cell."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.wording import first_few, listed
from fairsel_fast.tables.names import name_or_none, parse_name
from fairsel_fast.tables.table import Table

DROP_MISSING = "--drop-missing leaves such rows out, and counts them"
# This maps each column to its allowed values.
Conditions = Mapping[str, Sequence[str]]


def parse_where(texts: Sequence[str]) -> Conditions:
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, equals, value = text.partition("=")
        if not (equals and column.strip()) or column.endswith(("!", "<", ">")):
            raise ValueError(f"--where takes COL=VALUE, such as model=a, not {text!r}")
        conditions.setdefault(column.strip(), []).append(value)
    return conditions


def keep_where(table: Table, conditions: Conditions) -> None:
    if conditions:
        table.take(np.flatnonzero(rows_where(table, conditions)))


def rows_where(table: Table, conditions: Conditions) -> NDArray[np.bool_]:
    kept = np.ones(len(table), np.bool_)
    for column, values in conditions.items():
        texts, codes = table.categories(column)
        chosen = np.zeros(len(texts), np.bool_)
        for value in values:
            if (matches := _equal(texts, value)) is None:
                raise ValueError(
                    f"{table.path}: column {column!r} never holds {value!r}, "
                    f"only {listed([text[:40] for text in texts], 10)}"
                )
            chosen |= matches
        kept &= chosen[codes]
    if not kept.any():
        raise ValueError(f"{table.path}: no row meets every --where at once")
    return kept


def _equal(texts: Sequence[str], value: str) -> NDArray[np.bool_] | None:
    """Matches exactly if it can, and only then ignores case or splits at commas."""
    for key in parse_name, name_or_none:
        if (equal := np.array([key(text) == key(value) for text in texts])).any():
            return equal
    parts = [_equal(texts, part) for part in value.split(",")] if "," in value else [None]
    matched = [part for part in parts if part is not None]
    return np.any(matched, axis=0) if len(matched) == len(parts) else None


def complete_rows(
    path: Path, missing: Mapping[str, NDArray[np.bool_]], sizes: NDArray[np.int64] | None = None
) -> tuple[NDArray[np.bool_], list[str]]:
    """Returns the rows in which no column is `missing`, and a note if there are others.

    `sizes` says how many rows each stands for.
    """

    def count(rows: NDArray[np.bool_]) -> int:
        return int(rows.sum() if sizes is None else sizes[rows].sum())

    kept: NDArray[np.bool_] = ~np.any(list(missing.values()), axis=0)
    counts = [f"{count(rows):,} in {name!r}" for name, rows in missing.items() if rows.any()]
    if not kept.any():
        raise ValueError(f"{path}: every row has a missing cell ({first_few(counts, 5)})")
    note = (
        f"--drop-missing leaves out {count(~kept):,} of the {count(kept) + count(~kept):,} rows "
        f"of {path}. Missing cells: {first_few(counts, 5)}."
    )
    return kept, [note] if counts else []
