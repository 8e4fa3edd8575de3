"""Results as data frames, as text and as HTML."""

import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.cells import cell_len

import fairsel_fast as fs
from fairsel_fast.metrics.result import Result, json_value
from fairsel_fast.metrics.uncertainty.declines import Decline

NAMES = ["\x1b[2J\n", "<b>$1 & $2</b>", "日本"]
rng = np.random.default_rng(0)
Z, Y, G = rng.normal(size=300), rng.integers(0, 2, 300), rng.choice(NAMES, 300)


def results(rows=slice(None)):
    """Three groups, points and bins, so that no shape can tell them apart."""
    labels, groups, logits = Y[rows], G[rows], Z[rows]
    audit, other = (fs.Audit(labels, groups, logits=z) for z in (logits, logits + 1))
    return {
        "areas": audit.areas(resamples=20, permutations=20),
        "curves": audit.curves(3, level=0.9),
        "gaps": fs.score_gaps(labels, groups, logits=logits, bins=3, permutations=5),
        "aucs": audit.bias_aucs(),
        "risk": audit.risk_areas(),
        "own": audit.own_coverage_gap(),
        "decisions": audit.decisions(0.5),
        "margins": audit.margins(2),
        "difference": audit.against(other, resamples=20),
        "disparities": audit.disparities(),
        "point": audit.summary(at_coverage=2 / 3, resamples=0, permutations=0).point,
    }


@pytest.fixture(scope="module")
def found():
    return results()


def assert_column(column, values):
    np.testing.assert_array_equal(column.to_numpy(), np.asarray(values).flatten())


def test_figures_by_group_make_a_row_for_each(found):
    areas, aucs, difference = found["areas"], found["aucs"], found["difference"]
    frame = areas.to_frame()
    assert frame.index.tolist() == NAMES
    assert frame["rows"].dtype == np.int64
    assert_column(frame["precision"], areas.group_precision)
    assert_column(frame["precision_high"], areas.intervals["group_precision"][1])
    assert_column(frame["p_value"], areas.group_p_value)
    assert_column(aucs.to_frame()["bpsn_auc"], aucs.bpsn_auc)
    frame = difference.to_frame()
    assert_column(frame["accuracy_difference"], frame["first_accuracy"] - frame["second_accuracy"])
    assert_column(frame["accuracy_difference_low"], difference.intervals["group_accuracy"][0])
    assert_column(found["gaps"].to_frame()["sufficiency"], found["gaps"].group_sufficiency)


def test_overall_figures_make_one_row(found):
    (row,) = found["areas"].to_frame("overall").to_dict("records")
    assert row["aurc"] == found["areas"].aurc
    assert row["accuracy_area_low"] == found["areas"].intervals["accuracy_area"][0]
    assert found["risk"].to_frame().to_dict("records") == [found["risk"].to_dict()]
    assert "p_value" not in fs.coverage_areas(Y, G, logits=Z).to_frame("overall")
    with pytest.raises(ValueError, match="by must be 'overall' for RiskAreas, not 'group'"):
        found["risk"].to_frame("group")


def test_curves_and_bins_make_a_long_table(found):
    curves, gaps = found["curves"], found["gaps"]
    frame = curves.to_frame().loc[NAMES[1]]
    assert_column(frame["accuracy"], curves.group_accuracy[1])
    assert_column(frame["accuracy_low"], curves.bands["group_accuracy"][0][1])
    assert_column(frame["overall_coverage"], curves.coverage)
    assert_column(frame["threshold"], curves.threshold)
    assert_column(curves.to_frame("point")["worst_group_accuracy"], curves.worst_group_accuracy)
    assert_column(gaps.to_frame("point")["bin_high"], gaps.bin_edges[1:])
    assert_column(gaps.to_frame("group_point")["bin_rate"], gaps.group_bin_rate)
    assert_column(found["margins"].to_frame()["counts"], found["margins"].group_counts)
    assert_column(found["point"].to_frame()["recall"], curves.group_recall[:, 1])


def test_decisions_make_a_column_for_each_label_and_decision(found):
    kept = abs(Z) >= np.sort(abs(Z))[150]
    frame = found["decisions"].to_frame().loc[NAMES[2]]
    assert frame["negatives_flagged"] == (kept & (Z > 0) & (Y == 0) & (NAMES[2] == G)).sum()
    assert frame["positives_deferred"] == (~kept & (Y == 1) & (NAMES[2] == G)).sum()


def test_disparities_make_a_row_for_each_group_and_rate(found):
    disparities = found["disparities"]
    rows = disparities.to_frame().reset_index().to_dict("records")
    places = [(rate, group) for group in range(3) for rate in range(len(disparities.rates))]
    for row, place in zip(rows, places, strict=True):
        expected = disparities.at(*place).to_dict()
        row["interval"] = [row.pop("difference_low"), row.pop("difference_high")]
        assert row.pop("testable") == disparities.testable[place]
        assert json_value(row) == expected
    many = fs.Audit(Y, np.arange(300) % 20, logits=Z).disparities()
    assert "90 of 180 rows" in str(many)
    for block in str(many).split("\n\n")[1:]:
        assert block.split()[:4] == ["group", "figure", "coverage", "positive_class"]


def test_no_layout_leaves_out_a_field(found):
    renamed = {"groups", "rates", "edges", "bin_edges", "low", "high", "counts", "group_counts"}
    renamed.add("is_of_rule")  # It is no measurement, and is neither shown nor saved.
    for result in found.values():
        shown = {column.name for column in result._layout().columns}
        for name, value in vars(result).items():
            if name not in renamed and not isinstance(value, dict | Result | None):
                assert name.removeprefix("group_") in shown


def test_a_frame_is_a_copy(found):
    frame = found["areas"].to_frame()
    frame.iloc[:, :] = 0
    assert found["areas"].group_rows.sum() == 300


@pytest.mark.parametrize("rows", [slice(None), slice(1), slice(0)])
def test_every_result_prints_without_pandas_and_names_stay_text(rows, monkeypatch):
    every = [*results(rows).values(), Decline(NAMES[1], "accuracy", 0.9, 0.5, 0.1, 20, 1e-9)]
    assert all(len(result.to_frame().columns) for result in every)
    monkeypatch.setitem(sys.modules, "pandas", None)
    for result in every:
        assert str(result).startswith(type(result).__name__)
        assert all(line.isprintable() for line in str(result).split("\n"))
        page = ElementTree.fromstring(result._repr_html_())
        tags = {element.tag for element in page.iter()}
        assert tags <= {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}
    assert NAMES[1] in page.itertext()
    assert "1.0e-09" in str(result)


def test_text_is_aligned_short_and_shows_intervals_beside_their_figures(found):
    areas = found["areas"]
    for name in "accuracy_area", "worst_group_accuracy":
        low, high = areas.intervals[name]
        assert f"{getattr(areas, name):.4f} [{low:.4f}, {high:.4f}]" in str(areas)
    for block in str(areas).split("\n\n")[1:]:
        (width,) = set(map(cell_len, block.splitlines()))
        assert width <= 100
    many = str(fs.coverage_areas(Y, np.arange(300), logits=Z))
    assert "30 of 300 groups" in many
    assert "undefined" in many
    assert len(many.splitlines()) < 50
    assert "10 of 200 points" in str(fs.coverage_curves(Y, G, logits=Z))


def test_a_result_with_no_groups_gives_its_overall_figures():
    audit = fs.Audit(Y, logits=Z)
    assert audit.areas().to_frame().accuracy_area.tolist() == [audit.areas().accuracy_area]
    assert len(audit.curves(3).to_frame()) == 3
