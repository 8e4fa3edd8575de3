"""Inputs from image files."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from fairsel_fast.data.extras import require
from fairsel_fast.data.sources import DatasetSource, Resources, UnreadableRow

LISTED_FILES = 3
# The backbones halve an image five times, and batch normalisation needs more than one pixel.
MIN_SIZE = 33


@dataclass(frozen=True)
class ImageFiles(Dataset[Tensor]):
    """Each file as RGB bytes of shape [3, size, size]. The model scales them, on its device."""

    folder: Path
    names: Sequence[str]
    size: int
    crop: bool  # Keep the central square; otherwise the whole image is squeezed into one.

    def __getitem__(self, row: int) -> Tensor:
        from PIL import Image, ImageOps

        path, size = self.folder / self.names[row], (self.size, self.size)
        try:
            with Image.open(path, formats=("JPEG", "PNG")) as file:
                if file.mode.startswith("I"):
                    raise ValueError("it has more than 8 bits a channel")
                file.draft(None, size)  # A large JPEG decodes far faster at a smaller scale.
                image = file.convert("RGB")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UnreadableRow(f"cannot read the image {path}: {error}") from error
        resize = ImageOps.fit if self.crop else Image.Image.resize
        pixels = np.array(resize(image, size, Image.Resampling.BILINEAR))
        return torch.from_numpy(pixels).permute(2, 0, 1)


class ImageSource(DatasetSource):
    def __init__(self, folder: Path, names: Sequence[str], size: int, crop: bool) -> None:
        require("PIL", "vision")
        if size < MIN_SIZE:
            raise ValueError(f"image_size must be at least {MIN_SIZE}, not {size}")
        self.files = ImageFiles(folder, names, size, crop)
        self._found = torch.zeros(len(names), dtype=torch.bool)
        super().__init__(self.files)

    def describe(self, encoder: str) -> dict[str, Any]:
        """A run's `preprocessing`."""
        return {"image": {"encoder": encoder, "size": self.files.size, "crop": self.files.crop}}

    def prepare(self, rows: Tensor, resources: Resources) -> None:
        super().prepare(rows, resources)
        unseen = rows[~self._found[rows]].tolist()
        paths = (self.files.folder / self.files.names[row] for row in unseen)
        if missing := [path for path in paths if not (path.is_file() and path.stat().st_size)]:
            shown = "".join(f"\n  {path}" for path in missing[:LISTED_FILES])
            more = f"\n  and {len(missing) - LISTED_FILES:,} more" * (len(missing) > LISTED_FILES)
            raise ValueError(
                f"{len(missing):,} of {len(rows):,} images are missing or empty:{shown}{more}"
            )
        self._found[rows] = True

    def identity(self) -> bytes:
        return hashlib.sha256("\n".join(self.files.names).encode()).digest()
