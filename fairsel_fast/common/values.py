"""Reads what data frame libraries say about their values, without importing any of them."""

from typing import Any

ROUNDING = 5e-5  # How far past 0 or 1 float32 sums may carry a probability.
# A table has this column if a calibrator, remedy or model was fitted on some of its rows.
FITTED_COLUMN = "used_in_fit"


def is_missing(value: object) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return True


def declared_order(column: Any) -> list[object]:
    """Lists the categories of a pandas Categorical or a polars Enum."""
    dtype = getattr(column, "dtype", None)
    return list(column.dtype.categories) if str(dtype).startswith(("category", "Enum")) else []
