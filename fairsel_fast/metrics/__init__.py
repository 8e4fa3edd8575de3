"""What abstention does to each group, and how far a score is from fair."""

from fairsel_fast.common.errors import RowError
from fairsel_fast.inputs.groups import NamedGroups, intersect
from fairsel_fast.inputs.identities import Identities
from fairsel_fast.inputs.input_warnings import InputWarning
from fairsel_fast.metrics.areas import CoverageAreas, coverage_areas
from fairsel_fast.metrics.bias_aucs import BiasAUCs
from fairsel_fast.metrics.curves import CoverageCurves, coverage_curves
from fairsel_fast.metrics.decisions import DecisionCounts
from fairsel_fast.metrics.gap_variants import OwnCoverageGap, SteadyGap
from fairsel_fast.metrics.gaps import ScoreGaps, score_gaps
from fairsel_fast.metrics.group_risks import GroupRisks, RiskCurves
from fairsel_fast.metrics.margins import Margins
from fairsel_fast.metrics.risk import RiskAreas
from fairsel_fast.metrics.selection import selection_ratios
from fairsel_fast.metrics.uncertainty.difference import ModelDifference
from fairsel_fast.metrics.uncertainty.harms import Disparities, Harm

__all__ = [
    "BiasAUCs",
    "CoverageAreas",
    "CoverageCurves",
    "DecisionCounts",
    "Disparities",
    "GroupRisks",
    "Harm",
    "Identities",
    "InputWarning",
    "Margins",
    "ModelDifference",
    "NamedGroups",
    "OwnCoverageGap",
    "RiskAreas",
    "RiskCurves",
    "RowError",
    "ScoreGaps",
    "SteadyGap",
    "coverage_areas",
    "coverage_curves",
    "intersect",
    "score_gaps",
    "selection_ratios",
]
