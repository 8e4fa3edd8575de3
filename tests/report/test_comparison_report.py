"""A comparison's tables and figures, from predictions written by hand."""

import io
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from full_disk import room_for
from matplotlib import rc_context
from matplotlib.figure import Figure
from rich.console import Console

from fairsel_fast.report.comparison import comparison_report
from fairsel_fast.report.comparison_files import PICTURES, save_comparison
from fairsel_fast.report.figures import comparison_figures
from fairsel_fast.report.figures.abstention import signed_confidence, tradeoff
from fairsel_fast.training import UNKNOWN, Split, Splits
from fairsel_fast.training.comparison.results import Comparison, Row, Trial
from fairsel_fast.training.evaluation import evaluate

LABELS = [1, 1, 0, 0, 1, 0]
GROUPS = [0, 1, 0, 1, 0, 1]
LOGITS = [4.0, 3, 2, 2, 1, -1]  # The accuracy area is 13/18, and the gap area 1/15.
NONE_FOR_B = [4.0, -3, 2, -2, 1, -1]


def made(*seeds, names=("a", "b"), labels=LABELS, groups=GROUPS, lams=(None,), **extra):
    """A comparison whose every row has these logits, a list for each seed."""
    rows = Split(torch.zeros(len(labels)), torch.tensor(labels), torch.tensor(groups))
    data = Splits(rows, None, rows, list(names))

    def trial(seed, logits):
        metrics = evaluate(logits, rows, data).to_dict() | {"warnings": [], "train_seconds": 1}
        return Trial(seed, Path(), metrics | extra, lambda: (rows.labels, rows.groups, logits))

    trials = [trial(seed, torch.as_tensor(logits)) for seed, logits in enumerate(seeds)]
    options = [{} if lam is None else {"lam": lam} for lam in lams]
    return Comparison("toy", list(names), 1, [Row("m", x, x, trials) for x in options], [])


def printed(comparison):
    console = Console(file=io.StringIO(), width=80)
    console.print(comparison_report(comparison))
    return " ".join(console.file.getvalue().split())


def test_the_table_gives_the_mean_and_the_sample_deviation():
    perfect = [1.0, 1, -1, -1, 1, -1]
    mean, deviation = (13 / 18 + 1) / 2, (5 / 18) / math.sqrt(2)
    assert f"{mean:.3f} ± {deviation:.3f} 0.033 ± 0.047 " in printed(made(LOGITS, perfect))
    assert "m 0.722 0.067 " in printed(made(LOGITS))


def test_a_seed_with_no_positives_for_a_group_is_flagged_everywhere():
    comparison = made(LOGITS, NONE_FOR_B)
    text = printed(comparison)
    assert "! m: precision is never defined for b (seed 1)" in text
    assert "the gap is defined in only 1 of 2 seeds" in text
    (result,) = comparison.to_dict()["results"]
    assert result["precision_gap_area"]["values"] == [pytest.approx(1 / 15), None]
    assert [run["undefined_groups"] for run in result["runs"]] == [[], ["b"]]
    figures = comparison_figures(comparison)
    assert "b (1 of 2 seeds)" in figures["precision"].axes[0].texts[0].get_text()
    assert "never defined" in figures["tradeoff"].axes[0].texts[0].get_text()


def test_a_third_group_cannot_hide_behind_a_defined_gap():
    text = printed(made(LOGITS, names="abc", groups=[0, 1, 0, 1, 0, 2]))
    assert "0.067" in text
    assert "never defined for c (seed 0)" in text


@pytest.mark.parametrize(("copies", "flagged"), [(14, True), (15, False)])
def test_few_positives_are_flagged(copies, flagged):
    text = printed(made(LOGITS * copies, labels=LABELS * copies, groups=GROUPS * copies))
    assert ("!" in text) == flagged


def test_warnings_and_reweighted_figures_are_passed_on():
    reweighted = {"accuracy_area": 0.123, "precision_gap_area": None}
    text = printed(made(LOGITS, LOGITS, warnings=["heads lag"], reweighted=reweighted))
    assert "m warned in seeds 0, 1. The first: heads lag" in text
    assert "m 0.123 ± 0.000 undefined" in text


def test_each_kind_of_warning_is_given_once_with_its_own_seeds():
    comparison = made(LOGITS, LOGITS, LOGITS, lams=(1, 2))
    said = [["a group is rare"], ["a group is rare", "heads lag by 0.25"], ["heads lag by 1e-3"]]
    for trial, warnings in zip(comparison.rows[0].trials, said, strict=True):
        trial.metrics["warnings"] = warnings
    text = printed(comparison)
    assert "warned in seeds 0, 1. The first: a group is rare" in text
    assert "warned in seeds 1, 2. The first: heads lag by 0.25" in text
    assert text.count("warned") == 2


