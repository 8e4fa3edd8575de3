import json
from pathlib import Path

import duckdb
import numpy as np
import pytest
from typer.testing import CliRunner

from fairsel_fast.cli import app
from fairsel_fast.metrics import coverage_areas

REAL = Path(__file__).parents[3] / "shared" / "data" / "predictions"
LABELS, LOGITS = [1, 1, 0, 0, 1, 0], [4, 3, 2, 2, 1, -1]


@pytest.fixture
def audit(tmp_path):
    """Write the columns to a file and audit it. Labels and groups have defaults."""

    def run(*flags, y=LABELS, g="ababab", **columns):
        columns = {"y": y, "g": g, **(columns or {"z": LOGITS})}
        rows = [columns, *zip(*columns.values(), strict=True)]
        path = tmp_path / "scores.csv"
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
        return invoke(path, "--label", "y", "--group", "g", *flags)

    return run


def invoke(path, *flags):
    return CliRunner().invoke(app, ["audit", str(path), *flags])


def parsed(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


def refusal(result):
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ("--logit z", {"z": LOGITS}),
        ("--prob p", {"p": [0.99, 0.9, 0.8, 0.8, 0.75, 0.25]}),
        ("--score s --cut 10", {"s": [z + 10 for z in LOGITS]}),
        ("--confidence c --prediction k", {"c": [4, 3, 2, 2, 1, 1], "k": [1, 1, 1, 1, 1, 0]}),
        ("--logit u --logit v", {"u": [0] * 6, "v": LOGITS}),
    ],
)
def test_every_kind_of_score_gives_the_worked_example(audit, flags, columns):
    result = parsed(audit(*flags.split(), "--json", **columns))
    assert result["accuracy_area"] == pytest.approx(13 / 18)
    assert result["precision_gap_area"] == pytest.approx(1 / 15)
    assert result["precision_gap_coverage"] == pytest.approx(5 / 6)
    assert (result["rows"], result["groups"]) == (6, ["a", "b"])


def test_flags_reach_the_metric(audit):
    rng = np.random.default_rng(0)
    y, g, z = rng.integers(2, size=500), rng.integers(12, size=500), rng.normal(size=500)
    flags = "--logit z --cut 0.3 --min-count 5 --positive-class 0 --unknown-group 3 --json"
    expected = coverage_areas(
        y, g, logits=z, cut=0.3, min_count=5, positive_class=0, unknown_group=3
    )
    flags += " --resamples 0 --permutations 0"
    assert parsed(audit(*flags.split(), y=y, g=g, z=z)).items() >= expected.to_dict().items()


def test_parquet_equals_csv(audit, tmp_path):
    expected = parsed(audit("--logit", "z", "--json"))
    path = tmp_path / "scores.parquet"
    duckdb.read_csv(str(tmp_path / "scores.csv")).write_parquet(str(path))
    assert (
        parsed(invoke(path, "--label", "y", "--group", "g", "--logit", "z", "--json")) == expected
    )


@pytest.mark.parametrize(
    ("cells", "unknown", "names", "rows"),
    [
        (["10", "2.0", " 2", "10.0", "-1", "2"], [], [-1, 2, 10], [1, 3, 2]),
        (["01", "1", "01", "1", "1", "1"], [], ["01", "1"], [2, 4]),
        (["NA", "EU"] * 3, [], ["EU", "NA"], [3, 3]),
        (["a", "", "NaN", "#N/A", "b", "?"], ["", "?"], ["a", "b"], [1, 1]),
        (["1", "NA", "0"] * 2, ["nan"], [0, 1], [2, 2]),
        (["1", "NA", "0"] * 2, ["NA"], [0, 1], [2, 2]),
        (["a", "b", "c"] * 2, ["a"], ["b", "c"], [2, 2]),
        ([""] * 6, [""], [], []),
    ],
)
def test_group_names(audit, cells, unknown, names, rows):
    flags = [f"--unknown-group={value}" for value in unknown]
    result = parsed(audit("--logit", "z", "--json", *flags, g=cells))
    assert (result["groups"], result["group_rows"]) == (names, rows)
    assert result["unknown_rows"] == 6 - sum(rows)


def test_a_group_with_no_precision_is_named(audit):
    groups = ["a"] * 5 + ["[/red]:smile:"]
    text = audit("--logit", "z", g=groups).stdout
    assert 'never defined for "[/red]:smile:"' in text
    assert "The gap is undefined" in text
    result = parsed(audit("--logit", "z", "--json", g=groups))
    assert (result["precision_gap_area"], result["undefined_groups"]) == (None, groups[-1:])


def test_the_table_shows_each_group(audit):
    lines = [line.split() for line in audit("--logit", "z", "--tables").stdout.splitlines()]
    assert ["Accuracy", "area", "0.7222"] in [line[:3] for line in lines]
    assert ["a", "3", "0.6667", "0.7222", "3", "0.6667", "1.0000"] in lines


def test_groups_that_differ_in_case_are_pointed_out(audit):
    assert "differ only in case: A, a" in audit("--logit", "z", g="aAbbbb").stdout


@pytest.mark.parametrize(
    ("flags", "columns", "message"),
    [
        ("--logit z", {"z": [1, 2, "nan", 4, 5, 6]}, "row 3 (line 4): column 'z' holds 'nan'"),
        ("--logit z", {"y": [0, 2, 0, 0, 0, 0]}, "row 2 (line 3): column 'y' holds '2'"),
        ("--logit z", {"y": [0, 0.5, 0, 0, 0, 0]}, "column 'y' holds '0.5'"),
        ("--logit z", {"g": ["a", "", *"abab"]}, "row 2 (line 3): column 'g' is empty"),
        ("--logit z", {"g": ["1", "NA", *"0101"]}, "--unknown-group"),
        ("--logit u --logit v", {"u": LOGITS, "v": [0, "nan", 0, 0, 0, 0]}, "'v' holds 'nan'"),
        ("--prob p", {"p": [0.5, 1.39, 0, 0, 0, 0]}, "column 'p' holds '1.39'"),
        ("--prob p", {"p": [0.5, 1.39, 0, 0, 0, 0]}, "--logit"),
        ("--logit logits", {"logit": LOGITS}, "Did you mean 'logit'?"),
        ("", {}, "exactly one kind"),
        ("--logit z --prob z", {}, "exactly one kind"),
        ("--confidence z", {}, "--prediction"),
        ("--confidence z --prediction y --cut 1", {}, "--cut applies"),
        ("--logit z --logit z --logit z --cut 1", {}, "--cut applies"),
        ("--score z", {}, "--cut"),
        ("--logit z --min-count 0", {}, "--min-count must"),
        ("--logit z --positive-class 2", {}, "--positive-class must"),
    ],
)
def test_bad_input_exits_with_its_cause(audit, flags, columns, message):
    assert message in refusal(audit(*flags.split(), "--json", **columns))


@pytest.mark.skipif(not REAL.is_dir(), reason="the real predictions are not here")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("income", [0.960306698, 0.028195224, 0.999795250]),
        ("criminal_recidivism", [0.724900493, 0.027770580, 0.824552846]),
        ("health", [0.933906595, 0.078857957, 0.896739130]),
    ],
)
def test_real_predictions(name, expected):
    flags = ["--label", "label", "--group", "group", "--prob", "prediction", "--json"]
    result = parsed(invoke(REAL / f"{name}.csv", *flags))
    keys = ["accuracy_area", "precision_gap_area", "precision_gap_coverage"]
    assert [result[key] for key in keys] == pytest.approx(expected, abs=1e-9)
