"""Which runs a comparison trains, reuses and resumes, and what it makes of them."""

import json
import random
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fairsel_fast as fs
from fairsel_fast.training import compare, make_settings, train
from fairsel_fast.training.comparison.calibrated import Calibrated
from fairsel_fast.training.comparison.runner import published, usual_methods


def write_table(path, seed=0):
    draw = random.Random(seed)
    rows = [f"{i % 2},{'ab'[i % 3 == 0]},{draw.gauss(i % 2 - 0.5, 1)}" for i in range(300)]
    path.write_text("\n".join(["y,g,x", *rows]))


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(Path("table.csv"))
    usual = {"label": "y", "group": "g", "epochs": 2, "lr": 0.02, "device": "cpu"}
    return lambda method, **changes: make_settings("table.csv", method, **(usual | changes))


def reused(comparison):
    return [[trial.reused for trial in row.trials] for row in comparison.rows]


def test_each_figure_is_that_of_a_run_trained_alone(settings):
    rows = [settings("erm"), settings("sufficiency", lam=3.0)]
    results = compare(rows, out="out", seeds=3).to_dict()["results"]
    for row, result in zip(rows, results, strict=True):
        runs = [train(replace(row, seed=seed)) for seed in range(3)]
        for split, found in (("test", result), ("validation", result["validation"])):
            areas = [getattr(run, split).areas for run in runs]
            gaps = [area.precision_gap_area for area in areas]
            assert len(set(gaps)) > 1
            assert found["precision_gap_area"] == {
                "mean": pytest.approx(statistics.mean(gaps)),
                "std": pytest.approx(statistics.stdev(gaps)),
                "values": gaps,
            }
            fewest = min(area.group_predicted_positives.min() for area in areas)
            assert found["fewest_predicted_positives"] == fewest


def test_only_the_missing_runs_are_trained(settings):
    compare([settings("sufficiency")], out="out", seeds=1)
    Path("out/sufficiency-lam0.7-seed0").rename("out/renamed")
    Path("out/notes.txt").write_text("mine")
    before = Path("out/renamed/metrics.json").stat().st_mtime_ns
    again = compare([settings("sufficiency"), settings("sufficiency", lam=2)], out="out", seeds=2)
    assert reused(again) == [[True, False], [False, False]]
    assert Path("out/renamed/metrics.json").stat().st_mtime_ns == before
    assert Path("out/notes.txt").read_text() == "mine"


def test_other_settings_or_rows_get_a_new_run_and_the_old_one_stays(settings):
    def folder(**changes):
        (trial,) = compare([settings("erm", **changes)], out="out", seeds=1).rows[0].trials
        return trial.folder.name, trial.reused

    assert folder() == ("erm-seed0", False)
    assert folder(epochs=1) == ("erm-seed0-2", False)
    write_table(Path("table.csv"), seed=1)
    assert folder() == ("erm-seed0-3", False)
    write_table(Path("table.csv"), seed=0)
    assert folder() == ("erm-seed0", True)


def test_a_run_on_limited_rows_is_reused_too(settings):
    rows = [settings("erm", limit=40)]
    assert [reused(compare(rows, out="out", seeds=1)) for _ in range(2)] == [[[False]], [[True]]]


def test_an_unfinished_run_is_resumed(settings):
    def interrupt(epoch):
        raise KeyboardInterrupt

    row = settings("sufficiency", balance=0.5)
    with pytest.raises(KeyboardInterrupt):
        train(row, out="out/cut-short", on_epoch=interrupt)
    (trial,) = compare([row], out="out", seeds=1).rows[0].trials
    assert (trial.folder.name, trial.reused) == ("cut-short", False)
    assert trial.predictions()[2].equal(train(row).test.logits)


def test_a_folder_that_is_no_run_is_left_alone(settings):
    Path("out/erm-seed0").mkdir(parents=True)
    Path("out/erm-seed0/settings.json").write_text("{")
    (trial,) = compare([settings("erm")], out="out", seeds=1).rows[0].trials
    assert trial.folder.name == "erm-seed0-2"
    assert Path("out/erm-seed0/settings.json").read_text() == "{"


