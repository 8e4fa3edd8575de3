"""Generated data in which the strongest feature points the wrong way for a minority."""

from pathlib import Path

import torch

from fairsel_fast.data.features import Encoding
from fairsel_fast.data.splits import Split, Splits

FEATURES = 10
MINORITY_SHARE = 0.1
HONEST_SIGNAL = 0.8
MISLEADING_SIGNAL = 1.5


def load(path: Path | None = None, validation: bool = True) -> Splits:
    """Generate the rows. They are the same for every run, as a real data set's would be."""
    if path is not None:
        raise ValueError("spurious is generated and reads no files; leave out the data path")
    return Splits(
        train=_generate(20_000, seed=1),
        validation=_generate(10_000, seed=2) if validation else None,
        test=_generate(50_000, seed=3),
        group_names=[0, 1],
        preprocessing=Encoding.unchanged(FEATURES).describe(),
    )


def _generate(rows: int, seed: int) -> Split:
    generator = torch.Generator().manual_seed(seed)
    groups = (torch.rand(rows, generator=generator) >= MINORITY_SHARE).long()
    labels = torch.randint(2, (rows,), generator=generator)
    inputs = torch.randn(rows, FEATURES, generator=generator)
    sign = 2 * labels - 1
    inputs[:, 0] += HONEST_SIGNAL * sign
    inputs[:, 1] += MISLEADING_SIGNAL * sign * (2 * groups - 1)
    return Split(inputs, labels, groups)
