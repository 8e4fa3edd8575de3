"""The op ``shuffle_blocks``: [draws, rows] indices, shuffled within each block of rows.

`starts` rises from 0 to `rows`. A draw depends only on the seed and its own number.
"""

from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops.checks import check_between, checked
from fairsel_fast.ops.core import address, define_op, launch
from fairsel_fast.ops.rank_rows import MAX_RANKED_ROWS

MAX_DRAWS = 10**6
MAX_SEED = 2**63 - 1


def check_draws(seed: int, first_draw: int, draws: int) -> None:
    check_between("seed", seed, 0, MAX_SEED)
    check_between("draws", draws, 1, MAX_DRAWS)
    check_between("first_draw", first_draw, 0, MAX_DRAWS - draws)


def folded(word: Tensor, shift: int) -> Tensor:
    return word.bitwise_xor((word >> shift) & ((1 << 64 - shift) - 1))


def random_words(seed: int, indices: Tensor) -> Tensor:
    """Computes the hash of csrc/common/draws.h, with int64 arithmetic that wraps."""
    word = seed + (indices.long() + 1) * (0x9E3779B97F4A7C15 - 2**64)
    word = folded(word, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    return folded(folded(word, 27) * (0x94D049BB133111EB - 2**64), 31)


def _empty(starts: Tensor, rows: int, seed: int, first_draw: int, draws: int) -> Tensor:
    return starts.new_empty((draws, rows), dtype=torch.int32)


def _kernel(starts: Tensor, rows: int, seed: int, first_draw: int, draws: int) -> Tensor:
    check_between("rows", rows, 0, MAX_RANKED_ROWS)
    check_draws(seed, first_draw, draws)
    starts = checked("starts", starts, (starts.numel(),), [torch.int64], starts.device)
    ends = starts[[0, -1]].tolist() if len(starts) else None
    if ends != [0, rows] or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"starts must rise from 0 to {rows:,}")
    sources = _empty(starts, rows, seed, first_draw, draws)
    if rows:
        blocks = rows, len(starts) - 1, address(starts)
        launch("shuffle_blocks", starts, *blocks, seed, first_draw, draws, address(sources))
    return sources


def _through_cpu(starts: Tensor, *rest: Any) -> Tensor:
    """A shuffle is a chain of swaps, which plain PyTorch would take one launch at a time."""
    return _kernel(starts.cpu(), *rest).to(starts.device)


shuffle_blocks = define_op(
    "shuffle_blocks(Tensor starts, int rows, int seed, int first_draw, int draws) -> Tensor",
    kernel=_kernel,
    fallback=_through_cpu,
    fake=_empty,
)
