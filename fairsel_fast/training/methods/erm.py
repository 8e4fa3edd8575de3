"""Empirical risk minimisation: the mean cross-entropy, blind to groups."""

from fairsel_fast.data.splits import Batch
from fairsel_fast.training.methods.base import Losses, Method
from fairsel_fast.training.model import task_loss


class ERM(Method):
    def forward(self, batch: Batch) -> Losses:
        loss = task_loss(self.model(batch.inputs), batch.labels)
        return loss, {"loss": loss}
