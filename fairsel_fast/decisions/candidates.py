"""The rules that certification tests, placed by the pilot's scores alone.

They come in paths, each of which leads from little coverage to much in STEPS steps.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.counts.rates import ERROR
from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.cutoffs import (
    SIDES,
    Window,
    cutoff,
    level_window,
    mirrored_cutoffs,
    whole,
)
from fairsel_fast.decisions.policy import guards
from fairsel_fast.decisions.scale import Scale, Scored

STEPS = 200
_SIDE_CUTOFFS = 150
_PATHS_FOR_ERROR, _PATHS_FOR_POLICY = 12, 128
_COVERAGES = np.arange(1, STEPS + 1) / STEPS

Gap = tuple[float, float]  # The levels between which a cut-off may lie.


@dataclass(frozen=True)
class Candidates:
    cutoffs: Array  # [2, paths, steps]: to clear and to flag, with NaN for never.
    path_shares: Array  # Of delta. They add up to 1.

    @classmethod
    def of_one(cls, clear: float | None, flag: float | None) -> "Candidates":
        return cls(np.array([clear, flag], float).reshape(2, 1, 1), np.ones(1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cutoffs.shape[1:]

    def __len__(self) -> int:
        return int(self.cutoffs[0].size)

    def __getitem__(self, index: int) -> tuple[float | None, ...]:
        pair = self.cutoffs.reshape(2, -1)[:, index].tolist()
        return tuple(None if math.isnan(value) else value for value in pair)

    def repeats(self) -> NDArray[np.bool_]:
        """[paths, steps]: where a step changes nothing."""
        now, before = self.cutoffs[..., 1:], self.cutoffs[..., :-1]
        same = ((now == before) | (np.isnan(now) & np.isnan(before))).all(0)
        return np.pad(same, ((0, 0), (1, 0)))


def shared_candidates(pilot: Scored) -> Candidates:
    """One path, on which both sides have the same threshold."""
    scale, levels = pilot.scale, _levels(pilot)
    gaps = _gaps(scale, _quantiles(scale, levels, 1 - _COVERAGES[:-1]))

    def pair(gap: Gap | None) -> tuple[float, float]:
        if gap is None:
            return math.nan, math.nan
        clear, flag = (level_window(scale, side, *gap) for side in SIDES)
        return mirrored_cutoffs(scale, clear, flag, pilot.dtype)

    pairs = {gap: pair(gap) for gap in set(gaps)}
    cutoffs = np.array([*map(pairs.__getitem__, gaps), (_open(pilot),) * 2]).T
    return Candidates(_kept_whole(pilot, cutoffs[:, None]), np.ones(1))


def separate_candidates(pilot: Scored, limits: Collection[str]) -> Candidates:
    """Paths that divide the coverage between the sides in different ways.

    A lone limit keeps each cut-off on its side of the model's cut. Several may move them past it.
    """
    line = _Line(pilot)
    cleared, flagged = line.side_shares
    sides = guards(limits, False), guards(limits, True)
    if len(limits) == 1 and sides == (False, True):  # Deferring a cleared row could not lower it.
        paths = [(np.full(STEPS, cleared), _COVERAGES * flagged)]
    elif len(limits) == 1 and sides == (True, False):  # Nor could a flagged one lower this.
        paths = [(_COVERAGES * cleared, np.full(STEPS, flagged))]
    else:
        count = _PATHS_FOR_ERROR if len(limits) == 1 else _PATHS_FOR_POLICY
        paths = [line.shared_path()]
        for meeting in line.meeting_points(count):
            clears = _COVERAGES * meeting
            if len(limits) == 1 or pilot.scale.cut is None:
                clears = clears.clip(_COVERAGES - flagged, cleared)
            paths.append((clears, _COVERAGES - clears))
    # For the error rate of a calibrated model the first path is the best, so it gets much.
    shares = np.ones(len(paths))
    shares[0] = max(len(paths) - 1, 1) * (1 if ERROR.name in limits else 0.1)
    cutoffs = line.cutoffs(*np.array(paths).transpose(1, 0, 2))
    return Candidates(_kept_whole(pilot, cutoffs), shares / shares.sum())


class _Line:
    """Places for a cut-off, from the surest cleared row through the cut to the surest flagged."""

    def __init__(self, pilot: Scored) -> None:
        scale, levels, is_flagged = pilot.scale, _levels(pilot), pilot.flagged.numpy()
        flagged = (is_flagged.sum() + 1) / (len(levels) + 2)
        self.side_shares = 1 - flagged, flagged
        self._pilot, self._levels = pilot, levels
        self._deferred = _fine_at_the_ends(_SIDE_CUTOFFS)  # The share of a side before each place.
        own = (levels[is_flagged == side] for side in SIDES)
        self._side_levels = [
            _quantiles(scale, x if len(x) else levels, self._deferred) for x in own
        ]
        below, above = (
            (1 - flagged) * (1 - self._deferred[::-1]),
            1 - flagged * (1 - self._deferred),
        )
        self._places = np.concatenate([[0], below, [1 - flagged], above, [1]])

    def meeting_points(self, count: int) -> Array:
        """Where paths end, as shares of the rows to clear. A rare side gets more than its share."""
        cleared, flagged = self.side_shares
        below = round(count * cleared**0.5 / (cleared**0.5 + flagged**0.5))
        above = _fine_at_the_ends(count - below) * flagged
        return np.append(_fine_at_the_ends(below) * cleared, cleared + above)

    def shared_path(self) -> tuple[Array, Array]:
        """The shares of the rows that one threshold clears and flags."""
        thresholds = _quantiles(self._pilot.scale, self._levels, 1 - _COVERAGES[:-1])
        clears, flags = (
            share * np.append(1 - np.append(self._deferred, 1)[levels.searchsorted(thresholds)], 1)
            for share, levels in zip(self.side_shares, self._side_levels, strict=True)
        )
        return clears, flags

    def cutoffs(self, cleared: Array, flagged: Array) -> Array:
        """[2, ...]: those that come nearest to clearing and flagging these shares of the rows."""
        middles = (self._places[1:] + self._places[:-1]) / 2
        first = middles.searchsorted(cleared)
        last = np.where(cleared + flagged > 1 - 1e-9, first, middles.searchsorted(1 - flagged))
        clears, flags = self._at(first, False), self._at(last, True)
        # Where they meet, one number serves both. The side below it owns a row that equals it.
        sign = self._pilot.scale.sign(True)
        meet, lower = first == last, clears if sign > 0 else flags
        if self._pilot.scale.cut is not None:
            meet |= (
                sign * clears > sign * flags
            )  # Near places may have been rounded past each other.
        return np.stack([np.where(meet, lower, side) for side in (clears, flags)])

    def _at(self, places: NDArray[np.intp], flags: bool) -> Array:
        scale = self._pilot.scale
        clear_side, flag_side = (
            [gap and level_window(scale, side, *gap) for gap in _gaps(scale, levels)]
            for side, levels in zip(SIDES, self._side_levels, strict=True)
        )
        windows = [None, *clear_side[::-1], None, *flag_side, None]
        found = np.full(len(windows), math.nan)
        for place in np.unique(places).tolist():
            if window := windows[place]:
                if window.sign != scale.sign(flags):  # It lies past the cut.
                    window = Window(-window.sign, window.limit, window.deferred)
                found[place] = cutoff(window, self._pilot.dtype)
        found[len(clear_side) + 1] = _open(self._pilot)
        return np.asarray(found[places])


def _fine_at_the_ends(count: int) -> Array:
    """Shares between 0 and 1, spaced as their standard errors are."""
    return np.asarray(np.sin(np.arange(1, count + 1) / (count + 1) * math.pi / 2) ** 2)


def _levels(pilot: Scored) -> Array:
    return np.asarray(pilot.scale.level(pilot.values.numpy()))


def _open(pilot: Scored) -> float:
    return pilot.scale.open_cutoff(float(pilot.values.min()) if len(pilot.values) else -math.inf)


def _quantiles(scale: Scale, levels: Array, shares: Array) -> Array:
    """The levels below which about these shares of the rows lie, by straight lines."""
    levels = np.sort(levels)
    finite = levels[np.abs(levels) < 1e300]
    if not len(finite):
        return np.full(len(shares), 0.0 if scale.cut is None else scale.level(scale.cut))
    # Other rows lie beyond the pilot's, so the lines go on a little.
    lowest = finite[0] if scale.cut is None else scale.level(scale.cut)
    highest = min(finite[-1] + (finite[-1] - finite[len(finite) // 2]) / 2, scale.top_level)
    knots = np.concatenate([[lowest], levels.clip(lowest, highest), [highest]])
    return np.asarray(np.interp(shares, np.linspace(0, 1, len(knots)), knots))


def _gaps(scale: Scale, levels: Array) -> list[Gap | None]:
    """For each level, the room just past it. None where that would accept nothing."""
    distinct = np.unique(levels)
    # The room is measured back to a clearly lower level: 0.1 and 0.9 differ in confidence, but
    # only by rounding.
    lower = levels - 1e-6 * (abs(scale.cut) + abs(levels)) if scale.cut else levels
    earlier = distinct[(distinct.searchsorted(lower) - 1).clip(0)]
    return [_gap(scale, *pair) for pair in zip(levels.tolist(), earlier.tolist(), strict=True)]


def _gap(scale: Scale, last: float, earlier: float) -> Gap | None:
    if last >= scale.top_level:
        return None
    room = min(last - earlier or abs(last) / 100 or 1e-6, scale.top_level - last)
    return last + room / 10_000, max(last + room / 3, math.nextafter(last, math.inf))


def _kept_whole(pilot: Scored, cutoffs: Array) -> Array:
    if not (len(pilot.values) and pilot.are_whole()):
        return cutoffs
    rounded = [whole(cutoffs[int(side)], pilot.scale.sign(side)) for side in SIDES]
    # At the cut, "at or above" would turn into "above".
    stays = (cutoffs == _open(pilot)) | (np.array(rounded) == pilot.scale.cut) & (rounded > cutoffs)
    return np.where(stays, cutoffs, rounded)
