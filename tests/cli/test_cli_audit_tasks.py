"""Audits of tasks with no classes, and several audits in one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed
from rich.console import Console

import fairsel_fast as fs
from fairsel_fast.tables.formats.delimited import Delimited

ROWS = 3000
_rng = np.random.default_rng(0)
G, SURE = _rng.choice(["a", "<b>"], ROWS, p=[0.7, 0.3]), _rng.random(ROWS)
_RISK = np.where(G == "a", 0.5 - 0.45 * SURE, 0.3 + 0.3 * SURE)
FRAME = pd.DataFrame({"g": G, "h": _rng.integers(3, size=ROWS), "c": SURE, "u": -SURE})
FRAME["ok"], FRAME["err"] = _rng.random(ROWS) > _RISK, _rng.exponential(100 * _RISK)
for _task in "x", "z", "w":
    FRAME[f"p_{_task}"] = _rng.random(ROWS)
for _task in "w", "x", "z":  # Only z harms a group.
    FRAME[f"y_{_task}"] = _rng.random(ROWS) < FRAME[f"p_{_task}"] - 0.3 * (G != "a") * (
        _task == "z"
    )
SEVERAL = "audit in.csv --label y_* --prob p_* --each g,h"


@pytest.fixture(autouse=True)
def rows(in_scratch_folder):
    FRAME.to_csv("in.csv", index=False)


@pytest.mark.parametrize(
    ("flag", "column", "noun", "limits"),
    [("correct", "ok", "error rate", (0.05, 0.9)), ("loss", "err", "mean loss", (5, 90))],
)
def test_a_task_has_its_areas_harms_gate_and_page(flag, column, noun, limits):
    command = f"audit in.csv --group g --confidence c --{flag} {column} --resamples 20"
    losses = FRAME.err if flag == "loss" else ~FRAME.ok
    found = parsed(command)
    assert found["aurc"] == pytest.approx(losses[np.argsort(-SURE)].expanding().mean().mean())
    assert {(harm["group"], harm["figure"]) for harm in found["harms"]} == {("<b>", "error")}
    assert found["falling_groups"] == ["<b>"]
    assert parsed(command.replace("--confidence c", "--uncertainty u"))["harms"] == found["harms"]

    failed = fairsel(f"{command} --fail-on error={limits[0]} --tables --report page.html")
    assert (failed.exit_code, fairsel(f"{command} --fail-on error={limits[1]}").exit_code) == (1, 0)
    page = Path("page.html").read_text("utf-8")
    for text in " ".join(failed.stdout.split()), page:
        assert f"the {noun} goes from" in text and "gets worse as coverage falls" in text
        assert not any(word in text for word in ("recision", "fdr", "fpr", "flagged"))
    assert "&lt;b&gt;\u2069" in page and "The gate failed" in page


def test_two_models_of_a_task_are_compared():
    FRAME.assign(err=FRAME.err * 2).to_csv("other.csv", index=False)
    command = "audit in.csv --group g --confidence c --loss err --resamples 20 --against other.csv"
    found = parsed(command)
    assert found["against"]["differences"]["aurc"] == pytest.approx(-found["aurc"])
    assert "is smaller than" in fairsel(f"{command} --tables --report page.html").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("audit in.csv --confidence c --correct ok --fail-on fpr=0.1", "error or deferral"),
        ("audit in.csv --confidence c --loss err --fail-above 0.1", "needs classes"),
        ("audit in.csv --confidence c --loss err --permutations 9", "needs classes"),
        ("audit in.csv --confidence c --correct ok --label y_x", "takes the place of labels"),
        ("audit in.csv --confidence c --correct h", "column 'h' holds '2'; expected 0 or 1"),
        ("audit in.csv --confidence c --correct ok --loss err", "one kind of score"),
        ("audit in.csv --prob c --loss err", "one kind of score"),
        ("threshold in.csv --confidence c --loss err --max-risk 0.1", "only `fairsel audit`"),
        ("threshold in.csv --label y_* --prob p_* --max-risk 0.1", "only `fairsel audit`"),
        ("audit in.csv --label y_x,y_z --prob p_*", "cannot pair"),
        ("audit in.csv --label y_* --prob p_x,p_z", "cannot pair"),
        ("audit in.csv --label y_* --prob p*", "matches no column to go with 'y_w'"),
        (f"{SEVERAL} --against c", "one audit at a time"),
    ],
)
def test_bad_input_exits_with_its_cause(command, message):
    result = fairsel(command)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_several_audits_read_the_file_once_and_share_one_correction(monkeypatch):
    loads, load = [], Delimited.load
    monkeypatch.setattr(Delimited, "load", lambda *given: loads.append(load(*given)))
    found = parsed(SEVERAL)
    assert len(loads) == 1
    parts = [(each["label"], each["attribute"]) for each in found["audits"]]
    assert parts == [(f"y_{task}", attribute) for task in "wxz" for attribute in "gh"]
    for (label, attribute), each in zip(parts, found["audits"], strict=True):
        alone = fs.Audit(FRAME[label], FRAME[attribute], probs=FRAME[f"p{label[1:]}"])
        expected = alone.disparities(level=1 - 0.05 / 6).low
        np.testing.assert_allclose(np.array(each["disparities"]["low"], float), expected, atol=1e-9)
    assert {(x["label"], x["attribute"]) for x in found["harms"]} == {("y_z", "g")}

    labels, probs = (FRAME[[f"{start}_{task}" for task in "wxz"]] for start in "yp")
    audits = fs.Audits(labels, FRAME[["g", "h"]], probs=probs)
    assert list(audits) == parts and audits["y_z", "g"].groups == ["<b>", "a"]
    for harms in audits.harms(), audits.summary().harms:
        assert [harm.interval[0] for harm in harms] == pytest.approx(
            [x["interval"][0] for x in found["harms"]]
        )


@pytest.mark.parametrize("form", ["{}", "p_{}", "{}_score"])
def test_scores_in_another_order_are_paired_by_name(form):
    probs = {form.format(task): FRAME[f"p_{task}"] for task in "zwx"}
    audits = fs.Audits(FRAME[["y_w", "y_x", "y_z"]], G, probs=probs)
    for task in "wxz":
        right = (FRAME[f"p_{task}"] > 0.5) == FRAME[f"y_{task}"]
        assert audits[f"y_{task}", None].areas().accuracy == pytest.approx(right.mean())


def test_the_overview_is_whole_on_a_narrow_screen():
    labels = {"a_finding_with_a_long_name": FRAME.y_z, "short": FRAME.y_z}
    summary = fs.Audits(labels, {"g": G, "again": G}, probs=FRAME.p_z).summary()
    words = []
    for width in 200, 50:
        console = Console(width=width)
        with console.capture() as screen:
            console.print(summary)
        words.append(sorted(screen.get().split("─")[-1].split()))
    assert words[0] == words[1] and "a_finding_with_a_long_name" in words[0]


def test_one_verdict_leads_and_any_audit_fails_the_gate():
    result = fairsel(f"{SEVERAL} --fail-on fdr=0.05 --report page.html")
    assert result.stdout.startswith("in.csv: 6 audits (3 labels by 2 attributes) of 3,000 rows. 1 ")
    assert result.exit_code == 1 and 'in y_z by g, for "<b>", fdr exceeds' in result.stderr
    page = Path("page.html").read_text("utf-8")
    assert page.count("<details>") == 6 and "<bdi><b>" not in page and "&lt;b&gt;" in page
    assert (
        fairsel("audit in.csv --label y_w,y_x --prob p_w,p_x --each g --fail-above 0.1").exit_code
        == 0
    )


def test_each_label_loses_only_its_own_missing_rows():
    FRAME.assign(y_x=FRAME.y_x.mask(FRAME.index < 9)).to_csv("in.csv", index=False)
    result = fairsel(f"{SEVERAL} --drop-missing --json")
    rows = [each["rows"] for each in json.loads(result.stdout)["audits"]]
    assert rows == [ROWS] * 2 + [ROWS - 9] * 2 + [ROWS] * 2
    assert result.stderr.count("9 in 'y_x'") == 1


def test_a_reversed_score_is_named_with_its_label():
    FRAME.assign(p_x=1 - FRAME.p_x).to_csv("in.csv", index=False)
    result = fairsel(f"{SEVERAL} --json")
    assert (
        result.stderr.count("Warning") == 1 and "With 'y_x': The score seems rev" in result.stderr
    )
    assert json.loads(result.stdout)["findings"][0]["topic"] == "score"
