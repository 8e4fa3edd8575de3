"""The sufficiency regularizer, as a function and as a module."""

from fairsel_fast.nn.regularizer import SufficiencyRegularizer, sufficiency_loss

__all__ = ["SufficiencyRegularizer", "sufficiency_loss"]
