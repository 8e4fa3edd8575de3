"""The regularizer under autograd: through its op, or straight to the kernels where that is safe."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fairsel_fast.ops import sufficiency as ops
from fairsel_fast.ops import sufficiency_twin
from fairsel_fast.ops.core import cuda_problem
from fairsel_fast.ops.registry import LIBRARY
from fairsel_fast.ops.sufficiency_batch import Batch

Gradients = tuple[Tensor | None, ...]


def _save(ctx: Any, inputs: tuple[Any, ...], output: ops.Outputs) -> None:
    ctx.save_for_backward(*inputs[:7], *output[2:])
    ctx.settings = inputs[7:]
    ctx.set_materialize_grads(False)


def _gradients(
    ctx: Any, penalty: Tensor | None, head_loss: Tensor | None, run: Callable[..., list[Tensor]]
) -> Gradients:
    """Those of the features, the weight and the bias."""
    *tensors, scale, residuals = ctx.saved_tensors
    features, weight, bias = ctx.needs_input_grad[:3]
    heads, routed = weight or bias, ctx.settings[-1]
    if routed:
        features, heads = features and penalty is not None, heads and head_loss is not None
    # Gradients are enabled here only under create_graph, which needs a differentiable backward.
    if torch.is_grad_enabled():
        run = sufficiency_twin.sufficiency_backward
    found = run(*tensors, *ctx.settings, penalty, head_loss, scale, residuals, features, heads)
    return found[0] if features else None, *(found[-2:] if heads else (None, None))


def _setup_op(ctx: Any, inputs: tuple[Any, ...], output: ops.Outputs) -> None:
    _save(ctx, inputs, output)
    ctx.mark_non_differentiable(*output[2:])


def _op_backward(ctx: Any, penalty: Tensor | None, head_loss: Tensor | None, *_: Any) -> Gradients:
    return *_gradients(ctx, penalty, head_loss, ops.sufficiency_backward), *(None,) * 7


torch.library.register_autograd(
    "fairsel_fast::sufficiency", _op_backward, setup_context=_setup_op, lib=LIBRARY
)


class _Sufficiency(torch.autograd.Function):
    """The op's own kernels and gradients, without two trips through the dispatcher."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        outputs = ops.forward_kernel(batch)
        _save(ctx, batch, outputs)
        return outputs[:2]

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Gradients:
        penalty, head_loss = upstream
        plain = _PLAIN.issuperset(map(type, upstream)) and not _watched()
        run = ops.backward_kernel if plain else ops.sufficiency_backward
        return *_gradients(ctx, penalty, head_loss, run), None


_PLAIN = {Tensor, nn.Parameter, type(None)}


def _watched() -> bool:
    """Whether something must see the op: a tracer, a dispatch mode, a transform or the profiler."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._autograd._profiler_enabled()
    )


def sufficiency_losses(arguments: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
    """The penalty and the head loss, from the fields of a Batch.

    On a small batch the dispatcher costs more than the kernels, so plain eager calls skip it.
    """
    features = arguments[0]
    losses: tuple[Tensor, Tensor]
    if (
        torch.compiler.is_compiling()
        or not _PLAIN.issuperset(map(type, arguments[:7]))
        or not (features.is_cpu or (features.is_cuda and not cuda_problem(features.get_device())))
        or _watched()
    ):
        losses = ops.sufficiency(*arguments)[:2]
    else:
        batch = Batch._make(arguments).checked()
        losses = _Sufficiency.apply(*batch[:3], batch)
    return losses
