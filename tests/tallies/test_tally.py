"""A tally against the rows that it counts, which are generated."""

import re
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import fairsel_fast as fs
from fairsel_fast.counts.grid import Grid
from fairsel_fast.metrics.area_error import area_error

ROLES = {"label": "y", "group": "g", "logit": "z"}
GRIDS = [
    Grid("logits"),
    Grid("logits", -1.3),
    Grid("probs"),
    Grid("probs", 0.07),
    Grid("scores", 0.3),
    Grid("confidence"),
]
CASES = [
    ROLES,
    {"label": "y", "prob": "p", "cut": 0.2, "group": ["g", "age"], "bins": "age=30,50.5"},
    {"label": "share", "label_cut": 0.7, "score": "z", "cut": 1, "group": "g", "by_label": True},
    {"label": "y", "logit": "z", "identity": ["a", "b", "a&b"]},
    {"label": "y", "logit": "z", "identity": ["share", "a"], "identity_cut": 0.7},
    {"correct": "y", "confidence": "p", "group": 'odd `name`. "x"'},
    {"label": "y", "confidence": "p", "prediction": "n", "where": {"g": ["u", "v"]}},
    {"label": "y", "logit": "z", "identity": ["a", "b"], "count": "n"},
]


def generated(n=3000, seed=0, mean=-1, spread=2.5):
    random = np.random.default_rng(seed)
    z = random.normal(mean, spread, n).astype(np.float32)
    g = random.choice(["u", "v", "w"], n)
    columns = {
        "y": (random.random(n) < expit(z + (g == "u"))).astype(np.int8),
        "z": z,
        "p": expit(z.astype(float)),
        "g": g,
        "age": random.uniform(18, 80, n),
        "share": (random.integers(0, 11, n) / 10).astype(np.float32),
        "a": random.random(n) < 0.6,
        "n": random.integers(0, 4, n),
        "b": np.where(random.random(n) < 0.2, np.nan, random.random(n) < 0.7),
        'odd `name`. "x"': random.integers(0, 3, n) * 1.0,
    }
    return pd.DataFrame(columns)


def in_polars(frame):
    return pl.DataFrame({x: frame[x].to_numpy() if x != "g" else list(frame[x]) for x in frame})


def with_extremes():
    frame = generated()
    frame.loc[:5, "z"] = np.array([0, 1e-30, -1e-30, np.inf, -np.inf, 3e38], np.float32)
    frame.loc[:5, "p"] = [0, 1, 0.2, 1e-300, 1 + 1e-6, -1e-6]
    return frame


def awkward_scores(grid):
    random, cut = np.random.default_rng(0), grid.cut or 0
    scores = np.append(random.normal(cut, 5, 5000), [cut, np.inf, -np.inf, 1e300, 0, 1])
    if grid.kind == "probs":
        scores = np.append(expit(3 * scores), [cut, 5e-324])
    near = cut + np.array([-1e-9, 1e-9, -1e-4, 1e-4])
    return np.sort(np.concatenate([scores, near, np.nextafter(cut, [-1, 1])]))


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_rounding_keeps_the_order_and_each_decision(grid):
    scores = awkward_scores(grid)
    rounded = grid.rounded(scores)
    assert (rounded[1:] >= rounded[:-1]).all()
    assert ((rounded > (grid.cut or 0)) == (scores > (grid.cut or 0))).all()


@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_edge_treats_real_scores_as_its_cutoff_treats_rounded_ones(grid, sign):
    for cutoff in (0.01, 0.25, 0.5, 0.9, 0.99999):
        edge = grid.edge(cutoff, sign)
        scores = np.append(awkward_scores(grid), [edge, *np.nextafter(edge, [-1, 2])])
        accepted = sign * grid.rounded(scores) >= sign * cutoff
        assert ((sign * scores >= sign * edge) == accepted).all()


@pytest.mark.parametrize("roles", CASES)
def test_every_engine_and_format_gives_the_same_counts(roles, tmp_path):
    frame = with_extremes()
    in_polars(frame).write_parquet(tmp_path / "rows.parquet")
    frame.astype({"z": float}).to_csv(tmp_path / "rows.csv", index=False)
    counts = fs.tally(frame, **roles)
    relation = duckdb.read_parquet(str(tmp_path / "rows.parquet"))
    for other in (in_polars(frame).lazy(), relation, *tmp_path.iterdir()):
        assert fs.tally(other, **roles) == counts
    assert sum(fs.tally(part, **roles) for part in (frame[:700], frame[700:])) == counts
    counts.save(tmp_path / "counts.parquet")
    assert fs.Tally.load(tmp_path / "counts.parquet") == counts


