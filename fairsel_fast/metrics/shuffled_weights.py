"""What becomes of weights when outcomes are shuffled.

Weights that come from sampling groups must stay with their rows, and those that come from sampling
labels must follow the outcomes. A regression within the shuffle's blocks tells them apart.
"""

from dataclasses import replace

import torch
from torch import Tensor

from fairsel_fast.metrics.ranked import Ranked

_FEWEST_ROWS = 10  # Right and wrong ones, before a group's own factor is trusted.
_STANDARD_ERRORS = 4
_TOLERATED = 0.25  # Between the logarithms of two groups' factors.


class UnshuffledWeights(ValueError):
    """The permutation test does not hold for the weights."""

    reason = "the weights depend on the label differently in each group"


def split_weights(rows: Ranked, starts: Tensor) -> tuple[Ranked, float]:
    """The rows as they would weigh if all were right, and the factor for being wrong."""
    if rows.weights is None:
        return rows, 1.0
    wrong, block = (~rows.right).double(), torch.repeat_interleave(starts.diff())
    surprise = wrong - (block.bincount(wrong) / starts.diff())[block]
    logs = rows.weights.log()
    _refuse_factors_by_group(rows, wrong, surprise, logs)
    factor = (surprise @ logs / (surprise @ surprise)).nan_to_num(nan=0.0).exp()
    return replace(rows, weights=rows.weights / factor**wrong), float(factor)


def _refuse_factors_by_group(rows: Ranked, *columns: Tensor) -> None:
    """Such weights mean that a fair model's rows are wrong at different rates in each group."""
    groups, places, *_ = rows.positives

    def total(values: Tensor) -> Tensor:
        return groups.bincount(values).double()

    sizes, errors = groups.bincount(), total(columns[0][places])
    wrong, surprise, logs = (x[places] - (total(x[places]) / sizes)[groups] for x in columns)
    slopes = total(surprise * logs) / total(surprise * wrong)
    spread = total((surprise * (logs - slopes[groups] * wrong)) ** 2).sqrt()
    reach = _STANDARD_ERRORS * spread / total(surprise * wrong).abs()
    trusted = (errors.minimum(sizes - errors) >= _FEWEST_ROWS) & reach.isfinite()
    lows, highs = (slopes - reach)[trusted], (slopes + reach)[trusted]
    if len(lows) and lows.max() - highs.min() > _TOLERATED:
        raise UnshuffledWeights(
            "the permutation test does not hold for these weights, which depend on the label "
            "differently in each group; ask for 0 permutations, and read the intervals instead"
        )
