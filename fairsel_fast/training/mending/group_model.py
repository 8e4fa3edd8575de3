"""An estimate of each row's groups from its features, for remedies that may not read the group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairsel_fast.counts.table import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

RIDGE = 3.0  # The precision of a normal prior on each weight.
ITERATIONS = 40


@dataclass(frozen=True)
class GroupModel:
    """A logistic regression for each group, so that a row may be in several groups or in none."""

    weights: Array  # [features, groups]
    bias: Array

    def __call__(self, features: csr_array) -> Array:
        """[rows, groups]: the probability that each row is in each group."""
        return np.asarray(0.5 + 0.5 * np.tanh((features @ self.weights + self.bias) / 2))

    @classmethod
    def fit(cls, features: csr_array, members: Array) -> GroupModel:
        from scipy.optimize import minimize
        from scipy.special import expit, logit

        rows, groups = members.shape
        share = (members.sum(0) + 0.5) / (rows + 1)
        means = np.asarray(features.mean(0))
        # Centring and scaling each weight by its curvature lets L-BFGS finish in a few dozen steps.
        spread = np.asarray(features.power(2).sum(0)) - rows * means**2
        scale = 1 / np.sqrt(np.outer([*spread, rows], share * (1 - share)) + RIDGE)

        def model_at(point: Array) -> GroupModel:
            weights, bias = np.split(point.reshape(-1, groups) * scale, [-1])
            return cls(weights, bias[0] + logit(share) - means @ weights)

        def loss_and_gradient(point: Array) -> tuple[float, Array]:
            model = model_at(point)
            logits = features @ model.weights + model.bias
            loss = (np.logaddexp(0, logits) - members * logits).sum()
            errors = expit(logits) - members
            by_weight = features.T @ errors - np.outer(means, errors.sum(0)) + RIDGE * model.weights
            gradient = np.vstack([by_weight, errors.sum(0)]) * scale
            return loss + RIDGE / 2 * np.square(model.weights).sum(), gradient.ravel()

        start, options = np.zeros(scale.size), {"maxiter": ITERATIONS, "ftol": 1e-5}
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)  # type: ignore[call-overload]
        return model_at(best.x)

    @classmethod
    def mean(cls, models: Sequence[GroupModel]) -> GroupModel:
        return cls(np.mean([x.weights for x in models], 0), np.mean([x.bias for x in models], 0))
