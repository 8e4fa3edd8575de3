"""The flags that say what a file's columns hold, through a command that only reads them."""

import json
from pathlib import Path

import numpy as np
import polars
import pytest
import typer
from typer.testing import CliRunner

from fairsel_fast.cli.columns import Columns, File
from fairsel_fast.cli.errors import errors_in_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.output import exit_on_bad_input, print_json
from fairsel_fast.metrics import coverage_areas

ROWS = 240
_rng = np.random.default_rng(0)
Z, Y = _rng.normal(size=ROWS), _rng.integers(2, size=ROWS)
SEX, AGE = _rng.choice(["f", "m"], ROWS), _rng.integers(3, size=ROWS)
SHARES = np.where(_rng.random((3, ROWS)) < 0.3, np.nan, _rng.integers(5, size=(3, ROWS)) / 4)
ORDER = _rng.permutation(ROWS)
COLUMNS = {"id": np.arange(ROWS), "y": Y, "z": Z, "sex": SEX, "age": AGE}
COLUMNS |= dict(zip(["is_a", "is_b", "is_c"], SHARES, strict=True))
USUAL = "--label y --group sex --logit z"
JOINED = f"{USUAL} --join truth.csv --id id"

app = typer.Typer(pretty_exceptions_enable=False)


@app.command()
@takes_flags
def measure(file: File, columns: Columns, against: list[str] | None = None):
    with exit_on_bad_input():
        predictions = columns.read(file)
        if against:
            predictions = columns.read_against(predictions, against)
        with errors_in_flags(predictions):
            print_json(coverage_areas(**predictions.arguments).to_dict())


def write(name="s.csv", only=COLUMNS, rows=slice(None), **changes):
    columns = {key: COLUMNS[key] for key in only} | changes
    frame = polars.DataFrame(columns, nan_to_null=True)[rows]
    writers = {".csv": frame.write_csv, ".jsonl": frame.write_ndjson}
    writers.get(Path(name).suffix, frame.write_parquet)(name)
    return name


def run(file, flags):
    return CliRunner().invoke(app, [file, *(flags.split() if isinstance(flags, str) else flags)])


