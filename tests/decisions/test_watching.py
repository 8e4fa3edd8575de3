"""A rule in use: spot checks, partial labels and the evidence over time. All rows are generated."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed

import fairsel_fast as fs

RULE = fs.ThresholdRule("logits", clear=-0.5, flag=0.5)
LIMITS = {"max_risk": {"fnr": 0.2}, "review_budget": 0.25}
CHECK = (
    "--label y --group g --logit z --rule rule.json --check --limit fnr=0.2 --review-budget 0.25"
)


def day(seed, size=4000, drift=0.0):
    """The true fnr is 12%, and 16% of the rows are deferred. `drift` lowers group b's scores."""
    random = np.random.default_rng(seed)
    honest, group = 2.5 * random.standard_normal(size), random.choice(["a", "b"], size)
    label = (random.random(size) < 1 / (1 + np.exp(-honest))).astype(float)
    return pd.DataFrame({"y": label, "g": group, "z": honest - drift * (group == "b")})


def spot_checked(rows, share=0.1):
    drawn = RULE.spot_check(share, rows.g, logits=rows.z)
    marks = drawn.to_label.numpy()
    return rows.assign(
        y=rows.y.where(marks), to_label=marks, label_chance=drawn.label_chance.numpy()
    )


def at_rate(random, rate, positives=50, groups=4):
    """Positive rows alone, of which group 0 has the share `rate` cleared and the others 10%."""
    group = np.repeat(np.arange(groups), positives)
    missed = random.random(len(group)) < np.where(group == 0, rate, 0.1)
    logits = np.where(missed, -1, 1) * (1 + random.random(len(group)))
    return {"labels": np.ones(len(group)), "groups": group, "logits": logits}


def said(line, status=0):
    result = fairsel(line)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RULE.save("rule.json")


def test_a_spot_check_marks_every_deferred_row_and_more_of_a_small_group():
    rows = day(0, 40_000)
    rows.loc[:399, "g"] = "small"
    policy = {"max_risk": {"fnr": 0.1, "fpr": 0.1}, "min_group_size": 1000}
    rule = fs.certify_threshold(rows.y, rows.g, logits=rows.z, **policy)
    rule.save("certified.json")
    rows.drop(columns="y").to_csv("new.csv", index=False)
    line = "threshold new.csv --logit z --group g --rule certified.json --spot-check 0.01"
    plan = parsed(f"{line} --min-labels 100 --out out.csv")["spot_check"]
    out = pd.read_csv("out.csv")
    deferred = out[out.decision == "deferred"]
    assert len(deferred) and deferred.to_label.all() and (deferred.label_chance == 1).all()
    accepted = out[out.decision != "deferred"].groupby("g")
    assert accepted.label_chance.max().to_dict() == pytest.approx(
        {"a": 0.01, "b": 0.01, "small": 100 / accepted.size()["small"]}
    )
    expected = accepted.label_chance.sum()
    assert (abs(accepted.to_label.sum() - expected) < 4 * expected**0.5).all()
    assert all(20 < group["needed"] < 300 for group in plan["groups"])
    assert "--min-labels" in said(f"{line} --out plain.csv")


@pytest.mark.parametrize("flags", ["", "--drop-missing"])
def test_with_no_labels_on_cleared_rows_no_limit_on_misses_is_held(flags):
    rows = day(0, drift=3)
    rows.assign(y=rows.y.where(rows.z > -0.5)).to_csv("rows.csv", index=False)
    text = said(f"threshold rows.csv {CHECK} {flags}")
    assert text.startswith("Cannot tell yet") and "cleared rows have a label" in text
    statuses = [x["status"] for x in parsed(f"threshold rows.csv {CHECK}")["check"]["limits"]]
    assert sorted(statuses) == ["held", "labels missing", "labels missing"]
    said(f"threshold rows.csv {CHECK.removesuffix('--review-budget 0.25')}", 4)
    assert "depend on the rule's decisions" in said(
        f"audit rows.csv --label y --group g --logit z --rule rule.json {flags}", 2
    )


