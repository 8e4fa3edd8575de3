"""Parts, partitions, table formats and encodings give the clean file's result, or name a cause."""

import csv
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
from commands import fairsel, overriding, parsed

import fairsel_fast as fs
from fairsel_fast.tables.formats.frame import as_source
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.tables.table import Table

ROWS = 600
_rng = np.random.default_rng(0)
P = _rng.random(ROWS).round(6)
CLEAN = pd.DataFrame(
    {"id": range(ROWS), "y": (_rng.random(ROWS) < P) * 1, "g": ["Métis", "New York"] * 300, "p": P}
)
QUICK = "--resamples 0 --permutations 0"
FLAGS = f"--label y --group g --prob p {QUICK}"
BY_CLASS = _rng.dirichlet([1, 1, 1], ROWS)
CLASSES = (_rng.random((ROWS, 1)) > BY_CLASS.cumsum(1)).sum(1)
ANIMALS = ["cat", "dog", "hot dog"]


def save(frame, name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        polars.DataFrame(frame.to_dict("list")).write_parquet(path)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)


def assert_reads(command, rows=CLEAN, **options):
    found = parsed(f"audit {command}")
    expected = fs.coverage_areas(rows.y, rows.g, **(options or {"probs": rows.p})).to_dict()
    assert {key: found[key] for key in expected} == expected


def refusal(command):
    result = fairsel(command)
    assert result.exit_code == 2, result.output
    return result.stderr


def commit(version, *actions):
    Path("t/_delta_log").mkdir(parents=True, exist_ok=True)
    Path(f"t/_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("path", ["t", "t/*/*.parquet", "t/**/*", "t/day=1"])
def test_only_the_live_files_of_a_delta_table_are_read(path):
    for name in "dead", "uncommitted":
        save(CLEAN.assign(y=1), f"t/day=1/{name}.parquet")
    save(CLEAN, "t/day=1/live+1.parquet")
    commit(0, {"add": {"path": "day=1/dead.parquet"}})
    commit(
        1, {"add": {"path": "day=1/live%2B1.parquet"}}, {"remove": {"path": "day=1/dead.parquet"}}
    )
    assert_reads(f"{path} {FLAGS}")


@pytest.mark.parametrize(
    ("version", "action", "cause"),
    [
        (0, {"add": {"path": "a.parquet", "deletionVector": {"cardinality": 1}}}, "deletion"),
        (0, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "mapping"),
        (0, {"add": {"path": "b.parquet"}}, "lacks its file"),
        (0, {"add": 1}, "damaged"),
        (10, {"add": {"path": "a.parquet"}}, "early versions"),
    ],
)
def test_a_delta_log_that_cannot_be_replayed_is_refused(version, action, cause):
    save(CLEAN, "t/a.parquet")
    commit(version, action)
    assert "Delta Lake" in (message := refusal(f"audit t {FLAGS}")) and cause in message


@pytest.mark.parametrize("path", ["t", "t/data", "t/data/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/properties", "Hudi")]
)
def test_other_table_formats_are_named(path, marker, name):
    save(CLEAN, "t/data/a.parquet")
    save(CLEAN, f"t/{marker}")
    assert name in refusal(f"audit {path} {FLAGS}")


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz", "jsonl"])
class TestParts:
    def test_they_are_one_table(self, suffix):
        save(CLEAN[:200], f"days/2.{suffix}")
        save(CLEAN[200:].iloc[:, ::-1], f"days/10.{suffix}")
        save(CLEAN, f"days/_temporary/1.{suffix}")
        for path in "days", f"days/**/*.{suffix}":
            assert_reads(f"{path} {FLAGS}")
        assert Table(Path("days"), ["id"]).numbers("id").tolist() == list(range(ROWS))
        save(CLEAN.assign(p=[0.5, 2] * 300), f"days/11.{suffix}")
        message = refusal(f"audit days {FLAGS}")
        assert "row 2 " in message and f"of days/11.{suffix}" in message

    def test_a_filter_reaches_a_partition(self, suffix):
        save(CLEAN[["id", "p"]], f"t/model=new/a.{suffix}")
        save(CLEAN[["id"]].assign(p=1 - P), f"t/model=old/a.{suffix}")
        save(CLEAN.drop(columns="p").assign(model="new"), "labels.csv")
        assert_reads(f"t {FLAGS} --join labels.csv --id id --where model=new")

    def test_a_group_may_be_a_partition(self, suffix):
        folders = {"01": "01", "New%20York": "New York", "__HIVE_DEFAULT_PARTITION__": None}
        for place, folder in enumerate(folders):
            save(CLEAN[place::3].drop(columns="g"), f"t/g={folder}/day=1/a.{suffix}")
        rows = CLEAN.assign(g=[*folders.values()] * 200)
        assert_reads(f"t {FLAGS} --unknown-group=", rows, probs=P, unknown_group=np.nan)
        assert fairsel("threshold t --prob p --review-budget 0.2 --out o.csv").exit_code == 0
        assert {"g", "day"} <= set(pd.read_csv("o.csv"))


