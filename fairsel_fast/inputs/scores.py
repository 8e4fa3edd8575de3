"""The kinds of score. All that depends on the kind is here, one class for each.

A new kind is a subclass in KINDS and its keywords in ScoreArguments. For the command line, it
also needs a flag in cli/columns.py.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError, RowError
from fairsel_fast.inputs.columns import Column, class_ids, number, score_values
from fairsel_fast.ops.checks import MAX_CLASSES, check_scores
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
    predictions: Column | None
    cut: float | None


@dataclass(frozen=True)
class Ranking:
    """Scores as the coverage ops take them."""

    kind: "ScoreKind"
    values: Tensor
    rule: str
    to_threshold: Callable[[Tensor], Tensor]  # From the rule's confidence to the reported units.
    cut: float = 0.0
    predictions: Tensor | None = None
    num_classes: int = 2


class ScoreKind:
    """By default, one number a row on any scale, which is surer the further it is from a cut."""

    keyword: ClassVar[str]  # Also the kind's name in saved files.
    flag: ClassVar[str]  # Without its dashes.
    noun: ClassVar[str]
    confidence_noun: ClassVar[str] = ""  # What ranks the rows, where there is no cut.
    companion: ClassVar[str | None] = None  # The keyword of a second column that it needs.
    usual_cut: ClassVar[float | None] = None
    has_odds: ClassVar[bool] = False  # If so, it may have a column for each class.
    is_probability: ClassVar[bool] = False

    @property
    def needs_cut(self) -> bool:
        return self.usual_cut is None and self.companion is None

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
        """That of a row which could not be surer."""
        return math.inf

    def threshold(self, value: float, cut: float | None, classes: int | None) -> float:
        """A value's confidence as the curves report it."""
        return value if cut is None else float(self.level(value, cut))

    def linear(self, values: Any) -> Any:
        """Values on the scale that a calibrator reads: logits, if the kind has odds."""
        return values

    def from_logits(self, logits: Tensor) -> Tensor:
        """Logits as this kind, or as probabilities if it has no odds."""
        return logits.sigmoid() if logits.dim() == 1 else logits.softmax(1)


class Scores(ScoreKind):
    keyword, flag, noun = "scores", "score", "score"


class Logits(ScoreKind):
    keyword, flag, noun, confidence_noun = "logits", "logit", "logit", "kappa"
    usual_cut, has_odds = 0.0, True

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


KINDS = {kind.keyword: kind for kind in (Logits(), Probabilities(), Scores(), Confidence())}


def kind_named(name: str) -> ScoreKind:
    if not isinstance(name, str) or name not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {name!r}")
    return KINDS[name]


def given_kind(**columns: Column | None) -> tuple[ScoreKind, Column]:
    """The one among these kinds that has a column."""
    given = [(name, column) for name, column in columns.items() if column is not None]
    if len(given) != 1:
        found = " and ".join(f"{name}=" for name, _ in given) or "none"
        choices = ", ".join(f"{name}=" for name in columns)
        raise TypeError(f"give exactly one kind of score out of {choices}; found {found}")
    return KINDS[given[0][0]], given[0][1]


@dataclass(frozen=True)
class GivenScores:
    """A caller's ScoreArguments, found to name one kind, with all that it needs."""

    kind: ScoreKind
    column: Column
    companion: Column | None
    cut: float | None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "GivenScores":
        owners = {kind.companion: kind for kind in KINDS.values() if kind.companion}
        for name in arguments.keys() - {*KINDS, *owners, "cut"}:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        kind, column = given_kind(**{name: arguments.get(name) for name in KINDS})
        for name, owner in owners.items():
            if (kind is owner) != (arguments.get(name) is not None):
                raise TypeError(f"{owner.keyword}= and {name}= must be given together")
        cut = None if arguments.get("cut") is None else number("cut", arguments["cut"])
        if kind.needs_cut and cut is None:
            raise TypeError(
                f"{kind.keyword}= needs cut=, the value above which a row is predicted 1"
            )
        return cls(kind, column, arguments.get(kind.companion or ""), cut)

    @property
    def columns(self) -> Iterable[Column | None]:
        return self.column, self.companion

    def ranking(self, device: torch.device) -> Ranking:
        kind, name = self.kind, self.kind.keyword
        with kind.in_errors():
            values = score_values(name, self.column, device)
            if values.dim() == 2 and not kind.has_odds:
                raise ValueError(f"{name} must have shape [rows], not {list(values.shape)}")
            if self.cut is not None and (kind.companion or values.dim() == 2):
                raise TypeError("cut= applies only to one logit, probability or score for each row")
            if values.dim() == 2 and values.shape[1] == 0:
                raise ValueError(f"{name} must have a column for each class, but has none")
            return kind.rank(values, self.cut, self.companion)


def one_value_a_row(kind: ScoreKind, column: Column, device: torch.device) -> Tensor:
    values = score_values(kind.keyword, column, device)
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
