"""Each kind of score has one class here, which holds all that depends on the kind.

A new kind is a subclass in KINDS and its keywords in ScoreArguments. For the command line, it
also needs a flag in cli/columns.py.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError, RowError, unexpected_keyword
from fairsel_fast.common.values import ROUNDING
from fairsel_fast.inputs.classes import in_class_order
from fairsel_fast.inputs.columns import (
    Column,
    as_array,
    class_ids,
    number,
    read_labels,
    read_losses,
    score_values,
)
from fairsel_fast.ops.checks import MAX_CLASSES, check_ids, check_rows, check_scores
from fairsel_fast.ops.class_confidence import class_confidence

OTHER_KINDS = (
    "other kinds of score go in {logits}, {scores} with {cut}, or {confidence} with {predictions}"
)


class ScoreArguments(TypedDict, total=False):
    """The keywords by which a caller names scores. :func:`coverage_areas` explains them."""

    logits: Column | None
    probs: Column | None
    scores: Column | None
    confidence: Column | None
    uncertainty: Column | None
    predictions: Column | None
    correct: Column | None
    loss: Column | None
    cut: float | None


@dataclass(frozen=True)
class Ranking:
    """Scores as the coverage ops take them."""

    kind: ScoreKind
    values: Tensor
    rule: str
    to_threshold: Callable[[Tensor], Tensor]  # From the rule's confidence to the reported units.
    cut: float = 0.0
    predictions: Tensor | None = None
    num_classes: int = 2
    by_class: Tensor | None = None  # The scores, if there is one for each class.
    source: str | None = "score"  # "uncertainty" if `values` negate one, and None with no score.

    @property
    def has_one_score(self) -> bool:
        """Whether the label is binary, and one score a row holds all the information."""
        return self.predictions is None or (self.by_class is not None and self.num_classes == 2)

    def by_one_score(self) -> Ranking:
        """Reduces two columns for two classes to the ranking of the equivalent one score."""
        if self.by_class is None or not self.has_one_score:
            return self
        return self.kind.rank(self.kind.one_score(self.by_class), None, None)


class ScoreKind:
    """By default, one number a row on any scale, which is surer the further it is from a cut."""

    keyword: ClassVar[str]
    flag: ClassVar[str]  # This is the command's flag, without its dashes.
    noun: ClassVar[str]
    confidence_noun: ClassVar[str] = ""  # What ranks the rows, where there is no cut.
    companion: ClassVar[str | None] = None  # The keyword of a second column that it needs.
    usual_cut: ClassVar[float | None] = None
    has_odds: ClassVar[bool] = False  # If so, it may have a column for each class.
    is_probability: ClassVar[bool] = False
    has_classes: ClassVar[bool] = True  # If not, its companion stands in for the labels.
    has_losses: ClassVar[bool] = False  # If so, rows are not just right or wrong.

    @property
    def name(self) -> str:
        """Saved files call the kind by this name."""
        return self.keyword if self.has_classes else str(self.companion)

    @property
    def needs_cut(self) -> bool:
        return self.usual_cut is None and self.companion is None

    def read(self, column: Column, device: torch.device) -> Tensor:
        return score_values(self.keyword, in_class_order(column), device)

    def one_score(self, two_columns: Tensor) -> Tensor:
        """Reduces a column for each of two classes to the score of class 1."""
        return two_columns[:, 1].contiguous()

    def rank(self, values: Tensor, cut: float | None, companion: Column | None) -> Ranking:
        # A cut at 0 takes the usual rule, which is exact in the scores' own type.
        return Ranking(self, values, "margin_from_cut" if cut else "margin", _unchanged, cut or 0.0)

    def check_cut(self, cut: float) -> None:
        if not math.isfinite(cut):
            raise ArgumentError("cut", f"must be finite, not {cut}")

    def check_values(self, values: Tensor, other_kinds: str = OTHER_KINDS) -> None:
        with self.in_errors(other_kinds):
            check_scores(values, self.is_probability)

    @contextmanager
    def in_errors(self, other_kinds: str = OTHER_KINDS) -> Iterator[None]:
        """Restates an op's error about its scores in terms of this keyword."""
        try:
            yield
        except RowError as error:
            if error.argument != "scores":
                raise
            wrong_kind = self.is_probability and error.value == error.value
            advice = other_kinds if wrong_kind else ""
            raise RowError(self.keyword, error.row, error.value, error.expected, advice) from None

    # A rule's cut-offs are values. A level is the confidence that the curves rank by, in units
    # that both sides of the cut share.

    def level(self, values: Tensor | NDArray[np.float64] | float, cut: float) -> Any:
        return abs(values - cut if cut else values)

    def value(self, level: float, cut: float, sign: int) -> float:
        """The inverse of `level` on one side of the cut, up to rounding."""
        return cut + sign * level

    def top_level(self, cut: float | None) -> float:
        """This is the level of a row that has the highest possible confidence."""
        return math.inf

    def threshold(self, value: float, cut: float | None, classes: int | None) -> float:
        """Converts a score to the confidence that the curves report."""
        return value if cut is None else float(self.level(value, cut))

    def linear(self, values: Any) -> Any:
        """Converts scores to a calibrator's scale, which is logits if the kind has odds."""
        return values

    def from_logits(self, logits: Tensor) -> Tensor:
        """Converts logits to this kind, or to probabilities if it has no odds."""
        return logits.sigmoid() if logits.dim() == 1 else logits.softmax(1)


