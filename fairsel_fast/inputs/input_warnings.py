"""Warnings about input that is valid but probably a mistake. It is still read as given."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import as_keyword, with_keywords
from fairsel_fast.common.values import ROUNDING
from fairsel_fast.inputs.columns import HoldsColumns
from fairsel_fast.inputs.scores import Ranking

# The checks read evenly spaced rows, and fewer of them in calls that take a millisecond.
SAMPLE, QUICK_SAMPLE = 32_768, 2048
_FEWEST_ROWS = 20
_CROWD = 8  # This many scores seldom come close to a boundary unless some cross it.
_BEYOND_CHANCE = -3.5  # A random score falls below this z-score once in 4,000.
_READ_USERS_COLUMNS = ("inputs", "counts", "metrics", "decisions", "integrations", "report.audit")
_MAKE_OWN_SCORES = ("decisions.calibration_effect",)


class InputWarning(UserWarning):
    """The columns are valid, but seem reversed, misnamed or out of order."""


class ScoreProblem(NamedTuple):
    headline: str
    advice: str  # It names keywords in braces, which a command turns into flags.

    def text(self, spell: Callable[[str], str] = as_keyword) -> str:
        return f"{self.headline} {with_keywords(self.advice, spell)}"


def sampled(column: Any, size: int = SAMPLE, counts: Any = None) -> Any:
    """With `counts`, a line is taken once for each sampled row that it stands for."""
    if counts is not None:
        ends = np.append(0, (counts.cpu() if isinstance(counts, Tensor) else counts).cumsum(0))
        rows = np.arange(0, total := int(ends[-1]), total // size | 1)
        return column[ends.searchsorted(rows, "right") - 1]
    return column[:: len(column) // size | 1]  # The step is odd, in case the labels alternate.


def _sample(column: Tensor, size: int, counts: Tensor | None) -> NDArray[np.float64]:
    return np.asarray(sampled(column, size, counts).double().cpu())


def score_problems(
    ranking: Ranking, outcomes: Tensor | None, size: int = SAMPLE, counts: Tensor | None = None
) -> list[ScoreProblem]:
    """`outcomes` are the labels, or the losses of a kind that has them."""
    sample = partial(_sample, size=size, counts=counts)
    rows = len(ranking.values) if counts is None else counts.sum()
    if rows < _FEWEST_ROWS or ranking.source is None:
        return []
    ranking = ranking.by_one_score() if ranking.kind.is_probability else ranking
    values = sample(ranking.values if ranking.by_class is None else ranking.by_class)
    truth = None if outcomes is None else sample(outcomes)
    with np.errstate(invalid="ignore"):  # Infinite scores are valid.
        if ranking.kind.companion is None:
            return list(_of_scores(ranking, values, truth))[:1]
        assert ranking.predictions is not None
        return list(_of_confidence(ranking, values, sample(ranking.predictions), truth))[:1]


def _of_scores(
    ranking: Ranking, values: NDArray[Any], truth: NDArray[Any] | None
) -> Iterator[ScoreProblem]:
    kind, low, high = ranking.kind, values.min(), values.max()
    are_shares = -ROUNDING <= low < high <= 1 + ROUNDING
    if values.ndim == 2:
        are_shares = are_shares and abs(values.sum(1) - 1).max() < 0.1
    if kind.has_odds and not kind.is_probability and are_shares:
        yield ScoreProblem(
            "The logits look like probabilities.",
            "All lie from 0 to 1. They are read as logits, as named; probabilities go in {probs}.",
        )
    if values.ndim == 1:
        yield from _of_another_kind(ranking, values, truth)
    if truth is None:
        return
    if values.shape[1:] == (2,):
        values = values[:, 1] - values[:, 0]
    if values.ndim == 2:
        if _lift(values.argmax(1), truth) < _BEYOND_CHANCE:
            yield ScoreProblem(
                "The score seems reversed, or its columns out of order.",
                "It is right less often than a guess. Give the columns in class order.",
            )
        return
    if _association(_side(values), truth) < _BEYOND_CHANCE:
        yield ScoreProblem(
            "The score seems reversed.",
            "It is higher for label 0 than for label 1, so the results may mislead. Give the score "
            "of class 1, or check which class the labels call 1.",
        )


def _of_another_kind(
    ranking: Ranking, values: NDArray[Any], truth: NDArray[Any] | None
) -> Iterator[ScoreProblem]:
    """Scores that all lie on one side of the cut may be right, so each sign needs more evidence."""
    kind, low, high = ranking.kind, values.min(), values.max()
    if kind.is_probability and 0.5 <= low < high:
        if truth is not None and truth.mean() < values.mean() - 0.15:
            yield ScoreProblem(
                "The probabilities look like confidences.",
                "None is below 0.5. They are read as those of class 1, as named; that of the "
                "predicted class goes in {confidence}, with {predictions}. If they are those of "
                "class 0, the score is reversed.",
            )
    elif kind.has_odds and not kind.is_probability and low < high:
        if -1 < high <= ROUNDING and _fit_as_logarithms(values, truth):
            yield ScoreProblem(
                "The logits look like log-probabilities.",
                "No logit is above 0. They are read as logits, as named; give their exponentials "
                "in {probs}, or give them in {scores} with {cut} at -0.693.",
            )
        if low >= 0 and truth is not None and truth.mean() < 0.6 and not ranking.cut:
            yield ScoreProblem(
                "The logits look like scores on another scale.",
                "No logit is below 0. They are read as logits, as named; percentages, odds and "
                "points go in {scores}, with {cut}.",
            )


def _fit_as_logarithms(values: NDArray[Any], truth: NDArray[Any] | None) -> bool:
    """Whether they crowd against 0, or predict the labels far better as log p than as logits."""
    if ((values > -0.1) & (values < 0)).sum() >= _CROWD:
        return True
    if truth is None:
        return False
    probs = np.exp(values)
    gains = (truth - probs / (1 + probs)) ** 2 - (truth - probs) ** 2
    return bool(gains.sum() > 2 * math.sqrt((gains**2).sum()))


def refuse_sorted(
    by_class: NDArray[Any], labels: NDArray[Any] | None, are_probabilities: bool
) -> None:
    """Refuses scores that were sorted within each row, as a top-k list is.

    A weak or untrained model may also rank the classes alike in every row. But then neighbouring
    scores keep apart, whereas sorted ones often come close and yet never cross. Two sorted columns
    look like a rare class's, so they are refused only if the labels contradict them.
    """
    if by_class.ndim != 2 or len(by_class) < _FEWEST_ROWS or by_class.shape[1] < 2:
        return
    for top, values in (0, by_class), (by_class.shape[1] - 1, by_class[:, ::-1]):
        if not (values[:, :-1] >= values[:, 1:]).all() or (values == values[0]).all():
            continue
        with np.errstate(invalid="ignore", divide="ignore"):
            logits = np.log(values) if are_probabilities else values
            best = 1 / np.exp(logits - logits[:, :1]).sum(1)
            gaps = np.nan_to_num(logits[:, :-1] - logits[:, 1:], posinf=1e3)
        close = int(((gaps > 0) & (gaps < np.median(gaps, 0) / 5)).sum(0).max())
        crowds = values.shape[1] > 2 and close >= max(_CROWD, len(values) / 20)
        excess = 0 if labels is None else best.mean() - (labels == top).mean()
        is_contradicted = excess > max(0.15, 1.5 / math.sqrt(len(values))) and best.std() > 0.05
        if crowds or (is_contradicted and (close > 0 or values.shape[1] > 2)):
            raise ValueError(
                f"the class scores {'ascend' if top else 'descend'} in every row, so they seem "
                "sorted by size, and no longer say which class each is for. Give them in class "
                "order, or give the top score as a confidence, with the predicted class"
            )


def _of_confidence(
    ranking: Ranking, values: NDArray[Any], predicted: NDArray[Any], truth: NDArray[Any] | None
) -> Iterator[ScoreProblem]:
    kind, (zeros, ones) = ranking.kind, (values[predicted == side] for side in (0, 1))
    is_binary = min(len(zeros), len(ones)) >= 5 and len(zeros) + len(ones) == len(values)
    if is_binary and (zeros.max() < ones.min() or ones.max() < zeros.min()):
        yield ScoreProblem(
            "The confidence looks like the score of one class.",
            "One cut in it gives the predictions. It is read as a confidence, as named; a "
            "probability goes in {probs}, and other scores in {logits}, or {scores} with {cut}.",
        )
    if truth is None:
        return
    fares_well = -_side(truth) if kind.has_losses else predicted == truth
    if _association(_side(values), fares_well) < _BEYOND_CHANCE:
        advice = "A variance or an entropy goes in {uncertainty}."
        if ranking.source == "uncertainty":
            advice = "A score that rises with confidence goes in {confidence}."
        yield ScoreProblem(
            "The score seems reversed.",
            f"The more confident rows do worse, so the results may mislead. {advice}",
        )
    if kind.has_losses and truth.min() < 0 and abs(truth.mean()) < truth.std() / 4:
        yield ScoreProblem(
            "The losses look like signed errors.",
            "They cancel in a mean, so give their absolute values or squares as {loss}.",
        )


def _side(values: NDArray[Any]) -> NDArray[Any]:
    """Returns -1, 0 or 1 for each value below, at or above the median."""
    middle = np.partition(values, len(values) // 2)[len(values) // 2]
    return np.asarray((values > middle) * 1.0 - (values < middle))


def _association(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Returns the z-score of the two columns' correlation."""
    first, second = first - first.mean(), second - second.mean()
    # Dot products are avoided, since their BLAS threads would spin beside the kernels' own.
    spread = math.sqrt((first**2).sum() * (second**2).mean())
    return float((first * second).sum()) / spread if spread else 0.0


