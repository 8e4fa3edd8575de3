"""The picture of a frontier. It lies beside the result so that `.plot()` imports nothing above."""

import math
from itertools import cycle
from typing import TYPE_CHECKING, Any

from fairsel_fast.common.wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
SIZE = (7.0, 4.6)


def plot_frontier(frontier: Any, ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    families: dict[str, list[Any]] = {}
    for point in frontier.points:
        families.setdefault(point.family, []).append(point)
    colours = cycle(COLOURS)
    for family, points in families.items():
        colour = "black" if points[0].name == frontier.plain else next(colours)
        _draw(ax, family, sorted(points, key=lambda point: point.accuracy_area), colour)

    faint: dict[str, Any] = {"color": "grey", "linewidth": 0.9, "zorder": 0}
    if frontier.plain is not None:
        plain, cost = frontier[frontier.plain], frontier.goal.max_cost
        ax.axvline(plain.accuracy_area - cost, linestyle="--", label=f"a cost of {cost:g}", **faint)
        if not math.isnan(plain.null_gap):
            ax.axhline(plain.null_gap, linestyle=":", label="the gap by chance", **faint)
    if frontier.chosen is not None:
        chosen = frontier[frontier.chosen]
        ring: dict[str, Any] = {"markersize": 15, "fillstyle": "none", "color": "black"}
        place = chosen.accuracy_area, chosen.precision_gap_area
        ax.plot(*place, "o", label="chosen on validation rows", **ring)
    ax.set_xlabel("Accuracy area (higher is better)")
    ax.set_ylabel("Precision gap area (lower is better)")
    ax.set_title(f"{frontier.rows:,} rows, with 95% intervals", loc="left", fontsize="medium")
    ax.set_ylim(bottom=0)
    ax.spines[["top", "right"]].set_visible(False)
    legend = ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


def _draw(ax: "Axes", family: str, points: list[Any], colour: str) -> None:
    xs, ys = [p.accuracy_area for p in points], [p.precision_gap_area for p in points]
    needs_group = points[0].needs_group
    label = printable(family) + (" (needs the group)" if needs_group else "")
    ax.plot(xs, ys, marker="s" if needs_group else "o", color=colour, label=label)
    for point, x, y in zip(points, xs, ys, strict=True):
        left, right = point.intervals["accuracy_area"]
        low, high = point.intervals["precision_gap_area"]
        ax.hlines(y, left, right, colors=colour, alpha=0.3, linewidth=1)
        ax.vlines(x, low, high, colors=colour, alpha=0.3, linewidth=1)
        if point.lam is not None:
            offset: dict[str, Any] = {"xytext": (5, 5), "textcoords": "offset points"}
            ax.annotate(f"λ={point.lam:g}", (x, y), color=colour, fontsize="x-small", **offset)