def test_a_partition_may_have_any_name():
    save(CLEAN.drop(columns="g"), "t/c1=a b/c0=x/a.parquet")
    assert set(Table(Path("t"), ["c1", "y"]).texts("c1")) == {"a b"}


def test_a_folder_above_the_table_never_replaces_a_column():
    save(CLEAN, "y=1/t/a.parquet")
    assert_reads(f"y=1/t {FLAGS}")
    save(CLEAN, "y=1/u/day=1/a.parquet")
    assert "rename that folder" in refusal(f"audit y=1/u {FLAGS}")


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "cp1252"},
        {"encoding": "utf-16", "sep": "\t", "lineterminator": "\r\n"},
        {"encoding": "utf-8-sig", "sep": ";", "decimal": ","},
        {"sep": " ", "quoting": csv.QUOTE_NONNUMERIC},
    ],
)
def test_excel_and_r_give_the_clean_result(options):
    CLEAN.to_csv("in.csv", index=False, **options)
    assert_reads(f"in.csv {FLAGS}")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_the_only_accent_may_come_late(encoding):
    Path("in.csv").write_text("x,g\n" + "1,abc\n" * 100_000 + "2,Métis’\n", encoding)  # noqa: RUF001
    assert Table(Path("in.csv"), ["g"]).categories("g")[0] == ["Métis\u2019", "abc"]


@pytest.mark.parametrize("sep", [" ", "\t", ","])
def test_r_leaves_its_row_names_out_of_the_header(sep):
    rows = CLEAN.rename(index=str)
    rows.to_csv("in.txt", sep=sep, quoting=csv.QUOTE_NONNUMERIC, index_label=False)
    assert_reads(f"in.txt {FLAGS}")


def test_an_unquoted_decimal_comma_is_no_row_name():
    Path("in.csv").write_text("id,y,g,p\n1,1,a,0,5\n2,0,b,0,25\n")
    assert "the header has 4 cells" in refusal(f"audit in.csv {FLAGS}")


def test_a_zip_is_read_by_the_name_of_its_file():
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("log.json", CLEAN.to_json(orient="records"))
    assert_reads(f"log.zip {FLAGS}")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.dta", b"\x72\x02\x01\x00", "pandas.read_stata"),
        ("a.dat", b"<stata_dta>\xff", "Stata"),
        ("a.sav", b"$FL2", "SPSS"),
        ("a.sas7bdat", b"\0\0", "SAS"),
        ("a.eval", b"PK\x03\x04\xff", "zip archive; unpack it"),
        ("a.json", b'{"n": 1, "run": {"samples": [{"y": 1, "p": 0.5}]}}', "key 'run.samples'"),
        ("a.json", CLEAN.to_json().encode(), "orient='records'"),
        ("a.csv", CLEAN.to_csv(header=False).encode(), "no header"),
        ("a.csv", CLEAN.assign(y=CLEAN.y + 1).to_csv().encode(), "--positive 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_way_on(name, content, cause):
    Path(name).write_bytes(content)
    assert cause in refusal(f"audit {name} {FLAGS}")


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("cells", "field"),
    [
        ([{"type": 1, "size": None, "values": [1 - p, p]} for p in P], "p.values"),
        ([[[1 - p, p]] for p in P], "p.0"),
    ],
    ids=["vector", "nested list"],
)
def test_a_nested_score_names_the_field_that_works(suffix, cells, field):
    save(CLEAN.assign(p=cells), f"in.{suffix}")
    assert f"name a field: {field!r}" in refusal(f"audit in.{suffix} {FLAGS}")
    found = parsed(overriding(f"audit in.{suffix} {FLAGS}", f"--prob {field}"))
    assert found["accuracy_area"] == pytest.approx(
        fs.coverage_areas(CLEAN.y, CLEAN.g, probs=P).accuracy_area
    )


