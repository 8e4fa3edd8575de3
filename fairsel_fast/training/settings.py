"""What a run is asked to do."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairsel_fast.common.errors import ArgumentError

CHOICES = {
    "precision": ("float32", "bfloat16", "float16"),
    "lr_schedule": ("constant", "cosine"),
    "keep": ("last", "best"),
    "class_weight": (None, "balanced"),
}
AUTO = "auto"  # `lam` is then chosen on the validation rows, and `head_lr` by the features' width.
TABLE, CUSTOM = "table", "custom"
_SINCE_FORMAT_2 = {"since": 2}  # Of a run folder. An earlier one had the default.
_WILDCARDS = re.compile(r"[-_.]*[*?]+")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`make_settings` fills in the defaults. Equal settings describe the same run."""

    dataset: str
    method: str
    method_options: dict[str, Any]
    data_options: dict[str, Any] = field(default_factory=dict)
    epochs: int
    seed: int = 0
    batch_size: int = 128
    lr: float = 1e-3
    weight_decay: float = field(default=0.0, metadata=_SINCE_FORMAT_2)
    lr_schedule: str = field(default="constant", metadata=_SINCE_FORMAT_2)
    class_weight: str | None = field(default=None, metadata=_SINCE_FORMAT_2)
    keep: str = field(default="last", metadata=_SINCE_FORMAT_2)
    precision: str = "float32"
    validation: bool = True
    limit: int | None = None
    # A run may go on elsewhere. That its rows are the same is checked by their fingerprint.
    data: str | None = field(default=None, compare=False)
    device: str = field(default="cpu", compare=False)
    workers: int = field(default=0, compare=False)
    cuda_graph: bool = field(default=False, compare=False, metadata={"saved": False})

    def __post_init__(self) -> None:
        least = {"epochs": 1, "batch_size": 1, "seed": 0, "limit": 1, "workers": 0}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and value < bound:
                raise ValueError(f"{name} must be at least {bound}, not {value}")
        if not 0 < self.lr < math.inf:
            raise ValueError(f"lr must be finite and above 0, not {self.lr}")
        if not 0 <= self.weight_decay < math.inf:
            raise ValueError(f"weight_decay must be finite and at least 0, not {self.weight_decay}")
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                allowed = ", ".join(filter(None, choices))
                raise ValueError(f"{name} must be one of {allowed}, not {value!r}")
        if self.cuda_graph and self.lr_schedule != "constant":
            raise ArgumentError("cuda_graph", "replays one learning rate, so it takes no schedule")

    @property
    def fine_tunes(self) -> bool:
        """Whether the featurizer is a pretrained encoder, and not layers on fixed inputs."""
        return has_images(self.data_options) or bool(self.data_options.get("fine_tune"))

    @property
    def chooses_lam(self) -> bool:
        return self.method_options.get("lam") == AUTO

    @property
    def name(self) -> str:
        """The data set's name, or the stem of the user's file. It is fit to name a folder."""
        if self.dataset != TABLE or not self.data:
            return self.dataset
        # `loans-*.parquet` and `loans/**/*.parquet` are both called loans.
        stems = (_WILDCARDS.sub("", Path(part).stem) for part in reversed(Path(self.data).parts))
        return next(filter(None, stems), TABLE)


def has_images(data_options: Mapping[str, Any]) -> bool:
    if "image" in data_options:  # A table has images only if their column is named.
        return data_options["image"] is not None
    return "image_size" in data_options
