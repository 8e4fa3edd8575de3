"""What the figures share. No pyplot, so drawing needs no display and keeps no global state."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from fairsel_fast.common.wording import shortened

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#b0b0b0"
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
