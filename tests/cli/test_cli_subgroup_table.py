"""`fairsel audit --save-table`, and the same table in Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fairsel
from scipy.special import expit, ndtr
from scipy.stats import binomtest

import fairsel_fast as fs

RNG = np.random.default_rng(0)
Z = RNG.normal(0, 2, 900).round(1) + 0.05
ROWS = pd.DataFrame({"z": Z, "y": (RNG.random(900) < expit(Z)) * 1, "g": ["a", "b", "c"] * 300})
ROWS = ROWS.assign(w=RNG.uniform(0.2, 3, 900), n=RNG.integers(1, 5, 900), h=["u", "v"] * 450)
ROWS = ROWS.assign(is_a=(ROWS.g == "a") * 1, is_u=(ROWS.h == "u") * 1)
AUDIT = "audit rows.csv --label y --logit z --resamples 0 --permutations 0"


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    ROWS.to_csv("rows.csv", index=False)
    fs.ThresholdRule("logits", clear=-1.0, flag=0.5).save("rule.json")


def saved(flags):
    result = fairsel(f"{AUDIT} {flags} --save-table t.csv")
    assert result.exit_code == 0, result.output
    return pd.read_csv("t.csv")


@pytest.mark.parametrize(
    "flags",
    ["--group g --weight w", "--identity is_*", "--group g --rule rule.json", "--positive-class 0"],
)
def test_the_estimates_are_scikit_learns(flags):
    metrics = pytest.importorskip("sklearn.metrics")
    table, flagged = saved(flags), int("class 0" not in flags)
    assert table.coverage.nunique() == 2
    weights = ROWS.w if "--weight" in flags else ROWS.w * 0 + 1
    for row in table.itertuples():
        own = ROWS[row.group] == 1 if row.group in ROWS else ROWS.g == row.group
        own |= row.group == "(all)"
        level = min(
            abs(Z), key=lambda x: abs(weights @ (abs(Z) >= x) / weights.sum() - row.coverage)
        )
        accepted = abs(Z) >= level
        if "--rule" in flags and row.coverage < 1:
            accepted = (Z <= -1) | (Z >= 0.5)
        at, z = own & accepted, Z if flagged else -Z
        y, said, w = ROWS.y[at] == flagged, z[at] > 0, {"sample_weight": weights[at]}
        expected = {
            "rows": own.sum(),
            "prevalence": np.average(y, weights=weights[at]),
            "auc": metrics.roc_auc_score(y, z[at], **w),
            "sensitivity": metrics.recall_score(y, said, **w),
            "specificity": metrics.recall_score(~y, ~said, **w),
            "ppv": metrics.precision_score(y, said, **w),
            "npv": metrics.precision_score(~y, ~said, **w),
            "selection": weights[at] @ said / weights[own].sum(),
            "deferral": 1 - weights[at].sum() / weights[own].sum(),
        }
        assert {name: getattr(row, name) for name in expected} == pytest.approx(expected)


def test_counted_lines_give_the_table_of_their_rows():
    rows = ROWS.loc[ROWS.index.repeat(ROWS.n)].reset_index()
    table = fs.Audit(rows.y, rows.g, logits=rows.z).table().to_frame()
    pd.testing.assert_frame_equal(saved("--group g --count n"), table)
    first = table.iloc[0]
    exact = binomtest(first.positives, first.rows).proportion_ci()
    assert (first.prevalence_low, first.prevalence_high) == pytest.approx(tuple(exact))


def test_a_rate_that_needs_no_label_uses_the_unlabelled_rows():
    whole = saved("--group g --rule rule.json")
    ROWS.assign(y=ROWS.y.where(ROWS.h == "u"), c=0.5).to_csv("rows.csv", index=False)
    part = saved("--group g --rule rule.json --label-chance c")
    same = ["coverage", "rows", "selection", "selection_low", "deferral_high"]
    pd.testing.assert_frame_equal(part[same], whole[same])
    assert part.positives[3] == ROWS.y[ROWS.h == "u"].sum()


def test_intervals_cover_with_clusters_and_weights():
    rng, hits = np.random.default_rng(1), []
    truth = {"auc": ndtr(2**0.5), "sensitivity": ndtr(1), "prevalence": 0.3}
    for _ in range(150):
        clusters = np.repeat(np.arange(120), 8)
        y = (rng.random(120) < 0.3)[clusters]
        z = 2 * y - 1 + 0.8 * rng.normal(size=120)[clusters] + 0.6 * rng.normal(size=960)
        audit = fs.Audit(y, logits=z, clusters=clusters, weights=rng.uniform(0.2, 3, 960))
        [row] = audit.table(1).rows
        hits.append([row[f"{x}_low"] <= value <= row[f"{x}_high"] for x, value in truth.items()])
        assert row["auc_high"] - row["auc_low"] < 0.25
    assert np.mean(hits, 0).min() > 0.87


def test_a_perfect_auc_has_an_interval_and_one_label_has_none():
    audit = fs.Audit([0, 0, 1, 1, 1], list("aaaab"), logits=[-2.0, -1, 1, 2, 3])
    first, second, _ = audit.table(1).rows
    assert first["auc_low"] < 0.5 < first["auc"] == first["auc_high"] == 1
    assert np.isnan([second["auc_low"], second["specificity"], second["specificity_high"]]).all()


def test_several_audits_share_one_table():
    table = saved("--each g,h")
    assert table.groupby("attribute").size().to_dict() == {"g": 8, "h": 6}


def test_names_stay_text():
    names = ROWS.g.map({"a": "=1+1", "b": "[x]|<b>\n", "c": r"\input{a}_5% & $"})
    for name in ["t.csv", "t.md", "t.tex"] * 2:
        fs.Audit(ROWS.y, names, logits=Z).table().save(name)
    assert set(pd.read_csv("t.csv").group) == {"'=1+1", *names[1:3], "(all)"}
    assert r"| '\[x\]\|\<b\>\\n' |" in Path("t.md").read_text("utf-8")
    assert r"\textbackslash{}input\{a\}\_5\% \& \$ &" in Path("t.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{AUDIT} --save-table rows.csv", "is not a subgroup table"),
        (f"{AUDIT} --save-table t.xlsx", ".csv, .md or .tex"),
        (f"{AUDIT} --logit w --logit n --save-table t.csv", "--positive-class must name"),
        ("audit rows.csv --correct y --confidence z --save-table t.csv", "task with classes"),
    ],
)
def test_a_table_that_cannot_be_written_is_refused(command, message):
    result = fairsel(command)
    assert result.exit_code == 2 and message in result.output
    assert not Path("t.csv").exists() and len(pd.read_csv("rows.csv")) == len(ROWS)
