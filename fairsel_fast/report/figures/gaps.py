"""A comparison's figures of sufficiency: against accuracy, for each group, and as curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fairsel_fast.report.figures.drawing import (
    COLOURED_OF_MANY,
    COLOURS,
    FAINT,
    GREY,
    MANY_GROUPS,
    group_colours,
    group_entries,
    heading_of,
    label,
    legend,
    one_against_another,
    panels,
    row_styles,
)
from fairsel_fast.training.comparison.results import Comparison, RowGaps

CHANCE: dict[str, Any] = {"linestyle": "none", "markersize": 9, "markeredgewidth": 1.5}
DOT: dict[str, Any] = {"linestyle": "none", "markersize": 5, "fillstyle": "full"}
POOLED: dict[str, Any] = {"color": "#555555", "linewidth": 2, "linestyle": (0, (2, 1)), "zorder": 4}
BAND: dict[str, Any] = {"color": GREY, "alpha": 0.45}
# A share of fewer rows says next to nothing, and would only clutter a curve.
FEWEST_IN_A_POINT = 5
LEVEL = 0.05


def sufficiency(comparison: Comparison) -> Figure:
    figure, axes = one_against_another(
        comparison,
        "Accuracy and sufficiency",
        ("accuracy", "Accuracy (higher is better)"),
        ("sufficiency_gap", "Sufficiency gap (lower is better)"),
    )
    styles = row_styles(comparison)
    for row, gaps in zip(comparison.rows, comparison.gaps, strict=True):
        x, gap = row.spread("accuracy").mean, row.spread("sufficiency_gap").mean
        null = gaps.spreads()["null_sufficiency_gap"].mean
        if x is not None and gap is not None and null is not None:
            colour = styles[row.name]["color"]
            axes[-1].plot([x, x], [null, gap], color=colour, linestyle=":", linewidth=0.8)
            axes[-1].plot(x, null, color=colour, marker="_", **CHANCE)
    axes[-1].set_ylim(0, max(axes[-1].get_ylim()[1], 1.08 * axes[-1].dataLim.y1))
    legend(figure, [*styles.items(), ("by chance", CHANCE | {"marker": "_", "color": GREY})])
    return figure


def subgroups(comparison: Comparison) -> Figure:
    """Each group's gap on the test split, beside what chance alone would give it."""
    groups = len(comparison.gaps[0].binned[0].groups)
    many, rows = groups > MANY_GROUPS, len(comparison.rows)
    height = 0.55 * rows if many else groups * max(0.075 * rows, 0.3)
    figure = Figure((9, max(height, 1.6) + 1.2), layout="constrained")
    panel = figure.add_subplot(
        xlabel="A group's sufficiency gap on the test split (lower is better)"
    )
    (_spread_of_groups if many else _each_group)(figure, panel, comparison)
    panel.set_xlim(left=0)
    panel.grid(False, axis="y")
    heading = heading_of(comparison, "The gap of each group", "mean of")
    figure.suptitle(heading, x=0.01, horizontalalignment="left")
    return figure


def _each_group(figure: Figure, panel: Axes, comparison: Comparison) -> None:
    first, styles = comparison.gaps[0].binned[0], row_styles(comparison)
    places, rows = np.arange(len(first.groups)), len(comparison.rows)
    entries = []
    for index, (row, gaps) in enumerate(zip(comparison.rows, comparison.gaps, strict=True)):
        gap, null = _group_gaps(gaps)
        y = places + 0.8 * (index + 0.5) / rows - 0.4
        style = styles[row.name] | DOT
        panel.hlines(y, null, gap, color=style["color"], linewidth=0.7, alpha=0.6)
        panel.plot(null, y, color=style["color"], marker="|", markersize=5, linestyle="none")
        panel.plot(gap, y, **style)
        entries.append((row.name, style))
    for place in places[::2].tolist():
        panel.axhspan(place - 0.5, place + 0.5, color=GREY, alpha=0.15, linewidth=0)
    sizes = first.group_rows.tolist()
    names = [f"{name} ({size:,})" for name, size in zip(_names(comparison), sizes, strict=True)]
    panel.set_yticks(places, names)
    panel.set(ylim=(max(len(places), 1) - 0.5, -0.5), ylabel="Group (rows)")
    legend(figure, [*entries, ("by chance", CHANCE | {"marker": "|", "color": GREY})])


