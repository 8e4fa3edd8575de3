"""The user's own score units, in which a rule is stated and applied."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, logit
from torch import Tensor

from fairsel_fast.common.wording import exact
from fairsel_fast.inputs.columns import Column
from fairsel_fast.inputs.scores import read_ranking, scores_named
from fairsel_fast.ops.checks import MAX_CLASSES, check_ids, check_scores, whole_number

KINDS = ("logits", "probs", "scores", "confidence")
NOUNS = {"logits": "logit", "probs": "probability", "scores": "score"}
CONFIDENCE_NOUNS = {"logits": "kappa", "probs": "probability", "confidence": "confidence"}
USUAL_CUTS = {"logits": 0.0, "probs": 0.5}


@dataclass(frozen=True)
class Scale:
    """What a row's value is, and which way it moves as the model grows surer.

    With a `cut`, the value is the row's one score. Without, it is a confidence: the user's own,
    the top probability of `classes` columns, or the kappa of their logits.
    """

    kind: str
    cut: float | None
    classes: int | None
    positive_class: int

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {self.kind!r}")
        if self.classes is not None:
            whole_number("classes", self.classes, 2, MAX_CLASSES)
            if self.kind not in USUAL_CUTS:
                raise ValueError("only logits and probabilities have a column for each class")
        has_one_score = self.kind != "confidence" and self.classes is None
        if has_one_score and self.cut is None:
            raise ValueError("scores need a cut, the value above which a row is predicted 1")
        if self.cut is not None and not has_one_score:
            raise ValueError("a cut applies only to one logit, probability or score for each row")
        if self.cut is not None and not math.isfinite(self.cut):
            raise ValueError(f"cut must be finite, not {self.cut}")
        if self.cut is not None and self.kind == "probs" and not 0 < self.cut < 1:
            raise ValueError(f"cut must lie strictly between 0 and 1 for probs, not {self.cut}")
        whole_number("positive_class", self.positive_class, 0, self.num_classes - 1)

    @property
    def num_classes(self) -> int:
        return MAX_CLASSES if self.kind == "confidence" else self.classes or 2

    @property
    def top_level(self) -> float:
        """The level of a row that could not be surer."""
        if self.kind != "probs":
            return math.inf
        return {None: 1.0, 0.5: 0.0}.get(self.cut, math.inf)

    def describe(self, cutoff: float | None, flagged: bool) -> str:
        """The rows of one side that a cut-off accepts."""
        if cutoff is None:
            return "nothing"
        if self.cut is not None:
            upward = "above" if cutoff == self.cut else "at or above"
            relation = upward if self.sign(flagged) > 0 else "at or below"
            return f"a {NOUNS[self.kind]} {relation} {exact(cutoff)}"
        side = f"a prediction {'of' if flagged else 'other than'} class {self.positive_class}"
        if cutoff == -math.inf:
            return side
        return f"{side} with {CONFIDENCE_NOUNS[self.kind]} at or above {exact(cutoff)}"

    def open_cutoff(self, lowest_level: float) -> float:
        """The cut-off that defers nothing."""
        if self.cut is not None:
            return self.cut
        return -math.inf if lowest_level < 0 else 0.0

    def check_cutoff(self, name: str, value: float, flagged: bool) -> None:
        if math.isnan(value) or (self.kind == "probs" and not 0 <= value <= 1):
            expected = "a probability" if self.kind == "probs" else "a number"
            raise ValueError(f"{name} must be {expected}, not {value}")
        sign = self.sign(flagged)
        if self.cut is not None and sign * value < sign * self.cut:
            bound = "at least" if sign > 0 else "at most"
            raise ValueError(f"{name} must be {bound} the cut, {self.cut}, not {value}")

    def sign(self, flagged: bool) -> int:
        """1 if the surer rows of this side have higher values, and -1 if they have lower ones."""
        return 1 if self.cut is None or flagged == (self.positive_class == 1) else -1

    def level(self, values: Tensor | NDArray[np.float64] | float) -> Any:
        """The confidence that the curves rank by. Both sides of the cut share its units."""
        if self.cut is None:
            return values
        if self.kind != "probs":
            return abs(values - self.cut if self.cut else values)
        if isinstance(values, Tensor):
            if self.cut == 0.5:
                return torch.minimum(values, 1 - values).neg_()
            return values.logit().sub_(float(logit(self.cut))).abs_()
        if self.cut == 0.5:
            return -np.minimum(values, 1 - values)
        return abs(logit(values) - logit(self.cut))

    def value(self, level: float, flagged: bool) -> float:
        """The inverse of `level` on one side, up to rounding."""
        sign = self.sign(flagged)
        if self.cut is None:
            return level
        if self.kind != "probs":
            return self.cut + sign * level
        if self.cut == 0.5:
            return 1 + level if sign > 0 else -level
        return float(expit(logit(self.cut) + sign * level))

    def threshold(self, value: float) -> float:
        """A value's confidence as the curves report it: kappa for logits and probabilities."""
        if self.kind == "probs" and self.classes is not None:
            return max(float(logit(value)) + math.log(self.classes - 1), 0.0) / 2
        if self.kind == "probs" and self.cut is not None:
            return abs(float(logit(value) - logit(self.cut))) / 2
        halved = self.kind == "logits" and self.classes is None
        return float(self.level(value)) / (2 if halved else 1)


@dataclass(frozen=True)
class Scored:
    """Checked rows on a scale."""

    scale: Scale
    values: Tensor  # In float64, which holds every score exactly.
    predictions: Tensor
    dtype: torch.dtype  # That in which the values came.

    @cached_property
    def flagged(self) -> Tensor:
        """The rows that are flagged if they are accepted."""
        return is_class(self.predictions, self.scale.positive_class)

    def are_whole(self) -> bool:
        """Whether the scores are points or ranks, such as deciles."""
        return self.scale.kind not in USUAL_CUTS and not self.values.frac().any()


def is_class(ids: Tensor, index: int) -> Tensor:
    """Widened only for an index that a small integer type might wrap around."""
    return (ids if index < 128 else ids.long()) == index


def extremes(values: Tensor) -> list[float]:
    """The least and the greatest, for one wait on a GPU."""
    return torch.stack(values.aminmax()).tolist()


def read_scored(
    kind: str,
    column: Column,
    predictions: Column | None,
    cut: float | None,
    positive_class: int,
    device: torch.device,
) -> Scored:
    positive_class = whole_number("positive_class", positive_class, 0, MAX_CLASSES)
    with scores_named(kind):
        ranking = read_ranking(kind, column, predictions, cut, device)
        values = ranking.values.double().contiguous()
        # One pass finds whether there is a bad value; check_scores then finds its row.
        low, high = (0, 1) if kind == "probs" else (-math.inf, math.inf)
        if len(values) and not all(low <= end <= high for end in extremes(values)):
            check_scores(ranking.values, are_probabilities=kind == "probs")

    predicted = ranking.predictions
    if predicted is None:
        cut = USUAL_CUTS[kind] if cut is None else float(cut)
        scale, predicted = Scale(kind, cut, None, positive_class), (values > cut).view(torch.uint8)
    elif kind == "confidence":
        scale = Scale(kind, None, None, positive_class)
        check_ids("predictions", predicted, MAX_CLASSES)
    else:
        scale = Scale(kind, None, ranking.num_classes, positive_class)
    return Scored(scale, values, predicted, ranking.values.dtype)
