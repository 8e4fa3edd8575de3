"""`fairsel tally`, and the commands that take a tally, on generated rows."""

import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed

FLAGS = "--label y --group g --logit z"
QUICK = "--resamples 0 --permutations 0"


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    z = random.normal(0, 3, 4000)
    y = (random.logistic(size=4000) < z).astype(int)
    frame = pd.DataFrame({"y": y, "g": random.choice(["u", "v"], 4000), "z": z})
    frame.assign(person=np.arange(4000) // 2).to_csv("rows.csv", index=False)
    return frame


def refusal(command):
    result = fairsel(command)
    assert result.exit_code == 2, result.output
    return result.stderr


def test_a_tally_knows_its_own_columns():
    assert parsed(f"tally rows.csv {FLAGS} --out counts.parquet")["rows"] == 4000
    ours, exact = parsed("audit counts.parquet"), parsed(f"audit rows.csv {FLAGS} {QUICK}")
    assert ours["full_coverage"]["decisions"] == exact["full_coverage"]["decisions"]
    bound = ours["area_error"]["accuracy_area"]
    assert abs(ours["accuracy_area"] - exact["accuracy_area"]) <= bound < 1e-4
    assert "rounding moved" in fairsel(f"audit counts.parquet {FLAGS} {QUICK}").stdout
    assert "made with --cut 0.0" in refusal("audit counts.parquet --cut 1")
    assert "made without --cluster" in refusal("audit counts.parquet --cluster person")
    assert "needs the rows" in refusal(f"calibrate counts.parquet {FLAGS}")


@pytest.mark.parametrize(
    "way", ["--limit error=0.1", "--review-budget 0.3", "--limit fpr=0.1 --by g"]
)
def test_a_rule_from_a_tally_decides_the_rows_alike(way):
    parsed(f"tally rows.csv {FLAGS} --out counts.parquet")
    chosen = parsed(f"threshold counts.parquet {way} --save rule.json")
    assert parsed("threshold rows.csv --rule rule.json --label y")["counts"] == chosen["counts"]


def test_tallies_and_rows_add():
    parsed(f"tally rows.csv {FLAGS} --out days/1.parquet")
    assert parsed("tally days/1.parquet rows.csv --out days/2.parquet")["rows"] == 8000
    assert parsed(f"audit days {QUICK}")["rows"] == 12_000
    parsed(f"tally rows.csv {FLAGS} --cut 1 --out days/3.parquet")
    assert "differ in cut" in refusal("tally days --out all.parquet")


def test_cells_mean_what_they_mean_in_an_audit():
    Path("odd.csv").write_text(
        "y;g;z;model\nSick;1.0;1,5;a\nwell; 1;-0,25;a\nsick;2;NA;a\nWELL;NA;2;a\n"
        "sick;2;−3;a\n;2;1;a\nwhat;2;oops;b\nsick;2;4;a\n",
        "utf-8",
    )
    flags = f"{FLAGS} --positive sick --where model=a --unknown-group NA"
    assert "row 6 (line 7): column 'y' is empty" in refusal(
        f"tally odd.csv {flags} --out o.parquet"
    )
    result = fairsel(f"tally odd.csv {flags} --drop-missing --out o.parquet")
    assert "leaves out 2 of the 7 rows" in result.stderr
    ours, exact = (
        parsed(f"audit {x} {QUICK}") for x in ("o.parquet", f"odd.csv {flags} --drop-missing")
    )
    for key in ("rows", "unknown_rows", "groups", "group_accuracy", "accuracy_area", "class_names"):
        assert ours[key] == exact[key]


def test_an_audit_tallies_what_does_not_fit(monkeypatch):
    assert "area_error" not in parsed(f"audit rows.csv {FLAGS} {QUICK}")
    monkeypatch.setenv("FAIRSEL_MEMORY", "100KB")
    assert "so it is tallied" in fairsel(f"audit rows.csv {FLAGS} {QUICK}").stderr
    assert "area_error" in parsed(f"audit rows.csv {FLAGS} {QUICK}")
    assert "sample of whole clusters" in refusal(f"audit rows.csv {FLAGS} --cluster person")
    assert "takes no --against" in refusal(f"audit rows.csv {FLAGS} --against y")
    for flags in "--label y --prediction y", "--label y --logit z,person", "--group g --logit z":
        message = refusal(f"audit rows.csv {flags}")
        assert "random sample" in message and "so it is tallied" not in message


def test_a_tally_gives_cutoffs_only_by_a_column_whose_values_it_kept(rows):
    """Bands and identities are stored in a form that no row has, so such a rule would not hold."""
    rows.assign(age=np.arange(4000) % 80, a=rows.g == "u", b=rows.z > 1).to_csv("more.csv")
    made = {"--group g,age --bins age=40": "age", "--identity a,b": "b", "--group g": "count"}
    for at, (flags, by) in enumerate(made.items()):
        parsed(f"tally more.csv --label y --logit z {flags} --out {at}.parquet")
        assert "need the rows" in refusal(f"threshold {at}.parquet --limit error=0.2 --by {by}")
    assert parsed("threshold 0.parquet --limit error=0.2 --by g")["by"].keys() == {"u", "v"}
    parsed("threshold 1.parquet --limit error=0.3 --save rule.json")
    parsed("threshold more.csv --rule rule.json --check --label y --identity a,b")


def test_rows_that_were_fitted_on_cannot_certify_through_a_tally(rows):
    rows.assign(used_in_fit=True).to_csv("fitted.csv", index=False)
    parsed(f"tally fitted.csv rows.csv {FLAGS} --out counts.parquet")
    assert "fitted on some of these rows" in refusal("threshold counts.parquet --limit error=0.1")


@pytest.mark.parametrize("about, cause", [('{"version": 2}', "version 2"), ("{", "damaged")])
def test_an_unreadable_tally_is_refused(about, cause):
    duckdb.sql(f"COPY (SELECT 1) TO 'c.parquet' (KV_METADATA {{'fairsel tally': '{about}'}})")
    assert cause in refusal("audit c.parquet")


def test_a_tally_imports_no_torch():
    words = f"tally rows.csv {FLAGS} --out counts.parquet".split()
    program = f"""
import sys, fairsel_fast as fs
from fairsel_fast.cli import app
app({words}, standalone_mode=False)
fs.Tally.load("counts.parquet") + fs.tally("rows.csv", label="y", group="g", logit="z")
print("torch" in sys.modules)"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert output.stdout.endswith("False\n"), output.stderr
