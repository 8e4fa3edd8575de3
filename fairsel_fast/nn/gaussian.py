"""A perceptron whose weights are independent Gaussians, and divergences between such weights.

A Gaussian over P weights is a tensor of [2, P]: the means, and then the logarithms of the
variances. Several are stacked as [groups, 2, P].
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, pad

# The standard deviation that every weight starts with.
INITIAL_STD = 0.08
# Takes posteriors, their variances, and a tensor like the first to write the gradient to.
Gradient = Callable[[Tensor, Tensor, Tensor], None]


class GaussianNetwork(nn.Module):
    """Layers of the given `sizes`, from the inputs to the logits, with ELU between them.

    `gaussian` is [2, P]: the mean and the log variance of each weight. Layer follows layer, each
    as an [inputs + 1, outputs] matrix whose last row is the bias.
    """

    fixed_noise: Tensor

    def __init__(self, sizes: Sequence[int], prediction_draws: int) -> None:
        super().__init__()
        self.sizes, self.prediction_draws = list(sizes), prediction_draws
        means = torch.cat(
            [(2 * torch.rand((n + 1) * width) - 1) / math.sqrt(n) for n, width in pairwise(sizes)]
        )
        log_variances = torch.full_like(means, 2 * math.log(INITIAL_STD))
        self.gaussian = nn.Parameter(torch.stack([means, log_variances]))
        # A saved model's predictions rest on these numbers, which no NumPy release may change.
        random, pairs = np.random.RandomState(0), torch.empty(-(-prediction_draws // 2), len(means))
        for pair in pairs:  # One at a time, since NumPy draws them in float64.
            pair.copy_(torch.from_numpy(random.standard_normal(len(means))))
        self.register_buffer("fixed_noise", pairs, persistent=False)

    def layers(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Views of [..., P] as each layer's [..., inputs, outputs] and bias [..., 1, outputs]."""
        shapes = [(rows, width) for n, width in pairwise(self.sizes) for rows in (n, 1)]
        parts = weights.split([rows * width for rows, width in shapes], -1)
        views = [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]
        return list(zip(views[::2], views[1::2], strict=True))

    def noise(self, draws: int, rows: int) -> list[Tensor]:
        """Standard normal [draws, rows, outputs] for each layer."""
        return [self.gaussian.new_empty(draws, rows, width).normal_() for width in self.sizes[1:]]

    def sample(self, inputs: Tensor, noise: Sequence[Tensor]) -> Tensor:
        """Logits [draws, rows, outputs], as if each row had drawn weights of its own.

        Given its inputs a layer's outputs are Gaussian, so they are drawn in place of the weights:
        the local reparameterisation of Kingma et al. (2015).
        """
        means, variances = self.layers(self.gaussian[0]), self.layers(self.gaussian[1].exp())
        values = inputs
        for depth, (mean, variance, normal) in enumerate(zip(means, variances, noise, strict=True)):
            values = elu(values) if depth else values
            std = _affine(values.square(), *variance).sqrt()
            values = torch.addcmul(_affine(values, *mean), std, normal)
        return values

    def forward(self, inputs: Tensor) -> Tensor:
        """The logits of the mean probability over `prediction_draws` networks.

        They are the same networks for every row and call, so a prediction depends on its row
        alone. They come in mirrored pairs, which cancels the first-order error of so few draws.
        """
        # In logarithms, or confident rows would tie at a probability of 1.
        total = reduce(torch.logaddexp, self._log_probs(inputs))
        if self.sizes[-1] == 1:
            return total.diff().to(inputs.dtype)
        return (total - math.log(self.prediction_draws)).to(inputs.dtype)

    def _log_probs(self, inputs: Tensor) -> Iterator[Tensor]:
        """[rows, classes] in float64, from each of the networks that predict."""
        mean, std = self.gaussian[0], (self.gaussian[1] / 2).exp()
        for draw in range(self.prediction_draws):
            weights = torch.addcmul(mean, std, self.fixed_noise[draw // 2], value=(-1) ** draw)
            values = inputs
            for depth, layer in enumerate(self.layers(weights)):
                values = _affine(elu(values) if depth else values, *layer)
            # One logit is that of class 1, against 0 for class 0.
            yield (pad(values, (1, 0)) if self.sizes[-1] == 1 else values).double().log_softmax(1)


def _affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return nn.functional.linear(inputs, weight.T, bias[0])


class Divergence(ABC):
    """How far Gaussians lie from a prior."""

    # The weight at which FAMS learns. KL has a factor 1 / (2 σ²), about 78, that the other lacks.
    default_lam: float

    @abstractmethod
    def __call__(self, posterior: Tensor, prior: Tensor) -> Tensor:
        """One value for each posterior, differentiable in both arguments."""

    @abstractmethod
    def gradient(self, prior: Tensor, lam: float) -> Gradient:
        """That of `lam` times the divergence from a fixed `prior`. It allocates nothing.

        It must be exactly 0 at the prior, since Adagrad would make a full step of any rounding.
        """

    @abstractmethod
    def moments(self, posterior: Tensor) -> Tensor:
        """[..., 2, P] in float64: all that a prior needs to know of a posterior. See `centre`."""

    @abstractmethod
    def centre(self, moments: Tensor) -> Tensor:
        """The Gaussian that stands in for the posteriors whose mean `moments` these are.

        Its divergence from any prior is their mean divergence less a constant. So a prior can
        descend that mean without the posteriors being kept together.
        """


class KL(Divergence):
    """KL(posterior ‖ prior)."""

    default_lam = 0.005

    def __call__(self, posterior: Tensor, prior: Tensor) -> Tensor:
        shift, log_ratio = (posterior - prior).unbind(-2)
        return (shift.square() * (-prior[1]).exp() + log_ratio.expm1() - log_ratio).sum(-1) / 2

    def gradient(self, prior: Tensor, lam: float) -> Gradient:
        prior_variance = prior[1].exp()
        pull = torch.stack([lam / prior_variance, lam / 2 / prior_variance])

        def write(posterior: Tensor, variance: Tensor, out: Tensor) -> None:
            torch.sub(posterior[..., 0, :], prior[0], out=out[..., 0, :])
            torch.sub(variance, prior_variance, out=out[..., 1, :])
            out.mul_(pull)

        return write

    def moments(self, posterior: Tensor) -> Tensor:
        mean, variance = posterior[..., 0, :].double(), posterior[..., 1, :].exp()
        return torch.stack([mean, mean.square() + variance], -2)

    def centre(self, moments: Tensor) -> Tensor:
        return torch.stack([moments[0], (moments[1] - moments[0].square()).log()])


class Wasserstein(Divergence):
    """The squared 2-Wasserstein distance, with deviations in units of `INITIAL_STD`."""

    default_lam = 0.4

    def __call__(self, posterior: Tensor, prior: Tensor) -> Tensor:
        spread = (_std(posterior) - _std(prior)) / INITIAL_STD
        return ((posterior[..., 0, :] - prior[0]).square() + spread.square()).sum(-1)

    def gradient(self, prior: Tensor, lam: float) -> Gradient:
        prior_std = prior[1].exp().sqrt()

        def write(posterior: Tensor, variance: Tensor, out: Tensor) -> None:
            std = torch.sqrt(variance, out=out[..., 0, :])  # until the means need their place
            torch.sub(std, prior_std, out=out[..., 1, :]).mul_(std).mul_(lam / INITIAL_STD**2)
            torch.sub(posterior[..., 0, :], prior[0], out=std).mul_(2 * lam)

        return write

    def moments(self, posterior: Tensor) -> Tensor:
        return torch.stack([posterior[..., 0, :], _std(posterior)], -2).double()

    def centre(self, moments: Tensor) -> Tensor:
        return torch.stack([moments[0], 2 * moments[1].log()])


def _std(gaussian: Tensor) -> Tensor:
    return (gaussian[..., 1, :] / 2).exp()


DIVERGENCES: dict[str, Divergence] = {"wasserstein": Wasserstein(), "kl": KL()}
