"""The user's own score units, in which a rule is stated and applied."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError, RowError
from fairsel_fast.common.wording import exact
from fairsel_fast.counts.inputs import is_class
from fairsel_fast.decisions.lookup import by_pieces
from fairsel_fast.inputs.columns import Column, extremes
from fairsel_fast.inputs.groups import Groups, read_groups
from fairsel_fast.inputs.scores import GivenScores, Ranking, ScoreKind, kind_named
from fairsel_fast.ops.checks import MAX_CLASSES, check_ids, whole_number

Cutoffs = tuple[float | None, float | None]  # To clear, and to flag.


@dataclass(frozen=True)
class Scale:
    """What a row's value is, and which way it moves as the model grows surer.

    With a `cut`, the value is the row's one score. Without, it is a confidence: the user's own,
    the top probability of `classes` columns, or the kappa of their logits.
    """

    kind: ScoreKind
    cut: float | None
    classes: int | None
    positive_class: int

    def __post_init__(self) -> None:
        if self.classes is not None:
            whole_number("classes", self.classes, 2, MAX_CLASSES)
            if not self.kind.has_odds:
                raise ValueError("only logits and probabilities have a column for each class")
        has_one_score = self.kind.companion is None and self.classes is None
        if has_one_score and self.cut is None:
            raise ValueError("scores need a cut, the value above which a row is predicted 1")
        if self.cut is not None and not has_one_score:
            raise ValueError("a cut applies only to one logit, probability or score for each row")
        if self.cut is not None:
            self.kind.check_cut(self.cut)
        if self.positive_class != 1 and not self.kind.has_classes:
            raise ArgumentError("positive_class", "does not apply to a task with no classes")
        whole_number("positive_class", self.positive_class, 0, self.num_classes - 1)

    @property
    def num_classes(self) -> int:
        return MAX_CLASSES if self.kind.companion else self.classes or 2

    @property
    def top_level(self) -> float:
        """The level of a row that could not be surer."""
        return self.kind.top_level(self.cut)

    def describe(self, cutoff: float | None, flagged: bool, other: float | None = None) -> str:
        """The rows of one side that a cut-off accepts, given that of the `other` side."""
        if cutoff is None:
            return "nothing"
        if self.cut is not None:
            upward = "above" if cutoff in (self.cut, other) else "at or above"
            relation = upward if self.sign(flagged) > 0 else "at or below"
            return f"a {self.kind.noun} {relation} {exact(cutoff)}"
        side = f"a prediction {'of' if flagged else 'other than'} class {self.positive_class}"
        side = side if self.kind.has_classes else "an answer"
        if cutoff == -math.inf:
            return side
        return f"{side} with {self.kind.confidence_noun} at or above {exact(cutoff)}"

    def open_cutoff(self, lowest_level: float) -> float:
        """The cut-off that defers nothing."""
        if self.cut is not None:
            return self.cut
        return -math.inf if lowest_level < 0 else 0.0

    def check_cutoffs(self, clear: float | None, flag: float | None) -> None:
        for name, value in (("clear", clear), ("flag", flag)):
            if value is None:
                continue
            if math.isnan(value) or (self.kind.is_probability and not 0 <= value <= 1):
                expected = "a probability" if self.kind.is_probability else "a number"
                raise ValueError(f"{name} must be {expected}, not {value}")
        sign = self.sign(True)
        if (
            self.cut is not None
            and clear is not None
            and flag is not None
            and sign * flag < sign * clear
        ):
            bound = "at least" if sign > 0 else "at most"
            raise ValueError(f"flag must be {bound} clear, {clear}, not {flag}")

    def overshoots(self, cutoffs: NDArray[np.float64]) -> NDArray[np.float64]:
        """How far the cut-offs to clear and to flag, [2, ...], lie on the other side of the cut."""
        if self.cut is None:
            return np.zeros_like(cutoffs)
        past = [self.sign(side) * (self.cut - cutoffs[int(side)]) for side in (False, True)]
        return np.asarray(np.fmax(past, 0))

    def moved_cut(self, clear: float | None, flag: float | None) -> float | None:
        """The cut nearest to the model's that leaves each accepted row on its decision's side."""
        if self.cut is None:
            return None
        low, high = (clear, flag) if self.sign(True) > 0 else (flag, clear)
        cut = self.cut if high is None or high >= self.cut else math.nextafter(high, -math.inf)
        return cut if low is None else max(cut, low)

    def sign(self, flagged: bool) -> int:
        """1 if the surer rows of this side have higher values, and -1 if they have lower ones."""
        return 1 if self.cut is None or flagged == (self.positive_class == 1) else -1

    def level(self, values: Tensor | NDArray[np.float64] | float) -> Any:
        """The confidence that the curves rank by. Both sides of the cut share its units."""
        return values if self.cut is None else self.kind.level(values, self.cut)

    def value(self, level: float, flagged: bool) -> float:
        """The inverse of `level` on one side, up to rounding."""
        return level if self.cut is None else self.kind.value(level, self.cut, self.sign(flagged))

    def threshold(self, value: float) -> float:
        """A value's confidence as the curves report it: kappa for logits and probabilities."""
        return self.kind.threshold(value, self.cut, self.classes)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"kind": self.kind.name}


