"""The stochastic network of FAMS, trained on all rows together, with no model for any group."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.nn.gaussian import GaussianNetwork
from fairsel_fast.training.methods.base import Losses, Method, check_count
from fairsel_fast.training.model import Classifier, StochasticClassifier

MAX_WIDTH, MAX_LAYERS, MAX_DRAWS = 4096, 8, 1024
MAX_NOISE = 2**29  # Random numbers that are held at once: 2 GiB of them.


class SNN(Method):
    defaults: ClassVar[dict[str, Any]] = {"hidden": "100,50", "draws": 5, "prediction_draws": 32}
    # The featurizer is frozen, and decay would pull the Gaussians' log variances towards 0.
    unused_settings: ClassVar[tuple[str, ...]] = ("fine_tune", "augment", "weight_decay")
    takes_identities: ClassVar[bool] = True

    def __init__(self, model: Classifier, data: Splits, *, draws: int, **_: Any) -> None:
        super().__init__(model, data)
        self.draws = draws

    @classmethod
    def settle_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name in ("draws", "prediction_draws"):
            check_count(name, options[name], MAX_DRAWS)
        return super().settle_options(options) | {
            "hidden": ",".join(map(str, _widths(options["hidden"])))
        }

    @classmethod
    def network(cls, usual: Classifier, options: Mapping[str, Any]) -> Classifier:
        """Gaussian layers take the place of a perceptron, or go on top of any other featurizer."""
        featurizer, width = usual.featurizer, usual.output.in_features
        if usual.input_width is not None:
            featurizer, width = nn.Identity(), usual.input_width
        sizes = [width, *_widths(options["hidden"]), usual.output.out_features]
        weights, draws = sum((n + 1) * m for n, m in pairwise(sizes)), options["prediction_draws"]
        if weights > (most := 2 * MAX_NOISE // draws):  # Two mirrored draws share their numbers.
            raise ValueError(
                f"these layers have {weights:,} weights, and with {draws} prediction_draws the "
                f"limit is {most:,}; choose smaller hidden layers"
            )
        return StochasticClassifier(featurizer, GaussianNetwork(sizes, draws))

    @property
    def gaussians(self) -> GaussianNetwork:
        assert isinstance(self.model.output, GaussianNetwork)
        return self.model.output

    def features(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            features: Tensor = self.model.featurizer(batch.inputs)
        return features

    def forward(self, batch: Batch) -> Losses:
        noise = self.gaussians.noise(self.draws, len(batch.labels))
        logits = self.gaussians.sample(self.features(batch), noise)
        loss = self.task_loss(logits.flatten(0, 1).squeeze(1), batch.labels.repeat(self.draws))
        return loss, {"loss": loss}


def _widths(hidden: Any) -> list[int]:
    """From "100,50", [100, 50] or 100."""
    parts = hidden if isinstance(hidden, list | tuple) else str(hidden).split(",")
    words = [str(part).strip() for part in parts]
    if not 0 < len(words) <= MAX_LAYERS or not all(
        word.isdecimal() and 0 < int(word) <= MAX_WIDTH for word in words
    ):
        raise ValueError(
            f"hidden must be 1 to {MAX_LAYERS} widths of 1 to {MAX_WIDTH}, such as 100,50, "
            f"not {hidden!r}"
        )
    return list(map(int, words))
