import downloads
import duckdb
import pytest
import torch

from fairsel_fast.data import civilcomments
from fairsel_fast.data.sources import Resources
from fairsel_fast.data.text_encoder import TextEncoder
from fairsel_fast.tables.names import UNKNOWN

ROWS = downloads.comments()


def sizes(data):
    return [len(split) for split in data.named().values()]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [("wilds", [60, 30, 30]), ("all_data", [83, 7, 30]), ("competition", [83, 7, 30])],
)
def test_each_layout_gives_the_same_test_rows(tmp_path, bert, layout, expected):
    data = civilcomments.load(downloads.civilcomments(tmp_path, layout, ROWS), encoder=bert)
    assert sizes(data) == expected
    assert data.test.labels.tolist() == [row % 3 == 0 for row in range(90, 120)]
    assert data.test.groups.tolist() == [row % 2 if row % 5 else UNKNOWN for row in range(90, 120)]
    assert data.group_names == ["Christian", "Other"]
    assert "24 of 120 comments were never rated" in data.notes[0]
    assert "no text: 1" in data.notes[1]

    data.prepare(Resources())
    texts = [row["comment_text"] for row in ROWS[90:]]
    expected = torch.from_numpy(TextEncoder(bert).embed(texts, torch.device("cpu"))).float()
    torch.testing.assert_close(next(data.test.batches(30)).inputs, expected, atol=5e-3, rtol=0)


def test_a_lone_training_file_is_divided(tmp_path, bert):
    path = downloads.civilcomments(tmp_path, "train_only", ROWS) / "train.csv"
    data = civilcomments.load(path, encoder=bert)
    rows = torch.cat([split.inputs.rows for split in data.named().values()])
    assert sorted(rows.tolist()) == list(range(90))
    assert len(data.test) == pytest.approx(18, abs=2)
    assert "Found no test rows" in data.notes[0]
    without = civilcomments.load(path, validation=False, encoder=bert)
    assert without.test.inputs.rows.equal(data.test.inputs.rows)
    assert sum(sizes(without)) == 90


@pytest.mark.parametrize(
    ("unknown", "rows", "counts"),
    [("keep", 60, [24, 24]), ("drop", 48, [24, 24]), ("negative", 60, [24, 36])],
)
def test_unrated_comments(tmp_path, bert, unknown, rows, counts):
    folder = downloads.civilcomments(tmp_path, "wilds", ROWS)
    data = civilcomments.load(folder, encoder=bert, unknown=unknown)
    assert (len(data.train), data.train.group_sizes(2).tolist()) == (rows, counts)


def test_the_copy_without_identities_is_refused(tmp_path):
    path = tmp_path / "data/train-00000-of-00002.parquet"
    export = downloads.write_csv(tmp_path / "data/export.csv", [{"text": "a", "toxicity": 0.0}])
    duckdb.read_csv(str(export)).write_parquet(str(path))
    for given in (tmp_path, path, export):
        with pytest.raises(ValueError, match="Hugging Face lacks the identity columns"):
            civilcomments.load(given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"toxicity": ""}, r"row 2 \(line 3\): column 'toxicity' is empty"),
        ({"christian": 50}, "column 'christian' holds '50'"),
        ({"split": "dev"}, "column 'split' holds 'dev'"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, change, message):
    downloads.civilcomments(tmp_path, "wilds", [ROWS[0], ROWS[1] | change])
    with pytest.raises(ValueError, match=message):
        civilcomments.load(tmp_path)


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"looked for .*all_data\.csv, train\.csv"):
        civilcomments.load(tmp_path)
    downloads.civilcomments(tmp_path, "competition", ROWS)
    (tmp_path / "test_private_expanded.csv").unlink()
    with pytest.raises(ValueError, match=r"test_private_expanded\.csv does not exist"):
        civilcomments.load(tmp_path)
    downloads.write_csv(tmp_path / "all_data.csv", [{"christian": 0, "toxicity": 0}])
    with pytest.raises(ValueError, match="no column 'comment_text'"):
        civilcomments.load(tmp_path)
