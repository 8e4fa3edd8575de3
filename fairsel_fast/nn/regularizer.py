"""The sufficiency regularizer: a function for the caller's own heads, and a module with heads."""

import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from fairsel_fast.nn.base import LoadableModule, as_floats, ids_of_floats
from fairsel_fast.nn.watch import Watch
from fairsel_fast.ops.checks import MAX_CLASSES, MAX_GROUPS, check_between, whole_number
from fairsel_fast.ops.sufficiency_batch import (
    MAX_OUTPUTS,
    REDUCTIONS,
    SufficiencyBatch,
    check_probabilities,
    compute_dtype,
)
from fairsel_fast.ops.sufficiency_eager import eager_losses, op_losses
from fairsel_fast.ops.torch_internals import needs_dispatcher

Reduction = Literal["mean", "sum", "none"]
_NO_TASK = None, None, None
# Adam moves every weight by about its rate, and so a head's logit by the rate times the width. On
# wide features a fixed rate makes the heads differ by noise, which an encoder learns to exploit.
HEAD_LR, HEAD_LR_WIDTH = 1e-2, 80
# With Adam's usual momentum of 0.9, the heads chase where the features were ten steps ago. A deep
# network then circles round them, and the penalty swings far below 0.
HEAD_BETAS = (0.5, 0.999)
# Fitted heads give a penalty of about 0 or more. Far below it, the features are fooling the heads.
LAGGING_PENALTY = -0.02
WATCHED_STEPS = 50  # The mean penalty of this many steps is checked at a time.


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
        ignore_index: rows of this group, or with this label, add nothing and do not count in the
            mean. If it is also a class id, it applies to groups alone.
        reduction: "mean", "sum", or "none" for one value a row.
        check: on CUDA, wait for the device and raise for a bad id, which otherwise gives NaN.
    """
    if (other_groups is None) == (group_probs is None):
        raise TypeError("give one of other_groups (sampled form) and group_probs (exact form)")
    real = compute_dtype(as_floats("features", features).dtype)
    if other_groups is not None:
        other_groups = _as_ids("other_groups", other_groups, check)
    else:
        group_probs = torch.as_tensor(group_probs, dtype=real, device=features.device).detach()
    heads = as_floats("weight", weight, real), as_floats("bias", bias, real)
    ids = _as_ids("labels", labels, check), _as_ids("groups", groups, check), other_groups
    tensors = features.contiguous(), *heads, *ids, group_probs, *_NO_TASK
    options = ignore_index, reduction, False
    found = None if check else eager_losses(tensors, options)
    return (found or _checked_losses(tensors, options, check))[0]


class SufficiencyRegularizer(LoadableModule):
    """Pushes features to say no more about the label once the group is known.

    A call returns ``(penalty, head_loss)``; add both to the task's loss. The penalty's gradient
    reaches only the features, and the head loss's only this module's heads.

    Args:
        in_features: the width of the features.
        num_groups: groups are ids from 0 to ``num_groups - 1``.
        num_classes: two classes use one logit for each head.
        group_probs: the groups' frequencies in the training set. Left out, they are estimated
            from the rows seen so far in training mode, plus one row of each group.
        exact: use the expectation over groups, not one drawn group for each row. It has no
            sampling noise, and its arithmetic grows with `num_groups`.
        ignore_index: rows of this group, or with this label, add nothing and do not count in the
            means or the frequencies. If it is also a class id, it applies to groups alone.
        reduction: "mean", "sum", or "none" for one value a row.
        check: on CUDA, wait for the device and raise for a bad id, which otherwise gives NaN.
    """

    group_counts: Tensor

    def __init__(
        self,
        in_features: int,
        num_groups: int,
        num_classes: int = 2,
        group_probs: Tensor | Sequence[float] | None = None,
        exact: bool = False,
        *,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
        check: bool = False,
    ) -> None:
        super().__init__()
        self.in_features = whole_number("in_features", in_features, 1, 2**31 - 1)
        self.num_groups = whole_number("num_groups", num_groups, 1, MAX_GROUPS)
        self.num_classes = whole_number("num_classes", num_classes, 2, MAX_CLASSES)
        self.ignore_index = whole_number("ignore_index", ignore_index, -(2**63), 2**63 - 1)
        if 0 <= ignore_index < num_groups:
            raise ValueError(f"ignore_index must not be one of the groups, but is {ignore_index}")
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {REDUCTIONS}, not {reduction!r}")
        self.exact, self.reduction, self.check = exact, reduction, check

        logits = 1 if num_classes == 2 else num_classes
        check_between("groups times classes", num_groups * logits, 1, MAX_OUTPUTS)
        self.weight = nn.Parameter(torch.empty(num_groups, logits, in_features))
        self.bias = nn.Parameter(torch.empty(num_groups, logits))
        self.register_buffer("group_counts", torch.empty(num_groups, dtype=torch.int64))
        self._given_probs = None if group_probs is None else _normalised(group_probs, num_groups)
        # As a buffer, the given probabilities would be rounded for good by .half() or .bfloat16().
        self._placed: dict[tuple[torch.device, torch.dtype], Tensor] = {}
        self._built_on_meta = self.weight.is_meta
        self.watch = Watch(WATCHED_STEPS)
        self._penalties: deque[Tensor] = deque(maxlen=WATCHED_STEPS)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Starts all heads as one new nn.Linear, and forgets the running counts."""
        self._reset(self.weight, self.bias, self.group_counts)

    @torch.no_grad()
    def _reset(self, *tensors: Tensor) -> None:
        # Not through nn.init, which transformers turns off while it builds a model to load.
        bound = self.in_features**-0.5
        for tensor in tensors:
            if tensor.is_floating_point():
                # Equal heads give no penalty, so only learned differences move the features.
                tensor.copy_(torch.empty_like(tensor[0]).uniform_(-bound, bound))
            else:
                tensor.zero_()

    @torch.no_grad()
    def start_from(self, classifier: nn.Linear) -> None:
        """Makes every head a copy of the model's last layer, which may be trained already."""
        weight: Tensor = classifier.weight
        bias: Tensor = (
            torch.zeros_like(weight[:, 0]) if classifier.bias is None else classifier.bias
        )
        if len(weight) == 2 == self.num_classes:  # A head has one logit, that of class 1 against 0.
            weight, bias = weight.diff(dim=0), bias.diff()
        if weight.shape != self.weight.shape[1:]:
            raise ValueError(
                f"the classifier's weight is {list(classifier.weight.shape)}, but the heads have "
                f"{self.in_features} features and {self.num_classes} classes"
            )
        self.weight.copy_(weight)
        self.bias.copy_(bias)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_placed": {}, "_penalties": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fresh: dict[str, Any] = {"_placed": {}, "_penalties": deque(maxlen=WATCHED_STEPS)}
        super().__setstate__({"watch": Watch(WATCHED_STEPS)} | state | fresh)

    @property
    def group_probs(self) -> Tensor:
        """The group frequencies in use: those given, or the running estimate."""
        real = compute_dtype(self.weight.dtype)
        if self._given_probs is None:
            return _frequencies(self.group_counts, real)
        return self._given_on(self.weight.device, real)

    def param_group(self, lr: float | None = None, **options: Any) -> dict[str, Any]:
        """The heads, for an optimizer like Adam. They must keep up with the features.

        The rate is 0.01 for up to 80 features, and lower in proportion for more. Their momentum is
        0.5, unless `options` has other `betas`.
        """
        lr = HEAD_LR * min(HEAD_LR_WIDTH / self.in_features, 1) if lr is None else lr
        return {"params": list(self.parameters()), "lr": lr, "betas": HEAD_BETAS, **options}

    def forward(self, features: Tensor, labels: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        penalty, head_loss = self.losses(features, labels, groups)
        return penalty, head_loss

    def losses(
        self,
        features: Tensor,
        labels: Tensor,
        groups: Tensor,
        task: tuple[Tensor | None, ...] = _NO_TASK,
        lam: float = 0.0,
    ) -> tuple[Tensor, ...]:
        """Also for `SufficiencyHead`, whose `task` is the last three arguments of its op."""
        real, check = compute_dtype(as_floats("features", features).dtype), self.check
        labels, groups = _as_ids("labels", labels, check), _as_ids("groups", groups, check)
        weight, bias = as_floats("weight", self.weight, real), as_floats("bias", self.bias, real)
        counts = self.group_counts if self._given_probs is None else None
        probs = self._given_on(weight.device, real) if counts is None else None
        counting = self.training and counts is not None
        uniforms = None if self.exact else torch.rand_like(groups, dtype=real)
        rows = features.contiguous(), weight, bias, labels, groups
        options = self.ignore_index, self.reduction, True
        tensors = *rows, None, probs, *task
        if not check and (found := eager_losses(tensors, options, lam, uniforms, counts, counting)):
            self._check_heads(found[0])
            return found

        # The same counts and draws in plain PyTorch, which torch.compile fuses.
        if counts is not None:
            _check_counts(counts)
            if counting:
                counts = _counts_with(counts, self._counted_groups(labels, groups))
            probs = _frequencies(counts, real)
        assert probs is not None
        drawn = None
        if uniforms is not None:
            drawn = torch.bucketize(uniforms.to(probs.device), probs[:-1].cumsum(0), right=True)
        losses = _checked_losses((*rows, drawn, probs, *task), options, check, lam)
        if counting and counts is not None:  # Only now, so that a refused batch leaves no trace.
            self.group_counts.copy_(counts)
        if not (torch.compiler.is_compiling() or needs_dispatcher()):
            self._check_heads(losses[0])
        return losses

    def _check_heads(self, penalty: Tensor) -> None:
        """Warns once if the penalty stays far below 0, by more than the steps' own noise."""
        if self.watch.stopped or not self.training or self.reduction != "mean":
            return
        recent = self._penalties
        recent.append(penalty.detach())
        values = self.watch.step(
            penalty.device, lambda: torch.stack([each.to(penalty) for each in recent])
        )
        if (
            values is not None
            and values.mean() + 3 * values.std() / len(values) ** 0.5 < 3 * LAGGING_PENALTY
        ):
            self.watch.stopped = True
            warnings.warn(
                f"The group heads lag behind the features: over {len(values)} steps the penalty "
                f"averaged {values.mean():.3f}, and fitted heads give about 0 or more. Give the "
                "optimizer regularizer.param_group(), or lower the penalty's weight.",
                stacklevel=2,
            )

    def extra_repr(self) -> str:
        names = ("in_features", "num_groups", "num_classes", "exact")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _counted_groups(self, labels: Tensor, groups: Tensor) -> Tensor:
        """The groups, with -1 for each row whose label is ignored."""
        if 0 <= self.ignore_index < self.num_classes:
            return groups
        if labels.shape != groups.shape or labels.device != groups.device:
            return groups  # The op refuses such a batch, and names the argument at fault.
        return groups.masked_fill(labels == self.ignore_index, -1)

    def _given_on(self, device: torch.device, real: torch.dtype) -> Tensor:
        """Kept for each device, since a copy from the host would make a GPU wait."""
        if (placed := self._placed.get((device, real))) is not None:
            return placed
        if torch.compiler.is_compiling():
            return torch.tensor(self._given_probs, dtype=real, device=device)
        with torch.inference_mode(False):  # Or a later training step could not save it.
            placed = torch.tensor(self._given_probs, dtype=real, device=device)
        if not needs_dispatcher():  # A mode or a transform may have wrapped it.
            self._placed[device, real] = placed
        return placed


def _check_counts(counts: Tensor) -> None:
    if (
        counts.is_cpu
        and not (torch.compiler.is_compiling() or needs_dispatcher())
        and counts.min() < 0
    ):
        raise ValueError(
            "group_counts holds a negative count, so the module's memory was never filled; call "
            "the regularizer's reset_parameters(), or load its state"
        )


def _counts_with(counts: Tensor, groups: Tensor) -> Tensor:
    ids = groups.flatten().to(counts.device)
    in_range = ids.clamp(0, len(counts) - 1)
    return counts.scatter_add(0, in_range, (in_range == ids).long())


def _frequencies(counts: Tensor, real: torch.dtype) -> Tensor:
    smoothed = counts + 1
    return smoothed.to(real) / smoothed.sum()


def _checked_losses(
    tensors: tuple[Any, ...], options: tuple[int, str, bool], check: bool, lam: float = 0.0
) -> tuple[Tensor, ...]:
    """Through the op, with the checks that would make CUDA wait if `check` asks for them."""
    batch = SufficiencyBatch(*tensors[:7] + options + tensors[7:])
    losses = op_losses(batch, lam)
    if check and not losses[0].is_cpu:  # The CPU kernel always checks.
        batch.check_ids()
        batch.check_weights()
    return losses


def _as_ids(argument: str, ids: Tensor, check: bool) -> Tensor:
    if not isinstance(ids, Tensor):
        raise TypeError(f"{argument} must be a tensor, not {type(ids).__name__}")
    if ids.dtype is torch.int64:
        return ids.contiguous()
    if not ids.is_floating_point():
        return ids.long()
    return ids_of_floats(argument, ids, check)  # Binary cross-entropy wants float labels.


def _normalised(group_probs: Tensor | Sequence[float], num_groups: int) -> list[float]:
    values = group_probs if isinstance(group_probs, Tensor) else np.array(group_probs, float)
    probs = torch.as_tensor(values, dtype=torch.float64, device="cpu").detach()
    if probs.shape != (num_groups,):
        raise ValueError(f"group_probs must have shape [{num_groups}], not {list(probs.shape)}")
    check_probabilities(probs.tolist())
    return (probs / probs.sum()).tolist()
