"""The ops under ``torch.ops.fairsel_fast``. Importing this package registers them."""

from fairsel_fast.ops import class_confidence, coverage, score_bins, sufficiency_autograd  # noqa: F401
from fairsel_fast.ops.core import backend_info

__all__ = ["backend_info"]
