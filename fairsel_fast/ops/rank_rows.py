"""The op ``rank_rows``: the sort of the coverage ops, with its result kept for many scans.

It takes the fields of ScoredRows but for the groups. For each place, most confident first, it
returns the row (tied rows keep their own order), its confidence, and its outcome plus ENDS_RUN if
the next place does not tie with it. Confidences are float32 where that holds them exactly.

``gather_rows`` then puts another column in that order.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairsel_fast.ops import coverage
from fairsel_fast.ops.checks import MAX_GROUPS, check_between, checked, explain_refusal
from fairsel_fast.ops.core import address, array, define_op, launch
from fairsel_fast.ops.coverage import OUTCOMES, ScoredRows

ENDS_RUN = 4
MAX_RANKED_ROWS = 2**30  # A row's index shares 32 bits with its outcome.


_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

RANKED_SCHEMA = "Tensor flags, Tensor? groups, int num_groups, Tensor? weights"


class RankedRows(NamedTuple):
    """The leading arguments of the ops that take rows in this order."""

    flags: Tensor  # [n] uint8. The last row ends a run, whatever its flags say.
    # [n] indices of int8 or int32, or [n, words] of int32 with a bit for each group. Any past
    # num_groups mean none.
    groups: Tensor | None = None
    num_groups: int = 0
    weights: Tensor | None = None  # [n] float64

    def checked(self) -> "RankedRows":
        size, count = self.flags.numel(), self.num_groups
        check_between("the number of rows", size, 0, MAX_RANKED_ROWS)
        check_between("the number of groups", count, 0, MAX_GROUPS)
        words = [(count + 31) // 32] if self.groups is not None and self.groups.dim() == 2 else []
        if words == [0]:
            raise ValueError("groups must be indices, or None, where there is no group")
        is_narrow = self.groups is not None and self.groups.dtype is torch.int8 and not words
        return RankedRows(
            checked("flags", self.flags, (size,), [torch.uint8], self.flags.device),
            self.column(
                "groups", self.groups, torch.int8 if is_narrow else torch.int32, size, *words
            ),
            count,
            self.column("weights", self.weights, torch.float64),
        )

    def column(self, name: str, given: Tensor | None, dtype: torch.dtype, *shape: int) -> Any:
        """Checks another argument of the op, which by default has one value for each row."""
        if given is None:
            return None
        return checked(name, given, shape or (self.flags.numel(),), [dtype], self.flags.device)

    def for_kernel(self) -> tuple[Any, ...]:
        flags, groups, num_groups, weights = self
        words = groups.shape[1] if groups is not None and groups.dim() == 2 else 0
        ids = (0, 0) if groups is None else array(groups)
        return len(flags), address(flags), ids, words, num_groups, address(weights)

    # The rest serves the ops' plain PyTorch forms.

    def members(self) -> Iterator[Tensor]:
        """Yields a mask of each group's rows, and finally one of all rows."""
        ids = None if self.groups is None else self.groups.int()
        everyone = torch.ones_like(self.flags, dtype=torch.bool)
        for group in range(self.num_groups):
            if ids is None:
                yield ~everyone
            else:
                yield (
                    ids == group if ids.dim() == 1 else (ids[:, group // 32] >> group % 32) & 1 > 0
                )
        yield everyone

    def all_weights(self) -> Tensor:
        return torch.ones_like(self.flags).double() if self.weights is None else self.weights

    def run_bounds(self) -> Tensor:
        """Returns where each run of tied rows starts, followed by the number of rows."""
        starts = torch.ones(len(self.flags) + 1, dtype=torch.bool, device=self.flags.device)
        starts[1:-1] = self.flags[:-1] & ENDS_RUN > 0
        return starts.nonzero()[:, 0]


def _ungrouped(scores: Tensor, labels: Tensor, *rest: Any) -> ScoredRows:
    """Checks the rows. The labels are passed as groups only to fill that field."""
    check_between("the number of rows", scores.numel(), 0, MAX_RANKED_ROWS)
    rows = ScoredRows._make((scores, labels, labels, *rest, 0, 1, -1)).checked()
    return rows._replace(num_groups=max(scores.numel(), 1))


def _indexed(rows: ScoredRows) -> ScoredRows:
    """Gives each row a group of its own, so that the sort carries the row's index."""
    return rows._replace(groups=torch.arange(len(rows.scores), device=rows.scores.device))


def _confidence_type(scores: Tensor, _: Tensor, __: Tensor | None, rule: str, *___: Any) -> Any:
    """Follows `has_wide_keys` in csrc/common/ranking.h."""
    is_wide = scores.dtype is torch.float64 or rule.endswith("from_cut")
    return torch.float64 if is_wide else torch.float32


def _empty(scores: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    dtypes = torch.int32, _confidence_type(scores, *rest), torch.uint8
    return tuple(scores.new_empty(scores.numel(), dtype=dtype) for dtype in dtypes)


def _kernel(*arguments: Any) -> tuple[Tensor, ...]:
    rows = _ungrouped(*arguments)
    outputs = _empty(*arguments)
    if len(rows.scores) and not launch(
        "rank_rows", rows.scores, rows.for_kernel(with_groups=False), *map(address, outputs)
    ):
        explain_refusal(_indexed(rows).check_values)
    return outputs


def rank_rows_fallback(*arguments: Any) -> tuple[Tensor, ...]:
    confidence, tags, accepted = coverage.sorted_in_torch(_indexed(_ungrouped(*arguments)))
    flags = (tags % OUTCOMES).to(torch.uint8)
    flags[accepted - 1] += ENDS_RUN
    return (tags // OUTCOMES).int(), confidence.to(_confidence_type(*arguments)), flags


def _empty_column(column: Tensor, order: Tensor) -> Tensor:
    return column.new_empty(order.numel())


def _gather_kernel(column: Tensor, order: Tensor) -> Tensor:
    order = checked("order", order, (order.numel(),), [torch.int32], column.device)
    check_between("the number of rows", column.numel(), min(len(order), 1), MAX_RANKED_ROWS)
    check_between("the bytes of a value", column.element_size(), 1, 8)
    column = checked("column", column, (column.numel(),), [column.dtype], column.device)
    out, words = _empty_column(column, order), column.view(_WORDS[column.element_size()])
    if len(order):
        launch("gather_rows", out, array(words), len(words), address(order), len(out), address(out))
    return out


def gather_rows_fallback(column: Tensor, order: Tensor) -> Tensor:
    """An index that is out of range takes the last row."""
    return column[order.where(order >= 0, len(column)).clamp(max=len(column) - 1)]


gather_rows = define_op(
    "gather_rows(Tensor column, Tensor order) -> Tensor",
    kernel=_gather_kernel,
    fallback=gather_rows_fallback,
    fake=_empty_column,
)

rank_rows = define_op(
    "rank_rows(Tensor scores, Tensor labels, Tensor? predictions, str rule, float cut, "
    "int num_classes, int positive_class) -> (Tensor, Tensor, Tensor)",
    kernel=_kernel,
    fallback=rank_rows_fallback,
    fake=_empty,
)
