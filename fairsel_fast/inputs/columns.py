"""Columns of numbers, from any container, as tensors. Nothing is copied that need not be."""

import math
import numbers
from collections.abc import Iterable, Mapping
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fairsel_fast.common.errors import NOT_WITH_COUNTS, ArgumentError, RowError
from fairsel_fast.common.values import is_missing as is_missing
from fairsel_fast.ops.checks import MAX_COUNTED_ROWS, MAX_ROWS, check_between, check_rows
from fairsel_fast.ops.core import FLOAT_DTYPES, INTEGER_DTYPES, limit_threads_after_fork

Column: TypeAlias = Tensor | ArrayLike

CPU = torch.device("cpu")
MAX_WEIGHT = 1e100  # Products of two sums of weights then stay within float64.
_TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}


class HoldsColumns:
    """An argument that is made of columns."""

    index: Any = None  # The pandas index of its rows, where its columns no longer have one.

    def held_columns(self) -> Iterable[Column]:
        raise NotImplementedError


def common_device(*columns: object) -> torch.device:
    """Finds the first accelerator that holds a column, but not MPS, which has no float64."""
    for column in columns:
        if isinstance(column, Tensor):
            if not (column.is_cpu or column.is_mps):
                return column.device
        elif column is not None and isinstance(column, Mapping | HoldsColumns):
            held = column.values() if isinstance(column, Mapping) else column.held_columns()
            if (device := common_device(*held)) != CPU:
                return device
    return CPU


def checked_device(device: str | torch.device) -> torch.device:
    gpus = (
        [f"cuda:{index}" for index in range(torch.cuda.device_count())] if device != "cpu" else []
    )
    usable = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if str(device) not in usable:
        raise ArgumentError(
            "device",
            f"must be one that torch can use here ({', '.join(usable)}), not {str(device)!r}",
        )
    return torch.device(device)


def has_names(table: object) -> bool:
    """Whether it is a data frame or a mapping, whose columns are found by name."""
    return hasattr(table, "columns") or isinstance(table, Mapping)


def as_array(argument: str, column: Column) -> Tensor | NDArray[Any]:
    """Returns a vector or matrix, reading [n, 1] as [n]. Missing values stay None or NaN."""
    array: Tensor | NDArray[Any]
    if isinstance(column, Tensor):
        if column.layout != torch.strided or column.is_nested or column.is_meta:
            raise TypeError(f"{argument} must be a dense tensor that holds values")
        array = (column.detach() if column.requires_grad else column).resolve_neg()
    elif isinstance(column, np.ma.MaskedArray) and np.ma.is_masked(column):
        array = np.where(np.ma.getmaskarray(column), np.array(None), np.asarray(column))
    else:
        try:
            array = np.asarray(column)
        except ValueError as error:
            raise ValueError(f"{argument} has rows of unequal length") from error
        except RuntimeError as error:  # A list of tensors that NumPy cannot read.
            raise TypeError(f"{argument} is a list of tensors; join them with torch.cat") from error
        if array.dtype.kind in "US" and not isinstance(column, np.ndarray):
            array = np.asarray(column, dtype=object)  # NumPy would turn NaN and 1 into text.
    if array.ndim not in (1, 2):
        given = f"shape {list(array.shape)}" if array.ndim else f"a single {type(column).__name__}"
        raise ValueError(f"{argument} must hold one entry for each row, not {given}")
    check_between(f"the number of rows in {argument}", array.shape[0], 0, MAX_ROWS)
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def as_vector(argument: str, column: Column, rows: int) -> Tensor | NDArray[Any]:
    array = as_array(argument, column)
    if array.ndim != 1:
        raise ValueError(f"{argument} must have shape [{rows}], not {list(array.shape)}")
    if len(array) != rows:
        raise ValueError(f"{argument} has {len(array):,} rows, but the scores have {rows:,}")
    return array


