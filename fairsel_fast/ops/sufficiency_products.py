"""The regularizer's linear algebra as matrix products, where a row meets many heads or classes.

The kernels take one dot product at a time, which suits two heads. Here torch's BLAS multiplies
and the kernel is left with the likelihoods. This serves the CPU alone. Each product is given
its output, which keeps autocast from narrowing it.
"""

import torch
from torch import Tensor

from fairsel_fast.ops.sufficiency_batch import Batch

# For each row. Below these the heads stay in cache, and the kernels are the quicker.
FEWEST_WEIGHTS, FEWEST_LOGITS = 2**16, 64


def pays(batch: Batch) -> bool:
    """A product computes every head, so the sampled form gains only with very few of them."""
    (num_groups, classes, width), slots = batch.weight.shape, batch.slots()
    many = slots * classes * width >= FEWEST_WEIGHTS and slots * classes >= FEWEST_LOGITS
    return many and num_groups <= slots + 1 and batch.features.is_cpu


def logits(batch: Batch) -> Tensor:
    """[n, slots, classes]. Rows whose ids are ignored or bad get any head's."""
    features, weight = batch.features.to(batch.weight.dtype), batch.weight.flatten(0, 1)
    every = weight.new_empty(len(features), *batch.bias.shape)
    torch.addmm(batch.bias.flatten(), features, weight.T, out=every.flatten(1))
    if batch.other_groups is None:
        return every
    rows, own, other = _indices(batch)
    return every[rows[:, None], torch.stack([own, other], 1)]


def backward(
    batch: Batch,
    grad_penalty: Tensor | None,
    grad_head_loss: Tensor | None,
    scale: Tensor,
    residuals: Tensor,
    features: Tensor | None,
    heads: list[Tensor],
) -> None:
    """Fills the gradients, as the kernel does."""
    batch.check_ids()
    penalty, head_loss = (
        scale * (0 if each is None else each.reshape(-1, 1))
        for each in (grad_penalty, grad_head_loss)
    )
    gradient = None
    if features is not None:
        gradient = _logit_gradient(batch, residuals, penalty, head_loss * (not batch.routed))
        weight = batch.weight.flatten(0, 1)
        wide = features if features.dtype is weight.dtype else weight.new_empty(features.shape)
        features.copy_(torch.mm(gradient, weight, out=wide))
    if heads:
        if gradient is None or batch.routed:
            gradient = _logit_gradient(batch, residuals, penalty * (not batch.routed), head_loss)
        inputs, ignored = batch.features.to(gradient.dtype), batch.groups == batch.ignore_index
        if ignored.any():  # Their features may be NaN.
            inputs = inputs.masked_fill(ignored[:, None], 0)
        torch.mm(gradient.T, inputs, out=heads[0].flatten(0, 1))
        torch.sum(gradient, 0, out=heads[1].view(-1))


def _indices(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    other = batch.groups if batch.other_groups is None else batch.other_groups
    last = len(batch.weight) - 1
    return torch.arange(len(other)), batch.groups.clamp(0, last), other.clamp(0, last)


def _logit_gradient(batch: Batch, residuals: Tensor, penalty: Tensor, head_loss: Tensor) -> Tensor:
    """[n, groups * classes], from the upstream gradients. See Note [Slots]."""
    (rows, own, other), probs = _indices(batch), batch.group_probs
    if probs is not None:  # An unused head loss must not give 0 / 0 where P(group) is 0.
        head_loss = (head_loss / probs[own, None]).nan_to_num(nan=0.0)
    if batch.other_groups is None:
        assert probs is not None
        gradient, own_residuals = residuals * (-penalty * probs)[..., None], residuals[rows, own]
    else:
        penalty, own_residuals = penalty * (own != other)[:, None], residuals[:, 0]
        gradient = residuals.new_zeros(len(rows), *batch.bias.shape)
        gradient[rows, other] = residuals[:, 1] * -penalty
    gradient[rows, own] += own_residuals * (penalty - head_loss)
    return gradient.flatten(1)
