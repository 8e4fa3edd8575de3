"""What the figures share. No pyplot, so drawing needs no display and keeps no global state."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from fairsel_fast.common.wording import shortened
from fairsel_fast.training import frontier_plot
from fairsel_fast.training.comparison.results import Comparison, Row, Spread

COLOURS = (*frontier_plot.COLOURS, "#000000")
GREY = "#b0b0b0"
FAINT: dict[str, Any] = {"color": GREY, "linewidth": 0.5, "zorder": 1}
HOLLOW: dict[str, Any] = {"markersize": 10, "fillstyle": "none", "linestyle": "none"}
MARKERS = "os^DvPX*"
# With more groups than this, a figure shows how they are spread and names only a few.
MANY_GROUPS = 12
COLOURED_OF_MANY = 3
LONGEST_LABEL = 40
STYLE: dict[Any, Any] = {
    # A group may be called "$5 to $10", which is not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlesize": "medium",
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


def styled() -> Any:
    """A context, or a decorator, under which figures are made."""
    return rc_context(STYLE)


def label(text: object) -> str:
    return shortened(text, LONGEST_LABEL)


def panels(titles: Sequence[str], heading: str, x: str, y: str) -> tuple[Figure, list[Axes]]:
    """A grid of panels on one scale, with room at the right for a legend."""
    rows = math.ceil(len(titles) / 3)
    columns = math.ceil(len(titles) / rows)
    width, height = {1: (5.4, 3.6), 2: (3.8, 3.2)}.get(len(titles), (2.9, 2.6))
    figure = Figure((width * columns + 2.2, height * rows + 0.6), layout="constrained")
    axes: list[Axes] = []
    for index, title in enumerate(titles):
        first = axes[0] if axes else None
        panel = figure.add_subplot(rows, columns, index + 1, sharex=first, sharey=first)
        lowest, leftmost = index + columns >= len(titles), index % columns == 0
        panel.set(title=title, xlabel=x if lowest else "", ylabel=y if leftmost else "")
        axes.append(panel)
    figure.suptitle(heading, x=0.01, horizontalalignment="left")
    return figure, axes


def legend(figure: Figure, entries: Sequence[tuple[str, dict[str, Any]]], title: str = "") -> None:
    """Each entry is a name and the style of its line."""
    handles = [Line2D([], [], **style) for _, style in entries]
    box = figure.legend(handles, ["-"] * len(handles), loc="outside right center", title=title)
    # Set afterwards, since Matplotlib drops a label that starts with an underscore.
    for text, (name, _) in zip(box.get_texts(), entries, strict=True):
        text.set_text(name)


def mean_and_range(
    panel: Axes, x: NDArray[Any], seeds: NDArray[Any], *, band: bool = True, **style: Any
) -> None:
    """A line through the mean of the seeds that have a value, in a band from least to most."""
    values = np.ma.masked_invalid(seeds)
    panel.plot(x, values.mean(0).filled(np.nan), **style)
    if band and len(seeds) > 1:
        low, high = values.min(0).filled(np.nan), values.max(0).filled(np.nan)
        panel.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def heading_of(comparison: Comparison, subject: str, summary: str) -> str:
    seeds = len(comparison.seeds)
    over = "one seed" if seeds == 1 else f"{summary} {seeds} seeds"
    return f"{subject} on {label(comparison.dataset)}: {over}"


def sweeps(comparison: Comparison) -> dict[str, list[Row]]:
    """Rows that differ only in λ, in its order, under the name that they share."""
    families: dict[str, list[Row]] = {}
    for row in comparison.rows:
        families.setdefault(row.family, []).append(row)
    return {name: sorted(rows, key=lambda row: row.lam or 0) for name, rows in families.items()}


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
    comparison: Comparison,
    subject: str,
    x: tuple[str, str],
    y: tuple[str, str],
    spread: Callable[[Row, str, str], Spread] = Row.spread,
) -> tuple[Figure, list[Axes]]:
    """A panel for each split, with a point for each row. `x` and `y` are a metric and its title."""
    titles = [f"{split.capitalize()} split" for split in comparison.splits]
    heading = heading_of(comparison, subject, "mean ± standard deviation of")
    figure, axes = panels(titles, heading, x[1], y[1])
    styles = row_styles(comparison)
    for panel, split in zip(axes, comparison.splits, strict=True):
        for rows in sweeps(comparison).values():
            spreads = ([spread(row, name, split) for row in rows] for name in (x[0], y[0]))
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
