"""Rows in order of confidence, with their groups and weights: what one sort leaves for all else.

Note [Counted lines]
A line that stands for n rows goes through the kernels with the weight n, which gives every share
and area of those rows. Where the kernels count rows instead, `Ranked` counts them from `counts`.
Places, such as the ends of steps, always refer to lines.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.counts.rates import ACCEPTED, OTHER_MISTAKE
from fairsel_fast.inputs.columns import pieces_of
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.ops.coverage import OUTCOMES, POSITIVE, RIGHT
from fairsel_fast.ops.rank_rows import ENDS_RUN, RankedRows, gather_rows
from fairsel_fast.ops.ranked_sums import RiskSums, ranked_positives, ranked_risk
from fairsel_fast.ops.scan_ranked import ScanInput, Totals, scan_ranked
from fairsel_fast.ops.tally import tally_rows


class Background(NamedTuple):
    """The rows that some groups are compared with: those rated for them, or of a known group."""

    rows: Tensor | None  # None for all.
    groups: list[int] | slice


class Positives(NamedTuple):
    """An entry for each predicted positive of each group, by group and then surest first."""

    groups: Tensor
    places: Tensor
    levels: Tensor  # The share of the group's weight that is surer.


@dataclass(frozen=True)
class Ranked:
    order: Tensor  # The caller's row at each place. Rows of weight 0 have none.
    confidence: Tensor  # It is float32 where that is exact.
    flags: Tensor
    groups: Tensor  # As RankedRows has them, for the groups that are reported.
    names: list[GroupName]
    weights: Tensor | None
    backgrounds: Sequence[Background] = (Background(None, slice(None)),)
    kinds: Tensor | None = None  # With more than two classes; otherwise the flags tell.
    clusters: Tensor | None = None  # Numbered from 0, up to
    num_clusters: int = 0
    small_groups: list[GroupName] = field(default_factory=list)  # Set aside, and not in `names`.
    counts: Tensor | None = None  # See Note [Counted lines]. As a rule, this is `weights` itself.

    def __len__(self) -> int:
        return len(self.order)

    @property
    def is_weighted(self) -> bool:
        """Whether a row's weight may be other than 1."""
        return self.weights is not None and self.weights is not self.counts

    @cached_property
    def num_rows(self) -> int:
        return len(self) if self.counts is None else int(self.counts.sum())

    @property
    def unknown_rows(self) -> int:
        """The number of rows that are in no background."""
        if self.known is None:
            return 0
        return int((~self.known if self.counts is None else self.counts[~self.known]).sum())

    def lines_of(self, rows: Tensor) -> Tensor:
        """The place of the line that holds each of these rows, which are numbered from 0."""
        if self.counts is None:
            return rows
        return torch.searchsorted(self.counts.cumsum(0), rows.double(), right=True)

    def rows_before(self, places: Tensor) -> Tensor:
        return places if self.counts is None else pad(self.counts.cumsum(0), (1, 0)).long()[places]

    @property
    def rows(self) -> RankedRows:
        return RankedRows(self.flags, self.groups, len(self.names), self.weights)

    @property
    def right(self) -> Tensor:
        return (self.flags & RIGHT).view(torch.bool)  # RIGHT is 1.

    @property
    def units(self) -> Tensor:
        """What is drawn as one in a resample: a cluster, or else a row."""
        return self.order if self.clusters is None else self.clusters

    @cached_property
    def known(self) -> Tensor | None:
        """The rows in any background; None for all."""
        masks = [rows for rows, _ in self.backgrounds if rows is not None]
        if len(masks) < len(self.backgrounds):
            return None
        return masks[0] if len(masks) == 1 else torch.stack(masks).any(0)

    def weighted(self, values: Tensor) -> Tensor:
        return values.double() if self.weights is None else values * self.weights

    def at(self, places: Tensor, with_order: bool = True) -> "Ranked":
        """Some of the rows, with no backgrounds or kinds. `places` must keep tied ones together.

        Unless `with_order`, their `order` is all 0, and so they cannot be resampled.
        """
        columns = self.confidence, self.flags, self.groups, self.weights, self.clusters
        confidence, flags, groups, weights, clusters = (gathered(x, places) for x in columns)
        order = (
            gathered(self.order, places) if with_order else places.new_zeros(1).expand_as(places)
        )
        rows = Ranked(
            order, confidence, with_run_ends(flags, confidence), groups, self.names, weights
        )
        counts = weights if self.counts is self.weights else gathered(self.counts, places)
        return replace(rows, clusters=clusters, num_clusters=self.num_clusters, counts=counts)

    def from_place(self, start: int) -> "Ranked":
        """A view of the later rows, with no backgrounds, kinds or counts."""
        order, confidence, flags, groups = (
            x[start:] for x in (self.order, self.confidence, self.flags, self.groups)
        )
        weights, clusters = (x if x is None else x[start:] for x in (self.weights, self.clusters))
        return Ranked(order, confidence, flags, groups, self.names, weights, clusters=clusters)

    @property
    def slack(self) -> float:
        """Sums of weights round, so a share of them this close to another equals it."""
        return 1e-10 if self.is_weighted else 0.0

    @cached_property
    def run_ends(self) -> Tensor:
        """The number of rows that each distinct threshold accepts."""
        return (self.flags & ENDS_RUN).nonzero()[:, 0] + 1

    @cached_property
    def _running_weight(self) -> Tensor:
        assert self.weights is not None
        return self.weights.cumsum(0)

    def ends_reaching(self, coverages: Tensor | Sequence[float]) -> Tensor:
        """The rows that the highest threshold with each coverage accepts."""
        shares = torch.as_tensor(coverages, dtype=torch.float64, device=self.flags.device)
        if (size := len(self)) == 0 or (isinstance(coverages, list) and coverages == [1]):
            return torch.full_like(shares, size, dtype=torch.int64)
        if not self.is_weighted:  # Compared as quotients, so that 55 rows of 100 reach 0.55.
            rows = (shares * self.num_rows).round()
            reaches = rows / rows.new_tensor([self.num_rows]) >= shares
            last = self.lines_of((rows - reaches.double()).long())
        else:
            running = self._running_weight
            last = torch.searchsorted(running, shares * (1 - self.slack) * running[-1])
        # Full coverage takes even the lightest rows.
        return self.ends_of_runs(last.masked_fill(shares >= 1, size).clamp(0, size - 1))

    def ends_of_runs(self, places: Tensor) -> Tensor:
        """One past the last row that ties with each."""
        return self._rows_surer_than(places, or_tied=True)

    def starts_of_runs(self, places: Tensor) -> Tensor:
        """The first row that ties with each."""
        return self._rows_surer_than(places, or_tied=False)

    def _rows_surer_than(self, places: Tensor, or_tied: bool) -> Tensor:
        """It searches a sample, and then a few rows."""
        size, thresholds = len(self), self.confidence[places]
        stride = max(math.isqrt(size // max(len(places), 1)), 1)
        passed = torch.searchsorted(-self.confidence[::stride], -thresholds, right=or_tied)
        near = (passed[:, None] - 1).clamp_(min=0) * stride + torch.arange(stride).to(passed)
        compare = torch.ge if or_tied else torch.gt
        surer = compare(self.confidence[near.clamp(max=size - 1)], thresholds[:, None])
        return near[:, 0] + (surer & (near < size)).sum(1)

    def tally(self, ends: Tensor, power: int = 1, buckets: int = 0) -> Tensor:
        """[steps, groups + 1, kinds]: each step's sum of weights to a power; all rows come last.

        A row's kind is the outcome that it has if it is accepted.

        With `buckets`, the units are dealt into that many, along an axis after the steps.
        """
        if buckets or not 0 < len(ends) <= min(256, 2**16 // (len(self.names) + 1)):
            table = self.tally_by_flags(ends, power, buckets)
            return pad(table if buckets else table[:, 0], (0, len(ACCEPTED) - table.shape[-1]))
        # An audit asks for the same few thresholds again and again, so finer steps are joined.
        fine_ends, fine = self._fine_tally(set(ends.tolist()), power * self.is_weighted)
        table = fine.new_zeros(len(ends) + 1, *fine.shape[1:])
        table.index_add_(0, torch.searchsorted(ends, ends.new_tensor(fine_ends)), fine)
        return pad(table[:-1], (0, len(ACCEPTED) - table.shape[-1]))

    def _fine_tally(self, ends: set[int], power: int) -> tuple[list[int], Tensor]:
        """Returns steps that include these ends, and their tally. It may be an earlier one."""
        earlier = self._tallies.setdefault(power, [])
        # Sums of weights round, so their steps must not depend on what was asked before.
        ends = ends | self._deciles if power else ends
        for kept, table in earlier:
            if ends == set(kept) or (not power and ends <= set(kept)):
                return kept, table
        steps = torch.tensor(sorted(ends), device=self.flags.device)
        earlier[:] = [*earlier[-3:], (sorted(ends), self.tally_by_flags(steps, power)[:, 0])]
        return earlier[-1]

    @cached_property
    def _deciles(self) -> set[int]:
        return set(self.ends_reaching([step / 10 for step in range(1, 11)]).tolist())

    @cached_property
    def _tallies(self) -> dict[int, list[tuple[list[int], Tensor]]]:
        """The latest few for each power, with their ends."""
        return {}

    def tally_by_flags(self, ends: Tensor, power: int, buckets: int = 0, seed: int = 0) -> Tensor:
        """As ``tally_rows`` gives it: with an axis of buckets, and with 4 kinds or 8."""
        weights = self.weights if power and self.is_weighted else self.counts
        weights = (
            weights**power if weights is not None and self.is_weighted and power > 1 else weights
        )
        flags, kinds = (self.flags, OUTCOMES) if self.kinds is None else (self.kinds, 8)
        dealt = (self.units, buckets, seed) if buckets else (None, 1, 0)
        groups = self.groups if self.names else None
        table: Tensor = tally_rows(flags, groups, len(self.names), weights, ends, kinds, *dealt)
        return table

    def risk_sums(self, max_risk: float | None = None) -> RiskSums:
        """Only `within_risk` depends on `max_risk`, so without one any earlier scan serves."""
        kept = self._risk_sums
        limit = next(iter(kept), 0.0) if max_risk is None else max_risk
        if limit not in kept:
            kept[limit] = RiskSums(*ranked_risk(self.flags, self.weights, limit).tolist())
        return kept[limit]

    @cached_property
    def _risk_sums(self) -> dict[float, RiskSums]:
        return {}

    def others(self, table: Tensor, ends: Tensor, **options: int) -> Tensor:
        """From a `tally`, that of the rest of each group's background. All rows stay last."""
        others = torch.empty_like(table)
        others[..., -1, :] = table[..., -1, :]
        for rows, groups in self.backgrounds:
            whole = table[..., -1:, :]
            if rows is not None:
                as_group = replace(self, groups=rows.to(torch.int8).sub_(1), names=[0])
                whole = as_group.tally(ends, **options)[..., :1, :]
            own, out = table[..., :-1, :], others[..., :-1, :]
            if len(self.backgrounds) == 1:  # It has every group, so a large table needs no copy.
                torch.sub(whole, own, out=out).clamp_(min=0)
            else:
                out[..., groups, :] = (whole - own[..., groups, :]).clamp_(min=0)
        return others

    def tally_with_others(self, ends: Tensor, **options: int) -> tuple[Tensor, Tensor]:
        """As `tally`, without all rows: for each group, and for the rest of its background."""
        table = self.tally(ends, **options)
        return table[..., :-1, :], self.others(table, ends, **options)[..., :-1, :]

    @cached_property
    def group_rows(self) -> Tensor:
        return self.tally(self.ends_reaching([1]), power=0)[0, :-1].sum(1).long().cpu()

    @cached_property
    def unit_counts(self) -> tuple[Any, Any]:
        """Counts the clusters, or else the rows: an int for all rows, and a tensor by group."""
        if self.clusters is None:
            return self.num_rows, self.group_rows
        if self.groups.dim() == 2:
            return self._count_clusters_of_identities(self.clusters.cpu().numpy())
        width = len(self.names) + 1  # The rows of no group come first.
        pairs = self.clusters.long() * width + self.groups + 1
        is_dense = self.num_clusters * width <= 2 * len(self)  # Counting then beats sorting.
        pairs = pairs.bincount().nonzero()[:, 0] if is_dense else pairs.unique()
        total = len((pairs // width).unique_consecutive())
        return total, (pairs % width).bincount(minlength=width)[1:].cpu()

    def _count_clusters_of_identities(self, clusters: NDArray[np.int32]) -> tuple[int, Tensor]:
        """Each cluster becomes one row, with every identity that any of its rows has."""
        bits = self.groups.cpu().numpy()
        joined, flags = (
            np.zeros((bits.shape[1], self.num_clusters), np.int32),
            np.zeros(self.num_clusters, np.uint8),
        )
        flags[clusters] = 1  # A cluster whose rows all weigh 0 has none here.
        for word, column in zip(joined, bits.T, strict=True):
            some = np.flatnonzero(column != 0)
            np.bitwise_or.at(word, clusters[some], column[some])
        rows = torch.from_numpy(flags), torch.from_numpy(joined.T.copy()), len(self.names), None
        counts = tally_rows(*rows, torch.tensor([len(flags)], device="cpu"), 2, None, 1, 0)[
            0, 0, :, 1
        ].long()
        return int(counts[-1]), counts[:-1]

    def positives(self) -> Positives:
        starts, places, before, weights = ranked_positives(*self.rows)
        groups = torch.repeat_interleave(starts.diff()[:-1].int())
        for levels, own in zip(pieces_of(before), pieces_of(groups), strict=True):
            levels /= gathered(weights, own)
        return Positives(groups, places, before)

    @cached_property
    def known_positives(self) -> tuple["Ranked", Tensor]:
        """Only these rows move the gap. Their levels are the coverage, of all rows, before each."""
        _, places, levels, total = ranked_positives(self.flags, None, 0, self.weights)
        if self.known is not None:
            chosen = gathered(self.known, places)
            places, levels = places[chosen], levels[chosen]
        levels = pad(levels.div_(total), (0, 1), value=1.0)
        # Only counted lines need their order again, and it would take a fifth of the memory.
        return self.at(places, with_order=self.counts is not None), levels

    def forget_positives(self) -> None:
        """Frees `known_positives`, which would otherwise add to the peak of any later work."""
        vars(self).pop("known_positives", None)

    def scan(self, min_count: int, **draws: Any) -> Totals[NDArray[np.float64]]:
        """Arrays [draws, groups + 1]. The keywords are further fields of ScanInput."""
        count = len(self.names)
        rows = ScanInput(self.flags, self.groups, max(count, 1), self.weights, min_count, **draws)
        if self.counts is not None and min_count > 1 and count:
            rows = self._with_min_count_in_lines(rows)
        totals = Totals(*np.moveaxis(scan_ranked(*rows).cpu().numpy()[:, -count - 1 :], 2, 0))
        return totals if self.counts is None else totals._replace(positive_rows=totals.positives)

    def _with_min_count_in_lines(self, rows: ScanInput) -> ScanInput:
        """The kernel defines a precision from a number of lines that is the same for all groups.

        So each group gets as many weightless lines as make it reach that number just where its
        rows reach `min_count`.
        """
        assert self.counts is not None
        (groups, places, _), count = self.positives(), len(self.names)
        counts = self.counts[places].long()
        totals = counts.new_zeros(count).index_add_(0, groups, counts)
        too_few = counts.cumsum(0) - (totals.cumsum(0) - totals)[groups] < rows.min_count
        entries, early = groups.bincount(minlength=count), groups[too_few].bincount(minlength=count)
        padded = torch.repeat_interleave((early.max() - early) * (early < entries))
        crossing = places[(entries.cumsum(0) - entries + early)[padded]]
        own = padded.to(self.groups.dtype)
        if self.groups.dim() == 2:
            own = self.groups.new_zeros(len(padded), self.groups.shape[1])
            own.scatter_(1, padded[:, None] // 32, (1 << padded[:, None] % 32).int())
        # The sort is stable, so the added lines come just before the line at the crossing.
        everyone = torch.arange(len(self) + 1, device=places.device)
        source, order = torch.cat([crossing, everyone[:-1]]).sort(stable=True)
        return rows._replace(
            flags=pad(self.flags, (len(padded), 0), value=POSITIVE)[order],
            groups=torch.cat([own, self.groups])[order],
            weights=pad(self.counts, (len(padded), 0))[order],
            levels=None if rows.levels is None else rows.levels[torch.cat([source, everyone[-1:]])],
            min_count=int(early.max()) + 1,
        )


def index_type(groups: int) -> torch.dtype:
    return torch.int8 if groups < 128 else torch.int32


def kinds_of(right: Tensor, predicted: Tensor, actual: Tensor) -> Tensor:
    """From booleans: whether a row is right, is predicted positive, and is positive."""
    other_mistake = ~(right | predicted | actual)
    return right.byte() * RIGHT + predicted.byte() * POSITIVE + other_mistake.byte() * OTHER_MISTAKE


def gathered(column: Any, places: Tensor) -> Any:
    """The rows of a vector or a matrix at int32 places. None stays None."""
    if column is None:
        return None
    if column.shape[1:].numel() > 1:
        return column.index_select(0, places)
    return gather_rows(column.flatten(), places).view(len(places), *column.shape[1:])


def with_run_ends(flags: Tensor, keys: Tensor) -> Tensor:
    """The flags, with a run ending wherever the key changes."""
    ends = torch.ones_like(flags, dtype=torch.bool)
    torch.ne(keys[1:], keys[:-1], out=ends[:-1])
    return (flags & OUTCOMES - 1).add_(ends.view(torch.uint8), alpha=ENDS_RUN)
