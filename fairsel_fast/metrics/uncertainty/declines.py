"""Which groups get worse as coverage falls, and whether by more than chance.

A group's accepted rows are less often right than all its rows exactly when they are less often
right than its deferred ones. Those two sets share no row, so Fisher's exact test applies.
The same holds for a mean loss, with Welch's test.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.moments import cluster_moments, residuals, summed_products
from fairsel_fast.counts.ranked import Ranked
from fairsel_fast.counts.rates import ERROR
from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.curve_counts import checked_points, count_at_points, ends_of_points
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.uncertainty.means import LossSums, ScaledLosses, leads
from fairsel_fast.metrics.uncertainty.shares import COMPLEMENT_OF
from fairsel_fast.ops.checks import whole_number

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Decline(Result):
    """A group's rate is `full` with nothing deferred, and a worse `value` at a lower `coverage`."""

    group: GroupName
    figure: str  # "accuracy" or "precision"; with no classes "error", which rises instead.
    full: float
    value: float
    coverage: float  # It is the share of all rows that is accepted.
    rows: int  # The value rests on this many of the group's rows.
    p_value: float  # Corrected for every group, rate and threshold. NaN if not tested.


class _Tests(NamedTuple):
    """The arrays after `coverages` are [groups, rates, points]. Full coverage is the last point."""

    rates: list[str]
    coverages: Array
    values: Array
    rows: Array
    is_worse: NDArray[np.bool_]
    p_values: Array
    evidence: Array  # Higher is clearer. It breaks ties between the corrected p-values.


def clearest_declines(inputs: Inputs, min_count: int, points: int) -> list[Decline]:
    """One for each group that is anywhere worse off than at full coverage, the clearest first."""
    if (losses := inputs.ranked_losses) is None:
        tests = _test_shares(inputs, min_count, points)
    else:
        tests = _test_means(inputs.ranked, losses, points)
    order = np.lexsort((-tests.evidence[tests.is_worse], tests.p_values[tests.is_worse]))
    declines: dict[int, Decline] = {}
    for group, rate, point in np.argwhere(tests.is_worse)[order].tolist():
        if group not in declines:
            declines[group] = Decline(
                group=inputs.ranked.names[group],
                figure=tests.rates[rate],
                full=float(tests.values[group, rate, -1]),
                value=float(tests.values[group, rate, point]),
                coverage=float(tests.coverages[point]),
                rows=int(tests.rows[group, rate, point]),
                p_value=float(tests.p_values[group, rate, point]),
            )
    return list(declines.values())


def can_test_declines(inputs: Inputs) -> bool:
    """Fisher's test counts rows, so it cannot take weights. Welch's test of mean losses can."""
    return inputs.weights is None or inputs.ranked_losses is not None


