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


def scan_steps(
    positives: Tensor,
    true_positives: Tensor,
    positive_rows: Tensor,
    min_count: int,
    *,
    accuracy: tuple[Tensor, Tensor] | None = None,
    spans: Tensor | None = None,
) -> Estimates:
    """A scan's estimates if each step were a run, from running sums [steps, groups + 1, draws].

    Either `accuracy` holds the sums of all rows and of the right ones, or there are only predicted
    positives, and `spans` [steps] holds the share of coverage for which each step stands.
    """

    def entering(sums: Tensor) -> Tensor:
        return sums.diff(dim=0, prepend=torch.zeros_like(sums[:1]))

    precision = true_positives / positives.clamp(min=1e-300)
    undefined, zeros = positive_rows < min_count, torch.zeros_like(precision[0])
    seen = right = accuracy_sum = lead_sum = lead_weight = zeros
    if accuracy is None:
        assert spans is not None
        widths, counted = spans[:, None, None], entering(positives).masked_fill(undefined, 0)
        lead_sum, lead_weight = (counted * (precision - precision[:, -1:])).sum(0), counted.sum(0)
    else:
        entered, (seen, right) = entering(accuracy[0]), (sums[-1] for sums in accuracy)
        accuracy_sum = (entered * accuracy[1]).div_(accuracy[0].clamp(min=1e-300)).sum(0)
        widths = entered[:, -1:]

    gap_sum = zeros
    if precision.shape[1] > 2:
        highest = precision.masked_fill(undefined, -1)[:, :-1].amax(1, keepdim=True)
        lowest = precision.masked_fill_(undefined, 2)[:, :-1].amin(1, keepdim=True)
        gap_sum = (widths * (highest - lowest).clamp_(min=0)).sum(0)
    counts = seen, right, positives[-1], true_positives[-1], positive_rows[-1]
    sums = accuracy_sum, (widths * undefined).sum(0), lead_sum, lead_weight, gap_sum
    totals = torch.stack(torch.broadcast_tensors(*counts, *sums)).cpu().numpy().swapaxes(1, 2)
    return estimates_of(Totals(*totals), min_count, None if spans is None else float(spans.sum()))
