"""What the loop asks of a training method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairsel_fast.data.splits import Batch, Split, Splits
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.model import Classifier, task_loss

# A step returns the loss to descend, and named scalars whose means over the epoch are recorded.
Losses = tuple[Tensor, dict[str, Tensor]]
Step = Callable[[Batch], Losses]
Epoch = dict[str, Any]


@dataclass(frozen=True)
class EpochPlan:
    """Epoch `number` of `epochs`, counting from 1, and what it trains with."""

    number: int
    epochs: int
    rows: Split
    batch_size: int
    optimizer: torch.optim.Optimizer
    engine: Engine

    def batches(self, order: Tensor | None, size: int | None = None) -> Iterator[Batch]:
        title = f"Epoch {self.number}"
        return self.engine.batches(title, self.rows, size or self.batch_size, order)

    def shuffled_batches(self, order: Tensor | None) -> Iterator[Batch]:
        """For an `order` that is random, so that rows of like length may be moved together."""
        return self.batches(self.rows.grouped_by_length(order, self.batch_size))


class Method(nn.Module, ABC):
    """A model and the rule that trains it. What it learns is in `state_dict` or `workspace`."""

    # The constructor's keywords, with their default values.
    defaults: ClassVar[dict[str, Any]] = {}
    # Values for `Settings`, in place of those of the data set.
    usual_settings: ClassVar[dict[str, Any]] = {}
    # The settings that it cannot follow, and so refuses. `class_weight` needs `self.task_loss`.
    unused_settings: ClassVar[tuple[str, ...]] = ("class_weight",)
    # Whether a batch's groups may be a matrix of identities that overlap.
    takes_identities: ClassVar[bool] = False

    class_weights: Tensor | None

    def __init__(self, model: Classifier, data: Splits) -> None:
        super().__init__()
        self.model = model
        self.rows = len(data.train)
        self.row_weights: Tensor | None = None  # If set, rows are drawn in proportion to them.
        self.register_buffer("class_weights", None, persistent=False)
        # Tensors that only training needs. They stay on the CPU, and only checkpoints keep them.
        self.workspace: dict[str, Tensor] = {}

    @classmethod
    def check_options(cls, **options: Any) -> None:
        """Refuse bad options, before any data is read."""

    @classmethod
    def settle_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The options as a run records them: checked, and with none left open."""
        cls.check_options(**options)
        return options

    @classmethod
    def network(cls, usual: Classifier, options: Mapping[str, Any]) -> Classifier:
        """The model that this method trains, given the data set's usual one."""
        return usual

    def balance_classes(self, data: Splits) -> None:
        """Give each class the same total weight in `task_loss`, as the rows are drawn."""
        sizes = data.train.labels.cpu().bincount(self.row_weights, data.num_classes)
        self.class_weights = torch.where(sizes > 0, sizes.sum() / sizes, 0).float() / len(sizes)

    def task_loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        """The cross-entropy under any class weights, which average 1 over an epoch."""
        if self.class_weights is None:
            return task_loss(logits, labels, reduction)
        losses = self.class_weights[labels] * task_loss(logits, labels, "none")
        return losses if reduction == "none" else losses.mean()

    @abstractmethod
    def forward(self, batch: Batch) -> Losses:
        """The usual step. It must not read a value back from the device.

        A CUDA graph replays it for a whole pass without running its Python, so any state that
        changes from step to step must be a tensor that is updated in place.
        """

    def steps(self, plan: EpochPlan) -> Iterator[Losses]:
        """The losses of an epoch. The optimizer descends each before the next is asked for."""
        for step in self.passes():
            yield from map(step, plan.shuffled_batches(self.order()))

    def passes(self) -> Iterator[Step]:
        """One step for each pass over the data that an epoch makes."""
        yield self

    def order(self) -> Tensor | None:
        """The training rows of one pass, or None for all in their own order."""
        return (
            torch.randperm(self.rows) if self.row_weights is None else draw_rows(self.row_weights)
        )

    def steps_in_pass(self, batch_size: int) -> int:
        """The schedule of the learning rate moves on by one epoch in this many steps."""
        return -(-self.rows // batch_size)

    def optimizer(self, lr: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.param_groups(), lr=lr, fused=True)

    def param_groups(self) -> list[dict[str, Any]]:
        return self.model.param_groups()

    def after_epoch(self, plan: EpochPlan) -> dict[str, Tensor]:
        """Further scalars for the epoch's history, which are measured once its steps are done."""
        return {}

    def epoch_warning(self, epoch: Epoch) -> str | None:
        """What has gone wrong in this epoch, if the user should hear of it before the run ends."""
        return None

    def warnings(self, history: Sequence[Epoch]) -> list[str]:
        """Reasons to distrust a run with this history."""
        return []


def check_count(name: str, value: Any, most: int = 1_000_000) -> None:
    if not (isinstance(value, int) and 1 <= value <= most):
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")


def check_number(name: str, value: float, zero: bool = False) -> None:
    if isinstance(value, str):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (0 < value < math.inf or (zero and value == 0)):
        bound = "at least" if zero else "above"
        raise ValueError(f"{name} must be finite and {bound} 0, not {value}")


def draw_rows(weights: Tensor) -> Tensor:
    """As many rows as there are weights, with replacement. `torch.multinomial` stops at 2^24."""
    bounds = weights.double().cumsum(0)
    draws = torch.rand(len(bounds), dtype=torch.float64) * bounds[-1]
    return torch.searchsorted(bounds[:-1], draws, right=True)
