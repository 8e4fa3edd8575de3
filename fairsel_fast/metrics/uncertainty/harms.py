"""Who is harmed: five figures of each group against the other rows.

The intervals hold together. They need only counts at two thresholds, so nothing is resampled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.arguments import Inputs
from fairsel_fast.metrics.curve_counts import cluster_buckets
from fairsel_fast.metrics.decisions import decision_counts, groups_divide_labels
from fairsel_fast.metrics.layout import Layout
from fairsel_fast.metrics.ranked import FALSE_NEGATIVE, KINDS, TRUE_POSITIVE, Ranked
from fairsel_fast.metrics.result import Result, json_value
from fairsel_fast.metrics.totals import Array, ratio
from fairsel_fast.metrics.uncertainty.means import Losses, LossSums
from fairsel_fast.metrics.uncertainty.shares import RISK_KINDS, Share, split

FIGURES = (*RISK_KINDS, "deferral")
_OF_A_CLASS = ("fdr", "fpr", "fnr")


def figures_that_apply(inputs: Inputs) -> list[str]:
    return [x for x in FIGURES if inputs.ranking.kind.has_classes or x not in _OF_A_CLASS]


class Rate(NamedTuple):
    figure: str
    coverage: float
    positive_class: int | None  # None for error and deferral.


@dataclass(frozen=True, eq=False)
class Harm(Result):
    """One figure of one group, beside that of the other rows. Higher is worse."""

    group: GroupName
    figure: str
    coverage: float
    value: float
    others: float
    interval: tuple[float, float]  # Of the difference.
    count: int  # The figure is this many of
    rows: int  # this many rows, unless they have weights or losses.
    others_count: int
    others_rows: int
    positive_class: int | None

    @property
    def difference(self) -> float:
        return self.value - self.others

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"difference": json_value(self.difference)}

    def _lay_out(self, layout: Layout) -> None:
        super()._lay_out(layout)
        layout.add_attributes("overall", "difference")


@dataclass(frozen=True, eq=False, repr=False)
class Disparities(Result):
    """Every comparison, harm or not. The tensors are [rates, groups], on the CPU, as in Harm."""

    groups: list[GroupName]
    rates: list[Rate]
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

    def __repr__(self) -> str:
        return f"<Disparities of {len(self.rates)} rates in {len(self.groups):,} groups>"

    def at(self, rate: int, group: int) -> Harm:
        figure, coverage, positive_class = self.rates[rate]
        shares = self.value, self.others, self.low, self.high
        value, others, low, high = (float(each[rate, group]) for each in shares)
        counts = self.count, self.rows, self.others_count, self.others_rows
        count, rows, others_count, others_rows = (int(each[rate, group]) for each in counts)
        found = self.groups[group], figure, coverage, value, others, (low, high)
        return Harm(*found, count, rows, others_count, others_rows, positive_class)

    def harms(self, above: float = 0.0) -> list[Harm]:
        """The differences that exceed `above` beyond chance, the largest first."""
        found = [self.at(*at) for at in (self.testable & (self.low > above)).nonzero().tolist()]
        return sorted(found, key=lambda harm: -harm.difference)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"rates": json_value([rate._asdict() for rate in self.rates])}

    def _lay_out(self, layout: Layout) -> None:
        layout.groups, layout.rates = self.groups, self.rates
        layout.add_attributes("overall", "level")

        def add(name: str, *tables: Tensor) -> None:
            layout.add("group_rate", name, tuple(table.T.flatten() for table in tables))

        add("value", self.value)
        add("others", self.others)
        add("difference", self.value - self.others)
        add("difference", self.low, self.high)
        for name in "count", "rows", "others_count", "others_rows", "testable":
            add(name, getattr(self, name))


class _Sides(NamedTuple):
    """One rate, for each group and for its other rows."""

    counts: Tensor  # [2 sides, 2, groups]
    own: Share
    others: Share
    correlation: Array  # Between the sides' errors, where clusters hold rows of both.


def disparities(inputs: Inputs, coverage: float, level: float) -> Disparities:
    ranked = inputs.ranked
    ends = ranked.ends_reaching([coverage, 1])
    decisions = decision_counts(ranked, ends)
    defers = int(ends[0]) < len(ranked)
    reached = (
        float(decisions.counts[:, :2].sum().double() / decisions.counts.sum()) if defers else 1.0
    )

    by_label = inputs.ranking.kind.has_classes and groups_divide_labels(decisions)
    rates, found = list[Rate](), list[_Sides]()
    for positive_class in inputs.tested_classes:
        asked = [x for x in figures_that_apply(inputs) if x in _OF_A_CLASS or not rates]
        steps = [(x, step) for step in (1, 0) for x in asked if (x, step) != ("deferral", 1)]
        steps = [(x, step) for x, step in steps if step or defers or x == "deferral"]
        rates += [
            Rate(x, 1.0 if step else reached, positive_class if x in _OF_A_CLASS else None)
            for x, step in steps
        ]
        found += _sides(inputs.ranked_for(positive_class), ends, steps, by_label)

    # Groups that divide the labels have a precision of 0 or 1 whatever the model does.
    idle = {"deferral": not defers, "fdr": by_label}
    meant = np.array([[not idle.get(rate.figure)] for rate in rates])
    counts = torch.stack([each.counts for each in found], 2).long().cpu()
    present = (counts.sum(1) > 0).numpy()
    compared = meant & present.all(0)
    own, others = (Share.stacked(side) for side in zip(*(x[1:3] for x in found), strict=True))
    correlation = np.stack([each.correlation for each in found])
    tail = (1 - level) / 2 / max(compared.sum(), 1)
    low, high, reachable = _intervals(own, others, correlation, tail)
    values = np.stack([own.value, others.value])
    if inputs.ranked_losses is not None:
        at = [at for at, rate in enumerate(rates) if rate.figure == "error"]
        means = _mean_losses(ranked, Losses.of(inputs.ranked_losses), ends, tail)
        for table, by_step in zip((*values, low, high, reachable), means, strict=True):
            table[at] = by_step[::-1][: len(at)]  # Full coverage comes first.
    shares = (
        *np.where(present, values, np.nan),
        *(np.where(compared, end, np.nan) for end in (low, high)),
    )
    value, rest, lows, highs = map(torch.from_numpy, shares)
    testable = torch.from_numpy(compared & (reachable | (low > 0)))
    sizes = counts[0, 0], counts[0].sum(0), counts[1, 0], counts[1].sum(0)
    return Disparities(ranked.names, rates, level, value, rest, lows, highs, *sizes, testable)


def _mean_losses(ranked: Ranked, losses: Losses, ends: Tensor, tail: float) -> list[Any]:
    """[steps, groups]: each side's mean, and what `_intervals` gives for shares."""
    sides = [side.accepted() for side in LossSums.with_others(ranked, losses, ends)]
    own, others, pooled = (sums.mean() for sums in (*sides, sides[0] + sides[1]))
    reach = np.hypot(own.reach(pooled, tail), others.reach(pooled, tail))
    difference = own.value - others.value
    # Rounding must not part two means of equal losses.
    ends_of_interval = (losses.span * (difference + sign * (reach + 1e-12)) for sign in (-1, 1))
    means = map(losses.in_units, (own.value, others.value))
    return [*means, *ends_of_interval, 1 - others.value > reach]


