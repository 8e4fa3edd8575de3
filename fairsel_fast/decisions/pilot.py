"""The few rows that place a certificate's candidates, and so take no part in its tests.

They are drawn at random, from the rows in order of score, with a seed made of the rows' counts.
So the same rows give the same rule in any order, and other rows get another draw.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.decisions.lookup import rows_near
from fairsel_fast.decisions.sample import Sample
from fairsel_fast.inputs.columns import sorted_values
from fairsel_fast.inputs.groups import Groups

Indices = NDArray[np.intp]

_LARGEST_PILOT = 2**20  # Only counted lines can stand for enough rows to reach it.


@dataclass(frozen=True)
class Draw:
    pilot: Indices  # A counted line appears once for each of its rows that was drawn.
    shuffled: Indices | None = None  # With clusters: all the other rows, in a random order.


def pilot_size(units: int) -> int:
    """The pilot's size, out of this many independent rows or clusters."""
    return min(units // 10, math.isqrt(4 * units), _LARGEST_PILOT)


def draw_pilot(sample: Sample, size: int | None = None) -> Draw:
    counted = sample.positive, sample.rows.flagged, sample.wrong
    rows, counts = sample.num_rows, sample.counts
    totals = (x.count_nonzero() if counts is None else counts[x].sum() for x in counted)
    random = np.random.default_rng([rows, *map(int, totals)])
    if sample.clusters is None:
        size = pilot_size(rows) if size is None else size
        return Draw(_rows_at(sample, np.sort(random.choice(rows, size, replace=False))))

    clusters = sample.clusters.cpu().numpy()
    order = _clustered_order(sample, clusters)
    by_first_row = np.unique(clusters[order], return_index=True)[1].argsort()
    chosen = np.zeros(len(by_first_row), bool)
    size = pilot_size(len(chosen)) if size is None else size
    chosen[random.choice(by_first_row, size, replace=False)] = True
    in_pilot = chosen[clusters[order]]
    return Draw(order[in_pilot], random.permutation(order[~in_pilot]))


def _clustered_order(sample: Sample, clusters: Indices) -> Indices:
    """Equal rows are ordered by what else their clusters hold, since ids may follow the rows."""
    keys = _keys(sample, slice(None))
    order = np.lexsort(keys)
    is_new = np.any([key[order[1:]] != key[order[:-1]] for key in keys], 0)
    ranks, own = np.append(0, is_new.cumsum()), clusters[order]
    contents = np.bincount(own, np.random.default_rng(0).random(ranks[-1] + 1)[ranks])
    return order[np.lexsort([own, contents[own], ranks])]


def _rows_at(sample: Sample, ranks: Indices) -> Indices:
    """Only the rows that tie with one of these ranks need to be put in full order."""
    if not len(ranks):
        return ranks
    if sample.counts is not None:  # These are the very rows that the expanded lines would give.
        order = np.lexsort(_keys(sample, slice(None)))
        return order[sample.counts.cpu().numpy()[order].cumsum().searchsorted(ranks, "right")]
    values = sample.rows.stored
    ordered = sorted_values(values)
    picked = ordered[torch.from_numpy(ranks).to(values.device)]
    within_tie = ranks - torch.searchsorted(ordered, picked).cpu().numpy()
    tied = rows_near(values, picked)
    keys = _keys(sample, tied)
    order = np.lexsort(keys)
    places = keys[-1][order].searchsorted(picked.cpu().numpy()) + within_tie
    return np.asarray(tied.cpu().numpy()[order[places]])


def _keys(sample: Sample, rows: Tensor | slice) -> list[NDArray[np.generic]]:
    """All that tells rows apart, with the score last, as `np.lexsort` takes it."""
    groups = sample.groups
    columns = [groups.ids] if isinstance(groups, Groups) else list(groups.bits.T)
    columns += [] if sample.rows.by is None else [sample.rows.by.ids]
    columns += [sample.labels, sample.rows.predictions, sample.rows.stored]
    return [column[rows].cpu().numpy() for column in columns]
