"""The leading arguments of the regularizer's ops, and the checks on them."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

from fairsel_fast.common.errors import RowError
from fairsel_fast.ops import checks
from fairsel_fast.ops.core import DTYPE_CODES, FLOAT_DTYPES, address

REDUCTIONS = ("mean", "sum", "none")

# Callers of the ops may pass `routed` by name. It is the field `separate_gradients` below.
SCHEMA = (
    "Tensor features, Tensor weight, Tensor bias, Tensor labels, Tensor groups, "
    "Tensor? other_groups, Tensor? group_probs, int ignore_index, str reduction, bool routed"
)

MAX_OUTPUTS = 2**30  # Groups times classes.

_INT64 = (torch.int64,)
_DEVICE = attrgetter("device")


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type of the heads, the arithmetic and the losses, for features of this type."""
    return dtype if dtype is torch.float64 else torch.float32


_REALS = {dtype: compute_dtype(dtype) for dtype in FLOAT_DTYPES}


def check_probabilities(probs: Sequence[float]) -> None:
    # The slack allows for probabilities that were rounded to bfloat16 or typed by hand.
    if min(probs) >= 0 and abs(sum(probs) - 1) <= 0.011:
        return
    for group, prob in enumerate(probs):
        if not 0 <= prob < math.inf:
            raise RowError("group_probs", group, prob, "a probability")
    raise ValueError(f"group_probs must sum to 1, not {sum(probs):g}")


class SufficiencyBatch(NamedTuple):
    features: Tensor
    weight: Tensor
    bias: Tensor
    labels: Tensor
    groups: Tensor
    other_groups: Tensor | None  # None selects the exact form.
    group_probs: Tensor | None  # Divides the head loss in either form.
    ignore_index: int
    reduction: str
    # Whether the penalty's gradient reaches only the features, and the head loss's only the heads.
    separate_gradients: bool

    def is_valid(self) -> bool:
        """Whether `checked` would change nothing, in a fraction of its time."""
        features, weight, bias, labels, groups, others, probs, _, reduction, _ = self
        ids = groups if others is None else others
        if features.dim() != 2 or weight.dim() != 3 or (others is None and probs is None):
            return False
        (rows, width), (num_groups, classes, head_width) = features.shape, weight.shape
        tensors = (features, weight, bias, labels, groups, ids, bias if probs is None else probs)
        return (
            width == head_width > 0
            and 0 < num_groups * classes <= MAX_OUTPUTS
            and bias.shape == (num_groups, classes)
            and labels.shape == groups.shape == ids.shape == (rows,)
            and (probs is None or probs.shape == (num_groups,))
            and labels.dtype is groups.dtype is ids.dtype is torch.int64
            and _REALS.get(features.dtype) is weight.dtype is bias.dtype is tensors[-1].dtype
            and reduction in REDUCTIONS
            and len(set(map(_DEVICE, tensors))) == 1
            and all(map(Tensor.is_contiguous, tensors))
        )

    def checked(self) -> "SufficiencyBatch":
        """The same batch, contiguous, once its shapes and types are found valid."""
        features, weight, bias, labels, groups, others, probs, _, reduction, _ = self
        if features.dim() != 2:
            raise ValueError(f"features must have shape [n, H], not {list(features.shape)}")
        if weight.dim() != 3 or weight.numel() == 0:
            raise ValueError(f"weight must have shape [G, C, H], none 0, not {list(weight.shape)}")
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {REDUCTIONS}, not {reduction!r}")
        if others is None and probs is None:
            raise ValueError("other_groups or group_probs must be given")
        (rows, width), (num_groups, classes, _) = features.shape, weight.shape
        checks.check_between("groups times classes", num_groups * classes, 1, MAX_OUTPUTS)
        device, real, check = features.device, (compute_dtype(features.dtype),), checks.checked
        return SufficiencyBatch(
            check("features", features, (rows, width), FLOAT_DTYPES, device),
            check("weight", weight, (num_groups, classes, width), real, device),
            check("bias", bias, (num_groups, classes), real, device),
            check("labels", labels, (rows,), _INT64, device),
            check("groups", groups, (rows,), _INT64, device),
            None if others is None else check("other_groups", others, (rows,), _INT64, device),
            None if probs is None else check("group_probs", probs, (num_groups,), real, device),
            *self[7:],
        )

    def check_ids(self) -> None:
        """Names the bad id. On CUDA this waits for the device."""
        num_groups, classes, _ = self.weight.shape
        ignored = self.groups == self.ignore_index
        checks.check_ids("groups", self.groups.masked_fill(ignored, 0), num_groups)
        checks.check_ids("labels", self.labels.masked_fill(ignored, 0), max(classes, 2))
        if self.other_groups is not None:
            checks.check_ids("other_groups", self.other_groups.masked_fill(ignored, 0), num_groups)

    def check_group_probs(self) -> None:
        """On CUDA this waits for the device."""
        if self.group_probs is None:
            return
        probs = self.group_probs.tolist()
        check_probabilities(probs)
        if self.separate_gradients and 0 in probs:  # The head loss divides by it.
            impossible = torch.isin(self.groups, (self.group_probs == 0).nonzero())
            checks.check_rows("groups", self.groups, ~impossible, "a group of probability above 0")

    def slots(self) -> int:
        """The number of heads that each row meets."""
        return self.weight.shape[0] if self.other_groups is None else 2

    def kept_slots(self) -> int:
        """The slots whose residuals forward keeps: all, unless they outgrow the features."""
        slots, (_, classes, width) = self.slots(), self.weight.shape
        return slots if slots <= 2 or slots * classes <= width else 0

    def for_kernel(self) -> tuple[object, ...]:
        features, weight, bias, labels, groups, others, probs, ignore_index, reduction, _ = self
        num_groups, classes, width = weight.shape
        return (
            features.shape[0],
            width,
            num_groups,
            classes,
            (features.data_ptr(), DTYPE_CODES[features.dtype]),
            weight.data_ptr(),
            bias.data_ptr(),
            labels.data_ptr(),
            groups.data_ptr(),
            address(others),
            address(probs),
            ignore_index,
            REDUCTIONS.index(reduction),
        )
