"""CelebA (Liu et al., 2015): predict blond hair, with the attribute Male as the group."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fairsel_fast.data.extras import find_download
from fairsel_fast.data.images import RESNET, SIZE, ImageSource, describe_images
from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.tables.files import open_text
from fairsel_fast.tables.header import ColumnNames
from fairsel_fast.tables.table import Table

SOURCE = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"
LAYOUTS = (
    "list_attr_celeba.txt",
    "list_attr_celeba.csv",
    "celeba/list_attr_celeba.txt",
    "celebA_v1.0/list_attr_celeba.csv",
    "Anno/list_attr_celeba.txt",
    "CelebA/Anno/list_attr_celeba.txt",
)
ATTRIBUTES = ("Blond_Hair", "Male")
SIGNS, PARTITIONS = (-1, 1), (0, 1, 2)
IMAGES = "img_align_celeba"

# Each image's file name, with its values.
Rows = list[tuple[str, list[int]]]


def load(
    path: Path | None = None,
    validation: bool = True,
    *,
    encoder: str = RESNET,
    image_size: int = SIZE,
    augment: bool = False,
) -> Splits:
    table = find_download("celeba", path, LAYOUTS, SOURCE)
    partitions = _beside(table, f"list_eval_partition{table.suffix}", "Eval")
    if not partitions.is_file():
        raise ValueError(
            f"{partitions} does not exist; it belongs beside {table.name}, or in Eval/"
        )
    if table.suffix == ".txt":
        attributes = _by_name(table, _read_attribute_list(table))
        part_of = _by_name(partitions, _read_partition_list(partitions))
    else:
        attributes = _by_name(table, _read_csv(table, ATTRIBUTES, SIGNS))
        part_of = _by_name(partitions, _read_csv(partitions, ["partition"], PARTITIONS))
    if strays := sorted(attributes.keys() ^ part_of.keys()):
        lacking = partitions if strays[0] in attributes else table
        raise ValueError(f"{lacking} has no row for {strays[0]!r}")

    folder = _beside(table, IMAGES, "Img")
    if not folder.is_dir():
        raise ValueError(f"the folder {folder} does not exist; unpack {IMAGES}.zip there")
    folder = folder / IMAGES if (folder / IMAGES).is_dir() else folder
    images = describe_images(encoder, image_size, augment, crop=True)
    source = ImageSource(folder, list(attributes), images)
    blond, male = (np.array(list(attributes.values())) == 1).T
    return Splits.of(
        Split.from_source(source, blond, male),
        np.array([part_of[name][0] for name in attributes]),
        validation,
        group_names=["Female", "Male"],
        preprocessing={"image": images},
    )


def _beside(table: Path, name: str, official_folder: str) -> Path:
    """The official download keeps each part in a folder of its own, beside `Anno/`."""
    is_official = table.absolute().parent.name == "Anno" and not table.with_name(name).exists()
    return (
        table.absolute().parents[1] / official_folder / name
        if is_official
        else table.with_name(name)
    )


def _by_name(path: Path, rows: Rows) -> dict[str, list[int]]:
    if not rows:
        raise ValueError(f"{path} has no rows")
    name, count = Counter(name for name, _ in rows).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{path} has {count} rows for {name!r}")
    return dict(rows)


def _read_csv(path: Path, columns: Sequence[str], allowed: Sequence[int]) -> Rows:
    table = Table(path, ["image_id", *columns])
    values = np.column_stack([table.codes(column, allowed) for column in columns])
    return list(zip(table.texts("image_id"), values.tolist(), strict=True))


def _read_attribute_list(path: Path) -> Rows:
    """A row count, the attributes' names with none for the file's, and then the rows."""
    lines = _lines(path)
    (_, count), (_, names) = next(lines, (1, [])), next(lines, (2, []))
    if len(count) != 1 or not count[0].isdecimal():
        raise ValueError(f"{path} should start with the number of images, on a line of its own")
    header = ColumnNames(names)
    for name in ATTRIBUTES:
        if name not in header:
            raise header.absent(path, name)
    wanted = [1 + header.places(name)[0] for name in ATTRIBUTES]
    rows = [_parse(path, *line, 1 + len(names), wanted, SIGNS) for line in lines]
    if len(rows) != int(count[0]):
        raise ValueError(f"{path} announces {count[0]} images, but lists {len(rows)}")
    return rows


def _read_partition_list(path: Path) -> Rows:
    return [_parse(path, *line, 2, [1], PARTITIONS) for line in _lines(path)]


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    with open_text(path) as file:
        try:
            yield from ((n, line.split()) for n, line in enumerate(file, 1) if line.strip())
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text; download it again") from error


def _parse(
    path: Path, line: int, cells: list[str], width: int, wanted: list[int], allowed: Sequence[int]
) -> tuple[str, list[int]]:
    if len(cells) != width:
        raise ValueError(f"{path}, line {line}: expected {width} fields, found {len(cells)}")
    choices = list(map(str, allowed))
    for index in wanted:
        if cells[index] not in choices:
            raise ValueError(
                f"{path}, line {line}: field {index + 1} is {cells[index]!r}; "
                f"expected {' or '.join(choices)}"
            )
    return cells[0], [int(cells[index]) for index in wanted]
