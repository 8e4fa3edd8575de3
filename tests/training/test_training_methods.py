"""Each method's step against its definition, written out in plain autograd."""

import math

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from fairsel_fast.data.splits import Batch, Split, Splits
from fairsel_fast.training.loop import fit
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.model import Classifier, perceptron


def toy(labels, groups, names=("a", "b")):
    torch.manual_seed(0)
    rows = Split(torch.randn(len(labels), 3), torch.tensor(labels), torch.tensor(groups))
    return Splits(rows, None, rows, list(names))


def build(name, data, model=None, **options):
    return METHODS[name](model or perceptron(3, 4), data, **(METHODS[name].defaults | options))


def whole(split):
    return Batch(split.inputs, split.labels, split.groups)


def test_dro_follows_its_update_rule():
    data = toy([0, 0, 1, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1])
    method = build("dro", data, step_size=0.5, adjustment=2.0)
    cells, counts = [[0, 1], [2], [3], [4, 5, 6]], [2, 1, 1, 3]
    with torch.no_grad():
        logits = method.model(data.train.inputs)
    losses = cross_entropy(logits, data.train.labels.float(), reduction="none").tolist()
    weights = [0.25] * 4
    for size in (7, 3):  # the second batch lacks group b
        seen = [[losses[row] for row in cell if row < size] for cell in cells]
        means = [sum(cell) / len(cell) if cell else 0 for cell in seen]
        weights = [
            weight * math.exp(0.5 * (mean + 2 / math.sqrt(count)))
            for weight, mean, count in zip(weights, means, counts, strict=True)
        ]
        weights = [weight / sum(weights) for weight in weights]
        loss, _ = method(next(data.train.batches(size)))
        assert method.log_weights.exp().tolist() == pytest.approx(weights, rel=1e-5)
        assert loss.item() == pytest.approx(sum(map(float.__mul__, weights, means)), rel=1e-5)


def test_dro_draws_cells_equally_and_ignores_an_empty_one():
    data = toy([0] * 5000 + [1] * 1000, [0] * 4990 + [1] * 1010)
    method = build("dro", data)
    order = method.order()
    shares = (2 * data.train.groups + data.train.labels)[order].bincount() / len(order)
    assert shares.tolist() == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], abs=0.03)
    loss, _ = method(whole(data.train))
    assert loss.isfinite()
    assert method.log_weights.exp()[1] == 0


def test_alternating_passes_move_the_heads_and_then_the_model():
    data = toy([0, 1] * 8, [0, 0, 1, 1] * 4)
    method = build("sufficiency", data, schedule="alternating")
    optimizer, moved = method.optimizer(1e-2), []
    for _ in range(2):
        for step in method.passes():
            before = {name: value.clone() for name, value in method.named_parameters()}
            optimizer.zero_grad()
            step(whole(data.train))[0].backward()
            optimizer.step()
            changed = [n for n, value in method.named_parameters() if not value.equal(before[n])]
            moved.append({name.split(".")[0] for name in changed})
    assert moved == [{"regularizer"}, {"model"}] * 2


@pytest.mark.parametrize(
    ("penalties", "warns"),
    [
        ([0.1, 0.0, -0.001, -0.001, -0.001], False),
        ([-0.05], True),
        ([0.1, -0.5, 0.1], True),
    ],
)
def test_one_epoch_of_a_negative_penalty_warns(penalties, warns):
    method = build("sufficiency", toy([0, 1], [0, 1]))
    assert bool(method.warnings([{"penalty": value} for value in penalties])) == warns


@pytest.mark.parametrize("name", ["sufficiency", "erm", "dro"])
def test_any_featurizer_trains_on_batches_that_lack_groups(name):
    data = toy([0, 1, 0, 1, 1], [0, 0, 1, 1, 2], names="abc")
    model = Classifier(nn.Sequential(nn.Linear(3, 16), nn.LayerNorm(16), nn.Tanh()), 16)
    method = build(name, data, model)
    history = list(fit(method, method.optimizer(3e-2), data.train, epochs=30, batch_size=2, seed=0))
    assert history[-1]["loss"] < history[0]["loss"] / 2


def test_divergence_stops_the_loop():
    data = toy([0, 1], [0, 1])
    method = build("erm", data)
    with pytest.raises(ValueError, match="diverged in epoch 1"):
        list(fit(method, method.optimizer(1e30), data.train, epochs=2, batch_size=1, seed=0))


def test_sufficiency_follows_what_a_subclass_changes():
    class Doubled(Classifier):
        def logits(self, features):
            return 2 * super().logits(features)

    data = toy([0, 1] * 8, [0, 0, 1, 1] * 4)
    for kind in Classifier, Doubled:
        method = build("sufficiency", data, kind(nn.Identity(), 3))
        method.model.output, method.lam = nn.Linear(3, 1), 100
        total, parts = method(whole(data.train))
        loss = cross_entropy(method.model(data.train.inputs), data.train.labels.float())
        torch.testing.assert_close(total, loss + 100 * parts["penalty"] + parts["head_loss"])
    method.order = lambda: None
    assert next(fit(method, method.optimizer(0.1), data.train, epochs=1, batch_size=4, seed=0))
