"""Which of a table's columns a user means by a name or a pattern."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fairsel_fast.common.wording import first_few

LISTED_COLUMNS = 20
_NUMBER = r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?"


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
        if self._look_like_data():
            hint = " It seems to have no header: add a first row that names the columns."
        elif "," in wanted and all(name in self for name in self.matching([wanted])):
            hint = " This takes one column."
        elif close := difflib.get_close_matches(key, self._by_key, n=1):
            hint = f" Did you mean {self._names[self._by_key[close[0]][0]]!r}?"
        listed = first_few([name[:40] for name in self._names], LISTED_COLUMNS, repr)
        return ValueError(f"{path} has no column {wanted!r}.{hint} Its columns are {listed}.")

    def _look_like_data(self) -> bool:
        """pandas names columns 0, 1, 2 and so on by default, and those are a header."""
        numbers = [name for name in self._by_key if re.fullmatch(_NUMBER, name)]
        if len(numbers) > 2 and numbers == list(map(str, range(len(numbers)))):
            return False
        return 2 * len(numbers) >= len(self._by_key) or not all(map(str.isdigit, numbers))


def numeric_fields(column: str, cell: object) -> list[str]:
    """Names the fields of a nested cell that may hold scores, with the likeliest first."""

    def fields(name: str, value: object) -> Iterator[tuple[int, str]]:
        if isinstance(value, list) and value and all(type(x) in (int, float) for x in value):
            yield 0, name
        elif isinstance(value, list | dict):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from fields(f"{name}.{key}", inner)
        elif type(value) in (int, float, str) and re.fullmatch(_NUMBER, str(value)):
            yield 1 + isinstance(value, int), name

    ranked = sorted(fields(column, cell), key=lambda field: field[0])
    return [name for _, name in ranked if name != column]


def pattern_of(wanted: str) -> re.Pattern[str]:
    """Compiles a pattern for `name_key`s, which captures each `*` and a matrix's index."""
    return re.compile("(.*)".join(map(re.escape, name_key(wanted).split("*"))) + r"(\[\d+\])?")


def natural_order(name: object) -> tuple[str, str]:
    """A key that sorts `part-2` before `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)), str(name)


def name_key(name: str) -> str:
    return " ".join(name.split()).casefold()