def _test_shares(inputs: Inputs, min_count: int, points: int) -> _Tests:
    """Fisher's test of accuracy and precision. With clusters, the design effect discounts rows."""
    tested, has_classes = can_test_declines(inputs), inputs.ranking.kind.has_classes
    counted = count_at_points(inputs, checked_points(points), for_intervals=tested)
    distinct = np.unique(counted.rows[:, -1].sum(1).cpu().numpy(), return_index=True)[1]
    weights, counts = (table.cpu().numpy()[distinct] for table in (counted.weight, counted.rows))

    def by_rate(table: Array) -> Array:
        """[wrong and right, groups, rates, points]."""
        split = [rate.split(table[:, :-1]) for rate in COMPLEMENT_OF.values()]
        return np.array(split).transpose(1, 3, 0, 2)

    (wrong, right), rows = by_rate(weights), by_rate(counts).sum(0)
    shares = ratio(right, wrong + right)
    shares[:, 1][rows[:, 1] < min_count] = np.nan
    full, all_rows = (np.broadcast_to(each[..., -1:], each.shape) for each in (shares, rows))
    compared = ~np.isnan(shares) & (rows < all_rows)
    compared[:, 1] &= has_classes  # Or else precision is only accuracy again.
    declined = compared & (shares < full - _ROUNDING)

    with np.errstate(all="ignore"):
        error = np.sqrt(full * (1 - full) / rows * (all_rows - rows) / (all_rows - 1))
        standard = np.where(declined, (full - shares) / error, -np.inf)
    effects = np.ones_like(shares)
    if counted.by_cluster is not None:
        tables = (table.cpu().numpy() for table in (counted.weight, counted.by_cluster))
        effects = _design_effects(*tables)[..., distinct]
    standard /= np.sqrt(effects)
    p_values = np.full_like(shares, 1 if tested else math.nan)
    # Where the normal approximation gives a corrected p of 1, that stands: SciPy is slow to load.
    comparisons = int(compared.sum())
    chosen = standard > NormalDist().inv_cdf(1 - 1 / max(comparisons, 2))
    if tested and chosen.any():
        fewer, all_fewer = (np.ceil(each / effects)[chosen] for each in (rows, all_rows))
        exact = _fisher(shares[chosen], fewer, full[chosen], all_fewer)
        p_values[chosen] = np.minimum(exact * comparisons, 1)

    accepted = weights[:, -1].sum(1)
    rates, values = (list(COMPLEMENT_OF), shares) if has_classes else ([ERROR.name], 1 - shares)
    return _Tests(rates, ratio(accepted, accepted[-1:]), values, rows, declined, p_values, standard)


def _test_means(ranked: Ranked, losses: Tensor, points: int) -> _Tests:
    """Welch's test of the accepted rows' mean loss against that of the deferred rows."""
    ends = ends_of_points(ranked, whole_number("points", points, 1, 1000)).unique()

    def sides(scaled: ScaledLosses) -> list[LossSums]:
        sums = LossSums.of(ranked, scaled, ends)
        return [sums.accepted(), sums.deferred()]

    plain, *capped = leads(ranked, losses, sides)
    chances = np.fmin.reduce([lead.p_value() for lead in (plain, *capped)])
    p_values = np.fmin(chances * np.isfinite(chances[:, :-1]).sum(), 1)
    accepted, full = plain.first, plain.first.value[-1:]
    rises = accepted.value > full + _ROUNDING * (full - float(losses.min()))
    weights = ranked.tally(ends)[:, -1].sum(1).cumsum(0).cpu().numpy()
    evidence = -np.nan_to_num(chances, nan=1)
    tables: list[Any] = [accepted.value, accepted.rows, rises, p_values, evidence]
    return _Tests([ERROR.name], weights / weights[-1], *(x.T[:-1, None] for x in tables))


def _design_effects(totals: Array, by_cluster: Array) -> Array:
    """[groups, rates, points]: a decline's variance over clusters, against that over rows."""
    own, across = (cluster_moments(by_cluster, x) for x in (by_cluster, by_cluster[-1:]))
    effects = []
    for complement in COMPLEMENT_OF.values():
        rows = np.add(*complement.split(totals))
        rate, kept = ratio(complement.split(totals[-1])[0], rows[-1]), ratio(rows, rows[-1])
        surplus = residuals(complement, rate, own.shape[-1])
        squares, products = (summed_products(surplus, x, surplus) for x in (own, across))
        variance = squares - 2 * kept * products + kept**2 * squares[-1]
        effects.append(ratio(variance, rows * (1 - kept) * rate * (1 - rate)).T[:-1])
    return np.asarray(np.fmax(np.stack(effects, 1), 1))


def _fisher(share: Array, rows: Array, full: Array, all_rows: Array) -> Array:
    """The chance of this many errors or more, among as many of the group's rows drawn blindly."""
    from scipy.stats import hypergeom

    # Discounted rows hold fractions of an error, which are rounded against a finding.
    wrong, all_wrong = np.floor((1 - share) * rows + 1e-4), np.ceil((1 - full) * all_rows - 1e-4)
    return np.asarray(hypergeom.sf(wrong - 1, all_rows, all_wrong, rows))
