"""Columns of text as their distinct values and a code for each row, with no object for each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.ops.core import is_forked_child

Factors = tuple[NDArray[Any], NDArray[np.integer[Any]]]

_SAMPLE_ROWS = 2048


def factorize(column: Any) -> Factors | None:
    """None for a column that its own library cannot code more quickly than Python would."""
    library, dtype = type(column).__module__.split(".")[0], getattr(column, "dtype", None)
    if library == "pandas" and str(dtype) in ("str", "string", "category"):
        codes, distinct = column.factorize(use_na_sentinel=False)
        return np.asarray(distinct, dtype=object), codes
    is_text = str(dtype).startswith(("String", "Categorical", "Enum"))
    if library == "polars" and is_text and not is_forked_child():  # Its threads would hang there.
        import polars

        names = column.unique().drop_nulls().cast(polars.String)
        codes = column.cast(polars.Enum(names)).to_physical().cast(polars.Int32)
        missing = [None] if column.has_nulls() else []
        return np.array([*names, *missing], dtype=object), codes.fill_null(len(names)).to_numpy()
    if type(column) is np.ndarray and column.dtype.kind == "U" and column.ndim == 1:
        return _from_sample(column)
    return None


def _from_sample(column: NDArray[np.str_]) -> Factors | None:
    """Looks each row up among the values of a sample, which nearly all rows have."""
    common = np.unique(column[:: max(len(column) // _SAMPLE_ROWS, 1)])
    if not 0 < len(common) <= _SAMPLE_ROWS // 8:
        return None
    codes = common[:-1].searchsorted(column)
    missed = np.flatnonzero(common[codes] != column)
    rare, rare_codes = np.unique(column[missed], return_inverse=True)
    codes[missed] = len(common) + rare_codes
    return np.concatenate([common, rare]), codes
