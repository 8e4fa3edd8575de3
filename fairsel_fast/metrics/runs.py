"""Running sums over sorted entries, in which those with equal keys count together."""

import torch
from torch import Tensor
from torch.nn.functional import pad


class Runs:
    """The stretches of entries over which every key stays the same."""

    def __init__(self, *keys: Tensor) -> None:
        starts = torch.zeros_like(keys[0], dtype=torch.bool)
        starts[:1] = True
        for key in keys:
            starts[1:] |= key[1:] != key[:-1]
        self.of_entry = starts.cumsum(0).sub_(1)
        self._bounds = pad(starts, (0, 1), value=True).nonzero()[:, 0]

    def sums(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For each run, the sum of the values before it, and the sum through it."""
        at_bounds = pad(values.cumsum(0), (1, 0)).index_select(0, self._bounds)
        return at_bounds[:-1], at_bounds[1:]

    def before(self, values: Tensor) -> Tensor:
        """For each entry, the sum of the values before its run."""
        return self.sums(values)[0][self.of_entry]

    def above(self, values: Tensor) -> Tensor:
        """For each run, the sum of the values before it, and half of its own."""
        return torch.add(*self.sums(values)).div_(2)
