"""How an audit words its numbers and names."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fairsel_fast.common.wording import share, shortened
from fairsel_fast.counts.rates import ERROR, RATES
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.uncertainty.harms import Harm

Quote: TypeAlias = Callable[[object], str]
Word: TypeAlias = Callable[[float], str]
LONGEST_NAME, MOST_NAMES = 60, 5


def short(name: object) -> str:
    return shortened(name, LONGEST_NAME)


def quoted(name: object) -> str:
    return f'"{short(name)}"' if isinstance(name, str) else f"group {name}"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def names(groups: Sequence[object], quote: Quote, most: int = MOST_NAMES) -> str:
    shown = [quote(group) for group in groups[:most]]
    if len(groups) > most:
        shown.append(f"{len(groups) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def signed(value: float) -> str:
    """With more places where four would show a difference as none."""
    if math.isnan(value):
        return "undefined"
    if abs(value) < 1e-12:
        return "0.0000"
    return f"{value:+.{max(4, -math.floor(math.log10(abs(value))))}f}"


def loss(value: float) -> str:
    """With four digits, since a loss may have any scale."""
    if math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.4g}"


def is_loss(summary: Measurements, rate: str) -> bool:
    """Whether the rate is in the units of a loss, and not a share."""
    return summary.has_losses and rate == ERROR.name


def risk_noun(summary: Measurements) -> str:
    return "mean loss" if summary.has_losses else ERROR.title


def risk_word(summary: Measurements) -> Word:
    return loss if summary.has_losses else share


def span(low: float, high: float, word: Word) -> str:
    return "undefined" if math.isnan(low) else f"{word(low)} to {word(high)}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return "< 0.0001" if value < 0.0001 else f"{value:.4f}" if value < 0.1 else f"{value:.2f}"


def p_is(value: float) -> str:
    return f"p = {p_value(value)}".replace("= <", "<")


def amount(count: float) -> str:
    """Rows, or a sum of weights."""
    return f"{count:,.0f}" if count == int(count) or count >= 1000 else f"{count:.4g}"


def coverage(fraction: float) -> str:
    return share(fraction).replace(".0%", "%")


def at_coverage(fraction: float) -> str:
    return "with nothing deferred" if fraction == 1 else f"at {coverage(fraction)} coverage"


def places_for(difference: float) -> int:
    """The decimal places of a percentage at which this difference shows clearly."""
    return max(0, math.ceil(math.log10(0.05 / abs(difference)))) if abs(difference) > 1e-9 else 0


def percentage(fraction: float, places: int) -> str:
    """Never 0% or 100% unless it is."""
    shown = round(100 * fraction, places)
    return share(fraction) if shown in (0, 100) and 0 < fraction < 1 else f"{shown:.{places}f}%"


def shown_difference(harm: Harm, places: int) -> float:
    """The difference of the two rounded rates, so that a sentence with all three adds up."""
    return (round(100 * harm.value, places) - round(100 * harm.others, places)) / 100


def points(difference: float, places: int) -> str:
    text = f"{abs(100 * difference):.{places}f}"
    return f"{text} point{'' if text == '1' else 's'}"


def at_least(bound: float, places: int, above: float = 0) -> str:
    """A lower bound in points, rounded down, with the places that show it to exceed `above`."""
    for shown in range(places, 12):
        if (rounded := math.floor(bound * 10 ** (shown + 2)) / 10**shown) > 100 * above + 1e-12:
            break
    return f"{rounded:.{shown}f}"


def class_title(summary: Measurements, index: int, quote: Quote) -> str:
    return (
        f"class {index}" if summary.inputs.class_names is None else quote(summary.class_name(index))
    )


def rate_title(summary: Measurements, rate: str, positive_class: int | None, quote: Quote) -> str:
    """With its class, where the harms cover several."""
    name = RATES[rate].in_prose
    if positive_class is None or len(summary.inputs.tested_classes) == 1:
        return name
    return f"{name} of {class_title(summary, positive_class, quote)}"


def of_class(summary: Measurements, quote: Quote) -> str:
    """What follows "precision" where there are more than two classes."""
    return (
        f" of {class_title(summary, summary.inputs.positive_class, quote)}"
        if summary.inputs.num_classes > 2
        else ""
    )