def test_a_run_that_diverges_is_named_and_the_others_are_kept(settings):
    with pytest.raises(ValueError, match=r"erm lr=1e\+30, seed 0: training diverged"):
        compare([settings("erm"), settings("erm", lr=1e30)], out="out", seeds=1)
    assert reused(compare([settings("erm")], out="out", seeds=1)) == [[True]]


def test_names_tell_the_rows_apart(settings):
    rows = [
        settings("erm", epochs=1),
        settings("erm"),
        settings("sufficiency", lam=1.0, schedule="alternating"),
        settings("dro"),
    ]
    comparison = compare(rows, out="out", seeds=1)
    assert [row.name for row in comparison.rows] == [
        "erm epochs=1",
        "erm epochs=2",
        "sufficiency λ=1 schedule=alternating",
        "dro",
    ]
    result = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["results"][0]
    assert (result["accuracy_area"]["std"], result["paper"]) == (None, None)


def test_a_calibrated_row_is_the_plain_run_under_maps_of_the_validation_rows(tmp_path):
    method, plain = "isotonic", make_settings("adult", "erm", epochs=1, limit=600)
    comparison = compare([Calibrated(plain, method), plain], out=tmp_path, seeds=1)
    assert [path.name for path in tmp_path.iterdir()] == ["erm-seed0"]
    found, erm = comparison.to_dict()["results"]
    assert (found["name"], found["paper"], erm["calibration"]) == (f"erm+{method}", None, None)

    run = train(plain)
    held, test, names = run.validation, run.test, np.array(run.data.group_names)
    maps = fs.GroupCalibrator(method).fit(held.labels, names[held.groups], logits=held.logits)
    assert fs.GroupCalibrator.load(found["runs"][0]["calibrator"]).to_dict() == maps.to_dict()
    rows = {"labels": test.labels, "groups": test.groups}
    rows["logits"] = maps.transform(names[test.groups], logits=test.logits)
    gaps = fs.score_gaps(**rows, permutations=100)
    expected = {
        "precision_gap_area": fs.coverage_areas(**rows).precision_gap_area,
        "sufficiency_gap": gaps.sufficiency,
        "null_sufficiency_gap": gaps.null_gap,
        "calibration_error": gaps.calibration_error,
        "interpolated_sufficiency_gap": fs.score_gaps(**rows, estimator="interpolated").sufficiency,
    }
    assert {name: found[name]["mean"] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert found["group_sufficiency_gap"] == pytest.approx(gaps.group_sufficiency.tolist())

    # Maps flatter the rows that they saw, and the validation figures must not.
    seen = maps.transform(names[held.groups], logits=held.logits)
    flattered = fs.coverage_areas(held.labels, held.groups, logits=seen).accuracy_area
    assert flattered - 0.05 < found["validation"]["accuracy_area"]["mean"] < flattered


def test_calibration_closes_the_gap_on_adult(tmp_path):
    """The first of the five seeds in benchmarks/results/calibration_adult.csv."""
    (row,) = compare([Calibrated(make_settings("adult", "erm"))], out=tmp_path, seeds=1).rows
    assert row.spread("accuracy_area").mean >= 0.95
    assert row.spread("precision_gap_area").mean <= 0.021
    assert row.spread("precision_gap_coverage").mean > 0.99


def test_frozen_backbones_are_not_compared_with_fine_tuned_ones():
    assert usual_methods("celeba") == ["erm", "dro", "sufficiency", "parity", "eiil"]
    assert len(usual_methods("civilcomments")) == 7


def test_rows_that_do_not_compare_are_refused(settings):
    for rows, message in [
        ([], "nothing to compare"),
        ([settings("erm"), settings("dro", limit=50)], "limit differs"),
        ([settings("erm"), settings("erm", seed=4)], "erm is named twice"),
        ([make_settings("custom")], "named data set or a table"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(rows, out="out")
    assert not Path("out").exists()


def test_the_paper_is_quoted_only_for_its_own_data_and_lam():
    assert published(make_settings("adult")) == (0.887, 0.021)
    assert published(make_settings("chexpert", "dro")) == (0.933, 0.080)
    assert published(make_settings("adult", lam=3)) is None
    assert published(make_settings("spurious")) is None
