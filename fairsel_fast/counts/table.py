"""How many rows have each outcome, by group. Every rate is read from this table."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.counts.rates import NEGATIVE, POSITIVE, Rate

Array: TypeAlias = NDArray[np.float64]


def ratio(part: NDArray[Any], whole: NDArray[Any]) -> Array:
    """NaN, with no warning, where the whole is 0."""
    quotient: Array = part / np.where(whole > 0, whole, np.nan)
    return quotient


@dataclass(frozen=True, eq=False)
class Counts:
    """Rows by group and outcome, under one pair of cut-offs.

    Each table is [groups + 1, outcomes], and its last line is of all rows. Counts add: those of
    two batches at the same cut-offs equal those of the whole, if no cluster is in both.

    Attributes:
        weights, squares: the sums of the rows' weights and of their squares, if they have any.
        by_cluster: [clusters, groups + 1, outcomes] of weights. Very many clusters are joined
            into fewer, which loses only a little power.
    """

    groups: list[Any]
    rows: Array
    weights: Array | None = None
    squares: Array | None = None
    by_cluster: Array | None = None

    @property
    def amounts(self) -> Array:
        """The weights, or else the rows."""
        return self.rows if self.weights is None else self.weights

    def rate(self, rate: Rate) -> Array:
        """For each group, and last for all rows. It is NaN where there is no row to measure."""
        events, rest = rate.split(self.amounts)
        return ratio(events, events + rest)

    def rows_in(self, rate: Rate) -> Array:
        """The number of rows that a rate is a share of."""
        return np.asarray(np.add(*rate.split(self.rows)))

    def by_label(self) -> Array:
        """[2, groups + 1]: the negative rows, and the positive ones."""
        return np.stack([self.rows[:, sorted(x.outcomes)].sum(1) for x in (NEGATIVE, POSITIVE)])

    @property
    def groups_divide_labels(self) -> bool:
        """Whether each group holds one label, which leaves every precision at 0 or 1."""
        has_label = self.by_label()[:, :-1] > 0
        return bool(has_label.any(1).all() and not has_label.all(0).any())

    def of_groups(self, groups: list[Any]) -> "Counts":
        """The lines of these groups, and that of all rows."""
        place = {name: index for index, name in enumerate(self.groups)}
        lines = [*map(place.__getitem__, groups), -1]
        tables = self.rows, self.weights, self.squares, self.by_cluster
        kept: list[Any] = [x if x is None else x[..., lines, :] for x in tables]
        return Counts(groups, *kept)

    def __add__(self, other: "Counts") -> "Counts":
        if (self.by_cluster is None) != (other.by_cluster is None):
            raise ValueError("counts with clusters cannot be added to counts without")
        groups = sorted({*self.groups, *other.groups}, key=lambda x: (isinstance(x, str), x))
        place = {name: index for index, name in enumerate(groups)}

        def aligned(counts: Counts, table: Array) -> Array:
            wider = np.zeros((*table.shape[:-2], len(groups) + 1, table.shape[-1]))
            wider[..., [*map(place.__getitem__, counts.groups), -1], :] = table
            return wider

        def total(name: str) -> Array:
            """A row with no weight has the weight 1."""
            tables = ((x, getattr(x, name)) for x in (self, other))
            return np.asarray(
                np.add(*(aligned(x, x.rows if own is None else own) for x, own in tables))
            )

        weights = squares = by_cluster = None
        if self.weights is not None or other.weights is not None:
            weights, squares = total("weights"), total("squares")
        if self.by_cluster is not None and other.by_cluster is not None:
            parts = aligned(self, self.by_cluster), aligned(other, other.by_cluster)
            by_cluster = np.concatenate(parts)
        return Counts(groups, total("rows"), weights, squares, by_cluster)
