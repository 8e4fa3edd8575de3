"""A file of predictions, as the arguments of any metric, with errors that point into the file."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.errors import RowError, as_keyword
from fairsel_fast.inputs.columns import as_tensor
from fairsel_fast.inputs.identities import Members
from fairsel_fast.inputs.input_warnings import ScoreProblem
from fairsel_fast.metrics import CoverageAreas, NamedGroups, coverage_areas
from fairsel_fast.tables.bands import parse_bins
from fairsel_fast.tables.formats.frame import Source
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.names import missing_names
from fairsel_fast.tables.predictions.facts import (
    check_same,
    coded_labels,
    read_events,
    read_outcomes,
    read_some_labels,
    read_weights,
)
from fairsel_fast.tables.predictions.grouping import (
    identity_columns,
    read_identity_columns,
    read_intersection,
)
from fairsel_fast.tables.predictions.ids import Ids, missing_ids, read_cluster_column, repeats_note
from fairsel_fast.tables.predictions.joins import ONLY_EVENTS, Join, align
from fairsel_fast.tables.predictions.labels import Classes
from fairsel_fast.tables.predictions.scores import problems_of, read_scores
from fairsel_fast.tables.predictions.sources import Sources
from fairsel_fast.tables.predictions.tasks import (
    ColumnsByKeyword,
    TaskColumns,
    expand_patterns,
    tasks_of,
)
from fairsel_fast.tables.selection import DROP_MISSING, complete_rows, parse_where
from fairsel_fast.tables.table import Table
from fairsel_fast.tables.writer import write_with_columns


class Predictions:
    """Scores from a file, frame or table, and whichever of labels, groups and weights are named.

    `scores` maps a keyword of the metrics, such as `"logits"`, to its column, or to one column for
    each class. Several `group` columns are intersected. Rows whose group is among `unknown_groups`
    belong to no group; `""` or `"nan"` there stands for a missing value. docs/files.md explains
    the other options, under their flags. `suggest_cluster` lets the note on repeated ids advise
    `--cluster`. `outcome` is the metrics' keyword for the column `label`: "labels", "correct" or
    "loss". With several labels, or attributes in `each`, this is the first of :meth:`several`.
    With `drop_missing=None`, an error offers no flag for a missing cell. If `partly_labelled`, a
    row with no label, or one that a joined file of labels lacks, is kept with the label NaN.

    Attributes:
        label, attribute: the columns of this reading's labels and, out of `each`, its groups.
        labels, groups, weights, counts: as the metrics take them, or None.
        clusters: an integer code for each row, or None.
        scores: the keyword arguments that hold the scores, such as `{"logits": array}`.
        class_names: the classes' words in class order, or None if they have only numbers.
        notes: what a user should be told about the reading, as sentences.
    """

    def __init__(
        self,
        path: Source | Table,
        *,
        scores: ColumnsByKeyword,
        label: str | None = None,
        group: str | Sequence[str] | None = None,
        unknown_groups: Collection[str] = (),
        identities: Sequence[str] = (),
        identity_cut: float | None = None,
        by_label: bool = False,
        weight: str | None = None,
        count: str | None = None,
        cluster: str | None = None,
        suggest_cluster: bool = False,
        cut: float | None = None,
        classes: Classes | None = None,
        id: str | None = None,
        join: Join | None = None,
        outcome: str = "labels",
        each: Sequence[str] = (),
        bins: Sequence[str] = (),
        where: Sequence[str] = (),
        drop_missing: bool | None = False,
        partly_labelled: bool = False,
    ) -> None:
        groups = [group] if isinstance(group, str) else list(group or ())
        has_labels = label is not None or (join is not None and join.lists_events)
        if (groups or each) and identities:
            raise ValueError("give --group or --identity, not both")
        if by_label and not (has_labels and outcome == "labels" and (groups or each or identities)):
            raise ValueError("--by-label needs labels, and --group or --identity")
        if join is not None and id is None:
            raise ValueError("--join needs --id COL, the column that matches the files' rows")
        self.cut, self._id, self._outcome = cut, id, outcome
        self._given_classes, self._named_scores = classes or Classes(), scores
        self._unknown, self._identity_cut, self._by_label = unknown_groups, identity_cut, by_label
        self._weight, self._cluster, self._drop_missing = weight, cluster, drop_missing
        self._partly_labelled = partly_labelled
        self._count = count
        self._where, self._given_bins = parse_where(where), list(bins)

        # Ids that serve as clusters are the first file's, though both files have them.
        self._by_id = cluster is not None and id is not None and name_key(cluster) == name_key(id)
        facts = [x for x in (weight, count, None if self._by_id else cluster) if x is not None]
        hints = [name for names in scores.values() for name in names]
        hints += [*facts, *groups, *each, *identities, *self._where, *filter(None, [label])]
        self._sources = sources = Sources(path, id, join, hints)
        self.path, self._table, header = sources.first.path, sources.first, sources.header
        self._tasks = tasks_of(label, scores, header, self._table.header)
        self._shared_groups = list(dict.fromkeys(header.matching(groups)))
        self._attributes: list[str | None] = [*dict.fromkeys(header.matching(each))] or [None]
        self._identities = identity_columns(identities, header)
        groups = [*self._shared_groups, *filter(None, self._attributes)]
        self._bins = parse_bins(bins, groups) if groups or has_labels else {}

        wanted = [name for task in self._tasks for names in task.scores.values() for name in names]
        facts += [*groups, *(name for names in self._identities for name in names)]
        self._table.want([name for name in wanted + facts if name in self._table.header])
        sources.want(filter(None, (task.label for task in self._tasks)), facts)
        self._table.want([*wanted, *filter(None, [id])])
        # New rows need not have the columns by which the labelled ones were chosen.
        sources.select(self._where, strict=has_labels)
        for table in sources.in_step:
            table.missing_advice = {False: DROP_MISSING, True: "", None: None}[drop_missing]
        self._all_rows, self._read_groups = sources.rows, dict[str | None, Any]()

        self.notes: list[str]
        self.scores: dict[str, NDArray[Any]]
        self._read(self._tasks[0], self._attributes[0])
        self.notes = [*sources.notes, *self._selection_notes(has_labels), *self.notes]
        if id is not None and not self._by_id:
            repeated = (
                sources.repeated if len(sources.in_step) > 1 else Ids(self._table, id).repeated()
            )
            if repeated:
                self.notes.append(repeats_note(repeated, id, suggest_cluster and cluster is None))

    @property
    def readings(self) -> int:
        return len(self._tasks) * len(self._attributes)

    @property
    def has_several_labels(self) -> bool:
        return len(self._tasks) > 1

    def several(self) -> Iterator["Predictions"]:
        """Yields the predictions for each label and attribute, without rereading the file."""
        yield self
        for task, attribute in list(product(self._tasks, self._attributes))[1:]:
            other = copy(self)
            other._read(task, attribute)
            yield other

    def _read(self, task: TaskColumns, attribute: str | None) -> None:
        sources, self._task, self.label, self.attribute = self._sources, task, task.label, attribute
        self._classes = copy(self._given_classes)  # It learns the words of its own column.
        self.notes = []
        self._origins: dict[str, tuple[Table, Sequence[str]]] = {}
        groups = [*self._shared_groups, *filter(None, [attribute])]
        self._own_facts = [x for x in (task.label, *groups) if x and sources[x] is self._table]
        sources.rows = self._all_rows
        if self._drop_missing:
            kept, self.notes = complete_rows(self.path, self._missing_cells(groups))
            sources.keep(kept)
        self._rows, has_all_rows = sources.rows, not self.notes

        self.labels = self._read_labels()
        self._read_scores(task.scores)
        self.class_names = self._classes.words() or self._score_titles()
        self.weights: NDArray[np.float64] | None = None
        if self._weight is not None:
            self._origins["weights"] = sources[self._weight], [self._weight]
            self.weights = read_weights(sources[self._weight], self._weight)
        self.counts: NDArray[np.float64] | None = None
        if self._count is not None:
            self._origins["counts"] = sources[self._count], [self._count]
            self.counts = read_weights(sources[self._count], self._count, are_counts=True)
        self.clusters = None if self._cluster is None else read_cluster_column(self._cluster_ids())
        shared = self._read_groups if has_all_rows and not self._by_label else {}
        if attribute not in shared:
            shared[attribute] = self._groups_of(groups)
        self.groups: NamedGroups | Members | None = shared[attribute]

    def _selection_notes(self, has_labels: bool) -> Iterator[str]:
        second = self._sources.second
        for column in () if has_labels else self._where:
            if not (self._table.has(column) or (second is not None and second.has(column))):
                yield f"{self.path} has no column {column!r}, so --where does not apply to it."
        if self._where and not has_labels and len(self) < self._table.file_rows:
            yield f"--where keeps {len(self):,} of {self._table.file_rows:,} rows of {self.path}."
        if self.labels is None or self._outcome != "labels" or self.label is None:
            return
        lost_rows = len(self) < self._table.file_rows and self._sources[self.label] is second
        if second is not None and lost_rows and (self.labels == 1).all():
            yield f"No row that {second.path} holds has label 0; {ONLY_EVENTS}."

    def _missing_cells(self, groups: Sequence[str]) -> dict[str, NDArray[np.bool_]]:
        sources, table, missing = self._sources, self._table, {}
        if self.label and sources[self.label] in sources.in_step and not self._partly_labelled:
            missing[self.label] = self._classes.missing(sources[self.label], self.label)
        for keyword, names in self._task.scores.items():
            if keyword == "predictions":
                missing[names[0]] = self._classes.missing(table, names[0])
            else:
                missing.update(
                    zip(names, table.missing_numbers(names, stray_word=True), strict=True)
                )
        for name in groups:
            missing[name] = missing_names(sources[name], name, self._unknown, name in self._bins)
        for name in filter(None, (self._weight, self._count)):
            [missing[name]] = sources[name].missing_numbers([name])
        if self._cluster is not None:
            missing[self._cluster] = missing_ids(self._cluster_ids())
        return missing

    def _cluster_ids(self) -> Ids:
        assert self._cluster is not None
        return Ids(self._table if self._by_id else self._sources[self._cluster], self._cluster)

    def _groups_of(self, groups: Sequence[str]) -> NamedGroups | Members | None:
        sources, label, cells = self._sources, self.label, None
        if self._by_label and self.labels is not None:
            title = "event" if label is None else sources[label].spelling(label).strip()
            cells = coded_labels(self.labels, title, self._classes)
        if groups:
            columns = [(sources[name], name) for name in groups]
            intersection, notes = read_intersection(columns, self._unknown, cells, self._bins)
            self.notes += notes
            return intersection
        wanted = [[(sources[name], name) for name in names] for names in self._identities]
        return read_identity_columns(wanted, self._identity_cut, cells) if wanted else None

    def _read_labels(self) -> NDArray[Any] | None:
        sources, label = self._sources, self.label
        if self._partly_labelled and label is not None:
            self._origins[self._outcome] = sources[label], [label]
            labels, notes = read_some_labels(sources, label, self._classes)
            self.notes += notes
            return labels
        if sources.lists_events:
            labels, notes = read_events(sources, label, self._classes)
            self.notes += notes
            return labels
        if label is None:
            return None
        self._origins[self._outcome] = sources[label], [label]
        return read_outcomes(sources[label], label, self._outcome, self._classes)

    def score_problems(self) -> list[ScoreProblem]:
        """Lists signs that the scores are reversed, or are not of the kind that was named."""
        return problems_of(self.arguments, self._outcome)

    def __len__(self) -> int:
        return len(next(iter(self.scores.values()), self.labels))  # type: ignore[arg-type]

    @property
    def arguments(self) -> dict[str, Any]:
        """Returns the keyword arguments of a metric, leaving out those that were not named."""
        named: dict[str, Any] = {self._outcome: self.labels, "groups": self.groups, **self.scores}
        named |= {"cut": self.cut, "weights": self.weights, "clusters": self.clusters}
        named["counts"] = self.counts
        return {keyword: value for keyword, value in named.items() if value is not None}

    def arguments_on(self, device: torch.device) -> dict[str, Any]:
        """Returns `arguments` with the scores on `device`. A metric moves the rest there."""
        scores = {name: as_tensor(name, values, device) for name, values in self.scores.items()}
        return self.arguments | scores

    @property
    def score_columns(self) -> dict[str, list[str]]:
        """Maps each score keyword to its columns, with patterns expanded."""
        return {keyword: list(names) for keyword, names in self._task.scores.items()}

    @property
    def table(self) -> Table:
        """This is the table of scores, narrowed to these rows."""
        return self._table

    @property
    def roles(self) -> dict[str, str]:
        """Maps each column in use to its role, with the scores first."""
        named: dict[str, Sequence[str | None]] = {
            "the score": [name for names in self._task.scores.values() for name in names],
            "the label": [self.label],
            "the group": [*self._shared_groups, *(x for each in self._identities for x in each)],
            "about the rows": [self._weight, self._count, self._cluster, self._id, *self._where],
        }
        return {name: role for role, names in named.items() for name in names if name}

    @property
    def grouping(self) -> dict[str, Any]:
        """These keywords read the groups of other rows in the same way as these were read."""
        return {
            "group": self._shared_groups,
            "unknown_groups": list(self._unknown),
            "bins": self._given_bins,
            "identities": ["&".join(names) for names in self._identities],
            "identity_cut": self._identity_cut,
        }

    def text_column(self, name: str) -> NamedGroups:
        """A further column of either file for these rows, with its cells kept as text."""
        self._sources.rows = self._rows
        self._sources.want([], [name])
        values, ids = self._sources[name].categories(name)
        return NamedGroups(ids, values)

    def number_column(self, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
        """A further column of either file for these rows, as numbers."""
        self._sources.rows = self._rows
        self._sources.want([], [name])
        return self._sources[name].numbers(name, allow_missing=allow_missing)

    def has_column(self, name: str) -> bool:
        return all(map(self._table.has, self._table.header.matching([name])))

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
            self._sources.rows = self._rows
            expected = error.expected_with(spell)
            if error.argument not in self._origins:
                place = f"{self.path}, {self._table.locate(error.row)}"
                raise ValueError(
                    f"{place}: found {error.value!r} among the {error.argument}; "
                    f"expected {expected}"
                ) from error
            table, names = self._origins[error.argument]
            if error.argument in ("labels", "predictions", "correct"):
                expected += self._classes.advice(self.arguments[error.argument])
            row = np.atleast_1d(self.arguments[error.argument][error.row])
            culprit = int((np.isnan(row) | (row == error.value)).argmax())
            column = names[min(culprit, len(names) - 1)]  # One column may hold lists.
            raise table.cell_error(column, error.row, expected) from error

    def against(
        self,
        path: Path | None = None,
        scores: ColumnsByKeyword | None = None,
        label: str | None = None,
    ) -> "Predictions":
        """Returns the same rows, in this order, with another model's scores.

        They are other columns of this file, or they are in `path`, whose rows are matched by id if
        one was named, and else by position. Labels and groups that both hold must agree. In
        a task with no classes, `label` is that model's column of outcomes.
        """
        scores = scores or self._named_scores
        other = copy(self)
        other.notes, other._origins, other._named_scores = [], dict(self._origins), scores
        if path is not None:
            hints = [*(name for names in scores.values() for name in names), *self._where]
            theirs = Sources(path, self._id, None, [*hints, *self._own_facts])
            other.path, other._table = path, theirs.first
            for names in expand_patterns(scores, theirs.header).values():
                other._table.want(names)
            theirs.select(self._where, strict=False)
            facts = list(filter(other._table.has, self._own_facts))
            # Whether an answer is right differs between models, so only the groups can be checked.
            facts = [x for x in facts if x != self.label or self._outcome == "labels"]
            witness = self.label if self._outcome == "labels" else next(iter(facts), None)
            other.notes = align(self._table, other._table, self._id, witness in facts)
            advice = "" if self._id else " (--id COL matches rows in any order)"
            for column in facts:
                classes = self._classes if column == self.label else None
                check_same(self._table, other._table, column, classes, advice)
        other._table.missing_advice = ""
        if self._outcome != "labels":
            label = str(label or self.label)
            other._origins[self._outcome] = other._table, [label]
            other.labels = read_outcomes(other._table, label, self._outcome, self._classes)
        other._read_scores(expand_patterns(scores, other._table.header))
        return other

    def write(self, out: Path, columns: Mapping[str, Any]) -> list[str]:
        """Copy the file to `out`, with `columns` added. See `write_with_columns`."""
        self._sources.rows = self._rows
        return write_with_columns(self._table, out, columns)

    def _read_scores(self, columns: ColumnsByKeyword) -> None:
        table = self._table
        self.scores, columns, notes = read_scores(
            table, columns, self._named_scores, self._classes, self.labels
        )
        if self.cut is not None and any(x.shape[1:] > (2,) for x in self.scores.values()):
            raise ValueError("--cut applies to a single logit, probability or score for each row")
        self._task = TaskColumns(self.label, columns)
        self._origins |= {keyword: (table, names) for keyword, names in columns.items()}
        self.notes += notes

    def _score_titles(self) -> list[str] | None:
        """Returns the names of the score columns, if each class has one."""
        names = next(iter(self.score_columns.values()), [])
        return [self._table.spelling(x).strip() for x in names] if len(names) > 1 else None
