"""How confidence is spread over each group's right and wrong predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.rates import ERROR
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics.result import Result
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.ops.coverage import MAX_CURVE_CELLS


@dataclass(frozen=True, eq=False)
class Margins(Result):
    """Histograms, on the CPU, of +confidence for right rows and -confidence for wrong ones.

    A caller's own confidence that goes below 0 is first raised so that its lowest value is 0.
    """

    edges: Tensor  # [bins + 1], symmetric about 0. The outer bins also take all beyond them.
    counts: Tensor  # [bins]: rows, or their weight.
    groups: list[GroupName]
    group_counts: Tensor


def margins(inputs: Inputs, bins: int) -> Margins:
    ranked = inputs.ranked
    bins = whole_number("bins", bins, 2, MAX_CURVE_CELLS // (len(ranked.names) + 1))
    if bins % 2:
        raise ArgumentError(
            "bins", f"must be even, so that none mixes right and wrong rows, not {bins}"
        )
    sure = inputs.ranking.to_threshold(ranked.confidence.double())
    finite = sure[sure.isfinite()]
    lowest = widest = 0.0
    if len(finite):
        lowest = min(float(finite[-1]), 0.0)  # A caller's own confidence may be negative.
        # A few rows must not set the scale.
        start = (sure == finite[0]).byte().argmax()
        first, end = ranked.rows_before(torch.stack([start, start + len(finite)]))
        widest = float(sure[ranked.lines_of(first + (end - first) // 200)]) - lowest
    half, widest = bins // 2, widest or 1.0
    steps = (sure - lowest).mul_(half / widest).clamp_(0, half - 1).int()
    wrong, right = ERROR.split(ranked.tally(steps.bincount(minlength=half).flip(0).cumsum(0)))
    counts = torch.cat([wrong, right.flip(0)]).T.contiguous().cpu()
    counts = counts if ranked.is_weighted else counts.long()
    edges = torch.linspace(-widest, widest, bins + 1, dtype=torch.float64)
    return Margins(edges, counts[-1], ranked.names, counts[:-1])
