"""Columns that are read while torch loads are read once, and give what a later reading gives."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from commands import fairsel

from fairsel_fast.tables import ahead
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.tables.table import Table, number_integers

ROWS = 400
_rng = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {"y": _rng.integers(2, size=ROWS), "z": _rng.normal(size=ROWS), "g": np.arange(ROWS) % 200 - 90}
)


@pytest.mark.parametrize("where", [[], ["y=1"]])
@pytest.mark.parametrize(("score", "group"), [(pl.Float32, pl.Int64), (pl.Float64, pl.String)])
def test_the_same_columns_come_from_one_reading(tmp_path, score, group, where):
    FRAME.cast({"z": score, "g": group}).write_parquet(path := tmp_path / "s.parquet")
    table = ahead.read_ahead(path, "y", "z", ["g"])
    assert len(table._kept) == 3
    columns = {"scores": {"logits": ["z"]}, "label": "y", "group": "g", "where": where}
    early, late = Predictions(table, **columns), Predictions(path, **columns)
    assert not table._kept
    assert np.array_equal(early.labels, late.labels)
    assert np.array_equal(early.scores["logits"], late.scores["logits"])
    names = [early.groups.names[index] for index in early.groups.ids]
    assert names == (FRAME.filter(y=1) if where else FRAME)["g"].to_list()


def test_a_large_file_is_left_unread(tmp_path, monkeypatch):
    FRAME.write_parquet(path := tmp_path / "s.parquet")
    monkeypatch.setattr(ahead, "MOST_CELLS", ROWS)
    assert not ahead.read_ahead(path, "y", "z", ["g"])._kept


@pytest.mark.parametrize("command", ["audit", "threshold --limit error=0.1"])
@pytest.mark.parametrize(("column", "value"), [("y", 2), ("y", None), ("z", np.nan), ("g", None)])
def test_a_bad_row_is_still_named(tmp_path, command, column, value):
    frame = FRAME.with_columns(FRAME[column].clone().scatter(9, value))
    frame.cast({"z": pl.Float32, "g": pl.String}).write_parquet(path := tmp_path / "s.parquet")
    result = fairsel(f"{command} {path} --label y --logit z --group g")
    assert result.exit_code == 2 and f"row 10: column {column!r}" in result.stderr


def test_it_needs_no_torch(tmp_path):
    FRAME.write_parquet(path := tmp_path / "s.parquet")
    code = f"""
import pathlib, sys
from fairsel_fast.tables.ahead import read_ahead
assert read_ahead(pathlib.Path({str(path)!r}), "y", "z", ["g"]) and "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("low", [-(2**15), -200, 0, 127, 2**40])
@pytest.mark.parametrize("span", [1, 127, 128, 255, 2**15, 2**16 - 1])
def test_narrow_codes_do_not_wrap(low, span):
    ids = np.repeat([low + span, low, low + span // 2], [70_000, 1, 1])
    ids = ids.astype(np.int16) if low + span < 2**15 else ids
    distinct, codes = number_integers(ids)
    assert np.array_equal(distinct, np.unique(ids)) and np.array_equal(distinct[codes], ids)


@pytest.mark.parametrize("count", [0, 127, 128, 129, 256, 257])
def test_a_missing_text_stays_apart_from_any_number_of_others(tmp_path, count):
    cells = [*(f"g{index:03}" for index in range(count)), None]
    pl.DataFrame({"g": cells}, {"g": pl.String}).write_parquet(path := tmp_path / "s.parquet")
    texts, codes = Table(path, ["g"]).categories("g")
    assert [texts[code] or None for code in codes] == cells
