"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.data.splits import Split
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.methods.base import Epoch, EpochPlan, Method
from fairsel_fast.training.model import Classifier
from fairsel_fast.training.stepping import stepper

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
    done: int = 0,
    engine: Engine | None = None,
) -> Iterator[Epoch]:
    """Train the epochs after `done`, yielding for each the means of what the method reports."""
    engine = engine or Engine(method.model)
    scaler, update = engine.scaler, stepper(optimizer)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for number in range(done + 1, epochs + 1):
        seed_stage(seed, number)
        method.train()
        method.unscaled = scaler is None
        reported: defaultdict[str, list[Tensor]] = defaultdict(list)
        with engine.running():
            plan = EpochPlan(number, epochs, rows, batch_size, optimizer, engine)
            for loss, scalars in method.steps(plan):
                if scaler is None:
                    torch.autograd.backward(loss)
                    update()
                else:
                    torch.autograd.backward(scaler.scale(loss))
                    scaler.step(optimizer)
                    scaler.update()
                # optimizer.zero_grad() adds a profiler scope, which shows on steps this short.
                for parameter in parameters:
                    parameter.grad = None
                for name, value in scalars.items():
                    reported[name].append(value.detach())
        method.unscaled = False
        engine.cluster.align(method)
        # Values come back from the device only here.
        epoch = {name: torch.stack(values).mean().item() for name, values in reported.items()}
        if not all(map(math.isfinite, epoch.values())):
            raise ValueError(f"training diverged in epoch {number}; lower the learning rate")
        yield epoch


def predict(
    model: Classifier, rows: Split, batch_size: int = 128, engine: Engine | None = None
) -> Tensor:
    """The logits of every row, on the CPU, computed without mixed precision."""
    engine = engine or Engine(model)
    if isinstance(rows.inputs, Tensor) and rows.inputs.dim() == 2:
        batch_size = PREDICTION_BATCH
    model.eval()
    with torch.no_grad(), engine.running():
        batches = engine.batches("Predicting", rows, batch_size)
        return torch.cat([model(batch.inputs) for batch in batches]).cpu()