def _sides(
    ranked: Ranked, ends: Tensor, asked: Sequence[tuple[str, int]], by_label: bool
) -> Iterator[_Sides]:
    """For each figure and step: 0 for the accepted rows, and 1 for all."""
    rows = sums = squares = torch.stack(ranked.tally_with_others(ends, power=0), 1)
    if ranked.weights is not None:  # A difference of weights may be rounding alone.
        tables = (torch.stack(ranked.tally_with_others(ends, power=x), 1) for x in (1, 2))
        sums, squares = (table * (rows > 0) for table in tables)
    by_cluster = None
    if ranked.clusters is not None:
        buckets = cluster_buckets(ranked, 2 * len(ends))
        by_cluster = torch.stack(ranked.tally_with_others(ends, buckets=buckets), 1)

    if by_label:  # Positives are deferred and mistaken more or less often under any model.
        alike = _kinds_of_own_label(rows[:, 0].sum(0))
        for table in rows, sums, squares, *([] if by_cluster is None else [by_cluster]):
            table[:, 1] *= alike

    for figure, step in asked:
        counts, *moments = (_events(table, figure, step) for table in (rows, sums, squares))
        clustered = [None, None] if by_cluster is None else _events(by_cluster, figure, step)
        own, others = (Share.of(*side) for side in zip(*moments, clustered, strict=True))
        correlation = np.zeros(len(ranked.names))
        if isinstance(clustered, Tensor):
            correlation = _correlation(clustered, np.minimum(own.units, others.units))
        yield _Sides(counts, own, others, correlation)


