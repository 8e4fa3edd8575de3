"""What becomes of the rows: how many are flagged, cleared and deferred."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts import rates
from fairsel_fast.counts.table import Counts
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.result import Result

DECISIONS = ("flagged", "cleared", "deferred")
FLAGGED, CLEARED, DEFERRED = range(3)


@dataclass(frozen=True, eq=False)
class DecisionCounts(Result):
    """Rows by label (1 for the positive class, 0 for any other) and by decision, as in DECISIONS.

    An accepted row is flagged if it is predicted positive, and otherwise cleared. The tensors are
    on the CPU, and hold integers, or sums of weights if the rows have them.
    """

    counts: Tensor  # [2 labels, 3 decisions]
    groups: list[GroupName]
    group_counts: Tensor  # [groups, 2, 3]

    _derived = ("deferred", "group_deferred")

    @classmethod
    def of(cls, counts: Counts) -> "DecisionCounts":
        cells = [
            counts.amounts[:, sorted(label.outcomes & decision.outcomes)].sum(1)
            for label in (rates.NEGATIVE, rates.POSITIVE)
            for decision in (rates.FLAGGED, rates.CLEARED, rates.DEFERRED)
        ]
        table = torch.from_numpy(np.stack(cells, 1)).view(-1, 2, 3)
        table = table.long() if counts.weights is None else table
        return cls(table[-1], counts.groups, table[:-1])

    @property
    def deferred(self) -> float:
        """The share of all rows that is deferred."""
        return float(self.counts[:, 2].sum().double() / self.counts.sum())

    @property
    def group_deferred(self) -> Tensor:
        return self.group_counts[:, :, 2].sum(1).double() / self.group_counts.sum((1, 2))

    def to_dict(self) -> dict[str, Any]:
        return {"decisions": list(DECISIONS), **super().to_dict()}

    def _columns(self) -> Iterator[tuple[str, Any]]:
        yield from ((name, getattr(self, name)) for name in self._derived)
        for label, kind in enumerate(("negatives", "positives")):
            for index, decision in enumerate(DECISIONS):
                yield f"{kind}_{decision}", self.counts[label, index]
                yield f"group_{kind}_{decision}", self.group_counts[:, label, index]