def _lift(predicted: NDArray[Any], truth: NDArray[Any]) -> float:
    """Returns the z-score of the accuracy against that of shuffled predictions."""
    counts = np.bincount(predicted)
    chance = counts[truth[(truth >= 0) & (truth < len(counts))].astype(int)].sum() / len(truth) ** 2
    spread = math.sqrt(chance * (1 - chance) / len(truth))
    return float(((predicted == truth).mean() - chance) / spread) if spread else 0.0


def warn_of_scores(
    ranking: Ranking, outcomes: Tensor | None, size: int = SAMPLE, counts: Tensor | None = None
) -> None:
    if level := _level_of_user():
        if ranking.by_class is not None:
            labels = None if outcomes is None else _sample(outcomes, size, counts)
            refuse_sorted(
                _sample(ranking.by_class, size, counts), labels, ranking.kind.is_probability
            )
        for problem in score_problems(ranking, outcomes, size, counts):
            warnings.warn(problem.text(), InputWarning, stacklevel=level)


def warn_user(message: str) -> None:
    """Warns only if the call came from a user, and not from this package's own work."""
    if level := _level_of_user():
        warnings.warn(message, InputWarning, stacklevel=level)


COUNTS_AS_WEIGHTS = ScoreProblem(
    "The weights look like counts of rows.",
    "If they count repeated rows, give them as {counts}: as weights, tests and gates take each "
    "line for one observation, and can miss a harm.",
)


