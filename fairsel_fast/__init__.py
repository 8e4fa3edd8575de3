"""Fair selective classification for PyTorch, on fused C++ and CUDA kernels."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairsel_fast.decisions.budget import budget_threshold
    from fairsel_fast.decisions.calibrator import GroupCalibrator
    from fairsel_fast.decisions.certify import certify_threshold
    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.decisions.watching.monitor import Monitor
    from fairsel_fast.metrics import (
        BiasAUCs,
        CoverageAreas,
        CoverageCurves,
        DecisionCounts,
        Disparities,
        GroupRisks,
        Harm,
        Identities,
        InputWarning,
        Margins,
        ModelDifference,
        NamedGroups,
        OwnCoverageGap,
        RiskAreas,
        RiskCurves,
        RowError,
        ScoreGaps,
        SteadyGap,
        coverage_areas,
        coverage_curves,
        intersect,
        score_gaps,
        selection_ratios,
    )
    from fairsel_fast.nn import (
        HeadOutput,
        ParityPenalty,
        SufficiencyHead,
        SufficiencyRegularizer,
        sufficiency_loss,
    )
    from fairsel_fast.ops import backend_info
    from fairsel_fast.report.audit import Audit, Audits
    from fairsel_fast.report.tally import Tally, tally

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "Audits",
    "BiasAUCs",
    "CoverageAreas",
    "CoverageCurves",
    "DecisionCounts",
    "Disparities",
    "GroupCalibrator",
    "GroupRisks",
    "Harm",
    "HeadOutput",
    "Identities",
    "InputWarning",
    "Margins",
    "ModelDifference",
    "Monitor",
    "NamedGroups",
    "OwnCoverageGap",
    "ParityPenalty",
    "RiskAreas",
    "RiskCurves",
    "RowError",
    "ScoreGaps",
    "SteadyGap",
    "SufficiencyHead",
    "SufficiencyRegularizer",
    "Tally",
    "ThresholdRule",
    "backend_info",
    "budget_threshold",
    "certify_threshold",
    "coverage_areas",
    "coverage_curves",
    "intersect",
    "score_gaps",
    "selection_ratios",
    "sufficiency_loss",
    "tally",
]

# These need SciPy or Rich, which most programs can do without.
_LATE = {
    "Audit": "report.audit",
    "Audits": "report.audit",
    "GroupCalibrator": "decisions.calibrator",
    "Tally": "report.tally",
    "ThresholdRule": "decisions.rule",
    "Monitor": "decisions.watching.monitor",
    "budget_threshold": "decisions.budget",
    "certify_threshold": "decisions.certify",
    "tally": "report.tally",
}


def _load() -> None:
    for layer in ("ops", "metrics", "nn"):
        module = import_module(f"{__name__}.{layer}")
        names = set(module.__all__).intersection(__all__)
        globals().update({name: getattr(module, name) for name in names})


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _LATE:
        return getattr(import_module(f"{__name__}.{_LATE[name]}"), name)
    _load()
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# The names load on first use, so that `fairsel --help` does not wait for torch. Where torch is
# loaded already they load now, since torch.compile cannot trace an import.
if sys.modules.get("torch"):
    _load()
