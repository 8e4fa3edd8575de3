"""Integer ids as codes from 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def number_integers(ids: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The distinct ids, sorted, and each row's index into them."""
    low, high = (int(ids.min()), int(ids.max())) if len(ids) else (0, 0)
    if high - low >= max(4 * len(ids), 2**16):
        distinct, codes = np.unique(ids, return_inverse=True)
        return distinct, codes.astype(np.int32)
    # Ids in a short range need no sort.
    offsets = np.subtract(ids, low, dtype=np.int32 if ids.itemsize < 4 else np.int64)
    is_used = np.zeros(high - low + 1, np.bool_)
    is_used[offsets] = True
    return np.flatnonzero(is_used) + low, (is_used.cumsum(dtype=np.int32) - 1)[offsets]
