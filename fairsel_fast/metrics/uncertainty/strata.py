"""Whether a harm remains among rows that are alike in some column, and differs between them.

Each side's strata are reweighted to one mix, Mantel and Haenszel's. That gives weighted `Counts`,
whose intervals allow for weights and clusters as any others do. They take the mix as random,
though it is fixed, and so err on the wide side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fairsel_fast.counts.bounds import differences
from fairsel_fast.counts.build import Deferring, count_with_others
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.rates import RATES, Rate
from fairsel_fast.counts.table import Array, Counts, ratio
from fairsel_fast.metrics.result import Result, json_value
from fairsel_fast.metrics.uncertainty.harms import Disparities, Harm, RateAt, of_own_label

Compared = tuple[Rate, Counts, Counts]


class Contrast(NamedTuple):
    """A group's rate beside the other rows', with the interval of their difference."""

    value: float
    others: float
    low: float
    high: float
    rows: int
    others_rows: int


@dataclass(frozen=True, eq=False)
class Within(Result):
    """One comparison of an audit, made again among rows that are alike."""

    overall: Harm
    is_harm: bool  # Whether the audit names it. If not, it shows only within the strata.
    adjusted: Contrast  # Both sides have the same mix of the strata that hold rows of both.
    strata: dict[str, Contrast]
    differs: tuple[str, str] | None  # The first's difference exceeds the second's beyond chance.

    _derived = ("remains", "reverses", "harmed_in")

    def _shows(self, contrast: Contrast, sign: int = 1) -> bool:
        """A two-sided rate harms in the direction that the audit found, or else in either."""
        if self.overall.rate.two_sided and not self.is_harm:
            return sign > 0 and (contrast.low > 0 or contrast.high < 0)
        sign *= -1 if self.is_harm and self.overall.difference < 0 else 1
        return contrast.low > 0 if sign > 0 else contrast.high < 0

    @property
    def remains(self) -> bool:
        return self._shows(self.adjusted)

    @property
    def reverses(self) -> bool:
        return self._shows(self.adjusted, -1)

    @property
    def harmed_in(self) -> list[str]:
        return [name for name, contrast in self.strata.items() if self._shows(contrast)]

    def _columns(self) -> Iterator[tuple[str, Any]]:
        yield from ((name, getattr(self.overall, name)) for name in ("group", "figure", "coverage"))
        yield from self.adjusted._asdict().items()
        yield from ((name, getattr(self, name)) for name in ("is_harm", "remains", "reverses"))

    def to_dict(self) -> dict[str, Any]:
        parts = super().to_dict() | {
            "adjusted": self.adjusted._asdict(),
            "strata": [{"stratum": name, **x._asdict()} for name, x in self.strata.items()],
        }
        return dict(json_value(parts))


def within(
    inputs: Inputs,
    audited: Disparities,
    coverage: float,
    ids: Tensor,
    names: Sequence[str],
    by_label: bool,
) -> list[Within]:
    """The audit's harms, and then those that show only within the strata. `ids` index `names`."""
    # The harms were chosen on these same rows, so every comparison of the audit is corrected for.
    is_compared = ~audited.low.isnan().numpy()
    tail = (1 - audited.level) / 2 / max(is_compared.sum(), 1)
    pairs = list(combinations(range(len(names)), 2))
    each_tail = tail / max(2 * len(names), len(pairs))
    tables, errors, mixed = list[Array](), list[Any](), list[Compared]()
    for stratum in range(len(names)):
        compared = list(_compared(inputs, audited, coverage, ids == stratum, by_label))
        tables.append(_contrasts(compared, each_tail))
        errors.append(
            None if inputs.clusters is None else np.stack([_errors(*x) for x in compared])
        )
        mixed = [_mixed_in(mixed[at] if mixed else None, *x) for at, x in enumerate(compared)]
    adjusted = _contrasts(mixed, tail / 2)

    # Square-and-add gives the least by which one stratum's difference exceeds another's.
    clearest, best = np.zeros(is_compared.shape), np.full((*is_compared.shape, 2), -1)
    for pair in pairs:
        # Only a negative correlation widens the interval, and so only that is trusted.
        first, second = (errors[at] for at in pair)
        correlation = 0 if first is None else np.einsum("rcg,rcg->rg", first, second).clip(max=0)
        for one, other in pair, pair[::-1]:
            ours, theirs = (tables[at][0] - tables[at][1] for at in (one, other))
            down, up = ours - tables[one][2], tables[other][3] - theirs
            least = ours - theirs - np.sqrt(down**2 + up**2 - 2 * correlation * down * up)
            best[least > clearest] = one, other
            clearest = np.fmax(clearest, least)

    def at(rate: int, group: int, is_harm: bool) -> Within:
        def contrast(table: Array) -> Contrast:
            value, others, low, high, rows, others_rows = table[:, rate, group].tolist()
            return Contrast(value, others, low, high, int(rows), int(others_rows))

        one, other = best[rate, group].tolist()
        strata = dict(zip(names, map(contrast, tables), strict=True))
        differs = None if one < 0 else (names[one], names[other])
        return Within(audited.at(rate, group), is_harm, contrast(adjusted), strata, differs)

    found = []
    for harm in audited.distinct_harms():
        rate = audited.rates.index(RateAt(harm.figure, harm.coverage, harm.positive_class))
        found.append(at(rate, audited.groups.index(harm.group), True))
    two_sided = np.array([[RATES[rate.figure].two_sided] for rate in audited.rates])
    shown = np.any([(x[2] > 0) | (two_sided & (x[3] < 0)) for x in (adjusted, *tables)], 0)
    if audited.is_of_rule:  # Its rates with nothing deferred are no harms.
        coverages = np.array([[rate.coverage] for rate in audited.rates])
        shown &= coverages == coverages.min()
    told = {_key(each) for each in found if each.remains or each.harmed_in}
    harms = {(x.group, x.figure, x.positive_class, x.coverage) for x in audited.harms()}
    for rate, group in np.argwhere(shown & is_compared).tolist():
        each = at(rate, group, False)
        each = replace(each, is_harm=(*_key(each), each.overall.coverage) in harms)
        if _key(each) not in told and (each.remains or each.harmed_in):
            told.add(_key(each))
            found.append(each)
    return found


