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
    levels = np.sort(scale.level(rows.values.cpu().numpy()))
    pairs: list[tuple[float | None, ...]] = [(scale.open_cutoff(levels[:1].min(initial=0)),) * 2]
    for window in _level_windows(scale, levels, len(levels)):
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
    scale, flagged = rows.scale, rows.flagged.cpu().numpy()
    all_levels = scale.level(rows.values.cpu().numpy())
    sides = []
    for side in SIDES:
        levels = np.sort(all_levels[flagged == side])
        cutoffs: list[float | None] = [scale.open_cutoff(levels[:1].min(initial=0))]
        for window in _level_windows(scale, levels, len(all_levels)):
            cutoffs.append(window and cutoff(level_window(scale, side, *window), rows.dtype))
        sides.append(cutoffs)
    clear, flag = np.indices((1 if only_flagged else STEPS, STEPS)).reshape(2, -1)
    pairs = np.stack([clear, flag])[:, clear + flag <= STEPS]
    return _candidates(rows, sides[0], sides[1], pairs)


def buckets(rows: Scored, candidates: Candidates) -> tuple[torch.Tensor, NDArray[np.bool_]]:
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


def _level_windows(
    scale: Scale, levels: NDArray[np.float64], all_rows: int
) -> list[tuple[float, float] | None]:
    """For each step, the levels just past its last deferred row. None if it accepts nothing."""
    windows: list[tuple[float, float] | None] = []
    for step in range(1, STEPS):
        deferred = max(step * all_rows // STEPS, 1)
        if deferred > len(levels) or (last := float(levels[deferred - 1])) >= scale.top_level:
            windows.append(None)
            continue
        if last == -math.inf:
            windows.append((last, float(np.finfo(np.float32).min)))
            continue
        # The room to round in is a tenth of the way back to the step before, or to a clearly
        # lower score: 0.1 and 0.9 differ in confidence, but only by rounding.
        lower = last - 1e-6 * (abs(scale.cut) + abs(last)) if scale.cut else last
        below = min(deferred - all_rows // STEPS, int(levels.searchsorted(lower)))
        back = last - float(levels[max(below - 1, 0)])
        room = min(back if 0 < back < math.inf else abs(last) / 100 or 1e-6, scale.top_level - last)
        limit = max(last + room / 10, math.nextafter(last, math.inf))
        windows.append((last + room / 10_000, limit))
    return windows
