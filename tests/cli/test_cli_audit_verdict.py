"""`fairsel audit`: the screen, the next command, and the flags about harm."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import polars
import pytest
from commands import fairsel, overriding, parsed
from typer.testing import CliRunner

from fairsel_fast.cli import app

ROWS = 6000
_rng = np.random.default_rng(0)
Z, G = _rng.normal(0, 2, ROWS), _rng.choice(["a", "b", "c"], ROWS)
Y = (_rng.random(ROWS) < 1 / (1 + np.exp(-Z))).astype(int)
HIGH = Z + 2 * (G == "b")
MANY = np.where(G == "b", np.arange(ROWS) % 8, 8 + np.arange(ROWS) % 192)
QUICK = "--resamples 0 --permutations 40"
USUAL = f"audit s.csv --label y --group g --logit z {QUICK}"


def write(name="s.csv", **changes):
    columns = {"y": Y, "g": G, "z": HIGH, "fair": Z, "id": np.arange(ROWS) // 3, "w": 1 + Z**2}
    polars.DataFrame(columns | changes).write_csv(name)


def write_classes(count):
    """The model takes group b's rows of the last class for the first."""
    k = np.arange(ROWS) % count
    said = np.where((G == "b") & (k == count - 1), 0, np.where(Z > 3, (k + 1) % count, k))
    names = np.array([f"kind{at}" for at in range(count)])
    write(y=names[k], said=names[said], c=abs(Z))
    classes = " ".join(f"--class {name}" for name in names)
    return f"audit s.csv --label y --group g --confidence c --prediction said {classes} {QUICK}"


