"""Choosing which of a rule's rows to label, with a known chance for each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.rates import DEFERRED_NEGATIVE, ERROR
from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.fitted_rows import row_keys
from fairsel_fast.decisions.policy import limited
from fairsel_fast.decisions.sample import Sample
from fairsel_fast.decisions.watching.bets import labels_to_notice
from fairsel_fast.inputs.groups import GroupName, Groups
from fairsel_fast.inputs.identities import rows_of_each
from fairsel_fast.metrics.decisions import DEFERRED, DecisionCounts

DAYS_TO_NOTICE, GOOD_DAYS = 7, 100


class GroupPlan(NamedTuple):
    """One group's accepted rows, and their labels."""

    group: GroupName
    rows: int
    chance: float
    marked: int
    needed: int | None  # A day, to notice a doubled rate within a week. None if it is not known.


@dataclass(frozen=True, repr=False)
class SpotCheck:
    """Which rows to label, and each row's chance of that. Keep both with the rows."""

    to_label: Tensor
    label_chance: Tensor
    groups: list[GroupPlan]

    def __repr__(self) -> str:
        return f"<SpotCheck of {int(self.to_label.sum()):,} of {len(self.to_label):,} rows>"


def draw_spot_check(
    sample: Sample,
    decisions: Tensor,
    share: float,
    min_labels: int,
    limits: Mapping[str, float],
    before: DecisionCounts | None,
) -> SpotCheck:
    """`before` holds the labelled rows that the rule was chosen on, for their base rates."""
    accepted, groups = (decisions != DEFERRED).cpu(), sample.groups
    sizes = groups.count(accepted.long().to(decisions.device), 2).cpu().numpy()
    by_group = (min_labels / sizes[:, 1].clip(1)).clip(share, 1)
    known = groups.known(sizes.sum(1)).tolist()
    if isinstance(groups, Groups):
        by_group[np.setdiff1d(np.arange(len(by_group)), known)] = share
        chance = torch.from_numpy(by_group)[groups.indices().cpu()]
    else:
        chance = torch.full((len(sample),), share, dtype=torch.float64)
        for own, rows in zip(by_group, rows_of_each(groups.bits.cpu(), len(by_group)), strict=True):
            chance[rows] = chance[rows].clamp(min=own)
    chance = chance.masked_fill(~accepted, 1)
    # The same rows get the same marks again, and other rows get others.
    random = np.random.default_rng(int(row_keys([sample.rows.values.cpu().numpy()]).sum()))
    marks = torch.from_numpy(random.random(len(chance))) < chance
    marked = groups.count((marks & accepted).long().to(decisions.device), 2)[:, 1].tolist()
    plans = [
        GroupPlan(
            groups.names[at],
            int(sizes[at, 1]),
            float(by_group[at]),
            marked[at],
            _needed(groups.names[at], limits, before, len(known)),
        )
        for at in known
    ]
    return SpotCheck(marks.to(decisions.device), chance.to(decisions.device), plans)


def _needed(
    group: GroupName, limits: Mapping[str, float], before: DecisionCounts | None, groups: int
) -> int | None:
    needs = {name: limit for name, limit in limits.items() if limited(name).needs_labels}
    # After a long good past, a breach that starts on any one day has had little staked on it.
    log_threshold = math.log(groups * len(limits) / 0.05 * GOOD_DAYS**2) if limits else 0
    outcomes = _by_outcome(group, before)
    labels = []
    for name, limit in needs.items():
        if outcomes is None and limited(name) is not ERROR:
            return None
        share = 1.0 if outcomes is None else sum(limited(name).split(outcomes))
        if not share:
            return None
        labels.append(labels_to_notice(limit, log_threshold) / share / DAYS_TO_NOTICE)
    return math.ceil(max(labels)) if labels else None


def _by_outcome(group: GroupName, before: DecisionCounts | None) -> Array | None:
    """The share of the group's accepted rows with each outcome, or else that of all rows."""
    if before is None:
        return None
    names = list(map(str, before.groups))
    table = before.group_counts[names.index(str(group))] if str(group) in names else before.counts
    (false_flags, rightly_cleared, _), (right_flags, missed, _) = table.tolist()
    outcomes = np.array([missed, rightly_cleared, false_flags, right_flags, 0, 0, 0], float)
    return np.asarray(outcomes / max(outcomes[:DEFERRED_NEGATIVE].sum(), 1))
