"""`fairsel threshold`, and `fairsel predict --rule`."""

import json
from collections import Counter
from pathlib import Path

import downloads
import numpy as np
import pytest
from commands import fairsel, parsed
from scipy.special import expit

import fairsel_fast as fs

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 4, 1500)
LABELS = (RNG.random(1500) < expit(LOGITS)).astype(int)
GROUPS = np.where(np.arange(1500) < 10, "[red]few", np.where(np.arange(1500) % 2, "a", "b"))
COLUMNS = {
    "y": LABELS,
    "g": GROUPS,
    "z": LOGITS,
    "zero": LOGITS * 0,
    "p": expit(LOGITS),
    "decile": np.ceil(expit(LOGITS / 3) * 10),
    "sure": abs(LOGITS),
    "guess": (LOGITS > 0).astype(int),
}
COMMAND = "threshold rows.csv --label y --group g"
CERTIFY = "--max-risk 0.1 --min-group-size 50"


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    rows = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]
    downloads.write_csv(Path("rows.csv"), rows)
    unlabelled = [{k: v for k, v in row.items() if k not in ("y", "g")} for row in rows]
    downloads.write_csv(Path("new.csv"), unlabelled)


def decisions(name):
    return [row["decision"] for row in downloads.read_csv(name)]


def words(command):
    result = fairsel(command)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("flags", "scores"),
    [
        ("--prob p", {"probs": COLUMNS["p"]}),
        ("--score decile --cut 5", {"scores": COLUMNS["decile"], "cut": 5}),
        ("--logit zero --logit z", {"logits": np.stack([LOGITS * 0, LOGITS], 1)}),
        (
            "--confidence sure --prediction guess",
            {"confidence": abs(LOGITS), "predictions": LOGITS > 0},
        ),
    ],
)
def test_a_rule_is_certified_saved_and_applied_now_or_later(flags, scores):
    result = parsed(f"{COMMAND} {flags} {CERTIFY} --save rule.json --apply new.csv --out now.csv")
    rule = fs.certify_threshold(LABELS, GROUPS, **scores, max_risk=0.1, min_group_size=50)
    assert fs.ThresholdRule.load("rule.json") == rule
    assert (result["threshold"], result["coverage"]) == (rule.threshold, rule.coverage)
    assert result["certificate"]["uncertified_groups"] == ["[red]few"]
    expected = [("flagged", "cleared", "deferred")[k] for k in rule.decide(**scores)]
    assert decisions("now.csv") == expected
    assert result["applied"] == {"rows": 1500, "out": "now.csv", **Counter(expected)}

    assert parsed("threshold new.csv --rule rule.json --out later.csv")["certificate"] is None
    assert Path("later.csv").read_bytes() == Path("now.csv").read_bytes()
    assert parsed(f"{COMMAND} --rule rule.json")["counts"] == result["counts"]


def test_when_nothing_passes_the_blocker_is_named_and_nothing_is_written():
    said = words(f"{COMMAND} --logit z --max-risk 0.1")
    assert "Group '[red]few' blocks it" in said
    assert "[red]few 10" in said
    assert parsed(f"{COMMAND} --logit z --max-risk 0.1")["threshold"] is None
    result = fairsel(f"{COMMAND} --logit z --max-risk 0.1 --save rule.json --out out.csv")
    assert (result.exit_code, "Nothing was written" in result.stderr) == (1, True)
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "rows.csv"]


