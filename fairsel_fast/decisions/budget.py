"""The rule that sends at most a given share of the rows to review."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.cutoffs import (
    SIDES,
    Window,
    cutoff,
    flaws,
    level_window,
    mirrored_cutoffs,
    whole,
)
from fairsel_fast.decisions.decided import Decided
from fairsel_fast.decisions.origin import frame_columns
from fairsel_fast.decisions.policy import check_task
from fairsel_fast.decisions.review import measure_review
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.decisions.sample import read_sample
from fairsel_fast.decisions.scale import Scale, given_for_rule, read_scored
from fairsel_fast.inputs.columns import Column, common_device, number
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import GivenScores, ScoreArguments
from fairsel_fast.metrics.decisions import DecisionCounts

Mask = NDArray[np.bool_]
Cutoffs = tuple[float | None, ...]


@keywords_of(ScoreArguments, without=["uncertainty", "loss"])
def budget_threshold(
    labels: Column | None = None,
    groups: AnyGroups | None = None,
    *,
    review_budget: float,
    separate: bool = False,
    flag_share: float | None = None,
    positive_class: int = 1,
    label_cut: float | None = None,
    unknown_group: UnknownGroup = None,
    weights: Column | None = None,
    counts: Column | None = None,
    **scores: Unpack[ScoreArguments],
) -> ThresholdRule:
    """The rule that defers the least sure rows, as many as `review_budget` allows.

    Tied rows are deferred together or not at all. The budget is a share of these rows, or of
    their weight; on new rows the share varies. Nothing is promised about the risk, so the
    labels may be left out.

    Args:
        separate: give flagging and clearing their own cut-offs, at the division of the budget
            that defers the most mistakes among these rows. That needs the labels.
        flag_share: divide it yourself: at most this share of the budget goes to rows that would
            be flagged, and the rest to those that would be cleared.

    The other arguments are those of :func:`coverage_areas`.
    """
    budget = number("review_budget", review_budget)
    if not 0 <= budget < 1:
        raise ArgumentError(
            "review_budget", f"must be at least 0 and below 1, such as 0.05 for 5%, not {budget}"
        )
    if flag_share is not None and not 0 <= (flag_share := number("flag_share", flag_share)) <= 1:
        raise ArgumentError("flag_share", f"must be from 0 to 1, not {flag_share}")
    given = given_for_rule(scores) if labels is None else GivenScores.of(scores)
    check_task(given.kind, (), separate or flag_share is not None)
    device = common_device(*given.columns, labels, groups, weights, counts)
    rows = read_scored(given, positive_class, device)
    sample = read_sample(
        rows,
        labels,
        groups,
        label_cut=label_cut,
        unknown_group=unknown_group,
        weights=weights,
        counts=counts,
        needs_labels=False,
    ).without_empty_lines()
    rows = sample.rows
    uses_labels = separate and flag_share is None
    if uses_labels and not sample.has_labels:
        raise ArgumentError("separate", "needs labels, to find the mistakes; or set the flag share")
    scale, values, flagged = rows.scale, rows.values.cpu().numpy(), rows.flagged.cpu().numpy()
    amounts = sample.weights if sample.counts is None else sample.counts
    sizes = None if amounts is None else amounts.cpu().numpy()
    total = len(values) if sizes is None else float(sizes.sum())
    if not total:
        raise ValueError("a review budget needs rows to be a share of, and there are none")
    # In decimals, as it was typed: 0.29 of 100 rows is 29, not 28.999….
    allowed = Fraction(repr(budget)) * Fraction(total)

    if separate or flag_share is not None:
        wrong = sample.wrong.cpu().numpy()
        clear, flag = (_Side(scale, side, values, flagged == side, wrong, sizes) for side in SIDES)
        cutoffs = _separate_cutoffs(clear, flag, allowed, flag_share, rows.dtype)
    else:
        cutoffs = _shared_cutoffs(scale, values, flagged, sizes, allowed, rows.dtype)
    if rows.are_whole():
        cutoffs = tuple(
            value if value is None or value == scale.cut else whole(value, scale.sign(side))
            for side, value in zip(SIDES, cutoffs, strict=True)
        )
    rule = ThresholdRule.on(scale, *cutoffs)
    counted = sample.count(rule.accept_on(rows))
    decided = DecisionCounts.of(counted.decided)
    review = measure_review(counted if sample.has_labels else None, budget, uses_labels)
    rule = replace(rule, review=review, columns=frame_columns(scores))
    return (
        replace(rule, counts=decided)
        if sample.has_labels
        else replace(rule, unlabelled=Decided.of(decided))
    )


def _shared_cutoffs(
    scale: Scale,
    values: Array,
    flagged: Mask,
    sizes: Array | None,
    allowed: Fraction,
    dtype: torch.dtype,
) -> Cutoffs:
    levels = scale.level(values)
    if sizes is None:
        kept = float(np.partition(levels, math.floor(allowed))[math.floor(allowed)])
    else:
        order = levels.argsort()
        first = sizes[order].cumsum().searchsorted(float(allowed), "right")
        kept = float(levels[order[min(first, len(order) - 1)]])
    deferred = levels < kept
    if not deferred.any():
        return (scale.open_cutoff(kept),) * 2
    last = float(levels[deferred].max())
    limit = _not_far(last, kept)
    gaps = [_gap(scale, side, values, flagged == side, deferred) for side in SIDES]

    def windows(slack: float) -> list[Window]:
        ends = (last - slack * abs(last), limit + slack * abs(limit)) if slack else (last, limit)
        return [level_window(scale, side, *ends).within(gaps[side]) for side in SIDES]

    def count_flaws(pair: tuple[float, ...]) -> int:
        return sum(flaws(pair[side], scale.sign(side), dtype) for side in SIDES)

    clear, flag = windows(0)
    mirrored = mirrored_cutoffs(scale, clear, flag, dtype)
    if not scale.cut:
        return mirrored
    # 0.1 and 0.9 differ in confidence by rounding alone. Where the budget parts such rows, no
    # mirrored pair lies safely between them, so each side is rounded by itself.
    return min(mirrored, tuple(cutoff(window, dtype) for window in windows(1e-3)), key=count_flaws)


def _gap(scale: Scale, flagged: bool, values: Array, on_side: Mask, deferred: Mask) -> Window:
    """From one side's last deferred value to its first accepted one."""
    sign = scale.sign(flagged)
    start = -math.inf if scale.cut is None else sign * scale.cut
    outward = sign * values
    last = outward[on_side & deferred].max(initial=start)
    first = np.where(on_side & ~deferred, outward, math.inf).min()
    return Window(sign, sign * float(last), sign * float(first))


