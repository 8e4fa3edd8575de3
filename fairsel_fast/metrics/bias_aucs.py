"""Jigsaw's bias AUCs (Borkan et al., 2019), all from one order of the rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.rates import FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_NEGATIVE, TRUE_POSITIVE
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.result import Result
from fairsel_fast.ops.ranked_sums import ranked_pairs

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

    def _columns(self) -> Iterator[tuple[str, Any]]:
        for name, values in super()._columns():
            yield f"group_{name}" if isinstance(values, Tensor) else name, values


def bias_aucs(inputs: Inputs) -> BiasAUCs:
    if not inputs.has_one_score:
        raise ValueError("AUCs need one logit, probability or score a row, for a binary label")
    if inputs.ranking.by_class is not None:
        inputs = replace(inputs, ranking=inputs.ranking.by_one_score())
    if inputs.ranking.cut:  # A rounded distance from the cut can merge distinct scores.
        inputs = replace(inputs, ranking=replace(inputs.ranking, rule="margin", cut=0.0))
    ranked = inputs.ranked
    three, overall = torch.empty(3, len(ranked.names), dtype=torch.float64), None
    for rated, groups in ranked.backgrounds:
        sums = ranked_pairs(*ranked.rows, rated).cpu()
        three[:, groups] = _aucs(sums)[:, :-1][:, groups]
        overall = sums if rated is None else overall
    if overall is None:
        overall = ranked_pairs(ranked.flags, None, 0, ranked.weights, None).cpu()
    auc = float(_aucs(overall)[0, -1])
    means = (three**POWER).nanmean(1) ** (1 / POWER)
    return BiasAUCs(auc, (auc + float(means.sum())) / 4, ranked.names, *three)


def _aucs(sums: Tensor) -> Tensor:
    """[3, groups + 1], from the output of ``ranked_pairs``.

    A positive outscores a negative if only it is flagged, or if the two have one prediction and
    the right one is the surer.
    """
    counts, own_pairs, pairs = sums.permute(1, 2, 0)
    (fn, tn, fp, tp), (all_fn, all_tn, all_fp, all_tp) = counts, counts[:, -1]
    own = tp * tn + own_pairs[FALSE_POSITIVE] + own_pairs[FALSE_NEGATIVE]
    as_negative = (all_tp + all_fn) * tn - pairs[TRUE_NEGATIVE] + pairs[FALSE_POSITIVE]
    as_positive = (all_tn + all_fp) * tp - pairs[TRUE_POSITIVE] + pairs[FALSE_NEGATIVE]
    positives, negatives = tp + fn, tn + fp

    def others(side: Tensor) -> Tensor:
        """A difference of sums, so what is left may be rounding alone."""
        return (side[-1] - side).where(side[-1] - side > 1e-12 * side[-1], 0)

    wins = torch.stack([own, as_negative - own, as_positive - own])
    sides = positives * negatives, others(positives) * negatives, positives * others(negatives)
    return (wins / (contests := torch.stack(sides))).clamp(0, 1).where(contests > 0, math.nan)
