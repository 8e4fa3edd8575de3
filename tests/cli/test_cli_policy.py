"""`fairsel threshold`: whole policies, `--check`, and what a saved rule remembers."""

import json
import re
from pathlib import Path

import downloads
import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed
from scipy.special import expit, softmax

import fairsel_fast as fs

COMMAND = "threshold rows.csv --label y --group g --prob p"
POLICY = "--limit fpr=0.15 --limit fnr=0.3 --review-budget 0.3"


def generated(seed, size=4000):
    rng = np.random.default_rng(seed)
    probs = expit(rng.normal(-0.5, 3, size))
    labels = rng.random(size) < probs
    columns = {"y": labels * 1, "g": rng.choice(["a", "b"], size), "p": probs}
    words = np.where(labels, "spam", "ham")
    return pd.DataFrame(columns | {"word": words, "who": np.arange(size) // 2})


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    generated(0).to_csv("rows.csv", index=False)


def said(command, status=0):
    result = fairsel(command)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def test_both_spellings_certify_the_policy_that_python_does():
    found = parsed(f"{COMMAND} {POLICY}")
    pairs = "--max-risk 0.3 --risk fnr --max-risk 0.15 --risk fpr --review-budget 0.3"
    assert parsed(f"{COMMAND} {pairs}") == found
    rows = generated(0)
    policy = {"max_risk": {"fpr": 0.15, "fnr": 0.3}, "review_budget": 0.3}
    rule = fs.certify_threshold(rows.y, rows.g, probs=rows.p, **policy)
    assert rule.certificate.certified and found["certificate"] == rule.certificate.to_dict()


def test_a_policy_that_cannot_hold_is_drawn_and_its_nearest_can_be_pasted():
    tight = "--limit fpr=0.03 --limit fnr=0.1 --review-budget 0.1"
    result = fairsel(f"{COMMAND} {tight} --plot trade.svg --save rule.json")
    assert result.exit_code == 1 and not Path("rule.json").exists()
    assert "These conflict" in result.stdout and "review allows" in result.stdout
    assert "Rows sent to review" in Path("trade.svg").read_text("utf-8")
    offered = re.findall(r"^  (--limit.*)$", result.stdout, re.MULTILINE)
    assert len(offered) >= 3
    assert all(parsed(f"{COMMAND} {flags}")["certificate"]["certified"] for flags in offered)


def test_the_command_that_an_audit_suggests_leads_to_a_rule_even_if_it_certifies_none():
    rows = generated(0, 2000)
    rows.loc[(rows.g == "b") & (rows.index % 3 == 0), "y"] = 0
    rows.to_csv("rows.csv", index=False)
    audit = fairsel(
        "audit rows.csv --label y --group g --prob p --cluster who --resamples 0 --positive-class 0"
    )
    command = audit.stdout.splitlines()[-1].removeprefix("  fairsel ")
    assert command.startswith("threshold") and "--cluster who" in command
    assert parsed(command)["certificate"]["certified"]
    refused = fairsel(f"{command} --no-separate").stdout
    assert refused.startswith("No rule that was tried shows") and "The nearest policies" in refused
    assert re.search(r"^  --limit \w+=0\.\d+", refused, re.MULTILINE)


def test_a_check_exits_with_1_only_if_a_limit_is_broken():
    parsed(f"{COMMAND} {POLICY} --save rule.json")
    later = generated(1)
    later.to_csv("same.csv", index=False)
    later.assign(p=np.where(later.g == "b", later.p**4, later.p)).to_csv("drift.csv", index=False)
    check = "--rule rule.json --check"
    assert said(f"threshold same.csv --label y {check}").startswith("Every limit holds")
    broken = said(f"threshold drift.csv --label y {check}", 1)
    assert "false negative rate is above 30% for 'b'" in broken and "broken" in broken
    found = json.loads(fairsel(f"threshold drift.csv --label y {check} --json").stdout)["check"]
    assert [x["status"] for x in found["limits"]] == ["held"] * 3 + ["broken", "held"]
    assert not found["passed"]
    assert "has moved for 'b'." in said(f"threshold drift.csv {check}")

    later[["p"]].to_csv("bare.csv", index=False)
    assert "all rows are taken together" in said(f"threshold bare.csv {check}")
    later[["y", "p"]].to_csv("ungrouped.csv", index=False)
    assert "which ungrouped.csv lacks" in said(f"threshold ungrouped.csv --label y {check}", 2)
    other = f"threshold same.csv --label y --group word {check}"
    assert "made for the groups in 'g'" in said(other, 2)
    assert "'spam'" in said(f"{other} --limit error=0.01", 1)


def test_clusters_are_advised_used_and_remembered():
    assert "add --cluster who" in said(f"{COMMAND} --max-risk 0.1 --id who")
    certified = said(f"{COMMAND} --max-risk 0.1 --cluster who --save rule.json")
    assert "by person, not by row: each of the 2,000 clusters" in certified
    for labels, status in ("--label y", 0), ("", 4):
        result = fairsel(f"threshold rows.csv {labels} --rule rule.json --check --json")
        assert (result.exit_code, json.loads(result.stdout)["check"]["clusters"]) == (status, 2000)
    generated(1).drop(columns="who").to_csv("later.csv", index=False)
    assert "count as independent" in said("threshold later.csv --rule rule.json --check", 4)


def test_a_rule_reuses_its_cut_words_and_bands_and_refuses_others():
    flags = "--label word --positive spam --prob p --cut 0.3 --group who --bins who=1000"
    made = parsed(f"threshold rows.csv {flags} --max-risk 0.15 --save rule.json")
    again = "threshold rows.csv --label word --rule rule.json"
    assert parsed(again)["counts"] == made["counts"] == parsed(f"{again} --positive spam")["counts"]
    audited = parsed("audit rows.csv --label word --rule rule.json --resamples 0 --permutations 0")
    assert audited["at_coverage"]["decisions"] == made["counts"]
    assert "with 'ham' as class 0, not class 1" in said(f"{again} --positive ham", 2)
    assert "with 'spam' as class 1" in said(f"{again} --class spam --class ham", 2)
    assert "another --bins" in said(f"{again} --check --bins who=500", 2)
    assert "made for 'p', not 'who'" in said(f"{again} --prob who", 2)


@pytest.mark.parametrize("command", ["threshold {} --out o.csv", "audit {} --label y --group g"])
def test_reordered_class_columns_are_refused(command):
    rows, names = generated(0, 300), ["p_cat", "p_dog", "p_eel"]
    rows[names] = softmax(np.random.default_rng(0).normal(size=(300, 3)), 1)
    rows.to_csv("three.csv", index=False)
    rows[["y", "g", *names[::-1]]].to_csv("reordered.csv", index=False)
    parsed("threshold three.csv --prob p_* --review-budget 0.2 --save rule.json")
    command = command.format("reordered.csv --rule rule.json")
    assert "in the order 'p_cat', 'p_dog', 'p_eel'" in said(
        f"{command} --prob p_eel --prob p_dog --prob p_cat", 2
    )
    said(command)


def test_a_lone_column_must_be_that_of_class_1():
    generated(0).assign(q=lambda x: 1 - x.p).to_csv("two.csv", index=False)
    parsed(f"threshold two.csv --label y --prob q --prob p {POLICY} --save two.json")
    parsed(f"threshold two.csv --label y --prob p {POLICY} --save one.json")
    for rule, scores in (("two", "--prob q"), ("one", "--prob p --prob q")):
        refused = said(f"threshold two.csv --rule {rule}.json {scores} --out new.csv", 2)
        assert "as the score of class" in refused
    said("threshold two.csv --rule two.json --prob p --out new.csv")


@pytest.mark.parametrize("use", ["--check", "--out new.csv"])
def test_a_rules_positive_class_may_be_repeated_but_not_changed(use):
    parsed(f"{COMMAND} --max-risk 0.1 --positive-class 0 --save rule.json")
    command = f"{COMMAND} --rule rule.json {use}"
    assert "positive class is 0, not 1" in said(f"{command} --positive-class 1", 2)
    said(f"{command} --positive-class 0")


def test_a_check_says_how_it_reads_other_labels_and_refuses_other_groups():
    generated(0).assign(stars=lambda x: 1 + 4 * x.y).to_csv("stars.csv", index=False)
    parsed("threshold stars.csv --label stars --label-cut 3 --prob p --max-risk 0.1 --save r.json")
    check = "threshold stars.csv --rule r.json --check"
    assert said(f"{check} --label stars").startswith("Every limit holds")
    assert "'stars' was, with --label-cut 3" in said(f"{check} --label y", 1)
    assert said(f"{check} --label y --positive 1").startswith("Every limit holds")
    assert "made without --by-label" in said(f"{check} --label stars --by-label", 2)


def test_a_budget_needs_no_labels_or_groups_and_a_limit_no_groups():
    budget = said("threshold rows.csv --prob p --group g --review-budget 0.2 --out out.csv")
    assert "Group Flagged Cleared Deferred" in budget and "800 deferred" in budget
    weighted = parsed("threshold rows.csv --prob p --review-budget 0.2 --weight who")
    assert sum(weighted["unlabelled"]["counts"]) == generated(0).who.sum()
    assert "confidence, the error rate is" in said(
        "threshold rows.csv --label y --prob p --max-risk 0.1"
    )


def test_right_or_wrong_answers_are_certified_applied_checked_and_audited():
    made = parsed(
        "threshold rows.csv --correct y --confidence p --group g --max-risk 0.2 --save r.json"
    )
    generated(1)[["p"]].to_csv("new.csv", index=False)
    assert " accepted, " in said("threshold new.csv --rule r.json --out out.csv")
    decided = pd.read_csv("out.csv")
    assert ((decided.decision == "accepted") == (decided.p >= made["flag"])).all()
    assert said("threshold rows.csv --correct y --rule r.json --check").startswith("Every limit")
    audited = parsed("audit rows.csv --correct y --rule r.json --resamples 0")
    assert audited["at_coverage"]["coverage"] == made["coverage"]
    assert "goes with --correct" in said(
        "threshold rows.csv --prediction y --rule r.json --check", 2
    )


@pytest.mark.parametrize("way", ["--max-risk 0.01", "--max-risk 0.9", "--review-budget 0.1"])
def test_the_tables_stay_short_with_many_groups(way):
    generated(0).assign(g=np.arange(4000) % 200).to_csv("rows.csv", index=False)
    printed = fairsel(f"{COMMAND} {way}").stdout
    assert printed.count("\n") < 100 and "of 200 groups" in printed


def test_predict_warns_of_a_rule_that_was_made_for_other_scores():
    downloads.write_csv(Path("people.csv"), downloads.people(200))
    train = "train people.csv --label outcome --group region --method erm --epochs 1"
    for seed in (0, 1):
        parsed(f"{train} --seed {seed} --out run{seed}")
    parsed("threshold run0/predictions.csv --logit logit --review-budget 0.2 --save own.json")
    parsed("threshold rows.csv --prob p --review-budget 0.2 --save named.json")
    generated(0).rename(columns={"p": "probability"}).to_csv("like.csv", index=False)
    parsed("threshold like.csv --prob probability --review-budget 0.2 --save like.json")
    for number, (run, rule, warning) in enumerate(
        [
            ("run0", "own", None),
            ("run1", "own", "another run's weights"),
            ("run0", "named", "a run writes no column 'p'"),
            ("run0", "like", "against 20.0% when it was chosen"),
        ]
    ):
        printed = said(f"predict {run} people.csv --rule {rule}.json --out {number}.csv")
        printed = re.sub(r"Warning: about \d+% of these rows were used", "", printed)
        assert "Warning" not in printed if warning is None else warning in printed
