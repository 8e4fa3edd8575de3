"""FAMS against its definition: a loop over groups, in plain autograd and float64."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from fairsel_fast.nn.gaussian import DIVERGENCES, GaussianNetwork
from fairsel_fast.training import UNKNOWN, Split, Splits, load_data, make_settings, train
from fairsel_fast.training.loop import fit, seed_stage
from fairsel_fast.training.methods import METHODS, fams_groups
from fairsel_fast.training.methods.fams import FAMS
from fairsel_fast.training.model import perceptron, task_loss

SMALL = {"hidden": "6,5", "rounds": 3, "group_steps": 3, "prior_steps": 2, "draws": 2}


def toy(groups, classes=2):
    """Groups of 8 rows, and 8 rows of no group."""
    ids = torch.tensor([*range(groups), UNKNOWN]).repeat(8)
    rows = Split(torch.randn(len(ids), 4).double(), torch.randint(classes, ids.shape), ids)
    return Splits(rows, None, rows, list(range(groups)), list(range(classes)))


def build(data, **changes):
    torch.manual_seed(0)
    options = make_settings("custom", "fams", **SMALL | changes).method_options
    return FAMS(FAMS.network(perceptron(4, 1, data.num_classes), options), data, **options).double()


def trained(method, rows, epochs=1):
    optimizer = method.optimizer(0.01)
    return list(fit(method, optimizer, rows, epochs=epochs, batch_size=5, seed=0))


def by_definition(method, rows, divergence, lam):
    """One epoch, with the same random draws. Returns the prior, and each group's Gaussian."""
    prior, models, optimizers = method.gaussians, {}, {}
    upper = torch.optim.Adagrad(prior.parameters(), lr=0.01)
    seed_stage(0, 1)
    for _ in range(3):
        noises, sampled = [prior.noise(2, 5) for _ in range(3)], []
        for drawn in method.draw_round(5):
            (group,) = rows.groups[drawn].unique().tolist()
            if group not in models:
                with torch.random.fork_rng([]):
                    models[group] = GaussianNetwork(prior.sizes, 1).to(prior.gaussian)
                models[group].load_state_dict(prior.state_dict())
                optimizers[group] = torch.optim.Adagrad(models[group].parameters(), lr=0.05)
            for noise in noises:
                draws = models[group].sample(rows.inputs[drawn], noise)
                loss = sum(task_loss(logits.squeeze(1), rows.labels[drawn]) for logits in draws) / 2
                optimizers[group].zero_grad()
                (
                    loss + lam * divergence(models[group].gaussian, prior.gaussian.detach())
                ).backward()
                optimizers[group].step()
            sampled.append(models[group].gaussian.detach())
        for _ in range(2):
            upper.zero_grad()
            divergence(torch.stack(sampled), prior.gaussian).mean().backward()
            upper.step()
    return prior.gaussian, {f"group.{group}": x.gaussian.cpu() for group, x in models.items()}


@pytest.mark.parametrize(("name", "lam"), [("wasserstein", 0.4), ("kl", 0.005)])
@pytest.mark.parametrize(("classes", "chunk"), [(2, 3), (2, 1), (3, 9)])
def test_batched_training_equals_a_loop_over_groups(monkeypatch, device, name, lam, classes, chunk):
    monkeypatch.setattr(fams_groups.GroupTrainer, "chunk_size", lambda *_: chunk)
    data = toy(5, classes)
    rows = data.train.to(device)
    method, fallback = (build(data, divergence=name, sampled_groups=4).to(device) for _ in range(2))
    start = method.gaussians.gaussian.clone()
    trained(method, rows)
    found = method.gaussians.gaussian, {key: x[0] for key, x in method.workspace.items()}
    expected = by_definition(fallback, rows, DIVERGENCES[name], lam)
    torch.testing.assert_close(found, expected, atol=1e-7, rtol=0)
    assert (found[0] - start).abs().median() > 1e-3


@pytest.mark.parametrize("name", DIVERGENCES)
def test_weights_of_an_input_that_a_group_never_has_stay_at_the_prior(name):
    prior = GaussianNetwork([4, 30, 1], 1).requires_grad_(False)
    prior.gaussian[1] += torch.randn(prior.gaussian.shape[1])
    posteriors, inputs = prior.gaussian.repeat(3, 1, 1), torch.randn(3, 5, 4)
    inputs[:, :, 0] = 0
    batch = inputs, torch.randint(2, (3, 5)), [prior.noise(2, 5)] * 3
    trainer = fams_groups.GroupTrainer(prior, DIVERGENCES[name], 0.4, 0.05)
    trainer.train(posteriors, torch.zeros_like(posteriors), *batch)
    moved = (posteriors != prior.gaussian).flatten(0, 1)
    assert not moved[:, :30].any()
    assert moved[:, 30:].float().mean() > 0.99


