"""Any featurizer and Dataset, and what each split's figures are made of."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from fairsel_fast import coverage_areas
from fairsel_fast.training import UNKNOWN, Split, Splits, load_data, make_settings, train
from fairsel_fast.training.evaluation import evaluate, reweighted
from fairsel_fast.training.methods import METHODS


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.EmbeddingBag(9, 12)

    def forward(self, batch):
        return self.words(batch["tokens"])


def sentences(rows):
    """The label, of three, shows in the first token. A third of the groups are unknown."""
    labels, groups = (
        torch.randint(3, (rows,)),
        torch.tensor([0, 1, UNKNOWN])[torch.arange(rows) % 3],
    )
    tokens = torch.stack([labels, torch.randint(3, 9, (rows,))], dim=1)
    return Split.from_dataset(
        [({"tokens": x}, y, g) for x, y, g in zip(tokens, labels, groups, strict=True)]
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_dataset_of_dicts_with_three_classes_and_unknown_groups(method):
    data = Splits(sentences(300), sentences(60), sentences(90), ["a", "b"], ["x", "y", "z"], 2)
    settings = make_settings("custom", method, epochs=4, batch_size=32, lr=0.03)
    if method == "fams":
        settings = make_settings("custom", method, epochs=2, rounds=3, hidden="16", lr=0.1)
    run = train(settings, data=data, featurizer=Bag())
    assert run.test.areas.accuracy == 1
    assert (run.test.areas.unknown_rows, run.test.areas.groups) == (30, ["a", "b"])
    positives = ((data.test.labels == 2) & (data.test.groups != UNKNOWN)).sum()
    assert run.test.areas.group_predicted_positives.sum() == positives


def test_a_dataset_trains_as_its_tensors_do():
    def logits(wrap):
        data = load_data(make_settings("spurious", limit=300))
        data = Splits(wrap(data.train), None, wrap(data.test), data.group_names)
        torch.manual_seed(0)
        settings = make_settings("custom", "erm", epochs=2)
        return train(settings, data=data, featurizer=nn.Linear(10, 4)).test.logits

    lazy = logits(lambda x: Split.from_dataset(TensorDataset(x.inputs), x.labels, x.groups))
    torch.testing.assert_close(lazy, logits(lambda split: split))


def test_dro_never_draws_a_row_of_unknown_group():
    data = Splits(sentences(300), None, sentences(30), ["a", "b"], [0, 1, 2])
    run = train(make_settings("custom", "dro", epochs=1), data=data, featurizer=Bag())
    assert set(data.train.groups[run.method.order()].tolist()) == {0, 1}


def test_mistakes_are_named():
    rows, settings = (
        Split(torch.ones(4, 2), *torch.tensor([[0, 1] * 2] * 2)),
        make_settings("custom"),
    )
    data = Splits(rows, None, rows, ["a", "b"])
    with pytest.raises(ValueError, match=r"\[rows, width\], not \[2\]"):
        train(settings, data=data, featurizer=nn.Flatten(0))
    with pytest.raises(ValueError, match="its own data and featurizer"):
        train(settings, data=data)
    with pytest.raises(TypeError, match=r"\(input, label, group\)"):
        Split.from_dataset(TensorDataset(rows.inputs))
    with pytest.raises(ValueError, match="4 rows, but there are 2 labels"):
        Split.from_dataset(TensorDataset(rows.inputs), [0, 1], [0, 1])
    with pytest.raises(ValueError, match="labels must be whole numbers"):
        Split.from_dataset(TensorDataset(rows.inputs), [0, 0.5, 1, 1], rows.groups)


def test_the_history_holds_each_epochs_validation_figures():
    short, long = (train(make_settings("spurious", epochs=n, limit=500)) for n in (1, 2))
    assert long.history[:1] == short.history
    for run in (short, long):
        rows = run.data.validation
        areas = coverage_areas(rows.labels, rows.groups, logits=run.method.model(rows.inputs))
        assert run.history[-1]["validation_accuracy_area"] == areas.accuracy_area


def test_a_limit_keeps_every_mix_of_label_and_group():
    data = load_data(make_settings("adult", limit=40))
    assert [len(split) for split in data.named().values()] == [40] * 3
    assert (2 * data.train.groups + data.train.labels).bincount().min() == 1


def test_a_case_is_scored_by_its_most_positive_view():
    labels, cases = torch.tensor([1, 0, 1, 0, 1]), torch.tensor([7, 2, 7, 2, 9])
    rows = Split(torch.zeros(5, 1), labels, labels, cases)
    result = evaluate(torch.tensor([-3.0, -1, 2, -4, 5]), rows, Splits(rows, None, rows, [0, 1]))
    assert (result.logits.tolist(), result.labels.tolist()) == ([-1, 2, 5], [0, 1, 1])


def test_reweighting_equals_a_test_split_with_the_training_mix():
    labels, groups = torch.tensor([[0, 0, 1, 1] * 10, [0, 1, 0, 1] * 10])
    test, logits = Split(torch.zeros(40, 1), labels, groups), torch.randn(40)
    mix = torch.repeat_interleave(torch.where(labels == groups, 4, 1))
    data = Splits(test.take(mix), None, test, [0, 1])
    expected = coverage_areas(labels[mix], groups[mix], logits=logits[mix]).to_dict()
    figures = reweighted(evaluate(logits, test, data), data)
    assert figures == pytest.approx({name: expected[name] for name in figures}, abs=1e-12)


def test_ids_may_be_pandas_columns_or_one_column_of_a_matrix():
    inputs = [torch.zeros(2)] * 3
    split = Split.from_dataset(inputs, pd.Series([1, 0, 1], index=[9, 7, 8]), torch.ones(3, 1))
    assert (split.labels.tolist(), split.groups.tolist()) == ([1, 0, 1], [1, 1, 1])
    with pytest.raises(TypeError, match="groups must be ids"):
        Split.from_dataset(inputs, [1, 0, 1], ["a", "b", "a"])


def test_numpy_settings_are_saved_and_epochs_are_reported(tmp_path):
    settings = make_settings("spurious", epochs=2, limit=200, seed=np.int64(1), lam=np.float32(2))
    reports = []
    train(settings, out=tmp_path / "run", on_progress=lambda *report: reports.append(report))
    assert reports == [("Training", 1, 2), ("Training", 2, 2)]
