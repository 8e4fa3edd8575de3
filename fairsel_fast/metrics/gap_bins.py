"""The table behind `score_gaps`: counts and score sums, each [groups, bins, 2 labels]."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.metrics.groups import Groups
from fairsel_fast.ops.checks import MAX_GROUPS, check_between
from fairsel_fast.ops.score_bins import score_bins


class Bins(NamedTuple):
    counts: NDArray[np.int64]
    sums: NDArray[np.float64]
    edges: Tensor  # [bins + 1] probabilities. A bin holds its lower edge.


def equal_width(scores: Tensor, labels: Tensor, groups: Groups, logits: bool, bins: int) -> Bins:
    ids = groups.ids, logits, groups.first, len(groups.names)
    counts, sums = map(_on_host, score_bins(scores, labels, *ids, bins))
    return Bins(counts, sums, torch.arange(bins + 1, dtype=torch.float64) / bins)


def equal_mass(scores: Tensor, labels: Tensor, groups: Groups, logits: bool, bins: int) -> Bins:
    """Rows are ranked by the stored scores, since a sigmoid would tie large logits."""
    num_groups = len(groups.names)
    check_between("bins", bins, 1, MAX_GROUPS // num_groups)
    if scores.element_size() < 4:
        scores = scores.float()
    scores, indices = scores.contiguous(), groups.indices()
    lowest = _lowest_scores(
        scores if groups.unknown < 0 else scores[indices != groups.unknown], bins
    )
    # To the op, each pair of group and bin is a group with one bin.
    cells = indices.mul_(bins).add_(torch.bucketize(scores, lowest, right=True, out_int32=True))
    outputs = score_bins(scores, labels, cells, logits, 0, num_groups * bins, 1)
    counts, sums = (_on_host(output).reshape(num_groups, bins, 2) for output in outputs)

    inner = lowest.cpu().double()
    edges = torch.ones(bins + 1, dtype=torch.float64)
    edges[0], edges[1 : len(inner) + 1] = 0, inner.sigmoid() if logits else inner
    return Bins(counts, sums, edges)


def _lowest_scores(scores: Tensor, bins: int) -> Tensor:
    """Where each bin after the first begins. Bins left empty at the top have no entry.

    A run of tied scores goes whole to the bin that holds its middle.
    """
    rows = len(scores)
    if rows == 0:
        return scores
    # On the CPU, NumPy's sort is many times faster than torch's.
    ordered = torch.from_numpy(np.sort(scores.numpy())) if scores.is_cpu else scores.sort().values
    cuts = torch.arange(1, bins, device=scores.device) * rows  # Positions, times `bins`.
    straddling = ordered[cuts // bins]
    start, end = (torch.searchsorted(ordered, straddling, right=side) for side in (False, True))
    firsts = torch.where((start + end) * bins >= 2 * cuts, start, end)
    return ordered[firsts[firsts < rows]]


def _on_host(tensor: Tensor) -> NDArray[Any]:
    return tensor.cpu().numpy()
