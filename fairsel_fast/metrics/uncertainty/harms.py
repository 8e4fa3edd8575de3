"""Who is harmed: each group's rates against those of the other rows.

The intervals hold together. They need only counts at two thresholds, so nothing is resampled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.bounds import differences
from fairsel_fast.counts.build import cluster_buckets, count_with_others
from fairsel_fast.counts.inputs import Inputs, checked_level
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.rates import (
    DEFERRAL,
    ERROR,
    FDR,
    OUTCOMES,
    POSITIVE,
    RATES,
    Rate,
    rates_named,
)
from fairsel_fast.counts.table import Array, Counts, ratio
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.result import Result, json_value
from fairsel_fast.metrics.uncertainty.means import LossSums, ScaledLosses, leads


class RateAt(NamedTuple):
    """A rate's name, and where it is measured."""

    figure: str
    coverage: float
    positive_class: int | None  # None for a rate that is the same for every class.


@dataclass(frozen=True, eq=False)
class Harm(Result):
    """One rate of one group, beside that of the other rows. `figure` is the rate's name."""

    group: GroupName
    figure: str
    coverage: float
    value: float
    others: float
    interval: tuple[float, float]  # Of the difference.
    count: int  # The rate is `count` over `rows`, unless the rows have weights or losses.
    rows: int
    others_count: int
    others_rows: int
    positive_class: int | None

    _derived = ("difference",)

    @property
    def difference(self) -> float:
        return self.value - self.others

    @property
    def rate(self) -> Rate:
        return RATES[self.figure]

    @property
    def least(self) -> float:
        """How large the harm is at least, beyond chance. A two-sided rate may also be too low."""
        low, high = self.interval
        return max(low, -high) if self.rate.two_sided else low

    @property
    def order(self) -> tuple[bool, float]:
        """Harms are ordered by what is shown beyond chance, or small groups would lead by noise.

        Wrong decisions come before deferrals, since a deferred row can still be decided rightly.
        """
        return self.rate.counts_deferrals, -self.least


@dataclass(frozen=True, eq=False, repr=False)
class Disparities(Result):
    """Every comparison, harm or not. The tensors are [rates, groups], on the CPU, as in Harm."""

    groups: list[GroupName]
    rates: list[RateAt]
    level: float  # The chance that all the intervals hold at once.
    value: Tensor
    others: Tensor
    low: Tensor
    high: Tensor
    count: Tensor
    rows: Tensor
    others_count: Tensor
    others_rows: Tensor
    testable: Tensor  # False where not even the worst outcome could have been named.
    # By class, [own and others, groups]: the share of the rows that are of that class.
    base_rates: dict[int, Array] = field(default_factory=dict)
    # Under a rule, the rates with nothing deferred are there to compare with, and are no harms.
    is_of_rule: bool = False

    @property
    def names(self) -> list[str]:
        """The names of the rates that were compared."""
        return [name for name in RATES if any(rate.figure == name for rate in self.rates)]

    @property
    def least(self) -> Tensor:
        """As `Harm.least`."""
        two_sided = torch.tensor([[RATES[rate.figure].two_sided] for rate in self.rates])
        return self.low.maximum(-self.high).where(two_sided, self.low)

    def __repr__(self) -> str:
        return f"<Disparities of {len(self.rates)} rates in {len(self.groups):,} groups>"

    def at(self, rate: int, group: int) -> Harm:
        figure, coverage, positive_class = self.rates[rate]
        shares = self.value, self.others, self.low, self.high
        value, others, low, high = (float(each[rate, group]) for each in shares)
        counts = self.count, self.rows, self.others_count, self.others_rows
        count, rows, others_count, others_rows = (int(each[rate, group]) for each in counts)
        compared = self.groups[group], figure, coverage, value, others, (low, high)
        return Harm(*compared, count, rows, others_count, others_rows, positive_class)

    def harms(self, above: float = 0.0) -> list[Harm]:
        """The differences that exceed `above` beyond chance, the largest first."""
        harms = [self.at(*at) for at in (self.testable & (self.least > above)).nonzero().tolist()]
        if self.is_of_rule:
            reached = min(rate.coverage for rate in self.rates)
            harms = [harm for harm in harms if harm.coverage == reached]
        return sorted(harms, key=lambda harm: -abs(harm.difference))

    def distinct_harms(self) -> list[Harm]:
        """Each group, rate and class once, at the coverage where its difference is larger."""
        first: dict[object, Harm] = {}
        for harm in self.harms():
            first.setdefault((harm.group, harm.figure, harm.positive_class), harm)
        return sorted(first.values(), key=lambda harm: harm.order)

    def to_dict(self) -> dict[str, Any]:
        parts = super().to_dict() | {"rates": json_value([rate._asdict() for rate in self.rates])}
        del parts["base_rates"], parts["is_of_rule"]
        return parts

    def _columns(self) -> Iterator[tuple[str, Any]]:
        yield "level", self.level
        tables = {
            "value": self.value,
            "others": self.others,
            "difference": self.value - self.others,
        }
        yield from ((name, table.T.flatten()) for name, table in tables.items())
        yield "difference", (self.low.T.flatten(), self.high.T.flatten())
        for name in "count", "rows", "others_count", "others_rows", "testable":
            yield name, getattr(self, name).T.flatten()


