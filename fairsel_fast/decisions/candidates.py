"""The cut-offs that certification tests, and each group's counts at them.

Note [Candidates that keep the test exact]. Picture the rows revealed one at a time, least sure
first. Each candidate is computed from the scores revealed so far, and defers them all. The rows
that it accepts had no say in it, so given their number they are an independent sample of what it
accepts in use, ties or not, and their mistakes are exactly binomial. A cut-off placed on an
accepted row, or rounded with an eye on one, would lose that.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.decisions.cutoffs import SIDES, cutoff, level_window, mirrored_cutoffs, whole
from fairsel_fast.decisions.scale import Scale, Scored

STEPS = 100


@dataclass(frozen=True)
class Candidates:
    cutoffs: tuple[list[float | None], list[float | None]]  # To clear and to flag; None for never.
    pairs: NDArray[np.intp]  # [2, candidates]: an index into each list. Fixed before any row.

    def __len__(self) -> int:
        return len(self.pairs[0])

    def __getitem__(self, index: int) -> tuple[float | None, float | None]:
        clear, flag = self.pairs[:, index]
        return self.cutoffs[0][clear], self.cutoffs[1][flag]


def shared_candidates(rows: Scored) -> Candidates:
    """One threshold, which defers none of the rows, about 1% of them, 2%, and so on."""
    scale = rows.scale
    lowest, windows = _level_windows(scale, _sorted_levels(scale, rows.values), len(rows.values))
    pairs: list[tuple[float | None, ...]] = [(scale.open_cutoff(lowest),) * 2]
    for window in windows:
        if window is None:
            pairs.append((None, None))
        else:
            clear, flag = (level_window(scale, side, *window) for side in SIDES)
            pairs.append(mirrored_cutoffs(scale, clear, flag, rows.dtype))
    clears, flags = map(list, zip(*pairs, strict=True))
    return _candidates(rows, clears, flags, np.tile(np.arange(STEPS), (2, 1)))


def separate_candidates(rows: Scored, only_flagged: bool) -> Candidates:
    """Each side defers its own multiple of 1% of all rows.

    With `only_flagged`, cleared rows play no part in the risk, so none of them is deferred.
    """
    scale, sides = rows.scale, []
    for side in SIDES:
        levels = _sorted_levels(scale, rows.values, rows.flagged if side else ~rows.flagged)
        lowest, windows = _level_windows(scale, levels, len(rows.values))
        cutoffs: list[float | None] = [scale.open_cutoff(lowest)]
        for window in windows:
            cutoffs.append(window and cutoff(level_window(scale, side, *window), rows.dtype))
        sides.append(cutoffs)
    clear, flag = np.indices((1 if only_flagged else STEPS, STEPS)).reshape(2, -1)
    pairs = np.stack([clear, flag])[:, clear + flag <= STEPS]
    return _candidates(rows, sides[0], sides[1], pairs)


def buckets(rows: Scored, candidates: Candidates) -> tuple[Tensor, NDArray[np.bool_]]:
    """Sorts the rows into buckets that no cut-off splits.

    Returns each row's bucket, and whether each cut-off accepts each bucket: [2, cut-offs, buckets].
    """
    signs = [rows.scale.sign(side) for side in SIDES]
    # A cut-off that accepts downward is the last value of a bucket, rather than the first.
    starts = [
        [math.nan if c is None else c if sign > 0 else math.nextafter(c, math.inf) for c in side]
        for sign, side in zip(signs, candidates.cutoffs, strict=True)
    ]
    edges = np.unique(np.append(starts, -math.inf))
    edges = edges[~np.isnan(edges)]
    inner = torch.from_numpy(edges[1:]).to(rows.values.device)
    bucket = torch.bucketize(rows.values, inner, right=True, out_int32=True)
    accepts = [
        (np.greater_equal if sign > 0 else np.less)(edges, np.array(side)[:, None])
        for sign, side in zip(signs, starts, strict=True)
    ]
    return bucket, np.stack(accepts)


def _candidates(
    rows: Scored, clears: list[float | None], flags: list[float | None], pairs: NDArray[np.intp]
) -> Candidates:
    if rows.are_whole():
        for side, cutoffs in zip(SIDES, (clears, flags), strict=True):
            sign = rows.scale.sign(side)
            cutoffs[1:] = [None if c is None else whole(c, sign) for c in cutoffs[1:]]
    return Candidates((clears, flags), pairs)


def _sorted_levels(scale: Scale, values: Tensor, chosen: Tensor | None = None) -> Tensor:
    """On the rows' device. On the CPU, NumPy sorts several times as fast as torch."""
    if values.device.type != "cpu":
        return _sorted_by_torch(scale, values, chosen)
    array = values.numpy() if chosen is None else values.numpy()[chosen.numpy()]
    return torch.from_numpy(np.sort(scale.level(array)))


def _sorted_by_torch(scale: Scale, values: Tensor, chosen: Tensor | None = None) -> Tensor:
    levels: Tensor = scale.level(values if chosen is None else values[chosen])
    return levels.sort().values


def _level_windows(
    scale: Scale, levels: Tensor, all_rows: int
) -> tuple[float, list[tuple[float, float] | None]]:
    """The lowest level, and for each step the levels just past its last deferred row.

    A step that accepts nothing has None. Only two levels for each step leave the device.
    """
    if not len(levels):
        return 0.0, [None] * (STEPS - 1)
    sizes = (max(step * all_rows // STEPS, 1) for step in range(1, STEPS))
    ends = torch.tensor([size - 1 for size in sizes if size <= len(levels)], dtype=torch.int64)
    ends = ends.to(levels.device)
    lasts = levels[ends]
    # The room to round in reaches back to the step before, or to a clearly lower score: 0.1 and
    # 0.9 differ in confidence, but only by rounding.
    lower = lasts - 1e-6 * (abs(scale.cut) + lasts.abs()) if scale.cut else lasts
    below = torch.minimum(ends - all_rows // STEPS, torch.searchsorted(levels, lower) - 1)
    lowest, *found = torch.cat([levels[:1], lasts, levels[below.clamp_(min=0)]]).tolist()
    pairs = zip(found[: len(ends)], found[len(ends) :], strict=True)
    windows = [_window(scale, last, earlier) for last, earlier in pairs]
    return lowest, windows + [None] * (STEPS - 1 - len(windows))


def _window(scale: Scale, last: float, earlier: float) -> tuple[float, float] | None:
    """Past `last`, by up to a tenth of the way back to `earlier`."""
    if last >= scale.top_level:
        return None
    if last == -math.inf:
        return last, float(np.finfo(np.float32).min)
    back = last - earlier
    room = min(back if 0 < back < math.inf else abs(last) / 100 or 1e-6, scale.top_level - last)
    return last + room / 10_000, max(last + room / 10, math.nextafter(last, math.inf))
