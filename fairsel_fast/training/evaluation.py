"""Measuring a model on one split."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from fairsel_fast.data.splits import Split
from fairsel_fast.metrics import CoverageAreas, coverage_areas, score_gaps


@dataclass(frozen=True)
class Evaluation:
    logits: Tensor
    areas: CoverageAreas
    sufficiency_gap: float

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.areas.to_dict(),
            "undefined_groups": self.areas.undefined_groups,
            "sufficiency_gap": self.sufficiency_gap,
        }


def evaluate(logits: Tensor, rows: Split, group_names: list[str] | list[int]) -> Evaluation:
    areas = coverage_areas(rows.labels, rows.groups, logits=logits)
    named = replace(areas, groups=[group_names[int(group)] for group in areas.groups])
    return Evaluation(
        logits, named, score_gaps(rows.labels, rows.groups, logits=logits).sufficiency
    )
