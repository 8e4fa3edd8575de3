import csv
import json
import subprocess
import sys
from pathlib import Path

import downloads
import duckdb
import pytest
from commands import fairsel, parsed
from safetensors.torch import load_file

from fairsel_fast.data import spurious
from fairsel_fast.ops import backend_info
from fairsel_fast.training import Settings, train
from fairsel_fast.training.loop import predict
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.model import perceptron
from fairsel_fast.training.recipes import RECIPES

QUICK = "train spurious --epochs 1 --batch-size 1000"


def fairsel_without(modules, command):
    """Run in a new process, and check that it imports none of `modules`."""
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fairsel_fast", *command.split()],
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stderr
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint(modules)
    return result.stdout


@pytest.mark.parametrize("method", METHODS)
def test_an_audit_of_the_saved_predictions_repeats_the_result(method):
    result = parsed(f"{QUICK} --method {method} --hidden 4 --out run")
    audit = parsed(
        "audit run/predictions.csv --label label --group group --logit logit"
        " --resamples 200 --permutations 0"
    )
    shared = audit.keys() & result.keys()
    assert len(shared) > 15 and all(audit[key] == result[key] for key in shared)
    assert result["rows"] == 50_000
    assert result["train_seconds"] > 0
    assert 0 < result["sufficiency_gap"] < 1
    assert result == {**json.loads(Path("run/metrics.json").read_text()), "run": "run"}


def test_the_saved_weights_and_settings_each_give_the_saved_predictions():
    parsed(f"{QUICK} --lam 2 --seed 3 --schedule alternating --no-validation --out run")
    with Path("run/predictions.csv").open() as file:
        logits = [float(row["logit"]) for row in csv.DictReader(file)]

    model, weights = perceptron(10, 80), load_file("run/weights.safetensors")
    model.load_state_dict({name: weights[f"model.{name}"] for name in model.state_dict()})
    assert predict(model, spurious.load().test).tolist() == pytest.approx(logits, abs=1e-5)

    saved = json.loads(Path("run/settings.json").read_text())
    assert (saved["format"], saved["data"]["rows"]) == (2, {"train": 20_000, "test": 50_000})
    assert saved["settings"]["method_options"]["lam"] == 2
    assert train(Settings(**saved["settings"])).test.logits.tolist() == logits


def test_the_same_command_twice_makes_two_folders():
    folders = [Path(parsed(QUICK)["run"]) for _ in range(2)]
    assert [folder.name for folder in folders] == [
        "spurious-sufficiency-seed0",
        "spurious-sufficiency-seed0-2",
    ]
    assert all((folder / "metrics.json").is_file() for folder in folders)


@pytest.mark.parametrize("table", ["loans", "loans/*.parquet", "**/loans-*.parquet"])
def test_parquet_parts_train_as_one_file_does_and_give_the_run_their_name(table):
    rows = downloads.people()
    downloads.write_csv(Path("whole.csv"), rows)
    for number, part in enumerate([rows[:100], rows[100:]]):
        path = downloads.write_csv(Path("loans/part.csv"), part)
        duckdb.read_csv(path, all_varchar=True).write_parquet(f"loans/loans-{number}.parquet")
    flags = "--label outcome --group region --epochs 1"
    parts, whole = parsed(f"train {table} {flags}"), parsed(f"train whole.csv {flags}")
    assert Path(parts["run"]) == Path("runs/loans-sufficiency-seed0")
    assert (parts["rows"], parts["history"]) == (whole["rows"], whole["history"])


def test_a_used_folder_is_left_alone():
    Path("run").mkdir()
    Path("run/metrics.json").write_text("mine")
    result = fairsel(f"{QUICK} --out run")
    assert (result.exit_code, "not empty" in result.stderr) == (2, True)
    assert [path.read_text() for path in Path("run").iterdir()] == ["mine"]


def test_an_option_of_another_method_is_pointed_out():
    result = fairsel(f"{QUICK} --method erm --lam 3")
    assert (result.exit_code, "--lam has no effect on erm" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train adlut", "no data set 'adlut'; choose from adult"),
        ("train adult --data nowhere", "adult.data"),
        (f"{QUICK} --data .", "generated"),
        (f"{QUICK} --method svm", "no method 'svm'"),
        (f"{QUICK} --schedule often", "joint or alternating"),
        (f"{QUICK} --lam -1", "lam must be"),
        (f"{QUICK} --lam nan", "lam must be"),
        ("train spurious --epochs 0", "epochs must be"),
        (f"{QUICK} --seed -1", "seed must be"),
        (f"{QUICK} --lr 1e30", "diverged"),
        (f"{QUICK} --device cuda:99", "'cuda:99' is not available"),
    ],
)
def test_bad_input_exits_with_its_cause_and_leaves_no_folder(command, message):
    result = fairsel(f"{command} --out run")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not Path("run").exists()


def test_adult_needs_no_table_library(monkeypatch):
    for name in ("duckdb", "polars", "pandas"):
        monkeypatch.setitem(sys.modules, name, None)
    result = fairsel("train adult --epochs 1")
    assert result.exit_code == 0, result.output
    text = result.stdout
    assert all(word in text for word in ("Accuracy area", "Sufficiency gap", "Female", "Male"))
    assert "balance=0.5" in text


def test_help_needs_no_torch_and_lists_every_choice():
    text = fairsel_without(["torch", "numpy", "duckdb"], "train --help")
    assert all(name in text for name in [*RECIPES, *METHODS])


def test_info_prints_every_fact():
    assert parsed("info") == backend_info()
    text = fairsel("info").stdout
    assert all(key in text for key in backend_info())
