"""Finding a column that identifies people, whose rows a random split would leak into the test."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.wording import listed
from fairsel_fast.data.feature_columns import FEW_VALUES
from fairsel_fast.tables.cells import MISSING
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.tables.predictions.ids import Ids, missing_ids
from fairsel_fast.tables.table import Table

# A few repeated rows, such as retweets, cannot move the figures.
LEAST_REPEATED_SHARE = 0.05
# Chance must put at least this many of the values in two groups, or sharing one proves nothing.
LEAST_MIXED_BY_CHANCE = 8
# A person's group is sometimes misrecorded, so this share of chance's mixed values may remain.
MOST_MIXED = 0.1
# An age has no more values than this, and it shares its group if the groups are bands of age.
MOST_BANDED_VALUES = 120
FEW_PEOPLE = 9  # Under a name that suggests an id, more repeated values than this are suspect.
_PERSON = "patient|participant|person|subj(ect)?|user|customer|client|member|student|speaker"
_ID = "id|no|nbr|num(ber)?|key"
# A column with the first kind of name is a person's id whatever its groups, as with X-ray views.
_SURE_NAME = re.compile(rf"(?i)\s*(patient|participant|mrn|({_PERSON})[-_ .]*({_ID}))\s*")
_LIKELY_NAME = re.compile(rf"(?i:(\b|_)({_ID}|mrn|pid|uid)(\b|_)|{_PERSON})|I[dD]$")


def person_columns(
    table: Table,
    names: Sequence[str],
    numbers: Mapping[str, NDArray[Any]],
    groups: NDArray[Any],
    clusters: NDArray[Any] | None,
) -> list[str]:
    """Those of `names` with many repeated values whose rows share their group, likeliest id first.

    `numbers` has the columns that were read as numbers already. With `clusters`, a value counts as
    repeated only where several clusters have it.
    """
    if groups.ndim == 2:
        groups = np.unique(groups, axis=0, return_inverse=True)[1].ravel()
    ranks = {}
    for name, codes, kind in _codes(table, names, numbers):
        rows = np.flatnonzero((codes >= 0) & (groups != UNKNOWN))
        if clusters is not None:
            pairs = clusters[rows].astype(np.int64) * (codes.max() + 1) + codes[rows]
            rows = rows[np.unique(pairs, return_index=True)[1]]
        sizes, is_named = np.bincount(codes[rows]), bool(_LIKELY_NAME.search(name))
        repeated = sizes[sizes > 1]
        if len(repeated) <= (FEW_PEOPLE if is_named else FEW_VALUES):
            continue
        if repeated.sum() < LEAST_REPEATED_SHARE * len(rows):
            continue
        may_be_bands = (
            not is_named
            and kind != "text"
            and (kind == "fractions" or len(repeated) <= MOST_BANDED_VALUES)
        )
        if _SURE_NAME.fullmatch(name) or _shares_groups(codes[rows], groups[rows], may_be_bands):
            ranks[name] = (
                not _SURE_NAME.fullmatch(name),
                not is_named,
                kind == "fractions",
                -len(sizes),
            )
    return sorted(ranks, key=ranks.__getitem__)


def clusters_of(table: Table, column: str) -> NDArray[np.int64]:
    """A row with no id is a cluster of its own."""
    ids = Ids(table, column)
    codes = np.where(missing_ids(ids), -1 - np.arange(len(table)), ids.codes())
    return np.asarray(np.unique(codes, return_inverse=True)[1], np.int64)


def refusal(columns: Sequence[str], cluster: str | None) -> ValueError:
    name = shlex.quote(columns[0])
    in_place = "" if cluster is None else f" in place of {shlex.quote(cluster)}"
    others = f" These columns are like it: {listed(columns[1:], 5)}." if columns[1:] else ""
    return ValueError(
        f"column {columns[0]!r} looks like a person's id: many of its values repeat, and its name "
        "or its rows' groups say so. A model that is tested on the people it was trained on seems "
        f"better than it is.{others}\n"
        f"If it identifies people, add --cluster {name}{in_place}, which keeps each person's rows "
        f"in one split. If it is an ordinary input, such as a postcode, name it with --category "
        f"{name}, --text or --feature."
    )


def leak_warning(column: str) -> str:
    return (
        f"column {column!r} looks like a person's id, and this folder's runs were begun with one "
        "person's rows in several splits, so their figures may be far too good. Train again in a "
        f"new folder, with --cluster {shlex.quote(column)}."
    )


def _codes(
    table: Table, names: Sequence[str], numbers: Mapping[str, NDArray[Any]]
) -> Iterator[tuple[str, NDArray[Any], str]]:
    """Each cell's rank among its column's values, or -1 if it is missing; and the kind of value."""

    def ranked(name: str, values: NDArray[Any]) -> tuple[str, NDArray[Any], str]:
        ranks = np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])
        return name, ranks, "fractions" if (np.floor(values) < values).any() else "whole"

    yield from (ranked(name, numbers[name]) for name in names if name in numbers)
    others = [name for name in names if name not in numbers]
    for name, (texts, codes) in zip(others, table.categories_of(others), strict=True):
        missing = np.array([text.lower() in MISSING for text in texts])
        try:
            yield ranked(
                name,
                np.array([*map(float, np.where(missing, "nan", np.array(texts, object)))])[codes],
            )
        except ValueError:
            yield name, np.where(missing[codes], -1, codes), "text"


def _shares_groups(codes: NDArray[Any], groups: NDArray[Any], may_be_bands: bool) -> bool:
    sizes = np.bincount(codes)
    group_of = np.zeros(len(sizes), groups.dtype)
    group_of[codes] = groups
    mixed = len(np.unique(codes[group_of[codes] != groups]))
    shares = np.unique(groups, return_counts=True)[1] / len(groups)
    counts, copies = np.unique(sizes[sizes > 1], return_counts=True)
    mixed_by_chance = (1 - (shares ** counts[:, None]).sum(1)) @ copies
    if mixed_by_chance < LEAST_MIXED_BY_CHANCE or mixed > MOST_MIXED * mixed_by_chance:
        return False
    return not (may_be_bands and np.count_nonzero(np.diff(group_of[sizes > 0])) <= len(shares))
