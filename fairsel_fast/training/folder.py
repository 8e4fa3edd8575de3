"""The folder that a run leaves: reading it, and then writing it. docs/runs.md has its format.

Each file appears whole or not at all.
"""

from __future__ import annotations

import copy
import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor, nn

from fairsel_fast import __version__
from fairsel_fast.common.atomic import PARTIAL, atomic
from fairsel_fast.data.splits import Names, Splits
from fairsel_fast.tables.files import open_text
from fairsel_fast.tables.formats.frame import Source
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.tables.spreadsheets import escape_formula
from fairsel_fast.training.checkpoint import Checkpoint, read_tensors, under, write_tensors
from fairsel_fast.training.evaluation import HEADLINES, Evaluation
from fairsel_fast.training.export import describe_inputs, export_model
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.base import Epoch, Method
from fairsel_fast.training.model import Classifier, feature_width
from fairsel_fast.training.prediction import (
    Predictor,
    Scored,
    Scoring,
    needed_columns,
    network_logits,
)
from fairsel_fast.training.recipes import build_model, with_every_option
from fairsel_fast.training.search import settled
from fairsel_fast.training.settings import AUTO, CUSTOM, TABLE, Settings

# Raised only when a file or key changes its meaning. Additions leave it alone.
FORMAT = 2
SETTINGS, CHECKPOINT = "settings.json", "checkpoint.safetensors"
WEIGHTS, PREDICTIONS, METRICS = "weights.safetensors", "predictions.csv", "metrics.json"
EPOCHS = "epochs.csv"
CANDIDATES = "candidates"  # The runs among which λ was chosen.
RUNS = Path("runs")
LOCK = ".lock"
# The image workers of a killed run hold its lock for the few seconds that they outlive it.
RESUME_WAIT_SECONDS = 10
# Each saved setting, with the first format that has it.
_SAVED_SETTINGS = {
    each.name: each.metadata.get("since", 1)
    for each in fields(Settings)
    if each.metadata.get("saved", True)
}
_DATA_KEYS = ("groups", "classes", "positive_class", "preprocessing", "fingerprint")
_MEASURED_KEYS = (*HEADLINES, "sufficiency_gap", "group_predicted_positives", "undefined_groups")
_RUN_KEYS = ("groups", "validation", "history", "train_seconds", "warnings")


