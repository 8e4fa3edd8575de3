"""Which groups get worse as coverage falls, and whether by more than chance.

A group's accepted rows are less often right than all its rows exactly when they are less often
right than its deferred ones. Those two sets share no row, so Fisher's exact test applies.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.table import Array
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.curve_counts import ends_of_points
from fairsel_fast.metrics.curves import CoverageCurves
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.uncertainty.means import Losses, LossSums
from fairsel_fast.metrics.uncertainty.shares import COMPLEMENT_OF

FIGURES = tuple(COMPLEMENT_OF)
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Decline(Result):
    group: GroupName
    figure: str  # "accuracy" or "precision"; with no classes "error", which rises instead.
    full: float  # The figure at full coverage,
    value: float  # and at this
    coverage: float  # coverage of all rows,
    rows: int  # where it rests on this many of the group's.
    p_value: float  # Corrected for every group, figure and threshold. NaN if not tested.


def clearest_declines(
    curves: CoverageCurves,
    *,
    tested: bool = True,
    by_cluster: Tensor | None = None,
    has_classes: bool = True,
) -> list[Decline]:
    """One for each group that is anywhere below its figure at full coverage, the clearest first.

    The test counts rows, so `tested` must be False for curves of weighted rows. With clusters,
    `by_cluster` is that of the curves' PointCounts, and the design effect discounts the rows.
    """
    distinct = np.unique(curves.accepted.cpu().numpy(), return_index=True)[1]
    shares, rows = (
        np.stack([each.cpu().numpy()[:, distinct] for each in pair], 1).astype(float)
        for pair in (
            (curves.group_accuracy, curves.group_precision),
            (curves.group_accepted, curves.group_predicted_positives),
        )
    )
    full, all_rows = (np.broadcast_to(each[..., -1:], each.shape) for each in (shares, rows))
    compared = ~np.isnan(shares) & (rows < all_rows)
    compared[:, 1] &= has_classes  # Or else precision is only accuracy again.
    declined = compared & (shares < full - _ROUNDING)

    with np.errstate(all="ignore"):
        error = np.sqrt(full * (1 - full) / rows * (all_rows - rows) / (all_rows - 1))
        standard = np.where(declined, (full - shares) / error, -np.inf)
    effects = (
        np.ones_like(shares) if by_cluster is None else _design_effects(by_cluster)[..., distinct]
    )
    standard /= np.sqrt(effects)
    p_values = np.ones_like(shares)
    # Where the normal approximation gives a corrected p of 1, that stands: SciPy is slow to load.
    comparisons = int(compared.sum())
    chosen = standard > NormalDist().inv_cdf(1 - 1 / max(comparisons, 2))
    if tested and chosen.any():
        fewer, all_fewer = (np.ceil(each / effects)[chosen] for each in (rows, all_rows))
        exact = _fisher(shares[chosen], fewer, full[chosen], all_fewer)
        p_values[chosen] = np.minimum(exact * comparisons, 1)

    found: dict[int, Decline] = {}
    cells, coverages = np.argwhere(declined), curves.coverage.cpu().numpy()[distinct]
    for group, figure, point in cells[
        np.lexsort((-standard[declined], p_values[declined]))
    ].tolist():
        if group not in found:
            at = group, figure, point
            found[group] = Decline(
                curves.groups[group],
                FIGURES[figure],
                float(full[at]),
                float(shares[at]),
                float(coverages[point]),
                int(rows[at]),
                float(p_values[at]) if tested else math.nan,
            )
    if has_classes:
        return list(found.values())
    return [replace(x, figure="error", full=1 - x.full, value=1 - x.value) for x in found.values()]


def clearest_rises(ranked: Ranked, losses: Losses, points: int) -> list[Decline]:
    """The same for a mean loss: Welch's test of the accepted rows against the deferred ones."""
    sums = LossSums.of(ranked, losses, ends_of_points(ranked, points).unique())
    kept = sums.accepted()
    accepted, deferred = kept.mean(), sums.deferred().mean()
    full = kept.map(lambda table: table[:, -1:]).mean()
    chances = accepted.chance_of_lead(deferred, full)[:, :-1]
    p_values = np.fmin(chances * np.isfinite(chances).sum(), 1)
    rises = (accepted.value > full.value * (1 + _ROUNDING))[:, :-1]
    coverages = (kept.by_row[1, :, -1] / kept.by_row[1, -1, -1]).tolist()
    evidence = np.where(rises, np.nan_to_num(chances, nan=1), np.inf)
    return [
        Decline(
            ranked.names[group],
            "error",
            float(losses.in_units(full.value[0, group])),
            float(losses.in_units(accepted.value[point, group])),
            coverages[point],
            int(accepted.rows[point, group]),
            float(p_values[point, group]),
        )
        for group in evidence.min(0).argsort(kind="stable").tolist()
        if rises[point := evidence[:, group].argmin(), group]
    ]


def _design_effects(by_cluster: Tensor) -> Array:
    """[groups, figures, points]: a decline's variance over clusters, against that over rows."""
    effects = []
    for complement in COMPLEMENT_OF.values():
        wrong, right = complement.split(by_cluster[:, :, :-1])
        rows = (wrong + right).sum(1, keepdim=True)
        rate, kept = wrong[-1:].sum(1, keepdim=True) / rows[-1:], rows / rows[-1:]
        surplus = wrong - rate * (wrong + right)
        variance = (surplus - kept * surplus[-1:]).square().sum(1, keepdim=True)
        effects.append((variance / (rows * (1 - kept) * rate * (1 - rate)))[:, 0].T)
    return torch.stack(effects, 1).nan_to_num(1, 1).clamp(min=1).cpu().numpy()


def _fisher(share: Array, rows: Array, full: Array, all_rows: Array) -> Array:
    """The chance of this many errors or more, among as many of the group's rows drawn blindly."""
    from scipy.stats import hypergeom

    # Discounted rows hold fractions of an error, which are rounded against a finding.
    wrong, all_wrong = np.floor((1 - share) * rows + 1e-4), np.ceil((1 - full) * all_rows - 1e-4)
    return np.asarray(hypergeom.sf(wrong - 1, all_rows, all_wrong, rows))
