"""`fairsel audit --within`, and the same comparison in Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fairsel

import fairsel_fast as fs

AUDIT = "audit rows.csv --label y --logit z --resamples 0 --permutations 0"


def planted(errors, seed=0, rows=12000, copies=1, mix=(0.8, 0.2)):
    """`errors` are by group and view, and `mix` is each group's share of the view "hard"."""
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 2, rows)
    easy = (rng.random(rows) > np.array(mix)[g]) * 1
    z, wrong = rng.normal(0, 2, rows), rng.random(rows) < np.array(errors)[g, easy]
    frame = pd.DataFrame({"z": z, "y": ((z > 0) ^ wrong) * 1, "is_a": 1 - g, "id": range(rows)})
    frame = frame.assign(g=np.array(["a", "b"])[g], view=np.array(["hard", "easy"])[easy])
    frame = frame.assign(w=rng.uniform(0.5, 2, rows), n=rng.integers(1, 4, rows))
    return frame.loc[frame.index.repeat(copies)].reset_index(drop=True)


def within(frame, column="view", **options):
    audit = fs.Audit(frame.y, frame.g, logits=frame.z, **options)
    summary = audit.summary(rates=["error"], resamples=0, permutations=0)
    return summary.with_strata(frame[column]).within


SIMPSON = planted([[0.4, 0.05], [0.55, 0.2]])


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    SIMPSON.to_csv("rows.csv", index=False)
    fs.ThresholdRule("logits", clear=-1.0, flag=0.5).save("rule.json")


def test_simpsons_paradox_reverses_one_harm_and_uncovers_another():
    seeming, hidden = within(SIMPSON)
    assert (seeming.overall.group, seeming.reverses, seeming.remains) == ("a", True, False)
    assert (hidden.overall.group, hidden.is_harm, hidden.remains) == ("b", False, True)
    assert hidden.adjusted.low < 0.15 < hidden.adjusted.high and "remains" in str(hidden)
    screen = fairsel(f"{AUDIT} --group g --rate error --within view --report p.html").stdout
    for text in screen, Path("p.html").read_text():
        assert "Within view" in text and "reverses" in text and "shows only among" in text


def test_a_harm_in_one_stratum_remains_and_differs():
    [found] = within(planted([[0.4, 0.1], [0.2, 0.1]], mix=(0.5, 0.5)))
    assert found.remains and found.harmed_in == ["hard"] and found.differs == ("hard", "easy")


@pytest.mark.parametrize(
    "flags",
    [
        "--group g --weight w",
        "--group g --count n",
        "--identity is_a",
        "--group g --rule rule.json",
    ],
)
def test_each_stratum_is_counted_at_the_audits_own_threshold(flags):
    result = json.loads(
        fairsel(f"{AUDIT} {flags} --rate deferral --rate error --within view --json").stdout
    )
    rows = SIMPSON.assign(w=SIMPSON[flags[-1]] if flags[-2:] in (" w", " n") else 1.0)
    assert result["within"]["harms"]
    for found in result["within"]["harms"]:
        harm, kept = found["overall"], rows
        if "rule" in flags:
            kept = rows[(rows.z < -1) | (rows.z > 0.5)]
        elif harm["coverage"] < 1:
            kept = rows.loc[(-rows.z.abs()).sort_values().index]
            kept = kept[kept.w.cumsum() <= harm["coverage"] * rows.w.sum() + 1e-6]
        kept = kept.assign(wrong=kept.w * ((kept.z > 0) != kept.y), own=kept.g == harm["group"][-1])
        sums = kept.groupby(["own", "view"])[["wrong", "w"]].sum()
        rates = sums.wrong / sums.w
        for each in found["strata"]:
            assert each["value"] == pytest.approx(rates[True, each["stratum"]])
            assert each["others"] == pytest.approx(rates[False, each["stratum"]])
        mix = 1 / (1 / sums.w[True] + 1 / sums.w[False])
        assert found["adjusted"]["value"] == pytest.approx(rates[True] @ mix / mix.sum())


def test_false_alarms_are_rare_where_the_view_accounts_for_all_and_rows_repeat():
    frames = [planted([[0.4, 0.1]] * 2, seed, rows=600, copies=10) for seed in range(40)]

    def alarms(found):
        return any(x.remains or x.harmed_in or x.differs for x in found)

    assert sum(alarms(within(x, clusters=x.id)) for x in frames) <= 4
    assert sum(alarms(within(x)) for x in frames) > 8


def test_numbers_are_cut_into_bands_and_empty_cells_are_a_stratum():
    frame = SIMPSON.assign(x=SIMPSON.id.where(SIMPSON.id < 10000), few=(SIMPSON.id - 11000).clip(0))
    strata = list(within(frame, "x")[0].strata)
    assert strata[:2] == ["under 2000", "2000 to under 4000"] and strata[5:] == ["(missing)"]
    assert list(within(frame, "few")[0].strata) == ["under 1", "1 and over"]
    assert "cannot be compared" in fairsel(f"{AUDIT} --group g --within is_a").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{AUDIT} --each g,is_a --within view", "--within is for one audit"),
        ("audit rows.csv --logit z --group g --within view", "--within needs the true classes"),
        ("audit t.parquet --within view", "--within needs rows"),
        (f"{AUDIT} --within view", "--within compares groups"),
        (f"{AUDIT} --group g --within view --where view=easy", "at least two values"),
        ("audit rows.csv --loss w --uncertainty z --group g --within view", "takes no loss"),
    ],
)
def test_it_is_refused_where_it_cannot_be_honoured(command, message):
    fairsel("tally rows.csv --label y --logit z --group g --out t.parquet")
    result = fairsel(command)
    assert result.exit_code == 2 and message in result.stderr


def test_many_categories_are_refused_with_the_way_on():
    with pytest.raises(ValueError, match="join the rare ones"):
        within(SIMPSON.assign(name="p" + SIMPSON.id.astype(str)), "name")
