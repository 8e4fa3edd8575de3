"""Placing millions of scores among a few marks. A table by leading bits spares most a search."""

from collections.abc import Callable

import torch
from torch import Tensor

from fairsel_fast.inputs.columns import pieces_of
from fairsel_fast.ops.rank_rows import gather_rows

_MANY = 100_000
_BITS = 20
_HALF = 2 ** (_BITS - 1)


def bucket_of(values: Tensor, edges: Tensor) -> Tensor:
    """How many of the sorted edges each value reaches, as int32."""

    def search(some: Tensor) -> Tensor:
        return torch.bucketize(some.to(edges), edges, right=True, out_int32=True)

    if len(values) < _MANY:
        return search(values)
    inside = _mirrored(_cells(edges).bincount(minlength=2**_BITS))
    needs_search = inside > 0
    needs_search[_HALF - 1 : _HALF + 1] = True  # These two cells hold -0 and 0, which are equal.
    table = _mirrored(inside.cumsum(0, dtype=torch.int32).masked_fill_(needs_search, -1))

    def look_up(piece: Tensor) -> Tensor:
        bucket: Tensor = gather_rows(table, _cells(piece))
        unsure = (bucket < 0).nonzero()[:, 0]
        bucket[unsure] = search(piece[unsure])
        return bucket

    return by_pieces(look_up, values, torch.int32)


def rows_near(values: Tensor, marks: Tensor) -> Tensor:
    """The rows that equal a mark, and a few others."""

    def hashed(some: Tensor) -> Tensor:
        bits = (some.float() + 0.0).view(torch.int32)  # Adding 0 turns -0 into 0.
        return bits.bitwise_xor_(bits >> 32 - _BITS).bitwise_and_(2**_BITS - 1)

    is_marked = torch.zeros(2**_BITS, dtype=torch.bool, device=values.device)
    is_marked[hashed(marks)] = True
    is_near = by_pieces(lambda piece: gather_rows(is_marked, hashed(piece)), values, torch.bool)
    return is_near.nonzero()[:, 0]


def by_pieces(function: Callable[[Tensor], Tensor], values: Tensor, dtype: torch.dtype) -> Tensor:
    """Equals `function(values)`, for a function that treats each value by itself."""
    results = torch.empty_like(values, dtype=dtype)
    for piece, out in zip(pieces_of(values), pieces_of(results), strict=True):
        out.copy_(function(piece))
    return results


def _cells(values: Tensor) -> Tensor:
    """The leading bits of each value's float32, from 0 up. The negative values come first."""
    return (values.float().view(torch.int32) >> 32 - _BITS).add_(_HALF)


def _mirrored(table: Tensor) -> Tensor:
    """Puts cells in order of value, or back again. The bits of a negative number count down."""
    return torch.cat([table[:_HALF].flip(0), table[_HALF:]])