def _spread_of_groups(figure: Figure, panel: Axes, comparison: Comparison) -> None:
    names, styles = _names(comparison), row_styles(comparison)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(names))
    dot: dict[str, Any] = {"marker": "o", "linestyle": "none", "markeredgewidth": 0}
    looks: dict[str, dict[str, Any]] = {
        f"one of {len(names):,} groups": dot | {"markersize": 2.5, "alpha": 0.5},
        f"beyond chance (p ≤ {LEVEL}),\nthe worst named": dot | {"markersize": 4.5},
        "median": {"color": "black", "linewidth": 1.5},
        "median by chance": {"color": "black", "linewidth": 1.2, "linestyle": ":"},
    }
    usual, unusual, median, chance = looks.values()
    for place, (row, gaps) in enumerate(zip(comparison.rows, comparison.gaps, strict=True)):
        gap, null = _group_gaps(gaps)
        colour, y = styles[row.name]["color"], place + jitter
        beyond = np.median(gaps.by_seed("group_p_value").numpy(), 0) <= LEVEL
        panel.plot(gap[~beyond], y[~beyond], color=colour, **usual)
        panel.plot(gap[beyond], y[beyond], color=colour, **unusual)
        for values, look in ((gap, median), (null, chance)):
            panel.plot([np.median(values)] * 2, [place - 0.38, place + 0.38], **look)
        if beyond.any():
            worst = int(np.where(beyond, gap, -1).argmax())
            beside: dict[str, Any] = {"xytext": (5, -3), "textcoords": "offset points"}
            panel.annotate(f"group {names[worst]}", (gap[worst], y[worst]), size="small", **beside)
    panel.set_yticks(range(len(comparison.rows)), [row.name for row in comparison.rows])
    panel.set(ylim=(len(comparison.rows) - 0.5, -0.5), xmargin=0.15)
    legend(figure, [(name, {"color": "black"} | look) for name, look in looks.items()])


def reliability(comparison: Comparison) -> Figure:
    heading = heading_of(comparison, "Reliability by group", "pooled over")
    titles = [row.name for row in comparison.rows]
    figure, axes = panels(titles, heading, "Predicted probability", "Share of positives")
    first = comparison.gaps[0].binned[0]
    ids = [int(group) for group in first.groups]
    many = len(ids) > MANY_GROUPS
    if many:
        excess = np.mean([np.subtract(*_group_gaps(gaps)) for gaps in comparison.gaps], 0)
        worst = np.argsort(-excess, kind="stable")[:COLOURED_OF_MANY]
        colours = dict(zip((ids[index] for index in worst), COLOURS, strict=False))
    else:
        colours = group_colours(dict(zip(ids, first.group_rows.tolist(), strict=True)))

    for panel, gaps in zip(axes, comparison.gaps, strict=True):
        panel.plot([0, 1], [0, 1], color="black", linewidth=0.5)
        scores, rates = _curves(gaps, "group_bin")
        for group, x, y in zip(ids, scores, rates, strict=True):
            if group in colours:
                _curve(panel, x, y, color=colours[group], marker=".", linewidth=1.1, zorder=3)
            elif not many:
                _curve(panel, x, y, **FAINT, marker=".", markersize=3)
        pooled_scores, pooled_rates = _curves(gaps, "bin")
        _curve(panel, pooled_scores, pooled_rates, **POOLED)
        if many and (drawn := (~np.isnan(rates)).sum(0) > MANY_GROUPS).any():
            low, high = np.nanquantile(rates[:, drawn], [0.1, 0.9], axis=0)
            panel.fill_between(pooled_scores[drawn], low, high, linewidth=0, **BAND)
    axes[0].set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))

    entries = [*group_entries(comparison, colours), ("all rows", POOLED)]
    if many:
        entries.append((f"middle 80% of\n{len(ids):,} groups", BAND | {"linewidth": 8}))
    elif others := len(ids) - len(colours):
        entries.append((f"{others} others", {"color": GREY}))
    legend(figure, entries, "Largest gaps\nbeyond chance" if many else "Group")
    return figure


def _curves(gaps: RowGaps, table: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each bin's mean score and share of positives over the rows of all seeds; NaN if too few."""
    rows = gaps.by_seed(f"{table}_rows")
    enough = rows.sum(0) >= FEWEST_IN_A_POINT * len(rows)
    scores, rates = (
        ((gaps.by_seed(f"{table}_{name}") * rows).nansum(0) / rows.sum(0)).where(enough, np.nan)
        for name in ("score", "rate")
    )
    return scores.numpy(), rates.numpy()


def _curve(panel: Axes, x: NDArray[Any], y: NDArray[Any], **style: Any) -> None:
    panel.plot(x[~np.isnan(x)], y[~np.isnan(x)], **style)


def _group_gaps(gaps: RowGaps) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each group's gap, and its gap by chance, as means over the seeds."""
    gap, null = (gaps.by_seed(name).mean(0) for name in ("group_sufficiency", "group_null_gap"))
    return gap.numpy(), null.numpy()


def _names(comparison: Comparison) -> list[str]:
    ids = comparison.gaps[0].binned[0].groups
    return [label(comparison.group_names[int(group)]) for group in ids]