def test_the_lines_are_the_curves():
    figures = comparison_figures(made(LOGITS))
    (accuracy,) = figures["accuracy"].axes[0].lines
    by_sixths = {round(6 * x): y for x, y in accuracy.get_xydata()}
    assert by_sixths == pytest.approx({1: 1, 2: 1, 4: 1 / 2, 6: 2 / 3})
    a, b = (line.get_ydata()[[0, -1]] for line in figures["precision"].axes[0].lines)
    np.testing.assert_allclose([a, b], [[1, 2 / 3], [math.nan, 1 / 2]])
    point = figures["tradeoff"].axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(point.astype(float), [[13 / 18, 1 / 15]])


def test_the_tradeoff_draws_the_gap_that_one_row_cannot_move():
    groups, logits = torch.arange(2000) % 2, 2 * torch.randn(2000)
    logits = torch.where(groups == 0, logits.clamp(max=1.5), logits)
    labels = (torch.rand(2000) < logits.sigmoid()).long()
    logits[0], labels[0] = 50, 0
    comparison = made(logits, labels=labels.tolist(), groups=groups.tolist())
    (panel,) = tradeoff(comparison).axes
    drawn = float(panel.lines[0].get_ydata()[0])
    assert drawn == comparison.frontiers["test"]["m"].precision_gap_area
    assert drawn < comparison.rows[0].spread("precision_gap_area").mean - 0.1
    assert panel.get_title().endswith("from 100 flags")
    assert tradeoff(made(LOGITS)).axes[0].get_title().endswith("from 1 flag")


def test_a_model_with_enough_flags_has_one_printed_gap():
    groups, logits = torch.arange(2000) % 2, 2 * torch.randn(2000)
    logits = torch.where(groups == 0, logits.clamp(max=1.5), logits)
    labels = (torch.rand(2000) < logits.sigmoid()).long()
    logits[0], labels[0] = 50, 0
    comparison = made(logits, labels=labels.tolist(), groups=groups.tolist())
    text, (saved,) = printed(comparison), comparison.to_dict()["results"]
    assert f"{comparison.frontiers['test']['m'].precision_gap_area:.3f}" in text
    assert f"{saved['precision_gap_area']['mean']:.3f}" not in text


def test_a_group_with_no_test_rows_shifts_no_other():
    figure = comparison_figures(made(LOGITS, names="xab", groups=[1, 2, 1, 2, 1, UNKNOWN]))
    precision = figure["precision"]
    assert [text.get_text() for text in precision.legends[0].get_texts()] == ["a", "b"]
    ends = {line.get_color(): line.get_ydata()[-1] for line in precision.axes[0].lines}
    colours = [handle.get_color() for handle in precision.legends[0].legend_handles]
    assert [ends[colour] for colour in colours] == pytest.approx([2 / 3, 1 / 2])


def test_margins_are_signed_confidences():
    assert signed_confidence(torch.tensor(LABELS), torch.tensor(LOGITS)).tolist() == [
        2,
        1.5,
        -1,
        -1,
        0.5,
        0.5,
    ]
    three = torch.tensor([[4.0, 0, 0], [4.0, 0, 0]])
    assert signed_confidence(torch.tensor([0, 2]), three).tolist() == pytest.approx([2, -2])


def test_the_mass_left_of_zero_is_the_error_rate():
    logits = torch.randn(4000) + 1
    figure = comparison_figures(made(logits, labels=[1] * 4000, groups=[0, 1] * 2000))["margins"]
    density, edges, _ = figure.axes[0].patches[0].get_data()
    wrong = (density * np.diff(edges))[edges[1:] <= 0].sum()
    assert wrong == pytest.approx((logits[::2] < 0).float().mean().item(), abs=0.003)


def test_a_sweep_is_one_line_in_the_order_of_lam():
    figure = comparison_figures(made(LOGITS, lams=(10, 0.7, 3)))["tradeoff"]
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["m λ=0.7", "m λ=3", "m λ=10"]
    assert len({handle.get_marker() for handle in legend.legend_handles}) == 3
    assert len(figure.axes[0].lines[0].get_xdata()) == 3


