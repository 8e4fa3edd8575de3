"""The op ``scan_ranked``: from the fields of ScanInput, [draws, groups + 1, Totals]."""

import math
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from fairsel_fast.ops import checks
from fairsel_fast.ops.core import address, define_op, launch
from fairsel_fast.ops.coverage import POSITIVE, RIGHT
from fairsel_fast.ops.rank_rows import ENDS_RUN, RankedRows
from fairsel_fast.ops.shuffle_blocks import check_draws, folded, random_words

MAX_SCAN_CELLS = 2**25  # Groups times draws, in one call.

Array = TypeVar("Array")


class Totals(NamedTuple, Generic[Array]):
    """These fields make up the output's last axis. They are sums, not yet rates.

    Of the rows' own axis, the last entry is for all rows and the others are for the groups.
    """

    seen: Array
    right: Array
    positives: Array
    true_positives: Array
    positive_rows: Array  # This counts rows and not weight, since min_count does.
    accuracy_sum: Array  # It sums each row's weight times the accuracy at its threshold.
    defined_from: Array  # Groups only: the coverage before the precision is defined, if it ever is.
    lead_sum: Array  # Groups only: over predicted positives, own minus pooled precision,
    lead_weight: Array  # where the former is defined.
    gap_sum: Array  # All rows only: the integral of the precision gap over coverage.


class ScanInput(NamedTuple):
    flags: Tensor  # [n] uint8
    groups: Tensor  # As RankedRows has them, but only -1 means none.
    num_groups: int
    weights: Tensor | None = None  # [n] float64, above 0.
    min_count: int = 1
    # [n + 1] float64: the coverage before each run's first row, if it is not the weight before it.
    levels: Tensor | None = None
    # [n] int32, for resamples: a draw repeats a row as often as this number and the seed say.
    order: Tensor | None = None
    seed: int = 0
    first_draw: int = 0
    # [draws, n] int32, for shuffles: each row takes the outcome of the row with this index.
    sources: Tensor | None = None
    wrong_factor: float = 1.0  # Scales the weight of each row that a shuffle makes wrong.
    draws: int = 1

    @property
    def ranked(self) -> RankedRows:
        return RankedRows(*self[:4])

    def checked(self) -> "ScanInput":
        rows, size, count = self.ranked.checked(), self.flags.numel(), self.num_groups
        checks.check_between("the number of groups", count, 1, checks.MAX_GROUPS)
        checks.check_between("min_count", self.min_count, 1, checks.MAX_ROWS)
        check_draws(self.seed, self.first_draw, self.draws)
        checks.check_between("groups times draws", count * self.draws, 1, MAX_SCAN_CELLS)
        drawn = (self.order is not None) + (self.sources is not None)
        if drawn > 1 or (self.draws > 1 and not drawn):
            raise ValueError("draws are either resamples, with order, or shuffles, with sources")
        contiguous = self._replace(
            **rows._asdict(),
            levels=rows.column("levels", self.levels, torch.float64, size + 1),
            order=rows.column("order", self.order, torch.int32),
            sources=rows.column("sources", self.sources, torch.int32, self.draws, size),
        )
        if size:
            contiguous._check_values()
        return contiguous

    def _check_values(self) -> None:
        ranges = {
            "flags": (self.flags, 0, 2 * ENDS_RUN - 1),
            "the flags of the last row, which ends a run,": (self.flags[-1:], ENDS_RUN, 255),
        }
        if self.groups.dim() == 1:
            ranges["groups"] = self.groups, -1, self.num_groups - 1
        elif bits := self.num_groups % 32:
            ranges["groups"] = self.groups[:, -1], 0, 2**bits - 1
        if self.sources is not None:
            ranges["sources"] = self.sources, 0, len(self.flags) - 1
        # The values are fetched together, so that there is only one wait for a GPU.
        ends = torch.stack([end.int() for each, *_ in ranges.values() for end in each.aminmax()])
        for (name, (_, *bounds)), observed in zip(
            ranges.items(), ends.view(-1, 2).tolist(), strict=True
        ):
            for end in observed:
                checks.check_between(name, end, *bounds)


def _empty(*arguments: Any) -> Tensor:
    rows = ScanInput(*arguments)
    shape = rows.draws, rows.num_groups + 1, len(Totals._fields)
    return rows.flags.new_empty(shape, dtype=torch.float64)


def _kernel(*arguments: Any) -> Tensor:
    rows = ScanInput(*arguments).checked()
    totals = _empty(*rows)
    if len(rows.flags) == 0:
        return totals.zero_()
    launch(
        "scan_ranked",
        rows.flags,
        rows.ranked.for_kernel(),
        rows.min_count,
        address(rows.levels),
        address(rows.order),
        rows.seed,
        rows.first_draw,
        address(rows.sources),
        rows.wrong_factor,
        rows.draws,
        address(totals),
    )
    return totals


_LOW = 2**32 - 1
_POISSON = [math.exp(-1) / math.factorial(copies) for copies in range(24)]
_TAILS = [round(2**31 * sum(_POISSON[copies:])) for copies in range(1, 13)]


def copies_of_rows(rows: Tensor, seed: int, draws: Tensor) -> Tensor:
    """Says how often each resample holds each row, [draws, rows], as in csrc/common/draws.h."""
    key = random_words(seed, rows)
    word = (key + draws[:, None] * 0x9E3779B9) & _LOW
    word = (folded(word, 16) * 0x85EBCA6B) & _LOW
    word = ((folded(word, 13) + (key >> 32)) * 0xC2B2AE35) & _LOW
    word = folded(word, 16) >> 1
    return torch.bucketize(-word, -word.new_tensor(_TAILS))


def scan_ranked_fallback(*arguments: Any) -> Tensor:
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
    bounds = rows.ranked.run_bounds()

    def running(chosen: Tensor) -> Tensor:
        """Returns running sums that start at 0, with shape [counts, draws, 1 + runs]."""
        return torch.nn.functional.pad(chosen.cumsum(-1), (1, 0))[..., bounds]

    def over(steps: Tensor, values: Tensor) -> Tensor:
        return (steps.diff() * values[:, 1:]).nansum(1)

    totals = copies.new_zeros(rows.draws, rows.num_groups + 1, len(Totals._fields))
    out, everyone = Totals(*totals.unbind(2)), running(counted)
    levels = everyone[0] if rows.levels is None else rows.levels[bounds].expand_as(everyone[0])
    highest = lowest = torch.full_like(levels, math.nan)
    for group, member in zip(range(rows.num_groups), rows.ranked.members(), strict=False):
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


scan_ranked = define_op(
    "scan_ranked(Tensor flags, Tensor groups, int num_groups, Tensor? weights, int min_count, "
    "Tensor? levels, Tensor? order, int seed, int first_draw, Tensor? sources, "
    "float wrong_factor, int draws) -> Tensor",
    kernel=_kernel,
    fallback=scan_ranked_fallback,
    fake=_empty,
)
