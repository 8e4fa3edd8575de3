import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import fairsel, overriding, parsed
from scipy.special import expit

import fairsel_fast as fs

FIT = "calibrate fit.csv --label y --group g"


def generated(seed, rows=400):
    """Group b's logits are too low by 2."""
    draw = np.random.default_rng(seed)
    groups, truth = np.array(["a", "b"] * (rows // 2)), draw.normal(0, 2, rows)
    logits = truth - 2 * (groups == "b")
    labels = (draw.logistic(size=rows) < truth).astype(int)
    columns = {"z": logits, "p": expit(logits), "decile": np.ceil(10 * expit(logits))}
    return pd.DataFrame({"y": labels, "g": groups, **columns})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generated(0).to_csv("fit.csv", index=False)
    generated(1).to_csv("new.csv", index=False)


def read(name):
    """Older releases of pandas misread a float's last digit."""
    return pd.DataFrame(pl.read_csv(name).to_dict(as_series=False))


def confusion(labels, predicted):
    return {
        f"{'true' if label == guess else 'false'}_{'positives' if guess else 'negatives'}": int(
            ((labels == label) & (predicted == guess)).sum()
        )
        for label in (0, 1)
        for guess in (0, 1)
    }


@pytest.mark.parametrize(
    ("flags", "kind", "old_cut", "new_cut"),
    [
        ("--logit z", "logits", 0, 0.5),
        ("--prob p --cut 0.3", "probs", 0.3, 0.3),
        ("--score decile --cut 4 --method isotonic", "scores", 4, 0.5),
    ],
)
def test_the_file_and_the_counts_are_those_of_the_library(flags, kind, old_cut, new_cut):
    result = parsed(f"{FIT} {flags} --apply new.csv --out out.csv")
    column, fit, new, out = flags.split()[1], generated(0), generated(1), read("out.csv")
    maps = fs.GroupCalibrator(result["calibrator"]["method"])
    maps.fit(fit.y, fit.g, **{kind: fit[column]})
    logits = maps.transform(new.g, **{kind: new[column]}, as_logits=True).numpy()
    assert out[new.columns].equals(new)
    assert out.calibrated_logit.tolist() == logits.tolist()
    np.testing.assert_allclose(out.calibrated_probability, expit(logits), rtol=1e-14)
    assert out.calibrated_prediction.tolist() == (expit(logits) > new_cut).tolist()

    applied = result["applied"]
    for counts, rows in ((applied, out), (applied["groups"][1], out[out.g == "b"])):
        before, after = rows[column] > old_cut, rows.calibrated_prediction == 1
        assert counts["before"] == confusion(rows.y, before)
        assert counts["after"] == confusion(rows.y, after)
        assert counts["now_positive"] == (after & ~before).sum() > 0
        assert counts["now_negative"] == (before & ~after).sum()
    assert applied["accuracy"]["after"] == (out.y == out.calibrated_prediction).mean()


def test_it_prints_the_counts_and_its_conditions():
    counts = parsed(f"{FIT} --logit z")["fitted"]["groups"][1]
    text = " ".join(fairsel(f"{FIT} --logit z").stdout.split())
    line = "{true_positives} {false_positives} {false_negatives} {true_negatives}"
    assert (
        f"b before {line.format(**counts['before'])} after {line.format(**counts['after'])}" in text
    )
    for part in ("group at prediction time", "rows like", "optimistic", "Nothing was written"):
        assert part in text


def test_saved_maps_give_unlabelled_rows_the_same_scores():
    generated(1).drop(columns="y").to_csv("bare.csv", index=False)
    assert parsed(f"{FIT} --logit z --apply new.csv --out one.csv --save maps.json")["applied"]
    result = fairsel("calibrate bare.csv --group g --logit z --load maps.json --out two.csv")
    assert "Now positive" in result.stdout, result.output
    assert read("two.csv").equals(read("one.csv").drop(columns="y"))


def test_rows_labelled_in_part_still_get_their_scores():
    generated(1).assign(y=[1, None] * 200).to_csv("new.csv", index=False)
    result = fairsel(f"{FIT} --logit z --apply new.csv --out out.csv")
    assert (result.exit_code, "no confusion counts" in result.stderr) == (0, True)
    assert read("out.csv").calibrated_logit.notna().sum() == 400


@pytest.mark.parametrize(
    ("fitted", "written"),
    [
        (["1", "x"], [1, 1]),
        ([1, 2], ["1", "x"]),
        ([True, False], ["TRUE"] * 2),
        (["@a", "b"], ["@a"] * 2),
    ],
)
def test_a_group_keeps_its_map_whatever_type_its_file_gives_it(fitted, written):
    fit = generated(0)
    maps = fs.GroupCalibrator().fit(fit.y, fitted * 200, logits=fit.z)
    maps.save("maps.json")
    pd.DataFrame({"g": written, "z": 0.5}).to_csv("few.csv", index=False)
    result = parsed("calibrate few.csv --group g --logit z --load maps.json --out out.csv")
    assert result["applied"]["groups"][0]["map"] == "own"
    assert read("out.csv").calibrated_logit[0] == maps.transform(fitted[:1], logits=[0.5]).item()


def test_every_group_without_a_map_of_its_own_is_named():
    fit = generated(0)
    fit.loc[:9, "g"], fit.loc[10:19, "g"] = "[b]\x1b", "?"
    fit.loc[fit.index[fit.y == 1][-60:], "g"] = "sure"
    fit.loc[fit.g == "b", "z"] *= -1
    fit.to_csv("fit.csv", index=False)
    Path("new.csv").write_text("g,z\nc,1\n?,1\nsure,1\n")
    result = fairsel(f"{FIT} --logit z --unknown-group ? --apply new.csv --out out.csv")
    for part in ("50 rows: '[b]\\x1b'.", "one label: sure.", "did not see: c.", "the label: b."):
        assert part in result.stderr, result.output
    assert "\x1b" not in result.output
    assert read("out.csv").calibrated_logit.nunique() == 1


def test_of_many_groups_the_most_changed_are_shown():
    generated(0).assign(g=np.arange(400) % 40).to_csv("fit.csv", index=False)
    text = fairsel(f"{FIT} --logit z").stdout
    assert (text.count(" before "), "20 of 40 groups" in text) == (21, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--logit z --out out.csv", "--out needs --apply"),
        ("--logit z --apply new.csv --out fit.csv", "never overwritten"),
        ("--logit z --save new.csv", "never overwritten"),
        ("--logit z --apply new.csv --out x --save x", "never overwritten"),
        ("--logit z --apply bad.csv --out out.csv --save maps.json", "bad.csv"),
        ("--logit z --load maps.json --method platt", "--load takes no"),
        ("--logit z --load fit.csv", "not a fairsel calibrator"),
        ("--logit z --load newer.json", "version 9"),
        ("--logit z --method beta", "'platt' or 'isotonic'"),
        ("--logit z --logit p --logit decile", "for two classes"),
        ("--prob z", "expected a probability"),
        ("--prob p --cut 1", "between 0 and 1"),
        ("--logit z --weight p", "no --weight"),
        ("--logit z --by-label", "no --by-label"),
        ("--confidence p --prediction y", "no --confidence"),
        ("--logit z --label decile", "expected 0 or 1"),
    ],
)
def test_bad_input_exits_and_writes_nothing(flags, message):
    Path("bad.csv").write_text("g,z\na,1\nb,high\n")
    Path("newer.json").write_text(json.dumps({"format": "fairsel calibrator", "version": 9}))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = fairsel(overriding(FIT, flags))
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_new_rows_keep_their_own_labels_and_groups_beside_a_join():
    fit, new = (generated(seed).assign(id=range(400)) for seed in (0, 1))
    fit[["id", "z"]].to_csv("scores.csv", index=False)
    fit[["id", "y", "g"]].to_csv("truth.csv", index=False)
    new.assign(g="c").to_csv("both.csv", index=False)
    flags = "--label y --group g --logit z --join truth.csv --id id --apply both.csv --out out.csv"
    applied = parsed(f"calibrate scores.csv {flags}")["applied"]
    assert [(group["name"], group["map"]) for group in applied["groups"]] == [("c", "unseen")]
    assert applied["after"] == confusion(new.y, read("out.csv").calibrated_prediction)


@pytest.mark.parametrize("values", [["1", "2", "3+"], ["yes", "no", "declined"]])
def test_an_intersection_keeps_its_map_whatever_else_the_new_rows_hold(values):
    rows = generated(0, 600).assign(k=values * 200)
    rows.to_csv("fit.csv", index=False)
    rows[rows.k != values[-1]].to_csv("new.csv", index=False)
    applied = parsed(f"{FIT} --group k --logit z --apply new.csv")["applied"]
    assert [group["map"] for group in applied["groups"]] == ["own"] * 4


@pytest.mark.parametrize("flags", ["--prob p --cut 0.2", "--score decile --cut 3", "--logit z"])
def test_saved_maps_remember_their_columns_and_their_cut(flags):
    parsed(f"{FIT} {flags} --save maps.json --apply new.csv --out now.csv")
    later = parsed("calibrate new.csv --load maps.json --out later.csv")
    assert Path("later.csv").read_bytes() == Path("now.csv").read_bytes()
    assert (
        later["applied"]
        == parsed(f"calibrate new.csv --load maps.json --group g {flags}")["applied"]
    )
    assert json.loads(Path("maps.json").read_text())["version"] == 2


def test_a_cut_on_probabilities_holds_for_logits_and_in_python():
    parsed(f"{FIT} --prob p --cut 0.2 --save maps.json --apply new.csv --out now.csv")
    by_logit = parsed("calibrate new.csv --load maps.json --logit z --out later.csv")["applied"]
    by_prob, new = parsed("calibrate new.csv --load maps.json")["applied"], read("new.csv")
    predicted = fs.GroupCalibrator.load("maps.json").predict(new.g, probs=new.p)
    assert by_logit == by_prob
    assert predicted.tolist() == (read("now.csv").calibrated_probability > 0.2).tolist()
    assert predicted.tolist() == read("later.csv").calibrated_prediction.tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cut 0.5", "the calibrator's cut is 0.2, not 0.5"),
        ("--logit z --cut 0.2", "--cut must be the calibrator's own"),
        ("--logit p", "in units of probs"),
        ("--score decile --cut 5", "in units of probs"),
        ("--group decile", "made for the groups in 'g', not for 'decile'"),
        ("--label y --positive 0", "with '0' as class 0, not class 1"),
    ],
)
def test_what_contradicts_saved_maps_is_refused(flags, message):
    parsed(f"{FIT} --prob p --cut 0.2 --save maps.json")
    result = fairsel(f"calibrate new.csv --load maps.json {flags} --out out.csv")
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert not Path("out.csv").exists()


