"""What every data set hands to the training loop."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    groups: Tensor


@dataclass(frozen=True)
class Split:
    """Rows held as tensors. Labels and groups are int64 ids that count from 0."""

    inputs: Tensor
    labels: Tensor
    groups: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device) -> "Split":
        return Split(self.inputs.to(device), self.labels.to(device), self.groups.to(device))

    def batches(self, size: int, order: Tensor | None = None) -> Iterator[Batch]:
        """Yield the rows that `order` lists, or every row in place."""
        columns = [self.inputs, self.labels, self.groups]
        if order is not None:
            # One gather a pass leaves each step with views, which cost nothing.
            order = order.to(self.labels.device)
            columns = [column.index_select(0, order) for column in columns]
        return map(Batch, *(column.split(size) for column in columns))


@dataclass(frozen=True)
class Splits:
    """A data set with a binary label.

    Group id `g` is named `group_names[g]`. `preprocessing` is the JSON description of how raw rows
    became inputs; it is saved with a run.
    """

    train: Split
    validation: Split | None
    test: Split
    group_names: list[str] | list[int]
    preprocessing: dict[str, Any] = field(default_factory=dict)

    def named(self) -> dict[str, Split]:
        """The splits that exist, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    def check(self) -> None:
        """Refuse bad rows once, here, since a GPU step cannot raise without waiting."""
        num_groups = len(self.group_names)
        for name, split in self.named().items():
            if len(split) == 0:
                raise ValueError(f"the {name} split has no rows")
            faults = {
                "an input that is not finite": ~split.inputs.isfinite().flatten(1).all(1),
                "a label other than 0 or 1": (split.labels < 0) | (split.labels > 1),
                f"a group id outside 0 to {num_groups - 1}": (
                    (split.groups < 0) | (split.groups >= num_groups)
                ),
            }
            for fault, rows in faults.items():
                if rows.any():
                    raise ValueError(
                        f"row {int(rows.nonzero()[0])} of the {name} split has {fault}"
                    )
        counts = self.train.groups.bincount(minlength=num_groups).tolist()
        if 0 in counts:
            raise ValueError(f"group {self.group_names[counts.index(0)]!r} has no training rows")
