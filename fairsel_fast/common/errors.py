"""Errors that keep their keywords apart from their text, so that a command can name its flags."""

from collections.abc import Callable
from difflib import get_close_matches
from string import Formatter
from typing import Any

# The metrics' keywords whose flags are not simply their names.
_FLAGS = {
    "logits": "--logit",
    "probs": "--prob",
    "scores": "--score",
    "predictions": "--prediction",
    "weights": "--weight",
    "counts": "--count",
    "clusters": "--cluster",
    "labels": "--label",
}
# Why each of these cannot go with counts, and what to do instead.
NOT_WITH_COUNTS = {
    "weights": "give the rows themselves with their weights, or for the estimates alone give "
    "each line's total weight as its weight",
    "clusters": "a line stands for independent rows, so give the rows themselves",
}


class ArgumentError(ValueError):
    """A setting is invalid. `problem` follows the keyword, as in "must be finite"."""

    def __init__(self, argument: str, problem: str) -> None:
        super().__init__(argument, problem)
        self.argument = argument
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.argument} {self.problem}"


def is_interrupt(error: BaseException | None) -> bool:
    """Whether Ctrl-C is behind an error. DuckDB and other compiled libraries raise their own."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt) or str(error) == "Query interrupted":
            return True
        error = error.__cause__ or error.__context__
    return False


def as_keyword(keyword: str) -> str:
    return f"{keyword}="


def flag_of(keyword: str) -> str:
    return _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


def unexpected_keyword(name: str) -> TypeError:
    """A flag is singular where its keyword is plural, so the two are easily confused."""
    known = [*_FLAGS, "groups", "confidence", "class_names", "positive_class", "unknown_group"]
    meant = {"probability": "probs", "probabilities": "probs", "proba": "probs"}.get(name, name)
    close = [] if name in known else get_close_matches(meant, known, n=1, cutoff=0.7)
    hint = f"; did you mean {as_keyword(close[0])}?" if close else ""
    return TypeError(f"got an unexpected keyword argument {name!r}{hint}")


def with_keywords(text: str, spell: Callable[[str], str]) -> str:
    """Replaces each keyword in braces with what `spell` makes of it."""
    parts = Formatter().parse(text)
    return "".join(words + (spell(name) if name else "") for words, name, *_ in parts)


class RowError(ValueError):
    """A value is invalid. The error names its argument and first row, counted from 0.

    `advice` names keywords in braces, as in "logits go in {logits}".
    """

    def __init__(
        self, argument: str, row: int, value: Any, expected: str, advice: str = ""
    ) -> None:
        super().__init__(argument, row, value, expected, advice)
        self.argument = argument
        self.row = row
        self.value = value
        self._expected = expected
        self._advice = advice

    @property
    def expected(self) -> str:
        return self.expected_with(as_keyword)

    def expected_with(self, spell: Callable[[str], str]) -> str:
        """Returns what was expected and any advice, with keywords as `spell` writes them."""
        advice = with_keywords(self._advice, spell)
        return f"{self._expected}; {advice}" if advice else self._expected

    def __str__(self) -> str:
        shown = "a missing value" if self.value is None else repr(self.value)
        return f"{self.argument} has {shown} at row {self.row}; expected {self.expected}"
