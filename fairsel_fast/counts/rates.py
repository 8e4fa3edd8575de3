"""Every rate that a user can name. A new one is an entry in RATES, and needs nothing elsewhere.

A row has one of seven outcomes. A rate is the share of the rows in one set of outcomes that are
also in another. Its words, and what it needs, follow from those two sets.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from fairsel_fast.common.errors import ArgumentError

# The first four are the kernels' flags. OTHER_MISTAKE is a mistake between two negative classes.
FALSE_NEGATIVE, TRUE_NEGATIVE, FALSE_POSITIVE, TRUE_POSITIVE, OTHER_MISTAKE = ACCEPTED = range(5)
DEFERRED_NEGATIVE, DEFERRED_POSITIVE = 5, 6
OUTCOMES = range(7)


@dataclass(frozen=True)
class Rows:
    """The rows with some outcomes, and the words for them.

    Attributes:
        noun: what a rule calls them.
        adjective: completes "rows that are ...".
        subject, predicate: the same two for an audit, which may know the names of the classes.
            Each is a pair, for two classes and for more.
    """

    outcomes: frozenset[int]
    noun: str
    adjective: str
    subject: tuple[str, str]
    predicate: tuple[str, str]
    needs_labels: bool = False
    needs_classes: bool = True  # Whether it matters which class is the positive one.


ALL = Rows(frozenset(OUTCOMES), "rows", "", ("rows", "rows"), ("", ""), needs_classes=False)
POSITIVE = Rows(
    frozenset({FALSE_NEGATIVE, TRUE_POSITIVE, DEFERRED_POSITIVE}),
    noun="positives",
    adjective="positive",
    subject=("{positive} rows", "{positive} rows"),
    predicate=("are {positive}", "are really {positive}"),
    needs_labels=True,
)
NEGATIVE = Rows(
    ALL.outcomes - POSITIVE.outcomes,
    noun="negatives",
    adjective="negative",
    subject=("{negative} rows", "rows that are not {positive}"),
    predicate=("are {negative}", "are not {positive}"),
    needs_labels=True,
)
FLAGGED = Rows(
    frozenset({FALSE_POSITIVE, TRUE_POSITIVE}),
    noun="flagged rows",
    adjective="flagged",
    subject=("flags", "predictions of {positive}"),
    predicate=("are flagged", "are taken for {positive}"),
)
CLEARED = Rows(
    frozenset(ACCEPTED) - FLAGGED.outcomes,
    noun="cleared rows",
    adjective="cleared",
    subject=("cleared rows", "predictions of other classes"),
    predicate=("are cleared", "are taken for another class"),
)
DEFERRED = Rows(
    ALL.outcomes - frozenset(ACCEPTED),
    noun="deferred rows",
    adjective="deferred",
    subject=("deferred rows", "deferred rows"),
    predicate=("are deferred", "are deferred"),
    needs_classes=False,
)
WRONG = Rows(
    frozenset({FALSE_NEGATIVE, FALSE_POSITIVE, OTHER_MISTAKE}),
    noun="mistakes",
    adjective="wrong",
    subject=("mistakes", "mistakes"),
    predicate=("are decided wrongly", "are decided wrongly"),
    needs_labels=True,
    needs_classes=False,
)


def total_of(table: Any, outcomes: Iterable[int]) -> Any:
    """Adds some outcomes of an array or a tensor, far faster than a sum along so short an axis."""
    columns = [table[..., outcome] for outcome in sorted(outcomes)]
    if len(columns) < 2:
        return columns[0] + 0 if columns else table[..., :0].sum(-1)
    total = columns[0] + columns[1]
    for column in columns[2:]:
        total += column
    return total


@dataclass(frozen=True)
class Rate:
    """The share of the rows `among` that are `events`. Higher is worse, unless it is `two_sided`.

    Attributes:
        name: what users type.
        title: the field's term for it.
        with_deferred: whether deferred rows count among the rows. Otherwise only accepted ones do.
    """

    name: str
    title: str
    events: Rows
    among: Rows
    with_deferred: bool = False
    two_sided: bool = False
    by_default: bool = False  # Whether an audit tests it unasked.

    @property
    def among_outcomes(self) -> frozenset[int]:
        return self.among.outcomes - (frozenset() if self.with_deferred else DEFERRED.outcomes)

    @property
    def event_outcomes(self) -> frozenset[int]:
        return self.among_outcomes & self.events.outcomes

    def split(self, table: Any) -> tuple[Any, Any]:
        """The events, and the rest of its rows, from an array or a tensor by outcome."""
        events = self.event_outcomes
        return total_of(table, events), total_of(table, self.among_outcomes - events)

    def complement(self) -> "Rate":
        """One minus this rate. It keeps the words of this one, so it is only for arithmetic."""
        return replace(
            self, events=replace(self.events, outcomes=ALL.outcomes - self.events.outcomes)
        )

    @property
    def needs_labels(self) -> bool:
        return self.events.needs_labels or self.among.needs_labels

    @property
    def needs_classes(self) -> bool:
        return self.events.needs_classes or self.among.needs_classes

    @property
    def counts_deferrals(self) -> bool:
        """Whether it rises as more rows are deferred, and so is tested from full coverage."""
        return bool(self.event_outcomes & DEFERRED.outcomes)

    @property
    def limits_false_flags(self) -> bool:
        return FALSE_POSITIVE in self.event_outcomes

    @property
    def limits_misses(self) -> bool:
        return FALSE_NEGATIVE in self.event_outcomes

    @property
    def is_among_one_decision(self) -> bool:
        """Such a rate is 0 or 1 in a group that holds one label, whatever the model does."""
        return self.among in (FLAGGED, CLEARED)

    @property
    def among_words(self) -> str:
        """Such as "accepted negatives"."""
        return self.qualified(self.among.noun)

    def qualified(self, rows: str) -> str:
        """Words for its rows, which say whether the deferred ones are among them."""
        if not self.among.outcomes & DEFERRED.outcomes or (
            self.with_deferred and self.among is ALL
        ):
            return rows
        return f"{rows} (deferred ones included)" if self.with_deferred else f"accepted {rows}"

    @property
    def definition(self) -> str:
        return f"the share of {self.among_words} that are {self.events.adjective}"

    @property
    def in_prose(self) -> str:
        """Its name, with its title where the name alone would read as an ordinary word."""
        return f"{self.title} ({self.name})" if self.name == "for" else self.name


RATES = {
    rate.name: rate
    for rate in (
        Rate("error", "error rate", WRONG, ALL, by_default=True),
        Rate("fdr", "1 − precision", NEGATIVE, FLAGGED, by_default=True),
        Rate("fpr", "false positive rate", FLAGGED, NEGATIVE, by_default=True),
        Rate("fnr", "false negative rate", CLEARED, POSITIVE, by_default=True),
        Rate("deferral", "deferred share", DEFERRED, ALL, with_deferred=True, by_default=True),
        Rate("for", "1 − NPV", POSITIVE, CLEARED),
        Rate("fpr_all", "false flag rate", FLAGGED, NEGATIVE, with_deferred=True),
        Rate("fnr_all", "miss rate", CLEARED, POSITIVE, with_deferred=True),
        Rate("selection", "selection rate", FLAGGED, ALL, with_deferred=True, two_sided=True),
    )
}
# Accuracy, precision and recall are one minus the first three.
ERROR, FDR, FNR, DEFERRAL = (RATES[name] for name in ("error", "fdr", "fnr", "deferral"))


def rate_named(name: str, argument: str = "rate") -> Rate:
    if not isinstance(name, str) or name not in RATES:
        choices = ", ".join(f"{rate.name} ({rate.title})" for rate in RATES.values())
        raise ArgumentError(argument, f"must be one of {choices}; not {name!r}")
    return RATES[name]


def rates_named(names: str | Iterable[str] | None, has_classes: bool, argument: str) -> list[Rate]:
    """The rates with these names in the order of RATES, or with None those that an audit tests."""
    if names is None:
        return [x for x in RATES.values() if x.by_default and (has_classes or not x.needs_classes)]
    named = [rate_named(name, argument) for name in ([names] if isinstance(names, str) else names)]
    if not named:
        raise ArgumentError(argument, "must name at least one rate")
    for rate in named:
        if rate.needs_classes and not has_classes:
            fitting = " or ".join(x.name for x in RATES.values() if not x.needs_classes)
            raise ArgumentError(argument, f"takes {fitting} with no classes, not {rate.name!r}")
    return [rate for rate in RATES.values() if rate in named]
