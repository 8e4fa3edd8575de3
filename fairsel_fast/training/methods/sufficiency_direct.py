"""The regularizer's gradients, computed beside its value and not through autograd.

On a small network and batch, an autograd node written in Python costs several times the kernels
that it calls. This gives the same gradients without one, for a step that is `unscaled`.
"""

import torch
from torch import Tensor

from fairsel_fast.nn import SufficiencyRegularizer
from fairsel_fast.ops.sufficiency import run_backward, run_forward
from fairsel_fast.ops.sufficiency_batch import SufficiencyBatch

SLOTS = 2  # A row meets its own head and the drawn one.


class DirectPenalty:
    """Stands in for a regularizer in its sampled form, over passes of `rows` rows on the CPU."""

    def __init__(self, regularizer: SufficiencyRegularizer, lam: float, rows: int) -> None:
        self.heads = regularizer.weight, regularizer.bias
        self.settings = regularizer.group_probs, regularizer.ignore_index, "mean", True
        self.upstream = torch.tensor(float(lam)), torch.tensor(1.0)
        self.rows = rows
        self.drawn, self.used = torch.empty(0, dtype=torch.int64), 0
        self.checked_shape = torch.Size()
        self.gradients: list[Tensor] = []  # Each step is done with them before the next begins.

    @staticmethod
    def fits(features: Tensor) -> bool:
        return features.is_cpu and features.dtype is torch.float32 and features.requires_grad

    def __call__(self, features: Tensor, labels: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """The values of the penalty and the head loss.

        The heads get their gradient now. The features get λ times the penalty's when the task's
        own backward pass reaches them.
        """
        weight, bias = self.heads
        shape = features.shape
        columns = labels.contiguous(), groups.contiguous(), self._draw(shape[0])
        batch = SufficiencyBatch._make(
            (features.contiguous(), weight, bias, *columns, *self.settings)
        )
        if shape != self.checked_shape:  # Batches of one split differ in nothing else.
            batch, self.checked_shape = batch.checked(), shape
            self.gradients = [torch.empty_like(each) for each in batch[:3]]
        for_features, *for_heads = self.gradients
        penalty, head_loss, scale, residuals = run_forward(batch, SLOTS)
        run_backward(batch, *self.upstream, scale, residuals, for_features, for_heads)
        if weight.requires_grad:
            weight.grad, bias.grad = for_heads
        features.register_hook(for_features.add_)
        return penalty, head_loss

    def _draw(self, count: int) -> Tensor:
        """Groups are drawn for one whole pass at a time, so none is left over at a checkpoint."""
        if self.used + count > self.drawn.shape[0]:
            boundaries = self.settings[0][:-1].cumsum(0)
            draws = torch.rand(max(self.rows, count))
            self.drawn, self.used = torch.bucketize(draws, boundaries, right=True), 0
        self.used += count
        return self.drawn[self.used - count : self.used]
