"""The areas under the risk-coverage curves, by this library's definition and by others'."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.inputs.columns import sorted_values
from fairsel_fast.metrics.group_risks import LossRows
from fairsel_fast.metrics.result import Result
from fairsel_fast.ops.coverage import RIGHT
from fairsel_fast.ops.ranked_sums import RiskSums

CONVENTIONS = ("fairsel", "torch-uncertainty", "fd-shifts")


@dataclass(frozen=True, eq=False)
class RiskAreas(Result):
    """Lower is better. An excess is over the ranking that puts every right row first."""

    aurc: float  # Under the error rate of the accepted rows.
    augrc: float  # Under the accepted errors as a share of all rows.
    excess_aurc: float
    excess_augrc: float
    convention: str


def risk_areas(inputs: Inputs, convention: str) -> RiskAreas:
    if inputs.ranked_losses is not None:
        return _loss_areas(inputs, convention)
    ranked = inputs.ranked
    if convention not in CONVENTIONS:
        raise ArgumentError(
            "convention", f"must be one of {', '.join(CONVENTIONS)}, not {convention!r}"
        )
    by_row = convention == "torch-uncertainty"
    if by_row and ranked.is_weighted:
        raise ValueError("TorchUncertainty's convention has no weights")
    if ranked.num_rows < 1 + by_row:
        return RiskAreas(math.nan, math.nan, math.nan, math.nan, convention)

    sums = ranked.risk_sums()
    risk, augrc = sums.errors / sums.weight, sums.error_trapezoids / sums.weight**2
    if convention == "fd-shifts":  # Its best ranking is one of infinitely many rows.
        aurc = sums.trapezoids / sums.weight
        best = risk + (1 - risk) * math.log1p(-risk) if risk < 1 else 1.0, risk**2 / 2
    elif by_row:
        aurc, augrc = _from_first_row(*_spread_over_ties(ranked))
        best = _from_first_row(*_right_first(sums))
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
    if (counts := inputs.ranked.counts) is not None:  # The best ranking parts a line's rows.
        best = _summed_risks(shares, counts[order]) / sums.weight, best[1]
    excesses = span * (aurc - float(best[0])), span * (augrc - float(best[1]))
    return RiskAreas(lowest + span * aurc, lowest / 2 + span * augrc, *excesses, convention)


def coverage_at(inputs: Inputs, risk: float) -> float:
    if inputs.ranked_losses is None:
        sums = inputs.ranked.risk_sums(risk * (1 + inputs.ranked.slack))
    else:
        loss_rows = LossRows(inputs)
        share = (risk - loss_rows.losses.lowest) / loss_rows.losses.span
        sums = _loss_sums(loss_rows, share * (1 + loss_rows.rows.slack))
    return min(sums.within_risk / (sums.weight or 1), 1.0)


def _loss_sums(loss_rows: LossRows, max_risk: float = 0.0) -> RiskSums:
    return replace(loss_rows.rows, flags=loss_rows.rows.flags ^ RIGHT).risk_sums(max_risk)


def _best_steps(ranked: Ranked, sums: RiskSums) -> float:
    """The AURC with every right row first. Of the wrong ones, the lightest do best to follow."""
    if ranked.weights is None or not ranked.is_weighted:
        return float(_summed_risks(*_right_first(sums))) / sums.weight
    wrong = sorted_values(ranked.weights, where=~ranked.right)
    errors = wrong.cumsum(0)
    return float(wrong @ (errors / (errors + (sums.weight - sums.errors)))) / sums.weight


def _right_first(sums: RiskSums) -> Tensor:
    """The losses and the sizes of two runs: the right rows, and then the wrong ones."""
    return torch.tensor([[0, 1], [sums.weight - sums.errors, sums.errors]], dtype=torch.float64)


def _summed_risks(losses: Tensor, sizes: Tensor) -> Tensor:
    """The sum over the rows of the mean loss up to each, for runs of rows with equal losses."""
    rows, lost = sizes.cumsum(0), (losses * sizes).cumsum(0)
    harmonic = (rows + 1).digamma() - (rows - sizes + 1).digamma()  # Of 1 / k, over a run's rows.
    return lost[-1] + (lost - losses * rows) @ harmonic


def _from_first_row(losses: Tensor, sizes: Tensor) -> tuple[float, float]:
    """Both areas by trapezoids between single rows, for runs of rows with equal losses."""
    rows, lost, first = sizes.sum(), (losses * sizes).cumsum(0), losses[sizes > 0][0]
    aurc = _summed_risks(losses, sizes) - (first + lost[-1] / rows) / 2
    augrc = (sizes @ (lost - losses * (sizes - 1) / 2) - (first + lost[-1]) / 2) / rows
    return float(aurc / (rows - 1)), float(augrc / (rows - 1))


def _spread_over_ties(ranked: Ranked) -> tuple[Tensor, Tensor]:
    """Each run's error rate and size. Over every order of tied rows, each has that mean error."""
    sizes = ranked.rows_before(pad(ranked.run_ends, (1, 0))).diff().double()
    errors = pad(ranked.weighted(~ranked.right).cumsum(0)[ranked.run_ends - 1], (1, 0)).diff()
    return errors / sizes, sizes
