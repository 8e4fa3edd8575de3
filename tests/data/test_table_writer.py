import csv

import numpy as np
import polars
import pytest
import torch
from full_disk import room_for
from hypothesis import given, settings
from hypothesis import strategies as st

from fairsel_fast.tables.files import open_text
from fairsel_fast.tables.spreadsheets import escape_formula
from fairsel_fast.tables.table import Table
from fairsel_fast.tables.writer import write_with_columns

HOSTILE = ["=1+1", "<b>x</b>", 'a"; DROP TABLE cells; --', "it's", "@x", "-x", "#a,b\r\nc", "$path"]


def table_of(folder, rows):
    with (folder / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return Table(folder / "in.csv", [], optional=rows[0][:2])


def rows_of(path, separator=","):
    with open_text(path) as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.parametrize(("name", "mark"), [("o.csv", ","), ("o.tsv", "\t"), ("a/o.csv.gz", ",")])
def test_cells_are_kept_as_written(tmp_path, name, mark):
    rows = [
        ["", "zip", "x", "x", "Flag"],
        ["0", "007", "1.50", " a ", ""],
        ["1", "", "-2", "é", "z"],
    ]
    added = {
        "flag": [True, False],
        "n": torch.tensor([3, -4]),
        "p": [np.nan, 0.5],
        "w": [None, "a"],
    }
    titles = write_with_columns(table_of(tmp_path, rows), tmp_path / name, added)
    assert titles == ["new_flag", "n", "p", "w"]
    new = [titles, ["true", "3", "", ""], ["false", "-4", "0.5", "a"]]
    assert rows_of(tmp_path / name, mark) == [a + b for a, b in zip(rows, new, strict=True)]


def test_names_and_cells_stay_text(tmp_path):
    safe = ["'=1+1", *HOSTILE[1:4], "'@x", "'-x", *HOSTILE[6:]]
    table = table_of(tmp_path, [HOSTILE, HOSTILE])
    write_with_columns(table, tmp_path / "o.csv", {"=new": ["+cmd"]})
    assert rows_of(tmp_path / "o.csv") == [[*safe, "'=new"], [*safe, "'+cmd"]]
    write_with_columns(table, tmp_path / "o.parquet", {"=new": ["+cmd"]})
    written = polars.read_parquet(tmp_path / "o.parquet")
    assert (written.columns, written.row(0)) == ([*HOSTILE, "=new"], (*HOSTILE, "+cmd"))


def test_a_wide_table_is_written_as_a_narrow_one_is(tmp_path):
    cells = [*HOSTILE, "", "-2", "'=a", "a\rb"] * 12
    write_with_columns(table_of(tmp_path, [cells, cells]), tmp_path / "o.csv", {"p": [np.nan]})
    safe = list(map(escape_formula, cells))
    assert rows_of(tmp_path / "o.csv") == [[*safe, "p"], [*safe, ""]]


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.lists(st.text("=+-@\t\r\n\"', .e1infé", max_size=4), min_size=150, max_size=150))
def test_sql_and_python_escape_formulas_alike(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("texts")
    table = table_of(folder, [["x"], *[[1]] * len(texts)])
    write_with_columns(table, folder / "o.csv", {"text": texts})
    assert [text for _, text in rows_of(folder / "o.csv")[1:]] == list(map(escape_formula, texts))


@pytest.mark.parametrize("name", ["o.csv", "o.parquet"])
def test_floats_read_back_exactly_and_in_order(tmp_path, name):
    rng = np.random.default_rng(0)
    doubles = rng.normal(size=150_000) * 10.0 ** rng.integers(-300, 300, 150_000)
    doubles[:4] = -np.inf, 5e-324, 1 + 2**-52, 0
    singles = rng.random(len(doubles), np.float32)
    polars.DataFrame({"old": singles}).write_parquet(tmp_path / "i.parquet", row_group_size=9999)
    added = {"double": doubles, "single": torch.from_numpy(singles)}
    write_with_columns(Table(tmp_path / "i.parquet", []), tmp_path / name, added)
    back = Table(tmp_path / name, ["old", *added])
    for column, expected in (("old", singles), ("double", doubles), ("single", singles)):
        np.testing.assert_array_equal(back.numbers(column), expected)


def test_parquet_keeps_its_types(tmp_path):
    frame = polars.DataFrame({"n": [2**60 + 1, None], "list": [[1.5], []], "text": ["", None]})
    frame.write_parquet(tmp_path / "i.parquet")
    write_with_columns(Table(tmp_path / "i.parquet", []), tmp_path / "o.parquet", {"b": [True] * 2})
    assert polars.read_parquet(tmp_path / "o.parquet").equals(frame.with_columns(b=True))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("in.csv", [1], "never overwritten"),
        ("o.xlsx", [1], r"name a \.csv"),
        ("o.csv", [1, 2], r"has shape \[2\]; expected \[1\]"),
        ("o.parquet", [1], "a name of its own"),
    ],
)
def test_what_cannot_be_written_leaves_nothing(tmp_path, name, values, message):
    with pytest.raises(ValueError, match=message):
        write_with_columns(table_of(tmp_path, [["p", "P"], [1, 2]]), tmp_path / name, {"n": values})
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert rows_of(tmp_path / "in.csv") == [["p", "P"], ["1", "2"]]


def test_a_write_that_fails_halfway_leaves_nothing(tmp_path):
    table = table_of(tmp_path, [["x"], *[["some text"]] * 5000])
    with pytest.raises(ValueError, match=r"cannot write .*o\.csv"), room_for(10_000):
        write_with_columns(table, tmp_path / "o.csv", {"n": np.arange(5000)})
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
