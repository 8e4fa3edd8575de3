"""EIIL against its definition."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from fairsel_fast.data.splits import Batch
from fairsel_fast.training import load_data, make_settings, train
from fairsel_fast.training.loop import fit
from fairsel_fast.training.methods.eiil import EIIL, scale_gradients
from fairsel_fast.training.methods.erm import ERM
from fairsel_fast.training.model import perceptron, task_loss


@pytest.fixture(scope="module")
def data():
    return load_data(make_settings("spurious", limit=300))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("parts", [[0, 0, 0, 0, 1, 1], [0] * 6])
def test_the_loss_is_that_of_irm_with_a_dummy_scale(data, classes, parts):
    method = EIIL(perceptron(3, 4, classes).double(), data, **EIIL.defaults)
    batch = Batch(torch.randn(6, 3).double(), torch.randint(classes, (6,)), torch.tensor(parts))
    scale, expected = torch.ones((), dtype=torch.float64, requires_grad=True), 0
    for part in set(parts):
        rows = batch.groups == part
        risk = task_loss(scale * method.model(batch.inputs[rows]), batch.labels[rows])
        expected += (risk + 7 * torch.autograd.grad(risk, scale, create_graph=True)[0] ** 2) / 2
    losses = method.invariant_step(batch, 7)[0], expected / 7
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, [*method.parameters()]) for x in losses))


def test_the_sign_gives_the_best_of_all_divisions():
    g = scale_gradients(torch.randn(10).double(), torch.randint(2, (10,)))

    def objective(q):
        return (q * g).mean(-1) ** 2 + ((1 - q) * g).mean(-1) ** 2

    corners = torch.tensor(list(product([0.0, 1.0], repeat=10)))
    best = objective(torch.cat([corners, torch.rand(1000, 10)]).double()).max()
    assert objective((g > 0).double()).item() == pytest.approx(best.item(), rel=1e-12)


def test_a_first_model_divides_the_rows_and_a_new_one_is_trained(data, monkeypatch):
    def fitted(kind, epochs, **options):
        torch.manual_seed(0)
        method = kind(perceptron(10, 8), data, **options)
        list(fit(method, method.optimizer(0.01), data.train, epochs=epochs, batch_size=64, seed=0))
        return method

    weights, first_models, step = [], [], EIIL.invariant_step

    def watched(self, batch, weight):
        weights.append(weight)
        first_models.append(self.model.output.weight.clone())
        return step(self, batch, weight)

    monkeypatch.setattr(EIIL, "invariant_step", watched)
    method = fitted(EIIL, 4, irm_weight=9, warmup=0.25, reference_epochs=1)
    mistakes = (fitted(ERM, 1).model(data.train.inputs) > 0) != data.train.labels
    assert method.workspace["environments"].equal(mistakes)
    assert first_models[0].equal(fitted(ERM, 0).model.output.weight)
    assert weights == [1] * 5 + [9] * 15


def test_it_never_reads_the_groups(data):
    shuffled = replace(data, train=replace(data.train, groups=data.train.groups.flip(0)))
    runs = [train(make_settings("spurious", "eiil", epochs=2), data=x) for x in (data, shuffled)]
    assert runs[0].test.logits.equal(runs[1].test.logits)
