"""The shortcuts that an audit takes with many clusters, against plain sums over each cluster."""

import numpy as np
import pytest
import torch
from generated import predictions

import fairsel_fast as fs
from fairsel_fast.counts.moments import cluster_moments, residuals, summed_products
from fairsel_fast.counts.rates import OUTCOMES, RATES
from fairsel_fast.inputs.columns import read_clusters


@pytest.mark.parametrize("name", RATES)
def test_moments_give_the_products_of_two_tables_residuals(name):
    random, rate = np.random.default_rng(0), RATES[name]
    tables, values = random.random((2, 700, 3, len(OUTCOMES))), random.random(3)
    events, rest = rate.split(tables)
    expected = (events - values * (events + rest)).prod(0).sum(0)
    errors = residuals(rate, values, len(OUTCOMES))
    np.testing.assert_allclose(summed_products(errors, cluster_moments(*tables), errors), expected)


@pytest.mark.parametrize("first", [0, -7, 2**63 - 200, -(2**63)])
@pytest.mark.parametrize("stride", [1, 3])
def test_close_ids_are_numbered_in_order(first, stride):
    ids = torch.randint(60, (100,)) * stride + first
    found = read_clusters(ids, 100, ids.device)
    assert torch.equal(found, ids.unique(return_inverse=True)[1].int())


def test_each_identitys_clusters_are_counted_without_those_that_weigh_nothing():
    labels, _, logits = predictions(400)
    member, clusters = torch.rand(400, 35) < 0.1, torch.randint(150, (400,))
    kept = torch.rand(400) < 0.6
    audit = fs.Audit(labels, member, logits=logits, clusters=clusters, weights=kept.double())
    total, sizes = audit._ranked.unit_counts
    assert total == len(clusters[kept].unique())
    assert sizes.tolist() == [len(clusters[kept & own].unique()) for own in member.T]
