"""Every rate, through the audit, the gate, the certificate and the check, against plain NumPy."""

from dataclasses import replace
from pathlib import Path

import downloads
import numpy as np
import pytest
import torch
from commands import fairsel, parsed

import fairsel_fast as fs
from fairsel_fast.counts import rates
from fairsel_fast.counts.build import count_with_others
from fairsel_fast.counts.rates import RATES

# From whether a row is positive, flagged and cleared: the events, and the rows they are among.
DEFINITIONS = {
    "error": lambda y, flag, clear: (flag & ~y | clear & y, flag | clear),
    "fdr": lambda y, flag, clear: (flag & ~y, flag),
    "fpr": lambda y, flag, clear: (flag & ~y, ~y & (flag | clear)),
    "fnr": lambda y, flag, clear: (clear & y, y & (flag | clear)),
    "deferral": lambda y, flag, clear: (~(flag | clear), y | ~y),
    "for": lambda y, flag, clear: (clear & y, clear),
    "fpr_all": lambda y, flag, clear: (flag & ~y, ~y),
    "fnr_all": lambda y, flag, clear: (clear & y, y),
    "selection": lambda y, flag, clear: (flag, y | ~y),
}
NEW = ["for", "fpr_all", "fnr_all", "selection"]
RULE = fs.ThresholdRule("logits", clear=-0.5, flag=1.0)


def generated(rows=6000, seed=0, shift=(0, -1.2, 1.2)):
    """The model's scores run low for group b, and high for group c."""
    random = np.random.default_rng(seed)
    truth, groups = random.normal(-0.3, 2, rows), random.integers(3, size=rows)
    labels = random.random(rows) < 1 / (1 + np.exp(-truth))
    return labels, np.array(list("abc"))[groups], truth + np.array(shift)[groups]


def by_hand(name, labels, flagged, cleared, rows, weights=1):
    events, among = DEFINITIONS[name](labels, flagged, cleared)
    return (weights * (events & rows)).sum() / (weights * (among & rows)).sum()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_rate_equals_its_definition_at_a_coverage_and_under_a_rule(is_weighted):
    labels, groups, z = generated()
    weights = np.random.default_rng(1).random(len(z)) if is_weighted else None
    audit = fs.Audit(labels, groups, logits=z, weights=weights)
    found, least = (
        audit.disparities(0.7, rates=list(RATES)),
        2 * float(audit.curves(10).threshold[6]),
    )
    assert found.names == list(DEFINITIONS)
    weights_or_ones = 1 if weights is None else weights
    for at, (name, coverage, _) in enumerate(found.rates):
        accepted = np.abs(z) >= (0 if coverage == 1 else least)
        decided = labels, accepted & (z > 0), accepted & (z <= 0)
        for index, group in enumerate("abc"):
            own, others = (
                by_hand(name, *decided, x, weights_or_ones)
                for x in (groups == group, groups != group)
            )
            assert (found.value[at, index], found.others[at, index]) == pytest.approx((own, others))
    harms = RULE.harms(labels, groups, logits=z, weights=weights, rates=NEW)
    assert {harm.figure for harm in harms} == set(NEW)
    for harm in harms:
        rows = groups == harm.group
        expected = by_hand(harm.figure, labels, z >= 1, z <= -0.5, rows, weights_or_ones)
        assert harm.value == pytest.approx(expected)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_counts_of_two_batches_add_up_to_those_of_the_whole(is_weighted):
    labels, groups, z = generated(600)
    groups[:200][groups[:200] == "a"] = "b"  # The first batch lacks a group.
    weights, clusters = np.linspace(0.5, 2, 600), np.arange(600) // 4

    def counts(rows):
        given = {"logits": z[rows], "clusters": clusters[rows]}
        audit = fs.Audit(
            labels[rows], groups[rows], **given, weights=weights[rows] if is_weighted else None
        )
        return count_with_others(audit._inputs.under(RULE.decisions_for(given)), 1, 1)[0].decided

    total, whole = counts(slice(200)) + counts(slice(200, None)), counts(slice(None))
    assert total.groups == whole.groups == list("abc")
    for name in ("rows", "amounts", *(["squares"] if is_weighted else [])):
        np.testing.assert_allclose(getattr(total, name), getattr(whole, name))
    np.testing.assert_allclose(*(np.sort(x.by_cluster, 0) for x in (total, whole)))


def test_the_audit_says_what_each_new_rate_is_a_share_of():
    labels, groups, z = generated()
    audit = fs.Audit(np.where(labels, "sick", "well"), groups, logits=z, positive_class="sick")
    text = str(audit.summary(rates=NEW, resamples=0, permutations=0))
    for words in (
        'of its cleared rows are "sick"',
        'of its "well" rows',
        'of its "sick" rows',
        "of its rows are flagged",
    ):
        assert words in text
    assert "accepted" not in "".join(x for x in text.splitlines() if "beyond chance (" in x)
    assert "cannot be tested" not in text


