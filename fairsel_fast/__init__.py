"""Fair selective classification for PyTorch, on fused C++ and CUDA kernels."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairsel_fast.decisions.budget import budget_threshold
    from fairsel_fast.decisions.calibrator import GroupCalibrator
    from fairsel_fast.decisions.certify import certify_threshold
    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.metrics import (
        Audit,
        BiasAUCs,
        CoverageAreas,
        CoverageCurves,
        DecisionCounts,
        Disparities,
        Harm,
        Identities,
        InputWarning,
        Margins,
        ModelDifference,
        NamedGroups,
        OwnCoverageGap,
        RiskAreas,
        RowError,
        ScoreGaps,
        SteadyGap,
        coverage_areas,
        coverage_curves,
        intersect,
        score_gaps,
    )
    from fairsel_fast.nn import ParityPenalty, SufficiencyRegularizer, sufficiency_loss
    from fairsel_fast.ops import backend_info

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "BiasAUCs",
    "CoverageAreas",
    "CoverageCurves",
    "DecisionCounts",
    "Disparities",
    "GroupCalibrator",
    "Harm",
    "Identities",
    "InputWarning",
    "Margins",
    "ModelDifference",
    "NamedGroups",
    "OwnCoverageGap",
    "ParityPenalty",
    "RiskAreas",
    "RowError",
    "ScoreGaps",
    "SteadyGap",
    "SufficiencyRegularizer",
    "ThresholdRule",
    "backend_info",
    "budget_threshold",
    "certify_threshold",
    "coverage_areas",
    "coverage_curves",
    "intersect",
    "score_gaps",
    "sufficiency_loss",
]

# These need SciPy, which most programs can do without.
_DECISIONS = {
    "GroupCalibrator": "calibrator",
    "ThresholdRule": "rule",
    "budget_threshold": "budget",
    "certify_threshold": "certify",
}


def _load() -> None:
    for layer in ("ops", "metrics", "nn"):
        module = import_module(f"{__name__}.{layer}")
        globals().update(
            {name: getattr(module, name) for name in module.__all__ if name in __all__}
        )


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _DECISIONS:
        return getattr(import_module(f"{__name__}.decisions.{_DECISIONS[name]}"), name)
    _load()
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# The names load on first use, so that `fairsel --help` does not wait for torch. Where torch is
# loaded already they load now, since torch.compile cannot trace an import.
if sys.modules.get("torch"):
    _load()
