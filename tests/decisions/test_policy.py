"""Whole policies, clusters, and checking a rule later."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from scipy.stats import binom, fisher_exact

import fairsel_fast as fs
from fairsel_fast.decisions import search
from fairsel_fast.decisions.clustered import ClusterTally
from fairsel_fast.decisions.policy import limited
from fairsel_fast.decisions.sample import read_sample
from fairsel_fast.decisions.tally import Bucketed

POLICY = {"max_risk": {"fpr": 0.1, "fnr": 0.3}, "review_budget": 0.2}


def rows(size=12_000, seed=0, shift=0.0):
    """With a shift, more rows are positive than the model says."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 3, size)
    labels, groups = rng.random(size) < expit(logits + shift), rng.choice(["a", "b"], size)
    return {"labels": labels, "groups": groups, "probs": expit(logits)}


def worst_rates(rule, labels, groups, probs):
    flagged, cleared = (rule.decide(probs=probs).numpy() == each for each in (0, 1))
    rates = [
        [flagged[own & ~labels].mean(), cleared[own & labels].mean()]
        for own in ((flagged | cleared) & (groups == name) for name in "ab")
    ]
    return *np.max(rates, 0), 1 - (flagged | cleared).mean()


def test_every_limit_holds_at_once_though_the_cut_must_move(tmp_path):
    rule = fs.certify_threshold(**rows(shift=3), **POLICY)
    assert rule.flag < 0.5 and rule.moves_cut
    assert (np.array(worst_rates(rule, **rows(200_000, 1, shift=3))) <= [0.1, 0.3, 0.2]).all()
    assert rule.certificate.policy == {"fpr": 0.1, "fnr": 0.3, "review_budget": 0.2}
    assert rule.counts.to_dict() == rule.count(**rows(shift=3)).to_dict()
    assert fs.certify_threshold(**rows(shift=3), **POLICY, separate=False).threshold is None
    rule.save(tmp_path / "rule.json")
    loaded = fs.ThresholdRule.load(tmp_path / "rule.json")
    assert loaded.certificate == rule.certificate == pickle.loads(pickle.dumps(rule)).certificate
    assert json.loads((tmp_path / "rule.json").read_text()) == rule.to_dict()


def test_the_cut_moves_only_where_the_policy_needs_it():
    loose = fs.certify_threshold(**rows(), max_risk={"fpr": 0.3, "fnr": 0.4})
    assert (loose.clear, loose.flag) == (0.5, 0.5)
    # Clearing every row would meet this policy with no review, and miss every positive.
    roomy = fs.certify_threshold(**rows(), max_risk={"fpr": 0.05}, review_budget=0.3)
    tight = fs.certify_threshold(**rows(), max_risk={"fpr": 0.05}, review_budget=0.02)
    assert not roomy.moves_cut and 0.5 < tight.clear < 0.8


def test_two_columns_for_two_classes_give_the_policy_of_one():
    given = rows(6000, shift=3)
    both = given | {"probs": np.stack([1 - given["probs"], given["probs"]], 1)}
    policy = {"max_risk": POLICY["max_risk"]}
    rule = fs.certify_threshold(**both, **policy)
    assert rule == fs.certify_threshold(**given, **policy)
    assert rule.decide(probs=both["probs"]).equal(rule.decide(probs=given["probs"]))


@pytest.mark.parametrize("limits", [{"error": 0.15}, {"fpr": 0.25, "fnr": 0.4, "deferral": 0.5}])
def test_watching_a_few_groups_gives_the_rule_of_testing_all(limits, monkeypatch):
    given = rows(9000) | {"groups": np.arange(9000) % 12}
    found = []
    for watched in (1, 12):
        monkeypatch.setattr(search, "_WATCHED", watched)
        found.append(fs.certify_threshold(**given, max_risk=limits))
    assert found[0].certificate.certified and found[0].to_dict() == found[1].to_dict()


def test_a_limit_on_deferral_binds_each_group():
    given = rows()
    given["groups"] = np.where(abs(given["probs"] - 0.5) < 0.45, given["groups"], "a")
    overall = fs.certify_threshold(**given, max_risk=0.15, review_budget=0.3).counts
    assert overall.deferred < 0.3 < overall.group_deferred[1]
    refused = fs.certify_threshold(**given, max_risk={"error": 0.15, "deferral": 0.3}).certificate
    assert not refused.certified and ("deferral", "b") in refused.conflict


