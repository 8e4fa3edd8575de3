"""The shortest way from an ordinary eager call to the regularizer's kernels.

On a small batch, and on a GPU for all but huge ones, Python costs more than the arithmetic. So the
usual call skips the dispatcher, and csrc/sufficiency_eager.h checks and allocates for it. Any other
call goes through the op, which is also where every error is raised.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from fairsel_fast.ops.core import cuda_problem, launch
from fairsel_fast.ops.sufficiency import (
    CHUNK_RESIDUALS,
    input_gradients,
    sufficiency,
    sufficiency_head,
)
from fairsel_fast.ops.sufficiency_batch import REDUCTIONS, Gradients, SufficiencyBatch
from fairsel_fast.ops.torch_internals import needs_dispatcher

TORCH = getattr(Tensor, "__dlpack_c_exchange_api__", None), Tensor, nn.Parameter, torch.empty_like
_SCALAR_REDUCTIONS = {name: REDUCTIONS.index(name) for name in ("mean", "sum")}


class EagerOptions(NamedTuple):
    ignore_index: int
    reduction: int
    separate_gradients: bool
    lam: float
    estimates: bool  # Whether the call takes the groups' frequencies from counts.
    max_residuals: int  # Backward would hold a chunk anyway, so that many are kept.


def _any_negated(tensors: tuple[Any, ...]) -> bool:
    """DLPack does not carry the sign of a lazily negated view, which the dispatcher resolves."""
    for tensor in tensors:
        # Most are None, for which `isinstance` takes a slow path.
        if tensor is not None and isinstance(tensor, Tensor) and tensor.is_neg():
            return True
    return False


class _Attach(torch.autograd.Function):
    """Attaches losses that are already computed to autograd's graph."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *leaves: Tensor) -> Any:
        outputs, tensors, ctx.settings = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors[:5], outputs[1], *tensors[6:], outputs[0])
        return outputs[2:]

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Gradients:
        saved, needs, gradients = ctx.saved_tensors, ctx.needs_input_grad[1:], None
        if len(upstream) > 3 and upstream[3] is not None:
            upstream = *upstream[:3], upstream[3].contiguous(), upstream[4]
        if not (torch.is_grad_enabled() or needs_dispatcher() or _any_negated(upstream)):
            call = TORCH, saved, ctx.settings, saved[-1], upstream, needs
            gradients = launch("sufficiency_eager_backward", saved[0], *call)
        return None, *(
            gradients or _through_op(saved, EagerOptions(*ctx.settings), upstream, needs)
        )


def _through_op(
    saved: tuple[Any, ...], settings: EagerOptions, upstream: Gradients, needs: tuple[bool, ...]
) -> Gradients:
    """Runs the backward op, as second derivatives, tracers and saved-tensor hooks need."""
    *tensors, kept = saved
    (num_groups, classes), rows, kept = tensors[2].shape, len(tensors[0]), kept.contiguous()
    size = settings.estimates * num_groups
    probs, scales, residuals = kept.split([size, 2, len(kept) - size - 2])
    tensors[6] = probs if settings.estimates else tensors[6]
    options = settings.ignore_index, REDUCTIONS[settings.reduction], settings.separate_gradients
    batch = SufficiencyBatch._make([*tensors[:7], *options, *tensors[7:]])
    *given, total = (*upstream, None, None, None, None)[:5]
    if total is not None:
        for at, share in enumerate((settings.lam * total, total, total)):
            given[at] = share if (own := given[at]) is None else own + share
    residuals = residuals.view(rows, -1, classes)[:, : batch.kept_slots()]
    if batch.classifier_weight is None:
        return input_gradients(batch, needs, tuple(given[:2]), scales[0], residuals)
    return input_gradients(batch, needs, tuple(given), scales, residuals)


def eager_losses(
    tensors: tuple[Any, ...],
    options: tuple[int, str, bool],
    lam: float = 0.0,
    uniforms: Tensor | None = None,
    counts: Tensor | None = None,
    counting: bool = False,
) -> tuple[Tensor, ...] | None:
    """Returns what `op_losses` does, or None if the call must go through the op.

    Args:
        tensors, options: those of a SufficiencyBatch, and its other fields.
        uniforms: one for each row, to draw its other group by.
        counts: the groups' rows so far, for their frequencies. `counting` adds this batch.
    """
    features, (ignore_index, reduction, separate) = tensors[0], options
    if (
        torch.compiler.is_compiling()
        or not (features.is_cpu or (features.is_cuda and not cuda_problem(features.get_device())))
        or needs_dispatcher()
        or _any_negated(tensors)
        or isinstance(lam, Tensor)
        or (code := _SCALAR_REDUCTIONS.get(reduction)) is None
    ):
        return None
    # A plain tuple is quicker to make than EagerOptions.
    settings = ignore_index, code, separate, lam, counts is not None, CHUNK_RESIDUALS
    outputs = launch(
        "sufficiency_eager", features, TORCH, tensors, settings, uniforms, counts, counting
    )
    if outputs is None:
        return None
    leaves = tensors[:3] if tensors[7] is None else tensors[:3] + tensors[7:9]
    losses: tuple[Tensor, ...] = _Attach.apply((outputs, tensors, settings), *leaves)
    return losses


def op_losses(batch: SufficiencyBatch, lam: float = 0.0) -> tuple[Tensor, ...]:
    """Returns the penalty and, with `separate_gradients`, the head loss.

    A classifier adds the task loss, the logits and the total.
    """
    if not torch.compiler.is_compiling() and any(
        unpack_dual(each).tangent is not None for each in (batch.features, *batch.parameters())
    ):  # The op would give a derivative of 0.
        raise NotImplementedError("the sufficiency regularizer has no forward-mode derivative")
    if batch.classifier_weight is None:
        return tuple(sufficiency(*batch[:10])[: 1 + batch.separate_gradients])
    penalty, head_loss, _, _, task_loss, logits = sufficiency_head(*batch)
    return penalty, head_loss, task_loss, logits, task_loss + lam * penalty + head_loss
