"""The figures that a rule can be certified for, and the exact binomial test of one."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, rel_entr

from fairsel_fast.common.errors import ArgumentError

Floats = NDArray[np.float64]

# A row's label: a negative that is taken for another negative class, any other, or a positive.
NEGATIVE, CONFUSED, POSITIVE, STATES = 0, 1, 2, 3
FLAGGED, CLEARED, DEFERRED = range(3)
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Risk:
    """The share of `mistakes` among the rows that are `among`."""

    name: str
    title: str
    mistakes: str
    among: str

    @property
    def counts_deferrals(self) -> bool:
        return self.mistakes == "deferred"

    def cells(self) -> NDArray[np.int64]:
        """[2, decision, state]: 1 for the rows that are tested, and for the mistakes."""
        decision, state = np.indices((3, STATES))
        accepted, flagged, positive = decision != DEFERRED, decision == FLAGGED, state == POSITIVE
        if self.counts_deferrals:
            return np.stack([np.ones_like(state), ~accepted])
        among = {"error": True, "fdr": flagged, "fnr": positive, "fpr": ~positive}[self.name]
        wrong = (positive != flagged) | ((state == CONFUSED) & (self.name == "error"))
        return np.stack([accepted & among, accepted & among & wrong]).astype(np.int64)


RISKS = {
    risk.name: risk
    for risk in (
        Risk("error", "error rate", "wrong", "accepted rows"),
        Risk("fdr", "1 − precision", "negative", "flagged rows"),
        Risk("fpr", "false positive rate", "flagged", "accepted negatives"),
        Risk("fnr", "false negative rate", "cleared", "accepted positives"),
        Risk("deferral", "deferred share", "deferred", "rows"),
    )
}
# Unlike those, it is one share of everyone's rows.
BUDGET = Risk("review_budget", "deferred share", "deferred", "rows")


def risk_named(name: str, argument: str = "risk") -> Risk:
    if name not in RISKS:
        choices = ", ".join(f"{risk.name} ({risk.title})" for risk in RISKS.values())
        raise ArgumentError(argument, f"must be one of {choices}; not {name!r}")
    return RISKS[name]


def limited(name: str) -> Risk:
    """A risk, or the budget."""
    return BUDGET if name == BUDGET.name else risk_named(name)


def p_values(mistakes: Any, tested: Any, max_risk: float) -> Floats:
    """The chance of so few mistakes if the risk were `max_risk`. It is 1 with no rows."""
    good = np.asarray(tested - mistakes, dtype=np.float64)
    chance = betainc(np.where(good > 0, good, 1), mistakes + 1.0, 1 - max_risk)
    return np.where(good > 0, chance, 1.0)


def strength(mistakes: Any, tested: Any, max_risk: float) -> Floats:
    """Chernoff's exponent, which minus the log of the p-value is at least. 0 from the limit up."""
    rate = np.minimum(mistakes / np.maximum(tested, 1), max_risk)
    return np.asarray(tested * (rel_entr(rate, max_risk) + rel_entr(1 - rate, 1 - max_risk)))


def quick_p_values(mistakes: Any, tested: Any, max_risk: float) -> Floats:
    """Upper bounds on `p_values`, which are exact unless negligible or the limit is reached."""
    bound = np.exp(-strength(mistakes, tested, max_risk))
    close = (bound > _NEGLIGIBLE) & (bound < 1)
    # Small groups have few distinct counts, and finding those is quicker than the sums.
    pairs, places = np.unique(tested[close] << 32 | mistakes[close], return_inverse=True)
    bound[close] = p_values(pairs & (2**32 - 1), pairs >> 32, max_risk)[places]
    return bound


@lru_cache(maxsize=4096)  # Thousands of small groups have few distinct rates.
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
