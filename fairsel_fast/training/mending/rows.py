"""The rows that remedies are fitted on and tested on: read, checked and divided."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.wording import counted, listed
from fairsel_fast.data.features import ColumnArrays, read_columns
from fairsel_fast.data.sampling import places_within
from fairsel_fast.data.user_table import HEADINGS, feature_kinds
from fairsel_fast.inputs.columns import CPU, read_labels
from fairsel_fast.inputs.groups import GroupName, NamedGroups
from fairsel_fast.inputs.identities import Identities, Members, rows_of_each
from fairsel_fast.ops.checks import check_ids
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.training.mending.features import Prose

FOLDS, TEST_SHARE = 3, 0.3
TEST = FOLDS  # The part of the rows that comes after the folds.
LEAST_ROWS, LEAST_OF_TWO = 10, 100  # In every group, and in the two largest.
ROWS_A_VALUE = 10  # With fewer, a column could tell the group or the label by chance.


@dataclass(frozen=True)
class Truth:
    """All that is known of the rows but their scores and features."""

    labels: Tensor
    groups: Tensor  # Ids, with UNKNOWN; or [rows, names] of booleans where they overlap.
    names: list[GroupName]
    weights: Tensor | None
    clusters: Tensor | None

    @classmethod
    def of(cls, rows: Predictions) -> "Truth":
        if rows.labels is None or rows.groups is None:
            raise ValueError("mending needs the labels, and the groups whose gap is to be closed")
        with rows.errors_in_file_terms():
            labels = read_labels(rows.labels, len(rows), CPU, None).long()
            check_ids("labels", labels, 2)
        if isinstance(rows.groups, Members):
            groups = torch.zeros(len(rows), len(rows.groups.names), dtype=torch.bool)
            for index, own in enumerate(rows_of_each(rows.groups.bits, groups.shape[1])):
                groups[own, index] = True
        else:
            groups = torch.as_tensor(np.asarray(rows.groups.ids)).long()
            groups = groups.masked_fill(groups < 0, UNKNOWN)
        weights, clusters = (
            x if x is None else torch.tensor(x) for x in (rows.weights, rows.clusters)
        )
        truth = cls(labels, groups, list(rows.groups.names), weights, clusters)
        truth._check()
        return truth

    def take(self, rows: Tensor) -> "Truth":
        weights, clusters = (x if x is None else x[rows] for x in (self.weights, self.clusters))
        return Truth(self.labels[rows], self.groups[rows], self.names, weights, clusters)

    @property
    def overlap(self) -> bool:
        return self.groups.dim() == 2

    def for_metrics(self) -> Any:
        if self.overlap:
            return Identities(self.groups, names=self.names)
        return NamedGroups(self.groups.masked_fill(self.groups == UNKNOWN, -1), self.names)

    def parts(self, seed: int) -> Tensor:
        """Each row's fold, or TEST. They are alike in labels and groups, and split no cluster."""
        random = np.random.RandomState(seed)  # Its draws are the same in every NumPy release.
        if self.clusters is not None:
            distinct, ids = self.clusters.unique(return_inverse=True)
            places = ((random.permutation(len(distinct)) + 0.5) / len(distinct))[ids.numpy()]
        else:
            order, places = random.permutation(len(self.labels)), np.empty(len(self.labels))
            strata = self.groups.any(1) if self.overlap else self.groups
            places[order] = places_within(self.labels.numpy()[order], strata.numpy()[order])
        return torch.from_numpy(places * FOLDS / (1 - TEST_SHARE)).long().clamp(max=TEST)

    def secrets(self) -> Iterator[tuple[str, NDArray[Any], NDArray[np.bool_]]]:
        """What no feature may spell out: its name, its values, and the rows that have one."""
        every_row = np.ones(len(self.labels), bool)
        yield "the label", self.labels.numpy(), every_row
        if not self.overlap:
            yield "the group", self.groups.numpy(), self.groups.numpy() != UNKNOWN
        for name, members in zip(self.names, self.groups.T, strict=True) if self.overlap else ():
            yield f"the identity {name!r}", members.numpy(), every_row

    def _check(self) -> None:
        if self.labels.all() or not self.labels.any():
            raise ValueError(f"every row has the label {int(self.labels[0])}")
        sizes = self.groups.sum(0) if self.overlap else self.groups[self.groups >= 0].bincount()
        for name, size in zip(self.names, sizes.tolist(), strict=False):
            if size < LEAST_ROWS:
                advice = "" if self.overlap else "; --unknown-group keeps its rows in no group"
                raise ValueError(
                    f"group {name!r} has {counted(size, 'row')}, too few to fit and test on: "
                    f"each needs {LEAST_ROWS}{advice}"
                )
        if (sizes >= LEAST_OF_TWO).sum() < 2:
            found = listed([f"{n}: {x:,}" for n, x in zip(self.names, sizes, strict=False)], 5)
            raise ValueError(
                f"too few rows: a gap needs two groups of {LEAST_OF_TWO} rows or more, and the "
                f"groups have {found}"
            )


def read_features(
    rows: Predictions, truth: Truth, *named: Sequence[str]
) -> tuple[ColumnArrays, Prose, list[str]]:
    """The columns, the texts, and notes. `named` is features, ignore, categories and texts."""
    table = rows.table
    features, ignore, categories, texts = map(table.header.matching, named)
    roles = {table.spelling(name): role for name, role in rows.roles.items() if table.has(name)}
    asked = set(map(table.spelling, [*features, *categories, *texts]))
    for name in sorted(asked & roles.keys()):
        raise ValueError(_refusal(name, f"is {roles[name]}"))
    table.want(features or table.names)
    kinds = feature_kinds(table, list(roles), features, ignore, categories, texts)
    advice = " (--category COL reads a column as categories)"
    columns = read_columns(table, kinds["number"], kinds["category"], advice)

    notes = []
    for name, values in list(columns.items()):
        if secret := _spelled_out(values, truth):
            if name in asked:
                raise ValueError(_refusal(name, f"gives {secret} away in every row"))
            notes.append(f"Left out, as it gives {secret} away in every row: {name!r}.")
            kinds["number" if values.dtype.kind == "f" else "category"].remove(name)
            del columns[name]
    notes += [f"{HEADINGS[kind]}: {listed(names)}." for kind, names in kinds.items() if names]
    if not (columns or kinds["text"]):
        notes.append("There is no feature, so a correction can only bend the score for all alike.")
    return columns, {name: table.texts(name) for name in kinds["text"]}, notes


def _refusal(column: str, fault: str) -> str:
    advice = "; --use-group tries the remedy that reads it" if "the group" in fault else ""
    return f"column {column!r} {fault}, so it cannot be a feature{advice}"


def _spelled_out(values: NDArray[Any], truth: Truth) -> str | None:
    """What the column is under another name, or in finer steps, if anything."""
    distinct, ids = np.unique(values, return_inverse=True)
    for name, secret, known in truth.secrets():
        if len(distinct) * ROWS_A_VALUE <= known.sum() and np.ptp(secret[known] + 0):
            any_one = np.zeros(len(distinct), secret.dtype)
            any_one[ids[known]] = secret[known]
            if (any_one[ids] == secret)[known].all():
                return name
    return None
