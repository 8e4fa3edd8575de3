"""Makes `Ranked` rows: sorts them once, and then puts their groups in the same order."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.counts.ranked import Background, Ranked, gathered, index_type, with_run_ends
from fairsel_fast.inputs.groups import Groups
from fairsel_fast.inputs.identities import Members
from fairsel_fast.inputs.scores import Ranking
from fairsel_fast.ops.rank_rows import rank_rows


def rank(ranking: Ranking, labels: Tensor, positive_class: int, weights: Tensor | None) -> Ranked:
    """The rows in order, with no groups yet."""
    settings = ranking.rule, ranking.cut, ranking.num_classes, positive_class
    order, confidence, flags = rank_rows(ranking.values, labels, ranking.predictions, *settings)
    if weights is not None and len(weights) and weights.amin() == 0:
        kept = weights[order] > 0
        order, confidence = order[kept], confidence[kept]
        flags = with_run_ends(flags[kept], confidence)
    nobody = order.new_full((1,), -1, dtype=torch.int8).expand(len(order))
    return Ranked(order, confidence, flags, nobody, [], gathered(weights, order))


def with_groups(ranked: Ranked, groups: Groups | Members, min_size: int) -> Ranked:
    """Groups with fewer than `min_size` rows are set aside, but stay in the backgrounds."""
    if isinstance(groups, Members):
        sharing: dict[Tensor | None, list[int]] = {}
        for identity, rated in enumerate(groups.rated):
            sharing.setdefault(rated, []).append(identity)
        backgrounds = [Background(gathered(x, ranked.order), own) for x, own in sharing.items()]
        ordered = gathered(groups.bits, ranked.order)
        ranked = replace(ranked, groups=ordered, names=list(groups.names), backgrounds=backgrounds)
    else:
        # Narrow ids are quicker to gather. Where they wrap, their difference is still right.
        dtype = index_type(len(groups.names))
        ids = groups.ids.view(dtype) if groups.ids.itemsize == dtype.itemsize else groups.ids
        ids = gathered(ids.to(dtype), ranked.order)
        ids = ids.sub_(torch.tensor(groups.first).to(dtype)) if groups.first else ids
        ranked = replace(ranked, groups=ids, names=list(groups.names))
        sizes = ranked.group_rows.numpy()
        ranked = _keeping(ranked, known := groups.known(sizes))
        if sizes[known].sum() < ranked.num_rows:
            ranked = replace(ranked, backgrounds=[Background(ranked.groups >= 0, slice(None))])
    if not min_size:
        return ranked
    is_large = ranked.group_rows.numpy() >= min_size
    small = [ranked.names[at] for at in np.flatnonzero(~is_large).tolist()]
    return replace(_keeping(ranked, np.flatnonzero(is_large)), small_groups=small)


def _keeping(ranked: Ranked, kept: NDArray[np.intp]) -> Ranked:
    """Only these groups, numbered afresh."""
    if len(kept) == len(ranked.names):
        return ranked
    # The spare last entry is where a row of no group looks, since its index is out of range.
    numbers, old = np.full(len(ranked.names) + 1, -1, np.int32), ranked.groups
    numbers[kept] = np.arange(len(kept))
    if old.dim() == 1:
        groups = gathered(torch.from_numpy(numbers).to(old), old.int())
    elif len(kept) == 0:
        groups = torch.full_like(ranked.order, -1)
    else:
        groups = old.new_zeros(len(old), (len(kept) + 31) // 32)
        for new, bit in enumerate(kept.tolist()):
            groups[:, new // 32] |= ((old[:, bit // 32] >> bit % 32) & 1) << new % 32
    backgrounds = [
        Background(
            rows, own if isinstance(own, slice) else [x for x in numbers[own].tolist() if x >= 0]
        )
        for rows, own in ranked.backgrounds
    ]
    names = [ranked.names[at] for at in kept.tolist()]
    return replace(ranked, groups=groups, names=names, backgrounds=backgrounds)
