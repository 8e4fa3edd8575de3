"""Groups made by crossing columns."""

import math

import torch

from fairsel_fast.metrics.columns import Column, as_array, common_device
from fairsel_fast.metrics.groups import NamedGroups, UnknownGroup, read_groups
from fairsel_fast.ops.core import limit_threads_after_fork

JOINER = " × "


def intersect(
    *columns: Column | NamedGroups, unknown_group: UnknownGroup = math.nan
) -> NamedGroups:
    """One group for each combination that occurs, named like ``"Black × Female"``.

    ``intersect(labels, groups)`` gives label × group cells. A row's group is unknown if any of its
    values is `unknown_group`, which by default means missing.
    """
    if not columns:
        raise TypeError("intersect needs a column of groups")
    limit_threads_after_fork()
    values = [column.ids if isinstance(column, NamedGroups) else column for column in columns]
    rows, device = len(as_array("groups", values[0])), common_device(*values)
    ids = torch.zeros(rows, dtype=torch.int64, device=device)
    combinations: list[tuple[str, ...]] = [()]
    for column, array in zip(columns, values, strict=True):
        # Text can mark no row in a column of numbers.
        by_text = isinstance(unknown_group, str) and not isinstance(column, NamedGroups)
        unmarked = by_text and _holds_numbers(array)
        coded = read_groups(column, rows, device, None if unmarked else unknown_group)
        indices, size = coded.indices(), len(coded.names)
        crossed = (ids * size + indices).masked_fill_((ids < 0) | (indices == coded.unknown), -1)
        distinct, ids = crossed.unique(return_inverse=True)
        found = distinct[distinct >= 0].tolist()
        ids -= len(distinct) - len(found)
        combinations = [(*combinations[at // size], str(coded.names[at % size])) for at in found]
    return NamedGroups(ids, [JOINER.join(map(_unambiguous, parts)) for parts in combinations])


def _holds_numbers(column: Column) -> bool:
    array = as_array("groups", column)
    return isinstance(array, torch.Tensor) or array.dtype.kind in "biuf"


def _unambiguous(part: str) -> str:
    return repr(part) if JOINER.strip() in part else part
