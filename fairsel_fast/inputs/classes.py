"""Labels and predictions that are words, and columns of scores that are named after classes."""

import re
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


def class_order(titles: Sequence[object], names: Sequence[object] | None) -> list[int]:
    """Returns the position of each class's column, going by the columns' titles where they tell.

    Titles tell if they hold the classes' names or else their numbers, as `p_cat` and `p_0` do.
    """
    keys, given = list(map(_spaced, titles)), list(range(len(titles)))
    if len(keys) < 2:
        return given
    classes = list(map(_spaced, names)) if names is not None and len(names) == len(keys) else []
    if order := _by_template(keys, classes) or _by_template(keys, list(map(str, given))):
        return order
    holders = {
        index: [at for at, key in enumerate(keys) if f" {name} " in f" {key} "]
        for index, name in enumerate(classes)
        if any(
            map(str.isalpha, name)
        )  # A number in a title may be a position, counted from 0 or 1.
    }
    places = {index: own[0] for index, own in holders.items() if len(own) == 1}
    if all(index == place for index, place in places.items()):
        return given
    rest = set(given) - set(places.values())
    if len(rest) == len(given) - len(places) <= 1:
        return [places[index] if index in places else min(rest) for index in given]
    raise ValueError(
        f"the columns {listed(titles, 6)} name some of the classes {listed(names or (), 6)} in "
        "another order; name each column after its class, or give them in class order"
    )


def _by_template(keys: list[str], classes: list[str]) -> list[int] | None:
    """Finds a prefix and a suffix that turn every class's name into a column's title."""
    place_of = {key: place for place, key in enumerate(keys)}
    for name in classes:
        for start in (at for at in range(len(keys[0])) if keys[0].startswith(name, at)):
            prefix, suffix = keys[0][:start], keys[0][start + len(name) :]
            order = [place_of.get(prefix + each + suffix, -1) for each in classes]
            if sorted(order) == list(range(len(keys))):
                return order
    return None


def _spaced(title: object) -> str:
    """Separates words by single spaces, so that `P(hot_dog)` holds the name "Hot dog"."""
    return " ".join(re.sub(r"[_.:=()\[\]]|(?<=\w)-(?=\w)", " ", _key(title)).split())


def in_class_order(scores: Any, names: Sequence[object] | None = None) -> Any:
    """Turns a data frame into a matrix whose columns are in class order, and leaves all else."""
    if len(getattr(scores, "columns", ())) < 2:
        return scores
    return np.asarray(scores)[:, class_order(list(scores.columns), names)]


def _words(argument: str, column: Column) -> list[Any] | None:
    array = as_array(argument, column)
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "OUT" or array.ndim != 1:
        return None
    values: list[Any] = array.tolist()
    return values if any(isinstance(value, str) for value in values) else None


def _key(word: object) -> str:
    return str(word).strip().casefold()
