"""Whether a rule still holds on later rows, and whether it treats them as it did the first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
from scipy.special import betaincinv
from scipy.stats import hypergeom
from torch import Tensor

from fairsel_fast.common.wording import counted, listed, percent
from fairsel_fast.counts.bounds import p_values, rows_to_pass
from fairsel_fast.counts.rates import DEFERRAL
from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.certificate import GroupTest
from fairsel_fast.decisions.clustered import ClusterTally
from fairsel_fast.decisions.decided import Decided
from fairsel_fast.decisions.pilot import draw_pilot
from fairsel_fast.decisions.policy import BUDGET, limited
from fairsel_fast.decisions.sample import ALL_ROWS, Sample
from fairsel_fast.decisions.tally import EVERYONE, Bucketed
from fairsel_fast.decisions.watching.bets import NO_EVIDENCE, evidence_of
from fairsel_fast.decisions.watching.labelling import Labelling
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.decisions import DECISIONS, DEFERRED, FLAGGED, DecisionCounts

Status = Literal["held", "broken", "too few rows", "labels missing"]


@dataclass(frozen=True)
class LimitCheck:
    """One group's rate, compared with one limit.

    The status is "too few rows" if the rows could not have shown the limit to hold, or if the
    rate is above it by no more than chance explains. It is "labels missing" if the rows that have
    a label would give a false picture. `tested` and `mistakes` count the labelled rows, and `rate`
    weighs each by the rows that it stands for.
    """

    group: GroupName
    risk: str
    limit: float
    rate: float | None
    tested: int
    mistakes: int
    p_value: float  # It tests "within the limit", with a Bonferroni correction.
    status: Status
    set_aside: bool  # The rule's certificate made no promise about this group.


@dataclass(frozen=True)
class Shift:
    """One group's share flagged or deferred: on the rows that chose the rule, and now."""

    group: GroupName
    decision: str
    before: float | None  # None for a group that is new.
    now: float
    rows: int
    p_value: float | None  # Bonferroni-corrected, or None if the share cannot be tested.
    moved: bool


@dataclass(frozen=True, repr=False)
class RuleCheck:
    """It is true unless a limit is broken. If none is, the chance of a false alarm is `delta`."""

    limits: tuple[LimitCheck, ...]
    shifts: tuple[Shift, ...]
    rows: int
    has_labels: bool
    clusters: int | None  # If there are any, the rates are by person.
    delta: float
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.broken

    def __repr__(self) -> str:
        return " ".join(self.explain())

    @property
    def broken(self) -> list[LimitCheck]:
        return [each for each in self.limits if each.status == "broken" and not each.set_aside]

    @property
    def verdict(self) -> str:
        """It is "holds", "broken" or "cannot tell yet"."""
        statuses = {each.status for each in self.limits if not each.set_aside}
        is_whole = statuses == {"held"} and self.has_labels
        return "broken" if self.broken else "holds" if is_whole else "cannot tell yet"

    @property
    def moved(self) -> list[Shift]:
        return [each for each in self.shifts if each.moved]

    def explain(self) -> list[str]:
        """The verdict, and then what it leaves open."""
        lines = [*self._verdict(), self._movement()]
        if self.moved and not (self.has_labels or self.broken):
            lines.reverse()  # That a budget holds would hide the only sign of trouble.
        lines += self.notes
        present = {each.group for each in self.shifts}
        if absent := [each.group for each in self.limits if present and each.group not in present]:
            absent = list(dict.fromkeys(absent))
            lines.append(f"No row is of these certified groups: {listed(absent, 5)}.")
        if not self.has_labels:
            lines.append("Without labels, nothing shows whether its mistakes are within a limit.")
        if self.clusters is not None and self.limits:
            clusters = counted(self.clusters, "cluster")
            lines.append(f"The rates are by person: each of the {clusters} counts equally.")
        return lines

    def _verdict(self) -> Iterator[str]:
        rows = counted(self.rows, "row")
        judged = [each for each in self.limits if not each.set_aside]
        held = sum(each.status == "held" for each in judged)
        if self.broken:
            yield f"The rule no longer holds on these {rows}: {by_limit(self.broken)}."
        elif judged and held == len(judged):
            names = dict.fromkeys(x.risk.replace(BUDGET.name, DEFERRAL.name) for x in judged)
            what = f"The limits on {' and '.join(names)} hold"
            what = "Every limit holds" if self.has_labels else what
            yield f"{what} on these {rows}."
        elif judged:
            lacking = "labels" if any(x.status == "labels missing" for x in judged) else "rows"
            yield (
                f"Cannot tell yet. No limit is broken beyond chance on these {rows}, but "
                f"{len(judged) - held:,} of {len(judged):,} checks have too few {lacking} to tell."
            )

    def _movement(self) -> str:
        if moved := list(dict.fromkeys(each.group for each in self.moved)):
            named = [group for group in moved if group != ALL_ROWS]
            where = f"for {listed(named, 5)}" if named else "overall"
            return f"The share flagged or deferred has moved {where}."
        if any(each.p_value is not None for each in self.shifts):
            return "No share flagged or deferred has moved beyond chance."
        return "There are no earlier counts of rows to test these shares against."

    def to_dict(self) -> dict[str, Any]:
        parts = {"limits": self.limits, "shifts": self.shifts}
        lists = {key: [dict(vars(each)) for each in entries] for key, entries in parts.items()}
        return {"passed": bool(self), "verdict": self.verdict, **vars(self), **lists}


