"""Every group's figures at one threshold."""

from dataclasses import dataclass, fields

from torch import Tensor

from fairsel_fast.metrics.curves import CoverageCurves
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
    group_accuracy: Tensor
    group_agnostic_accuracy: Tensor
    group_precision: Tensor
    group_recall: Tensor


def operating_point(curves: CoverageCurves, index: int) -> OperatingPoint:
    values = (getattr(curves, field.name)[..., index].cpu() for field in fields(OperatingPoint))
    return OperatingPoint(*(value if value.dim() else value.item() for value in values))
