"""How an audit words its numbers and names."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fairsel_fast.common.wording import share, shortened

Quote: TypeAlias = Callable[[object], str]
Word: TypeAlias = Callable[[float], str]
LONGEST_NAME, MOST_NAMES = 60, 5


def short(name: object) -> str:
    return shortened(name, LONGEST_NAME)


def quoted(name: object) -> str:
    return f'"{short(name)}"' if isinstance(name, str) else f"group {name}"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def names(groups: Sequence[object], quote: Quote) -> str:
    shown = [quote(group) for group in groups[:MOST_NAMES]]
    if len(groups) > MOST_NAMES:
        shown.append(f"{len(groups) - MOST_NAMES:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def signed(value: float) -> str:
    """With more places where four would show a difference as none."""
    if math.isnan(value):
        return "undefined"
    if abs(value) < 1e-12:
        return "0.0000"
    return f"{value:+.{max(4, -math.floor(math.log10(abs(value))))}f}"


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
