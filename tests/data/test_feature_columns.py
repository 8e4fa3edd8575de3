"""Which columns `train` and `mend` learn from by default, and what their folders keep of them."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import fairsel

from fairsel_fast.training import load

ROWS = 3000
COMMANDS = {"mend": "--logit z", "train": "--method erm --epochs 1 --ignore z"}


def people():
    """Generated rows, sorted by group, whose score runs high for women."""
    random = np.random.default_rng(0)
    is_woman, honest = np.arange(ROWS) >= ROWS // 2, 2 * random.standard_normal(ROWS)
    return pd.DataFrame(
        {
            "y": (random.random(ROWS) < 1 / (1 + np.exp(-honest))).astype(int),
            "g": np.where(is_woman, "f", "m"),
            "z": honest + 1.5 * is_woman,
            "job": np.where(is_woman ^ (random.random(ROWS) < 0.1), "nursing", "welding"),
            "income": random.integers(10_000, 900_000, ROWS),
            "account_age": random.integers(0, 200, ROWS),
            "body mass index": random.normal(25, 4, ROWS).round(1),
        }
    )


def columns_read(command, rows, folder, flags=""):
    rows.to_csv(folder / "rows.csv", index=False)
    line = f"{command} {folder}/rows.csv --label y --group g {COMMANDS[command]} {flags}"
    result = fairsel(f"{line} --out {folder}/out")
    assert result.exit_code == 0, result.output
    return set(load(folder / "out").columns) - {"z"}, " ".join(result.stderr.split())


USUAL = {"job", "income", "account_age", "body mass index"}


@pytest.mark.parametrize("command", COMMANDS)
def test_ids_times_and_protected_attributes_are_left_out_and_named(command, tmp_path):
    random, count = np.random.default_rng(1), np.arange(ROWS)
    left_out = {
        "id": count + 1,
        "n": count % (ROWS // 2) * 3 + count // (ROWS // 2),
        "ref": random.permutation(ROWS) * 7 + 1000,
        "applicationId": random.integers(10**11, size=ROWS),
        "when": 1.7e9 + random.random(ROWS) * 1e7,
        "millis": random.integers(16 * 10**11, 17 * 10**11, ROWS),
        "day": random.choice(["2024-01-01", "2024-01-02"], ROWS),
        "Race": random.choice(["a", "b"], ROWS),
        "is_female": random.integers(2, size=ROWS),
        "applicant_age": random.integers(18, 80, ROWS),
        "maritalStatus": random.choice(["a", "b"], ROWS),
    }
    read, notes = columns_read(command, people().assign(**left_out), tmp_path)
    assert read == USUAL | ({"applicant_age"} if command == "train" else set())
    assert all(repr(name) in notes for name in left_out)


@pytest.mark.parametrize("command", COMMANDS)
def test_naming_a_column_keeps_it_beside_the_usual_ones(command, tmp_path):
    rows = people().assign(age=np.arange(ROWS) * 7 % 60, race=["a", "b", "c"] * (ROWS // 3))
    flags = "--feature * --feature age --category race"
    assert columns_read(command, rows, tmp_path, flags)[0] == USUAL | {"age", "race"}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_cell_or_word_of_a_feature_is_saved(command, tmp_path):
    random, rows = np.random.default_rng(2), people()
    rows["contact"] = [f"person{x}@example.org" for x in random.integers(400, size=ROWS)]
    rows["policy"] = random.integers(10**7, 10**8, 50)[random.integers(50, size=ROWS)]
    rows["note"] = [f"met secretword{x % 20} at number {x}" for x in range(ROWS)]
    flags = "--ignore note" if command == "train" else ""
    assert {"contact", "policy"} < columns_read(command, rows, tmp_path, flags)[0]
    saved = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir()).decode("latin-1")
    for cell in ("example.org", "secretword", "nursing", *map(str, set(rows["policy"]))):
        assert cell not in saved
    logits = [load(tmp_path / "out").predict(rows.assign(job=x))["logit"] for x in ("Nursing", "x")]
    assert not np.allclose(*logits)
    if command == "mend":
        assert (
            next(iter(json.loads((tmp_path / "out/report.json").read_text())["leans_on"])) == "job"
        )