def disparities(
    inputs: Inputs, coverage: float, level: float, names: Sequence[str] | None
) -> Disparities:
    """Compares the rates with these names, or with None the usual ones."""
    rates, level = (
        rates_named(names, inputs.ranking.kind.has_classes, "rates"),
        checked_level(level),
    )
    places, compared = list[RateAt](), list[tuple[Rate, Counts, Counts]]()
    base_rates: dict[int, Array] = {}
    for positive_class in inputs.tested_classes:
        own, others = count_with_others(inputs, coverage, positive_class)
        if not base_rates:
            defers = bool(own.decided.rate(DEFERRAL)[-1] > 0)
            reached = float(own.decided.rate(DEFERRAL.complement())[-1]) if defers else 1.0
            by_label = inputs.ranking.kind.has_classes and own.full.groups_divide_labels
        asked = [rate for rate in rates if rate.needs_classes or not base_rates]
        labelled = np.stack([side.full.by_label()[:, :-1] for side in (own, others)], 1)
        base_rates[positive_class] = ratio(labelled[1], labelled.sum(0))
        unweighted = None
        if inputs.rule is not None and inputs.rule.has_unlabelled_rows:
            unweighted = count_with_others(replace(inputs, weights=None), coverage, positive_class)
        steps = [(1.0, own.full, others.full, False), (reached, own.decided, others.decided, True)]
        for at_coverage, ours, theirs, is_decided in steps:
            theirs = of_own_label(ours, theirs) if by_label else theirs
            for rate in asked:
                if is_decided if rate.counts_deferrals else defers or not is_decided:
                    of_class = positive_class if rate.needs_classes else None
                    places.append(RateAt(rate.name, at_coverage, of_class))
                    sides = [ours, theirs]
                    if unweighted is not None and not rate.needs_labels:
                        sides = [x[not is_decided].of_groups(ours.groups) for x in unweighted]
                    compared.append((rate, sides[0], sides[1]))

    # Each is [own and others, rates, groups].
    events, rows, values = (
        np.array(
            [[measure(rate, side)[:-1] for side in sides] for rate, *sides in compared]
        ).swapaxes(0, 1)
        for measure in (
            lambda rate, side: rate.split(side.rows)[0],
            lambda rate, side: side.rows_in(rate),
            lambda rate, side: side.rate(rate),
        )
    )
    can_differ = np.array([[can_differ_in(rate, defers, by_label)] for rate, *_ in compared])
    is_compared = can_differ & (rows > 0).all(0)
    tail = (1 - level) / 2 / max(is_compared.sum(), 1)
    low, high, could_be_higher, could_be_lower = differences(compared, tail)
    if inputs.ranked_losses is not None:
        at = [at for at, (rate, *_) in enumerate(compared) if rate is ERROR]
        ends = inputs.ranked.ends_reaching([coverage, 1])
        means = _mean_losses(inputs.ranked, inputs.ranked_losses, ends, tail)
        for table, by_step in zip((*values, low, high, could_be_higher), means, strict=True):
            table[at] = by_step[::-1][: len(at)]  # Full coverage comes first.
    two_sided = np.array([[rate.two_sided] for rate, *_ in compared])
    could_be_shown = could_be_higher | (low > 0) | (two_sided & (could_be_lower | (high < 0)))
    value, of_others = torch.from_numpy(np.where(rows > 0, values, np.nan))
    count, others_count = torch.from_numpy(events).long()
    own_rows, others_rows = torch.from_numpy(rows).long()
    return Disparities(
        groups=inputs.ranked.names,
        rates=places,
        level=level,
        value=value,
        others=of_others,
        low=torch.from_numpy(np.where(is_compared, low, np.nan)),
        high=torch.from_numpy(np.where(is_compared, high, np.nan)),
        count=count,
        rows=own_rows,
        others_count=others_count,
        others_rows=others_rows,
        testable=torch.from_numpy(is_compared & could_be_shown),
        base_rates=base_rates,
        is_of_rule=inputs.rule is not None,
    )


