"""What the penalties share: checks on their arguments, and loading inside other people's models."""

from typing import Any

import torch
from torch import Tensor, nn

from fairsel_fast.ops.checks import check_rows

_PASSED_BY_TRANSFORMERS = "_is_hf_initialized"


class LoadableModule(nn.Module):
    """Starts the tensors that a checkpoint lacks, which from_pretrained leaves as empty memory.

    transformers fills that memory only in layers that it knows. It marks each tensor that it
    loaded, and then each module as it passes.
    """

    _built_on_meta = False  # A subclass sets this once it has its tensors.

    def _reset(self, *tensors: Tensor) -> None:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if name == _PASSED_BY_TRANSFORMERS and self._built_on_meta:
            tensors = [*self.parameters(recurse=False), *self.buffers(recurse=False)]
            if not tensors[0].is_meta:
                self._built_on_meta = False
                self._reset(*(each for each in tensors if not getattr(each, name, False)))
        super().__setattr__(name, value)


def as_floats(argument: str, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{argument} must be a floating-point tensor, not {found}")
    return tensor if dtype is None or tensor.dtype is dtype else tensor.to(dtype)


def ids_of_floats(argument: str, ids: Tensor, check: bool = False) -> Tensor:
    """A fraction must not be truncated. On CUDA it becomes a bad id, unless `check` may wait."""
    whole = ids.frac() == 0
    if (check or ids.is_cpu) and not torch.compiler.is_compiling():
        check_rows(argument, ids, whole, "a whole number")
    return ids.long().masked_fill(~whole, torch.iinfo(torch.int64).min)
