"""What the metrics' results share."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """The fields as strict JSON holds them: lists for tensors, None for NaN and infinity."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def ratio(part: Any, whole: Any) -> NDArray[np.float64]:
    """part / whole, which is NaN for 0 / 0, without a warning."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.true_divide(part, whole))
