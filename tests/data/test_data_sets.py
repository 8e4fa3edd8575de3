import gzip
from dataclasses import replace

import numpy as np
import pytest
import torch

from fairsel_fast.data import adult, spurious
from fairsel_fast.data.features import Encoding
from fairsel_fast.data.splits import Split


@pytest.fixture(scope="module")
def bundled():
    return adult.load()


@pytest.fixture
def download(tmp_path):
    for name in ("adult.data", "adult.test"):
        content = gzip.decompress((adult.BUNDLED / f"{name}.gz").read_bytes())
        (tmp_path / name).write_bytes(content)
    return tmp_path


def high_income_women(split):
    return int(((split.labels == 1) & (split.groups == 0)).sum())


def test_adult_thins_only_the_training_rows(bundled):
    assert [len(split) for split in bundled.named().values()] == [24_285, 5_000, 15_060]
    assert bundled.group_names == ["Female", "Male"]
    assert high_income_women(bundled.train) == 50
    assert high_income_women(bundled.validation) > 150
    assert high_income_women(bundled.test) == 557


def test_adult_without_validation_has_the_rows_of_the_paper():
    data = adult.load(validation=False)
    assert (len(data.train), data.validation) == (29_100, None)


def test_adult_is_standardised_by_its_training_rows(bundled):
    numbers, categories = bundled.train.inputs.double().tensor_split([5], dim=1)
    assert numbers.mean(0).abs().max() < 1e-6
    assert (numbers.std(0, correction=0) - 1).abs().max() < 1e-6
    assert (categories.sum(1) == 8).all()
    mean, scale = bundled.preprocessing["numbers"]["age"]
    assert bundled.test.inputs[0, 0].item() * scale + mean == pytest.approx(25)


def test_adult_from_a_download_equals_the_bundled_copy(bundled, download):
    path = download / "adult.test"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    for name, split in adult.load(download).named().items():
        assert torch.equal(split.inputs, bundled.named()[name].inputs)
        assert torch.equal(split.labels, bundled.named()[name].labels)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("39, State-gov, ", "39, ", "line 1: expected 15"),
        ("39, ", "old, ", "line 1: .*'old'"),
        ("39, ", "nan, ", "line 1: age is 'nan'"),
        (" Female", " F", "line 5: sex is 'F'"),
    ],
)
def test_a_broken_adult_file_is_named_with_its_line(download, old, new, message):
    path = download / "adult.data"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=f"adult.data, {message}"):
        adult.load(download)


def test_adult_says_what_it_looked_for(tmp_path):
    with pytest.raises(ValueError, match=r"neither adult\.data nor adult\.data\.gz"):
        adult.load(tmp_path)


def test_encoding_of_a_constant_and_of_an_unseen_category():
    encoding = Encoding.fit({"x": np.array([2.0, 2.0]), "c": np.array(["b", "a"])})
    encoded = encoding.apply({"x": np.array([2.0, 3.0]), "c": np.array(["b", "z"])})
    assert encoded.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_spurious_misleads_the_minority():
    data = spurious.load()
    assert [len(split) for split in data.named().values()] == [20_000, 10_000, 50_000]
    test = data.test
    assert (test.groups == 0).float().mean().item() == pytest.approx(0.1, abs=0.005)
    signed = test.inputs * (2 * test.labels[:, None] - 1)
    for group, cue in ((0, -1.5), (1, 1.5)):
        rows = signed[test.groups == group]
        assert rows.mean(0).tolist() == pytest.approx([0.8, cue] + [0] * 8, abs=0.05)
        assert rows.std(0).tolist() == pytest.approx([1] * 10, abs=0.05)


def test_batches_follow_the_order_and_keep_the_last_short_one():
    ids = torch.arange(5)
    batches = list(Split(ids[:, None], ids, ids).batches(2, ids.flip(0)))
    assert [batch.labels.tolist() for batch in batches] == [[4, 3], [2, 1], [0]]
    assert all(torch.equal(batch.inputs[:, 0], batch.groups) for batch in batches)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("labels", 2, "a label"), ("groups", -1, "a group"), ("inputs", torch.nan, "an input")],
)
def test_check_names_the_first_bad_row(column, value, message):
    data = spurious.load()
    getattr(data.train, column)[[7, 9]] = value
    with pytest.raises(ValueError, match=f"row 7 of the train split has {message}"):
        data.check()


def test_check_names_a_group_with_no_rows():
    with pytest.raises(ValueError, match="group 'c' has no training rows"):
        replace(spurious.load(), group_names=["a", "b", "c"]).check()
