"""However Parquet stores a column, it is read as its text would be, and held in few bytes."""

import numpy as np
import polars as pl
import pytest
from commands import parsed

from fairsel_fast.tables.predictions import Predictions

ROWS, NAMES = 300, [f"is_{j}" for j in range(35)]
_rng = np.random.default_rng(0)
FLAGS = _rng.choice([0, 1, np.nan], (ROWS, len(NAMES)), p=[0.6, 0.3, 0.1])
FLAGS[:, ::3] = np.nan_to_num(FLAGS[:, ::3])
FRAME = pl.DataFrame(dict(zip(NAMES, FLAGS.T, strict=True)), nan_to_null=True).with_columns(
    y=_rng.integers(2, size=ROWS), g=_rng.choice([-300, 0, 7], ROWS), p=_rng.random(ROWS, "f")
)


def read(folder, frame, **columns):
    frame.write_parquet(folder / "s.parquet")
    return Predictions(folder / "s.parquet", scores={"probs": ["p"]}, label="y", **columns)


@pytest.mark.parametrize("cut", [None, 0.5, 1])
@pytest.mark.parametrize("dtype", [pl.Boolean, pl.UInt8, pl.Int64, pl.Float32, pl.String])
def test_identities_of_any_type(tmp_path, dtype, cut):
    frame = FRAME.with_columns(pl.col(*NAMES, "y").cast(dtype))
    rows = read(tmp_path, frame, identities=["is_*"], identity_cut=cut)
    assert (rows.labels.dtype, rows.scores["probs"].dtype) == (np.uint8, np.float32)
    assert rows.labels.tolist() == FRAME["y"].to_list()
    flags = FLAGS[:, np.argsort(NAMES)]
    found = np.unpackbits(rows.groups.bits.numpy().view(np.uint8), 1, len(NAMES), "little")
    assert np.array_equal(found, flags == 1)
    for mask, column in zip(rows.groups.rated, flags.T, strict=True):
        assert np.all((True if mask is None else mask.numpy()) == ~np.isnan(column))


@pytest.mark.parametrize(("column", "value"), [("is_6", 2), ("is_34", -1), ("y", -1), ("y", None)])
def test_a_bad_integer_is_named(tmp_path, column, value):
    frame = FRAME.with_columns(FRAME[column].cast(pl.Int64).scatter(9, value))
    with pytest.raises(ValueError, match=f"row 10: column '{column}'"):
        read(tmp_path, frame, identities=["is_*"])


@pytest.mark.parametrize("factor", [1, 100, 10**12])
def test_integer_groups_of_any_size(tmp_path, factor):
    frame = FRAME.with_columns(pl.col("g") * factor, y=pl.col("y") * 300)
    rows = read(tmp_path, frame, group="g")
    assert np.array(rows.groups.names)[rows.groups.ids].tolist() == frame["g"].to_list()
    assert rows.labels.tolist() == frame["y"].to_list()


@pytest.mark.parametrize("score", ["--prob p", "--prob p --cut 0.3", "--logit p --cut 0.3"])
@pytest.mark.parametrize(
    "command", ["audit", "calibrate", "threshold --max-risk 0.9", "threshold --review-budget 0.2"]
)
def test_float32_scores_give_what_their_float64_does(tmp_path, monkeypatch, command, score):
    monkeypatch.chdir(tmp_path)
    results = []
    for dtype in (pl.Float32, pl.Float64):
        FRAME.with_columns(pl.col("p").cast(dtype)).write_parquet("s.parquet")
        results.append(parsed(f"{command} s.parquet --label y --group g {score}"))
    assert results[0] == results[1]
