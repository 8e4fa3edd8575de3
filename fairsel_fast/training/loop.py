"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from fairsel_fast.data.splits import Split
from fairsel_fast.training.methods.base import Epoch, Method

PREDICTION_BATCH = 8192


def seed_stage(seed: int, stage: int) -> None:
    """Seed torch for one stage of a run: 0 builds the model, and stage n is epoch n.

    An epoch then depends on the weights and the optimizer alone, not on earlier random draws.
    """
    torch.manual_seed(int(np.random.SeedSequence([seed, stage]).generate_state(1)[0]))


def fit(
    method: Method,
    optimizer: torch.optim.Optimizer,
    rows: Split,
    *,
    epochs: int,
    batch_size: int,
    seed: int,
) -> Iterator[Epoch]:
    """Train, yielding after each epoch the means of the scalars that the method reports."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for number in range(1, epochs + 1):
        seed_stage(seed, number)
        method.train()
        reported: defaultdict[str, list[Tensor]] = defaultdict(list)
        for step in method.passes():
            for batch in rows.batches(batch_size, method.order()):
                loss, scalars = step(batch)
                torch.autograd.backward(loss)
                optimizer.step()
                # optimizer.zero_grad() adds a profiler scope, which shows on steps this short.
                for parameter in parameters:
                    parameter.grad = None
                for name, value in scalars.items():
                    reported[name].append(value.detach())
        # Values come back from the device only here.
        epoch = {name: torch.stack(values).mean().item() for name, values in reported.items()}
        if not all(map(math.isfinite, epoch.values())):
            raise ValueError(f"training diverged in epoch {number}; lower the learning rate")
        yield epoch


def predict(model: nn.Module, rows: Split) -> Tensor:
    """The logit of every row, on the CPU."""
    model.eval()
    with torch.no_grad():
        return torch.cat([model(batch.inputs) for batch in rows.batches(PREDICTION_BATCH)]).cpu()
