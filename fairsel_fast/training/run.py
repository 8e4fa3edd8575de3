"""From settings to a trained, measured and saved model."""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fairsel_fast.common.wording import listed
from fairsel_fast.data.sources import Progress, Resources, no_progress
from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.training.checkpoint import Checkpoint
from fairsel_fast.training.distributed import Processes, choose_device, is_main_process
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.evaluation import HEADLINES, RESAMPLES, Evaluation, evaluate, reweighted
from fairsel_fast.training.folder import (
    CANDIDATES,
    RunFolder,
    begun_head_lr,
    claim_folder,
    earlier_preprocessing,
)
from fairsel_fast.training.frontier import Frontier
from fairsel_fast.training.loop import add_weight_decay, fit, predict, seed_stage
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.base import Epoch, Method
from fairsel_fast.training.model import Classifier, feature_width
from fairsel_fast.training.recipes import build_model, load_data
from fairsel_fast.training.search import search, settled
from fairsel_fast.training.settings import AUTO, CUSTOM, Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run. `method.model` maps inputs to logits.

    Its weights and figures are those of `kept_epoch`, which is the last unless `keep="best"`.
    After `lam="auto"` it is the chosen run, and `search` has every candidate's validation figures.
    """

    settings: Settings
    data: Splits
    method: Method
    history: list[Epoch]
    validation: Evaluation | None
    test: Evaluation
    train_seconds: float
    warnings: list[str]
    kept_epoch: int
    search: Frontier | None = None

    def to_dict(self) -> dict[str, Any]:
        """The results as strict JSON values, with those of the test split at the top level."""
        searched: dict[str, Any] = {}
        if self.search is not None:
            searched = {"method": self.settings.method, "search": self.search.to_dict()}
            searched["lam"] = self.settings.method_options.get("lam")
        return {
            **self.test.to_dict(),
            "reweighted": reweighted(self.test, self.data) if self.data.reweight else None,
            "train_seconds": self.train_seconds,
            "validation": None if self.validation is None else self.validation.to_dict(),
            "history": self.history,
            "kept_epoch": self.kept_epoch,
            "notes": self.data.notes,
            "warnings": self.warnings,
            **searched,
        }


def train(
    settings: Settings,
    *,
    data: Splits | None = None,
    featurizer: nn.Module | None = None,
    out: Path | str | None = None,
    resume: bool = False,
    on_epoch: Callable[[Epoch], None] | None = None,
    on_progress: Progress = no_progress,
) -> Run:
    """Train and measure one model. It seeds torch's global generator.

    Under torchrun every process makes this call, and gets the same result.

    Args:
        data: the rows, in place of those that the settings name.
        featurizer: for the data set "custom": a module from a batch of inputs to [rows, width].
            It is trained in place.
        out: a new or empty folder, for a checkpoint after each epoch and then the results.
            Without it nothing is written.
        resume: go on with the run in `out`, if there is one. A finished run is only measured.
        on_epoch: called with each new entry of the history, once it is saved.
        on_progress: called with a title, a count and a total as a slow task advances.
    """
    if featurizer is not None and settings.dataset != CUSTOM:
        raise ValueError(f'a featurizer of your own needs make_settings("{CUSTOM}", ...)')
    if resume and out is None and is_main_process():
        raise ValueError("resume needs out, the folder of the run")
    device = choose_device(settings.device)
    processes = Processes.join(device)
    if settings.method_options.get("head_lr") == AUTO:
        own = begun_head_lr(Path(out)) if resume and out and is_main_process() else AUTO
        options = settings.method_options | {"head_lr": processes.broadcast(own)}
        settings = replace(settings, method_options=options)
    with ExitStack() as stack:
        folder = None
        if out is not None and is_main_process():
            folder = stack.enter_context(claim_folder(Path(out), settings, resume))
        begun = [folder.path] if folder and data is None else []
        earlier = processes.broadcast(earlier_preprocessing(begun, settings))
        data = _ready(settings, data, earlier, Resources(device, settings.workers, on_progress))
        if settings.chooses_lam:
            callbacks = {"on_epoch": on_epoch, "on_progress": on_progress}
            run = _chosen_run(settings, data, featurizer, folder, processes, callbacks)
        else:
            trainer = _Trainer(settings, data, featurizer, device, processes, on_progress)
            if checkpoint := processes.broadcast(folder.begin(data) if folder else None):
                trainer.restore(checkpoint)
            for epoch in trainer.epochs():
                if folder:
                    folder.save_checkpoint(trainer.checkpoint())
                if on_epoch is not None:
                    on_epoch(epoch)
                trainer.warn_of_last_epoch()
                if isinstance(data.train.inputs, torch.Tensor):  # Other passes report their rows.
                    on_progress("Training", epoch["epoch"], settings.epochs)
            run = trainer.result()
        if folder:
            folder.finish(run.method, run.test, data.group_names, run.to_dict())
    return run


def _chosen_run(
    settings: Settings,
    data: Splits,
    featurizer: nn.Module | None,
    folder: RunFolder | None,
    processes: Processes,
    callbacks: dict[str, Any],
) -> Run:
    """Each candidate is a run of its own, within the folder, so a search resumes as they do."""
    if data.validation is None:
        raise ValueError(f"lam {AUTO} chooses on the validation rows, and there are none")
    if folder:
        folder.begin(data)
        folder.save_settings()
    runs: dict[float | None, tuple[Run, nn.Module | None]] = {}

    def validate(lam: float | None) -> Evaluation:
        own, copied = settled(settings, lam), copy.deepcopy(featurizer)
        name = own.method if lam is None else f"{own.method}-lam{lam:g}"
        out = folder.path / CANDIDATES / name if folder else None
        run = train(own, data=data, featurizer=copied, out=out, resume=bool(out), **callbacks)
        assert run.validation is not None
        runs[lam] = run, copied
        return run.validation

    frontier = search(settings, data, validate, processes)
    assert frontier.chosen is not None
    run, trained = runs[frontier[frontier.chosen].lam]
    if featurizer is not None and trained is not None:
        featurizer.load_state_dict(trained.state_dict())
    seconds = sum(each.train_seconds for each, _ in runs.values())
    return replace(run, search=frontier, train_seconds=seconds)


def _ready(
    settings: Settings, data: Splits | None, earlier: dict[str, Any], resources: Resources
) -> Splits:
    """The rows, with all done that could fail on them before training."""
    if data is None:
        data = load_data(settings, earlier)
        for note in data.notes:
            log.info(note)
    elif settings.limit is not None:
        data = data.limited(settings.limit)
    data.check()
    check_method(settings.method, data)
    if settings.keep == "best" and data.validation is None:
        raise ValueError("keep best chooses an epoch on the validation rows, and there are none")
    data.prepare(resources)
    return data


def check_method(method: str, data: Splits) -> None:
    if data.groups_overlap and not METHODS[method].takes_identities:
        fit = ", ".join(name for name, kind in METHODS.items() if kind.takes_identities)
        raise ValueError(
            f"{method} needs one group for each row, and identities may overlap; choose from {fit}"
        )


def _group_warnings(data: Splits, test: Evaluation) -> list[str]:
    sizes = zip(test.areas.groups, test.areas.group_rows.tolist(), strict=True)
    tested, warnings = {name for name, rows in sizes if rows}, []
    absent = [name for name in data.group_names if name not in tested]
    if len(absent) == 1:
        warnings.append(f"group {absent[0]!r} has no test rows, so the gap omits it")
    elif absent:
        warnings.append(f"groups with no test rows, which the gap omits: {listed(absent)}")
    if unseen := data.unseen_groups():
        warnings.append(f"groups with no training rows, measured all the same: {listed(unseen)}")
    return warnings


class _Trainer:
    """A method, its optimizer, and how far they have come."""

    def __init__(
        self,
        settings: Settings,
        data: Splits,
        featurizer: nn.Module | None,
        device: torch.device,
        processes: Processes,
        progress: Progress,
    ) -> None:
        self.settings, self.data, self.device = settings, data, device
        seed_stage(settings.seed, 0)
        kind, options = METHODS[settings.method], settings.method_options
        model = kind.network(self._model(featurizer), options)
        self.method = kind(model, data, **options)
        if settings.class_weight is not None:
            self.method.balance_classes(data)
        processes.broadcast_state(self.method.to(device))
        self.optimizer = self.method.optimizer(settings.lr)
        if settings.weight_decay:
            add_weight_decay(self.optimizer, model, settings.weight_decay)
        self.engine = Engine(
            self.method.model, settings.precision, processes, progress, settings.cuda_graph
        )
        self.history: list[Epoch] = []
        self.seconds = 0.0
        self.validation: Evaluation | None = None
        self.best: dict[str, torch.Tensor] = {}  # The method's state at `kept_epoch`.

    def restore(self, checkpoint: Checkpoint) -> None:
        checkpoint.restore(self.method, self.optimizer, self.engine.scaler)
        self.history, self.seconds = checkpoint.history, checkpoint.seconds
        self.best = checkpoint.best
        log.info("Resuming after epoch %d of %d.", len(self.history), self.settings.epochs)

    def checkpoint(self) -> Checkpoint:
        state = self.method, self.optimizer, self.engine.scaler
        return Checkpoint.of(self.history, self.seconds, *state, self.best)

    @property
    def kept_epoch(self) -> int:
        """With `keep="best"`, the first epoch with the highest validation accuracy area."""
        if self.settings.keep == "last":
            return len(self.history)
        best = max(self.history, key=lambda epoch: epoch["validation_accuracy_area"])
        return self.engine.processes.broadcast(int(best["epoch"]))

    def warn_of_last_epoch(self) -> None:
        """Once, while there is still time to stop the run. Its result repeats the warning."""
        *earlier, last = map(self.method.epoch_warning, self.history)
        if last and not any(earlier) and len(self.history) < self.settings.epochs:
            log.warning("Warning: %s", last)

    def epochs(self) -> Iterator[Epoch]:
        """Train the epochs that remain. Measuring and saving do not count in `seconds`."""
        epochs = fit(
            self.method,
            self.optimizer,
            self.data.train.to(self.device),
            epochs=self.settings.epochs,
            batch_size=self.settings.batch_size,
            seed=self.settings.seed,
            done=len(self.history),
            engine=self.engine,
            lr_schedule=self.settings.lr_schedule,
        )
        start = time.perf_counter()
        for losses in epochs:
            self.seconds += time.perf_counter() - start
            self.history.append({"epoch": len(self.history) + 1, **losses, **self._validate()})
            if self.settings.keep == "best" and self.kept_epoch == len(self.history):
                state = self.method.state_dict().items()
                self.best = {name: value.to("cpu", copy=True) for name, value in state}
            yield self.history[-1]
            start = time.perf_counter()

    def result(self) -> Run:
        if self.best:
            self.method.load_state_dict(self.best)
        if self.validation is None or self.kept_epoch < len(self.history):
            self._validate()
        test = self._measure(self.data.test, RESAMPLES)
        warnings = self.method.warnings(self.history) + _group_warnings(self.data, test)
        return Run(
            settings=self.settings,
            data=self.data,
            method=self.method,
            history=self.history,
            validation=self.validation,
            test=test,
            train_seconds=self.seconds,
            warnings=self.data.warnings + warnings,
            kept_epoch=self.kept_epoch,
        )

    def _model(self, featurizer: nn.Module | None) -> Classifier:
        classes = self.data.num_classes
        if featurizer is None:
            return build_model(self.settings, self.data.preprocessing, classes)
        sample = next(self.data.train.take([0]).to(self.device).batches(1)).inputs
        return Classifier(featurizer, feature_width(featurizer.to(self.device), sample), classes)

    def _validate(self) -> Epoch:
        if self.data.validation is None:
            return {}
        self.validation = self._measure(self.data.validation)
        figures = self.validation.to_dict()
        return {f"validation_{name}": figures[name] for name in (*HEADLINES, "sufficiency_gap")}

    def _measure(self, rows: Split, resamples: int = 0) -> Evaluation:
        size = self.settings.batch_size
        logits = predict(self.method.model, rows.to(self.device), size, self.engine)
        return evaluate(logits, rows, self.data, resamples=resamples)
