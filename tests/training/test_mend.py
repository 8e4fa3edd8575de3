"""Mending a finished model, on generated rows whose score runs high for one group."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from commands import fairsel, parsed
from scipy.special import expit
from typer.testing import CliRunner

import fairsel_fast as fs
from fairsel_fast.cli import app
from fairsel_fast.data import spurious
from fairsel_fast.training import load, mend
from fairsel_fast.training.mending import correction, fitting

NAMES = {"label": "y", "group": "g", "logit": "z"}
FLAGS = "--label y --group g --logit z"


def people(size=4000, shift=1.5, seed=0):
    """`job` mostly tells the group, as `note` does in words."""
    random = np.random.default_rng(seed)
    south, honest = random.random(size) < 0.5, 2 * random.standard_normal(size)
    seems_south = south ^ (random.random(size) < 0.08)
    return pd.DataFrame(
        {
            "y": (random.random(size) < expit(honest)).astype(int),
            "g": np.where(south, "south", "north"),
            "z": honest + shift * south,
            "job": 10 * random.integers(5, size=size) + seems_south,
            "colour": random.choice(["red", "Blue", None], size),
            "hours": np.where(random.random(size) < 0.1, np.nan, random.standard_normal(size)),
        }
    )


def gap(rows, logits):
    return fs.coverage_areas(rows["y"], rows["g"], logits=logits, min_count=100).precision_gap_area


@pytest.fixture(scope="module", autouse=True)
def one_correction():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "CORRECTIONS", {"shift": (1.0, 2.0, 1)})
        yield


@pytest.fixture
def hastily(monkeypatch):
    monkeypatch.setattr(correction, "LEAST_STEPS", 50)


@pytest.fixture
def barely(monkeypatch):
    """For checks that hold whatever a correction has learned."""
    monkeypatch.setattr(correction, "LEAST_STEPS", 10)


@pytest.fixture(scope="module")
def mending(one_correction):
    return mend(people(), **NAMES, use_group=True)


@pytest.fixture(scope="module")
def folder(one_correction, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mend")
    people().to_csv(folder / "rows.csv", index=False)
    result = fairsel(f"mend {folder}/rows.csv {FLAGS} --out {folder}/out")
    assert result.exit_code == 0, result.output
    (folder / "stdout").write_text(result.stdout)
    return folder


def test_the_command_answers_first_and_its_folder_mends_new_rows_without_the_group(folder):
    text = " ".join((folder / "stdout").read_text().split())
    assert text.startswith("Use shift λ=") and "the fnr of group south from" in text
    assert "NEW_ROWS needs the columns 'z', 'hours', 'job', 'colour'." in text
    assert "platt" not in text and (folder / "out/frontier.png").stat().st_size
    fresh = people(8000, seed=1)
    fresh.drop(columns=["y", "g"]).to_csv(folder / "new.csv", index=False)
    parsed(f"predict {folder}/out {folder}/new.csv --out {folder}/scored.csv")
    scored = pd.read_csv(folder / "scored.csv")
    assert gap(fresh, scored["logit"]) < gap(fresh, fresh["z"]) / 2
    assert (scored["prediction"] == (scored["logit"] > 0)).all()


def test_a_frame_gives_what_its_file_does(folder, mending):
    saved, fresh = load(folder / "out"), people(50, seed=1).set_axis(range(100, 150))
    found = saved.predict(fresh, threshold=0.5)
    assert found.index.equals(fresh.index) and found["prediction"].dtype.kind == "i"
    assert found["accepted"].equals(found["logit"].abs() >= 1)
    for logits in (
        mending.remedies[saved.name].predict(fresh)["logit"],
        saved.predict(
            pl.DataFrame(fresh.astype(object).where(fresh.notna(), None).to_dict("list"))
        )["logit"],
        saved.predict(fresh.to_dict("list"))["logit"],
    ):
        np.testing.assert_allclose(logits, found["logit"], atol=1e-5)


def test_the_report_is_of_the_saved_remedies_on_rows_that_they_never_saw(mending, tmp_path):
    tested = people().iloc[mending.test_rows.numpy()]
    for name in ("own model", "shift λ=2", "platt by group"):
        mending.save(tmp_path / name, name)
        logits = load(tmp_path / name).predict(tested)["logit"]
        assert gap(tested, logits) == pytest.approx(mending.test[name].precision_gap_area, abs=1e-6)


def test_the_test_rows_have_no_say(barely):
    rows = people(1500)
    first = mend(rows, **NAMES)
    rows.loc[first.test_rows.numpy(), ["z", "job", "hours"]] = 0  # Labels and groups split them.
    assert mend(rows, **NAMES).validation.to_dict() == first.validation.to_dict()


def test_only_calibration_reads_the_group(mending):
    reads = {name: "g" in remedy.columns for name, remedy in mending.remedies.items()}
    assert [name for name in reads if reads[name]] == ["platt by group"]
    assert mending.test["platt by group"].needs_group
    with pytest.raises(ValueError, match="the data frame has no column 'g'"):
        mending.remedies["platt by group"].predict(people(5).drop(columns="g"))


def test_a_fair_model_is_left_alone(hastily, tmp_path):
    people(shift=0).to_csv(tmp_path / "fair.csv", index=False)
    found = parsed(f"mend {tmp_path}/fair.csv {FLAGS} --use-group --out {tmp_path}/out")
    assert (found["chosen"], found["columns"]) == ("own model", ["z"])
    assert load(tmp_path / "out").predict({"z": [-2.5, 0.1]})["logit"].tolist() == [-2.5, 0.1]


def test_any_kind_of_score_is_mended_alike_about_its_own_cut(hastily):
    rows, gaps = people(1500), []
    for kind, cut, score in [
        ("logit", None, 8 * rows["z"]),
        ("prob", 0.1, expit(rows["z"] - np.log(9))),
        ("score", 600, 600 + 40 * rows["z"]),
    ]:
        table = rows.assign(z=score)
        found = mend(table, label="y", group="g", features="job", cut=cut, **{kind: "z"})
        own = found.remedies["own model"].predict(table)
        assert (own["prediction"] == (rows["z"] > 0)).all()
        assert ("probability" in own) == (cut is None)
        gaps.append([point.precision_gap_area for point in found.validation.points])
    np.testing.assert_allclose(gaps[1:], [gaps[0]] * 2, atol=0.002)
    assert abs(gaps[0][0] - gaps[0][1]) > 0.01


def test_probabilities_of_0_and_1_stay_sure(barely):
    rows = people(600)
    rows["z"] = expit(rows["z"]).round(1)
    found = mend(rows, label="y", group="g", prob="z").remedies["shift λ=2"].predict(rows)
    assert np.isfinite(found["logit"]).all() and (found["prediction"][rows["z"] == 1] == 1).all()


def test_words_identities_weights_and_clusters(hastily):
    rows = people()
    rows["note"] = [f"row {i} is from {'up' if job % 2 else 'down'}" for i, job in rows.job.items()]
    rows = rows.assign(a=rows.g == "south", b=rows.g == "north", c=rows.index % 3 == 0)
    rows = rows.assign(w=1 + rows.index % 4, home=rows.index // 2)
    reading = {"identities": "a,b,c", "weight": "w", "cluster": "home"}
    found = mend(rows, label="y", logit="z", features="note", **reading)
    assert found.validation["shift λ=2"].gain > 0.02 and found.test.groups == ["a", "b", "c"]
    assert ((found.test_rows // 2).bincount() != 1).all()


def test_a_rerank_mends_a_misleading_feature_and_is_scaled_to_the_cost(hastily, monkeypatch):
    monkeypatch.setattr(fitting, "CORRECTIONS", {"rerank": (0.0, 2.0, 1)})
    rows = spurious.load().validation
    x0, x1 = rows.inputs[:, :2].T.numpy()
    table = {"y": rows.labels, "g": rows.groups, "z": 1.6 * x0 + 1.3 * x1, "x0": x0, "x1": x1}
    found = mend(table, **NAMES, max_cost=0.015)
    own, scaled, whole = found.validation.points
    assert found.test.chosen == scaled.name and scaled.name.startswith("rerank λ=2 ×0.")
    assert 0.01 < scaled.cost <= 0.015 < whole.cost
    assert whole.precision_gap_area < scaled.precision_gap_area < 0.7 * own.precision_gap_area


def test_a_family_is_listed_by_lam_though_its_costs_are_noisy(barely, monkeypatch):
    monkeypatch.setattr(fitting, "CORRECTIONS", {"shift": (1.0, 1.0, 3)})
    walk = fitting.walk

    def dearest_first(*arguments, **options):
        return [replace(point, cost=-point.lam) for point in walk(*arguments, **options)]

    monkeypatch.setattr(fitting, "walk", dearest_first)
    found = mend(people(400), **NAMES, max_cost=1)
    assert [point.lam for point in found.test.points] == [None, 1, 2, 4]


def test_a_group_that_is_hardly_flagged_is_named_and_a_remedy_can_be_kept(barely, tmp_path):
    people(1500, shift=-8).to_csv(tmp_path / "rows.csv", index=False)
    command = f"mend {tmp_path}/rows.csv {FLAGS} --use-group --out {tmp_path}/out"
    result = CliRunner().invoke(app, [*command.split(), "--keep", "Platt by group"])
    text = " ".join(result.stdout.split())
    assert text.startswith("No remedy can be chosen") and "south (" in text
    assert "Saved platt by group" in text and load(tmp_path / "out").name == "platt by group"


def test_a_folder_of_the_first_version_predicts_as_it_did():
    folder = Path(__file__).with_name("remedy_v1")
    rows = pd.read_csv(folder / "predicted.csv")
    np.testing.assert_allclose(load(folder).predict(rows)["logit"], rows["logit"], atol=1e-5)


def test_a_copy_of_the_group_is_left_out_and_the_callers_generator_left_alone(barely):
    rows, state = people(400), torch.get_rng_state()
    found = mend(rows.assign(code=rows["job"] % 7 + 100 * (rows["g"] == "south")), **NAMES)
    assert "gives the group away: 'code'" in found.notes[0]
    assert "code" not in found.remedies["shift λ=2"].columns
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (None, "--feature g", "'g' is the group"),
        (None, "--feature Y", "'y' is the label"),
        (lambda x: x.assign(copy=1 - x.y), "--feature copy", "gives the label away"),
        (lambda x: x.assign(c=x.y.mask(x.index % 9 == 0)), "--feature c", "gives the label away"),
        (lambda x: x.assign(c=x.g.mask(x.index % 9 == 0)), "--feature c", "gives the group away"),
        (lambda x: x.assign(c=x.g + " side"), "--text c", "gives the group away"),
        (lambda x: x.assign(c=x.g, h=x.index % 2), "--group h --feature c", "the group's 'g' away"),
        (lambda x: x.assign(g=x.index, c=-x.index), "--bins g=200 --feature c", "the group away"),
        (None, "--feature wage", "no column 'wage'"),
        (lambda x: x.assign(g=["east"] * 3 + [*x.g[3:]]), "", "group 'east' has 3 rows"),
        (lambda x: x[:120], "", "two groups of 100 rows"),
        (lambda x: x.assign(y=1), "", "every row has the label 1"),
        (lambda x: x.assign(y=x.index % 3), "", "line 4): column 'y' holds '2'"),
        (lambda x: x.assign(z=-x.z), "", "is it reversed?"),
        (lambda x: x.assign(z=x.z.mask(x.index == 7)), "", "line 9): column 'z' is empty"),
        (None, "--by-label", "no --by-label"),
        (None, "--weight job --use-group", "takes no weights"),
        (None, "--max-cost 2", "--max-cost must be"),
        (None, "--keep best", "no remedy 'best'"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(barely, tmp_path, change, flags, message):
    (change or pd.DataFrame.copy)(people(400)).to_csv(tmp_path / "rows.csv", index=False)
    result = fairsel(f"mend {tmp_path}/rows.csv {FLAGS} {flags} --out {tmp_path}/out")
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert not (tmp_path / "out").exists()


def test_a_folder_is_never_overwritten_and_new_rows_need_every_column(folder):
    result = fairsel(f"mend {folder}/rows.csv {FLAGS} --out {folder}/out")
    assert (result.exit_code, "is not empty" in result.stderr) == (2, True)
    people(5).drop(columns="job").to_csv(folder / "lacking.csv")
    result = fairsel(f"predict {folder}/out {folder}/lacking.csv --out {folder}/never.csv")
    assert (result.exit_code, "no column 'job'" in result.stderr) == (2, True)


def test_a_new_row_with_no_score_is_named():
    folder = Path(__file__).with_name("remedy_v1")
    rows = pd.read_csv(folder / "predicted.csv").assign(z=[1.0, None] * 4)
    with pytest.raises(ValueError, match=r"^the data frame, row 2: .*expected a number$"):
        load(folder).predict(rows)


def test_a_damaged_folder_is_refused(folder, tmp_path):
    copy = Path(shutil.copytree(folder / "out", tmp_path / "copy"))
    weights = copy / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
    with pytest.raises(ValueError, match=r"weights\.safetensors is damaged"):
        load(copy)
    description = json.loads((copy / "remedy.json").read_text())
    del description["score"]["slope"]
    (copy / "remedy.json").write_text(json.dumps(description))
    with pytest.raises(ValueError, match="is damaged: it has no 'slope'"):
        load(copy)
