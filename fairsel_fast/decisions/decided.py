"""How many rows a rule flags, clears and defers, whatever their labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.decisions import DEFERRED, DecisionCounts

ByDecision = tuple[float, ...]  # Rows, or their weight, by decision.


@dataclass(frozen=True)
class Decided:
    counts: ByDecision
    groups: tuple[GroupName, ...]
    group_counts: tuple[ByDecision, ...]

    @classmethod
    def of(cls, counts: DecisionCounts) -> "Decided":
        by_group = map(tuple, counts.group_counts.sum(1).tolist())
        return cls(tuple(counts.counts.sum(0).tolist()), tuple(counts.groups), tuple(by_group))

    @property
    def is_weighted(self) -> bool:
        return isinstance(self.counts[0], float)

    @property
    def coverage(self) -> float:
        return sum(self.counts[:DEFERRED]) / sum(self.counts) if any(self.counts) else float("nan")

    def to_dict(self) -> dict[str, Any]:
        by_group = list(map(list, self.group_counts))
        return {"counts": list(self.counts), "groups": list(self.groups), "group_counts": by_group}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Decided":
        rows = np.array([saved["counts"], *saved["group_counts"]])
        if rows.shape != (len(saved["groups"]) + 1, 3) or not (rows >= 0).all():
            raise ValueError("its counts do not fit its groups")
        everyone, *by_group = map(tuple, rows.tolist())
        return cls(everyone, tuple(saved["groups"]), tuple(by_group))