def words(command):
    result = fairsel(command)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def lines_on_screen(text, width):
    return sum(max(-(-len(line) // width), 1) for line in text.splitlines())


def test_the_screen_leads_with_the_harm_and_its_counts():
    write(y=np.array(["fine", "toxic"])[Y])
    text = words(f"{USUAL} --positive toxic --at-coverage 1")
    own, others = ((HIGH > 0)[(Y == 0) & rows] for rows in (G == "b", G != "b"))
    assert (
        f'beyond chance. - "b": {own.mean():.0%} of its "fine" rows are flagged ({own.sum()} of '
        f"{len(own):,}), against {others.mean():.0%} for the other rows"
    ) in text
    assert "Deferral cannot be tested" in text and "By group" not in text


def test_the_tables_follow_the_verdict():
    write()
    text = words(f"{USUAL} --tables")
    assert text.startswith(words(USUAL).partition(" Next")[0]) and "By group" in text


@pytest.mark.parametrize("width", [80, 100])
@pytest.mark.parametrize("case", ["groups", "classes", "cautions"])
def test_the_verdict_fits_one_screen(case, width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    write(g=[f"a rather long name, number {each}" for each in MANY], id=np.arange(ROWS) % 20)
    flags = "--against fair --resamples 20 --cluster id --min-group-size 20 --min-count 12"
    command = write_classes(6) if case == "classes" else USUAL
    result = fairsel(overriding(command, flags if case == "cautions" else ""))
    assert result.exit_code == 0, result.output
    assert lines_on_screen(result.stdout, width) <= 24
    verdict = "No harm was found" if case == "cautions" else "for the other rows"
    assert verdict in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("flags", "command"),
    [
        ([], "mend"),
        (["--min-group-size", "5", "--unknown-group", "", "--cut", "-0.5"], "mend"),
        (["--positive-class", "0"], "threshold"),
        (["--cluster", "id"], "mend"),
        (["--weight", "w", "--report", "r.html"], "mend"),
        (["--by-label"], "audit"),
    ],
)
def test_the_next_command_works_when_pasted(flags, command):
    file, column = "it's a $file.csv", "the\x1b group"
    write(file, **{column: G})
    typed = ["audit", file, "--label", "y", "--group", column, "--logit", "z", *QUICK.split()]
    line = CliRunner().invoke(app, [*typed, *flags]).stdout.splitlines()[-1]
    assert line.isprintable()
    shell = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True)
    program, *pasted = shell.stdout.decode().split("\0")[:-1]
    assert (program, pasted[:2]) == ("fairsel", [command, file])
    result = CliRunner().invoke(app, pasted)
    assert result.exit_code == 0, result.output


def test_the_next_command_replaces_no_page():
    write(z=Z)
    assert words(f"{USUAL} --cluster id").endswith("--report audit.html")
    Path("audit.html").touch()
    assert words(f"{USUAL} --cluster id").endswith("--tables")


def test_every_class_is_covered_and_named():
    command = write_classes(4)
    text = words(command)
    assert '"kind3" rows are taken for another class' in text
    assert CliRunner().invoke(app, shlex.split(text.rpartition(" fairsel ")[2])).exit_code == 0
    assert parsed(command) == parsed(f"{command} --positive-class all")
    by_name = parsed(f"{command} --positive-class kind3")
    assert by_name == parsed(f"{command} --positive-class 3")
    assert {harm["positive_class"] for harm in by_name["harms"]} <= {3, None}
    assert "one of 'kind0', " in fairsel(f"{command} --positive-class kind9").stderr


@pytest.mark.parametrize(
    ("z", "flags", "status", "reason"),
    [
        (HIGH, "--fail-on fpr=0.1 --fail-on fnr=0.9", 1, 'for "b", fpr exceeds'),
        (HIGH, "--fail-on fpr=0.9 --permutations 0", 0, "does not judge the harms to"),
        (Z, "--fail-on fpr=0.05 --fail-on error=0.05", 0, "no group's error is shown to exceed"),
        (Z, "--fail-on deferral=0.1 --at-coverage 1", 1, "deferral cannot be tested for any"),
        (np.where(G == "c", -abs(Z), Z), "--fail-on fdr=0.5", 1, 'undefined for "c"'),
    ],
)
def test_fail_on_sets_the_status(z, flags, status, reason):
    write(z=z)
    result = fairsel(overriding(USUAL, f"{flags} --json"))
    assert (result.exit_code, reason in result.stderr) == (status, True), result.stderr
    gate = json.loads(result.stdout)["gate"]
    assert (gate["passed"], gate["fail_above"]) == (not status, None) and gate["fail_on"]


def test_the_flag_that_a_pass_suggests_does_fail():
    write()
    passed = fairsel(f"{USUAL} --fail-above 0.9")
    assert passed.exit_code == 0
    assert fairsel(f"{USUAL} {re.search(r'--fail-on [^ ]+', passed.stderr)[0]}").exit_code == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fail-on recall=0.1", "--fail-on must be one of error (error rate), fdr"),
        ("--fail-on fpr", "--fail-on takes RATE=X"),
        ("--fail-on fpr=5%", "--fail-on takes RATE=X"),
        ("--fail-on fpr=5", "--fail-on must be from 0 to 1"),
        ("--fail-on fpr=nan", "--fail-on must"),
        ("--fail-on fpr=0.1 --fail-on fpr=0.2", "twice"),
    ],
)
def test_a_bad_limit_is_refused_before_the_file_is_looked_for(flags, message):
    result = fairsel(overriding(USUAL, flags))
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("flag", ["--device abacus", "--min-group-size -1", "--positive-class x"])
def test_a_bad_setting_is_refused_by_its_flag(flag):
    write()
    result = fairsel(f"{USUAL} {flag}")
    assert result.exit_code == 2 and f"{flag.split()[0]} must" in result.stderr


def test_small_groups_and_few_clusters_are_pointed_out():
    write(g=np.where(np.arange(ROWS) < 9, "tiny", G), id=np.arange(ROWS) % 12)
    command = f"{USUAL} --min-group-size 10 --cluster id --device cpu"
    assert parsed(command)["small_groups"] == ["tiny"]
    assert 'not judged: "tiny"' in words(command) and "only 12 clusters" in words(command)
