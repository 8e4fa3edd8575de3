"""The sufficiency regularizer of Lee, Bu et al. (2021), under its two schedules."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.nn import SufficiencyHead
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.training.methods.base import Epoch, Losses, Method, Step, check_number, draw_rows
from fairsel_fast.training.model import Classifier, task_loss

SCHEDULES = ("joint", "alternating")
# Fitted heads give a penalty of about 0 or more. Far below it, the features are fooling the heads.
LAGGING_PENALTY = -0.02
LAGGING_EPOCHS = 3


class Sufficiency(Method):
    """With `balance` at 0 this is the paper's method.

    Above 0, a row is drawn in proportion to its (label, group) cell's size to the power of minus
    `balance`. That makes up for a cell that is rarer in training than in use, and otherwise
    overstates it; docs/results.md measures both.
    """

    head: SufficiencyHead
    defaults: ClassVar[dict[str, Any]] = {
        "lam": 0.7,
        "schedule": "joint",
        "head_lr": 1e-2,
        "balance": 0.0,
    }

    def __init__(
        self,
        model: Classifier,
        data: Splits,
        *,
        lam: float,
        schedule: str,
        head_lr: float,
        balance: float,
    ) -> None:
        super().__init__(model, data)
        self.lam, self.schedule, self.head_lr = lam, schedule, head_lr
        labels, groups = data.train.labels.cpu(), data.train.groups.cpu()
        _, cells, sizes = (data.num_classes * groups + labels).unique(
            return_inverse=True, return_counts=True
        )
        weights = (sizes.double() ** -balance)[cells]
        self.row_weights = weights if balance else None
        # The penalty needs the groups' frequencies among the rows as they are drawn.
        known = groups != UNKNOWN
        shares = groups[known].bincount(weights[known], minlength=len(data.group_names))
        sizes = model.output.in_features, len(shares), data.num_classes
        head = SufficiencyHead(*sizes, float(lam), shares / shares.sum())
        self.regularizer = head.regularizer
        vars(self)["head"] = head  # Not a submodule, so that each saved weight keeps its one name.

    @classmethod
    def check_options(cls, **options: Any) -> None:
        check_number("lam", options["lam"], zero=True)
        check_number("head_lr", options["head_lr"])
        if not 0 <= (balance := options["balance"]) <= 1:
            raise ValueError(f"balance must be from 0 to 1, not {balance}")
        if (schedule := options["schedule"]) not in SCHEDULES:
            raise ValueError(f"schedule must be {' or '.join(SCHEDULES)}, not {schedule!r}")

    def order(self) -> Tensor | None:
        return super().order() if self.row_weights is None else draw_rows(self.row_weights)

    def param_groups(self) -> list[dict[str, Any]]:
        return [*super().param_groups(), self.regularizer.param_group(lr=self.head_lr)]

    def passes(self) -> Iterator[Step]:
        if self.schedule == "joint":
            yield self
            return
        yield self._fit_heads
        # Frozen heads get no gradient at all; with a zero one, Adam's momentum would move them.
        self.regularizer.requires_grad_(False)
        yield self
        self.regularizer.requires_grad_(True)

    def forward(self, batch: Batch) -> Losses:
        model, head = self.model, self.head
        features = model.featurizer(batch.inputs)
        parts = model.output, self.regularizer, float(self.lam)  # A subclass may change them.
        if (head.classifier, head.regularizer, head.lam) != parts:
            head.classifier, head.regularizer, head.lam = parts
        total, _, loss, penalty, head_loss = head(features, batch.labels, batch.groups)
        if type(model).logits is not Classifier.logits:
            loss = task_loss(model.logits(features), batch.labels)
            total = loss + self.lam * penalty + head_loss
        return total, {"loss": loss, "penalty": penalty, "head_loss": head_loss}

    def _fit_heads(self, batch: Batch) -> Losses:
        with torch.no_grad():
            features = self.model.featurizer(batch.inputs)
        _, head_loss = self.regularizer(features, batch.labels, batch.groups)
        return head_loss, {}

    def warnings(self, history: Sequence[Epoch]) -> list[str]:
        lagging = [epoch["penalty"] < LAGGING_PENALTY for epoch in history]
        if not any(
            all(lagging[end - LAGGING_EPOCHS : end])
            for end in range(LAGGING_EPOCHS, len(lagging) + 1)
        ):
            return []
        lowest = min(epoch["penalty"] for epoch in history)
        return [
            f"the group heads lag behind the features: the penalty stayed below {LAGGING_PENALTY} "
            f"for {LAGGING_EPOCHS} epochs or more (lowest {lowest:.3f}), so it does not measure "
            "sufficiency. Raise the heads' learning rate, lower lam, or use the joint schedule."
        ]
