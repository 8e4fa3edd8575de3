import re

import downloads
import pytest
import torch

from fairsel_fast.data import celeba, chexpert
from fairsel_fast.data.sources import Resources

pytest.importorskip("PIL")


def cells(split):
    return (2 * split.labels + split.groups).bincount().tolist()


def names(split):
    return [split.inputs.source.files.names[row] for row in split.inputs.rows]


@pytest.mark.parametrize("layout", ["official", "in folders", "torchvision", "kaggle", "wilds"])
def test_celeba_in_each_layout(tmp_path, layout):
    data = celeba.load(downloads.celeba(tmp_path, layout, downloads.faces()))
    data.prepare(Resources())
    assert [cells(split) for split in data.named().values()] == [[4] * 4, [1] * 4, [1] * 4]
    assert names(data.test) == [f"0000{number}.jpg" for number in range(21, 25)]
    images, labels, groups = next(data.test.batches(4))
    assert (labels.tolist(), groups.tolist()) == ([0, 1, 0, 1], [0, 0, 1, 1])
    assert (images.shape, images.dtype) == ((4, 3, 224, 224), torch.uint8)
    # The red margins are gone, and each image is its own row's.
    assert (images - (60 + 120 * labels)[:, None, None, None]).abs().max() <= 8


@pytest.mark.parametrize(
    ("layout", "file", "old", "new", "message"),
    [
        ("official", "list_attr_celeba.txt", "Blond_Hair", "Blonde", "no column 'Blond_Hair'"),
        ("official", "list_attr_celeba.txt", "24\n", "25\n", "announces 25 images, but lists 24"),
        ("official", "list_attr_celeba.txt", "000002.jpg -1", "000002.jpg", "line 4: expected 41"),
        ("official", "list_eval_partition.txt", "3.jpg 0", "3.jpg 7", "line 3: field 2 is '7'"),
        ("official", "list_eval_partition.txt", "000003.jpg 0\n", "", "no row for '000003.jpg'"),
        ("kaggle", "list_eval_partition.csv", "000003", "000002", "2 rows for '000002.jpg'"),
        ("kaggle", "list_attr_celeba.csv", ",1,", ",0,", "column 'Blond_Hair' holds '0'"),
    ],
)
def test_a_fault_in_a_celeba_table_is_named(tmp_path, layout, file, old, new, message):
    path = downloads.celeba(tmp_path, layout, downloads.faces()) / file
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=f"{file}.*{message}"):
        celeba.load(tmp_path)


@pytest.mark.parametrize("module", [celeba, chexpert])
def test_a_loader_says_what_it_looked_for(tmp_path, module):
    with pytest.raises(ValueError, match=re.escape(f"looked for {', '.join(module.LAYOUTS)}")):
        module.load(tmp_path)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_broken_image_is_named_without_a_traceback(tmp_path, workers):
    data = celeba.load(downloads.celeba(tmp_path, "official", downloads.faces()))
    path = tmp_path / "img_align_celeba/000022.jpg"
    data.prepare(Resources(workers=workers))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"\Acannot read the image \S+000022\.jpg: .*\Z"):
        list(data.test.batches(2))


@pytest.mark.parametrize("layout", ["small", "batches", "full", "kaggle"])
def test_chexpert_in_each_layout(tmp_path, layout):
    data = chexpert.load(downloads.chexpert(tmp_path, layout), image_size=64)
    data.prepare(Resources())
    patients = [{name.split("/")[1] for name in names(split)} for split in data.named().values()]
    assert sum(map(len, patients)) == len(set.union(*patients))
    # Uncertain is present and blank is absent, and only training is thinned to nine in ten.
    assert cells(data.validation) == cells(data.test) == [12, 6, 6, 6]
    assert cells(data.train) == [96, 11, 6, 48]
    assert len(data.test.cases.unique()) == 24
    images, labels, _ = next(data.test.batches(30))
    assert images.shape == (30, 3, 64, 64)
    assert (images - (60 + 120 * labels)[:, None, None, None]).abs().max() <= 2


def test_chexpert_keeps_its_test_rows_without_validation(tmp_path):
    downloads.chexpert(tmp_path, "small")
    usual, without = chexpert.load(tmp_path), chexpert.load(tmp_path, validation=False)
    assert names(usual.test) == names(without.test)
    assert len(without.train) > len(usual.train)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Support Devices", "Devices", "no column 'Support Devices'"),
        ("/study1/", "/", r"row 1 \(line 2\): column 'Path'"),
        ("1.0\n", "2.0\n", "column 'Support Devices' holds '2.0'"),
    ],
)
def test_a_fault_in_the_chexpert_table_is_named(tmp_path, old, new, message):
    path = downloads.chexpert(tmp_path, "kaggle", patients=2) / "train.csv"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        chexpert.load(tmp_path)