def _not_far(last: float, kept: float) -> float:
    """The end of the room for a cut-off, since the next row may be huge or infinite."""
    return kept if last == -math.inf else min(kept, last + max(abs(last), 1))


class _Side:
    """The distinct values of one side, least sure first, and what deferring the first k costs."""

    def __init__(
        self,
        scale: Scale,
        flagged: bool,
        values: Array,
        on_side: Mask,
        wrong: Mask,
        sizes: Array | None,
    ) -> None:
        self._scale, self._sign = scale, scale.sign(flagged)
        self._values, index = np.unique(self._sign * values[on_side], return_inverse=True)
        size = np.ones(len(index)) if sizes is None else sizes[on_side]
        self.spent, self.caught = (
            np.append(0, np.bincount(index, each).cumsum())
            for each in (size, size * wrong[on_side])
        )

    def most_within(self, allowed: Array | float) -> NDArray[np.intp]:
        return np.asarray(self.spent.searchsorted(allowed, "right") - 1)

    def cutoff_after(self, count: int, dtype: torch.dtype) -> float | None:
        if count == 0:
            return self._scale.open_cutoff(self._values.min(initial=0))
        if count == len(self._values):
            return None
        last, kept = self._values[count - 1 : count + 1].tolist()
        sign = self._sign
        return cutoff(Window(sign, sign * last, sign * _not_far(last, kept)), dtype)


def _separate_cutoffs(
    clear: _Side, flag: _Side, allowed: Fraction, flag_share: float | None, dtype: torch.dtype
) -> Cutoffs:
    if flag_share is None:
        flags = np.arange(int(flag.most_within(float(allowed))) + 1)
    else:
        flags = flag.most_within(float(allowed * Fraction(repr(flag_share)))).reshape(1)
    clears = clear.most_within(float(allowed) - flag.spent[flags])
    caught = flag.caught[flags] + clear.caught[clears]
    equals = np.flatnonzero(caught == caught.max())
    best = equals[len(equals) // 2]  # The labels have no preference among these.
    return clear.cutoff_after(int(clears[best]), dtype), flag.cutoff_after(int(flags[best]), dtype)
