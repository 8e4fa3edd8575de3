"""The ops ``sufficiency`` and ``sufficiency_backward``, and the gradients of the first.

Each takes the fields of a SufficiencyBatch first.

``sufficiency`` returns the penalty, the head loss, and what its backward needs: the factor that the
reduction applied, and the residuals. Note [Slots] in csrc/common/sufficiency.h explains those.
``sufficiency_backward`` returns a list: the features' gradient if wanted, then the weight's and
the bias's if wanted.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops import sufficiency_fallback
from fairsel_fast.ops.checks import checked, explain_refusal
from fairsel_fast.ops.core import LIBRARY, address, define_op, launch
from fairsel_fast.ops.sufficiency_batch import SCHEMA, SufficiencyBatch

# The most residuals that backward holds at once, where it has to compute them again.
CHUNK_RESIDUALS = 2**21

Outputs = tuple[Tensor, Tensor, Tensor, Tensor]
Gradients = tuple[Tensor | None, ...]


def _empty_outputs(batch: SufficiencyBatch, slots: int) -> Outputs:
    rows, new = batch.features.shape[0], batch.weight.new_empty
    loss = (rows,) if batch.reduction == "none" else ()
    return new(loss), new(loss), new(()), new((rows, slots, batch.weight.shape[1]))


def _forward_fake(*arguments: Any) -> Outputs:
    batch = SufficiencyBatch(*arguments).checked()
    return _empty_outputs(batch, batch.kept_slots())


def run_forward(batch: SufficiencyBatch, slots: int) -> Outputs:
    penalty, head_loss, scale, residuals = _empty_outputs(batch, slots)
    if batch.features.shape[0] == 0:
        return penalty.zero_(), head_loss.zero_(), scale.fill_(1), residuals
    losses = penalty.data_ptr(), head_loss.data_ptr(), scale.data_ptr()
    kept = residuals.data_ptr() if slots else 0
    if not launch("sufficiency", batch.features, batch.for_kernel(), *losses, kept):
        explain_refusal(batch.check_ids)
    return penalty, head_loss, scale, residuals


def _forward_kernel(*arguments: Any) -> Outputs:
    batch = SufficiencyBatch(*arguments).checked()
    if batch.features.is_cpu:
        batch.check_group_probs()
    return run_forward(batch, batch.kept_slots())


def _chunks(batch: SufficiencyBatch) -> Iterator[tuple[slice, SufficiencyBatch]]:
    """For the exact form with many groups, whose residuals would fill an [n, G, C] tensor."""
    size = max(CHUNK_RESIDUALS // batch.bias.numel(), 1)
    for begin in range(0, len(batch.features), size):
        rows = slice(begin, begin + size)
        features, labels, groups = batch.features[rows], batch.labels[rows], batch.groups[rows]
        yield rows, batch._replace(features=features, labels=labels, groups=groups)


def _empty_gradients(
    batch: SufficiencyBatch, want_features: bool, want_heads: bool
) -> list[Tensor]:
    features = [torch.empty_like(batch.features)] if want_features else []
    heads = [torch.empty_like(batch.weight), torch.empty_like(batch.bias)] if want_heads else []
    return features + heads


def _backward_fake(*arguments: Any) -> list[Tensor]:
    return _empty_gradients(SufficiencyBatch(*arguments[:-6]).checked(), *arguments[-2:])


def _backward_kernel(*arguments: Any) -> list[Tensor]:
    batch = SufficiencyBatch._make(arguments[:-6]).checked()
    grad_penalty, grad_head_loss, scale, residuals, want_features, want_heads = arguments[-6:]
    rows, real, device = batch.features.shape[0], (batch.bias.dtype,), batch.bias.device
    loss = (rows,) if batch.reduction == "none" else ()
    if grad_penalty is not None:
        grad_penalty = checked("grad_penalty", grad_penalty, loss, real, device)
    if grad_head_loss is not None:
        grad_head_loss = checked("grad_head_loss", grad_head_loss, loss, real, device)
    scale = checked("scale", scale, (), real, device)
    slots = batch.kept_slots()
    residuals = checked("residuals", residuals, (rows, slots, batch.bias.shape[1]), real, device)

    gradients = _empty_gradients(batch, want_features, want_heads)
    features = gradients[0] if want_features else None
    heads = gradients[-2:] if want_heads else []
    if rows == 0:
        return [gradient.zero_() for gradient in gradients]
    if slots:
        run_backward(batch, grad_penalty, grad_head_loss, scale, residuals, features, heads)
    else:
        _run_backward_in_chunks(batch, grad_penalty, grad_head_loss, scale, features, heads)
    return gradients


def run_backward(
    batch: SufficiencyBatch,
    grad_penalty: Tensor | None,
    grad_head_loss: Tensor | None,
    scale: Tensor,
    residuals: Tensor,
    features: Tensor | None,
    heads: list[Tensor],
) -> None:
    launch(
        "sufficiency_backward",
        batch.features,
        batch.for_kernel(),
        address(grad_penalty),
        address(grad_head_loss),
        scale.data_ptr(),
        residuals.data_ptr(),
        batch.separate_gradients,
        address(features),
        *(map(address, heads) if heads else (0, 0)),
    )


def _run_backward_in_chunks(
    batch: SufficiencyBatch,
    grad_penalty: Tensor | None,
    grad_head_loss: Tensor | None,
    scale: Tensor,
    features: Tensor | None,
    heads: list[Tensor],
) -> None:
    for rows, chunk in _chunks(batch):
        penalty, head_loss, chunk_features = (
            tensor[rows] if tensor is not None and tensor.dim() else tensor
            for tensor in (grad_penalty, grad_head_loss, features)
        )
        residuals = run_forward(chunk, chunk.slots())[3]
        shares = [torch.empty_like(total) for total in heads] if rows.start else heads
        run_backward(chunk, penalty, head_loss, scale, residuals, chunk_features, shares)
        for total, share in zip(heads, shares, strict=True) if rows.start else ():
            total += share


sufficiency = define_op(
    f"sufficiency({SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    kernel=_forward_kernel,
    fallback=sufficiency_fallback.sufficiency,
    fake=_forward_fake,
)

sufficiency_backward = define_op(
    f"sufficiency_backward({SCHEMA}, Tensor? grad_penalty, Tensor? grad_head_loss, Tensor scale, "
    "Tensor residuals, bool want_features, bool want_heads) -> Tensor[]",
    kernel=_backward_kernel,
    fallback=sufficiency_fallback.sufficiency_backward,
    fake=_backward_fake,
)


def wanted_gradients(
    ctx: Any, penalty: Tensor | None, head_loss: Tensor | None
) -> tuple[bool, bool]:
    """Whether the features get a gradient, and whether the heads do."""
    features, weight, bias = ctx.needs_input_grad[:3]
    if ctx.settings[-1]:  # separate_gradients
        return features and penalty is not None, (weight or bias) and head_loss is not None
    return features, weight or bias


def input_gradients(
    ctx: Any, saved: tuple[Any, ...], penalty: Tensor | None, head_loss: Tensor | None
) -> Gradients:
    """Those of the features, the weight and the bias, through the backward op."""
    features, heads = wanted_gradients(ctx, penalty, head_loss)
    # Gradients are enabled here only under create_graph, which needs a differentiable backward.
    run = (
        sufficiency_fallback.sufficiency_backward
        if torch.is_grad_enabled()
        else sufficiency_backward
    )
    found = run(*saved[:7], *ctx.settings, penalty, head_loss, *saved[7:], features, heads)
    return found[0] if features else None, *(found[-2:] if heads else (None, None))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    ctx.save_for_backward(*inputs[:7], *output[2:])
    ctx.settings = inputs[7:]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[2:])


def _backward(ctx: Any, penalty: Tensor | None, head_loss: Tensor | None, *_: Any) -> Gradients:
    return *input_gradients(ctx, ctx.saved_tensors, penalty, head_loss), *(None,) * 7


torch.library.register_autograd(
    "fairsel_fast::sufficiency", _backward, setup_context=_save, lib=LIBRARY
)
