"""A file of predictions: its scores, labels and groups, and a second file joined to it."""

from fairsel_fast.tables.predictions.joins import Join
from fairsel_fast.tables.predictions.labels import Classes
from fairsel_fast.tables.predictions.reader import Predictions

__all__ = ["Classes", "Join", "Predictions"]
