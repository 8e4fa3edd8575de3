"""Penalties to add to a loss, and a last layer that holds one."""

from fairsel_fast.nn.head import HeadOutput, SufficiencyHead
from fairsel_fast.nn.parity import ParityPenalty
from fairsel_fast.nn.regularizer import SufficiencyRegularizer, sufficiency_loss

__all__ = [
    "HeadOutput",
    "ParityPenalty",
    "SufficiencyHead",
    "SufficiencyRegularizer",
    "sufficiency_loss",
]
