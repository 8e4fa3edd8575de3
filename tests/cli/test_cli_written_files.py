"""What the commands write: it reads back as it was, and a full disk spoils no earlier file."""

import shutil
from pathlib import Path

import downloads
import numpy as np
import pytest
from commands import fairsel, parsed
from full_disk import room_for

import fairsel_fast as fs

RELEASED = Path(__file__).parents[1] / "training" / "released"
COLUMNS = "--label y --group g --logit z"
QUICK = "--resamples 0 --permutations 0"


def write_scores(groups=("a", "b"), **more):
    draw = np.random.default_rng(0)
    logits = draw.normal(0, 2, 400)
    columns = {"y": draw.logistic(size=400) < logits, "g": np.resize(groups, 400), "z": logits}
    columns |= more
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    downloads.write_csv(Path("in.csv"), rows)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        f"audit in.csv {COLUMNS} {QUICK} --report old.html",
        f"threshold in.csv {COLUMNS} --review-budget 0.1 --save rule.json",
        f"threshold in.csv {COLUMNS} --review-budget 0.1 --out new.csv",
        f"threshold in.csv {COLUMNS} --review-budget 0.1 --out new.csv.gz",
        f"calibrate in.csv {COLUMNS} --save maps.json",
        f"calibrate in.csv {COLUMNS} --apply in.csv --out new.parquet",
        "predict run people.csv --out new.csv",
    ],
)
def test_a_full_disk_is_an_error_that_names_the_file_and_changes_none(command):
    write_scores()
    shutil.copytree(RELEASED / "finished", "run")
    shutil.copy(RELEASED / "people.csv", ".")
    Path("old.html").write_text("An earlier page")
    before = files()
    with room_for(200):
        result = fairsel(command)
    assert result.exit_code == 2
    assert command.split()[-1] in result.stderr
    assert files() == before


@pytest.mark.parametrize(
    "saved",
    [
        lambda: fs.ThresholdRule("probs", clear=0.1, flag=0.9),
        lambda: fs.GroupCalibrator().fit([0, 1], ["a", "a"], logits=[-1.0, 1.0]),
    ],
    ids=["rule", "calibrator"],
)
def test_a_full_disk_leaves_an_earlier_rule_or_calibrator(saved):
    Path("old.json").write_text("{}")
    with pytest.raises(OSError, match=r"old\.json"), room_for(50):
        saved().save("old.json")
    assert files() == {Path("old.json"): b"{}"}


@pytest.mark.parametrize(
    "columns",
    [
        COLUMNS,
        "--label y --identity @old,+new --logit z",
        "--label =said --positive @yes --group g --group @old --by-label --logit z",
    ],
)
def test_a_written_file_gives_the_audit_of_its_source(columns):
    more = {"@old": [0, 1, 1, 1] * 100, "+new": [1, 0] * 200, "=said": ["@yes", "-no"] * 200}
    write_scores(["=a", "-b", "'c", "-1", "'-2"], **more)
    parsed(f"threshold in.csv {COLUMNS} --review-budget 0.1 --out out.csv")
    assert ",'=a," in Path("out.csv").read_text()
    ours, theirs = (parsed(f"audit {name} {columns} {QUICK}") for name in ("out.csv", "in.csv"))
    assert ours == theirs
    assert columns != COLUMNS or ours["groups"] == ["'-2", "'c", "-1", "-b", "=a"]


def test_a_written_file_still_joins_its_source_by_id():
    write_scores(id=[f"{'-=x'[row % 3]}k{row}" for row in range(400)])
    parsed(f"threshold in.csv {COLUMNS} --review-budget 0.1 --out out.csv")
    assert parsed(f"audit out.csv --join in.csv --id id {COLUMNS} {QUICK}")["rows"] == 400