@pytest.fixture(scope="module")
def impossible():
    given = rows(8000)
    given["labels"] |= (given["groups"] == "b") & (np.arange(8000) % 12 == 0)
    policy = {"max_risk": {"fpr": 0.05, "fnr": 0.2}, "review_budget": 0.2}
    return given, fs.certify_threshold(**given, **policy).certificate


def test_a_conflict_names_its_limits_and_groups(impossible):
    certificate = impossible[1]
    assert not certificate.certified and ("fnr", "b") in certificate.conflict
    assert {clash.risk for clash in certificate.conflict} >= {"fpr", "fnr"}
    assert ("fnr", "a") not in certificate.conflict
    assert "a limit of 20% on fnr for 'b'" in " ".join(certificate.explain())


def test_the_nearest_policies_pass_and_a_step_tighter_does_not(impossible):
    given, certificate = impossible
    assert len(certificate.nearest) >= 3
    for near in certificate.nearest:
        policy = {key: vars(near)[key] for key in ("max_risk", "review_budget", "min_group_size")}
        assert fs.certify_threshold(**given, **policy).coverage == pytest.approx(near.coverage)
    [fnr] = (
        x.max_risk["fnr"]
        for x in certificate.nearest
        if x.max_risk["fpr"] == 0.05 and x.review_budget == 0.2 and not x.min_group_size
    )
    tighter = {"max_risk": {"fpr": 0.05, "fnr": round(fnr - 0.01, 2)}, "review_budget": 0.2}
    assert fs.certify_threshold(**given, **tighter).threshold is None
    curve = certificate.tradeoffs[1]
    assert np.interp(0.18, curve.deferred, curve.certified) == pytest.approx(fnr, abs=0.03)


def test_answers_that_are_right_or_wrong_are_certified_and_checked(tmp_path):
    rng = np.random.default_rng(0)
    sure = rng.random(4000)
    right = rng.random(4000) < sure
    rule = fs.certify_threshold(
        None, confidence=sure, correct=right, max_risk=0.2, review_budget=0.8
    )
    rule.save(tmp_path / "rule.json")
    rule = fs.ThresholdRule.load(tmp_path / "rule.json")
    assert 0.6 < rule.flag < 0.7 and str(rule).startswith("accept an answer with confidence")
    assert (rule.accept(confidence=sure).numpy() == (sure >= rule.flag)).all()
    assert rule.check(confidence=sure, correct=right)
    assert not rule.check(confidence=sure, correct=~right)
    assert rule.harms(None, sure > 0.8, confidence=sure, correct=right)[0].group is False
    with pytest.raises(ValueError, match="fpr needs classes"):
        fs.certify_threshold(None, confidence=sure, correct=right, max_risk={"fpr": 0.1})


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("risk", ["error", "fdr", "fnr", "deferral"])
def test_the_clusters_tests_against_a_loop_over_clusters(risk, overlap):
    given, limit = rows(3000), 0.3 if risk == "fdr" else 0.2
    clusters = np.random.default_rng(1).integers(30, size=(2, 3000)).prod(0)
    rule = fs.ThresholdRule("probs", clear=0.2, flag=0.4)
    own = given["groups"] == "b"
    groups = {"a": given["probs"] > 0.1, "b": own} if overlap else given["groups"]
    options = {"label_cut": None, "unknown_group": None, "clusters": clusters}
    sample = read_sample(rule.read(probs=given["probs"]), given["labels"], groups, **options)
    tally = ClusterTally(Bucketed(sample, rule.decide_on(sample.rows)), np.arange(3000))

    flagged, cleared, labels = given["probs"] >= 0.4, given["probs"] <= 0.2, given["labels"]
    tested, mistake = {
        "error": (flagged | cleared, flagged != labels),
        "fdr": (flagged, ~labels),
        "fnr": ((flagged | cleared) & labels, cleared),
        "deferral": (labels | True, ~(flagged | cleared)),
    }[risk]
    each = pd.DataFrame({"tested": tested, "mistake": tested & mistake})[own].groupby(clusters[own])
    means, firsts = each.mean(), each.first().sum()
    gains = (limit * means.tested - means.mistake).to_numpy() / (1 - limit)
    stakes = np.geomspace(2.5 * np.sqrt((1 / limit - 1) / len(gains)), 0.9, 5)
    wealth = np.exp(stakes * gains.sum() + (stakes + np.log(1 - stakes)) * (gains**2).sum())
    assert (wealth <= (1 + stakes[:, None] * gains).prod(1)).all()
    exact = binom.cdf(firsts.mistake, firsts.tested, limit)
    found = tally.p_values(np.array([1]), limited(risk), limit)
    assert 1e-9 < found.item() < 1
    assert found.item() == pytest.approx(2 * min(exact, 1 / wealth.mean(), 0.5), rel=1e-9)
    assert tally.rate(1, limited(risk), 0) == pytest.approx(
        means.mistake.sum() / means.tested.sum()
    )