def by_limit(checks: Sequence[Any]) -> str:
    groups: dict[tuple[str, float], list[GroupName]] = {}
    for each in checks:
        groups.setdefault((each.risk, each.limit), []).append(each.group)
    return "; ".join(
        f"the {limited(name).title} is above {percent(limit)}"
        + ("" if own == [ALL_ROWS] else f" for {listed(own, 5)}")
        for (name, limit), own in groups.items()
    )


@dataclass(frozen=True)
class Promise:
    """What a rule is checked against."""

    limits: Mapping[str, float]
    before: Decided | None
    tests: tuple[GroupTest, ...]  # The certificate's groups, if the limits are its own.
    # A budget that was spent, not certified, held on the first rows only up to their own chance.
    spent_budget: bool

    def watched_limits(self, delta: float) -> dict[str, float]:
        """The limits, where a budget that was only spent is raised to its upper bound."""
        limits = dict(self.limits)
        if self.spent_budget and self.before is not None and BUDGET.name in limits:
            rows, budget = sum(self.before.counts), limits[BUDGET.name]
            bound = betaincinv(budget * rows + 1, (1 - budget) * rows, 1 - delta)
            limits[BUDGET.name] = min(math.ceil(1000 * bound), 999) / 1000
        return limits


def check_rule(
    sample: Sample, decisions: Tensor, labelling: Labelling | None, promise: Promise, delta: float
) -> RuleCheck:
    bucketed = Bucketed(sample, decisions)
    clusters, design_effect = None, 1.0
    if sample.clusters is not None:
        sizes = sample.clusters.bincount().double()
        clusters, design_effect = len(sizes), float(sizes.square().sum() / sizes.sum())
    notes: list[str] = []
    if labelling is None:
        limits = tuple(_limit_checks(bucketed, promise, delta, design_effect))
    else:
        limits = tuple(_checks_of_a_sample(sample, decisions, labelling, promise, delta))
        reasons = (labelling.doubt(limited(name)) for name in promise.limits)
        notes = [f"Labels are missing: {x}." for x in dict.fromkeys(filter(None, reasons))]
        notes += labelling.notes()
    shifts = tuple(
        _shifts(
            promise.before, Decided.of(DecisionCounts.of(bucketed.counts(0))), delta, design_effect
        )
    )
    if labelling is not None and labelling.presence is not None:
        shifts = ()  # The sample's own shares say nothing about those of all rows.
    return RuleCheck(
        limits, shifts, sample.num_rows, sample.has_labels, clusters, delta, tuple(notes)
    )


def _checks_of_a_sample(
    sample: Sample, decisions: Tensor, labelling: Labelling, promise: Promise, delta: float
) -> Iterator[LimitCheck]:
    """Where a rate's rows all had one chance of a label, the test is binomial. Else it is a bet."""
    limits = promise.watched_limits(delta / 10)
    found = {
        (x, str(g)): (g, e) for x, g, e in evidence_of(sample, decisions, labelling, limits, {})
    }
    set_aside = {str(test.group) for test in promise.tests if test.status == "set aside"}
    for name, test in product(limits.keys() - {BUDGET.name}, promise.tests):
        found.setdefault((name, str(test.group)), (test.group, NO_EVIDENCE))
    for (name, text), (group, evidence) in found.items():
        limit, (tested, mistakes, *_) = limits[name], evidence
        p_value = math.exp(-max(evidence.log_e_value, 0))
        if evidence.is_unweighted:
            p_value = float(p_values(tested - mistakes, tested, 1 - limit))
        p_value, rate = min(p_value * len(found), 1.0), evidence.rate
        status: Status = "too few rows"
        if p_value <= delta:
            status = "broken"
        elif labelling.doubt(limited(name)):
            status = "labels missing"
        elif rate is not None and rate <= limit:
            status = "held" if evidence.stakes >= (rows_to_pass(0.0, limit, delta) or 0) else status
        counts = rate, int(tested), int(mistakes), p_value, status
        yield LimitCheck(group, name, limit, *counts, text in set_aside)


