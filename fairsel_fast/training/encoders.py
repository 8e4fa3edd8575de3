"""Pretrained image and text models as featurizers, which training fine-tunes."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fairsel_fast.data.extras import require, unloadable
from fairsel_fast.data.text_encoder import TextEncoder, mean_of_last_layer
from fairsel_fast.training.model import HIDDEN_UNITS, Classifier, feature_width

BACKBONE_FILES = ("config.json", "model.safetensors")
# The most that augmentation zooms in, shifts, turns, brightens and raises the contrast.
ZOOM, SHIFT, DEGREES, BRIGHTNESS, CONTRAST = 0.15, 0.05, 10, 0.1, 0.2
NEW_LAYERS_LR = 1e-3
_BATCH_NORMALISED = re.compile("resne[txs]|densenet|efficientnet|mobilenet|regnet|inception")


def has_encoder(preprocessing: Mapping[str, Any]) -> bool:
    """Whether the model holds a pretrained encoder. A frozen one for text stays outside it."""
    return "image" in preprocessing or bool(preprocessing.get("text", {}).get("fine_tune"))


def with_encoder(preprocessing: Mapping[str, Any], classes: int) -> Classifier:
    """A linear layer on the encoder, and on a hidden layer for any numbers and categories."""
    encoder: nn.Module
    if image := preprocessing.get("image"):
        encoder, width = _load_backbone(image)
    else:
        pretrained = TextEncoder(preprocessing["text"]["encoder"])
        encoder, width = TextBackbone(pretrained.model), pretrained.width
    if features := preprocessing.get("width"):
        return _ClassifierWithFeatures(
            _SideBySide(encoder, features), width + HIDDEN_UNITS, classes
        )
    return Classifier(encoder, width, classes)


class TextBackbone(nn.Module):
    """A transformer's mean token. It takes a dict of `input_ids` and `attention_mask`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Mapping[str, Tensor]) -> Tensor:
        return mean_of_last_layer(self.network, tokens)


class Backbone(nn.Module):
    """An image model from timm.

    It takes RGB bytes, which are a quarter as much to send to a GPU as scaled floats.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, augment: bool = False) -> None:
        super().__init__()
        self.network, self.augment = network, augment
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(network.pretrained_cfg[name]))

    def forward(self, images: Tensor) -> Tensor:
        if images.is_floating_point() and not torch.compiler.is_compiling():
            _refuse_scaled(images)
        pixels = images.to(self.mean.dtype)
        pixels = augmented(pixels) if self.augment and self.training else pixels
        scaled = (pixels - self.mean[:, None, None]) / self.std[:, None, None]
        features: Tensor = self.network(scaled.contiguous(memory_format=torch.channels_last))
        return features


def _refuse_scaled(images: Tensor) -> None:
    """Scaled pixels would all look black, and get one and the same prediction."""
    low, high = map(float, images.detach().aminmax())
    if low < 0 or 0 < high <= 1:
        raise ValueError(
            f"the model takes RGB pixels from 0 to 255 and scales them itself, but these run from "
            f"{low:.3g} to {high:.3g}; pass uint8 images that have not been scaled or normalised"
        )


def augmented(pixels: Tensor) -> Tensor:
    """Each image is zoomed, shifted, turned and lit at random, on its device.

    None is mirrored, since that would put the heart on the wrong side of an X-ray. The draws come
    from torch's generator and not from the workers', so their number does not change the run.
    """
    zoom, across, down, turn, brightness, contrast = (
        2 * pixels.new_empty(6, len(pixels)).uniform_() - 1
    )
    scale, angle = 1 - ZOOM * zoom.abs(), math.radians(DEGREES) * turn
    cos, sin = scale * angle.cos(), scale * angle.sin()
    transforms = torch.stack([cos, -sin, 2 * SHIFT * across, sin, cos, 2 * SHIFT * down], 1)
    with torch.autocast(pixels.device.type, enabled=False):  # 16 bits cannot address a pixel.
        grid = nn.functional.affine_grid(transforms.view(-1, 2, 3), list(pixels.shape), False)
        moved = nn.functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    mean = moved.mean((1, 2, 3), keepdim=True)
    gain, lift = 1 + CONTRAST * contrast.view_as(mean), 1 + BRIGHTNESS * brightness.view_as(mean)
    return torch.clamp((moved - mean) * gain + mean * lift, 0, 255)


class _SideBySide(nn.Module):
    """It takes a pair: the encoder's inputs, and the rows' encoded numbers and categories."""

    def __init__(self, encoder: nn.Module, features: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.hidden = nn.Sequential(nn.Linear(features, HIDDEN_UNITS), nn.SELU())

    def forward(self, inputs: tuple[Any, Tensor]) -> Tensor:
        return torch.cat([self.encoder(inputs[0]), self.hidden(inputs[1])], 1)


class _ClassifierWithFeatures(Classifier):
    featurizer: _SideBySide

    def param_groups(self) -> list[dict[str, Any]]:
        """At an encoder's low rate, the new layers would learn nothing from their columns."""
        new = [*self.featurizer.hidden.parameters(), *self.output.parameters()]
        pretrained = list(self.featurizer.encoder.parameters())
        return [{"params": pretrained}, {"params": new, "lr": NEW_LAYERS_LR}]


def usual_backbone_lr(name: str) -> float:
    """A network with batch normalisation learns slowly at a rate that suits a transformer."""
    config = Path(name, BACKBONE_FILES[0])
    description = config.read_text("utf-8", "replace") if config.is_file() else name
    return 1e-3 if _BATCH_NORMALISED.search(description) else 1e-4


def _load_backbone(image: Mapping[str, Any]) -> tuple[Backbone, int]:
    """The backbone, and the width of its features."""
    name, size = image["encoder"], image["size"]
    timm = require("timm", "vision")
    try:
        folder = _backbone_folder(name)
        config = json.loads((folder / BACKBONE_FILES[0]).read_bytes())
        if "architecture" not in config:
            raise ValueError("it is not an image model of timm")
        # A transformer is built for one size, and timm then resamples its position embeddings.
        sized = {"img_size": size} if config["pretrained_cfg"].get("fixed_input_size") else {}
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **sized)
        backbone = Backbone(network, image.get("augment", False))
        width = feature_width(backbone, torch.zeros(1, 3, size, size, dtype=torch.uint8))
    except Exception as error:  # The hub, safetensors and timm each raise their own kinds.
        raise unloadable(name, error) from error
    return backbone, width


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
