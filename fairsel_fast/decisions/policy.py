"""What a rule is asked to do: limits for every group, and a review budget for all rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.rates import DEFERRAL, RATES, Rate, rate_named
from fairsel_fast.inputs.columns import number
from fairsel_fast.inputs.scores import ScoreKind

# A limit on any other rate is for each group, and this one is for all rows together.
BUDGET = replace(DEFERRAL, name="review_budget")


def limited(name: str) -> Rate:
    """The rate that the limit of this name bounds."""
    return BUDGET if name == BUDGET.name else rate_named(name, "risk")


@dataclass(frozen=True)
class Policy:
    limits: Mapping[str, float]  # The keys are the names of rates, or that of the budget.
    delta: float
    min_group_size: int = 0
    may_defer: bool = True  # A budget of 0 is met by the choice of candidates, and needs no test.

    def with_limits(self, limits: Mapping[str, float]) -> "Policy":
        return replace(self, limits={**self.limits, **limits})


def guards(limits: Collection[str], flags: bool) -> bool:
    """Whether a limit bounds the mistakes that come of flagging more rows, or of clearing more."""
    rates = map(limited, limits)
    return any(rate.limits_false_flags if flags else rate.limits_misses for rate in rates)


def read_limits(
    max_risk: float | Mapping[str, float], risk: str = "error", review_budget: float | None = None
) -> dict[str, float]:
    """The limits by name, in a fixed order, so that the caller's order makes no difference."""
    if not isinstance(max_risk, Mapping):
        max_risk = {rate_named(risk, "risk").name: max_risk}
    elif risk != "error":
        raise ArgumentError("risk", "goes with one number; a mapping of limits names its own")
    elif not max_risk:
        raise ArgumentError("max_risk", "must name a limit, as in {'fpr': 0.1}")
    given = {rate_named(name, "max_risk").name: value for name, value in max_risk.items()}
    limits = {name: probability("max_risk", given[name]) for name in RATES if name in given}
    if review_budget is not None:
        limits[BUDGET.name] = probability(BUDGET.name, review_budget)
    return limits


def check_task(kind: ScoreKind, limits: Collection[str], separate: object = False) -> None:
    """Answers that are only right or wrong have no flags, and no sides."""
    if kind.has_classes:
        return
    if separate:
        raise ArgumentError("separate", "needs classes; right or wrong answers have one threshold")
    for name in (name for name in limits if limited(name).needs_classes):
        raise ValueError(f"{name} needs classes; right or wrong answers have error and deferral")


def probability(argument: str, value: object) -> float:
    if not 0 < (share := number(argument, value)) < 1:
        raise ArgumentError(argument, f"must lie between 0 and 1, such as 0.05 for 5%, not {value}")
    return share
