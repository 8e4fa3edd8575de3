"""The lower level of FAMS: many groups' Gaussians, trained together as batched tensors.

The gradients are written out by hand, which spares autograd's temporaries and extra passes.
benchmarks/fams.py measures the difference, and the tests check them against autograd.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import elu_, one_hot
from torch.optim.adagrad import adagrad

from fairsel_fast.nn.gaussian import Divergence, GaussianNetwork
from fairsel_fast.training.model import task_loss

EPSILON = 1e-10  # as in torch.optim.Adagrad
# Weights and activations in one chunk of groups. A CPU wants them in its cache; a GPU, many.
CHUNK_VALUES = {"cpu": 2**20, "cuda": 2**26}


@dataclass(frozen=True)
class GroupTrainer:
    """Each group descends its expected loss plus `lam` times its divergence from `prior`."""

    prior: GaussianNetwork
    divergence: Divergence
    lam: float
    lr: float

    def chunk_size(self, draws: int, rows: int) -> int:
        """How many groups to train at once."""
        each = self.prior.gaussian.numel() + draws * rows * sum(self.prior.sizes[1:])
        return max(CHUNK_VALUES[self.prior.gaussian.device.type] // each, 1)

    @torch.no_grad()
    def train(
        self,
        posteriors: Tensor,
        squares: Tensor,
        inputs: Tensor,
        labels: Tensor,
        noises: Sequence[Sequence[Tensor]],
    ) -> Tensor:
        """One Adagrad step, in place, for each of `noises`. Returns the last one's mean loss.

        `posteriors` and Adagrad's `squares` are [groups, 2, P], and `inputs` [groups, rows, width].
        The groups share the noise, which biases none of them, since they do not interact here.
        """
        gradient, variance = torch.empty_like(posteriors), torch.empty_like(posteriors[:, 1])
        tensors = posteriors[:, 0], variance, gradient[:, 0], gradient[:, 1]
        layers = [_Layer(*views) for views in zip(*map(self.prior.layers, tensors), strict=True)]
        outputs, draws = self.prior.sizes[-1], len(noises[0][0])
        labels, squared_inputs = labels.repeat(1, draws), inputs.square()
        targets = (labels[:, :, None] if outputs == 1 else one_hot(labels, outputs)).to(inputs)
        start_gradient = self.divergence.gradient(self.prior.gaussian, self.lam)
        update = fused_adagrad if posteriors.is_cpu else plain_adagrad
        for noise in noises:
            torch.exp(posteriors[:, 1], out=variance)
            start_gradient(posteriors, variance, gradient)
            logits = layers[0].forward(inputs, squared_inputs, noise[0])
            for layer, normal in zip(layers[1:], noise[1:], strict=True):
                hidden = elu_(logits)
                logits = layer.forward(hidden, hidden.square(), normal)
            probs = logits.sigmoid() if outputs == 1 else logits.softmax(2)
            upstream = probs.sub_(targets).div_(labels.shape[1])
            for layer in reversed(layers):
                upstream = layer.backward(upstream, is_first=layer is layers[0])
            update(posteriors, squares, gradient, self.lr)
        return task_loss(logits.flatten(0, 1).squeeze(1), labels.flatten())


def fused_adagrad(weights: Tensor, squares: Tensor, gradient: Tensor, lr: float) -> None:
    """One pass in place of four. Not every supported torch has it for a GPU."""
    adagrad(
        [weights],
        [gradient],
        [squares],
        [torch.zeros(())],  # The count of steps matters only to `lr_decay`.
        fused=True,
        lr=lr,
        lr_decay=0.0,
        weight_decay=0.0,
        eps=EPSILON,
        maximize=False,
    )


def plain_adagrad(weights: Tensor, squares: Tensor, gradient: Tensor, lr: float) -> None:
    weights.addcdiv_(gradient, squares.addcmul_(gradient, gradient).sqrt().add_(EPSILON), value=-lr)


@dataclass
class _Layer:
    """One layer of every group in a chunk. Each field holds views of its weights and its bias."""

    mean: tuple[Tensor, Tensor]
    variance: tuple[Tensor, Tensor]
    mean_gradient: tuple[Tensor, Tensor]
    log_variance_gradient: tuple[Tensor, Tensor]

    def forward(self, inputs: Tensor, squared: Tensor, noise: Tensor) -> Tensor:
        """[groups, draws × rows, outputs]. The first layer's inputs serve all the draws."""
        mean = torch.baddbmm(self.mean[1], inputs, self.mean[0])
        std = torch.baddbmm(self.variance[1], squared, self.variance[0]).sqrt_()
        self.saved = inputs, squared, noise, std
        by_draw = len(inputs), -1, *noise.shape[1:]
        return torch.addcmul(mean.view(by_draw), std.view(by_draw), noise).flatten(1, 2)

    def backward(self, upstream: Tensor, is_first: bool) -> Tensor:
        """Add to the weights' gradients, and go back through the ELU below."""
        inputs, squared, noise, std = self.saved
        by_draw = upstream.view(len(inputs), *noise.shape)
        if is_first:
            for_mean, for_std = by_draw.sum(1), (by_draw * noise).sum(1)
        else:
            for_mean, for_std = upstream, (by_draw * noise).flatten(1, 2)
        for_variance = for_std.div_(std)  # Twice the gradient: the half comes in below.

        self.mean_gradient[0].add_(inputs.mT @ for_mean)
        self.mean_gradient[1].add_(for_mean.sum(1, keepdim=True))
        for_weights, for_bias = self.log_variance_gradient
        for_weights.addcmul_(squared.mT @ for_variance, self.variance[0], value=0.5)
        for_bias.addcmul_(for_variance.sum(1, keepdim=True), self.variance[1], value=0.5)
        if is_first:
            return upstream
        for_inputs = (for_variance @ self.variance[0].mT).mul_(inputs)
        for_inputs.baddbmm_(for_mean, self.mean[0].mT)
        below: Tensor = torch.ops.aten.elu_backward(for_inputs, 1, 1, 1, True, inputs)
        return below
