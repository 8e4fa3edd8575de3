import shutil

import downloads
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fairsel_fast.data import text as caching
from fairsel_fast.data.sources import Resources
from fairsel_fast.data.text_encoder import TextEncoder

CPU = torch.device("cpu")
TEXTS = [f"word {row} " * (1 + row * 7 % 23) for row in range(40)]
EVERY = np.arange(len(TEXTS))


@pytest.fixture
def encoder(bert, monkeypatch):
    """Records the texts that it is asked for, in `seen`."""
    encoder = TextEncoder(bert)
    encoder.seen, embed = [], encoder.embed
    encoder.embed = lambda texts, device: encoder.seen.extend(texts) or embed(texts, device)
    monkeypatch.setattr(caching, "BLOCK", 8)
    return encoder


def filled(root, encoder, rows=EVERY, **resources):
    cache = caching.EmbeddingCache(TEXTS, encoder, root)
    cache.fill(rows, TEXTS, encoder, Resources(**resources))
    return cache


def test_a_vector_is_the_mean_of_the_last_layer_whatever_shares_its_batch(encoder):
    texts = ["", "short", "long " * 600, *TEXTS[:5]]
    for text, vector in zip(texts, encoder.embed(texts, CPU), strict=True):
        tokens = encoder.tokenizer(text, truncation=True, max_length=512, return_tensors="pt")
        alone = encoder.model(**tokens).last_hidden_state[0].mean(0).detach()
        np.testing.assert_allclose(vector, alone, rtol=1e-3, atol=1e-5)


def test_each_text_is_embedded_once_and_longest_first(tmp_path, encoder):
    filled(tmp_path, encoder, EVERY[:10])
    assert encoder.seen == sorted(TEXTS[:10], key=len, reverse=True)
    filled(tmp_path, encoder)
    vectors = filled(tmp_path, encoder).open()
    assert sorted(encoder.seen) == sorted(TEXTS)
    np.testing.assert_allclose(vectors, encoder.embed(TEXTS, CPU), rtol=2e-3, atol=1e-5)


def test_an_interrupted_cache_goes_on_to_the_same_bytes(tmp_path, encoder):
    def interrupt(title, done, total):
        if done == 16:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        filled(tmp_path / "broken", encoder, progress=interrupt)
    resumed = filled(tmp_path / "broken", encoder).open()
    assert len(encoder.seen) == len(TEXTS)
    assert np.array_equal(resumed, filled(tmp_path / "whole", encoder).open())


@pytest.mark.parametrize("name", ["vectors.f16", "done.u8"])
def test_a_cache_that_was_cut_short_is_made_again(tmp_path, encoder, name):
    cache = filled(tmp_path, encoder)
    before = cache.open().copy()
    (cache.folder / name).write_bytes(b"\1" * 7)
    assert np.array_equal(filled(tmp_path, encoder).open(), before)


def test_the_key_follows_the_texts_and_the_weights_but_not_the_name(tmp_path, bert):
    def key(texts, name):
        return caching.EmbeddingCache(texts, TextEncoder(str(name)), tmp_path).key

    changed = shutil.copytree(bert, tmp_path / "changed")
    weights = {k: v.clone() for k, v in load_file(changed / "model.safetensors").items()}
    weights["embeddings.word_embeddings.weight"][5, 5] += 1
    save_file(weights, changed / "model.safetensors")
    usual = key(["ab", "c"], bert)
    assert usual == key(["ab", "c"], downloads.TINY_BERT)
    assert usual not in (key(["a", "bc"], bert), key(["ab", "c"], changed))


def test_an_incomplete_or_pickled_encoder_is_refused(tmp_path, bert):
    folder = shutil.copytree(bert, tmp_path / "encoder")
    weights = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    save_file(
        {k: v for k, v in weights.items() if "layer.1" not in k}, folder / "model.safetensors"
    )
    with pytest.raises(ValueError, match=r"lacks weights, such as encoder\.layer\.1"):
        TextEncoder(str(folder))
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(ValueError, match="cannot load the encoder"):
        TextEncoder(str(folder))
