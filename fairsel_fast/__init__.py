"""Fair selective classification for PyTorch, on fused C++ and CUDA kernels."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairsel_fast.metrics import (
        CoverageAreas,
        CoverageCurves,
        RowError,
        ScoreGaps,
        coverage_areas,
        coverage_curves,
        score_gaps,
    )
    from fairsel_fast.nn import SufficiencyRegularizer, sufficiency_loss
    from fairsel_fast.ops import backend_info

__version__ = "0.1.0"

__all__ = [
    "CoverageAreas",
    "CoverageCurves",
    "RowError",
    "ScoreGaps",
    "SufficiencyRegularizer",
    "backend_info",
    "coverage_areas",
    "coverage_curves",
    "score_gaps",
    "sufficiency_loss",
]


def _load() -> None:
    for layer in ("ops", "metrics", "nn"):
        module = import_module(f"{__name__}.{layer}")
        globals().update(
            {name: getattr(module, name) for name in module.__all__ if name in __all__}
        )


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _load()
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# The names load on first use, so that `fairsel --help` does not wait for torch. Where torch is
# loaded already they load now, since torch.compile cannot trace an import.
if sys.modules.get("torch"):
    _load()
