"""A pretrained image model from timm, as a featurizer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fairsel_fast.data.extras import require, unloadable
from fairsel_fast.training.model import Classifier, feature_width

FILES = ("config.json", "model.safetensors")


class Backbone(nn.Module):
    """Takes RGB bytes, which are a quarter as much to send to a GPU as scaled floats."""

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
        network = timm.create_model(f"local-dir:{_folder(name)}", pretrained=True, num_classes=0)
        backbone = Backbone(network)
        width = feature_width(backbone, torch.zeros(1, 3, size, size, dtype=torch.uint8))
    except Exception as error:  # The hub, safetensors and timm each raise their own kinds.
        raise unloadable(name, error) from error
    return Classifier(backbone, width, classes)


def _folder(name: str) -> Path:
    """Left to find the weights itself, timm would fall back on a pickle."""
    if Path(name).is_dir():
        paths = [Path(name, file) for file in FILES]
    else:
        download = require("huggingface_hub", "vision").hf_hub_download
        paths = [Path(download(name if "/" in name else f"timm/{name}", file)) for file in FILES]
    for path in paths:
        if not path.is_file():
            raise ValueError(f"{path} does not exist")
    return paths[0].parent
