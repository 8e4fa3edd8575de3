"""The library's errors, restated in terms of the user's flags and files."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from fairsel_fast.common.errors import ArgumentError, flag_of

if TYPE_CHECKING:
    from fairsel_fast.tables.predictions import Predictions

__all__ = ["errors_in_flags", "flag_of", "keywords_as_flags"]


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
