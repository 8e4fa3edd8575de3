"""The shortest way from an ordinary eager call to the regularizer's kernels.

On a small batch, and on a GPU for all but huge ones, Python costs more than the arithmetic. So the
usual call skips the dispatcher and allocates as little as it can. Any other goes through the op.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fairsel_fast.ops.checks import explain_refusal
from fairsel_fast.ops.core import address, cuda_problem, launch
from fairsel_fast.ops.sufficiency import (
    CHUNK_RESIDUALS,
    Gradients,
    input_gradients,
    sufficiency,
    wanted_gradients,
)
from fairsel_fast.ops.sufficiency_batch import SufficiencyBatch
from fairsel_fast.ops.torch_internals import needs_dispatcher

# A subclass of Tensor may want to intercept the op.
_ORDINARY_TYPES = {Tensor, nn.Parameter, type(None)}


class _Sufficiency(torch.autograd.Function):
    """For a checked batch with rows and scalar losses. It keeps every residual."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, batch: SufficiencyBatch
    ) -> tuple[Tensor, ...]:
        ctx.described = described = batch.for_kernel()
        ctx.settings = batch[7:]
        # The scale, room for a head loss that nobody wants, and then the residuals.
        kept = weight.new_empty(2 + features.shape[0] * batch.slots() * bias.shape[1])
        scale, size = kept.data_ptr(), kept.element_size()
        losses: tuple[Tensor, ...] = (weight.new_empty(()),)
        head_loss = scale + size
        if batch.separate_gradients:
            losses += (weight.new_empty(()),)
            head_loss = losses[1].data_ptr()
            ctx.set_materialize_grads(False)
        outputs = losses[0].data_ptr(), head_loss, scale, scale + 2 * size
        if not launch("sufficiency", features, described, *outputs):
            explain_refusal(batch.check_ids)
        ctx.save_for_backward(*batch[:7], kept)
        return losses

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Gradients:
        penalty, head_loss = (*upstream, None)[:2]
        *tensors, kept = ctx.saved_tensors
        batch = SufficiencyBatch(*tensors, *ctx.settings)
        if (
            torch.is_grad_enabled()
            or needs_dispatcher()
            or not _ORDINARY_TYPES.issuperset(map(type, upstream))
            or batch.for_kernel() != ctx.described  # Hooks on saved tensors may have moved them.
        ):
            residuals = kept[2:].view(len(batch.features), batch.slots(), -1)
            residuals = residuals[:, : batch.kept_slots()]
            return *input_gradients(ctx, (*tensors, kept[0], residuals), penalty, head_loss), None
        want_features, want_heads = wanted_gradients(ctx, penalty, head_loss)
        features = torch.empty_like(batch.features) if want_features else None
        weight = torch.empty_like(batch.weight) if want_heads else None
        bias = torch.empty_like(batch.bias) if want_heads else None
        scale = kept.data_ptr()
        inputs = address(penalty), address(head_loss), scale, scale + 2 * kept.element_size()
        outputs = address(features), address(weight), address(bias)
        separate = batch.separate_gradients
        launch("sufficiency_backward", kept, ctx.described, *inputs, separate, *outputs)
        return features, weight, bias, None


def sufficiency_losses(arguments: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """The penalty and, with `separate_gradients`, the head loss.

    `arguments` are the fields of a SufficiencyBatch.
    """
    features = arguments[0]
    if (
        not torch.compiler.is_compiling()
        and _ORDINARY_TYPES.issuperset(map(type, arguments[:7]))
        and (features.is_cpu or (features.is_cuda and not cuda_problem(features.get_device())))
        and not needs_dispatcher()
    ):
        batch = SufficiencyBatch._make(arguments)
        batch = batch if batch.is_valid() else batch.checked()
        # Backward would hold a chunk of residuals anyway, so that many need not be computed twice.
        fits = batch.kept_slots() or len(features) * batch.bias.numel() <= CHUNK_RESIDUALS
        if batch.reduction != "none" and fits and features.numel():
            if batch.group_probs is not None and features.is_cpu:
                batch.check_group_probs()
            return tuple(_Sufficiency.apply(*batch[:3], batch))
    return tuple(sufficiency(*arguments)[: 2 if arguments[-1] else 1])
