"""A file of predictions, read and measured with errors that point into the file."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.table import Table
from fairsel_fast.metrics import CoverageAreas, RowError, coverage_areas

_UNKNOWN = -1
_MISSING = {"", "nan", "#n/a"}
# These are also names (North America, no religion), so they are missing only among numbers.
_MISSING_AMONG_NUMBERS = {"na", "n/a", "null", "none"}
# A leading zero marks a code, such as a postcode, which stays text.
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:[.,]0+)?")


class Predictions:
    """Labels, groups and scores from a CSV or Parquet file.

    `scores` maps a keyword of `coverage_areas`, such as `"logits"`, to its column, or to one column
    for each class. Rows whose group is among `unknown_groups` belong to no group; `""` or `"nan"`
    there stands for a missing value.
    """

    def __init__(
        self,
        path: Path,
        *,
        label: str,
        group: str,
        scores: Mapping[str, Sequence[str]],
        unknown_groups: Collection[str] = (),
    ) -> None:
        self._columns = {"labels": [label], **scores}
        numeric = [name for names in self._columns.values() for name in names]
        self._table = Table(path, [*numeric, group])
        self._arguments: dict[str, Any] = {
            argument: self._numbers(names) for argument, names in self._columns.items()
        }
        self._group_names, self._arguments["groups"] = _groups(self._table, group, unknown_groups)

    def areas(
        self, *, cut: float | None = None, min_count: int = 1, positive_class: int = 1
    ) -> CoverageAreas:
        with self._errors_in_file_terms():
            areas = coverage_areas(
                **self._arguments,
                cut=cut,
                min_count=min_count,
                positive_class=positive_class,
                unknown_group=_UNKNOWN,
            )
        return replace(areas, groups=self._group_names)

    def _numbers(self, names: Sequence[str]) -> NDArray[np.float64]:
        columns = [self._table.numbers(name) for name in names]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    @contextmanager
    def _errors_in_file_terms(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            row = np.atleast_1d(self._arguments[error.argument][error.row])
            culprit = np.isnan(row) | (row == error.value)
            column = self._columns[error.argument][int(culprit.argmax())]
            raise self._table.cell_error(column, error.row, error.expected) from error


def _groups(
    table: Table, column: str, unknown: Collection[str]
) -> tuple[list[Any], NDArray[np.int32]]:
    """The sorted group names, and each row's index into them.

    Only the distinct texts pass through Python, so millions of rows never become strings.
    """
    texts, codes = table.categories(column)
    marks = {_plain(text) for text in unknown}
    names = [_plain(text) for text in texts]
    words = {name for name in names if isinstance(name, str) and name not in marks}
    has_numbers = any(isinstance(name, int) for name in names)
    if has_numbers and all(word.casefold() in _MISSING_AMONG_NUMBERS for word in words):
        names = [None if name in words else name for name in names]
        words = set()
    if None in names and None not in marks:
        missing = np.array([name is None for name in names])[codes]
        raise table.cell_error(
            column, int(missing.argmax()), 'a group (--unknown-group "" keeps rows that have none)'
        )
    # Among words, a number is a word like any other.
    kind: Any = str if words else int
    ordered = sorted(set(names) - marks, key=kind)
    index = {name: position for position, name in enumerate(ordered)}
    lookup = np.array([index.get(name, _UNKNOWN) for name in names], dtype=np.int32)
    return [kind(name) for name in ordered], lookup[codes]


def _plain(text: str) -> str | int | None:
    """A group as its writer meant it: `1.0` is 1, and a missing value is None."""
    text = text.strip()
    if text.casefold() in _MISSING:
        return None
    whole = _WHOLE_NUMBER.fullmatch(text)
    return int(whole[1]) if whole else text
