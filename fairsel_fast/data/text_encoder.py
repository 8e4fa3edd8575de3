"""A pretrained transformer that turns each text into one vector."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.data.extras import require, unloadable

BERT = "google-bert/bert-base-uncased"
DISTILBERT = "distilbert/distilbert-base-uncased"
MAX_TOKENS = 512
# A CPU gains nothing from larger batches, and smaller ones need less padding.
BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
_TOKENIZER_PROBE = "Café ÜBER naïve 123, don't!"


class TextEncoder:
    """The mean of the last layer over a text's first `MAX_TOKENS` tokens, in float16."""

    def __init__(self, name: str) -> None:
        transformers = require("transformers", "text")
        self.name = name
        try:
            with _quiet(transformers.logging):
                config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
                if config.model_type == "timm_wrapper":
                    raise ValueError("it is an image model; name a column of paths with --image")
                self.model, report = transformers.AutoModel.from_pretrained(
                    name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
                )
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                    name, trust_remote_code=False
                )
        except Exception as error:  # The hub, safetensors and JSON each raise their own kinds.
            raise unloadable(name, error) from error
        # Missing weights are drawn at random. Only the pooler's, which is not used, may be.
        absent = set(report["missing_keys"])
        if needed := sorted(key for key in absent if not key.startswith("pooler.")):
            raise ValueError(f"the encoder {name!r} lacks weights, such as {needed[0]}")
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise ValueError(f"the encoder {name!r} has no vocabulary; save its tokenizer with it")
        self.model.float().eval()
        config = self.model.config
        self.width: int = config.hidden_size
        positions = getattr(config, "max_position_embeddings", MAX_TOKENS)
        self.max_tokens = min(MAX_TOKENS, positions, self.tokenizer.model_max_length)
        self.fingerprint = self._fingerprint(absent)

    def describe(self, columns: Sequence[str]) -> dict[str, Any]:
        """The `text` part of a run's preprocessing."""
        return {"columns": list(columns), "encoder": self.name, "fingerprint": self.fingerprint}

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        # Line ends differ between copies of one file, and some tokenizers would notice.
        texts = [text.replace("\r\n", "\n") for text in texts]
        return list(self.tokenizer(texts, truncation=True, max_length=self.max_tokens)["input_ids"])

    @torch.no_grad()
    def embed(self, texts: Sequence[str], device: torch.device) -> NDArray[np.float16]:
        self.model.to(device)
        tokens = self.tokenize(texts)
        vectors = torch.empty(len(texts), self.width, dtype=torch.float16)
        for rows in _by_length(list(map(len, tokens)), BATCH_TOKENS[device.type]):
            batch = self.tokenizer.pad(
                {"input_ids": [tokens[row] for row in rows]}, return_tensors="pt", verbose=False
            ).to(device)
            vectors[rows] = mean_of_last_layer(self.model, batch).half().cpu()
        if not vectors.isfinite().all():
            raise ValueError(f"the encoder {self.name!r} gave values that are not finite")
        return vectors.numpy()

    def _fingerprint(self, absent: set[str]) -> str:
        """Of the weights and the tokenizer, so that it survives a move and notices a change."""
        weights = sorted(
            hashlib.sha256(weight.detach().contiguous().numpy().data).hexdigest()
            for name, weight in self.model.named_parameters()
            if name not in absent
        )
        vocabulary = sorted(self.tokenizer.get_vocab().items())
        facts = [weights, vocabulary, self.tokenizer.encode(_TOKENIZER_PROBE), self.max_tokens]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def mean_of_last_layer(model: Any, batch: Mapping[str, Tensor]) -> Tensor:
    """`batch` holds `input_ids` and `attention_mask`, as a tokenizer pads them."""
    mask = batch["attention_mask"]
    states: Tensor = model(input_ids=batch["input_ids"], attention_mask=mask).last_hidden_state
    return (states * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def _by_length(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Batches of texts of about one length, each within `budget` tokens once padded."""
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    while order:
        size = max(budget // max(lengths[order[0]], 1), 1)
        yield order[:size]
        order = order[size:]


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Hide the report on the checkpoint's unused task head, which reads like a fault."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
