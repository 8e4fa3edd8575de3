"""The rows that the coverage ops rank: their leading arguments, and the checks on them."""

import math
from typing import NamedTuple

from torch import Tensor

from fairsel_fast.ops import checks
from fairsel_fast.ops.core import array

# How a score s gives a prediction and a confidence, with c the cut:
RULES = (
    "margin",  # 1 if s > 0, with confidence |s|
    "probability",  # 1 if s > 0.5, with confidence -min(s, 1 - s)
    "margin_from_cut",  # 1 if s > c, with confidence |s - c| in float64
    "probability_from_cut",  # 1 if s > c, with confidence |logit s - logit c| in float64
    "confidence",  # as `predictions` says, with confidence s
)

# An outcome, by which counts are indexed, is a sum of these flags.
RIGHT, POSITIVE, OUTCOMES = 1, 2, 4

MAX_CURVE_CELLS = 10**8  # Groups times points.

SCHEMA = (
    "Tensor scores, Tensor labels, Tensor groups, Tensor? predictions, str rule, float cut, "
    "int num_classes, int positive_class, int first_group, int num_groups, int unknown_group"
)


class ScoredRows(NamedTuple):
    scores: Tensor
    labels: Tensor
    groups: Tensor  # Ids in [first_group, first_group + num_groups).
    predictions: Tensor | None
    rule: str
    cut: float
    num_classes: int
    positive_class: int
    first_group: int
    num_groups: int
    unknown_group: int  # The index, from 0, of the group left out of the gap; or -1.

    def checked(self) -> "ScoredRows":
        """The same rows, contiguous, once their shapes, types and settings are found sound."""
        if self.rule not in RULES:
            raise ValueError(f"rule must be one of {RULES}, not {self.rule!r}")
        if (self.predictions is None) == (self.rule == "confidence"):
            raise ValueError("predictions go with the rule 'confidence', and with no other")
        if not math.isfinite(self.cut):
            raise ValueError(f"cut must be finite, not {self.cut}")
        if self.rule == "probability_from_cut" and not 0 < self.cut < 1:
            raise ValueError(f"cut must lie strictly between 0 and 1 for probs, not {self.cut}")
        checks.check_between("num_classes", self.num_classes, 2, checks.MAX_CLASSES)
        checks.check_between("positive_class", self.positive_class, 0, self.num_classes - 1)
        checks.check_group_range(self.first_group, self.num_groups)
        checks.check_between("unknown_group", self.unknown_group, -1, self.num_groups - 1)
        ids = {"labels": self.labels, "groups": self.groups}
        if self.predictions is not None:
            ids["predictions"] = self.predictions
        columns = checks.checked_columns(self.scores, **ids)
        return ScoredRows._make((*columns, *self[len(columns) :]))

    def check_values(self) -> None:
        """Names the bad value. Kernels only notice that there is one, which is much quicker."""
        checks.check_scores(self.scores, self.rule.startswith("probability"))
        checks.check_ids("labels", self.labels, self.num_classes)
        checks.check_ids("groups", self.groups, self.num_groups, self.first_group)
        if self.predictions is not None:
            checks.check_ids("predictions", self.predictions, self.num_classes)

    def for_kernel(self, with_groups: bool = True) -> tuple[object, ...]:
        """Without groups, the kernel puts each row in a group of its own."""
        return (
            len(self.scores),
            array(self.scores),
            array(self.labels),
            array(self.labels if self.predictions is None else self.predictions),
            (array(self.groups) if with_groups else (0, 0), self.first_group, self.num_groups),
            self.unknown_group,
            RULES.index(self.rule),
            self.cut,
            self.num_classes,
            self.positive_class,
        )


def check_curve_size(num_groups: int, points: int) -> None:
    if not 0 <= num_groups * points <= MAX_CURVE_CELLS:
        raise ValueError(
            f"curves of {points:,} points for {num_groups:,} groups pass the limit of "
            f"{MAX_CURVE_CELLS:,} values; ask for fewer points"
        )
