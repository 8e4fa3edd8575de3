"""The network that the methods train."""

from torch import Tensor, nn


class Classifier(nn.Module):
    """Any featurizer with `width` outputs, under a linear layer that gives one logit a row."""

    def __init__(self, featurizer: nn.Module, width: int) -> None:
        super().__init__()
        self.featurizer = featurizer
        self.output = nn.Linear(width, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.logits(self.featurizer(inputs))

    def logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.output(features)
        return logits.squeeze(1)


def perceptron(inputs: int, width: int) -> Classifier:
    return Classifier(nn.Sequential(nn.Linear(inputs, width), nn.SELU()), width)


def task_loss(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(
        logits, labels.to(logits.dtype), reduction=reduction
    )
