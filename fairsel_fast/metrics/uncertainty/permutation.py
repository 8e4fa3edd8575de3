"""The permutation test: how large a gap would be if groups had nothing to do with being right.

Predicted positives of similar confidence trade their outcomes, and keep their
groups. That pairs groups with outcomes just as shuffling the groups would, but it leaves
overlapping identities whole, and every shuffle's gap is defined over the same coverage.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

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
from fairsel_fast.metrics.uncertainty.draws import (
    TABLE_CHUNK,
    TABLE_FROM_ROWS,
    chunk_for_scans,
    in_chunks,
    running_sums,
    scan_steps,
)
from fairsel_fast.ops.shuffle_blocks import shuffle_blocks
from fairsel_fast.ops.sums import sums_by
from fairsel_fast.ops.tally import tally_windows

_ROUNDING = 1e-9  # Estimates this close are equal, however their sums were rounded.
_TESTED = ("precision_gap_area", "group_precision_lead")
_STEPS = 48  # By coverage, and as many again by predicted positives.
_MOST_BLOCKS = 2**20  # Only counted lines can stand for enough rows to reach it.
_LEAST_MIXING = 0.05  # Of what a shuffle that ignored confidence would give a group.
_FEWEST_CLUSTERS = 10  # Effective ones, from which to estimate how alike a cluster's rows are.
_NEGLIGIBLE_PAIRS = 0.1  # Of the variance, if the rows of each cluster were copies.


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
        self.rows = self._running(positives, power=0).sum(0)
        self.dependence = None
        if positives.clusters is not None:
            wrong = (~positives.right).double()
            self.rates = gathered(sums_by(self.block_of, wrong) / starts.diff(), self.block_of)
            self.dependence = _dependence(as_if_right, wrong, self.rates, self.block_of)

    def _running(self, rows: Ranked, power: int = 1) -> Tensor:
        """[2, steps, groups + 1, 1]: the wrong rows so far, and the right ones."""
        return torch.stack(FDR.split(rows.tally(self.ends, power))).cumsum(1)[..., None]

    def _estimates(self, wrong: Tensor, right: Tensor) -> Estimates:
        return scan_steps(wrong + right, right, self.rows, self.min_count, spans=self.spans)

    def observed(self) -> Estimates:
        return self._estimates(*self._running(self.positives))

    def _dealt(self, shuffles: int, seed: int) -> Estimates:
        """Shuffles counted lines: each block's mistakes are dealt out among its rows."""
        lines, random = self.positives, np.random.default_rng(seed)
        assert lines.counts is not None
        steps = torch.repeat_interleave(self.ends.diff(prepend=self.ends.new_zeros(1)))
        units = alike(lines, self.block_of.long() * len(self.ends) + steps)
        matrix, counts = to_table(lines, steps, units, len(self.ends)), lines.counts.long().cpu()
        sizes, firsts = np.bincount(units, counts).astype(np.int64), self.starts[:-1].cpu().numpy()
        starts = np.append(np.minimum.reduceat(units, firsts), len(sizes))
        wrong, whole = np.add.reduceat((counts * ~lines.right.cpu()).numpy(), firsts), self.rows

        def run(_: int, draws: int) -> Estimates:
            table = torch.from_numpy(matrix @ dealt(sizes, starts, wrong, draws, random))
            errors = running_sums(table.view(len(self.ends), -1, draws).to(whole))
            return self._estimates(errors, whole - errors)

        return in_chunks(shuffles, max(TABLE_CHUNK // max(matrix.shape), 1), _TESTED, run)

    def shuffled(self, shuffles: int, seed: int) -> Estimates:
        if self.positives.counts is not None:
            return self._dealt(shuffles, seed)
        rows, starts, sizes = self.as_if_right, self.starts, self.starts.diff()
        # No more turns than a usual block has rows, or they would repeat.
        width = max(min(math.isqrt(len(rows)), TABLE_CHUNK // self.rows.numel(), 256, shuffles), 2)
        block = torch.repeat_interleave((sizes + width).int())
        turned = torch.arange(len(block), out=torch.empty_like(block)).sub_(block, alpha=width)
        first = gathered(starts.int(), block)
        rings = turned.sub_(first).remainder_(gathered(sizes.int(), block)).add_(first)
        wrong, whole = (~rows.right).view(torch.uint8), self._running(rows).sum(0)
        if (dependence := self.dependence) is not None:
            expected = self._running(replace(rows, weights=rows.weighted(self.rates))).sum(0)
            random = np.random.default_rng(seed)

        def run(first: int, draws: int) -> Estimates:
            places, sources = shuffle_blocks(starts, len(rows), seed, first // width * 2, 2)
            if dependence is not None:
                places = dependence.with_copies(places, random)
            windows = (
                places.add(self.block_of, alpha=width),
                gathered(gathered(wrong, sources), rings),
            )
            errors = running_sums(tally_windows(*rows.rows, self.ends, *windows, draws))
            if dependence is not None:
                errors = expected + dependence.widening[:, None] * (errors - expected)
                errors = errors.clamp(min=0).minimum(whole)
            return self._estimates(errors * self.wrong_factor, whole - errors)

        return in_chunks(shuffles, width, _TESTED, run)


class _Dependence(NamedTuple):
    """How shuffles imitate clusters.

    One mistake that a cluster repeats moves a precision by a jump, which no rescaling of
    independent rows imitates. So a cluster's rows in one block share an outcome about as often as
    they do in the data, and only the rest of the design effect rescales the deviations.
    """

    followers: Tensor  # The rows that come after another of their cluster in their block,
    leaders: Tensor  # and for each the first of those.
    copying: float  # The chance that a follower takes its leader's outcome.
    widening: Tensor  # [groups + 1]
    is_known: bool  # False if too few clusters show how alike their rows are, and that matters.

    def with_copies(self, places: Tensor, random: np.random.Generator) -> Tensor:
        chosen = torch.from_numpy(random.random(len(self.followers)) < self.copying)
        chosen = chosen.to(places.device)
        return places.index_put((self.followers[chosen],), places[self.leaders[chosen]])


def _dependence(rows: Ranked, wrong: Tensor, rates: Tensor, block_of: Tensor) -> _Dependence:
    assert rows.clusters is not None
    groups, places, _, everyone, _ = rows.positives
    count, size = len(rows.names) + 1, len(rows)
    groups, places = pad(groups, (0, len(everyone)), value=count - 1), torch.cat([places, everyone])
    errors, deviations = rows.weighted(wrong - rates), rows.weighted((rates * (1 - rates)).sqrt())
    variance = sums_by(groups, gathered(deviations, places) ** 2, count)

    def pairs(unit_of: Tensor, values: Tensor) -> Tensor:
        """For each unit, the sum of the products of each of its rows with each other one."""
        return sums_by(unit_of, values) ** 2 - sums_by(unit_of, values**2)

    def correlation(unit_of: Tensor) -> Tensor:
        shared = pairs(unit_of, errors).sum() / pairs(unit_of, deviations).sum()
        return shared.nan_to_num().clamp(0, 1)

    def by_group(units: Tensor, span: int, *columns: Tensor) -> list[Tensor]:
        keys = groups.long() * span + gathered(units, places)
        cells, cell_of = keys.unique(return_inverse=True)
        group_of = cells // span
        return [sums_by(group_of, pairs(cell_of, gathered(x, places)), count) for x in columns]

    keys = block_of.long() * rows.num_clusters + rows.clusters
    row, cell_of = torch.arange(size, device=keys.device), keys.unique(return_inverse=True)[1]
    leaders = row.scatter_reduce(0, cell_of, row, "amin", include_self=False)[cell_of]
    followers, copying = (leaders != row).nonzero()[:, 0], correlation(cell_of)
    covariance, at_most = by_group(rows.clusters, rows.num_clusters, errors, deviations)
    copied = copying * by_group(leaders, size, deviations)[0]

    # A small group's own estimate is noisy, so it gets no less than all clusters suggest.
    covariance = covariance.minimum(at_most).maximum(correlation(rows.clusters) * at_most)
    by_cluster = pairs(rows.clusters, deviations)
    clusters = float((by_cluster.sum() ** 2 / by_cluster.square().sum()).nan_to_num())
    matters = bool(at_most[-1] > _NEGLIGIBLE_PAIRS * variance[-1])
    # An estimate from few clusters is padded, much as Student's t pads the normal quantile.
    covariance = (covariance + 3 / max(clusters, 1) * (variance + covariance)).minimum(at_most)
    effects = ((variance + covariance) / (variance + copied)).nan_to_num(1.0).clamp(min=1)
    is_known = clusters >= _FEWEST_CLUSTERS or not matters
    copies = followers, leaders[followers], float(copying.sqrt())
    return _Dependence(*copies, effects.sqrt(), is_known)


def _unmixed(rows: Ranked, starts: Tensor) -> NDArray[np.bool_]:
    groups, places, *_ = rows.positives
    sizes, count = starts.diff(), len(rows.names)
    block = gathered(torch.repeat_interleave(sizes.int()), places)
    cells, own = (groups.long() * len(sizes) + block).unique_consecutive(return_counts=True)
    if rows.counts is not None:
        own = sums_by(torch.repeat_interleave(own), rows.counts[places])
        sizes = rows.rows_before(starts).diff()
    of_group = cells // max(len(sizes), 1)
    size = sums_by(of_group, own.double(), count)
    mixing = sums_by(
        of_group, own * (1 - own.double() / sizes[cells - of_group * len(sizes)]), count
    )
    unmixed = (size > 0) & (mixing <= _LEAST_MIXING * size * (1 - size / rows.num_rows))
    return np.asarray(unmixed.cpu())


def _blocks(rows: Ranked) -> Tensor:
    """Where each starts. With √n rows in each, more rows give both finer and fuller blocks."""
    size, count = rows.num_rows, min(math.isqrt(rows.num_rows), _MOST_BLOCKS)
    ends = rows.rows_before(pad(rows.run_ends, (1, 0)))
    wanted = torch.linspace(0, size, count + 1, dtype=torch.float64).long().to(ends.device)
    # A run of ties that a cut would split becomes a block of its own.
    after, before = torch.searchsorted(ends, wanted), torch.searchsorted(ends, wanted, right=True)

    def drop(first: Tensor, last: Tensor) -> Tensor:
        lines = (rows.lines_of(x.clamp(0, size - 1)) for x in (first, last))
        high, low = (rows.confidence.index_select(0, x) for x in lines)
        return (high - low).nan_to_num(nan=0.0)

    # Nor may a block span a cliff: a drop in confidence greater than a block's on either side.
    # So of any `count` successive drops between single rows, only the largest can be one.
    width = max(count, 1) if rows.counts is None else 1
    drops = (rows.confidence[:-1] - rows.confidence[1:]).nan_to_num_(nan=0.0)
    largest = pad(drops, (0, -len(drops) % width)).view(-1, width).argmax(1)
    inner = rows.rows_before(largest + width * torch.arange(len(largest)).to(largest) + 1)
    beside = drop(inner - count, inner - 1).maximum(drop(inner, inner + count - 1))
    cliffs = inner[drop(inner - 1, inner) > beside]
    return rows.lines_of(torch.cat([ends[after], ends[before - 1], cliffs]).unique())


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


_FEWEST_ROWS = 10  # Right and wrong ones, before a group's own factor is trusted.
_STANDARD_ERRORS = 4
_TOLERATED = 0.25  # Between the logarithms of two groups' factors.


class UnshuffledWeights(ValueError):
    """The permutation test does not hold for the weights."""

    reason = "the weights depend on the label differently in each group"


def split_weights(rows: Ranked, starts: Tensor) -> tuple[Ranked, float]:
    """The rows as they would weigh if all were right, and the factor for being wrong.

    Weights that come from sampling groups must stay with their rows in a shuffle, and those from
    sampling labels must follow the outcomes. A regression within the blocks tells them apart.
    """
    if rows.weights is None or not rows.is_weighted:
        return rows, 1.0
    wrong, block = (~rows.right).double(), torch.repeat_interleave(starts.diff())
    surprise = wrong - (sums_by(block, wrong) / starts.diff())[block]
    logs = rows.weights.log()
    _refuse_factors_by_group(rows, wrong, surprise, logs)
    factor = (surprise @ logs / (surprise @ surprise)).nan_to_num(nan=0.0).exp()
    return replace(rows, weights=rows.weights / factor**wrong), float(factor)


def _refuse_factors_by_group(rows: Ranked, *columns: Tensor) -> None:
    """Such weights mean that a fair model's rows are wrong at different rates in each group."""
    groups, places, *_ = rows.positives

    def total(values: Tensor) -> Tensor:
        return sums_by(groups, values).double()

    listed = [gathered(column, places) for column in columns]
    sizes, errors = groups.bincount(), total(listed[0])
    wrong, surprise, logs = (x - gathered(total(x) / sizes, groups) for x in listed)
    slopes = total(surprise * logs) / (covariance := total(surprise * wrong))
    spread = total((surprise * (logs - gathered(slopes, groups) * wrong)) ** 2).sqrt()
    reach = _STANDARD_ERRORS * spread / covariance.abs()
    trusted = (errors.minimum(sizes - errors) >= _FEWEST_ROWS) & reach.isfinite()
    lows, highs = (slopes - reach)[trusted], (slopes + reach)[trusted]
    if len(lows) and lows.max() - highs.min() > _TOLERATED:
        raise UnshuffledWeights(
            "the permutation test does not hold for these weights, which depend on the label "
            "differently in each group; ask for 0 permutations, and read the intervals instead"
        )