@pytest.mark.filterwarnings("error")
def test_names_stay_text():
    names = ["$\\frac$ [/bold]", "_hidden\x1b[2J"]
    comparison = replace(made([-1.0] * 6, names=names), dataset="$\\oops$ [red]")
    text = printed(comparison)
    assert all(part in text for part in (names[0], repr(names[1]), comparison.dataset))
    with rc_context({"text.usetex": True}):
        figures = comparison_figures(comparison)
    shown = [text.get_text() for text in figures["margins"].legends[0].get_texts()]
    assert shown == [names[0], repr(names[1])]
    for figure in figures.values():
        figure.draw_without_rendering()  # A formula that does not parse would raise here.


def test_of_many_groups_the_largest_are_named():
    groups = [group for group in range(30) for _ in range(group + 1)]
    comparison = made(torch.randn(465), names=range(30), labels=[1] * 465, groups=groups)
    figure = comparison_figures(comparison)["precision"]
    shown = [text.get_text() for text in figure.legends[0].get_texts()]
    assert (shown, len(figure.axes[0].lines)) == (["27", "28", "29", "27 others"], 30)


# Two bins of ten rows. Group a has 1 and 4 positives of 5 in them, and group b has 3 and 4.
TWO_BINS = {
    "labels": [1, 0, 0, 0, 0, 1, 1, 1, 0, 0] + [1, 1, 1, 1, 0] * 2,
    "groups": ([0] * 5 + [1] * 5) * 2,
}
QUARTERS = [-math.log(3)] * 10 + [math.log(3)] * 10


def test_the_sufficiency_gap_is_printed_and_drawn_beside_chance():
    comparison = made(QUARTERS, QUARTERS, **TWO_BINS)
    null = comparison.to_dict()["results"][0]["null_sufficiency_gap"]["mean"]
    assert f"m ! 0.700 ± 0.000 0.100 ± 0.000 {null:.3f} 5 " in printed(comparison)
    figures = comparison_figures(comparison)
    *_, point, stem, _ = figures["sufficiency"].axes[0].lines
    np.testing.assert_allclose(point.get_xydata(), [[0.7, 0.1]])
    np.testing.assert_allclose(stem.get_ydata(), [null, 0.1])

    (panel,) = figures["subgroups"].axes
    assert [tick.get_text() for tick in panel.get_yticklabels()] == ["a (10)", "b (10)"]
    np.testing.assert_allclose(panel.lines[1].get_xydata(), [[0.1, 0], [0.1, 1]], atol=1e-12)

    _, *curves = (line.get_xydata() for line in figures["reliability"].axes[0].lines)
    expected = [[[0.25, low], [0.75, 0.8]] for low in (0.2, 0.6, 0.4)]
    np.testing.assert_allclose(curves, expected, atol=1e-7)


def test_of_200_groups_the_unfair_one_is_named():
    groups, logits = torch.arange(30_000) % 200, torch.randn(30_000)
    labels = torch.rand(30_000) < (logits + 3 * (groups == 150)).sigmoid()
    names = [f"r{group}" for group in range(200)]
    comparison = made(logits, names=names, labels=labels.long().tolist(), groups=groups.tolist())
    figures = comparison_figures(comparison)
    (panel,) = figures["subgroups"].axes
    assert [len(line.get_xdata()) for line in panel.lines[:2]] == [199, 1]
    assert [text.get_text() for text in panel.texts] == ["group r150"]
    reliability = figures["reliability"]
    assert reliability.legends[0].get_texts()[0].get_text() == "r150"
    assert (len(reliability.axes[0].lines), len(reliability.axes[0].collections)) == (5, 1)


@pytest.mark.filterwarnings("error")
def test_test_rows_with_no_known_group_are_still_drawn():
    comparison = made(LOGITS, groups=[UNKNOWN] * 6)
    assert comparison.to_dict()["results"][0]["group_sufficiency_gap"] == [None, None]
    assert "m ! 0.667 undefined undefined" in printed(comparison)
    comparison_figures(comparison)["subgroups"].draw_without_rendering()


def test_a_disk_that_fills_at_the_last_picture_leaves_the_earlier_comparison(tmp_path, monkeypatch):
    figures = {name: Figure((0.1, 0.1)) for name in PICTURES}
    monkeypatch.setattr("fairsel_fast.report.figures.comparison_figures", lambda _: figures)
    save_comparison(made(LOGITS), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    figures = {name: Figure((0.2, 0.2)) for name in PICTURES}
    figures["reliability"] = noisy = Figure((1, 1))
    noisy.figimage(np.random.default_rng(0).random((130, 130, 3)))
    with pytest.raises(OSError, match=r"reliability\.png"), room_for(10_000):
        save_comparison(made(NONE_FOR_B), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
