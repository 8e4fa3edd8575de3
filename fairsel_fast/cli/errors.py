"""The library's errors, restated in terms of the user's flags and files."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from fairsel_fast.common.errors import ArgumentError

if TYPE_CHECKING:
    from fairsel_fast.tables.predictions import Predictions

# The metrics' keywords whose flags are not simply their names.
_FLAGS = {
    "logits": "--logit",
    "probs": "--prob",
    "scores": "--score",
    "predictions": "--prediction",
    "weights": "--weight",
    "clusters": "--cluster",
    "labels": "--label",
}


def flag_of(keyword: str) -> str:
    return _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


def errors_in_flags(predictions: "Predictions") -> AbstractContextManager[None]:
    """Restates a metric's RowError by its file, row and column, with flags in its advice."""
    return predictions.errors_in_file_terms(flag_of)


@contextmanager
def keywords_as_flags(keywords: Collection[str]) -> Iterator[None]:
    """Restates an ArgumentError under its flag, if it is about one of these or the scores' cut."""
    try:
        yield
    except ArgumentError as error:
        if error.argument not in (*keywords, "cut"):
            raise
        raise ValueError(f"{flag_of(error.argument)} {error.problem}") from error
