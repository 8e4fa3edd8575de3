"""Tables to train on, as users have them, and tables that are very large or wide."""

import numpy as np
import pandas as pd
import pytest
import torch

from fairsel_fast.data import user_table
from fairsel_fast.tables.cells import Cells
from fairsel_fast.tables.table import Table

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": _rng.integers(2, size=200), "g": _rng.choice(["a", "b"], 200)})
FRAME["h"], FRAME["x"] = _rng.choice(["u", "v"], 200), _rng.normal(size=200).round(4)


def load(folder, frame, csv=None, **options):
    frame.to_csv(folder / "in.csv", index=False, **(csv or {}))
    return user_table.load(folder / "in.csv", **{"label": "y", "group": "g"} | options)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%B %d, %Y",
        "%d.%m.%Y",
        "%m/%d/%y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d-%b-%y",
        "%Y-%b-%d",
        "%d%b%Y",
        "%a %b %d %H:%M:%S +0000 %Y",
    ],
)
def test_dates_are_left_out(tmp_path, form):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(200) % 60 * 5, "D")
    data = load(tmp_path, FRAME.assign(day=days.strftime(form)))
    assert any(x.startswith("Left out, as dates") and x.endswith("'day'.") for x in data.notes)
    assert torch.equal(data.train.inputs, load(tmp_path, FRAME).train.inputs)


def test_decimal_commas_cast_the_same_doubt_between_tabs(tmp_path):
    frame = FRAME.assign(amount=np.resize(["950", "27.688"], 200))
    with pytest.raises(ValueError, match="expected no thousands separator"):
        load(tmp_path, frame, {"sep": "\t", "decimal": ","})
    assert "amount" in load(tmp_path, frame, {"sep": "\t"}).preprocessing["numbers"]


def test_points_that_may_separate_thousands_are_refused_in_features(tmp_path):
    amounts = np.resize(["950", "27.688"], 200)
    with pytest.raises(ValueError, match=r"line 3.*'27\.688'; expected no thousands separator"):
        load(tmp_path, FRAME.assign(amount=amounts), {"sep": ";", "decimal": ","})


def test_columns_may_be_listed_banded_and_chosen(tmp_path):
    frame = FRAME.assign(a=1, b=2, age=_rng.uniform(18, 90, 200), y=FRAME.y.mask(FRAME.index < 4))
    with pytest.raises(ValueError, match="--drop-missing"):
        load(tmp_path, frame)
    with pytest.raises(ValueError, match="--bins age="):
        load(tmp_path, frame, group="age", drop_missing=True)
    options = {"bins": ["age=50"], "where": ["h=u"], "ignore": ["a,b"], "drop_missing": True}
    data = load(tmp_path, frame, group="g,age", **options)
    assert data.group_names[:2] == ["a × age < 50", "a × age >= 50"]
    assert list(data.preprocessing["numbers"]) == ["x"] and not data.preprocessing["categories"]
    assert sum(map(len, data.named().values())) == (frame.h[4:] == "u").sum()


@pytest.mark.parametrize("csv", [{}, {"sep": ";", "decimal": ",", "na_rep": "NA"}])
def test_a_wide_table_takes_no_more_queries_than_a_narrow_one(tmp_path, monkeypatch, csv):
    queries, execute = [], Cells.execute
    monkeypatch.setattr(Cells, "execute", lambda *x, **y: queries.append(x) or execute(*x, **y))
    counts = []
    for width in 2, 60:
        numbers = _rng.normal(size=(200, width)).round(5)
        numbers[0] = np.nan
        words = pd.DataFrame(np.where(numbers > 0, "up", "down")).add_prefix("w")
        frame = pd.concat([FRAME, pd.DataFrame(numbers).add_prefix("n"), words], axis=1)
        queries.clear()
        assert load(tmp_path, frame, csv).preprocessing["width"] == 3 + 4 * width
        counts.append(len(queries))
    assert counts[0] == counts[1]
    table = Table(tmp_path / "in.csv", [], every_column=True)
    table.take(rows := np.array([7, 0, 3]))
    found = list(table.numbers_of([f"n{at}" for at in range(60)], allow_missing=True))
    np.testing.assert_array_equal(np.transpose(found), numbers[rows])
    for name, (texts, codes) in zip(words, table.categories_of(list(words)), strict=True):
        assert [texts[code] for code in codes] == words[name][rows].tolist()


def test_a_cell_of_two_lines_may_lie_where_the_threads_divide_a_file(tmp_path, set_threads):
    set_threads(2)
    row, start = "1," + "x" * 97 + "\n", "y,text\n"
    start += row * 79_999
    cell = "a" * (8_000_000 - len(start) + 2) + "\n0,second line"
    (tmp_path / "in.csv").write_text(f'{start}1,"{cell}"\n{row * 20_000}', newline="")
    table = Table(tmp_path / "in.csv", ["y", "text"])
    assert (table.numbers("y").tolist(), table.written("text", 79_999)) == ([1] * 100_000, cell)
