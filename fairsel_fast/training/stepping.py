"""Stepping an optimizer with less Python.

On a small network, over half of the time in `Adam.step` goes to sorting its tensors and to a
profiler scope, and every further parameter group adds to that. The arithmetic here is torch's own.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch.optim import Adam, Optimizer

_SPECIAL = ("amsgrad", "maximize", "weight_decay", "capturable", "differentiable")


def stepper(optimizer: Optimizer) -> Callable[[], object]:
    """`optimizer.step`, or for plain fused Adam on the CPU a shortcut that runs no hooks."""
    plain = type(optimizer) is Adam and all(
        group["fused"]
        and not any(group[name] for name in _SPECIAL)
        and all(parameter.is_cpu for parameter in group["params"])
        for group in optimizer.param_groups
    )
    return partial(_step_adam, optimizer) if plain else optimizer.step


def _step_adam(optimizer: Optimizer) -> None:
    work, counters = [], []
    for group in optimizer.param_groups:
        parameters = [each for each in group["params"] if each.grad is not None]
        states = [optimizer.state[each] for each in parameters]
        if not all(states):  # Adam makes a parameter's state at its first step.
            optimizer.step()
            return
        if states:
            steps = [state["step"] for state in states]
            work.append((group, parameters, states, steps))
            counters += steps
    if not work:
        return
    with torch.no_grad():
        torch._foreach_add_(counters, 1)
        for group, parameters, states, steps in work:
            torch._fused_adam_(
                parameters,
                [each.grad for each in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=0.0,
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
