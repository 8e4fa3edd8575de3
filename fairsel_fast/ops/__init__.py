"""The ops under ``torch.ops.fairsel_fast``. Importing this package registers them."""

from fairsel_fast.ops import (  # noqa: F401
    best_slices,
    class_confidence,
    cluster_moments,
    coverage,
    parity,
    ranked_sums,
    scan_ranked,
    scan_steps,
    score_bins,
    sufficiency,
    tally,
)
from fairsel_fast.ops.core import backend_info

__all__ = ["backend_info"]
