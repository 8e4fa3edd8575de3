"""The network that the methods train."""

from typing import Any

import torch
from torch import Tensor, nn


class Classifier(nn.Module):
    """Any featurizer with `width` outputs, under a linear layer.

    Logits have shape [rows] for two classes, and [rows, classes] for more.
    """

    def __init__(self, featurizer: nn.Module, width: int, classes: int = 2) -> None:
        super().__init__()
        self.featurizer = featurizer
        self.output = nn.Linear(width, 1 if classes == 2 else classes)

    def forward(self, inputs: Any) -> Tensor:
        return self.logits(self.featurizer(inputs))

    def logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.output(features)
        return logits.squeeze(1)


def perceptron(inputs: int, width: int, classes: int = 2) -> Classifier:
    return Classifier(nn.Sequential(nn.Linear(inputs, width), nn.SELU()), width, classes)


def feature_width(featurizer: nn.Module, inputs: Any) -> int:
    """Found by trying it on a batch, which leaves its running statistics alone."""
    with torch.no_grad():
        features = featurizer.eval()(inputs)
    if not isinstance(features, Tensor) or features.dim() != 2:
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(f"the featurizer must return a tensor of [rows, width], not {found}")
    return features.shape[1]


def task_loss(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    if logits.dim() == 2:
        return nn.functional.cross_entropy(logits, labels, reduction=reduction)
    return nn.functional.binary_cross_entropy_with_logits(
        logits, labels.to(logits.dtype), reduction=reduction
    )