def measured(file, flags):
    result = run(file, flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(file, flags):
    result = run(file, flags)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def expected(y=Y, groups=SEX, **scores):
    return coverage_areas(y, groups, **(scores or {"logits": Z})).to_dict()


def assert_groups_are(result, subsets):
    """Against the definition: the mean accuracy of the k most confident rows of each subset."""
    subsets = dict(sorted(subsets.items()))
    assert result["groups"] == list(subsets)
    assert result["group_rows"] == [rows.sum() for rows in subsets.values()]
    for found, rows in zip(result["group_accuracy_area"], subsets.values(), strict=True):
        right = (Y[rows] == (Z[rows] > 0))[np.argsort(-abs(Z[rows]))]
        assert found == pytest.approx(np.mean(right.cumsum() / np.arange(1, len(right) + 1)))


def changed(column, row, value):
    return [value if index == row else str(each) for index, each in enumerate(column)]


@pytest.mark.parametrize(
    ("name", "wanted"), [("s.csv", "is_*"), ("s.parquet", "IS_A,is_b,is_c"), ("s.jsonl", "*_*")]
)
def test_identities_from_rater_fractions(name, wanted):
    result = measured(write(name), f"--label y --logit z --identity {wanted} --identity-cut 0.5")
    assert_groups_are(result, dict(zip(["is_a", "is_b", "is_c"], SHARES >= 0.5, strict=True)))
    assert result["unknown_rows"] == np.isnan(SHARES).all(0).sum()


def test_rows_rated_for_no_identity_are_unknown():
    write(a=SHARES[0], b=1 - SHARES[0])
    result = measured("s.csv", "--label y --logit z --identity a,b --identity-cut 0.5")
    assert_groups_are(result, {"a": SHARES[0] >= 0.5, "b": SHARES[0] <= 0.5})
    assert result["unknown_rows"] == np.isnan(SHARES[0]).sum()


def test_identities_intersect_and_divide_by_label():
    flags = "--label y --logit z --identity is_a&is_b --identity is_c --identity-cut .25 --by-label"
    a, b, c = SHARES >= 0.25
    whole = {"is_a × is_b": a & b, "is_c": c}
    cells = {f"{name} × y={y}": rows & (y == Y) for name, rows in whole.items() for y in (0, 1)}
    assert_groups_are(measured(write(), flags), cells)


def test_matrices_in_an_archive():
    logits = np.random.default_rng(1).normal(size=(ROWS, 12))
    np.savez("s.npz", y=Y, z=Z, logits=logits, sex=SEX, member=(SHARES >= 0.5).T)
    found = measured("s.npz", "--label y --logit z --identity member")
    assert_groups_are(found, {f"member[{i}]": rows for i, rows in enumerate(SHARES >= 0.5)})
    assert measured("s.npz", "--label y --group sex --logit logits") == expected(logits=logits)


@pytest.mark.parametrize("name", ["s.parquet", "s.jsonl"])
def test_a_list_of_logits_in_each_cell(name):
    logits = np.random.default_rng(1).normal(size=(ROWS, 3))
    assert measured(write(name, z=logits.tolist()), USUAL) == expected(logits=logits)
    assert "row 240" in refusal(write(name, z=[*logits.tolist()[1:], [1.0]]), USUAL)


def test_groups_intersect_and_divide_by_label():
    flags = f"{USUAL} --group age --unknown-group 2"
    cells = {f"{s} × age={a}": (s == SEX) & (a == AGE) for s in "fm" for a in (0, 1)}
    assert_groups_are(measured(write(), flags), cells)
    cells = {f"{s} × y={y}": (s == SEX) & (y == Y) for s in "fm" for y in (0, 1)}
    assert_groups_are(measured("s.csv", f"{USUAL} --by-label"), cells)


def test_weights_count_as_repeats():
    weighted = measured(write(w=AGE + 1), f"{USUAL} --weight w")
    repeated = measured(write(rows=np.repeat(np.arange(ROWS), AGE + 1)), USUAL)
    for key in ("accuracy_area", "precision_gap_area", "group_precision"):
        assert weighted[key] == pytest.approx(repeated[key])


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ("--label-cut 0.7", np.where(Y, np.float32(0.7), np.float32(0.6))),
        ("--label-cut 3", Y * 3),
        ("--positive toxic", np.where(Y, np.where(AGE, "Toxic", " toxic."), "very civil")),
        ("--positive 1", Y * 2.0 - 1),
        ("--class spam --class ham", np.where(Y, "ham", "spam")),
    ],
)
def test_labels_as_fractions_and_words(flags, labels):
    assert measured(write("s.parquet", y=labels), f"{USUAL} {flags}") == expected()


def test_predictions_are_in_the_words_of_the_labels():
    words, guesses = np.array(["ok", "bad"]), (Z > -1.0).astype(int)
    write(y=words[Y], guess=words[guesses])
    flags = "--label y --group sex --confidence z --prediction guess --positive bad"
    assert measured("s.csv", flags) == expected(confidence=Z, predictions=guesses)
    write(y=words[Y], guess=np.array(["LABEL_0", "bad"])[guesses])
    assert "'guess' holds 'LABEL_0'; expected 'ok' or 'bad'" in refusal("s.csv", flags)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (np.arange(ROWS) + 2**60, np.arange(ROWS) + 2**60),
        (np.arange(ROWS), np.arange(ROWS) * 1.0),
        ([f"{i:03}" for i in range(ROWS)], [f" {i:03}" for i in range(ROWS)]),
    ],
)
def test_labels_and_groups_from_a_second_file(ours, theirs):
    write("truth.csv", ["y", "sex"], ORDER, key=theirs)
    result = run(write("s.parquet", ["z"], id=ours), f"{JOINED} --join-id key")
    assert (json.loads(result.stdout), result.stderr) == (expected(), "")


