"""The regularizer's ops in plain PyTorch. They compute every head for every row.

As on CUDA, a bad id gives NaN rather than an error, since an error would wait for the device.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairsel_fast.ops.sufficiency_batch import Backward, SufficiencyBatch, full_precision


class _Heads(NamedTuple):
    """This holds what K heads compute for some rows."""

    features: Tensor  # [n, H]
    weight: Tensor  # [K, C, H]
    logits: Tensor  # [n, K, C]
    log_likelihoods: Tensor  # [n, K]. This and the next are times the row's weight,
    residuals: Tensor  # [n, K, C], and 0 where they do not count.

    @staticmethod
    def of(
        batch: SufficiencyBatch, features: Tensor, weight: Tensor, bias: Tensor, counts: Tensor
    ) -> "_Heads":
        labels, classes = batch.labels[:, None, None], weight.shape[1]
        logits = torch.einsum("nh,gch->ngc", features, weight) + bias
        if classes == 1:
            sign = 2 * (labels == 1) - 1
            log_likelihoods = torch.nn.functional.logsigmoid(sign * logits)[:, :, 0]
            residuals = sign * (-sign * logits).sigmoid()
        else:
            is_label = labels == torch.arange(classes, device=weight.device)
            log_likelihoods = logits.log_softmax(2).where(is_label, 0.0).sum(2)
            residuals = is_label.to(weight.dtype) - logits.softmax(2)
        scale = _row_weights(batch)[:, None]
        log_likelihoods = (log_likelihoods * scale).where(counts, 0.0)
        residuals = (residuals * scale[:, None]).where(counts[:, :, None], 0.0)
        return _Heads(features, weight, logits, log_likelihoods, residuals)


class _Rows(NamedTuple):
    bad: Tensor  # [n]
    kept: Tensor  # [n] marks the rows that count in the penalty and the head loss.
    labelled: Tensor  # [n] marks the rows that count in the task loss.
    groups: _Heads
    task: _Heads | None
    penalty_mix: Tensor  # [n, G] weighs each head's log-likelihood in the penalty.
    head_mix: Tensor  # [n, G] weighs each head's log-likelihood in the head loss.


def _row_weights(batch: SufficiencyBatch) -> Tensor:
    return batch.bias.new_ones(len(batch.labels)) if batch.weights is None else batch.weights


def _evaluate(batch: SufficiencyBatch, fixed: str = "") -> _Rows:
    """For the groups' heads, `fixed` detaches the "features" or the "parameters"."""
    (num_groups, classes, _), probs = batch.weight.shape, batch.group_probs
    real, ids = batch.weight.dtype, torch.arange(num_groups, device=batch.weight.device)
    own = batch.groups[:, None] == ids
    groups_fit = own.any(1)
    if batch.other_groups is None:
        assert probs is not None
        other = probs
    else:
        other = (batch.other_groups[:, None] == ids).to(real)
        groups_fit &= other.any(1)
    ignored = batch.groups == batch.ignore_index
    label_fits = (batch.labels >= 0) & (batch.labels < max(classes, 2))
    kept = groups_fit & label_fits & ~ignored
    bad = ~(groups_fit | ignored) | ~(label_fits | (batch.labels == batch.ignore_index))
    labelled, task = kept, None
    features = batch.features.to(real)
    if batch.classifier_weight is not None and batch.classifier_bias is not None:
        labelled = label_fits & ~bad
        layer = batch.classifier_weight[None], batch.classifier_bias[None]
        task = _Heads.of(batch, features, *layer, labelled[:, None])
    else:  # Nothing reads the label of an ignored group.
        bad &= ~ignored

    # Rows and heads that do not count are zeroed, since they may hold NaN.
    counts = (own | (other != 0)) & kept[:, None]
    features, met = features.where(kept[:, None], 0.0), counts.any(0)[:, None]
    weight, bias = batch.weight.where(met[:, None], 0.0), batch.bias.where(met, 0.0)
    if fixed == "features":
        features = features.detach()
    elif fixed == "parameters":
        weight, bias = weight.detach(), bias.detach()
    groups = _Heads.of(batch, features, weight, bias, counts)
    head_factor = -torch.ones_like(batch.bias[:, 0]) if probs is None else -1 / probs
    mixes = (own.to(real) - other) * counts, head_factor.where(own & counts, 0.0)
    return _Rows(bad, kept, labelled, groups, task, *mixes)


