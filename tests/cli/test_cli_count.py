"""`--count`, on generated files."""

import numpy as np
import polars
import pytest
from commands import fairsel, parsed

FLAGS = "--label y --group g --logit z"


@pytest.fixture(autouse=True)
def lines():
    """Group b's flags are wrong more often. Every cell is a line, so only the counts say so."""
    random = np.random.default_rng(0)
    logits, groups = random.normal(0, 2, 20_000).round(1), random.choice(["a", "b"], 20_000)
    labels = random.random(20_000) < 1 / (1 + np.exp((groups == "b") - logits))
    rows = polars.DataFrame({"y": labels.astype(int), "g": groups, "z": logits})
    counted = rows.group_by(rows.columns, maintain_order=True).len("n")
    counted.write_csv("lines.csv")
    counted.select(polars.exclude("n").repeat_by("n").explode()).write_csv("rows.csv")
    return counted


@pytest.mark.parametrize(
    "command",
    [
        "audit {} --fail-on fdr=0.02 --fail-above 0.02 --resamples 50 --permutations 50",
        "audit {} --rule rule.json --resamples 0 --permutations 0",
        "threshold {} --limit fpr=0.1 --limit fnr=0.2 --by g",
        "threshold {} --review-budget 0.2",
        "threshold {} --rule rule.json",
        "threshold {} --rule rule.json --check",
    ],
)
def test_a_command_says_what_it_says_of_the_rows(command):
    parsed(f"threshold lines.csv {FLAGS} --count n --max-risk 0.15 --save rule.json")
    ours = fairsel(command.format(f"lines.csv {FLAGS} --count n"))
    theirs = fairsel(command.format(f"rows.csv {FLAGS}"))
    assert ours.exit_code == theirs.exit_code == ("--fail" in command)
    said = ours.stdout.replace("lines.csv", "rows.csv").split("Next, ")[0]
    assert said.split() == theirs.stdout.split("Next, ")[0].split()
    assert ours.stderr == theirs.stderr


def test_the_suggested_command_takes_counts():
    suggested = fairsel(f"audit lines.csv {FLAGS} --count n").stdout.split("  fairsel ")[-1]
    assert "--count n" in suggested
    assert fairsel(suggested).exit_code == 0


def test_a_reversed_score_shows_in_the_counts(lines):
    lines.with_columns(-polars.col("z")).write_csv("reversed.csv")
    result = fairsel(f"threshold reversed.csv {FLAGS} --count n --review-budget 0.1")
    assert "The score seems reversed" in result.stderr


@pytest.mark.parametrize("bad", ["-1", "2.5", "", "many", "1e16"])
def test_a_bad_count_is_pointed_at(lines, bad):
    counts = lines["n"].cast(str).scatter(2, bad)
    lines.with_columns(counts).write_csv("bad.csv")
    result = fairsel(f"audit bad.csv {FLAGS} --count n")
    assert result.exit_code == 2
    assert "line 4" in result.stderr and "'n'" in result.stderr


def test_lines_with_no_count_can_be_dropped(lines):
    lines.with_columns(lines["n"].clone().scatter(2, None)).write_csv("gap.csv")
    result = parsed(f"audit gap.csv {FLAGS} --count n --drop-missing --resamples 0")
    assert result["rows"] == 20_000 - lines["n"][2]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("audit {} --weight n", "--count cannot go with --weight"),
        ("threshold {} --max-risk 0.1 --cluster g", "--count cannot go with --cluster"),
        ("mend {} --out remedy", "mend takes no --count"),
        ("calibrate {}", "calibrate takes no --count"),
    ],
)
def test_what_cannot_take_counts_refuses_them(command, words):
    result = fairsel(command.format(f"lines.csv {FLAGS} --count n"))
    assert result.exit_code == 2
    assert words in result.stderr
