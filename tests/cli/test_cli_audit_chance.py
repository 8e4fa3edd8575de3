"""`fairsel audit`: chance, a second model, the gate and the report, on generated rows."""

import json
from pathlib import Path

import numpy as np
import polars
import pytest
from commands import fairsel, parsed

from fairsel_fast import Audit

ROWS = 3000
_rng = np.random.default_rng(0)
Z, G = _rng.normal(0, 2, ROWS), _rng.choice(["a", "b", "c"], ROWS)
_draw, _chance = _rng.random(ROWS), 1 / (1 + np.exp(-Z))
FAIR = (_draw < _chance).astype(int)
UNFAIR = (_draw < np.where((G == "b") & (Z > 0), 0.6 * _chance, _chance)).astype(int)
NOISY, W = Z + _rng.normal(0, 2, ROWS), _rng.integers(1, 4, ROWS)
USUAL = "audit s.csv --label y --group g --logit z"


def write(name="s.csv", **changes):
    columns = {"y": UNFAIR, "g": G, "z": Z, "noisy": NOISY, "w": W} | changes
    Path(name).parent.mkdir(exist_ok=True)
    polars.DataFrame(columns).write_csv(name)


def words(command):
    result = fairsel(f"{command} --tables")
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def test_a_plain_audit_sets_the_gap_beside_chance_and_names_the_hurt_group():
    write()
    result, text = parsed(USUAL), words(USUAL)
    assert (result["resamples"], result["permutations"]) == (1000, 1000)
    assert (result["hurt_groups"], result["p_value"]) == (["b"], 1 / 1001)
    assert f"by chance alone {result['null_gap']:.4f}" in text
    low, high = result["intervals"]["accuracy_area"]
    assert f"area {result['accuracy_area']:.4f} 95% interval {low:.4f} to {high:.4f}" in text
    assert 'Precision is lower for "b" than chance explains' in text


def test_every_flag_reaches_its_figure():
    write()
    flags = "--resamples 30 --permutations 40 --level 0.9 --seed 7 --convention fd-shifts"
    result = parsed(f"{USUAL} {flags} --at-coverage 0.55 --at-risk 0.2 --weight w")
    audit = Audit(UNFAIR, G, logits=Z, weights=W)
    areas = audit.areas(resamples=30, permutations=40, level=0.9, seed=7).to_dict()
    assert {key: result[key] for key in areas} == areas
    assert result["risk_areas"] == audit.risk_areas("fd-shifts").to_dict()
    assert result["bias_aucs"] == audit.bias_aucs().to_dict()
    assert result["own_coverage"] == audit.own_coverage_gap().to_dict()
    assert result["at_coverage"]["risk"] == pytest.approx(audit.risk_at(0.55), abs=1e-12)
    assert result["at_coverage"]["decisions"] == audit.decisions(0.55).to_dict()
    assert result["at_risk"] == {"risk": 0.2, "coverage": audit.coverage_at(0.2)}


def test_without_draws_nothing_is_said_to_be_tested():
    write()
    text = words(f"{USUAL} --resamples 0 --permutations 0")
    assert "The precision gap was not tested" in text
    assert "95% interval" not in text and "p-value" not in text


@pytest.mark.parametrize(
    ("against", "names"),
    [
        ("noisy", ("z in s.csv", "noisy")),
        ("old.csv", ("s.csv", "old.csv")),
        ("old/s.csv", ("s.csv", "old/s.csv")),
    ],
)
def test_against_compares_on_shared_resamples(against, names):
    for name, scores in ("s.csv", Z), ("old.csv", NOISY), ("old/s.csv", NOISY):
        write(name, z=scores)
    command = f"{USUAL} --against {against} --resamples 100 --permutations 20"
    result = parsed(command)["against"]
    first, second = (Audit(UNFAIR, G, logits=scores) for scores in (Z, NOISY))
    expected = first.against(second, resamples=100).to_dict()
    assert result["differences"] == expected["differences"]
    assert result["intervals"] == expected["intervals"]
    assert result["other"]["null_gap"] == second.areas(permutations=20).null_gap
    assert 'area of "{}" is larger than that of "{}"'.format(*names) in words(command)


