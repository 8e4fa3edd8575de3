"""What the loop asks of a training method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.training.model import Classifier

# A step returns the loss to descend, and named scalars whose means over the epoch are recorded.
Losses = tuple[Tensor, dict[str, Tensor]]
Step = Callable[[Batch], Losses]
Epoch = dict[str, Any]


class Method(nn.Module, ABC):
    """A model and the rule that trains it. All that it learns is in its `state_dict`."""

    # The constructor's keywords, with their default values.
    defaults: ClassVar[dict[str, Any]] = {}

    # The loop sets this while each step starts with no gradients and its loss gets one backward
    # pass, with no scaling. A step may then supply some gradients itself.
    unscaled = False

    def __init__(self, model: Classifier, data: Splits) -> None:
        super().__init__()
        self.model = model
        self.rows = len(data.train)

    @classmethod
    def check_options(cls, **options: Any) -> None:
        """Refuse bad options, before any data is read."""

    @abstractmethod
    def forward(self, batch: Batch) -> Losses:
        """The usual step. It must not read a value back from the device."""

    def passes(self) -> Iterator[Step]:
        """One step for each pass over the data that an epoch makes."""
        yield self

    def order(self) -> Tensor:
        """The training rows of one pass."""
        return torch.randperm(self.rows)

    def optimizer(self, lr: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.param_groups(), lr=lr, fused=True)

    def param_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.model.parameters()}]

    def warnings(self, history: Sequence[Epoch]) -> list[str]:
        """Reasons to distrust a run with this history."""
        return []


def draw_rows(weights: Tensor) -> Tensor:
    """As many rows as there are weights, with replacement. `torch.multinomial` stops at 2^24."""
    bounds = weights.double().cumsum(0)
    draws = torch.rand(len(bounds), dtype=torch.float64) * bounds[-1]
    return torch.searchsorted(bounds[:-1], draws, right=True)
