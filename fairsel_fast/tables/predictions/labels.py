"""Columns of classes: numbers, fractions with a cut-off, or words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.cells import MISSING
from fairsel_fast.tables.names import name_or_none
from fairsel_fast.tables.predictions.fractions import cut_columns
from fairsel_fast.tables.table import INTEGER_TYPES, Table

_NUMBERED = (
    "a class, counted from 0 (--positive VALUE or --class NAME reads words, "
    "and --label-cut X fractions)"
)


@dataclass
class Classes:
    """How the cells of labels and predictions become class ids."""

    cut: float | None = None
    positive: str | None = None
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        if (self.cut is not None) + (self.positive is not None) + bool(self.names) > 1:
            raise ValueError("give only one of --label-cut, --positive and --class")
        if self.names and not len(set(map(name_or_none, self.names))) == len(self.names) > 1:
            raise ValueError("repeat --class with each class's name, once, in class order")

    def labels(self, table: Table, column: str) -> NDArray[Any]:
        if self.cut is None:
            return self._ids(table, column, needs_positive=True)
        [outcomes] = cut_columns(table, [column], self.cut)
        if (filled := outcomes.filled()) is not None:
            raise table.cell_error(column, int(filled.argmin()), "a number")
        return outcomes.reached().view(np.uint8)

    def predictions(self, table: Table, column: str) -> NDArray[Any]:
        return self._ids(table, column, needs_positive=False)

    def missing(self, table: Table, column: str) -> NDArray[np.bool_]:
        """Marks rows with no class. A word such as `none` is a class if named or needed."""
        if self.positive is None and not self.names:
            return table.missing_numbers([column])[0]
        texts, codes = table.categories(column)
        keys = list(map(name_or_none, texts))
        named = set(map(name_or_none, self.names or [str(self.positive)]))
        has_classes = len(named | set(keys) - {None, *MISSING}) > 1
        absent = {None, *(MISSING if has_classes else ())} - named
        return np.array([key in absent for key in keys])[codes]

    def check_count(self, score_columns: int) -> None:
        """Scores with a column for each class must have as many as there are classes."""
        is_binary = self.cut is not None or self.positive is not None
        count = 2 if is_binary else len(self.names)
        if count and count != max(score_columns, 2):
            raise ValueError(
                f"the labels have {count} classes, but the scores are for {max(score_columns, 2)}; "
                "give one column of scores, and one --class NAME, for each class"
            )

    def words(self) -> list[str] | None:
        """Lists the class names in order, as far as the flags and the cells have shown them."""
        if self.names:
            return list(self.names)
        return None if self.positive is None else [f"not {self.positive}", self.positive]

    def advice(self, ids: NDArray[Any]) -> str:
        """Says how to read numbers that were refused as class ids, such as codes from 1."""
        codes = [f"{code:g}" for code in np.unique(ids)]
        if self.words() or (len(codes) > 2 and codes[0] == "0"):
            return ""
        if len(codes) <= 2:
            return f" (--positive {codes[-1]} reads that value as class 1)"
        return " (for classes that are not counted from 0, repeat --class NAME in class order)"

    def name_of(self, index: int) -> str:
        return self.names[index] if self.names else str(index)

    def _ids(self, table: Table, column: str, needs_positive: bool) -> NDArray[Any]:
        if self.positive is None and not self.names:
            if (
                small := table.as_stored(column, "UTINYINT", ("BOOLEAN", *INTEGER_TYPES))
            ) is not None:
                return small
            values = table.numbers(column, expected=_NUMBERED)
            if (bad := ~((values >= 0) & (values == np.floor(values)))).any():
                raise table.cell_error(column, int(bad.argmax()), _NUMBERED)
            return values.astype(np.uint8) if values.max() < 256 else values
        texts, codes = table.categories(column)
        names = self.names or self._two_names(table, column, texts, codes, needs_positive)
        index = {name_or_none(name): place for place, name in enumerate(names)}
        places = [index.get(name_or_none(text), -1) for text in texts]
        ids: NDArray[Any] = np.array(places, np.min_scalar_type(-len(names)))[codes]
        if (ids < 0).any():
            more = "" if self.positive is None else " (for more classes, repeat --class NAME)"
            raise table.cell_error(column, int(ids.argmin()), " or ".join(map(repr, names)) + more)
        return ids

    def _two_names(
        self, table: Table, column: str, texts: list[str], codes: NDArray[Any], required: bool
    ) -> Sequence[str]:
        """The commonest other value is class 0, so that a typing error is refused."""
        assert self.positive is not None
        counts = np.bincount(codes, minlength=len(texts))
        ordered = [text for _, text in sorted(zip(-counts, texts, strict=True))]
        others = [
            text
            for text in ordered
            if name_or_none(text) not in (None, name_or_none(self.positive))
        ]
        if required and name_or_none(self.positive) not in map(name_or_none, texts):
            listed = ", ".join(repr(text[:40]) for text in ordered[:10])
            raise ValueError(
                f"{table.path}: column {column!r} never holds {self.positive!r}, only {listed} "
                "(if that is right, name both classes with --class NAME, class 0 first)"
            )
        if not others:
            return [f"not {self.positive}", self.positive]
        self.names = [others[0], self.positive]
        return self.names