def can_differ_in(rate: Rate, defers: bool, by_label: bool) -> bool:
    """Whether the model has any say in this rate. `by_label` is for groups of one label each."""
    return (defers or not rate.counts_deferrals) and not (by_label and rate.is_among_one_decision)


def of_own_label(own: Counts, others: Counts) -> Counts:
    """Only the other rows with the group's one label, since any model treats the labels unalike."""
    alike = np.isin(OUTCOMES, list(POSITIVE.outcomes)) == (own.by_label()[1] > 0)[:, None]
    tables = {name: x * alike for name, x in vars(others).items() if isinstance(x, np.ndarray)}
    return replace(others, **tables)


def _mean_losses(ranked: Ranked, losses: Tensor, ends: Tensor, tail: float) -> list[Any]:
    """[steps, groups]: each side's mean, and what `differences` gives for shares."""

    def sides(scaled: ScaledLosses) -> list[LossSums]:
        return [side.accepted() for side in LossSums.with_others(ranked, scaled, ends)]

    plain, *capped = leads(ranked, losses, sides)
    low = np.fmax.reduce([lead.low(tail) for lead in (plain, *capped)])
    own, others = plain.first.value, plain.second.value
    could_be_higher = float(losses.max()) - own + low > 0
    return [own, others, low, plain.high(tail), could_be_higher]


def seldom_flagged(ranked: Ranked, min_count: int, alpha: float) -> list[GroupName]:
    """The groups with too few flags for a precision, though their size does not explain that.

    A model could pass a gate on precision by never flagging a group. A small one has few by chance.
    """
    from scipy.special import betainc

    everyone = ranked.ends_reaching([1])
    own, others = (table[0].cpu() for table in ranked.tally_with_others(everyone, power=0))
    flags, other_flags = (torch.add(*FDR.split(table)).numpy() for table in (own, others))
    rows, rate = own.sum(1).numpy(), ratio(other_flags, others.sum(1).numpy())
    rows_each = np.ones_like(rows)
    if ranked.clusters is not None:  # At worst, the rows of a cluster are flagged together.
        sizes = ranked.tally(everyone, power=0, buckets=cluster_buckets(ranked, 1))[0, :, :-1].sum(
            2
        )
        rows_each = ratio(sizes.square().sum(0).cpu().numpy(), rows)
    units, most = rows / rows_each, (flags > 0) * (min_count - 1) / rows_each
    chance = betainc(np.where(units > most, units - most, np.nan), most + 1, 1 - rate)
    seldom = (flags < min_count) & (chance <= alpha / 2 / max(len(rows), 1))
    return [ranked.names[at] for at in np.flatnonzero(seldom).tolist()]
