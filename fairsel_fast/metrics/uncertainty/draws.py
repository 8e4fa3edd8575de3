"""What resamples and shuffles share: running them in chunks, and scanning them by steps.

Note [Draws on a table]
A draw that passes over the rows costs as much as the figure itself. With many rows, draws work on
a table of counts at under a hundred steps of coverage, and their cost no longer grows with the
rows. The estimates that are reported stay exact: only their spread comes from the table.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.metrics.totals import Estimates, estimates_of
from fairsel_fast.ops.scan_ranked import Totals
from fairsel_fast.ops.scan_steps import scan_steps
from fairsel_fast.ops.shuffle_blocks import MAX_DRAWS

TABLE_FROM_ROWS = 100_000
TABLE_CHUNK = 2**21  # Steps times groups times draws, at a time.

# Rows times draws in a chunk. Python regains control between chunks, so Ctrl-C is heard.
_CPU_CHUNK = 2**22  # For each thread.
_MOST_IN_CHUNK = 2**28  # Shuffles take four bytes for each.
_LANES = 8  # The most draws that a thread runs at once.


def default_draws(rows: int, groups: int) -> int:
    """A resample or shuffle keeps estimates for every group."""
    if groups > 100_000:
        return 0
    return 1000 if rows <= 250_000 and groups <= 2500 else 200


def chunk_for_scans(ranked: Ranked) -> int:
    """How many draws to scan the rows for at a time."""
    size = len(ranked) + 32 * len(ranked.names) + 1
    chunk = MAX_DRAWS
    if ranked.flags.is_cpu:
        chunk = -(-_CPU_CHUNK // size // _LANES) * _LANES * torch.get_num_threads()
    return max(min(chunk, _MOST_IN_CHUNK // size, 2**20 // (len(ranked.names) + 1)), 1)


def in_chunks(
    draws: int, chunk: int, names: Iterable[str], run: Callable[[int, int], Estimates]
) -> Estimates:
    """Joins the named results of run(first draw, number of draws)."""
    parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for first in range(0, draws, chunk):
        estimates = run(first, min(chunk, draws - first))
        for name, chunks in parts.items():
            chunks.append(estimates[name])
    return {name: np.concatenate(chunks) for name, chunks in parts.items()}


def running_sums(table: Tensor) -> Tensor:
    """In place, down the steps. On a CPU, cumsum is several times slower along that axis."""
    if not table.is_cpu:
        return table.cumsum_(0)
    for earlier, later in pairwise(table):
        later += earlier
    return table


def estimates_by_steps(
    weights: Tensor,
    positive_rows: Tensor | None,
    min_count: int,
    *,
    copies: Tensor | None = None,
    spans: Tensor | None = None,
) -> Estimates:
    """The arguments are those of the op ``scan_steps``."""
    totals = scan_steps(weights, positive_rows, copies, min_count, spans).cpu().numpy()
    full_coverage = None if spans is None else float(spans.sum())
    return estimates_of(Totals(*np.moveaxis(totals, 2, 0)), min_count, full_coverage)
