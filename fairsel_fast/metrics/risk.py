"""The areas under the risk-coverage curves, by this library's definition and by others'."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.metrics.group_risks import LossRows
from fairsel_fast.metrics.result import Result
from fairsel_fast.ops.coverage import RIGHT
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


def risk_areas(inputs: Inputs, convention: str) -> RiskAreas:
    if inputs.ranked_losses is not None:
        return _loss_areas(inputs, convention)
    ranked = inputs.ranked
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


def _loss_areas(inputs: Inputs, convention: str) -> RiskAreas:
    """The best ranking is by loss."""
    if convention != "fairsel":
        raise ArgumentError("convention", f"must be fairsel for a loss, not {convention!r}")
    loss_rows = LossRows(inputs)
    (shares, lowest, span, _), sums = loss_rows.losses, _loss_sums(loss_rows)
    aurc, augrc = sums.steps / sums.weight, sums.error_trapezoids / sums.weight**2
    shares, order = shares.sort()
    weights = inputs.ranked.weighted(torch.ones_like(shares))[order] / sums.weight
    lost = (shares * weights).cumsum(0)
    best = weights @ (lost / weights.cumsum(0)), weights @ (lost - shares * weights / 2)
    excesses = span * (aurc - float(best[0])), span * (augrc - float(best[1]))
    return RiskAreas(lowest + span * aurc, lowest / 2 + span * augrc, *excesses, convention)


def coverage_at(inputs: Inputs, risk: float) -> float:
    if inputs.ranked_losses is None:
        sums = risk_sums(inputs.ranked, risk * (1 + inputs.ranked.slack))
    else:
        loss_rows = LossRows(inputs)
        share = (risk - loss_rows.losses.lowest) / loss_rows.losses.span
        sums = _loss_sums(loss_rows, share * (1 + loss_rows.rows.slack))
    return min(sums.within_risk / (sums.weight or 1), 1.0)


def _loss_sums(loss_rows: LossRows, max_risk: float = 0.0) -> RiskSums:
    return risk_sums(replace(loss_rows.rows, flags=loss_rows.rows.flags ^ RIGHT), max_risk)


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
