"""The rule that chooses among models, and `lam="auto"`."""

import json
import math
from dataclasses import replace

import pytest
import torch
from commands import fairsel, parsed
from matplotlib.figure import Figure
from torch import nn

import fairsel_fast as fs
from fairsel_fast.training import load_data, make_settings, read_run, train
from fairsel_fast.training.frontier import Candidate, FrontierBuilder, Goal
from fairsel_fast.training.search import settled, walk

AUTO = {"lam": "auto", "max_cost": 0.05, "epochs": 2, "limit": 4000, "lr": 0.01}
FLAGS = "--method parity --lam auto --max-cost 0.05 --epochs 2 --limit 4000 --lr 0.01"


def rows(size=6000, shift=1.5, count=2):
    """Group 0's logits are too high by `shift`."""
    groups, honest = torch.arange(size) % count, 2 * torch.randn(size, dtype=torch.float64)
    return (torch.rand(size) < honest.sigmoid()).long(), groups, honest + shift * (groups == 0)


def frontier(labels, groups, plain, goal=None, **others):
    builder = FrontierBuilder(labels, groups, Candidate("plain", [plain]), goal or Goal())
    points = [builder.point(Candidate(name, [logits])) for name, logits in others.items()]
    return builder.frontier(points).with_choice()


def test_the_smallest_gap_within_the_cost_is_chosen():
    labels, groups, logits = rows()
    half, whole = (logits - shift * (groups == 0) for shift in (0.7, 1.5))
    found = frontier(labels, groups, logits, half=half, whole=whole, coin=torch.randn(6000))
    assert (found.chosen, found["coin"].objection) == ("whole", "costs too much")
    exact = fs.coverage_areas(labels, groups, logits=whole, min_count=100)
    assert found["whole"].precision_gap_area == pytest.approx(exact.precision_gap_area, abs=1e-12)
    low, high = found["whole"].intervals["gain"]
    assert 0 < low < found["plain"].precision_gap_area - exact.precision_gap_area < high


def test_a_fair_model_is_seldom_given_up_for_the_luckiest_of_several():
    kept = 0
    for _ in range(12):
        labels, groups, logits = rows(3000, shift=0)
        jittered = {str(index): logits + 0.2 * torch.randn(3000) for index in range(4)}
        kept += frontier(labels, groups, logits, **jittered).chosen == "plain"
    assert kept >= 9


def test_a_model_cannot_win_by_no_longer_flagging_a_group():
    labels, groups, logits = rows(9000, count=3)
    hiding = torch.where(groups == 0, -logits.abs(), logits)
    found = frontier(labels, groups, logits, Goal(max_cost=1), hiding=hiding)
    assert found["hiding"].intervals["gain"][0] > 0
    assert (found.chosen, found["hiding"].objection) == ("plain", "flags too few in group 0")


def test_one_confident_mistake_hardly_moves_the_gap():
    labels, groups, logits = rows(shift=0)
    logits = torch.where(groups == 0, logits.clamp(max=1.5), logits)
    spoiled = logits.clone()
    spoiled[int(((groups == 0) & (labels == 0)).nonzero()[0])] = 50
    raw = [
        fs.coverage_areas(labels, groups, logits=x).precision_gap_area for x in (logits, spoiled)
    ]
    assert raw[1] - raw[0] > 0.2
    assert abs(frontier(labels, groups, logits, spoiled=spoiled)["spoiled"].gain) < 0.005


def test_a_gain_that_only_some_seeds_have_is_within_noise():
    labels, groups, logits = rows()
    builder = FrontierBuilder(labels, groups, Candidate("plain", [logits] * 2), Goal())
    mended = logits - 1.5 * (groups == 0)
    lucky, steady = (builder.point(Candidate("m", [mended, x])) for x in (logits, mended))
    assert (lucky.objection, steady.objection) == ("gain within noise", None)


def test_the_rates_are_counted_at_the_coverage():
    labels, groups, logits = rows(1000)
    rates = frontier(labels, groups, logits, Goal(coverage=0.6))["plain"].group_rates
    accepted, own = logits.abs() >= logits.abs().sort().values[400], groups == 1
    expected = {
        "fpr": (logits > 0)[own & accepted & (labels == 0)],
        "fnr": (logits <= 0)[own & accepted & (labels == 1)],
        "deferral": ~accepted[own],
        "flagged": (accepted & (logits > 0))[own],
    }
    found = {name: values[1] for name, values in rates.items()}
    assert found == pytest.approx({name: x.double().mean().item() for name, x in expected.items()})


