"""A frontier in words and in one table: for `compare` and `train --lam auto`."""

import math
import statistics
from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import first_few, percent, printable, shortened
from fairsel_fast.report.tables import numbers_table
from fairsel_fast.training.frontier import (
    ACCURACY,
    AREAS,
    GAP,
    GROUP_RATES,
    Frontier,
    Interval,
    Point,
)

MOST_GROUPS, LONGEST_NAME = 8, 18
WORTH_SAYING, MOST_SAID = 0.02, 4  # Rises in a rate.


def findings(frontier: Frontier) -> Iterator[str]:
    """What the chosen model does on these rows, which had no part in the choice."""
    assert frontier.plain is not None and frontier.chosen is not None
    plain, chosen = frontier[frontier.plain], frontier[frontier.chosen]
    start = f"On {frontier.rows:,} test rows, the gap area"
    chance = f"chance alone gives {_number(chosen.null_gap)}"
    if math.isnan(plain.precision_gap_area):
        yield f"{start} of {plain.name} is undefined: it needs more flagged rows."
    elif chosen is plain:
        yield f"{start} is {_number(plain.precision_gap_area)}, where {chance}."
    else:
        gaps, areas = (
            " to ".join(_number(getattr(point, name)) for point in (plain, chosen))
            for name in (GAP, ACCURACY)
        )
        yield f"{start} goes from {gaps} ({chance}), and the accuracy area from {areas}."
        if math.isnan(least_gain := chosen.intervals["gain"][0]):
            yield "These rows have too few flags to give the gain an interval."
        elif least_gain <= 0:
            yield "These rows do not confirm the gain: on them, it is within noise."
        if chosen.intervals["cost"][0] > frontier.goal.max_cost:
            yield f"On these rows it costs more than {frontier.goal.max_cost:g} of accuracy area."
        yield _side_effects(frontier, plain, chosen)
    if chosen.needs_group:
        yield "It needs each row's group at prediction time."
    flags = zip(frontier.groups, plain.group_predicted_positives, strict=True)
    if few := [group for group, count in flags if count < frontier.min_count]:
        yield f"Too seldom flagged here to count in the gap: {first_few(few, MOST_GROUPS)}."


def _side_effects(frontier: Frontier, plain: Point, chosen: Point) -> str:
    rises = [
        (after - before, f"the {rate} of group {printable(x)} from {before:.1%} to {after:.1%}")
        for rate in [name for name, each in GROUP_RATES.items() if not each.two_sided]
        for x, flags, before, after in zip(
            frontier.groups,
            plain.group_predicted_positives,
            plain.group_rates[rate],
            chosen.group_rates[rate],
            strict=True,
        )
        if after - before >= WORTH_SAYING and flags >= frontier.min_count
    ]
    if not rises:
        return (
            f"It raises no measured group's fpr, fnr or deferral by {WORTH_SAYING * 100:g} points."
        )
    return f"It raises {first_few([text for _, text in sorted(rises)[::-1]], MOST_SAID)}."


def frontier_table(frontier: Frontier) -> Table:
    """A block for each model: its areas at the left, and a line for each group at the right."""
    table = numbers_table("Model", ["Accuracy\narea", "Gap\narea"])
    table.add_column("Group", overflow="fold")
    for rate in GROUP_RATES:
        table.add_column(rate, justify="right", no_wrap=True)
    shown = _shown_groups(frontier)
    for point in frontier.points:
        is_chosen = point.name == frontier.chosen
        name = Text(point.name, style="bold" if is_chosen else "")
        if remark := "chosen" if is_chosen else point.objection:
            name.append(f"\n({remark})", style="" if is_chosen else "dim")
        areas = (_area(point, area) for area in AREAS)
        groups = "\n".join(shortened(frontier.groups[index], LONGEST_NAME) for index in shown)
        rates = (
            "\n".join(_rate(point.group_rates[x][index]) for index in shown) for x in GROUP_RATES
        )
        table.add_row(name, *areas, Text(groups, no_wrap=True), *rates, end_section=True)
    return table


def frontier_legend(frontier: Frontier) -> Iterator[str]:
    seeds = len(frontier.points[0].by_seed[GAP]) > 1
    yield (
        "Under each area is its 95% interval for the sampling of rows"
        + (", and ± is the standard deviation over seeds" if seeds else "")
        + f". A precision counts once it rests on {frontier.min_count:,} flags."
    )
    yield (
        f"Rates are at {percent(frontier.goal.coverage)} coverage: fpr and fnr among a group's "
        "accepted rows, deferral and flagged among all its rows."
        + (" Remarks are from validation rows." if frontier.chosen and frontier.points[1:] else "")
    )
    if len(frontier.groups) > MOST_GROUPS:
        yield f"The {MOST_GROUPS} most flagged of {len(frontier.groups):,} groups; --json has all."


def search_table(frontier: Frontier) -> Table:
    """The areas alone."""
    gains = [] if frontier.plain is None else ["Gain's 95%\ninterval"]
    table = numbers_table("Model", ["Accuracy\narea", "Gap\narea", *gains])
    table.add_column("")
    for point in frontier.points:
        ends = [end for end in point.intervals.get("gain", ()) if not math.isnan(end)]
        gain = [" to ".join(map(_number, ends))] * len(gains)
        remark = "chosen" if point.name == frontier.chosen else point.objection or ""
        areas = (f"{_number(getattr(point, x))} {_deviation(point, x)}".strip() for x in AREAS)
        table.add_row(Text(point.name), *areas, *gain, Text(remark))
    return table


def interval_text(ends: Interval) -> str:
    return "" if math.isnan(sum(ends)) else "–".join(f"{x:.3f}".removeprefix("0") for x in ends)


def _shown_groups(frontier: Frontier) -> list[int]:
    flags = frontier.points[0].group_predicted_positives
    return sorted(sorted(range(len(flags)), key=lambda index: -flags[index])[:MOST_GROUPS])


def _area(point: Point, name: str) -> str:
    lines = _number(getattr(point, name)), interval_text(point.intervals[name])
    return "\n".join([*lines, _deviation(point, name)]).strip()


def _deviation(point: Point, name: str) -> str:
    seeds = point.by_seed[name]
    return f"± {statistics.stdev(seeds):.3f}" if seeds[1:] and not math.isnan(sum(seeds)) else ""


def _number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.3f}"


def _rate(value: float) -> str:
    return "none" if math.isnan(value) else f"{value:.1%}"
