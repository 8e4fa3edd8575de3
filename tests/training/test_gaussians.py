"""The Gaussian network and the divergences, against references that share no code with them."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Normal, kl_divergence

from fairsel_fast.nn.gaussian import DIVERGENCES, GaussianNetwork


def gaussians(*shape):
    means, log_variances = torch.randn(2, *shape, 7, dtype=torch.float64)
    return torch.stack([means / 10, log_variances - 5], -2)


def normal(gaussian):
    return Normal(gaussian[..., 0, :], gaussian[..., 1, :].exp().sqrt())


def transport(posterior, prior):
    """The cost of moving each quantile of one to that of the other, by exact quadrature."""
    points, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(3))
    ours, theirs = normal(posterior), normal(prior)
    moves = (ours.loc - theirs.loc)[..., None] + (ours.scale - theirs.scale)[
        ..., None
    ] / 0.08 * points
    return (moves**2 @ (weights / weights.sum())).sum(-1)


REFERENCES = {
    "kl": lambda posterior, prior: kl_divergence(normal(posterior), normal(prior)).sum(-1),
    "wasserstein": transport,
}


@pytest.mark.parametrize("name", DIVERGENCES)
def test_a_divergence_and_its_gradients_match_the_reference(name):
    divergence, pair = DIVERGENCES[name], (gaussians(3), gaussians())
    posterior, prior = (each.clone().requires_grad_() for each in pair)
    found, expected = divergence(posterior, prior), REFERENCES[name](posterior, prior)
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=0)
    gradients = [torch.autograd.grad(x.sum(), (posterior, prior)) for x in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-10, atol=0)

    by_hand = torch.empty_like(pair[0])
    divergence.gradient(pair[1], 0.3)(pair[0], pair[0][:, 1].exp(), by_hand)
    torch.testing.assert_close(by_hand, 0.3 * gradients[1][0], rtol=1e-10, atol=0)
    assert divergence(prior, prior) == 0


@pytest.mark.parametrize("name", DIVERGENCES)
def test_the_centre_pulls_a_prior_as_all_the_posteriors_do(name):
    divergence, posteriors, prior = DIVERGENCES[name], gaussians(5), gaussians().requires_grad_()
    centre = divergence.centre(divergence.moments(posteriors).mean(0))
    found = torch.autograd.grad(divergence(centre, prior), prior)
    expected = torch.autograd.grad(REFERENCES[name](posteriors, prior).mean(), prior)
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=0)


def wide_network(outputs, prediction_draws=2):
    network = GaussianNetwork([3, 4, outputs], prediction_draws).requires_grad_(False)
    network.gaussian[1] = torch.randn(network.gaussian.shape[1]) / 2 - 1
    return network


def by_drawn_weights(network, row, draws):
    """Logits [draws, outputs] of one row, from whole networks."""
    first, second = normal(network.gaussian).sample([draws]).tensor_split([16], 1)
    first, second = first.view(draws, 4, 4), second.view(draws, 5, -1)
    hidden = torch.nn.functional.elu(row @ first[:, :3] + first[:, 3])
    return (hidden[:, :, None] * second[:, :4]).sum(1) + second[:, 4]


def test_drawing_the_outputs_is_as_drawing_the_weights():
    network, row = wide_network(1), torch.randn(3)
    local = network.sample(row[None], network.noise(40_000, 1)).flatten()
    assert stats.ks_2samp(local, by_drawn_weights(network, row, 40_000).flatten()).pvalue > 0.01


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_prediction_is_the_mean_probability_and_depends_on_its_row_alone(outputs):
    network, rows = wide_network(outputs, 1024), torch.randn(5, 3)
    logits = network(rows)
    probs = torch.sigmoid if outputs == 1 else lambda z: z.softmax(-1)
    for row, found in zip(rows, probs(logits), strict=True):
        expected = probs(by_drawn_weights(network, row, 40_000)).mean(0)
        torch.testing.assert_close(found, expected, atol=0.025, rtol=0)
    torch.manual_seed(1)
    assert network(rows).equal(logits)
    torch.testing.assert_close(network(rows[3:4]), logits[3:4], atol=1e-6, rtol=0)


def test_confident_rows_keep_their_order():
    network = GaussianNetwork([1, 1], 4).requires_grad_(False)
    network.gaussian[0] = torch.tensor([1.0, 0.0])
    logits = network(torch.tensor([[-2000.0], [-1000.0], [1000.0], [2000.0]])).flatten()
    assert logits.isfinite().all()
    assert (logits.diff() > 0).all()


def test_the_draws_of_saved_models_never_change():
    noise = GaussianNetwork([1, 1], 4).fixed_noise.flatten().tolist()
    assert noise == pytest.approx([1.7640524, 0.4001572, 0.9787380, 2.2408931])
