"""A file of predictions, read and measured with errors that point into the file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.names import read_groups
from fairsel_fast.data.splits import UNKNOWN
from fairsel_fast.data.table import Table
from fairsel_fast.metrics import CoverageAreas, RowError, coverage_areas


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
        self._group_names, groups = read_groups(self._table, group, unknown_groups)
        self._arguments["groups"] = groups

    def areas(
        self, *, cut: float | None = None, min_count: int = 1, positive_class: int = 1
    ) -> CoverageAreas:
        with self._errors_in_file_terms():
            areas = coverage_areas(
                **self._arguments,
                cut=cut,
                min_count=min_count,
                positive_class=positive_class,
                unknown_group=UNKNOWN,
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
