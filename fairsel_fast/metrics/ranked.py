"""Rows in order of confidence, with their groups and weights: what one sort leaves for all else."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.metrics.groups import GroupName, Groups
from fairsel_fast.metrics.identities import Members, rows_of_each
from fairsel_fast.metrics.scores import Ranking
from fairsel_fast.ops.rank_rows import ENDS_RUN, rank_rows
from fairsel_fast.ops.ranking import OUTCOMES, POSITIVE, RIGHT
from fairsel_fast.ops.scan_input import ScanInput, Totals
from fairsel_fast.ops.scan_ranked import scan_ranked


@dataclass(frozen=True)
class Ranked:
    order: Tensor  # The caller's row at each place. Rows of weight 0 have none.
    confidence: Tensor
    flags: Tensor
    groups: Tensor  # As ScanInput has them, for the groups that are reported.
    names: list[GroupName]
    weights: Tensor | None

    def __len__(self) -> int:
        return len(self.order)

    @property
    def right(self) -> Tensor:
        return self.flags & RIGHT > 0

    @property
    def positive(self) -> Tensor:
        return self.flags & POSITIVE > 0

    def weighted(self, values: Tensor) -> Tensor:
        return values.double() if self.weights is None else values * self.weights

    def at(self, places: Tensor) -> "Ranked":
        """Some of the rows; `places` must keep tied ones together."""
        order, confidence, flags = (
            each.index_select(0, places) for each in (self.order, self.confidence, self.flags)
        )
        weights = None if self.weights is None else self.weights[places]
        flags, groups = with_run_ends(flags, confidence), _gathered(self.groups, places)
        return Ranked(order, confidence, flags, groups, self.names, weights)

    @cached_property
    def run_ends(self) -> Tensor:
        """The number of rows that each distinct threshold accepts."""
        return (self.flags & ENDS_RUN).nonzero()[:, 0] + 1

    @cached_property
    def coverage(self) -> Tensor:
        """At each distinct threshold. A quotient, so that 55 rows of 100 equal 0.55 exactly."""
        ends = self.run_ends
        accepted = ends.double() if self.weights is None else self.weights.cumsum(0)[ends - 1]
        return accepted / accepted[-1:]

    @property
    def slack(self) -> float:
        """Sums of weights round, so a share of them this close to another equals it."""
        return 0.0 if self.weights is None else 1e-10

    def runs_reaching(self, coverages: Tensor) -> Tensor:
        """The highest threshold with each coverage. Full coverage takes even the lightest rows."""
        runs = torch.searchsorted(self.coverage, coverages * (1 - self.slack))
        return runs.masked_fill(coverages >= 1, len(self.coverage) - 1)

    @cached_property
    def members(self) -> tuple[Tensor, Tensor]:
        """A group and a place for each time that a row is in a group, by group and then place."""
        if self.groups.dim() == 1:
            places = (self.groups >= 0).nonzero()[:, 0]
            groups, order = self.groups[places].sort(stable=True)
            return groups.long(), places[order]
        each = list(rows_of_each(self.groups, len(self.names)))
        sizes = torch.tensor([len(places) for places in each], device=self.groups.device)
        return torch.repeat_interleave(sizes), torch.cat(each)

    def count(self, cells: Tensor, num_cells: int, weights: Tensor | None = None) -> Tensor:
        """[groups + 1, num_cells]: the rows, or their `weights`, by group and then overall."""
        size = (len(self.names) + 1) * num_cells
        if self.groups.dim() == 1:  # The rows of no group pass through the last entry.
            index, chosen = self.groups.long() % (len(self.names) + 1) * num_cells + cells, weights
        else:
            groups, places = self.members
            index = groups * num_cells + cells[places]
            chosen = None if weights is None else weights[places]
        table = index.bincount(chosen, size).view(len(self.names) + 1, num_cells)
        table = table if weights is None else table.double()  # bincount of nothing gives integers.
        table[-1] = cells.bincount(weights, num_cells)
        return table

    def scan(self, min_count: int, **draws: Any) -> Totals[NDArray[np.float64]]:
        """Arrays [draws, groups + 1]. The keywords are further fields of ScanInput."""
        count = len(self.names)
        rows = ScanInput(self.flags, self.groups, max(count, 1), self.weights, min_count, **draws)
        totals = scan_ranked(*rows).cpu().numpy()[:, -count - 1 :]
        return Totals(*np.moveaxis(totals, 2, 0))


def rank(
    ranking: Ranking,
    labels: Tensor,
    positive_class: int,
    groups: Groups | Members,
    weights: Tensor | None,
) -> Ranked:
    settings = ranking.rule, ranking.cut, ranking.num_classes, positive_class
    order, confidence, flags = rank_rows(ranking.values, labels, ranking.predictions, *settings)
    if weights is not None and not weights.all():
        kept = weights[order] > 0
        order, confidence = order[kept], confidence[kept]
        flags = with_run_ends(flags[kept], confidence)
    if isinstance(groups, Members):
        ordered, names = _gathered(groups.bits, order), list(groups.names)
    else:
        ordered, names = _renumbered(replace(groups, ids=groups.ids.index_select(0, order)))
    weights = None if weights is None else weights.index_select(0, order)
    return Ranked(order, confidence, flags, ordered, names, weights)


def _gathered(groups: Tensor, places: Tensor) -> Tensor:
    """A vector is gathered several times as fast as a matrix of one column."""
    chosen = (groups.squeeze(1) if groups.dim() == 2 else groups).index_select(0, places)
    return chosen.view(len(places), *groups.shape[1:])


def _renumbered(groups: Groups) -> tuple[Tensor, list[GroupName]]:
    indices = groups.indices()
    known = groups.known(indices.bincount(minlength=len(groups.names)).cpu().numpy())
    numbers = np.full(len(groups.names), -1, np.int32)
    numbers[known] = np.arange(len(known))
    ordered = torch.from_numpy(numbers).to(indices.device).index_select(0, indices)
    return ordered, groups.names_of(known)


def with_run_ends(flags: Tensor, keys: Tensor) -> Tensor:
    """The flags, with a run ending wherever the key changes."""
    ends = torch.ones_like(flags)
    ends[:-1] = keys[1:] != keys[:-1]
    return flags % OUTCOMES + ends * ENDS_RUN
