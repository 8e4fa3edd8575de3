"""Text as tokens, for an encoder that is fine-tuned."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.data.sources import InputSource, Resources
from fairsel_fast.data.text_encoder import TextEncoder

log = logging.getLogger(__name__)
TOKENIZED_AT_ONCE = 4096


class TokenSource(InputSource):
    """The rows in use are tokenised once, and a batch is padded only to its longest row.

    A row's columns become one text, with a line for each.
    """

    def __init__(self, columns: Mapping[str, Sequence[str]], encoder: TextEncoder) -> None:
        texts = list(map("\n".join, zip(*columns.values(), strict=True)))
        digest = hashlib.sha256(encoder.fingerprint.encode())
        for text in texts:
            digest.update(f"{len(text)}:{text}".encode())
        self._identity = digest.digest()
        self._padding: int = encoder.tokenizer.pad_token_id or 0  # The mask hides it in any case.
        self._untokenized: tuple[list[str], TextEncoder] | None = texts, encoder
        self._tokens = torch.empty(0, dtype=torch.int32)  # Every row's, end to end.
        self._starts = torch.zeros(len(texts), dtype=torch.int64)
        self._lengths = torch.full((len(texts),), -1)

    def prepare(self, rows: Tensor, resources: Resources) -> None:
        if (self._lengths[rows] >= 0).all():
            return
        if self._untokenized is None:
            raise ValueError("some rows were never tokenised; load the data again")
        (texts, encoder), parts, done = self._untokenized, [], 0
        for part in rows.split(TOKENIZED_AT_ONCE):
            tokens = encoder.tokenize([texts[row] for row in part.tolist()])
            self._lengths[part] = torch.tensor(list(map(len, tokens)))
            parts.append(torch.from_numpy(np.fromiter(chain.from_iterable(tokens), np.int32)))
            resources.progress("Tokenising", done := done + len(part), len(rows))
        lengths = self._lengths[rows]
        self._tokens, self._starts[rows] = torch.cat(parts), lengths.cumsum(0) - lengths
        self._untokenized = None  # Training needs neither the texts nor this copy of the encoder.
        if long := int((lengths == encoder.max_tokens).sum()):
            log.info("Texts that are cut at %d tokens: %d.", encoder.max_tokens, long)

    def read(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[dict[str, Tensor]]:
        for rows in batches:
            if ((lengths := self._lengths[rows]) < 0).any():
                raise ValueError("these rows have not been tokenised; call Splits.prepare first")
            positions = torch.arange(max(int(lengths.max()), 1))
            mask = positions < lengths[:, None]
            ids = torch.full(mask.shape, self._padding)
            ids[mask] = self._tokens[(self._starts[rows, None] + positions)[mask]].long()
            yield {"input_ids": ids.to(device), "attention_mask": mask.long().to(device)}

    def identity(self) -> bytes:
        return self._identity

    def lengths(self, rows: Tensor) -> Tensor:
        return self._lengths[rows]
