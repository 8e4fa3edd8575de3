"""Whether a pipeline should stop at an audit."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.rates import ERROR, FDR, RATES, rate_named, rates_named
from fairsel_fast.inputs.columns import number
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.selection import SELECTION, SelectionRatios
from fairsel_fast.report.audit.findings import enough_shuffles, gap_has_no_power
from fairsel_fast.report.audit.phrases import (
    at_coverage,
    at_least,
    is_loss,
    loss,
    names,
    p_is,
    quoted,
    rate_title,
    signed,
)
from fairsel_fast.report.audit.verdict import (
    MOST_LISTED,
    by_group,
    can_test,
    untested,
)

Check = tuple[bool, str]  # Whether it passed, and why.


@dataclass(frozen=True, eq=False)
class Gate(Result):
    passed: bool
    fail_above: float | None
    reasons: list[str]  # Why it failed, or else why it passed and what it did not judge.
    fail_on: dict[str, float] = field(default_factory=dict)
    min_ratio: dict[str, float] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return f"The gate {'passed' if self.passed else 'failed'}: {'; '.join(self.reasons)}."


def checked_limit(limit: float, name: str = "fail_above") -> float:
    if not 0 <= (limit := number(name, limit)) <= 1:
        raise ArgumentError(name, f"must be from 0 to 1, such as 0.02, not {limit}")
    return limit


def checked_limits(fail_on: Mapping[str, float], has_losses: bool = False) -> dict[str, float]:
    if not isinstance(fail_on, Mapping):
        raise TypeError(f"fail_on must map rates to limits, as {{'fpr': 0.05}}, not {fail_on!r}")
    for rate in fail_on:
        rate_named(rate, "fail_on")
    limits = {rate: number("fail_on", limit) for rate, limit in fail_on.items()}
    for rate, limit in limits.items():
        if not (has_losses and rate == ERROR.name and 0 <= limit < math.inf):
            checked_limit(limit, "fail_on")
    return limits


def checked_ratios(min_ratio: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(min_ratio, Mapping):
        raise TypeError(f"min_ratio must map 'selection' to a limit, not {min_ratio!r}")
    for rate, limit in min_ratio.items():
        if rate != SELECTION.name or not 0 < number("min_ratio", limit) <= 1:
            raise ArgumentError(
                "min_ratio", f"takes selection, above 0 and at most 1; not {rate!r} at {limit}"
            )
    return {rate: float(limit) for rate, limit in min_ratio.items()}


def ratio_checks(ratios: SelectionRatios, min_ratio: Mapping[str, float]) -> Iterator[Check]:
    """As for a harm, a group fails only where its whole interval is past the limit."""
    if (limit := min_ratio.get(SELECTION.name)) is None:
        return
    last = [x for x in ratios.rows if x["coverage"] == ratios.rows[-1]["coverage"]]
    rows = [x for x in (last if ratios.is_of_rule else ratios.rows) if x["highest"] is not None]

    def below(column: str) -> str:
        groups = list(dict.fromkeys(x["group"] for x in rows if x[column] < limit))
        return names(groups, quoted, MOST_LISTED) if groups else ""

    if not rows:
        yield False, "a selection ratio needs two groups and a flagged row"
    elif failed := below("ratio_high"):
        worst = min(rows, key=lambda row: row["ratio_high"])
        reason = (
            f"the selection ratio is below {limit:g} beyond chance for {failed}: "
            f"{quoted(worst['group'])} is flagged {worst['ratio']:.3f} times as often as "
            f"{quoted(worst['highest'])} {at_coverage(worst['coverage'])}"
        )
        yield False, reason
    else:
        yield True, f"no group's selection ratio is shown to be below {limit:g}"
        if seen := below("ratio"):
            yield True, f"it is below that for {seen}, but within chance"
        elif possible := below("ratio_min"):
            yield True, f"the deferred rows could still take it below that for {possible}"
        if ratios.small_groups:
            small = names(ratios.small_groups, quoted, MOST_LISTED)
            yield True, f"too small, and not judged: {small}"


def check_applies(has_classes: bool, fail_above: float | None, fail_on: Collection[str]) -> None:
    if not has_classes and fail_above is not None:
        raise ArgumentError("fail_above", "judges precision, which needs classes")
    if fail_on:
        rates_named(fail_on, has_classes, "fail_on")


def gated_rates(fail_above: float | None, fail_on: Collection[str]) -> list[str]:
    """The names of the rates that a gate judges."""
    return list(dict.fromkeys([*([] if fail_above is None else [FDR.name]), *fail_on]))


def gate_of(
    summary: Measurements,
    fail_above: float | None,
    fail_on: Mapping[str, float],
    min_ratio: Mapping[str, float],
) -> Gate:
    min_ratio = checked_ratios(min_ratio)
    limits = checked_limits(fail_on, summary.has_losses)
    check_applies(summary.has_classes, fail_above, limits)
    if fail_above is None and not (limits or min_ratio):
        raise ValueError("a gate needs fail_above, fail_on or min_ratio")
    checks, judged = [], gated_rates(fail_above, limits)
    if not set(judged) <= set(compared := summary.disparities.names):
        summary = summary.with_rates([*compared, *judged])
    if fail_above is not None:
        fail_above = checked_limit(fail_above)
        checks += [_gap(summary, fail_above), _harms(summary, FDR.name, fail_above)]
    checks += [_harms(summary, rate, limit) for rate, limit in limits.items()]
    checks += ratio_checks(summary.selection_ratios, min_ratio) if min_ratio else []
    if FDR.name in judged and (seldom := summary.seldom_flagged):
        why = "where flags are rarer than chance explains"
        checks.append((False, f"precision is undefined for {names(seldom, quoted)}, {why}"))

    failures = [reason for passed, reason in checks if not passed]
    reasons = failures or [reason for _, reason in checks]
    if not failures:
        reasons += _not_judged(summary, judged, has_gap=fail_above is not None)
    elif fail_above is not None and (why_not := _why_gap_is_untested(summary)):
        reasons.append(why_not)
    return Gate(not failures, fail_above, list(dict.fromkeys(reasons)), limits, min_ratio)


def _why_gap_is_untested(summary: Measurements) -> str | None:
    if math.isnan(summary.class_areas.precision_gap_area):
        return "the gap is undefined"
    if summary.shuffles_refused:
        return "with these weights the gap cannot be tested"
    if summary.class_areas.permutations and gap_has_no_power(summary):
        return "the gap cannot be tested"
    return None


def _gap(summary: Measurements, limit: float) -> Check:
    areas = summary.class_areas
    if summary.is_by_label:
        return False, "every group holds one label, so the gap means nothing"
    if why_not := _why_gap_is_untested(summary):
        return True, f"{why_not}, so only each group is judged"
    if (excess := areas.excess_gap) is None or areas.p_value is None:
        raise ArgumentError("permutations", "must be at least 1 to gate on the excess over chance")
    subject = f"the gap's excess over chance, {signed(excess)},"
    if excess <= limit:
        return True, f"{subject} is within {limit:g}"
    # Among small groups a fair model's excess scatters widely, so the test must agree.
    if enough_shuffles(summary) and areas.p_value > summary.alpha:
        return True, f"{subject} could itself be chance ({p_is(areas.p_value)})"
    return False, f"{subject} is above {limit:g}"


def _happens_to_defer_nobody(summary: Measurements) -> bool:
    """Whether ties or a rule defer no row. A gate that no score could fail is a mistake."""
    could_defer = summary.has_score and summary.asked_coverage < 1
    is_compared = len(summary.areas.groups) > 1 and (could_defer or summary.disparities.is_of_rule)
    return is_compared and summary.point.coverage == 1


def _harms(summary: Measurements, rate: str, limit: float) -> Check:
    harms = [harm for harm in summary.disparities.harms(above=limit) if harm.figure == rate]
    name, verb = RATES[rate].in_prose, "differ from" if RATES[rate].two_sided else "exceed"
    if RATES[rate].counts_deferrals and _happens_to_defer_nobody(summary):
        return True, f"no row is deferred, so no group's {name} exceeds the other rows'"
    if not can_test(summary, rate):
        return False, f"{name} cannot be tested for any group"
    if not harms:
        return True, f"no group's {name} is shown to {verb} the other rows' by over {limit:g}"
    worst = max(harms, key=lambda harm: harm.least)
    title = rate_title(summary, rate, worst.positive_class, quoted)
    least = f"{at_least(worst.least, 1, limit)} points"
    if is_loss(summary, rate):
        title, least = "the mean loss", loss(worst.interval[0])
    verb = "is below" if worst.difference < 0 else "exceeds"
    reason = (
        f"for {quoted(worst.group)}, {title} {verb} the other rows' by at least "
        f"{least} {at_coverage(worst.coverage)}, "
        f"which is above {limit:g}"
    )
    if rest := list(dict.fromkeys(harm.group for harm in harms if harm.group != worst.group)):
        reason += f" (also for {names(rest, quoted, MOST_LISTED)})"
    return False, reason


def _not_judged(summary: Measurements, judged: list[str], has_gap: bool) -> Iterator[str]:
    """What a pass could be mistaken to cover."""
    if summary.inputs.weights_look_like_counts:
        yield "if the weights count rows, only --count lets the gate see them all"
    defers = summary.point.coverage < 1
    if cells := untested(summary, [x for x in judged if defers or not RATES[x].counts_deferrals]):
        yield f"{by_group(cells, quoted)} cannot be tested"
    undefined = summary.class_areas.undefined_groups if has_gap else []
    small = [*summary.small_groups, *undefined]
    if small:
        where = " in the gap" if len(small) > len(summary.small_groups) else ""
        yield f"too small, and not judged{where}: {names(small, quoted, MOST_LISTED)}"
    if has_gap and (hurt := summary.hurt_groups):
        yield f"still, precision trails for {names(hurt, quoted, MOST_LISTED)}"
    if others := [
        harm for harm in summary.disparities.distinct_harms() if harm.figure not in judged
    ]:
        harmed = by_group([(harm.group, harm.figure) for harm in others], quoted)
        flag = f"--fail-on {others[0].figure}={_limit_below(others[0].least):g}"
        yield f"it does not judge the harms to {harmed}, and {flag} would fail"


def _limit_below(bound: float) -> float:
    return next(limit for limit in (0.05, 0.02, 0.01, 0) if limit < bound)
