"""Runs many resamples or shuffles, a chunk at a time."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.totals import Figures
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.ops.shuffle_blocks import MAX_DRAWS

MAX_DRAW_CELLS = 10**8  # Groups times draws.

# Rows times draws in a chunk. Python regains control between chunks, so Ctrl-C is heard.
_CPU_CHUNK = 2**22  # For each thread.
_MOST_IN_CHUNK = 2**28  # Shuffles take four bytes for each.
_LANES = 8  # The most draws that a thread runs at once.


def checked_draws(argument: str, draws: int, groups: int, least: int = 0) -> int:
    return whole_number(argument, draws, least, min(MAX_DRAWS, MAX_DRAW_CELLS // max(groups, 1)))


def in_chunks(
    ranked: Ranked, draws: int, names: Iterable[str], run: Callable[[int, int], Figures]
) -> Figures:
    """Joins the named results of run(first draw, number of draws)."""
    size = len(ranked) + 32 * len(ranked.names) + 1
    chunk = draws
    if ranked.flags.is_cpu:
        chunk = -(-_CPU_CHUNK // size // _LANES) * _LANES * torch.get_num_threads()
    chunk = max(min(chunk, _MOST_IN_CHUNK // size, 2**20 // (len(ranked.names) + 1)), 1)
    parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for first in range(0, draws, chunk):
        figures = run(first, min(chunk, draws - first))
        for name, found in parts.items():
            found.append(figures[name])
    return {name: np.concatenate(found) for name, found in parts.items()}
