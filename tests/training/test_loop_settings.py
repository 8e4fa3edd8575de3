"""Weight decay, the schedule, class weights and the best epoch, against loops written by hand."""

import csv
import math

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.training import load, make_settings, train
from fairsel_fast.training.loop import seed_stage
from fairsel_fast.training.model import Classifier


def generated(rows=100, seed=0):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(rows, 4, generator=generator)
    labels = (inputs[:, 0] + torch.randn(rows, generator=generator) > 1.5).long()
    return Split(inputs, labels, torch.arange(rows) % 2)


DATA = Splits(generated(), generated(200, 1), generated(200, 2), ["a", "b"])


def featurizer():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh())


def run(method="erm", keywords=None, **changes):
    settings = make_settings("custom", method, **{"batch_size": 10, "lr": 0.02} | changes)
    return train(settings, data=DATA, featurizer=featurizer(), **keywords or {})


def test_they_equal_adamw_under_a_scheduler_with_weighted_classes():
    body, rows = featurizer(), DATA.train
    seed_stage(0, 0)
    model = Classifier(body, 64)
    groups = [
        {"params": [body[0].weight, model.output.weight], "weight_decay": 0.5},
        {"params": [body[0].bias, model.output.bias], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.02)
    factors = [1 / 3, 2 / 3, 1, *((1 + math.cos(math.pi * k / 28)) / 2 for k in range(1, 29))]
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factors.__getitem__)
    weights = (50 / rows.labels.bincount())[rows.labels]
    for epoch in (1, 2, 3):
        seed_stage(0, epoch)
        for batch in torch.randperm(100).split(10):
            optimizer.zero_grad()
            logits = model(rows.inputs[batch])
            cross_entropy(logits, rows.labels[batch].float(), weights[batch]).backward()
            optimizer.step()
            scheduler.step()
    found = run(epochs=3, weight_decay=0.5, lr_schedule="cosine", class_weight="balanced")
    torch.testing.assert_close(found.method.model.state_dict(), model.state_dict())


@pytest.mark.parametrize("method", ["erm", "sufficiency", "parity", "snn"])
def test_class_weights_flag_more_of_a_rare_class(method):
    plain, weighted = (run(method, epochs=3, class_weight=x) for x in (None, "balanced"))
    assert (weighted.test.logits > 0).sum() > 1.5 * (plain.test.logits > 0).sum()


def test_the_best_epoch_is_the_model_that_is_measured_and_saved(tmp_path):
    best = run(keywords={"out": tmp_path}, epochs=12, keep="best", lr=0.1)
    areas = [epoch["validation_accuracy_area"] for epoch in best.history]
    assert best.kept_epoch == 1 + areas.index(max(areas)) < 12
    assert best.validation.areas.accuracy_area == max(areas)
    assert best.test.logits.equal(run(epochs=best.kept_epoch, lr=0.1).test.logits)
    saved = load(tmp_path).model(featurizer(), DATA.test.inputs)
    assert saved(DATA.test.inputs).equal(best.test.logits)
    with (tmp_path / "epochs.csv").open() as file:
        assert [float(row["validation_accuracy_area"]) for row in csv.DictReader(file)] == areas


@pytest.mark.parametrize("method", ["sufficiency", "eiil"])
def test_a_run_with_all_of_them_resumes_exactly(tmp_path, method):
    def interrupt(epoch):
        if epoch["epoch"] == 4:
            raise KeyboardInterrupt

    options = {"epochs": 6, "keep": "best", "lr": 0.1, "lr_schedule": "cosine"}
    options |= {"weight_decay": 0.1, "class_weight": "balanced"}
    folder, whole = {"out": tmp_path, "resume": True}, run(method, **options)
    with pytest.raises(KeyboardInterrupt):
        run(method, folder | {"on_epoch": interrupt}, **options)
    for _ in range(2):  # The second time it is finished, and only measured.
        resumed = run(method, folder, **options)
        assert (resumed.history, resumed.kept_epoch) == (whole.history, whole.kept_epoch)
        assert resumed.test.logits.equal(whole.test.logits)


def test_a_run_keeps_the_heads_rate_that_it_began_with(tmp_path):
    begun = run("sufficiency", {"out": tmp_path}, epochs=1, head_lr=0.01)
    assert (
        run("sufficiency", {"out": tmp_path, "resume": True}, epochs=1).settings == begun.settings
    )


def test_a_custom_run_says_how_to_open_it(tmp_path):
    run(keywords={"out": tmp_path}, epochs=1)
    for use in (load(tmp_path).model, lambda: load(tmp_path).predict({"x": [1]})):
        with pytest.raises(ValueError, match=r"featurizer of your own.*model\(featurizer, example"):
            use()
    with pytest.raises(ValueError, match="does not fit this featurizer"):
        load(tmp_path).model(nn.Linear(4, 3), DATA.test.inputs)


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("dro", {"class_weight": "balanced"}, "class_weight does not apply to dro"),
        ("snn", {"weight_decay": 0.1}, "weight_decay does not apply to snn"),
        ("erm", {"weight_decay": -1}, "at least 0"),
        ("erm", {"lr_schedule": "linear"}, "one of constant, cosine"),
        ("erm", {"keep": "best", "validation": False}, "validation rows"),
        ("erm", {"lr_schedule": "cosine", "cuda_graph": True}, "takes no schedule"),
    ],
)
def test_what_cannot_be_followed_is_refused(method, changes, message):
    with pytest.raises(ValueError, match=message):
        train(make_settings("spurious", method, **changes))
