"""Every format gives the values of the plain CSV file, or a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import polars
import pytest

from fairsel_fast.tables.header import ColumnNames
from fairsel_fast.tables.predictions.fractions import cut_columns
from fairsel_fast.tables.table import Table

COLUMNS = {"label": [1, 0, 1], "group": ["a", "é", "a"], "score": [0.1, -1.5, 1 + 2**-52]}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
CSV = polars.DataFrame(COLUMNS).write_csv().encode()
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def npz(save=np.savez, **changes):
    buffer = io.BytesIO()
    save(buffer, **{**COLUMNS, **changes})
    return buffer.getvalue()


def opened(folder, name, content, columns=tuple(COLUMNS)):
    (folder / name).write_bytes(content)
    return Table(folder / name, columns)


def values(table):
    numbers = {name: table.numbers(name).tolist() for name in ("label", "score")}
    names, codes = table.categories("group")
    return {**numbers, "group": [names[code] for code in codes]}


SAVED = {
    "s.tsv": CSV.replace(b",", b"\t"),
    "s.CSV.GZ": gzip.compress(CSV),
    "two members.csv.gz": gzip.compress(CSV[:25]) + gzip.compress(CSV[25:]),
    "s.csv.bz2": bz2.compress(CSV),
    "title.csv.xz": lzma.compress(b"Scores\n" + CSV),
    "s.csv.zip": zipped(**{"out/s.csv": CSV, "__MACOSX/._s.csv": b"\0"}),
    "s.jsonl": LINES,
    "s.ndjson.gz": gzip.compress(LINES),
    "windows.jsonl": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n"),
    "other keys.jsonl": LINES.replace(b'{"label": 0', b'{"a/b": {"label": 5}, "label": false'),
    "mac.jsonl": LINES.replace(b"\n", b"\r"),
    "powershell.jsonl": LINES.decode().encode("utf-16"),
    "lines.log": LINES,
    "lines.json": LINES,
    "misnamed.jsonl": json.dumps(ROWS).encode(),
    "list.json": json.dumps(ROWS, indent=2).encode(),
    "s.npz": npz(),
    "packed.npz": npz(np.savez_compressed, classes=["no", "yes"], seed=0),
    "bytes.npz": npz(group=[x.encode() for x in COLUMNS["group"]], label=[True, False, True]),
    "shapes.npz": npz(score=np.array(COLUMNS["score"], ">f8")[:, None], other=[None] * 3),
}


@pytest.mark.parametrize("name", SAVED)
def test_formats_agree(tmp_path, name):
    assert values(opened(tmp_path, name, SAVED[name])) == COLUMNS


REFUSED = {
    "cut.csv.gz": (gzip.compress(CSV + b"1,a,1\n" * 9999)[:-9], "cannot unpack"),
    "plain.csv.bz2": (CSV, "cannot unpack"),
    "two.zip": (zipped(a=CSV, b=CSV), "holds 2 files"),
    "s.xlsx": (zipped(a=b""), "save the sheet as CSV"),
    "s.pkl": (b"\x80", "pickle"),
    "cut.jsonl": (b"\n" + LINES[:-9], "line 4 is not whole JSON"),
    "list.jsonl": (LINES + b"\n[1, 2]\n", r"row 4 \(line 5\) has no keys"),
    "twice.jsonl": (LINES + b'{"label": 1, "label": 0}', "a key twice"),
    "gap.jsonl": (LINES + b'{"label": 1}', r"row 4 \(line 4\): column 'score' is empty"),
    "bytes.jsonl": (LINES + b'{"group": "\x81"}', "UTF-8"),
    "typo.jsonl": (LINES.replace(b"score", b"scores"), "Did you mean 'scores'"),
    "empty.jsonl": (b"", "is empty"),
    "objects.npz": (npz(group=np.array(COLUMNS["group"], object)), r"\.astype\(str\)"),
    "short.npz": (npz(score=[1.0]), r"'score' has shape \[1\]; expected \[3\]"),
    "complex.npz": (npz(score=[1j] * 3), "complex128"),
    "cut.npz": (npz()[:-30], "cannot read"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(ValueError, match=message) as caught:
        values(opened(tmp_path, name, content))
    assert name in str(caught.value)


def test_a_late_fraction_in_json_is_not_rounded(tmp_path):
    table = opened(tmp_path, "s.jsonl", b'{"x": 1}\n' * 30_000 + b'{"x": 0.4, "y": NaN}', "xy")
    assert table.numbers("x")[-2:].tolist() == [1, 0.4]
    assert np.isnan(table.numbers("y", allow_missing=True)).all()


def test_a_matrix_is_columns_in_order(tmp_path):
    matrix = np.arange(36.0).reshape(3, 12)
    table = opened(tmp_path, "s.npz", npz(z=matrix))
    found = [table.numbers(name) for name in ColumnNames(table.names).matching(["z"])]
    np.testing.assert_array_equal(np.column_stack(found), matrix)


def test_lists_as_python_and_numpy_print_them(tmp_path):
    content = b'z\n"[1, 2.5, -3]"\n"[ 1.   2.5\n -3. ]"\n'
    assert opened(tmp_path, "s.csv", content, "z").matrix("z").tolist() == [[1, 2.5, -3]] * 2
    for odd in (b"[1 ... 3]", b'"[1,5 2,5]"', b"[1 2]"):
        with pytest.raises(ValueError, match=r"row 3 .* a list of numbers"):
            opened(tmp_path, "s.csv", content + odd, "z").matrix("z")


@pytest.fixture
def parts(tmp_path):
    """The second part has its columns in another order, and only the third has fractions."""
    folder = tmp_path / "out [1]"
    (folder / "_temporary").mkdir(parents=True)
    polars.DataFrame({"x": [1, 2], "g": ["a", "b"]}).write_parquet(folder / "part-1.parquet")
    polars.DataFrame({"g": ["c"], "x": [3]}).write_parquet(folder / "part-2.parquet")
    polars.DataFrame({"x": [4.5], "g": ["d"]}).write_parquet(folder / "part-10.parquet")
    (folder / "_temporary" / "part-1.parquet").write_bytes(b"PAR1")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.mark.parametrize("pattern", ["out [1]", "out*/part-*.parquet", "out*/*"])
def test_parquet_parts_are_one_table(parts, pattern):
    table = Table(parts.parent / pattern, ["x", "g"])
    assert (table.numbers("x").tolist(), table.texts("g")) == ([1, 2, 3, 4.5], list("abcd"))
    assert f"row 1 of {parts / 'part-10.parquet'}" in str(table.cell_error("x", 3, "another"))


def test_parts_that_differ_are_refused(parts):
    polars.DataFrame({"x": [5]}).write_parquet(parts / "part-11.parquet")
    with pytest.raises(ValueError, match=r"part-11\.parquet has the column 'g'"):
        Table(parts, ["x"])
    (parts / "part-11.parquet").write_bytes(CSV)
    with pytest.raises(ValueError, match=r"part-11\.parquet is not Parquet"):
        Table(parts, ["x"])
    with pytest.raises(ValueError, match="no file matches"):
        Table(parts.parent / "*.pq", ["x"])


def test_a_cut_reads_every_type_alike(tmp_path):
    shares = [0.7, 0.69, None, 1.0, 0.0, float("nan")]
    columns = {
        "double": shares,
        "single": polars.Series(shares, dtype=polars.Float32),
        "text": ["0.7", " .69 ", None, "1", "0", "nan"],
        "typed": ["0,7", "0,69", " ", "yes", "FALSE", "N/A"],
    }
    polars.DataFrame(columns).write_parquet(tmp_path / "s.parquet")
    for found in cut_columns(Table(tmp_path / "s.parquet", []), list(columns), 0.7):
        assert found.reached().tolist() == [1, 0, 0, 1, 0, 0]
        assert found.filled().tolist() == [1, 1, 0, 1, 1, 0]


def test_rows_are_taken_in_order_from_a_long_file(tmp_path):
    rows, x = np.random.default_rng(0).integers(300_000, size=200_000), np.arange(300_000)
    frame = polars.DataFrame({"x": x, "y": np.column_stack([x, -x])})
    frame.write_parquet(tmp_path / "s.parquet", row_group_size=20_000)
    table = Table(tmp_path / "s.parquet", ["x"])
    table.take(rows)
    np.testing.assert_array_equal(table.numbers("x"), rows)
    np.testing.assert_array_equal(table.matrix("y"), np.column_stack([rows, -rows]))
    assert table.texts("x") == list(map(str, rows))
    assert f"row {rows[7] + 1}: column 'x' holds '{rows[7]}'" in str(table.cell_error("x", 7, ""))
