"""Turning a table's columns into a network's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Encoding:
    """Standardised numbers, then one-hot categories. An unseen category is all zeros."""

    numbers: dict[str, tuple[float, float]]  # column -> (mean, standard deviation)
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, columns: Columns) -> "Encoding":
        """Learn from training rows: float columns are numbers, and all others categories."""
        numbers, categories = {}, {}
        for name, values in columns.items():
            if values.dtype.kind == "f":
                numbers[name] = (float(values.mean()), float(values.std()) or 1.0)
            else:
                categories[name] = np.unique(values).tolist()
        return cls(numbers, categories)

    def apply(self, columns: Columns) -> torch.Tensor:
        parts = [(columns[name] - mean) / scale for name, (mean, scale) in self.numbers.items()]
        parts += [columns[name][:, None] == seen for name, seen in self.categories.items()]
        return torch.from_numpy(np.column_stack(parts).astype(np.float32))
