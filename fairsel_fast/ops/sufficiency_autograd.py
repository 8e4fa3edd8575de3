"""The gradients of the op ``sufficiency``."""

from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops import sufficiency as ops
from fairsel_fast.ops import sufficiency_fallback
from fairsel_fast.ops.core import LIBRARY

Gradients = tuple[Tensor | None, ...]


def wanted_gradients(
    ctx: Any, penalty: Tensor | None, head_loss: Tensor | None
) -> tuple[bool, bool]:
    """Whether the features get a gradient, and whether the heads do."""
    features, weight, bias = ctx.needs_input_grad[:3]
    if ctx.settings[-1]:  # Routed.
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
        else ops.sufficiency_backward
    )
    found = run(*saved[:7], *ctx.settings, penalty, head_loss, *saved[7:], features, heads)
    return found[0] if features else None, *(found[-2:] if heads else (None, None))


def _save(ctx: Any, inputs: tuple[Any, ...], output: ops.Outputs) -> None:
    ctx.save_for_backward(*inputs[:7], *output[2:])
    ctx.settings = inputs[7:]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[2:])


def _backward(ctx: Any, penalty: Tensor | None, head_loss: Tensor | None, *_: Any) -> Gradients:
    return *input_gradients(ctx, ctx.saved_tensors, penalty, head_loss), *(None,) * 7


torch.library.register_autograd(
    "fairsel_fast::sufficiency", _backward, setup_context=_save, lib=LIBRARY
)
