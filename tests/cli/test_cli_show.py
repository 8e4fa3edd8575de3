"""`fairsel audit --show`, and the same rows in Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fairsel
from scipy.special import expit

import fairsel_fast as fs

RNG = np.random.default_rng(0)
Z, G = RNG.normal(0, 2, 3000), np.array(["a", "b"] * 1500)
ROWS = pd.DataFrame({"y": (RNG.random(3000) < expit(Z)) * 1, "g": G, "is_a": (G == "a") * 1})
ROWS = ROWS.assign(z=np.where(G == "a", Z / 2 + 1, Z), w=RNG.integers(0, 2, 3000) * 1.5)
ROWS = ROWS.assign(text=[f"<b>[red]secret{row}\x1b[2J" for row in range(3000)], half=ROWS.index % 3)
AUDIT = "audit rows.csv --label y --logit z --resamples 0 --permutations 0"


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    ROWS.to_csv("rows.csv", index=False)
    fs.ThresholdRule("logits", clear=-2.0, flag=-0.5).save("rule.json")


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--group g", "y >= 0"),
        ("--identity is_a", "y >= 0"),
        ("--group g --weight w", "w > 0"),
        ("--group g --where half=1", "half == 1"),
        ("--group g --rule rule.json", "y >= 0"),
    ],
)
def test_the_rows_are_the_groups_highest_scoring_negatives(flags, kept):
    result = fairsel(f"{AUDIT} {flags} --rate fpr --show text --json")
    [found] = json.loads(result.stdout)["mistakes"]
    expected = ROWS.query(f"g == 'a' and y == 0 and {kept}").nlargest(3, "z")
    assert [row["text"] for row in found["rows"]] == expected.text.tolist()
    assert str(expected.index[0] + 2) in found["rows"][0]["place"].replace(",", "")


@pytest.mark.parametrize("classes", [2, 3])
def test_the_rows_are_those_that_each_harm_counts(classes):
    logits = np.stack([0 * Z, ROWS.z, np.roll(Z, 1) - 1][:classes], 1)
    rates = ["error", "fdr", "fpr", "fnr", "deferral", "for", "fpr_all", "selection"]
    audit = fs.Audit(ROWS.y, G, logits=logits, weights=ROWS.w + ROWS.half / 7)
    summary = audit.summary(rates=rates, resamples=0, permutations=0)
    found = summary.with_mistakes(G, most=3000).mistakes
    assert len(found) > 5 and summary.mistakes is None
    for each in found:
        harm = each.harm
        count = harm.count if harm.difference > 0 else harm.rows - harm.count
        assert each.texts == [harm.group] * count


def test_a_loss_shows_its_largest_values():
    loss = abs(Z) + (G == "a")
    summary = fs.Audit(None, G, uncertainty=ROWS.half, loss=loss).summary(at_coverage=1)
    [found] = summary.with_mistakes(ROWS.text).mistakes
    assert found.rows == np.argsort(-loss * (G == "a"))[:3].tolist()


def test_content_appears_only_if_asked_for_and_stays_text():
    for flags in "--tables --report p.html", "--json":
        assert "secret" not in fairsel(f"{AUDIT} --group g {flags}").output
    assert "secret" not in Path("p.html").read_text()
    screen = fairsel(f"{AUDIT} --group g --show text --report p.html").stdout
    page = Path("p.html").read_text()
    assert "<b>[red]secret" in screen and "&lt;b&gt;[red]secret" in page
    assert "\x1b" not in screen + page and "<b>[red]" not in page


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{AUDIT} --each g,half --show text", "--show is for one audit"),
        ("audit rows.csv --logit z --group g --show text", "--show needs the true classes"),
        ("audit t.parquet --show text", "--show needs rows"),
        (f"{AUDIT} --group g --show absent", "absent"),
    ],
)
def test_it_is_refused_where_it_cannot_be_honoured(command, message):
    fairsel("tally rows.csv --label y --logit z --group g --out t.parquet")
    result = fairsel(command)
    assert result.exit_code == 2 and message in result.stderr
