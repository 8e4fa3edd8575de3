"""Percentile intervals by the Poisson bootstrap, whose resamples only reweight the sorted rows."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.rates import FLAGGED, total_of
from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.inputs.columns import extremes
from fairsel_fast.metrics.totals import Estimates, estimates_of, reported
from fairsel_fast.metrics.uncertainty.counted import alike, counts_by_unit, expanded, to_table
from fairsel_fast.metrics.uncertainty.draws import (
    TABLE_CHUNK,
    TABLE_FROM_ROWS,
    chunk_for_scans,
    estimates_by_steps,
    in_chunks,
)
from fairsel_fast.ops.coverage import OUTCOMES

Estimate: TypeAlias = Any  # A float, or a tensor with one value for each group.
Intervals: TypeAlias = dict[str, tuple[Estimate, Estimate]]

AREAS = ("accuracy_area", "precision_gap_area", "group_accuracy_area")
RESAMPLED = (*AREAS, "accuracy", "worst_group_accuracy", "group_accuracy", "group_precision")

# The extreme of many groups. Resampling adds noise to each, which pushes the extreme out further.
_EXTREMES = ("precision_gap_area", "worst_group_accuracy")

_ROUNDING = 1e-12  # An area that is this close to 0 or 1 is there.
_CLEAR_SKEW = 0.6  # Of resampled means. It is 1 if one row carries their variance.
FEW_ERRORS = 100  # Counted by what they add to an area's variance.

# See Note [Draws on a table]. The steps are finer at the top, where a few rows make a precision.
_BUCKETS = 256
_COVERAGES = (*(2 ** (-half / 2) for half in range(22, 8, -1)), *(x / 64 for x in range(4, 65)))
# Poisson(1) in 256ths, which is drawn several times as fast as the distribution itself.
_COPIES = np.repeat(np.arange(6, dtype=np.float32), [94, 94, 47, 16, 4, 1])


def resample(
    ranked: Ranked,
    min_count: int,
    resamples: int,
    seed: int,
    observed: Mapping[str, Estimate],
    is_paired: bool = False,
) -> Estimates:
    """The estimates that `observed` names. A row's score has no say in how often it is drawn.

    Only counted lines are merged by score, for speed, unless `is_paired` with another model's.
    """
    if ranked.counts is not None:
        if ranked.num_rows > TABLE_FROM_ROWS:
            return _resample_lines(ranked, min_count, resamples, seed, observed, is_paired)
        ranked = expanded(ranked)[0]
    cells = len(_COVERAGES) * _BUCKETS * (len(ranked.names) + 1)
    most_cells = 2**24 if ranked.is_weighted else 2**25  # Weights may need float64.
    if len(ranked) > TABLE_FROM_ROWS and cells <= min(4 * len(ranked), most_cells):
        return _resample_buckets(ranked, min_count, resamples, seed, observed, is_paired)

    def run(first: int, draws: int) -> Estimates:
        drawn = {"order": ranked.units, "seed": seed, "first_draw": first, "draws": draws}
        return estimates_of(ranked.scan(min_count, **drawn), min_count)

    return in_chunks(resamples, chunk_for_scans(ranked), observed, run)


def _resample_buckets(
    ranked: Ranked,
    min_count: int,
    resamples: int,
    seed: int,
    observed: Mapping[str, Estimate],
    is_paired: bool,
) -> Estimates:
    """Deals the units into buckets at random, and resamples those: a product of two matrices."""
    ends = ranked.ends_reaching(_COVERAGES).unique()
    buckets = min(ranked.num_clusters or _BUCKETS, _BUCKETS)

    # Float32 is twice as quick, and its rounding is far below the noise of resampling. In the
    # difference between two models that agree, though, the rounding would be all that is left.
    is_narrow = ranked.weights is None or (
        not is_paired and all(1e-20 < x < 1e20 for x in extremes(ranked.weights))
    )
    like = ends.new_empty(0, dtype=torch.float32 if is_narrow else torch.float64)
    weights = like.new_empty(len(ends), buckets, len(ranked.names) + 1, OUTCOMES)
    flagged = None if ranked.weights is None else like.new_empty(weights.shape[:-1])
    # Tallies are float64, so a large table is made a few steps at a time.
    stride = max(TABLE_CHUNK // weights[0].numel(), 1)
    for first in range(0, len(ends), stride):
        start, steps = int(ends[first - 1]) if first else 0, slice(first, first + stride)
        tally = partial(ranked.from_place(start).tally_by_flags, ends[steps] - start)
        weights[steps] = tally(1, buckets, seed)
        if flagged is not None:
            flagged[steps] = total_of(tally(0, buckets, seed), FLAGGED.outcomes)

    def estimates(copies: NDArray[Any]) -> Estimates:
        drawn = torch.from_numpy(copies.T).to(weights).contiguous()
        return estimates_by_steps(weights, flagged, min_count, copies=drawn)

    random, coarse = np.random.default_rng(seed), estimates(np.ones((1, buckets)))
    chunk = max(TABLE_CHUNK // weights[:, 0].numel(), 64)
    resampled = in_chunks(
        resamples,
        chunk,
        observed,
        lambda _, draws: estimates(_COPIES.take(random.integers(256, size=(draws, buckets)))),
    )
    return _centred(resampled, coarse, observed)


def _resample_lines(
    lines: Ranked,
    min_count: int,
    resamples: int,
    seed: int,
    observed: Mapping[str, Estimate],
    is_paired: bool,
) -> Estimates:
    """The copies of n rows add up to a Poisson count with the mean n."""
    assert lines.counts is not None
    ends = lines.ends_reaching(_COVERAGES).unique()
    steps = torch.repeat_interleave(ends.diff(prepend=ends.new_zeros(1)))
    cells, shape = steps * OUTCOMES + lines.flags % OUTCOMES, (len(ends), OUTCOMES)
    if is_paired or lines.is_weighted:
        units, means = lines.order.long().cpu().numpy(), counts_by_unit(lines).cpu().numpy()
    else:
        units = alike(lines, cells)
        means = np.bincount(units, lines.counts.cpu().numpy())
    matrix = to_table(lines, cells, units, math.prod(shape))

    def estimates(copies: NDArray[Any]) -> Estimates:
        table = torch.from_numpy(matrix @ copies.T).view(*shape, -1, len(copies))
        return estimates_by_steps(table.transpose(1, 2).contiguous(), None, min_count)

    random, chunk = np.random.default_rng(seed), max(TABLE_CHUNK // max(matrix.shape), 1)
    resampled = in_chunks(
        resamples, chunk, observed, lambda _, n: estimates(random.poisson(means, (n, len(means))))
    )
    return _centred(resampled, estimates(means[None]), observed)


def _centred(
    resampled: Estimates, coarse: Estimates, observed: Mapping[str, Estimate]
) -> Estimates:
    """Moves a table's resamples by as much as its own estimates differ from the exact ones."""
    return {
        name: (values + np.nan_to_num(np.asarray(observed[name]) - coarse[name])).clip(0, 1)
        for name, values in resampled.items()
    }


