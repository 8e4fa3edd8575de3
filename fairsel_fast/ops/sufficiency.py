"""The ops ``sufficiency`` and ``sufficiency_head``, the op for each one's backward, and autograd.

Each takes the fields of a SufficiencyBatch first; the head's have the last three too.

``sufficiency`` returns the penalty, the head loss, and what its backward needs: the factor that the
reduction applied, and the residuals. Note [Slots] in csrc/common/sufficiency.h explains those.
``sufficiency_head`` also returns the task loss and the logits, and a second factor for the task.
A backward op returns a list: the features' gradient if wanted, then each parameter's if wanted.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops import sufficiency_fallback
from fairsel_fast.ops.checks import checked, explain_refusal
from fairsel_fast.ops.core import LIBRARY, address, define_op, launch
from fairsel_fast.ops.sufficiency_batch import (
    HEAD_SCHEMA,
    SCHEMA,
    Backward,
    Gradients,
    SufficiencyBatch,
)

# The most residuals that backward holds at once, where it has to compute them again.
CHUNK_RESIDUALS = 2**21


def _addresses(tensors: Sequence[Tensor | None]) -> tuple[int, ...]:
    """Returns four addresses of losses or parameters. The last two are the classifier's."""
    return (*map(address, tensors), 0, 0, 0, 0)[:4]


def _empty_outputs(batch: SufficiencyBatch, slots: int) -> tuple[Tensor, ...]:
    new = batch.weight.new_empty
    penalty, head_loss, *task = map(new, batch.loss_shapes())
    residuals = new((batch.features.shape[0], slots, batch.bias.shape[1]))
    return penalty, head_loss, new((2,) if task else ()), residuals, *task


def _forward_fake(*arguments: Any) -> tuple[Tensor, ...]:
    batch = SufficiencyBatch(*arguments).checked()
    return _empty_outputs(batch, batch.kept_slots())


def _run_forward(batch: SufficiencyBatch, slots: int) -> tuple[Tensor, ...]:
    _, _, scale, residuals, *_ = outputs = _empty_outputs(batch, slots)
    losses = outputs[:2] + outputs[4:]
    if batch.features.shape[0] == 0:
        for loss in losses:
            loss.zero_()
        scale.fill_(1)
        return outputs
    saved = scale.data_ptr(), residuals.data_ptr() if slots else 0
    if not launch("sufficiency", scale, batch.for_kernel(), _addresses(losses), *saved):
        explain_refusal(batch.check_ids)
    return outputs


def _forward_kernel(*arguments: Any) -> tuple[Tensor, ...]:
    batch = SufficiencyBatch(*arguments).checked()
    if batch.features.is_cpu:
        batch.check_weights()
    return _run_forward(batch, batch.kept_slots())


def _empty_gradients(batch: SufficiencyBatch, call: Backward) -> list[Tensor]:
    features = [batch.features] if call.want_features else []
    return list(
        map(torch.empty_like, [*features, *(batch.parameters() if call.want_heads else ())])
    )


def _backward_fake(*arguments: Any) -> list[Tensor]:
    return _empty_gradients(*Backward.read(arguments))


def _backward_kernel(*arguments: Any) -> list[Tensor]:
    batch, call = Backward.read(arguments)
    rows, real, device = batch.features.shape[0], (batch.bias.dtype,), batch.bias.device
    names = "grad_penalty", "grad_head_loss", "grad_task_loss", "grad_logits"
    upstream = [
        None if given is None else checked(name, given, shape, real, device)
        for name, given, shape in zip(names, call.upstream, batch.loss_shapes(), strict=False)
    ]
    scale = checked("scale", call.scale, (2,) if len(upstream) > 2 else (), real, device)
    shape = rows, batch.kept_slots(), batch.bias.shape[1]
    residuals = checked("residuals", call.residuals, shape, real, device)

    gradients = _empty_gradients(batch, call)
    if rows == 0:
        return [gradient.zero_() for gradient in gradients]
    features = gradients[0] if call.want_features else None
    totals = gradients[call.want_features :]
    for part, chunk, own_residuals in _chunks(batch, residuals):
        shares = list(map(torch.empty_like, totals)) if part.start else totals
        *given, out = (x if x is None or x.dim() == 0 else x[part] for x in (*upstream, features))
        inputs = _addresses(given), scale.data_ptr(), own_residuals.data_ptr()
        outputs = batch.separate_gradients, address(out), _addresses(shares)
        launch("sufficiency_backward", scale, chunk.for_kernel(), *inputs, *outputs)
        for total, share in zip(totals, shares, strict=True) if part.start else ():
            total += share
    return gradients


