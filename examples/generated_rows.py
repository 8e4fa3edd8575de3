"""Generated rows for the examples: the strongest feature points the wrong way for a minority."""

import torch
from torch.utils.data import StackDataset

FEATURES = 4
GROUP_PROBS = [0.2, 0.8]


def generate(rows: int, seed: int) -> StackDataset:
    """Each item is a dict of inputs, labels, groups and ids."""
    random = torch.Generator().manual_seed(seed)
    groups = (torch.rand(rows, generator=random) >= GROUP_PROBS[0]).long()
    labels = torch.randint(2, (rows,), generator=random)
    inputs = torch.randn(rows, FEATURES, generator=random)
    inputs[:, 0] += 0.8 * (2 * labels - 1)
    inputs[:, 1] += 1.5 * (2 * labels - 1) * (2 * groups - 1)
    return StackDataset(inputs=inputs, labels=labels, groups=groups, ids=torch.arange(rows))
