"""Rows without labels, prepared as a saved run's training rows were."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.data.encoding import Encoding
from fairsel_fast.data.features import gaps, read_columns
from fairsel_fast.data.images import ImageSource
from fairsel_fast.data.sources import LazyInputs
from fairsel_fast.data.text import TextSource
from fairsel_fast.data.text_encoder import TextEncoder
from fairsel_fast.tables.table import Table

IMAGE_COLUMN = "image"


def open_table(path: Path, preprocessing: Mapping[str, Any]) -> Table:
    """The whole file, which must have every column that the run reads."""
    if "image" in preprocessing:
        return Table(path, [IMAGE_COLUMN], every_column=True)
    texts = preprocessing["text"]["columns"] if "text" in preprocessing else []
    needed = [*preprocessing["numbers"], *preprocessing["categories"], *texts]
    # A row with every input missing is predicted too, or later ones would move up a place.
    return Table(path, needed, every_column=True, keep_empty=True)


def read_inputs(
    table: Table, preprocessing: Mapping[str, Any], cache: Path
) -> tuple[Tensor | LazyInputs, list[str]]:
    """The inputs of every row, and notes on the cells that were filled in."""
    rows = torch.arange(len(table))
    if image := preprocessing.get("image"):
        names = table.texts(IMAGE_COLUMN)
        if "" in names:
            raise table.cell_error(IMAGE_COLUMN, names.index(""), "the path of an image")
        files = ImageSource(table.path.parent, names, image["size"], image["crop"])
        return LazyInputs(files, rows), []

    encoding = Encoding.described(preprocessing)
    columns = read_columns(table, encoding.numbers, encoding.categories)
    for name, seen in encoding.categories.items():
        # Cells are read in lower case, and a bundled data set's categories have capitals.
        spelling = {value.casefold(): value for value in seen}
        columns[name][:] = [spelling.get(value, value) for value in columns[name].tolist()]
    if (text := preprocessing.get("text")) is None:
        return encoding.apply(columns), gaps(columns, encoding, {})

    encoder = TextEncoder(text["encoder"])
    if encoder.fingerprint != text["fingerprint"]:
        raise ValueError(f"the encoder {encoder.name!r} is not the one that the run was trained on")
    prose = {name: table.texts(name) for name in text["columns"]}
    source = TextSource(prose, encoder, encoding.apply(columns) if columns else None, cache)
    return LazyInputs(source, rows), gaps(columns, encoding, prose)
