"""Finding the shift that narrows a gap most, within the limits that keep a remedy honest.

Rates are step functions of the shift, so they have no useful gradient. Each round measures exact
counts on both sides of the current shift, fits a linear model to them, and takes the best step
that the model allows within a shrinking trust region.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fairsel_fast.counts.rates import DEFERRAL
from fairsel_fast.counts.table import Array
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.training.mending.corrections import Shift
from fairsel_fast.training.mending.effects import AUDITED, SELECTION, TOO_WIDE, Effect, Effects

RADII = (0.8, 0.8, 0.6, 0.4, 0.3, 0.2, 0.1)  # In calibrated logits, for a typical member.
FALLBACKS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)  # A shift is also tried at these sizes.
COST_AIMED_AT = 0.85  # The rest of the allowed cost is left for the noise of new rows.
MOST_DRIFT = 0.1  # The share flagged, or the share cleared if it is smaller, moves by at most this.
LEAST_KEPT = 0.2  # Each group keeps this share of its flags, and of its cleared rows.
# The harmed group's own rate does this share of the narrowing, or less if the group is large.
OWN_PART = 0.2
HALF_WEIGHT_ROWS = 50  # A rate of so few rows is half noise, so it pulls half as hard.
PENALTY, RIDGE, THRIFT = 10.0, 0.02, 0.3


@dataclass(frozen=True)
class Limits:
    """What a remedy for `harm` must keep to. If `guarded`, no gap may pass the largest before."""

    before: Effect
    harm: Harm
    max_cost: float
    guarded: bool

    def objection(self, effect: Effect) -> str | None:
        broken = (name for name, x in self.excesses(effect, False).items() if (x > 1e-9).any())
        return next(broken, None)

    def excesses(self, effect: Effect, with_margin: bool) -> dict[str, Array]:
        """For each objection, how far the effect is past its limit. The search keeps a margin."""
        before, rate = self.before, self.before.rates.index(self.harm.rate)
        group, twice = before.groups.index(self.harm.group), 2 if with_margin else 1
        allowed = self.max_cost * (COST_AIMED_AT if with_margin else 1)
        own_fall = np.sign(self.harm.difference) * (before.values - effect.values)[:, rate, group]
        narrowing = (before.gaps - effect.gaps)[:, rate].clip(0)
        own_part = OWN_PART * (1 - before.rows[:, rate, group] / before.rows[:, rate, -1].clip(1))
        was, now = (each.values[0, before.rates.index(SELECTION)] for each in (before, effect))
        is_large = before.in_gap[0, before.rates.index(SELECTION)]
        lost = np.maximum(LEAST_KEPT * was - now, LEAST_KEPT * (1 - was) - (1 - now))[is_large]
        excesses = {
            "costs too much": np.array([(effect.cost - allowed) / max(self.max_cost, 1e-3) / 4]),
            "changes how many rows are flagged": abs(self.drift(effect)) - MOST_DRIFT / twice,
            "flags nearly all of a group, or nearly none": lost,
            "does too little for the harmed group": twice * own_part * narrowing - own_fall,
        }
        if self.guarded:
            excess = effect.gaps - self._widest_allowed(with_margin)
            excesses[TOO_WIDE] = 3 * excess.ravel()
        return excesses

    def drift(self, effect: Effect) -> Array:
        was, now = (x.values[0, x.rates.index(SELECTION), -1:] for x in (self.before, effect))
        return np.asarray((now - was) / np.maximum(np.minimum(was, 1 - was), 1e-4))

    def spread(self, effect: Effect) -> Array:
        """How far each group's rate is from the others', weighted by how well it is known."""
        rate = self.before.rates.index(self.harm.rate)
        rows, values = self.before.rows[:, rate, :-1], effect.values[:, rate, :-1]
        weights = np.square(rows / (rows + HALF_WEIGHT_ROWS)) + 1e-12
        centre = np.average(values, 1, weights, keepdims=True)
        return np.asarray((np.sqrt(weights) * (values - centre)).ravel())

    def _widest_allowed(self, with_margin: bool) -> Array:
        """[coverages, rates]. A large gap in deferrals does not excuse one in wrong decisions."""
        before = self.before
        audited = np.array([rate in AUDITED for rate in before.rates])
        deferral = np.array([rate is DEFERRAL for rate in before.rates])
        largest = before.gaps[:, audited & ~deferral].max(1, keepdims=True)
        widest = np.where(audited, np.maximum(largest, before.gaps), 1.0)
        variances = np.nan_to_num(before.values * (1 - before.values) / before.rows.clip(1))
        # A gap that only just keeps to the limit here would pass it on half of all new rows.
        margin = np.sqrt((variances * before.in_gap).max(-1)) / 2
        return np.asarray(np.maximum(widest - margin, before.gaps) - with_margin * margin)


def best_shifts(
    effects: Effects, logits: Tensor, membership: Array, unit: float, limits: Limits
) -> Iterator[tuple[str, Shift]]:
    """The full shift ignores the other gaps. If it widens one too far, a guarded shift follows.

    `membership` is [rows, groups], known or estimated. `unit` is one calibrated logit.
    """
    groups, mean = membership.shape[1], membership.mean(0)
    # With this scale, a step of 1 moves a typical member of any group about as far.
    scale = np.sqrt(mean / (membership * np.square(membership - mean)).mean(0).clip(1e-9))

    def shift_at(point: Array) -> Shift:
        move, stretch = unit * point[:groups] * scale, point[groups:-1] * scale / 2
        return Shift(move, stretch, float(unit * point[-1] / 2 - mean @ move))

    def effect_at(point: Array) -> Effect:
        return _filled(effects.of(shift_at(point)(logits, membership)))

    limits = replace(limits, before=_filled(limits.before))
    first_spread = max(float(np.linalg.norm(limits.spread(limits.before))), 1e-9)

    def search(limits: Limits, *others: Array) -> Array:
        def residuals(point: Array, effect: Effect) -> Array:
            excess = np.concatenate([*limits.excesses(effect, True).values()]).clip(0)
            aims = limits.spread(effect) / first_spread, 3 * limits.drift(effect)
            # Against the guard, the last small gains are bought with much accuracy and are noise.
            thrift = limits.guarded * THRIFT * max(effect.cost, 0) / max(limits.max_cost, 1e-3)
            return np.concatenate([*aims, PENALTY * excess, RIDGE * point, [thrift]])

        def rank(point: Array) -> tuple[bool, float]:
            effect = effect_at(point)
            return limits.objection(effect) is not None, np.square(residuals(point, effect)).sum()

        points = _least_squares(effect_at, residuals, 2 * groups + 1), *others
        return min((factor * point for point in points for factor in FALLBACKS), key=rank)

    full = search(replace(limits, guarded=False))
    yield "half", shift_at(full / 2)
    yield "full", shift_at(full)
    if limits.objection(effect_at(full)) == TOO_WIDE:
        yield "guarded", shift_at(search(limits, full))


def _filled(effect: Effect) -> Effect:
    """A group with no row to measure takes the rate of all rows, and so pulls neither way."""
    overall = np.nan_to_num(effect.values[..., -1:])
    return replace(effect, values=np.where(np.isnan(effect.values), overall, effect.values))


def _least_squares(
    effect_at: Callable[[Array], Effect], residuals: Callable[[Array, Effect], Array], size: int
) -> Array:
    from scipy.optimize import least_squares

    def predicted(step: Array, start: Array, model: Callable[[Array], Effect]) -> Array:
        return residuals(start + step, model(step))

    point = np.zeros(size)
    now = effect_at(point)
    for radius in RADII:
        modelled = _local_model(effect_at, point, now, max(radius / 2, 0.15))
        step = least_squares(
            predicted,
            np.zeros(size),
            bounds=(-radius, radius),
            args=(point, modelled),
            max_nfev=15,
        ).x
        tried = [(point, now), *((x, effect_at(x)) for x in point + np.outer([1, 0.6, 0.3], step))]
        point, now = min(tried, key=lambda pair: np.square(residuals(*pair)).sum())
    return point


def _local_model(
    effect_at: Callable[[Array], Effect], point: Array, now: Effect, reach: float
) -> Callable[[Array], Effect]:
    """The effect of a step from `point`. The cost is quadratic, as it grows in either direction."""
    probes = reach * np.eye(len(point))
    pairs = [(effect_at(point + probe), effect_at(point - probe)) for probe in probes]
    slopes = np.stack([up.values - down.values for up, down in pairs], -1) / (2 * reach)
    above, below = np.array([[each.cost - now.cost for each in pair] for pair in pairs]).T
    slope, curve = (above - below) / (2 * reach), (above + below).clip(0) / (2 * reach**2)
    return lambda step: replace(
        now, values=now.values + slopes @ step, cost=now.cost + slope @ step + curve @ step**2
    )