def test_the_positive_class_is_named_everywhere():
    write()
    command = f"{USUAL} --positive-class 0 --resamples 0 --permutations 0"
    assert "Positive class 0 " in words(f"{command} --report r.html")
    assert "means class 0." in Path("r.html").read_text()
    result = parsed(command)
    assert (result["positive_class"], result["at_coverage"]["groups"]) == (0, ["a", "b", "c"])


def test_a_bad_score_of_the_other_model_is_located():
    write(noisy=np.where(np.arange(ROWS) == 4, np.nan, NOISY))
    result = fairsel(f"{USUAL} --against noisy")
    assert result.exit_code == 2
    assert "row 5 (line 6): column 'noisy'" in result.stderr


@pytest.mark.parametrize(
    ("changes", "status", "reason"),
    [
        ({"y": FAIR}, 0, "is within 0.05"),
        ({}, 1, "is above 0.05"),
        ({"z": -abs(Z)}, 1, "the gap is undefined"),
        ({"y": FAIR, "z": np.where(G == "c", -abs(Z), Z)}, 1, 'precision is undefined for "c"'),
    ],
)
def test_the_gate_sets_the_status_after_everything_is_printed_and_written(changes, status, reason):
    write(**changes)
    result = fairsel(f"{USUAL} --resamples 0 --fail-above 0.05 --report r.html --json")
    assert result.exit_code == status
    assert json.loads(result.stdout)["gate"]["passed"] == (status == 0)
    assert reason in result.stderr
    assert f"The gate {'failed' if status else 'passed'}" in Path("r.html").read_text("utf-8")


def test_a_failed_gate_still_prints_the_tables():
    write()
    result = fairsel(f"{USUAL} --resamples 0 --fail-above 0 --tables")
    assert (result.exit_code, "Findings" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fail-above 5", "--fail-above must be from 0 to 1"),
        ("--fail-above nan", "--fail-above must"),
        ("--fail-above 0.1 --permutations 0", "--fail-above needs shuffles"),
        ("--fail-above 0.1 --by-label", "--by-label leaves none"),
        ("--against noisy --resamples 0", "--resamples must be at least 1"),
        ("--resamples -1", "--resamples must"),
        ("--permutations 2000000", "--permutations must"),
        ("--cut inf", "--cut must"),
        ("--level 95", "--level must"),
        ("--at-coverage 80", "--at-coverage must"),
        ("--at-coverage 0", "--at-coverage must"),
        ("--at-risk 5", "--at-risk must"),
        ("--convention mapie", "--convention must be one of"),
        ("--report s.csv", "ends in .html"),
        ("--report nowhere/r.html", "no folder nowhere"),
    ],
)
def test_bad_flags_are_refused_and_leave_the_files_alone(flags, message):
    write()
    before = Path("s.csv").read_bytes()
    result = fairsel(f"{USUAL} {flags}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_names_stay_text_in_the_terminal():
    names = np.array(["[bold]x[/]", "\x1b[2J", "=1+1"])
    write(g=names[np.unique(G, return_inverse=True)[1]], **{"[/z]": NOISY})
    result = fairsel(
        f"{USUAL} --against [/z] --resamples 20 --permutations 40 --fail-above 1 --tables"
    )
    assert result.exit_code == 0, result.output
    assert "\x1b" not in result.output
    assert all(text in result.stdout for text in ("[bold]x[/]", r"\x1b[2J", "=1+1", '"[/z]"'))


def test_among_many_groups_the_hurt_one_is_in_the_shortened_tables():
    write(g=np.where(G == "b", "zz", np.char.add("g", (np.arange(ROWS) % 50).astype(str))))
    text = words(f"{USUAL} --resamples 0 --permutations 100")
    assert "Below are the 30 groups of 51" in text
    assert " zz positive " in text
