"""Registers an op: its kernel for CPU and CUDA, and its plain PyTorch twin for other devices."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops.core import cuda_problem

LIBRARY = torch.library.Library("fairsel_fast", "DEF")

Implementation = Callable[..., Any]


@functools.cache
def _warn_once(device_type: str, reason: str) -> None:
    warnings.warn(
        f"Using plain PyTorch, which is slower, for {device_type} tensors: {reason}.", stacklevel=2
    )


def define_op(
    schema: str, *, kernel: Implementation, twin: Implementation, fake: Implementation
) -> Implementation:
    """The op's first argument must be a tensor. Returns the op."""

    def without_kernel(
        first: Tensor, *rest: object, reason: str = "it has no kernel for them"
    ) -> Any:
        _warn_once(first.device.type, reason)
        return twin(first, *rest)

    def on_cuda(first: Tensor, *rest: object) -> Any:
        # With the first argument on the CPU, the kernel's own check reports the mix of devices.
        problem = first.is_cuda and cuda_problem(first.get_device())
        return without_kernel(first, *rest, reason=problem) if problem else kernel(first, *rest)

    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, kernel, "CPU")
    LIBRARY.impl(name, on_cuda, "CUDA")
    LIBRARY.impl(name, without_kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fairsel_fast::{name}", fake, lib=LIBRARY)
    op: Implementation = getattr(torch.ops.fairsel_fast, name).default
    return op