def test_a_budget_is_printed_in_the_files_units():
    said = words(f"{COMMAND} --score decile --cut 5.5 --review-budget 0.3")
    deferred = np.isin(COLUMNS["decile"], (5, 6))
    assert "Clear a score at or below 4 Flag a score at or above 7" in said
    assert f"the rest: {deferred.mean():.1%} of the rows, with a budget of 30%" in said
    positives = [
        (rows & (LABELS == 1)).sum()
        for rows in (COLUMNS["decile"] >= 7, COLUMNS["decile"] <= 4, deferred)
    ]
    assert "All rows positive {} {} {}".format(*positives) in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{COMMAND} --logit z", "give --limit RATE=X"),
        (f"{COMMAND} --logit z --max-risk 0.1 --max-risk 0.2", "one --risk for each --max-risk"),
        (f"{COMMAND} --logit z --risk fpr --limit fnr=0.2", "one --risk for each --max-risk"),
        (f"{COMMAND} --logit z --max-risk 0.1 --limit error=0.2", "error is given two limits"),
        (f"{COMMAND} --logit z --limit fpr", "--limit takes RATE=X"),
        (f"{COMMAND} --logit z --limit fpr=10", "--limit must lie between 0 and 1"),
        (f"{COMMAND} --logit z --limit recall=0.1", "--limit must be one of"),
        (f"{COMMAND} --logit z {CERTIFY} --review-budget 0.1 --flag-share 1", "does not go with"),
        (f"{COMMAND} --logit z {CERTIFY} --check", "--check needs --rule"),
        (f"{COMMAND} --logit z {CERTIFY} --plot new.txt", "--plot needs a name that ends in"),
        (f"{COMMAND} --prob p --rule rule.json --cut 0.3", "the rule's cut is 0.5, not 0.3"),
        ("threshold new.csv --logit z --max-risk 0.1", "with --label COL"),
        ("threshold new.csv --logit z --review-budget 0.1 --separate", "--separate needs labels"),
        ("threshold rows.csv --confidence sure --correct y --limit fpr=0.1", "needs classes"),
        (f"{COMMAND} --logit z --review-budget 5", "--review-budget must be"),
        (f"{COMMAND} --logit z --review-budget 0.1 --delta 0.1", "--delta does not go with"),
        (f"{COMMAND} --logit z --max-risk 0.1 --weight sure", "does not hold with weights"),
        (f"{COMMAND} --prob z --max-risk 0.1", "column 'z'"),
        (f"{COMMAND} --logit z {CERTIFY} --apply new.csv", "--apply needs --out"),
        (f"{COMMAND} --logit z {CERTIFY} --out r.json", "--save RULE.json saves the rule"),
        (f"{COMMAND} --logit z {CERTIFY} --save rule.json", "never overwritten"),
        (f"{COMMAND} --logit z {CERTIFY} --out new.csv", "never overwritten"),
        ("threshold new.csv --rule rule.json --out o.csv", "name their column with --prob"),
        ("threshold new.csv --rule rule.json --logit z --out o.csv", "in units of probs"),
        ("threshold new.csv --rule rows.csv --out o.csv", "not a fairsel threshold rule file"),
    ],
)
def test_bad_input_exits_with_its_cause_and_writes_nothing(arguments, message):
    fs.ThresholdRule("probs", clear=0.08, flag=0.93).save("rule.json")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = fairsel(arguments)
    assert (result.exit_code, result.stdout, message in result.stderr) == (2, "", True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("classes", "flags"), [(("no", "yes"), "--logit logit"), (("a", "b", "c"), "--logit logit_*")]
)
def test_predict_decides_the_test_rows_as_the_rule_counted_them(classes, flags):
    people = downloads.people(200, classes=classes)
    parts = [row | {"part": "test" if i < 60 else "train"} for i, row in enumerate(people)]
    downloads.write_csv(Path("people.csv"), parts)
    downloads.write_csv(Path("test.csv"), people[:60])
    parsed("train people.csv --label outcome --group region --split part --epochs 2 --out run")
    choose = f"threshold run/predictions.csv --label label --group group {flags}"
    parsed(f"{choose} --review-budget 0.25 --save rule.json --out chosen.csv")
    counts = parsed("predict run test.csv --rule rule.json --out out.csv")
    assert decisions("out.csv") == decisions("chosen.csv")
    assert (counts["deferred"], counts["accepted"]) == (15, 45)

    saved = json.loads(Path("rule.json").read_text())
    Path("rule.json").write_text(json.dumps(saved | {"classes": 5, "cut": None}))
    result = fairsel("predict run test.csv --rule rule.json --out other.csv")
    assert (result.exit_code, "takes 5 logits a row" in result.stderr) == (2, True)


def test_a_saved_rule_names_the_columns_that_a_pattern_found():
    Path("two.csv").write_text("y,g,z_0,z_1\n" + "1,a,0,2\n0,b,1,0\n" * 5)
    words("threshold two.csv --label y --group g --logit z_* --review-budget 0.1 --save rule.json")
    assert fs.ThresholdRule.load("rule.json").columns == {"logits": ["z_0", "z_1"]}


def test_a_rule_that_cannot_be_saved_leaves_no_decisions():
    result = fairsel(f"{COMMAND} --logit z {CERTIFY} --save rows.csv/rule.json --out out.csv")
    assert result.exit_code == 2 and "rows.csv is a file, not a folder" in result.stderr
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("way", [CERTIFY, "--review-budget 0.1"])
def test_the_device_changes_no_decision(way, device):
    usual = parsed(f"{COMMAND} --logit z {way} --out a.csv")
    chosen = parsed(f"{COMMAND} --logit z {way} --out b.csv --device {device}")
    assert chosen | {"applied": None} == usual | {"applied": None}
    assert decisions("a.csv") == decisions("b.csv")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_an_unknown_or_absent_device_is_refused(name):
    result = fairsel(f"{COMMAND} --logit z {CERTIFY} --device {name}")
    assert result.exit_code == 2 and "--device must be" in result.stderr and name in result.stderr
