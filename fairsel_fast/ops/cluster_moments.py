"""The op ``cluster_moments``: for each group, the sums over clusters of products of outcomes.

From two float64 tables [clusters, groups, outcomes], it gives [groups, outcomes, outcomes]. These
products are too narrow for a library's matrix product, which takes five times as long.
"""

import torch
from torch import Tensor

from fairsel_fast.ops.checks import checked
from fairsel_fast.ops.core import address, define_op, launch


def _checked(first: Tensor, second: Tensor) -> list[Tensor]:
    if first.dim() != 3:
        raise ValueError("the tables must be [clusters, groups, outcomes]")
    tables = {"first": first, "second": second}.items()
    return [checked(*each, tuple(first.shape), [torch.float64], first.device) for each in tables]


def _empty(first: Tensor, _: Tensor) -> Tensor:
    return first.new_empty(*first.shape[1:], first.shape[2])


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    if not (first.is_cpu and first.numel()):
        return cluster_moments_fallback(first, second)
    tables, moments = _checked(first, second), _empty(first, second)
    launch("cluster_moments", first, *first.shape, *map(address, (*tables, moments)))
    return moments


def cluster_moments_fallback(first: Tensor, second: Tensor) -> Tensor:
    return torch.einsum("cgi,cgj->gij", *_checked(first, second)).contiguous()


cluster_moments = define_op(
    "cluster_moments(Tensor first, Tensor second) -> Tensor",
    kernel=_kernel,
    fallback=cluster_moments_fallback,
    fake=_empty,
)
