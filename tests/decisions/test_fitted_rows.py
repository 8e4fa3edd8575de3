"""Scores of the rows that a fit saw cannot be certified unnoticed. The rows are generated."""

import warnings

import numpy as np
import pandas as pd
import pytest
from commands import fairsel

import fairsel_fast as fs
from fairsel_fast.decisions.fitted_rows import FittedRows, row_keys

COLUMNS = "--label y --group g"
APPLY = {
    "calibrate": [
        f"calibrate fit.csv {COLUMNS} --logit z --method isotonic --apply ROWS --out NEW"
    ],
    "mend": [f"mend fit.csv {COLUMNS} --logit z --out made", "predict made ROWS --out NEW"],
    "train": [
        f"train fit.csv {COLUMNS} --method erm --epochs 1 --out made",
        "predict made ROWS --out NEW",
    ],
}


def people(seed, size=3000):
    random = np.random.default_rng(seed)
    group, honest = random.integers(2, size=size), 2 * random.standard_normal(size)
    label = (random.random(size) < 1 / (1 + np.exp(-honest))).astype(int)
    job = group ^ (random.random(size) < 0.1)
    return pd.DataFrame({"y": label, "g": group, "z": honest + 1.5 * group, "job": job})


@pytest.mark.parametrize("command", APPLY)
def test_fitted_rows_are_marked_and_refused_and_new_rows_are_not(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people(0).to_csv("fit.csv", index=False)
    people(1).to_csv("fresh.csv", index=False)
    mixed = pd.concat([people(0).sample(300, random_state=0), people(2)])
    mixed.sample(frac=1, random_state=0).to_csv("mixed.csv", index=False)
    *fit, apply = APPLY[command]
    for line in fit:
        assert fairsel(line).exit_code == 0
    score = "calibrated_logit" if command == "calibrate" else "logit"
    for name, is_fitted in ("fit", True), ("mixed", True), ("fresh", False):
        applied = fairsel(apply.replace("ROWS", f"{name}.csv").replace("NEW", f"new-{name}.csv"))
        assert (applied.exit_code, "used in fitting" in applied.stderr) == (0, is_fitted)
        result = fairsel(f"threshold new-{name}.csv {COLUMNS} --logit {score} --limit error=0.4")
        assert (result.exit_code, "never saw" in result.stderr) == (2 * is_fitted, is_fitted)


def test_a_calibrator_warns_in_python_also_once_saved(tmp_path):
    rows, fresh = people(0), people(1)
    fs.GroupCalibrator().fit(rows.y, rows.g, logits=rows.z).save(tmp_path / "maps.json")
    calibrator = fs.GroupCalibrator.load(tmp_path / "maps.json")
    with pytest.warns(fs.InputWarning, match="100% of these rows were used in fitting"):
        calibrator.transform(rows.g, logits=rows.z)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        calibrator.transform(fresh.g, logits=fresh.z)


@pytest.mark.parametrize("decimals", [0, 1, 2, 3, 4, 9])
@pytest.mark.parametrize("new_rows", [50, 5000, 100_000])
def test_new_rows_with_the_same_rounded_scores_are_not_taken_for_fitted_ones(decimals, new_rows):
    for seed in range(10):
        random = np.random.default_rng(seed)
        own, new = (row_keys([random.normal(0, 2, x).round(decimals)]) for x in (5000, new_rows))
        remembered = FittedRows.of(own)
        assert (remembered.share_of(new), remembered.share_of(own[::-1])) == (0, 1)
