"""Turning a table's numbers and categories into a network's inputs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]
MAX_CATEGORIES = 256


@dataclass(frozen=True)
class Encoding:
    """Standardised numbers, then flags for missing numbers, then one-hot categories.

    A missing number takes the mean, and an unseen category is all zeros.
    """

    numbers: dict[str, tuple[float, float]]  # column -> (mean, standard deviation)
    categories: dict[str, list[str]]
    missing: list[str] = field(default_factory=list)  # the numbers that training rows lacked

    @classmethod
    def fit(cls, columns: Columns) -> "Encoding":
        """Learn from training rows: float columns are numbers, and all others categories."""
        numbers, categories, missing = {}, {}, []
        for name, values in columns.items():
            if values.dtype.kind != "f":
                seen, counts = np.unique(values, return_counts=True)
                commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
                categories[name] = seen[np.sort(commonest)].tolist()
                continue
            known = values[~np.isnan(values)]
            if len(known) == 0:
                raise ValueError(f"column {name!r} has no value in any training row")
            # Rounding gives a constant column a deviation of 1e-17, which must not be divided by.
            varies = known.min() < known.max()
            numbers[name] = (float(known.mean()), float(known.std()) if varies else 1.0)
            if len(known) < len(values):
                missing.append(name)
        return cls(numbers, categories, missing)

    @classmethod
    def unchanged(cls, width: int) -> "Encoding":
        """For inputs that need none. New rows call them x0, x1 and so on."""
        return cls({f"x{index}": (0.0, 1.0) for index in range(width)}, {})

    @classmethod
    def described(cls, preprocessing: Mapping[str, Any]) -> "Encoding":
        return cls(preprocessing["numbers"], preprocessing["categories"], preprocessing["missing"])

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.missing) + sum(map(len, self.categories.values()))

    def describe(self) -> dict[str, Any]:
        return {**asdict(self), "width": self.width}

    def apply(self, columns: Columns) -> torch.Tensor:
        parts = [
            np.where(np.isnan(columns[name]), 0, (columns[name] - mean) / scale)
            for name, (mean, scale) in self.numbers.items()
        ]
        parts += [np.isnan(columns[name]) for name in self.missing]
        parts += [_one_hot(columns[name], seen) for name, seen in self.categories.items()]
        parts = [part.reshape(len(part), -1) for part in parts]
        return torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.float32))


def _one_hot(values: NDArray[Any], seen: list[str]) -> NDArray[np.bool_]:
    position = {name: index for index, name in enumerate(seen)}
    codes = np.array([position.get(value, -1) for value in values.tolist()])
    hot: NDArray[np.bool_] = codes[:, None] == np.arange(len(seen))
    return hot
