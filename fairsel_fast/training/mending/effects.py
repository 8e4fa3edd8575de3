"""What a set of logits does to every group's rates, with nothing deferred and at one coverage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.build import count_at, count_with_others
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.rates import RATES, Rate
from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.areas import areas_of
from fairsel_fast.metrics.gap_variants import STEADY_COUNT
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.uncertainty.harms import Harm, disparities
from fairsel_fast.training.frontier import LEAST_COUNT, LEVEL, Goal, Interval
from fairsel_fast.training.mending.rows import Labelled

SELECTION = RATES["selection"]
AUDITED = [rate for rate in RATES.values() if rate.by_default]
WORTH_SAYING = 0.02  # A smaller rise in a rate is left to the table.
TOO_WIDE = "widens another gap too far"
BLOCKS, RESAMPLES = 500, 1000  # Independent rows are resampled in this many blocks.


class Rise(NamedTuple):
    group: GroupName
    rate: str
    coverage: float
    before: float
    after: float


@dataclass(frozen=True, repr=False)
class Effect:
    """What one remedy does to some rows.

    Each array is [coverages, rates, groups + 1]. Full coverage comes first, and all rows last.

    Attributes:
        rows: how many rows each value is a share of.
        in_gap: whether a value rests on enough rows to count in a gap.
        cost: the accuracy area that the remedy gives up.
        harms: the harmed group beside the other rows, at each coverage.
        improved, narrowed: how far the harmed group's rate fell at each coverage, and how far its
            difference from the other rows' did. Each has a paired 95% interval.
        objection: why the remedy may not be chosen, if it may not.
    """

    groups: list[GroupName]
    coverages: tuple[float, float]
    rates: list[Rate]
    values: Array
    rows: Array
    in_gap: Any
    accuracy_area: float
    cost: float = 0.0
    harms: list[Harm] = field(default_factory=list)
    improved: list[tuple[float, Interval]] = field(default_factory=list)
    narrowed: list[tuple[float, Interval]] = field(default_factory=list)
    objection: str | None = None

    def __repr__(self) -> str:
        gaps = {rate.name: round(self.gap(rate), 3) for rate in self.rates}
        return f"<Effect with the gaps {gaps} and a cost of {self.cost:.4f}>"

    @property
    def is_only_too_wide(self) -> bool:
        """Whether it would be allowed if the other gaps were free to grow."""
        return self.objection == TOO_WIDE

    @property
    def gaps(self) -> Array:
        """[coverages, rates]: the highest group's rate minus the lowest group's."""
        values = np.where(self.in_gap, self.values, np.nan)
        return np.asarray(np.nan_to_num(np.fmax.reduce(values, -1) - np.fmin.reduce(values, -1)))

    def gap(self, rate: Rate) -> float:
        """The larger of the rate's gaps at the two coverages."""
        return float(self.gaps[:, self.rates.index(rate)].max())

    def mean_gap(self, rate: Rate) -> float:
        """Remedies are judged by this, since some rates can be mended at only one coverage."""
        return float(self.gaps[:, self.rates.index(rate)].mean())

    def largest_other_gap(self, mended: Rate) -> tuple[float, str]:
        return max((self.gap(rate), rate.name) for rate in AUDITED if rate is not mended)

    def rises(self, before: Effect) -> list[Rise]:
        """The rates that got worse, the largest rise first. Each rests on enough rows to tell."""
        one_sided = np.array([[not rate.two_sided] for rate in self.rates])
        rose = (self.values - before.values >= WORTH_SAYING) & one_sided
        rose &= np.maximum(self.rows, before.rows) >= LEAST_COUNT
        rises = [
            Rise(
                self.groups[group],
                self.rates[rate].name,
                self.coverages[at],
                *(float(each.values[at, rate, group]) for each in (before, self)),
            )
            for at, rate, group in np.argwhere(rose[: len({*self.coverages}), :, :-1]).tolist()
        ]
        return sorted(rises, key=lambda rise: rise.before - rise.after)

    def records(self) -> Iterator[dict[str, Any]]:
        """One for each coverage and group."""
        for coverage, table in dict(zip(self.coverages, self.values, strict=True)).items():
            for group, values in zip(self.groups, table.T.tolist(), strict=False):
                named = {rate.name: x for rate, x in zip(self.rates, values, strict=True)}
                yield {"coverage": coverage, "group": group, **named}

    def to_dict(self) -> dict[str, Any]:
        parts = {
            "accuracy_area": self.accuracy_area,
            "cost": self.cost,
            "gaps": {rate.name: self.gap(rate) for rate in self.rates},
            "harms": [harm.to_dict() for harm in self.harms],
            "improved": [{"by": by, "interval": list(ends)} for by, ends in self.improved],
            "narrowed": [{"by": by, "interval": list(ends)} for by, ends in self.narrowed],
            "rates": list(self.records()),
            "objection": self.objection,
        }
        return {name: json_value(value) for name, value in parts.items()}


