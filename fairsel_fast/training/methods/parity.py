"""Cross-entropy plus a penalty on the precision gap itself. It is in neither paper."""

from collections.abc import Sequence
from typing import Any, ClassVar

from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.nn.parity import ENOUGH_ROWS, WINDOW, ParityPenalty
from fairsel_fast.ops.parity_fallback import ONE_ROW
from fairsel_fast.training.methods.base import Epoch, Losses, Method, check_number
from fairsel_fast.training.model import Classifier


class Parity(Method):
    defaults: ClassVar[dict[str, Any]] = {"lam": 1.0}
    unused_settings = ()
    takes_identities = True

    def __init__(self, model: Classifier, data: Splits, *, lam: float) -> None:
        super().__init__(model, data)
        self.lam = lam
        self.penalty = ParityPenalty(
            len(data.group_names),
            positive_class=data.positive_class,
            window=min(WINDOW, self.rows),  # A row that is counted twice says no more.
            sync=False,  # Every process sees the whole batch: see Note [Whole batches].
        )

    @classmethod
    def check_options(cls, **options: Any) -> None:
        check_number("lam", options["lam"], zero=True)

    def forward(self, batch: Batch) -> Losses:
        logits = self.model(batch.inputs)
        loss = self.task_loss(logits, batch.labels)
        groups = batch.groups == 1 if batch.groups.dim() == 2 else batch.groups
        margins, penalty, gradient = self.penalty.measure(logits, batch.labels, groups)
        if self.model.input_width is None:
            # A gap among few rows is noise, and an encoder would unlearn its task to chase it.
            counted = self.penalty.counts[-1].sum() / ONE_ROW
            gradient = gradient * (counted / ENOUGH_ROWS).clamp(max=1)
        # This has the penalty's gradient, and spares autograd a node written in Python.
        return loss.add(margins.dot(gradient), alpha=self.lam), {"loss": loss, "penalty": penalty}

    def warnings(self, history: Sequence[Epoch]) -> list[str]:
        # The counts are saved with the weights, so a resumed run gives the same answer.
        if not self.penalty.is_idle():
            return []
        return [
            "the parity penalty had next to no effect at the end of training: the model flagged "
            "almost no training row, so there were no precisions to compare. If the positive class "
            "is rare, train with --class-weight balanced."
        ]
