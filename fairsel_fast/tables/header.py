"""Which of a table's columns a user means by a name or a pattern."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairsel_fast.common.wording import first_few

LISTED_COLUMNS = 20


class ColumnNames:
    """Indexes a header, so that looking up a name takes constant time."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._by_key: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._by_key.setdefault(name_key(name), []).append(index)

    def __contains__(self, wanted: str) -> bool:
        return name_key(wanted) in self._by_key

    def places(self, wanted: str) -> list[int]:
        """Returns the positions of `wanted`. Case and stray spaces only break ties."""
        alike = self._by_key.get(name_key(wanted), [])
        return [index for index in alike if self._names[index] == wanted] or alike

    def matching(self, wanted: Iterable[str]) -> list[str]:
        """The columns that each of `wanted` stands for, or else itself.

        It may be a name, that of a matrix with the columns `wanted[0]`, `wanted[1]` and so on,
        a pattern with `*`, or several of these between commas.
        """
        return [name for each in wanted for name in self._matching(each) or [each]]

    def _matching(self, wanted: str) -> list[str]:
        if wanted in self:
            return [wanted]
        if "," in wanted:
            return self.matching(filter(None, map(str.strip, wanted.split(","))))
        pattern = pattern_of(wanted)
        keys = filter(pattern.fullmatch, self._by_key)
        return sorted(
            {self._names[at] for key in keys for at in self._by_key[key]}, key=natural_order
        )

    def absent(self, path: Path, wanted: str) -> ValueError:
        """Builds the error for a column that the header lacks."""
        key, hint = name_key(wanted), ""
        if any(f" {key} " in f" {name} " for name in self._by_key) and len(self._names) <= 2:
            hint = " Its cells must be separated by commas, semicolons, tabs or |, not by spaces."
        elif "," in wanted and all(name in self for name in self.matching([wanted])):
            hint = " This takes one column."
        elif close := difflib.get_close_matches(key, self._by_key, n=1):
            hint = f" Did you mean {self._names[self._by_key[close[0]][0]]!r}?"
        listed = first_few([name[:40] for name in self._names], LISTED_COLUMNS, repr)
        return ValueError(f"{path} has no column {wanted!r}.{hint} Its columns are {listed}.")


def pattern_of(wanted: str) -> re.Pattern[str]:
    """Compiles a pattern for `name_key`s, which captures each `*` and a matrix's index."""
    return re.compile("(.*)".join(map(re.escape, name_key(wanted).split("*"))) + r"(\[\d+\])?")


def natural_order(name: object) -> tuple[str, str]:
    """A key that sorts `part-2` before `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)), str(name)


def name_key(name: str) -> str:
    return " ".join(name.split()).casefold()
