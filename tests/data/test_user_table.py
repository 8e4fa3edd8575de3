import downloads
import duckdb
import pytest
import torch

from fairsel_fast.data import user_table
from fairsel_fast.data.features import bucket
from fairsel_fast.data.sources import Resources
from fairsel_fast.tables.names import UNKNOWN

ROWS = downloads.people()


@pytest.fixture
def load(tmp_path):
    def load(rows=ROWS, **options):
        path = downloads.write_csv(tmp_path / "people.csv", rows)
        return user_table.load(path, **{"label": "outcome", "group": "region"} | options)

    return load


def with_cell(row, **cells):
    return [each | cells if index == row else each for index, each in enumerate(ROWS)]


def test_kinds_are_inferred_and_reported(load):
    data = load([{"": index, **row, "spare": ""} for index, row in enumerate(ROWS)])
    assert list(data.preprocessing["numbers"]) == ["age", "income"]
    jobs = sorted(map(bucket, ["bus driver", "clerk", "nurse"]))
    assert data.preprocessing["categories"] == {"job": jobs}
    assert (data.class_names, data.group_names) == (["no", "yes"], ["north", "south"])
    left_out = [note.rpartition(": ")[2] for note in data.notes if note.startswith("Left out")]
    assert left_out == ["'id'.", "'spare'."]


def test_cells_too_small_to_be_tested_are_pointed_out(load):
    assert not any("is tested" in note for note in load().notes)
    # Each group of ten has two rows of the rarer label.
    rows = [row | {"region": n // 10, "outcome": int(n % 10 < 2)} for n, row in enumerate(ROWS)]
    data = load(rows)
    assert not data.test.labels.any()
    assert any(note.startswith("60 of 300 rows share their label") for note in data.notes)


def test_splits_are_stratified_and_only_training_rows_set_the_scale(load):
    data = load()
    counts = torch.stack([(2 * x.groups + x.labels).bincount() for x in data.named().values()])
    assert counts.sum() == len(ROWS)
    assert (counts - torch.tensor([[0.7], [0.1], [0.2]]) * counts.sum(0)).abs().max() <= 1
    assert data.train.inputs[:, :2].mean(0).abs().max() < 1e-6
    assert data.test.inputs[:, :2].mean(0).abs().min() > 1e-3


def test_columns_can_be_chosen(load):
    data = load(features=["INCOME", "region"], categories=["age"])
    assert list(data.preprocessing["numbers"]) == ["income"]
    assert list(data.preprocessing["categories"]) == ["age", "region"]
    assert list(load(ignore=["age"]).preprocessing["numbers"]) == ["income"]


def test_a_split_column_is_obeyed(load):
    rows = [row | {"part": "Test" if i < 50 else "train"} for i, row in enumerate(ROWS)]
    data = load(rows, split="part")
    assert data.test.labels.tolist() == [row["outcome"] == "yes" for row in ROWS[:50]]
    assert len(data.train) + len(data.validation) == 250
    assert "part" not in data.preprocessing["categories"]


def test_the_positive_class(load):
    usual, flipped = load(), load(positive="no")
    assert (flipped.class_names, flipped.positive_class) == (["yes", "no"], 1)
    assert flipped.train.labels.equal(1 - usual.train.labels)
    stars = load(downloads.people(classes=(1, 2, 10)), positive="10")
    assert (stars.class_names, stars.positive_class) == ([1, 2, 10], 2)


def test_missing_cells_keep_their_rows(load):
    marks = ["", "NA", "?", "#N/A"]
    rows = [
        row | {"age": marks[i % 4], "region": ""} if i < 40 else row for i, row in enumerate(ROWS)
    ]
    data = load(rows, unknown_groups=[""])
    inputs, groups = (
        torch.cat([getattr(split, name) for split in data.named().values()])
        for name in ("inputs", "groups")
    )
    assert inputs[groups == UNKNOWN][:, [0, 2]].tolist() == [[0, 1]] * 40
    assert inputs[:, 2].sum() == 40
    assert "Missing numbers in 'age': 40" in data.notes[-1]


def test_other_ways_to_save_the_table_give_the_same_rows(tmp_path, load):
    clean = load().fingerprint()
    assert load([dict(reversed(row.items())) for row in ROWS]).fingerprint() == clean
    text = downloads.write_csv(tmp_path / "people.csv", ROWS).read_text()
    duckdb.read_csv(str(tmp_path / "people.csv"), dtype={"outcome": "VARCHAR"}).write_parquet(
        str(tmp_path / "people.parquet")
    )
    spreadsheet = "\ufeffExport\n\n" + text.replace(",", ";").replace(".", ",")
    (tmp_path / "excel.csv").write_text(spreadsheet, encoding="utf-8", newline="\r\n")
    for name in ("people.parquet", "excel.csv"):
        data = user_table.load(tmp_path / name, label="outcome", group="region")
        assert data.fingerprint() == clean


def test_an_accent_is_one_name_however_it_is_encoded(load):
    spellings = ["caf\u00e9", "cafe\u0301", "bar"]
    rows = [row | {"region": spellings[index % 3]} for index, row in enumerate(ROWS)]
    assert load(rows).group_names == ["bar", "caf\u00e9"]


def test_prose_is_embedded_beside_the_other_columns(load, bert):
    rows = [row | {"note": f"called back on day {index}"} for index, row in enumerate(ROWS)]
    data = load(rows, encoder=bert)
    data.prepare(Resources())
    inputs = next(data.test.batches(1000)).inputs
    assert inputs.shape[1] == data.preprocessing["width"] == 5 + 128
    assert inputs[:, :5].equal(load().test.inputs)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"label": "outcom"}, "no column 'outcom'. Did you mean 'outcome'"),
        (ROWS, {"group": None}, "--group COL"),
        (ROWS, {"features": ["outcome"]}, "'outcome' is the label"),
        (ROWS, {"features": ["id"]}, "no column to use as a feature"),
        (ROWS, {"label": "income"}, "expected a class, not a score"),
        (ROWS, {"positive": "maybe"}, "no class 'maybe', only 'no', 'yes'"),
        (with_cell(4, outcome=""), {}, r"row 5 \(line 6\): column 'outcome' is empty"),
        (with_cell(4, outcome="Yes"), {}, "row 5 .*holds 'Yes'; expected the spelling 'yes'"),
        (with_cell(4, region="south."), {}, "row 5 .*expected the spelling 'south'"),
        (with_cell(4, region=""), {}, "row 5 .*--unknown-group"),
        (with_cell(4, age="4O"), {}, "row 5 .* holds '4O'; expected a number"),
        (with_cell(4, income="$1,200"), {}, "row 5 .*column 'income'"),
        (with_cell(4, age="inf"), {}, "row 5 .*a finite number"),
        ([row | {"region": "x"} for row in ROWS], {}, "two groups or more"),
    ],
)
def test_bad_input_is_named(load, rows, options, message):
    with pytest.raises(ValueError, match=message):
        load(rows, **options)
