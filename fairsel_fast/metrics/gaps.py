"""How far a score is from sufficiency, independence and separation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.metrics.columns import Column, class_ids, common_device, score_values
from fairsel_fast.metrics.groups import GroupName, UnknownGroup, read_groups
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.scores import given_kind, scores_named
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.ops.score_bins import MAX_BIN_CELLS, score_bins


@dataclass(frozen=True, eq=False)
class ScoreGaps(Result):
    """With f the score, Y the label and A the group. The tensors are on the CPU."""

    sufficiency: float  # E | E[Y | f] - E[Y | f, A] |
    independence: float  # E | E[f] - E[f | A] |
    separation: float  # E | E[f | Y] - E[f | Y, A] |
    groups: list[GroupName]
    group_sufficiency: Tensor
    group_rows: Tensor


def score_gaps(
    labels: Column,
    groups: Column,
    *,
    probs: Column | None = None,
    logits: Column | None = None,
    bins: int = 10,
    unknown_group: UnknownGroup = None,
) -> ScoreGaps:
    """The three classic fairness gaps of a probability for a binary label.

    Sufficiency compares groups within `bins` equal-width bins of the probability, and is biased
    upward for small groups. Logits are turned into probabilities in float64. Rows of
    `unknown_group` take no part.
    """
    kind, column = given_kind(probs=probs, logits=logits)
    device = common_device(column, labels, groups)
    bins = whole_number("bins", bins, 1, MAX_BIN_CELLS)
    values = score_values(kind, column, device)
    if values.dim() != 1:
        raise ValueError(f"{kind} must hold one value a row, for class 1, not {list(values.shape)}")
    coded = read_groups(groups, len(values), device, unknown_group, cells_each=bins)
    label_ids = class_ids("labels", labels, len(values), device)
    settings = kind == "logits", coded.first, len(coded.names), bins
    with scores_named(kind, other_kinds="logits go in logits="):
        outputs = score_bins(values, label_ids, coded.ids, *settings)
    counts, sums = (output.cpu().numpy() for output in outputs)

    known = coded.known(counts.sum((1, 2)))
    counts, sums = counts[known], sums[known]
    group_rows = counts.sum((1, 2))
    sufficiency = _deviations(counts[:, :, 1], counts.sum(2))
    independence = _deviations(sums.sum((1, 2))[:, None], group_rows[:, None])
    separation = _deviations(sums.sum(1), counts.sum(1))
    rows = int(group_rows.sum()) or math.nan
    return ScoreGaps(
        sufficiency=float(sufficiency.sum() / rows),
        independence=float(independence.sum() / rows),
        separation=float(separation.sum() / rows),
        groups=coded.names_of(known),
        group_sufficiency=torch.from_numpy(sufficiency / group_rows),
        group_rows=torch.from_numpy(group_rows),
    )


def _deviations(totals: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.float64]:
    """From tables [groups, strata]: for each group, |its mean - the pooled mean| over its rows."""
    pooled = totals.sum(0) / np.maximum(counts.sum(0), 1)
    deviations: NDArray[np.float64] = np.abs(totals - counts * pooled).sum(1)
    return deviations
