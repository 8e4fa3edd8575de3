"""Certifying one rule whose cut-offs differ by the value of a column.

The limits are on groups. If each group lies within one value, the values are separate problems,
and a Bonferroni split of delta joins them. Otherwise a group's rate depends on several values'
cut-offs at once. A pilot then puts the values' scores on one scale, and fixed-sequence testing on
the other rows certifies cut-offs on that scale. docs/thresholds.md gives both arguments.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from scipy.special import expit, logit

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.bounds import p_values, strength
from fairsel_fast.counts.table import Array, Counts
from fairsel_fast.decisions.candidates import candidates_for
from fairsel_fast.decisions.certificate import Certificate, GroupTest, LimitTests, Nearest
from fairsel_fast.decisions.cutoffs import Window, cutoff
from fairsel_fast.decisions.evidence import alternative, certificate_of
from fairsel_fast.decisions.obstacles import ROUND_LIMITS
from fairsel_fast.decisions.pilot import Draw, Indices, draw_pilot
from fairsel_fast.decisions.policy import BUDGET, Policy, limited
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import ALL_ROWS, Sample
from fairsel_fast.decisions.scale import Scale
from fairsel_fast.decisions.search import FOR_DEFERRALS, Search
from fairsel_fast.inputs.groups import Groups
from fairsel_fast.inputs.scores import kind_named

MOST_VALUES = 100  # At most this many values get their own cut-offs.
_FEWEST_PILOT_ROWS = 50  # A value with fewer falls back, if the column cuts across the groups.
_PILOT_SHARE, _LARGEST_PILOT = 0.25, 50_000
_MARKS = 300


def certify_by_column(
    sample: Sample, policy: Policy, separate: bool | None
) -> tuple[ThresholdRule, Certificate]:
    if not len(sample):
        raise ValueError("there are no rows to choose cut-offs on")
    sample = sample.take(np.arange(len(sample)))  # The rest of the work is on the CPU.
    # The bound on a budget that the values share needs independent rows.
    can_split = sample.clusters is None or BUDGET.name not in policy.limits
    if can_split and (values := _values_holding_groups(sample, policy)):
        return _certify_each_value(sample, values, policy, separate)
    rule, certificate = _certify_on_one_scale(sample, policy, separate)
    # Another policy may choose another scale, so each suggestion is certified afresh.
    nearest = []
    for each in certificate.nearest:
        limits = {name: x for name, x in each.limits.items() if x}  # A budget of 0 is no limit.
        other = replace(policy, limits=limits, min_group_size=each.min_group_size)
        if (again := _certify_on_one_scale(sample, other, separate, advise=False)[1]).certified:
            nearest.append(replace(each, coverage=again.coverage))
    return rule, replace(certificate, nearest=tuple(nearest))


def _column(sample: Sample) -> tuple[Indices, list[str]]:
    assert sample.rows.by is not None
    return sample.rows.by.ids.numpy(), list(sample.rows.by.names)


def _values_holding_groups(sample: Sample, policy: Policy) -> list[int]:
    """The values that hold a group to certify, or none if any such group has several values."""
    if not isinstance(sample.groups, Groups):
        return []
    (ids, names), groups = _column(sample), sample.groups.indices().numpy()
    counts = None if sample.counts is None else sample.counts.numpy()
    is_bound = np.bincount(groups, counts)[groups] >= policy.min_group_size
    is_bound &= groups != sample.groups.unknown
    pairs = np.unique(groups[is_bound] * len(names) + ids[is_bound])
    if len(pairs) > len(np.unique(pairs // len(names))):
        return []
    values: list[int] = np.unique(pairs % len(names)).tolist()
    if len(values) > MOST_VALUES:
        raise ArgumentError(
            "by",
            f"would give {len(values):,} groups their own cut-offs, and the most is {MOST_VALUES}; "
            "set the small ones aside with a minimum group size",
        )
    return values


def _certify_each_value(
    sample: Sample, values: list[int], policy: Policy, separate: bool | None
) -> tuple[ThresholdRule, Certificate]:
    (ids, names), scale, limits = _column(sample), sample.rows.scale, dict(policy.limits)
    budget = limits.pop(BUDGET.name, None)
    for_budget = 0.0 if budget is None else FOR_DEFERRALS * policy.delta
    own = replace(policy, limits=limits, delta=(policy.delta - for_budget) / len(values))
    if separate is None and budget is not None:
        separate = True  # A budget is a second limit, even though no value is tested on it.
    searches = [Search.of(sample.take(np.flatnonzero(ids == x)), own, separate) for x in values]

    # Other values hold no certified group, so their cut-offs need none of delta.
    everyone = Groups(torch.zeros(len(sample), dtype=torch.uint8), 0, [ALL_ROWS], -1)
    loose = replace(policy, limits=limits, min_group_size=0)
    pooled = Search.of(replace(sample, groups=everyone), loose, separate)
    fallback = _cutoffs(pooled, pooled.best(loose))

    def choose(free_move: float) -> tuple[list[int | None], ThresholdRule, Counts]:
        chosen = [search.best(own, free_move) for search in searches]
        by = dict(zip([names[x] for x in values], map(_cutoffs, searches, chosen), strict=True))
        rule = ThresholdRule.on(scale, *fallback, by)
        return chosen, rule, rule.count_on(sample)

    def test_budget(counts: Counts, limit: float) -> LimitTests:
        pairs = len(values) + (len(values) < len(names))
        return _budget_test(counts, limit, for_budget, pairs)

    # The cut moves only as far as the budget needs.
    moves = np.concatenate([search.moves(own) for search in searches])
    ladder = np.quantile(moves[moves > 0], np.linspace(0, 1, 40)) if moves.any() else []
    for free_move in (0.0, *ladder):
        chosen, rule, counts = choose(free_move)
        spent = [] if budget is None else [test_budget(counts, budget)]
        if fits := all(each.tests[0].status == "passes" for each in spent):
            break

    parts = [certificate_of(x, own, best, False) for x, best in zip(searches, chosen, strict=True)]
    # A value for which nothing passes is deferred whole. That breaks only a limit on deferral.
    may_defer = policy.may_defer and not any(limited(name).counts_deferrals for name in limits)
    meets_limits = (any if may_defer else all)(part.certified for part in parts)
    certified = meets_limits and fits
    tests = [*(_joined(parts, name, counts, policy, certified) for name in limits), *spent]
    nearest = []
    if meets_limits and not fits:
        budgets = (x for x in ROUND_LIMITS if test_budget(counts, x).tests[0].status == "passes")
        if (lowest := next(budgets, None)) is not None:
            nearest = [Nearest(limits, lowest, policy.min_group_size, _coverage(counts))]
    closest = sum(x.coverage * y.rows[-1] for x, y in zip(parts, searches, strict=True))
    certificate = replace(
        parts[0],
        certified=certified,
        delta=policy.delta,
        candidates=sum(part.candidates for part in parts),
        coverage=_coverage(counts) if meets_limits else float(closest / sample.num_rows),
        tests=tests[0].tests,
        limits=tuple(tests),
        nearest=tuple(nearest),
    )
    if not certified:
        return ThresholdRule.on(scale, None, None, {}), certificate
    boldest = choose(math.inf)
    offer = alternative(counts, boldest[2]) if boldest[1].moves_cut else None
    return rule, replace(certificate, alternative=offer)


def _cutoffs(search: Search, best: int | None) -> tuple[float | None, float | None]:
    clear, flag = (None, None) if best is None else search.candidates[best]
    return clear, flag


def _coverage(counts: Counts) -> float:
    return 1 - float(counts.rate(BUDGET)[-1])


def _budget_test(counts: Counts, budget: float, delta: float, pairs: int) -> LimitTests:
    """A sample compression bound, which holds however the pairs of cut-offs were chosen.

    Widen each deferred range up to the nearest accepted rows. It defers the same sampled rows, two
    rows describe it, and the other rows are independent of those two. So a binomial test holds,
    with a Bonferroni correction for all such descriptions.
    """
    rows, deferred = int(counts.rows[-1].sum()), int(BUDGET.split(counts.rows[-1])[0])
    log_level = math.log(delta) - 2 * pairs * math.log(3 * rows)
    others = max(rows - 2 * pairs, deferred)
    p_value = float(p_values(deferred, others, budget))
    # Chernoff's bound serves where the p-value is too small for a float.
    log_p = math.log(p_value) if p_value else -float(strength(deferred, others, budget))
    test = GroupTest(ALL_ROWS, "blocks", rows, rows, deferred, p_value, None)
    if log_p <= log_level:
        test = replace(test, status="passes")
    elif (evidence := float(strength(deferred, rows, budget))) > 0:
        test = replace(test, rows_needed=max(math.ceil(rows * -log_level / evidence), rows + 1))
    return LimitTests(BUDGET.name, budget, math.exp(log_level), (test,))


def _joined(
    parts: list[Certificate], name: str, counts: Counts, policy: Policy, certified: bool
) -> LimitTests:
    """One limit's tests from every value's certificate, in the order of the groups."""
    at, rate = list(parts[0].policy).index(name), limited(name)
    tested = {
        test.group: (part.certified, test, by_person)
        for part in parts
        for test, by_person in zip(
            part.limits[at].tests,
            part.limits[at].rates_by_person or [None] * len(part.limits[at].tests),
            strict=True,
        )
    }
    tests, rates_by_person = [], []
    for group, table in zip(counts.groups, counts.rows, strict=False):
        events, rest = map(int, rate.split(table))
        test = GroupTest(group, "set aside", int(table.sum()), events + rest, events, 1.0, None)
        by_person = None
        if test.rows >= policy.min_group_size:
            passes, own, own_by_person = tested[group]
            if passes or not certified:
                test, by_person = own, own_by_person
            else:
                test = replace(test, status="all deferred", rows_needed=own.rows_needed)
        tests.append(test)
        rates_by_person.append(by_person)
    first = parts[0].limits[at]
    level = min(part.limits[at].level for part in parts)
    by_people = first.rates_by_person and tuple(rates_by_person)
    return LimitTests(name, first.max_risk, level, tuple(tests), by_people)


def _certify_on_one_scale(
    sample: Sample, policy: Policy, separate: bool | None, advise: bool = True
) -> tuple[ThresholdRule, Certificate]:
    units = sample.num_rows if sample.clusters is None else int(sample.clusters.max()) + 1
    draw = draw_pilot(sample, min(int(units * _PILOT_SHARE), _LARGEST_PILOT))
    pilot, (ids, names) = replace(sample.take(draw.pilot), counts=None), _column(sample)
    sizes = np.bincount(ids[draw.pilot], minlength=len(names))
    largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_VALUES])
    values = largest[sizes[largest] >= _FEWEST_PILOT_ROWS]
    line_of = np.full(len(names), len(values))  # The last line of marks is the fallback.
    line_of[values] = np.arange(len(values))

    def pilot_coverage(marks: Array) -> float:
        # The pilot is a third as large as the tested rows, so a lax test is the best forecast.
        least = int(policy.min_group_size * len(pilot) / sample.num_rows)
        lax = replace(policy, delta=0.9, min_group_size=least)
        search = _search_on(pilot, marks, line_of, draw_pilot(pilot), policy, separate)
        return _coverage(search.counts(search.best(lax)))

    # Calibration is best where each value holds the groups alike. Where values follow the groups,
    # it is better to take the values' base rates out, which evens their fpr and fnr. The last
    # choice leaves the scores alone, for a column that helps in neither way.
    choices = _marks(pilot, line_of[ids[draw.pilot]], len(values))
    marks = max(choices, key=pilot_coverage) if len(values) else choices[0]
    search = _search_on(sample, marks, line_of, draw, policy, separate)
    best = search.best(policy)
    certificate, scale = certificate_of(search, policy, best, advise), sample.rows.scale
    if best is None:
        return ThresholdRule.on(scale, None, None, {}), certificate
    if (offer := certificate.alternative) is not None:  # Its cut-offs are on the common scale.
        certificate = replace(certificate, alternative=replace(offer, cutoffs=None))
    *own, (clear, flag) = (
        [None if at is None else float(line[int(at)]) for at in search.candidates[best]]
        for line in marks
    )
    by = {names[value]: pair for value, pair in zip(values, own, strict=True)}
    return ThresholdRule.on(scale, clear, flag, by), certificate


def _search_on(
    sample: Sample,
    marks: Array,
    line_of: Indices,
    draw: Draw,
    policy: Policy,
    separate: bool | None,
) -> Search:
    """A search whose cut-off k stands for mark k of each value, and decides exactly as it does."""
    rows, scale = sample.rows, sample.rows.scale
    lines, scores = line_of[_column(sample)[0]], rows.values.numpy()
    places = np.empty(len(scores))  # A score on mark k is at k, and one just below it at k − 0.5.
    for index, line in enumerate(marks):
        own = scores[lines == index]
        places[lines == index] = (line.searchsorted(own) + line.searchsorted(own, "right") - 1) / 2
    rows = replace(rows, stored=torch.from_numpy(places), dtype=torch.float64)
    if scale.cut is None:
        kind = kind_named("confidence") if scale.kind.has_classes else scale.kind
        rows = replace(rows, scale=Scale(kind, None, None, scale.positive_class))
    else:
        # The cut goes where it flags as many of the pilot's rows as the model does.
        below = (scores[draw.pilot] <= scale.cut).sum()
        cut = float(np.ceil(np.append(0, np.sort(places[draw.pilot]))[below]).clip(0, _MARKS - 2))
        common = Scale(kind_named("scores"), cut, None, scale.positive_class)
        rows = replace(rows, scale=common, predictions=(rows.values > cut).view(torch.uint8))
    candidates = candidates_for(rows.take(draw.pilot), policy, separate)
    cutoffs = np.rint(candidates.cutoffs).clip(0, _MARKS - 1)
    if scale.cut is not None:
        # An upper cut-off on the cut means "above", but its marks would mean "at or above".
        low, high = cutoffs if scale.sign(True) > 0 else cutoffs[::-1]
        high += (high == rows.scale.cut) & (high != low)
    return Search(replace(sample, rows=rows), replace(candidates, cutoffs=cutoffs), draw)


def _marks(pilot: Sample, lines: Indices, values: int) -> list[Array]:
    """Some choices of [values + 1, marks]: increasing scores that count as equal across values.

    They come from a logistic regression for each value on the logit of a score's rank, so any kind
    of score will do. The last line is that of all rows together.
    """
    scale, scores = pilot.rows.scale, pilot.rows.values.numpy()
    outcomes = (~pilot.wrong if scale.cut is None else pilot.labels == 1).numpy()
    # Float32 leaves room in float64 for many distinct marks between any two knots.
    ordered = np.sort(scores.clip(-1e30, 1e30).astype(np.float32)).astype(float)
    reach = float(np.abs(ordered).max(initial=0)) + 1
    ends = (0.0, 1.0) if scale.kind.is_probability else (-reach, reach)
    knots = np.unique(np.append(ordered, ends))
    ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right") + 1) / 2
    ranks = np.concatenate([[0], ranks[1:-1] / (len(ordered) + 1), [1]])
    inputs = logit(np.interp(scores, knots, ranks).clip(1e-4, 1 - 1e-4))

    overall = _logistic(inputs, outcomes, np.array([1.0, 0.0]), 0.1)
    owners = [lines == line for line in range(values)]
    fits = np.array([*(_logistic(inputs[x], outcomes[x], overall, 3) for x in owners), overall])
    base = logit([(outcomes[x].sum() + 1) / (x.sum() + 2) for x in (*owners, lines >= 0)])
    slope = max(overall[0], 0.05)
    slopes = fits[:, :1].clip(slope / 3, slope * 3)
    even = np.arange(_MARKS + 1) / _MARKS
    levels = slope * logit(np.sin(even * math.pi / 2) ** 2) + overall[1]

    def rounded(line: Array) -> list[float]:
        # Each mark lies in its own window, so the marks increase strictly. None is on the cut.
        windows = (Window(1, low, high) for low, high in pairwise(line.tolist()))
        marks = [cutoff(x, pilot.rows.dtype, avoid=scale.cut) for x in windows]
        if scale.cut is None:
            marks[0] = 0.0 if scale.kind.is_probability else -math.inf
        return marks

    def lines_of(slopes: Array, shifts: Array) -> Array:
        shares = 0.99 * expit((levels - shifts) / slopes) + 0.01 * even
        return np.array([rounded(np.interp(x, ranks, knots)) for x in shares])

    calibrated = lines_of(slopes, fits[:, 1:])
    evened = lines_of(slopes, fits[:, 1:] - (base - base[-1])[:, None])
    return [calibrated, evened, calibrated[-1:].repeat(values + 1, 0)]


def _logistic(inputs: Array, outcomes: Array, prior: Array, penalty: float) -> Array:
    """The slope and intercept of a logistic regression with a ridge penalty towards `prior`."""
    design = np.stack([inputs, np.ones_like(inputs)], 1)

    def loss(weights: Array) -> tuple[float, Array]:
        logits, away = design @ weights, weights - prior
        value = (np.logaddexp(0, logits) - outcomes * logits).sum() + penalty * away @ away / 2
        return value, design.T @ (expit(logits) - outcomes) + penalty * away

    from scipy.optimize import minimize  # It is slow to load, and other rules do without it.

    return np.asarray(minimize(loss, prior, jac=True).x)
