"""Folders that version 0.1.0 wrote, from generated rows. Never remake them."""

import json
import shutil
from pathlib import Path

import downloads
import pytest
import torch

from fairsel_fast.training import compare, make_settings, predict_file, read_run, train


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


def dated_settings(released):
    """Of a run that took its 32 dates as categories, where a new one leaves them out."""
    options = {"epochs": 2, "batch_size": 8, "device": "cpu", "validation": False}
    return make_settings(released / "visits.csv", "erm", label="outcome", group="region", **options)


def test_a_run_that_used_dates_resumes_with_them(released):
    settings, trained = dated_settings(released), []
    train(settings, out=released / "dated", resume=True, on_epoch=trained.append)
    assert trained == [{"epoch": 2, "loss": pytest.approx(0.6622296, abs=1e-5)}]
    assert not train(settings).data.preprocessing["categories"]

    rows = released / "visits.csv"
    rows.write_text(rows.read_text().replace("day,", "when,").replace("north", "east"))
    with pytest.raises(ValueError, match="trained on other rows"):
        train(settings, out=released / "dated", resume=True)


def test_a_comparison_that_used_dates_is_resumed_and_reused(released):
    settings = dated_settings(released)
    for reused in (False, True):
        [trial] = compare([settings], out=released, seeds=1).rows[0].trials
        assert (trial.folder.name, trial.reused) == ("dated", reused)
    settings.data_options["categories"] = ["income"]
    [trial] = compare([settings], out=released, seeds=1).rows[0].trials
    assert list(read_run(trial.folder).preprocessing["categories"]) == ["income"]


def without_each_key(content):
    for key, value in content.items():
        yield key, {name: each for name, each in content.items() if name != key}
        if isinstance(value, dict):
            yield from ((inner, content | {key: rest}) for inner, rest in without_each_key(value))


@pytest.mark.parametrize("name", ["settings.json", "metrics.json"])
def test_a_missing_key_is_harmless_or_a_clear_error(released, name):
    path, people = released / "finished" / name, released / "people.csv"
    expected, refused = read_run(path.parent).predict(people)["logit"], set()
    for key, content in list(without_each_key(json.loads(path.read_text()))):
        path.write_text(json.dumps(content))
        try:
            run = read_run(path.parent)
            found = run.predict(people)["logit"] if name == "settings.json" else expected
        except ValueError as error:
            assert "is damaged" in str(error) or key == "format"
            refused.add(key)
        else:
            assert (found == expected).all()
    assert refused >= ({"width", "seed", "classes"} if name == "settings.json" else {"history"})


def test_damaged_weights_are_refused(tmp_path):
    train(make_settings("spurious", epochs=1, limit=100), out=tmp_path)
    weights = tmp_path / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1024] + bytes(1024))
    with pytest.raises(ValueError, match=r"weights\.safetensors is damaged"):
        read_run(tmp_path).model()
