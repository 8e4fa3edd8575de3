"""A comparison's figures: the three kinds in the paper, and the trade-off between the areas."""

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsel_fast.report.curves import RowCurves, row_curves
from fairsel_fast.report.drawing import COLOURS, GREY, label, legend, mean_and_range, panels, styled
from fairsel_fast.training.comparison_results import Comparison, Row, row_name

DASHES = ("-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (9, 3)))
FAINT: dict[str, Any] = {"color": GREY, "linewidth": 0.5, "zorder": 1}
RING: dict[str, Any] = {"markersize": 10, "fillstyle": "none", "linestyle": "none"}
MARKERS = "os^DvPX*"
BINS = 60
# The quantiles of the margins that are drawn, lest a few huge ones squeeze the rest into one bin.
# Less is cut from the left, where the confident errors are.
SHOWN = (0.002, 0.98)


def comparison_figures(comparison: Comparison) -> dict[str, Figure]:
    """The figures `accuracy`, `precision`, `margins` and `tradeoff`."""
    curves = [row_curves(comparison, row) for row in comparison.rows]
    with styled():
        return {
            "accuracy": _accuracy(comparison, curves),
            "precision": _precision(comparison, curves),
            "margins": _margins(comparison, curves),
            "tradeoff": _tradeoff(comparison),
        }


def _accuracy(comparison: Comparison, curves: Sequence[RowCurves]) -> Figure:
    heading = _heading(comparison, "Accuracy", "mean and range of")
    figure, (panel,) = panels([""], heading, "Coverage", "Accuracy of the accepted rows")
    by_name, entries = {curve.row.name: curve for curve in curves}, []
    for rows, colour in zip(_sweeps(comparison).values(), cycle(COLOURS)):
        for row, dashes in zip(rows, cycle(DASHES)):
            curve = by_name[row.name]
            style: dict[str, Any] = {"color": colour, "linestyle": dashes}
            mean_and_range(panel, curve.coverage, curve.accuracy, **style)
            entries.append((row.name, style))
    panel.set_xlim(0, 1)
    legend(figure, entries)
    return figure


def _precision(comparison: Comparison, curves: Sequence[RowCurves]) -> Figure:
    heading = _heading(comparison, "Precision by group", "mean and range of")
    figure, axes = panels([row.name for row in comparison.rows], heading, "Coverage", "Precision")
    colours = _group_colours(curves[0])
    for panel, curve in zip(axes, curves, strict=True):
        for group, seeds in enumerate(curve.precision):
            if group in colours:
                mean_and_range(panel, curve.coverage, seeds, color=colours[group])
            else:
                mean_and_range(panel, curve.coverage, seeds, band=False, **FAINT)
        _mark_undefined(panel, curve.row)
    axes[0].set_xlim(0, 1)
    entries = _group_entries(comparison, colours)
    if others := len(_group_sizes(curves[0])) - len(colours):
        entries.append((f"{others} smaller", {"color": GREY}))
    legend(figure, entries, "Group")
    return figure


def _margins(comparison: Comparison, curves: Sequence[RowCurves]) -> Figure:
    heading = _heading(comparison, "Margins by group", "pooled over")
    titles = [row.name for row in comparison.rows]
    figure, axes = panels(titles, heading, "Margin (below 0 is wrong)", "Density")
    colours = _group_colours(curves[0])
    ends = [np.quantile(curve.margins[group], SHOWN) for curve in curves for group in colours]
    low, high = np.min(ends, initial=0), np.max(ends, initial=0)
    width = (high - low) / BINS or 1.0
    # An edge at 0, so that no bin mixes right and wrong predictions.
    edges = width * np.arange(np.floor(low / width), np.floor(high / width) + 2)
    for panel, curve in zip(axes, curves, strict=True):
        panel.axvline(0, color="black", linewidth=0.6)
        for group, colour in colours.items():
            values = curve.margins[group]
            density = np.histogram(values, edges)[0] / len(values) / width
            panel.stairs(density, edges, color=colour, fill=True, alpha=0.15)
            panel.stairs(density, edges, color=colour, linewidth=1.2)
    cut = len(colours) < len(_group_sizes(curves[0]))
    legend(figure, _group_entries(comparison, colours), "Largest groups" if cut else "Group")
    return figure


def _tradeoff(comparison: Comparison) -> Figure:
    figure, axes = panels(
        [f"{split.capitalize()} split" for split in comparison.splits],
        _heading(comparison, "The two areas", "mean ± standard deviation of"),
        "Accuracy area (higher is better)",
        "Precision gap area (lower is better)",
    )
    entries = []
    for rows, colour in zip(_sweeps(comparison).values(), cycle(COLOURS)):
        # Shapes tell the λs apart, as labels would collide where λ makes little difference. A lone
        # row is a ring, so that it still shows when a sweep starts from the very same point.
        look: dict[str, Any] = {"color": colour}
        look |= {"markersize": 5} if rows[1:] else RING
        styles = [look | {"marker": marker} for _, marker in zip(rows, cycle(MARKERS))]
        for panel, split in zip(axes, comparison.splits, strict=True):
            _draw_sweep(panel, rows, split, styles)
        entries += [(row.name, style) for row, style in zip(rows, styles, strict=True)]
    for panel, split in zip(axes, comparison.splits, strict=True):
        panel.margins(0.12)
        panel.locator_params("x", nbins=5)
        if flagged := [row.name for row in comparison.rows if row.undefined_groups(split)]:
            _remark(panel, "A group's precision is never defined in some seeds of", flagged)
    axes[0].set_ylim(bottom=0)
    legend(figure, entries)
    return figure


def _draw_sweep(
    panel: Axes, rows: Sequence[Row], split: str, styles: Sequence[dict[str, Any]]
) -> None:
    (x, across), (y, up) = (
        np.array([(s.mean, s.std) for s in (row.spread(area, split) for row in rows)], float).T
        for area in ("accuracy_area", "precision_gap_area")
    )
    panel.errorbar(x, y, yerr=up, xerr=across, elinewidth=0.7, color=styles[0]["color"])
    for index, style in enumerate(styles):
        panel.plot(x[index], y[index], **style)


def _sweeps(comparison: Comparison) -> dict[str, list[Row]]:
    """Rows that differ only in λ, in its order, under the name that they share."""
    sweeps: dict[str, list[Row]] = {}
    for row in comparison.rows:
        shared = {name: value for name, value in row.shown.items() if name != "lam"}
        sweeps.setdefault(row_name(row.method, shared), []).append(row)
    return {
        name: sorted(rows, key=lambda row: row.shown.get("lam", 0)) for name, rows in sweeps.items()
    }


def _group_sizes(curves: RowCurves) -> dict[int, int]:
    return {group: len(values) for group, values in enumerate(curves.margins) if len(values)}


def _group_colours(curves: RowCurves) -> dict[int, str]:
    """Colours for the groups with the most test rows; the eye cannot follow more."""
    sizes = _group_sizes(curves)
    largest = sorted(sizes, key=lambda group: -sizes[group])[: len(COLOURS)]
    return dict(zip(sorted(largest), COLOURS, strict=False))


def _group_entries(
    comparison: Comparison, colours: dict[int, str]
) -> list[tuple[str, dict[str, Any]]]:
    names = comparison.group_names
    return [(label(names[group]), {"color": colour}) for group, colour in colours.items()]


def _mark_undefined(panel: Axes, row: Row) -> None:
    """A missing line is easily overlooked."""
    names = [
        f"{label(group)} ({len(seeds)} of {len(row.trials)} seeds)"
        for group, seeds in row.undefined_groups().items()
    ]
    if names:
        _remark(panel, "Never defined for", names)


def _remark(panel: Axes, start: str, names: Sequence[str]) -> None:
    listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
    text = textwrap.fill(f"{start} {listed}", 36)
    panel.text(0.03, 0.03, text, transform=panel.transAxes, color="firebrick", fontsize="small")


def _heading(comparison: Comparison, subject: str, summary: str) -> str:
    seeds = len(comparison.seeds)
    over = "one seed" if seeds == 1 else f"{summary} {seeds} seeds"
    return f"{subject} on {label(comparison.dataset)}: {over}"
