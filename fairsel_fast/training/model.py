"""The networks that the methods train."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from fairsel_fast.data.extras import require, unloadable
from fairsel_fast.nn.gaussian import GaussianNetwork

BACKBONE_FILES = ("config.json", "model.safetensors")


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


class Backbone(nn.Module):
    """A pretrained image model from timm, as a featurizer.

    It takes RGB bytes, which are a quarter as much to send to a GPU as scaled floats.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(network.pretrained_cfg[name]))

    def forward(self, images: Tensor) -> Tensor:
        scaled = (images - self.mean[:, None, None]) / self.std[:, None, None]
        features: Tensor = self.network(scaled.contiguous(memory_format=torch.channels_last))
        return features


def fine_tuned(preprocessing: Mapping[str, Any], classes: int) -> Classifier:
    name, size = preprocessing["image"]["encoder"], preprocessing["image"]["size"]
    timm = require("timm", "vision")
    try:
        network = timm.create_model(
            f"local-dir:{_backbone_folder(name)}", pretrained=True, num_classes=0
        )
        backbone = Backbone(network)
        width = feature_width(backbone, torch.zeros(1, 3, size, size, dtype=torch.uint8))
    except Exception as error:  # The hub, safetensors and timm each raise their own kinds.
        raise unloadable(name, error) from error
    return Classifier(backbone, width, classes)


def _backbone_folder(name: str) -> Path:
    """Left to find the weights itself, timm would fall back on a pickle."""
    if Path(name).is_dir():
        paths = [Path(name, file) for file in BACKBONE_FILES]
    else:
        download = require("huggingface_hub", "vision").hf_hub_download
        paths = [
            Path(download(name if "/" in name else f"timm/{name}", file)) for file in BACKBONE_FILES
        ]
    for path in paths:
        if not path.is_file():
            raise ValueError(f"{path} does not exist")
    return paths[0].parent
