"""Inputs from columns of text, beside any numbers and categories of the same rows."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.data.features import Encoding
from fairsel_fast.data.sources import InputSource, Resources, WithFeatures
from fairsel_fast.data.splits import Names, Split, Splits
from fairsel_fast.data.text_encoder import TextEncoder
from fairsel_fast.data.tokens import TokenSource

# Rows read from the cache at once: enough to make the reading cheap, few enough to stay small.
CHUNK_ROWS = 4096
# Raised when the cache's files, or the way that a text becomes a vector, change.
CACHE_FORMAT = 1
# An interruption loses at most this many rows.
BLOCK = 1024


class TextSource(InputSource):
    """A row's input is its `dense` part, if any, and then the vector of each of its texts."""

    def __init__(
        self,
        columns: Mapping[str, Sequence[str]],
        encoder: TextEncoder,
        dense: Tensor | None = None,
        cache: Path | None = None,
    ) -> None:
        self._caches = [
            EmbeddingCache(texts, encoder, cache or cache_root()) for texts in columns.values()
        ]
        self._dense = dense
        self._unembedded: tuple[list[Sequence[str]], TextEncoder] | None
        self._unembedded = list(columns.values()), encoder
        self._ready = torch.zeros(self._caches[0].shape[0], dtype=torch.bool)
        self._vectors: list[NDArray[np.float16]] = []

    def prepare(self, rows: Tensor, resources: Resources) -> None:
        if self._ready[rows].all():
            return
        if self._unembedded is None:
            raise ValueError("some rows were never embedded; load the data again")
        columns, encoder = self._unembedded
        for cache, texts in zip(self._caches, columns, strict=True):
            cache.fill(rows.numpy(), texts, encoder, resources)
        self._vectors = [cache.open() for cache in self._caches]
        self._ready[rows] = True
        self._unembedded = None  # Training needs neither the texts nor the encoder.

    def read(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[Tensor]:
        step = max(CHUNK_ROWS // len(batches[0]), 1)
        for start in range(0, len(batches), step):
            chunk = batches[start : start + step]
            rows = torch.cat(list(chunk))
            if not self._ready[rows].all():
                raise ValueError("these rows have not been embedded; call Splits.prepare first")
            parts = [] if self._dense is None else [self._dense[rows]]
            parts += [torch.from_numpy(vectors[rows.numpy()]) for vectors in self._vectors]
            inputs = torch.cat([part.to(device).float() for part in parts], dim=1)
            yield from inputs.split([len(batch) for batch in chunk])

    def identity(self) -> bytes:
        digest = hashlib.sha256("".join(cache.key for cache in self._caches).encode())
        if self._dense is not None:
            digest.update(self._dense.numpy().data)
        return digest.digest()


def text_source(
    columns: Mapping[str, Sequence[str]],
    encoder: TextEncoder,
    fine_tune: bool,
    dense: Tensor | None = None,
    cache: Path | None = None,
) -> InputSource:
    if not fine_tune:
        return TextSource(columns, encoder, dense, cache)
    tokens = TokenSource(columns, encoder)
    return tokens if dense is None else WithFeatures(tokens, dense)


def text_preprocessing(
    columns: Sequence[str], encoder: TextEncoder, fine_tune: bool, dense: Encoding
) -> dict[str, Any]:
    """`width` counts the inputs that training does not change, which frozen vectors are."""
    width = dense.width + (0 if fine_tune else encoder.width * len(columns))
    text = encoder.describe(columns) | {"fine_tune": fine_tune}
    return dense.describe() | {"text": text, "width": width}


def text_splits(
    column: str,
    texts: list[str],
    labels: NDArray[Any],
    groups: NDArray[Any],
    parts: NDArray[Any],
    *,
    validation: bool,
    encoder: str,
    fine_tune: bool,
    group_names: Names,
    notes: list[str],
    noun: str,
) -> Splits:
    """A data set whose only input is one column of text. `noun` is what a note calls its rows."""
    if count := texts.count(""):
        notes = [*notes, f"{noun} with no text: {count:,}. They are kept, as empty text."]
    pretrained = TextEncoder(encoder)
    return Splits.of(
        Split.from_source(text_source({column: texts}, pretrained, fine_tune), labels, groups),
        parts,
        validation,
        group_names=group_names,
        preprocessing=text_preprocessing([column], pretrained, fine_tune, Encoding({}, {})),
        notes=notes,
    )


def cache_root() -> Path:
    chosen = os.environ.get("FAIRSEL_CACHE")
    return Path(chosen) if chosen else Path.home() / ".cache" / "fairsel_fast"


class EmbeddingCache:
    """The vectors of one column of text, on disk. docs/datasets.md describes the format.

    It holds a row of float16 for each text, and a byte that says whether that has been written.
    Only the rows that a run uses are embedded, so a quick trial is a start on the full run.
    """

    def __init__(self, texts: Sequence[str], encoder: TextEncoder, root: Path) -> None:
        digest = hashlib.sha256(encoder.fingerprint.encode())
        for text in texts:
            digest.update(f"{len(text)}:{text}".encode())
        self.key = digest.hexdigest()[:32]
        self.folder = root / f"embeddings-v{CACHE_FORMAT}" / self.key
        self.shape = (len(texts), encoder.width)
        self._vectors, self._done = self.folder / "vectors.f16", self.folder / "done.u8"

    def fill(
        self,
        rows: NDArray[np.int64],
        texts: Sequence[str],
        encoder: TextEncoder,
        resources: Resources,
    ) -> None:
        """Embed those of `rows` that are not there yet. Other processes wait for their turn."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            self._create()
            pending = rows[np.fromfile(self._done, np.uint8)[rows] == 0]
            # Blocks are finished in this order, so a resumed run forms the very same batches.
            lengths = np.array([len(texts[row]) for row in pending.tolist()])
            pending = pending[np.argsort(-lengths, kind="stable")]
            for start in range(0, len(pending), BLOCK):
                resources.progress("Embedding text", len(rows) - len(pending) + start, len(rows))
                block = pending[start : start + BLOCK].tolist()
                vectors = encoder.embed([texts[row] for row in block], resources.device)
                # A row is marked only once its vector is safely on disk.
                _write_rows(self._vectors, block, vectors.astype("<f2"))
                _write_rows(self._done, block, np.ones((len(block), 1), np.uint8))
            if len(pending):
                resources.progress("Embedding text", len(rows), len(rows))

    def open(self) -> NDArray[np.float16]:
        return np.asarray(np.memmap(self._vectors, "<f2", "r", shape=self.shape))

    def _create(self) -> None:
        """Start afresh, unless both files are there at their full size."""
        rows, width = self.shape
        sizes = {self._done: rows, self._vectors: 2 * rows * width}
        if not all(path.is_file() and path.stat().st_size == size for path, size in sizes.items()):
            for path, size in sizes.items():
                with path.open("wb") as file:
                    file.truncate(size)


def _write_rows(path: Path, rows: Sequence[int], values: NDArray[np.generic]) -> None:
    # Not through the map, where a full disk would be a bus error and not a message.
    with path.open("r+b") as file:
        for row, value in zip(rows, values, strict=True):
            file.seek(row * value.nbytes)
            file.write(value.tobytes())
        file.flush()
        os.fsync(file.fileno())
