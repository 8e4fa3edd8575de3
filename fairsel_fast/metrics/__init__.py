"""What abstention does to each group, and how far a score is from fair."""

from fairsel_fast.metrics.areas import CoverageAreas, coverage_areas
from fairsel_fast.metrics.curves import CoverageCurves, coverage_curves
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.metrics.gaps import ScoreGaps, score_gaps
from fairsel_fast.metrics.groups import NamedGroups
from fairsel_fast.metrics.identities import Identities
from fairsel_fast.metrics.intersections import intersect
from fairsel_fast.ops.checks import RowError

__all__ = [
    "CoverageAreas",
    "CoverageCurves",
    "DecisionCounts",
    "Identities",
    "NamedGroups",
    "RowError",
    "ScoreGaps",
    "coverage_areas",
    "coverage_curves",
    "intersect",
    "score_gaps",
]