@dataclass(frozen=True)
class Scored:
    """Checked rows on a scale."""

    scale: Scale
    stored: Tensor  # The scores, in float32 if they came so, and else in float64.
    predictions: Tensor
    dtype: torch.dtype  # The type in which the values came.
    given: GivenScores
    ranking: Ranking
    by: Groups | None = None  # The column whose values have their own cut-offs, named as text.

    @cached_property
    def values(self) -> Tensor:
        """The scores in float64, in which they can be compared with any cut-off."""
        return self.stored.double()

    @cached_property
    def flagged(self) -> Tensor:
        """The rows that are flagged if they are accepted."""
        return is_class(self.predictions, self.scale.positive_class)

    def take(self, rows: NDArray[np.intp]) -> "Scored":
        """The rows at these positions, on the CPU."""
        at = torch.from_numpy(rows).to(self.stored.device)
        stored, predictions = self.stored[at].cpu(), self.predictions[at].cpu()
        by = self.by and replace(self.by, ids=self.by.ids[at].cpu())
        return replace(self, stored=stored, predictions=predictions, by=by)

    def with_by(self, column: Column) -> "Scored":
        """The same rows with their values of a column. A missing value is the empty text."""
        try:
            coded = read_groups(column, len(self.stored), self.stored.device, math.nan)
        except RowError as error:
            raise RowError("by", error.row, error.value, error.expected) from None
        except (TypeError, ValueError) as error:
            raise ArgumentError("by", f"is read as a column of groups is, and {error}") from None
        texts = ["" if at == coded.unknown else str(x).strip() for at, x in enumerate(coded.names)]
        used, ids = coded.indices().unique(return_inverse=True)
        names, places = np.unique(np.array(texts, object)[used.cpu().numpy()], return_inverse=True)
        ids = torch.from_numpy(places).to(ids.device)[ids]
        return replace(self, by=Groups(ids, 0, names.tolist(), -1))

    def are_whole(self) -> bool:
        """Whether the scores are points or ranks, such as deciles."""
        return not self.scale.kind.has_odds and not self.values.frac().any()


def given_for_rule(scores: Mapping[str, Any]) -> GivenScores:
    """A confidence may come by itself, for answers that nobody has marked yet."""
    if [name for name, value in scores.items() if value is not None] == ["confidence"]:
        return GivenScores(kind_named("correct"), scores["confidence"], None, None)
    return GivenScores.of(scores)


def read_scored(
    given: GivenScores, positive_class: int, device: torch.device, as_one_score: bool = False
) -> Scored:
    """`as_one_score` reads a column for each of two classes as the score of class 1."""
    positive_class = whole_number("positive_class", positive_class, 0, MAX_CLASSES)
    kind, ranking = given.kind, given.ranking(device)
    ranking = ranking.by_one_score() if as_one_score else ranking
    is_single = ranking.values.dtype is torch.float32
    values = (ranking.values if is_single else ranking.values.double()).contiguous()
    # One pass finds whether there is a bad value; check_values then finds its row.
    low, high = (0, 1) if kind.is_probability else (-math.inf, math.inf)
    if len(values) and not all(low <= end <= high for end in extremes(values)):
        kind.check_values(ranking.values)

    predicted, cut, classes = ranking.predictions, None, None
    if predicted is None:
        cut = kind.usual_cut if given.cut is None else given.cut
        assert cut is not None
        predicted = by_pieces(lambda piece: piece.double() > cut, values, torch.uint8)
    elif kind.companion:
        check_ids(kind.companion, predicted, MAX_CLASSES)
    else:
        classes = ranking.num_classes
    return Scored(
        Scale(kind, cut, classes, positive_class),
        values,
        predicted,
        ranking.values.dtype,
        given,
        ranking,
    )
