"""Columns that name things: groups, classes and ids."""

import logging
import re
import unicodedata
from collections.abc import Collection, Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.cells import MISSING
from fairsel_fast.tables.table import Codes, Table, renumbered

log = logging.getLogger(__name__)

FEW_GROUPS = 20
UNKNOWN = -100  # The id of a row of no known group: the one that torch's losses ignore.

_MISSING = {"", "nan", "#n/a"}
# These are also names (North America, no religion), so they are missing only among numbers.
# MySQL and Hive write \N, and Stata and SAS write .a to .z.
MISSING_AMONG_NUMBERS = {*MISSING, "-", "--", "\\n", *(f".{x}" for x in ascii_lowercase)} - _MISSING
# A leading zero marks a code, such as a postcode, which stays text. So does "1,000".
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+|,00?)?")
FRACTION = re.compile(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?", re.IGNORECASE)


def expected_group(table: Table) -> str:
    advice = ' (--unknown-group "" keeps rows that have none)'
    return "a group" if table.missing_advice is None else f"a group{advice}"


def read_group_column(
    table: Table, column: str, unknown: Collection[str]
) -> tuple[list[Any], Codes]:
    names, ids = read_names(
        table, column, expected_group(table), unknown, table.declared_order(column)
    )
    if len(names) > FEW_GROUPS:
        _check_not_continuous(table, column, names)
    return names, ids


def _check_not_continuous(table: Table, column: str, names: list[Any]) -> None:
    texts = list(map(str, names))
    if 10 * sum(bool(FRACTION.fullmatch(x) or _WHOLE_NUMBER.fullmatch(x)) for x in texts) < 9 * len(
        texts
    ):
        return
    has_fractions, seldom_repeats = any(map(FRACTION.fullmatch, texts)), 2 * len(names) > len(table)
    problem = (
        f"column {column!r} of {table.path} looks continuous: its numbers make {len(names):,} "
        f"groups of {len(table):,} rows. --bins {column}=A,B,C cuts it into bands at those edges"
    )
    if has_fractions and seldom_repeats:
        raise ValueError(problem)
    if has_fractions or seldom_repeats:
        log.warning("Warning: %s.", problem)


def missing_names(
    table: Table, column: str, unknown: Collection[str] = (), are_numbers: bool = False
) -> NDArray[np.bool_]:
    """Marks the rows that have no name, unless `unknown` allows that."""
    texts, codes = table.categories(column)
    marks = {parse_name(text) for text in unknown}
    missing = [
        name is None or (are_numbers and text.lower() in MISSING and name not in marks)
        for text, name in zip(texts, _parsed(texts, marks), strict=True)
    ]
    return np.logical_and(missing, None not in marks)[codes]


def _parsed(texts: list[str], marks: Collection[object]) -> list[Any]:
    names = [parse_name(text) for text in texts]
    words = {name for name in names if isinstance(name, str) and name not in marks}
    words -= (fractions := set(filter(FRACTION.fullmatch, words)))
    has_numbers = bool(fractions) or any(isinstance(name, int) for name in names)
    if has_numbers and all(word.casefold() in MISSING_AMONG_NUMBERS for word in words):
        return [None if name in words else name for name in names]
    return names


def read_names(
    table: Table,
    column: str,
    expected: str,
    unknown: Collection[str] = (),
    order: Sequence[str] = (),
) -> tuple[list[Any], Codes]:
    """Returns the names, sorted or in `order`, and each row's index into them or UNKNOWN.

    Only the distinct texts pass through Python, so millions of rows never become strings.
    """
    texts, codes = table.narrow_categories(column)
    marks = {parse_name(text) for text in unknown}
    names = _parsed(texts, marks)
    if None in names and None not in marks:
        missing = np.array([name is None for name in names])[codes]
        raise table.cell_error(column, int(missing.argmax()), expected)
    # Among words, a number is a word like any other.
    kind: Any = str if any(isinstance(name, str) for name in set(names) - marks) else int
    ordered = sorted(set(names) - marks, key=kind)
    declared = {parse_name(text): place for place, text in enumerate(order)}
    ordered.sort(key=lambda name: declared.get(name, len(declared)))
    index = {name: position for position, name in enumerate(ordered)}
    lookup = [index.get(name, UNKNOWN) for name in names]
    return [kind(name) for name in ordered], renumbered(codes, lookup)


def check_spellings(table: Table, column: str, names: list[Any], ids: Codes) -> None:
    """Refuse "South" beside "south.", which would each be trained as a thing of its own."""
    first_of: dict[str, str] = {}
    for index in np.argsort(-np.bincount(ids[ids != UNKNOWN]), kind="stable"):
        name = str(names[index])
        first = first_of.setdefault(spelling_key(name), name)
        if first != name:
            raise table.cell_error(
                column, int((ids == index).argmax()), f"the spelling {first!r}, as in other rows"
            )


def spelling_key(name: object) -> str:
    """Returns a key that ignores letter case, Unicode form and a final full stop."""
    return unicodedata.normalize("NFKC", str(name)).casefold().rstrip(".")


def name_or_none(text: str) -> str | None:
    """Normalises a name's letter case, and the way in which a number is written."""
    name = parse_name(text)
    return None if name is None else spelling_key(name)


def names_differ(first: Table, second: Table, column: str) -> NDArray[np.bool_]:
    """Marks the rows in which two tables of one length name different things."""
    seen: dict[str | None, int] = {}
    ours, theirs = (
        np.array([seen.setdefault(name_or_none(text), len(seen)) for text in texts])[codes]
        for texts, codes in (first.categories(column), second.categories(column))
    )
    return np.asarray(ours != theirs)


def parse_name(text: str) -> str | int | None:
    """Parses a name, so that `1.0` is 1 and a missing value is None."""
    text = unicodedata.normalize("NFC", text.strip())
    if text.casefold() in _MISSING:
        return None
    whole = _WHOLE_NUMBER.fullmatch(text)
    return int(whole[1]) if whole else text