class Scores(ScoreKind):
    keyword, flag, noun = "scores", "score", "score"


class Logits(ScoreKind):
    keyword, flag, noun, confidence_noun = "logits", "logit", "logit", "kappa"
    usual_cut, has_odds = 0.0, True

    def one_score(self, two_columns: Tensor) -> Tensor:
        first, second = two_columns.double().unbind(1)
        return (second - first).masked_fill_(first == second, 0)  # Infinite ones may tie too.

    def rank(self, values: Tensor, cut: float | None, companion: Column | None) -> Ranking:
        if values.dim() == 1:
            return Ranking(
                self, values, "margin_from_cut" if cut else "margin", _halved, cut or 0.0
            )
        kappa, predictions = class_confidence(values)
        return Ranking(self, kappa, "confidence", _unchanged, 0.0, predictions, values.shape[1])

    def threshold(self, value: float, cut: float | None, classes: int | None) -> float:
        return value if cut is None else abs(value - cut) / 2

    def from_logits(self, logits: Tensor) -> Tensor:
        return logits


class Probabilities(ScoreKind):
    keyword, flag, noun, confidence_noun = "probs", "prob", "probability", "probability"
    usual_cut, has_odds, is_probability = 0.5, True, True

    def read(self, column: Column, device: torch.device) -> Tensor:
        """Reads probabilities, and clips those that rounding carried just past 0 or 1."""
        values = super().read(column, device)
        if values.is_cpu and values.numel():  # On a GPU, a check would cost more than clipping.
            low, high = values.aminmax()
            if low >= 0 and high <= 1:
                return values
        within = values.clamp(0, 1)
        return within.where((values - within).abs() <= ROUNDING, values)

    def one_score(self, two_columns: Tensor) -> Tensor:
        check_scores(two_columns, are_probabilities=True)
        return super().one_score(two_columns)

    def rank(self, values: Tensor, cut: float | None, companion: Column | None) -> Ranking:
        if values.dim() == 1 and cut in (None, 0.5):  # This rule is exact in the scores' own type.
            return Ranking(self, values, "probability", lambda level: _half_log_odds(-level).abs())
        if cut is not None:
            return Ranking(self, values, "probability_from_cut", _halved, cut)
        (top, predictions), classes = values.max(1), values.shape[1]
        if len(values) and not (values.min() >= 0 and top.max() <= 1):
            check_scores(values, are_probabilities=True)

        def kappa(top: Tensor) -> Tensor:
            return _half_log_odds(top) + math.log(classes - 1) / 2

        return Ranking(self, top, "confidence", kappa, 0.0, predictions, classes)

    def check_cut(self, cut: float) -> None:
        super().check_cut(cut)
        if not 0 < cut < 1:
            raise ArgumentError("cut", f"must lie strictly between 0 and 1 for probs, not {cut}")

    def level(self, values: Tensor | NDArray[np.float64] | float, cut: float) -> Any:
        if isinstance(values, Tensor):
            if cut == 0.5:
                return torch.minimum(values, 1 - values).neg_()
            return values.logit().sub_(float(self.linear(cut))).abs_()
        if cut == 0.5:
            return -np.minimum(values, 1 - values)
        return abs(self.linear(values) - self.linear(cut))

    def value(self, level: float, cut: float, sign: int) -> float:
        from scipy.special import expit  # Slow to load, and the metrics do without it.

        if cut == 0.5:
            return 1 + level if sign > 0 else -level
        return float(expit(self.linear(cut) + sign * level))

    def top_level(self, cut: float | None) -> float:
        return {None: 1.0, 0.5: 0.0}.get(cut, math.inf)

    def threshold(self, value: float, cut: float | None, classes: int | None) -> float:
        if classes is not None:
            return max(float(self.linear(value)) + math.log(classes - 1), 0.0) / 2
        return abs(float(self.linear(value) - self.linear(cut))) / 2

    def linear(self, values: Any) -> Any:
        from scipy.special import logit

        return logit(values)