def as_tensor(argument: str, array: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """Converts the column to a tensor of a float or integer type that the kernels read."""
    tensor = array if isinstance(array, Tensor) else _from_numpy(argument, array)
    if tensor.dtype is torch.bool:
        tensor = tensor.view(torch.uint8)
    elif tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        tensor = tensor.long()
        check_rows(argument, tensor, tensor >= 0, "a number below 2**63")
    elif tensor.dtype not in FLOAT_DTYPES + INTEGER_DTYPES:
        raise TypeError(
            f"{argument} must hold integers or 16- to 64-bit floats, not {tensor.dtype}"
        )
    return tensor if tensor.device == device else tensor.to(device)


def as_integers(argument: str, tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        return tensor
    small = tensor.to(torch.uint8)  # Nearly always enough, and an eighth of the memory.
    if torch.equal(small.to(tensor.dtype), tensor):
        return small
    whole = (tensor.frac() == 0) & (tensor.abs() < 2.0**63)
    check_rows(argument, tensor, whole, "a whole number")
    return tensor.long()


def pieces_of(column: Tensor, at_least: int = 0) -> tuple[Tensor, ...]:
    """Splits a column, so that the temporary results of each piece reuse the same memory.

    Smaller pieces would be slow on a busy machine, since torch's threads meet after every op.
    """
    return column.split(max(2**20, at_least)) if column.is_cpu else (column,)


def extremes(values: Tensor) -> list[Any]:
    """Returns the minimum and the maximum, with only one wait on a GPU."""
    return torch.stack(values.aminmax()).tolist()


def sorted_values(values: Tensor, where: Tensor | None = None) -> Tensor:
    """Sorts the values, or only those that the mask `where` selects."""
    if not values.is_cpu:
        return (values if where is None else values[where]).sort().values
    # On the CPU, NumPy selects and sorts many times as fast as torch.
    array = values.numpy()
    return torch.from_numpy(np.sort(array if where is None else array.compress(where.numpy())))


def class_ids(argument: str, column: Column, rows: int, device: torch.device) -> Tensor:
    array = as_vector(argument, column, rows)
    if isinstance(array, np.ndarray) and array.dtype.kind in "OUT":
        array = _without_words(argument, array)
    return as_integers(argument, as_tensor(argument, array, device))


def _without_words(argument: str, array: NDArray[Any]) -> NDArray[Any]:
    """As in a file, yes and true are 1, no and false are 0, and digits are their number."""
    values = array.tolist()
    ids: dict[str, float] = {}
    for word in dict.fromkeys(value for value in values if isinstance(value, str)):
        key = word.strip().casefold()
        try:
            ids[word] = _TRUTHS[key] if key in _TRUTHS else int(key.removesuffix(".0"))
        except ValueError:
            expected = "a number, true or false, or yes or no"
            advice = (
                "name one of two other words in an audit's {positive_class}, or compare with =="
            )
            raise RowError(argument, values.index(word), word, expected, advice) from None
    if not ids:
        return array
    parsed = np.fromiter((ids[x] if isinstance(x, str) else x for x in values), object, len(values))
    return parsed.astype(np.int64) if all(isinstance(x, str) for x in values) else parsed


def read_labels(
    column: Column, rows: int, device: torch.device, cut: float | None, argument: str = "labels"
) -> Tensor:
    """Reads class ids. With a cut, the class is 1 where the label is at least the cut."""
    if cut is None:
        return class_ids(argument, column, rows, device)
    values = as_tensor(argument, as_vector(argument, column, rows), device)
    check_rows(argument, values, ~values.isnan(), "a number")
    return at_least(values, finite_number("label_cut", cut)).view(torch.uint8)


def read_losses(column: Column, rows: int, device: torch.device) -> Tensor:
    losses = as_tensor("loss", as_vector("loss", column, rows), device).double()
    check_rows("loss", losses, losses.abs() <= MAX_WEIGHT, f"a finite number, within ±{MAX_WEIGHT}")
    return losses


def at_least(values: Tensor, cut: float) -> Tensor:
    """Floats are compared in their own type, so a float32 0.7 reaches a cut of 0.7."""
    return (values if values.is_floating_point() else values.double()) >= cut


def read_weights(column: Column | None, rows: int, device: torch.device) -> Tensor | None:
    if column is None:
        return None
    weights = as_tensor("weights", as_vector("weights", column, rows), device).double()
    if rows and (ends := extremes(weights))[0] >= 1 / MAX_WEIGHT and ends[1] <= MAX_WEIGHT:
        return weights
    good = (weights == 0) | ((weights >= 1 / MAX_WEIGHT) & (weights <= MAX_WEIGHT))
    check_rows("weights", weights, good, f"0, or a weight from {1 / MAX_WEIGHT} to {MAX_WEIGHT}")
    return weights


def read_counts(
    column: Column | None, rows: int, device: torch.device, **others: object
) -> Tensor | None:
    """Reads how many rows each line stands for. `others` are the weights and the clusters."""
    if column is None:
        return None
    for name in (name for name, other in others.items() if other is not None):
        raise ValueError(f"counts cannot go with {name}: {NOT_WITH_COUNTS[name]}")
    given = as_tensor("counts", as_vector("counts", column, rows), device)
    counts = given.double()
    good = (counts >= 0) & (counts.frac() == 0)
    check_rows("counts", given, good, "a whole number of rows, 0 or more")
    is_exact = counts.cumsum(0) <= MAX_COUNTED_ROWS
    check_rows("counts", given, is_exact, f"counts that add up to {MAX_COUNTED_ROWS:,} at most")
    return counts


def read_clusters(column: Column, rows: int, device: torch.device) -> Tensor:
    """Renumbers cluster ids of any type as consecutive integers from 0."""
    array = as_vector("clusters", column, rows)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biuf":
        values, seen = array.tolist(), dict[object, int]()
        codes = np.fromiter((seen.setdefault(x, len(seen)) for x in values), np.int32, rows)
        if missing := [code for value, code in seen.items() if is_missing(value)]:
            raise RowError("clusters", int((codes == missing[0]).argmax()), None, "an id")
        return torch.from_numpy(codes).to(device)
    if isinstance(array, np.ndarray) and array.dtype == np.uint64:
        array = array.view(np.int64)  # Hashed ids fill all 64 bits.
    ids = as_tensor("clusters", array, device)
    check_rows("clusters", ids, ~ids.isnan(), "an id")
    if ids.dtype in (torch.int32, torch.int64) and rows:
        lowest, highest = map(int, ids.aminmax())
        if highest - lowest < 2 * rows:  # Counting then beats sorting.
            offsets = ids - lowest if lowest else ids
            return offsets.bincount().gt(0).cumsum(0).sub_(1).int().index_select(0, offsets)
    numbered: Tensor = ids.unique(return_inverse=True)[1]
    return numbered.int()


def number(argument: str, value: object) -> float:
    value = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    return float(value)


def finite_number(argument: str, value: object) -> float:
    if not math.isfinite(converted := number(argument, value)):
        raise ArgumentError(argument, f"must be finite, not {converted}")
    return converted


def score_values(argument: str, column: Column, device: torch.device) -> Tensor:
    limit_threads_after_fork()  # Every metric reads its scores first.
    tensor = as_tensor(argument, as_array(argument, column), device)
    if tensor.dtype is torch.int64:
        exact = (tensor >= -(2**53)) & (tensor <= 2**53)
        check_rows(argument, tensor, exact, "a number that float64 holds exactly")
    return tensor if tensor.is_floating_point() else tensor.double()


def _from_numpy(argument: str, array: NDArray[Any]) -> Tensor:
    if array.dtype.kind in "OUST":
        array = _from_objects(argument, array.astype(object))
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TypeError(f"{argument} must hold integers or 16- to 64-bit floats, not {array.dtype}")
    native = np.dtype(f"{array.dtype.kind}{array.dtype.itemsize}")
    array = np.require(array, native, ["C_CONTIGUOUS", "ALIGNED"]).view(native)
    if array.size < 2:  # NumPy calls these contiguous whatever their strides.
        array = array.copy()
    elif not array.flags.writeable:
        # torch warns about read-only memory, as pandas and polars lend. Nothing here writes to it.
        interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def _from_objects(argument: str, array: NDArray[Any]) -> NDArray[Any]:
    for index, value in enumerate(array.flat):
        if not isinstance(value, numbers.Real | np.bool_ | Decimal):
            row = index // (array.size // len(array))
            missing = np.ndim(value) == 0 and is_missing(value)
            raise RowError(argument, row, None if missing else value, "a number")
    typed = np.array(array.tolist())
    return typed.astype(np.float64) if typed.dtype == object else typed
