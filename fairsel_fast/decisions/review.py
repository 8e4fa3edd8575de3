"""What a review budget buys each group."""

from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from fairsel_fast.decisions.sample import Sample
from fairsel_fast.inputs.groups import GroupName


@dataclass(frozen=True)
class Effect:
    """On all rows (`before`) and on the accepted ones. None where there is no row to judge."""

    group: GroupName | None  # None for everyone.
    accuracy_before: float | None
    accuracy: float | None
    precision_before: float | None
    precision: float | None


@dataclass(frozen=True)
class Review:
    budget: float
    used_labels: bool  # To divide the budget between the sides, which flatters the figures.
    overall: Effect
    effects: tuple[Effect, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"effects": list(map(asdict, self.effects))}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Review":
        effects = tuple(Effect(**effect) for effect in saved["effects"])
        overall = Effect(**saved["overall"])
        return cls(float(saved["budget"]), bool(saved["used_labels"]), overall, effects)


def measure_review(sample: Sample, accepted: Tensor, budget: float, used_labels: bool) -> Review:
    if not sample.has_labels:
        return Review(budget, False, Effect(None, None, None, None, None), ())
    cells = accepted.byte() * 4 + sample.rows.flagged.byte() * 2 + sample.wrong
    by_group = sample.groups.count(cells, 8, sample.weights).cpu()
    known = sample.groups.known((by_group > 0).sum(1).numpy())
    effects = map(_effect, sample.groups.names_of(known), by_group[known].tolist())
    overall = _effect(None, cells.bincount(sample.weights, 8).tolist())
    return Review(budget, used_labels, overall, tuple(effects))


def _effect(group: GroupName | None, cells: list[float]) -> Effect:
    def right_share(*right: int) -> float | None:
        total = sum(cells[cell] + cells[cell + 1] for cell in right)
        return sum(cells[cell] for cell in right) / total if total else None

    return Effect(
        group, right_share(0, 2, 4, 6), right_share(4, 6), right_share(2, 6), right_share(6)
    )
