"""A small network that adds to a finished model's logit, trained under the parity penalty."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding_bag, silu

from fairsel_fast.nn import ParityPenalty
from fairsel_fast.training.mending.features import NOTHING, Encoded

HIDDEN = 16
BATCH, RATE = 2048, 0.02
WINDOW_BATCHES, WINDOW_PASSES = 20, 3
LEAST_STEPS, MOST_STEPS, PASSES = 150, 600, 3
SUREST = 6.0  # The network reads logits up to this size.
PREDICTION_BATCH = 2**16


class Correction(nn.Module):
    """It starts by adding nothing."""

    def __init__(self, numbers: int, codes: int, hidden: int = HIDDEN) -> None:
        super().__init__()
        self.lookup = nn.Parameter(0.02 * torch.randn(codes, hidden))
        self.weight = nn.Parameter(torch.randn(1 + numbers, hidden) / (1 + numbers))
        self.bias = nn.Parameter(torch.empty(hidden).uniform_(-1, 1))
        self.output = nn.Parameter(torch.zeros(hidden))
        self.offset = nn.Parameter(torch.zeros(1))

    def forward(self, logits: Tensor, rows: Encoded) -> Tensor:
        numbers = torch.cat([logits.clamp(-SUREST, SUREST)[:, None].float() / 2, rows.numbers], 1)
        looked_up = embedding_bag(rows.codes, self.lookup, mode="sum", padding_idx=NOTHING)
        hidden = silu(looked_up + torch.addmm(self.bias, numbers, self.weight))
        return hidden @ self.output + self.offset

    @torch.no_grad()
    def predict(self, logits: Tensor, rows: Encoded) -> Tensor:
        starts = range(0, len(logits), PREDICTION_BATCH)
        parts = (slice(start, start + PREDICTION_BATCH) for start in starts)
        return torch.cat([self(logits[part], rows.take(part)) for part in parts]).double()

    def scaled(self, factor: float) -> "Correction":
        state = self.state_dict()
        state |= {name: factor * state[name] for name in ("output", "offset")}
        return self.from_state(state, len(self.weight) - 1, len(self.lookup))

    @classmethod
    def from_state(cls, state: dict[str, Tensor], numbers: int, codes: int) -> "Correction":
        with torch.device("meta"):
            correction = cls(numbers, codes, len(state["output"]))
        correction.load_state_dict(state, assign=True)
        return correction

    @classmethod
    def mean(cls, corrections: Sequence["Correction"]) -> "Correction":
        """One wider network, whose output is the mean of theirs."""
        states = [each.state_dict() for each in corrections]
        joined = {name: torch.cat([state[name] for state in states], -1) for name in states[0]}
        joined["output"] /= len(states)
        joined["offset"] = joined["offset"].mean(0, keepdim=True)
        return cls.from_state(joined, len(joined["weight"]) - 1, len(joined["lookup"]))


@dataclass(frozen=True)
class Lessons:
    """What corrections learn from. `logits` are the model's own, on a calibrated scale."""

    logits: Tensor
    rows: Encoded
    labels: Tensor
    groups: Tensor  # As ParityPenalty takes them.
    num_groups: int
    weights: Tensor | None
    num_codes: int

    def teach(self, chosen: Tensor, lam: float, smoothing: float) -> Correction:
        """Fit one on the `chosen` rows.

        Its loss is the distance from the model's own probabilities, and not from the labels. So it
        changes the model only for the penalty's sake, and cannot learn the labels' noise that way.
        """
        size = min(BATCH, len(chosen))
        steps = min(max(PASSES * len(chosen) // size, LEAST_STEPS), MOST_STEPS)
        drawn = torch.cat([self._order(chosen) for _ in range(-(-steps * size // len(chosen)))])

        correction = Correction(self.rows.numbers.shape[1], self.num_codes)
        optimizer = torch.optim.Adam(correction.parameters(), RATE, fused=True)
        window = min(WINDOW_BATCHES * size, WINDOW_PASSES * len(chosen))  # More would only lag.
        penalty = ParityPenalty(self.num_groups, window=window, smoothing=smoothing, sync=False)
        for step, batch in enumerate(chosen[drawn].split(size)[:steps]):
            optimizer.param_groups[0]["lr"] = RATE * min(1, 2 - 2 * step / steps)
            own = self.logits[batch].float()
            logits = own + correction(own, self.rows.take(batch))
            loss = binary_cross_entropy_with_logits(logits, own.sigmoid())
            (loss + lam * penalty(logits, self.labels[batch], self.groups[batch])).backward()
            optimizer.step()
            optimizer.zero_grad()
        return correction

    def _order(self, chosen: Tensor) -> Tensor:
        """Whole passes make the penalty's running counts far steadier than random draws do."""
        if self.weights is None:
            return torch.randperm(len(chosen))
        # Evenly spaced draws, so that each row comes up as near to its weight as it can.
        bounds = self.weights[chosen].double().cumsum(0)
        places = (torch.randperm(len(chosen)).double() + torch.rand(())) / len(chosen)
        return torch.searchsorted(bounds[:-1], places * bounds[-1], right=True)