@pytest.mark.parametrize("form", ["marks", "chances", "only the sample", "weights", "joined"])
@pytest.mark.parametrize("drift", [0, 2])
def test_a_spot_check_gives_the_true_rates_in_any_form(form, drift):
    rows = day(1, 100_000, drift)
    seen, flags = spot_checked(rows, 0.03), ""
    if form == "chances":
        seen, flags = (
            seen.drop(columns="to_label").rename(columns={"label_chance": "p"}),
            "--label-chance p",
        )
    if form == "only the sample":
        seen = seen.dropna()
    if form == "weights":
        seen, flags = (
            seen.dropna().assign(w=lambda x: 1 / x.label_chance)[["y", "g", "z", "w"]],
            "--weight w",
        )
    if form == "joined":
        seen.dropna()[["y"]].to_csv("labels.csv", index_label="id")
        seen, flags = seen.drop(columns="y"), "--join labels.csv --id id"
    seen.to_csv("rows.csv", index_label="id")
    result = fairsel(f"threshold rows.csv {CHECK} {flags} --json")
    assert result.exit_code == (1 if drift else 0), result.output
    checked = {(x["risk"], x["group"]): x for x in json.loads(result.stdout)["check"]["limits"]}
    for true in RULE.check(rows.y, rows.g, logits=rows.z, **LIMITS).limits:
        estimate = checked[true.risk, true.group]
        assert estimate["status"] == true.status
        assert estimate["rate"] == pytest.approx(true.rate, abs=0.06)
    if form not in ("only the sample", "weights"):
        assert checked["review_budget", "all rows"]["tested"] == len(rows)


def test_labels_that_nobody_asked_for_are_not_used_and_late_ones_are_waited_for():
    rows = day(2, 50_000)
    seen = spot_checked(rows, 0.05)
    chances = {"logits": rows.z, "label_chance": seen.label_chance, **LIMITS}
    complaints = seen.y.where(~((rows.y == 1) & (rows.z < 0)), 1)
    assert RULE.check(complaints, rows.g, to_label=seen.to_label, **chances).verdict == "holds"
    for labels, marks in (complaints, None), (seen.y.where(rows.z > -0.5), seen.to_label):
        assert RULE.check(labels, rows.g, to_label=marks, **chances).verdict == "cannot tell yet"


def test_a_default_label_on_the_unmarked_rows_is_not_taken_for_a_real_one():
    seen = spot_checked(day(2, 50_000, drift=2), 0.05)
    columns = {"logits": seen.z, "label_chance": seen.label_chance, "to_label": seen.to_label}
    assert RULE.check(seen.y.fillna(0), seen.g, **columns, **LIMITS).verdict == "broken"


def test_an_audit_of_a_rule_refuses_labels_that_one_groups_cleared_rows_lack():
    seen = spot_checked(day(2, 50_000, drift=2), 0.05)
    labels = seen.y.mask((seen.g == "b") & (seen.z < -0.5) & (seen.index % 2 == 0))
    labels = labels.mask((seen.g == "b") & (seen.z < -2))
    chances = {"label_chance": seen.label_chance, "to_label": seen.to_label}
    with pytest.raises(ValueError, match="cleared rows"):
        RULE.harms(labels, seen.g, logits=seen.z, **chances)


def test_an_audit_of_a_rule_weighs_the_labels_and_counts_every_deferral():
    rows = day(3, 100_000, drift=2)
    seen = spot_checked(rows, 0.05)
    seen.to_csv("rows.csv", index=False)
    harms = parsed("audit rows.csv --label y --group g --logit z --rule rule.json --resamples 0")[
        "harms"
    ]
    estimated = {(x["figure"], x["group"]): x for x in harms}
    true = {(x.figure, x.group): x for x in RULE.harms(rows.y, rows.g, logits=rows.z)}
    assert estimated["fnr", "b"]["value"] == pytest.approx(true["fnr", "b"].value, abs=0.05)
    deferral = true["deferral", "a"]
    assert (estimated["deferral", "a"]["count"], estimated["deferral", "a"]["rows"]) == (
        deferral.count,
        deferral.rows,
    )
    in_python = RULE.harms(seen.y, seen.g, logits=seen.z, label_chance=seen.label_chance)
    assert {(x.figure, x.group) for x in in_python} == estimated.keys()


