"""Unusual tensors, devices and kinds of column give the plain one's result."""

import sys

import numpy as np
import pandas as pd
import polars
import pytest
import torch
from torch.overrides import TorchFunctionMode

import fairsel_fast as fs
from fairsel_fast.ops import parity_fallback
from fairsel_fast.ops.sums import sums_by

_rng = np.random.default_rng(0)
P = _rng.random(300)
LABELS, GROUPS = torch.tensor(_rng.random(300) < P).long(), torch.arange(300) % 3
LOGITS, FEATURES = torch.tensor(P).logit().float(), torch.tensor(_rng.normal(size=(300, 8))).float()
LOSSES = {
    "regularizer": (FEATURES, lambda x: fs.SufficiencyRegularizer(8, 3)(x, LABELS, GROUPS)[0]),
    "parity": (LOGITS, lambda x: fs.ParityPenalty(3)(x, LABELS, GROUPS)),
}


def negated(x):
    return torch._neg_view(-x)


@pytest.mark.parametrize("name", LOSSES)
def test_a_lazily_negated_tensor_gives_the_same_loss_and_gradient(name):
    values, loss_of = LOSSES[name]
    results = []
    for view in torch.clone, negated:
        for upstream in torch.ones(()), negated(torch.ones(())):
            torch.manual_seed(0)
            loss = loss_of(view(leaf := values.clone().requires_grad_()))
            results.append((loss, *torch.autograd.grad(loss, leaf, upstream)))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0])


def test_a_lazily_negated_tensor_gives_the_same_areas():
    plain, lazy = (fs.coverage_areas(LABELS, GROUPS, logits=x) for x in (LOGITS, negated(LOGITS)))
    assert lazy.to_dict() == plain.to_dict()


AGES = ["young", "middle", "old"]
DAYS = pd.to_datetime(["2024-10-01", "2024-02-01", "2024-03-01"] * 100)


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        (pd.cut(pd.Series(P), 3, labels=AGES), AGES),
        (pd.cut(P, 3, labels=AGES), AGES),
        (polars.Series(AGES[::-1] * 100, dtype=polars.Enum([*AGES, "unused"])), AGES),
        (pd.Series(DAYS.to_period("M")), ["2024-02", "2024-03", "2024-10"]),
        (pd.Series(DAYS), ["2024-02-01", "2024-03-01", "2024-10-01"]),
        (polars.Series(list(DAYS.date)), ["2024-02-01", "2024-03-01", "2024-10-01"]),
        (pd.Series(pd.to_timedelta([10, 2] * 150, "D")), ["2 days, 0:00:00", "10 days, 0:00:00"]),
    ],
)
def test_groups_keep_their_own_order(groups, names):
    areas = fs.coverage_areas(LABELS, groups, probs=P)
    assert list(areas.groups) == names
    codes = pd.factorize(np.asarray(groups))[0]
    plain = fs.coverage_areas(LABELS, codes, probs=P)
    assert areas.precision_gap_area == pytest.approx(plain.precision_gap_area)


@pytest.mark.parametrize("name", ["prob", "cluster", "weight", "logit"])
def test_a_singular_keyword_suggests_the_plural(name):
    with pytest.raises(TypeError, match=f"did you mean {name}s="):
        fs.Audit(LABELS, GROUPS, probs=P, **{name: P})


def test_sums_off_the_cpu_equal_bincount(monkeypatch):
    expected = GROUPS.bincount(LOGITS.double(), 5)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(torch.Tensor, "bincount", None)
    torch.testing.assert_close(sums_by(GROUPS.int(), LOGITS.double(), 5), expected)


@pytest.mark.parametrize("more", [{}, {"weights": P}, {"clusters": np.arange(300) // 2}])
def test_a_summary_weighs_no_bincount_that_could_run_on_cuda(monkeypatch, more):
    callers, bincount = set(), torch.Tensor.bincount

    def watched(index, weights=None, minlength=0):
        if weights is not None:
            callers.add(sys._getframe(1).f_globals["__name__"])
        return bincount(index, weights, minlength)

    monkeypatch.setattr(torch.Tensor, "bincount", watched)
    fs.Audit(LABELS, np.arange(300) % 60, probs=P, **more).summary()
    assert callers == {"fairsel_fast.ops.sums"}


class NoFloat64(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        assert getattr(result, "dtype", None) is not torch.float64, function
        return result


@pytest.mark.parametrize("labels", [LABELS, (LOGITS > 0).long()], ids=["noisy", "all right"])
def test_the_parity_fallback_needs_no_float64_on_mps(monkeypatch, labels):
    rows = parity_fallback.ParityRows(LOGITS, labels, GROUPS, 3, -100)

    def step():
        counts = torch.zeros(rows.table, dtype=torch.int64)
        return parity_fallback.gradient(rows, parity_fallback.tally(rows), counts, 1e4, 0.0, 1)

    expected = step()
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    with NoFloat64():
        found = step()
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
