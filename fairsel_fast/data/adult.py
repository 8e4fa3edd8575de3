"""UCI Adult: predict an income above $50K, with sex as the group. See bundled/CREDIT.md."""

import csv
import math
import zlib
from pathlib import Path

import numpy as np
import torch

from fairsel_fast.data.features import ColumnArrays, Encoding
from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.tables.files import open_text

BUNDLED = Path(__file__).parent / "bundled"
FIELDS = (
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education-num",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital-gain",
    "capital-loss",
    "hours-per-week",
    "native-country",
    "income",
)
NUMBERS = {"age", "education-num", "capital-gain", "capital-loss", "hours-per-week"}
# fnlwgt is the census's sampling weight, which says nothing about the person.
INPUTS = [name for name in FIELDS if name not in ("fnlwgt", "income")]
SEXES = ["Female", "Male"]
CHOICES = {"sex": SEXES, "income": ["<=50K", ">50K"]}
VALIDATION_ROWS = 5000
HIGH_INCOME_WOMEN = 50


def load(path: Path | None = None, validation: bool = True) -> Splits:
    """Read the bundled copy, or the folder `path`, and thin the training rows as Lee et al. do."""
    parts = read_complete_rows(path, validation)
    # After the validation rows have left, or they would include almost no high-income women.
    parts["train"] = _thin(parts["train"])
    return encoded(parts, {part: columns["sex"] for part, columns in parts.items()}, SEXES)


def read_complete_rows(path: Path | None, validation: bool) -> dict[str, ColumnArrays]:
    """The complete rows of "train", "test" and, if it is wanted, "validation"."""
    folder = BUNDLED if path is None else path
    train, test = _read(_find(folder, "adult.data")), _read(_find(folder, "adult.test"))
    if not validation:
        return {"train": train, "test": test}
    if len(train["sex"]) <= VALIDATION_ROWS:
        raise ValueError(
            f"adult.data in {folder} has {len(train['sex'])} complete rows, too few to hold "
            f"out {VALIDATION_ROWS}; train without validation rows"
        )
    return {
        "train": {name: values[:-VALIDATION_ROWS] for name, values in train.items()},
        "validation": {name: values[-VALIDATION_ROWS:] for name, values in train.items()},
        "test": test,
    }


def encoded(parts: dict[str, ColumnArrays], groups: ColumnArrays, group_names: list[str]) -> Splits:
    """`groups` holds, for each part, every row's name among the sorted `group_names`."""
    encoding = Encoding.fit({name: parts["train"][name] for name in INPUTS})
    splits = {
        part: Split(
            encoding.apply(columns),
            torch.from_numpy(columns["income"] == ">50K").long(),
            torch.from_numpy(np.searchsorted(group_names, groups[part])).long(),
        )
        for part, columns in parts.items()
    }
    return Splits(
        train=splits["train"],
        validation=splits.get("validation"),
        test=splits["test"],
        group_names=group_names,
        class_names=CHOICES["income"],
        preprocessing=encoding.describe(),
    )


def _find(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / f"{name}.gz"):
        if path.is_file():
            return path
    raise ValueError(
        f"found neither {name} nor {name}.gz in {folder}; "
        "name the folder that holds adult.data and adult.test"
    )


def _read(path: Path) -> ColumnArrays:
    """The rows that have no missing value."""
    rows = []
    with open_text(path) as file:
        reader = csv.reader(file, skipinitialspace=True)
        try:
            for cells in reader:
                # adult.test opens with a comment, which this format marks with a bar.
                if any(cells) and not cells[0].startswith("|") and "?" not in cells:
                    rows.append(_parse(cells))
        except (ValueError, csv.Error, zlib.error, EOFError) as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}") from error
    if not rows:
        raise ValueError(f"{path} has no complete rows")
    return dict(zip(FIELDS, map(np.array, zip(*rows, strict=True)), strict=True))


def _parse(cells: list[str]) -> list[str | float]:
    if len(cells) != len(FIELDS):
        raise ValueError(f"expected {len(FIELDS)} comma-separated fields, found {len(cells)}")
    row: list[str | float] = []
    for name, cell in zip(FIELDS, cells, strict=True):
        if name in NUMBERS:
            number = float(cell)
            if not math.isfinite(number):
                raise ValueError(f"{name} is {cell!r}; expected a finite number")
            row.append(number)
        else:
            word = cell.rstrip(". ")  # adult.test ends each row with a full stop
            if name in CHOICES and word not in CHOICES[name]:
                raise ValueError(f"{name} is {cell!r}; expected {' or '.join(CHOICES[name])}")
            row.append(word)
    return row


def _thin(columns: ColumnArrays) -> ColumnArrays:
    """Plant the bias that the experiment studies: keep only the first few high-income women."""
    scarce = (columns["sex"] == "Female") & (columns["income"] == ">50K")
    keep = ~scarce | (scarce.cumsum() <= HIGH_INCOME_WOMEN)
    return {name: values[keep] for name, values in columns.items()}
