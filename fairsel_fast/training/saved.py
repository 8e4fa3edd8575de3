"""Reading the folder that a run leaves. docs/runs.md describes its format."""

import csv
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.data.splits import Names
from fairsel_fast.tables.files import open_text
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.tables.spreadsheets import inert
from fairsel_fast.training.checkpoint import read_tensors, under
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.base import Method
from fairsel_fast.training.model import Classifier
from fairsel_fast.training.recipes import recipe_of
from fairsel_fast.training.settings import Settings

# Raised only when a file or key changes its meaning. Additions leave it alone.
FORMAT = 1
SETTINGS, CHECKPOINT = "settings.json", "checkpoint.safetensors"
WEIGHTS, PREDICTIONS, METRICS = "weights.safetensors", "predictions.csv", "metrics.json"


@dataclass(frozen=True)
class SavedRun:
    """A finished run. `fingerprint` is that of the `Splits` that it was trained on."""

    folder: Path
    settings: Settings
    metrics: dict[str, Any]
    group_names: Names
    class_names: Names
    positive_class: int
    preprocessing: dict[str, Any]
    fingerprint: str

    def predictions(self) -> tuple[Tensor, Tensor, Tensor]:
        """The test split's labels, group ids and logits."""
        ids = {inert(name): index for index, name in enumerate(self.group_names)} | {"": UNKNOWN}
        with open_text(self.folder / PREDICTIONS) as file:
            rows = list(csv.reader(file))[1:]
        try:
            return (
                torch.tensor([int(row[0]) for row in rows]),
                torch.tensor([ids[row[1]] for row in rows]),
                torch.tensor([list(map(float, row[2:])) for row in rows]).squeeze(1),
            )
        except (ValueError, LookupError) as error:
            raise ValueError(f"{self.folder / PREDICTIONS} is damaged: {error}") from error

    def model(self) -> Classifier:
        """The trained network, on the CPU."""
        usual = recipe_of(self.settings).model(self.preprocessing, len(self.class_names))
        # The run may come from a method of the user's own, which this process has not registered.
        method = METHODS.get(self.settings.method, Method)
        model = method.network(usual, self.settings.method_options)
        weights, _ = read_tensors(self.folder / WEIGHTS)
        try:
            model.load_state_dict(under("model.", weights))
        except RuntimeError as error:
            raise ValueError(f"{self.folder / WEIGHTS} does not fit {SETTINGS}") from error
        return model.eval()


def is_finished(folder: Path | str) -> bool:
    return Path(folder, METRICS).is_file()


def read_run(folder: Path | str) -> SavedRun:
    folder = Path(folder)
    settings, data = read_description(folder)
    if not is_finished(folder):
        raise ValueError(f"the run in {folder} is unfinished; repeat its command with --resume")
    return SavedRun(
        folder,
        settings,
        metrics=_read_json(folder / METRICS),
        group_names=data["groups"],
        class_names=data["classes"],
        positive_class=data["positive_class"],
        preprocessing=data["preprocessing"],
        fingerprint=data["fingerprint"],
    )


def read_description(folder: Path) -> tuple[Settings, dict[str, Any]]:
    """The settings of a run, finished or not, and the facts about its data."""
    path = folder / SETTINGS
    if not path.is_file():
        raise ValueError(f"{folder} is not a run's folder: it has no {SETTINGS}")
    saved = _read_json(path)
    if saved.get("format") != FORMAT:
        raise ValueError(
            f"{path} has format {saved.get('format')}, and this release reads {FORMAT}"
        )
    try:
        known = {field.name for field in fields(Settings)}
        return Settings(**{k: v for k, v in saved["settings"].items() if k in known}), saved["data"]
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
