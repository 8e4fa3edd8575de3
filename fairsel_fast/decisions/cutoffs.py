"""Round cut-offs, which put a score on the same side whichever way it is stored.

A float32 score reaches a rule as itself, widened to float64, or printed and read back, and the
printed number differs a little from the other two: float32's 0.9 is 0.89999998. Rules compare
exactly, so a cut-off must not fall between the two.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from fairsel_fast.decisions.scale import Scale

T = TypeVar("T")
SIDES = (False, True)  # Whether flagged. Pairs are in this order: clear, then flag.
_TRIES = 100
_FITS_FLOAT16 = 65_504


class Window(NamedTuple):
    """Where one side's cut-off may lie: past the value `deferred`, and at most at `limit`."""

    sign: int
    deferred: float
    limit: float

    def holds(self, value: float) -> bool:
        is_past = self.sign * value > self.sign * self.deferred
        return value == self.limit or (is_past and self.sign * value < self.sign * self.limit)

    def within(self, other: "Window") -> "Window":
        """The part in `other`, or the nearest value in it if rounding has left no part."""
        sign = self.sign
        first = math.nextafter(sign * other.deferred, math.inf)
        limit = min(max(sign * self.limit, first), sign * other.limit)
        return Window(sign, sign * max(sign * self.deferred, sign * other.deferred), sign * limit)

    def round_numbers(self) -> Iterator[float]:
        """The numbers in the window, with the roundest first and its limit last."""
        ends = self.sign * self.deferred, self.sign * self.limit
        for number in islice(_round_numbers(*ends), _TRIES):
            yield self.sign * number + 0.0  # The addition turns -0 into 0.
        yield self.limit + 0.0


def level_window(scale: Scale, flagged: bool, deferred: float, limit: float) -> Window:
    return Window(scale.sign(flagged), scale.value(deferred, flagged), scale.value(limit, flagged))


def cutoff(window: Window, dtype: torch.dtype, avoid: float | None = None) -> float:
    """The roundest safe number in a window, for scores that came as `dtype`."""
    numbers = window.round_numbers()
    return _safest(numbers, lambda x: flaws(x, window.sign, dtype) + 10 * (x == avoid))


def mirrored_cutoffs(
    scale: Scale, clear: Window, flag: Window, dtype: torch.dtype
) -> tuple[float, float]:
    """Cut-offs for clearing and flagging that stand for one confidence, if the windows allow."""
    # The side below the cut leads, since probabilities are finer near 0 than near 1.
    flag_leads = flag.sign < 0
    leader, follower = (flag, clear) if flag_leads else (clear, flag)

    def pairs() -> Iterator[tuple[float, float]]:
        for number in leader.round_numbers():
            image = scale.value(float(scale.level(number)), not flag_leads)
            image = round(image, _places(number) + 4) + 0.0
            if follower.holds(image):
                yield (image, number) if flag_leads else (number, image)

    def both_flaws(pair: tuple[float, float]) -> int:
        return flaws(pair[0], clear.sign, dtype) + flaws(pair[1], flag.sign, dtype)

    choices = pairs()
    if (first := next(choices, None)) is None:
        return cutoff(clear, dtype), cutoff(flag, dtype)
    return _safest(chain([first], choices), both_flaws)


def flaws(number: float, sign: int, dtype: torch.dtype) -> int:
    """A penalty, which is 0 for a safe cut-off and largest if printing moves a score past it."""
    least = sign * number
    stored, printed = _nearest(number, np.float32)
    # NumPy and torch round a cut-off to float32 before they compare it with float32 scores.
    is_accepted = sign * stored >= least
    changes_side = int(is_accepted != (sign * printed >= least))
    if dtype is torch.float16:
        stored, printed = _nearest(number, np.float16)
        changes_side += (sign * stored >= least) != (sign * printed >= least)
    return 3 * changes_side + (not is_accepted)


def _nearest(number: float, kind: type[np.float16 | np.float32]) -> tuple[float, float]:
    """The nearest score of this type, as it is stored and as it is printed."""
    if abs(number) < _FITS_FLOAT16:  # Silencing the warning takes longer than all the rest.
        score = kind(number)
    else:
        with np.errstate(over="ignore"):
            score = kind(number)
    return float(score), float(str(score))


def whole(number: Any, sign: int) -> Any:
    """The cut-off that treats whole numbers as `number` does."""
    return sign * np.ceil(sign * number) + 0.0


def _safest(choices: Iterable[T], count_flaws: Callable[[T], int]) -> T:
    seen = []
    for choice in choices:
        if (count := count_flaws(choice)) == 0:
            return choice
        seen.append((count, choice))
    return min(seen, key=lambda entry: entry[0])[1]


def _round_numbers(low: float, high: float) -> Iterator[float]:
    """The decimals in (low, high], from the shortest on. Those that end in 5 come early."""
    if not -math.inf < low < high < math.inf:
        return
    largest = Decimal(max(abs(low), abs(high))).adjusted()
    # Steps of over four times the width find one number at most, so no coarser ones need a look.
    coarsest = math.floor(min(math.log10(4 * (high - low)), largest)) + 1
    exact_low, seen = Decimal(low), set()
    for exponent in range(coarsest, largest - 17, -1):
        below = math.floor(exact_low.scaleb(-exponent))
        for step in (5, 1):
            digits = below - below % step
            for more in range(step, step * _TRIES, step):
                if (number := float(f"{digits + more}e{exponent}")) > high:
                    break
                if number > low and number not in seen:
                    seen.add(number)
                    yield number


def _places(number: float) -> int:
    exponent = Decimal(repr(number)).as_tuple().exponent
    return max(-exponent, 0) if isinstance(exponent, int) else 0
