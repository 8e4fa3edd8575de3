"""EIIL (Creager et al., 2021): infer two environments from a first model, then train by IRM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.training.methods.base import Epoch, EpochPlan, Losses, check_count, check_number
from fairsel_fast.training.methods.erm import ERM
from fairsel_fast.training.model import Classifier

# An environment with a smaller share of the rows is absent from most batches, and rules the rest.
LEAST_SHARE = 0.03


class EIIL(ERM):
    """It never reads the groups. The first model is trained within the first epoch."""

    defaults: ClassVar[dict[str, Any]] = {"irm_weight": 10.0, "warmup": 0.5, "reference_epochs": 5}

    def __init__(
        self,
        model: Classifier,
        data: Splits,
        *,
        irm_weight: float,
        warmup: float,
        reference_epochs: int,
    ) -> None:
        super().__init__(model, data)
        self.irm_weight, self.warmup, self.reference_epochs = irm_weight, warmup, reference_epochs

    @classmethod
    def check_options(cls, **options: Any) -> None:
        check_number("irm_weight", options["irm_weight"], zero=True)
        check_count("reference_epochs", options["reference_epochs"])
        if not 0 <= options["warmup"] <= 1:
            raise ValueError(f"warmup must be from 0 to 1, not {options['warmup']}")

    def steps(self, plan: EpochPlan) -> Iterator[Losses]:
        if plan.number == 1:
            yield from self._infer_environments(plan)
        if self._lacks_an_environment():
            yield from super().steps(plan)
            return
        weight = 1.0 if plan.number <= self.warmup * plan.epochs else self.irm_weight
        environments = self.workspace["environments"].to(plan.rows.labels)
        plan = replace(plan, rows=replace(plan.rows, groups=environments))
        for batch in plan.shuffled_batches(self.order()):
            yield self.invariant_step(batch, weight)

    def warnings(self, history: Sequence[Epoch]) -> list[str]:
        if "penalty" in history[-1]:
            return []
        return [
            f"eiil trained as erm does: its reference model was wrong on under {LEAST_SHARE:.0%} "
            "of the training rows, which leaves no second environment. Lower reference_epochs."
        ]

    def _lacks_an_environment(self) -> bool:
        share = float(self.workspace["environments"].double().mean())
        return min(share, 1 - share) < LEAST_SHARE

    def invariant_step(self, batch: Batch, weight: float) -> Losses:
        """The batch's `groups` are its environments, 0 or 1. One with no rows adds nothing."""
        logits = self.model(batch.inputs)
        members = torch.stack([1 - batch.groups, batch.groups]).to(logits.dtype)
        means = members / members.sum(1, keepdim=True).clamp(min=1)
        risk = (means @ self.task_loss(logits, batch.labels, reduction="none")).mean()
        penalty = (means @ scale_gradients(logits, batch.labels)).square().mean()
        # Scaled down, or the end of the warm-up would be a shock to Adam's running moments.
        return (risk + weight * penalty) / max(weight, 1), {"loss": risk, "penalty": penalty}

    def _infer_environments(self, plan: EpochPlan) -> Iterator[Losses]:
        """Train by ERM, divide the rows, and put the model and the optimizer back as they were."""
        start = {name: value.clone() for name, value in self.model.state_dict().items()}
        for _ in range(self.reference_epochs):
            for batch in plan.shuffled_batches(self.order()):
                yield self(batch)[0], {}
        self.eval()
        with torch.no_grad():
            batches = plan.batches(None)
            gradients = [scale_gradients(self.model(each.inputs), each.labels) for each in batches]
        # The division that maximises the IRM penalty is by sign, so it needs no search.
        self.workspace["environments"] = plan.engine.processes.broadcast(
            (torch.cat(gradients) > 0).cpu()
        )
        self.train()
        self.model.load_state_dict(start)
        plan.optimizer.state.clear()


def scale_gradients(logits: Tensor, labels: Tensor) -> Tensor:
    """For each row, the derivative of its loss in a factor of 1 on its logits."""
    if logits.dim() == 1:
        return (logits.sigmoid() - labels) * logits
    return ((logits.softmax(1) - one_hot(labels, logits.shape[1])) * logits).sum(1)