def widened_for_few_errors(
    interval: tuple[Estimate, Estimate],
    area: Estimate,
    resampled: Array,
    ranked: Ranked,
    level: float,
    missed: float = 1.0,
) -> tuple[Estimate, Estimate]:
    """An accuracy area's interval. Resamples of a few errors lack those that were merely missed.

    So the risk is taken as a gamma variable that gets one more error, as in Fay and Feuer's
    intervals for weighted counts; and so is the accuracy, where few rows are right. A missed
    error weighs at least `missed` times one of the independent units, which are rows or clusters.
    """
    ends = [np.asarray(end, float) for end in interval]
    defined = np.ma.masked_invalid(resampled) if np.isnan(resampled).any() else resampled
    variance = np.asarray(defined.var(0))
    for side, part in enumerate((1 - np.asarray(area), np.asarray(area))):
        part = np.where(part > _ROUNDING, part, 0)
        if (few := part**2 <= FEW_ERRORS * variance).any():
            from scipy.special import gammaincinv

            units = ranked.unit_counts[part.ndim]  # Those of all rows, or of each group.
            unit = np.fmax(ratio(variance, part), ratio(np.array(missed), np.asarray(units)))
            scale = (variance + unit**2) / (part + unit)
            most = (gammaincinv((part + unit) / scale, (1 + level) / 2) * scale).clip(max=1)
            wider = np.maximum(ends[1], most) if side else np.minimum(ends[0], 1 - most)
            ends[side] = np.where(few, wider, ends[side])
    return reported(ends[0]), reported(ends[1])


def at_least_as_wide(
    interval: tuple[Estimate, Estimate],
    of_mean: tuple[Estimate, Estimate],
    name: str,
    mean: str,
    observed: Mapping[str, Estimate],
    resampled: Estimates,
) -> tuple[Estimate, Estimate]:
    """Widens an interval to reach as many standard errors as that of a mean of the same rows.

    Resamples allow neither for a tail that the rows lack nor for few clusters. `of_mean` does.
    """
    own, theirs = (np.ma.masked_invalid(resampled[x]).anom(0) for x in (name, mean))
    spread = np.asarray(theirs.std(0))
    scale = np.nan_to_num(ratio(np.asarray(own.std(0)), spread - 1e-14), nan=1.0)
    skew = np.nan_to_num(ratio(np.asarray((theirs**3).mean(0)), spread**3))
    centre, middle = np.asarray(observed[name]), np.asarray(observed[mean])
    low, high = (centre + scale * (np.asarray(end) - middle) for end in of_mean)
    # Away from a tail that a few rows carry, the resamples that lack those rows reach far enough.
    ends = [np.asarray(end) for end in interval]
    low = np.where((low < ends[0]) & (skew < _CLEAR_SKEW), low, ends[0])
    high = np.where((high > ends[1]) & (skew > -_CLEAR_SKEW), high, ends[1])
    return reported(low), reported(high)


def intervals_of(
    resampled: Estimates, observed: Mapping[str, Estimate], level: float, lowest: float = 0.0
) -> tuple[Intervals, dict[str, Estimate]]:
    """Each estimate's interval, and the number of resamples in which it is undefined.

    With more of those than an interval may leave out, the others say too little, and it is NaN.
    """
    intervals, undefined = {}, {}
    for name, values in resampled.items():
        missing = np.isnan(values).sum(0)
        usable = missing <= (1 - level) * len(values)
        quantile = np.nanquantile if missing.any() else np.quantile  # The first is far slower.
        quantiles = quantile(
            np.where(usable, values, 0), [(1 - level) / 2, (1 + level) / 2, 0.5], 0
        )
        *ends, median = np.where(usable, quantiles.reshape(3, *values.shape[1:]), np.nan)
        if name in _EXTREMES:
            ends = [np.clip(end - median + observed[name], lowest, 1) for end in ends]
        intervals[name], undefined[name] = (reported(ends[0]), reported(ends[1])), reported(missing)
    return intervals, undefined
