"""The user's own table, with numbers, categories, text or images as inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.wording import listed
from fairsel_fast.data import images, people
from fairsel_fast.data.feature_columns import USUAL, FeatureKinds, NamedColumns, read_features
from fairsel_fast.data.features import ColumnArrays, Encoding, cell_notes
from fairsel_fast.data.sampling import (
    TEST,
    TRAIN,
    cell_keys,
    divide,
    hold_out,
    places_of_clusters,
    places_within,
    read_split_column,
)
from fairsel_fast.data.sources import InputSource, WithFeatures
from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.data.text import text_preprocessing, text_source
from fairsel_fast.data.text_encoder import BERT, TextEncoder
from fairsel_fast.decisions.fitted_rows import FittedRows, row_keys
from fairsel_fast.inputs.identities import rows_of_each
from fairsel_fast.tables.bands import parse_bins
from fairsel_fast.tables.names import (
    FRACTION,
    UNKNOWN,
    check_spellings,
    missing_names,
    parse_name,
    read_names,
    spelling_key,
)
from fairsel_fast.tables.predictions.grouping import (
    identity_columns,
    read_identity_columns,
    read_intersection,
)
from fairsel_fast.tables.predictions.ids import Ids, missing_ids, read_cluster_column
from fairsel_fast.tables.selection import DROP_MISSING, complete_rows, keep_where, parse_where
from fairsel_fast.tables.table import Table

MAX_LABEL_VALUES = 1000
UNTESTED_SHARE = 0.01  # More of the rows than this in cells with no test row is worth a note.
LEAST_CLUSTERS = 10  # With fewer, a tenth of them cannot be held out.


def load(
    path: Path | None = None,
    validation: bool = True,
    earlier: Mapping[str, Any] | None = None,
    *,
    label: str | None = None,
    group: str | Sequence[str] | None = None,
    identities: Sequence[str] = (),
    identity_cut: float | None = None,
    cluster: str | None = None,
    id: str | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    texts: Sequence[str] = (),
    image: str | None = None,
    split: str | None = None,
    positive: str | None = None,
    unknown_groups: Sequence[str] = (),
    encoder: str | None = None,
    fine_tune: bool = False,
    image_size: int = images.SIZE,
    augment: bool = False,
    bins: Sequence[str] = (),
    where: Sequence[str] = (),
    drop_missing: bool = False,
) -> Splits:
    """Read a table in any format of docs/files.md. docs/datasets.md explains the options.

    `earlier` is the preprocessing of a saved run, whose inputs and splits are then made again.
    """
    if path is None or label is None or (group is None) == (not identities):
        raise ValueError(
            "to train on a table, name its file, --label COL, and either --group COL or "
            "--identity COLS"
        )
    if identities and (bins or unknown_groups):
        raise ValueError("--bins and --unknown-group are for --group, not for --identity")
    if identity_cut is not None and not identities:
        raise ValueError("--identity-cut needs --identity COLS")
    if image is None and (augment or image_size != images.SIZE):
        raise ValueError(
            "--augment and --image-size are for images; name their column with --image"
        )

    conditions = parse_where(where)
    id_names = [name for name in (id, cluster) if name is not None]
    others = [*id_names, *(name for name in (split, image) if name is not None), *conditions]
    lists = [
        [group] if isinstance(group, str) else group or (),
        features,
        ignore,
        categories,
        texts,
    ]
    hints = [part for names in lists for name in names for part in (name, *name.split(","))]
    table = Table(path, [], optional=[label, *others, *hints])
    grouping = table.header.matching(lists[0])
    overlapping = identity_columns(identities, table.header)
    roles = [label, *grouping, *(name for names in overlapping for name in names), *others]
    table.want(roles)
    asked = NamedColumns(features, ignore, categories, texts).spelled_out(table)
    # Every column is searched for a person's id, but a name that repeats cannot be read.
    unique_names = [name for name in table.names if len(table.header.places(name)) == 1]
    table.want(unique_names)
    named = asked.inputs
    for flag, name in (("--cluster", cluster), ("--id", id), ("--image", image)):
        if name is not None and table.spelling(name) in named:
            raise ValueError(f"column {name!r} is the {flag}, so it cannot be a feature too")

    edges, notes = parse_bins(bins, grouping), list[str]()
    keep_where(table, conditions)
    table.missing_advice = DROP_MISSING
    if drop_missing:
        missing = {x: missing_names(table, x, unknown_groups, x in edges) for x in grouping}
        missing |= {} if cluster is None else {cluster: missing_ids(Ids(table, cluster))}
        kept, notes = complete_rows(path, {label: missing_names(table, label), **missing})
        table.take(np.flatnonzero(kept))
    class_names, labels, positive_class = _read_labels(table, label, positive)
    if identities:
        group_names, groups = _read_identities(table, overlapping, identity_cut)
    else:
        group_names, groups = _read_groups(table, grouping, unknown_groups, edges)
    clusters: NDArray[Any] | None = (
        None if cluster is None else read_cluster_column(Ids(table, cluster))
    )
    table.missing_advice = ""

    if earlier is not None:
        earlier_texts = earlier.get("text", {}).get("columns", [])
        asked = asked._replace(categories=list(earlier["categories"]), texts=earlier_texts)
    if image is not None and not features:  # Beside an image, a column is an input only if named.
        asked = asked._replace(features=[name for name in asked.features if name != USUAL])
    chosen = read_features(
        table, roles, asked, kept=earlier["numbers"] if earlier else (), with_age=True
    )
    columns, prose, kinds = chosen

    explained = named | {table.spelling(name) for name in roles if name != id or name == cluster}
    unexplained = [name for name in unique_names if name not in explained]
    numbers = {name: columns[name] for name in kinds["number"]}
    suspects = partial(people.person_columns, table, unexplained, numbers, groups)
    persons, warnings = suspects(clusters), list[str]()
    if earlier is not None:
        warnings += map(people.leak_warning, persons[:1])
    elif cluster is None and (
        implied := _implied_cluster(table, persons, kinds, asked.ignore, split, image)
    ):
        cluster, clusters = implied, people.clusters_of(table, implied)
        id_names.append(cluster)
        notes.append(
            f"Rows that share a {cluster!r} belong together, so it is taken as the --cluster."
        )
        persons = suspects(clusters)
    if persons and earlier is None:
        raise people.refusal(persons, cluster)

    parts = _assign_splits(table, split, labels, groups, clusters, validation)
    training = {name: values[parts == TRAIN] for name, values in columns.items()}
    encoding = Encoding.fit(training, hashed=earlier is None or earlier.get("hashed", False))
    if image is None:
        source, preprocessing = _inputs(table, encoding, columns, prose, encoder, fine_tune)
        warnings += _unread_images(table, kinds)
    else:
        facts = images.describe_images(
            encoder or images.RESNET, image_size, augment, column=table.spelling(image)
        )
        source, preprocessing = _image_inputs(table, encoding, columns, prose, facts)
    paths = [] if image is None else [table.texts(image)]
    keys = row_keys([*columns.values(), *prose.values(), *paths])
    preprocessing["fitted_rows"] = FittedRows.of(keys, parts != TEST).to_dict()
    rows = Split.from_source(
        source,
        labels,
        groups,
        clusters=None if clusters is None else torch.from_numpy(clusters).long(),
        id_columns={table.spelling(x): np.array(table.texts(x), object) for x in id_names},
    )
    table.close()

    notes += [
        f"Classes: {listed(class_names)}; the positive one is {class_names[positive_class]!r}.",
        f"{'Identities' if identities else 'Groups'}: {listed(group_names)}.",
    ]
    notes += [] if image is None else [f"Images: {image!r}, at {image_size} pixels."]
    notes += chosen.notes()
    if clusters is not None:
        notes.append(f"Each of the {clusters.max() + 1:,} values of {cluster!r} is in one split.")
    notes += _untested(labels, groups, parts) if split is None else []
    return Splits.of(
        rows,
        parts,
        validation,
        group_names=group_names,
        class_names=class_names,
        positive_class=positive_class,
        preprocessing=preprocessing,
        notes=notes + cell_notes(columns, encoding, prose, may_quote=False),
        warnings=warnings,
    )


def _implied_cluster(
    table: Table,
    persons: Sequence[str],
    kinds: FeatureKinds,
    ignore: Sequence[str],
    split: str | None,
    image: str | None,
) -> str | None:
    """The column whose rows should stay together, where the flags leave no doubt about it."""
    if not persons:  # One image may have a row for each finding, or for each reader.
        distinct = len(set(table.texts(image))) if image and split is None else 0
        return image if LEAST_CLUSTERS <= distinct < len(table) else None
    # Leaving the id out does not stop the other columns from giving a person away.
    if persons[0] in ignore:
        return persons[0]
    if split is None or persons[0] in (*kinds["number"], *kinds["category"], *kinds["text"]):
        return None
    pairs = np.stack([people.clusters_of(table, persons[0]), read_split_column(table, split)], 1)
    return persons[0] if len(np.unique(pairs, axis=0)) == pairs[:, 0].max() + 1 else None


def _inputs(
    table: Table,
    encoding: Encoding,
    columns: ColumnArrays,
    prose: Mapping[str, Sequence[str]],
    encoder: str | None,
    fine_tune: bool,
) -> tuple[InputSource | Tensor, dict[str, Any]]:
    """The inputs of a table without images, and the preprocessing that makes them."""
    dense = encoding.apply(columns) if columns else None
    if prose:
        pretrained = TextEncoder(encoder or BERT)
        preprocessing = text_preprocessing(list(prose), pretrained, fine_tune, encoding)
        return text_source(prose, pretrained, fine_tune, dense), preprocessing
    if fine_tune or encoder not in (None, BERT):
        raise ValueError(
            f"{'--fine-tune' if fine_tune else '--encoder'} needs text or images, and no input of "
            f"{table.path} is either; name a column of text with --text, or of paths with --image"
        )
    if dense is None:
        raise ValueError(
            f"{table.path} has no column to use as a feature; name one with --feature, or a "
            "column of paths with --image"
        )
    return dense, encoding.describe()


def _image_inputs(
    table: Table,
    encoding: Encoding,
    columns: ColumnArrays,
    prose: Mapping[str, Sequence[str]],
    description: dict[str, Any],
) -> tuple[InputSource, dict[str, Any]]:
    if prose:
        raise ValueError(
            "a run has one encoder, so it cannot read both images and text; leave out "
            + listed(list(prose))
        )
    files = images.ImageSource.of_column(table, description)
    source = WithFeatures(files, encoding.apply(columns)) if columns else files
    return source, encoding.describe() | {"image": description}


def _unread_images(table: Table, kinds: FeatureKinds) -> list[str]:
    return [
        f"column {name!r} holds the paths of images, and no pixel was read; add --image to do so"
        for name in kinds["identifier"]
        if table.written(name, 0).lower().endswith(images.SUFFIXES)
    ]


def _read_labels(
    table: Table, column: str, positive: str | None
) -> tuple[list[Any], NDArray[np.int32], int]:
    """The classes, each row's index into them, and the index of the positive one."""
    names, codes = read_names(table, column, "a class")
    labels = codes.astype(np.int32)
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


