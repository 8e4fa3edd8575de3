"""Penalties to add to a loss."""

from fairsel_fast.nn.parity import ParityPenalty
from fairsel_fast.nn.regularizer import SufficiencyRegularizer, sufficiency_loss

__all__ = ["ParityPenalty", "SufficiencyRegularizer", "sufficiency_loss"]
