"""The rule with the most coverage whose risk is within a limit for every group."""

from dataclasses import replace
from typing import Literal, Unpack

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.decisions.candidates import separate_candidates, shared_candidates
from fairsel_fast.decisions.certificate import Certificate, GroupTest
from fairsel_fast.decisions.risks import p_values, risk_named, rows_to_pass
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import read_sample
from fairsel_fast.decisions.scale import read_scored
from fairsel_fast.decisions.tally import CELLS_EACH, Tally
from fairsel_fast.inputs.columns import Column, common_device, number
from fairsel_fast.inputs.groups import GroupName, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import GivenScores, ScoreArguments
from fairsel_fast.ops.checks import MAX_ROWS, check_between, whole_number

MAX_GROUPS = 20_000
NO_WEIGHTS = (
    "a certificate counts rows, and does not hold with weights; "
    "certify on an unweighted sample of the rows met in use"
)
_GROUPS_AT_ONCE = 128


def certify_threshold(
    labels: Column,
    groups: AnyGroups,
    *,
    max_risk: float,
    delta: float = 0.05,
    risk: Literal["error", "fdr", "fnr", "fpr"] = "error",
    separate: bool = False,
    min_group_size: int = 0,
    positive_class: int = 1,
    label_cut: float | None = None,
    unknown_group: UnknownGroup = None,
    weights: None = None,
    **scores: Unpack[ScoreArguments],
) -> ThresholdRule:
    """The rule with the most coverage at which every group's risk is at most `max_risk`.

    The chance of returning a rule that breaks the limit for some group is at most `delta`, if the
    rows are independent, like those met in use, and unused in fitting the model. When nothing
    passes, the rule defers every row, its `threshold` is None, and its `certificate` says why.

    Args:
        risk: among a group's accepted rows, the error rate, 1 - precision (``"fdr"``), or the
            false negative or false positive rate.
        separate: choose the cut-offs for flagging and for clearing apart. More candidates are
            tested, so each needs stronger evidence.
        min_group_size: groups with fewer rows are set aside, and listed as uncertified.
        weights: refused, since the test is not valid with them.

    The other arguments are those of :func:`coverage_areas`.
    """
    if weights is not None:
        raise ValueError(NO_WEIGHTS)
    max_risk, delta = _probability("max_risk", max_risk), _probability("delta", delta)
    min_group_size = whole_number("min_group_size", min_group_size, 0, MAX_ROWS)
    chosen_risk = risk_named(risk)
    given = GivenScores.of(scores)
    device = common_device(*given.columns, labels, groups)
    rows = read_scored(given, positive_class, device)
    sample = read_sample(rows, labels, groups, None, label_cut, unknown_group, CELLS_EACH)
    check_between("the number of groups", len(sample.groups.names), 0, MAX_GROUPS)

    candidates = separate_candidates(rows, risk == "fdr") if separate else shared_candidates(rows)
    tally = Tally(sample, candidates, chosen_risk)
    level = delta / len(candidates)
    large_enough = np.flatnonzero(tally.group_rows >= min_group_size)
    best, passes = _choose(tally, large_enough, max_risk, level)

    tested, mistakes = (counts[:, 0] for counts in tally.counts(slice(None), [best]))
    counts = np.stack([tally.group_rows, tested, mistakes], 1).tolist()
    chances = p_values(mistakes, tested, max_risk).tolist()
    tests = tuple(
        _group_test(name, own, p_value, min_group_size, max_risk, level)
        for name, own, p_value in zip(tally.names, counts, chances, strict=True)
    )
    coverage = float(tally.accepted[best]) / max(len(rows.values), 1)
    certificate = Certificate(
        passes, risk, max_risk, delta, len(candidates), min_group_size, coverage, tests
    )
    rule = ThresholdRule.on(rows.scale, *(candidates[best] if passes else (None, None)))
    return replace(rule, counts=tally.decisions(best if passes else None), certificate=certificate)


def _choose(
    tally: Tally, groups: NDArray[np.intp], max_risk: float, level: float
) -> tuple[int, bool]:
    """The passing candidate with the most coverage, or else the one that came closest."""
    failing, unseen, hopeless, excess, shortage = np.zeros((5, len(tally.accepted)))
    for start in range(0, len(groups), _GROUPS_AT_ONCE):
        tested, mistakes = tally.counts(groups[start : start + _GROUPS_AT_ONCE])
        fails = ~(p_values(mistakes, tested, max_risk) <= level)
        rate = mistakes / np.maximum(tested, 1)
        curable = fails & (tested > 0) & (rate < max_risk)
        # The log of a p-value grows about as this does, so it ranks the rows still needed.
        evidence = tested * (rel_entr(rate, max_risk) + rel_entr(1 - rate, 1 - max_risk))
        failing += fails.sum(0)
        unseen += (tested == 0).sum(0)
        hopeless += (fails & ~curable).sum(0)
        excess += np.maximum(rate - max_risk, 0).sum(0)
        shortage += (curable / np.maximum(evidence, 1e-300)).sum(0)
    order = np.lexsort((-tally.accepted, shortage, excess, unseen, hopeless, failing))
    return int(order[0]), len(groups) > 0 and not failing[order[0]]


def _group_test(
    name: GroupName,
    counts: list[int],
    p_value: float,
    min_group_size: int,
    max_risk: float,
    level: float,
) -> GroupTest:
    rows, tested, mistakes = counts
    if rows < min_group_size:
        return GroupTest(name, "set aside", rows, tested, mistakes, p_value, None)
    if p_value <= level:
        return GroupTest(name, "passes", rows, tested, mistakes, p_value, None)
    needed = rows_to_pass(mistakes / tested, max_risk, level) if tested else None
    rows_needed = None if needed is None else max(-(-needed * rows // tested), rows + 1)
    return GroupTest(name, "blocks", rows, tested, mistakes, p_value, rows_needed)


def _probability(argument: str, value: object) -> float:
    if not 0 < (found := number(argument, value)) < 1:
        raise ArgumentError(argument, f"must lie between 0 and 1, such as 0.05 for 5%, not {value}")
    return found
