"""Each group's share flagged, over that of the group where it is highest. It needs no labels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from fairsel_fast.common.display import TextTable
from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.common.wording import percent, printable, share
from fairsel_fast.counts.bounds import intervals
from fairsel_fast.counts.inputs import Inputs, checked_level, read_inputs
from fairsel_fast.counts.rates import DEFERRAL, OUTCOMES, RATES, total_of
from fairsel_fast.counts.table import Array, Counts, ratio
from fairsel_fast.inputs.columns import Column, as_array, number
from fairsel_fast.inputs.groups import GroupName, UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import GivenScores, ScoreArguments
from fairsel_fast.metrics.subgroups import counts_by_coverage, with_unlabelled_rows

SELECTION = RATES["selection"]
_MOST_PAIRED = 300  # With more groups, a table of all their pairs would be too large.


@dataclass(frozen=True, repr=False)
class SelectionRatios:
    """A row for each group and coverage. All the intervals hold together at `level`.

    A row has the group's `selection`, the `highest` group, and their `ratio`. Its interval is
    `ratio_low` to `ratio_high`. The deferred rows could take it from `ratio_min` to `ratio_max`.
    """

    rows: list[dict[str, Any]]
    level: float
    small_groups: list[GroupName]
    is_of_rule: bool  # The rows with nothing deferred are then only there to compare with.

    @classmethod
    def of(cls, inputs: Inputs, coverage: float, level: float) -> Self:
        level, inputs = checked_level(level), with_unlabelled_rows(inputs)
        if not 0 < (coverage := number("coverage", coverage)) <= 1:
            raise ArgumentError("coverage", f"must be above 0 and at most 1, not {coverage}")
        steps, rows = counts_by_coverage(inputs, coverage), []
        for reached, counts in steps.items() if inputs.ranked.names else ():
            columns = _ratios(counts, (1 - level) / len(steps), inputs.ranked.groups.dim() == 2)
            for group, *cells in zip(counts.groups, *columns.values(), strict=True):
                own = dict(zip(columns, cells, strict=True))
                rows.append({"group": group, "coverage": reached} | own)
        return cls(rows, level, inputs.ranked.small_groups, inputs.rule is not None)

    def to_frame(self) -> Any:
        """The rows as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.rows)

    def __repr__(self) -> str:
        def cells(row: dict[str, Any]) -> list[str]:
            ratios = (
                "{ratio:.3f}",
                "{ratio_low:.3f} to {ratio_high:.3f}",
                "{ratio_min:.3f} to {ratio_max:.3f}",
            )
            shown = ("undefined" if math.isnan(row["ratio"]) else x.format(**row) for x in ratios)
            return [
                printable(row["group"]),
                share(row["coverage"]),
                share(row["selection"]),
                *shown,
            ]

        titles = "group", "coverage", "flagged", "ratio", "interval", "range"
        note = (
            "A ratio is a group's share flagged over the highest group's. The intervals hold\n"
            f"together at {percent(self.level)}. The range is over however the deferred rows end."
        )
        return str(TextTable(titles, list(map(cells, self.rows)), note, 2))


def _ratios(counts: Counts, alpha: float, may_overlap: bool) -> dict[str, list[Any]]:
    """A ratio to the highest group is the least of the ratios to each, so its bounds are too."""
    size, clusters = len(counts.groups), counts.by_cluster
    are_paired = not may_overlap and 1 < size <= _MOST_PAIRED
    if are_paired and clusters is not None:  # Groups that share a cluster are not independent.
        are_paired = bool(((total_of(clusters, OUTCOMES)[:, :-1] > 0).sum(1) <= 1).all())
    tail = alpha / (size * (size - 1) if are_paired else 2 * size)
    value, low, high = intervals([SELECTION], counts, tail)[0, :, :-1]
    if are_paired:
        # This is Donner and Zou's upper bound for each ratio of two independent shares.
        product = np.outer(value, value)
        above, below = high * (2 * value - high), low * (2 * value - low)
        root = np.sqrt((product**2 - np.outer(above, below)).clip(0))
        upper = np.nan_to_num(ratio(product + root, below), nan=np.inf)
        np.fill_diagonal(upper, 1)
        bounds = 1 / upper.max(0), upper.min(1)
    else:  # Bounds on all the shares at once hold however the groups depend on each other.
        bounds = _over_highest_other(low, high), _over_highest_other(high, low)
    most = value + counts.rate(DEFERRAL)[:-1]
    is_defined = size > 1 and value.max() > 0
    ratios = {
        "ratio": _over_highest_other(value, value),
        "ratio_low": bounds[0],
        "ratio_high": bounds[1],
        "ratio_min": _over_highest_other(value, most),
        "ratio_max": _over_highest_other(most, value),
    }
    return {
        "rows": counts.rows_in(SELECTION)[:-1].astype(np.int64).tolist(),
        "selection": value.tolist(),
        "highest": [counts.groups[value.argmax()] if is_defined else None] * size,
        **{name: np.where(is_defined, x, np.nan).tolist() for name, x in ratios.items()},
    }


def _over_highest_other(own: Array, others: Array) -> Array:
    """At most 1, since a group that passes all the others is itself the highest."""
    second, first = np.sort(np.append(others, 0))[-2:]
    highest: Array = np.where(others == first, float(second), float(first))
    return np.asarray(np.fmin(ratio(own, highest), 1))


def read_unlabelled(groups: AnyGroups | None, **options: Any) -> Inputs:
    """Placeholders stand for the labels, so only a rate that needs none may be read from these."""
    scores = {x: options.pop(x) for x in options.keys() & ScoreArguments.__optional_keys__}
    given = GivenScores.of(scores)
    assert given.column is not None
    rows = len(as_array(given.kind.keyword, given.column))
    labels = torch.zeros(rows, dtype=torch.uint8) if given.kind.has_classes else None
    usual: dict[str, Any] = dict.fromkeys(("positive_class", "unknown_group", "weights"))
    # As in a batch, the scores are not checked against the labels.
    how: dict[str, Any] = usual | options | {"label_cut": None, "will_rank": True, "is_batch": True}
    return read_inputs(labels, groups, scores, **how)


@keywords_of(ScoreArguments, without=["uncertainty", "loss", "correct"])
def selection_ratios(
    groups: AnyGroups,
    *,
    coverage: float = 0.8,
    level: float = 0.95,
    positive_class: int | None = None,
    unknown_group: UnknownGroup = None,
    weights: Column | None = None,
    counts: Column | None = None,
    clusters: Column | None = None,
    min_group_size: int = 0,
    **scores: Any,
) -> SelectionRatios:
    """Each group's share flagged over the highest group's, at full coverage and at this one.

    It takes no labels. The other arguments are those of :class:`Audit`.
    """
    inputs = read_unlabelled(
        groups,
        positive_class=positive_class,
        unknown_group=unknown_group,
        weights=weights,
        counts=counts,
        clusters=clusters,
        min_group_size=min_group_size,
        **scores,
    )
    return SelectionRatios.of(inputs, coverage, level)
