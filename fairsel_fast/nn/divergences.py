"""How far diagonal Gaussians lie from a prior.

A Gaussian over P weights is a tensor of [2, P]: the means, and then the logarithms of the
variances. Several are stacked as [groups, 2, P].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

# The standard deviation that every weight starts with.
INITIAL_STD = 0.08
# Takes posteriors, their variances, and a tensor like the first to write the gradient to.
Gradient = Callable[[Tensor, Tensor, Tensor], None]


class Divergence(ABC):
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
