"""The sufficiency regularizer of Lee, Bu et al. (2021), under its two schedules."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairsel_fast.data.sampling import cell_keys
from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.nn import SufficiencyHead, SufficiencyRegularizer
from fairsel_fast.nn.regularizer import LAGGING_PENALTY
from fairsel_fast.ops.sums import sums_by
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.training.methods.base import Epoch, EpochPlan, Losses, Method, Step, check_number
from fairsel_fast.training.model import Classifier, task_loss
from fairsel_fast.training.settings import AUTO

SCHEDULES = ("joint", "alternating")
# A fitted head predicts its own group at least as well as the classifier does.
LAGGING_EXCESS_LOSS = 0.1
FEWEST_PROBED_ROWS, MOST_PROBED_ROWS = 32, 256


class Sufficiency(Method):
    """With `balance` at 0 this is the paper's method.

    Above 0, a row is drawn in proportion to its (label, group) cell's size to the power of minus
    `balance`. That makes up for a cell that is rarer in training than in use, and otherwise
    overstates it; docs/results.md measures both.
    """

    regularizer: "SufficiencyRegularizer | _ForEachIdentity"
    head: SufficiencyHead | None
    defaults: ClassVar[dict[str, Any]] = {
        "lam": 0.7,
        "schedule": "joint",
        "head_lr": 1e-2,
        "balance": 0.0,
    }
    unused_settings = ()
    takes_identities = True

    def __init__(
        self,
        model: Classifier,
        data: Splits,
        *,
        lam: float,
        schedule: str,
        head_lr: float | str,
        balance: float,
    ) -> None:
        super().__init__(model, data)
        self.lam, self.schedule, self.head_lr = lam, schedule, head_lr
        labels, groups = data.train.labels.cpu(), data.train.groups.cpu()
        keys = torch.from_numpy(cell_keys(labels.numpy(), groups.numpy()))
        _, cells, sizes = keys.unique(return_inverse=True, return_counts=True)
        weights = (sizes.double() ** -balance)[cells]
        self.row_weights = weights if balance else None
        width, classes, head = model.output.in_features, data.num_classes, None
        if data.groups_overlap:
            self.regularizer = _ForEachIdentity(
                SufficiencyRegularizer(width, 2, classes, _shares(column, weights, 2))
                for column in groups.T
            )
        else:
            shares = _shares(groups, weights, len(data.group_names))
            head = SufficiencyHead(width, len(data.group_names), classes, float(lam), shares)
            self.regularizer = head.regularizer
        for module in self.regularizer.modules():
            if isinstance(module, SufficiencyRegularizer):
                module.start_from(model.output)
                module.watch.stopped = True  # A run judges whole epochs, and saves its warning.
        vars(self)["head"] = head  # Not a submodule, so that each saved weight keeps its one name.

    @classmethod
    def check_options(cls, **options: Any) -> None:
        check_number("lam", options["lam"], zero=True)
        if options["head_lr"] != AUTO:
            check_number("head_lr", options["head_lr"])
        if not 0 <= (balance := options["balance"]) <= 1:
            raise ValueError(f"balance must be from 0 to 1, not {balance}")
        if (schedule := options["schedule"]) not in SCHEDULES:
            raise ValueError(f"schedule must be {' or '.join(SCHEDULES)}, not {schedule!r}")

    def param_groups(self) -> list[dict[str, Any]]:
        lr = None if self.head_lr == AUTO else float(self.head_lr)
        return [*super().param_groups(), self.regularizer.param_group(lr)]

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
        if (
            head is not None
            and self.class_weights is None
            and type(model).logits is Classifier.logits
        ):
            # A subclass may change any of these between steps.
            parts: tuple[Any, ...] = model.output, self.regularizer, float(self.lam)
            if (head.classifier, head.regularizer, head.lam) != parts:
                head.classifier, head.regularizer, head.lam = parts
            total, _, loss, penalty, head_loss = head(features, batch.labels, batch.groups)
        else:
            # Class weights shift every group's odds alike, so the penalty needs none.
            loss = self.task_loss(model.logits(features), batch.labels)
            penalty, head_loss = self.regularizer(features, batch.labels, batch.groups)
            total = loss + self.lam * penalty + head_loss
        return total, {"loss": loss, "penalty": penalty, "head_loss": head_loss}

    def _fit_heads(self, batch: Batch) -> Losses:
        with torch.no_grad():
            features = self.model.featurizer(batch.inputs)
        _, head_loss = self.regularizer(features, batch.labels, batch.groups)
        return head_loss, {}

    @torch.no_grad()
    def after_epoch(self, plan: EpochPlan) -> dict[str, Tensor]:
        """How much worse than the classifier the heads predict a few rows, at least.

        Heads that hardly move stay equal, so the penalty alone would not show that they lag.
        """
        size = min(max(self.rows // 16, FEWEST_PROBED_ROWS), MOST_PROBED_ROWS)
        heads = next(x for x in self.regularizer.modules() if isinstance(x, SufficiencyRegularizer))
        excess = []
        self.eval()
        for inputs, labels, groups in plan.batches(torch.randperm(self.rows)[:size]):
            features = self.model.featurizer(inputs)
            groups = (groups[:, 0] if groups.dim() == 2 else groups).long()
            weight, bias = heads.weight[groups.clamp(min=0)], heads.bias[groups.clamp(min=0)]
            own = ((weight * features[:, None]).sum(2) + bias).squeeze(1)
            losses = (task_loss(x, labels, "none") for x in (own, self.model.logits(features)))
            excess.append(torch.sub(*losses)[groups != UNKNOWN])
        self.train()
        values = torch.cat(excess)
        if len(values) < 2:
            return {"head_excess_loss": values.new_zeros(())}
        return {"head_excess_loss": values.mean() - 2 * values.std() / len(values) ** 0.5}

    def epoch_warning(self, epoch: Epoch) -> str | None:
        start = "the group heads lag behind the features"
        if self.lam > 0 and (excess := epoch.get("head_excess_loss", 0)) > LAGGING_EXCESS_LOSS:
            return (
                f"{start}: after an epoch their loss was at least {excess:.3f} above the "
                "classifier's, so the penalty does not measure sufficiency. Try another head_lr, "
                "or use the joint schedule."
            )
        if self.lam > 0 and epoch["penalty"] < LAGGING_PENALTY:
            return (
                f"{start}: an epoch's mean penalty was {epoch['penalty']:.3f}, and fitted heads "
                "give about 0 or more. The network is fooling them, which costs accuracy and makes "
                "nothing fairer. Lower lam, use the joint schedule, or try another head_lr."
            )
        return None

    def warnings(self, history: Sequence[Epoch]) -> list[str]:
        return list(filter(None, map(self.epoch_warning, history)))[:1]


class _ForEachIdentity(nn.ModuleList):
    """Each identity parts the rated rows into two groups, and has a regularizer for those."""

    def __iter__(self) -> Iterator[Any]:
        return super().__iter__()

    def forward(self, features: Tensor, labels: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        pairs = (
            each(features, labels, column) for each, column in zip(self, groups.T, strict=True)
        )
        penalties, head_losses = zip(*pairs, strict=True)
        return torch.stack(penalties).sum(), torch.stack(head_losses).sum()

    def param_group(self, lr: float | None) -> dict[str, Any]:
        return {**next(iter(self)).param_group(lr), "params": list(self.parameters())}


def _shares(groups: Tensor, weights: Tensor, num_groups: int) -> Tensor | None:
    """The groups' frequencies among the rows as they are drawn. None if no row has a group."""
    known = groups != UNKNOWN
    totals = sums_by(groups[known].long(), weights[known], num_groups)
    return totals / totals.sum() if known.any() else None
