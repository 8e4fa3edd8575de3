"""Counting checked rows: at a threshold on their ranking, or under decisions made elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.inputs import Inputs, is_class
from fairsel_fast.counts.ranked import Ranked, gathered, kinds_of
from fairsel_fast.counts.rates import ACCEPTED, NEGATIVE, OUTCOMES, POSITIVE, total_of
from fairsel_fast.counts.table import Array, Counts
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.ops.coverage import OUTCOMES as _FLAG_KINDS
from fairsel_fast.ops.sums import sums_by

_USUAL_CELLS, _MOST_CELLS, _FEWEST_BUCKETS = 2**21, 2**26, 64  # Points × buckets × groups.
_UNCOUNTED = 7  # The kernel counts eight kinds of row, and a tally keeps the first five.
_BY_LABEL = [sorted(label.outcomes.intersection(ACCEPTED)) for label in (NEGATIVE, POSITIVE)]


class Deferring(NamedTuple):
    """The same rows under some decisions, and as they would be with nothing deferred."""

    decided: Counts
    full: Counts


def cluster_buckets(ranked: Ranked, points: int) -> int:
    """One for each cluster, or as many as fit. Joining clusters loses only a little power."""
    cells = max(points, 1) * (len(ranked.names) + 1)
    buckets = max(min(ranked.num_clusters, max(_USUAL_CELLS // cells, _FEWEST_BUCKETS)), 1)
    if cells * buckets > _MOST_CELLS:
        raise ValueError(
            f"with clusters, {points:,} points for {len(ranked.names):,} groups pass the limit of "
            f"{_MOST_CELLS // buckets:,} values; use fewer of either"
        )
    return buckets


def count_at(inputs: Inputs, coverage: float) -> Deferring:
    """At the highest threshold with this coverage, or under the inputs' rule if they have one."""
    return _count(inputs, coverage, inputs.positive_class, with_others=False, by_cluster=False)[0]


def count_by_cluster(inputs: Inputs, coverage: float) -> Deferring:
    """As `count_at`, with all that an interval needs."""
    return _count(inputs, coverage, inputs.positive_class, with_others=False, by_cluster=True)[0]


def count_with_others(
    inputs: Inputs, coverage: float, positive_class: int, among: Tensor | None = None
) -> list[Deferring]:
    """As `count_at`, with all that a test needs: for each group, and then for its other rows.

    With a mask in the caller's order, only those rows count. The threshold stays that of all rows.
    """
    return _count(inputs, coverage, positive_class, with_others=True, by_cluster=True, among=among)


def _count(
    inputs: Inputs,
    coverage: float,
    positive_class: int,
    *,
    with_others: bool,
    by_cluster: bool,
    among: Tensor | None = None,
) -> list[Deferring]:
    ranked = inputs.ranked_for(positive_class)
    if inputs.rule is None:
        parts = [(ranked, ranked.ends_reaching([coverage, 1]))]
    else:
        columns = kinds_if_accepted(inputs, inputs.rule.predictions), inputs.rule.accepted
        kinds, accepted = (gathered(column.byte(), ranked.order) for column in columns)
        everyone = ranked.ends_reaching([1])
        sides = (kinds.masked_fill(rows, _UNCOUNTED) for rows in (accepted == 0, accepted == 1))
        parts = [(replace(ranked, kinds=side), everyone) for side in sides]
    if among is not None:
        outside = gathered(among.byte(), ranked.order) == 0
        for at, (part, ends) in enumerate(parts):
            kinds = part.flags % _FLAG_KINDS if part.kinds is None else part.kinds
            parts[at] = replace(part, kinds=kinds.masked_fill(outside, _UNCOUNTED)), ends

    def tally(**how: int) -> list[Array]:
        """For each side, [accepted and deferred, ..., groups + 1, kinds]."""
        own = [rows.tally(ends, **how) for rows, ends in parts]
        sides = [own]
        if with_others:
            pairs = zip(parts, own, strict=True)
            sides.append([rows.others(table, ends, **how) for (rows, ends), table in pairs])
        return [(torch.cat(x) if len(x) > 1 else x[0]).cpu().numpy() for x in sides]

    rows = tally(power=0)
    absent: Sequence[Array | None] = [None] * len(rows)
    weights = squares = clusters = absent
    if ranked.is_weighted:  # A difference of weights may be rounding alone.
        weights, squares = (
            [table * (own > 0) for table, own in zip(tally(power=power), rows, strict=True)]
            for power in (1, 2)
        )
    if ranked.clusters is not None and by_cluster:
        clusters = tally(buckets=cluster_buckets(ranked, 4))
    tables = zip(rows, weights, squares, clusters, strict=True)
    return [_deferring(ranked.names, *each) for each in tables]


