"""`--cluster`, repeated ids, and the classes' names."""

from pathlib import Path

import polars
import pytest
from commands import fairsel

from fairsel_fast.cli.columns import Columns

ROWS = {"y": [0, 1, 1, 0], "g": list("abab"), "z": [-1.0, 2, 3, 0.5], "word": list("nppn")}
USUAL = {"label": "y", "group": ["g"], "logit": ["z"]}


def write(name="s.csv", **columns):
    frame = polars.DataFrame(ROWS | columns)
    (frame.write_csv if name.endswith(".csv") else frame.write_parquet)(name)
    return Path(name)


@pytest.mark.parametrize("name", ["s.csv", "s.parquet"])
@pytest.mark.parametrize(
    "ids", [[10, 9, 10, 2**40], ["b", "a", " b", "c"], [2.5, 1.0, 2.5, 3.0], [0, -7, 0, 1]]
)
def test_clusters_are_codes_in_the_order_of_their_ids(name, ids):
    read = Columns(**USUAL, cluster="who", id="WHO").read(write(name, who=ids))
    assert read.arguments["clusters"].tolist() == [1, 0, 1, 2]
    assert read.notes == []


def test_clusters_come_from_either_of_two_files():
    polars.DataFrame({"id": [2, 1, 3], "ward": list("xyx"), "sex": list("ffm")}).write_csv("t.csv")
    file = write(id=[1, 2, 1, 3])
    joined = USUAL | {"group": ["sex"], "join": Path("t.csv"), "id": "id"}
    assert Columns(**joined, cluster="ward").read(file).clusters.tolist() == [1, 0, 1, 0]
    by_id = Columns(**joined, cluster="id").read(file)
    assert (by_id.clusters.tolist(), by_id.notes) == ([0, 1, 0, 2], [])
    assert "--cluster id" in Columns(**joined).read(file).notes[0]


@pytest.mark.parametrize("name", ["s.csv", "s.parquet"])
@pytest.mark.parametrize("ids", [[1, 2, None, 2], ["a", "b", " ", "a"], ["1", "2", "NA", "1"]])
def test_a_missing_cluster_is_refused(name, ids):
    with pytest.raises(ValueError, match=r"row 3.*column 'who' .*the id of a cluster"):
        Columns(**USUAL, cluster="who").read(write(name, who=ids))


@pytest.mark.parametrize("ids", [[7, None, None, 7], ["a", None, None, "a"]])
def test_repeated_ids_point_to_clusters(ids):
    read = Columns(**USUAL, id="who").read(write(who=ids))
    [note] = read.notes
    assert "1 of 4" in note and "independent" in note and "--cluster who" in note
    assert "clusters" not in read.arguments


@pytest.mark.parametrize("ids", [[1, 2, 3, 4], [None] * 4, ["a", None, None, "b"]])
def test_distinct_or_empty_ids_get_no_note(ids):
    assert Columns(**USUAL, id="who").read(write(who=ids)).notes == []


def test_calibrate_refuses_clusters_and_never_advises_them():
    write(who=[1, 1, 2, 2])
    command = "calibrate s.csv --label y --group g --logit z"
    refused = fairsel(f"{command} --cluster who")
    assert refused.exit_code == 2 and "takes no --cluster" in refused.stderr
    warned = fairsel(f"{command} --id who").stderr
    assert "independent" in warned and "--cluster" not in warned


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ({}, None),
        ({"label": "word", "positive": "p"}, ["n", "p"]),
        ({"label": "word", "classes": ["p", "n"], "logit": ["z", "y"]}, ["p", "n"]),
        ({"logit": ["Z", "y"]}, ["z", "y"]),
    ],
)
def test_classes_have_names(flags, names):
    assert Columns(**USUAL | flags).read(write()).class_names == names