def test_a_code_is_not_the_number_that_it_looks_like():
    write("truth.csv", ["y", "sex"], id=changed(range(ROWS), 7, "007"))
    assert "not in truth.csv: 1 of 240 ('7'" in refusal(write("s.parquet", ["id", "z"]), JOINED)


def test_unmatched_rows_are_refused_or_counted():
    write("truth.csv", ["id", "y", "sex"], ORDER[ORDER != 4])
    write("s.csv", ["id", "z"])
    assert "not in truth.csv: 1 of 240 ('4' in row 5 (line 6))" in refusal("s.csv", JOINED)
    result = run("s.csv", f"{JOINED} --drop-unmatched")
    y, sex, z = (np.delete(column, 4) for column in (Y, SEX, Z))
    assert json.loads(result.stdout) == expected(y, sex, logits=z)
    assert "1 of 240" in result.stderr
    write("s.csv", ["id"], z=changed(Z, 9, "nan"))
    assert "s.csv, row 10 (line 11)" in refusal("s.csv", f"{JOINED} --drop-unmatched")


def test_the_second_file_may_hold_more_and_its_faults_are_found_in_it():
    write("truth.csv", ["id"], ORDER, y=changed(Y, 200, ""), sex=changed(SEX, 201, "unused"))
    result = run(write("s.csv", ["id", "z"], slice(100), y=1 - Y), JOINED)
    assert json.loads(result.stdout) == expected(Y[:100], SEX[:100], logits=Z[:100])
    assert "not in s.csv: 140 of 240" in result.stderr
    assert "Both files have 'y'; that of truth.csv is used" in result.stderr
    place = ORDER.tolist().index(200) + 1
    assert f"truth.csv, row {place} " in refusal(write("s.csv", ["id", "z"]), JOINED)


def test_repeated_ids_are_reported():
    twice = [*range(ROWS), 7]
    write("truth.csv", ["id", "y", "sex"])
    result = run(write("s.csv", ["id", "z"], twice), JOINED)
    assert json.loads(result.stdout)["rows"] == ROWS + 1
    assert "s.csv that repeat an id: 1 of 241 ('7' in row 241" in result.stderr
    write("truth.csv", ["id", "y", "sex"], twice)
    assert "truth.csv that repeat an id: 1 of 241 ('7' in row 241" in refusal("s.csv", JOINED)


def test_another_model_comes_back_in_the_first_one_s_order():
    other = expected(logits=Z + AGE)
    write(new=Z + AGE)
    assert measured("s.csv", f"{USUAL} --against new") == other
    assert measured("s.csv", f"{USUAL} --against {write('b.jsonl', ['y'], z=Z + AGE)}") == other
    write("b.parquet", ["id"], ORDER, new=Z + AGE)
    assert measured("s.csv", f"{USUAL} --against b.parquet --against new --id id") == other


@pytest.mark.parametrize(
    ("flags", "second", "message"),
    [
        ("", {"rows": ORDER}, "as in s.csv (--id COL"),
        ("", {"rows": np.lexsort((ORDER, Y))[np.argsort(np.argsort(Y, kind="stable"))]}, "'sex'"),
        ("", {"rows": slice(9)}, "240 rows and b.csv 9"),
        ("", {"only": ["z"]}, "no labels to show"),
        ("--id id", {"rows": ORDER[1:]}, "not in b.csv: 1 of 240"),
        ("--id id", {"y": changed(Y, 3, str(1 - Y[3]))}, "b.csv, row 4"),
        ("--id id", {"rows": slice(None, None, -1), "z": changed(Z, 0, "nan")}, "b.csv, row 240"),
        ("--id id", {"id": np.arange(ROWS) + 1000}, "share no id"),
    ],
)
def test_another_model_on_other_rows_is_refused(flags, second, message):
    assert message in refusal(write(), f"{USUAL} --against {write('b.csv', **second)} {flags}")