def sufficiency(*arguments: Any) -> tuple[Tensor, ...]:
    batch = SufficiencyBatch(*arguments).checked()
    with full_precision(batch.features.device):
        rows = _evaluate(batch)

    def scale_of(counted: Tensor) -> Tensor:
        total = _row_weights(batch).where(counted, 0.0).sum()
        return 1 / total.where((total != 0) & (batch.reduction == "mean"), 1.0)

    def loss(by_head: Tensor, scale: Tensor) -> Tensor:
        by_row = by_head.sum(1).masked_fill(rows.bad, math.nan)
        return by_row if batch.reduction == "none" else by_row.sum() * scale

    scale, residuals = scale_of(rows.kept), rows.groups.residuals
    mixes = rows.penalty_mix, rows.head_mix
    losses = [loss(mix * rows.groups.log_likelihoods, scale) for mix in mixes]
    if batch.other_groups is not None:
        slots = torch.stack([batch.groups, batch.other_groups], 1).clamp(0, len(batch.weight) - 1)
        residuals = residuals.take_along_dim(slots[:, :, None], 1)
    if rows.task is not None:
        scale = torch.stack([scale, scale_of(rows.labelled)])
        residuals = torch.cat([residuals, rows.task.residuals], 1)
        logits = rows.task.logits.reshape(batch.loss_shapes()[3])
        losses += [loss(-rows.task.log_likelihoods, scale[1]), logits]
    return *losses[:2], scale, residuals[:, : batch.kept_slots()].contiguous(), *losses[2:]


def sufficiency_backward(*arguments: Any) -> list[Tensor]:
    """This recomputes the residuals, so it is differentiable and gives second derivatives."""
    batch, call = Backward.read(arguments)
    penalty, head_loss, task_loss, logits = (*call.upstream, None, None)[:4]
    scales, separate = call.scale.reshape(-1), batch.separate_gradients

    def logit_gradients(fixed: str) -> tuple[Tensor, list[tuple[_Heads, Tensor]]]:
        """Returns the bad rows, and each set of heads with its logits' gradients."""
        rows = _evaluate(batch, fixed if separate else "")
        mix = torch.zeros_like(rows.penalty_mix)
        if penalty is not None and not (separate and fixed == "features"):
            mix = mix + penalty.reshape(-1, 1) * rows.penalty_mix
        if head_loss is not None and not (separate and fixed == "parameters"):
            # Where it is unused, its gradient of 0 may meet an infinite mix.
            mix = mix + head_loss.reshape(-1, 1) * rows.head_mix.nan_to_num()
        by_heads = [(rows.groups, rows.groups.residuals * (scales[0] * mix)[:, :, None])]
        if rows.task is not None:
            own = torch.zeros_like(rows.task.residuals)
            if task_loss is not None:
                own = own - scales[1] * task_loss.reshape(-1, 1, 1) * rows.task.residuals
            by_heads.append((rows.task, own if logits is None else own + logits.reshape(own.shape)))
        return rows.bad, by_heads

    gradients = []
    with full_precision(batch.features.device):
        if call.want_features:
            bad, by_heads = logit_gradients("parameters")
            parts = [
                by_logit.flatten(1) @ heads.weight.flatten(0, 1) for heads, by_logit in by_heads
            ]
            features = sum(parts[1:], parts[0]).masked_fill(bad[:, None], math.nan)
            gradients.append(features.to(batch.features))
        if call.want_heads:
            parts = []
            for heads, by_logit in logit_gradients("features")[1]:
                parts += [by_logit.flatten(1).T @ heads.features, by_logit.sum(0)]
            gradients += map(Tensor.view_as, parts, batch.parameters())
    return gradients