def test_spark_gives_the_same_counts(tmp_path, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    if shutil.which("java") is None:
        pytest.skip("Spark needs Java")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    frame = with_extremes()
    in_polars(frame).write_parquet("rows.parquet")
    builder = sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.host", "127.0.0.1")
    with builder.config("spark.sql.shuffle.partitions", 2).getOrCreate() as spark:
        rows = spark.read.parquet((tmp_path / "rows.parquet").as_uri())
        for roles in CASES[1], CASES[3], CASES[5]:  # Each query takes Spark some seconds.
            assert fs.tally(rows, **roles) == fs.tally(frame, **roles)


@pytest.mark.parametrize("mean, spread", [(-3, 2.5), (0, 2), (0, 6)])
@pytest.mark.parametrize("flag, column", [("logit", "z"), ("prob", "p")])
def test_the_stated_error_bounds_the_real_one(mean, spread, flag, column):
    frame = generated(60_000, 1, mean, spread)
    audit = fs.tally(frame, label="y", group="g", **{flag: column}).audit()
    exact = fs.Audit(frame.y, frame.g, **{f"{flag}s": frame[column]}).areas()
    for name, bound in vars(audit.area_error).items():
        assert (
            np.abs(np.asarray(getattr(audit.areas(), name) - getattr(exact, name))).max() <= bound
        )
    assert audit.area_error.accuracy_area < 1e-4
    assert audit.areas().accuracy == exact.accuracy


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_holds_for_the_worst_order_within_cells(seed):
    frame = generated(300, seed, 0, 1)
    coarse = frame.z.astype(float).round() + 0.5
    is_right = (coarse > 0) == frame.y
    frame["z"] = coarse + 1e-5 * np.sign(coarse) * (is_right ^ (frame.g == "u") ^ (seed % 2 == 0))
    audit = fs.tally(frame, **ROLES).audit(min_count=1 + seed)
    exact = fs.Audit(frame.y, frame.g, logits=frame.z, min_count=1 + seed).areas()
    for name, bound in vars(audit.area_error).items():
        error = np.abs(np.asarray(getattr(audit.areas(), name) - getattr(exact, name))).max()
        assert 0 < error <= bound


def test_no_order_within_tiny_cells_passes_the_bound_and_some_reach_it():
    random, most = np.random.default_rng(0), np.zeros(3)
    for _ in range(300):
        size, min_count = random.integers(3, 9), int(random.integers(1, 3))
        levels, flagged = random.integers(1, 6, size).astype(float), random.random(size) < 0.75
        y, g = random.integers(2, size=(2, size))
        rounded, exact = (
            fs.coverage_areas(y, g, logits=np.where(flagged, x, -x), min_count=min_count)
            for x in (levels, levels + random.integers(5, size=size) / 10)
        )
        groups = [np.flatnonzero(g == name) for name in rounded.groups]
        error = area_error(rounded, levels, np.ones(size), flagged == y, flagged, groups, min_count)
        shares = [
            np.max(abs(np.asarray(getattr(rounded, name) - getattr(exact, name)))) / bound
            for name, bound in vars(error).items()
        ]
        most = np.fmax(most, shares)
    assert ((most > 0.99) & (most <= 1)).all()


def test_identities_are_compared_as_on_the_rounded_rows():
    frame = generated()
    frame["z"] = frame.z.round(1)  # Many rows then share each line.
    frame["c"] = frame.b.sample(frac=1, random_state=0).to_numpy()
    ours = fs.tally(frame, label="y", logit="z", identity="a,b,c").audit()
    rounded = Grid("logits").rounded(frame.z)
    exact = fs.Audit(frame.y, fs.Identities(frame[["a", "b", "c"]]), logits=rounded)
    assert ours.disparities().to_dict() == exact.disparities().to_dict()
    assert ours.areas().precision_gap_area == pytest.approx(exact.areas().precision_gap_area)


@pytest.mark.parametrize("flag, column", [("logit", "z"), ("prob", "p")])
@pytest.mark.parametrize(
    "options",
    [
        {"max_risk": 0.15},
        {"max_risk": {"fpr": 0.1}},
        {"max_risk": {"fpr": 0.2, "fnr": 0.2}, "positive_class": 0},
    ],
)
def test_a_certified_rule_decides_the_real_rows_as_it_counted_them(flag, column, options):
    frame = generated(20_000)
    rule = fs.tally(frame, label="y", group="g", **{flag: column}).certify_threshold(**options)
    assert rule.certificate.certified
    real = rule.count(frame.y, frame.g, **{f"{flag}s": frame[column]})
    assert real.to_dict() == rule.counts.to_dict()


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"cut": 1}, "differ in cut: 0.0 and 1.0"),
        ({"logit": None, "prob": "p"}, "kind of score: logits and probs"),
        ({"group": "a"}, "differ in group"),
    ],
)
def test_unlike_tallies_do_not_add(change, cause):
    with pytest.raises(ValueError, match=cause):
        fs.tally(generated(), **ROLES) + fs.tally(generated(), **ROLES | change)


