"""The sufficiency regularizer, as a function and as a module."""

from fairsel_fast.nn.functional import sufficiency_loss
from fairsel_fast.nn.regularizer import SufficiencyRegularizer

__all__ = ["SufficiencyRegularizer", "sufficiency_loss"]
