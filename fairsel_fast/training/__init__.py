"""One training loop, the methods that plug into it, and the folder that a run leaves."""

from fairsel_fast.training.recipes import Settings, make_settings
from fairsel_fast.training.run import Run, train

__all__ = ["Run", "Settings", "make_settings", "train"]