def test_copies_of_rows_add_no_evidence_and_unique_ids_change_nothing():
    few = rows(150)
    copies = {key: column.repeat(40) for key, column in few.items()}
    assert fs.certify_threshold(**copies, max_risk=0.02).threshold is not None
    clustered = fs.certify_threshold(**copies, max_risk=0.02, clusters=np.arange(150).repeat(40))
    assert clustered.threshold is None and clustered.to_dict()["version"] == 2
    assert "by person, not by row" in " ".join(clustered.certificate.explain())
    plain = fs.certify_threshold(**rows(), max_risk=0.05).to_dict()
    assert (
        fs.certify_threshold(**rows(), max_risk=0.05, clusters=np.arange(12_000)).to_dict() == plain
    )


def test_tied_scores_in_clusters_give_one_rule_in_any_order():
    rng = np.random.default_rng(0)
    table = rows(4000) | {"clusters": rng.integers(0, 1500, 4000).astype(str)}
    table["probs"] = table["probs"].round(1)
    first, *others = (
        fs.certify_threshold(**{key: x[order] for key, x in table.items()}, max_risk=0.12)
        for order in (rng.permutation(4000) for _ in range(3))
    )
    assert first.certificate.certified
    for other in others:
        assert other == first
        found, expected = ([x.p_value for x in y.certificate.tests] for y in (other, first))
        assert found == pytest.approx(expected, rel=1e-9)


def test_one_large_and_faultless_cluster_hides_nobody():
    labels = np.append(np.ones(20_000, bool), np.arange(1000) % 5 > 0)
    clusters = np.append(np.zeros(20_000), np.arange(1, 1001))
    options = {"labels": labels, "logits": np.ones(21_000), "max_risk": 0.05}
    assert fs.certify_threshold(**options).certificate.certified
    refused = fs.certify_threshold(**options, clusters=clusters).certificate
    assert not refused.certified
    assert refused.limits[0].rates_by_person[0] == pytest.approx(0.2, abs=0.02)


@pytest.fixture(scope="module")
def rule():
    return fs.certify_threshold(**rows(), max_risk={"fpr": 0.06, "fnr": 0.15}, review_budget=0.4)


def test_a_check_tells_held_from_broken_and_from_too_few_rows(rule):
    later = rows(20_000, seed=1)
    assert {each.status for each in rule.check(**later).limits} == {"held"}
    later["groups"] = np.where(np.arange(20_000) < 15, "new", later["groups"])
    later["labels"] |= (later["groups"] == "b") & (np.arange(20_000) % 6 == 0)
    check = rule.check(**later)
    found = {(each.group, each.risk): each for each in check.limits}
    assert not check and check.broken == [found["b", "fnr"]] and not check.moved
    assert {found["new", risk].status for risk in ("fpr", "fnr")} == {"too few rows"}
    broken = check.broken[0]
    assert broken.rate == pytest.approx(worst_rates(rule, **later)[1])
    assert repr(check).startswith("The rule no longer holds on these 20,000 rows: the false neg")


def test_a_certified_group_that_is_absent_is_not_said_to_hold(rule):
    later = rows(seed=1) | {"groups": ["a"] * 12_000}
    check = rule.check(**later)
    assert [x.status for x in check.limits if x.group == "b"] == ["too few rows"] * 2
    assert check and "2 of 5 checks have too few rows" in repr(check)
    assert "No row is of these certified groups: 'b'." in check.explain()
    assert "groups: 'a', 'b'." in repr(rule.check(later["labels"], probs=later["probs"]))


