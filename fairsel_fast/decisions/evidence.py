"""From a finished search to its certificate."""

import math
from typing import Any

import numpy as np

from fairsel_fast.counts.bounds import p_values, rows_to_pass
from fairsel_fast.counts.table import Counts
from fairsel_fast.decisions import obstacles
from fairsel_fast.decisions.certificate import Alternative, Certificate, GroupTest, LimitTests
from fairsel_fast.decisions.clustered import ClusterTally
from fairsel_fast.decisions.policy import BUDGET, Policy, limited
from fairsel_fast.decisions.sample import ALL_ROWS
from fairsel_fast.decisions.search import Levels, Search
from fairsel_fast.decisions.tally import EVERYONE, batches

_WORTH_SHOWING = 0.02  # The least gain in coverage for which an alternative is shown.


def certificate_of(
    search: Search, policy: Policy, best: int | None, advise: bool = True
) -> Certificate:
    """The evidence for the best candidate or, if there is none, what blocks the closest one."""
    levels = search.levels(policy, best)
    shown = obstacles.closest(search, policy, levels) if best is None else best
    limits = tuple(_limit_tests(search, policy, name, shown, levels) for name in policy.limits)
    advise = advise and len(search.groups(policy)) > 0
    needs_advice = advise and best is None
    offer, other = None, search.best(policy, math.inf) if advise else None
    if best is not None and other is not None and search.moves(policy)[other] > 0:
        offer = alternative(search.counts(best), search.counts(other), search.candidates[other])
    return Certificate(
        certified=best is not None,
        risk=limits[0].risk,
        max_risk=limits[0].max_risk,
        delta=policy.delta,
        candidates=int((~search.candidates.repeats()).sum()),
        min_group_size=policy.min_group_size,
        coverage=float((search.rows[-1] - search.deferred[shown]) / max(search.rows[-1], 1)),
        tests=limits[0].tests,
        limits=limits,
        conflict=obstacles.conflict(search, policy) if needs_advice else (),
        nearest=obstacles.nearest(search, policy) if needs_advice else (),
        tradeoffs=obstacles.tradeoffs(search, policy) if advise and policy.may_defer else (),
        alternative=offer,
    )


def alternative(
    chosen: Counts, other: Counts, cutoffs: tuple[float | None, ...] | None = None
) -> Alternative | None:
    """The other rule and its price, if it covers enough more than the chosen one to matter."""
    before, after = (1 - float(x.rate(BUDGET)[-1]) for x in (chosen, other))
    if not after - before >= _WORTH_SHOWING:
        return None
    prices = {
        name: [float(np.nan_to_num(x.rate(limited(name))[-1])) for x in (chosen, other)]
        for name in ("fpr_all", "fnr_all")
    }
    name = max(prices, key=lambda x: prices[x][1] - prices[x][0])
    return Alternative(after, name, prices[name][0], prices[name][1], cutoffs)


def _limit_tests(
    search: Search, policy: Policy, name: str, candidate: int, levels: Levels
) -> LimitTests:
    of_rate, limit, level = limited(name), policy.limits[name], levels.of(name)[candidate]
    # With more rows, earlier steps would pass too, and hand on their levels.
    path = candidate // search.candidates.shape[1]
    hoped_for = max(level, policy.delta * search.candidates.path_shares[path] / 10)
    is_budget, one = name == BUDGET.name, np.array([candidate])
    groups = EVERYONE if is_budget else np.arange(len(search.names))
    by_person, table = None, list[tuple[Any, ...]]()
    for some in batches(groups, 1):
        tested, mistakes = search.all.counts(some, of_rate, one)[..., 0]
        plain, used = (
            p_values(mistakes, tested, limit),
            search.tested.p_values(some, of_rate, limit, one),
        )
        passes = (used[:, 0] <= level) & (plain <= policy.delta)
        shown = np.maximum(plain, used[:, 0]) if isinstance(search.tested, ClusterTally) else plain
        columns = some, passes, search.rows[some], tested, mistakes, shown
        table += zip(*(column.tolist() for column in columns), strict=True)
    if isinstance(search.tested, ClusterTally):
        by_person = tuple(search.tested.rate(x, of_rate, candidate) for x in groups.tolist())

    def test(
        group: int, passes: bool, rows: int, tested: int, mistakes: int, p: float
    ) -> GroupTest:
        title = ALL_ROWS if is_budget else search.names[group]
        if rows < policy.min_group_size and not is_budget:
            return GroupTest(title, "set aside", rows, tested, mistakes, p, None)
        needed = None if passes or not tested else rows_to_pass(mistakes / tested, limit, hoped_for)
        if needed is not None:
            growth = needed / tested * rows / max(search.units[group], 1)
            needed = max(math.ceil(rows * growth), rows + 1)
        return GroupTest(title, "passes" if passes else "blocks", rows, tested, mistakes, p, needed)

    return LimitTests(name, limit, float(level), tuple(test(*each) for each in table), by_person)
