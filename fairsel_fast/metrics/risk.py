"""The areas under the risk-coverage curves, by this library's definition and by others'."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.result import Result

CONVENTIONS = ("fairsel", "torch-uncertainty", "fd-shifts")


@dataclass(frozen=True, eq=False)
class RiskAreas(Result):
    """Lower is better. An excess is over the ranking that puts every right row first."""

    aurc: float  # Under the error rate of the accepted rows.
    augrc: float  # Under the accepted errors as a share of all rows.
    excess_aurc: float
    excess_augrc: float
    convention: str


def accepted_errors(ranked: Ranked) -> tuple[Tensor, Tensor]:
    """The weight of the accepted rows, and of the wrong ones, at each distinct threshold."""
    last = ranked.run_ends - 1
    accepted = (
        ranked.run_ends.double() if ranked.weights is None else ranked.weights.cumsum(0)[last]
    )
    return accepted, ranked.weighted(~ranked.right).cumsum(0)[last]


def risk_areas(ranked: Ranked, convention: str) -> RiskAreas:
    if convention not in CONVENTIONS:
        raise ValueError(f"convention must be one of {', '.join(CONVENTIONS)}, not {convention!r}")
    by_row = convention == "torch-uncertainty"
    if by_row and ranked.weights is not None:
        raise ValueError("TorchUncertainty's convention has no weights")
    if len(ranked) < 1 + by_row:
        return RiskAreas(math.nan, math.nan, math.nan, math.nan, convention)

    accepted, errors = accepted_errors(ranked)
    if convention == "fd-shifts":
        aurc, augrc = _trapezoids(accepted, errors)
        risk = float(errors[-1] / accepted[-1])  # Its best ranking is one of infinitely many rows.
        best = risk + (1 - risk) * math.log1p(-risk) if risk < 1 else 1.0, risk**2 / 2
    elif by_row:
        rows = torch.arange(1, len(ranked) + 1, device=accepted.device).double()
        aurc, augrc = _from_first_row(rows, _spread_over_ties(accepted, errors))
        best = _from_first_row(rows, (rows - (rows[-1] - errors[-1])).clamp(min=0))
    else:
        aurc, augrc = _steps(accepted, errors)
        # Of the wrong rows, the lightest do best to come first.
        wrong = ranked.weighted(~ranked.right)[~ranked.right]
        best_errors = pad(
            (wrong if ranked.weights is None else wrong.sort().values).cumsum(0), (1, 0)
        )
        best = _steps(best_errors + (accepted[-1] - errors[-1]), best_errors)
    return RiskAreas(aurc, augrc, aurc - best[0], augrc - best[1], convention)


def _trapezoids(accepted: Tensor, errors: Tensor) -> tuple[float, float]:
    """From coverage 0, where the risk is that of the first threshold."""
    coverage, risk = pad(accepted, (1, 0)) / accepted[-1], errors / accepted
    aurc = torch.trapezoid(torch.cat([risk[:1], risk]), coverage)
    return float(aurc), float(torch.trapezoid(pad(errors, (1, 0)) / accepted[-1], coverage))


def _steps(accepted: Tensor, errors: Tensor) -> tuple[float, float]:
    aurc = (pad(accepted, (1, 0)).diff() * (errors / accepted)).nansum() / accepted[-1]
    return float(aurc), _trapezoids(accepted, errors)[1]


def _from_first_row(rows: Tensor, errors: Tensor) -> tuple[float, float]:
    spans = len(rows) - 1
    aurc, augrc = torch.trapezoid(errors / rows), torch.trapezoid(errors / len(rows))
    return float(aurc) / spans, float(augrc) / spans


def _spread_over_ties(accepted: Tensor, errors: Tensor) -> Tensor:
    """The errors up to each row, on average over every order of the tied rows."""
    sizes = pad(accepted, (1, 0)).diff()
    return (pad(errors, (1, 0)).diff() / sizes).repeat_interleave(sizes.long()).cumsum(0)
