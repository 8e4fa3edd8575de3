"""Users' images, in the depths and modes in which they are saved."""

import downloads
import numpy as np
import pytest
import torch

from fairsel_fast.data import images, user_table
from fairsel_fast.data.sources import Resources

Image = pytest.importorskip("PIL.Image")
GREY = np.random.default_rng(0).integers(256, size=(10, 40, 40), dtype=np.uint8)
GREY[1] //= 8  # A dark image must stay dark.


def loaded(folder, pictures, suffix="png", **options):
    rows = []
    for index, picture in enumerate(pictures):
        picture.save(folder / f"{index}.{suffix}")
        rows.append({"scan": f"{index}.{suffix}", "y": index % 2, "g": index // 2 % 2})
        rows[-1] |= {"part": "train" if index < 8 else "test", "age": 20 + index}
    path = downloads.write_csv(folder / "scans.csv", rows)
    options = {"label": "y", "group": "g", "split": "part", "image_size": 40} | options
    return user_table.load(path, False, image="scan", **options)


def first_batch(data):
    data.prepare(Resources())
    return next(data.train.batches(8)).inputs


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P"])
def test_each_mode_of_8_bits_gives_the_same_pixels(tmp_path, mode):
    data = loaded(tmp_path, [Image.fromarray(each).convert(mode) for each in GREY])
    assert first_batch(data).equal(torch.from_numpy(GREY[:8, None]).expand(-1, 3, -1, -1))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("bits", "scale"), [(16, 257), (12, 16), (10, 4)])
def test_16_bit_files_are_read_at_the_depth_that_they_use(tmp_path, suffix, bits, scale):
    data = loaded(tmp_path, [Image.fromarray(x.astype(np.uint16) * scale) for x in GREY], suffix)
    assert first_batch(data)[:, 0].equal(torch.from_numpy(GREY[:8]))
    assert data.preprocessing["image"]["bits"] == bits


def test_a_new_image_that_is_deeper_than_the_runs_is_refused(tmp_path):
    Image.fromarray(np.full((40, 40), 5000, np.uint16)).save(tmp_path / "new.png")
    description = images.describe_images("", 40, False) | {"bits": 12}
    with pytest.raises(ValueError, match="up to 5,000, and the model takes images of 12 bits"):
        images.ImageSource(tmp_path, ["new.png"], description).prepare(torch.arange(1), Resources())


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # Upside down.
    data = loaded(tmp_path, [Image.fromarray(each) for each in GREY])
    Image.fromarray(GREY[0, ::-1, ::-1].copy()).save(tmp_path / "0.png", exif=exif)
    assert first_batch(data)[0, 0].equal(torch.from_numpy(GREY[0]))


def test_other_columns_are_inputs_only_if_they_are_named(tmp_path):
    pictures = [Image.fromarray(each) for each in GREY]
    assert loaded(tmp_path, pictures).preprocessing["width"] == 0
    pixels, features = first_batch(loaded(tmp_path, pictures, features=["age"]))
    assert pixels.shape == (8, 3, 40, 40)
    assert features[:, 0].tolist() == pytest.approx((np.arange(8) - 3.5) / np.arange(8).std())


def test_bad_files_are_named_by_their_rows_in_the_file(tmp_path):
    data = loaded(tmp_path, [Image.fromarray(each) for each in GREY], where=["age=21,22,23,24,29"])
    (tmp_path / "2.png").unlink()
    (tmp_path / "3.png").write_text("<html>Quota exceeded</html>")
    (tmp_path / "9.png").write_bytes((tmp_path / "9.png").read_bytes()[:-500])
    faults = r"(?s)3 of 5 .*row 3: .*No such file.*row 4: .*not in one of.*row 10: .*truncated"
    with pytest.raises(ValueError, match=faults):
        data.prepare(Resources())


def test_the_rows_of_one_image_stay_in_one_split(tmp_path):
    rows = [{"scan": f"{n % 40}.png", "y": n % 3 == 0, "g": n % 7 % 2} for n in range(160)]
    path = downloads.write_csv(tmp_path / "findings.csv", rows)
    data = user_table.load(path, label="y", group="g", image="scan")
    assert sum(len(set(split.id_columns["scan"])) for split in data.named().values()) == 40