def test_maps_that_were_fitted_with_no_cut_take_any():
    expected = parsed(f"{FIT} --prob p --cut 0.2 --apply new.csv")["applied"]
    parsed(f"{FIT} --prob p --save maps.json")
    assert parsed("calibrate new.csv --label y --load maps.json --cut 0.2")["applied"] == expected


def test_group_columns_may_be_reordered_or_renamed_but_not_left_out():
    for name in ("fit.csv", "new.csv"):
        read(name).assign(h=np.arange(400) // 200).to_csv(name, index=False)
    usual = parsed(f"{FIT} --group h --logit z --save maps.json --apply new.csv")["applied"]
    swapped = parsed("calibrate new.csv --load maps.json --label y --group h --group g")
    assert swapped["applied"] == usual
    read("new.csv").rename(columns={"g": "sex"}).to_csv("renamed.csv", index=False)
    renamed = parsed("calibrate renamed.csv --load maps.json --label y --group sex --group h")
    assert renamed["applied"] == usual
    assert "which renamed.csv lacks" in fairsel("calibrate renamed.csv --load maps.json").stderr


def test_no_groups_and_two_columns_give_the_one_map_of_one_column():
    rows = read("fit.csv")
    rows.assign(q=1 - rows.p).to_csv("two.csv", index=False)
    parsed("calibrate two.csv --label y --prob q --prob p --save maps.json")
    parsed("calibrate two.csv --load maps.json --out out.csv")
    expected = fs.GroupCalibrator().fit(rows.y, probs=rows.p).transform(probs=rows.p)
    assert read("out.csv").calibrated_probability.tolist() == pytest.approx(expected.tolist())
    swapped = fairsel("calibrate two.csv --load maps.json --prob p --prob q")
    assert swapped.exit_code == 2 and "in the order 'q', 'p'" in swapped.stderr
