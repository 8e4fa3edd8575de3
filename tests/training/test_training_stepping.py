"""The shortcut through Adam gives torch's own result, bit for bit."""

import pytest
import torch

from fairsel_fast.training.loop import stepper


def trained(shortcut, kind=torch.optim.Adam, **options):
    torch.manual_seed(0)
    parameters = [torch.randn(size, requires_grad=True) for size in (5, 3, 2)]
    groups = [{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.3, "eps": 0.1}]
    optimizer = kind(groups, lr=0.1, betas=(0.8, 0.9), **options)
    step = stepper(optimizer) if shortcut else optimizer.step
    # A parameter may join late, and one, a whole group or all of them may sit a step out.
    for used in ([0], [0], [0, 1, 2], [0, 1, 2], [2], [], [1, 2], [0, 1], [0, 1, 2]):
        for index, parameter in enumerate(parameters):
            parameter.grad = torch.randn_like(parameter) if index in used else None
        step()
        optimizer.param_groups[0]["lr"] *= 0.9
        optimizer.load_state_dict(optimizer.state_dict())
    return parameters, optimizer.state_dict()["state"]


@pytest.mark.parametrize(
    "options",
    [
        {"fused": True},
        {},
        {"fused": True, "weight_decay": 0.1},
        {"fused": True, "amsgrad": True},
        {"fused": True, "kind": torch.optim.AdamW},
    ],
)
def test_it_equals_the_optimizers_own_step(options):
    torch.testing.assert_close(trained(True, **options), trained(False, **options), rtol=0, atol=0)


def test_only_the_first_step_takes_the_long_way():
    parameter, calls = torch.zeros(1, requires_grad=True), []
    parameter.grad = torch.ones(1)
    optimizer = torch.optim.Adam([parameter], lr=1, fused=True)
    optimizer.register_step_pre_hook(lambda *_: calls.append(1))
    step = stepper(optimizer)
    for _ in range(3):
        step()
    assert (len(calls), parameter.item()) == (1, pytest.approx(-3))
