"""Whole runs reach the results that docs/results.md reports."""

from functools import cache
from statistics import mean

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import linear

from fairsel_fast.nn import SufficiencyRegularizer
from fairsel_fast.training import make_settings, train
from fairsel_fast.training.methods import sufficiency


@cache
def spurious(method, seed, **changes):
    return train(make_settings("spurious", method, seed=seed, **changes))


def mean_gap(method, **changes):
    return mean(spurious(method, s, **changes).test.areas.precision_gap_area for s in range(3))


@pytest.mark.parametrize(("lam", "share"), [(0.7, 0.8), (3.0, 0.4)])
def test_the_penalty_alone_narrows_the_gap_on_spurious(lam, share):
    assert mean_gap("sufficiency", lam=lam, balance=0) <= share * mean_gap("erm")
    for seed in range(3):
        run = spurious("sufficiency", seed, lam=lam, balance=0)
        # A gap can also shrink because the model is useless, or is seldom defined.
        assert run.test.areas.accuracy_area > 0.92
        assert run.test.areas.precision_gap_coverage > 0.95
        assert run.warnings == []


@pytest.mark.parametrize(
    ("method", "changes", "share"),
    [
        ("dro", {}, 0.3),
        ("sufficiency", {}, 0.35),
        ("sufficiency", {"lam": 3.0}, 0.2),
        ("sufficiency", {"schedule": "alternating", "balance": 0}, 0.85),
    ],
)
def test_the_other_ways_narrow_it_too(method, changes, share):
    gap = spurious(method, 0, **changes).test.areas.precision_gap_area
    assert gap <= share * spurious("erm", 0).test.areas.precision_gap_area


def test_adult_with_the_defaults():
    areas = train(make_settings("adult")).test.areas
    assert (areas.rows, areas.groups, areas.undefined_groups) == (15_060, ["Female", "Male"], [])
    # Over seeds the areas are 0.955 ± 0.001 and 0.042 ± 0.010, and ERM's 0.948 and 0.060. So one
    # run shows a gain in accuracy and in positives, but only that the gap is not wide.
    assert areas.accuracy_area > 0.951
    assert areas.precision_gap_area < 0.08
    assert areas.group_predicted_positives.min() > 200


def test_slow_heads_are_reported():
    (warning,) = spurious("sufficiency", 0, lam=3.0, head_lr=1e-5, epochs=1).warnings
    assert "heads lag" in warning


def test_the_seed_alone_decides_a_run():
    first, again, other = (
        train(make_settings("spurious", epochs=1, seed=seed)).test.logits for seed in (5, 5, 6)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


class PlainRegularizer(SufficiencyRegularizer):
    """The same heads and the same draws for two groups, but ordinary autograd."""

    def forward(self, features, labels, groups):
        def surprise(logits, heads):
            chosen = logits.gather(1, heads[:, None])[:, 0]
            return cross_entropy(chosen, labels.float(), reduction="none")

        weight, bias = self.weight[:, 0], self.bias[:, 0]
        drawn = (torch.rand(len(groups)) >= self.group_probs[0]).long()
        fixed_heads = linear(features, weight.detach(), bias.detach())
        penalty = surprise(fixed_heads, drawn) - surprise(fixed_heads, groups)
        own = surprise(linear(features.detach(), weight, bias), groups)
        return penalty.mean(), (own / self.group_probs[groups]).mean()


def test_fused_and_plain_training_converge_alike(monkeypatch):
    fused = spurious("sufficiency", 0)
    calls = []

    def plain_forward(method, batch):
        features = method.model.featurizer(batch.inputs)
        loss = cross_entropy(method.model.logits(features), batch.labels.float())
        penalty, head_loss = PlainRegularizer.forward(method.regularizer, features, *batch[1:])
        calls.append(1)
        scalars = {"loss": loss, "penalty": penalty, "head_loss": head_loss}
        return loss + method.lam * penalty + head_loss, scalars

    monkeypatch.setattr(sufficiency.Sufficiency, "forward", plain_forward)
    plain = train(fused.settings)
    assert len(calls) == 1570
    # Only rounding parts the two, over 1,570 steps.
    for ours, theirs in zip(fused.history, plain.history, strict=True):
        assert ours == pytest.approx(theirs, abs=2e-4)
    ours, theirs = fused.test.areas, plain.test.areas
    assert ours.accuracy_area == pytest.approx(theirs.accuracy_area, abs=2e-4)
    assert ours.precision_gap_area == pytest.approx(theirs.precision_gap_area, abs=5e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["erm", "dro", "sufficiency"])
def test_a_gpu_run_matches_a_cpu_run(method):
    gpu, cpu = (spurious(method, 0, epochs=2, device=name).test.areas for name in ("cuda", "cpu"))
    assert gpu.accuracy_area == pytest.approx(cpu.accuracy_area, abs=0.005)
    assert gpu.precision_gap_area == pytest.approx(cpu.precision_gap_area, abs=0.05)


def test_lam_may_be_an_array_of_one_number():
    plain, array = (
        train(make_settings("spurious", epochs=1, limit=300, lam=lam)).test.logits
        for lam in (0.5, np.array(0.5))
    )
    torch.testing.assert_close(array, plain)
