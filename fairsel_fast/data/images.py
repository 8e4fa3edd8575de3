"""Inputs from image files."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from fairsel_fast.data.extras import require
from fairsel_fast.data.sources import DatasetSource, Resources, UnreadableRow
from fairsel_fast.tables.table import Table

log = logging.getLogger(__name__)
RESNET = "timm/resnet50.tv_in1k"
SIZE = 224
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
LISTED_FILES = 3
# The backbones halve an image five times, and batch normalisation needs more than one pixel.
MIN_SIZE = 33
# Up to this many images are decoded before training. Of more, only the headers are read.
DECODED_AHEAD = 5000
CHECKED_AT_ONCE = 1024
# Scanners and cameras store this many bits in a 16-bit file.
DEPTHS = (8, 10, 12, 14, 16)
EACH_ITS_OWN = 0


@dataclass(frozen=True)
class ImageFiles(Dataset[Tensor]):
    """Each file as RGB bytes of shape [3, size, size]. The model scales them, on its device.

    Attributes:
        crop: keep the central square; otherwise the whole image is squeezed into one.
        bits: how many of its bits a 16-bit grey file uses. One depth serves all files, since
            stretching each by itself would erase how bright it is. With EACH_ITS_OWN, for a
            model that was trained on 8 bits, each file is taken at the least depth that holds it.
        locate: says where the user's table names a row's file.
    """

    folder: Path
    names: Sequence[str]
    size: int
    crop: bool
    bits: int | None = None
    locate: Callable[[int], str] | None = None

    def __getitem__(self, row: int) -> Tensor:
        from PIL import Image, ImageOps

        size = self.size, self.size
        with self._opened(row) as image:
            image.draft(None, size)  # A large JPEG decodes far faster at a smaller scale.
            ImageOps.exif_transpose(image, in_place=True)
            if _is_deep(image):
                image = Image.fromarray(self._as_bytes(_deep_pixels(image)))
            image = image.convert("L" if image.mode == "L" else "RGB")
        resize = ImageOps.fit if self.crop else Image.Image.resize
        pixels = np.atleast_3d(np.array(resize(image, size, Image.Resampling.BILINEAR)))
        return torch.from_numpy(pixels).permute(2, 0, 1).expand(3, -1, -1)

    def check(self, row: int, decode: bool) -> int | UnreadableRow:
        """What is wrong with a file; or else its brightest value if it is 16-bit grey, or 0."""
        try:
            with self._opened(row) as image:
                if _is_deep(image):
                    pixels = _deep_pixels(image)
                    self._as_bytes(pixels)
                    return int(pixels.max())
                if decode:
                    image.draft(None, (1, 1))
                    image.load()
        except UnreadableRow as error:
            return error
        return 0

    def _as_bytes(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        brightest = int(pixels.max())
        if brightest >> (bits := self.bits or _depth_for(brightest)):
            raise ValueError(
                f"it has values up to {brightest:,}, and the model takes images of {bits} bits"
            )
        return np.asarray(pixels >> (bits - 8), np.uint8)

    @contextmanager
    def _opened(self, row: int) -> Iterator[Any]:
        from PIL import Image, UnidentifiedImageError

        path = self.folder / self.names[row]
        try:
            with Image.open(path, formats=FORMATS) as image:
                yield image
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, UnidentifiedImageError):
                cause = f"it is not in one of the formats {', '.join(FORMATS)}"
            place = f"{self.locate(row)}: " if self.locate else ""
            raise UnreadableRow(f"{place}cannot read the image {path}: {cause}") from error


def _depth_for(brightest: int) -> int:
    return next((bits for bits in DEPTHS if not brightest >> bits), DEPTHS[-1])


def _is_deep(image: Any) -> bool:
    """Whether it is grey of over 8 bits, which Pillow would clip. Deep colour it scales itself."""
    return bool(image.mode.startswith(("I", "F")))


def _deep_pixels(image: Any) -> NDArray[Any]:
    pixels = np.asarray(image)
    if pixels.dtype.kind == "f" or pixels.min() < 0:
        raise ValueError("its pixels are fractions or negative; save it with 8 or 16 unsigned bits")
    return pixels


@dataclass(frozen=True)
class _TableRows:
    """Names a row after its table has been closed, or in a worker process."""

    path: Path
    rows: NDArray[np.intp] | None  # Where the rows in use are in the file, unless all are.

    def __call__(self, row: int) -> str:
        return f"{self.path}, row {(row if self.rows is None else self.rows[row]) + 1}"


class ImageSource(DatasetSource):
    """`description` is the `image` part of a run's preprocessing. `prepare` fills in its `bits`."""

    def __init__(
        self,
        folder: Path,
        names: Sequence[str],
        description: dict[str, Any],
        table: Table | None = None,
    ) -> None:
        require("PIL", "vision")
        size, crop, bits = description["size"], description["crop"], description.get("bits")
        if size < MIN_SIZE:
            raise ValueError(f"image_size must be at least {MIN_SIZE}, not {size}")
        locate = None if table is None else _TableRows(table.path, table.taken)
        self.files = ImageFiles(folder, names, size, crop, bits, locate)
        self.description = description
        self._checked = torch.zeros(len(names), dtype=torch.bool)
        super().__init__(self.files)

    @classmethod
    def of_column(cls, table: Table, description: dict[str, Any]) -> "ImageSource":
        """Relative paths start at the table's folder, or for a data frame at the working one."""
        column = image_column(description)
        names = table.texts(column)
        if "" in names:
            raise table.cell_error(column, names.index(""), "the path of an image")
        return cls(table.path.parent, names, description, table)

    def prepare(self, rows: Tensor, resources: Resources) -> None:
        super().prepare(rows, resources)
        pending, decode = rows[~self._checked[rows]].tolist(), len(rows) <= DECODED_AHEAD
        faults, brightest = [], 0
        with ThreadPoolExecutor(max(torch.get_num_threads(), resources.workers)) as threads:
            for start in range(0, len(pending), CHECKED_AT_ONCE):
                part = pending[start : start + CHECKED_AT_ONCE]
                for outcome in threads.map(lambda row: self.files.check(row, decode), part):
                    if isinstance(outcome, UnreadableRow):
                        faults.append(str(outcome))
                    else:
                        brightest = max(brightest, outcome)
                resources.progress("Checking images", start + len(part), len(pending))
        if faults:
            shown = "".join(f"\n  {fault}" for fault in faults[:LISTED_FILES])
            more = f"\n  and {len(faults) - LISTED_FILES:,} more" * (len(faults) > LISTED_FILES)
            raise ValueError(
                f"{len(faults):,} of {len(rows):,} images cannot be read:{shown}{more}"
            )
        if brightest and self.files.bits is None:
            bits = self.description["bits"] = _depth_for(brightest)
            self.dataset = self.files = replace(self.files, bits=bits)
            log.info("The 16-bit images reach %d, so they are read as %d bits.", brightest, bits)
        self._checked[rows] = True

    def identity(self) -> bytes:
        return hashlib.sha256("\n".join(self.files.names).encode()).digest()


def describe_images(
    encoder: str, size: int, augment: bool, *, crop: bool = False, column: str = "image"
) -> dict[str, Any]:
    return {"column": column, "encoder": encoder, "size": size, "crop": crop, "augment": augment}


def image_column(description: Mapping[str, Any]) -> str:
    return str(description.get("column", "image"))  # Runs of format 1 name no column.
