"""`fairsel audit --rule`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed
from scipy.special import expit

import fairsel_fast as fs

RNG = np.random.default_rng(0)
GROUPS = np.tile(["a", "b"], 2000)
PROBS = expit(RNG.normal(0, 2, 4000))
# Between 0.5 and 0.8, the model is wrong about every row of b.
LABELS = (RNG.random(4000) < PROBS) & ~((GROUPS == "b") & (PROBS > 0.5) & (PROBS < 0.8))
AUDIT = "audit rows.csv --label y --group g --prob p --resamples 0 --permutations 0"


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    pd.DataFrame({"y": LABELS * 1, "g": GROUPS, "p": PROBS}).to_csv("rows.csv", index=False)


def saved(clear, flag):
    (rule := fs.ThresholdRule("probs", clear=clear, flag=flag)).save("rule.json")
    return rule


@pytest.mark.parametrize(("clear", "flag"), [(0.1, 0.55), (0.5, 0.5), (None, 0.6)])
def test_the_figures_are_those_of_the_rules_decisions(clear, flag):
    rule, found = saved(clear, flag), parsed(f"{AUDIT} --rule rule.json --report page.html")
    flagged, cleared = flag < PROBS, (clear or 0) >= PROBS
    assert found["at_coverage"]["decisions"] == rule.count(LABELS, GROUPS, probs=PROBS).to_dict()
    assert {harm["coverage"] for harm in found["harms"]} == {(flagged | cleared).mean()}
    [harm] = (harm for harm in found["harms"] if harm["figure"] == "fdr")
    assert harm["group"] == "b"
    assert harm["value"] == pytest.approx(1 - LABELS[flagged & (GROUPS == "b")].mean())
    assert [each.to_dict() for each in rule.harms(LABELS, GROUPS, probs=PROBS)] == found["harms"]
    assert "under rule.json" in Path("page.html").read_text("utf-8")


def test_a_rule_that_defers_the_harm_passes_a_gate_that_the_model_fails():
    saved(0.5, 0.8)
    assert fairsel(f"{AUDIT} --fail-on fpr=0").exit_code == 1
    assert fairsel(f"{AUDIT} --fail-on fpr=0 --rule rule.json").exit_code == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--at-coverage 0.5", "--at-coverage does not go with --rule"),
        ("--against p", "--against does not go with --rule"),
        ("--positive-class 0", "the rule flags class 1"),
        ("--cut 0.4", "the rule's cut is 0.5"),
        ("", "defers every one of these rows"),
    ],
)
def test_what_contradicts_the_rule_is_refused(flags, message):
    saved(*((0.2, 0.8) if flags else (None, None)))
    result = fairsel(f"{AUDIT} --rule rule.json {flags}")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
