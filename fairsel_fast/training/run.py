"""From settings to a trained and measured model."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.training.evaluation import Evaluation, evaluate
from fairsel_fast.training.loop import fit, predict, seed_stage
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.base import Epoch, Method
from fairsel_fast.training.recipes import RECIPES, Settings


@dataclass(frozen=True)
class Run:
    """A finished run. `method.model` maps inputs to logits."""

    settings: Settings
    data: Splits
    method: Method
    history: list[Epoch]
    validation: Evaluation | None
    test: Evaluation
    train_seconds: float
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """The results as strict JSON values, with those of the test split at the top level."""
        return {
            **self.test.to_dict(),
            "train_seconds": self.train_seconds,
            "validation": None if self.validation is None else self.validation.to_dict(),
            "history": self.history,
            "warnings": self.warnings,
        }


def train(settings: Settings, *, on_epoch: Callable[[Epoch], None] | None = None) -> Run:
    """Train and measure one model. Seeds torch's global generator; writes nothing."""
    device = _device(settings.device)
    recipe = RECIPES[settings.dataset]
    data = recipe.load(None if settings.data is None else Path(settings.data), settings.validation)
    data.check()

    seed_stage(settings.seed, 0)
    method = METHODS[settings.method](recipe.model(data), data, **settings.method_options)
    method.to(device)
    epochs = fit(
        method,
        method.optimizer(settings.lr),
        data.train.to(device),
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        seed=settings.seed,
    )
    history = []
    start = time.perf_counter()
    for epoch in epochs:
        history.append(epoch)
        if on_epoch is not None:
            on_epoch(epoch)
    seconds = time.perf_counter() - start

    def measure(rows: Split) -> Evaluation:
        return evaluate(predict(method.model, rows.to(device)), rows, data.group_names)

    return Run(
        settings=settings,
        data=data,
        method=method,
        history=history,
        validation=None if data.validation is None else measure(data.validation),
        test=measure(data.test),
        train_seconds=seconds,
        warnings=method.warnings(history),
    )


def _device(name: str) -> torch.device:
    gpus = range(torch.cuda.device_count()) if name != "cpu" else range(0)
    usable = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in gpus)]
    if name not in usable:
        raise ValueError(f"device {name!r} is not available; torch can use {', '.join(usable)}")
    return torch.device(name)
