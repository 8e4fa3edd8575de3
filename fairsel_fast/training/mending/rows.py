"""The rows that remedies are fitted on and tested on: read, checked and divided."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.wording import listed
from fairsel_fast.counts.inputs import Inputs, read_inputs
from fairsel_fast.data.feature_columns import FeatureColumns, NamedColumns, read_features
from fairsel_fast.data.sampling import places_within
from fairsel_fast.inputs.columns import CPU, read_labels
from fairsel_fast.inputs.groups import JOINER, NamedGroups
from fairsel_fast.inputs.identities import Members, rows_of_each
from fairsel_fast.ops.checks import check_ids
from fairsel_fast.tables.predictions import Predictions

FOLDS, TEST_SHARE = 3, 0.3
TEST = FOLDS  # The part of the rows that comes after the folds.
LEAST_OF_TWO = 100  # The two largest groups need this many rows.
ROWS_A_VALUE = 10  # With fewer, a column could tell the group or the label by chance.


@dataclass(frozen=True)
class Secret:
    """What no feature may spell out, for the `known` rows. It may be a number cut into bands."""

    name: str
    ids: NDArray[Any]
    known: NDArray[np.bool_]
    in_bands: bool = False

    def is_told_by(self, places: NDArray[Any], rows: NDArray[np.bool_]) -> bool:
        """`places` holds each cell's rank among a column's distinct values. Only `rows` count."""
        rows = rows & self.known
        places, ids = places[rows], self.ids[rows].astype(np.int64)
        if 2 * len(ids) <= self.known.sum() or not np.ptp(ids):
            return False
        if places.max() - places.min() == 1:  # It may be one group's column of a one-hot code.
            sides = places == places.min(), places == places.max()
            if any(np.array_equal(side, ids == ids[side.argmax()]) for side in sides):
                return True
        by_place = np.full(places.max() + 1, -1)
        by_place[places] = ids
        if (by_place[places] != ids).any():
            return False
        told = by_place[by_place >= 0]
        in_order = np.count_nonzero(np.diff(told)) < len(np.unique(told))
        return len(told) * ROWS_A_VALUE <= len(ids) or (self.in_bands and bool(in_order))


@dataclass(frozen=True)
class Labelled:
    """All that is known of the rows but their scores and features."""

    labels: Tensor
    groups: NamedGroups | Members
    weights: Tensor | None
    clusters: Tensor | None

    @classmethod
    def of(cls, rows: Predictions) -> Labelled:
        if rows.labels is None or rows.groups is None:
            raise ValueError("mending needs the labels, and the groups whose gap is to be closed")
        with rows.errors_in_file_terms():
            labels = read_labels(rows.labels, len(rows), CPU, None).long()
            check_ids("labels", labels, 2)
        weights, clusters = (
            x if x is None else torch.tensor(x) for x in (rows.weights, rows.clusters)
        )
        labelled = cls(labels, rows.groups, weights, clusters)
        labelled._check()
        return labelled

    def take(self, rows: Tensor) -> Labelled:
        groups = self.groups
        if isinstance(groups, Members):
            rated = {x: x if x is None else x[rows] for x in groups.rated}
            groups = Members(groups.bits[rows], groups.names, [rated[x] for x in groups.rated])
        else:
            groups = NamedGroups(np.asarray(groups.ids)[rows.numpy()], groups.names)
        weights, clusters = (x if x is None else x[rows] for x in (self.weights, self.clusters))
        return Labelled(self.labels[rows], groups, weights, clusters)

    def inputs(self, logits: Tensor) -> Inputs:
        return read_inputs(
            self.labels,
            self.groups,
            {"logits": logits},
            positive_class=1,
            unknown_group=None,
            weights=self.weights,
            label_cut=None,
            clusters=self.clusters,
            will_rank=True,
            is_batch=True,  # The caller has checked the scores of all the rows.
        )

    def parts(self, seed: int) -> Tensor:
        """Each row's fold, or TEST. They are alike in labels and groups, and split no cluster."""
        random = np.random.RandomState(seed)  # Its draws are the same in every NumPy release.
        if self.clusters is not None:
            distinct, ids = self.clusters.unique(return_inverse=True)
            places = ((random.permutation(len(distinct)) + 0.5) / len(distinct))[ids.numpy()]
        else:
            order, places = random.permutation(len(self.labels)), np.empty(len(self.labels))
            groups = self.groups
            strata = groups.bits.any(1).long() if isinstance(groups, Members) else groups.ids
            places[order] = places_within(self.labels.numpy()[order], np.asarray(strata)[order])
        return torch.from_numpy(places * FOLDS / (1 - TEST_SHARE)).long().clamp(max=TEST)

    def secrets(self, columns: Sequence[str], in_bands: bool) -> Iterator[Secret]:
        """`columns` are those whose intersection the groups are."""
        every_row, names = np.ones(len(self.labels), bool), self.groups.names
        yield Secret("the label", self.labels.numpy(), every_row)
        if isinstance(self.groups, Members):
            for name, rows in zip(names, rows_of_each(self.groups.bits, len(names)), strict=True):
                members = np.zeros_like(every_row)
                members[rows.numpy()] = True
                yield Secret(f"the identity {name!r}", members, every_row)
            return
        groups = np.asarray(self.groups.ids)
        yield Secret("the group", groups, groups >= 0, in_bands)
        parts = [str(name).split(JOINER) for name in names]
        if len(columns) > 1 and all(len(each) == len(columns) for each in parts):
            for column, values in zip(columns, zip(*parts, strict=True), strict=True):
                ids = np.unique(values, return_inverse=True)[1][groups.clip(0)]
                yield Secret(f"the group's {column!r}", ids, groups >= 0, in_bands)

    def _check(self) -> None:
        if self.labels.all() or not self.labels.any():
            raise ValueError(f"every row has the label {int(self.labels[0])}")
        ranked = self.inputs(torch.zeros(len(self.labels))).ranked
        if (ranked.group_rows >= LEAST_OF_TWO).sum() < 2:
            sizes = sorted(zip(ranked.group_rows.tolist(), ranked.names, strict=True))[::-1]
            raise ValueError(
                f"too few rows: a gap needs two groups of {LEAST_OF_TWO} rows or more, and the "
                f"largest have {listed([f'{name}: {size:,}' for size, name in sizes], 5)}"
            )


