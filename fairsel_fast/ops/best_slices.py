"""The op ``best_slices``: for each three columns, the conjunction where events are most in excess.

`codes` is [columns, rows] and `events` is [rows]. A condition is a range [low, high) of a column's
codes: `ranges` is [columns, conditions, 2], padded with empty ones, and `costs` is [columns,
conditions]. A conjunction scores the log of the likelihood ratio for its having a higher rate than
the other rows, less its costs. For each of the `triples` of columns, the op gives the best score
and its three conditions, or 0 and -1 if no conjunction with `min_rows` scores above 0.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairsel_fast.ops import checks
from fairsel_fast.ops.core import address, define_op, launch

MAX_CODES = 64  # A cube of counts then takes 2 MB at most.


class _Search(NamedTuple):
    codes: Tensor
    events: Tensor
    ranges: Tensor
    costs: Tensor
    triples: Tensor
    min_rows: int

    def checked(self) -> tuple["_Search", Tensor]:
        """Also gives the number of codes in each column."""
        if self.codes.dim() != 2 or self.costs.dim() != 2 or self.triples.dim() != 2:
            raise ValueError("codes, costs and triples must be matrices")
        (columns, rows), conditions = self.codes.shape, self.costs.shape[1]
        checks.check_between("the number of rows", rows, 1, checks.MAX_ROWS)
        checks.check_between("the number of conditions", columns * conditions, 1, checks.MAX_ROWS)
        checks.check_between("min_rows", self.min_rows, 1, checks.MAX_ROWS)
        forms = {
            "codes": ((columns, rows), torch.uint8),
            "events": ((rows,), torch.bool),
            "ranges": ((columns, conditions, 2), torch.int64),
            "costs": ((columns, conditions), torch.float64),
            "triples": ((len(self.triples), 3), torch.int64),
        }
        codes, events, ranges, costs, triples = (
            checks.checked(name, getattr(self, name), shape, [dtype], self.codes.device)
            for name, (shape, dtype) in forms.items()
        )
        sizes = codes.amax(1).long() + 1
        checks.check_ids("each column's highest code", sizes - 1, MAX_CODES)
        checks.check_ids("ranges", ranges, MAX_CODES + 1)
        checks.check_ids("triples", triples, columns)
        checks.check_rows("costs", costs, costs >= 0, "0 or more")
        ranges = ranges.minimum(sizes[:, None, None])
        return _Search(codes, events, ranges, costs, triples, self.min_rows), sizes


def _empty(*arguments: Any) -> tuple[Tensor, Tensor]:
    triples = _Search(*arguments).triples
    return triples.new_zeros(len(triples), dtype=torch.float64), triples.new_full(triples.shape, -1)


def _kernel(*arguments: Any) -> tuple[Tensor, Tensor]:
    if not arguments[0].is_cpu:
        return best_slices_fallback(*arguments)
    search, sizes = _Search(*arguments).checked()
    scores, chosen = _empty(*search)
    shape = len(search.events), *search.costs.shape, len(scores), search.min_rows
    tensors = *search[:2], sizes, *search[2:5], scores, chosen
    launch("best_slices", search.codes, *shape, *map(address, tensors))
    return scores, chosen


def excess_score(events: Tensor, rows: Tensor, all_events: float, all_rows: float) -> Tensor:
    """The log of the likelihood ratio, or 0 where the rate is no higher than the other rows'."""

    def likelihood(hits: Tensor, total: Tensor) -> Tensor:
        return hits.xlogy(hits) + (total - hits).xlogy(total - hits) - total.xlogy(total)

    apart = likelihood(events, rows) + likelihood(all_events - events, all_rows - rows)
    pooled = likelihood(*rows.new_tensor([all_events, all_rows]))
    return (apart - pooled).where(events * all_rows > rows * all_events, 0)


def best_slices_fallback(*arguments: Any) -> tuple[Tensor, Tensor]:
    search, sizes = _Search(*arguments).checked()
    scores, chosen = _empty(*search)
    totals = int(search.events.sum()), len(search.events)
    for at, triple in enumerate(search.triples):
        cells, sides = search.events.long(), sizes[triple].tolist()
        for codes, side in zip(search.codes[triple], sides, strict=True):
            cells = cells * side + codes
        table = cells.bincount(minlength=2 * sides[0] * sides[1] * sides[2]).view(2, *sides)
        for ranges, side in zip(search.ranges[triple], sides, strict=True):
            code = torch.arange(side, device=cells.device)[:, None]
            members = (ranges[:, 0] <= code) & (code < ranges[:, 1])
            table = torch.tensordot(table.double(), members.double(), ([1], [0]))
        a, b, c = search.costs[triple]
        score = excess_score(table[1], table.sum(0), *totals) - (a[:, None, None] + b[:, None] + c)
        best, place = score.where(table.sum(0) >= search.min_rows, 0).flatten().max(0)
        if best > 0:
            scores[at], chosen[at] = best, torch.stack(torch.unravel_index(place, score.shape))
    return scores, chosen


best_slices = define_op(
    "best_slices(Tensor codes, Tensor events, Tensor ranges, Tensor costs, Tensor triples, "
    "int min_rows) -> (Tensor, Tensor)",
    kernel=_kernel,
    fallback=best_slices_fallback,
    fake=_empty,
)