class Confidence(ScoreKind):
    keyword = flag = noun = confidence_noun = "confidence"
    companion = "predictions"

    def rank(self, values: Tensor, cut: float | None, companion: Column | None) -> Ranking:
        assert companion is not None
        predicted = class_ids("predictions", companion, len(values), values.device)
        return Ranking(self, values, "confidence", _unchanged, 0.0, predicted, MAX_CLASSES)


class Correctness(Confidence):
    """Answers are right or wrong. The ops see each as predicting 1, with label 1 if right."""

    companion, has_classes = "correct", False

    def rank(self, values: Tensor, cut: float | None, companion: Column | None) -> Ranking:
        ones = torch.ones_like(values, dtype=torch.uint8)
        return Ranking(self, values, "confidence", _unchanged, 0.0, ones)


class AnswerLoss(Correctness):
    """Answers have a loss. The ops see a row as right if its loss is 0."""

    companion, has_losses = "loss", True


KINDS = {kind.keyword: kind for kind in (Logits(), Probabilities(), Scores(), Confidence())}
# The column that comes with a confidence decides which of these kinds it is.
BY_COMPANION = {
    str(kind.companion): kind for kind in (KINDS["confidence"], Correctness(), AnswerLoss())
}


def kind_named(name: str) -> ScoreKind:
    kinds = KINDS | {"correct": BY_COMPANION["correct"]}
    if not isinstance(name, str) or name not in kinds:
        raise ValueError(f"kind must be one of {', '.join(kinds)}, not {name!r}")
    return kinds[name]


def given_kind(**columns: Column | None) -> tuple[ScoreKind, Column]:
    """Returns the one kind of score that was given a column, and that column."""
    given = [(name, column) for name, column in columns.items() if column is not None]
    if len(given) != 1:
        named = " and ".join(f"{name}=" for name, _ in given) or "none"
        choices = ", ".join(f"{name}=" for name in columns)
        raise TypeError(f"give exactly one kind of score out of {choices}; found {named}")
    return KINDS[given[0][0]], given[0][1]


