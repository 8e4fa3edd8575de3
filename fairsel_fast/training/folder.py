"""The folder that a run leaves: reading it, and then writing it. docs/runs.md has its format.

Each file appears whole or not at all.
"""

import copy
import csv
import json
from collections.abc import Iterable, Iterator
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
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.tables.spreadsheets import escape_formula
from fairsel_fast.tables.table import Table
from fairsel_fast.training.checkpoint import Checkpoint, read_tensors, under, write_tensors
from fairsel_fast.training.evaluation import HEADLINES, Evaluation
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.base import Method
from fairsel_fast.training.model import Classifier
from fairsel_fast.training.prediction import Predictor, Scoring, needed_columns, network_logits
from fairsel_fast.training.recipes import recipe_of
from fairsel_fast.training.search import settled
from fairsel_fast.training.settings import TABLE, Settings

# Raised only when a file or key changes its meaning. Additions leave it alone.
FORMAT = 1
SETTINGS, CHECKPOINT = "settings.json", "checkpoint.safetensors"
WEIGHTS, PREDICTIONS, METRICS = "weights.safetensors", "predictions.csv", "metrics.json"
CANDIDATES = "candidates"  # The runs among which λ was chosen.
RUNS = Path("runs")
LOCK = ".lock"
# The image workers of a killed run hold its lock for the few seconds that they outlive it.
RESUME_WAIT_SECONDS = 10
_SAVED_SETTINGS = [each.name for each in fields(Settings) if each.metadata.get("saved", True)]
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
        ids = {escape_formula(name): index for index, name in enumerate(self.group_names)}
        ids[""] = UNKNOWN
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

    @property
    def columns(self) -> list[str]:
        return needed_columns(self.preprocessing)

    def scored(self, path: Path, how: Scoring) -> tuple[Table, Tensor]:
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
    if saved.get("format") != FORMAT:
        raise ValueError(
            f"{path} has format {saved.get('format')}, and this release reads {FORMAT}"
        )
    try:
        values = {name: saved["settings"][name] for name in _SAVED_SETTINGS}
        return Settings(**values), saved["data"].having(_DATA_KEYS)
    except (AttributeError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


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

    def having(self, keys: Iterable[str]) -> "_Saved":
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
def claim_folder(path: Path, settings: Settings, resume: bool) -> Iterator["RunFolder"]:
    with _locked(path, RESUME_WAIT_SECONDS if resume else 0):
        _check_usable(path, settings, resume)
        yield RunFolder(path, settings)


@contextmanager
def claim_empty_folder(path: Path) -> Iterator[None]:
    with _locked(path, 0):
        if {each.name for each in path.iterdir()} - {LOCK}:
            raise ValueError(f"{path} is not empty, and is never overwritten; name another folder")
        yield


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

    def finish(
        self, method: nn.Module, test: Evaluation, groups: Names, metrics: dict[str, Any]
    ) -> None:
        """The metrics come last, and mark the run as finished."""
        if not is_finished(self.path):
            write_tensors(self.path / WEIGHTS, method.state_dict())
            _write_predictions(self.path / PREDICTIONS, test, groups)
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
            "fingerprint": fingerprint,
        },
    }


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _write_predictions(path: Path, test: Evaluation, group_names: Names) -> None:
    names = dict(enumerate(map(escape_formula, group_names))) | {UNKNOWN: ""}
    groups = [names[group] for group in test.groups.tolist()]
    # Python prints each logit in full, so an audit of the file repeats the run's figures.
    logits = test.logits.reshape(len(groups), -1).T.tolist()
    titles = ["logit"] if len(logits) == 1 else [f"logit_{k}" for k in range(len(logits))]
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        has_return = "\r" in "".join(names.values())  # It is quoted only if lines end with one.
        writer = csv.writer(file, lineterminator="\r\n" if has_return else "\n")
        writer.writerow(["label", "group", *titles])
        writer.writerows(zip(test.labels.tolist(), groups, *logits, strict=True))
