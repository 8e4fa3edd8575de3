"""One person's rows stay in one split, and a person's id is never taken for an input."""

from pathlib import Path

import downloads
import numpy as np
import pytest

from fairsel_fast.data import user_table

REAL = Path(__file__).parents[3] / "shared" / "data" / "real"


@pytest.fixture
def load(tmp_path):
    def load(rows, **options):
        path = downloads.write_csv(tmp_path / "visits.csv", rows)
        return user_table.load(path, **{"label": "sick", "group": "sex"} | options)

    return load


def patients_of(data):
    return [set(split.id_columns["patient"]) for split in data.named().values()]


def assert_apart(data, patients=300):
    assert sum(map(len, patients_of(data))) == len(set.union(*patients_of(data))) == patients
    assert "patient" not in {*data.preprocessing["numbers"], *data.preprocessing["categories"]}


@pytest.mark.parametrize("spelling", ["{}", "P-{:04}", "Patient number {} of ward A"])
@pytest.mark.parametrize("options", [{}, {"features": ["pulse"]}, {"id": "patient"}], ids=str)
def test_a_persons_id_stops_the_run_until_it_is_named(load, spelling, options):
    rows = [row | {"patient": spelling.format(row["patient"])} for row in downloads.visits()]
    with pytest.raises(ValueError, match=r"(?s)column 'patient' looks like.*--cluster patient"):
        load(rows, **options)
    assert_apart(load(rows, **options, cluster="patient"))


def test_clusters_are_split_in_proportion_within_each_label_and_group(load):
    data = load(downloads.visits(), cluster="patient")
    cells = np.stack([(2 * x.groups + x.labels).bincount() for x in data.named().values()]) / 8
    assert np.abs(cells - np.outer([0.7, 0.1, 0.2], cells.sum(0))).max() <= 2


def test_an_ignored_id_still_keeps_its_rows_together(load):
    data = load(downloads.visits(), ignore=["patient"])
    assert_apart(data)
    assert any("taken as the --cluster" in note for note in data.notes)


def test_a_few_misrecorded_groups_do_not_hide_an_id(load):
    rows = downloads.visits()
    for row in rows[:40:8]:
        row["sex"] = {"f": "m", "m": "f"}[row["sex"]]
    with pytest.raises(ValueError, match="'patient' looks like"):
        load(rows)


def test_ids_that_are_sorted_by_group_are_not_taken_for_bands(load):
    rows = [row | {"sex": "fm"[row["patient"] // 50]} for row in downloads.visits(100)]
    with pytest.raises(ValueError, match="'patient' looks like"):
        load(rows)


def test_a_column_wider_than_the_cluster_is_found(load):
    rows = [row | {"visit": index} for index, row in enumerate(downloads.visits())]
    with pytest.raises(ValueError, match="--cluster patient in place of visit"):
        load(rows, cluster="visit")


@pytest.mark.parametrize("seed", range(5))
def test_codes_that_lean_to_one_group_and_ages_in_bands_train_as_inputs(load, seed):
    random = np.random.default_rng(seed)
    jobs, ages = random.integers(300, size=3000), random.integers(18, 90, size=3000)
    women = random.random(3000) < np.where(jobs % 2, 0.95, 0.05)
    rows = [
        {"job": 10 * job, "age": age, "sex": "mf"[int(woman)], "old": age > 60, "sick": index % 2}
        for index, (job, age, woman) in enumerate(zip(jobs, ages, women, strict=True))
    ]
    for group in ("sex", "old"):
        assert list(load(rows, group=group).preprocessing["numbers"]) == ["age", "job"]


def test_a_column_that_is_named_as_an_input_is_one(load):
    data = load(downloads.visits(), categories=["patient"], features=["pulse", "height"])
    assert "patient" in data.preprocessing["categories"]


@pytest.mark.skipif(not REAL.exists(), reason="needs the real tables")
@pytest.mark.parametrize(
    ("name", "group"),
    [("acs_income", "sex"), ("bank_marketing", "age_group"), ("taiwan_credit", "sex")],
)
def test_real_tables_of_one_row_a_person_are_not_stopped(name, group):
    where = ["SCHL=21"] if name == "acs_income" else []
    data = user_table.load(REAL / f"{name}.parquet", label="label", group=group, where=where)
    assert data.train.clusters is None and not data.warnings


def test_a_split_column_may_not_divide_a_cluster(load):
    rows = [
        row | {"part": "test" if row["patient"] < 60 else "train"} for row in downloads.visits()
    ]
    assert_apart(load(rows, cluster="patient", split="part"))
    rows[3]["part"] = "train"
    with pytest.raises(ValueError, match=r"row 4 .*expected 'test', as in row 1 .*same cluster"):
        load(rows, cluster="patient", split="part")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda row: {}, {"features": ["patient"]}, "is the --cluster, so it cannot be a feature"),
        (lambda row: {"patient": row["patient"] or ""}, {}, "row 1 .*--drop-missing"),
        (lambda row: {"patient": row["patient"] % 9}, {"features": ["height"]}, "9 clusters are"),
    ],
)
def test_bad_clusters_are_named(load, change, options, message):
    with pytest.raises(ValueError, match=message):
        load([row | change(row) for row in downloads.visits()], cluster="patient", **options)


@pytest.mark.parametrize(
    ("people", "change"),
    [
        (300, lambda n, row: {"patient_id": row["patient"], "sex": "fm"[n % 2]}),
        (100, lambda n, row: {"code": f"{row['sex']}{row['patient']:03}"}),
        (20, lambda n, row: {"subject": row["patient"]}),
    ],
    ids=["in several groups", "sorted by group", "few"],
)
def test_other_kinds_of_id_are_found(load, people, change):
    rows = [row | change(n, row) | {"patient": 0} for n, row in enumerate(downloads.visits(people))]
    name = next(iter(change(0, downloads.visits(1)[0])))
    with pytest.raises(ValueError, match=f"column '{name}' looks like"):
        load(rows)


def test_a_fine_age_whose_bands_are_the_groups_is_no_id(load):
    ages = np.random.default_rng(0).uniform(18, 90, 3000).round(1)
    rows = [{"age": age, "old": age > 40, "sick": n % 2, "x": n} for n, age in enumerate(ages)]
    for options in ({}, {"features": ["x"]}):
        assert load(rows, group="old", **options).train.clusters is None


def test_a_split_column_that_keeps_people_apart_needs_no_more(load):
    rows = [row | {"part": "test" if row["patient"] % 5 else "train"} for row in downloads.visits()]
    assert_apart(load(rows, split="part", features=["pulse"]))
