"""A rule's SQL decides every row as the rule does, in DuckDB and in SQLite."""

import math
import sqlite3
from dataclasses import replace

import duckdb
import numpy as np
import pytest
from commands import fairsel
from hypothesis import given, settings
from hypothesis import strategies as st

import fairsel_fast as fs

CUTOFFS = st.none() | st.sampled_from([0.0, math.inf, -math.inf]) | st.floats(-5, 5)
DUCKDB = duckdb.connect()


def in_sql(expression, columns, types):
    """The decisions of both engines, which must agree."""
    names = ", ".join(
        f'"{x.replace(chr(34), 2 * chr(34))}" {y}' for x, y in zip(columns, types, strict=True)
    )
    rows, found = [(*row, at) for at, row in enumerate(zip(*columns.values(), strict=True))], []
    for db in DUCKDB, sqlite3.connect(":memory:"):
        db.execute("DROP TABLE IF EXISTS t")
        db.execute(f"CREATE TABLE t ({names}, place INTEGER)")
        values = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
        db.execute(f"INSERT INTO t VALUES {values}", [cell for row in rows for cell in row])
        found.append(
            [x for (x,) in db.execute(f"SELECT {expression} FROM t ORDER BY place").fetchall()]
        )
    assert found[0] == found[1]
    return found[0]


def names(rule, **columns):
    return [rule.decision_names[code] for code in rule.decide(**columns).tolist()]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(CUTOFFS, CUTOFFS, st.booleans(), st.sampled_from([0, 1]))
def test_scores_on_and_beside_the_cut_offs(first, second, are_equal, positive_class):
    pair = [first, first if are_equal else second]
    clear, flag = pair if None in pair else sorted(pair, reverse=not positive_class)
    rule = fs.ThresholdRule("logits", clear=clear, flag=flag, positive_class=positive_class)
    marks = [x for x in (clear, flag, 0.0) if x is not None]
    scores = [y for x in marks for y in (x, math.nextafter(x, -9), math.nextafter(x, 9))] + [
        -9.0,
        9.0,
    ]
    assert in_sql(rule.sql("z"), {"z": scores}, ["DOUBLE"]) == names(rule, logits=np.array(scores))


def test_values_and_names_stay_text_and_a_missing_score_is_not_decided(tmp_path):
    values = ["x'); DROP TABLE t; --", "100%", "a\\", "", "1", "true"]
    by = {value: (0.1 * at, 0.1 * at + 0.2) for at, value in enumerate(values)}
    rule = fs.ThresholdRule("probs", clear=0.3, flag=0.9, by=by, by_column='la"ng')
    replace(rule, columns={"probs": ["my p"]}).save(tmp_path / "rule.json")
    expression = fairsel(f"threshold --rule {tmp_path}/rule.json --sql").stdout
    cells = [x for x in (*values, " 100% ", "1.0", "True", "other", None) for _ in range(11)]
    probs = np.resize(np.linspace(0, 1, 11), len(cells))
    decided = in_sql(expression, {"my p": probs.tolist(), 'la"ng': cells}, ["DOUBLE", "TEXT"])
    assert decided == names(rule, probs=probs, by=cells) and len(set(decided)) == 3
    unusable = {"my p": [None, math.nan], 'la"ng': ["1", "1"]}
    assert in_sql(expression, unusable, ["DOUBLE", "TEXT"]) == [None, None]


def test_class_probabilities_and_confidences():
    random = np.random.default_rng(0)
    probs = random.multinomial(10, [0.3, 0.4, 0.3], 100) / 10
    rule = fs.ThresholdRule("probs", clear=0.5, flag=0.4, classes=3)
    columns = dict(zip("abc", probs.T.tolist(), strict=True))
    assert in_sql(rule.sql([*"abc"]), columns, ["DOUBLE"] * 3) == names(rule, probs=probs)
    sure, predicted = probs[:, 0], random.integers(3, size=100)
    rule, columns = (
        fs.ThresholdRule("confidence", clear=0.2, flag=0.4),
        {"c": sure.tolist(), "k": predicted.tolist()},
    )
    expected = names(rule, confidence=sure, predictions=predicted)
    assert in_sql(rule.sql("c", "k"), columns, ["DOUBLE", "INTEGER"]) == expected
    rule = fs.ThresholdRule("correct", clear=0.3, flag=0.3)
    assert in_sql(rule.sql("c"), columns, ["DOUBLE", "INTEGER"]) == names(rule, confidence=sure)
    with pytest.raises(ValueError, match="choose the rule on the classes' probabilities"):
        fs.ThresholdRule("logits", clear=1, flag=1, classes=3).sql([*"abc"])
