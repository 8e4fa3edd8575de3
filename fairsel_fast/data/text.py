"""Inputs from columns of text, beside any numbers and categories of the same rows."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.data.embedding_cache import EmbeddingCache, cache_root
from fairsel_fast.data.encoding import Encoding
from fairsel_fast.data.sources import Resources, Source
from fairsel_fast.data.splits import Names, Split, Splits
from fairsel_fast.data.text_encoder import TextEncoder

# Rows read from the cache at once: enough to make the reading cheap, few enough to stay small.
CHUNK_ROWS = 4096


class TextSource(Source):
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
        self._description = {
            "columns": list(columns),
            "encoder": encoder.name,
            "fingerprint": encoder.fingerprint,
        }
        self._width = encoder.width * len(columns)
        self._dense = dense
        self._unembedded: tuple[list[Sequence[str]], TextEncoder] | None
        self._unembedded = list(columns.values()), encoder
        self._ready = torch.zeros(self._caches[0].shape[0], dtype=torch.bool)
        self._vectors: list[NDArray[np.float16]] = []

    def describe(self, dense: Encoding) -> dict[str, Any]:
        """A run's `preprocessing`."""
        return dense.describe() | {"text": self._description, "width": dense.width + self._width}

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


def text_splits(
    column: str,
    texts: list[str],
    labels: NDArray[Any],
    groups: NDArray[Any],
    parts: NDArray[Any],
    *,
    validation: bool,
    encoder: str,
    group_names: Names,
    notes: list[str],
    noun: str,
) -> Splits:
    """A data set whose only input is one column of text. `noun` is what a note calls its rows."""
    if count := texts.count(""):
        notes = [*notes, f"{noun} with no text: {count:,}. They are kept, as empty text."]
    source = TextSource({column: texts}, TextEncoder(encoder))
    return Splits.of(
        Split.from_source(source, labels, groups),
        parts,
        validation,
        group_names=group_names,
        preprocessing=source.describe(Encoding({}, {})),
        notes=notes,
    )
