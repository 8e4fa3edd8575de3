"""The sufficiency regularizer, for heads that the caller owns."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from fairsel_fast.ops.checks import check_rows
from fairsel_fast.ops.sufficiency_batch import Batch, compute_dtype
from fairsel_fast.ops.sufficiency_eager import sufficiency_losses

Reduction = Literal["mean", "sum", "none"]


def sufficiency_loss(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    labels: Tensor,
    groups: Tensor,
    *,
    other_groups: Tensor | None = None,
    group_probs: Tensor | Sequence[float] | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    check: bool = False,
) -> Tensor:
    """How much likelier each label is under its own group's head than under another group's.

    Differentiable in `features`, `weight` and `bias`. The result is float64 for float64 features
    and float32 otherwise, with or without autocast.

    Args:
        features: [n, H], in float16, bfloat16, float32 or float64.
        weight: [G, C, H], one linear head for each group. C = 1 is one logit for a binary label.
        bias: [G, C].
        labels: [n] class ids.
        groups: [n] group ids, from 0 to G - 1.
        other_groups: [n] groups drawn independently of the rows, for the sampled form.
        group_probs: [G] group frequencies, for the exact expectation. Give this or `other_groups`.
        ignore_index: rows of this group add nothing, and do not count in the mean.
        reduction: "mean", "sum", or "none" for one value a row.
        check: on CUDA, wait for the device and raise for a bad id, which otherwise gives NaN.
    """
    if (other_groups is None) == (group_probs is None):
        raise TypeError("give one of other_groups (sampled form) and group_probs (exact form)")
    real = compute_dtype(as_floats("features", features).dtype)
    if other_groups is not None:
        other_groups = as_ids("other_groups", other_groups, check)
    else:
        group_probs = torch.as_tensor(group_probs, dtype=real, device=features.device).detach()
    arguments = (
        features,
        as_floats("weight", weight, real),
        as_floats("bias", bias, real),
        as_ids("labels", labels, check),
        as_ids("groups", groups, check),
        other_groups,
        group_probs,
        ignore_index,
        reduction,
        False,
    )
    return run_sufficiency(arguments, check)[0]


def run_sufficiency(arguments: tuple[Any, ...], check: bool) -> tuple[Tensor, ...]:
    """The penalty and, if routed, the head loss, from the fields of a Batch."""
    losses = sufficiency_losses(arguments)
    if check and not losses[0].is_cpu:  # The CPU kernel always checks.
        batch = Batch(*arguments)
        batch.check_ids()
        batch.check_group_probs()
    return losses


def as_floats(argument: str, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{argument} must be a floating-point tensor, not {found}")
    return tensor if dtype is None or tensor.dtype is dtype else tensor.to(dtype)


def as_ids(argument: str, ids: Tensor, check: bool) -> Tensor:
    if not isinstance(ids, Tensor):
        raise TypeError(f"{argument} must be a tensor, not {type(ids).__name__}")
    if ids.dtype is torch.int64:
        return ids
    if not ids.is_floating_point():
        return ids.long()
    # Labels are often floats, as binary cross-entropy wants them. A fraction must not be truncated.
    whole = ids.frac() == 0
    if (check or ids.is_cpu) and not torch.compiler.is_compiling():
        check_rows(argument, ids, whole, "a whole number")
    return ids.long().masked_fill(~whole, torch.iinfo(torch.int64).min)
