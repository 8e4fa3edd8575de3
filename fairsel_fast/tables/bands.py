"""Groups made by cutting a column of numbers, such as ages, into bands."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.wording import exact
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.names import UNKNOWN, expected_group, parse_name
from fairsel_fast.tables.table import Table


def parse_bins(bins: Sequence[str], groups: Sequence[str]) -> dict[str, list[float]]:
    """Parses texts such as `age=25,60` into the edges of each of `groups` that has any."""
    spelled, edges_of = {name_key(group): group for group in groups}, dict[str, list[float]]()
    for text in bins:
        column, _, listed = text.rpartition("=")
        try:
            edges = [float(edge) for edge in listed.split(",")]
        except ValueError:
            edges = [math.nan]
        if not column or any(map(math.isnan, edges)) or any(a >= b for a, b in pairwise(edges)):
            raise ValueError(
                f"--bins takes COL=A,B,C with rising edges, as age=25,60, not {text!r}"
            )
        if (group := spelled.get(name_key(column))) is None:
            raise ValueError(f"--bins cuts a column of groups; add --group {column}")
        if edges_of.setdefault(group, edges) != edges:
            raise ValueError(f"--bins names {column!r} twice; give it one list of edges")
    return edges_of


def read_bands(
    table: Table, column: str, edges: Sequence[float], unknown: Collection[str]
) -> tuple[list[str], NDArray[np.int32]]:
    """Returns the non-empty bands in order, and each row's index. A band has its lower edge."""
    marks = set(map(parse_name, unknown))
    stored = table.as_stored(column, "FLOAT", ["FLOAT"])  # So that a float32 0.7 reaches 0.7.
    table.check_thousands_points([column])
    marked = [str(mark) for mark in marks - {None}]
    values = table.numbers(column, allow_missing=True, also_missing=marked)
    if None not in marks and (absent := np.isnan(values)).any():
        texts, codes = table.categories(column)
        if (empty := absent & ~np.array([parse_name(x) in marks for x in texts])[codes]).any():
            raise table.cell_error(column, int(empty.argmax()), expected_group(table))
    known = ~np.isnan(values)
    values = values if stored is None else stored
    places = np.searchsorted(np.array(edges, values.dtype), values, "right")
    used = np.flatnonzero(np.bincount(places[known], minlength=1))
    title, ends = table.spelling(column).strip(), list(map(exact, edges))
    inner = (f"{low} <= {title} < {high}" for low, high in pairwise(ends))
    names = [f"{title} < {ends[0]}", *inner, f"{title} >= {ends[-1]}"]
    ids = np.where(known, np.searchsorted(used, places), UNKNOWN)
    return [names[place] for place in used], ids.astype(np.int32)