def count_along(
    inputs: Inputs, points: int, group: int, positive_class: int | None
) -> tuple[Array, list[Counts]]:
    """Even steps of coverage, and the counts of a group and of its other rows, a line a step."""
    ranked = inputs.ranked if positive_class is None else inputs.ranked_for(positive_class)
    ends = ranked.ends_reaching(torch.arange(1, points + 1).double() / points)
    tables: list[list[Array]] = []
    for power in 0, 1:
        own = ranked.tally(ends, power)
        sides = own[:, group], ranked.others(own, ends, power=power)[:, group]
        running = (side.cumsum(0).cpu().numpy() for side in sides)
        tables.append([np.stack([x, x[-1] - x]) for x in running])
    reached = own[:, -1].sum(1).cumsum(0).cpu().numpy()
    return reached / reached[-1], [_deferring([], *x).decided for x in zip(*tables, strict=True)]


def count_decided(inputs: Inputs, predictions: Tensor, accepted: Tensor) -> Deferring:
    """For rows that need not be ranked. It leaves out the clusters."""
    cells = kinds_if_accepted(inputs, predictions).add_(~accepted, alpha=len(ACCEPTED))
    size = 2 * len(ACCEPTED)

    def tally(weights: Tensor | None) -> Array:
        everyone = sums_by(cells, weights, size)[None]
        table = torch.cat([inputs.groups.count(cells, size, weights), everyone])
        return table.view(-1, 2, len(ACCEPTED)).transpose(0, 1).double().cpu().numpy()

    tables = [tally(inputs.counts)]
    if inputs.weights is not None:
        tables += tally(inputs.weights), tally(inputs.weights.square())
    known = inputs.groups.known((tables[-1][:, :-1] > 0).sum((0, 2)))
    kept = (table[:, np.append(known, -1)] for table in tables)
    return _deferring(inputs.groups.names_of(known), *kept)


def kinds_if_accepted(inputs: Inputs, predictions: Tensor) -> Tensor:
    """Each row's outcome if it is accepted."""
    flagged, positive = (is_class(x, inputs.positive_class) for x in (predictions, inputs.labels))
    return kinds_of(predictions == inputs.labels, flagged, positive)


def _deferring(groups: list[GroupName], *tables: Array | None) -> Deferring:
    """Each table is a field of Counts, for the accepted rows and the deferred, by their kinds."""

    def by_outcome(accepted: Array, deferred: Array, defers: bool) -> Array:
        """A table by cluster is large, so each outcome is written just once."""
        table = torch.from_numpy(np.zeros((*accepted.shape[:-1], len(OUTCOMES))))
        first, second = torch.from_numpy(accepted), torch.from_numpy(deferred)
        if defers:
            table[..., : len(ACCEPTED)] = first
            for outcome, kinds in enumerate(_BY_LABEL, len(ACCEPTED)):
                table[..., outcome] = total_of(second, kinds)
        else:
            torch.add(first, second, out=table[..., : len(ACCEPTED)])
        return table.numpy()

    decided: list[Any] = [x if x is None else by_outcome(x[0], x[1], True) for x in tables]
    full: list[Any] = [x if x is None else by_outcome(x[0], x[1], False) for x in tables]
    return Deferring(Counts(groups, *decided), Counts(groups, *full))