def test_a_checks_p_values_are_exact_and_corrected():
    rule = fs.ThresholdRule("logits", clear=0, flag=0)
    for wrong, status in ((20, "held"), (26, "too few rows"), (30, "broken")):
        labels = np.append(np.arange(200) >= wrong, np.ones(200, bool))
        check = rule.check(
            labels, np.arange(400) // 200, logits=np.ones(400), max_risk={"error": 0.1}
        )
        assert check.limits[0].status == status
        assert check.limits[0].p_value == pytest.approx(min(2 * binom.sf(wrong - 1, 200, 0.1), 1))
    copies = {"logits": np.ones(400), "max_risk": {"error": 0.1}, "clusters": np.arange(400) // 10}
    assert rule.check(labels, np.arange(400) // 200, **copies)


def test_without_labels_a_check_reports_the_shares_that_moved_and_the_budget(rule):
    later = rows(6000, seed=2)
    probs = np.where(later["groups"] == "b", later["probs"] ** 0.85, later["probs"])
    check = rule.check(None, later["groups"], probs=probs)
    assert check and [each.risk for each in check.limits] == ["review_budget"]
    assert "b" in (moved := {each.group for each in check.moved}) and "a" not in moved
    assert check.explain()[0] == "The share flagged or deferred has moved for 'b'."
    shift = next(x for x in check.shifts if (x.group, x.decision) == ("b", "flagged"))
    before, now = rule.decided.group_counts[1], (probs >= rule.flag)[later["groups"] == "b"]
    assert (shift.before, shift.now) == (before[0] / sum(before), now.mean())
    table = [[now.sum(), (~now).sum()], [before[0], sum(before[1:])]]
    assert shift.p_value == pytest.approx(min(12 * fisher_exact(table, "greater").pvalue, 1))
    assert not rule.check(probs=np.full(500, (rule.clear + rule.flag) / 2))


def test_a_spent_budget_is_allowed_the_chance_of_its_own_rows():
    rules = (fs.budget_threshold(probs=rows(500, x)["probs"], review_budget=0.2) for x in range(30))
    later = rows(50_000, seed=99)["probs"]
    assert sum(not rule.check(probs=later) for rule in rules) <= 4
    assert not fs.budget_threshold(probs=later, review_budget=0.2).check(probs=later / 2 + 0.25)


def test_a_group_that_was_set_aside_is_shown_and_breaks_nothing():
    given = rows()
    given["groups"][:300], given["labels"][:300] = "c", ~given["labels"][:300]
    check = fs.certify_threshold(**given, max_risk=0.1, min_group_size=1000).check(**given)
    assert check and (check.limits[2].status, check.limits[2].set_aside) == ("broken", True)


def test_a_rule_takes_its_own_positive_class_and_no_other(rule):
    later = rows(500, seed=1)
    assert rule.accept(probs=later["probs"], positive_class=1).any()
    for method in (rule.count, rule.check, rule.harms):
        with pytest.raises(ValueError, match="positive class is 1, not 0"):
            method(**later, positive_class=0)


def test_a_frame_of_classes_must_keep_its_order():
    frame = pd.DataFrame(torch.randn(300, 3).numpy(), columns=["cat", "dog", "eel"])
    rule = fs.budget_threshold(logits=frame, review_budget=0.1)
    assert rule.accept(logits=frame.add_prefix("new_")).sum() == 270
    with pytest.raises(ValueError, match="in the order 'cat', 'dog', 'eel', not 'dog', 'cat'"):
        rule.accept(logits=frame[["dog", "cat", "eel"]])


def test_a_notebook_shows_names_as_text():
    given = rows(2000)
    given["groups"] = np.where(given["groups"] == "a", "<script>x</script>", "b & c")
    made = [fs.certify_threshold(**given, max_risk=each) for each in (0.2, 0.001)]
    for each in (
        *made,
        fs.GroupCalibrator().fit(**given),
        fs.GroupCalibrator("isotonic").fit(**given),
    ):
        html = each._repr_html_()
        assert "&lt;script&gt;x" in html and "b &amp; c" in html and "<script" not in html
    assert "not yet fitted" in fs.GroupCalibrator()._repr_html_()
