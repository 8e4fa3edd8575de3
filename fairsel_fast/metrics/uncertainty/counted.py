"""Resamples and shuffles of counted lines, at a cost that does not grow with their rows.

Lines that stand for few rows are expanded, and drawn as any rows are. Otherwise the draws work on
a table, as in Note [Draws on a table], and each takes one random number for a whole line.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.counts.ranked import Ranked, gathered
from fairsel_fast.inputs.identities import rows_of_each

Integers = NDArray[np.int64]

_NUMPYS_LARGEST_URN = 10**9 - 1


def counts_by_unit(lines: Ranked) -> Tensor:
    """In the caller's order, in which two models of the same lines agree."""
    assert lines.counts is not None
    counts = lines.counts.new_zeros(int(lines.order.max()) + 1 if len(lines) else 0)
    return counts.index_put_((lines.order,), lines.counts).long()


def row_weights(lines: Ranked) -> Tensor | None:
    """What each of a line's rows weighs, if not 1. See Note [A loss on the kernels]."""
    assert lines.weights is not None and lines.counts is not None
    return lines.weights / lines.counts if lines.is_weighted else None


def expanded(lines: Ranked) -> tuple[Ranked, Tensor]:
    """The rows, numbered as if the caller had repeated each line, and the place of their lines."""
    assert lines.counts is not None
    places, by_unit = torch.repeat_interleave(lines.counts.int()), counts_by_unit(lines)
    rows, numbers = lines.at(places), torch.arange(len(places), device=places.device)
    order = (by_unit.cumsum(0) - by_unit)[rows.order] + numbers - lines.rows_before(places)
    weights = gathered(row_weights(lines), places)
    return replace(rows, order=order.int(), weights=weights, counts=None), places


def alike(lines: Ranked, keys: Tensor) -> Integers:
    """Numbers the lines from 0, by rising key. Those of one key and the same groups share one."""
    numbers = np.unique(keys.cpu().numpy(), return_inverse=True)[1]
    for word in lines.groups.int().reshape(len(lines), -1).T.cpu().numpy():
        numbers = np.unique(numbers << 32 | word.view(np.uint32), return_inverse=True)[1]
    return numbers


def to_table(lines: Ranked, cells: Tensor, units: Integers, size: int) -> Any:
    """A sparse matrix from the rows of each unit to the weight in [size, groups + 1] cells.

    Lines of one unit either are alike, or are the parts of one weighted line.
    """
    from scipy.sparse import csr_array

    everyone, count = torch.arange(len(lines), device=cells.device), len(lines.names)
    if lines.groups.dim() == 1:
        members = [everyone[lines.groups >= 0]]
        groups = [lines.groups[members[0]].long()]
    else:
        members = list(rows_of_each(lines.groups, count))
        groups = [torch.full_like(own, group) for group, own in enumerate(members)]
    places = torch.cat([*members, everyone])
    targets = cells[places] * (count + 1) + torch.cat([*groups, torch.full_like(everyone, count)])
    entries = targets.cpu().numpy(), units[places.cpu().numpy()]
    weights = row_weights(lines)
    values = np.ones(len(places)) if weights is None else weights[places].cpu().numpy()
    matrix = csr_array((values, entries), (size * (count + 1), units.max() + 1))
    return matrix.sign() if weights is None else matrix


def dealt(
    sizes: Integers, starts: Integers, marked: Integers, draws: int, random: np.random.Generator
) -> Integers:
    """[cells, draws]: each block's marked rows, dealt blindly among its cells of these sizes.

    This is a multivariate hypergeometric draw for each block. All blocks are halved together.
    """
    rows, before = np.append(0, sizes.cumsum()), np.zeros((len(sizes) + 1, draws), np.int64)
    before[starts] = np.append(0, marked.cumsum())[:, None]
    low, high = starts[:-1], starts[1:]
    while (is_open := high - low > 1).any():
        low, high = low[is_open], high[is_open]
        middle, inside = (low + high) // 2, before[high] - before[low]
        whole, first = ((rows[end] - rows[low])[:, None] for end in (high, middle))
        before[middle] = before[low] + hypergeometric(inside, whole - inside, first, random)
        low, high = np.append(low, middle), np.append(middle, high)
    return np.diff(before, axis=0)


def hypergeometric(
    marked: Integers, others: Integers, size: Integers, random: np.random.Generator
) -> Integers:
    """The marked rows among `size` that are drawn without replacement, exactly, from any number.

    Where there are too many for NumPy, each row is tossed for, and the tosses are put right: any
    excess is drawn back from the chosen rows, and any shortfall is drawn from the others.
    """
    if (marked + others).max(initial=0) <= _NUMPYS_LARGEST_URN:
        return random.hypergeometric(marked, others, size)
    urns, wanted = np.stack([marked.ravel(), others.ravel()]), np.broadcast_to(size, marked.shape)
    drawn, wanted = np.zeros(marked.size, np.int64), wanted.flatten()
    at, sign = np.arange(marked.size), np.ones(marked.size, np.int64)
    while len(at):
        small = urns.max(0) <= _NUMPYS_LARGEST_URN
        last = random.hypergeometric(urns[0, small], urns[1, small], wanted[small])
        drawn[at[small]] += sign[small] * last
        rest = ~small & (wanted > 0)
        at, sign, urns, wanted = at[rest], sign[rest], urns[:, rest], wanted[rest]
        chosen = random.binomial(urns, wanted / urns.sum(0))
        drawn[at] += sign * chosen[0]
        excess = chosen.sum(0) - wanted
        urns, sign = np.where(excess > 0, chosen, urns - chosen), np.where(excess > 0, -sign, sign)
        wanted = abs(excess)
    return drawn.reshape(marked.shape)
