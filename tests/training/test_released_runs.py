"""Folders that version 0.1.0 wrote, from generated rows. Never remake them."""

import shutil
from pathlib import Path

import downloads
import pytest
import torch

from fairsel_fast.training import make_settings, predict_file, read_run, train


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(Path(__file__).with_name("released"), tmp_path / "released")


def test_a_finished_run_opens_and_predicts_as_it_did(released):
    saved = read_run(released / "finished")
    assert (saved.group_names, len(saved.metrics["history"])) == (["north", "south"], 2)
    predict_file(saved.folder, released / "people.csv", released / "now.csv")
    before, now = (downloads.read_csv(released / name) for name in ("predicted.csv", "now.csv"))
    for old, new in zip(before, now, strict=True):
        assert new["prediction"] == old["prediction"]
        assert float(new["logit"]) == pytest.approx(float(old["logit"]), abs=1e-6)


@pytest.mark.parametrize(("folder", "epochs"), [("unfinished", [2]), ("finished", [])])
def test_a_run_resumes_to_the_result_that_it_had(released, folder, epochs):
    columns = {"label": "outcome", "group": "region"}
    settings = make_settings(
        released / "people.csv", **columns, epochs=2, batch_size=8, device="cpu"
    )
    expected, trained = read_run(released / "finished").predictions()[2], []
    run = train(settings, out=released / folder, resume=True, on_epoch=trained.append)
    assert [epoch["epoch"] for epoch in trained] == epochs
    torch.testing.assert_close(run.test.logits, expected, atol=1e-5, rtol=0)
