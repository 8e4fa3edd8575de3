"""The rule with the most coverage that meets a policy for every group."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.bounds import p_values, rows_to_pass
from fairsel_fast.decisions import obstacles
from fairsel_fast.decisions.candidates import separate_candidates, shared_candidates
from fairsel_fast.decisions.certificate import Certificate, GroupTest, LimitTests
from fairsel_fast.decisions.clustered import ClusterTally
from fairsel_fast.decisions.origin import frame_columns
from fairsel_fast.decisions.pilot import draw_pilot
from fairsel_fast.decisions.policy import (
    BUDGET,
    Policy,
    check_task,
    limited,
    probability,
    read_limits,
)
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import ALL_ROWS, read_sample
from fairsel_fast.decisions.scale import read_scored
from fairsel_fast.decisions.search import Levels, Search
from fairsel_fast.decisions.tally import CELLS_EACH, EVERYONE, Bucketed, batches
from fairsel_fast.inputs.columns import Column, common_device
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import GivenScores, ScoreArguments
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.ops.checks import MAX_ROWS, check_between, whole_number

MAX_GROUPS = 20_000
NO_WEIGHTS = (
    "a certificate counts rows, and does not hold with weights; "
    "certify on an unweighted sample of the rows met in use"
)


@keywords_of(ScoreArguments, without=["uncertainty", "loss"])
def certify_threshold(
    labels: Column | None,
    groups: AnyGroups | None = None,
    *,
    max_risk: float | Mapping[str, float],
    review_budget: float | None = None,
    delta: float = 0.05,
    risk: str = "error",
    separate: bool | None = None,
    clusters: Column | None = None,
    min_group_size: int = 0,
    positive_class: int = 1,
    label_cut: float | None = None,
    unknown_group: UnknownGroup = None,
    weights: None = None,
    **scores: Unpack[ScoreArguments],
) -> ThresholdRule:
    """The rule with the most coverage at which every group's risks are within their limits.

    The chance of returning a rule that breaks any limit for any group is at most `delta`, if the
    rows are independent, like those met in use, and unused in fitting the model. When nothing
    passes, the rule defers every row, its `threshold` is None, and its `certificate` says why and
    which policies would pass.

    Args:
        max_risk: one limit on `risk`, or several by name, such as ``{"fpr": 0.1, "fnr": 0.3}``.
        review_budget: a further limit, on the share of all rows that is deferred.
        risk: the name of the rate that a single limit is on. docs/audit.md lists the rates.
        separate: choose the cut-offs for flagging and for clearing apart. That is the default
            with several limits, and then they may also move past the model's own cut.
        clusters: ids of rows that are not independent, such as a patient's. Then only the clusters
            need be, and the risks are by person: each cluster counts equally.
        min_group_size: groups with fewer rows are set aside, and listed as uncertified.
        weights: refused, since the test is not valid with them.

    The other arguments are those of :func:`coverage_areas`.
    """
    if weights is not None:
        raise ValueError(NO_WEIGHTS)
    policy = Policy(
        read_limits(max_risk, risk, review_budget),
        probability("delta", delta),
        whole_number("min_group_size", min_group_size, 0, MAX_ROWS),
    )
    given, has_several = GivenScores.of(scores), len(policy.limits) > 1
    check_task(given.kind, policy.limits, separate)
    separate = has_several and given.kind.has_classes if separate is None else separate
    device = common_device(*given.columns, labels, groups, clusters)
    rows = read_scored(given, positive_class, device, as_one_score=separate and has_several)
    sample = read_sample(
        rows,
        labels,
        groups,
        label_cut=label_cut,
        unknown_group=unknown_group,
        clusters=clusters,
        cells_each=CELLS_EACH,
    )
    check_between("the number of groups", len(sample.groups.names), 0, MAX_GROUPS)

    draw = draw_pilot(sample)
    pilot = rows.take(draw.pilot)
    candidates = separate_candidates(pilot, policy.limits) if separate else shared_candidates(pilot)
    bucketed = Bucketed(sample, candidates)
    search = Search(bucketed, candidates, draw)
    best = search.best(policy)

    certificate = _certificate(search, policy, best)
    if sample.clusters is not None:
        certificate = replace(certificate, clusters=int(sample.clusters.max()) + 1)
    rule = ThresholdRule.on(rows.scale, *((None, None) if best is None else candidates[best]))
    counts = DecisionCounts.of(bucketed.counts(best))
    return replace(rule, counts=counts, certificate=certificate, columns=frame_columns(scores))


def _certificate(search: Search, policy: Policy, best: int | None) -> Certificate:
    levels = search.levels(policy, best)
    shown = obstacles.closest(search, policy, levels) if best is None else best
    limits = tuple(_limit_tests(search, policy, name, shown, levels) for name in policy.limits)
    needs_advice = best is None and len(search.groups(policy)) > 0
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
        tradeoffs=obstacles.tradeoffs(search, policy) if len(search.groups(policy)) else (),
    )


def _limit_tests(
    search: Search, policy: Policy, name: str, candidate: int, levels: Levels
) -> LimitTests:
    of_rate, limit, level = limited(name), policy.limits[name], levels.of(name)[candidate]
    # With more rows, earlier steps would pass too, and hand on their levels.
    path = candidate // search.candidates.shape[1]
    hoped_for = max(level, policy.delta * search.candidates.path_shares[path] / 10)
    is_budget, one = name == BUDGET.name, np.array([candidate])
    groups = EVERYONE if is_budget else np.arange(len(search.names))
    by_person, found = None, list[tuple[Any, ...]]()
    for some in batches(groups, 1):
        tested, mistakes = search.all.counts(some, of_rate, one)[..., 0]
        plain, used = (
            p_values(mistakes, tested, limit),
            search.tested.p_values(some, of_rate, limit, one),
        )
        passes = (used[:, 0] <= level) & (plain <= policy.delta)
        shown = np.maximum(plain, used[:, 0]) if isinstance(search.tested, ClusterTally) else plain
        columns = some, passes, search.rows[some], tested, mistakes, shown
        found += zip(*(column.tolist() for column in columns), strict=True)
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

    return LimitTests(name, limit, float(level), tuple(test(*each) for each in found), by_person)
