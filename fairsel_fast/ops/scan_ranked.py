"""The op ``scan_ranked``: from the fields of ScanInput, [draws, groups + 1, Totals]."""

from typing import Any

import torch
from torch import Tensor

from fairsel_fast.ops import scan_twin
from fairsel_fast.ops.core import address, launch
from fairsel_fast.ops.registry import define_op
from fairsel_fast.ops.scan_input import ScanInput, Totals


def _empty(*arguments: Any) -> Tensor:
    rows = ScanInput(*arguments)
    shape = rows.draws, rows.num_groups + 1, len(Totals._fields)
    return rows.flags.new_empty(shape, dtype=torch.float64)


def _kernel(*arguments: Any) -> Tensor:
    rows = ScanInput(*arguments).checked()
    totals = _empty(*rows)
    if len(rows.flags) == 0:
        return totals.zero_()
    words = rows.groups.shape[1] if rows.groups.dim() == 2 else 0
    ranked = len(rows.flags), address(rows.flags), address(rows.groups), words, rows.num_groups
    launch(
        "scan_ranked",
        rows.flags,
        (*ranked, address(rows.weights)),
        rows.min_count,
        address(rows.levels),
        address(rows.order),
        rows.seed,
        rows.first_draw,
        address(rows.sources),
        rows.wrong_factor,
        rows.draws,
        address(totals),
    )
    return totals


scan_ranked = define_op(
    "scan_ranked(Tensor flags, Tensor groups, int num_groups, Tensor? weights, int min_count, "
    "Tensor? levels, Tensor? order, int seed, int first_draw, Tensor? sources, "
    "float wrong_factor, int draws) -> Tensor",
    kernel=_kernel,
    twin=scan_twin.scan_ranked,
    fake=_empty,
)
