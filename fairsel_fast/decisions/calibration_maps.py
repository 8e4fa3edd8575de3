"""Monotone maps from a score to the logit of the positive rate at that score."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from fairsel_fast.decisions.storage import number_from_json

Array: TypeAlias = NDArray[Any]
MAX_NEWTON_STEPS = 200


class Tally(NamedTuple):
    """Counts rows by distinct finite score, so that a fit cannot depend on their order."""

    scores: Array
    rows: Array
    positives: Array

    @classmethod
    def of(cls, scores: Array, labels: Array) -> Self:
        distinct, rows = np.unique(scores, return_counts=True)
        reached = np.searchsorted(np.sort(scores[labels]), distinct, side="right")
        # Adding 0 turns -0.0 into 0.0.
        return cls(distinct + 0.0, rows, np.diff(reached, prepend=0))

    def bounds(self) -> tuple[float, float]:
        """Returns Platt's smoothed targets for labels 0 and 1, which keep a fit finite."""
        positives = int(self.positives.sum())
        negatives = int(self.rows.sum()) - positives
        return 1 / (negatives + 2), (positives + 1) / (positives + 2)


@dataclass(frozen=True)
class Platt:
    """logit = slope * score + intercept."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, tally: Tally) -> Self:
        low, high = tally.bounds()
        weights = tally.rows / tally.rows.sum()
        targets = low + (high - low) * tally.positives / tally.rows
        centre, rate = weights @ tally.scores, weights @ targets
        centred = tally.scores - centre
        scale = math.sqrt(weights @ centred**2)
        # A slope below 0 would turn the group's ranking round. The best of the others is then 0.
        if scale <= 1e-9 * abs(centre) or weights @ (centred * (targets - rate)) <= 0:
            return cls(0.0, float(logit(rate)))
        slope, intercept = _logistic_fit(centred / scale, targets, weights)
        slope = max(slope, 0.0) / scale
        return cls(float(slope), float(intercept - slope * centre))

    @property
    def is_flat(self) -> bool:
        return self.slope == 0

    def __call__(self, scores: Array) -> Array:
        if self.is_flat:  # 0 times infinity is NaN.
            return np.full_like(scores, self.intercept)
        with np.errstate(over="ignore"):
            return self.slope * scores + self.intercept

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        slope, intercept = _finite(saved["slope"]), _finite(saved["intercept"])
        if slope < 0:
            raise ValueError(f"a slope must be at least 0, not {slope}")
        return cls(slope, intercept)


def _logistic_fit(x: Array, targets: Array, weights: Array) -> Array:
    """Minimises cross-entropy in the slope and intercept, by damped Newton steps."""

    def loss(line: Array) -> float:
        logits = line[0] * x + line[1]
        return float(weights @ (np.logaddexp(0, logits) - targets * logits))

    line = np.array([0, logit(weights @ targets)])
    current = loss(line)
    for _ in range(MAX_NEWTON_STEPS):
        probs = expit(line[0] * x + line[1])
        residual, curvature = weights * (probs - targets), weights * probs * (1 - probs)
        gradient, mixed = np.array([residual @ x, residual.sum()]), curvature @ x
        hessian = np.array([[curvature @ x**2, mixed], [mixed, curvature.sum()]])
        step = np.linalg.lstsq(hessian, gradient, rcond=None)[0]
        # Near the optimum, rounding hides changes in the loss, and a full Newton step is safe.
        if gradient @ step <= 1e-12 * current:
            return np.asarray(line - step)
        while (lower := loss(line - step)) > current:
            step /= 2
        line, current = line - step, lower
    return line


@dataclass(frozen=True)
class Isotonic:
    """Straight lines through the points (score, probability), and flat beyond their ends."""

    scores: list[float]
    probs: list[float]

    @classmethod
    def fit(cls, tally: Tally) -> Self:
        blocks = isotonic_regression(tally.positives / tally.rows, weights=tally.rows).blocks
        starts, ends = blocks[:-1], blocks[1:] - 1
        # Rates come from the counts, so that a block at exactly one half is not rounded past it.
        rates = np.add.reduceat(tally.positives, starts) / np.add.reduceat(tally.rows, starts)
        corners = np.union1d(starts, ends)
        probs = np.maximum.accumulate(rates).clip(*tally.bounds())[np.searchsorted(ends, corners)]
        return cls(tally.scores[corners].tolist(), probs.tolist())

    @property
    def is_flat(self) -> bool:
        return self.probs[0] == self.probs[-1]

    def __call__(self, scores: Array) -> Array:
        probs = np.interp(scores, self.scores, self.probs)
        return np.asarray(logit(probs.clip(self.probs[0], self.probs[-1])))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        scores, probs = (list(map(_finite, saved[key])) for key in ("scores", "probs"))
        if not scores or len(scores) != len(probs):
            raise ValueError(f"a map has {len(scores)} scores and {len(probs)} probabilities")
        if any(a >= b for a, b in pairwise(scores)):
            raise ValueError("a map's scores must rise")
        if any(a > b for a, b in pairwise(probs)) or probs[0] <= 0 or probs[-1] >= 1:
            raise ValueError("a map's probabilities must lie between 0 and 1, and never fall")
        return cls(scores, probs)


def _finite(value: object) -> float:
    if not math.isfinite(number := number_from_json(value)):
        raise ValueError(f"expected a finite number, not {value!r}")
    return number


Map: TypeAlias = Platt | Isotonic
MAPS: dict[str, type[Platt] | type[Isotonic]] = {"platt": Platt, "isotonic": Isotonic}