def test_too_few_flags_keep_the_plain_model_and_still_draw():
    labels, groups, logits = rows(60)
    found = frontier(labels, groups, logits, other=-logits)
    assert (found.chosen, "cannot be measured" in found.reason) == ("plain", True)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["min_count"] == 30
    found.plot(Figure().add_subplot()).figure.draw_without_rendering()


def test_the_plot_and_the_frame_hold_the_points():
    labels, groups, logits = rows()
    found = frontier(labels, groups, logits, mended=logits - 1.5 * (groups == 0))
    ax = Figure().add_subplot()
    assert found.plot(ax) is ax
    drawn = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    place = [[found["mended"].accuracy_area, found["mended"].precision_gap_area]]
    assert drawn["mended"] == drawn["chosen on validation rows"] == place
    frame = found.to_frame()
    assert frame[frame["chosen"]]["fnr"].tolist() == found["mended"].group_rates["fnr"]


@pytest.mark.parametrize(
    ("limit", "tried"), [(3, [1, 2, 2.8, 4]), (0.3, [0.25, 0.35, 0.5, 1]), (99, [1, 2, 4, 8, 16])]
)
def test_the_walk_closes_in_on_the_limit_from_either_side(limit, tried):
    point = frontier(*rows(60))["plain"]
    points = walk(lambda lam: replace(point, lam=lam, cost=lam), 1, limit, 5, 1.5)
    assert [each.lam for each in points] == tried


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    out = tmp_path_factory.mktemp("auto") / "run"
    return out, parsed(f"train spurious {FLAGS} --out {out}")


def test_auto_saves_the_run_that_it_chose(searched):
    out, printed = searched
    points = {point["name"]: point for point in printed["search"]["points"]}
    chosen = points[printed["search"]["chosen"]]
    assert chosen["cost"] <= 0.05 < max(point["cost"] or 0 for point in points.values())
    assert chosen["precision_gap_area"] < points["erm"]["precision_gap_area"] / 2
    saved = read_run(out)
    assert saved.settings.method_options == {"lam": printed["lam"]} == {"lam": chosen["lam"]}
    again = train(saved.settings)
    assert torch.equal(again.test.logits, saved.predictions()[2])
    new = {f"x{index}": x.numpy() for index, x in enumerate(again.data.test.inputs[:5].T)}
    assert saved.predict(new)["logit"] == pytest.approx(again.test.logits[:5].numpy(), abs=1e-5)


def test_auto_resumes_without_training_and_says_what_it_chose(searched):
    out, printed = searched
    result = fairsel(f"train spurious {FLAGS} --out {out} --resume")
    assert "Epoch" not in result.stderr
    assert result.stdout.startswith(f"Chose {printed['search']['chosen']}")


def test_the_test_rows_have_no_say(searched):
    settings = make_settings("spurious", "parity", **AUTO)
    data = load_data(settings)
    spoiled = replace(data, test=replace(data.test, labels=1 - data.test.labels))
    assert train(settings, data=spoiled).search.to_dict() == searched[1]["search"]


def test_fams_falls_back_on_an_ordinary_erm_that_still_loads(tmp_path):
    settings = make_settings("spurious", "fams", lam="auto", epochs=1, limit=100)
    run = train(settings, out=tmp_path / "run")
    assert (
        run.settings
        == settled(settings, None)
        == make_settings("spurious", "erm", epochs=1, limit=100)
    )
    assert math.isnan(run.search["erm"].precision_gap_area)
    logits = read_run(tmp_path / "run").model()(run.data.test.inputs)
    torch.testing.assert_close(logits, run.test.logits)


def test_a_users_featurizer_ends_as_the_chosen_one():
    data, featurizer = load_data(make_settings("spurious", limit=1000)), nn.Linear(10, 4)
    run = train(
        make_settings("custom", lam="auto", epochs=1, lr=0.1), data=data, featurizer=featurizer
    )
    assert len(run.search.points) > 1
    torch.testing.assert_close(featurizer.state_dict(), run.method.model.featurizer.state_dict())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lam best", "a number or auto"),
        ("--lam auto --no-validation", "there are none"),
        ("--lam auto --max-cost -1", "--max-cost must be from 0 to 1"),
    ],
)
def test_bad_flags(tmp_path, flags, message):
    result = fairsel(f"train spurious {flags} --out {tmp_path / 'run'}")
    assert (result.exit_code, message in result.stderr, list(tmp_path.iterdir())) == (2, True, [])
