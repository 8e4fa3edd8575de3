"""The vectors of one column of text, on disk. docs/datasets.md describes the format."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from fairsel_fast.data.sources import Resources
from fairsel_fast.data.text_encoder import TextEncoder

# Raised when the files, or the way that a text becomes a vector, change.
FORMAT = 1
# An interruption loses at most this many rows.
BLOCK = 1024


def cache_root() -> Path:
    chosen = os.environ.get("FAIRSEL_CACHE")
    return Path(chosen) if chosen else Path.home() / ".cache" / "fairsel_fast"


class EmbeddingCache:
    """A row of float16 for each text, and a byte that says whether it has been written.

    Only the rows that a run uses are embedded, so a quick trial is a start on the full run.
    """

    def __init__(self, texts: Sequence[str], encoder: TextEncoder, root: Path) -> None:
        digest = hashlib.sha256(encoder.fingerprint.encode())
        for text in texts:
            digest.update(f"{len(text)}:{text}".encode())
        self.key = digest.hexdigest()[:32]
        self.folder = root / f"embeddings-v{FORMAT}" / self.key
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
