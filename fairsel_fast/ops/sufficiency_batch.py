"""The leading arguments of the regularizer's ops, and the checks on them."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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
HEAD_SCHEMA = (
    SCHEMA.replace("routed", "separate_gradients")
    + ", Tensor classifier_weight, Tensor classifier_bias, Tensor? weights"
)

Gradients = tuple[Tensor | None, ...]

MAX_OUTPUTS = 2**30  # Groups times classes.

_INT64 = (torch.int64,)


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype of the heads, the arithmetic and the losses for such features."""
    return dtype if dtype is torch.float64 else torch.float32


def full_precision(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if torch.compiler.is_compiling() or torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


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
    group_probs: Tensor | None  # Both forms divide the head loss by these.
    ignore_index: int
    reduction: str
    # Whether the penalty's gradient reaches only the features, and the head loss's only the heads.
    separate_gradients: bool
    classifier_weight: Tensor | None = None
    classifier_bias: Tensor | None = None
    weights: Tensor | None = None  # Each row may have a weight.

    def arguments(self) -> tuple[Any, ...]:
        """Returns the arguments of the forward op for this batch."""
        return tuple(self)[: 10 if self.classifier_weight is None else 13]

    def parameters(self) -> tuple[Any, ...]:
        if self.classifier_weight is None:
            return self.weight, self.bias
        return self.weight, self.bias, self.classifier_weight, self.classifier_bias

    def checked(self) -> "SufficiencyBatch":
        """Checks the shapes and types, and returns the batch contiguous."""
        features, weight, bias, labels, groups, others, probs, _, reduction, *_ = self
        if features.dim() != 2:
            raise ValueError(f"features must have shape [n, H], not {list(features.shape)}")
        if weight.dim() != 3 or weight.numel() == 0:
            raise ValueError(f"weight must have shape [G, C, H], none 0, not {list(weight.shape)}")
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {REDUCTIONS}, not {reduction!r}")
        if others is None and probs is None:
            raise ValueError("other_groups or group_probs must be given")
        if (self.classifier_weight is None) != (self.classifier_bias is None):
            raise ValueError("classifier_weight and classifier_bias must be given together")
        (rows, width), (num_groups, classes, _) = features.shape, weight.shape
        checks.check_between("groups times classes", num_groups * classes, 1, MAX_OUTPUTS)
        device, real, check = features.device, (compute_dtype(features.dtype),), checks.checked

        def if_given(name: str, *shape: int, dtypes: tuple[torch.dtype] = real) -> Tensor | None:
            tensor = getattr(self, name)
            return None if tensor is None else check(name, tensor, shape, dtypes, device)

        return SufficiencyBatch(
            check("features", features, (rows, width), FLOAT_DTYPES, device),
            check("weight", weight, (num_groups, classes, width), real, device),
            check("bias", bias, (num_groups, classes), real, device),
            check("labels", labels, (rows,), _INT64, device),
            check("groups", groups, (rows,), _INT64, device),
            if_given("other_groups", rows, dtypes=_INT64),
            if_given("group_probs", num_groups),
            *self[7:10],
            if_given("classifier_weight", classes, width),
            if_given("classifier_bias", classes),
            if_given("weights", rows),
        )

    def check_ids(self) -> None:
        """Raises for the first bad id. On CUDA this waits for the device."""
        num_groups, classes, _ = self.weight.shape
        ignored = self.groups == self.ignore_index
        unlabelled = self.labels == self.ignore_index
        if self.classifier_weight is None:  # Nothing then reads the label of an ignored group.
            unlabelled |= ignored
        checks.check_ids("groups", self.groups.masked_fill(ignored, 0), num_groups)
        checks.check_ids("labels", self.labels.masked_fill(unlabelled, 0), max(classes, 2))
        if self.other_groups is not None:
            checks.check_ids("other_groups", self.other_groups.masked_fill(ignored, 0), num_groups)

    def check_weights(self) -> None:
        """Checks the rows' weights and the groups' frequencies. On CUDA this waits."""
        if self.weights is not None:
            good = (self.weights >= 0) & self.weights.isfinite()
            checks.check_rows("weights", self.weights, good, "a finite number, 0 or more")
        if self.group_probs is None:
            return
        probs = self.group_probs.tolist()
        check_probabilities(probs)
        if self.separate_gradients and 0 in probs:  # The head loss divides by it.
            impossible = torch.isin(self.groups, (self.group_probs == 0).nonzero())
            impossible &= (self.labels >= 0) & (self.labels < max(self.weight.shape[1], 2))
            checks.check_rows("groups", self.groups, ~impossible, "a group of probability above 0")

    def loss_shapes(self) -> list[tuple[int, ...]]:
        """Returns the shapes of the penalty, the head loss, and any task loss and logits."""
        rows, classes = self.features.shape[0], self.bias.shape[1]
        loss = (rows,) if self.reduction == "none" else ()
        logits = (rows,) if classes == 1 else (rows, classes)
        return [loss, loss] if self.classifier_weight is None else [loss, loss, loss, logits]

    def slots(self) -> int:
        """Counts the heads that score each row, including any classifier."""
        groups = self.weight.shape[0] if self.other_groups is None else 2
        return groups + (self.classifier_weight is not None)

    def kept_slots(self) -> int:
        """Counts the heads whose residuals are saved: all, unless they outgrow the features."""
        slots, (num_groups, classes, width) = self.slots(), self.weight.shape
        few = self.other_groups is not None or num_groups <= 2
        return slots if few or slots * classes <= width else 0

    def for_kernel(self) -> tuple[Any, ...]:
        features, weight, bias, labels, groups, others, probs, ignore_index, reduction, *_ = self
        num_groups, classes, width = weight.shape
        classifier = address(self.classifier_weight), address(self.classifier_bias)
        return (
            features.shape[0],
            width,
            num_groups,
            classes,
            (features.data_ptr(), DTYPE_CODES[features.dtype]),
            (weight.data_ptr(), bias.data_ptr(), *classifier),
            labels.data_ptr(),
            groups.data_ptr(),
            address(others),
            address(probs),
            address(self.weights),
            ignore_index,
            REDUCTIONS.index(reduction),
        )


class Backward(NamedTuple):
    """A backward op takes these arguments after the batch."""

    upstream: Gradients  # In the order of `loss_shapes`.
    scale: Tensor
    residuals: Tensor
    want_features: bool
    want_heads: bool

    @staticmethod
    def read(arguments: tuple[Any, ...]) -> tuple[SufficiencyBatch, "Backward"]:
        fields = 13 if len(arguments) > 16 else 10
        batch = SufficiencyBatch(*arguments[:fields]).checked()
        return batch, Backward(arguments[fields:-4], *arguments[-4:])
