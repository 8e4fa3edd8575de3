"""A file gives the clean file's values or a message that names the cause."""

import gzip

import duckdb
import numpy as np
import polars
import pytest

from fairsel_fast.tables.names import read_group_column
from fairsel_fast.tables.table import Table
from fairsel_fast.training.prediction import open_table

CLEAN = "label,group,score\n1,a,0.25\n0,b,-1.5\n1,a,3.0\n"


def write(folder, content, name="scores.csv"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path):
    table = Table(path, ["label", "group", "score"])
    names, codes = table.categories("group")
    groups = [names[code] for code in codes]
    return table.numbers("label").tolist(), groups, table.numbers("score").tolist()


EXPECTED = ([1, 0, 1], ["a", "b", "a"], [0.25, -1.5, 3.0])
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'label,group,score\n1,a,"0,25"\n0,b,"-1,5"\n1,a,3\n',
    "byte order mark": "\ufeff" + CLEAN,
    "byte order mark and quotes": '\ufeff"label","group","score"' + CLEAN[17:],
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no last line break": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "blank lines and crlf": ("\n" + CLEAN.replace("\n", "\n\n")).replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "lines of spaces": CLEAN.replace("\n", "\n  \n"),
    "empty cells": CLEAN.replace("\n", "\n,,\n"),
    "title": "Scores, by group\n\n" + CLEAN,
    "title of two lines": '"Scores\nby group",,\n' + CLEAN,
    "title with a quote": 'Scores of 5" screens\n' + CLEAN,
    "title with another line end": "Scores\n" + CLEAN.replace("\n", "\r\n"),
    "header of two lines": CLEAN.replace("\n", ",\r\n").replace(",\r", ',"a\nb"\r', 1),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("label,group", "Label, GROUP"),
    "float labels": CLEAN.replace("\n1,", "\n1.0,").replace("\n0,", "\n0.0,"),
    "boolean labels": CLEAN.replace("\n1,", "\nTrue,").replace("\n0,", "\nFALSE,"),
    "index column": ",label,group,score\n0,1,a,0.25\n1,0,b,-1.5\n2,1,a,3\n",
    "#N/A elsewhere": "id,label,group,score\n7,1,a,0.25\n#N/A,0,b,-1.5\n9,1,a,3\n",
    "line break elsewhere": 'label,group,score,note\n1,a,.25,"x,\n""y"""\n0,b,-1.5,\n1,a,3e0,z\n',
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_ways_of_saving_give_the_same_values(tmp_path, content):
    assert read(write(tmp_path, content)) == EXPECTED


def test_gzip(tmp_path):
    assert read(write(tmp_path, gzip.compress(CLEAN.encode()), "scores.csv.gz")) == EXPECTED


@pytest.mark.parametrize("name", ["s[1].csv", "s*.csv", "it's é.csv", "group=z/s.csv", "s"])
def test_a_file_name_is_only_a_name(tmp_path, name):
    write(tmp_path, "label,group,score\n0,decoy,0\n", "s1.csv")
    assert read(write(tmp_path, CLEAN, name)) == EXPECTED


def test_a_column_name_is_only_a_name(tmp_path):
    path = write(tmp_path, '"p(y=1), ""raw""; --",c0\n0.5,7\n')
    table = Table(path, ['p(y=1), "raw"; --', "c0"])
    assert table.numbers('p(y=1), "raw"; --').tolist() == [0.5]
    assert table.numbers("c0").tolist() == [7]


def test_an_exact_name_wins_over_another_case(tmp_path):
    assert Table(write(tmp_path, "p,P\n1,2\n"), ["P"]).numbers("P").tolist() == [2]


def test_numbers_keep_every_bit_and_their_order(tmp_path):
    values = np.random.default_rng(0).normal(size=300_000)
    values[:4] = 1, 1 + 1e-12, np.inf, 5e-324
    path = write(tmp_path, "x,y\n" + "".join(f"{x!r},{x < 0}\n" for x in values.tolist()))
    table = Table(path, ["x", "y"])
    names, codes = table.categories("y")
    np.testing.assert_array_equal(table.numbers("x"), values)
    np.testing.assert_array_equal(np.array(names)[codes] == "True", values < 0)


def parquet(folder, rows):
    path = folder / "scores.parquet"
    duckdb.sql(f'FROM (VALUES {rows}) AS t(label, "Group", score)').write_parquet(str(path))
    return path


