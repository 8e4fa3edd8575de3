"""The grid to which a tally rounds its scores. It depends on no data, so that tallies add.

Note [A grid from arithmetic]
A score becomes a place, whose sign is the decision and whose size is the confidence. The place is
then cut to its leading bits by Veltkamp's splitting. Both steps use only the four operations,
which IEEE 754 defines to the last bit, so every engine finds the same cell. Logarithms would be
slower, and would differ between engines. The same code serves NumPy, torch and narwhals, given
that library's `where`. Saved tallies rest on these constants: a change needs a new version.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.values import ROUNDING
from fairsel_fast.counts.table import Array

Where: TypeAlias = Callable[[Any, Any, Any], Any]

_BITS = {"logits": 13, "probs": 12, "scores": 12, "confidence": 12}
# Added to a logit's distance from the cut, so that cells do not shrink without end near it.
_OFFSET = 2.0
_TINY = 2.0**-900  # Added to odds, so that odds of 0 keep their sign.
_HUGE = 2.0**900  # Larger places are kept as they are, since splitting them could overflow.


@dataclass(frozen=True)
class Grid:
    """`kind` is a score's keyword. Logits and probabilities have their usual cut by default."""

    kind: str
    cut: float | None = None

    def __post_init__(self) -> None:
        if self.cut is not None and self.kind == "confidence":
            raise ArgumentError("cut", "applies only to a logit, probability or score")
        cut = {"logits": 0.0, "probs": 0.5}.get(self.kind) if self.cut is None else float(self.cut)
        if self.kind != "confidence" and (cut is None or not math.isfinite(cut)):
            raise ArgumentError("cut", f"must be finite for {self.kind}, not {cut}")
        if self.kind == "probs" and not 0 < (cut or 0) < 1:
            raise ArgumentError("cut", f"must lie strictly between 0 and 1 for probs, not {cut}")
        object.__setattr__(self, "cut", cut)

    def place(self, score: Any, where: Where) -> Any:
        """Takes float64 scores. A probability that is out of range gets an infinite place."""
        if self.cut is None:
            return score
        if self.kind != "probs":
            distance = score - self.cut if self.cut else score
            if self.kind == "scores":
                return distance
            return distance + where(score > self.cut, _OFFSET, -_OFFSET)
        odds, rest = self.cut / (1 - self.cut), 1 - score
        # Engines disagree on how NaN compares, so every branch passes it on as a factor.
        above = where(score > 1, score * where(score > 1 + ROUNDING, math.inf, 0.0), rest / score)
        below = where(score < 0, score * where(score < -ROUNDING, -math.inf, -0.0), score / rest)
        return where(score > self.cut, above * odds + _TINY, below * (-1 / odds) - _TINY)

    def cell(self, place: Any, where: Where) -> Any:
        def leading_bits(value: Any) -> Any:
            spread = value * (2.0 ** (53 - _BITS[self.kind]) + 1)
            return spread - (spread - value)

        rounded = leading_bits(place)
        if self.cut is None:  # Confidences crowd below 1, so there their distance from 1 is cut.
            rounded = where((place > 0.5) & (place < 1), 1 - leading_bits(1 - place), rounded)
        return where((place < _HUGE) & (place > -_HUGE), rounded, place)

    def score(self, cell: Array) -> Array:
        """Returns the score that stands for each cell. It has the decision of the cell's rows."""
        if self.cut is None:
            return cell + 0.0
        size, step = abs(cell), 2.0 ** -_BITS[self.kind]
        if self.kind == "scores":
            score = self.cut + cell
        elif self.kind == "logits":
            score = self.cut + np.sign(cell) * np.maximum(size - _OFFSET, step)
        else:
            size = np.where(size > _TINY, np.minimum(size, 1 - step / 4), 0)
            odds = self.cut / (1 - self.cut)
            score = np.where(cell > 0, 1 / (1 + size / odds), 1 - 1 / (1 + size * odds))
            score = np.where((cell < 0) & (score < 0.5), size * odds / (1 + size * odds), score)
        above = np.maximum(score, math.nextafter(self.cut, math.inf))
        return np.where(cell > 0, above, np.minimum(score, self.cut))

    def cells_of(self, scores: Any) -> Array:
        with np.errstate(all="ignore"):  # NumPy evaluates the branches that it does not take.
            place = self.place(np.asarray(scores, np.float64), np.where)
            return np.asarray(self.cell(place, np.where))

    def rounded(self, scores: Any) -> Array:
        """Returns the score that a tally keeps in place of each. It never falls as they rise."""
        return self.score(self.cells_of(scores))

    def levels(self, scores: Array) -> Array:
        """Ranks the cells by confidence. Mirrored cells on the two sides of the cut are equal."""
        cells = self.cells_of(scores)
        return cells if self.cut is None else abs(cells) * (-1 if self.kind == "probs" else 1)

    def usual_cells(self) -> range:
        """Lists the bits of the cells' sizes, for logits to 62 or odds to 2**32 past the cut."""
        low, high = (_OFFSET, 64.0) if self.kind == "logits" else (2.0**-32, 1.0)
        return range(_ordinal(low), _ordinal(high) + 1, 2 ** (53 - _BITS[self.kind]))

    def edge(self, cutoff: float, sign: int) -> float:
        """Returns the cut-off that treats every real score as `cutoff` treats its rounded one.

        A side accepts scores at or above its cut-off if `sign` is 1, and at or below it if -1.
        """
        ends = (0.0, 1.0) if self.kind == "probs" else (-math.inf, math.inf)
        refused, accepted = map(_ordinal, ends[::sign])
        if sign * self.rounded(_float_at(refused)) >= sign * cutoff:
            return _float_at(refused)
        while abs(accepted - refused) > 1:
            middle = (accepted + refused) // 2
            if sign * self.rounded(_float_at(middle)) >= sign * cutoff:
                accepted = middle
            else:
                refused = middle
        return _float_at(accepted)


def _ordinal(value: float) -> int:
    """Counts the float64 values from 0 to this one."""
    return int(np.float64(abs(value)).view(np.int64)) * (-1 if value < 0 else 1)


def _float_at(ordinal: int) -> float:
    return math.copysign(np.int64(abs(ordinal)).view(np.float64), ordinal)
