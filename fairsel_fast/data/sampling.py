"""Dividing rows into splits. The result is the same for every run, whatever its seed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

TRAIN, VALIDATION, TEST = range(3)


def shuffled(rows: int) -> NDArray[np.int64]:
    # Unlike the newer generators, RandomState gives the same draws in every NumPy release.
    return np.random.RandomState(0).permutation(rows)


def places_within(labels: NDArray[Any], groups: NDArray[Any], offset: float = 0.5) -> NDArray[Any]:
    """Each row's place, from 0 to 1, in a shuffle of the rows that share its label and group."""
    keys = groups.astype(np.int64) * (int(labels.max(initial=0)) + 1) + labels
    _, cells, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    ranks = np.empty(len(cells))
    ranks[np.lexsort((shuffled(len(cells)), cells))] = np.arange(len(cells))
    places: NDArray[np.float64] = (ranks - (sizes.cumsum() - sizes)[cells] + offset) / sizes[cells]
    return places


def divide(places: NDArray[Any], validation: float, test: float) -> NDArray[np.int64]:
    """TRAIN, VALIDATION or TEST for each place, with the given shares for the last two."""
    return np.searchsorted([1 - test - validation, 1 - test], places, side="right")


def hold_out(parts: NDArray[Any], places: NDArray[Any], share: float) -> NDArray[np.int64]:
    """`parts`, with a share of the training rows moved to validation."""
    return np.where((parts == TRAIN) & (places >= 1 - share), VALIDATION, parts)
