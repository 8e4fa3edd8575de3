"""The op ``rank_rows``: the sort of the coverage ops, with its result kept for many scans.

It takes the fields of ScoredRows but for the groups. For each place, most confident first, it
returns the row (tied rows keep their own order), its confidence, and its outcome plus ENDS_RUN if
the next place does not tie with it.
"""

from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops import coverage_twin
from fairsel_fast.ops.checks import check_between, explain_refusal
from fairsel_fast.ops.core import address, launch
from fairsel_fast.ops.ranking import OUTCOMES, ScoredRows
from fairsel_fast.ops.registry import define_op

ENDS_RUN = 4
MAX_RANKED_ROWS = 2**30  # A row's index shares 32 bits with its outcome.


def _indexed(scores: Tensor, labels: Tensor, *rest: Any) -> ScoredRows:
    """The rows, each in a group of its own, so that the sort carries their indices."""
    size = scores.numel()
    check_between("the number of rows", size, 0, MAX_RANKED_ROWS)
    indices = torch.arange(size, dtype=torch.int32, device=scores.device)
    rows = ScoredRows._make((scores, labels, indices, *rest, 0, 1, -1)).checked()
    return rows._replace(num_groups=max(size, 1))


def _empty(scores: Tensor, *_: Any) -> tuple[Tensor, ...]:
    dtypes = torch.int32, torch.float64, torch.uint8
    return tuple(scores.new_empty(scores.numel(), dtype=dtype) for dtype in dtypes)


def _kernel(*arguments: Any) -> tuple[Tensor, ...]:
    rows = _indexed(*arguments)
    outputs = _empty(rows.scores)
    if len(rows.scores) and not launch(
        "rank_rows", rows.scores, rows.for_kernel(), *map(address, outputs)
    ):
        explain_refusal(rows.check_values)
    return outputs


def rank_rows_twin(*arguments: Any) -> tuple[Tensor, ...]:
    confidence, tags, accepted = coverage_twin.sort_rows(_indexed(*arguments))
    flags = (tags % OUTCOMES).to(torch.uint8)
    flags[accepted - 1] += ENDS_RUN
    return (tags // OUTCOMES).int(), confidence.double(), flags


rank_rows = define_op(
    "rank_rows(Tensor scores, Tensor labels, Tensor? predictions, str rule, float cut, "
    "int num_classes, int positive_class) -> (Tensor, Tensor, Tensor)",
    kernel=_kernel,
    twin=rank_rows_twin,
    fake=_empty,
)
