"""The user's own table, with numbers, categories or text as features."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.wording import listed
from fairsel_fast.data.features import Encoding, FeatureKind, cell_notes, infer_kind, read_columns
from fairsel_fast.data.sampling import (
    TEST,
    TRAIN,
    cell_keys,
    divide,
    hold_out,
    places_within,
    read_split_column,
)
from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.data.text import TextSource
from fairsel_fast.data.text_encoder import BERT, TextEncoder
from fairsel_fast.tables.bands import parse_bins
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.names import (
    FRACTION,
    UNKNOWN,
    check_spellings,
    missing_names,
    parse_name,
    read_names,
    spelling_key,
)
from fairsel_fast.tables.predictions.grouping import read_intersection
from fairsel_fast.tables.selection import DROP_MISSING, complete_rows, keep_where, parse_where
from fairsel_fast.tables.table import Table

MAX_LABEL_VALUES = 1000
UNTESTED_SHARE = 0.01  # More of the rows than this in cells with no test row is worth a note.
# What pandas calls its row index when it has been saved, and saved again.
_UNNAMED = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")
HEADINGS: dict[FeatureKind, str] = {
    "number": "Numbers",
    "category": "Categories",
    "text": "Text",
    "identifier": "Left out, as nearly every row differs (--category or --text keeps one)",
    "date": "Left out, as dates (--category keeps one)",
    "empty": "Left out, as empty",
}


def load(
    path: Path | None = None,
    validation: bool = True,
    *,
    label: str | None = None,
    group: str | Sequence[str] | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    texts: Sequence[str] = (),
    split: str | None = None,
    positive: str | None = None,
    unknown_groups: Sequence[str] = (),
    encoder: str = BERT,
    bins: Sequence[str] = (),
    where: Sequence[str] = (),
    drop_missing: bool = False,
) -> Splits:
    """Read a table in any format of docs/files.md. docs/datasets.md explains the options."""
    if path is None or label is None or group is None:
        raise ValueError("to train on a table, name its file, --label COL and --group COL")
    conditions, parted = parse_where(where), [] if split is None else [split]
    lists = [[group] if isinstance(group, str) else group, features, ignore, categories, texts]
    hints = [part for names in lists for name in names for part in (name, *name.split(","))]
    table = Table(path, [], optional=[label, *parted, *conditions, *hints])
    grouping, features, ignore, categories, texts = map(table.header.matching, lists)
    roles = [label, *grouping, *parted, *conditions]
    table.want([*roles, *features, *ignore, *categories, *texts])
    if not features:
        table.every_cell()
    edges, notes = parse_bins(bins, grouping), list[str]()
    keep_where(table, conditions)
    table.missing_advice = DROP_MISSING
    if drop_missing:
        missing = {x: missing_names(table, x, unknown_groups, x in edges) for x in grouping}
        kept, notes = complete_rows(path, {label: missing_names(table, label), **missing})
        table.take(np.flatnonzero(kept))
    class_names, labels, positive_class = _read_labels(table, label, positive)
    group_names, groups = _read_groups(table, grouping, unknown_groups, edges)
    table.missing_advice = ""
    parts = _assign_splits(table, split, places_within(labels, groups), validation)
    kinds = feature_kinds(table, roles, features, ignore, categories, texts)

    advice = " (--category COL reads a column as categories)"
    columns = read_columns(table, kinds["number"], kinds["category"], advice)
    prose = {name: table.texts(name) for name in kinds["text"]}
    table.close()
    encoding = Encoding.fit({name: values[parts == TRAIN] for name, values in columns.items()})
    dense = encoding.apply(columns) if columns else None
    if prose:
        source = TextSource(prose, TextEncoder(encoder), dense)
        rows, preprocessing = Split.from_source(source, labels, groups), source.describe(encoding)
    elif dense is not None:
        rows = Split(dense, torch.from_numpy(labels).long(), torch.from_numpy(groups).long())
        preprocessing = encoding.describe()
    else:
        raise ValueError(f"{path} has no column to use as a feature; name one with --feature")

    notes += [
        f"Classes: {listed(class_names)}; the positive one is {class_names[positive_class]!r}."
    ]
    notes.append(f"Groups: {listed(group_names)}.")
    notes += [f"{HEADINGS[kind]}: {listed(names)}." for kind, names in kinds.items() if names]
    notes += _untested(labels, groups, parts) if split is None else []
    return Splits.of(
        rows,
        parts,
        validation,
        group_names=group_names,
        class_names=class_names,
        positive_class=positive_class,
        preprocessing=preprocessing,
        notes=notes + cell_notes(columns, encoding, prose),
    )


def _read_labels(
    table: Table, column: str, positive: str | None
) -> tuple[list[Any], NDArray[np.int32], int]:
    """The classes, each row's index into them, and the index of the positive one."""
    names, labels = read_names(table, column, "a class")
    check_spellings(table, column, names, labels)
    for index, name in enumerate(names):
        if FRACTION.fullmatch(str(name)):
            raise table.cell_error(column, int((labels == index).argmax()), "a class, not a score")
    if not 2 <= len(names) <= MAX_LABEL_VALUES:
        raise ValueError(
            f"column {column!r} must hold 2 to {MAX_LABEL_VALUES} classes, but has {listed(names)}"
        )
    index = 1
    if positive is not None:
        spellings, wanted = list(map(spelling_key, names)), spelling_key(parse_name(str(positive)))
        if wanted not in spellings:
            raise ValueError(f"column {column!r} has no class {positive!r}, only {listed(names)}")
        index = spellings.index(wanted)
    # A binary model's one logit is that of class 1.
    if len(names) == 2 and index == 0:
        return names[::-1], 1 - labels, 1
    return names, labels, index


