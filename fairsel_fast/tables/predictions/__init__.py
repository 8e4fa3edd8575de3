"""A file of predictions: its scores, labels and groups, and a second file joined to it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairsel_fast.tables.predictions.joins import Join
    from fairsel_fast.tables.predictions.labels import Classes
    from fairsel_fast.tables.predictions.reader import Predictions

__all__ = ["Classes", "Join", "Predictions"]

# The names load on first use, since a tally reads labels without torch.
_MODULES = {"Classes": "labels", "Join": "joins", "Predictions": "reader"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