@pytest.mark.parametrize("mark", [".", "?", ".a", "\\N", "-"])
def test_a_mark_among_codes_is_missing(mark):
    rows = CLEAN.assign(g=[1, 2, mark] * 200)
    save(rows, "in.csv")
    assert "--unknown-group" in refusal(f"audit in.csv {FLAGS}")
    assert_reads(f"in.csv {FLAGS} --drop-missing", rows[rows.g != mark])


def test_a_mark_among_words_is_a_group_with_a_warning():
    save(CLEAN.assign(g=["EU", "AS", "NA"] * 200), "in.csv")
    assert "'NA', which is a group" in fairsel(f"audit in.csv {FLAGS}").stderr


def test_one_stray_word_among_scores_is_missing():
    save(CLEAN.assign(p=[".", "error", "Error", *P[3:]]), "in.csv")
    assert_reads(f"in.csv {FLAGS} --drop-missing", CLEAN[3:])
    for cells in ("error", "other"), ("error", "50%"):
        save(CLEAN.assign(p=[*cells, *P[2:]]), "in.csv")
        assert "expected a number" in refusal(f"audit in.csv {FLAGS} --drop-missing")


@pytest.mark.parametrize(
    "titles", [ANIMALS, ["p_cat", "p_dog", "p_hot_dog"], ["P(Cat)", "P(Dog)", "P(Hot-dog)"], "012"]
)
def test_class_columns_are_paired_by_name(titles):
    scores = pd.DataFrame(BY_CLASS, columns=list(titles)).iloc[:, [1, 2, 0]]
    words = np.array(ANIMALS)[CLASSES]
    expected = fs.coverage_areas(CLASSES, CLEAN.g, probs=BY_CLASS).accuracy_area
    audit = fs.Audit(words, CLEAN.g, probs=scores, class_names=ANIMALS)
    assert audit.areas().accuracy_area == expected
    scores = scores.rename(columns={"hot dog": "hot_dog"})
    save(scores.assign(y=np.char.replace(words, " ", "_"), g=CLEAN.g), "in.csv")
    classes = "--class cat --class dog --class hot_dog"
    found = parsed(f"audit in.csv --label y {classes} --prob {','.join(scores)} {QUICK}")
    assert found["accuracy_area"] == expected


def test_the_positive_class_finds_its_column():
    save(CLEAN.assign(y=np.where(CLEAN.y, "spam", "ham"), spam=P, other=1 - P), "in.csv")
    command = f"in.csv --label y --group g --positive spam --prob spam,other {QUICK}"
    assert_reads(command, probs=np.c_[1 - P, P])


def test_columns_that_name_only_some_classes_out_of_order_are_refused():
    scores = pd.DataFrame(BY_CLASS, columns=["first", "cat", "last"])
    with pytest.raises(ValueError, match="in another order"):
        fs.Audit(CLASSES, CLEAN.g, probs=scores, class_names=ANIMALS)


@pytest.mark.parametrize("step", [1, -1])
def test_sorted_class_scores_are_refused(step):
    ordered = np.sort(BY_CLASS, 1)[:, ::step]
    save(CLEAN.assign(y=CLASSES, p=ordered.tolist()), "in.parquet")
    assert "sorted by size" in refusal(f"audit in.parquet {FLAGS}")
    with pytest.raises(ValueError, match="sorted by size"):
        fs.Audit(CLASSES, CLEAN.g, logits=np.log(ordered))


@pytest.mark.parametrize("classes", [2, 3])
def test_an_untrained_model_is_not_taken_for_sorted(classes):
    logits = np.random.default_rng(3).normal(-0.3 * np.arange(classes), 0.05, (ROWS, classes))
    assert (np.diff(logits) < 0).all()
    assert fs.coverage_areas((P > 0.1) * 1, CLEAN.g, logits=logits).accuracy_area < 0.2


def test_a_weak_model_of_rare_classes_is_not_taken_for_sorted():
    rng = np.random.default_rng(1)
    probs = rng.dirichlet([800, 150, 50], ROWS)
    labels = (rng.random((ROWS, 1)) > probs.cumsum(1)).sum(1)
    assert (np.diff(probs) < 0).all()
    assert fs.coverage_areas(labels, CLEAN.g, probs=probs).accuracy_area > 0.7


