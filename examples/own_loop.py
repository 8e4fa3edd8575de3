"""The regularizer in a loop of your own, with one module for each overlapping identity.

python examples/own_loop.py
"""

import math

import torch
from generated_rows import FEATURES, generate
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import fairsel_fast as fs

IDENTITIES = ["minority", "young"]
WIDTH = 32


def rows_with_identities(rows: int, seed: int):
    """A row may have both identities or neither. NaN marks a tenth as not rated."""
    data = generate(rows, seed).datasets
    identities = torch.stack([data["groups"] == 0, data["inputs"][:, 2] > 0.5], 1).float()
    identities[::10] = math.nan
    return data["inputs"], data["labels"], identities


def main(lam: float = 0.7) -> fs.CoverageAreas:
    torch.manual_seed(0)
    inputs, labels, identities = rows_with_identities(8000, seed=1)
    # Each identity makes two groups, without it and with it. The regularizer skips group -100.
    groups = identities.nan_to_num(-100).long()

    featurizer, output = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.SELU()), nn.Linear(WIDTH, 1)
    regularizers = [fs.SufficiencyRegularizer(WIDTH, num_groups=2) for _ in IDENTITIES]
    network = {"params": [*featurizer.parameters(), *output.parameters()], "lr": 3e-3}
    optimizer = torch.optim.Adam([network, *(each.param_group() for each in regularizers)])

    for _ in range(5):
        for batch in torch.randperm(len(labels)).split(128):
            features = featurizer(inputs[batch])
            loss = binary_cross_entropy_with_logits(output(features)[:, 0], labels[batch].float())
            for regularizer, column in zip(regularizers, groups[batch].T, strict=True):
                penalty, head_loss = regularizer(features, labels[batch], column)
                loss = loss + lam * penalty + head_loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    inputs, labels, identities = rows_with_identities(20_000, seed=2)
    logits = output(featurizer(inputs))
    return fs.coverage_areas(labels, fs.Identities(identities, names=IDENTITIES), logits=logits)


if __name__ == "__main__":
    print(f"Without the penalty: {main(lam=0)}\n\nWith it: {main()}")
