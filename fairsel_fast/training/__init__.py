"""One training loop, the methods that plug into it, and the folder that a run leaves."""

from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.training.comparison.calibrated import Calibrated
from fairsel_fast.training.comparison.results import Comparison
from fairsel_fast.training.comparison.runner import compare
from fairsel_fast.training.folder import SavedRun, is_finished, read_run
from fairsel_fast.training.frontier import Frontier
from fairsel_fast.training.mending.fitting import mend
from fairsel_fast.training.mending.remedy import Remedy
from fairsel_fast.training.mending.result import Mending
from fairsel_fast.training.recipes import load_data, make_settings
from fairsel_fast.training.run import Run, train
from fairsel_fast.training.saved import load, predict_file
from fairsel_fast.training.settings import Settings

__all__ = [
    "UNKNOWN",
    "Calibrated",
    "Comparison",
    "Frontier",
    "Mending",
    "Remedy",
    "Run",
    "SavedRun",
    "Settings",
    "Split",
    "Splits",
    "compare",
    "is_finished",
    "load",
    "load_data",
    "make_settings",
    "mend",
    "predict_file",
    "read_run",
    "train",
]
