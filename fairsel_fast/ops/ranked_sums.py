"""The ops that make one pass over RankedRows. In each, the last group stands for all rows.

``ranked_areas`` is ``coverage_areas`` without the sort, and gives the same bits. It takes plain
groups, and the rows of none come out as one more group, which takes no part in the gap. The
flags must end a run just where the confidence changes.

``ranked_pairs`` gives [groups + 1, 3, outcomes]: the weight of the group's rows; of the pairs of
one of them with a surer row of the group, whose prediction is the same and whose rightness is not;
and of such pairs with any row. A tied pair counts half. Rows that are not `rated` are left out.

``ranked_risk`` gives RiskSums.

``ranked_positives`` lists each group's predicted positives, surest first; those of all rows are
listed only if `groups` is None. It gives where each group's entries start and the last one's end;
each entry's place among the rows; the weight of the group's surer rows; and each group's weight.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairsel_fast.ops import coverage
from fairsel_fast.ops.checks import MAX_ROWS, check_between
from fairsel_fast.ops.core import address, array, define_op, launch
from fairsel_fast.ops.coverage import OUTCOMES, POSITIVE, RIGHT
from fairsel_fast.ops.rank_rows import RANKED_SCHEMA, RankedRows
from fairsel_fast.ops.tally import tally_rows


class RiskSums(NamedTuple):
    weight: float
    errors: float
    steps: float  # This is the area under the risk against accepted weight, by steps.
    trapezoids: float  # This is the same area by trapezoids.
    error_trapezoids: float  # This is the area under the accepted errors, by trapezoids.
    within_risk: float  # The most accepted weight whose risk is at most `max_risk`.


def _doubles(rows: RankedRows, *shape: Any) -> Tensor:
    return rows.flags.new_empty(shape, dtype=torch.float64)


def _at_run_bounds(rows: RankedRows, values: Tensor) -> Tensor:
    """Returns running sums along the last axis, from 0, at the bounds of the runs."""
    return pad(values.cumsum(-1), (1, 0))[..., rows.run_bounds()]


def _empty_areas(flags: Tensor, _: Tensor, num_groups: int, *__: Any) -> tuple[Tensor, Tensor]:
    return (
        flags.new_empty((num_groups + 2, 2), dtype=torch.float64),
        flags.new_empty((num_groups + 1, OUTCOMES), dtype=torch.int64),
    )


def _checked_areas(
    flags: Tensor, groups: Tensor, num_groups: int, confidence: Tensor, min_count: int
) -> tuple[RankedRows, Tensor]:
    check_between("min_count", min_count, 1, MAX_ROWS)
    if groups.dim() != 1:
        raise ValueError("groups must have one index for each row")
    rows = RankedRows(flags, groups, num_groups).checked()
    dtype = torch.float32 if confidence.dtype is torch.float32 else torch.float64
    return rows, rows.column("confidence", confidence.contiguous(), dtype)


def _areas_kernel(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows, confidence = _checked_areas(*arguments)
    areas, counts = _empty_areas(*arguments)
    if len(confidence) == 0:
        return areas.fill_(math.nan), counts.zero_()
    rest = array(confidence), arguments[-1], address(areas), address(counts)
    launch("ranked_areas", rows.flags, rows.for_kernel(), *rest)
    return areas, counts


def ranked_areas_fallback(*arguments: Any) -> tuple[Tensor, Tensor]:
    (flags, groups, count, _), confidence = _checked_areas(*arguments)
    assert groups is not None
    groups, predictions = (
        groups.int().where((groups >= 0) & (groups.int() < count), count),
        flags // POSITIVE % 2,
    )
    columns = confidence, (predictions == flags & RIGHT).byte(), groups, predictions
    settings = "confidence", 0.0, 2, 1, 0, count + 1, count, arguments[-1]
    return coverage.coverage_areas_fallback(*columns, *settings)


def _empty_pairs(*arguments: Any) -> Tensor:
    return _doubles(rows := RankedRows(*arguments[:4]), rows.num_groups + 1, 3, OUTCOMES)


def _pairs_kernel(*arguments: Any) -> Tensor:
    rows = RankedRows(*arguments[:4]).checked()
    rated, sums = rows.column("rated", arguments[4], torch.bool), _empty_pairs(*arguments)
    if len(rows.flags) == 0:
        return sums.zero_()
    launch("ranked_pairs", rows.flags, rows.for_kernel(), address(rated), address(sums))
    return sums


def ranked_pairs_fallback(*arguments: Any) -> Tensor:
    rows = RankedRows(*arguments[:4]).checked()
    rated = rows.column("rated", arguments[4], torch.bool)
    outcomes = torch.arange(OUTCOMES, device=rows.flags.device)
    weights = (rows.flags % OUTCOMES == outcomes[:, None]) * rows.all_weights()
    weights = weights if rated is None else weights * rated
    everyone = _at_run_bounds(rows, weights)

    def pairs(own: Tensor, others: Tensor) -> Tensor:
        return (own.diff() * (others[:, 1:] + others[:, :-1])[outcomes ^ RIGHT]).sum(1) / 2

    groups = (_at_run_bounds(rows, weights * member) for member in rows.members())
    return torch.stack([torch.stack([x[:, -1], pairs(x, x), pairs(x, everyone)]) for x in groups])


def _empty_risk(flags: Tensor, *_: Any) -> Tensor:
    return flags.new_empty(len(RiskSums._fields), dtype=torch.float64)


def _risk_kernel(flags: Tensor, weights: Tensor | None, max_risk: float) -> Tensor:
    rows, sums = RankedRows(flags, weights=weights).checked(), _empty_risk(flags)
    if len(rows.flags) == 0:
        return sums.zero_()
    launch("ranked_risk", rows.flags, rows.for_kernel(), max_risk, address(sums))
    return sums


def ranked_risk_fallback(flags: Tensor, weights: Tensor | None, max_risk: float) -> Tensor:
    rows = RankedRows(flags, weights=weights).checked()
    accepted = _at_run_bounds(rows, rows.all_weights())
    errors = _at_run_bounds(rows, rows.all_weights() * (flags & RIGHT == 0))
    risk = errors[1:] / accepted[1:]
    sums = (
        accepted[-1],
        errors[-1],
        accepted.diff() @ risk,
        torch.trapezoid(torch.cat([risk[:1], risk]), accepted) if len(risk) else accepted[0],
        torch.trapezoid(errors, accepted),
        pad(accepted[1:][risk <= max_risk], (1, 0))[-1],
    )
    return torch.stack(sums)


def _empty_positives(rows: RankedRows, entries: Any) -> tuple[Tensor, ...]:
    places = rows.flags.new_empty(entries, dtype=torch.int32)
    return places, _doubles(rows, entries), _doubles(rows, rows.num_groups + 1)


def _positives_fake(*arguments: Any) -> tuple[Tensor, ...]:
    rows = RankedRows(*arguments)
    starts = rows.flags.new_empty(rows.num_groups + 2, dtype=torch.int64)
    return starts, *_empty_positives(rows, torch.library.get_ctx().new_dynamic_size())


def _positives_kernel(*arguments: Any) -> tuple[Tensor, ...]:
    rows = RankedRows(*arguments).checked()
    everyone = rows.flags.new_full((1,), len(rows.flags), dtype=torch.int64)
    counts = tally_rows(*rows[:3], None, everyone, OUTCOMES, None, 1, 0)[0, 0]
    if rows.groups is not None:
        counts[-1] = 0
    starts = pad(counts[:, POSITIVE:].sum(1).long().cumsum(0), (1, 0))
    outputs = _empty_positives(rows, int(starts[-1]))
    if len(rows.flags):
        launch("ranked_positives", rows.flags, rows.for_kernel(), *map(address, (starts, *outputs)))
    else:
        outputs[-1].zero_()
    return starts, *outputs


def ranked_positives_fallback(*arguments: Any) -> tuple[Tensor, ...]:
    rows = RankedRows(*arguments).checked()
    places = [(member & (rows.flags & POSITIVE > 0)).nonzero()[:, 0] for member in rows.members()]
    if rows.groups is not None:
        places[-1] = places[-1][:0]
    running = [_at_run_bounds(rows, rows.all_weights() * member) for member in rows.members()]
    runs = (torch.searchsorted(rows.run_bounds(), own, right=True) - 1 for own in places)
    return (
        places[0].new_tensor([0, *map(len, places)]).cumsum(0),
        torch.cat(places).int(),
        torch.cat([sums[own] for sums, own in zip(running, runs, strict=True)]),
        torch.stack([sums[-1] for sums in running]),
    )


ranked_areas = define_op(
    "ranked_areas(Tensor flags, Tensor groups, int num_groups, Tensor confidence, int min_count)"
    " -> (Tensor, Tensor)",
    kernel=_areas_kernel,
    fallback=ranked_areas_fallback,
    fake=_empty_areas,
)

ranked_pairs = define_op(
    f"ranked_pairs({RANKED_SCHEMA}, Tensor? rated) -> Tensor",
    kernel=_pairs_kernel,
    fallback=ranked_pairs_fallback,
    fake=_empty_pairs,
)

ranked_risk = define_op(
    "ranked_risk(Tensor flags, Tensor? weights, float max_risk) -> Tensor",
    kernel=_risk_kernel,
    fallback=ranked_risk_fallback,
    fake=_empty_risk,
)

ranked_positives = define_op(
    f"ranked_positives({RANKED_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    kernel=_positives_kernel,
    fallback=ranked_positives_fallback,
    fake=_positives_fake,
)
