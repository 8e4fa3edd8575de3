"""Slices that nobody named, where a rate is worse than in the other rows.

Half of the rows, or of the clusters, propose a few slices. The other half tests those few and gives
every figure, so neither the test nor the sizes depend on how many conjunctions were tried.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.bounds import differences
from fairsel_fast.counts.inputs import Inputs, checked_level
from fairsel_fast.counts.rates import (
    DEFERRED_NEGATIVE,
    OUTCOMES,
    POSITIVE,
    RATES,
    Rate,
    rates_named,
)
from fairsel_fast.counts.table import Array, Counts
from fairsel_fast.metrics.conditions import (
    MIN_ROWS,
    WORDS_AT_ONCE,
    Coded,
    Mask,
    Rows,
    Texts,
    Words,
    conditions_of,
)
from fairsel_fast.ops import coverage as flags
from fairsel_fast.ops.best_slices import MAX_CODES, best_slices
from fairsel_fast.ops.checks import whole_number

_ROUNDS, _MOST_SLICES, _MOST_OF_DEFERRAL = 8, 8, 2
_BUCKETS = 4096  # Joining clusters into this many loses only a little power.
_MOST_STEPS = 2 * 10**10  # For one round. A step counts a row or scores a conjunction.
_LEAST_STEPS = 10**4  # Charged for each triple of columns, which also bounds their memory.


@dataclass(frozen=True)
class Slice:
    """One rate of the rows `where` some conditions hold, beside that of the other rows.

    The figures are those of a Harm, on the half of the rows that the search never saw. Only `size`
    and :meth:`mask` cover both halves.
    """

    where: str
    columns: list[str]
    figure: str
    coverage: float
    value: float
    others: float
    interval: tuple[float, float]  # Of the difference.
    count: int
    rows: int
    size: int
    positive_class: int | None
    _packed: tuple[bytes, int] = field(repr=False)

    @property
    def rate(self) -> Rate:
        return RATES[self.figure]

    @property
    def difference(self) -> float:
        return self.value - self.others

    def mask(self) -> Mask:
        """Whether each of the audit's rows is in the slice."""
        bits, rows = self._packed
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=rows).view(bool)

    def to_dict(self) -> dict[str, Any]:
        shown = {name: value for name, value in vars(self).items() if name != "_packed"}
        return shown | {"interval": list(self.interval)}


class _Target(NamedTuple):
    rate: Rate
    coverage: float
    positive_class: int


