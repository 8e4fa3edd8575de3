"""Labels and predictions that are words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairsel_fast.common.errors import ArgumentError, RowError
from fairsel_fast.common.wording import listed
from fairsel_fast.inputs.columns import Column, as_array, is_missing


@dataclass(frozen=True)
class NamedClasses:
    """Words match in any letter case, as they do in a file."""

    names: Sequence[object]
    positive: int | None

    @classmethod
    def of(
        cls, labels: Column, positive: int | str | None, names: Sequence[object] | None
    ) -> "NamedClasses":
        """Without names, `positive` is class 1 and the commonest other word is class 0."""
        if names is None:
            counts = Counter(_words("labels", labels) or ())
            others = [x for x, _ in counts.most_common() if _key(x) != _key(positive)]
            if len(others) == len(counts):
                only = f", which hold {listed(others, 10)}" if others else ""
                raise ArgumentError(
                    "positive_class", f"{positive!r} is no word of the labels{only}"
                )
            names = [next((x for x in others if not is_missing(x)), f"not {positive}"), positive]
        if not isinstance(positive, str):
            return cls(names, positive)
        if _key(positive) not in (keys := list(map(_key, names))):
            raise ArgumentError(
                "positive_class", f"must be one of {listed(names)}, not {positive!r}"
            )
        return cls(names, keys.index(_key(positive)))

    def ids(self, argument: str, column: Any) -> Any:
        """Turns words into class ids, and leaves a column of numbers as it is."""
        places = {_key(name): place for place, name in enumerate(self.names)}
        values = None if column is None else _words(argument, column)
        class_of = {value: places.get(_key(value)) for value in dict.fromkeys(values or ())}
        if values is None or all(place is None for place in class_of.values()):
            return column
        for value in (value for value, place in class_of.items() if place is None):
            shown = None if is_missing(value) else value
            row = next(row for row, each in enumerate(values) if each is value)
            raise RowError(argument, row, shown, f"one of {listed(self.names)}")
        return np.fromiter(map(class_of.__getitem__, values), np.int64, len(values))


def _words(argument: str, column: Column) -> list[Any] | None:
    array = as_array(argument, column)
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "OUT" or array.ndim != 1:
        return None
    values: list[Any] = array.tolist()
    return values if any(isinstance(value, str) for value in values) else None


def _key(word: object) -> str:
    return str(word).strip().casefold()
