"""What a review budget buys each group."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from fairsel_fast.counts.build import Deferring
from fairsel_fast.counts.rates import ERROR, FDR
from fairsel_fast.inputs.groups import GroupName


@dataclass(frozen=True)
class Effect:
    """A group's rates on all rows (`before`) and on accepted ones, or None with no such row."""

    group: GroupName | None  # None for everyone.
    accuracy_before: float | None
    accuracy: float | None
    precision_before: float | None
    precision: float | None


@dataclass(frozen=True)
class Review:
    budget: float
    used_labels: bool  # To divide the budget between the sides, which flatters the accuracy.
    overall: Effect
    effects: tuple[Effect, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"effects": list(map(asdict, self.effects))}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Review":
        effects = tuple(Effect(**effect) for effect in saved["effects"])
        overall = Effect(**saved["overall"])
        return cls(float(saved["budget"]), bool(saved["used_labels"]), overall, effects)


def measure_review(counts: Deferring | None, budget: float, used_labels: bool) -> Review:
    """`counts` is None for rows that have no labels."""
    if counts is None:
        return Review(budget, False, Effect(None, None, None, None, None), ())
    sides = counts.full, counts.decided
    columns = (side.rate(rate.complement()).tolist() for rate in (ERROR, FDR) for side in sides)
    *effects, overall = (
        Effect(group, *(None if math.isnan(value) else value for value in values))
        for group, *values in zip([*counts.full.groups, None], *columns, strict=True)
    )
    return Review(budget, used_labels, overall, tuple(effects))
