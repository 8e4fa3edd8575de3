"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, Optimizer
from torch.optim.adam import adam

from fairsel_fast.data.splits import Split
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.methods.base import Epoch, EpochPlan, Method
from fairsel_fast.training.model import Classifier

PREDICTION_BATCH = 8192
_SPECIAL_ADAM_OPTIONS = ("amsgrad", "maximize", "weight_decay", "capturable", "differentiable")


def seed_stage(seed: int, stage: int) -> None:
    """Seed torch for one stage of a run: 0 builds the model, and stage n is epoch n.

    An epoch then depends on the weights and the optimizer alone, not on earlier random draws.
    """
    torch.manual_seed(int(np.random.SeedSequence([seed, stage]).generate_state(1)[0]))


def fit(
    method: Method,
    optimizer: Optimizer,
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
        engine.processes.broadcast_state(method)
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


def stepper(optimizer: Optimizer) -> Callable[[], object]:
    """`optimizer.step`, or for plain fused Adam on the CPU a shortcut that runs no hooks.

    On a small network, half of the time in `Adam.step` goes to its own checks and a profiler
    scope. The shortcut calls the function that does its arithmetic.
    """
    plain = type(optimizer) is Adam and all(
        group["fused"]
        and not any(group[name] for name in _SPECIAL_ADAM_OPTIONS)
        and all(parameter.is_cpu for parameter in group["params"])
        for group in optimizer.param_groups
    )
    return partial(_step_adam, optimizer) if plain else optimizer.step


def _step_adam(optimizer: Optimizer) -> None:
    work = []
    for group in optimizer.param_groups:
        parameters = [each for each in group["params"] if each.grad is not None]
        states = [optimizer.state[each] for each in parameters]
        if not all(states):  # Adam makes a parameter's state at its first step.
            optimizer.step()
            return
        work.append((group, parameters, states))
    with torch.no_grad():
        for group, parameters, states in work:
            adam(
                parameters,
                [each.grad for each in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [state["step"] for state in states],
                fused=True,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=0.0,
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