def _read_identities(
    table: Table, columns: list[list[str]], cut: float | None
) -> tuple[list[Any], NDArray[np.int8]]:
    """The names, and [rows, identities] of 1, 0, or UNKNOWN where a row was not rated."""
    if len(columns) < 2:
        raise ValueError("a gap needs two identities or more; for one column, use --group")
    places = [[(table, name) for name in names] for names in columns]
    members = read_identity_columns(places, cut, None)
    flags = torch.zeros(len(table), len(members.names), dtype=torch.int8)
    for index, rows in enumerate(rows_of_each(members.bits, len(members.names))):
        flags[rows, index] = 1
        if (rated := members.rated[index]) is not None:
            flags[~rated, index] = UNKNOWN
    return list(members.names), flags.numpy()


def _assign_splits(
    table: Table,
    column: str | None,
    labels: NDArray[Any],
    groups: NDArray[Any],
    clusters: NDArray[Any] | None,
    validation: bool,
) -> NDArray[np.int64]:
    if clusters is None:
        places = places_within(labels, groups)
    elif column is None and clusters.max() + 1 < LEAST_CLUSTERS:
        raise ValueError(
            f"{clusters.max() + 1} clusters are too few to split at random, which takes "
            f"{LEAST_CLUSTERS}; say which are for training and which for the test with --split COL"
        )
    else:
        places = places_of_clusters(labels, groups, clusters)
    if column is None:
        return divide(places, validation)
    parts = read_split_column(table, column)
    if TRAIN not in parts:
        raise ValueError(f"column {column!r} marks no row as train")
    if clusters is not None:
        first_rows = np.unique(clusters, return_index=True)[1][clusters]
        if (strays := parts != parts[first_rows]).any():
            first = int(first_rows[strays.argmax()])
            expected = (
                f"{table.written(column, first)!r}, as in {table.locate(first)} of the same "
                "cluster. One person's rows in two splits would flatter the model; without "
                "--split, each cluster is kept together"
            )
            raise table.cell_error(column, int(strays.argmax()), expected)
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
