"""Mending with the shipped defaults, on generated rows whose score runs high for one group."""

import json
import re
import shutil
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
from fairsel_fast.training import load, mend

NAMES = {"label": "y", "group": "g", "logit": "z"}
FLAGS = "--label y --group g --logit z"


def people(size=4000, shift=1.5, seed=0, richer=0.0):
    """`job` mostly tells the group. `richer` makes more of the south's rows positive."""
    random = np.random.default_rng(seed)
    south, honest = random.random(size) < 0.5, 2 * random.standard_normal(size)
    honest += richer * south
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


def rates(rows, logits, coverage=1.0):
    """By group, counted with pandas alone."""
    logits = np.asarray(logits)
    positive, flagged = rows["y"].to_numpy() == 1, logits > 0
    accepted = abs(logits) >= np.quantile(abs(logits), 1 - coverage, method="higher")
    shares = {
        "error": np.where(accepted, flagged != positive, np.nan),
        "fdr": np.where(accepted & flagged, ~positive, np.nan),
        "fpr": np.where(accepted & ~positive, flagged, np.nan),
        "fnr": np.where(accepted & positive, ~flagged, np.nan),
        "deferral": ~accepted,
        "for": np.where(accepted & ~flagged, positive, np.nan),
        "fnr_all": np.where(positive, accepted & ~flagged, np.nan),
        "selection": accepted & flagged,
    }
    return pd.DataFrame(shares).groupby(rows["g"].to_numpy()).mean()


def gaps(rows, logits):
    tables = [rates(rows, logits, coverage) for coverage in (1.0, 0.8)]
    return pd.DataFrame(table.max() - table.min() for table in tables).max()


def said(result):
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