def test_the_update_for_a_gpu_is_adagrad_too():
    weights, gradients = torch.randn(9, dtype=torch.float64), torch.randn(3, 9, dtype=torch.float64)
    fallback, squares = nn.Parameter(weights.clone()), torch.zeros_like(weights)
    optimizer = torch.optim.Adagrad([fallback], lr=0.3)
    for fallback.grad in gradients:
        optimizer.step()
        fams_groups.plain_adagrad(weights, squares, fallback.grad, 0.3)
    torch.testing.assert_close(weights, fallback.data, atol=1e-14, rtol=0)


def test_a_round_draws_distinct_groups_equally_often_whatever_their_size():
    groups = torch.tensor([0] * 500 + [1] + [3] * 9 + [UNKNOWN] * 20)
    rows = Split(torch.zeros(530, 4), torch.arange(530) % 2, groups)
    method = build(Splits(rows, None, rows, [0, 1, 2, 3]), sampled_groups=2)
    drawn = torch.stack([method.draw_round(20) for _ in range(600)])
    assert (groups[drawn] == groups[drawn[:, :, :1]]).all()
    assert (groups[drawn[:, 0, 0]] != groups[drawn[:, 1, 0]]).all()
    names, counts = groups[drawn[:, :, 0]].unique(return_counts=True)
    assert names.tolist() == [UNKNOWN, 0, 1, 3]
    assert counts.tolist() == pytest.approx([300] * 4, abs=45)
    assert len(drawn.unique()) == 530


def test_the_device_holds_the_sampled_groups_and_no_others(device):
    def footprint(groups):
        data = toy(groups)
        method, sizes = build(data, sampled_groups=4, rounds=1).to(device), []
        rows = data.train.to(device)

        class Watch(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                result = function(*args, **kwargs or {})
                if isinstance(result, torch.Tensor) and result.is_floating_point():
                    sizes.append(result.numel())
                return result

        with Watch():
            trained(method, rows)
        assert [x.is_cpu for x in method.workspace.values()] == [True] * 4
        return max(sizes), [x.shape for x in (*method.parameters(), *method.buffers())]

    assert footprint(5) == footprint(500)


@pytest.mark.parametrize(
    "changes",
    [*({"method": name} for name in METHODS), {"method": "fams", "divergence": "kl"}],
    ids=str,
)
def test_tiny_groups_train_and_an_unseen_one_is_audited(changes):
    def rows(groups):
        groups, inputs = torch.tensor(groups), torch.randn(len(groups), 4)
        inputs[groups == 2, 0] = inputs[groups == 2, 0].abs()
        return Split(inputs, (inputs[:, 0] > 0).long(), groups)

    names = ["usual", "one row", "one class", "unseen"]
    data = Splits(rows([0] * 200 + [1] + [2] * 30), None, rows([0, 1, 2, 3] * 50), names)
    if changes["method"] == "fams":
        changes = changes | {"hidden": "8", "rounds": 5}
    settings = make_settings("custom", epochs=3, batch_size=32, lr=0.05, **changes)
    run = train(settings, data=data, featurizer=nn.Identity())
    state = [*run.method.parameters(), *run.method.workspace.values(), run.test.logits]
    assert all(tensor.isfinite().all() for tensor in state)
    assert run.test.areas.groups == names
    assert run.test.areas.group_accuracy_area[3] > 0.8
    assert run.warnings[-1] == "groups with no training rows, measured all the same: 'unseen'"


@pytest.mark.parametrize("method", ["fams", "snn"])
def test_a_featurizer_of_your_own_is_frozen(method):
    data = load_data(make_settings("spurious", limit=200))
    featurizer = nn.Sequential(nn.Linear(10, 6), nn.BatchNorm1d(6))
    before = {name: value.clone() for name, value in featurizer.state_dict().items()}
    train(make_settings("custom", method, epochs=1, hidden=4), data=data, featurizer=featurizer)
    torch.testing.assert_close(featurizer.state_dict(), before, atol=0, rtol=0)


@pytest.fixture(scope="module")
def adult():
    data = replace(load_data(make_settings("adult")), validation=None)
    return data, train(make_settings("adult", "erm"), data=data).test.areas.accuracy


@pytest.mark.slow
def test_with_its_defaults_it_is_about_as_accurate_as_erm_on_adult(adult):
    data, erm = adult
    assert train(make_settings("adult", "fams"), data=data).test.areas.accuracy > erm - 0.015


@pytest.mark.slow
def test_kl_learns_at_its_own_lam_and_not_at_the_others(adult):
    def run(**changes):
        return train(
            make_settings("adult", "fams", divergence="kl", epochs=2, **changes), data=adult[0]
        )

    usual, stuck = run(), run(lam=0.4)
    assert usual.test.areas.accuracy > 0.81 > 0.78 > stuck.test.areas.accuracy
    assert (usual.warnings, "hardly learned" in stuck.warnings[0]) == ([], True)
