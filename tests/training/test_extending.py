"""A method or a data set is one new file, and one entry that registers it."""

from typing import ClassVar

import downloads
import pytest
import torch
from commands import parsed

from fairsel_fast.data.features import Encoding
from fairsel_fast.training import Split, Splits, read_run
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.base import Method
from fairsel_fast.training.model import task_loss
from fairsel_fast.training.recipes import RECIPES, Recipe, one_layer


class Squeezed(Method):
    defaults: ClassVar = {"lam": 0.01}

    def __init__(self, model, data, *, lam):
        super().__init__(model, data)
        self.lam = lam

    def forward(self, batch):
        logits = self.model(batch.inputs)
        loss = task_loss(logits, batch.labels)
        return loss + self.lam * logits.square().mean(), {"loss": loss}


def load(path=None, validation=True):
    inputs = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
    rows = Split(inputs, (inputs[:, 0] > 0).long(), torch.arange(300) % 2)
    parts = torch.arange(300).numpy() % 3
    facts = {"group_names": ["even", "odd"], "preprocessing": Encoding.unchanged(2).describe()}
    return Splits.of(rows, parts, validation, **facts)


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(METHODS, "squeezed", Squeezed)
    monkeypatch.setitem(RECIPES, "halves", Recipe(load, one_layer, {"epochs": 5, "lr": 0.01}))


def test_they_train_resume_and_predict_from_the_command_line(tmp_path):
    command = "train halves --method squeezed --lam 0.02 --out run --resume"
    result = parsed(command)
    assert (result["groups"], result["accuracy"] > 0.9) == (["even", "odd"], True)
    assert read_run("run").settings.method_options == {"lam": 0.02}
    assert parsed(command) == result

    downloads.write_csv(tmp_path / "new.csv", [{"x0": 2, "x1": 0}, {"x0": -2, "x1": 0}])
    parsed("predict run new.csv --out predicted.csv")
    assert [float(row["logit"]) > 0 for row in downloads.read_csv("predicted.csv")] == [True, False]