@pytest.fixture(scope="module")
def mending():
    return mend(people(), **NAMES, use_group=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mend")
    people().to_csv(folder / "rows.csv", index=False)
    text = said(fairsel(f"mend {folder}/rows.csv {FLAGS} --out {folder}/out"))
    (folder / "stdout").write_text(text)
    return folder


def test_the_command_mends_the_first_harm_of_the_audit_without_the_group(folder):
    text, rows = (folder / "stdout").read_text(), people()
    first = fs.Audit(rows["y"], rows["g"], logits=rows["z"]).disparities().distinct_harms()[0]
    assert f'It mends the {first.figure} of "{first.group}", the audit\'s first harm.' in text
    assert "NEW_ROWS needs the columns 'z', 'hours', 'job', 'colour'." in text
    assert "acts through the group's proxies, and leans most on 'job'" in text
    assert "the law restricts both kinds" in text and "by group" not in text
    assert (folder / "out/frontier.png").stat().st_size
    fresh = people(8000, seed=1)
    fresh.drop(columns=["y", "g"]).to_csv(folder / "new.csv", index=False)
    parsed(f"predict {folder}/out {folder}/new.csv --out {folder}/scored.csv")
    scored = pd.read_csv(folder / "scored.csv")
    assert gaps(fresh, scored["logit"])[first.figure] < gaps(fresh, fresh["z"])[first.figure] / 2
    assert (scored["prediction"] == (scored["logit"] > 0)).all()


@pytest.mark.parametrize("use_group", [False, True])
@pytest.mark.parametrize("rate", ["fpr", "fnr", "fdr", "for", "fnr_all", "selection", "deferral"])
def test_any_rate_is_narrowed_on_fresh_rows_and_the_harmed_group_gains(rate, use_group):
    richer = 2.0 if rate == "deferral" else 0.0
    rows, fresh = people(6000, seed=2, richer=richer), people(30_000, seed=3, richer=richer)
    found = mend(rows, **NAMES, rate=rate, use_group=use_group, max_cost=0.02)
    logits, harm = found.predict(fresh)["logit"], found.harm
    assert gaps(fresh, logits)[rate] < gaps(fresh, fresh["z"])[rate] / 2
    before, after = (rates(fresh, x, 0.8).loc[harm.group, rate] for x in (fresh["z"], logits))
    assert after > before if rate == "selection" else after < before
    assert (logits > 0).mean() == pytest.approx((fresh["z"] > 0).mean(), abs=0.05)
    areas = [fs.coverage_areas(fresh["y"], logits=x).accuracy_area for x in (fresh["z"], logits)]
    assert areas[0] - areas[1] < 0.025


@pytest.mark.parametrize("seed", range(3))
def test_by_default_no_gap_passes_the_largest_before_and_the_price_of_more_is_shown(seed, tmp_path):
    """A calibrated model with unequal base rates cannot close one gap without opening another."""
    rows, fresh = (people(x, 0, seed + x, richer=1.0) for x in (20_000, 60_000))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    text = said(fairsel(f"mend {tmp_path}/rows.csv {FLAGS} --use-group --out {tmp_path}/out"))
    rate = json.loads((tmp_path / "out/report.json").read_text())["rate"]
    audited = ["error", "fdr", "fpr", "fnr", "deferral"]
    before, after = (
        gaps(fresh, x) for x in (fresh["z"], load(tmp_path / "out").predict(fresh)["logit"])
    )
    assert after[rate] < before[rate] and after[audited].max() < before[audited].max() + 0.01
    free = mend(rows, **NAMES, use_group=True, rate=rate)
    assert gaps(fresh, free.predict(fresh)["logit"])[rate] < before[rate] / 3
    assert (f"--rate {rate} lifts that limit" in text) == (
        "Use guarded" in text and "place of" in text
    )


@pytest.mark.parametrize("gate", ["", "--fail-on fnr=0.01", "--fail-on fpr=0.01 --at-coverage 0.7"])
def test_the_command_that_an_audit_suggests_helps_the_group_that_it_names(
    gate, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    people()[["y", "g", "z"]].to_csv("rows.csv", index=False)
    result = fairsel(f"audit rows.csv {FLAGS} {gate} --resamples 0 --permutations 0")
    rate, group = re.search(r'Next, mend the (\w+) of "(\w+)"', result.stdout).groups()
    assert not gate or f'for "{group}", {rate} exceeds' in result.stderr
    said(fairsel(result.stdout.splitlines()[-1].strip().removeprefix("fairsel ")))
    fresh = people(20_000, seed=1)
    before, after = (rates(fresh, x) for x in (fresh["z"], load("mended").predict(fresh)["logit"]))
    assert after.loc[group, rate] < before.loc[group, rate] - 0.05


def test_a_harm_that_only_levelling_down_could_close_is_left():
    """The south's labels are noisy, and nothing can lower its error with nothing deferred."""
    rows = people(8000, shift=0)
    noisy = (rows["g"] == "south") & (np.random.default_rng(0).random(len(rows)) < 0.25)
    rows["y"] = rows["y"].mask(noisy, 1 - rows["y"])
    found = mend(rows, **NAMES, rate="error", use_group=True, coverage=1, max_cost=0.2)
    assert (found.harm.group, found.chosen) == ("south", "own model")


def test_the_report_is_of_the_saved_remedies_on_rows_that_they_never_saw(mending, tmp_path):
    tested = people().iloc[mending.test_rows.numpy()]
    table = mending.to_frame().set_index(["name", "coverage", "group"]).sort_index()
    for name in mending.remedies:
        mending.save(tmp_path / name, name)
        logits = load(tmp_path / name).predict(tested)["logit"]
        for coverage in 1.0, 0.8:
            counted = rates(tested, logits, coverage).drop(columns=["for", "fnr_all"])
            reported = table.loc[name, coverage][counted.columns]
            np.testing.assert_allclose(reported, counted, atol=1e-9)


def test_every_rate_that_rises_is_named_at_both_coverages(mending):
    tested = people().iloc[mending.test_rows.numpy()]
    logits, expected = mending.predict(tested)["logit"], set()
    for coverage in 1.0, 0.8:
        rise = (rates(tested, logits, coverage) - rates(tested, tested["z"], coverage)).iloc[:, :5]
        expected |= {(coverage, *place) for place, x in rise.stack().items() if x >= 0.02}
    listed = {(x["coverage"], x["group"], x["rate"]) for x in mending.to_dict()["worse"]}
    assert listed == expected and {coverage for coverage, *_ in listed} == {1.0, 0.8}


def test_the_interval_of_the_gain_is_paired_and_widens_with_clusters():
    rows = people(3000)
    copies = rows.assign(home=rows.index).loc[rows.index.repeat(4)]
    widths = []
    for table, options in (rows, {}), (copies, {"cluster": "home"}), (copies, {"ignore": "home"}):
        found = mend(table, **NAMES, rate="fpr", **options)
        by, (low, high) = found.test["full shift"].narrowed[0]
        before, after = (found.test[x].harms[0] for x in ("own model", "full shift"))
        assert low < by < high and by == pytest.approx(before.difference - after.difference)
        widths.append(high - low)
    assert widths[1] == pytest.approx(widths[0], rel=0.25) and widths[2] < 0.7 * widths[0]


def test_a_frame_gives_what_its_file_does(folder, mending):
    saved, fresh = load(folder / "out"), people(50, seed=1).set_axis(range(100, 150))
    predicted = saved.predict(fresh, threshold=0.5)
    assert predicted.index.equals(fresh.index) and predicted["prediction"].dtype.kind == "i"
    assert predicted["accepted"].equals(predicted["logit"].abs() >= 1)
    in_polars = pl.DataFrame(fresh.astype(object).where(fresh.notna(), None).to_dict("list"))
    for logits in (
        mending.remedies[saved.name].predict(fresh)["logit"],
        saved.predict(in_polars)["logit"],
        saved.predict(fresh.to_dict("list"))["logit"],
    ):
        np.testing.assert_allclose(logits, predicted["logit"], atol=1e-5)


def test_the_test_rows_have_no_say_in_a_fit():
    rows = people(3000)
    first = mend(rows, **NAMES, rate="fpr")
    rows.loc[first.test_rows.numpy(), ["z", "job", "hours"]] = 0  # Labels and groups split them.
    again = mend(rows, **NAMES, rate="fpr")
    assert again.to_dict()["validation"] == first.to_dict()["validation"]


def test_only_a_shift_by_group_reads_the_group_in_any_letter_case(mending):
    for name, remedy in mending.remedies.items():
        assert ("g" in remedy.columns) == remedy.needs_group == name.endswith("by group")
    remedy, rows = mending.remedies["full shift by group"], people(50)
    shouted = remedy.predict(rows.assign(g=rows["g"].str.upper()))
    assert shouted["logit"].equals(remedy.predict(rows)["logit"])
    with pytest.raises(ValueError, match="the data frame has no column 'g'"):
        remedy.predict(rows.drop(columns="g"))
    with pytest.raises(ValueError, match="the remedy knows only 'north', 'south'"):
        remedy.predict(rows.assign(g=rows.index % 2))


@pytest.mark.parametrize("flags", ["", "--rate FDR"])
def test_a_fair_model_is_left_alone(tmp_path, flags):
    people(shift=0).to_csv(tmp_path / "fair.csv", index=False)
    result = fairsel(f"mend {tmp_path}/fair.csv {FLAGS} {flags} --use-group --out {tmp_path}/out")
    assert said(result).startswith("Leave the model alone")
    assert load(tmp_path / "out").predict({"z": [-2.5, 0.1]})["logit"].tolist() == [-2.5, 0.1]


def test_with_no_feature_it_says_what_is_needed(tmp_path):
    people()[["y", "g", "z"]].to_csv(tmp_path / "rows.csv", index=False)
    text = said(fairsel(f"mend {tmp_path}/rows.csv {FLAGS} --out {tmp_path}/out"))
    assert text.startswith("No remedy could be tried") and "allow --use-group" in text


def test_any_kind_of_score_is_mended_alike_about_its_own_cut():
    rows, flags = people(3000), []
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
        flags.append(found.predict(table)["prediction"])
    assert max((each != flags[0]).mean() for each in flags) < 0.01
    assert (flags[0] != (rows["z"] > 0)).mean() > 0.05


def test_rounded_probabilities_are_mended_and_those_of_0_and_1_stay_sure():
    rows = people()
    rows["z"] = expit(rows["z"]).round(1)
    mended = mend(rows, label="y", group="g", prob="z", use_group=True).predict(rows)
    assert np.isfinite(mended["logit"]).all() and (mended["prediction"][rows["z"] == 1] == 1).all()
    assert (
        np.ptp(rates(rows, mended["logit"])["fpr"]) < np.ptp(rates(rows, rows.z - 0.5)["fpr"]) / 2
    )


def test_words_identities_weights_and_clusters(tmp_path):
    rows = people()
    rows["note"] = [f"row {i} is from {'up' if job % 2 else 'down'}" for i, job in rows.job.items()]
    rows = rows.assign(a=rows.g == "south", b=rows.g == "north", c=rows.index % 3 == 0)
    rows = rows.assign(w=1 + rows.index % 4, home=rows.index // 2)
    reading = {"identities": "a,b,c", "weight": "w", "cluster": "home"}
    found = mend(rows, label="y", logit="z", features="note", rate="fpr", use_group=True, **reading)
    assert ((found.test_rows // 2).bincount() != 1).all()
    for name, columns in ("full shift", ["note"]), ("full shift by group", ["a", "b", "c"]):
        found.save(tmp_path / name, name)
        remedy = load(tmp_path / name)
        assert remedy.columns == ["z", *columns]
        assert gaps(rows, remedy.predict(rows)["logit"]).fpr < gaps(rows, rows["z"]).fpr / 2


def test_tiny_groups_stop_nothing_and_another_remedy_can_be_kept(tmp_path):
    rows = people()
    rows.assign(g=["east"] * 3 + ["west", *rows.g[4:]]).to_csv(tmp_path / "rows.csv", index=False)
    found = parsed(f"mend {tmp_path}/rows.csv {FLAGS} --out {tmp_path}/out")
    assert found["after"]["gaps"][found["rate"]] < found["before"]["gaps"][found["rate"]] / 2
    command = ["mend", f"{tmp_path}/rows.csv", *FLAGS.split(), "--out", f"{tmp_path}/half"]
    assert "Saved half shift" in said(CliRunner().invoke(app, [*command, "--keep", "Half shift"]))
    assert load(tmp_path / "half").name == "half shift"


def test_a_folder_of_the_first_version_predicts_as_it_did():
    folder = Path(__file__).with_name("remedy_v1")
    rows = pd.read_csv(folder / "predicted.csv")
    np.testing.assert_allclose(load(folder).predict(rows)["logit"], rows["logit"], atol=1e-5)


def test_a_copy_of_the_group_is_left_out_and_the_callers_generator_left_alone():
    rows, state = people(1500), torch.get_rng_state()
    found = mend(rows.assign(code=rows["job"] % 7 + 100 * (rows["g"] == "south")), **NAMES)
    assert "gives the group away: 'code'" in found.notes[0]
    assert "code" not in found.remedies["full shift"].columns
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
        (lambda x: x[:120], "", "two groups of 100 rows"),
        (lambda x: x.assign(y=1), "", "every row has the label 1"),
        (lambda x: x.assign(y=x.index % 3), "", "line 4): column 'y' holds '2'"),
        (lambda x: x.assign(z=-x.z), "", "is it reversed?"),
        (lambda x: x.assign(z=x.z.mask(x.index == 7)), "", "line 9): column 'z' is empty"),
        (None, "--by-label", "no --by-label"),
        (None, "--rate recall", "--rate must be one of"),
        (None, "--max-cost 2", "--max-cost must be"),
        (None, "--keep best", "no remedy 'best'"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, change, flags, message):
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


def change_description(folder, change):
    description = json.loads((folder / "remedy.json").read_text())
    change(description)
    (folder / "remedy.json").write_text(json.dumps(description))


@pytest.mark.parametrize(
    "change",
    [
        lambda saved: saved["score"].pop("slope"),
        lambda saved: saved.get("correction", saved).update(features=None),
        lambda saved: saved.get("correction", saved)["features"].update(words=None),
        lambda saved: saved.get("correction", saved)["features"].update(edges={}),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_description_is_refused(folder, tmp_path, version, change):
    source = folder / "out" if version == 2 else Path(__file__).with_name("remedy_v1")
    copy = Path(shutil.copytree(source, tmp_path / "copy"))
    change_description(copy, change)
    result = fairsel(f"predict {copy} {folder}/rows.csv --out {tmp_path}/never.csv")
    assert (result.exit_code, "is damaged" in result.stderr) == (2, True), result.output


def test_the_weights_of_another_remedy_are_refused(folder, tmp_path):
    mend(people(), **NAMES, seed=1).save(tmp_path / "other")
    shutil.copy(folder / "out/weights.safetensors", tmp_path / "other")
    with pytest.raises(ValueError, match=r"is damaged: weights\.safetensors is not the file"):
        load(tmp_path / "other")


def test_the_report_is_true_of_tied_scores_and_of_full_coverage(tmp_path):
    people().assign(z=lambda rows: rows.z.round() + 0.25).to_csv(tmp_path / "rows.csv", index=False)
    line = f"mend {tmp_path}/rows.csv {FLAGS} --use-group"
    text = said(fairsel(f"{line} --out {tmp_path}/tied"))
    assert re.search(r"from [\d.]+% at [\d.]+% coverage", text)
    changes = re.findall(r"from (\S+) points to (\S+), a (\w+) of", text)
    assert changes and all((float(x) * float(y) < 0) == (z == "swing") for x, y, z in changes)
    text = said(fairsel(f"{line} --coverage 1 --out {tmp_path}/full"))
    assert "It is with nothing deferred." in text
    with pytest.raises(ValueError, match="defers no row"):
        mend(people(), **NAMES, rate="deferral", coverage=1)


def test_a_one_hot_column_of_one_group_is_no_feature():
    rows = people(1500)
    rows.loc[::3, "g"] = "east"
    rows = rows.join(pd.get_dummies(rows.g, prefix="in", dtype=int))
    mending = mend(rows, **NAMES)
    assert sum("gives the group away" in note for note in mending.notes) == 3
    assert not any(x.startswith("in_") for x in mending.remedies["full shift"].columns)
