"""How a table's feature columns become a model's inputs."""

import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.tables.names import parse_name
from fairsel_fast.tables.table import Table

ColumnArrays = Mapping[str, NDArray[Any]]
MAX_CATEGORIES = 256
BUCKETS = 2**16


def bucket(text: str) -> str:
    """What is saved in place of a user's category or word, which may be personal."""
    return f"#{zlib.crc32(text.encode()) % BUCKETS}"


@dataclass(frozen=True)
class Encoding:
    """Standardised numbers, then flags for missing numbers, then one-hot categories.

    A missing number takes the mean, and an unseen category is all zeros. If `hashed`, each
    category is known only by its `bucket`.
    """

    numbers: dict[str, tuple[float, float]]  # column -> (mean, standard deviation)
    categories: dict[str, list[str]]
    missing: list[str] = field(default_factory=list)  # the numbers that training rows lacked
    hashed: bool = False

    @classmethod
    def fit(cls, columns: ColumnArrays, hashed: bool = False) -> "Encoding":
        """Learn from training rows: float columns are numbers, and all others categories."""
        numbers, categories, missing = {}, {}, []
        for name, values in columns.items():
            if values.dtype.kind != "f":
                seen, counts = np.unique(values, return_counts=True)
                commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
                kept = seen[np.sort(commonest)].tolist()
                categories[name] = sorted({*map(bucket, kept)}) if hashed else kept
                continue
            known = values[~np.isnan(values)]
            if len(known) == 0:
                raise ValueError(f"column {name!r} has no value in any training row")
            # Rounding gives a constant column a deviation of 1e-17, which must not be divided by.
            varies = known.min() < known.max()
            numbers[name] = (float(known.mean()), float(known.std()) if varies else 1.0)
            if len(known) < len(values):
                missing.append(name)
        return cls(numbers, categories, missing, hashed)

    @classmethod
    def unchanged(cls, width: int) -> "Encoding":
        """For inputs that need none. New rows call them x0, x1 and so on."""
        return cls({f"x{index}": (0.0, 1.0) for index in range(width)}, {})

    @classmethod
    def described(cls, preprocessing: Mapping[str, Any]) -> "Encoding":
        parts = (preprocessing[key] for key in ("numbers", "categories", "missing"))
        return cls(*parts, hashed=preprocessing.get("hashed", False))  # type: ignore[misc]

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.missing) + sum(map(len, self.categories.values()))

    def describe(self) -> dict[str, Any]:
        return {**asdict(self), "width": self.width}

    def places(self, name: str, cells: NDArray[Any]) -> NDArray[np.int64]:
        """Each cell's index among its column's categories, or -1 if it is none of them."""
        seen = self.categories[name]
        # Cells are read in lower case, and a bundled data set's categories have capitals.
        place = {key: index for index, x in enumerate(seen) for key in (x.casefold(), x)}
        texts = cells.tolist()
        found = {x: place.get(bucket(x) if self.hashed else x, -1) for x in set(texts)}
        return np.array([found[text] for text in texts], np.int64)

    def apply(self, columns: ColumnArrays) -> torch.Tensor:
        parts = [
            np.where(np.isnan(columns[name]), 0, (columns[name] - mean) / scale)
            for name, (mean, scale) in self.numbers.items()
        ]
        parts += [np.isnan(columns[name]) for name in self.missing]
        for name, seen in self.categories.items():
            parts.append(self.places(name, columns[name])[:, None] == np.arange(len(seen)))
        parts = [part.reshape(len(part), -1) for part in parts]
        return torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.float32))


def read_columns(
    table: Table, numbers: Iterable[str], categories: Iterable[str], advice: str = ""
) -> dict[str, NDArray[Any]]:
    """Numbers as floats, with NaN where missing, and categories as lower-case strings."""
    columns: dict[str, NDArray[Any]] = {}
    numbers, categories = list(numbers), list(categories)
    table.want([*numbers, *categories])
    table.check_thousands_points(numbers)
    expected = f"a number, with no unit or thousands separator{advice}"
    read = table.numbers_of(numbers, allow_missing=True, expected=expected)
    for name, values in zip(numbers, read, strict=True):
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            raise table.cell_error(name, int(huge.argmax()), "a finite number")
        columns[name] = values
    for name, (texts, codes) in zip(categories, table.categories_of(categories), strict=True):
        names = ["" if value is None else str(value).casefold() for value in map(parse_name, texts)]
        columns[name] = np.array(names, dtype=object)[codes]
    return columns


def cell_notes(
    columns: ColumnArrays,
    encoding: Encoding,
    texts: Mapping[str, Collection[str]],
    may_quote: bool = True,
) -> list[str]:
    """A sentence for each column with cells that the network will not see as written.

    Notes that will be saved may not quote a cell.
    """
    notes = []
    for name in encoding.numbers:
        if count := np.isnan(columns[name]).sum():
            notes.append(f"Missing numbers in {name!r}: {count:,}. They take the training mean.")
    for name in encoding.categories:
        if len(unseen := columns[name][encoding.places(name, columns[name]) < 0]):
            example = f", such as {unseen[0][:40]!r}" if may_quote else ""
            notes.append(
                f"Cells of {name!r} with a value that training saw rarely or never{example}: "
                f"{len(unseen):,}. They count as no category."
            )
    for name, cells in texts.items():
        if count := sum(not cell for cell in cells):
            notes.append(f"Empty cells in {name!r}: {count:,}. They are kept, as empty text.")
    return notes
