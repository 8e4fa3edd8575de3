"""Data frames as one more format of table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fairsel_fast.tables.formats.frame import as_source
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.tables.table import Table

COLUMNS = {"y": [1, 0, 1], "g": ["a", None, "b"], "z": [0.5, -1.0, 2.0], "Z": [None] * 3}


@pytest.mark.parametrize("library", [dict, pd.DataFrame, pl.DataFrame])
def test_a_frame_is_read_as_its_file_is(library, tmp_path):
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "rows.csv", index=False)
    for source in as_source(library(COLUMNS)), as_source(tmp_path / "rows.csv"):
        rows = Predictions(source, scores={"logits": ["z"]}, label="y")
        assert (rows.labels.tolist(), rows.scores["logits"].tolist()) == (
            COLUMNS["y"],
            COLUMNS["z"],
        )
        assert rows.table.texts("g") == ["a", "", "b"]
        assert np.isnan(rows.table.numbers("Z", allow_missing=True)).all()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"z": [1, "x"]}, ", row 2: column 'z' holds 'x'"),
        ({"y": [1]}, " has no column 'z'"),
        ({"z": []}, " has a header but no rows"),
        ({}, " needs columns of one length"),
        ({"z": [1], "y": [1, 2]}, " needs columns of one length"),
        ({"z": np.ones((2, 2))}, " needs columns of one length"),
        (pl.DataFrame({"z": np.ones((2, 2))}), " needs one value in each cell"),
        (pd.DataFrame([[1, 2]], columns=["z", "z"]), " needs a name of its own"),
    ],
)
def test_errors_name_the_frame(frame, message):
    with pytest.raises(ValueError, match=f"^the data frame{message}"):
        Table(as_source(frame), ["z"]).numbers("z")
