"""Every group's figures at one threshold."""

from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from fairsel_fast.metrics.curves import CoverageCurves
from fairsel_fast.metrics.groups import GroupName
from fairsel_fast.metrics.result import Result


@dataclass(frozen=True, eq=False)
class OperatingPoint(Result):
    """One point of CoverageCurves, under its names. The tensors are on the CPU."""

    threshold: float
    coverage: float
    accuracy: float
    precision: float
    recall: float
    worst_group_accuracy: float
    groups: list[GroupName]
    group_accuracy: Tensor
    group_agnostic_accuracy: Tensor
    group_precision: Tensor
    group_recall: Tensor


def operating_point(curves: CoverageCurves, index: int) -> OperatingPoint:
    figures: dict[str, Any] = {}
    for name in (field.name for field in fields(OperatingPoint) if field.name != "groups"):
        value = getattr(curves, name)[..., index].cpu()
        figures[name] = value if value.dim() else value.item()
    return OperatingPoint(groups=curves.groups, **figures)
