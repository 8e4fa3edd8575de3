import inspect
import json
import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from commands import fairsel, overriding, parsed
from matplotlib.image import imread

import fairsel_fast as fs
from fairsel_fast.cli.compare import compare
from fairsel_fast.cli.train import train
from fairsel_fast.training import read_run

QUICK = "compare spurious --epochs 1 --limit 300 --seeds 1"
# Written by release 0.1.0, but for its four pictures.
RELEASED = Path(__file__).with_name("released_comparison")
AGAIN = "compare table.csv --label y --group g --seeds 1 --epochs 2 --lr 0.02 --out out"
WITHOUT_PICTURES = """
from matplotlib.figure import Figure
from fairsel_fast.cli import main

Figure.savefig = lambda _, path, **__: path.touch()
main()
"""


@pytest.fixture
def no_pictures(monkeypatch):
    """Rendering takes most of a small comparison's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


def test_json_names_every_run_and_figure_and_a_second_call_trains_nothing(request):
    flags = "--methods erm,dro,sufficiency --seeds 2 --lam 0.7,3 --balance 0"
    first = fairsel(overriding(QUICK, f"{flags} --json"))
    assert (first.exit_code, "Warning" in first.stderr) == (0, False), first.output
    result = json.loads(first.stdout, parse_constant=pytest.fail)
    names = [row["name"] for row in result["results"]]
    assert names == ["erm", "dro", "sufficiency λ=0.7", "sufficiency λ=3"]
    figures = result.pop("figures")
    assert list(figures)[:4] == ["accuracy", "precision", "margins", "tradeoff"]
    assert list(figures)[4:] == ["sufficiency", "subgroups", "reliability"]
    assert all(imread(path).std() > 0 for path in figures.values())
    assert json.loads(Path("runs/compare-spurious/comparison.json").read_text()) == result

    request.getfixturevalue("no_pictures")
    second = fairsel(overriding(QUICK, "--seeds 2 --methods sufficiency --lam 3,0.7 --balance 0"))
    assert second.stderr.count("(reused)") == second.stderr.count("Run ") == 4
    validation, test = second.stdout.split("Test split")
    for text, row in (
        (test, result["results"][3]),
        (validation, result["results"][3]["validation"]),
    ):
        assert "{mean:.3f} ± {std:.3f}".format(**row["accuracy_area"]) in text


def test_adult_stands_beside_the_paper(no_pictures):
    result = fairsel("compare adult --epochs 1 --limit 500 --seeds 1 --methods erm,sufficiency")
    assert result.exit_code == 0, result.output
    text = " ".join(result.stdout.split())
    assert all(part in text for part in (".931/.220", ".887/.021", "quoted", "balance=0.5"))


def test_a_table_of_three_classes_with_unknown_groups_and_no_validation(no_pictures):
    draw = random.Random(0)
    rows = [f"{'uvw'[i % 3]},{'ab?a'[i % 4]},{draw.gauss(i % 3, 1)}" for i in range(240)]
    Path("mine.csv").write_text("\n".join(["y,g,x", *rows]))
    flags = "--label y --group g --unknown-group ? --positive w --no-validation --epochs 2"
    result = fairsel(f"compare mine.csv {flags} --seeds 1 --methods erm --lam 1,2 --json")
    assert result.exit_code == 0, result.output
    assert result.stderr.count("--lam has no effect on erm") == 1
    found = json.loads(result.stdout)
    assert (found["groups"], [row["validation"] for row in found["results"]]) == (
        ["a", "b"],
        [None],
    )
    refused = fairsel(f"compare mine.csv {flags} --methods erm+platt")
    assert (refused.exit_code, "needs two classes" in refused.stderr) == (2, True)


def test_all_methods_run_by_default_each_with_its_own_flags(no_pictures):
    result = fairsel(f"{QUICK} --hidden 4 --rounds 1 --divergence kl --irm-weight 3 --json")
    assert (result.exit_code, "Warning" in result.stderr) == (0, False), result.output
    rows = {row["method"]: row["options"] for row in json.loads(result.stdout)["results"]}
    assert list(rows) == ["erm", "dro", "sufficiency", "parity", "snn", "eiil", "fams"]
    assert (rows["snn"]["hidden"], rows["eiil"]["irm_weight"]) == ("4", 3)
    assert (rows["fams"]["hidden"], rows["fams"]["divergence"]) == ("4", "kl")


def test_a_released_folder_is_reused_whole_and_can_be_calibrated(no_pictures):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    Path("out/tradeoff.png").touch()
    stored = {path: path.read_bytes() for path in Path("out").glob("*/*")}
    before = json.loads(Path("out/comparison.json").read_text())
    result = fairsel(f"{AGAIN} --methods erm,sufficiency,erm+platt --json")
    assert result.stderr.count("(reused)") == 3, result.output
    after = json.loads(result.stdout)
    for old, new in zip(before.pop("results"), after["results"], strict=False):
        old["runs"][0]["reused"] = True
        assert {key: new[key] for key in old} == old
    assert {key: after[key] for key in before} == before
    assert {path: path.read_bytes() for path in stored} == stored
    assert fairsel(f"{AGAIN} --methods erm").exit_code == 0


def test_a_released_folder_does_not_vouch_for_a_picture_that_it_never_had():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    Path("out/reliability.png").write_text("mine")
    result = fairsel(f"{AGAIN} --methods erm")
    assert (result.exit_code, "reliability.png would be replaced" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods erm,svm", "no method 'svm'"),
        ("--methods erm,erm", "erm is named twice"),
        ("--methods all,fams", "is named twice"),
        ("--methods erm+beta", "no calibration 'beta'"),
        ("--methods erm+platt,erm+platt", "erm+platt is named twice"),
        ("--methods erm,erm+platt --no-validation", "there are none"),
        ("--lam 3,3.0", "is named twice"),
        ("--lam 0.7,-1", "lam must be"),
        ("--lam 0.7;3", "numbers separated by commas"),
        ("--balance 2", "balance must be"),
        ("--schedule often", "joint or alternating"),
        ("--seeds 0", "seeds must be"),
        ("--device cuda:99", "not available"),
    ],
)
def test_bad_input_exits_before_any_training(flags, message):
    result = fairsel(overriding(QUICK, flags))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("name", "out"), [("precision.png", "."), ("comparison.json", "."), ("notes", "notes")]
)
def test_a_users_own_file_is_not_replaced(name, out):
    Path(name).write_text("{}")
    result = fairsel(f"{QUICK} --out {out}")
    assert (result.exit_code, name in result.stderr) == (2, True)
    assert [path.read_text() for path in Path().iterdir()] == ["{}"]


def test_it_takes_every_flag_of_train():
    ours, theirs = (set(inspect.signature(command).parameters) for command in (compare, train))
    assert theirs - ours == {"method", "seed", "resume"}


def test_help_loads_neither_torch_nor_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "fairsel_fast", "compare", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"typer", "torch", "matplotlib"} == {"typer"}


def test_two_processes_make_one_comparison(no_pictures):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = f"--nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port} main.py"
    Path("main.py").write_text(WITHOUT_PICTURES)
    command = f"{QUICK} --methods erm+platt,sufficiency --json --out"
    assert fairsel(f"{QUICK} --methods erm --out both").exit_code == 0
    result = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *f"{torchrun} {command} both".split()],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    erm, together = json.loads(result.stdout)["results"]
    assert [row["runs"][0]["reused"] for row in (erm, together)] == [True, False]
    alone = json.loads(fairsel(f"{command} alone").stdout)["results"][1]
    assert together["accuracy_area"]["mean"] == pytest.approx(
        alone["accuracy_area"]["mean"], abs=1e-3
    )


def test_it_chooses_on_validation_rows_and_counts_from_min_count(no_pictures):
    command = "compare spurious --epochs 2 --lr 0.01 --limit 3000 --seeds 2 --methods dro,erm"
    found = parsed(f"{command} --min-count 20 --max-cost 0.2")
    assert (found["chosen"], found["frontiers"]["test"]["plain"]) == ("dro", "erm")
    for row in found["results"]:
        labels, groups, logits = read_run(row["runs"][1]["run"]).predictions()
        areas = fs.coverage_areas(labels, groups, logits=logits, min_count=20)
        assert row["precision_gap_area"]["values"][1] == areas.precision_gap_area
        low, high = row["intervals"]["precision_gap_area"]
        assert low < row["precision_gap_area"]["mean"] < high
    text = " ".join(fairsel(command).stdout.split())
    assert text.startswith("Keep erm") and "costs too much" in text
    assert f"{found['frontiers']['test']['points'][0]['group_rates']['fnr'][0]:.1%}" in text


def test_repeated_groups_are_intersected_and_are_no_inputs(no_pictures):
    rows = [f"{i % 2},{'ab'[i // 2 % 2]},{'uv'[i // 4 % 2]},{i % 7}" for i in range(200)]
    Path("mine.csv").write_text("\n".join(["y,g,h,x", *rows]))
    found = parsed("train mine.csv --label y --group g --group h --epochs 1")
    assert found["groups"] == ["a × u", "a × v", "b × u", "b × v"]
    assert read_run(found["run"]).columns == ["x"]
