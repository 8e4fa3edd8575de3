"""Generated data: 200 small groups, each with a rule of its own for the label.

The rules are known, so a model's true sufficiency gap can be computed and not just estimated.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.data.features import Encoding
from fairsel_fast.data.splits import Split, Splits

GROUPS, FEATURES = 200, 20
FEWEST_TRAINING_ROWS, MOST_TRAINING_ROWS = 10, 90
VALIDATION_ROWS, TEST_ROWS = 50, 200  # of each group
# Standard deviations: of the weights that all share, and of what is a group's own.
SHARED_WEIGHT, OWN_WEIGHT, OWN_BIAS, OWN_CENTRE = 0.5, 0.15, 0.5, 0.5


class Rules(NamedTuple):
    centres: Tensor
    weights: Tensor
    biases: Tensor


def load(path: Path | None = None, validation: bool = True) -> Splits:
    """Generate the rows. They are the same for every run, as a real data set's would be."""
    if path is not None:
        raise ValueError("many-groups is generated and reads no files; leave out the data path")
    sizes = np.linspace(FEWEST_TRAINING_ROWS, MOST_TRAINING_ROWS, GROUPS).round().astype(int)
    return Splits(
        train=generate(sizes.tolist(), seed=1),
        validation=generate(VALIDATION_ROWS, seed=2) if validation else None,
        test=generate(TEST_ROWS, seed=3),
        group_names=list(range(GROUPS)),
        preprocessing=Encoding.unchanged(FEATURES).describe(),
    )


def generate(rows_each: int | list[int], seed: int) -> Split:
    """Fresh rows, group after group. Seeds 0 to 4 are taken."""
    random = np.random.RandomState(seed)  # Its draws are the same in every NumPy release.
    groups = torch.from_numpy(np.repeat(np.arange(GROUPS), rows_each)).long()
    noise = torch.from_numpy(random.standard_normal((len(groups), FEATURES)))
    inputs = (rules().centres[groups] + noise).float()
    labels = torch.from_numpy(random.random_sample(len(groups))) < true_probs(inputs, groups)
    return Split(inputs, labels.long(), groups)


@cache
def rules() -> Rules:
    random = np.random.RandomState(0)
    shared = random.normal(0, SHARED_WEIGHT, FEATURES)
    centres = random.normal(0, OWN_CENTRE, (GROUPS, FEATURES))
    weights = random.normal(shared, OWN_WEIGHT, (GROUPS, FEATURES))
    return Rules(*map(torch.from_numpy, (centres, weights, random.normal(0, OWN_BIAS, GROUPS))))


def true_probs(inputs: Tensor, groups: Tensor) -> Tensor:
    """P(label = 1 | inputs, group), in float64."""
    return ((inputs * rules().weights[groups]).sum(1) + rules().biases[groups]).sigmoid()


def true_gap(model: Callable[[Tensor], Tensor], bins: int = 10, rows_each: int = 2000) -> float:
    """The sufficiency gap, in the population, of a `model` on the CPU from inputs to logits.

    It is what `score_gaps` estimates with equal-width `bins`. Here true probabilities take the
    place of labels, on many fresh rows.
    """
    rows = generate(rows_each, seed=4)
    batches = list(rows.batches(8192))
    with torch.no_grad():
        probs = torch.cat([model(batch.inputs) for batch in batches]).double().sigmoid()
    truth = torch.cat([true_probs(batch.inputs, batch.groups) for batch in batches])
    cells = bins * rows.groups + (probs * bins).long().clamp(max=bins - 1)
    counts = cells.bincount(minlength=GROUPS * bins).view(GROUPS, bins)
    sums = cells.bincount(truth, GROUPS * bins).view(GROUPS, bins)
    pooled = sums.sum(0) / counts.sum(0).clamp(min=1)
    return float((sums - counts * pooled).abs().sum() / len(rows))