def _limit_checks(
    bucketed: Bucketed, promise: Promise, delta: float, design_effect: float
) -> Iterator[LimitCheck]:
    shuffled, tally = draw_pilot(bucketed.sample, size=0).shuffled, bucketed.all
    by_person = None if shuffled is None else ClusterTally(bucketed, shuffled)
    names = [*bucketed.names, ALL_ROWS]
    set_aside = {str(test.group) for test in promise.tests if test.status == "set aside"}
    accounted_for = set_aside | set(map(str, names))
    absent = [test.group for test in promise.tests if str(test.group) not in accounted_for]
    scopes = {
        name: EVERYONE if name == BUDGET.name else np.arange(len(bucketed.names))
        for name in promise.limits
        if bucketed.sample.has_labels or not limited(name).needs_labels
    }
    checks = sum(map(len, scopes.values()))
    for name, groups in scopes.items():
        limit, of_rate = promise.limits[name], limited(name)
        for missing in () if name == BUDGET.name else absent:
            yield LimitCheck(missing, name, limit, None, 0, 0, 1.0, "too few rows", False)
        if not len(groups):
            continue
        tested, mistakes = tally.counts(groups, of_rate)[..., 0]
        units = (by_person.one_each if by_person else tally).counts(groups, of_rate)[0, :, 0]
        # The rate is above the limit just when the share of the other rows is below the rest.
        chances = (by_person or tally).p_values(groups, of_rate.complement(), 1 - limit)[:, 0]
        is_rough = name == BUDGET.name and promise.spent_budget and promise.before is not None
        if is_rough and promise.before is not None:
            rows = sum(promise.before.counts)
            apart = _fisher_p_values(
                np.array([[limit * rows, rows, *mistakes, *tested]]) / design_effect
            )
            chances = np.maximum(chances, apart / 2)
        fewest = rows_to_pass(0.0, limit, delta) or 0
        for at, group in enumerate(groups.tolist()):
            rate = float(mistakes[at] / tested[at]) if tested[at] else None
            rate = by_person.rate(group, of_rate, 0) if by_person else rate
            p_value = min(float(chances[at]) * checks, 1.0)
            holds = rate is not None and (rate <= limit or is_rough) and units[at] >= fewest
            status: Status = "broken" if p_value <= delta else "held" if holds else "too few rows"
            result = rate, int(tested[at]), int(mistakes[at]), p_value, status
            yield LimitCheck(names[group], name, limit, *result, str(names[group]) in set_aside)


def _shifts(
    before: Decided | None, now: Decided, delta: float, design_effect: float
) -> Iterator[Shift]:
    """Counts are divided by `design_effect`, as if a cluster's rows were all decided alike."""

    def by_name(decided: Decided) -> dict[GroupName, tuple[float, ...]]:
        own = dict(zip(decided.groups, decided.group_counts, strict=True))
        return {name: x for name, x in ({ALL_ROWS: decided.counts} | own).items() if any(x)}

    earlier = {str(name): x for name, x in by_name(before).items()} if before else {}
    cases = [
        (name, decision, counts, earlier.get(str(name), (0, 0, 0)))
        for name, counts in by_name(now).items()
        for decision in (FLAGGED, DEFERRED)
    ]
    table = np.array([[old[x], sum(old), new[x], sum(new)] for _, x, new, old in cases], float)
    table = table.reshape(-1, 4)
    testable = (table[:, 1] > 0) & (before is not None and not before.is_weighted)
    p_values = np.ones(len(table))
    p_values[testable] = (_fisher_p_values(table[testable] / design_effect) * testable.sum()).clip(
        max=1
    )
    rows = zip(cases, table.tolist(), p_values.tolist(), testable.tolist(), strict=True)
    for (name, decision, *_), (had, of, has, size), p, is_tested in rows:
        shares = had / of if of else None, has / size
        yield Shift(
            name, DECISIONS[decision], *shares, int(size), p if is_tested else None, p <= delta
        )


def _fisher_p_values(table: Array) -> Array:
    """Fisher's two-sided p-values, for rows of: events, out of; and events, out of."""
    had, of, has, size = np.rint(table).astype(np.int64).T
    draw = of + size, had + has, size
    tails = np.minimum(hypergeom.cdf(has, *draw), hypergeom.sf(has - 1, *draw))
    return np.asarray(np.nan_to_num(2 * tails, nan=1.0).clip(max=1))