def test_too_few_flags_are_a_harm_in_selection_alone():
    labels, groups, z = generated(shift=(0, -1.2, 0))
    summary = fs.Audit(labels, groups, logits=z).summary(resamples=0, permutations=0)
    assert "selection" not in {harm.figure for harm in summary.harms}
    harm = summary.with_rates(["selection"]).harms[0]
    assert (harm.group, harm.interval[1] < 0) == ("b", True)
    gate = summary.gate(fail_on={"selection": 0.1})
    assert not gate and '"b", selection is below the other rows\'' in str(gate)
    assert summary.gate(fail_on={"selection": 0.3})


def test_a_fair_model_is_seldom_accused_on_any_rate():
    trials = (generated(600, seed, (0, 0, 0)) for seed in range(200))
    accused = sum(bool(fs.Audit(y, g, logits=z).harms(rates=list(RATES))) for y, g, z in trials)
    assert accused <= 14


@pytest.mark.parametrize(
    "options",
    [{}, {"separate": True}, {"clusters": np.arange(30_000) // 3}],
    ids=["plain", "separate", "clusters"],
)
@pytest.mark.parametrize("name", NEW)
def test_a_certified_limit_holds_on_fresh_rows_and_a_check_notices_a_breach(name, options):
    labels, groups, z = generated(30_000)
    limit = 0.35 if name == "selection" else 0.1
    rule = fs.certify_threshold(labels, groups, logits=z, max_risk={name: limit}, **options)
    assert 0.2 < rule.coverage < 1
    labels, groups, z = generated(300_000, seed=1)
    decisions = rule.decide(logits=z).numpy()
    worst = max(by_hand(name, labels, decisions == 0, decisions == 1, groups == x) for x in "abc")
    assert 0.6 * limit < worst <= limit
    assert RATES[name].among_words in rule.certificate.claim()
    drifted = z + (2 if RATES[name].limits_false_flags else -2)
    assert rule.check(labels, groups, logits=z) and not rule.check(labels, groups, logits=drifted)
    assert bool(rule.check(None, groups, logits=drifted)) == (name != "selection")


def test_the_commands_take_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"y": int(y), "g": g, "z": z} for y, g, z in zip(*generated(), strict=True)]
    downloads.write_csv(Path("rows.csv"), rows)
    given = "rows.csv --label y --group g --logit z"
    audited = parsed(f"audit {given} --rate for --rate fnr_all --report page.html")
    assert {harm["figure"] for harm in audited["harms"]} == {"for", "fnr_all"}
    assert "the share of cleared rows that are positive" in Path("page.html").read_text("utf-8")
    failed = fairsel(f"audit {given} --fail-on for=0.02 --rate selection --tables")
    assert (failed.exit_code, "1 − NPV (for) exceeds" in failed.stderr) == (1, True)
    assert parsed(f"threshold {given} --limit for=0.15 --save rule.json")["certificate"][
        "certified"
    ]
    assert parsed("threshold rows.csv --label y --rule rule.json --check")["check"]["passed"]
    assert (
        fairsel("audit rows.csv --label y --rule rule.json --fail-on fnr_all=0.01").exit_code == 1
    )
    refused = fairsel(f"audit {given} --rate npv")
    assert (refused.exit_code, "--rate must be one of" in refused.stderr) == (2, True)


def test_a_new_rate_is_one_entry(monkeypatch):
    deferred = replace(RATES["fnr_all"], name="held", title="held share", events=rates.DEFERRED)
    monkeypatch.setitem(RATES, "held", deferred)
    labels, groups, z = generated(30_000)
    z = np.where(groups == "b", z / 2, z)
    summary = fs.Audit(labels, groups, logits=z).summary(
        rates=["held"], resamples=0, permutations=0
    )
    assert "of its positive rows (deferred ones included) are deferred" in str(summary)
    assert not summary.gate(fail_on={"held": 0.05})
    # This limit on the error cannot be met without deferring, so the new limit has work to do.
    rule = fs.certify_threshold(labels, groups, logits=z, max_risk={"error": 0.26, "held": 0.5})
    deferred_rows = ~rule.accept(logits=z)[torch.from_numpy(labels & (groups == "b"))]
    assert 0 < deferred_rows.double().mean() <= 0.5
    assert rule.certificate.limits[1].tests[1].mistakes == deferred_rows.sum()
    tight = fs.certify_threshold(labels, groups, logits=z, max_risk={"error": 0.26, "held": 0.01})
    assert "held" in {clash.risk for clash in tight.certificate.conflict}
