"""The regularizer's ops in plain PyTorch. They compute every head for every row.

As on CUDA, a bad id gives NaN rather than an error, since an error would wait for the device.
"""

import contextlib
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairsel_fast.ops.sufficiency_batch import SufficiencyBatch


class _Rows(NamedTuple):
    ignored: Tensor  # [n]
    bad: Tensor  # [n]
    features: Tensor  # [n, H], zero for rows that are not kept.
    log_likelihoods: Tensor  # [n, G]
    residuals: Tensor  # [n, G, C], the derivative of those in the logits.
    penalty_mix: Tensor  # [n, G], the weight of each head's log-likelihood in the penalty.
    head_mix: Tensor  # [n, G], and in the head loss.


def _full_precision(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def _evaluate(batch: SufficiencyBatch) -> _Rows:
    weight, labels, probs = batch.weight, batch.labels[:, None, None], batch.group_probs
    num_groups, classes, _ = weight.shape
    heads = torch.arange(num_groups, device=weight.device)
    own = batch.groups[:, None] == heads
    valid = own.any(1) & (batch.labels >= 0) & (batch.labels < max(classes, 2))
    if batch.other_groups is None:
        assert probs is not None
        other = probs
    else:
        other = (batch.other_groups[:, None] == heads).to(weight.dtype)
        valid &= other.any(1)
    ignored = batch.groups == batch.ignore_index
    kept = (valid & ~ignored)[:, None]

    features = batch.features.to(weight.dtype).where(kept, 0.0)
    logits = torch.einsum("nh,gch->ngc", features, weight) + batch.bias
    if classes == 1:
        sign = 2 * (labels == 1) - 1
        log_likelihoods = torch.nn.functional.logsigmoid(sign * logits)[:, :, 0]
        residuals = sign * (-sign * logits).sigmoid()
    else:
        is_label = labels == torch.arange(classes, device=weight.device)
        log_likelihoods = logits.log_softmax(2).where(is_label, 0.0).sum(2)
        residuals = is_label.to(weight.dtype) - logits.softmax(2)
    head_factor = -torch.ones_like(batch.bias[:, 0]) if probs is None else -1 / probs
    return _Rows(
        ignored,
        ~valid & ~ignored,
        features,
        log_likelihoods,
        residuals * kept[:, :, None],
        (own.to(weight.dtype) - other) * kept,
        head_factor.where(own & kept, 0.0),
    )


def sufficiency(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch = SufficiencyBatch(*arguments).checked()
    with _full_precision(batch.features.device):
        rows = _evaluate(batch)
    scale = batch.weight.new_ones(())
    if batch.reduction == "mean":
        scale = scale / (~rows.ignored).sum().clamp(min=1)

    def loss(mix: Tensor) -> Tensor:
        by_row = (mix * rows.log_likelihoods).sum(1).masked_fill(rows.bad, math.nan)
        return by_row if batch.reduction == "none" else by_row.sum() * scale

    residuals = rows.residuals[:, : batch.kept_slots()].contiguous()
    if batch.other_groups is not None:
        slots = torch.stack([batch.groups, batch.other_groups], 1).clamp(0, len(batch.weight) - 1)
        residuals = rows.residuals.take_along_dim(slots[:, :, None], 1)
    return loss(rows.penalty_mix), loss(rows.head_mix), scale, residuals


def sufficiency_backward(*arguments: Any) -> list[Tensor]:
    """Differentiable, as it computes the residuals again: second derivatives go through here."""
    batch = SufficiencyBatch(*arguments[:-6]).checked()
    grad_penalty, grad_head_loss, scale, _, want_features, want_heads = arguments[-6:]

    def logit_gradient(rows: _Rows, penalty: Tensor | None, head_loss: Tensor | None) -> Tensor:
        mix = torch.zeros_like(rows.penalty_mix)
        if penalty is not None:
            mix = mix + penalty.reshape(-1, 1) * rows.penalty_mix
        if head_loss is not None:  # Where it is unused, its gradient of 0 may meet an infinite mix.
            mix = mix + head_loss.reshape(-1, 1) * rows.head_mix.nan_to_num()
        return rows.residuals.mul((scale * mix)[:, :, None])

    gradients = []
    separate = batch.separate_gradients
    with _full_precision(batch.features.device):
        if want_features:
            fixed = batch._replace(weight=batch.weight.detach(), bias=batch.bias.detach())
            source = fixed if separate else batch
            rows = _evaluate(source)
            logits = logit_gradient(rows, grad_penalty, None if separate else grad_head_loss)
            features = logits.flatten(1) @ source.weight.flatten(0, 1)
            gradients.append(features.masked_fill(rows.bad[:, None], math.nan).to(batch.features))
        if want_heads:
            rows = _evaluate(
                batch._replace(features=batch.features.detach()) if separate else batch
            )
            logits = logit_gradient(rows, None if separate else grad_penalty, grad_head_loss)
            weight = logits.flatten(1).T @ rows.features
            gradients += [weight.view_as(batch.weight), logits.sum(0)]
    return gradients
