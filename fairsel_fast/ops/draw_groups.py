"""What the regularizer needs before a batch: the groups' frequencies, and a draw for each row.

In plain PyTorch that is a dozen calls, which cost more than a small batch's losses, and the kernel
is one. It is not registered as an op, since torch.compile does as well by fusing the plain form.
"""

import torch
from torch import Tensor

from fairsel_fast.ops.core import address, can_launch_directly, launch

_INT64 = torch.int64


def frequencies(counts: Tensor, real: torch.dtype) -> Tensor:
    """One row is added to each group, so that none is impossible."""
    smoothed = counts + 1
    return smoothed.to(real) / smoothed.sum()


def draw_groups(
    groups: Tensor, known: Tensor, real: torch.dtype, count: bool, draw: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns what is known after the batch, the frequencies, and the drawn groups if wanted.

    `known` is [G]: the frequencies in `real`, or else int64 counts, to which `count` adds the rows.
    The draws come from torch's generator.
    """
    has_counts = known.dtype is _INT64
    if not (has_counts or draw):
        return known, known, None
    uniforms = torch.rand(groups.shape, dtype=real, device=known.device) if draw else None
    if not (
        can_launch_directly((known, groups))
        and (has_counts or known.dtype is real)
        and groups.dtype is _INT64
        and groups.device == known.device
        and groups.is_contiguous()
        and known.is_contiguous()
        and (rows := groups.numel()) * (num_groups := known.numel())
    ):
        return _plainly(groups, known, real, count, uniforms)
    after, probs = known, known
    if has_counts:
        after, probs = torch.empty_like(known), torch.empty_like(known, dtype=real)
    drawn = torch.empty_like(groups) if draw else None
    counts = known.data_ptr(), groups.data_ptr() if count else 0, after.data_ptr()
    sizes = rows, num_groups, real is torch.float64
    outputs = probs.data_ptr(), address(uniforms), address(drawn)
    launch("draw_groups", known, *sizes, *(counts if has_counts else (0, 0, 0)), *outputs)
    return after, probs, drawn


def _plainly(
    groups: Tensor, known: Tensor, real: torch.dtype, count: bool, uniforms: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if count:
        ids = groups.flatten().to(known.device)
        in_range = ids.clamp(0, len(known) - 1)
        known = known.scatter_add(0, in_range, (in_range == ids).to(known.dtype))
    probs = known if known.dtype is real else frequencies(known, real)
    if uniforms is None:
        return known, probs, None
    return known, probs, torch.bucketize(uniforms, probs[:-1].cumsum(0), right=True)
