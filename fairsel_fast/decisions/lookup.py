"""Placing millions of scores among a few marks. A table by leading bits spares most a search."""

import torch
from torch import Tensor

_MANY = 100_000


def bucket_of(values: Tensor, edges: Tensor) -> Tensor:
    """How many of the sorted edges each value reaches, as int32."""
    if len(values) < _MANY:
        return torch.bucketize(values, edges, right=True, out_int32=True)
    inside = _cells(edges, 20).bincount(minlength=2**20)
    table = inside.cumsum(0, dtype=torch.int32).masked_fill_(inside > 0, -1)
    bucket = table.index_select(0, _cells(values, 20))
    unsure = (bucket < 0).nonzero()[:, 0]
    bucket[unsure] = torch.bucketize(values[unsure], edges, right=True, out_int32=True)
    return bucket


def rows_near(values: Tensor, marks: Tensor) -> Tensor:
    """The rows that equal a mark, and some others that come close."""
    bits = 16 if len(values) < _MANY else 24
    is_marked = torch.zeros(2**bits, dtype=torch.bool, device=values.device)
    is_marked[_cells(marks, bits)] = True
    return is_marked.index_select(0, _cells(values, bits)).nonzero()[:, 0]


def _cells(values: Tensor, bits: int) -> Tensor:
    """From 0 to 2**bits. A larger value never has a lower cell, and -0 has that of 0."""
    leading = (values.float() + 0.0).view(torch.int32).bitwise_right_shift_(32 - bits)
    half = 2 ** (bits - 1)
    # The bits of a negative number count down, so they are turned round.
    return leading.bitwise_xor_((leading >> 31).bitwise_and_(half - 1)).add_(half)
