"""The single rows behind a rate."""

import torch
from torch import Tensor

from fairsel_fast.counts.build import kinds_if_accepted
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.counts.rates import DEFERRED_NEGATIVE, ERROR, POSITIVE, Rate
from fairsel_fast.ops.coverage import OUTCOMES


def surest_mistakes(
    inputs: Inputs,
    rows: Tensor,
    rate: Rate,
    coverage: float,
    positive_class: int | None = None,
    most: int = 3,
) -> list[int]:
    """The indices of the surest of `rows` that are events of this rate, the surest first.

    `rows` is a boolean mask in the caller's order. At coverage 1 nothing is deferred. Below it, the
    threshold is that of all rows, or the inputs' rule decides. A loss gives its largest values.
    """
    ranked = inputs.ranked if positive_class is None else inputs.ranked_for(positive_class)
    order = ranked.order.long()
    kinds = ranked.flags % OUTCOMES if ranked.kinds is None else ranked.kinds
    doubt = torch.arange(len(ranked), device=order.device)
    accepted = doubt < ranked.ends_reaching([coverage])
    if (rule := inputs.rule) is not None:
        of_model, kinds = kinds, kinds_if_accepted(inputs, rule.predictions)[order]
        accepted = rule.accepted[order].bool() | (coverage == 1)
        # Where a rule overturns the model, the model's confidence speaks against the decision.
        doubt = doubt.where(kinds == of_model, 2 * len(ranked) - doubt)

    def is_among(values: Tensor, outcomes: frozenset[int]) -> Tensor:
        return torch.isin(values, values.new_tensor(sorted(outcomes)))

    kinds = kinds.long()
    outcomes = kinds.where(accepted, DEFERRED_NEGATIVE + is_among(kinds, POSITIVE.outcomes))
    is_event = is_among(outcomes, rate.event_outcomes)
    if rate is ERROR and (losses := inputs.ranked_losses) is not None:
        is_event, doubt = accepted, -losses
    places = (is_event & rows.to(order.device)[order]).nonzero()[:, 0]
    return order[places[doubt[places].argsort(stable=True)[:most]]].tolist()


def rows_of_group(inputs: Inputs, group: object) -> Tensor:
    """A mask in the caller's order, for a group or an identity."""
    ranked = inputs.ranked
    at, ids = ranked.names.index(group), ranked.groups  # type: ignore[arg-type]
    rows = torch.zeros(len(inputs.labels), dtype=torch.bool, device=ids.device)
    rows[ranked.order.long()] = ids == at if ids.dim() == 1 else ids[:, at // 32] >> at % 32 & 1 > 0
    return rows
