"""Reads what data frame libraries say about their values, without importing any of them."""

from typing import Any


def is_missing(value: object) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return True


def declared_order(column: Any) -> list[object]:
    """Lists the categories of a pandas Categorical or a polars Enum."""
    dtype = getattr(column, "dtype", None)
    return list(column.dtype.categories) if str(dtype).startswith(("category", "Enum")) else []
