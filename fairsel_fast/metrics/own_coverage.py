"""The precision gap when every group abstains on the same share of its own rows."""

from dataclasses import dataclass

import torch

from fairsel_fast.metrics.ranked import Ranked, with_run_ends
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.runs import Runs
from fairsel_fast.metrics.totals import figures_of


@dataclass(frozen=True, eq=False)
class OwnCoverageGap(Result):
    precision_gap_area: float  # The mean gap over the own coverage at which it is defined,
    precision_gap_coverage: float  # which is this much.


def own_coverage_gap(ranked: Ranked, min_count: int) -> OwnCoverageGap:
    """Merges the groups' predicted positives by the share of their own group that precedes them."""
    groups, places = ranked.members
    weights = None if ranked.weights is None else ranked.weights[places]
    if weights is None:
        shares = torch.ones_like(places, dtype=torch.float64)
    else:  # Scaled, so that a light group is not lost in the running sum of a heavy one.
        shares = weights / groups.bincount(weights)[groups]
    before = Runs(groups, ranked.confidence[places]).before(shares)
    by_group, chosen = Runs(groups), ranked.positive[places].nonzero()[:, 0]
    start, end = (sums[by_group.of_entry[chosen]] for sums in by_group.sums(shares))

    levels, order = ((before[chosen] - start) / (end - start)).sort()
    groups, places = groups[chosen[order]], places[chosen[order]]
    flags = with_run_ends(ranked.flags[places], levels)
    weights = None if ranked.weights is None else ranked.weights[places]
    merged = Ranked(ranked.order[places], -levels, flags, groups.int(), ranked.names, weights)
    totals = merged.scan(min_count, levels=torch.nn.functional.pad(levels, (0, 1), value=1.0))
    figures = figures_of(totals, min_count, 1.0)
    return OwnCoverageGap(
        figures["precision_gap_area"].item(), figures["precision_gap_coverage"].item()
    )
