"""What one batch of rows shows about each limit and group, as the outcome of bets against it.

A row gains if it is one of the rate's events, and loses if it is among the rate's other rows. While
the limit holds, no bet can expect to grow, so its wealth is an e-value, and the e-values of
separate batches multiply (Waudby-Smith and Ramdas, 2024). A labelled row's stake is inversely
proportional to its chance of a label. With equal chances, the wealth is a likelihood ratio.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.build import kinds_if_accepted
from fairsel_fast.counts.rates import DEFERRED_NEGATIVE, OUTCOMES, Rate
from fairsel_fast.counts.table import Array
from fairsel_fast.decisions.policy import BUDGET, limited
from fairsel_fast.decisions.sample import ALL_ROWS, Sample
from fairsel_fast.decisions.watching.labelling import OUTCOMES_OF, Labelling, Mask, decisions_in
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.decisions import DEFERRED
from fairsel_fast.ops.sums import sums_by

# Each bet is the best one if the odds of an event are so many times those at the limit.
ODDS = np.array([1.05, 1.25, 1.6, 2.25, 4.0])
MOST_CHANCES, STEPS_TO_HALVE = 256, 8
_DECISION_OF = np.array([next(at for at, x in enumerate(OUTCOMES_OF) if y in x) for y in OUTCOMES])

# For each group, the lowest chance of a label under each decision, in the last batch that had one.
LowestChances = dict[str, list[float]]


class Evidence(NamedTuple):
    """One group's rows under one limit. The numbers of two batches add."""

    tested: float  # The rows that the rate was measured on,
    mistakes: float  # and the events among them.
    rows: float  # The same two, estimated for all the rows, labelled or not.
    events: float
    stakes: float  # The sum of the rows' stakes, which is `tested` if all have the same chance.
    log_wealth: Array  # For each bet.
    is_unweighted: bool = False  # Whether every row that could have been among them had one chance.

    @property
    def log_e_value(self) -> float:
        return float(np.logaddexp.reduce(self.log_wealth)) - math.log(len(ODDS))

    @property
    def rate(self) -> float | None:
        return self.events / self.rows if self.rows else None


NO_EVIDENCE = Evidence(0, 0, 0, 0, 0, np.zeros(len(ODDS)))


def evidence_of(
    sample: Sample,
    decisions: Tensor,
    labelling: Labelling | None,
    limits: Mapping[str, float],
    lowest: LowestChances,
) -> Iterator[tuple[str, GroupName, Evidence]]:
    """For each limit and group. It updates `lowest`, so that stakes stay alike between batches."""
    labelling = labelling or Labelling(np.ones(len(sample), bool), np.ones(len(sample)))
    present = labelling.presence
    with_labels = _table(sample, decisions, labelling.chance, labelling.used)
    without = _table(sample, decisions, np.ones(len(sample)) if present is None else present, None)
    names = [*sample.groups.names, ALL_ROWS]
    known = sample.groups.known(without[1][:-1].sum((1, 2, 3)).astype(np.int64)).tolist()
    for needs_labels, (chances, table) in ((True, with_labels), (False, without)):
        for group in [*known, len(names) - 1]:
            key = f"{needs_labels:d}{group == len(names) - 1:d}{names[group]}"
            seen = [table[group][..., at == _DECISION_OF].any((1, 2)) for at in range(3)]
            earlier = lowest.get(key, [1.0] * 3)
            lowest[key] = [
                float(chances[x].min()) if x.any() else y
                for x, y in zip(seen, earlier, strict=True)
            ]
            for name, limit in limits.items():
                rate, is_everyone = limited(name), group == len(names) - 1
                if rate.needs_labels != needs_labels or is_everyone != (name == BUDGET.name):
                    continue
                stakes = np.minimum(min(lowest[key][at] for at in decisions_in(rate)) / chances, 1)
                is_usable = labelling.why_not(rate) is None and (
                    sample.has_labels or not needs_labels
                )
                counts = table[group, :, 1] * is_usable
                possible = np.any([seen[at] for at in decisions_in(rate)], 0)
                evidence = _bet(counts, chances, stakes, rate, limit)
                yield name, names[group], evidence._replace(is_unweighted=possible.sum() <= 1)


def _bet(counts: Array, chances: Array, stakes: Array, rate: Rate, limit: float) -> Evidence:
    """`counts` is [chances, outcomes]."""
    events, rest = rate.split(counts)
    higher = ODDS * limit / (ODDS * limit + 1 - limit)
    sizes = np.outer((higher - limit) / (limit * (1 - limit)), stakes)
    log_wealth = np.log1p(sizes * (1 - limit)) @ events + np.log1p(-sizes * limit) @ rest
    tested = events + rest
    totals = tested.sum(), events.sum(), tested @ (1 / chances), events @ (1 / chances)
    return Evidence(*map(float, totals), float(tested @ stakes), log_wealth)  # type: ignore[call-arg, arg-type]


def _table(
    sample: Sample, decisions: Tensor, chance: Array, used: Mask | None
) -> tuple[Array, Array]:
    """The distinct chances, and the rows by [groups + 1, chance, whether used, outcome]."""
    is_used = np.ones(len(chance), bool) if used is None else used
    chances = chance[:1] if chance.min() == chance.max() else np.unique(chance)
    if len(chances) > MOST_CHANCES:
        # Each chance is rounded down to a grid, and its row is left out as much more often.
        rounded = 2 ** (np.floor(np.log2(chance) * STEPS_TO_HALVE) / STEPS_TO_HALVE)
        is_used = is_used & (
            np.random.default_rng(len(chance)).random(len(chance)) < rounded / chance
        )
        chances, chance = np.unique(rounded), rounded
    places = 0 if len(chances) == 1 else chances.searchsorted(chance)
    outcomes = kinds_if_accepted(sample, sample.rows.predictions).long()
    outcomes = outcomes.where(decisions != DEFERRED, DEFERRED_NEGATIVE + sample.positive.long())
    cells = torch.from_numpy((2 * places + is_used) * len(OUTCOMES)).to(outcomes.device) + outcomes
    size = len(chances) * 2 * len(OUTCOMES)
    everyone = sums_by(cells, sample.counts, size)[None]
    table = torch.cat([sample.groups.count(cells, size, sample.counts), everyone])
    return chances, table.view(len(table), len(chances), 2, -1).double().cpu().numpy()


def labels_to_notice(limit: float, log_threshold: float) -> int:
    """About how many of a rate's rows it takes to notice that the rate has doubled."""
    doubled = min(2 * limit, (1 + limit) / 2)
    gain = doubled * math.log(doubled / limit) + (1 - doubled) * math.log(
        (1 - doubled) / (1 - limit)
    )
    return math.ceil((log_threshold + math.log(len(ODDS))) / gain)
