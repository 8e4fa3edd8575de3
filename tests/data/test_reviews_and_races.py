"""`amazon` and `toxic-race`, on generated files in the layouts of the real downloads."""

from functools import cache

import downloads
import pytest
import torch
from commands import fairsel, parsed

from fairsel_fast.data import amazon, toxic_race
from fairsel_fast.data.sources import Resources
from fairsel_fast.data.text_encoder import DISTILBERT, TextEncoder
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.training import read_run

RACES = ["asian", "black", "latino", "other_race_or_ethnicity", "white"]
# The ratings of a comment, and its group.
MENTIONS = [
    ({"asian": 0.6}, 0),
    ({"black": 1.0, "white": 0.5}, 1),
    ({"latino": 0.6, "other_race_or_ethnicity": 0.7}, 2),
    ({"white": 0.51}, 3),
    ({"other_race_or_ethnicity": 0.9}, 2),
    ({"black": 0.8, "white": 0.8}, UNKNOWN),
    ({}, UNKNOWN),
    (dict.fromkeys(RACES, ""), UNKNOWN),
]
COMMENTS = [
    row | dict.fromkeys(RACES, 0.0) | MENTIONS[n % 8][0] | {"toxicity": [0.41, 0, 0.4][n % 3]}
    for n, row in enumerate(downloads.comments())
]
QUICK = "--method fams --epochs 1 --rounds 2 --sampled-groups 2 --batch-size 8 --out run"


@pytest.fixture(scope="module")
def encoders():
    pytest.importorskip("transformers")
    return cache(TextEncoder)


@pytest.fixture(autouse=True)
def each_encoder_loads_once(encoders, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for module in ("data.text", "training.prediction"):
        monkeypatch.setattr(f"fairsel_fast.{module}.TextEncoder", encoders)


def reviews(folder, spelling=float):
    """Reviewers A0 to A3 are tested. A4 trains and validates, and A5 is out of domain."""
    codes = [[0] * 12 + [4] * 3 + [-1]] * 4 + [[0] * 12 + [2] * 4, [1, 3, 11, 12, 13, 3, 3, 3] * 2]
    texts = ["NA", 'Fine, "I guess"\nBut slow', "", "I love it", "Awful"]
    rows = [
        {"overall": float(1 + n % 5), "verified": True, "reviewerID": f"A{5 - n % 6}"}
        | {"asin": "B01", "reviewText": texts[n % 5], "summary": "So, so", "reviewYear": 2016}
        for n in range(96)
    ]
    parts = [{"split": spelling(codes[5 - n % 6][n // 6])} for n in range(96)]
    downloads.write_csv(folder / "amazon_v2.1/reviews.csv", rows)
    downloads.write_csv(folder / "amazon_v2.1/splits/user.csv", parts)
    return rows, [float(part["split"]) for part in parts]


def assert_vectors(data, texts, encoder):
    data.prepare(Resources())
    expected = torch.from_numpy(encoder.embed(texts, torch.device("cpu"))).float()
    found = next(data.test.batches(len(texts))).inputs
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)
    assert found.shape[1] == 768


def test_amazon_tests_on_id_test_and_trains_on_the_same_reviewers(tmp_path, encoders):
    rows, codes = reviews(tmp_path)
    data = amazon.load(tmp_path, validation=False)
    assert data.group_names == ["A0", "A1", "A2", "A3"]
    for split, code in ((data.train, 0), (data.test, 4)):
        kept = [x for x, c in zip(rows, codes, strict=True) if c == code and x["reviewerID"] < "A4"]
        assert split.labels.tolist() == [row["overall"] == 5 for row in kept]
        assert split.groups.tolist() == [int(row["reviewerID"][1]) for row in kept]
    assert_vectors(data, [row["reviewText"] for row in kept], encoders(DISTILBERT))


def test_amazon_draws_the_same_reviewers_each_time_and_holds_out_their_rows(tmp_path):
    reviews(tmp_path, spelling=int)
    data = amazon.load(tmp_path / "amazon_v2.1", reviewers=2)
    assert (data.group_names, data.notes[0]) == (
        ["A2", "A3"],
        "Drew 2 of the 4 reviewers in id_test.",
    )
    assert [len(split) for split in data.named().values()] == [22, 2, 6]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("splits/user.csv", "-1.0\n", "", "matched by position"),
        ("splits/user.csv", "11.0", "7", "column 'split' holds '7'"),
        ("splits/user.csv", "4.0", "0", "id_test"),
        ("reviews.csv", "5.0,", "4.5,", "column 'overall' holds '4.5'"),
        ("reviews.csv", "A3", "", "expected a reviewer"),
        ("reviews.csv", "reviewText", "body", "reviewText"),
    ],
)
def test_amazon_names_a_fault(tmp_path, file, old, new, message):
    reviews(tmp_path)
    path = tmp_path / "amazon_v2.1" / file
    path.write_text(path.read_text().replace(old, new))
    result = fairsel("train amazon --data .")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("layout", ["wilds", "all_data", "competition"])
def test_a_comment_has_a_race_if_it_mentions_exactly_one(tmp_path, layout):
    data = toxic_race.load(downloads.civilcomments(tmp_path, layout, COMMENTS))
    assert data.test.labels.tolist() == [n % 3 == 0 for n in range(90, 120)]
    assert data.test.groups.tolist() == [MENTIONS[n % 8][1] for n in range(90, 120)]
    assert data.notes[0].startswith("30 of 120 comments mention no race, or several")
    assert data.notes[1].startswith("15 more were never rated")
    assert len(toxic_race.load(tmp_path, unknown="drop").test) == 26


def test_toxic_race_names_a_missing_identity(tmp_path):
    downloads.civilcomments(tmp_path, "wilds", downloads.comments())
    with pytest.raises(ValueError, match="has no column 'asian'"):
        toxic_race.load(tmp_path)


@pytest.mark.parametrize("dataset", ["amazon", "toxic-race"])
def test_fams_trains_and_predicts_through_distilbert(tmp_path, dataset):
    if dataset == "amazon":
        rows, codes = reviews(tmp_path)
        tested = [row for row, code in zip(rows, codes, strict=True) if code == 4]
    else:
        tested = COMMENTS[90:]
        downloads.civilcomments(tmp_path, "wilds", COMMENTS[:16] + COMMENTS[60:64] + tested)
    result = parsed(f"train {dataset} --data . {QUICK}")
    assert (result["rows"], len(result["groups"])) == (len(tested), 4)
    saved = read_run("run")
    assert saved.preprocessing["text"]["encoder"] == "distilbert/distilbert-base-uncased"
    assert saved.model().output.sizes == [768, 400, 200, 100, 1]
    downloads.write_csv(tmp_path / "new.csv", tested[:5])
    parsed("predict run new.csv --out predicted.csv")
    logits = [float(row["logit"]) for row in downloads.read_csv("predicted.csv")]
    assert logits == pytest.approx(saved.predictions()[2][:5].tolist(), abs=2e-3)
