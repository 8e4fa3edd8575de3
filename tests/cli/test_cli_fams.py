"""FAMS and its baselines on the user's own table."""

from pathlib import Path

import downloads
import pytest
from commands import fairsel, parsed

from fairsel_fast.training import make_settings, read_run

TABLE = "train people.csv --label outcome --group region --split part --out run"


@pytest.mark.parametrize("classes", [("no", "yes"), ("low", "middle", "top")], ids=len)
@pytest.mark.parametrize(
    "method",
    [
        "fams --hidden 16 --epochs 2 --lr 0.05",
        "snn --hidden 16,8 --lr 0.03 --epochs 8",
        "eiil --epochs 2",
    ],
)
def test_a_saved_run_predicts_any_rows_of_any_group_as_it_did(method, classes):
    rows = [row | {"part": "train"} for row in downloads.people(classes=classes)]
    rows[200:] = [row | {"part": "test"} for row in rows[200:]]
    rows[280:] = [row | {"region": "west"} for row in rows[280:]]
    downloads.write_csv(Path("people.csv"), rows)
    result = parsed(f"{TABLE} --method {method}")
    assert result["groups"] == ["north", "south", "west"]
    assert "eiil" in method or result["accuracy"] > 0.7

    inputs = [{name: row[name] for name in ("income", "age", "job")} for row in rows[:-8:-1]]
    downloads.write_csv(Path("new.csv"), inputs)
    parsed("predict run new.csv --out predicted.csv")
    predicted = downloads.read_csv("predicted.csv")
    logits = [float(x) for row in predicted for name, x in row.items() if name.startswith("logit")]
    expected = read_run("run").predictions()[2].flip(0)[:7]
    assert logits == pytest.approx(expected.flatten().tolist(), abs=1e-5)


def test_many_groups_with_no_test_rows_share_one_warning():
    rows = downloads.people()
    rows[:50] = [row | {"region": f"isle {n}"} for n, row in enumerate(rows[:50])]
    downloads.write_csv(Path("people.csv"), rows)
    result = parsed("train people.csv --label outcome --group region --method erm --epochs 1")
    (warning,) = result["warnings"]
    assert warning.startswith("groups with no test rows") and warning.endswith("and 30 more")


def test_each_divergence_brings_its_own_lam():
    def lam(**changes):
        return make_settings("adult", "fams", **changes).method_options["lam"]

    assert (lam(), lam(divergence="kl"), lam(divergence="kl", lam=0.1)) == (0.4, 0.005, 0.1)
    assert make_settings("amazon", "fams", hidden=[9, 8]) == make_settings(
        "amazon", "fams", hidden="9, 8"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("fams --divergence js", "wasserstein or kl"),
        ("fams --lam -1", "lam must be"),
        ("fams --group-lr nan", "group_lr must be"),
        ("fams --sampled-groups 0", "sampled_groups must be"),
        ("fams --rounds 0", "rounds must be"),
        ("fams --group-lr 1e30", "diverged"),
        ("snn --hidden 100x50", "such as 100,50"),
        ("snn --hidden 999999", "widths of 1 to 4096"),
        ("snn --hidden 4096,4096,4096", "the limit is 33,554,432"),
        ("fams --batch-size 1000000", "at most 71,108"),
        ("eiil --irm-weight inf", "irm_weight must be"),
    ],
)
def test_a_bad_option_is_named(flags, message):
    result = fairsel(f"train spurious --limit 100 --epochs 1 --out run --method {flags}")
    assert (result.exit_code, message in result.stderr, Path("run").exists()) == (2, True, False)
