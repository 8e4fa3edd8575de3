"""Adult by race and sex, and the generated set whose true gap is known."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit

import fairsel_fast as fs
from fairsel_fast.data import adult_race_sex, many_groups


def test_adult_has_ten_groups_and_is_not_thinned():
    data = adult_race_sex.load()
    assert [len(split) for split in data.named().values()] == [25_162, 5_000, 15_060]
    assert (len(data.group_names), data.group_names[4]) == (10, "Black Female")
    facts = data.preprocessing
    columns = [*facts["numbers"], *(x for seen in facts["categories"].values() for x in seen)]
    for group, name in enumerate(data.group_names):
        both = data.test.inputs[:, [columns.index(word) for word in name.split()]].all(1)
        assert both.equal(data.test.groups == group)


def test_the_generated_labels_follow_the_true_probabilities():
    data = many_groups.load()
    counts = data.train.group_sizes(len(data.group_names))
    assert (len(counts), counts.min(), counts.max(), counts.sum()) == (200, 10, 90, 10_000)
    probs = many_groups.true_probs(data.test.inputs, data.test.groups)
    errors, variances = (
        x.view(200, -1).sum(1) for x in (data.test.labels - probs, probs * (1 - probs))
    )
    assert 0.01 < stats.chi2(200).sf((errors**2 / variances).sum()) < 0.99


def test_a_limit_that_loses_a_group_is_named():
    with pytest.raises(ValueError, match="a limit of 100 leaves no row of group"):
        many_groups.load().limited(100)


def exact_gap(direction):
    """Of the score `direction` · x, by quadrature: it and a group's logit are jointly normal."""
    centres, weights, biases = (x.numpy() for x in many_groups.rules())
    norm, means = np.linalg.norm(direction), centres @ direction
    slopes = weights @ direction / norm
    rest = np.sqrt((weights**2).sum(1) - slopes**2)
    nodes, masses = np.polynomial.hermite_e.hermegauss(15)
    points, widths = np.polynomial.legendre.leggauss(20)
    edges = np.r_[-20, np.log(np.arange(1, 10) / np.arange(9, 0, -1)), 20]
    gap = 0
    for low, high in pairwise(edges):
        t = ((low + high + (high - low) * points) / 2 - means[:, None]) / norm
        density = stats.norm.pdf(t) * widths * (high - low) / 2 / norm / 200
        logits = ((weights * centres).sum(1) + biases)[:, None] + slopes[:, None] * t
        probs = expit(logits[:, :, None] + rest[:, None, None] * nodes) @ masses / masses.sum()
        shares, positives = density.sum(1), (density * probs).sum(1)
        gap += np.abs(positives - shares * positives.sum() / shares.sum()).sum()
    return gap


def test_the_estimated_gap_is_too_high_on_few_rows_and_nears_the_true_one():
    direction = many_groups.rules().weights.mean(0)
    truth = exact_gap(direction.numpy())
    found = many_groups.true_gap(lambda x: x.double() @ direction)
    assert found == pytest.approx(truth, abs=1e-3)

    def excess(rows_each):
        rows = many_groups.generate(rows_each, seed=9)
        logits = rows.inputs.double() @ direction
        return fs.score_gaps(rows.labels, rows.groups, logits=logits).sufficiency - truth

    assert excess(50) > 0.05 > excess(200) > 0.015 > 0.007 > excess(1500) > 0


def test_a_score_that_knows_nothing_has_the_gap_of_the_base_rates():
    rows = many_groups.generate(500, seed=4)
    rates = many_groups.true_probs(rows.inputs, rows.groups).view(200, -1).mean(1)
    found = many_groups.true_gap(lambda x: torch.zeros(len(x)), rows_each=500)
    assert found == pytest.approx((rates - rates.mean()).abs().mean().item(), abs=1e-12)