def find_slices(
    inputs: Inputs,
    names: Sequence[str],
    read: Callable[[str], Array | Texts],
    coverage: float,
    level: float,
    rates: Sequence[str] | None,
    seed: int,
) -> list[Slice]:
    """`read` gives the column of each name, once the search is known to be possible."""
    unfit = {"counted lines or a tally": inputs.counts, "weights": inputs.weights}
    for what, given in (unfit | {"a loss": inputs.losses}).items():
        if given is not None:
            raise ValueError(f"the search for slices cannot take {what}")
    if not names:
        raise ValueError("the search for slices needs at least one column")
    alpha, targets = 1 - checked_level(level), _targets(inputs, coverage, rates)
    size = len(inputs.labels)
    _check_size([1] * len(names), size // 2, len(targets))
    units = np.arange(size) if inputs.clusters is None else inputs.clusters.cpu().numpy()
    random = np.random.default_rng(whole_number("seed", seed, 0, 2**64 - 1))
    draws = random.permutation(int(units.max(initial=0)) + 1)[units]
    searched, held = np.flatnonzero(draws % 2), np.flatnonzero(draws % 2 == 0)
    buckets = None if inputs.clusters is None else draws // 2 % _BUCKETS
    columns = [conditions_of(name, read(name), searched) for name in names]
    widths = [
        [len(x.conditions) + 1] if isinstance(x, Coded) else [2] * WORDS_AT_ONCE for x in columns
    ]
    _check_size([width for each in widths for width in each], len(searched), len(targets))

    outcomes = {key: _outcomes(inputs, *key) for key in {target[1:] for target in targets}}
    proposed = [
        (target, *found)
        for target in targets
        for found in _propose(columns, target.rate, outcomes[target[1:]], searched, buckets)
    ]
    tail = alpha / 2 / max(len(proposed), 1)
    held_outcomes = {key: each[held] for key, each in outcomes.items()}
    held_buckets = None if buckets is None else buckets[held]

    def compare(target: _Target, sides: NDArray[Any], tail: float) -> tuple[Counts, Counts, Array]:
        own, others = _counts(held_outcomes[target[1:]], sides, held_buckets)
        gap = differences([(target.rate, own, others)], tail)
        return own, others, np.append(gap.low, gap.high)

    confirmed = []
    for target, where, used, packed in proposed:
        rate, mask = target.rate, np.unpackbits(packed, count=size)
        own, others, (low, high) = compare(target, mask[held], tail)
        if low > 0:
            found = Slice(
                where,
                used,
                rate.name,
                target.coverage,
                value=float(own.rate(rate)[0]),
                others=float(others.rate(rate)[0]),
                interval=(float(low), float(high)),
                count=int(rate.split(own.rows)[0][0]),
                rows=int(own.rows_in(rate)[0]),
                size=int(np.count_nonzero(mask)),
                positive_class=target.positive_class if rate.needs_classes else None,
                _packed=(packed.tobytes(), size),
            )
            confirmed.append((target, found))

    # A slice must still be worse outside the graver ones, or it is only a version of them.
    confirmed.sort(key=lambda x: (x[0].rate.counts_deferrals, -x[1].interval[0]))
    kept, named = list[Slice](), np.zeros(len(held), bool)
    room = {False: _MOST_SLICES, True: _MOST_OF_DEFERRAL}
    for target, found in confirmed:
        inside, defers = found.mask()[held], target.rate.counts_deferrals
        if room[defers] and compare(target, np.where(named, 2, inside), alpha / 10)[2][0] > 0:
            kept.append(found)
            named |= inside
            room[defers] -= 1
    return kept


def _targets(inputs: Inputs, coverage: float, names: Sequence[str] | None) -> list[_Target]:
    rates = rates_named(names, inputs.ranking.kind.has_classes, "rates")
    for rate in rates:
        if rate.two_sided:
            raise ArgumentError("rates", f"cannot be {rate.name} in a search: it has no worse side")
    return [
        _Target(rate, at, positive)
        for rate in rates
        for at in dict.fromkeys([coverage] if rate.counts_deferrals else [1.0, coverage])
        for positive in (inputs.tested_classes if rate.needs_classes else [inputs.positive_class])
    ]


def _check_size(widths: Sequence[int], rows: int, targets: int) -> None:
    """`widths` holds the number of conditions in each column."""
    singles = pairs = triples = 0
    for width in widths:
        singles, pairs, triples = singles + width, pairs + singles * width, triples + pairs * width
    steps = targets * (math.comb(len(widths), 3) * max(rows, _LEAST_STEPS) + triples)
    if steps > _MOST_STEPS:
        raise ValueError(
            f"the search for slices is at least {steps / _MOST_STEPS:,.1f} times too large; give "
            f"it fewer columns, rates or rows. A column of text counts as {WORDS_AT_ONCE}"
        )


def _outcomes(inputs: Inputs, coverage: float, positive_class: int) -> NDArray[np.uint8]:
    """Each row's outcome, in the caller's order."""
    ranked = inputs.ranked_for(positive_class)
    kinds = ranked.flags % flags.OUTCOMES if ranked.kinds is None else ranked.kinds
    by_place = kinds.cpu().numpy().copy()
    deferred = by_place[int(ranked.ends_reaching([coverage])) :]
    deferred[:] = DEFERRED_NEGATIVE + _among(deferred, POSITIVE.outcomes)
    outcomes = np.empty(len(by_place), np.uint8)
    outcomes[ranked.order.cpu().numpy()] = by_place
    return outcomes


def _among(outcomes: NDArray[np.uint8], wanted: frozenset[int]) -> Mask:
    return (np.uint8(sum(1 << outcome for outcome in wanted)) >> outcomes & 1).astype(bool)


def _propose(
    columns: Sequence[Coded | Words],
    rate: Rate,
    outcomes: NDArray[np.uint8],
    rows: Rows,
    buckets: Rows | None,
) -> Iterator[tuple[str, list[str], NDArray[np.uint8]]]:
    """Takes the best slice out of the rows and searches again, so that each one is new."""
    rows = rows[_among(outcomes[rows], rate.among_outcomes)]
    for _ in range(_ROUNDS):
        events = _among(outcomes[rows], rate.event_outcomes)
        if events.all() or not events.any():
            return
        design_effect = 1.0
        if buckets is not None:  # Rows that err together would make noise look like evidence.
            errors = events - events.mean()
            sums = np.bincount(buckets[rows], errors)
            design_effect = max(sums @ sums / (errors @ errors), 1)
        coded = [
            each
            for column in columns
            for each in ([column] if isinstance(column, Coded) else column.likeliest(rows, events))
        ]
        if not (best := best_conjunction(coded, rows, events, design_effect)):
            return
        mask = np.logical_and.reduce(
            [(x.codes >= low) & (x.codes < high) for x, (low, high) in best]
        )
        where = " and ".join(each.conditions[span] for each, span in best)
        yield where, list(dict.fromkeys(each.column for each, _ in best)), np.packbits(mask)
        rows = rows[~mask[rows]]


def best_conjunction(
    coded: Sequence[Coded], rows: Rows, events: Mask, design_effect: float = 1.0
) -> list[tuple[Coded, tuple[int, int]]]:
    """Up to three conditions. Each must gain more than the best of its like would by chance."""
    width = max(len(coded), 3)
    codes = np.zeros((width, len(rows)), np.uint8)
    ranges = np.zeros((width, 1 + max((len(x.conditions) for x in coded), default=0), 2), np.int64)
    costs = np.zeros(ranges.shape[:2])
    ranges[:, 0, 1] = MAX_CODES  # The first condition is free and always holds.
    for at, each in enumerate(coded):
        each.codes.take(rows, out=codes[at], mode="clip")
        ranges[at, 1 : 1 + len(each.conditions)] = np.reshape([*each.conditions], (-1, 2))
        costs[at, 1:] = design_effect * (1 + math.log(max(each.choices, 1) * len(coded)))
    triples = torch.combinations(torch.arange(width), 3)
    tensors = map(torch.from_numpy, (codes, events, ranges, costs))
    scores, chosen = best_slices(*tensors, triples, MIN_ROWS)
    best = int(scores.argmax())
    picks = zip(triples[best].tolist(), chosen[best].tolist(), strict=True)
    return [(coded[at], [*coded[at].conditions][pick - 1]) for at, pick in picks if pick > 0]


def _counts(outcomes: NDArray[np.uint8], sides: NDArray[Any], buckets: Rows | None) -> list[Counts]:
    """For the rows on side 1, and those on side 0. Side 2 is left out."""
    cells, shape = sides * len(OUTCOMES) + outcomes, (1, 3, len(OUTCOMES))
    if buckets is not None:
        cells, shape = buckets * math.prod(shape) + cells, (_BUCKETS, *shape[1:])
    table = np.bincount(cells, minlength=math.prod(shape)).reshape(shape).astype(float)
    tables = (np.stack([table[:, side], table[:, :2].sum(1)], 1) for side in (1, 0))
    return [Counts([0], x.sum(0), by_cluster=None if buckets is None else x) for x in tables]
