"""Group DRO (Sagawa et al., 2020): weight moves to the (label, group) cells that do worst."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.training.methods.base import Losses, Method, draw_rows
from fairsel_fast.training.model import Classifier, task_loss


class GroupDRO(Method):
    defaults: ClassVar[dict[str, Any]] = {"step_size": 0.01, "adjustment": 0.0}

    # Kept as logarithms, so that a weight that has sunk can still recover.
    log_weights: Tensor
    bonus: Tensor

    def __init__(
        self, model: Classifier, data: Splits, *, step_size: float, adjustment: float
    ) -> None:
        super().__init__(model, data)
        self.step_size = step_size
        self.classes = data.num_classes
        known = data.train.groups != UNKNOWN
        cells = self._cells(data.train.labels, data.train.groups)[known].cpu()
        counts = cells.bincount(minlength=self.classes * len(data.group_names))
        self.known_rows = known.nonzero()[:, 0].cpu()
        self.row_shares = 1 / counts.double()[cells]
        # A cell with no training rows gets no weight, now or later.
        self.register_buffer("log_weights", (counts > 0).float().log().log_softmax(0))
        self.register_buffer("bonus", adjustment / counts.clamp(min=1).sqrt(), persistent=False)

    def order(self) -> Tensor:
        """Rows drawn with replacement, each cell as often as any other. None of unknown group."""
        return self.known_rows[draw_rows(self.row_shares)]

    def steps_in_pass(self, batch_size: int) -> int:
        return -(-len(self.known_rows) // batch_size)

    def forward(self, batch: Batch) -> Losses:
        losses = task_loss(self.model(batch.inputs), batch.labels, reduction="none")
        # A product with a mask needs no sync and no atomic sums on a GPU; bincount needs both.
        every_cell = torch.arange(len(self.log_weights), device=losses.device)
        members = (every_cell[:, None] == self._cells(batch.labels, batch.groups)).to(losses.dtype)
        cell_losses = members @ losses / members.sum(1).clamp(min=1)
        raised = self.log_weights + self.step_size * (cell_losses.detach() + self.bonus)
        self.log_weights.copy_(raised.log_softmax(0))
        loss = self.log_weights.exp() @ cell_losses
        return loss, {"loss": loss}

    def _cells(self, labels: Tensor, groups: Tensor) -> Tensor:
        return self.classes * groups + labels
