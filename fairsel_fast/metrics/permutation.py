"""The permutation test: how large a gap would be if groups had nothing to do with being right.

Predicted positives of similar confidence trade their outcomes, and keep their
groups. That pairs groups with outcomes just as shuffling the groups would, but it leaves
overlapping identities whole, and every shuffle's gap is defined over the same coverage.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.metrics.draws import in_chunks
from fairsel_fast.metrics.identities import Members
from fairsel_fast.metrics.inputs import Inputs
from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.shuffled_weights import split_weights
from fairsel_fast.metrics.totals import Array, Figures, figures_of
from fairsel_fast.ops.shuffle_blocks import shuffle_blocks

_ROUNDING = 1e-9  # Figures this close are equal, however their sums were rounded.


def permutation_test(inputs: Inputs, min_count: int, shuffles: int, seed: int) -> dict[str, Any]:
    """The fields of CoverageAreas that the test fills."""
    positives, levels = _positives_of_known_group(inputs)
    starts = _blocks(positives)
    as_if_right, factor = split_weights(positives, starts)

    def scan(rows: Ranked, **drawn: Any) -> Figures:
        return figures_of(rows.scan(min_count, levels=levels, **drawn), min_count, 1.0)

    def run(first: int, draws: int) -> Figures:
        sources = shuffle_blocks(starts, len(positives), seed, first, draws)
        return scan(as_if_right, sources=sources, wrong_factor=factor, draws=draws)

    observed = scan(positives)
    null = in_chunks(positives, shuffles, ("precision_gap_area", "group_precision_lead"), run)
    gap, null_gaps = observed["precision_gap_area"][0], null["precision_gap_area"]
    reached = int((null_gaps >= gap - _ROUNDING).sum())
    leads = np.concatenate([observed["group_precision_lead"], null["group_precision_lead"]])
    return {
        "permutations": shuffles,
        "null_gap": float(null_gaps.mean()),
        "p_value": math.nan if math.isnan(gap) else (1 + reached) / (1 + shuffles),
        "group_precision_lead": torch.from_numpy(leads[0].copy()),
        "group_p_value": torch.from_numpy(_corrected_p_values(leads)),
    }


def _positives_of_known_group(inputs: Inputs) -> tuple[Ranked, Tensor]:
    """Only these rows move the gap. The levels are the coverage, of all rows, before each."""
    ranked, chosen = inputs.ranked, inputs.ranked.positive
    if not isinstance(inputs.groups, Members):
        chosen &= ranked.groups >= 0
    elif (rated := inputs.groups.rated_for_any()) is not None:
        chosen &= rated[ranked.order]
    places = chosen.nonzero()[:, 0]
    runs = torch.searchsorted(ranked.run_ends, places, right=True)
    before = torch.nn.functional.pad(ranked.coverage, (1, 0))[runs]
    return ranked.at(places), torch.nn.functional.pad(before, (0, 1), value=1.0)


def _blocks(rows: Ranked) -> Tensor:
    """Where each starts. With √n rows in each, more rows give both finer and fuller blocks."""
    size, count = len(rows), math.isqrt(len(rows))
    ends = torch.nn.functional.pad(rows.run_ends, (1, 0))
    wanted = torch.linspace(0, size, count + 1, dtype=torch.float64).long().to(ends.device)
    # A run of ties that a cut would split becomes a block of its own.
    after, before = torch.searchsorted(ends, wanted), torch.searchsorted(ends, wanted, right=True)

    def drop(first: Tensor, last: Tensor) -> Tensor:
        sure = rows.confidence
        return (sure[first.clamp(min=0)] - sure[last.clamp(max=size - 1)]).nan_to_num(nan=0.0)

    # Nor may a block span a cliff: a drop in confidence greater than a block's on either side.
    inner = ends[1:-1]
    beside = drop(inner - count, inner - 1).maximum(drop(inner, inner + count - 1))
    cliffs = inner[drop(inner - 1, inner) > beside]
    starts: Tensor = torch.cat([ends[after], ends[before - 1], cliffs]).unique()
    return starts


def _corrected_p_values(leads: Array) -> Array:
    """Westfall and Young's step-down test of which groups trail, from [1 + shuffles, groups].

    The observed row is standardised along with the shuffles, so that all stay exchangeable.
    """
    defined = np.flatnonzero(~np.isnan(leads[0]))
    tested = leads[:, defined]
    trailing = (tested.mean(0) - tested) / np.maximum(tested.std(0), 1e-6)
    rising = np.argsort(trailing[0])
    worst_so_far = np.maximum.accumulate(trailing[:, rising], 1)
    shares = (worst_so_far >= trailing[0, rising] - _ROUNDING).mean(0)
    p_values = np.full(leads.shape[1], np.nan)
    p_values[defined[rising]] = np.maximum.accumulate(shares[::-1])[::-1]
    return p_values