@pytest.mark.parametrize(
    "column, value, roles, expected",
    [
        ("z", np.nan, ROLES, "a number"),
        ("p", 1.2, {"label": "y", "prob": "p"}, "a probability"),
        ("y", 2, ROLES, "0 or 1"),
        ("g", "", ROLES, "a group"),
        ("b", 3, CASES[3], "0 or 1"),
        ("n", 2**40, {"label": "y", "logit": "z", "identity": ["a", "b", "n"]}, "0 or 1"),
        ("share", 55, CASES[2], "a share"),
        ("age", np.nan, CASES[1], "a group"),
        ("share", np.nan, CASES[2], "a number"),
        ("p", np.nan, {"label": "y", "prob": "p"}, "a probability"),
        ("n", -1, CASES[-1], "a count of rows"),
    ],
)
def test_a_bad_cell_is_refused_with_its_place(column, value, roles, expected, tmp_path):
    frame = generated(100)
    frame["n"] %= 2
    frame.loc[41, column] = value
    with pytest.raises(ValueError, match=f"row 42: column '{column}' .*; expected {expected}"):
        fs.tally(frame, **roles)
    in_polars(frame).write_parquet(path := str(tmp_path / "rows.parquet"))
    for other in (path, pl.scan_parquet(path), duckdb.read_parquet(path)):
        with pytest.raises(ValueError, match=f"column '{column}' .*; expected {expected}"):
            fs.tally(other, **roles)


def test_a_column_of_lists_is_refused_with_the_way_on(tmp_path):
    pl.DataFrame({"y": [0], "z": [[0.1, 0.2, 0.3]]}).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match="give a confidence and a prediction"):
        fs.tally(tmp_path / "rows.parquet", label="y", logit="z")


