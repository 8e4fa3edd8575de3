"""The rules that certification tests, placed by the pilot's scores alone.

They come in paths, each of which leads from little coverage to much in STEPS steps.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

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
from fairsel_fast.decisions.policy import Policy, guards
from fairsel_fast.decisions.scale import Scale, Scored

STEPS = 200
_SIDE_CUTOFFS = 150
_PATHS = 128
_FOR_ONE_THRESHOLD = 0.8  # The share of delta that the preferred path of one threshold gets.
_COVERAGES = np.arange(1, STEPS + 1) / STEPS

Gap = tuple[float, float]  # The levels between which a cut-off may lie.


@dataclass(frozen=True)
class Candidates:
    cutoffs: Array  # [2, paths, steps]: to clear and to flag, with NaN for never.
    path_shares: Array  # Each path's share of delta. They add up to 1.
    prefers_first: bool = False  # Whether the other paths serve only if the first has no rule.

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


def candidates_for(pilot: Scored, policy: Policy, separate: bool | None) -> Candidates:
    candidates = _paths(pilot, policy.limits, separate)
    if policy.may_defer:
        return candidates
    # Every path ends with nothing deferred, so each step that defers gives way to its path's end.
    cutoffs = candidates.cutoffs
    meet = (cutoffs[0] == cutoffs[1]) & (pilot.scale.cut is not None)
    return replace(candidates, cutoffs=np.where(meet, cutoffs, cutoffs[..., -1:]))


def _paths(pilot: Scored, limits: Collection[str], separate: bool | None) -> Candidates:
    """Paths that divide the coverage between the sides in different ways, and may move the cut.

    Every policy has the same grid of paths, so that a looser one can find a stricter one's rule.
    A single limit adds the paths that suit it best. docs/thresholds.md lists their shares.
    """
    if separate is False or not pilot.scale.kind.has_classes:
        return shared_candidates(pilot)
    line = _Line(pilot)
    cleared, flagged = line.side_shares
    first = [line.shared_path()]
    # For the error rate of a calibrated model, one threshold is the best, so it gets half of delta.
    first_share = 0.5 if ERROR.name in limits else 1 / 11
    if is_one_sided(limits):
        # Deferring on the other side cannot lower the rate. So one path leaves that side as the
        # model has it, and a second, which moves the cut, gives it all the remaining rows.
        first_share, sweep = 0.6, _fine_at_the_ends(STEPS)
        if guards(limits, flags=True):
            first = [(np.full(STEPS, cleared), _COVERAGES * flagged), (1 - sweep, sweep)]
        else:
            first = [(_COVERAGES * cleared, np.full(STEPS, flagged)), (sweep, 1 - sweep)]
        first = first[:1] if pilot.scale.cut is None else first
    paths = list(first)
    for meeting in line.meeting_points(_PATHS):
        clears = _COVERAGES * meeting
        if pilot.scale.cut is None:
            clears = clears.clip(_COVERAGES - flagged, cleared)
        paths.append((clears, _COVERAGES - clears))
    cutoffs = _kept_whole(pilot, line.cutoffs(*np.array(paths).transpose(1, 0, 2)))
    if prefers_first := prefers_one_threshold(limits, separate):
        cutoffs[:, :1], first_share = shared_candidates(pilot).cutoffs, _FOR_ONE_THRESHOLD
    own = first_share * np.array([1] if len(first) == 1 else [0.75, 0.25])
    return Candidates(cutoffs, np.append(own, [(1 - first_share) / _PATHS] * _PATHS), prefers_first)


def is_one_sided(limits: Collection[str]) -> bool:
    """Whether there is a single limit, which bounds only the false flags or only the misses."""
    return len(limits) == 1 and guards(limits, flags=False) != guards(limits, flags=True)


def prefers_one_threshold(limits: Collection[str], separate: bool | None) -> bool:
    return not separate and len(limits) == 1 and not is_one_sided(limits)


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
        """The shares of rows that the paths clear at their ends. A rare side gets extra paths."""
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
        """The cut-offs, [2, ...], that come nearest to clearing and flagging these shares."""
        middles = (self._places[1:] + self._places[:-1]) / 2
        first = middles.searchsorted(cleared)
        last = np.where(cleared + flagged > 1 - 1e-9, first, middles.searchsorted(1 - flagged))
        clears, flags = self._at(first, False), self._at(last, True)
        # Where they meet, one number serves both. The side below it owns a row that equals it.
        sign = self._pilot.scale.sign(True)
        meet, lower = first == last, clears if sign > 0 else flags
        if self._pilot.scale.cut is not None:
            # Two near places may have been rounded past each other.
            meet |= sign * clears > sign * flags
        return np.stack([np.where(meet, lower, side) for side in (clears, flags)])

    def _at(self, places: NDArray[np.intp], flags: bool) -> Array:
        scale = self._pilot.scale
        clear_side, flag_side = (
            [gap and level_window(scale, side, *gap) for gap in _gaps(scale, levels)]
            for side, levels in zip(SIDES, self._side_levels, strict=True)
        )
        windows = [None, *clear_side[::-1], None, *flag_side, None]
        cutoffs = np.full(len(windows), math.nan)
        for place in np.unique(places).tolist():
            if window := windows[place]:
                if window.sign != scale.sign(flags):  # It lies past the cut.
                    window = Window(-window.sign, window.limit, window.deferred)
                cutoffs[place] = cutoff(window, self._pilot.dtype)
        cutoffs[len(clear_side) + 1] = _open(self._pilot)
        return np.asarray(cutoffs[places])


def _fine_at_the_ends(count: int) -> Array:
    """Shares between 0 and 1, spaced as their standard errors are."""
    return np.asarray(np.sin(np.arange(1, count + 1) / (count + 1) * math.pi / 2) ** 2)


def _levels(pilot: Scored) -> Array:
    return np.asarray(pilot.scale.level(pilot.values.numpy()))


def _open(pilot: Scored) -> float:
    return pilot.scale.open_cutoff(float(pilot.values.min()) if len(pilot.values) else -math.inf)


def _quantiles(scale: Scale, levels: Array, shares: Array) -> Array:
    """The levels below which about these shares of the rows lie, by linear interpolation."""
    levels = np.sort(levels)
    finite = levels[np.abs(levels) < 1e300]
    if not len(finite):
        return np.full(len(shares), 0.0 if scale.cut is None else scale.level(scale.cut))
    # Other rows lie beyond the pilot's, so the range is extended a little.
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
