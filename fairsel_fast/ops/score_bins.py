"""The op ``score_bins``: the rows' counts and score sums, each [groups, bins, 2 labels]."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairsel_fast.ops import checks
from fairsel_fast.ops.core import address, array, define_op, launch

MAX_BIN_CELLS = 2**25  # Groups times bins.


class _BinnedRows(NamedTuple):
    scores: Tensor
    labels: Tensor
    groups: Tensor
    are_logits: bool
    first_group: int
    num_groups: int
    bins: int

    def checked(self) -> "_BinnedRows":
        checks.check_group_range(self.first_group, self.num_groups)
        checks.check_between("bins", self.bins, 1, MAX_BIN_CELLS // self.num_groups)
        ids = {"labels": self.labels, "groups": self.groups}
        scores, labels, groups = checks.checked_columns(self.scores, **ids)
        return self._replace(scores=scores, labels=labels, groups=groups)

    def check_values(self) -> None:
        checks.check_scores(self.scores, not self.are_logits)
        checks.check_ids("labels", self.labels, 2)
        checks.check_ids("groups", self.groups, self.num_groups, self.first_group)


def _empty(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows = _BinnedRows(*arguments)
    counts = rows.scores.new_empty((rows.num_groups, rows.bins, 2), dtype=torch.int64)
    return counts, torch.empty_like(counts, dtype=torch.float64)


def _kernel(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows = _BinnedRows(*arguments).checked()
    counts, sums = _empty(*rows)
    if len(rows.scores) == 0:
        return counts.zero_(), sums.zero_()
    groups = array(rows.groups), rows.first_group, rows.num_groups
    columns = len(rows.scores), array(rows.scores), rows.are_logits, array(rows.labels), groups
    if not launch("score_bins", rows.scores, *columns, rows.bins, address(counts), address(sums)):
        checks.explain_refusal(rows.check_values)
    return counts, sums


def score_bins_fallback(*arguments: Any) -> tuple[Tensor, Tensor]:
    rows = _BinnedRows(*arguments).checked()
    rows.check_values()
    scores = rows.scores.double().sigmoid() if rows.are_logits else rows.scores.double()
    bins = (scores * rows.bins).long().clamp(max=rows.bins - 1)
    cells = ((rows.groups.long() - rows.first_group) * rows.bins + bins) * 2 + rows.labels
    counts, sums = _empty(*rows)
    counts.view(-1).zero_().index_add_(0, cells, torch.ones_like(cells))
    sums.view(-1).zero_().index_add_(0, cells, scores)
    return counts, sums


score_bins = define_op(
    "score_bins(Tensor scores, Tensor labels, Tensor groups, bool are_logits, int first_group, "
    "int num_groups, int bins) -> (Tensor, Tensor)",
    kernel=_kernel,
    fallback=score_bins_fallback,
    fake=_empty,
)
