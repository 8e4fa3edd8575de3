"""The areas of two groups, against what a careful user would write in NumPy, polars and torch.

Each rival takes uint8 labels and groups and float logits, sorts once, treats ties exactly and
checks nothing. It returns the accuracy area, the gap area and the two groups' accuracy areas.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.bench.timing import Timing, check_agreement, check_memory, race
from fairsel_fast.metrics import coverage_areas
from fairsel_fast.ops.checks import MAX_ROWS, check_between

Columns = tuple[Tensor, Tensor, Tensor]
FEWEST_ROWS = 1000  # The rivals need flags in both groups.
RIVALS_BYTES_A_ROW = 150


def checked_rows(rows: int, device: str) -> int:
    check_between("rows", rows, FEWEST_ROWS, MAX_ROWS)
    check_memory(RIVALS_BYTES_A_ROW * rows, device)
    return rows


def generate(rows: int, device: str, mean: float = -3.0) -> Columns:
    """Generates calibrated uint8 labels, two uint8 groups, and logits from N(mean, 2.5²)."""
    torch.manual_seed(0)
    logits = torch.empty(rows, device=device).normal_(mean, 2.5)
    labels = torch.empty(rows, dtype=torch.uint8, device=device)
    for begin in range(0, rows, 2**17):  # Small parts keep the peak memory at that of the input.
        labels[begin : begin + 2**17].bernoulli_(logits[begin : begin + 2**17].sigmoid())
    return labels, torch.randint(2, (rows,), dtype=torch.uint8, device=device), logits


def time_areas(rows: int, dtype: torch.dtype = torch.float32, device: str = "cpu") -> Timing:
    labels, groups, logits = generate(checked_rows(rows, device), device)
    columns, notes = (labels, groups, logits.to(dtype)), []
    runs: dict[str, Callable[[], list[float]]] = {"ours": partial(ours, *columns)}
    runs["torch"] = partial(with_torch, *columns)
    sort: Callable[[], object] = columns[2].sort
    if device == "cpu" and dtype.itemsize > 2:
        arrays = [column.numpy() for column in columns]
        runs["numpy"], sort = partial(with_numpy, *arrays), partial(np.sort, arrays[2])
        if find_spec("polars"):
            runs["polars"] = partial(with_polars, *arrays)
        else:
            notes.append("polars is not installed, so its rival is left out")
    expected = ours(*columns)
    for name, run in runs.items():
        check_agreement(name, np.allclose(run(), expected, rtol=0, atol=1e-10))
    case = {"rows": rows, "dtype": str(dtype).removeprefix("torch."), "device": device}
    rounds = 3 if rows >= 10**7 and device == "cpu" else 9
    timing = race("areas", case, runs, {"sort alone": sort}, rounds=rounds)
    timing.peak_bytes.pop("polars", None)  # It has an allocator of its own.
    return replace(timing, notes=tuple(notes))


def ours(labels: Tensor, groups: Tensor, logits: Tensor) -> list[float]:
    areas = coverage_areas(labels, groups, logits=logits)
    return [areas.accuracy_area, areas.precision_gap_area, *areas.group_accuracy_area.tolist()]


def with_numpy(labels: NDArray[Any], groups: NDArray[Any], logits: NDArray[Any]) -> list[float]:
    positive = logits > 0
    tags = groups * np.uint8(4) + positive * np.uint8(2) + (positive == labels)
    sort_key = -np.abs(logits)
    order = sort_key.argsort()
    sort_key, tags = sort_key[order], tags[order]
    ends = np.flatnonzero(np.append(sort_key[1:] != sort_key[:-1], True))

    def count(chosen: NDArray[np.bool_]) -> NDArray[np.int32]:
        return chosen.cumsum(dtype=np.int32)[ends]

    def area(right: NDArray[Any], seen: NDArray[Any]) -> float:
        return float((np.diff(seen, prepend=0) * (right / np.maximum(seen, 1))).sum() / seen[-1])

    seen, right = ends + 1, count(tags & 1 == 1)
    seen_1, right_1 = count(tags >= 4), count(tags & 5 == 5)
    with np.errstate(invalid="ignore"):
        gap = abs(count(tags == 3) / count(tags & 6 == 2) - count(tags == 7) / count(tags >= 6))
    weights = np.diff(seen, prepend=0)
    gap_area = np.nansum(weights * gap) / weights[~np.isnan(gap)].sum()
    return [
        area(right, seen),
        gap_area,
        area(right - right_1, seen - seen_1),
        area(right_1, seen_1),
    ]


def with_polars(labels: NDArray[Any], groups: NDArray[Any], logits: NDArray[Any]) -> list[float]:
    import polars as pl

    tag, kappa, positive = pl.col("tag"), pl.col("kappa"), pl.col("logit") > 0
    counted = {
        "seen": tag < 8,
        "right": tag & 1 == 1,
        "seen_1": tag >= 4,
        "right_1": tag & 5 == 5,
        "true_0": tag == 3,
        "positives_0": tag & 6 == 2,
        "true_1": tag == 7,
        "positives_1": tag >= 6,
    }
    seen, right, seen_1, right_1, true_0, positives_0, true_1, positives_1 = map(pl.col, counted)

    def entering(seen: pl.Expr) -> pl.Expr:
        return seen - seen.shift(1, fill_value=0)

    def area(right: pl.Expr, seen: pl.Expr) -> pl.Expr:
        return (entering(seen) * (right / seen.clip(1))).sum() / seen.last()

    gap = (true_0 / positives_0 - true_1 / positives_1).abs().fill_nan(None)
    flags = positive.cast(pl.UInt8) * 2 + (positive == (pl.col("label") == 1)).cast(pl.UInt8)
    result = (
        pl.LazyFrame({"label": labels, "group": groups, "logit": logits})
        .select(kappa=pl.col("logit").abs(), tag=pl.col("group") * 4 + flags)
        .sort("kappa", descending=True)
        .with_columns(**{name: chosen.cum_sum() for name, chosen in counted.items()})
        .filter(kappa.ne_missing(kappa.shift(-1)))
        .select(
            overall=area(right, seen),
            gap=(entering(seen) * gap).sum() / entering(seen).filter(gap.is_not_null()).sum(),
            group_0=area(right - right_1, seen - seen_1),
            group_1=area(right_1, seen_1),
        )
    )
    return list(result.collect().row(0))


def with_torch(labels: Tensor, groups: Tensor, logits: Tensor) -> list[float]:
    positive = logits > 0
    tags = groups * 4 + positive.byte() * 2 + (positive == labels)
    # On the CPU torch sorts integers by radix, and the bits of a magnitude sort as it does.
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[logits.element_size()]
    sort_key, order = (~logits.abs().view(bits)).sort(stable=True)
    tags = tags[order]
    weights = sort_key.unique_consecutive(return_counts=True)[1]
    seen = weights.cumsum(0)
    ends = seen - 1

    def count(chosen: Tensor) -> Tensor:
        return chosen.cumsum(0, dtype=torch.int32)[ends].double()

    def area(right: Tensor, seen: Tensor) -> Tensor:
        return (seen.diff(prepend=seen.new_zeros(1)) * (right / seen)).nansum() / seen[-1]

    right, seen_1, right_1 = count(tags & 1 == 1), count(tags >= 4), count(tags & 5 == 5)
    gap = (count(tags == 3) / count(tags & 6 == 2) - count(tags == 7) / count(tags >= 6)).abs()
    gap_area = (weights * gap).nansum() / (weights * ~gap.isnan()).sum()
    areas = [
        area(right, seen),
        gap_area,
        area(right - right_1, seen - seen_1),
        area(right_1, seen_1),
    ]
    return torch.stack(areas).tolist()
