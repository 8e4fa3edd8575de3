"""`fairsel train FILE`, and `fairsel predict`."""

import gzip
import json
import shutil
from pathlib import Path

import downloads
import pytest
import torch
from commands import fairsel, parsed

from fairsel_fast import coverage_curves
from fairsel_fast.data import adult
from fairsel_fast.training import read_run

TRAIN = "train people.csv --label outcome --group region --split part --lr 0.03 --out run"


def trained(rows, flags=""):
    """Trains on all but the first 60 rows, which also go to new.csv, reordered and unlabelled."""
    parts = [row | {"part": "test" if i < 60 else "train"} for i, row in enumerate(rows)]
    downloads.write_csv(Path("people.csv"), parts)
    kept = [name for name in reversed(rows[0]) if name not in ("outcome", "region")]
    downloads.write_csv(Path("new.csv"), [{name: row[name] for name in kept} for row in rows[:60]])
    return parsed(f"{TRAIN} {flags}")


def column(name, kind=float):
    return [kind(row[name]) for row in downloads.read_csv("out.csv")]


def test_new_rows_get_the_logits_of_the_same_test_rows():
    rows = downloads.people()
    assert trained(rows)["accuracy"] > 0.9
    Path("people.csv").unlink()
    shutil.move("run", "moved")
    assert parsed("predict moved new.csv --out out.csv")["rows"] == 60
    logits = read_run("moved").predictions()[2]
    assert column("logit") == pytest.approx(logits.tolist(), abs=1e-5)
    assert column("probability") == pytest.approx(logits.sigmoid().tolist(), abs=1e-5)
    assert column("prediction", str) == ["yes" if logit > 0 else "no" for logit in logits]
    assert column("id", str) == [row["id"] for row in rows[:60]]


@pytest.mark.parametrize("classes", [("no", "yes"), ("high", "low", "mid")])
def test_a_threshold_from_the_curves_gives_their_coverage(classes):
    result = trained(downloads.people(classes=classes))
    labels, groups, logits = read_run("run").predictions()
    curves = coverage_curves(labels, groups, logits=logits, points=4)
    counts = parsed(f"predict run new.csv --out out.csv --threshold {curves.threshold[2].item()!r}")
    assert counts["coverage"] == curves.coverage[2] == 0.75
    assert column("accepted", str).count("true") == counts["accepted"] == 45
    right = [classes[k] == name for k, name in zip(labels, column("prediction", str), strict=True)]
    assert sum(right) / 60 == result["accuracy"] > 0.8


def test_text_is_embedded_by_the_same_encoder_and_not_kept(bert, embedding_cache):
    rows = [row | {"note": f"said {row['outcome']}, twice\n"} for row in downloads.people()]
    shutil.copytree(bert, "encoder")
    assert trained(rows, "--feature age --text note --encoder encoder")["accuracy"] == 1
    cached = sorted(embedding_cache.rglob("*"))
    parsed("predict run new.csv --out out.csv")
    assert column("logit") == pytest.approx(read_run("run").predictions()[2].tolist(), abs=0.02)
    assert sorted(embedding_cache.rglob("*")) == cached

    config = Path("encoder/tokenizer_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_max_length": 4}))
    result = fairsel("predict run new.csv --out other.csv")
    assert (result.exit_code, "is not the one that the run" in result.stderr) == (2, True)
    parsed(f"predict run new.csv --out other.csv --encoder {bert}")
    assert Path("other.csv").read_bytes() == Path("out.csv").read_bytes()


def test_a_run_on_adult_predicts_its_raw_rows():
    parsed("train adult --epochs 1 --out run")
    lines = gzip.decompress((adult.BUNDLED / "adult.test.gz").read_bytes()).decode().splitlines()
    Path("new.csv").write_text("\n".join([",".join(adult.FIELDS), *lines[1:5]]))
    parsed("predict run new.csv --out out.csv")
    expected = read_run("run").predictions()[2][:4]
    torch.testing.assert_close(torch.tensor(column("logit")), expected)


def test_unseen_and_missing_cells_are_reported_and_predicted():
    trained(downloads.people())
    Path("new.csv").write_text("age,income,job,logit\n,5000,pilot,1\n30,5000,Nurse,2\n")
    result = fairsel("predict run new.csv --out out.csv")
    assert "Missing numbers in 'age': 1" in result.stderr
    assert "such as 'pilot': 1." in result.stderr
    assert (column("logit"), len(column("new_logit"))) == ([1, 2], 2)


def test_users_text_stays_text():
    names = {"north": "=1+1", "south": "[red]s"}
    rows = [row | {"region": names[row["region"]], "id": "@x"} for row in downloads.people()]
    rows[0]["income"] = -5.5
    assert trained(rows)["groups"] == read_run("run").group_names == ["=1+1", "[red]s"]
    assert {row["group"] for row in downloads.read_csv("run/predictions.csv")} == {
        "'=1+1",
        "[red]s",
    }
    assert set(read_run("run").predictions()[1].tolist()) == {0, 1}
    assert "[red]s" in fairsel(f"{TRAIN} --resume").stdout
    parsed("predict run new.csv --out out.csv")
    assert (column("id", str)[0], column("income", str)[0]) == ("'@x", "-5.5")


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("age,job\n1,clerk\n", "run new.csv --out out.csv", "no column 'income'"),
        ("age,income,job\nold,1,a\n", "run new.csv --out out.csv", "(line 2): column 'age'"),
        ("mine", "run people.csv --out new.csv", "never overwritten"),
        ("", ". people.csv --out out.csv", "not a run's folder"),
        ("", "run people.csv --out out.xlsx", "name a .csv"),
        ("", "run people.csv --out out.csv --threshold nan", "threshold must be"),
    ],
)
def test_bad_input_exits_with_its_cause_and_writes_nothing(content, arguments, message):
    trained(downloads.people(100), "--epochs 1")
    Path("new.csv").write_text(content)
    result = fairsel(f"predict {arguments}")
    assert (result.exit_code, result.stdout, message in result.stderr) == (2, "", True)
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "people.csv", "run"]
    assert Path("new.csv").read_text() == content
