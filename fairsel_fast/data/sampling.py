"""Dividing rows into splits. The result is the same for every run, whatever its seed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.table import Table

TRAIN, VALIDATION, TEST = range(3)
LEFT_OUT = -1
VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2
GOLDEN_RATIO = (1 + 5**0.5) / 2
_PARTS = {"train": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION}
_PARTS |= {"test": TEST}


def read_split_column(table: Table, column: str) -> NDArray[np.int64]:
    """TRAIN, VALIDATION or TEST for each row."""
    texts, codes = table.categories(column)
    parts: NDArray[np.int64] = np.array([_PARTS.get(text.casefold(), -1) for text in texts])[codes]
    if (parts < 0).any():
        raise table.cell_error(column, int(parts.argmin()), "train, val or test")
    return parts


def shuffled(rows: int) -> NDArray[np.int64]:
    # Unlike the newer generators, RandomState gives the same draws in every NumPy release.
    return np.random.RandomState(0).permutation(rows)


def cell_keys(labels: NDArray[Any], groups: NDArray[Any]) -> NDArray[np.int64]:
    """One number for each mix of label and group. Of a row's identities, the rarest counts."""
    if groups.ndim == 2:
        members = np.c_[groups == 1, np.ones(len(groups), np.bool_)]
        by_size = np.argsort(members.sum(0), kind="stable")
        groups = members[:, by_size].argmax(1)
    keys: NDArray[np.int64] = groups.astype(np.int64) * (int(labels.max(initial=0)) + 1) + labels
    return keys


def places_within(labels: NDArray[Any], groups: NDArray[Any], offset: float = 0.5) -> NDArray[Any]:
    """Each row's place, from 0 to 1, in a shuffle of the rows that share its label and group."""
    _, cells, sizes = np.unique(cell_keys(labels, groups), return_inverse=True, return_counts=True)
    ranks = np.empty(len(cells))
    ranks[np.lexsort((shuffled(len(cells)), cells))] = np.arange(len(cells))
    places: NDArray[np.float64] = (ranks - (sizes.cumsum() - sizes)[cells] + offset) / sizes[cells]
    return places


def places_of_clusters(
    labels: NDArray[Any], groups: NDArray[Any], clusters: NDArray[Any]
) -> NDArray[Any]:
    """As `places_within`, with one place for all the rows of a cluster.

    The clusters are lined up by label and group, and each is placed a golden ratio further round
    than the last. Every stretch of that line is then spread evenly, however small its cells are.
    """
    _, first_rows, cluster_of = np.unique(clusters, return_index=True, return_inverse=True)
    highest_labels = np.zeros(len(first_rows), np.int64)
    np.maximum.at(highest_labels, cluster_of, labels)  # A rare finding must reach every split.
    cells = cell_keys(highest_labels, groups[first_rows])
    places = np.empty(len(cells))
    places[np.lexsort((shuffled(len(cells)), cells))] = np.arange(len(cells)) * GOLDEN_RATIO % 1
    return places[cluster_of]


def divide(places: NDArray[Any], validation: bool, test: float = TEST_SHARE) -> NDArray[np.int64]:
    """TRAIN, VALIDATION or TEST for each place, with the share `test` for the last."""
    held_out = VALIDATION_SHARE if validation else 0
    return np.searchsorted([1 - test - held_out, 1 - test], places, side="right")


def hold_out(parts: NDArray[Any], places: NDArray[Any], validation: bool) -> NDArray[np.int64]:
    """`parts`, with some training rows moved to validation if it is wanted and has none."""
    if not validation or VALIDATION in parts:
        return parts
    return np.where((parts == TRAIN) & (places >= 1 - VALIDATION_SHARE), VALIDATION, parts)
