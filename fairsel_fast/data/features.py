"""The feature columns of a user's table: which kind each is, and how it is read."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.encoding import MAX_CATEGORIES, Columns, Encoding
from fairsel_fast.tables.names import plain
from fairsel_fast.tables.table import Table

Kind = Literal["number", "category", "text", "identifier", "empty"]
# Words that seldom repeat are prose, or else name the row. Up to this many may be categories.
FEW_VALUES = 30
PROSE_WORDS = 3


def infer_kind(table: Table, column: str) -> Kind:
    filled, distinct, numeric, mean_words = table.profile(column)
    if filled == 0:
        return "empty"
    # Mostly numbers is numbers, so that a typo is refused and does not make a thousand categories.
    if numeric > filled / 2:
        return "number"
    repeats = distinct <= max(FEW_VALUES, filled / 2)
    if mean_words >= PROSE_WORDS and (not repeats or distinct > MAX_CATEGORIES):
        return "text"
    return "category" if repeats else "identifier"


def read_columns(
    table: Table, numbers: Iterable[str], categories: Iterable[str], advice: str = ""
) -> dict[str, NDArray[Any]]:
    """Numbers as floats, with NaN where missing, and categories as lower-case strings."""
    columns: dict[str, NDArray[Any]] = {}
    for name in numbers:
        expected = f"a number, with no unit or thousands separator{advice}"
        values = table.numbers(name, allow_missing=True, expected=expected)
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            raise table.cell_error(name, int(huge.argmax()), "a finite number")
        columns[name] = values
    for name in categories:
        texts, codes = table.categories(name)
        names = ["" if value is None else str(value).casefold() for value in map(plain, texts)]
        columns[name] = np.array(names, dtype=object)[codes]
    return columns


def gaps(columns: Columns, encoding: Encoding, texts: Mapping[str, Collection[str]]) -> list[str]:
    """A sentence for each column with cells that the network will not see as written."""
    notes = []
    for name in encoding.numbers:
        if count := np.isnan(columns[name]).sum():
            notes.append(f"Missing numbers in {name!r}: {count:,}. They take the training mean.")
    for name, seen in encoding.categories.items():
        known = set(seen)
        if unseen := [value for value in columns[name].tolist() if value not in known]:
            notes.append(
                f"Cells of {name!r} with a value that training saw rarely or never, such as "
                f"{unseen[0][:40]!r}: {len(unseen):,}. They count as no category."
            )
    for name, cells in texts.items():
        if count := sum(not cell for cell in cells):
            notes.append(f"Empty cells in {name!r}: {count:,}. They are kept, as empty text.")
    return notes
