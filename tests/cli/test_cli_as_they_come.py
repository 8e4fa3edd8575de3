"""Ordinary files and ordinary mistakes: each gives the clean file's result, or names its cause."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
from commands import fairsel, overriding, parsed

import fairsel_fast as fs

ROWS = 600
_rng = np.random.default_rng(0)
P = _rng.random(ROWS)
CLEAN = pd.DataFrame(
    {
        "id": np.arange(ROWS),
        "y": (_rng.random(ROWS) < P).astype(int),
        "g": _rng.choice(["a", "b"], ROWS),
        "h": _rng.choice(["u", "v"], ROWS),
        "p": P,
        "age": _rng.uniform(18, 90, ROWS),
    }
)
AUDIT = "audit in.csv --label y --group g --prob p --resamples 0 --permutations 0"
BUDGET = "threshold in.csv --label y --group g --prob p --review-budget 0.2"


def write(frame=CLEAN, name="in.csv", **changes):
    frame.assign(**changes).to_csv(name, index=False)


def assert_audit_of(result, rows, groups="g"):
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    expected = fs.coverage_areas(rows.y, rows[groups], probs=rows.p).to_dict()
    assert {key: found[key] for key in expected} == expected


def audit(flags="", without=""):
    return fairsel(overriding(AUDIT.replace(without, ""), f"{flags} --json"))


def assert_refused(result, *words):
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    assert all(word in result.stderr for word in words), result.stderr


def with_gaps(column, rows, mark=""):
    return CLEAN[column].astype(object).mask(CLEAN.index.isin(rows), mark)


@pytest.mark.parametrize(
    "command",
    [
        f"{AUDIT} --label h",
        f"{AUDIT} --seed 1 --seed=2",
        f"{BUDGET} --out a.csv --out b.csv",
        "calibrate in.csv --label y --prob p --cut 0.2 --cut 0.3",
        "train spurious --method erm --method dro",
        "train spurious --validation --no-validation",
        "compare spurious --lam 1 --lam 2",
        "predict run in.csv --out a.csv --out b.csv",
    ],
)
def test_a_flag_with_two_values_is_refused(command):
    assert_refused(fairsel(command), "more than once")


def test_a_flag_may_repeat_its_value():
    write()
    assert_audit_of(fairsel(f"{AUDIT} --label=y --json --json"), CLEAN)


@pytest.mark.parametrize("command", [AUDIT, BUDGET])
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--prob q", ["seems reversed"]),
        ("--prob p,q", ["seems reversed"]),
        ("--logit p", ["look like probabilities", "--prob"]),
        ("--logit q,p", ["look like probabilities", "--prob"]),
        ("--confidence p --prediction said", ["score of one class", "--prob"]),
        ("--confidence unsure --prediction said", ["seems reversed"]),
        ("--prob sure", ["look like confidences", "--confidence"]),
        ("--prob p", []),
        ("--prob q,p", []),
        ("--confidence sure --prediction said", []),
    ],
)
def test_a_doubtful_score_is_read_as_named_with_a_warning(command, flags, words):
    write(q=1 - P, said=(P > 0.5) * 1, sure=np.maximum(P, 1 - P), unsure=np.minimum(P, 1 - P))
    result = fairsel(f"{command.replace('--prob p', flags)} --json")
    assert (result.exit_code, result.stderr.count("Warning")) == (0, bool(words)), result.stderr
    assert all(word in result.stderr for word in words)
    if command is AUDIT:
        assert (json.loads(result.stdout)["findings"][0]["topic"] == "score") == bool(words)


def test_a_continuous_group_is_named_and_can_be_cut_into_bands():
    write(coarse=(CLEAN.age * 2).round() / 2)
    assert_refused(audit("--group age"), "continuous", "--bins age=")
    warned = audit("--group coarse")
    assert warned.exit_code == 0 and "--bins coarse=" in warned.stderr
    names = ["coarse < 30", "30 <= coarse < 60.5", "60.5 <= coarse < 200"]
    found = json.loads(audit("--group coarse --bins coarse=30,60.5,200").stdout)
    bands = pd.cut((CLEAN.age * 2).round() / 2, [0, 30, 60.5, 200], right=False)
    assert (found["groups"], found["group_rows"]) == (
        names,
        bands.value_counts(sort=False).tolist(),
    )


def test_bands_intersect_and_may_be_unknown():
    write(age=with_gaps("age", [0, 1]).mask(CLEAN.index == 2, "refused"))
    flags = "--group g,age --bins age=50 --unknown-group refused"
    assert_refused(audit(flags), "row 1", "--unknown-group")
    found = json.loads(audit(f"{flags} --unknown-group=").stdout)
    assert (found["unknown_rows"], found["groups"][:2]) == (3, ["a × age < 50", "a × age >= 50"])
    assert json.loads(audit(f"{flags} --drop-missing").stdout)["rows"] == ROWS - 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bins age=30", "add --group age"),
        ("--group age --bins age=60,30", "rising edges"),
        ("--group age --bins age", "COL=A,B,C"),
        ("--where h", "COL=VALUE"),
        ("--where h!=u", "COL=VALUE"),
        ("--where h=w", "never holds 'w', only 'u', 'v'"),
        ("--where model=a", "no column 'model'"),
        ("--unmatched-negative", "needs --join"),
        ("--weight p,age", "takes one column"),
        ("--group doc.level", "no column 'doc.level'"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    write()
    assert_refused(audit(flags), message)


@pytest.mark.parametrize(("columns", "label"), [(["id", "y"], ""), (["id"], "--label y")])
def test_a_file_of_events_gives_the_other_rows_label_0(columns, label):
    write(CLEAN.drop(columns="y"))
    events = CLEAN[CLEAN.y == 1][columns].sample(frac=1, random_state=0)
    write(events, "events.csv")
    assert_refused(audit("--join events.csv --id id"), "--unmatched-negative")
    write(pd.concat([events, events[:5]]), "events.csv")
    assert_audit_of(audit("--join events.csv --id id --unmatched-negative", label), CLEAN)


def test_dropping_every_negative_with_the_unmatched_rows_gets_a_warning():
    write(CLEAN.drop(columns="y"))
    write(CLEAN[CLEAN.y == 1][["id", "y"]], "events.csv")
    assert "--unmatched-negative" in audit("--join events.csv --id id --drop-unmatched").stderr


@pytest.mark.parametrize("mark", ["", "NaN", "NA"])
@pytest.mark.parametrize("column", ["y", "p"])
def test_missing_cells_are_refused_or_counted(column, mark):
    write(**{column: with_gaps(column, [3, 7], mark)})
    assert_refused(audit(), "row 4 (line 5)", "--drop-missing")
    result = audit("--drop-missing")
    assert_audit_of(result, CLEAN.drop([3, 7]))
    assert (
        f"leaves out 2 of the {ROWS} rows" in result.stderr and f"2 in '{column}'" in result.stderr
    )


def test_a_class_called_none_is_not_missing():
    write(y=CLEAN.y.map({0: "none", 1: "toxic"}).mask(CLEAN.index == 3, ""))
    assert_audit_of(audit("--positive toxic --drop-missing"), CLEAN.drop(3))


def test_errors_point_into_the_file_after_rows_are_left_out():
    write(y=with_gaps("y", [0]), p=with_gaps("p", [9], 1.39))
    assert_refused(audit("--drop-missing"), "row 10 (line 11)", "1.39")


def test_rounding_past_a_bound_is_read_as_the_bound():
    write(p=with_gaps("p", [0], 1.0000012).mask(CLEAN.index == 1, -1e-7))
    assert_audit_of(audit(), CLEAN.assign(p=[1, 0, *P[2:]]))


def test_stacked_models_are_told_apart_before_they_are_joined_or_written():
    stacked = pd.concat([CLEAN.assign(model="a", p=1 - P), CLEAN.assign(model="b")])
    write(stacked.drop(columns=["y", "h"]))
    write(CLEAN[["id", "y", "h"]][::-1], "truth.csv")
    joined = "--join truth.csv --id id --where model=b"
    assert_audit_of(audit(joined), CLEAN)
    assert_audit_of(audit(f"{joined} --where h=u"), CLEAN[CLEAN.h == "u"])
    assert_audit_of(audit(f"{joined} --where h=u --where h=v"), CLEAN)
    parsed(f"{BUDGET} {joined} --out out.csv")
    assert pd.read_csv("out.csv").model.tolist() == ["b"] * ROWS


def test_new_rows_that_lack_the_column_of_where_are_all_kept_with_a_word():
    write()
    write(CLEAN[["p"]], "new.csv")
    result = fairsel(f"{BUDGET} --where h=u --apply new.csv --out out.csv")
    assert "--where does not apply" in result.stderr and len(pd.read_csv("out.csv")) == ROWS


def test_a_missing_list_of_scores_can_be_left_out():
    lists = [None, *([1 - p, p] for p in P[1:].tolist())]
    polars.DataFrame({"y": CLEAN.y.tolist(), "g": CLEAN.g.tolist(), "p": lists}).write_parquet(
        "in.parquet"
    )
    assert parsed(f"{AUDIT.replace('.csv', '.parquet')} --drop-missing")["rows"] == ROWS - 1


def test_a_label_with_a_cut_may_not_have_thousands_points():
    CLEAN.assign(y=np.resize(["950", "27.688"], ROWS)).to_csv("in.csv", sep=";", decimal=",")
    assert_refused(audit("--label-cut 1000"), "no thousands separator")


def test_rows_that_are_left_out_of_one_model_are_left_out_of_the_other():
    write(y=with_gaps("y", [5]))
    write(name="other.csv", y=with_gaps("y", [5]))
    found = json.loads(audit("--drop-missing --against other.csv --resamples 5").stdout)
    assert (found["rows"], found["against"]["differences"]["accuracy_area"]) == (ROWS - 1, 0)


def test_no_group_gives_the_overall_figures():
    write()
    result = fairsel(AUDIT.replace("--group g", "--tables --report page.html"))
    assert f"accuracy {(CLEAN.y == (P > 0.5)).mean():.1%}" in result.stdout
    assert "gap" not in result.stdout.lower() and "harm" not in result.stdout.lower()
    assert audit("--fail-on error=0.1", "--group g").exit_code == 1


def test_predictions_alone_give_the_figures_at_full_coverage():
    write(said=(P > 0.5) * 1)
    full, alone = (json.loads(x.stdout) for x in (audit(), audit("--prediction said", "--prob p")))
    assert alone["group_precision"] == full["group_precision"]
    assert alone["at_coverage"]["coverage"] == 1 and alone["accuracy"] == full["accuracy"]
    assert_refused(fairsel(BUDGET.replace("--prob p", "--prediction said")), "kind of score")


def test_two_columns_for_two_classes_give_the_results_of_one():
    write(q=1 - P)
    one, two = (json.loads(audit(f"--prob {x} --cut 0.3").stdout) for x in ("p", "q,p"))
    assert (two["bias_aucs"], two["accuracy_area"]) == (one["bias_aucs"], one["accuracy_area"])


def test_a_name_may_repeat_if_its_values_do():
    pd.concat([CLEAN, CLEAN.p], axis=1).to_csv("in.csv", index=False)
    assert_audit_of(result := audit(), CLEAN)
    assert result.stderr.count("2 columns named 'p'") == 1
    pd.concat([CLEAN, with_gaps("p", [ROWS - 1], 0.5)], axis=1).to_csv("in.csv", index=False)
    assert_refused(audit(), "2 columns named 'p', whose values differ")


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet", "in.csv"])
def test_a_nested_field_is_a_column(name):
    rows = [{"y": x.y, "doc": {"a/b": {"g": x.g}, "p": x.p}} for x in CLEAN.itertuples()]
    polars.DataFrame(rows).write_ndjson("in.jsonl")
    polars.DataFrame(rows).write_parquet("in.parquet")
    write(CLEAN[["y"]], doc=[json.dumps(row["doc"]) for row in rows])
    command = overriding(AUDIT.replace("in.csv", name), "--group doc.a/b.g --prob doc.p --json")
    assert_audit_of(fairsel(command), CLEAN)
    assert_refused(fairsel(command.replace("doc.p", "doc.q")), "no column 'doc.q'")


def test_groups_between_commas_are_intersected():
    write()
    assert audit("--group g,h").stdout == audit("--group g --group h").stdout != audit().stdout
    assert "repeat --unknown-group" in audit("--unknown-group a,c").stderr


def test_a_table_with_spaces_is_read():
    CLEAN.to_csv("in.csv", sep=" ", index=False)
    assert_audit_of(audit(), CLEAN)


def test_a_long_cell_is_read_up_to_the_limit_which_is_then_named():
    write(text=["x\n" * 300_000] + [""] * (ROWS - 1))
    Path("in.csv").write_text("A title\n" + Path("in.csv").read_text())
    assert_audit_of(audit(), CLEAN)
    write(text=[""] * (ROWS - 1) + ["x, " * 700_000])
    assert_refused(result := audit(), f"line {ROWS + 1}", "limit of 2 MB")
    assert "quote" not in result.stderr


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.parquet"])
def test_names_stay_as_they_were_on_the_way_through(out):
    names = ["''=a", "'=a", "=a", "a\rb"]
    write(g=np.resize(names, ROWS))
    Path("in.csv").write_bytes(Path("in.csv").read_bytes().replace(b",a\rb,", b',"a\rb",'))
    assert json.loads(audit().stdout)["groups"] == names
    parsed(f"{BUDGET} --out {out}")
    parsed(f"{BUDGET.replace('in.csv', out)} --out again.csv")
    for name in out, "again.csv":
        assert parsed(AUDIT.replace("in.csv", name)) == parsed(AUDIT)


def test_a_lone_surrogate_in_json_is_bad_input():
    Path("in.jsonl").write_text(
        '{"y": 1, "g": "a", "p": 0.9}\n{"y": 0, "g": "\\ud800", "p": 0.2}\n'
    )
    assert_refused(fairsel(AUDIT.replace(".csv", ".jsonl")), "line 2", "surrogate")
