"""The op ``scan_steps``: what ``scan_ranked`` gives if each step of a table is one run of ties.

`weights` is [steps, groups + 1, outcomes, draws]: the weight that enters at each step, with all
rows last. With four outcomes, the result has no leads. With `spans` [steps], the share of coverage
for which each step stands, only the two outcomes of predicted positives are given, and the result
has no accuracy. `positive_rows` [steps, groups + 1] counts the predicted positives that enter,
unless each weighs 1.

With `copies` [buckets, draws], each draw takes each bucket of rows that many times. Then `weights`
is [steps, buckets, groups + 1, outcomes], and `positive_rows` is [steps, buckets, groups + 1].
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairsel_fast.ops.checks import MAX_ROWS, check_between, checked
from fairsel_fast.ops.core import address, array, define_op, launch
from fairsel_fast.ops.coverage import OUTCOMES
from fairsel_fast.ops.scan_ranked import Totals

_TINY = 1e-300  # Dividing by this gives 0 for 0 / 0.


class _Tables(NamedTuple):
    weights: Tensor
    positive_rows: Tensor | None
    copies: Tensor | None
    min_count: int
    spans: Tensor | None

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The numbers of steps, buckets, lines and draws. A line is a group, or all rows."""
        shape, copies = self.weights.shape, self.copies
        if copies is None:
            return shape[0], 0, shape[1], shape[3]
        return shape[0], shape[1], shape[2], copies.shape[1]

    def checked(self) -> "_Tables":
        weights, rows, copies, min_count, spans = self
        if weights.dim() != 4 or (copies is not None and copies.dim() != 2) or 0 in weights.shape:
            raise ValueError("weights must have four axes and not be empty, and copies two axes")
        check_between("min_count", min_count, 1, MAX_ROWS)
        (steps, buckets, lines, draws), device = self.sizes, weights.device
        outcomes = OUTCOMES if spans is None else 2
        shape = (
            (steps, lines, outcomes, draws) if copies is None else (*weights.shape[:3], outcomes)
        )
        weights = checked("weights", weights, shape, [torch.float32, torch.float64], device)
        if rows is not None:
            rows = checked(
                "positive_rows", rows, shape[: 3 if buckets else 2], [weights.dtype], device
            )
        if copies is not None:
            copies = checked("copies", copies, (buckets, draws), [weights.dtype], device)
        if spans is not None:
            spans = checked("spans", spans, (steps,), [torch.float64], device)
        return _Tables(weights, rows, copies, min_count, spans)


def _empty(*arguments: Any) -> Tensor:
    *_, lines, draws = (tables := _Tables(*arguments)).sizes
    return tables.weights.new_empty(draws, lines, len(Totals._fields), dtype=torch.float64)


def _kernel(*arguments: Any) -> Tensor:
    if not arguments[0].is_cpu:
        return scan_steps_fallback(*arguments)
    weights, rows, copies, min_count, spans = tables = _Tables(*arguments).checked()
    totals, given = _empty(*tables), (array(weights), address(rows), address(copies), min_count)
    launch("scan_steps", weights, *tables.sizes, *given, address(spans), address(totals))
    return totals


def scan_steps_fallback(*arguments: Any) -> Tensor:
    weights, rows, copies, min_count, spans = tables = _Tables(*arguments).checked()

    def by_draw(table: Tensor) -> Tensor:
        assert copies is not None
        return table.double().movedim(1, -1) @ copies.double()

    weights = weights.double() if copies is None else by_draw(weights)
    if rows is not None:
        rows = rows.double()[..., None] if copies is None else by_draw(rows)
    totals = _empty(*tables).zero_()
    out, (*negatives, false, true) = Totals(*totals.permute(2, 1, 0)), weights.unbind(2)
    positives = false + true
    rows = (positives if rows is None else rows).cumsum(0)
    precision, undefined = true.cumsum(0) / positives.cumsum(0).clamp(min=_TINY), rows < min_count
    out.positives[:], out.true_positives[:] = positives.sum(0), true.sum(0)
    out.positive_rows[:] = rows[-1]
    if spans is None:
        seen, right = negatives[0] + negatives[1] + positives, negatives[1] + true
        out.seen[:], out.right[:], widths = seen.sum(0), right.sum(0), seen[:, -1:]
        out.accuracy_sum[:] = (seen * (right.cumsum(0) / seen.cumsum(0).clamp(min=_TINY))).sum(0)
    else:
        widths, counted = spans[:, None, None], positives.masked_fill(undefined, 0)
        out.lead_sum[:] = (counted * (precision - precision[:, -1:])).sum(0)
        out.lead_weight[:] = counted.sum(0)
    out.defined_from[:] = (widths * undefined).sum(0)
    if precision.shape[1] > 2:
        highest = precision.masked_fill(undefined, -1)[:, :-1].amax(1)
        lowest = precision.masked_fill(undefined, 2)[:, :-1].amin(1)
        out.gap_sum[-1] = (widths[:, 0] * (highest - lowest).clamp(min=0)).sum(0)
    return totals


scan_steps = define_op(
    "scan_steps(Tensor weights, Tensor? positive_rows, Tensor? copies, int min_count, "
    "Tensor? spans) -> Tensor",
    kernel=_kernel,
    fallback=scan_steps_fallback,
    fake=_empty,
)
