"""The shortest way from an ordinary eager call to the regularizer's kernels.

On a small batch, and on a GPU for all but huge ones, Python costs more than the arithmetic. So the
usual call skips the dispatcher and allocates as little as it can. Any other goes through the op.
"""

from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops.checks import explain_refusal
from fairsel_fast.ops.core import address, are_ordinary, can_launch_directly, launch
from fairsel_fast.ops.sufficiency import (
    CHUNK_RESIDUALS,
    addresses,
    input_gradients,
    reached,
    sufficiency,
    sufficiency_head,
)
from fairsel_fast.ops.sufficiency_batch import Gradients, SufficiencyBatch
from fairsel_fast.ops.torch_internals import needs_dispatcher


class _Sufficiency(torch.autograd.Function):
    """For a checked batch with rows and scalar losses. It keeps every residual."""

    @staticmethod
    def forward(ctx: Any, batch: SufficiencyBatch, lam: float, *leaves: Tensor) -> Any:
        described, new = batch.for_kernel(), batch.weight.new_empty
        rows, _, _, classes = described[:4]
        if len(leaves) > 3:
            losses = [new(()), new(()), new(()), new(rows if classes == 1 else (rows, classes))]
            losses.append(new(()))
        else:
            losses = [new(()), new(())] if batch.separate_gradients else [new(())]
        kept = new(2 + rows * batch.slots() * classes)  # The two scales, and then the residuals.
        scales = kept.data_ptr()
        saved = scales, scales + 2 * kept.element_size()
        if not launch("sufficiency", kept, described, addresses(losses, 5), lam, *saved):
            explain_refusal(batch.check_ids)
        ctx.call = described, batch[7:10], lam
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(kept, *batch[:7], *batch[10:])
        return tuple(losses)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Gradients:
        described, settings, lam = ctx.call
        kept, *tensors = ctx.saved_tensors
        batch = SufficiencyBatch(*tensors[:7], *settings, *tensors[7:])
        needs = ctx.needs_input_grad[2:]
        penalty, head_loss, task_loss, logits, total = (*upstream, None, None, None, None)[:5]
        if (
            torch.is_grad_enabled()
            or needs_dispatcher()
            or not are_ordinary(upstream)
            or batch.for_kernel() != described  # Hooks on saved tensors may have moved them.
        ):
            if total is not None:
                penalty, head_loss, task_loss = (
                    share if own is None else own + share
                    for own, share in (
                        (penalty, lam * total),
                        (head_loss, total),
                        (task_loss, total),
                    )
                )
            residuals = kept[2:].view(len(batch.features), batch.slots(), -1)
            given = (penalty, head_loss, task_loss, logits)[: len(needs) - 1]
            saved = kept[:2] if len(needs) > 3 else kept[0], residuals[:, : batch.kept_slots()]
            return None, None, *input_gradients(batch, needs, given, *saved)

        separate = settings[2]
        if total is None:
            needs = reached(needs, separate, (penalty, head_loss, task_loss, logits))
        features = torch.empty_like(tensors[0]) if needs[0] else None
        parameters = list(map(torch.empty_like, batch.parameters())) if True in needs[1:] else []
        logits = None if logits is None else logits.contiguous()
        given_at = tuple(map(address, (penalty, head_loss, task_loss, logits, total)))
        scales = kept.data_ptr()
        inputs = described, given_at, lam, scales, scales + 2 * kept.element_size(), separate
        launch("sufficiency_backward", kept, *inputs, address(features), addresses(parameters, 4))
        if False in needs[1:]:
            found = zip(needs[1:], parameters or needs[1:], strict=True)
            return None, None, features, *(each if need else None for need, each in found)
        return None, None, features, *parameters


def sufficiency_losses(arguments: tuple[Any, ...], lam: float = 0.0) -> tuple[Tensor, ...]:
    """The penalty and, with `separate_gradients`, the head loss. A classifier adds the task loss,
    the logits and the total.

    `arguments` are those of either forward op.
    """
    if can_launch_directly(arguments[:7] + arguments[10:]):
        batch = SufficiencyBatch(*arguments)
        batch = batch if batch.is_valid() else batch.checked()
        features, rows = batch.features, batch.features.shape[0]
        # Backward would hold a chunk of residuals anyway, so that many need not be computed twice.
        fits = batch.kept_slots() or rows * batch.bias.numel() <= CHUNK_RESIDUALS
        if batch.reduction != "none" and fits and rows:
            if features.is_cpu:
                batch.check_weights()
            losses: tuple[Tensor, ...] = _Sufficiency.apply(
                batch, lam, features, *batch.parameters()
            )
            return losses
    if len(arguments) == 10:
        return tuple(sufficiency(*arguments)[: 2 if arguments[9] else 1])
    penalty, head_loss, _, _, task_loss, logits = sufficiency_head(*arguments)
    return penalty, head_loss, task_loss, logits, task_loss + lam * penalty + head_loss
