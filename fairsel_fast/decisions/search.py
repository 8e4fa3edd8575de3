"""Which candidates meet a policy, by fixed-sequence testing with fallback, as in Learn then Test.

docs/thresholds.md shows why the chance of error is at most delta.
Every candidate has a share of delta. Along a path, one that passes hands its level to the next.
Nothing that sets the shares may look at the scores or labels of a tested row.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.candidates import Candidates, candidates_for
from fairsel_fast.decisions.clustered import ClusterTally
from fairsel_fast.decisions.pilot import Draw, Indices, draw_pilot
from fairsel_fast.decisions.policy import BUDGET, Policy, guards, limited
from fairsel_fast.decisions.sample import Sample
from fairsel_fast.decisions.tally import EVERYONE, Bucketed, CandidateCounts, batches
from fairsel_fast.inputs.groups import Groups

Mask = NDArray[np.bool_]

FOR_DEFERRALS = 0.1  # The share of delta for the limits on deferral, if there are any.
_FOR_EVERY_STEP = 0.1  # This share of a path's level is spread evenly, and its starts get the rest.
_STARTS, _DECAY = 6, 1.3  # The starts' shares fall with this power of their coverage.
_FIRST_START = 0.08, 0.6  # Without a budget, the first start lies in this range of coverage.
_WATCHED = 16
_ROOM_FOR_MISTAKES = 2.2  # A start needs this many times the rows that pass with no mistake.


@dataclass(frozen=True)
class Levels:
    """[paths, steps]. Walking to more coverage tests the risks, and walking back the deferrals."""

    risks: Array
    deferrals: Array

    def of(self, name: str) -> Array:
        return (self.deferrals if limited(name).counts_deferrals else self.risks).ravel()


class Search:
    """Tests one set of candidates on one sample, under any values of the policy's limits."""

    def __init__(self, sample: Sample, candidates: Candidates, draw: Draw) -> None:
        bucketed = Bucketed(sample, candidates)
        self.counts = bucketed.counts
        self.candidates, self.names, self.all = candidates, bucketed.names, bucketed.all
        self.scale, self.rows = bucketed.sample.rows.scale, bucketed.all.rows
        self._pilot = bucketed.tally_of(draw.pilot)
        self.tested: CandidateCounts | ClusterTally
        if draw.shuffled is None:
            self.tested = replace(self.all, before=self.all.before - self._pilot.before)
            self.units = self.tested.rows  # The independent rows that each group is tested on.
        else:
            self.tested = ClusterTally(bucketed, draw.shuffled)
            self.units = self.tested.one_each.rows
        self._sizes = self.units.astype(np.float64)
        if draw.shuffled is not None or not isinstance(bucketed.sample.groups, Groups):
            # Here one group's size says something of another's rows, so the pilot guesses it.
            seen = self._pilot.rows
            self._sizes = (seen + np.sqrt(seen) + 1) / (seen[-1] + 1) * self.units[-1]
        self._pilot_units = len(draw.pilot) * float(self.units[-1]) / max(self.rows[-1], 1)
        self.deferred = self.all.counts(EVERYONE, BUDGET)[1, 0]
        self._by_size = self.rows[:-1].argsort(kind="stable")
        self._repeats = candidates.repeats()
        self._has_blocked = np.zeros(len(self.rows), bool)
        self._worst: dict[tuple[str, float, int], tuple[Array, Indices]] = {}

    @classmethod
    def of(cls, sample: Sample, policy: Policy, separate: bool | None) -> "Search":
        """Draws a pilot, and lets it place the candidates."""
        draw = draw_pilot(sample)
        pilot = sample.rows.take(draw.pilot)
        return cls(sample, candidates_for(pilot, policy, separate), draw)

    def groups(self, policy: Policy, name: str = "") -> Indices:
        """The groups that the limit of this name applies to, with the smallest first."""
        if name == BUDGET.name:
            return EVERYONE
        return self._by_size[self.rows[self._by_size] >= policy.min_group_size]

    def watched(self, policy: Policy, name: str = "") -> Indices:
        """The smallest groups, and those that have blocked a candidate. The rest seldom matter,
        so they are tested only on a path that is about to be chosen."""
        groups = self.groups(policy, name)
        return groups[(np.arange(len(groups)) < _WATCHED) | self._has_blocked[groups]]

    def best(self, policy: Policy, free_move: float = 0.0) -> int | None:
        """The certified candidate with the most coverage, of those that move the cut least.

        A move of up to `free_move` counts as none. See `moves`.
        """
        while len(self.groups(policy)):
            p_values = {name: self.worst_p_values(policy, name) for name in policy.limits}
            certified = np.flatnonzero(self.walk(p_values, self.shares(policy))[0])
            best = self._preferred(policy, certified, free_move)
            if best is None or not (blockers := self._other_blockers(policy, p_values, best)):
                return best
            self._has_blocked[blockers] = True
        return None

    def moves(self, policy: Policy) -> Array:
        """How far each candidate passes the model's cut, where no limit bounds what that costs.

        A single limit never counts as such a bound. Otherwise, with a rare label, a limit on the
        error would be met by clearing every row.
        """
        overshoots = self.scale.overshoots(self.candidates.cutoffs.reshape(2, -1))
        is_bounded = [len(policy.limits) > 1 and guards(policy.limits, x) for x in (False, True)]
        return np.asarray(overshoots[~np.array(is_bounded)].sum(0))

    def levels(self, policy: Policy, best: int | None) -> Levels:
        """The level at which each candidate was tested.

        Off the best candidate's path, only the watched groups count.
        """
        p_values = {name: self.worst_p_values(policy, name) for name in policy.limits}
        if best is not None:
            p_values = self._with_all_groups(policy, p_values, self._path_of(best))[0]
        return self.walk(p_values, self.shares(policy))[1]

    def worst_p_values(self, policy: Policy, name: str) -> Array:
        """Each candidate's largest p-value over the watched groups. It is exact up to delta."""
        key, watched = (
            (name, policy.limits[name], policy.min_group_size),
            self.watched(policy, name),
        )
        worst, done = self._worst.get(key) or (np.zeros(len(self.candidates)), watched[:0])
        for groups in batches(watched[~np.isin(watched, done)], len(worst)):
            if len(alive := np.flatnonzero(worst <= policy.delta)):
                p_values = self.tested.p_values(groups, limited(name), key[1], alive)
                worst[alive] = np.maximum(worst[alive], p_values.max(0))
        self._worst[key] = worst, watched
        return worst

    def _preferred(self, policy: Policy, certified: Indices, free_move: float) -> int | None:
        # Any choice among them is safe, but the printed counts include the pilot's rows, and
        # should pass too.
        for name, limit in policy.limits.items():
            for groups in batches(self.watched(policy, name), len(certified)):
                p_values = self.all.p_values(groups, limited(name), limit, certified)
                certified = certified[(p_values <= policy.delta).all(0)]
        overshoots = self.scale.overshoots(self.candidates.cutoffs.reshape(2, -1)[:, certified])
        moves = np.maximum(self.moves(policy)[certified], free_move)
        paths, steps = np.divmod(certified, self.candidates.shape[1])
        is_last_resort = (paths > 0) & (self.candidates.prefers_first and not free_move)
        keys = is_last_resort, moves, self.deferred[certified], overshoots.sum(0), -steps
        order = np.lexsort(keys[::-1])
        return int(certified[order[0]]) if len(order) else None

    def _other_blockers(
        self, policy: Policy, p_values: Mapping[str, Array], best: int
    ) -> list[int]:
        """The unwatched groups that block `best`. The cheapest tests are made first."""
        one = np.array([best])
        for name, limit in policy.limits.items():
            if len(others := self._unwatched(policy, name)):
                plain = self.all.p_values(others, limited(name), limit, one)
                if plain.max() > policy.delta:
                    return [int(others[plain.argmax()])]
        shares = self.shares(policy)
        for candidates in (one, self._path_of(best)) if len(self._unwatched(policy)) else ():
            full, worst_groups = self._with_all_groups(policy, p_values, candidates)
            passes, levels = self.walk(full, shares)
            if not passes[best]:
                failing = (
                    x[full[name][candidates] > levels.of(name)[candidates]]
                    for name, x in worst_groups.items()
                )
                blockers = np.concatenate(list(failing))
                return list(dict.fromkeys(blockers[blockers >= 0][::-1].tolist()))[:_WATCHED]
        return []

    def _with_all_groups(
        self, policy: Policy, p_values: Mapping[str, Array], candidates: Indices
    ) -> tuple[dict[str, Array], dict[str, Indices]]:
        """These candidates' p-values over all groups, and the worst group, or -1 if watched."""
        full = {name: own.copy() for name, own in p_values.items()}
        worst_groups = {name: np.full(len(candidates), -1) for name in p_values}
        for name, limit in policy.limits.items():
            for groups in batches(self._unwatched(policy, name), len(candidates)):
                own = self.tested.p_values(groups, limited(name), limit, candidates)
                is_worse = own.max(0) > full[name][candidates]
                full[name][candidates[is_worse]] = own.max(0)[is_worse]
                worst_groups[name][is_worse] = groups[own.argmax(0)[is_worse]]
        return full, worst_groups

    def _unwatched(self, policy: Policy, name: str = "") -> Indices:
        groups = self.groups(policy, name)[_WATCHED:]
        return groups[~self._has_blocked[groups]]

    def _path_of(self, candidate: int) -> Indices:
        steps = self.candidates.shape[1]
        return np.arange(steps) + candidate // steps * steps

    def walk(self, p_values: Mapping[str, Array], shares: Levels) -> tuple[Mask, Levels]:
        """The candidates that pass, given each limit's p-values, and the levels that they had."""
        risks, deferrals = worst = np.zeros((2, *self.candidates.shape))
        for name, own in p_values.items():
            side = worst[int(limited(name).counts_deferrals)]
            np.maximum(side, own.reshape(side.shape), out=side)
        levels = shares.risks.T.copy()
        for level, following, p_value in zip(levels, levels[1:], risks.T, strict=False):
            following += level * (p_value <= level)
        deferrals = np.maximum.accumulate(deferrals[:, ::-1], 1)[:, ::-1]
        passes = (risks <= levels.T) & (deferrals <= shares.deferrals) & ~self._repeats
        return passes.ravel(), Levels(levels.T, shares.deferrals)

    def shares(self, policy: Policy) -> Levels:
        """Each step's share of delta. Most goes to a few starts, from where a test might pass."""
        paths, steps = self.candidates.shape
        enough_rows, within_budget = self._first_steps(policy)[..., None]
        first, rungs = np.maximum(enough_rows, within_budget), np.linspace(0, 1, _STARTS)
        starts = np.rint(first * (steps / first) ** rungs).astype(int) - 1
        weights = (enough_rows / steps) ** (_DECAY * rungs)
        weights *= (1 - _FOR_EVERY_STEP) / weights.sum(1, keepdims=True)
        spread, path = np.full((paths, steps), _FOR_EVERY_STEP / steps), np.arange(paths)[:, None]
        np.add.at(spread, (path, starts), weights)
        # Steps that repeat a candidate give it their shares.
        original = np.maximum.accumulate(np.where(self._repeats, 0, np.arange(steps)), 1)
        merged = np.bincount((path * steps + original).ravel(), spread.ravel(), spread.size)

        kinds = [limited(name).counts_deferrals for name in policy.limits]
        aside = 1.0 if all(kinds) else FOR_DEFERRALS * any(kinds)
        of_path = policy.delta * self.candidates.path_shares[:, None]
        risks = (1 - aside) * of_path * merged.reshape(spread.shape)
        return Levels(risks, np.broadcast_to(aside * of_path, spread.shape))

    def _first_steps(self, policy: Policy) -> Indices:
        """[2, paths], by the pilot: where the smallest group has enough rows, and where the
        budget is in sight. Steps count from 1."""
        shape = self.candidates.shape
        smallest = self._sizes[self.groups(policy)].min(initial=math.inf)
        level = policy.delta * self.candidates.path_shares[:, None] * 0.4
        lacks_rows, over_budget = np.zeros((2, *shape), bool)
        for name, limit in policy.limits.items():
            tested, mistakes = self._pilot.counts(EVERYONE, limited(name))[:, 0]
            tested, mistakes = (
                x.reshape(shape) / (self._pilot.rows[-1] + 1) for x in (tested + 1, mistakes)
            )
            if limited(name).counts_deferrals:
                noise = math.sqrt(limit * (1 - limit) / max(self._pilot_units, 1))
                over_budget |= mistakes > limit + noise
            else:
                needed = _ROOM_FOR_MISTAKES * np.log(level) / math.log1p(-limit)
                lacks_rows |= tested * smallest < needed
        low, high = (round(share * shape[1]) for share in _FIRST_START)
        deferred = self._pilot.counts(EVERYONE, BUDGET)[1].reshape(shape)
        idle = (deferred == self._pilot.rows[-1]).sum(1)  # With ties, many steps accept nothing.
        enough_rows = np.maximum(lacks_rows.sum(1).clip(low, high), (idle + 1).clip(max=shape[1]))
        return np.stack([enough_rows, over_budget.sum(1)])
