"""The areas for two groups, as a careful user would write them in NumPy, polars and torch.

Each takes uint8 labels and groups and float logits, sorts once, treats ties exactly and checks
nothing. Each returns the accuracy area, the gap area and the two groups' accuracy areas.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def with_numpy(labels: NDArray[Any], groups: NDArray[Any], logits: NDArray[Any]) -> list[float]:
    positive = logits > 0
    tags = groups * np.uint8(4) + positive * np.uint8(2) + (positive == labels)
    doubt = -np.abs(logits)
    order = doubt.argsort()
    doubt, tags = doubt[order], tags[order]
    ends = np.flatnonzero(np.append(doubt[1:] != doubt[:-1], True))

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
    doubt, order = (~logits.abs().view(bits)).sort(stable=True)
    tags = tags[order]
    weights = doubt.unique_consecutive(return_counts=True)[1]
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
