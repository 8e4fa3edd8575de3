"""The cut at which a model finds a given share of the positives."""

import math

import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.inputs.scores import Ranking


def ranking_at_recall(
    ranking: Ranking, is_positive: Tensor, weights: Tensor | None, recall: float, sign: int
) -> tuple[Ranking, float]:
    """The ranking at the strictest cut that reaches `recall`, and that cut.

    `sign` is -1 if class 0 is the positive one, since low scores are then flagged.
    """
    if not 0 < recall <= 1:
        raise ArgumentError(
            "at_recall", f"must be above 0 and at most 1, such as 0.9, not {recall}"
        )
    if not ranking.has_one_score:
        raise ArgumentError(
            "at_recall", "needs one logit, probability or score a row, for a binary label"
        )
    kind, values = ranking.kind, ranking.by_one_score().values
    kind.check_values(values)
    scores = sign * values.double()
    weights = torch.ones_like(scores) if weights is None else weights.double()
    own, order = scores[is_positive].sort(descending=True)
    found = weights[is_positive][order].cumsum(0)
    if not len(found) or not found[-1] > 0:
        raise ArgumentError("at_recall", "needs some positive rows, and a label has none")
    # The slack lets 55 positives of 100 reach 0.55, whose product rounds up.
    needed = found[-1] * (1 if recall == 1 else recall * (1 - 1e-14))
    last = float(own[torch.searchsorted(found, needed)])
    floor = min(sign, 0) if kind.is_probability else -math.inf
    below = float(scores.where(scores < last, floor).max())
    cut = sign * _between(below, last) + 0.0  # Adding 0 keeps a minus sign off a cut of 0.
    is_flagged = last > cut if sign > 0 else -last <= cut
    if not is_flagged or not math.isfinite(cut) or (kind.is_probability and cut in (0, 1)):
        raise ArgumentError(
            "at_recall", f"{recall} is out of reach: too many positives score {sign * last + 0.0:g}"
        )
    return kind.rank(values, cut, None), cut


def _between(low: float, high: float) -> float:
    """A number with few digits, so that the printed cut is the exact one."""
    if math.isinf(low) or math.isinf(high):
        finite = [x for x in (low, high) if math.isfinite(x)] or [0.0]
        reach = max(abs(finite[0]), 1)
        low, high = max(low, finite[0] - reach), min(high, finite[0] + reach)
    rounded = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in rounded if low < cut < high), low)
