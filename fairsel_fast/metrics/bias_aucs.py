"""Jigsaw's bias AUCs (Borkan et al., 2019), all from one order of the rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fairsel_fast.metrics.groups import GroupName
from fairsel_fast.metrics.identities import Members
from fairsel_fast.metrics.inputs import Inputs
from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.runs import Runs

POWER = -5


@dataclass(frozen=True, eq=False)
class BiasAUCs(Result):
    """The tensors are on the CPU. An AUC is NaN where one of its two sides has no rows."""

    auc: float  # Of all rows.
    score: float  # A quarter each of that and of the three power means, over the defined AUCs.
    groups: list[GroupName]
    subgroup_auc: Tensor  # The group's positives against its negatives.
    bpsn_auc: Tensor  # The other rated rows' positives against its negatives.
    bnsp_auc: Tensor  # Its positives against the other rated rows' negatives.


def bias_aucs(inputs: Inputs) -> BiasAUCs:
    if not inputs.has_one_score:
        raise ValueError("AUCs need one logit, probability or score a row, for a binary label")
    if inputs.ranking.cut:  # A rounded distance from the cut can merge distinct scores.
        inputs = replace(inputs, ranking=replace(inputs.ranking, rule="margin", cut=0.0))
    rows = _by_score(inputs.ranked)
    is_positive = rows.right == rows.positive
    sides = rows.weighted(is_positive), rows.weighted(~is_positive)
    ties = Runs(rows.confidence, rows.positive)

    groups, places = rows.members
    count, runs = len(rows.names), ties.of_entry[places]

    def by_group(values: Tensor) -> Tensor:
        return groups.bincount(values, count).double()

    positives, negatives = (side[places] for side in sides)
    own_positives, own_negatives = by_group(positives), by_group(negatives)
    # Scaled, so that a light group is not lost in the running sum of a heavy one.
    scale = torch.ones_like(own_positives) if rows.weights is None else own_positives.clamp(1e-300)
    scaled = positives / scale[groups]
    own_ties = Runs(groups, runs)
    above = own_ties.above(scaled)[own_ties.of_entry] - Runs(groups).before(scaled)
    own_wins = by_group(negatives * above) * scale

    bpsn, bnsp = (torch.full_like(own_wins, math.nan) for _ in range(2))
    for rated, identities in _backgrounds(inputs, rows):
        all_positives, all_negatives = (side if rated is None else side * rated for side in sides)
        others = all_positives.sum() - own_positives, all_negatives.sum() - own_negatives
        wins = by_group(negatives * ties.above(all_positives)[runs]) - own_wins
        bpsn[identities] = _share(wins, others[0], own_negatives, all_positives.sum())[identities]
        beaten = all_negatives.sum() - ties.above(all_negatives)[runs]
        wins = by_group(positives * beaten) - own_wins
        bnsp[identities] = _share(wins, others[1], own_positives, all_negatives.sum())[identities]

    auc = float(sides[1] @ ties.above(sides[0])[ties.of_entry] / (sides[0].sum() * sides[1].sum()))
    subgroup = (own_wins / (own_positives * own_negatives)).clamp(0, 1)
    three = [values.cpu() for values in (subgroup, bpsn, bnsp)]
    means = [float((values**POWER).nanmean() ** (1 / POWER)) for values in three]
    return BiasAUCs(auc, (auc + sum(means)) / 4, rows.names, *three)


def _by_score(ranked: Ranked) -> Ranked:
    """Predicted positives from the surest down, then the others from the least sure up."""
    positive = ranked.positive
    return ranked.at(torch.cat([positive.nonzero(), (~positive).nonzero().flip(0)])[:, 0])


def _share(wins: Tensor, others: Tensor, own: Tensor, everyone: Tensor) -> Tensor:
    """`others` is a difference of sums, so what is left of it may be rounding alone."""
    defined = (others > 1e-12 * everyone) & (own > 0)
    return (wins / (others * own)).clamp(0, 1).where(defined, math.nan)


def _backgrounds(inputs: Inputs, rows: Ranked) -> Iterator[tuple[Tensor | None, list[int]]]:
    """Each distinct set of rated rows, with the groups that they are rated for."""
    if not isinstance(inputs.groups, Members):
        yield rows.groups >= 0, list(range(len(rows.names)))
        return
    sharing: dict[Tensor | None, list[int]] = {}
    for identity, rated in enumerate(inputs.groups.rated):
        sharing.setdefault(rated, []).append(identity)
    for rated, identities in sharing.items():
        yield None if rated is None else rated[rows.order], identities
