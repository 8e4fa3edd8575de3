"""Numbers and names in sentences. Nothing is rounded in a way that could mislead."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal


def exact(number: float) -> str:
    """Returns the shortest text that reads back as the same float64."""
    return repr(number).removesuffix(".0")


def percent(setting: float, complement: bool = False) -> str:
    """Formats a rate that the user set as a percentage, with all its digits."""
    fraction = Decimal(repr(setting))
    return f"{((1 - fraction if complement else fraction) * 100).normalize():f}%"


def share(fraction: float, limit: float | None = None) -> str:
    """Formats a measured rate with enough digits to tell it from 0, 1 and `limit`."""
    if math.isnan(fraction):
        return "undefined"
    if fraction == limit:
        return percent(fraction)
    marks = [mark for mark in (0.0, 1.0, limit) if mark is not None and mark != fraction]
    for places in range(1, 16):
        shown = round(Decimal(fraction) * 100, places)
        gaps = ((shown - Decimal(repr(mark)) * 100, fraction - mark) for mark in marks)
        if all(float(in_print) * in_fact > 0 for in_print, in_fact in gaps):
            break
    return f"{shown:f}%"


def figure(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.4f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 20) -> str:
    """Lists the names in quotes, so that control characters are escaped."""
    return first_few(names, most, repr)


def printable(name: object) -> str:
    """Escapes control characters, since a terminal would obey them."""
    text = str(name)
    return text if text.isprintable() else repr(text)


def shortened(name: object, longest: int) -> str:
    """Shortens a name in the middle, since long names often share their start."""
    text, half = printable(name), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def first_few(items: Sequence[object], most: int, word: Callable[[object], str] = printable) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(word, items[:most])) + more