@dataclass(frozen=True)
class GivenScores:
    """Holds a caller's score arguments, which name one kind and all that it needs."""

    kind: ScoreKind
    column: Column | None  # None where there is no score, so that all rows tie.
    companion: Column | None
    cut: float | None
    is_uncertainty: bool = False

    @classmethod
    def of(cls, arguments: Mapping[str, Any], *, for_rule: bool = True) -> GivenScores:
        """A rule needs a score that rises with confidence, and rows that are right or wrong."""
        for name in arguments.keys() - {*KINDS, *BY_COMPANION, "uncertainty", "cut"}:
            raise unexpected_keyword(name)
        given = {name: value for name, value in arguments.items() if value is not None}
        if for_rule and given.keys() & {"uncertainty", "loss"}:
            raise TypeError("uncertainty= and loss= are for audits; a rule takes neither")
        is_uncertainty = "uncertainty" in given and not given.keys() & KINDS.keys()
        if "uncertainty" in given and not is_uncertainty:
            raise TypeError("uncertainty= takes the place of confidence=; give one kind of score")
        given |= {"confidence": given["uncertainty"]} if is_uncertainty else {}
        companions = [name for name in BY_COMPANION if name in given]
        kind: ScoreKind = KINDS["confidence"]
        column = None
        if for_rule or not companions or given.keys() & KINDS.keys():
            kind, column = given_kind(**{name: given.get(name) for name in KINDS})
        if len(companions) != (kind.companion is not None):
            raise TypeError(
                "confidence= and predictions= must be given together; "
                "for a task with no classes, give confidence= with correct= or loss="
            )
        kind = BY_COMPANION[companions[0]] if companions else kind
        cut = number("cut", given["cut"]) if "cut" in given else None
        if kind.needs_cut and cut is None:
            raise TypeError(
                f"{kind.keyword}= needs cut=, the value above which a row is predicted 1"
            )
        return cls(kind, column, given.get(kind.companion or ""), cut, is_uncertainty)

    @property
    def columns(self) -> Iterable[Column | None]:
        return self.column, self.companion

    def ranking(self, device: torch.device) -> Ranking:
        kind = self.kind
        with kind.in_errors():
            values = self._values(device)
            if values.dim() == 2 and not kind.has_odds:
                raise ValueError(f"{kind.keyword} must have shape [rows], not {list(values.shape)}")
            if self.cut is not None and values.shape[1:] == (2,):
                values = kind.one_score(values)
            if self.cut is not None and (kind.companion or values.dim() == 2):
                raise TypeError("cut= applies only to one logit, probability or score for each row")
            if values.dim() == 2 and values.shape[1] == 0:
                raise ValueError(f"{kind.keyword} must have a column for each class, but has none")
            ranking = kind.rank(values, self.cut, self.companion)
        if self.is_uncertainty:
            return replace(ranking, to_threshold=torch.neg, source="uncertainty")
        if self.column is None:
            return replace(ranking, source=None)
        return replace(ranking, by_class=values) if values.dim() == 2 else ranking

    def outcomes(
        self, labels: Column | None, rows: int, device: torch.device, label_cut: float | None
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the labels as the ops take them, and the losses if the kind has any."""
        kind, name = self.kind, str(self.kind.companion)
        if kind.has_classes:
            if labels is None:
                raise TypeError("give labels, or else correct= or loss= for a task with no classes")
            return read_labels(labels, rows, device, label_cut), None
        if labels is not None:
            raise TypeError(f"{name}= takes the place of labels, so give None for those")
        assert self.companion is not None
        if kind.has_losses:
            if label_cut is not None:
                raise TypeError("label_cut= does not apply to a loss")
            losses = read_losses(self.companion, rows, device)
            return (losses == 0).view(torch.uint8), losses
        right = read_labels(self.companion, rows, device, label_cut, name)
        check_ids(name, right, 2)
        return right, None

    def _values(self, device: torch.device) -> Tensor:
        if self.column is None:
            assert self.companion is not None
            rows = len(as_array(str(self.kind.companion), self.companion))
            return self.kind.read(torch.zeros(rows), device)
        if not self.is_uncertainty:
            return self.kind.read(self.column, device)
        values = score_values("uncertainty", self.column, device)
        check_rows("uncertainty", values, ~values.isnan(), "a number")
        return -values


def one_value_a_row(kind: ScoreKind, column: Column, device: torch.device) -> Tensor:
    """Reads the score of class 1, from one column or from one for each of two classes."""
    values = kind.read(column, device)
    if kind.has_odds and values.shape[1:] == (2,):
        with kind.in_errors():
            return kind.one_score(values)
    if values.dim() != 1:
        shape = list(values.shape)
        raise ValueError(f"{kind.keyword} must hold one value a row, for class 1, not {shape}")
    return values


def _unchanged(confidence: Tensor) -> Tensor:
    return confidence


def _halved(confidence: Tensor) -> Tensor:
    return confidence / 2


def _half_log_odds(probability: Tensor) -> Tensor:
    return (probability / (1 - probability)).log() / 2
