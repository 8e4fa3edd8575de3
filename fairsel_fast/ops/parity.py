"""The ops ``parity_tally`` and ``parity_gradient``, which parity_fallback.py spells out.

Each takes the fields of ParityRows first. They are two so that processes can add their tallies in
between. Neither is differentiable: the second returns the gradient.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops import parity_fallback
from fairsel_fast.ops.checks import checked, explain_refusal
from fairsel_fast.ops.core import array, cuda_problem, define_op, launch
from fairsel_fast.ops.parity_fallback import ParityRows
from fairsel_fast.ops.torch_internals import needs_dispatcher

_ROWS = "Tensor logits, Tensor labels, Tensor groups, int num_groups, int ignore_index"
_INT64 = (torch.int64,)

Outputs = tuple[Tensor, Tensor, Tensor]


def _for_kernel(rows: ParityRows) -> tuple[Any, ...]:
    columns = array(rows.logits), array(rows.labels), array(rows.groups)
    return rows.logits.shape[0], *columns, rows.groups.dim() == 2, *rows[3:]


def _empty_tally(rows: ParityRows) -> Tensor:
    return rows.logits.new_empty(math.prod(rows.table) + 1, dtype=torch.int64)


def _run_tally(rows: ParityRows) -> Tensor:
    tally = _empty_tally(rows)
    if not launch("parity_tally", tally, _for_kernel(rows), tally.data_ptr()):
        explain_refusal(rows.check_ids)
    return tally


def _empty_outputs(rows: ParityRows) -> Outputs:
    new, real = rows.logits.new_empty, rows.real
    counts = new(rows.table, dtype=torch.int64)
    return new((), dtype=real), new(rows.logits.shape, dtype=real), counts


def _run_gradient(rows: ParityRows, tally: Tensor, counts: Tensor, *settings: float) -> Outputs:
    penalty, gradient, new_counts = outputs = _empty_outputs(rows)
    inputs = _for_kernel(rows), tally.data_ptr(), counts.data_ptr(), *settings
    addresses = penalty.data_ptr(), gradient.data_ptr(), new_counts.data_ptr()
    launch("parity_gradient", tally, *inputs, *addresses)
    return outputs


def _checked_step(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    rows = ParityRows(*arguments[:5]).checked()
    tally, counts, window, *settings = arguments[5:]
    if not window > 0:
        raise ValueError(f"window must be above 0, not {window}")
    tally = checked("tally", tally, (math.prod(rows.table) + 1,), _INT64, rows.logits.device)
    counts = checked("counts", counts, rows.table, _INT64, rows.logits.device)
    return rows, tally, counts, window, *settings


parity_tally = define_op(
    f"parity_tally({_ROWS}) -> Tensor",
    kernel=lambda *rows: _run_tally(ParityRows(*rows).checked()),
    fallback=lambda *rows: parity_fallback.tally(ParityRows(*rows).checked()),
    fake=lambda *rows: _empty_tally(ParityRows(*rows)),
)

parity_gradient = define_op(
    f"parity_gradient({_ROWS}, Tensor tally, Tensor counts, float window, float smoothing, "
    "int processes) -> (Tensor, Tensor, Tensor)",
    kernel=lambda *arguments: _run_gradient(*_checked_step(arguments)),
    fallback=lambda *arguments: parity_fallback.gradient(*_checked_step(arguments)),
    fake=lambda *arguments: _empty_outputs(ParityRows(*arguments[:5])),
)


def parity_step(
    rows: ParityRows,
    counts: Tensor,
    window: float,
    smoothing: float,
    share: Callable[[Tensor], int],
) -> Outputs:
    """Runs both ops. `share` adds in other processes' counts, and returns how many they are.

    On a small batch, Python costs more than the kernels. So an ordinary call skips the dispatcher.
    """
    logits = rows.logits
    if (
        not torch.compiler.is_compiling()
        and type(logits) is type(rows.labels) is type(rows.groups) is type(counts) is Tensor
        and (logits.is_cpu or (logits.is_cuda and not cuda_problem(logits.get_device())))
        and not needs_dispatcher()
    ):
        rows = rows.checked()
        counts = checked("counts", counts, rows.table, _INT64, logits.device)
        tally = _run_tally(rows)
        return _run_gradient(rows, tally, counts, window, smoothing, share(tally))
    rows = ParityRows(logits.detach(), *rows[1:])
    tally = parity_tally(*rows)
    outputs: Outputs = parity_gradient(*rows, tally, counts, window, smoothing, share(tally))
    return outputs
