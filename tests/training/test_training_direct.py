"""Sufficiency's shortcut past autograd trains exactly as the regularizer's module does."""

import pytest
import torch
from torch import nn

from fairsel_fast.training import UNKNOWN, Split, Splits, make_settings, train
from fairsel_fast.training.methods.sufficiency_direct import DirectPenalty


def run(classes=2, frozen=False, **changes):
    torch.manual_seed(0)
    groups = torch.tensor([0, 1, 2, UNKNOWN, 0] * 20)
    rows = Split(torch.randn(100, 4), torch.randint(classes, (100,)), groups)
    data = Splits(rows, None, rows, list("abc"), class_names=list(range(classes)))
    featurizer = nn.Sequential(nn.Linear(4, 6), nn.Tanh()).requires_grad_(not frozen)
    settings = make_settings("custom", epochs=3, batch_size=32, lr=0.02, device="cpu", **changes)
    return train(settings, data=data, featurizer=featurizer)


@pytest.mark.parametrize(
    ("changes", "direct_steps"),
    [
        ({"lam": 3}, 12),
        ({"classes": 3, "balance": 0.5}, 12),
        ({"schedule": "alternating"}, 12),
        ({"frozen": True}, 0),
        ({"precision": "float16"}, 0),
    ],
)
def test_it_changes_no_result(monkeypatch, changes, direct_steps):
    calls, call = [], DirectPenalty.__call__
    monkeypatch.setattr(DirectPenalty, "__call__", lambda *x: calls.append(1) or call(*x))
    direct = run(**changes)
    monkeypatch.setattr(DirectPenalty, "fits", lambda *_: False)
    module = run(**changes)
    assert len(calls) == direct_steps
    ours, theirs = direct.method.state_dict(), module.method.state_dict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)
    assert direct.history == [pytest.approx(epoch, abs=1e-6) for epoch in module.history]


def test_outside_the_loop_a_step_is_ordinary_autograd():
    trained = run()
    total, parts = trained.method(next(trained.data.train.batches(32)))
    assert trained.method.regularizer.weight.grad is None
    torch.testing.assert_close(total, parts["loss"] + 0.7 * parts["penalty"] + parts["head_loss"])
