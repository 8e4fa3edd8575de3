"""A table's feature columns: which kind each is, and how they become a network's inputs."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.wording import listed
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.names import parse_name
from fairsel_fast.tables.table import Profile, Table

ColumnArrays = Mapping[str, NDArray[Any]]
MAX_CATEGORIES = 256
FeatureKind = Literal["number", "category", "text", "identifier", "date", "empty"]
FeatureKinds = dict[FeatureKind, list[str]]
HEADINGS: dict[FeatureKind, str] = {
    "number": "Numbers",
    "category": "Categories",
    "text": "Text",
    "identifier": "Left out, as nearly every row differs (--category or --text keeps one)",
    "date": "Left out, as dates (--category keeps one)",
    "empty": "Left out, as empty",
}
# What pandas calls its row index when it has been saved, and saved again.
_UNNAMED = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")
# Words that seldom repeat are prose, or else name the row. Up to this many may be categories.
FEW_VALUES = 30
PROSE_WORDS = 3


@dataclass(frozen=True)
class Encoding:
    """Standardised numbers, then flags for missing numbers, then one-hot categories.

    A missing number takes the mean, and an unseen category is all zeros.
    """

    numbers: dict[str, tuple[float, float]]  # column -> (mean, standard deviation)
    categories: dict[str, list[str]]
    missing: list[str] = field(default_factory=list)  # the numbers that training rows lacked

    @classmethod
    def fit(cls, columns: ColumnArrays) -> "Encoding":
        """Learn from training rows: float columns are numbers, and all others categories."""
        numbers, categories, missing = {}, {}, []
        for name, values in columns.items():
            if values.dtype.kind != "f":
                seen, counts = np.unique(values, return_counts=True)
                commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
                categories[name] = seen[np.sort(commonest)].tolist()
                continue
            known = values[~np.isnan(values)]
            if len(known) == 0:
                raise ValueError(f"column {name!r} has no value in any training row")
            # Rounding gives a constant column a deviation of 1e-17, which must not be divided by.
            varies = known.min() < known.max()
            numbers[name] = (float(known.mean()), float(known.std()) if varies else 1.0)
            if len(known) < len(values):
                missing.append(name)
        return cls(numbers, categories, missing)

    @classmethod
    def unchanged(cls, width: int) -> "Encoding":
        """For inputs that need none. New rows call them x0, x1 and so on."""
        return cls({f"x{index}": (0.0, 1.0) for index in range(width)}, {})

    @classmethod
    def described(cls, preprocessing: Mapping[str, Any]) -> "Encoding":
        return cls(preprocessing["numbers"], preprocessing["categories"], preprocessing["missing"])

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.missing) + sum(map(len, self.categories.values()))

    def describe(self) -> dict[str, Any]:
        return {**asdict(self), "width": self.width}

    def apply(self, columns: ColumnArrays) -> torch.Tensor:
        parts = [
            np.where(np.isnan(columns[name]), 0, (columns[name] - mean) / scale)
            for name, (mean, scale) in self.numbers.items()
        ]
        parts += [np.isnan(columns[name]) for name in self.missing]
        parts += [_one_hot(columns[name], seen) for name, seen in self.categories.items()]
        parts = [part.reshape(len(part), -1) for part in parts]
        return torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.float32))


def _one_hot(values: NDArray[Any], seen: list[str]) -> NDArray[np.bool_]:
    position = {name: index for index, name in enumerate(seen)}
    codes = np.array([position.get(value, -1) for value in values.tolist()])
    hot: NDArray[np.bool_] = codes[:, None] == np.arange(len(seen))
    return hot


def infer_kind(profile: Profile) -> FeatureKind:
    filled, distinct, numeric, dates, mean_words = profile
    if filled == 0:
        return "empty"
    if dates > filled / 2:
        return "category" if distinct <= FEW_VALUES else "date"
    # Mostly numbers is numbers, so that a typo is refused and does not make a thousand categories.
    if numeric > filled / 2:
        return "number"
    repeats = distinct <= max(FEW_VALUES, filled / 2)
    if mean_words >= PROSE_WORDS and (not repeats or distinct > MAX_CATEGORIES):
        return "text"
    return "category" if repeats else "identifier"


def feature_kinds(
    table: Table,
    roles: Sequence[str],
    features: Sequence[str],
    ignore: Sequence[str],
    categories: Sequence[str],
    texts: Sequence[str],
) -> FeatureKinds:
    """The feature columns of each kind, under the file's own spelling.

    `roles` are the columns that have another use, with the label first.
    """
    named = roles, features, ignore, categories, texts
    roles, features, ignore, categories, texts = ([*map(table.spelling, x)] for x in named)
    if roles[0] in (*roles[1:], *features, *categories, *texts):
        raise ValueError(f"column {roles[0]!r} is the label, and can have no other use")
    others = [name for name in table.names if name not in roles and not _UNNAMED.fullmatch(name)]
    chosen: dict[str, FeatureKind] = dict.fromkeys(categories, "category")
    chosen.update(dict.fromkeys(texts, "text"))
    kinds: FeatureKinds = {kind: [] for kind in HEADINGS}
    # Sorted, so that the order of the file's columns has no effect on the run.
    names = sorted({*(features or others), *chosen} - {*ignore}, key=lambda x: (name_key(x), x))
    profiles = table.profiles([name for name in names if name not in chosen])
    for name in names:
        kinds[chosen.get(name) or infer_kind(profiles[name])].append(name)
    return kinds


def kind_notes(kinds: FeatureKinds) -> list[str]:
    return [f"{HEADINGS[kind]}: {listed(names)}." for kind, names in kinds.items() if names]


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
    columns: ColumnArrays, encoding: Encoding, texts: Mapping[str, Collection[str]]
) -> list[str]:
    """A sentence for each column with cells that the network will not see as written."""
    notes = []
    for name in encoding.numbers:
        if count := np.isnan(columns[name]).sum():
            notes.append(f"Missing numbers in {name!r}: {count:,}. They take the training mean.")
    for name, seen in encoding.categories.items():
        known = set(seen)
        if unseen := [value for value in columns[name].tolist() if value not in known]:
            notes.append(
                f"Cells of {name!r} with a value that training saw rarely or never, such as "
                f"{unseen[0][:40]!r}: {len(unseen):,}. They count as no category."
            )
    for name, cells in texts.items():
        if count := sum(not cell for cell in cells):
            notes.append(f"Empty cells in {name!r}: {count:,}. They are kept, as empty text.")
    return notes
