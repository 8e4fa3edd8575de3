"""Whether a pipeline should stop at an audit."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairsel_fast.metrics.columns import number
from fairsel_fast.metrics.result import Result
from fairsel_fast.report.audit.phrases import names, quoted, signed

if TYPE_CHECKING:
    from fairsel_fast.report.audit.summary import AuditSummary


@dataclass(frozen=True, eq=False)
class Gate(Result):
    passed: bool
    fail_above: float
    reasons: list[str]  # Why it failed, or else why it passed.

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return f"The gate {'passed' if self.passed else 'failed'}: {'; '.join(self.reasons)}."


def checked_limit(fail_above: float) -> float:
    if not 0 <= (limit := number("fail_above", fail_above)) <= 1:
        raise ValueError(f"fail_above must be from 0 to 1, such as 0.02, not {limit}")
    return limit


def gate_of(summary: "AuditSummary", fail_above: float) -> Gate:
    areas, limit = summary.areas, checked_limit(fail_above)
    excess, reasons = areas.excess_gap, []
    if math.isnan(areas.precision_gap_area):
        reasons.append("the gap is undefined")
    elif summary.is_by_label:
        reasons.append("every group holds one label, so the gap means nothing")
    elif excess is None:
        raise ValueError("permutations must be at least 1 to gate on the excess over chance")
    elif excess > limit:
        reasons.append(f"the gap's excess over chance, {signed(excess)}, is above {limit:g}")
    if areas.undefined_groups:
        reasons.append(f"precision is undefined for {names(areas.undefined_groups, quoted)}")
    if reasons or excess is None:
        return Gate(False, limit, reasons)
    reasons.append(f"the gap's excess over chance, {signed(excess)}, is within {limit:g}")
    if hurt := summary.hurt_groups:
        reasons.append(f"it judges the gap alone, and precision trails for {names(hurt, quoted)}")
    return Gate(True, limit, reasons)
