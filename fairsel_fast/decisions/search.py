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
from fairsel_fast.decisions.candidates import Candidates
from fairsel_fast.decisions.clustered import ClusterTally
from fairsel_fast.decisions.pilot import Draw, Indices
from fairsel_fast.decisions.policy import BUDGET, Policy, guards, limited
from fairsel_fast.decisions.tally import EVERYONE, Bucketed, CandidateCounts, batches
from fairsel_fast.inputs.groups import Groups

Mask = NDArray[np.bool_]

_FOR_DEFERRALS = 0.1  # Of delta, where the policy limits those too.
_FOR_EVERY_STEP = 0.1  # Of a path's share. The rest goes to its starts,
_STARTS, _DECAY = 6, 1.3  # whose shares fall with this power of their coverage.
_FIRST_START = 0.08, 0.6  # The range of coverage for it, without a budget.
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
    """Answers for any limits on the risks that the candidates were made for."""

    def __init__(self, bucketed: Bucketed, candidates: Candidates, draw: Draw) -> None:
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
        self._pilot_units = len(draw.pilot) * self.units[-1] / max(self.rows[-1], 1)
        self.deferred = self.all.counts(EVERYONE, BUDGET)[1, 0]
        self._by_size = self.rows[:-1].argsort(kind="stable")
        self._repeats = candidates.repeats()
        self._suspects = np.zeros(len(self.rows), bool)
        self._worst: dict[tuple[str, float, int], tuple[Array, Indices]] = {}

    def groups(self, policy: Policy, name: str = "") -> Indices:
        """Those that the limit of this name binds, the smallest first."""
        if name == BUDGET.name:
            return EVERYONE
        return self._by_size[self.rows[self._by_size] >= policy.min_group_size]

    def watched(self, policy: Policy, name: str = "") -> Indices:
        """The smallest groups, and those that have blocked a candidate. The rest seldom matter,
        so they are tested only on a path that is about to be chosen."""
        groups = self.groups(policy, name)
        return groups[(np.arange(len(groups)) < _WATCHED) | self._suspects[groups]]

    def best(self, policy: Policy) -> int | None:
        """The certified candidate with the most coverage."""
        while len(self.groups(policy)):
            chances = {name: self.worst_p_values(policy, name) for name in policy.limits}
            best = self._preferred(
                policy, np.flatnonzero(self.walk(chances, self.shares(policy))[0])
            )
            if best is None or not (blockers := self._other_blockers(policy, chances, best)):
                return best
            self._suspects[blockers] = True
        return None

    def levels(self, policy: Policy, best: int | None) -> Levels:
        """The level at which each candidate was tested.

        Off the best candidate's path, only the watched groups count.
        """
        chances = {name: self.worst_p_values(policy, name) for name in policy.limits}
        if best is not None:
            chances = self._with_all_groups(policy, chances, self._path_of(best))[0]
        return self.walk(chances, self.shares(policy))[1]

    def worst_p_values(self, policy: Policy, name: str) -> Array:
        """Each candidate's largest, over the watched groups. Past delta, it may be too low."""
        key, watched = (
            (name, policy.limits[name], policy.min_group_size),
            self.watched(policy, name),
        )
        worst, done = self._worst.get(key) or (np.zeros(len(self.candidates)), watched[:0])
        for groups in batches(watched[~np.isin(watched, done)], len(worst)):
            if len(alive := np.flatnonzero(worst <= policy.delta)):
                found = self.tested.p_values(groups, limited(name), key[1], alive)
                worst[alive] = np.maximum(worst[alive], found.max(0))
        self._worst[key] = worst, watched
        return worst

    def _preferred(self, policy: Policy, certified: Indices) -> int | None:
        # Any choice among them is safe. The counts that are shown should not belie it.
        for name, limit in policy.limits.items():
            for groups in batches(self.watched(policy, name), len(certified)):
                chances = self.all.p_values(groups, limited(name), limit, certified)
                certified = certified[(chances <= policy.delta).all(0)]
        # The cut-offs may pass the model's cut for the sake of coverage only where a limit
        # bounds the mistakes that this brings. Otherwise, they do so no further than they must.
        clears, flags = self.scale.overshoots(self.candidates.cutoffs.reshape(2, -1)[:, certified])
        unguarded = clears * (not guards(policy.limits, False)) + flags * (
            not guards(policy.limits, True)
        )
        steps = certified % self.candidates.shape[1]
        order = np.lexsort((-steps, clears + flags, self.deferred[certified], unguarded))
        return int(certified[order[0]]) if len(order) else None

    def _other_blockers(self, policy: Policy, chances: Mapping[str, Array], best: int) -> list[int]:
        """Unwatched groups on whose account `best` is not certified. The quick looks come first."""
        one = np.array([best])
        for name, limit in policy.limits.items():
            if len(others := self._unwatched(policy, name)):
                plain = self.all.p_values(others, limited(name), limit, one)
                if plain.max() > policy.delta:
                    return [int(others[plain.argmax()])]
        shares = self.shares(policy)
        for candidates in (one, self._path_of(best)) if len(self._unwatched(policy)) else ():
            full, culprits = self._with_all_groups(policy, chances, candidates)
            passes, levels = self.walk(full, shares)
            if not passes[best]:
                failing = (
                    x[full[name][candidates] > levels.of(name)[candidates]]
                    for name, x in culprits.items()
                )
                found = np.concatenate(list(failing))
                return list(dict.fromkeys(found[found >= 0][::-1].tolist()))[:_WATCHED]
        return []

    def _with_all_groups(
        self, policy: Policy, chances: Mapping[str, Array], candidates: Indices
    ) -> tuple[dict[str, Array], dict[str, Indices]]:
        """The p-values made whole at these candidates, and whose they are: -1 for a watched one."""
        full = {name: found.copy() for name, found in chances.items()}
        culprits = {name: np.full(len(candidates), -1) for name in chances}
        for name, limit in policy.limits.items():
            for groups in batches(self._unwatched(policy, name), len(candidates)):
                found = self.tested.p_values(groups, limited(name), limit, candidates)
                is_worse = found.max(0) > full[name][candidates]
                full[name][candidates[is_worse]] = found.max(0)[is_worse]
                culprits[name][is_worse] = groups[found.argmax(0)[is_worse]]
        return full, culprits

    def _unwatched(self, policy: Policy, name: str = "") -> Indices:
        groups = self.groups(policy, name)[_WATCHED:]
        return groups[~self._suspects[groups]]

    def _path_of(self, candidate: int) -> Indices:
        steps = self.candidates.shape[1]
        return np.arange(steps) + candidate // steps * steps

    def walk(self, chances: Mapping[str, Array], shares: Levels) -> tuple[Mask, Levels]:
        """The candidates that pass, given each limit's p-values, and the levels that they had."""
        risks, deferrals = worst = np.zeros((2, *self.candidates.shape))
        for name, found in chances.items():
            side = worst[int(limited(name).counts_deferrals)]
            np.maximum(side, found.reshape(side.shape), out=side)
        levels = shares.risks.T.copy()
        for level, following, chance in zip(levels, levels[1:], risks.T, strict=False):
            following += level * (chance <= level)
        deferrals = np.maximum.accumulate(deferrals[:, ::-1], 1)[:, ::-1]
        passes = (risks <= levels.T) & (deferrals <= shares.deferrals) & ~self._repeats
        return passes.ravel(), Levels(levels.T, shares.deferrals)

    def shares(self, policy: Policy) -> Levels:
        """Most go to a few starts, the first of which is where a test might begin to pass."""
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
        aside = 1.0 if all(kinds) else _FOR_DEFERRALS * any(kinds)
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
