"""Which part of a row's weight stays with it in a shuffle, and which follows its outcome."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.ranked import Ranked, gathered
from fairsel_fast.counts.rates import FDR
from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.ops.sums import sums_by

_FEWEST_ROWS = 10  # Right and wrong ones, before a group's own factor is trusted.
_STANDARD_ERRORS = 4
_TOLERATED = 0.25  # Between the logarithms of two groups' factors.


class UnshuffledWeights(ValueError):
    """The permutation test does not hold for the weights."""

    reason = "the weights depend on the label differently in each group"


def split_weights(rows: Ranked, starts: Tensor) -> tuple[Ranked, float]:
    """The rows as they would weigh if all were right, and the factor for being wrong.

    Weights that come from sampling groups must stay with their rows in a shuffle, and those from
    sampling labels must follow the outcomes. A regression within the blocks tells them apart.
    """
    if rows.weights is None or not (rows.is_weighted and len(rows)):
        return rows, 1.0
    wrong, block = (~rows.right).double(), torch.repeat_interleave(starts.diff().int())
    surprise = gathered(sums_by(block, wrong) / starts.diff(), block).neg_().add_(wrong)
    logs = rows.weights.log()
    _refuse_factors_by_group(rows, surprise, logs)
    factor = float((surprise @ logs / (surprise @ surprise)).nan_to_num(nan=0.0).exp())
    return replace(rows, weights=rows.weights.where(rows.right, rows.weights / factor)), factor


def _refuse_factors_by_group(rows: Ranked, surprise: Tensor, logs: Tensor) -> None:
    """Such weights mean that a fair model's rows are wrong at different rates in each group.

    Each group's slope and its standard error follow from sums of powers, so no rows are listed.
    """
    everyone = rows.ends_reaching([1])

    def sums_of(values: Tensor | None) -> Array:
        table = replace(rows, weights=values, counts=None).tally_by_flags(everyone, 1)[0, 0, :-1]
        return np.asarray(torch.stack(FDR.split(table)).cpu())

    # These are sums of the surprise to the power 0, 1 and 2, times a power of the logarithm. Each
    # is [that power, wrong and right, groups].
    plain, once, twice = (
        np.array([sums_of(x) for x in _powers(factor, logs)]) for factor in _powers(None, surprise)
    )
    counts, sizes = plain[0], plain[0].sum(0)
    mean_surprise, mean_log = ratio(once[0].sum(0), sizes), ratio(plain[1].sum(0), sizes)
    # From here on, the surprise and being wrong are measured from their means in each group.
    twice += mean_surprise * (mean_surprise * plain - 2 * once)
    once -= mean_surprise * plain
    wrong = np.array([[1], [0]]) - ratio(counts[0], sizes)
    covariance = (once[0] * wrong).sum(0)
    slopes = ratio(once[1].sum(0), covariance)
    fitted_log = mean_log + slopes * wrong
    squares = (twice[2] - 2 * fitted_log * twice[1] + fitted_log**2 * twice[0]).sum(0)
    reach = _STANDARD_ERRORS * ratio(squares.clip(0) ** 0.5, covariance)
    trusted = (counts.min(0) >= _FEWEST_ROWS) & np.isfinite(reach)
    lows, highs = (slopes - reach)[trusted], (slopes + reach)[trusted]
    if len(lows) and lows.max() - highs.min() > _TOLERATED:
        raise UnshuffledWeights(
            "the permutation test does not hold for these weights, which depend on the label "
            "differently in each group; ask for 0 permutations, and read the intervals instead"
        )


def _powers(factor: Tensor | None, values: Tensor) -> Iterator[Tensor | None]:
    """The factor times the powers 0, 1 and 2 of the values. None stands for 1."""
    yield factor
    yield (first := values if factor is None else factor * values)
    yield first * values
