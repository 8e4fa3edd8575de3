"""The networks that the methods train."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from fairsel_fast.nn.gaussian import GaussianNetwork

HIDDEN_UNITS = 80  # As in the paper.


class Classifier(nn.Module):
    """Any featurizer with `width` outputs, under a linear layer.

    Logits have shape [rows] for two classes, and [rows, classes] for more.
    """

    output: Any  # nn.Linear, unless a subclass says otherwise
    # The width of the inputs, if they are fixed features and the featurizer only hidden layers.
    input_width: int | None = None

    def __init__(self, featurizer: nn.Module, width: int, classes: int = 2) -> None:
        super().__init__()
        self.featurizer = featurizer
        self.output = nn.Linear(width, 1 if classes == 2 else classes)

    def forward(self, inputs: Any) -> Tensor:
        return self.logits(self.featurizer(inputs))

    def logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.output(features)
        return logits.squeeze(1)

    def param_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]


class StochasticClassifier(Classifier):
    """A frozen featurizer under layers of Gaussian weights."""

    def __init__(self, featurizer: nn.Module, gaussians: GaussianNetwork) -> None:
        nn.Module.__init__(self)
        self.featurizer, self.output = featurizer, gaussians

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.featurizer.eval()
        return self


def perceptron(
    inputs: int,
    width: int | Sequence[int],
    classes: int = 2,
    activation: type[nn.Module] = nn.SELU,
) -> Classifier:
    """`width` is that of the one hidden layer, or of each."""
    sizes = [inputs, width] if isinstance(width, int) else [inputs, *width]
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
    model = Classifier(nn.Sequential(*layers), sizes[-1], classes)
    model.input_width = inputs
    return model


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
