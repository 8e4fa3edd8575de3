"""The op ``class_confidence``: from logits [rows, classes], each row's kappa and its argmax.

A row that holds a NaN gets a NaN confidence.
"""

import math

import torch
from torch import Tensor

from fairsel_fast.ops.checks import MAX_CLASSES, check_between, checked
from fairsel_fast.ops.core import FLOAT_DTYPES, address, array, define_op, launch


def _empty(logits: Tensor) -> tuple[Tensor, Tensor]:
    if logits.dim() != 2:
        raise ValueError(f"logits must have shape [rows, classes], not {list(logits.shape)}")
    rows, classes = logits.shape
    check_between("the number of classes", classes, 2, MAX_CLASSES)
    return logits.new_empty(rows, dtype=torch.float64), logits.new_empty(rows, dtype=torch.int32)


def _kernel(logits: Tensor) -> tuple[Tensor, Tensor]:
    confidence, predictions = _empty(logits)
    logits = checked("logits", logits, logits.shape, FLOAT_DTYPES, logits.device)
    if len(logits):
        outputs = address(confidence), address(predictions)
        launch("class_confidence", logits, array(logits), *logits.shape, *outputs)
    return confidence, predictions


def class_confidence_fallback(logits: Tensor) -> tuple[Tensor, Tensor]:
    def lead(ahead: Tensor, behind: Tensor) -> Tensor:
        return (ahead - behind).masked_fill(ahead == behind, 0.0)  # Equal infinities tie.

    # The logits are sorted first, so that the sum does not depend on the order of the classes.
    ordered = logits.double().sort(dim=1, descending=True).values
    others = lead(ordered[:, 1:], ordered[:, 1:2]).exp().mean(1)
    confidence = (lead(ordered[:, 0], ordered[:, 1]) - others.log()) / 2
    return confidence.masked_fill(logits.isnan().any(1), math.nan), logits.argmax(1).int()


class_confidence = define_op(
    "class_confidence(Tensor logits) -> (Tensor, Tensor)",
    kernel=_kernel,
    fallback=class_confidence_fallback,
    fake=_empty,
)
