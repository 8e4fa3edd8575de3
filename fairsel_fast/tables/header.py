"""Which of a table's columns a user means by a name or a pattern."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from fairsel_fast.common.wording import first_few
from fairsel_fast.tables.spreadsheets import unescape_formula

LISTED_COLUMNS = 20


def column_index(path: Path, names: Sequence[str], wanted: str) -> int:
    """Where `wanted` is among `names`. Case and stray spaces count only to break a tie."""
    matches = [index for index, name in enumerate(names) if name == wanted]
    matches = matches or [
        index for index, name in enumerate(names) if name_key(name) == name_key(wanted)
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{path} has {len(matches)} columns named {wanted!r}; rename all but one")
    by_key = {name_key(name): name for name in names}
    close = difflib.get_close_matches(name_key(wanted), by_key, n=1)
    hint = f" Did you mean {by_key[close[0]]!r}?" if close else ""
    listed = first_few([name[:40] for name in names], LISTED_COLUMNS, repr)
    raise ValueError(f"{path} has no column {wanted!r}.{hint} Its columns are {listed}.")


def matching(names: Sequence[str], wanted: str) -> list[str]:
    """The columns that `wanted` stands for, or else itself.

    It may be a name, that of a matrix with the columns `wanted[0]`, `wanted[1]` and so on,
    a pattern with `*`, or several of these between commas.
    """
    key = name_key(wanted)
    if key in map(name_key, names):
        return [wanted]
    if "," in wanted:
        parts = [part.strip() for part in wanted.split(",") if part.strip()]
        return [name for part in parts for name in matching(names, part)] or [wanted]
    pattern = re.compile(".*".join(map(re.escape, key.split("*"))) + r"(\[\d+\])?")
    found = [name for name in names if pattern.fullmatch(name_key(name))]
    return sorted(found, key=natural_order) or [wanted]


def natural_order(name: object) -> tuple[str, str]:
    """A key that sorts `part-2` before `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)), str(name)


def title_of(name: str) -> str:
    """A column's name as it goes into a group's."""
    return unescape_formula(name).strip()


def name_key(name: str) -> str:
    return " ".join(unescape_formula(name).split()).casefold()