def warn_of_order(**columns: object) -> None:
    """Rows are paired by position, where a pandas user may expect them to be paired by index.

    It is no error, since a new Series beside a shuffled frame has such an index, and is in order.
    """
    indexes = [(name, index) for name, x in columns.items() for index in pandas_indexes(x)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        differs = len(index) == len(first) and not index.equals(first)
        if differs and index.isin(first).all() and first.isin(index).all():
            warnings.warn(
                f"{first_name} and {name} have the same pandas index in different orders, and rows "
                "are paired by position. To pair them by index, use one.loc[other.index]; "
                "if the positions are right, pass .to_numpy().",
                InputWarning,
                stacklevel=_level_of_user() or 2,
            )
            return


def pandas_indexes(column: object) -> Iterator[Any]:
    if type(column).__module__.startswith("pandas"):
        yield from [column.index] if hasattr(column, "index") else []
    elif isinstance(column, HoldsColumns) and column.index is not None:
        yield column.index
    elif isinstance(column, Mapping | HoldsColumns):
        for held in column.values() if isinstance(column, Mapping) else column.held_columns():
            yield from pandas_indexes(held)


def _level_of_user() -> int | None:
    """Returns the `stacklevel` that points a warning from our caller at the user's line.

    None if another part of the package made it: a model in training is no user's mistake, and the
    commands word their own warnings.
    """
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None:
        package, _, module = str(frame.f_globals.get("__name__")).partition(".")
        if package != "fairsel_fast":
            break
        if module in _MAKE_OWN_SCORES or not module.startswith(_READ_USERS_COLUMNS):
            return None
        frame, level = frame.f_back, level + 1
    return level