def _kinds_of_own_label(rows: Tensor) -> Tensor:
    """From and to [groups, kinds]: a mask of the kinds of row that share each group's one label."""
    positive = torch.tensor([kind in (FALSE_NEGATIVE, TRUE_POSITIVE) for kind in KINDS]).to(
        rows.device
    )
    return positive == rows[:, positive].any(1, keepdim=True)


def _events(table: Tensor, figure: str, step: int) -> Tensor:
    """From [2 steps, 2 sides, ..., kinds] to [2 sides, 2, ...]: the events, and the other rows."""
    if figure == "deferral":
        return table.sum(-1).flip(0).transpose(0, 1)
    return split(table[: step + 1].sum(0), figure).transpose(0, 1)


def _correlation(by_cluster: Tensor, clusters: Array) -> Array:
    """A positive one narrows the interval, so it is taken at three standard errors less."""
    whole = by_cluster.sum(1)
    errors = by_cluster[:, 0] - whole * (by_cluster[:, 0].sum(1) / whole.sum(1))[:, None]
    found = (errors / errors.norm(dim=1, keepdim=True)).prod(0).sum(0).nan_to_num().cpu().numpy()
    margin = 3 / np.sqrt(np.fmax(clusters - 3, 1e-9))
    least: Array = np.tanh(np.arctanh(found.clip(0, 0.99)) - margin).clip(0)
    return np.where(found > 0, least, found)


def _intervals(
    own: Share, others: Share, correlation: Array, tail: float
) -> tuple[Array, Array, np.ndarray]:
    """Joins each side's bounds as Newcombe does. Also, whether a figure of 1 would be named."""
    pooled = Share(*(x + y for x, y in zip(vars(own).values(), vars(others).values(), strict=True)))
    (own_low, own_high), (low, high) = (
        side.bounds(tail, pooled.rest_to_event_weight) for side in (own, others)
    )

    def joined(first: Array, second: Array) -> Array:
        squared: Array = first**2 + second**2 - 2 * correlation * first * second
        return np.asarray(np.sqrt(squared.clip(0)))

    value, rest = own.value, others.value
    at_worst = 1 - tail ** ratio(np.ones(1), own.units * own.gain_from_mixed_clusters(tail))
    return (
        (value - rest - joined(value - own_low, high - rest)).clip(-1),
        (value - rest + joined(own_high - value, rest - low)).clip(max=1),
        1 - rest > joined(at_worst, high - rest),
    )


def seldom_flagged(ranked: Ranked, min_count: int, alpha: float) -> list[GroupName]:
    """The groups with too few flags for a precision, though their size does not explain that.

    A model could pass a gate on precision by never flagging a group. A small one has few by chance.
    """
    from scipy.special import betainc

    everyone = ranked.ends_reaching([1])
    own, others = (table[0].cpu() for table in ranked.tally_with_others(everyone, power=0))
    flags, other_flags = (split(table, "fdr").sum(0).numpy() for table in (own, others))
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