class Effects:
    """Measures remedies on one set of rows, against the model's own logits.

    `share` is the size of these rows beside the validation rows. The number of rows that a rate
    must rest on is scaled by it, so that the same groups count in the gaps of both.
    """

    def __init__(
        self, rows: Labelled, logits: Tensor, goal: Goal, harm: Harm | None, share: float = 1.0
    ) -> None:
        self._inputs, self._goal, self._harm = rows.inputs(logits), goal, harm
        self._logits, self._least, self._in_gap = logits, np.inf, np.array(False)
        self._rates = list(dict.fromkeys([*AUDITED, SELECTION, harm.rate if harm else SELECTION]))
        own = self._measured(logits)
        # A gap rests on 100 rows of each group if two groups have enough, and else on fewer.
        second_most = np.sort(np.pad(own.rows[..., :-1], ((0, 0), (0, 0), (2, 0))))[..., -2:-1]
        steady = (second_most / share / 2).clip(LEAST_COUNT, STEADY_COUNT)
        self._least = share * np.maximum(steady, goal.min_count)
        self._in_gap = own.rows >= self._least
        if harm is not None and harm.group in own.groups:
            self._in_gap[:, self._rates.index(harm.rate), own.groups.index(harm.group)] = True
        self.own = self._measured(logits)

    def of(self, logits: Tensor) -> Effect:
        effect = self._measured(logits)
        return replace(effect, cost=self.own.accuracy_area - effect.accuracy_area)

    def with_intervals(self, logits: Tensor) -> Effect:
        effect, harm = self.of(logits), self._harm
        if harm is None or harm.group not in effect.groups:
            return effect
        group = effect.groups.index(harm.group)
        compared = disparities(self._with(logits), self._goal.coverage, LEVEL, [harm.figure])
        harms = [compared.at(at, group) for at in range(len(compared.rates))]
        before, after = (self._resampled(x, harm.rate, group) for x in (self._logits, logits))
        # A rate of deferrals has no value at full coverage, and ties may leave nothing deferred.
        steps = [int(each.coverage < 1) for each in harms]
        own, others = np.sign(harm.difference) * (before - after)[:, steps]
        improved, narrowed = (
            [(float(x[0]), _interval(x[1:])) for x in y] for y in (own, own - others)
        )
        return replace(effect, harms=harms, improved=improved, narrowed=narrowed)

    def _with(self, logits: Tensor, **changes: Any) -> Inputs:
        ranking = replace(self._inputs.ranking, values=logits)
        return replace(self._inputs, ranking=ranking, **changes)

    def _measured(self, logits: Tensor) -> Effect:
        inputs = self._with(logits, clusters=None)
        decided, full = count_at(inputs, self._goal.coverage)
        values = np.array([[counts.rate(x) for x in self._rates] for counts in (full, decided)])
        rows = np.array([[counts.rows_in(x) for x in self._rates] for counts in (full, decided)])
        in_gap = self._in_gap | (rows >= self._least)
        in_gap[..., -1] = False
        area = areas_of(inputs, 1, 0, LEVEL, 0, 0).accuracy_area
        coverages = 1.0, self._goal.coverage
        return Effect(full.groups, coverages, self._rates, values, rows, in_gap, area)

    def _resampled(self, logits: Tensor, rate: Rate, group: int) -> Array:
        """[2, coverages, 1 + resamples]: the group's rate and the other rows', observed first.

        Every set of logits meets the same resamples, so differences between them are paired.
        """
        clusters = self._inputs.clusters
        clusters = torch.arange(len(logits)) % BLOCKS if clusters is None else clusters
        inputs = self._with(logits, clusters=(clusters % BLOCKS).int())
        sides: Sequence[Any] = count_with_others(inputs, self._goal.coverage, 1)
        tables = np.array([[x.by_cluster[:, group] for x in side[::-1]] for side in sides])
        blocks = tables.shape[2]
        draws = np.random.RandomState(0).multinomial(blocks, [1 / blocks] * blocks, RESAMPLES)
        events, rest = rate.split(np.vstack([np.ones(blocks), draws]) @ tables)
        return ratio(events, events + rest)


def _interval(draws: Array) -> Interval:
    """It is undefined if many resamples have no row to measure."""
    if np.isnan(draws).mean() > (1 - LEVEL) / 2:
        return np.nan, np.nan
    low, high = np.nanquantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)
