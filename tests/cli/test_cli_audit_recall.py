"""An audit at the user's own operating point."""

import json
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from fairsel_fast import Audit, Audits
from fairsel_fast.cli import app

_rng = np.random.default_rng(0)
G, _risk = _rng.integers(2, size=6000), _rng.normal(-4, 1.5, 6000)
Y = (_rng.random(6000) < 1 / (1 + np.exp(-_risk))).astype(int)
Z = _risk + 0.7 * G - 1
P, W = 1 / (1 + np.exp(-Z)), _rng.random(6000) + 0.5
QUICK = {"resamples": 0, "permutations": 0}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("rows.npz", y=Y, g=G, p=P, z=Z)
    start = "audit rows.npz --label y --group g --resamples 0 --permutations 0"
    return lambda flags: CliRunner().invoke(app, f"{start} {flags}")


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("weights", [None, W])
@pytest.mark.parametrize(
    ("kind", "values"), [("probs", P.astype("f4")), ("logits", Z.round(1)), ("scores", 100 * Z)]
)
def test_the_cut_is_the_strictest_that_reaches_the_recall(kind, values, weights, positive):
    given = {kind: values, "weights": weights, "positive_class": positive}
    audit = Audit(Y, G, at_recall=0.9, **given)
    flagged, own = (values.astype(float) > audit.cut) == positive, positive == Y
    nearest = values[flagged].min() if positive else values[flagged].max()
    recall, stricter = (
        np.average(rows[own], weights=None if weights is None else weights[own])
        for rows in (flagged, flagged & (values != nearest))
    )
    assert stricter < 0.9 <= recall
    assert audit.summary(**QUICK).full.recall == pytest.approx(recall)
    again = Audit(Y, G, cut=audit.cut, **given)
    assert again.decisions(0.8).counts.equal(audit.decisions(0.8).counts)


def test_each_label_has_its_own_cut():
    audits = Audits({"a": Y, "b": 1 - Y}, G, probs={"a": P, "b": 1 - P}, at_recall=0.9)
    first, second = (audit.cut for audit in audits.values())
    assert first < 0.5 < second
    assert f'is {first} for "a" and {second} for "b".' in audits.summary().findings[0].headline


@pytest.mark.parametrize(
    ("labels", "given", "problem"),
    [
        (Y, {"probs": P, "cut": 0.2}, "chooses the cut"),
        (Y, {"probs": P, "at_recall": 90}, "at most 1"),
        (Y, {"confidence": abs(Z), "predictions": Y}, "needs one logit"),
        (Y, {"logits": np.c_[Z, Z, Z]}, "needs one logit"),
        (0 * Y, {"probs": P}, "some positive rows"),
        (Y, {"probs": P.round(1)}, "out of reach"),
    ],
)
def test_a_recall_that_cannot_be_honoured_is_refused(labels, given, problem):
    with pytest.raises(ValueError, match=problem):
        Audit(labels, G, **{"at_recall": 0.9} | given)


@pytest.mark.parametrize("flag", ["--cut 0.1", "--rule rule.json"])
def test_the_command_refuses_a_second_cut(run, flag):
    result = run(f"--prob p --at-recall 0.9 {flag}")
    assert result.exit_code == 2 and "--at-recall chooses the cut" in result.output


def test_several_audits_lead_with_the_labels_whose_positives_are_missed():
    first = Audits({"a": Y, "b": 1 - Y}, G, probs={"a": P, "b": 1 - P}).summary().findings[0]
    assert f"it finds {Y[P > 0.5].sum()} of {Y.sum()} positives" in first.headline
    assert '"b"' not in first.headline and "--at-recall" in first.detail


def test_a_model_is_judged_by_its_ranking():
    def topics(scores):
        return {x.topic for x in Audit(Y, G, probs=scores, at_recall=0.9).summary(**QUICK).findings}

    assert "ranking" in topics(np.linspace(0.01, 0.99, len(Y))) - topics(P)


def test_a_cut_that_misses_most_positives_leads_and_another_is_suggested(run):
    lines = run("--prob p").stdout.splitlines()
    assert lines[1].startswith(f"- The model finds only {Y[P > 0.5].sum()} of {Y.sum()} positives")
    assert lines[-1].endswith("--at-recall 0.9")


@pytest.mark.parametrize("score", ["--prob p", "--score z"])
def test_the_next_command_carries_the_chosen_cut(run, score):
    cut = json.loads(run(f"{score} --at-recall 0.9 --json").stdout)["at_recall"]["cut"]
    shown = run(f"{score} --at-recall 0.9").stdout
    words = shlex.split(shown.splitlines()[-1])
    assert f"recall is {cut}:" in shown
    assert words[1] == "mend" and float(words[words.index("--cut") + 1]) == cut
