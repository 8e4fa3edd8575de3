"""The permutation test: how large a gap would be if groups had nothing to do with being right.

Predicted positives of similar confidence trade their outcomes, and keep their
groups. That pairs groups with outcomes just as shuffling the groups would, but it leaves
overlapping identities whole, and every shuffle's gap is defined over the same coverage.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.counts.ranked import Ranked, gathered
from fairsel_fast.counts.rates import FDR
from fairsel_fast.counts.table import Array
from fairsel_fast.metrics.totals import Estimates, estimates_of
from fairsel_fast.metrics.uncertainty.counted import alike, dealt, expanded, to_table
from fairsel_fast.metrics.uncertainty.dependence import dependence_of
from fairsel_fast.metrics.uncertainty.draws import (
    TABLE_CHUNK,
    TABLE_FROM_ROWS,
    chunk_for_scans,
    estimates_by_steps,
    in_chunks,
    running_sums,
)
from fairsel_fast.metrics.uncertainty.shuffled_weights import split_weights
from fairsel_fast.ops.shuffle_blocks import shuffle_blocks
from fairsel_fast.ops.sums import sums_by
from fairsel_fast.ops.tally import tally_windows

_ROUNDING = 1e-9  # Estimates this close are equal, however their sums were rounded.
_TESTED = ("precision_gap_area", "group_precision_lead")
_STEPS = 48  # By coverage, and as many again by predicted positives.
_MOST_BLOCKS = 2**20  # Only counted lines can stand for enough rows to reach it.
_LEAST_MIXING = 0.05  # Of what a shuffle that ignored confidence would give a group.


def permutation_test(ranked: Ranked, min_count: int, shuffles: int, seed: int) -> dict[str, Any]:
    """The fields of CoverageAreas that the test fills."""
    positives, levels = ranked.known_positives
    if positives.counts is not None and positives.num_rows <= TABLE_FROM_ROWS:
        positives, places = expanded(positives)
        levels = torch.cat([levels[places], levels[-1:]])
    starts = _blocks(positives)
    as_if_right, factor = split_weights(positives, starts)

    def scan(rows: Ranked, **drawn: Any) -> Estimates:
        return estimates_of(rows.scan(min_count, levels=levels, **drawn), min_count, 1.0)

    def run(first: int, draws: int) -> Estimates:
        sources = shuffle_blocks(starts, len(positives), seed, first, draws)
        return scan(as_if_right, sources=sources, wrong_factor=factor, draws=draws)

    exact = observed = scan(positives)
    holds_level = True
    is_large = ranked.num_rows > TABLE_FROM_ROWS
    table_pays = is_large and 2 * _STEPS * len(ranked.names) < len(positives)
    if (
        table_pays
        or positives.counts is not None
        or (ranked.clusters is not None and len(positives))
    ):
        table = _Table(positives, as_if_right, factor, levels, starts, min_count)
        observed, null = table.observed(), table.shuffled(shuffles, seed)
        holds_level = table.dependence is None or table.dependence.is_known
    else:
        null = in_chunks(shuffles, chunk_for_scans(positives), _TESTED, run)

    gaps, leads = (np.concatenate([observed[name], null[name]]) for name in _TESTED)
    # The test could find nothing for groups that the shuffles hardly mix, or do not move at all.
    unmixed = _unmixed(positives, starts)
    tested = ~unmixed & (np.ptp(leads, 0) > _ROUNDING) & holds_level
    can_move = (
        holds_level and np.ptp(gaps) > _ROUNDING and (~unmixed & ~np.isnan(leads[0])).sum() > 1
    )
    return {
        "permutations": shuffles,
        "null_gap": float(gaps[1:].mean()),
        "p_value": float((gaps >= gaps[0] - _ROUNDING).mean()) if can_move else math.nan,
        "group_precision_lead": torch.from_numpy(exact["group_precision_lead"][0].copy()),
        "group_p_value": torch.from_numpy(_corrected_p_values(np.where(tested, leads, np.nan))),
        "unmixed_groups": [ranked.names[at] for at in np.flatnonzero(unmixed).tolist()],
    }


class _Table:
    """The test on steps of coverage. See Note [Draws on a table].

    Each block's outcomes are shuffled into a ring, and each row gets a random place on it. Turning
    the ring by one place gives another shuffle, so a row's outcomes in many are one window of it.
    """

    def __init__(
        self,
        positives: Ranked,
        as_if_right: Ranked,
        wrong_factor: float,
        levels: Tensor,
        starts: Tensor,
        min_count: int,
    ) -> None:
        self.positives, self.as_if_right, self.wrong_factor = positives, as_if_right, wrong_factor
        self.starts, self.min_count = starts, min_count
        self.block_of = torch.repeat_interleave(starts.diff().int())
        size, shares = len(positives), torch.linspace(0, 1, _STEPS + 1).to(levels)
        by_coverage = torch.searchsorted(levels, levels[0] + (1 - levels[0]) * shares) - 1
        by_positives = positives.lines_of((shares**2 * positives.num_rows).long())
        places = torch.cat([by_coverage, by_positives]).clamp(0, size - 1)
        self.ends = positives.ends_of_runs(places).unique()
        # Between the ends of two steps, each stands for the nearer half.
        halfway = (levels[pad(self.ends[:-1], (1, 0))] + levels[self.ends - 1]) / 2
        self.spans = pad(halfway, (0, 1), value=1.0).diff()
        self.rows = self._entering(positives, power=0).sum((2, 3))
        self.dependence = None
        if positives.clusters is not None:
            wrong = (~positives.right).double()
            self.rates = gathered(sums_by(self.block_of, wrong) / starts.diff(), self.block_of)
            self.dependence = dependence_of(as_if_right, wrong, self.rates, self.block_of)

    def _entering(self, rows: Ranked, power: int = 1) -> Tensor:
        """[steps, groups + 1, 2, 1]: the wrong rows of each step, and the right ones."""
        return torch.stack(FDR.split(rows.tally(self.ends, power)), 2)[..., None]

    def _estimates(self, errors: Tensor, whole: Tensor) -> Estimates:
        """From the weight that is wrong at each step, out of the whole, as if all were right."""
        weights = errors.new_empty(*errors.shape[:2], 2, errors.shape[2])
        torch.mul(errors, self.wrong_factor, out=weights[:, :, 0])
        torch.sub(whole, errors, out=weights[:, :, 1])
        return estimates_by_steps(weights, self.rows, self.min_count, spans=self.spans)

    def observed(self) -> Estimates:
        weights = self._entering(self.positives)
        return estimates_by_steps(weights, self.rows, self.min_count, spans=self.spans)

    def _dealt(self, shuffles: int, seed: int) -> Estimates:
        """Shuffles counted lines: each block's mistakes are dealt out among its rows."""
        lines, random = self.positives, np.random.default_rng(seed)
        assert lines.counts is not None
        steps = torch.repeat_interleave(self.ends.diff(prepend=self.ends.new_zeros(1)))
        units = alike(lines, self.block_of.long() * len(self.ends) + steps)
        matrix, counts = to_table(lines, steps, units, len(self.ends)), lines.counts.long().cpu()
        sizes, firsts = np.bincount(units, counts).astype(np.int64), self.starts[:-1].cpu().numpy()
        starts = np.append(np.minimum.reduceat(units, firsts), len(sizes))
        wrong = np.add.reduceat((counts * ~lines.right.cpu()).numpy(), firsts)
        whole = self.rows[..., None]

        def run(_: int, draws: int) -> Estimates:
            table = torch.from_numpy(matrix @ dealt(sizes, starts, wrong, draws, random))
            return self._estimates(table.view(len(self.ends), -1, draws).to(whole), whole)

        return in_chunks(shuffles, max(TABLE_CHUNK // max(matrix.shape), 1), _TESTED, run)

    def shuffled(self, shuffles: int, seed: int) -> Estimates:
        if self.positives.counts is not None:
            return self._dealt(shuffles, seed)
        rows, starts, sizes = self.as_if_right, self.starts, self.starts.diff()
        # No more turns than a usual block has rows, or they would repeat.
        width = max(min(math.isqrt(len(rows)), TABLE_CHUNK // self.rows.numel(), 256, shuffles), 2)
        # Each ring is followed by its own start again, so that no window has to wrap around.
        turns = torch.arange(width, device=starts.device)
        repeated = (starts[:-1, None] + turns % sizes[:, None]).flatten()
        gaps = starts[1:].repeat_interleave(width) + torch.arange(len(repeated)).to(starts)
        wrong, whole = ~rows.right, self._entering(rows).sum(2)
        if (dependence := self.dependence) is not None:
            as_expected = replace(rows, weights=rows.weighted(self.rates))
            expected, most = self._entering(as_expected).sum(2), whole.cumsum(0)
            random = np.random.default_rng(seed)

        def run(first: int, draws: int) -> Estimates:
            def shuffle(which: int) -> Tensor:
                draw = first // width * 2 + which
                sources: Tensor = shuffle_blocks(starts, len(rows), seed, draw, 1)[0]
                return sources

            outcomes = gathered(wrong, shuffle(1))
            rings, places = _with_inserted(outcomes, gaps, outcomes[repeated]), shuffle(0)
            if dependence is not None:
                places = dependence.with_copies(places, random)
            offsets = places.add_(self.block_of, alpha=width)
            errors = tally_windows(*rows.rows, self.ends, offsets, rings, draws)
            if dependence is not None:
                errors = expected + dependence.widening[:, None] * (errors - expected)
                errors = running_sums(errors).clamp_(min=0).minimum(most)
                errors = errors.diff(dim=0, prepend=torch.zeros_like(errors[:1]))
            return self._estimates(errors, whole)

        return in_chunks(shuffles, width, _TESTED, run)


def _with_inserted(values: Tensor, places: Tensor, inserted: Tensor) -> Tensor:
    """The `places` are those that the inserted values have in the result."""
    is_old = values.new_ones(len(values) + len(places), dtype=torch.bool).index_fill_(0, places, 0)
    joined = values.new_empty(len(is_old)).masked_scatter_(is_old, values)
    return joined.index_put_((places,), inserted)


def _unmixed(rows: Ranked, starts: Tensor) -> NDArray[np.bool_]:
    sizes, count = rows.rows_before(starts).diff(), len(rows.names)
    if len(sizes) * count <= len(rows):
        own = rows.tally_by_flags(starts[1:], power=0)[:, 0, :-1].sum(2)
        size, mixing = own.sum(0), (own * (1 - own / sizes[:, None])).sum(0)
    else:  # A table by block and group would be mostly empty.
        groups, places, _ = rows.positives()
        block = gathered(torch.repeat_interleave(starts.diff().int()), places)
        keys = groups.long() * len(sizes) + block
        cells, cell_of = keys.unique_consecutive(return_inverse=True)
        own = sums_by(cell_of, gathered(rows.counts, places)).double()
        of_group = cells // len(sizes)
        size = sums_by(of_group, own, count)
        mixing = sums_by(of_group, own * (1 - own / sizes[cells % len(sizes)]), count)
    unmixed = (size > 0) & (mixing <= _LEAST_MIXING * size * (1 - size / rows.num_rows))
    return np.asarray(unmixed.cpu())


def _blocks(rows: Ranked) -> Tensor:
    """Where each starts. With √n rows in each, more rows give both finer and fuller blocks."""
    size, count = rows.num_rows, min(math.isqrt(rows.num_rows), _MOST_BLOCKS)
    if not size:
        return rows.order.new_zeros(1, dtype=torch.int64)
    wanted = torch.linspace(0, size, count + 1, dtype=torch.float64).long().to(rows.order.device)
    # A run of ties that a cut would split becomes a block of its own.
    before = rows.starts_of_runs(rows.lines_of(wanted[:-1]))
    after = rows.ends_of_runs(rows.lines_of(wanted[1:] - 1))

    def drop(first: Tensor, last: Tensor) -> Tensor:
        lines = (rows.lines_of(x.clamp(0, size - 1)) for x in (first, last))
        high, low = (rows.confidence.index_select(0, x).double() for x in lines)
        return (high - low).nan_to_num(nan=0.0)

    # Nor may a block span a cliff: a drop in confidence greater than a block's on either side.
    # So of any `count` successive drops between single rows, only the largest can be one.
    width = max(count, 1) if rows.counts is None else 1
    drops = rows.confidence.new_zeros(-(-(len(rows) - 1) // width), width)
    torch.sub(rows.confidence[:-1], rows.confidence[1:], out=drops.view(-1)[: len(rows) - 1])
    largest = drops.nan_to_num_(nan=0.0).max(1).indices
    inner = rows.rows_before(largest + width * torch.arange(len(largest)).to(largest) + 1)
    beside = drop(inner - count, inner - 1).maximum(drop(inner, inner + count - 1))
    cliffs = inner[drop(inner - 1, inner) > beside]
    starts: Tensor = torch.cat([before, after, rows.lines_of(cliffs)]).unique()
    return starts


def _corrected_p_values(leads: Array) -> Array:
    """Westfall and Young's step-down test of which groups trail, from [1 + shuffles, groups].

    The observed row is standardised along with the shuffles, so that all stay exchangeable.
    """
    defined = np.flatnonzero(~np.isnan(leads[0]))
    tested = leads[:, defined]
    trailing = (tested.mean(0) - tested) / np.maximum(tested.std(0), 1e-6)
    rising = np.argsort(trailing[0])
    worst_so_far = np.maximum.accumulate(trailing[:, rising], 1)
    shares = (worst_so_far >= trailing[0, rising] - _ROUNDING).mean(0)
    p_values = np.full(leads.shape[1], np.nan)
    p_values[defined[rising]] = np.maximum.accumulate(shares[::-1])[::-1]
    return p_values
