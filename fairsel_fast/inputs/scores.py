"""The kinds of score: which was given, and how it ranks rows and reports thresholds."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from fairsel_fast.inputs.columns import Column, class_ids, number, score_values
from fairsel_fast.ops.checks import MAX_CLASSES, RowError, check_scores
from fairsel_fast.ops.class_confidence import class_confidence

OTHER_KINDS = (
    "other kinds of score go in logits=, scores= with cut=, or confidence= with predictions="
)


def given_kind(**kinds: Column | None) -> tuple[str, Column]:
    given = [(kind, column) for kind, column in kinds.items() if column is not None]
    if len(given) != 1:
        found = " and ".join(f"{kind}=" for kind, _ in given) or "none"
        choices = ", ".join(f"{kind}=" for kind in kinds)
        raise TypeError(f"give exactly one kind of score out of {choices}; found {found}")
    return given[0]


@contextmanager
def scores_named(kind: str, other_kinds: str = OTHER_KINDS) -> Iterator[None]:
    """Restates an op's error about its scores in terms of the caller's argument."""
    try:
        yield
    except RowError as error:
        if error.argument != "scores":
            raise
        wrong_kind = kind == "probs" and error.value == error.value
        expected = f"{error.expected}; {other_kinds}" if wrong_kind else error.expected
        raise RowError(kind, error.row, error.value, expected) from None


@dataclass(frozen=True)
class Ranking:
    """Scores as the coverage ops take them."""

    values: Tensor
    rule: str
    to_threshold: Callable[[Tensor], Tensor]  # From the rule's confidence to the reported units.
    cut: float = 0.0
    predictions: Tensor | None = None
    num_classes: int = 2


def read_ranking(
    kind: str, column: Column, predictions: Column | None, cut: float | None, device: torch.device
) -> Ranking:
    if (kind == "confidence") != (predictions is not None):
        raise TypeError("confidence= and predictions= must be given together")
    if kind == "scores" and cut is None:
        raise TypeError("scores= needs cut=, the value above which a row is predicted 1")
    values = score_values(kind, column, device)
    if values.dim() == 2 and kind not in ("logits", "probs"):
        raise ValueError(f"{kind} must have shape [rows], not {list(values.shape)}")
    if cut is not None and (kind == "confidence" or values.dim() == 2):
        raise TypeError("cut= applies only to one logit, probability or score for each row")

    if predictions is not None:
        predicted = class_ids("predictions", predictions, len(values), device)
        return Ranking(values, "confidence", _unchanged, 0.0, predicted, MAX_CLASSES)
    if values.dim() == 2:
        return _rank_classes(kind, values)
    return _rank_binary(kind, values, None if cut is None else number("cut", cut))


def _rank_binary(kind: str, values: Tensor, cut: float | None) -> Ranking:
    to_threshold = _unchanged if kind == "scores" else _halved
    # A cut at the usual point takes the usual rule, which is exact in the scores' own type.
    if kind != "probs":
        return Ranking(values, "margin_from_cut" if cut else "margin", to_threshold, cut or 0.0)
    if cut is None or cut == 0.5:
        return Ranking(values, "probability", lambda doubt: _half_log_odds(-doubt).abs())
    return Ranking(values, "probability_from_cut", to_threshold, cut)


def _rank_classes(kind: str, values: Tensor) -> Ranking:
    classes = values.shape[1]
    if classes == 0:
        raise ValueError(f"{kind} must have a column for each class, but has none")
    if kind == "logits":
        kappa, predictions = class_confidence(values)
        return Ranking(kappa, "confidence", _unchanged, 0.0, predictions, classes)
    top, predictions = values.max(1)
    if len(values) and not (values.min() >= 0 and top.max() <= 1):
        check_scores(values, are_probabilities=True)
    offset = math.log(classes - 1) / 2
    return Ranking(
        top, "confidence", lambda top: _half_log_odds(top) + offset, 0.0, predictions, classes
    )


def _unchanged(confidence: Tensor) -> Tensor:
    return confidence


def _halved(confidence: Tensor) -> Tensor:
    return confidence / 2


def _half_log_odds(probability: Tensor) -> Tensor:
    return (probability / (1 - probability)).log() / 2