def _chunks(
    batch: SufficiencyBatch, residuals: Tensor
) -> Iterator[tuple[slice, SufficiencyBatch, Tensor]]:
    """Yields rows with their residuals, which the exact form recomputes for many groups."""
    if residuals.numel():
        yield slice(None), batch, residuals
        return
    size = max(CHUNK_RESIDUALS // batch.bias.numel(), 1)
    for begin in range(0, len(batch.features), size):
        rows = slice(begin, begin + size)
        by_row = {
            name: getattr(batch, name) for name in ("features", "labels", "groups", "weights")
        }
        chunk = batch._replace(**{name: x[rows] for name, x in by_row.items() if x is not None})
        yield rows, chunk, _run_forward(chunk, chunk.slots())[3]


def _define(name: str, schema: str, losses: Sequence[str]) -> tuple[Any, Any]:
    upstream = ", ".join(f"Tensor? grad_{loss}" for loss in losses)
    forward = define_op(
        f"{name}({schema}) -> ({', '.join(['Tensor'] * (len(losses) + 2))})",
        kernel=_forward_kernel,
        fallback=sufficiency_fallback.sufficiency,
        fake=_forward_fake,
    )
    backward = define_op(
        f"{name}_backward({schema}, {upstream}, Tensor scale, Tensor residuals, "
        "bool want_features, bool want_heads) -> Tensor[]",
        kernel=_backward_kernel,
        fallback=sufficiency_fallback.sufficiency_backward,
        fake=_backward_fake,
    )
    torch.library.register_autograd(
        f"fairsel_fast::{name}", _backward, setup_context=_save, lib=LIBRARY
    )
    return forward, backward


def reached(needs: Sequence[bool], separate: bool, upstream: Sequence[object]) -> list[bool]:
    """Says which of the inputs that need a gradient will get one.

    One that no given loss depends on gets None and not zeros, which would move it under momentum.
    """
    penalty, head_loss, *task = (given is not None for given in upstream)
    classifier, either = any(task), penalty or head_loss
    features, heads = (penalty, head_loss) if separate else (either, either)
    reach = features or classifier, heads, heads, classifier, classifier
    return [need and reaches for need, reaches in zip(needs, reach, strict=False)]


def input_gradients(
    batch: SufficiencyBatch, needs: Sequence[bool], upstream: Gradients, *saved: Tensor
) -> Gradients:
    """Computes the gradients of the features and each parameter with the backward op."""
    wanted = reached(needs, batch.separate_gradients, upstream)
    run = sufficiency_head_backward if len(upstream) > 2 else sufficiency_backward
    if torch.is_grad_enabled():  # Only under create_graph, which needs a differentiable backward.
        run = sufficiency_fallback.sufficiency_backward
    computed = run(*batch.arguments(), *upstream, *saved, wanted[0], any(wanted[1:]))
    return tuple(computed[at - (not wanted[0])] if want else None for at, want in enumerate(wanted))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:7], *inputs[10:], *output[2:4])
    ctx.settings = inputs[7:10]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[2:4])


def _backward(ctx: Any, *upstream: Tensor | None) -> Gradients:
    *tensors, scale, residuals = ctx.saved_tensors
    batch = SufficiencyBatch(*tensors[:7], *ctx.settings, *tensors[7:])
    needs = ctx.needs_input_grad[:3] + ctx.needs_input_grad[10:12]
    gradients = input_gradients(batch, needs, upstream[:2] + upstream[4:], scale, residuals)
    return (*gradients[:3], *(None,) * 7, *gradients[3:], None)[: len(ctx.needs_input_grad)]


sufficiency, sufficiency_backward = _define("sufficiency", SCHEMA, ["penalty", "head_loss"])
sufficiency_head, sufficiency_head_backward = _define(
    "sufficiency_head", HEAD_SCHEMA, ["penalty", "head_loss", "task_loss", "logits"]
)