@dataclass(frozen=True)
class SavedRun(Predictor):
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
        with open_text(self.folder / PREDICTIONS) as file:
            header, *rows = list(csv.reader(file)) or [[]]
        ids = {escape_formula(name): index for index, name in enumerate(self.group_names)}
        ids[""] = UNKNOWN
        try:
            overlap = header[1] != "group"
            first = 1 + (len(self.group_names) if overlap else 1)
            last = first + (1 if len(self.class_names) == 2 else len(self.class_names))
            groups = [
                [int(x or UNKNOWN) for x in row[1:first]] if overlap else ids[row[1]]
                for row in rows
            ]
            return (
                torch.tensor([int(row[0]) for row in rows]),
                torch.tensor(groups),
                torch.tensor([list(map(float, row[first:last])) for row in rows]).squeeze(1),
            )
        except (ValueError, LookupError) as error:
            raise ValueError(f"{self.folder / PREDICTIONS} is damaged: {error}") from error

    @property
    def model_inputs(self) -> str:
        """What :meth:`model` takes, in a few sentences."""
        return describe_inputs(self.preprocessing)

    def model(self, featurizer: nn.Module | None = None, example: Any = None) -> Classifier:
        """The trained network, on the CPU. It maps :attr:`model_inputs` to logits.

        A folder holds weights and no code. So a run with a featurizer of your own needs a new one
        of the same shape, which is filled in place, and an `example` batch of its inputs.
        """
        classes = len(self.class_names)
        if featurizer is None and example is None:
            self._check_can_rebuild()
            usual = build_model(self.settings, self.preprocessing, classes)
        elif featurizer is None or example is None:
            raise TypeError("give both a featurizer and an example batch of its inputs")
        else:
            usual = Classifier(featurizer, feature_width(featurizer, example), classes)
        # The run may come from a method of the user's own, which this process has not registered.
        method = METHODS.get(self.settings.method, Method)
        model = method.network(usual, self.settings.method_options)
        weights, _ = read_tensors(self.folder / WEIGHTS)
        try:
            model.load_state_dict(under("model.", weights))
        except RuntimeError as error:
            shape = SETTINGS if featurizer is None else "this featurizer"
            raise ValueError(f"{self.folder / WEIGHTS} does not fit {shape}") from error
        return model.eval()

    def export(self, path: Path | str) -> None:
        """Write the model to a new `.pt2` file, which `torch.export.load` opens by itself."""
        export_model(self.model(), self.preprocessing, Path(path))

    @property
    def columns(self) -> list[str]:
        self._check_can_rebuild()
        return needed_columns(self.preprocessing)

    def _check_can_rebuild(self) -> None:
        if self.settings.dataset == CUSTOM:
            raise ValueError(
                f"the run in {self.folder} was trained with a featurizer of your own, whose code a "
                "folder does not hold. In Python, load(folder).model(featurizer, example) fills a "
                "new one with the saved weights"
            )

    def scored(self, path: Source, how: Scoring) -> Scored:
        self._check_can_rebuild()
        preprocessing = copy.deepcopy(self.preprocessing)
        for kind in ("text", "image"):
            if how.encoder is not None and kind in preprocessing:
                preprocessing[kind]["encoder"] = how.encoder
        model = replace(self, preprocessing=preprocessing).model()
        return network_logits(model, path, preprocessing, self.settings.batch_size, how)


def is_finished(folder: Path | str) -> bool:
    return Path(folder, METRICS).is_file()


