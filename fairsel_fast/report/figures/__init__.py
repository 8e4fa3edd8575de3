"""A comparison's figures, drawn with Matplotlib."""

from matplotlib.figure import Figure

from fairsel_fast.report.figures.abstention import (
    accuracy,
    margins,
    precision,
    row_curves,
    tradeoff,
)
from fairsel_fast.report.figures.drawing import styled
from fairsel_fast.report.figures.gaps import reliability, subgroups, sufficiency
from fairsel_fast.training.comparison.results import Comparison


def comparison_figures(comparison: Comparison) -> dict[str, Figure]:
    """Every figure, by the name of its file."""
    curves = [row_curves(comparison, row) for row in comparison.rows]
    with styled():
        return {
            "accuracy": accuracy(comparison, curves),
            "precision": precision(comparison, curves),
            "margins": margins(comparison, curves),
            "tradeoff": tradeoff(comparison),
            "sufficiency": sufficiency(comparison),
            "subgroups": subgroups(comparison),
            "reliability": reliability(comparison),
        }