def _key(each: Within) -> tuple[object, ...]:
    return each.overall.group, each.overall.figure, each.overall.positive_class


def _compared(
    inputs: Inputs, audited: Disparities, coverage: float, rows: Tensor, by_label: bool
) -> Iterator[Compared]:
    """Each of the audit's comparisons on these rows alone, at the threshold of all rows."""
    is_partly_labelled = inputs.rule is not None and inputs.rule.has_unlabelled_rows

    @cache
    def counted(positive_class: int, is_decided: bool, takes_all: bool) -> list[Counts]:
        sides = [x[not is_decided] for x in both(positive_class, takes_all)]
        if takes_all:
            return [side.of_groups(audited.groups) for side in sides]
        return [sides[0], of_own_label(*sides)] if by_label else sides

    @cache
    def both(positive_class: int, takes_all: bool) -> list[Deferring]:
        source = replace(inputs, weights=None) if takes_all else inputs
        return count_with_others(source, coverage, positive_class, rows)

    for name, reached, of_class in audited.rates:
        rate = RATES[name]
        of_class = inputs.tested_classes[0] if of_class is None else of_class
        is_decided = rate.counts_deferrals or reached < 1
        own, others = counted(of_class, is_decided, is_partly_labelled and not rate.needs_labels)
        yield rate, own, others


def _contrasts(compared: list[Compared], tail: float) -> Array:
    """[the fields of Contrast, rates, groups]. The interval is NaN where a side has no rows."""
    values = np.array([[side.rate(rate)[:-1] for side in sides] for rate, *sides in compared])
    rows = np.array([[side.rows_in(rate)[:-1] for side in sides] for rate, *sides in compared])
    bounds = np.where((rows > 0).all(1), differences(compared, tail)[:2], np.nan)
    values = np.where(rows > 0, values, np.nan)
    return np.concatenate([values.swapaxes(0, 1), bounds, rows.swapaxes(0, 1)])


def _errors(rate: Rate, own: Counts, others: Counts) -> Array:
    """[clusters, groups]: each cluster's part in the error of the difference, at unit length."""

    def of(side: Counts) -> Array:
        (events, rest), total = rate.split(side.by_cluster), np.add(*rate.split(side.amounts))
        return ratio(events - side.rate(rate) * (events + rest), total)[:, :-1]

    errors = of(own) - of(others)
    return np.nan_to_num(ratio(errors, np.linalg.norm(errors, axis=0))).astype(np.float32)


def _mixed_in(so_far: Compared | None, rate: Rate, own: Counts, others: Counts) -> Compared:
    """Adds a stratum, in which each side then weighs n m / (n + m)."""
    sizes = [np.add(*rate.split(side.amounts)) * (side.rows_in(rate) > 0) for side in (own, others)]
    weight = np.nan_to_num(ratio(sizes[0] * sizes[1], sizes[0] + sizes[1]))
    sides = []
    for at, side in enumerate((own, others)):
        factor = np.nan_to_num(ratio(weight, sizes[at]))[:, None]
        squares = side.rows if side.squares is None else side.squares
        tables = [side.rows * (factor > 0), side.amounts * factor, squares * factor**2]
        tables += [] if side.by_cluster is None else [side.by_cluster * factor]
        if so_far is not None:  # Unlike batches, strata share their clusters, which add in place.
            before = so_far[1:][at]
            earlier: list[Any] = [before.rows, before.weights, before.squares, before.by_cluster]
            tables = [x + y for x, y in zip(tables, earlier, strict=False)]
        sides.append(Counts(side.groups, *tables))
    return rate, sides[0], sides[1]