def test_looking_every_day_at_the_limit_seldom_raises_an_alarm():
    """A single check that was repeated so would raise one in about half of the trials."""
    random, alarms = np.random.default_rng(0), 0
    for _ in range(20):
        monitor = fs.Monitor(RULE, max_risk={"fnr": 0.1})
        alarms += any(monitor.update(**at_rate(random, 0.1)).broken for _ in range(30))
    assert alarms <= 3


def test_a_good_past_does_not_hide_a_late_breach_and_its_start_is_found():
    random, monitor = np.random.default_rng(1), fs.Monitor(RULE, max_risk={"fnr": 0.15})
    for _ in range(100):
        watch = monitor.update(**at_rate(random, 0.05))
    assert watch.verdict == "holds"
    days = next(n for n in range(1, 100) if monitor.update(**at_rate(random, 0.35)).broken)
    [broken] = [each for each in monitor.status().limits if each.status == "broken"]
    assert days <= 12 and broken.group == "0" and 99 <= broken.since <= 104
    assert monitor.update(**at_rate(random, 0.0, 5000)).broken


def test_unequal_chances_raise_no_false_alarm_and_hide_no_breach():
    """Every flagged row is labelled, so the labelled rows alone would show an fpr near 60%."""
    for drift, is_broken in (0, False), (-1.5, True):
        monitor = fs.Monitor(RULE, max_risk={"fpr": 0.15})
        for seed in range(15):
            rows = day(seed, 10_000, drift)
            chance = np.where(
                rows.z > -0.5, 1, 0.05 + 0.05 * np.random.default_rng(0).random(len(rows))
            )
            labels = rows.y.where(np.random.default_rng(99 + seed).random(len(rows)) < chance)
            watch = monitor.update(labels, rows.g, logits=rows.z, label_chance=chance)
        assert watch.broken == is_broken and watch.limits[0].rate == pytest.approx(0.12, abs=0.03)


def test_a_history_counts_a_batch_once_and_takes_its_late_labels():
    line, seen = f"threshold rows.csv {CHECK} --history h.json", spot_checked(day(4, 20_000))
    seen.assign(y=seen.y.where(seen.label_chance == 1)).to_csv("rows.csv", index=False)
    assert "labels of flagged rows have arrived" in said(line)
    seen.sample(frac=1, random_state=0).to_csv("rows.csv", index=False)
    assert "They count once, now with" in said(f"{line} --report report.html")
    assert "<svg" in Path("report.html").read_text("utf-8")
    before = Path("h.json").read_text()
    assert said(line).startswith("Every limit holds, after 1 batch.")
    assert Path("h.json").read_text() == before
    pd.concat([seen, spot_checked(day(5))]).to_csv("rows.csv", index=False)
    assert "would then count twice" in said(line, 2)
    spot_checked(day(6, 20_000, drift=2)).to_csv("rows.csv", index=False)
    assert "probably been so since batch 2 of 2" in said(f"{line} --report report.png", 1)


def test_a_history_is_tied_to_its_rule_and_its_limits():
    day(0).to_csv("rows.csv", index=False)
    line = f"threshold rows.csv {CHECK} --history h.json"
    said(line)
    before = Path("h.json").read_text()
    assert "these differ" in said(f"{line} --delta 0.2", 2)
    fs.ThresholdRule("logits", clear=-1, flag=1).save("rule.json")
    assert "history of another rule" in said(line, 2)
    assert Path("h.json").read_text() == before
    Path("h.json").write_text(before.replace('"evidence": {', '"evidence": {"fnr2": {"a": "1"},'))
    assert "is damaged" in said(line, 2)


