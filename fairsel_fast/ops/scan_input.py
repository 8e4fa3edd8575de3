"""What the op ``scan_ranked`` takes and gives. Its rows are in the order of ``rank_rows``."""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from fairsel_fast.ops import checks
from fairsel_fast.ops.rank_rows import ENDS_RUN, MAX_RANKED_ROWS
from fairsel_fast.ops.shuffle_blocks import check_draws

MAX_SCAN_CELLS = 2**25  # Groups times draws, in one call.

Array = TypeVar("Array")


class Totals(NamedTuple, Generic[Array]):
    """The output's last axis. All are sums of weight, not yet divided by anything.

    Of the rows' own axis, the last entry is for all rows and the others are for the groups.
    """

    seen: Array
    right: Array
    positives: Array
    true_positives: Array
    positive_rows: Array  # Rows, not weight, for min_count.
    accuracy_sum: Array  # Of each row's weight times the accuracy at its threshold.
    defined_from: Array  # Groups only: the coverage before the precision is defined, if it ever is.
    lead_sum: Array  # Groups only: over predicted positives, own minus pooled precision,
    lead_weight: Array  # where the former is defined.
    gap_sum: Array  # All rows only: the integral of the precision gap over coverage.


class ScanInput(NamedTuple):
    flags: Tensor  # [n] uint8
    groups: Tensor  # int32: [n] indices with -1 for none, or [n, words] with a bit for each group.
    num_groups: int
    weights: Tensor | None = None  # [n] float64, above 0.
    min_count: int = 1
    # [n + 1] float64: the coverage before each run's first row, if it is not the weight before it.
    levels: Tensor | None = None
    # [n] int32, for resamples: each draw repeats a row as often as its index and the seed say.
    order: Tensor | None = None
    seed: int = 0
    first_draw: int = 0
    # [draws, n] int32, for shuffles: whose rightness each row takes.
    sources: Tensor | None = None
    wrong_factor: float = 1.0  # Scales the weight of each row that a shuffle makes wrong.
    draws: int = 1

    def checked(self) -> "ScanInput":
        size, count = self.flags.numel(), self.num_groups
        checks.check_between("the number of rows", size, 0, MAX_RANKED_ROWS)
        checks.check_between("the number of groups", count, 1, checks.MAX_GROUPS)
        checks.check_between("min_count", self.min_count, 1, checks.MAX_ROWS)
        check_draws(self.seed, self.first_draw, self.draws)
        checks.check_between("groups times draws", count * self.draws, 1, MAX_SCAN_CELLS)
        drawn = (self.order is not None) + (self.sources is not None)
        if drawn > 1 or (self.draws > 1 and not drawn):
            raise ValueError("draws are either resamples, with order, or shuffles, with sources")
        layouts = {
            "flags": ((size,), torch.uint8),
            "groups": ((size, (count + 31) // 32)[: 1 + (self.groups.dim() == 2)], torch.int32),
            "weights": ((size,), torch.float64),
            "levels": ((size + 1,), torch.float64),
            "order": ((size,), torch.int32),
            "sources": ((self.draws, size), torch.int32),
        }
        tensors = {
            name: checks.checked(name, getattr(self, name), shape, [dtype], self.flags.device)
            for name, (shape, dtype) in layouts.items()
            if getattr(self, name) is not None
        }
        rows = self._replace(**tensors)  # type: ignore[arg-type]
        if size:
            rows._check_values()
        return rows

    def _check_values(self) -> None:
        _check_range("flags", self.flags, 0, 2 * ENDS_RUN - 1)
        if not self.flags[-1] & ENDS_RUN:
            raise ValueError("the last row must end a run")
        if self.groups.dim() == 1:
            _check_range("groups", self.groups, -1, self.num_groups - 1)
        elif bits := self.num_groups % 32:
            _check_range("groups", self.groups[:, -1], 0, 2**bits - 1)
        if self.sources is not None:
            _check_range("sources", self.sources, 0, len(self.flags) - 1)


def _check_range(argument: str, values: Tensor, lowest: int, highest: int) -> None:
    for found in values.aminmax():
        checks.check_between(argument, int(found), lowest, highest)
