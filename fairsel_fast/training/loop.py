"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Adam, Optimizer
from torch.optim.adam import adam

from fairsel_fast.data.splits import Batch, Split
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.graphs import Graphs, Scalars, why_not_replayable
from fairsel_fast.training.methods.base import Epoch, EpochPlan, Losses, Method, Step
from fairsel_fast.training.model import Classifier

PREDICTION_BATCH = 8192
WARM_UP_SHARE = 0.1  # Of the steps, under the cosine schedule.
PRODUCTS_A_THREAD = 2**21  # Multiplications in a step's forward pass.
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
    lr_schedule: str = "constant",
) -> Iterator[Epoch]:
    """Train the epochs after `done`, yielding for each the means of what the method reports."""
    engine = engine or Engine(method.model)
    descend = _descender(optimizer, engine.scaler)
    obstacle = why_not_replayable(method, rows, engine)
    graphs = Graphs(rows.labels.device, optimizer, engine, obstacle) if engine.cuda_graph else None

    def steps(plan: EpochPlan) -> Iterator[Scalars]:
        if obstacle:
            yield from map(descend, method.steps(plan))
            return
        for step in method.passes():
            run = partial(_step_on_rows, step, descend, rows)
            order = torch.arange(len(rows)) if (order := method.order()) is None else order
            batches = order.to(rows.labels.device).split(batch_size)
            yield from map(run, batches) if graphs is None else graphs.replayed(run, batches)

    for number in range(done + 1, epochs + 1):
        seed_stage(seed, number)
        method.train()
        reported: defaultdict[str, list[Tensor]] = defaultdict(list)
        plan = EpochPlan(number, epochs, rows, batch_size, optimizer, engine)
        taken = steps(plan)
        if lr_schedule == "cosine":
            taken = _under_cosine_schedule(taken, plan, method.steps_in_pass(batch_size))
        with engine.running(), _threads_that_help(None if obstacle else method.model, batch_size):
            for scalars in taken:
                for name, value in scalars.items():
                    reported[name].append(value)
            reported.update((name, [value]) for name, value in method.after_epoch(plan).items())
        engine.processes.broadcast_state(method)
        # Values come back from the device only here.
        epoch = {name: torch.stack(values).mean().item() for name, values in reported.items()}
        if not all(map(math.isfinite, epoch.values())):
            raise ValueError(f"training diverged in epoch {number}; lower the learning rate")
        yield epoch


def _under_cosine_schedule(
    steps: Iterator[Scalars], plan: EpochPlan, in_pass: int
) -> Iterator[Scalars]:
    """Sets the rates before each step. They depend on its place alone, so a run resumes exactly.

    Each pass of an epoch goes through the same rates.
    """
    for index in count():
        factor = cosine_factor((plan.number - 1) * in_pass + index % in_pass, plan.epochs * in_pass)
        for group in plan.optimizer.param_groups:
            group["lr"] = factor * group.setdefault("initial_lr", group["lr"])
        if (scalars := next(steps, None)) is None:
            return
        yield scalars


def cosine_factor(step: int, steps: int) -> float:
    """It rises in a line to 1, and then falls along half a cosine towards 0."""
    warm_up = math.ceil(WARM_UP_SHARE * steps)
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * (step + 1 - warm_up) / (steps + 1 - warm_up))) / 2


def add_weight_decay(optimizer: Optimizer, model: Classifier, decay: float) -> None:
    """As AdamW does, on the model's matrices and kernels: not on biases, norms or group heads."""
    decayed = {parameter for parameter in model.parameters() if parameter.dim() > 1}
    for group in list(optimizer.param_groups):
        if own := [each for each in group["params"] if each in decayed]:
            group["params"] = [each for each in group["params"] if each not in decayed]
            options = {"params": own, "weight_decay": decay, "decoupled_weight_decay": True}
            optimizer.add_param_group(group | options)


def _descender(optimizer: Optimizer, scaler: GradScaler | None) -> Callable[[Losses], Scalars]:
    update = stepper(optimizer)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def descend(losses: Losses) -> Scalars:
        loss, scalars = losses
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
        return {name: value.detach() for name, value in scalars.items()}

    return descend


def _step_on_rows(
    step: Step, descend: Callable[[Losses], Scalars], rows: Split, chosen: Tensor
) -> Scalars:
    """A whole step. All but `chosen` stays in place, so it can be replayed."""
    assert isinstance(rows.inputs, Tensor)
    columns = rows.inputs, rows.labels, rows.groups
    return descend(step(Batch(*(column.index_select(0, chosen) for column in columns))))


@contextmanager
def _threads_that_help(model: Classifier | None, batch_size: int) -> Iterator[None]:
    """On a small perceptron's step, more threads only wait for each other."""
    threads = helpful = torch.get_num_threads()
    if model is not None and model.input_width is not None:
        products = batch_size * sum(parameter.numel() for parameter in model.parameters())
        helpful = min(threads, max(products // PRODUCTS_A_THREAD, 1))
    torch.set_num_threads(helpful)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def predict(
    model: Classifier, rows: Split, batch_size: int = 128, engine: Engine | None = None
) -> Tensor:
    """The logits of every row, on the CPU, computed without mixed precision."""
    engine = engine or Engine(model)
    if isinstance(rows.inputs, Tensor) and rows.inputs.dim() == 2:
        batch_size = PREDICTION_BATCH
    order = None if (lengths := rows.lengths()) is None else lengths.argsort(stable=True)
    model.eval()
    with torch.no_grad(), engine.running():
        batches = engine.batches("Predicting", rows, batch_size, order)
        logits = torch.cat([model(batch.inputs) for batch in batches]).cpu()
    return logits if order is None else logits[order.argsort()]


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
