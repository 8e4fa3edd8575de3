"""Why no candidate meets a policy, what would, and what each limit costs in review."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.special import ndtri

from fairsel_fast.counts.bounds import strength
from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.certificate import Clash, Nearest, Tradeoff
from fairsel_fast.decisions.pilot import Indices
from fairsel_fast.decisions.policy import BUDGET, Policy, limited
from fairsel_fast.decisions.search import Levels, Search
from fairsel_fast.decisions.tally import batches

T = TypeVar("T")
# Every limit of two digits, from 0.01% to the loosest that is worth a mention.
ROUND_LIMITS = [digits / 10**places for places in (5, 4, 3, 2) for digits in range(10, 100)][:-9]
_FACTORS = np.geomspace(1.01, 100, 255).tolist()
_MIDWAY = 1.5
_MOST_CELLS, _MOST_IN_CONFLICT = 3 * 10**6, 40
_DEFERRALS = np.arange(101) / 100


def _surveyed(search: Search) -> Indices:
    """The candidates of a trade-off: all, unless there are very many groups."""
    paths, steps = search.candidates.shape
    thinning = paths * steps * len(search.rows) / _MOST_CELLS
    stride = math.ceil(thinning**0.5 if paths > 1 else thinning)
    return np.arange(paths * steps).reshape(paths, steps)[::stride, ::-stride].ravel()


def closest(search: Search, policy: Policy, levels: Levels) -> int:
    """The candidate within the budget, if any is, that the fewest watched groups block."""
    looked_at = np.flatnonzero(~search.candidates.repeats())
    over_budget, failing, unseen, hopeless, excess, shortage = np.zeros((6, len(looked_at)))
    for name, limit in policy.limits.items():
        of_rate, level = limited(name), levels.of(name)[looked_at]
        for groups in batches(search.watched(policy, name), len(looked_at)):
            tested, mistakes = search.all.counts(groups, of_rate, looked_at)
            fails = ~(search.tested.p_values(groups, of_rate, limit, looked_at) <= level)
            rate = mistakes / np.maximum(tested, 1)
            curable = fails & (tested > 0) & (rate < limit)
            over_budget += fails[0] * (name == BUDGET.name)
            failing += fails.sum(0)
            unseen += (tested == 0).sum(0)
            hopeless += (fails & ~curable).sum(0)
            excess += np.maximum(rate - limit, 0).sum(0)
            # The log of a p-value grows with the rows, so this ranks the rows still needed.
            shortage += (curable / np.maximum(strength(mistakes, tested, limit), 1e-300)).sum(0)
    keys = over_budget, failing, hopeless, unseen, excess, shortage, search.deferred[looked_at]
    return int(looked_at[np.lexsort(keys[::-1])[0]])


def conflict(search: Search, policy: Policy) -> tuple[Clash, ...]:
    """A smallest set of groups' limits that conflict: drop any one, and the rest can be met.

    The set is empty if it takes more than a few groups to block every candidate.
    """
    kept = {
        (name, group): search.tested.p_values(np.array([group]), limited(name), limit)[0]
        for name, limit in policy.limits.items()
        for group in search.watched(policy, name)[-_MOST_IN_CONFLICT:].tolist()
    }
    shares = search.shares(policy)

    def can_hold(pairs: dict[tuple[str, int], Array]) -> bool:
        worst: dict[str, Array] = {}
        for (name, _), p_values in pairs.items():
            worst[name] = np.maximum(worst.get(name, p_values), p_values)
        return bool(search.walk(worst, shares)[0].any())

    if can_hold(kept):
        return ()
    # The limits that block the fewest candidates are dropped first.
    for spared in sorted(kept, key=lambda pair: (kept[pair] > policy.delta / 100).sum()):
        if not can_hold(others := {pair: x for pair, x in kept.items() if pair != spared}):
            kept = others
    return tuple(Clash(name, None if x < 0 else search.names[x]) for name, x in kept)


def nearest(search: Search, policy: Policy) -> tuple[Nearest, ...]:
    """Policies that these rows do certify: with higher limits, with fewer groups, or with both."""
    higher = list(_loosened(search, policy))
    fewer = list(_with_fewer_groups(search, policy, policy))
    both: list[Policy] = []
    # A tiny group can take any limit out of reach, or force large groups out along with it.
    for factor in (_MIDWAY, math.inf):
        looser = _raised(policy, list(policy.limits), factor)
        if search.best(looser) is None and (factor == _MIDWAY or not (fewer or both)):
            for some in _with_fewer_groups(search, policy, looser):
                both += [] if some in fewer else list(_loosened(search, some))[-1:]
    return tuple(_described(search, each) for each in (*higher, *both, *fewer))


def _loosened(search: Search, policy: Policy) -> Iterator[Policy]:
    """Policies that pass with one limit raised, and last one with all raised by one factor."""
    for name, limit in policy.limits.items():
        higher = [policy.with_limits({name: x}) for x in ROUND_LIMITS if x > limit]
        yield from _first(higher, lambda each: search.best(each) is not None)
    if len(names := list(policy.limits)) > 1:
        for factor in _first(
            _FACTORS, lambda x: search.best(_raised(policy, names, x)) is not None
        ):
            yield _raised(policy, names, factor)


def _raised(policy: Policy, names: Sequence[str], factor: float) -> Policy:
    def rounded_up(limit: float) -> float:
        return max(
            ROUND_LIMITS[min(bisect_left(ROUND_LIMITS, limit * factor), len(ROUND_LIMITS) - 1)],
            limit,
        )

    return policy.with_limits({name: rounded_up(policy.limits[name]) for name in names})


def _with_fewer_groups(search: Search, policy: Policy, to_meet: Policy) -> Iterator[Policy]:
    sizes = np.unique(search.rows[search.groups(policy)]).tolist()
    # The roundest size that sets aside one group and keeps the next.
    bounds = [
        next(x for places in range(9, -1, -1) if (x := kept - kept % 10**places) > left_out)
        for left_out, kept in pairwise(sizes)
    ]
    # A guarantee that leaves out most of the groups is not worth suggesting.
    all_sizes = search.rows[:-1]
    bounds = [x for x in bounds if 2 * (all_sizes < x).sum() <= len(all_sizes)]
    for size in _first(
        bounds, lambda x: search.best(replace(to_meet, min_group_size=x)) is not None
    ):
        yield replace(policy, min_group_size=size)


def _first(choices: Sequence[T], works: Callable[[T], bool]) -> Sequence[T]:
    """A choice that works while the one before it does not, or none if the last one fails."""
    if not choices or not works(choices[-1]):
        return []
    return [choices[bisect_left(choices, True, hi=len(choices) - 1, key=works)]]


def _described(search: Search, policy: Policy) -> Nearest:
    best = search.best(policy)
    assert best is not None
    limits = dict(policy.limits)
    budget = limits.pop(BUDGET.name, None if policy.may_defer else 0.0)
    coverage = 1 - search.deferred[best] / search.rows[-1]
    return Nearest(limits, budget, policy.min_group_size, float(coverage))


def tradeoffs(search: Search, policy: Policy) -> tuple[Tradeoff, ...]:
    """For each risk, about the lowest limit that each amount of review allows, given the others.

    A Wilson bound at the level of a whole path stands in for the tests.
    """
    looked_at = _surveyed(search)
    of_path = search.candidates.path_shares[looked_at // search.candidates.shape[1]]
    z_squared = ndtri(policy.delta * of_path / 2) ** 2
    rates, bounds = {}, {}
    for name in (name for name in policy.limits if name != BUDGET.name):
        worst = rates[name], bounds[name] = np.zeros((2, len(looked_at)))
        for groups in batches(search.groups(policy), len(looked_at)):
            tested, mistakes = search.all.counts(groups, limited(name), looked_at)
            rate = mistakes / np.maximum(tested, 1)
            rows = tested * (search.units[groups] / np.maximum(search.rows[groups], 1))[:, None]
            half_width = np.sqrt(z_squared * (rows * rate * (1 - rate) + z_squared / 4))
            bound = (rows * rate + z_squared / 2 + half_width) / (rows + z_squared)
            np.maximum(worst, [rate.max(0), bound.max(0)], out=worst)

    deferred = search.deferred[looked_at] / max(search.rows[-1], 1)
    per_rate = []
    for name in (name for name in bounds if not limited(name).counts_deferrals):
        fits = bounds[name] < 1 - 1e-9
        for other in bounds.keys() - {name}:
            fits &= bounds[other] <= policy.limits[other]
        order = np.flatnonzero(fits)[np.lexsort((bounds[name][fits], deferred[fits]))]
        lowest = np.minimum.accumulate(bounds[name][order])
        records = order[np.diff(lowest, prepend=2) < 0]
        shown = np.unique(deferred[records].searchsorted(_DEFERRALS, "right")) - 1
        points = records[shown[shown >= 0]]
        curves = (x[points].round(5).tolist() for x in (deferred, bounds[name], rates[name]))
        per_rate.append(Tradeoff(name, *map(tuple, curves)))
    return tuple(per_rate)
