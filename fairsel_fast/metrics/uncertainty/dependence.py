"""How alike the rows of a cluster are, for the permutation test."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.counts.ranked import Ranked, gathered
from fairsel_fast.ops.rank_rows import ENDS_RUN, rank_rows
from fairsel_fast.ops.sums import sums_by

_FEWEST_CLUSTERS = 10  # Effective ones, from which to estimate how alike a cluster's rows are.
_NEGLIGIBLE_PAIRS = 0.1  # Of the variance, if the rows of each cluster were copies.


class Dependence(NamedTuple):
    """How shuffles imitate clusters.

    One mistake that a cluster repeats moves a precision by a jump, which no rescaling of
    independent rows imitates. So a cluster's rows in one block share an outcome about as often as
    they do in the data, and only the rest of the design effect rescales the deviations.
    """

    followers: Tensor  # The rows that come after another of their cluster in their block,
    leaders: Tensor  # and for each the first of those.
    copying: float  # The chance that a follower takes its leader's outcome.
    widening: Tensor  # [groups + 1]
    is_known: bool  # False if too few clusters show how alike their rows are, and that matters.

    def with_copies(self, places: Tensor, random: np.random.Generator) -> Tensor:
        chosen = torch.from_numpy(random.random(len(self.followers)) < self.copying)
        chosen = chosen.to(places.device)
        return places.index_put((self.followers[chosen],), places[self.leaders[chosen]])


def dependence_of(rows: Ranked, wrong: Tensor, rates: Tensor, block_of: Tensor) -> Dependence:
    assert rows.clusters is not None
    (groups, places, _), count = rows.positives(), len(rows.names)
    errors, deviations = rows.weighted(wrong - rates), rows.weighted((rates * (1 - rates)).sqrt())

    def by_group(owners: Tensor, values: Tensor, overall: Tensor) -> Tensor:
        """Sums the values of each group, and last the overall ones."""
        return torch.cat([sums_by(owners, values, count), overall.sum()[None]])

    def pairs(unit_of: Tensor, values: Tensor) -> Tensor:
        """For each unit, the sum of the products of each of its rows with each other one."""
        return sums_by(unit_of, values).square_().sub_(sums_by(unit_of, values**2))

    def pairs_by_group(units: Tensor, *columns: Tensor) -> list[Tensor]:
        cell_of, firsts = _numbered(groups.double().mul_(len(rows)).add_(gathered(units, places)))
        owners = gathered(groups, firsts)
        return [
            by_group(owners, pairs(cell_of, gathered(x, places)), pairs(units, x)) for x in columns
        ]

    def correlation(shared: Tensor, at_most: Tensor) -> Tensor:
        return (shared / at_most).nan_to_num().clamp(0, 1)

    variance = by_group(groups, gathered(deviations, places).square_(), deviations**2)
    cluster_of = _numbered(rows.clusters.double())[0]
    covariance, at_most = pairs_by_group(cluster_of, errors, deviations)
    cell_of, firsts = _numbered(block_of.double().mul_(len(rows)).add_(cluster_of))
    [in_blocks] = pairs_by_group(cell_of, deviations)
    copying = correlation(pairs(cell_of, errors).sum(), in_blocks[-1])
    leaders, copied = gathered(firsts, cell_of), copying * in_blocks
    followers = (leaders != torch.arange(len(rows), out=torch.empty_like(leaders))).nonzero()[:, 0]

    # A small group's own estimate is noisy, so it gets no less than all clusters suggest.
    covariance = covariance.minimum(at_most).maximum(
        correlation(covariance[-1], at_most[-1]) * at_most
    )
    by_cluster = pairs(cluster_of, deviations)
    clusters = float((by_cluster.sum() ** 2 / by_cluster.square().sum()).nan_to_num())
    matters = bool(at_most[-1] > _NEGLIGIBLE_PAIRS * variance[-1])
    # An estimate from few clusters is padded, much as Student's t pads the normal quantile.
    covariance = (covariance + 3 / max(clusters, 1) * (variance + covariance)).minimum(at_most)
    effects = ((variance + covariance) / (variance + copied)).nan_to_num(1.0).clamp(min=1)
    is_known = clusters >= _FEWEST_CLUSTERS or not matters
    copies = followers, leaders[followers], float(copying.sqrt())
    return Dependence(*copies, effects.sqrt(), is_known)


def _numbered(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers distinct float64 keys from 0. Returns each row's number, and each one's first row."""
    zeros = torch.zeros_like(keys, dtype=torch.uint8)
    order, _, flags = rank_rows(keys, zeros, zeros, "confidence", 0.0, 2, 1)
    is_first = pad(flags[:-1] >= ENDS_RUN, (1, 0), value=True)[: len(keys)]
    numbers = is_first.cumsum(0, dtype=torch.int32).sub_(1)
    return torch.empty_like(order).index_put_((order,), numbers), order[is_first]
