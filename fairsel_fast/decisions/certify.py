"""The rule with the most coverage that meets a policy for every group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.table import Counts
from fairsel_fast.decisions.by_column import certify_by_column
from fairsel_fast.decisions.candidates import prefers_one_threshold
from fairsel_fast.decisions.evidence import certificate_of
from fairsel_fast.decisions.origin import frame_columns
from fairsel_fast.decisions.policy import BUDGET, Policy, check_task, probability, read_limits
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import read_sample
from fairsel_fast.decisions.scale import read_scored
from fairsel_fast.decisions.search import Search
from fairsel_fast.decisions.tally import CELLS_EACH
from fairsel_fast.inputs.columns import Column, common_device
from fairsel_fast.inputs.groups import GroupName, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.input_warnings import warn_of_order
from fairsel_fast.inputs.scores import GivenScores, ScoreArguments
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.ops.checks import MAX_COUNTED_ROWS, check_between, whole_number

MAX_GROUPS = 20_000
# A group is deferred wholesale from the first share, unless all rows together pass the second.
_NEARLY_ALL, _MOST = 0.95, 0.8
NO_WEIGHTS = (
    "a certificate counts rows, and does not hold with weights; "
    "certify on an unweighted sample of the rows met in use, "
    "or name counts of rows as such (--count, or counts=)"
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
    by: Column | None = None,
    clusters: Column | None = None,
    min_group_size: int = 0,
    positive_class: int = 1,
    label_cut: float | None = None,
    unknown_group: UnknownGroup = None,
    weights: None = None,
    counts: Column | None = None,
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
        separate: whether the cut-offs for flagging and for clearing are chosen apart, and may move
            past the model's own cut. By default they are, except that a single limit on the error
            keeps one threshold for both sides if any passes.
        by: a column, such as the groups or a language, whose values each get their own cut-offs.
            The rule then needs that column for new rows too.
        clusters: ids of rows that are not independent, such as a patient's. Then only the clusters
            need be, and the risks are by person: each cluster counts equally.
        min_group_size: groups with fewer rows are set aside, and listed as uncertified.
        weights: refused, since the test is not valid with them.

    The other arguments are those of :func:`coverage_areas`.
    """
    if weights is not None:
        raise ValueError(NO_WEIGHTS)
    policy = Policy(
        read_limits(max_risk, risk, None if review_budget == 0 else review_budget),
        probability("delta", delta),
        whole_number("min_group_size", min_group_size, 0, MAX_COUNTED_ROWS),
        may_defer=review_budget != 0,
    )
    given = GivenScores.of(scores)
    check_task(given.kind, policy.limits, separate)
    device = common_device(*given.columns, labels, groups, counts, clusters)
    is_apart = separate is not False and not prefers_one_threshold(policy.limits, separate)
    rows = read_scored(given, positive_class, device, as_one_score=is_apart)
    if by is not None:
        warn_of_order(scores=next(iter(given.columns)), by=by)
    sample = read_sample(
        rows,
        labels,
        groups,
        label_cut=label_cut,
        unknown_group=unknown_group,
        counts=counts,
        clusters=clusters,
        cells_each=CELLS_EACH,
    )
    check_between("the number of groups", len(sample.groups.names), 0, MAX_GROUPS)

    search = Search.of(sample, policy, separate)
    best = search.best(policy)
    decided = search.counts(best)
    if by is None:
        rule = ThresholdRule.on(
            rows.scale, *((None, None) if best is None else search.candidates[best])
        )
        certificate = certificate_of(search, policy, best)
    else:
        shared_coverage = 0.0 if best is None else 1 - float(decided.rate(BUDGET)[-1])
        sample = replace(sample, rows=rows.with_by(by)).without_empty_lines()
        rule, certificate = certify_by_column(sample, policy, separate)
        name = getattr(by, "name", None)
        rule = replace(rule, by_column=name if isinstance(name, str) and name else None)
        certificate = replace(certificate, shared_coverage=shared_coverage)
        decided = rule.count_on(sample)
    clustered = None if sample.clusters is None else int(sample.clusters.max()) + 1
    certificate = replace(
        certificate, clusters=clustered, deferred_groups=_deferred_groups(decided)
    )
    columns = frame_columns(scores)
    return replace(
        rule, counts=DecisionCounts.of(decided), certificate=certificate, columns=columns
    )


def _deferred_groups(counts: Counts) -> tuple[GroupName, ...]:
    """The groups that are deferred wholesale, by a rule that decides other rows."""
    *own, overall = counts.rate(BUDGET).tolist()
    least = _NEARLY_ALL if overall < _MOST else 1
    return tuple(x for x, y in zip(counts.groups, own, strict=True) if y >= least and overall < 1)