def test_parquet(tmp_path):
    rows = "(true, 'a', 0.25::FLOAT), (false, 'b', -1.5), (true, 'a', 3)"
    assert read(parquet(tmp_path, rows)) == EXPECTED


def test_parquet_columns_keep_their_names_beside_nested_ones(tmp_path):
    columns = {"list": [[7]], "P": [1], "struct": [{"p": [8], "q": 9}], "p": [2]}
    polars.DataFrame(columns).write_parquet(tmp_path / "scores.parquet")
    table = Table(tmp_path / "scores.parquet", ["P", "p"])
    assert table.names == list(columns)
    assert [table.numbers(name).item() for name in "Pp"] == [1, 2]


@pytest.mark.parametrize("note", ["word " * 30_000, '"a break\n"'], ids=["long", "line break"])
def test_a_wrong_separator_does_not_stop_the_search_for_the_header(tmp_path, note):
    path = write(tmp_path, f"score,note\n1,{note}\n" + "0,plain\n" * 20_000)
    assert len(Table(path, ["score"])) == 20_001


def test_damaged_gzip_is_named(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    for content in (CLEAN, packed[:20], packed[:10] + b"\xff" * 30):
        with pytest.raises(ValueError, match=r"cannot unpack .*scores\.csv\.gz"):
            read(write(tmp_path, content, "scores.csv.gz"))


@pytest.mark.parametrize("title", ["", "Title\n"])
@pytest.mark.parametrize("content", ['x\n1\n""\n2\n', "x\n1\n\n2\n", "x,y\n1,1\n,\n\n2,2\n"])
def test_rows_to_predict_keep_their_places(tmp_path, title, content):
    table = open_table(
        write(tmp_path, title + content), {"numbers": ["x"], "categories": [], "missing": []}
    )
    assert table.texts("x") == ["1", "", "2"]


def test_a_thousand_is_not_the_group_one(tmp_path):
    table = Table(write(tmp_path, "group;x\n1;0\n1,0;0\n1,000;0\n"), ["group"])
    assert read_group_column(table, "group", ())[0] == ["1", "1,000"]


def test_a_null_in_parquet_is_named(tmp_path):
    with pytest.raises(ValueError, match="row 2: column 'score' is empty"):
        read(parquet(tmp_path, "(1, 'a', 0.5), (0, 'b', NULL)"))


def test_truncated_parquet_is_named(tmp_path):
    content = parquet(tmp_path, "(1, 'a', 0.5)").read_bytes()
    with pytest.raises(ValueError, match=r"cannot read .*cut\.parquet"):
        read(write(tmp_path, content[:-20], "cut.parquet"))


REFUSED = {
    "#N/A row": (CLEAN + "#N/A,#N/A,#N/A\n", r"row 4 \(line 5\): column 'label' holds '#N/A'"),
    "empty cell": ("Title\n" + CLEAN + "\n,,\n1,a,\n", r"row 4 \(line 8\): .*'score' is empty"),
    "short row": (CLEAN + "1,a\n", "line 5: the header has 3 cells and this row 2"),
    "long row": (CLEAN + "1,a,0,5\n", "line 5: .* this row 4"),
    "long rows from the second on": ("label,group,score\n1,a,1\n" + "1,a,0,5\n" * 9, "line 3"),
    "open quote": (CLEAN + '1,"a,0.5\n0,b,1\n', "quote"),
    "second header": (CLEAN + CLEAN, r"line 5\): column 'label' holds 'label'"),
    "thousands": ("label;group;score\n1;a;987\n0;b;1,234\n", "'1,234'.*thousands"),
    "both marks": ("label;group;score\n1;a;1.234\n0;b;0,5\n", "'0,5'.*one decimal mark"),
    "percent": (CLEAN + "1,a,50%\n", "holds '50%'; expected a number"),
    "typo": (CLEAN.replace("score", "scoer"), "no column 'score'. Did you mean 'scoer'"),
    "no header": ("1,a,0.5\n", "no column 'label'.*'1', 'a', '0.5'"),
    "twice": ("label,group,score,score\n1,a,1,2\n", "2 columns named 'score'"),
    "no rows": ("label,group,score\n", "no rows"),
    "empty": ("", "is empty"),
    "no known encoding": ((CLEAN + "1,\x81,2\n").encode("latin-1"), "UTF-8"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path, content))


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        read(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="is not a file"):
        read(tmp_path)
