"""Cut-offs by a column: what is certified is what the rule does, in Python and in the commands."""

import json
import pickle
from dataclasses import replace

import downloads
import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed
from scipy.special import expit, softmax
from scipy.stats import binom

import fairsel_fast as fs
from fairsel_fast.counts.rates import RATES
from fairsel_fast.training import load

LIMITS = {"fpr": 0.12, "fnr": 0.2}


def generated(size=16_000, seed=0):
    """The model's logit is too low for group b and at site 01, and too high at site NA."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 3, size)
    group, site = rng.choice(["a", "b"], size), rng.choice(["01", "1", "NA"], size)
    logit = truth - 2.0 * (group == "b") - 2.0 * (site == "01") + 2.0 * (site == "NA")
    return pd.DataFrame(
        {"y": 1 * (rng.random(size) < expit(truth)), "g": group, "site": site, "z": logit}
    )


def certified(rows, by, **options):
    options = {"max_risk": LIMITS} | options
    return fs.certify_threshold(rows.y, rows.g, logits=rows.z, by=rows[by], **options)


@pytest.mark.parametrize(
    ("by", "budget"), [("g", None), ("g", 0.6), ("site", None), ("site", 0.85)]
)
def test_it_covers_more_than_shared_cutoffs_and_holds_on_new_rows(by, budget):
    rows, later = generated(), generated(200_000, seed=1)
    rule = certified(rows, by, review_budget=budget)
    shared = fs.certify_threshold(
        rows.y, rows.g, logits=rows.z, max_risk=LIMITS, review_budget=budget
    )
    assert rule.certificate.shared_coverage == pytest.approx(shared.coverage)
    assert rule.coverage > shared.coverage + 0.05 and set(rule.by) == set(rows[by])
    assert rule.certificate.policy.get("review_budget") == budget
    given = {"logits": later.z, "by": later[by]}
    assert {each.status for each in rule.check(later.y, later.g, **given).limits} == {"held"}
    assert not rule.check(1 - later.y, later.g, **given)
    assert certified(rows.sample(frac=1, random_state=0), by, review_budget=budget) == rule


@pytest.mark.parametrize("positive_class", [0, 1])
@pytest.mark.parametrize("by", ["g", "site"])
@pytest.mark.parametrize("kind", ["logits", "probs", "rounded", "deciles", "confidence", "classes"])
def test_the_certificate_counts_what_the_rule_decides(kind, by, positive_class):
    rows = generated(6000)
    z = rows.z.to_numpy()
    scores = {
        "logits": {"logits": np.where(z > 11, np.inf, z).astype(np.float32)},
        "probs": {"probs": expit(z * 4)},
        "rounded": {"probs": expit(z).round(1)},
        "deciles": {"scores": np.ceil(expit(z / 3) * 10), "cut": 5},
        "confidence": {"confidence": abs(z).round(1), "predictions": z > 0},
        "classes": {"probs": softmax(np.stack([0 * z, z, 0 * z - 9], 1), 1)},
    }[kind] | {"by": rows[by], "positive_class": positive_class}
    for limits in ({"fpr": 0.4, "fnr": 0.4}, {"fnr": 0.2}, {"fpr": 0.2}, {"error": 0.2}):
        rule = fs.certify_threshold(rows.y, rows.g, **scores, max_risk=limits)
        assert rule.certificate.certified
        assert rule.certificate.coverage == pytest.approx(rule.accept(**scores).double().mean())
        later = {(x.risk, x.group): x for x in rule.check(rows.y, rows.g, **scores).limits}
        for limit in rule.certificate.limits:
            for test in limit.tests:
                again = later[limit.risk, test.group]
                assert (test.mistakes, test.tested) == (again.mistakes, again.tested)


def test_by_group_each_gets_the_rule_of_its_share_of_delta():
    rows = generated()
    rule = certified(rows, "g")
    for name, own in rows.groupby("g"):
        alone = fs.certify_threshold(own.y, logits=own.z, max_risk=LIMITS, delta=0.025)
        assert rule.for_value(name) == alone
        assert rule.decide(logits=own.z, by=own.g).equal(alone.decide(logits=own.z))


def test_the_budget_is_shared_and_moves_the_cut_only_as_far_as_it_must():
    rows = generated()
    roomy, tight = (
        certified(rows, "g", max_risk={"fnr": 0.1}, review_budget=x) for x in (0.8, 0.2)
    )
    assert not roomy.moves_cut and tight.moves_cut and 0.8 < tight.coverage < 0.95
    budget = tight.certificate.limits[-1]
    assert budget.level == pytest.approx(0.005 / (3 * len(rows)) ** 4, rel=1e-9, abs=0)
    assert binom.cdf(budget.tests[0].mistakes, len(rows) - 4, 0.2) <= budget.level
    refused = certified(rows, "g", review_budget=0.02)
    [near] = refused.certificate.nearest
    assert refused.threshold is None
    assert certified(rows, "g", review_budget=near.review_budget).coverage == near.coverage


def test_a_small_group_is_named_as_harmed_or_else_falls_back():
    rows = generated()
    rows.loc[:29, "g"] = "tiny"
    rule = certified(rows, "g")
    assert rule.by["tiny"] == (None, None) and rule.certificate.deferred_groups == ("tiny",)
    assert "Harm: the rule defers all or nearly all rows of 'tiny'" in " ".join(
        rule.certificate.explain()
    )
    harms = rule.harms(rows.y, rows.g, logits=rows.z, by=rows.g)
    assert ("tiny", "deferral") in {(harm.group, harm.figure) for harm in harms}
    assert certified(rows, "g", max_risk=LIMITS | {"deferral": 0.9}).threshold is None
    aside = certified(rows, "g", min_group_size=31)
    pooled = fs.certify_threshold(rows.y, logits=rows.z, max_risk=LIMITS)
    assert aside.certificate.uncertified_groups == ["tiny"] and set(aside.by) == {"a", "b"}
    assert (aside.for_value("tiny"), aside.certificate.deferred_groups) == (
        aside.for_value("new"),
        (),
    )
    assert aside.for_value("new").accept(logits=rows.z).double().mean() == pytest.approx(
        pooled.coverage, abs=0.05
    )


def test_a_column_across_the_groups_takes_clusters_identities_and_rare_values():
    rows = generated()
    site = rows.site.to_numpy(object)
    site[:40], site[40:80] = "rare", None
    groups = fs.Identities({"a": rows.g == "a", "odd": rows.index % 2 == 1})
    given = {"logits": rows.z, "by": site}
    policy = {"max_risk": {"error": 0.15}, "review_budget": 0.5}
    rule = fs.certify_threshold(rows.y, groups, **given, **policy, clusters=rows.index // 2)
    assert set(rule.by) == {"01", "1", "NA"} and rule.certificate.clusters == 8000
    assert rule.by["01"][0] < rule.by["1"][0] < rule.by["NA"][0]
    assert rule.decide(**given)[:80].equal(rule.for_value("new").decide(logits=rows.z[:80]))


@pytest.mark.parametrize("by", ["g", "site"])
@pytest.mark.parametrize("rate", RATES)
def test_every_rate_can_be_limited(rate, by):
    rule = certified(generated(4000), by, max_risk={rate: 0.4})
    assert all(test.rate < 0.4 for test in rule.certificate.tests) and rule.coverage > 0.3


@pytest.mark.filterwarnings("ignore::fairsel_fast.InputWarning")
@pytest.mark.parametrize("by", ["g", "site"])
@pytest.mark.parametrize("size", [1, 3, 12])
def test_a_handful_of_rows_certifies_nothing(size, by):
    assert certified(generated(size), by).threshold is None


def test_values_are_text_and_the_column_is_required():
    rule = fs.ThresholdRule(
        "logits", clear=None, flag=None, by={1: (0, 1), "01": (2, 3), "True": (-2, -1)}
    )
    by = ["1", "01", "1.0", "true", "001"]
    assert rule.decide(logits=[1.5] * 5, by=by).tolist() == [0, 1, 0, 0, 2]
    assert rule.decide(logits=[1.5] * 3, by=[1.0, 2.0, np.nan]).tolist() == [0, 2, 2]
    with pytest.raises(TypeError, match="pass its values as by="):
        rule.decide(logits=[1.5])
    with pytest.raises(TypeError, match="takes no by="):
        rule.for_value(1).decide(logits=[1.5], by=[1])
    with pytest.raises(ValueError, match=r"^by"):
        rule.decide(logits=[1.5], by=[1, 2])
    with pytest.raises(ValueError, match="flag must be at least clear"):
        replace(rule, by={"a": (1, 0)})


def test_only_such_a_rule_is_saved_as_version_3(tmp_path):
    rule = certified(generated(), "site")
    rule.save(tmp_path / "rule.json")
    for again in (fs.ThresholdRule.load(tmp_path / "rule.json"), pickle.loads(pickle.dumps(rule))):
        assert (again, again.by_column, again.certificate) == (rule, "site", rule.certificate)
    assert json.loads((tmp_path / "rule.json").read_text())["version"] == 3
    rule.for_value("1").save(tmp_path / "rule.json")
    assert json.loads((tmp_path / "rule.json").read_text())["version"] == 2


@pytest.mark.usefixtures("in_scratch")
def test_the_commands_choose_apply_check_and_audit_it():
    rows = generated()
    rows.to_csv("rows.csv", index=False)
    choose = "threshold rows.csv --label y --group g --logit z --limit fpr=0.12 --limit fnr=0.2"
    said = " ".join(fairsel(f"{choose} --by site --save rule.json").output.split())
    assert "and shared cut-offs cover" in said and "any other" in said
    rule = fs.ThresholdRule.load("rule.json")
    assert rule.by.keys() == {"01", "1", "NA"} and rule == certified(rows, "site")

    new = generated(3000, seed=1).replace({"site": {"1": "unseen"}})
    new.to_csv("new.csv", index=False)
    assert (
        "fallback cut-offs: 'unseen'"
        in fairsel("threshold new.csv --rule rule.json --out a.csv").output
    )
    expected = np.array(rule.decision_names)[rule.decide(logits=new.z, by=new.site)]
    assert pd.read_csv("a.csv").decision.tolist() == expected.tolist()
    assert parsed("threshold new.csv --label y --rule rule.json --check")["check"]["passed"]
    audit = fairsel("audit new.csv --label y --rule rule.json --resamples 0 --permutations 0")
    assert f"{(expected != 'deferred').mean():.1%} coverage" in " ".join(audit.output.split())

    new.rename(columns={"site": "place"}).to_csv("renamed.csv", index=False)
    apply = "threshold renamed.csv --rule rule.json --out b.csv"
    assert (refused := fairsel(apply)).exit_code == 2 and "'site'" in refused.output
    assert parsed(f"{apply} --by place")["applied"]["deferred"] == (expected == "deferred").sum()
    assert fairsel("threshold rows.csv --logit z --review-budget 0.1 --by site").exit_code == 2


@pytest.mark.usefixtures("in_scratch")
def test_the_column_follows_the_rows_that_are_selected_and_joined():
    rows = generated(6000).assign(id=range(6000), part=["x", "y", "y"] * 2000)
    rows[["id", "z", "part"]].to_csv("scores.csv", index=False)
    rows[["id", "y", "g"]][::-1].to_csv("facts.csv", index=False)
    flags = "--join facts.csv --id id --label y --group g --logit z --where part=y"
    parsed(f"threshold scores.csv {flags} --limit error=0.15 --by g --save r.json --out out.csv")
    kept, rule = rows[rows.part == "y"], fs.ThresholdRule.load("r.json")
    assert rule == certified(kept, "g", max_risk=0.15)
    expected = np.array(rule.decision_names)[rule.decide(logits=kept.z, by=kept.g)]
    assert pd.read_csv("out.csv").decision.tolist() == expected.tolist()


@pytest.mark.usefixtures("in_scratch")
def test_a_run_predicts_under_it():
    people = pd.DataFrame(downloads.people())
    people.to_csv("people.csv", index=False)
    parsed("train people.csv --label outcome --group region --method erm --epochs 1 --out run")
    first = people.region[0]
    rule = fs.ThresholdRule("logits", clear=None, flag=None, by={first: (0, 0)}, by_column="region")
    rule.save("rule.json")
    parsed("predict run people.csv --rule rule.json --out out.csv")
    for result in (pd.read_csv("out.csv"), load("run").predict(people, rule=rule)):
        assert result.accepted.tolist() == (people.region == first).tolist()
    with pytest.raises(ValueError, match="region"):
        load("run").predict(people.drop(columns="region"), rule="rule.json")
    with pytest.raises(ValueError, match="by_column=NAME"):
        load("run").predict(people, rule=replace(rule, by_column=None))


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