@pytest.mark.parametrize(
    ("scores", "flag", "named"),
    [
        (np.log, "--logit", "exponentials in --prob"),
        (lambda p: 100 * p, "--logit", "--score, with --cut"),
        (lambda p: np.maximum(p, 1 - p), "--prob", "--confidence, with --prediction"),
        (lambda p: np.log(p / (1 - p)), "--logit", None),
    ],
)
@pytest.mark.parametrize("highest", [0.45, 0.99])
def test_a_score_of_another_kind_gets_the_right_flag(scores, flag, named, highest):
    rng = np.random.default_rng(2)
    p = 0.001 + highest * rng.random(4000) ** 6
    save(pd.DataFrame({"y": (rng.random(4000) < p) * 1, "s": scores(p)}), "in.csv")
    warnings = fairsel(f"audit in.csv --label y {flag} s {QUICK}").stderr
    assert named in warnings if named else "look like" not in warnings


def test_each_table_spills_into_a_folder_of_its_own():
    save(CLEAN, "in.csv")
    tables = [Table(Path("in.csv"), ["y"]) for _ in range(2)]
    query = "SELECT current_setting('temp_directory')"
    folders = {Path(table.execute(query).fetchall()[0][0]) for table in tables}
    assert len(folders) == 2 and all(folder.is_absolute() for folder in folders)
    del tables
    assert not any(folder.exists() for folder in folders)


def test_a_path_becomes_a_relation_without_torch():
    save(CLEAN, "t/day=1/a.csv")
    program = """if True:
        import sys, pathlib
        from fairsel_fast.tables.formats import open_table_file
        from fairsel_fast.tables.formats.base import connect
        db = connect(1)
        open_table_file(db, pathlib.Path("t"), ["y"]).load(db, [1])
        print(db.sql("SELECT count(*) FROM file").fetchall(), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[(600,)] False\n"


def killed_within(claim, name):
    program = f"""if True:
        import os, pathlib
        from {claim.__module__} import {claim.__name__} as claim
        with claim(pathlib.Path("{name}")) as draft:
            (draft / "remedy.json" if draft.is_dir() else draft).write_text("half")
            if draft.is_dir():
                (draft.parent / "remedy.json").write_text("ha")
            os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9


def test_a_killed_write_leaves_nothing_after_the_next_one():
    from fairsel_fast.common.atomic import new_file

    save(CLEAN, "in.csv")
    killed_within(new_file, "o.csv")
    assert list(Path().glob("*.partial"))
    assert fairsel("threshold in.csv --prob p --review-budget 0.2 --out o.csv").exit_code == 0
    assert sorted(x.name for x in Path().iterdir()) == ["in.csv", "o.csv"]


def test_a_killed_mend_runs_again_and_spares_other_files():
    from fairsel_fast.training.folder import claim_empty_folder

    save(CLEAN.drop(columns="id"), "in.csv")
    mend = "mend in.csv --label y --group g --prob p --use-group --out r"
    killed_within(claim_empty_folder, "r")
    Path("r/notes.txt").touch()
    assert "not empty" in refusal(mend)
    Path("r/notes.txt").unlink()
    killed_within(claim_empty_folder, "r")
    assert (result := fairsel(mend)).exit_code == 0, result.output
    assert not list(Path("r").glob(".*"))
    save(CLEAN.assign(p=["NaN", *P[1:]]), "new.csv")
    assert "--" not in refusal("predict r new.csv --out o.csv")


def test_a_remedy_offers_no_flag_for_a_missing_group():
    with pytest.raises(ValueError, match=r"expected a group$"):
        rows = as_source({"p": [0.1, 0.9], "g": ["a", None]})
        Predictions(rows, scores={"probs": ["p"]}, group="g", drop_missing=None)


def test_a_frame_keeps_its_declared_order():
    ages = ["young", "middle", "old"]
    rows = as_source(CLEAN.assign(g=pd.cut(P, 3, labels=ages)))
    assert Predictions(rows, scores={"probs": ["p"]}, group="g").groups.names == ages


def test_the_audit_of_a_run_with_unknown_groups_names_the_flag():
    save(CLEAN.drop(columns="id").assign(g=["a", "b", "unknown"] * 200), "in.csv")
    parsed("train in.csv --label y --group g --unknown-group unknown --epochs 1 --out run")
    audit = f"audit run/predictions.csv --label label --group group --logit logit {QUICK}"
    assert '--unknown-group ""' in refusal(f"{audit} --unknown-group unknown")
    assert parsed(f"{audit} --unknown-group=")["groups"] == ["a", "b"]