def test_monitors_that_save_at_once_lose_nothing():
    def add(seed):
        monitor, rows = fs.Monitor(RULE, **LIMITS), day(seed, 500)
        monitor.update(rows.y, rows.g, logits=rows.z, name=f"day {seed}")
        monitor.save("h.json")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(8)))
    names = [batch.name for batch in fs.Monitor.load("h.json").status().batches]
    assert sorted(names) == [f"day {seed}" for seed in range(8)]


def test_a_history_of_version_1_opens_with_its_verdict():
    watch = fs.Monitor.load(Path(__file__).with_name("history_v1.json")).status()
    assert [(x.group, x.since) for x in watch.limits if x.status == "broken"] == [("b", 3)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rule rule.json --spot-check 0.1", "needs --out"),
        ("--rule rule.json --spot-check 5 --out o.csv", "--spot-check must be a share"),
        ("--rule rule.json --out o.csv --history h.json", "--history needs --check"),
        ("--rule rule.json --check --report r.html", "--report needs --history"),
        ("--rule rule.json --check --label-chance z", "a chance above 0 and at most 1"),
        ("--rule rule.json --check --history h.json", "no limit to watch"),
        ("--rule rule.json --sql", "takes no FILE"),
    ],
)
def test_bad_flags_are_named(flags, message):
    day(0, 200).to_csv("rows.csv", index=False)
    assert message in said(f"threshold rows.csv --label y --logit z {flags}", 2)


def test_a_history_keeps_its_evidence_and_alarms_when_the_groups_change():
    good, bad = day(0), day(1, drift=4)
    monitor = fs.Monitor(RULE, **LIMITS)
    monitor.update(good.y, good.g, logits=good.z)
    assert monitor.update(bad.y, logits=bad.z).broken
    assert monitor.update(bad.y, bad.g.replace("b", "a"), logits=bad.z).broken
    monitor = fs.Monitor(RULE, **LIMITS)
    assert monitor.update(bad.y, bad.g, logits=bad.z).broken
    watch = monitor.update(bad.y, bad.g.str.upper(), logits=bad.z)
    assert {x.group for x in watch.limits if x.status == "broken"} == {"b", "B"}


def test_a_history_names_a_vanished_group_and_survives_a_batch_of_scores_alone():
    first, second, third = day(0), day(1), day(2).query("g == 'a'")
    rule = fs.certify_threshold(first.y, first.g, logits=first.z, max_risk={"fnr": 0.2})
    monitor = fs.Monitor(rule)
    monitor.update(logits=second.z)
    assert monitor.update(first.y, first.g, logits=first.z).limits[-1].group == "b"
    monitor = fs.Monitor(RULE, **LIMITS)
    monitor.update(first.y, first.g, logits=first.z)
    assert "The last batch lacks 'b'" in repr(monitor.update(third.y, third.g, logits=third.z))


@pytest.mark.parametrize("flags", ["", "--history history.json"])
@pytest.mark.parametrize("form", ["one group lags", "a sample"])
def test_no_limit_is_held_without_the_cleared_rows_of_a_group(form, flags):
    rows = day(0, drift=3)
    rows.loc[:1999, ["g", "z"]] = pd.DataFrame({"g": "a", "z": day(0).z[:2000]})
    rows = spot_checked(rows, 0.3)
    late = rows.assign(y=rows.y.mask((rows.g == "b") & (rows.z <= -0.5)))
    (rows[rows.to_label & (rows.z > -0.5)] if form == "a sample" else late).to_csv("rows.csv")
    text = said(f"threshold rows.csv {CHECK.removesuffix('--review-budget 0.25')} {flags}", 4)
    assert text.startswith("Cannot tell yet") and "cleared row" in text


def test_a_table_of_the_reviewed_rows_alone_holds_no_limit_on_misses():
    first, later = day(0), day(1, drift=3)
    rule = fs.certify_threshold(first.y, first.g, logits=first.z, max_risk={"fnr": 0.2})
    rows = later[later.z > rule.clear]
    for look in (rule.check, fs.Monitor(rule).update):
        found = look(rows.y, rows.g, logits=rows.z)
        assert found.verdict == "cannot tell yet" and "no cleared row" in repr(found)