@pytest.mark.parametrize("rows", [2**21 - 1, 2**21, 2**22])
def test_identities_of_millions_of_tied_rows_are_counted_exactly(rows, tmp_path):
    flags = "1 AS a, (range < 5)::INT AS b, true AS c, nullif(range % 2, 1) AS d"
    duckdb.sql(f"SELECT 0 AS y, 1.5 AS z, {flags} FROM range({rows})").write_parquet(
        path := str(tmp_path / "rows.parquet")
    )
    counts = fs.tally(path, label="y", logit="z", identity=list("abcd")).lines.counts
    assert counts.tolist() == [[rows, rows, 5, rows, 0, 0, 0, 0, rows // 2]]


def test_a_missing_score_is_found_though_the_statistics_omit_it(tmp_path):
    """Every other score is above the cut, so the engine may settle the comparison unread."""
    pl.DataFrame({"y": [0, 1, 1], "z": [0.7, float("nan"), 0.9]}).write_parquet(
        path := tmp_path / "rows.parquet"
    )
    for kind in {"logit": "z"}, {"prob": "z"}, {"score": "z", "cut": 0.1}:
        with pytest.raises(ValueError, match="row 2: column 'z'"):
            fs.tally(path, label="y", **kind)


def test_what_would_be_miscounted_is_refused(tmp_path):
    frame = generated(200)
    fs.tally(frame, **ROLES).save(saved := tmp_path / "counts.parquet")
    with pytest.raises(ValueError, match="is a tally, not rows"):
        fs.tally([frame, saved], **ROLES)
    with pytest.raises(ValueError, match="lists no value of 'n'"):
        fs.tally(frame, **ROLES, where={"n": []})
    with pytest.raises(ValueError, match="cast it to a date or to text"):
        fs.tally(in_polars(frame).with_columns(g=pl.col("n").cast(pl.Datetime)), **ROLES)
    with pytest.raises(ValueError, match="cut-offs by 'age' need the rows"):
        fs.tally(frame, **CASES[1]).certify_threshold(max_risk=0.3, by="age")


@pytest.mark.parametrize("cell", ["", "NA", "nan"])
def test_a_missing_count_can_be_dropped(cell, tmp_path, caplog):
    (path := tmp_path / "rows.csv").write_text(f"y,g,z,n\n1,a,1,5\n0,a,-1,7\n0,b,2,{cell}\n")
    assert fs.tally(path, **ROLES, count="n", drop_missing=True).rows == 12
    assert "1 in 'n'" in caplog.text
    with pytest.raises(ValueError, match=r"column 'n' .*; expected a count"):
        fs.tally(path, **ROLES, count="n")
    path.write_text("y,g,z,n\n1,a,1,5\n0,b,2,many\n")
    with pytest.raises(ValueError, match="holds 'many'"):
        fs.tally(path, **ROLES, count="n", drop_missing=True)


def test_each_bound_is_printed_under_its_own_name():
    error = fs.tally(generated(), label="y", logit="z").audit().area_error
    assert error.to_frame().iloc[0].to_dict() == pytest.approx(vars(error), nan_ok=True)
    assert "group_accuracy_area" in str(error)


def test_counted_lines_tally_as_their_rows_do():
    frame = generated()
    rows = frame.loc[frame.index.repeat(frame.n)]
    assert fs.tally(frame, **CASES[-1]) == fs.tally(rows, **CASES[-1] | {"count": None})


def test_a_tally_of_version_1_still_loads_and_adds():
    saved = fs.Tally.load(Path(__file__).with_name("version_1.parquet"))
    z = np.arange(-40, 41) / 7
    rows = {"y": np.arange(81) % 3 > 0, "g": np.arange(81) % 2, "z": z}
    assert saved == fs.tally(rows, **ROLES)
    assert (saved + saved).audit().areas().rows == 162


def test_the_sql_in_the_docs_rounds_as_a_tally_does():
    page = (Path(__file__).parents[2] / "docs/scale.md").read_text("utf-8")
    [query] = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    frame, db = generated(), duckdb.connect()
    frame.loc[:1, "z"] = np.array([0, 1e-30], np.float32)
    db.register("predictions", frame)
    theirs = db.sql(query).order("g, y, z").fetchnumpy()
    assert fs.tally(theirs, **ROLES, count="n") == fs.tally(frame, **ROLES)
    ours = fs.tally(frame, **ROLES).table()
    assert theirs["z"].tolist() == ours["z"].tolist()
    assert theirs["n"].tolist() == ours["count"].tolist()


@pytest.mark.parametrize("kind, flag, column", [("logits", "logit", "z"), ("probs", "prob", "p")])
def test_the_metric_of_fixed_size_sums_over_ranks(kind, flag, column):
    pytest.importorskip("torchmetrics")
    from fairsel_fast.integrations.torchmetrics import TalliedCoverageMetric

    frame = generated().assign(g=lambda x: x.g.map({"u": 0, "v": 1, "w": -1}))
    other = TalliedCoverageMetric(kind, 2)
    metric = TalliedCoverageMetric(
        kind,
        2,
        dist_sync_fn=lambda own, group: [own, other.counts],
        distributed_available_fn=lambda: True,
    )
    shape = metric.counts.shape
    for each, part in (metric, frame[:500]), (metric, frame[500:900]), (other, frame[900:]):
        each.update(part[column].to_numpy(), part.y.to_numpy(), part.g.to_numpy())
    audit = fs.tally(frame, label="y", group="g", unknown_group=-1, **{flag: column}).audit()
    for name, value in metric.compute().items():
        assert value.item() == pytest.approx(getattr(audit.areas(), name), abs=1e-12)
    assert metric.audit().area_error.to_dict() == pytest.approx(audit.area_error.to_dict())
    with pytest.raises(ValueError, match="a group from 0 to 1"):
        metric.update([0.5], [1], [2])
    assert (metric.counts.shape, metric.counts.sum()) == (shape, 900)
    assert TalliedCoverageMetric(kind)([0.9, 0.8], [1, 0])["accuracy"] == 0.5
