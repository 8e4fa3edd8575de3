"""A file of predictions, as the arguments of any metric, with errors that point into the file."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.errors import RowError, as_keyword
from fairsel_fast.inputs.columns import as_tensor
from fairsel_fast.inputs.identities import Members
from fairsel_fast.inputs.scores import KINDS
from fairsel_fast.metrics import CoverageAreas, NamedGroups, coverage_areas
from fairsel_fast.tables.header import matching, name_key, title_of
from fairsel_fast.tables.names import names_differ
from fairsel_fast.tables.predictions.grouping import (
    NamedClasses,
    identity_columns,
    read_identity_columns,
    read_intersection,
)
from fairsel_fast.tables.predictions.ids import Ids, read_cluster_column, repeats_note
from fairsel_fast.tables.predictions.joins import Join, Joined, align
from fairsel_fast.tables.predictions.labels import Classes
from fairsel_fast.tables.table import Table
from fairsel_fast.tables.writer import write_with_columns

Scores = Mapping[str, Sequence[str]]
_ROUNDED_SUM = 0.1  # How far from 1 probabilities that were saved with few digits may add up.


class Predictions:
    """Scores from a file, and whichever of labels, groups and weights are named.

    `scores` maps a keyword of the metrics, such as `"logits"`, to its column, or to one column for
    each class. Several `group` columns are intersected. Rows whose group is among `unknown_groups`
    belong to no group; `""` or `"nan"` there stands for a missing value. docs/files.md explains
    the other options, under their flags. `suggest_cluster` lets the note on repeated ids advise
    `--cluster`.

    Attributes:
        labels, groups, weights: as the metrics take them, or None.
        clusters: an integer code for each row, or None.
        scores: the keyword arguments that hold the scores, such as `{"logits": array}`.
        class_names: the classes' words in class order, or None if they have only numbers.
        notes: what a user should be told about the reading, as sentences.
    """

    def __init__(
        self,
        path: Path,
        *,
        scores: Scores,
        label: str | None = None,
        group: str | Sequence[str] | None = None,
        unknown_groups: Collection[str] = (),
        identities: Sequence[str] = (),
        identity_cut: float | None = None,
        by_label: bool = False,
        weight: str | None = None,
        cluster: str | None = None,
        suggest_cluster: bool = False,
        cut: float | None = None,
        classes: Classes | None = None,
        id: str | None = None,
        join: Join | None = None,
    ) -> None:
        groups = [group] if isinstance(group, str) else list(group or ())
        if groups and identities:
            raise ValueError("give --group or --identity, not both")
        if by_label and (label is None or not (groups or identities)):
            raise ValueError("--by-label needs labels, and --group or --identity")
        if join is not None and id is None:
            raise ValueError("--join needs --id COL, the column that matches the files' rows")
        self.path, self.cut, self._id, self._label = path, cut, id, label
        self._classes = classes or Classes()
        self._named_scores = scores
        self.notes: list[str] = []
        self._origins: dict[str, tuple[Table, list[str]]] = {}

        # Ids that serve as clusters are the first file's, though both files have them.
        by_id = cluster is not None and id is not None and name_key(cluster) == name_key(id)
        named = (label, *groups, weight, None if by_id else cluster)
        facts = [name for name in named if name is not None]
        hints = [*facts, *identities, *(part for each in identities for part in each.split(","))]
        self._table = _open(path, scores, id, hints)
        joined = None if join is None else Joined(self._table, str(id), join, hints)
        parts = identity_columns(identities, (joined or self._table).names)
        names = [*facts, *(name for each in parts for name in each)]
        if joined is None:
            self._table.want(names)
            table_of = dict.fromkeys(names, self._table)
        else:
            table_of, self.notes = joined.tables_of(names), joined.notes
        if id is not None and not by_id:
            repeated = Ids(self._table, id).repeated() if joined is None else joined.repeated
            if repeated:
                self.notes.append(repeats_note(repeated, id, suggest_cluster and cluster is None))

        self._own_facts = [
            x for x in (label, *groups) if x is not None and table_of[x] is self._table
        ]

        self.labels = None
        if label is not None:
            self.labels = self._classes.labels(table_of[label], label)
            self._origins["labels"] = table_of[label], [label]
        self.scores = self._read_scores(scores)
        self.class_names = self._classes.words() or self._score_titles()
        self.weights = None if weight is None else self._read_weights(table_of[weight], weight)
        self.clusters = None
        if cluster is not None:
            self.clusters = read_cluster_column(
                Ids(self._table if by_id else table_of[cluster], cluster)
            )
        self.groups: NamedGroups | Members | None = None
        cells = self._label_cells() if by_label else None
        if groups:
            columns = [(table_of[name], name) for name in groups]
            self.groups, notes = read_intersection(columns, unknown_groups, cells)
            self.notes += notes
        elif parts:
            wanted = [[(table_of[name], name) for name in each] for each in parts]
            self.groups = read_identity_columns(wanted, identity_cut, cells)

    def __len__(self) -> int:
        return len(next(iter(self.scores.values())))

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of a metric. What was not named is left out."""
        named: dict[str, Any] = {"labels": self.labels, "groups": self.groups, **self.scores}
        named |= {"cut": self.cut, "weights": self.weights, "clusters": self.clusters}
        return {keyword: value for keyword, value in named.items() if value is not None}

    def arguments_on(self, device: torch.device) -> dict[str, Any]:
        """`arguments`, with the scores on `device`, to which a metric then brings the rest."""
        scores = {name: as_tensor(name, values, device) for name, values in self.scores.items()}
        return self.arguments | scores

    @property
    def score_columns(self) -> dict[str, list[str]]:
        """The columns behind each keyword of the scores, with patterns spelled out."""
        return _score_names(self._table, self._named_scores)

    def has_column(self, name: str) -> bool:
        return all(map(self._table.has, matching(self._table.names, name)))

    def take_labels_from(self, other: "Predictions") -> None:
        """`other` is another reading of the same rows."""
        self.labels, self._origins["labels"] = other.labels, other._origins["labels"]

    def areas(
        self, *, cut: float | None = None, min_count: int = 1, positive_class: int = 1
    ) -> CoverageAreas:
        arguments: dict[str, Any] = self.arguments | ({} if cut is None else {"cut": cut})
        with self.errors_in_file_terms():
            return coverage_areas(**arguments, min_count=min_count, positive_class=positive_class)

    @contextmanager
    def errors_in_file_terms(self, spell: Callable[[str], str] = as_keyword) -> Iterator[None]:
        """Turns a metric's RowError into a ValueError that names the file, row and column.

        `spell` writes the keywords that its advice names.
        """
        try:
            yield
        except RowError as error:
            expected = error.expected_with(spell)
            if error.argument not in self._origins:
                place = f"{self.path}, {self._table.locate(error.row)}"
                raise ValueError(
                    f"{place}: found {error.value!r} among the {error.argument}; "
                    f"expected {expected}"
                ) from error
            table, names = self._origins[error.argument]
            row = np.atleast_1d(self.arguments[error.argument][error.row])
            culprit = int((np.isnan(row) | (row == error.value)).argmax())
            column = names[min(culprit, len(names) - 1)]  # One column may hold lists.
            raise table.cell_error(column, error.row, expected) from error

    def against(self, path: Path | None = None, scores: Scores | None = None) -> "Predictions":
        """The same rows, in this order, with another model's scores.

        They are other columns of this file, or they are in `path`, whose rows are matched by id if
        one was named, and else by position. Labels and groups that both hold must agree.
        """
        scores = scores or self._named_scores
        other = copy(self)
        other.notes, other._origins, other._named_scores = [], dict(self._origins), scores
        if path is not None:
            other.path, other._table = path, _open(path, scores, self._id, self._own_facts)
            label = self._label if self._label in self._own_facts else None
            other.notes = align(self._table, other._table, self._id, label)
            for column in filter(other._table.has, self._own_facts):
                self._check_same(other._table, column)
        other.scores = other._read_scores(scores)
        return other

    def write(self, out: Path, columns: Mapping[str, Any]) -> list[str]:
        """Copy the file to `out`, with `columns` added. See `write_with_columns`."""
        return write_with_columns(self._table, out, columns)

    def _check_same(self, other: Table, column: str) -> None:
        if column == self._label:
            differs = self._classes.labels(other, column) != self.labels
        else:
            differs = names_differ(self._table, other, column)
        if differs.any():
            row = int(differs.argmax())
            advice = "" if self._id else " (--id COL matches rows in any order)"
            same = f"{self._table.written(column, row)!r}, as in {self.path}{advice}"
            raise other.cell_error(column, row, same)

    def _read_scores(self, scores: Scores) -> dict[str, NDArray[Any]]:
        table, read = self._table, {}
        for keyword, names in _score_names(table, scores).items():
            self._origins[keyword] = table, names
            if keyword == "predictions":
                read[keyword] = self._classes.predictions(table, names[0])
            elif _is_by_class(keyword):
                read[keyword] = self._read_by_class(names)
                if len(names) > 1 and any("*" in x and x not in names for x in scores[keyword]):
                    self.notes.append(f"The classes' columns are, in order: {names}.")
                if KINDS[keyword].is_probability and (
                    count := _rows_not_summing_to_one(read[keyword])
                ):
                    self.notes.append(
                        f"In {count:,} rows the probabilities do not add up to 1. They are read "
                        "as one model's classes; --against compares two models."
                    )
            else:
                table.check_thousands_points(names[0])
                read[keyword] = table.numbers(names[0])
        return read

    def _score_titles(self) -> list[str] | None:
        """The names of the score columns, where each class has one."""
        names = next(iter(self.score_columns.values()))
        return [title_of(self._table.spelling(x)) for x in names] if len(names) > 1 else None

    def _read_by_class(self, names: Sequence[str]) -> NDArray[Any]:
        table = self._table
        if len(names) > 1:
            values = np.empty((len(table), len(names)))
            for index, name in enumerate(names):
                values[:, index] = table.numbers(name)
        elif (lists := table.matrix(names[0])) is not None:
            values = lists
        else:
            # One float32 score ranks as its float64 would, in half the memory and time.
            single = table.as_stored(names[0], "FLOAT", ["FLOAT"])
            values = (table.numbers(names[0]) if single is None else single)[:, None]
        self._classes.check_count(values.shape[1])
        if values.shape[1] > 1 and self.cut is not None:
            raise ValueError("--cut applies to a single logit, probability or score for each row")
        return values[:, 0] if values.shape[1] == 1 else values

    def _read_weights(self, table: Table, column: str) -> NDArray[np.float64]:
        self._origins["weights"] = table, [column]
        table.check_thousands_points(column)
        weights = table.numbers(column)
        if not (good := np.isfinite(weights) & (weights >= 0)).all():
            raise table.cell_error(column, int(good.argmin()), "a finite weight of 0 or more")
        if not weights.any():
            raise ValueError(f"{table.path}: every weight in column {column!r} is 0")
        return weights

    def _label_cells(self) -> NamedClasses:
        assert self.labels is not None and self._label is not None
        values, ids = np.unique(self.labels, return_inverse=True)
        title = title_of(self._origins["labels"][0].spelling(self._label))
        return [f"{title}={self._classes.name_of(int(value))}" for value in values], ids


def _is_by_class(keyword: str) -> bool:
    return keyword in KINDS and KINDS[keyword].has_odds


def _rows_not_summing_to_one(probs: NDArray[np.float64]) -> int:
    return int((abs(probs.sum(1) - 1) > _ROUNDED_SUM).sum()) if probs.ndim == 2 else 0


def _score_names(table: Table, scores: Scores) -> dict[str, list[str]]:
    return {
        keyword: [name for each in wanted for name in matching(table.names, each)]
        if _is_by_class(keyword)
        else list(wanted)
        for keyword, wanted in scores.items()
    }


def _open(path: Path, scores: Scores, id: str | None, hints: Sequence[str]) -> Table:
    """The table, with no row read until all its wanted columns are known."""
    named = [name for names in scores.values() for name in names]
    ids = [] if id is None else [id]
    table = Table(path, [], optional=[*named, *ids, *hints])
    for names in (*_score_names(table, scores).values(), ids):
        table.want(names)
    return table