@pytest.mark.parametrize(
    ("flags", "changes", "message"),
    [
        ("--logit z", {}, "--label COL"),
        (f"{USUAL} --identity is_a", {}, "not both"),
        ("--label y --logit z --identity is_a", {}, "--identity-cut"),
        ("--label y --logit z --identity is_a,iz_b", {}, "Did you mean 'is_b'?"),
        ("--label y --logit z --identity age --identity-cut .5", {}, "a share from 0 to 1"),
        (USUAL, {"y": Y / 2}, "--label-cut"),
        (USUAL, {"y": SEX}, "--positive VALUE"),
        (f"{USUAL} --label-cut .5", {"y": changed(Y, 2, "")}, "row 3 (line 4): column 'y' is emp"),
        (f"{USUAL} --positive x", {"y": SEX}, "never holds 'x'"),
        (f"{USUAL} --positive f", {"y": changed(SEX, 5, "ff")}, "row 6 (line 7)"),
        (f"{USUAL} --positive 1 --label-cut 1", {}, "only one of"),
        (f"{USUAL} --class 0 --class 1 --class 2", {}, "3 classes, but the scores are for 2"),
        (f"{USUAL} --weight w", {"w": changed(AGE, 1, "1 200")}, "thousands separator"),
        (f"{USUAL} --weight w", {"w": changed(AGE, 1, "-1")}, "'w' holds '-1'"),
        (f"{USUAL} --join s.csv", {}, "--id COL"),
        (f"{USUAL} --join s.csv --id id", {"id": changed(range(ROWS), 1, "")}, "expected an id"),
        (f"{USUAL} --against b.csv", {}, "neither a file nor a column"),
    ],
)
def test_bad_input_exits_with_its_cause(flags, changes, message):
    assert message in refusal(write(**changes), flags)


@pytest.mark.parametrize("name", ["s.csv", "s.parquet", "s.jsonl"])
def test_names_stay_text_in_queries(name):
    names = ['<b>"x"</b>', "=1+1", "a'); DROP VIEW cells; --", "$.c0/~1, *&"]
    write(name, [], **dict(zip(names, [Y, Z, SHARES[0], SHARES[1]], strict=True)))
    flags = ["--label", names[0], "--logit", names[1], "--identity-cut", "1"]
    result = measured(name, [*flags, "--identity", names[2], "--identity", names[3]])
    assert_groups_are(result, dict(zip(names[2:], SHARES[:2] == 1, strict=True)))


def test_a_point_that_may_separate_thousands_is_refused():
    Path("s.csv").write_text("y;sex;z;w\n1;f;0,5;980\n0;m;1,5;1.050\n")
    assert "'w' holds '1.050'" in refusal("s.csv", f"{USUAL} --weight w")
    assert "'w' holds '1.050'" in refusal("s.csv", "--label y --group sex --score w --cut 1000")


def test_a_pattern_says_in_what_order_it_found_the_classes():
    result = run(write(z_10=Z, z_9=Z * 0), "--label y --group sex --logit z_*")
    assert json.loads(result.stdout) == expected(logits=np.column_stack([Z * 0, Z]))
    assert "['z_9', 'z_10']" in result.stderr


def test_new_rows_need_no_labels_and_are_copied_whole():
    write("truth.csv", ["id", "sex"], ORDER)
    columns = Columns(label="y", group=["sex"], logit=["z"], join=Path("truth.csv"), id="id")
    assert list(
        columns.read(Path(write("a.csv", ["z"])), labels=False, groups=False).arguments
    ) == ["logits"]
    for kept in (["z", "sex"], ["id", "z", "age"]):
        rows = columns.read(Path(write("b.csv", kept)), labels=False)
        assert expected(groups=rows.groups, **rows.scores) == expected()
        rows.write(out := Path(f"{len(kept)}.csv"), {"accepted": Z > 0})
        assert polars.read_csv(out).equals(polars.read_csv("b.csv").with_columns(accepted=Z > 0))
