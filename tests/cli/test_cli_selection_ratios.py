"""Selection ratios, with labels and without, and `fairsel audit --min-ratio`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed

import fairsel_fast as fs

RNG = np.random.default_rng(0)
GROUPS = np.tile(["a", "b", "c"], 1000)
Z = RNG.normal(-0.8 * (GROUPS == "b"), 1)
ROWS = pd.DataFrame({"z": Z, "g": GROUPS, "y": RNG.normal(Z) > 0, "h": ["u", "v"] * 1500})
ROWS = ROWS.assign(n=RNG.integers(1, 5, 3000), is_a=GROUPS == "a", is_u=ROWS.h == "u")
ROWS = ROWS.assign(id=np.arange(3000) // 4, said=np.where(Z > 0, "yes", "no"), sure=abs(Z))
AUDIT, LABELS = "audit rows.csv --logit z", "--label y --resamples 0 --permutations 0"


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    ROWS.to_csv("rows.csv", index=False)
    fs.ThresholdRule("logits", clear=-1.0, flag=0.5).save("rule.json")


@pytest.mark.parametrize(
    "flags",
    [
        "--group g --count n",
        "--group g --cluster id",
        "--identity is_*",
        "--group g --rule rule.json",
    ],
)
def test_labels_change_no_ratio(flags):
    found = parsed(f"{AUDIT} {flags}")["selection_ratios"]
    assert found == parsed(f"{AUDIT} {flags} {LABELS}")["selection_ratios"]
    assert all(x["ratio_low"] <= x["ratio"] <= x["ratio_high"] <= 1 for x in found)


def test_a_ratio_is_to_the_highest_share_flagged():
    shares = (Z > 0).astype(float) * ROWS.n
    shares = shares.groupby(GROUPS).sum() / ROWS.n.groupby(GROUPS).sum()
    found = fs.selection_ratios(GROUPS, logits=Z, counts=ROWS.n, coverage=1).to_frame()
    assert list(found.ratio) == pytest.approx(list(shares / shares.max()))
    assert set(found.highest) == {shares.idxmax()}


def test_predictions_may_be_words():
    words = "audit rows.csv --group g --prediction said --confidence sure --positive yes"
    assert parsed(words) == parsed(f"{AUDIT} --group g")


def test_the_range_is_that_of_every_ending():
    groups, z = np.array(list("aaaabbbbcccc")), np.array([5, 5, 5, 1, 5, -5, -5, 1, 5, 1, -1, -5.0])
    ratios = []
    for ending in itertools.product([False, True], repeat=4):
        flagged = z > 1
        flagged[abs(z) == 1] = ending
        shares = flagged.reshape(3, 4).mean(1)
        ratios.append(shares / shares.max())
    found = fs.selection_ratios(groups, logits=z, coverage=0.6).to_frame()[3:]
    assert list(found.ratio_min) == pytest.approx(np.min(ratios, 0))
    assert list(found.ratio_max) == pytest.approx(np.max(ratios, 0))


@pytest.mark.parametrize("size", [1, 5])
def test_the_intervals_hold_together_though_the_highest_is_chosen_by_chance(size):
    rng, truth, held = np.random.default_rng(1), np.array([1, 1, 1, 1, 1, 0.5]), []
    units = np.repeat(np.arange(600), size)
    for _ in range(150):
        z = (0.4 * truth[np.arange(600) % 6] - rng.random(600))[units]
        found = fs.selection_ratios(units % 6, logits=z, clusters=units, coverage=1).to_frame()
        held.append(((found.ratio_low <= truth) & (truth <= found.ratio_high)).all())
    assert np.mean(held) > 0.9


@pytest.mark.parametrize("labels", ["", LABELS])
@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ("--group g --min-ratio selection=0.8", 1, '"b" is flagged'),
        ("--each g,h --min-ratio selection=0.8", 1, '"b" is flagged'),
        ("--group h --min-ratio selection=0.8", 0, "the deferred rows could still"),
        ("--group g --where g=a --min-ratio selection=0.8", 1, "needs two groups"),
        ("--group g --cut 99 --min-ratio selection=0.8", 1, "a flagged row"),
        ("--group g --min-ratio fpr=0.8", 2, "--min-ratio takes selection"),
        ("--group g --min-ratio selection=80", 2, "at most 1"),
        ("--group g --by-label --min-ratio selection=0.8", 2, "--by-label"),
        ("--group g --logit n --logit id --min-ratio selection=0.8", 2, "--positive-class"),
    ],
)
def test_the_gate(labels, flags, status, said):
    result = fairsel(f"{AUDIT} {flags} {labels}")
    assert result.exit_code == status and said in result.output


@pytest.mark.parametrize(
    "flag", ["--fail-on fpr=0", "--report a.html", "--save-table t.csv", "--tables"]
)
def test_a_flag_that_needs_labels_is_refused_without_them(flag):
    result = fairsel(f"{AUDIT} --group g {flag}")
    assert result.exit_code == 2 and f"{flag.split()[0]} needs the true classes" in result.output
