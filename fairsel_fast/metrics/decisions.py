"""What becomes of the rows: how many are flagged, cleared and deferred."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.inputs.groups import GroupName, Groups
from fairsel_fast.inputs.identities import Members
from fairsel_fast.metrics.layout import Layout
from fairsel_fast.metrics.ranked import Ranked
from fairsel_fast.metrics.result import Result, json_value

DECISIONS = ("flagged", "cleared", "deferred")


@dataclass(frozen=True, eq=False)
class DecisionCounts(Result):
    """Rows by label (1 for the positive class, 0 for any other) and by decision, as in DECISIONS.

    An accepted row is flagged if it is predicted positive, and otherwise cleared. The tensors are
    on the CPU, and hold integers, or sums of weights if the rows have them.
    """

    counts: Tensor  # [2 labels, 3 decisions]
    groups: list[GroupName]
    group_counts: Tensor  # [groups, 2, 3]

    @property
    def deferred(self) -> float:
        """The share of all rows that is deferred."""
        return float(self.counts[:, 2].sum().double() / self.counts.sum())

    @property
    def group_deferred(self) -> Tensor:
        return self.group_counts[:, :, 2].sum(1).double() / self.group_counts.sum((1, 2))

    def to_dict(self) -> dict[str, Any]:
        shares = {"deferred": self.deferred, "group_deferred": self.group_deferred}
        return {"decisions": list(DECISIONS), **super().to_dict(), **json_value(shares)}

    def _lay_out(self, layout: Layout) -> None:
        layout.groups = self.groups
        layout.add_attributes("overall", "deferred")
        layout.add_attributes("group", "group_deferred")
        for label, kind in enumerate(("negatives", "positives")):
            for index, decision in enumerate(DECISIONS):
                layout.add("overall", f"{kind}_{decision}", self.counts[label, index])
                layout.add("group", f"{kind}_{decision}", self.group_counts[:, label, index])


def decision_counts(ranked: Ranked, ends: Tensor) -> DecisionCounts:
    """`ends` holds the number of accepted rows, and then that of all rows."""
    (fn, tn, fp, tp, other), deferred = ranked.tally(ends).cpu().transpose(1, 2)
    left_fn, left_tn, left_fp, left_tp, left_other = deferred
    cells = fp, tn + other, left_tn + left_fp + left_other, tp, fn, left_fn + left_tp
    counts = torch.stack(cells, 1).view(-1, 2, 3)
    counts = counts.long() if ranked.weights is None else counts
    return DecisionCounts(counts[-1], ranked.names, counts[:-1])


def groups_divide_labels(decisions: DecisionCounts) -> bool:
    """Whether each group holds one label, which leaves every precision at 0 or 1."""
    has_label = decisions.group_counts.sum(2) > 0
    return bool(has_label.any(0).all() and not has_label.all(1).any())


def count_decisions(
    is_positive: Tensor,
    predicted_positive: Tensor,
    accepted: Tensor,
    groups: Groups | Members,
    weights: Tensor | None = None,
) -> DecisionCounts:
    """The first three are booleans, one for each row."""
    cells = is_positive.long() * 3 + torch.where(accepted, (~predicted_positive).long(), 2)
    by_group = groups.count(cells, 6, weights).cpu()
    known = groups.known((by_group > 0).sum(1).numpy())
    counts = cells.bincount(weights, 6).view(2, 3).cpu()
    return DecisionCounts(counts, groups.names_of(known), by_group[known].view(-1, 2, 3))
