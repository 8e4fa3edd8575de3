import json
import signal
import subprocess
import sys
from dataclasses import replace

import downloads
import pytest
import torch
from commands import fairsel, parsed
from full_disk import room_for

from fairsel_fast.training import Split, Splits, is_finished, make_settings, read_run, train
from fairsel_fast.training.folder import claim_folder

QUICK = {"epochs": 3, "limit": 600}
# Dies with the second checkpoint written but not yet in place. Being a new process, it can also
# tell that training imports no table library.
KILLED = """
import os, signal, sys
from fairsel_fast.cli import main
replace = os.replace
def die(source, target):
    if os.path.basename(target) == "checkpoint.safetensors" and os.path.exists(target):
        assert not {"duckdb", "polars", "pandas"} & set(sys.modules)
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)
os.replace = die
main()
"""


def interrupted(settings, out, after=1, **arguments):
    def stop(epoch):
        if epoch["epoch"] == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(settings, out=out, on_epoch=stop, **arguments)


def assert_same_run(first, second):
    assert sorted(path.name for path in first.iterdir()) == [
        "epochs.csv",
        "metrics.json",
        "predictions.csv",
        "settings.json",
        "weights.safetensors",
    ]
    for name in ("weights.safetensors", "predictions.csv"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
    ours, theirs = (read_run(folder).metrics | {"train_seconds": 0} for folder in (first, second))
    assert ours == theirs


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_resumes_to_the_result_of_an_unbroken_one(tmp_path):
    command = ["train", "spurious", "--epochs=3", "--limit=600", f"--out={tmp_path / 'killed'}"]
    assert subprocess.run([sys.executable, "-c", KILLED, *command]).returncode == -signal.SIGKILL
    assert not is_finished(tmp_path / "killed")
    settings, epochs = make_settings("spurious", **QUICK), []
    train(settings, out=tmp_path / "killed", resume=True, on_epoch=epochs.append)
    assert [epoch["epoch"] for epoch in epochs] == [2, 3]
    train(settings, out=tmp_path / "whole")
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


@pytest.mark.parametrize("after", [1, 3])
@pytest.mark.parametrize(
    "changes",
    [
        {"method": "erm"},
        {"method": "dro"},
        {"method": "parity"},
        {"schedule": "alternating"},
        {"precision": "float16"},
        {"method": "fams", "hidden": "8", "rounds": 2, "sampled_groups": 1, "group_steps": 2},
        {"method": "snn", "hidden": "8"},
        {"method": "eiil"},
    ],
    ids=str,
)
def test_all_state_is_in_the_checkpoint(tmp_path, changes, after):
    settings = make_settings("spurious", **QUICK, **changes)
    interrupted(settings, tmp_path / "broken", after)
    train(settings, out=tmp_path / "broken", resume=True)
    train(settings, out=tmp_path / "whole")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


# The weights take 6 kB, the predictions 14 kB, and a checkpoint 19 kB.
@pytest.mark.parametrize(
    ("after", "size", "file"),
    [(1, 10_000, "checkpoint"), (3, 2_000, "weights"), (3, 10_000, "predictions")],
)
def test_a_full_disk_costs_no_saved_epoch(tmp_path, monkeypatch, after, size, file):
    monkeypatch.chdir(tmp_path)
    settings, out = make_settings("spurious", **QUICK), tmp_path / "full"
    interrupted(settings, out, after)
    before = {path: path.read_bytes() for path in out.iterdir()}
    command = "train spurious --epochs 3 --limit 600 --out full --resume"
    with room_for(size):
        result = fairsel(command)
    assert (result.exit_code, f"full/{file}" in result.stderr) == (2, True)
    assert {path: path.read_bytes() for path in before} == before
    assert not is_finished(out) and not list(out.glob("*.partial"))
    parsed(command)
    train(settings, out=tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")


def test_an_image_run_resumes_with_other_workers(tmp_path, backbone):
    folder = downloads.celeba(tmp_path / "celeba", "official", downloads.faces())
    settings = make_settings(
        "celeba", data=folder, encoder=backbone, image_size=40, epochs=2, batch_size=6, workers=0
    )
    interrupted(settings, tmp_path / "broken")
    train(replace(settings, workers=1), out=tmp_path / "broken", resume=True)
    train(settings, out=tmp_path / "whole")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_finished_run_is_measured_and_left_alone(tmp_path):
    settings = make_settings("spurious", **QUICK)
    first = train(settings, out=tmp_path, resume=True)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    again = train(settings, out=tmp_path, resume=True, on_epoch=pytest.fail)
    assert again.to_dict() == first.to_dict()
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before
    saved = read_run(tmp_path)
    assert (saved.settings, saved.fingerprint) == (settings, first.data.fingerprint())
    assert all(map(torch.equal, saved.predictions(), vars(first.test).values()))


def test_only_the_same_run_may_go_on(tmp_path):
    rows = downloads.people()
    path, out = downloads.write_csv(tmp_path / "people.csv", rows), tmp_path / "run"
    settings = make_settings(path, label="outcome", group="region", lam=1.0, epochs=2)
    interrupted(settings, out)
    before = {path: path.read_bytes() for path in out.iterdir()}

    with pytest.raises(ValueError, match=r"never overwrites.*--resume"):
        train(settings, out=out)
    with pytest.raises(ValueError, match="is unfinished"):
        read_run(out)
    other = replace(settings, method_options=settings.method_options | {"lam": 2.0})
    with pytest.raises(ValueError, match=r"has lam 1\.0, not 2\.0"):
        train(other, out=out, resume=True)
    with claim_folder(out, settings, resume=True), pytest.raises(ValueError, match="another run"):
        train(settings, out=out)
    downloads.write_csv(path, [rows[0] | {"age": 99}, *rows[1:]])
    with pytest.raises(ValueError, match="trained on other rows"):
        train(settings, out=out, resume=True)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_damaged_and_newer_files_are_named(tmp_path):
    settings = make_settings("spurious", **QUICK)
    interrupted(settings, tmp_path)
    torch.save({"pickled": True}, tmp_path / "checkpoint.safetensors")
    with pytest.raises(ValueError, match=r"checkpoint\.safetensors is damaged"):
        train(settings, out=tmp_path, resume=True)
    path = tmp_path / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(ValueError, match="has format 3"):
        train(settings, out=tmp_path, resume=True)


@pytest.mark.parametrize(("rate", "count"), [(0.02, 1), (0.6, 0)])
def test_a_parity_run_that_flags_nothing_warns_however_it_is_resumed(tmp_path, rate, count):
    def split(rows):
        """The inputs say nothing, so the model learns only how common the label is."""
        return Split(torch.randn(rows, 2), (torch.rand(rows) < rate).long(), torch.arange(rows) % 2)

    data = Splits(split(1000), split(200), split(200), ["a", "b"], ["no", "yes"])
    settings = make_settings("custom", "parity", epochs=10, batch_size=100, lr=0.03)
    interrupted(settings, tmp_path, after=9, data=data, featurizer=torch.nn.Linear(2, 2))
    for _ in ("unfinished", "finished"):
        featurizer = torch.nn.Linear(2, 2)
        run = train(settings, data=data, featurizer=featurizer, out=tmp_path, resume=True)
        assert sum("--class-weight balanced" in each for each in run.warnings) == count
