"""The risks that a rule can be certified for, and the exact binomial test of one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from fairsel_fast.common.errors import ArgumentError

# A row's label: a negative whose class is predicted, any other negative, or a positive.
RIGHT_NEGATIVE, WRONG_NEGATIVE, POSITIVE, STATES = 0, 1, 2, 3


@dataclass(frozen=True)
class Risk:
    """The share of `mistakes` among the accepted rows that are `among`."""

    name: str
    title: str
    mistakes: str
    among: str

    def cells(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The accepted rows that are tested, and the mistakes: [cleared or flagged, state]."""
        flagged, state = np.indices((2, STATES))
        positive = state == POSITIVE
        misplaced = positive != flagged
        if self.name == "error":
            return np.ones_like(positive), misplaced | (state == WRONG_NEGATIVE)
        tested = {"fdr": flagged == 1, "fnr": positive, "fpr": ~positive}[self.name]
        return tested, tested & misplaced


RISKS = {
    risk.name: risk
    for risk in (
        Risk("error", "error rate", "wrong", "accepted rows"),
        Risk("fdr", "1 − precision", "negative", "flagged rows"),
        Risk("fnr", "false negative rate", "cleared", "accepted positives"),
        Risk("fpr", "false positive rate", "flagged", "accepted negatives"),
    )
}


def risk_named(name: str) -> Risk:
    if name not in RISKS:
        choices = ", ".join(f"{risk.name} ({risk.title})" for risk in RISKS.values())
        raise ArgumentError("risk", f"must be one of {choices}; not {name!r}")
    return RISKS[name]


def p_values(mistakes: Any, tested: Any, max_risk: float) -> NDArray[np.float64]:
    """The chance of so few mistakes if the risk were `max_risk`. It is 1 with no rows."""
    good = np.asarray(tested - mistakes, dtype=np.float64)
    chance = betainc(np.where(good > 0, good, 1), mistakes + 1.0, 1 - max_risk)
    return np.where(good > 0, chance, 1.0)


def rows_to_pass(rate: float, max_risk: float, level: float) -> int | None:
    """The tested rows at which mistakes at this rate reach a p-value of `level`, if any do."""
    if not rate < max_risk:
        return None

    def passes(rows: int) -> bool:
        return bool(p_values(rate * rows, rows, max_risk) <= level)

    low, high = 0, 1
    while not passes(high):
        if high > 2**50:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = math.ceil((low + high) / 2)
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high
