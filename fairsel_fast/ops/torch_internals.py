"""Every use of a private part of torch. Each has a fallback on public calls.

Any release may remove one of these names, so no other module may use such a name. The times are
for the regularizer's forward and backward on 128 rows, on one core.
"""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import nn

try:
    from torch._C import _are_functorch_transforms_active, _len_torch_dispatch_stack
    from torch._C._autograd import _profiler_enabled
except ImportError:

    def needs_dispatcher() -> bool:
        """No public call can tell, so every call uses the op, which is 1.6 times slower."""
        return True

else:

    def needs_dispatcher() -> bool:
        """Whether a dispatch mode, a transform, the profiler or a tracer must see each op."""
        return bool(
            _len_torch_dispatch_stack()
            or _are_functorch_transforms_active()
            or _profiler_enabled()
            or torch.jit.is_tracing()  # type: ignore[attr-defined]
        )


def _public_stream_handle(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# The handle of a device's current stream, as Inductor and Triton get it. Building the public
# Stream object costs more than a kernel's launch.
stream_handle = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream_handle)


def has_hooks(module: nn.Module) -> bool:
    """If that cannot be told, the head calls its classifier, in about twice the time."""
    try:
        return bool(module._forward_pre_hooks or module._forward_hooks or module._backward_hooks)
    except AttributeError:
        return True


def export_as_dict(kind: type[tuple[object, ...]], fields: Sequence[str]) -> None:
    """Has torch.export save this kind of tuple as a dict of its fields that are not None.

    A program that returns one then loads where this package is not installed. If torch cannot be
    told so, it refuses to export such a program, and a model must return the tensors themselves.
    """

    def flatten(values: tuple[object, ...]) -> tuple[list[object], list[str]]:
        given = {name: x for name, x in zip(fields, values, strict=True) if x is not None}
        return list(given.values()), list(given)

    with suppress(ImportError, AttributeError):
        from torch.utils._pytree import (
            SERIALIZED_TYPE_TO_PYTHON_TYPE,
            SUPPORTED_SERIALIZED_TYPES,
            register_pytree_node,
        )

        name = SUPPORTED_SERIALIZED_TYPES[dict].serialized_type_name
        register_pytree_node(
            kind,
            flatten,
            lambda values, names: kind(map(dict(zip(names, values, strict=True)).get, fields)),
            serialized_type_name=name,
        )
        SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = dict  # Loading must still find the real dict.