def features_of(
    rows: Predictions, labelled: Labelled, named: NamedColumns
) -> tuple[FeatureColumns, list[str]]:
    """The features and notes on them. A remedy may not read the label or the group in disguise."""
    table, named = rows.table, named.spelled_out(rows.table)
    roles = {table.spelling(name): role for name, role in rows.roles.items() if table.has(name)}
    for name in sorted(named.inputs & roles.keys()):
        raise ValueError(_refusal(name, f"is {roles[name]}"))
    chosen, notes = read_features(table, list(roles), named, with_age=False), []
    secrets = list(labelled.secrets(rows.grouping["group"], bool(rows.grouping["bins"])))
    texts = {name: np.array(cells, object) for name, cells in chosen.prose.items()}
    for name, values in (chosen.columns | texts).items():
        if secret := _spelled_out(values, secrets):
            if name in named.inputs:
                raise ValueError(_refusal(name, f"gives {secret} away"))
            notes.append(f"Left out, as it gives {secret} away: {name!r}.")
            chosen = chosen.without(name)
    return chosen, notes + chosen.notes()


def _refusal(column: str, fault: str) -> str:
    advice = "; --use-group tries the remedy that reads it" if "the group" in fault else ""
    return f"column {column!r} {fault}, so it cannot be a feature{advice}"


def _spelled_out(values: NDArray[Any], secrets: Sequence[Secret]) -> str | None:
    """What the column is under another name, in finer steps or with some cells empty, if any."""
    places = np.unique(values, return_inverse=True)[1]
    filled = ~np.isnan(values) if values.dtype.kind == "f" else values != ""
    for secret in secrets:
        if secret.is_told_by(places, np.ones_like(filled)) or secret.is_told_by(places, filled):
            return secret.name
    return None
