"""A recipe joins a data set to its model and its usual settings."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.data import (
    adult,
    adult_race_sex,
    amazon,
    celeba,
    chexpert,
    civilcomments,
    many_groups,
    spurious,
    toxic_race,
    user_table,
)
from fairsel_fast.data.extras import encoder_name
from fairsel_fast.data.images import RESNET
from fairsel_fast.data.splits import Splits
from fairsel_fast.data.text_encoder import BERT
from fairsel_fast.tables.formats import is_table
from fairsel_fast.training.distributed import default_device
from fairsel_fast.training.encoders import has_encoder, usual_backbone_lr, with_encoder
from fairsel_fast.training.frontier import MAX_COST, Goal
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.model import HIDDEN_UNITS, Classifier, perceptron
from fairsel_fast.training.settings import AUTO, CUSTOM, TABLE, Settings, has_images

T = TypeVar("T")
MAX_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Recipe:
    # Takes a path and whether to validate. Its other keywords are the data set's options.
    load: Callable[..., Splits]
    # Takes the data's `preprocessing` and its number of classes, which a saved run also has.
    model: Callable[[Mapping[str, Any], int], Classifier]
    defaults: dict[str, Any]  # values for `Settings`
    # For each method, the options and settings that this data set wants other than the usual.
    method_options: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def options(self) -> dict[str, Any]:
        parameters = inspect.signature(self.load).parameters.values()
        return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def one_layer(preprocessing: Mapping[str, Any], classes: int) -> Classifier:
    return perceptron(preprocessing["width"], width=HIDDEN_UNITS, classes=classes)


def elu_layers(*widths: int) -> Callable[[Mapping[str, Any], int], Classifier]:
    """The plain fallback of the Gaussian network with these hidden layers."""
    return lambda facts, classes: perceptron(facts["width"], widths, classes, torch.nn.ELU)


def _only_in_python(*_: object) -> Any:
    raise ValueError("a custom run needs its own data and featurizer, which only Python can pass")


# A network of one small layer gives a GPU too little to do.
_SMALL = {"device": "cpu"}
# Chosen on validation rows. It is no general default, as it can widen a gap: see docs/results.md.
_BALANCED = {"sufficiency": {"balance": 0.5}}
_ADULT = {"fams": {"lr": 0.02}}  # Also chosen on validation rows, and too fast for text.
_IMAGES = {"epochs": 10, "lr": 1e-4}
# For a table's images, and for any text encoder that is fine-tuned.
_OWN_IMAGES = {"epochs": 10, "batch_size": 32}
_FINE_TUNED_TEXT = {"epochs": 3, "lr": 5e-5, "batch_size": 32}
_DEEP = {"fams": {"hidden": "400,200,100"}, "snn": {"hidden": "400,200,100"}}

RECIPES = {
    "adult": Recipe(adult.load, one_layer, _SMALL | {"epochs": 20}, _BALANCED | _ADULT),
    "spurious": Recipe(spurious.load, one_layer, _SMALL | {"epochs": 10}, _BALANCED),
    "civilcomments": Recipe(civilcomments.load, one_layer, {"epochs": 20}),
    "celeba": Recipe(celeba.load, with_encoder, _IMAGES | {"batch_size": 128}),
    "chexpert": Recipe(chexpert.load, with_encoder, _IMAGES | {"batch_size": 32}),
    "adult-race-sex": Recipe(
        adult_race_sex.load, elu_layers(100, 50), _SMALL | {"epochs": 10}, _ADULT
    ),
    "many-groups": Recipe(many_groups.load, elu_layers(100, 50), _SMALL | {"epochs": 10}),
    "toxic-race": Recipe(toxic_race.load, elu_layers(400, 200, 100), {"epochs": 10}, _DEEP),
    "amazon": Recipe(amazon.load, elu_layers(400, 200, 100), {"epochs": 10}, _DEEP),
}
_UNLISTED = {
    TABLE: Recipe(user_table.load, one_layer, {"epochs": 20}),
    CUSTOM: Recipe(_only_in_python, _only_in_python, {"epochs": 10}),
}


def recipe_of(settings: Settings) -> Recipe:
    return _choose("data set", settings.dataset, RECIPES | _UNLISTED)


def build_model(settings: Settings, preprocessing: Mapping[str, Any], classes: int) -> Classifier:
    build = with_encoder if has_encoder(preprocessing) else recipe_of(settings).model
    return build(preprocessing, classes)


def with_every_option(settings: Settings) -> Settings:
    """Saved settings, with the default of each data option that has been added since."""
    recipe = (RECIPES | _UNLISTED).get(settings.dataset)
    defaults = {} if recipe is None else _take({}, recipe.options)
    return replace(settings, data_options=defaults | settings.data_options)


@keywords_of(
    _UNLISTED[TABLE].load,
    Settings,
    without=["path", "earlier", "method_options", "data_options"],
    varies=True,
)
def make_settings(dataset: str | Path, method: str = "sufficiency", **changes: Any) -> Settings:
    """The defaults of a data set and a method, with `changes` to settings or to their options.

    `dataset` is a recipe's name, the path of a table, or "custom" for data made in Python.
    `lam="auto"` has `train` choose λ, for at most `max_cost` of accuracy area.
    """
    name = str(dataset)
    # A sweep over a NumPy array gives scalars that JSON cannot save.
    changes = {key: x.item() if isinstance(x, np.generic) else x for key, x in changes.items()}
    if name not in RECIPES and name != CUSTOM:
        if not is_table(Path(name)):
            raise ValueError(
                f"there is no data set {name!r}; choose from {', '.join(RECIPES)}, "
                "or name a table that exists: a file, or a folder or pattern of parts"
            )
        if changes.get("data") is not None:
            raise ValueError(f"{name} is itself the data; leave out the data path")
        name, changes["data"] = TABLE, name
    recipe, method_type = (RECIPES | _UNLISTED)[name], _choose("method", method, METHODS)
    changes = recipe.method_options.get(method, {}) | changes
    search = _take_search(changes) if "lam" in method_type.defaults else {}
    data_options = _take(changes, recipe.options)
    reads_images, tunes_text = has_images(data_options), data_options.get("fine_tune", False)
    if "encoder" in data_options:
        usual = RESNET if reads_images else BERT
        data_options["encoder"] = encoder_name(data_options["encoder"] or usual)
    if (reads_images or tunes_text or name == CUSTOM) and "head_lr" in method_type.defaults:
        changes.setdefault("head_lr", AUTO)
    method_options = method_type.settle_options(_take(changes, method_type.defaults)) | search
    for setting in method_type.unused_settings:
        if changes.get(setting) or data_options.get(setting):
            raise ArgumentError(setting, f"does not apply to {method}")
    if changes.get("data") is not None:
        changes["data"] = str(Path(changes["data"]).absolute())

    values = usual_settings(recipe, data_options) | method_type.usual_settings | changes
    if "device" not in values:
        values["device"] = default_device()
    if reads_images or tunes_text:
        values.setdefault("precision", _fastest_precision(values["device"]))
    if reads_images:
        values.setdefault("workers", _usual_workers(values["device"]))
    return Settings(
        dataset=name,
        method=method,
        method_options=method_options,
        data_options=data_options,
        **values,
    )


def usual_settings(recipe: Recipe, data_options: Mapping[str, Any]) -> dict[str, Any]:
    if data_options.get("image"):
        return recipe.defaults | _OWN_IMAGES | {"lr": usual_backbone_lr(data_options["encoder"])}
    return recipe.defaults | (_FINE_TUNED_TEXT if data_options.get("fine_tune") else {})


def load_data(settings: Settings, earlier: Mapping[str, Mapping[str, Any]] | None = None) -> Splits:
    """The rows that `settings` name. Several runs may share them, through `train(data=...)`.

    `earlier` has the preprocessing of saved runs, by fingerprint. A table that one was trained on
    keeps its kinds of column and its splits, though this release might choose others.
    """
    path = None if settings.data is None else Path(settings.data)

    def load(*saved: Mapping[str, Any]) -> Splits:
        data = recipe_of(settings).load(path, settings.validation, *saved, **settings.data_options)
        return data if settings.limit is None else data.limited(settings.limit)

    for fingerprint, saved in (earlier or {}).items():
        with suppress(ValueError):  # The file may have lost one of those columns.
            if (data := load(saved)).fingerprint() == fingerprint:
                return data
    return load()


def _take(changes: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Remove these options from `changes`, and give them the types that JSON will give back."""
    options = {}
    for name, default in defaults.items():
        value = changes.pop(name, default)
        if isinstance(default, tuple):
            value = [value] if isinstance(value, str) else list(value)
        options[name] = str(value) if isinstance(value, Path) else value
    return options


def _take_search(changes: dict[str, Any]) -> dict[str, Any]:
    """Remove `lam` from `changes` if it is to be chosen, and return the options of that search."""
    if not (isinstance(lam := changes.get("lam"), str) and lam == AUTO):
        if "max_cost" in changes:
            raise ValueError(f"max_cost is for lam {AUTO}; a λ that is given costs what it does")
        return {}
    if not changes.get("validation", True):
        raise ValueError(f"lam {AUTO} chooses on the validation rows, and there are none")
    goal = Goal(changes.pop("max_cost", MAX_COST))
    return {"lam": changes.pop("lam"), "max_cost": goal.max_cost}


def _fastest_precision(device: str) -> str:
    if not (device.startswith("cuda") and torch.cuda.is_available()):
        return "float32"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def _usual_workers(device: str) -> int:
    """On the CPU a worker takes a core from the model, so it pays only where there are many."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    each = (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(min(each // 4 if device == "cpu" else each - 1, MAX_DEFAULT_WORKERS), 0)


def _choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise ValueError(f"there is no {kind} {name!r}; choose from {', '.join(choices)}")
    return choices[name]
