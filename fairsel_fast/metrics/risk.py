"""The areas under the risk-coverage curves, by this library's definition and by others'."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.result import Result
from fairsel_fast.ops.ranked_sums import RiskSums, ranked_risk

CONVENTIONS = ("fairsel", "torch-uncertainty", "fd-shifts")


@dataclass(frozen=True, eq=False)
class RiskAreas(Result):
    """Lower is better. An excess is over the ranking that puts every right row first."""

    aurc: float  # Under the error rate of the accepted rows.
    augrc: float  # Under the accepted errors as a share of all rows.
    excess_aurc: float
    excess_augrc: float
    convention: str


def risk_sums(ranked: Ranked, max_risk: float = 0.0) -> RiskSums:
    return RiskSums(*ranked_risk(ranked.flags, ranked.weights, max_risk).tolist())


def risk_areas(ranked: Ranked, convention: str) -> RiskAreas:
    if convention not in CONVENTIONS:
        raise ArgumentError(
            "convention", f"must be one of {', '.join(CONVENTIONS)}, not {convention!r}"
        )
    by_row = convention == "torch-uncertainty"
    if by_row and ranked.weights is not None:
        raise ValueError("TorchUncertainty's convention has no weights")
    if len(ranked) < 1 + by_row:
        return RiskAreas(math.nan, math.nan, math.nan, math.nan, convention)

    sums = risk_sums(ranked)
    risk, augrc = sums.errors / sums.weight, sums.error_trapezoids / sums.weight**2
    if convention == "fd-shifts":  # Its best ranking is one of infinitely many rows.
        aurc = sums.trapezoids / sums.weight
        best = risk + (1 - risk) * math.log1p(-risk) if risk < 1 else 1.0, risk**2 / 2
    elif by_row:
        rows = torch.arange(1, len(ranked) + 1, device=ranked.flags.device).double()
        aurc, augrc = _from_first_row(rows, _spread_over_ties(ranked))
        best = _from_first_row(rows, (rows - (sums.weight - sums.errors)).clamp(min=0))
    else:
        aurc, best = sums.steps / sums.weight, (_best_steps(ranked, sums), risk**2 / 2)
    return RiskAreas(aurc, augrc, aurc - best[0], augrc - best[1], convention)


def _best_steps(ranked: Ranked, sums: RiskSums) -> float:
    """The AURC with every right row first. Of the wrong ones, the lightest do best to follow."""
    if ranked.weights is None:
        wrong = ranked.confidence.new_ones(int(sums.errors))
    else:
        wrong = ranked.weights[~ranked.right].sort().values
    errors = wrong.cumsum(0)
    return float(wrong @ (errors / (errors + (sums.weight - sums.errors)))) / sums.weight


def _from_first_row(rows: Tensor, errors: Tensor) -> tuple[float, float]:
    spans = len(rows) - 1
    aurc, augrc = torch.trapezoid(errors / rows), torch.trapezoid(errors / len(rows))
    return float(aurc) / spans, float(augrc) / spans


def _spread_over_ties(ranked: Ranked) -> Tensor:
    """The errors up to each row, on average over every order of the tied rows."""
    sizes = pad(ranked.run_ends, (1, 0)).diff()
    errors = pad((~ranked.right).cumsum(0)[ranked.run_ends - 1], (1, 0)).diff().double()
    return (errors / sizes).repeat_interleave(sizes).cumsum(0)