def read_run(folder: Path | str) -> SavedRun:
    folder = Path(folder)
    settings, data = read_description(folder)
    if not is_finished(folder):
        raise ValueError(f"the run in {folder} is unfinished; repeat its command with --resume")
    metrics = _read_json(folder / METRICS).having((*_MEASURED_KEYS, *_RUN_KEYS))
    if isinstance(metrics["validation"], _Saved):
        metrics["validation"].having(_MEASURED_KEYS)
    return SavedRun(
        folder,
        settled(settings, metrics["lam"]) if settings.chooses_lam else settings,
        metrics=metrics,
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
    if (version := saved.get("format")) not in range(1, FORMAT + 1):
        raise ValueError(f"{path} has format {version}, and this release reads 1 to {FORMAT}")
    try:
        names = (name for name, since in _SAVED_SETTINGS.items() if since <= saved["format"])
        settings = Settings(**{name: saved["settings"][name] for name in names})
        return with_every_option(settings), saved["data"].having(_DATA_KEYS)
    except (AttributeError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def begun_head_lr(folder: Path) -> float | str:
    """The heads' rate of the run in `folder`, which it keeps unless another is asked for."""
    with suppress(ValueError):  # Not a run.
        rate: float | str = read_description(folder)[0].method_options.get("head_lr", AUTO)
        return rate
    return AUTO


def earlier_preprocessing(folders: Iterable[Path], settings: Settings) -> dict[str, Any]:
    """By fingerprint, that of the runs in `folders` that read a table with the same options."""
    found = {}
    for folder in folders if settings.dataset == TABLE else ():
        with suppress(ValueError):  # Not a run.
            saved, data = read_description(folder)
            if saved.data_options == settings.data_options:
                found[data["fingerprint"]] = data["preprocessing"]
    return found


class _Saved(dict[str, Any]):
    """An object of a JSON file. Whoever looks up a key that it lacks, the error names the file."""

    path = Path()

    def __missing__(self, key: str) -> Any:
        raise ValueError(f"{self.path} is damaged: it has no {key!r}")

    def having(self, keys: Iterable[str]) -> _Saved:
        for key in keys:
            _ = self[key]
        return self


def _read_json(path: Path) -> _Saved:
    def saved(content: dict[str, Any]) -> _Saved:
        found = _Saved(content)
        found.path = path
        return found

    try:
        content = json.loads(path.read_text(encoding="utf-8"), object_hook=saved)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if not isinstance(content, _Saved):
        raise ValueError(f"{path} is damaged: it holds no JSON object")
    return content


def default_folder(settings: Settings, resume: bool) -> Path:
    """A name under `runs` that is free. To resume, the last one taken by the same settings."""
    name = f"{settings.name}-{settings.method}-seed{settings.seed}"
    folders = (RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    alike = None
    while (folder := next(folders)).exists():
        if resume and (folder / SETTINGS).exists():
            alike = folder if read_description(folder)[0] == settings else alike
    return alike or folder


@contextmanager
def claim_folder(path: Path, settings: Settings, resume: bool) -> Iterator[RunFolder]:
    with _locked(path, RESUME_WAIT_SECONDS if resume else 0):
        _check_usable(path, settings, resume)
        yield RunFolder(path, settings)


@contextmanager
def claim_empty_folder(path: Path) -> Iterator[Path]:
    """Yields a draft folder, whose files are copied into `path` once they are all written.

    The draft is removed last. So if it exists, it names the files that a killed process copied.
    """
    draft = path / PARTIAL

    def discard() -> None:
        if draft.is_dir():
            for each in draft.iterdir():
                (path / each.name).unlink(missing_ok=True)
            shutil.rmtree(draft)

    with _locked(path, 0):
        discard()
        if {each.name for each in path.iterdir()} - {LOCK}:
            raise ValueError(f"{path} is not empty, and is never overwritten; name another folder")
        draft.mkdir()
        try:
            yield draft
            for each in draft.iterdir():
                with each.open("rb") as source, (path / each.name).open("wb") as target:
                    shutil.copyfileobj(source, target)
                    target.flush()
                    os.fsync(target.fileno())
            shutil.rmtree(draft)
        finally:
            discard()


@contextmanager
def _locked(path: Path, wait_seconds: float) -> Iterator[None]:
    """Reserve `path` before any time is spent. The lock goes with the process, however it ends.

    A folder made here is removed again if the work stops before it has written anything.
    """
    if path.is_file():
        raise ValueError(f"{path} is a file; name a new or empty folder")
    made_here = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK)
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        raise ValueError(f"another run is writing to {path}; name another folder") from None
    try:
        yield
    finally:
        lock.release()
        (path / LOCK).unlink(missing_ok=True)
        if made_here and not any(path.iterdir()):
            path.rmdir()


class RunFolder:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        self._description: dict[str, Any] = {}

    def begin(self, data: Splits) -> Checkpoint | None:
        """Where the run stands, if it has been here before."""
        fingerprint = data.fingerprint()
        self._description = _describe(self.settings, data, fingerprint)
        if not (self.path / SETTINGS).exists():
            return None
        if read_description(self.path)[1]["fingerprint"] != fingerprint:
            raise ValueError(
                f"the run in {self.path} was trained on other rows, or with another encoder; "
                "name another folder"
            )
        if is_finished(self.path):
            metrics = read_run(self.path).metrics
            weights, _ = read_tensors(self.path / WEIGHTS)
            return Checkpoint(metrics["history"], metrics["train_seconds"], weights)
        path = self.path / CHECKPOINT
        return Checkpoint.read(path) if path.exists() else None

    def save_settings(self) -> None:
        if not (self.path / SETTINGS).exists():
            _write_json(self.path / SETTINGS, self._description)

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.save_settings()
        checkpoint.write(self.path / CHECKPOINT)
        _write_epochs(self.path / EPOCHS, checkpoint.history)

    def finish(
        self, method: nn.Module, test: Evaluation, groups: Names, metrics: dict[str, Any]
    ) -> None:
        """The metrics come last, and mark the run as finished."""
        if not is_finished(self.path):
            write_tensors(self.path / WEIGHTS, method.state_dict())
            _write_predictions(self.path / PREDICTIONS, test, groups)
            _write_epochs(self.path / EPOCHS, metrics["history"])
            _write_json(self.path / METRICS, metrics)
        (self.path / CHECKPOINT).unlink(missing_ok=True)


def _check_usable(path: Path, settings: Settings, resume: bool) -> None:
    # A run that was killed before its first checkpoint leaves at most these.
    if {each.name for each in path.iterdir()} <= {LOCK, SETTINGS + PARTIAL}:
        return
    is_run = (path / SETTINGS).exists()
    if not (resume and is_run):
        advice = ", or add --resume" if is_run and not is_finished(path) else ""
        raise ValueError(
            f"{path} is not empty, and a run never overwrites; name another folder{advice}"
        )
    before, now = _flat(read_description(path)[0]), _flat(settings)
    for name in before | now:
        if before.get(name) != now.get(name):
            raise ValueError(
                f"the run in {path} has {name} {before.get(name)!r}, not {now.get(name)!r}; "
                "resume with the same settings, or name another folder"
            )


def _flat(settings: Settings) -> dict[str, Any]:
    values = {each.name: getattr(settings, each.name) for each in fields(settings) if each.compare}
    options: dict[str, Any] = values.pop("method_options") | values.pop("data_options")
    return values | options


def _describe(settings: Settings, data: Splits, fingerprint: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "versions": {"fairsel_fast": __version__, "torch": str(torch.__version__)},
        "settings": {name: x for name, x in asdict(settings).items() if name in _SAVED_SETTINGS},
        "data": {
            "rows": {name: len(split) for name, split in data.named().items()},
            "groups": data.group_names,
            "classes": data.class_names,
            "positive_class": data.positive_class,
            "preprocessing": data.preprocessing,
            "model_inputs": describe_inputs(data.preprocessing),
            "fingerprint": fingerprint,
        },
    }


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _write_epochs(path: Path, history: Sequence[Epoch]) -> None:
    names = dict.fromkeys(name for epoch in history for name in epoch)
    _write_csv(path, {name: [epoch.get(name) for epoch in history] for name in names})


def _write_predictions(path: Path, test: Evaluation, group_names: Names) -> None:
    names = dict(enumerate(map(escape_formula, group_names))) | {UNKNOWN: ""}
    # Python prints each logit in full, so an audit of the file repeats the run's figures.
    logits = test.logits.reshape(len(test.labels), -1).T.tolist()
    titles = ["logit"] if len(logits) == 1 else [f"logit_{k}" for k in range(len(logits))]
    taken = {"label", "group", *titles}

    def free(name: str) -> str:
        """A user's column keeps its name, with underscores after it if the run needs that name."""
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        return name

    columns: dict[str, Iterable[Any]] = {"label": test.labels.tolist()}
    if test.groups.dim() == 2:
        for index, flags in enumerate(test.groups.T.tolist()):
            columns[free(names[index])] = ("" if flag == UNKNOWN else flag for flag in flags)
    else:
        columns["group"] = (names[group] for group in test.groups.tolist())
    columns |= zip(titles, logits, strict=True)
    for name, ids in test.id_columns.items():
        columns[free(escape_formula(name))] = map(escape_formula, ids)
    _write_csv(path, {name: list(cells) for name, cells in columns.items()})


def _write_csv(path: Path, columns: dict[str, list[Any]]) -> None:
    texts = (x for cells in (columns, *columns.values()) for x in cells if isinstance(x, str))
    has_return = any("\r" in text for text in texts)  # It is quoted only if lines end with one.
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\r\n" if has_return else "\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