def _read_groups(
    table: Table, columns: list[str], unknown: Sequence[str], edges: dict[str, list[float]]
) -> tuple[list[Any], NDArray[Any]]:
    """The intersection of the columns."""
    places = [(table, column) for column in dict.fromkeys(columns)]
    groups, _ = read_intersection(places, unknown, None, edges, one_spelling=True)
    ids = np.asarray(groups.ids).astype(np.int32)
    if len(groups.names) < 2:
        found = list(groups.names)
        raise ValueError(f"column {listed(columns)} must hold two groups or more, but has {found}")
    return list(groups.names), np.where(ids < 0, UNKNOWN, ids)


def _assign_splits(
    table: Table, column: str | None, places: NDArray[Any], validation: bool
) -> NDArray[np.int64]:
    if column is None:
        return divide(places, validation)
    parts = read_split_column(table, column)
    if TRAIN not in parts:
        raise ValueError(f"column {column!r} marks no row as train")
    return hold_out(parts, places, validation)


def _untested(labels: NDArray[Any], groups: NDArray[Any], parts: NDArray[Any]) -> list[str]:
    """With many small groups, it is the rarer labels that the stratified split fails to test."""
    cells = cell_keys(labels, groups)
    count = (~np.isin(cells, cells[parts == TEST])).sum()
    if count <= UNTESTED_SHARE * len(cells):
        return []
    return [
        f"{count:,} of {len(cells):,} rows share their label and group with at most one other, and "
        "none of them is tested. The test figures may flatter the model; to choose the test rows "
        "yourself, use --split COL."
    ]


def feature_kinds(table: Table, *named: Sequence[str]) -> dict[FeatureKind, list[str]]:
    """The feature columns of each kind, under the file's own spelling."""
    roles, features, ignore, categories, texts = ([*map(table.spelling, x)] for x in named)
    if roles[0] in (*roles[1:], *features, *categories, *texts):
        raise ValueError(f"column {roles[0]!r} is the label, and can have no other use")
    others = [name for name in table.names if name not in roles and not _UNNAMED.fullmatch(name)]
    chosen: dict[str, FeatureKind] = dict.fromkeys(categories, "category")
    chosen.update(dict.fromkeys(texts, "text"))
    kinds: dict[FeatureKind, list[str]] = {kind: [] for kind in HEADINGS}
    # Sorted, so that the order of the file's columns has no effect on the run.
    names = sorted({*(features or others), *chosen} - {*ignore}, key=lambda x: (name_key(x), x))
    profiles = table.profiles([name for name in names if name not in chosen])
    for name in names:
        kinds[chosen.get(name) or infer_kind(profiles[name])].append(name)
    return kinds
