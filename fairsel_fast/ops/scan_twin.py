"""The op ``scan_ranked`` in plain PyTorch."""

import math
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops.rank_rows import ENDS_RUN
from fairsel_fast.ops.ranking import POSITIVE, RIGHT
from fairsel_fast.ops.scan_input import ScanInput, Totals

_LOW = 2**32 - 1
_POISSON = [math.exp(-1) / math.factorial(copies) for copies in range(24)]
_TAILS = [round(2**31 * sum(_POISSON[copies:])) for copies in range(1, 13)]


def copies_of_rows(rows: Tensor, seed: int, draws: Tensor) -> Tensor:
    """[draws, rows]: the hash of csrc/common/draws.h, in int64s that wrap."""

    def folded(word: Tensor, shift: int) -> Tensor:
        return word.bitwise_xor((word >> shift) & ((1 << 64 - shift) - 1))

    key = seed + (rows.long() + 1) * (0x9E3779B97F4A7C15 - 2**64)
    key = folded(key, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    key = folded(folded(key, 27) * (0x94D049BB133111EB - 2**64), 31)
    word = (key + draws[:, None] * 0x9E3779B9) & _LOW
    word = (folded(word, 16) * 0x85EBCA6B) & _LOW
    word = ((folded(word, 13) + (key >> 32)) * 0xC2B2AE35) & _LOW
    word = folded(word, 16) >> 1
    return torch.bucketize(-word, -word.new_tensor(_TAILS))


def scan_ranked(*arguments: Any) -> Tensor:
    rows = ScanInput(*arguments).checked()
    copies = rows.flags.new_ones((rows.draws, len(rows.flags)), dtype=torch.float64)
    weights, right = copies[0] if rows.weights is None else rows.weights, rows.flags & RIGHT
    if rows.sources is not None:
        right = right[rows.sources]
        weights = torch.where(right > 0, weights, weights * rows.wrong_factor)
    if rows.order is not None:
        draws = torch.arange(rows.draws, device=copies.device) + rows.first_draw
        copies = copies_of_rows(rows.order, rows.seed, draws).double()
    weights, positive = weights * copies, rows.flags & POSITIVE > 0
    columns = weights, weights * right, weights * positive, weights * positive * right
    counted = torch.stack([*columns, copies * positive])
    bounds = torch.cat([right.new_zeros(1).long(), (rows.flags & ENDS_RUN).nonzero()[:, 0] + 1])

    def running(chosen: Tensor) -> Tensor:
        """[counts, draws, 1 + runs], from 0."""
        return torch.nn.functional.pad(chosen.cumsum(-1), (1, 0))[..., bounds]

    def over(steps: Tensor, values: Tensor) -> Tensor:
        return (steps.diff() * values[:, 1:]).nansum(1)

    totals = copies.new_zeros(rows.draws, rows.num_groups + 1, len(Totals._fields))
    out, everyone = Totals(*totals.unbind(2)), running(counted)
    levels = everyone[0] if rows.levels is None else rows.levels[bounds].expand_as(everyone[0])
    highest = lowest = torch.full_like(levels, math.nan)
    for group in range(rows.num_groups):
        ids = rows.groups
        member = ids == group if ids.dim() == 1 else (ids[:, group // 32] >> group % 32) & 1
        seen, rights, positives, true_positives, positive_rows = counts = running(counted * member)
        totals[:, group, : len(counts)] = counts[..., -1].T
        defined = positive_rows >= rows.min_count
        precision = (true_positives / positives).where(defined, math.nan)
        out.accuracy_sum[:, group] = over(seen, rights / seen)
        out.defined_from[:, group] = (defined.diff() * levels[:, :-1]).sum(1)
        out.lead_sum[:, group] = over(positives, precision - everyone[3] / everyone[2])
        out.lead_weight[:, group] = over(positives, defined)
        highest, lowest = highest.fmax(precision), lowest.fmin(precision)
    totals[:, -1, : len(everyone)] = everyone[..., -1].T
    out.accuracy_sum[:, -1] = over(everyone[0], everyone[1] / everyone[0])
    out.gap_sum[:, -1] = over(levels, highest - lowest)
    return totals
