"""The library's errors, restated in terms of the user's flags and files."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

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
}


def flag_of(keyword: str) -> str:
    return _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


@contextmanager
def errors_in_flags(predictions: "Predictions") -> Iterator[None]:
    """Restates a metric's errors: a bad value by its file, row and column, a keyword as a flag."""
    try:
        with predictions.errors_in_file_terms():
            yield
    except ValueError as error:
        # Only the advice at the end: what comes before it quotes the user's own text.
        found, expected, advice = str(error).rpartition("; expected ")
        advice = re.sub(r"(?<![^\s(])([a-z_]+)=(?![^\s,;.)])", lambda m: flag_of(m[1]), advice)
        raise ValueError(found + expected + advice) from error


@contextmanager
def keywords_as_flags(keywords: Collection[str]) -> Iterator[None]:
    """Restates "at_risk must ..." as "--at-risk must ...", and so too for the scores' cut."""
    try:
        yield
    except ValueError as error:
        subject, _, rest = str(error).partition(" must ")
        if subject in (*keywords, "cut"):
            raise ValueError(f"{flag_of(subject)} must {rest}") from error
        raise
