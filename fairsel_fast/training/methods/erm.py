"""Empirical risk minimisation: the mean cross-entropy, blind to groups."""

from fairsel_fast.data.splits import Batch
from fairsel_fast.training.methods.base import Losses, Method


class ERM(Method):
    unused_settings = ()
    takes_identities = True

    def forward(self, batch: Batch) -> Losses:
        loss = self.task_loss(self.model(batch.inputs), batch.labels)
        return loss, {"loss": loss}
