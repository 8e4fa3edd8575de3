"""What a comparison's figures share: how a row or a group looks, and the plot of two figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsel_fast.report.figures.drawing import COLOURS, GREY, label, panels
from fairsel_fast.training.comparison.results import Comparison, Row, row_name

FAINT: dict[str, Any] = {"color": GREY, "linewidth": 0.5, "zorder": 1}
HOLLOW: dict[str, Any] = {"markersize": 10, "fillstyle": "none", "linestyle": "none"}
MARKERS = "os^DvPX*"
# With more groups than this, a figure shows how they are spread and names only a few.
MANY_GROUPS = 12
COLOURED_OF_MANY = 3


def heading_of(comparison: Comparison, subject: str, summary: str) -> str:
    seeds = len(comparison.seeds)
    over = "one seed" if seeds == 1 else f"{summary} {seeds} seeds"
    return f"{subject} on {label(comparison.dataset)}: {over}"


def sweeps(comparison: Comparison) -> dict[str, list[Row]]:
    """Rows that differ only in λ, in its order, under the name that they share."""
    found: dict[str, list[Row]] = {}
    for row in comparison.rows:
        shared = {name: value for name, value in row.shown.items() if name != "lam"}
        found.setdefault(row_name(row.kind, shared), []).append(row)
    return {
        name: sorted(rows, key=lambda row: row.shown.get("lam", 0)) for name, rows in found.items()
    }


def row_styles(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """A marker for each row, by name.

    Shapes tell the λs apart, as labels would collide where λ makes little difference. A lone row
    is hollow, so that it still shows when another row lies on the very same point.
    """
    styles = {}
    for index, rows in enumerate(sweeps(comparison).values()):
        look: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)]}
        look |= {"markersize": 5} if rows[1:] else HOLLOW
        for place, row in enumerate(rows, 0 if rows[1:] else index):
            styles[row.name] = look | {"marker": MARKERS[place % len(MARKERS)]}
    return styles


def one_against_another(
    comparison: Comparison, subject: str, x: tuple[str, str], y: tuple[str, str]
) -> tuple[Figure, list[Axes]]:
    """A panel for each split, with a point for each row. `x` and `y` are a figure and its title."""
    titles = [f"{split.capitalize()} split" for split in comparison.splits]
    heading = heading_of(comparison, subject, "mean ± standard deviation of")
    figure, axes = panels(titles, heading, x[1], y[1])
    styles = row_styles(comparison)
    for panel, split in zip(axes, comparison.splits, strict=True):
        for rows in sweeps(comparison).values():
            spreads = ([row.spread(name, split) for row in rows] for name in (x[0], y[0]))
            (xs, across), (ys, up) = (
                np.array([(s.mean, s.std) for s in each], float).T for each in spreads
            )
            colour = styles[rows[0].name]["color"]
            panel.errorbar(xs, ys, yerr=up, xerr=across, elinewidth=0.7, color=colour)
            for index, row in enumerate(rows):
                panel.plot(xs[index], ys[index], **styles[row.name])
        panel.margins(0.12)
        panel.locator_params("x", nbins=5)
    axes[0].set_ylim(bottom=0)
    return figure, axes


def group_colours(sizes: Mapping[int, int]) -> dict[int, str]:
    """Colours for the groups with the most test rows; the eye cannot follow more."""
    most = COLOURED_OF_MANY if len(sizes) > MANY_GROUPS else len(COLOURS)
    largest = sorted(sizes, key=lambda group: -sizes[group])[:most]
    return dict(zip(sorted(largest), COLOURS, strict=False))


def group_entries(
    comparison: Comparison, colours: Mapping[int, str]
) -> list[tuple[str, dict[str, Any]]]:
    names = comparison.group_names
    return [(label(names[group]), {"color": colour}) for group, colour in colours.items()]
