"""A linear classifier and the sufficiency regularizer, fused."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fairsel_fast.inputs.columns import number
from fairsel_fast.nn.base import as_floats
from fairsel_fast.nn.regularizer import Reduction, SufficiencyRegularizer
from fairsel_fast.ops.sufficiency_batch import compute_dtype, full_precision
from fairsel_fast.ops.torch_internals import export_as_dict, has_hooks


class HeadOutput(NamedTuple):
    """Without labels, only the logits are there, and the losses are None."""

    loss: Tensor  # task_loss + lam * penalty + head_loss
    logits: Tensor  # [n] for two classes, and [n, num_classes] for more.
    task_loss: Tensor
    penalty: Tensor
    head_loss: Tensor


class _ExportedOutput(tuple[Tensor | None, ...]):
    """A `HeadOutput` while torch.export traces. Loading a named tuple would need its class."""

    def __getattr__(self, name: str) -> Tensor | None:
        if name not in HeadOutput._fields:
            raise AttributeError(name)
        return self[HeadOutput._fields.index(name)]


export_as_dict(_ExportedOutput, HeadOutput._fields)


class SufficiencyHead(nn.Module):
    """A model's last layer, its cross-entropy and the regularizer, in one pass over the features.

    ``head(features, labels, groups).loss`` is the whole objective, and ``head(features).logits``
    predicts. The result equals that of `classifier` and `regularizer` called in turn. It is float64
    for float64 features and float32 otherwise, with or without autocast. A classifier that has
    been replaced, wrapped or hooked is called as it is, and not fused.

    Args:
        lam: the penalty's weight in `loss`. It may be changed between steps.
        ignore_index: a row of this group counts in the task loss alone, and one with this label in
            no loss.

    The others are those of `SufficiencyRegularizer`.
    """

    def __init__(
        self,
        in_features: int,
        num_groups: int,
        num_classes: int = 2,
        lam: float = 0.7,
        group_probs: Tensor | Sequence[float] | None = None,
        exact: bool = False,
        *,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
        check: bool = False,
    ) -> None:
        super().__init__()
        self.lam = number("lam", lam)
        if not 0 <= self.lam < math.inf:
            raise ValueError(f"lam must be finite and at least 0, not {lam}")
        regularizer = SufficiencyRegularizer(
            in_features,
            num_groups,
            num_classes,
            group_probs,
            exact,
            ignore_index=ignore_index,
            reduction=reduction,
            check=check,
        )
        if 0 <= ignore_index < num_classes:
            raise ValueError(f"ignore_index must not be one of the classes, but is {ignore_index}")
        self.classifier = nn.Linear(regularizer.in_features, regularizer.bias.shape[1])
        self.regularizer = regularizer
        regularizer.start_from(self.classifier)

    def forward(
        self,
        features: Tensor,
        labels: Tensor | None = None,
        groups: Tensor | None = None,
        *,
        weights: Tensor | None = None,
    ) -> HeadOutput:
        """`features` is [n, H], and the others [n]. With `weights`, the means are weighted."""
        real, classifier = compute_dtype(as_floats("features", features).dtype), self.classifier
        layer = None
        if (
            type(classifier).forward is nn.Linear.forward
            and not has_hooks(classifier)
            and (bias := classifier.bias) is not None
        ):
            layer = as_floats("weight", classifier.weight, real), as_floats("bias", bias, real)
        if labels is None and groups is None and weights is None:
            if layer is None:
                logits = classifier(features).to(real).squeeze(-1)
            else:
                with full_precision(features.device):  # Logits of 16 bits would tie.
                    logits = nn.functional.linear(features.to(real), *layer).squeeze(-1)
            output = HeadOutput(None, logits, None, None, None)  # type: ignore[arg-type]
            if torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling():
                return cast(HeadOutput, _ExportedOutput(output))
            return output
        if labels is None or groups is None:
            raise TypeError(
                "give both labels and groups for the losses, or features alone to predict. "
                f"A row of unknown group takes the group {self.regularizer.ignore_index}"
            )
        if weights is not None:
            if not isinstance(weights, Tensor) or weights.requires_grad:
                raise TypeError(
                    "weights must be a tensor that needs no gradient; for one that does, use "
                    'reduction="none"'
                )
            weights = weights.to(real).contiguous()
        if layer is None:
            return self._unfused(features, labels, groups, weights)
        losses = self.regularizer.losses(features, labels, groups, (*layer, weights), self.lam)
        penalty, head_loss, task_loss, logits, loss = losses
        return HeadOutput(loss, logits, task_loss, penalty, head_loss)

    def _unfused(
        self, features: Tensor, labels: Tensor, groups: Tensor, weights: Tensor | None
    ) -> HeadOutput:
        regularizer, logits = self.regularizer, self.forward(features).logits
        # A classifier of zeros stands in, so that the rows are checked and counted as usual.
        zeros = map(logits.new_zeros, (regularizer.weight.shape[1:], regularizer.bias.shape[1:]))
        penalty, head_loss, *_ = regularizer.losses(features, labels, groups, (*zeros, weights))
        counted = (labels.long() != regularizer.ignore_index).to(logits.dtype)
        by_class = logits if logits.dim() == 2 else nn.functional.pad(logits[:, None], (1, 0))
        task_loss = nn.functional.cross_entropy(
            by_class, labels.long(), ignore_index=regularizer.ignore_index, reduction="none"
        )
        if weights is not None:
            task_loss, counted = task_loss * weights, counted * weights
        if regularizer.reduction != "none":
            total = counted.sum()
            is_mean = (total != 0) & (regularizer.reduction == "mean")
            task_loss = task_loss.sum() / total.where(is_mean, 1.0)
        loss = task_loss + self.lam * penalty + head_loss
        return HeadOutput(loss, logits, task_loss, penalty, head_loss)

    def extra_repr(self) -> str:
        return f"lam={self.lam}"
