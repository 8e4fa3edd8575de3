"""The figures of a comparison that show what abstention does, from each seed's predictions."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.wording import counted
from fairsel_fast.metrics import coverage_curves
from fairsel_fast.ops.class_confidence import class_confidence
from fairsel_fast.report.figures.drawing import (
    COLOURS,
    FAINT,
    GREY,
    group_colours,
    group_entries,
    heading_of,
    label,
    legend,
    mean_and_range,
    one_against_another,
    panels,
    row_styles,
    sweeps,
)
from fairsel_fast.training.comparison.results import Comparison, Row
from fairsel_fast.training.evaluation import numbered_groups

POINTS = 200
DASHES = ("-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (9, 3)))
BINS = 60
# The quantiles of the margins that are drawn, lest a few huge ones squeeze the rest into one bin.
# Less is cut from the left, where the confident errors are.
SHOWN = (0.002, 0.98)


@dataclass(frozen=True)
class RowCurves:
    """One row's test split in every seed. Groups are indexed by id, and NaN is undefined."""

    row: Row
    coverage: NDArray[Any]  # [points]; the mean over seeds, which differ only where scores tie
    accuracy: NDArray[Any]  # [seeds, points]
    precision: NDArray[Any]  # [groups, seeds, points]
    margins: list[NDArray[Any]]  # for each group, its rows in all seeds


def row_curves(comparison: Comparison, row: Row) -> RowCurves:
    num_groups = len(comparison.group_names)
    coverage, accuracy = np.empty((2, len(row.trials), POINTS))
    precision = np.full((num_groups, len(row.trials), POINTS), np.nan)
    by_seed = []
    for index, trial in enumerate(row.trials):
        labels, groups, logits = trial.predictions()
        curves = coverage_curves(
            labels,
            logits=logits,
            points=POINTS,
            positive_class=comparison.positive_class,
            **numbered_groups(groups),
        )
        coverage[index], accuracy[index] = curves.coverage.numpy(), curves.accuracy.numpy()
        precision[np.array(curves.groups, int), index] = curves.group_precision.numpy()
        signed = signed_confidence(labels, logits).float()
        members = (groups == 1).T if groups.dim() == 2 else map(groups.eq, range(num_groups))
        by_seed.append([signed[rows].numpy() for rows in members])
    pooled = [np.concatenate(seeds) for seeds in zip(*by_seed, strict=True)]
    return RowCurves(row, coverage.mean(0), accuracy, precision, pooled)


def signed_confidence(labels: Tensor, logits: Tensor) -> Tensor:
    """The confidence of a right prediction, and minus that of a wrong one."""
    if logits.dim() == 1:
        return torch.where(labels == 1, logits, -logits) / 2
    confidence, predictions = class_confidence(logits)
    return torch.where(predictions == labels, confidence, -confidence)


def accuracy(comparison: Comparison, curves: Sequence[RowCurves]) -> Figure:
    heading = heading_of(comparison, "Accuracy", "mean and range of")
    figure, (panel,) = panels([""], heading, "Coverage", "Accuracy of the accepted rows")
    by_name, entries = {curve.row.name: curve for curve in curves}, []
    for rows, colour in zip(sweeps(comparison).values(), cycle(COLOURS)):
        for row, dashes in zip(rows, cycle(DASHES)):
            curve = by_name[row.name]
            style: dict[str, Any] = {"color": colour, "linestyle": dashes}
            mean_and_range(panel, curve.coverage, curve.accuracy, **style)
            entries.append((row.name, style))
    panel.set_xlim(0, 1)
    legend(figure, entries)
    return figure


def precision(comparison: Comparison, curves: Sequence[RowCurves]) -> Figure:
    heading = heading_of(comparison, "Precision by group", "mean and range of")
    figure, axes = panels([row.name for row in comparison.rows], heading, "Coverage", "Precision")
    colours = group_colours(_group_sizes(curves[0]))
    for panel, curve in zip(axes, curves, strict=True):
        for group, seeds in enumerate(curve.precision):
            if group in colours:
                mean_and_range(panel, curve.coverage, seeds, color=colours[group])
            else:
                mean_and_range(panel, curve.coverage, seeds, band=False, **FAINT)
        _mark_undefined(panel, curve.row)
    axes[0].set_xlim(0, 1)
    entries = group_entries(comparison, colours)
    if others := len(_group_sizes(curves[0])) - len(colours):
        entries.append((f"{others} others", {"color": GREY}))
    legend(figure, entries, "Group")
    return figure


def margins(comparison: Comparison, curves: Sequence[RowCurves]) -> Figure:
    heading = heading_of(comparison, "Margins by group", "pooled over")
    titles = [row.name for row in comparison.rows]
    figure, axes = panels(titles, heading, "Margin (below 0 is wrong)", "Density")
    colours = group_colours(_group_sizes(curves[0]))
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
    legend(figure, group_entries(comparison, colours), "Largest groups" if cut else "Group")
    return figure


def tradeoff(comparison: Comparison) -> Figure:
    """The areas by which a row is chosen, in each split that has the flags for them."""
    figure, axes = one_against_another(
        comparison,
        "The two areas",
        ("accuracy_area", "Accuracy area (higher is better)"),
        ("precision_gap_area", "Precision gap area (lower is better)"),
        comparison.area,
    )
    for panel, split in zip(axes, comparison.splits, strict=True):
        count = (
            comparison.frontiers[split] if comparison.is_steady(split) else comparison.goal
        ).min_count
        panel.set_title(f"{panel.get_title()}\nA precision counts from {counted(count, 'flag')}")
        if flagged := [row.name for row in comparison.rows if row.undefined_groups(split)]:
            _remark(panel, "A group's precision is never defined in some seeds of", flagged)
    legend(figure, list(row_styles(comparison).items()))
    return figure


def _group_sizes(curves: RowCurves) -> dict[int, int]:
    return {group: len(values) for group, values in enumerate(curves.margins) if len(values)}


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
