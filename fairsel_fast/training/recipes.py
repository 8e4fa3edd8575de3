"""A recipe joins a data set to its model and its usual settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fairsel_fast.data import adult, spurious
from fairsel_fast.data.splits import Splits
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.model import Classifier, perceptron

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decides a run's result. `make_settings` fills in the defaults."""

    dataset: str
    method: str
    method_options: dict[str, Any]
    epochs: int
    seed: int = 0
    batch_size: int = 128
    lr: float = 1e-3
    # A network of one small layer gives a GPU too little to do.
    device: str = "cpu"
    data: str | None = None
    validation: bool = True

    def __post_init__(self) -> None:
        for name, least in (("epochs", 1), ("batch_size", 1), ("seed", 0)):
            if getattr(self, name) < least:
                raise ValueError(f"{name} must be at least {least}, not {getattr(self, name)}")
        if not 0 < self.lr < math.inf:
            raise ValueError(f"lr must be finite and above 0, not {self.lr}")


@dataclass(frozen=True)
class Recipe:
    load: Callable[[Path | None, bool], Splits]
    model: Callable[[Splits], Classifier]
    defaults: dict[str, Any]  # values for `Settings`


def _one_layer(data: Splits) -> Classifier:
    return perceptron(data.train.inputs.shape[1], width=80)


RECIPES = {
    "adult": Recipe(adult.load, _one_layer, {"epochs": 20}),
    "spurious": Recipe(spurious.load, _one_layer, {"epochs": 10}),
}


def make_settings(dataset: str, method: str = "sufficiency", **changes: Any) -> Settings:
    """The defaults of a data set and a method, with `changes` to settings or method options."""
    recipe = _choose("data set", dataset, RECIPES)
    defaults = _choose("method", method, METHODS).defaults
    options = {name: changes.pop(name, default) for name, default in defaults.items()}
    if changes.get("data") is not None:
        changes["data"] = str(Path(changes["data"]).absolute())
    return Settings(
        dataset=dataset, method=method, method_options=options, **(recipe.defaults | changes)
    )


def _choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise ValueError(f"there is no {kind} {name!r}; choose from {', '.join(choices)}")
    return choices[name]
