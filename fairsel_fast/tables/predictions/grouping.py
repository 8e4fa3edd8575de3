"""The groups of a file's rows: a column, an intersection of columns, or overlapping identities."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.wording import first_few
from fairsel_fast.inputs.groups import JOINER, checked_names
from fairsel_fast.inputs.identities import MAX_IDENTITIES, Flags, Members, pack_members
from fairsel_fast.metrics import NamedGroups, intersect
from fairsel_fast.tables.bands import read_bands
from fairsel_fast.tables.header import ColumnNames
from fairsel_fast.tables.names import (
    MISSING_AMONG_NUMBERS,
    UNKNOWN,
    check_spellings,
    parse_name,
    read_group_column,
    spelling_key,
)
from fairsel_fast.tables.predictions.fractions import Outcomes, cut_columns
from fairsel_fast.tables.table import Codes, Table

BOTH = "&"
# The names of the classes, and each row's index into them.
CodedLabels = tuple[list[str], NDArray[np.intp]]


def read_intersection(
    columns: Sequence[tuple[Table, str]],
    unknown: Collection[str],
    by: CodedLabels | None,
    bins: Mapping[str, Sequence[float]],
    one_spelling: bool = False,
) -> tuple[NamedGroups, list[str]]:
    """Intersects the columns and `by`, with warnings. A row unknown in any is unknown.

    With `one_spelling`, names that differ only in letter case are refused.
    """
    parts, notes = [], list[str]()
    ids: Codes
    for table, column in columns:
        if column in bins:
            names, ids = read_bands(table, column, bins[column], unknown)
        else:
            names, ids = read_group_column(table, column, unknown)
        if one_spelling:
            check_spellings(table, column, names, ids)
        notes += (f"Column {column!r} of {table.path} {x}" for x in _near_misses(names, unknown))
        if len(columns) > 1 or by is not None:
            names = [_name_in_intersection(name, table.spelling(column).strip()) for name in names]
        if ids.min(initial=0) == UNKNOWN:
            ids[ids == UNKNOWN] = -1
        ids = ids.astype(np.min_scalar_type(-len(names) - 1), copy=False)
        parts.append(NamedGroups(ids, names))
    parts += [] if by is None else [NamedGroups(by[1], by[0])]
    return parts[0] if len(parts) == 1 else intersect(*parts), notes


def _name_in_intersection(name: object, title: str) -> str:
    """Beside another column's value, a bare 0 or true would not say whose it is.

    The other values have no say in this, so a group has one name in every file.
    """
    is_bare = isinstance(parse_name(str(name)), int) or spelling_key(name) in (
        "true",
        "false",
        "yes",
        "no",
    )
    return f"{title}={name}" if is_bare else str(name)


def _near_misses(names: Sequence[object], unknown: Collection[str]) -> Iterator[str]:
    """Names that differ only in letter case or punctuation were probably meant as one."""
    marks = set(map(spelling_key, unknown))
    alike: dict[str, list[object]] = {}
    for name in names:
        if isinstance(name, str):
            alike.setdefault(spelling_key(name.strip('"')), []).append(name)
    if split := [spellings for spellings in alike.values() if len(spellings) > 1]:
        listed = first_few([" and ".join(map(repr, spellings)) for spellings in split], 3)
        yield f"holds {listed}, which count as different groups."
    for key in sorted(marks & alike.keys()):
        yield f"holds {alike[key][0]!r}, which stays a group: --unknown-group is spelled otherwise."
    for name in names:
        # "None" is left out, since it is so often a real answer.
        if str(name).casefold() in MISSING_AMONG_NUMBERS - {"none", "-"} and not unknown:
            yield f"holds {name!r}, which is a group; if it means missing, add --unknown-group."
    spelled = set(map(spelling_key, names))
    for mark in unknown:
        if "," in mark and spelled & {spelling_key(part.strip()) for part in mark.split(",")}:
            yield f"holds parts of {mark!r}, which stay groups: repeat --unknown-group for each."


def identity_columns(wanted: Sequence[str], header: ColumnNames) -> list[list[str]]:
    """Lists each identity's columns: one, or several for an intersection such as `a&b`."""
    return [
        [name] if name in header else [part.strip() for part in name.split(BOTH)]
        for name in dict.fromkeys(header.matching(wanted))
    ]


def read_identity_columns(
    wanted: Sequence[Sequence[tuple[Table, str]]],
    cut: float | None,
    by: CodedLabels | None,
) -> Members:
    """Reads one identity for each list of columns, or one for each list and class."""
    spelled = [[(table, table.spelling(name)) for table, name in parts] for parts in wanted]
    read: dict[tuple[Table, str], Outcomes] = {}
    places = list(dict.fromkeys(place for parts in spelled for place in parts))
    for table in dict.fromkeys(table for table, _ in places):
        own = [place for place in places if place[0] is table]
        read.update(zip(own, cut_columns(table, [name for _, name in own], cut), strict=True))

    classes = {"": None} if by is None else {JOINER + x: by[1] == i for i, x in enumerate(by[0])}
    cells = {
        JOINER.join(name.strip() for _, name in parts) + ending: (parts, rows)
        for parts in spelled
        for ending, rows in classes.items()
    }
    plans = list(cells.values())

    def flags_of(index: int) -> Flags:
        parts, rows = plans[index]
        member = _in_all([*(read[place].reached() for place in parts), rows])
        assert member is not None
        return member, _in_all([read[place].filled() for place in parts])

    names = checked_names(cells, MAX_IDENTITIES)
    return pack_members(names, flags_of, len(places[0][0]), torch.device("cpu"))


def _in_all(masks: Sequence[NDArray[np.bool_] | None]) -> torch.Tensor | None:
    """Intersects the masks, where None stands for every row."""
    given = [mask for mask in masks if mask is not None]
    return torch.from_numpy(reduce(np.logical_and, given)) if given else None
