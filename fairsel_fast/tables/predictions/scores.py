"""Reads a file's columns of scores, and looks for signs that they were named wrongly."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.inputs.classes import class_order
from fairsel_fast.inputs.columns import CPU
from fairsel_fast.inputs.input_warnings import ScoreProblem, refuse_sorted, sampled, score_problems
from fairsel_fast.inputs.scores import KINDS, GivenScores
from fairsel_fast.tables.predictions.labels import Classes
from fairsel_fast.tables.predictions.tasks import ColumnsByKeyword, is_by_class
from fairsel_fast.tables.table import Table

_ROUNDED_SUM = 0.1  # Probabilities that were saved with few digits may add up this far from 1.


class Scores(NamedTuple):
    values: dict[str, NDArray[Any]]
    columns: ColumnsByKeyword  # These are in class order, which may not be the order given.
    notes: list[str]


def read_scores(
    table: Table,
    columns: ColumnsByKeyword,
    given: ColumnsByKeyword,
    classes: Classes,
    labels: NDArray[Any] | None,
) -> Scores:
    """Reads the `columns` that the `given` names and patterns stand for."""
    values, ordered, notes = {}, dict(columns), []
    for keyword, names in columns.items():
        if keyword == "predictions":
            values[keyword] = classes.predictions(table, names[0])
        elif is_by_class(keyword):
            # The columns of a matrix have only positions, which are no names of classes.
            words = None if names[0].endswith("[0]") else classes.words()
            ordered[keyword] = [names[place] for place in class_order(names, words)]
            has_pattern = any("*" in x and x not in names for x in given[keyword])
            if ordered[keyword] != list(names) or (len(names) > 1 and has_pattern):
                notes.append(f"The classes' columns are, in order: {ordered[keyword]}.")
            values[keyword] = read = _by_class(table, ordered[keyword], classes)
            if read.ndim == 2:
                notes += _check_matrix(table, read, labels, KINDS[keyword].is_probability)
        else:
            table.check_thousands_points(names)
            values[keyword] = table.numbers(names[0])
    return Scores(values, ordered, notes)


def _by_class(table: Table, names: Sequence[str], classes: Classes) -> NDArray[Any]:
    if len(names) > 1:
        values = np.empty((len(table), len(names)))
        for index, numbers in enumerate(table.numbers_of(names)):
            values[:, index] = numbers
    elif (lists := table.matrix(names[0])) is not None:
        values = lists
    else:
        # One float32 score ranks as its float64 would, in half the memory and time.
        single = table.as_stored(names[0], "FLOAT", ["FLOAT"])
        values = (table.numbers(names[0]) if single is None else single)[:, None]
    classes.check_count(values.shape[1])
    return values[:, 0] if values.shape[1] == 1 else values


def _check_matrix(
    table: Table, values: NDArray[Any], labels: NDArray[Any] | None, are_probabilities: bool
) -> list[str]:
    if are_probabilities and (count := int((abs(values.sum(1) - 1) > _ROUNDED_SUM).sum())):
        notes = [
            f"In {count:,} rows the probabilities do not add up to 1. They are read "
            "as one model's classes; --against compares two models."
        ]
    else:
        notes = []
    try:
        refuse_sorted(
            sampled(values), None if labels is None else sampled(labels), are_probabilities
        )
    except ValueError as error:
        raise ValueError(f"{table.path}: {error} (--confidence and --prediction)") from None
    return notes


def problems_of(arguments: Mapping[str, Any], outcome: str) -> list[ScoreProblem]:
    """`arguments` are those of a metric, and `outcome` is the keyword of its labels."""
    others = {"labels", "groups", "weights", "counts", "clusters", "cut"}
    some = partial(sampled, counts=arguments.get("counts"))
    sample = {name: some(values) for name, values in arguments.items() if name not in others}
    outcomes = torch.tensor(some(arguments[outcome])) if outcome in arguments else None
    with suppress(ValueError, TypeError):  # A metric will name the fault, and its row.
        given = GivenScores.of(sample | {"cut": arguments.get("cut")}, for_rule=False)
        return score_problems(given.ranking(CPU), outcomes)
    return []
