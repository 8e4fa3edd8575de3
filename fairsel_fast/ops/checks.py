"""These checks run before a kernel is given a tensor's address."""

import operator
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError, RowError
from fairsel_fast.ops.core import FLOAT_DTYPES, INTEGER_DTYPES

MAX_ROWS = 2**31 - 1
MAX_COUNTED_ROWS = 10**13  # Beyond this, SciPy's beta quantiles make intervals too narrow.
MAX_GROUPS = 2**24
MAX_CLASSES = 2**31 - 1


def check_rows(argument: str, values: Tensor, good: Tensor, expected: str) -> None:
    """Raises RowError for the first row of a vector or matrix that fails a check."""
    if not good.all():
        first = int(good.flatten().to(torch.uint8).argmin())
        row = first // (values.numel() // len(values))
        raise RowError(argument, row, values.flatten()[first].item(), expected)


def describe_ids(count: int, first: int = 0) -> str:
    if count == MAX_CLASSES:
        return f"a class id, from 0 to {count - 1}"
    last = first + count - 1
    return f"{first} or {last}" if count == 2 else f"an integer from {first} to {last}"


def check_ids(argument: str, ids: Tensor, count: int, first: int = 0) -> None:
    wide = ids.long()
    good = (wide >= first) & (wide <= first + count - 1)
    check_rows(argument, ids, good, describe_ids(count, first))


def check_scores(scores: Tensor, are_probabilities: bool) -> None:
    if are_probabilities:
        check_rows("scores", scores, (scores >= 0) & (scores <= 1), "a probability, from 0 to 1")
    else:
        check_rows("scores", scores, ~scores.isnan(), "a number")


def check_between(argument: str, value: int, lowest: int, highest: int) -> None:
    if not lowest <= value <= highest:
        raise ArgumentError(argument, f"must be from {lowest:,} to {highest:,}, not {value:,}")


def whole_number(argument: str, value: Any, lowest: int, highest: int) -> int:
    """Converts a Python, NumPy or torch integer to an int, and checks its range."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{argument} must be an integer, not {value!r}") from None
    check_between(argument, number, lowest, highest)
    return number


def checked(
    argument: str,
    tensor: Tensor,
    shape: tuple[int, ...],
    dtypes: Collection[torch.dtype],
    device: torch.device,
) -> Tensor:
    """Checks the tensor's shape, type and device, and returns it contiguous."""
    if tensor.shape != shape:
        raise ValueError(f"{argument} must have shape {list(shape)}, not {list(tensor.shape)}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{argument} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.device != device:
        raise ValueError(f"{argument} must be on {device}, not {tensor.device}")
    # A lazily negated view keeps its sign in a flag, which a kernel would not see.
    return tensor.resolve_neg().contiguous()


def checked_columns(scores: Tensor, **ids: Tensor) -> list[Tensor]:
    """Checks a float vector and its integer vectors, and returns them contiguous."""
    check_between("the number of rows", scores.numel(), 0, MAX_ROWS)
    shape, device = (scores.numel(),), scores.device
    return [
        checked("scores", scores, shape, FLOAT_DTYPES, device),
        *(checked(name, column, shape, INTEGER_DTYPES, device) for name, column in ids.items()),
    ]


def check_group_range(first_group: int, num_groups: int) -> None:
    check_between("the number of groups", num_groups, 1, MAX_GROUPS)
    check_between("first_group", first_group, -(2**63), 2**63 - num_groups)


def explain_refusal(check_values: Callable[[], None]) -> NoReturn:
    """Raises a precise error after a kernel has reported a bad value."""
    check_values()
    raise RuntimeError("the input changed while a kernel was reading it")
