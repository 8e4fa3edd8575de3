"""Rows of a comparison that calibrate a finished run by group, on the validation rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.data.sources import Progress, Resources
from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.metrics import NamedGroups
from fairsel_fast.tables.names import UNKNOWN
from fairsel_fast.training.comparison.results import Trial
from fairsel_fast.training.distributed import choose_device
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.evaluation import Evaluation, evaluate, reweighted
from fairsel_fast.training.folder import SavedRun, read_run
from fairsel_fast.training.loop import predict
from fairsel_fast.training.settings import Settings

if TYPE_CHECKING:
    from fairsel_fast.decisions.calibrator import GroupCalibrator

FOLDS = 5


@dataclass(frozen=True)
class Calibrated:
    """The runs of `settings`, each followed by a `GroupCalibrator` with this `method`."""

    settings: Settings
    method: str = "platt"

    def __post_init__(self) -> None:
        if self.method not in ("platt", "isotonic"):
            raise ValueError(f"there is no calibration {self.method!r}; choose platt or isotonic")

    def calibrator(self) -> "GroupCalibrator":
        from fairsel_fast.decisions.calibrator import GroupCalibrator  # SciPy is slow to import.

        return GroupCalibrator(self.method)  # type: ignore[arg-type]

    def check(self, data: Splits) -> None:
        """Refuse, before any training, data that cannot be calibrated."""
        name = f"{self.settings.method}+{self.method}"
        if data.num_classes != 2:
            raise ValueError(f"{name} needs two classes, and these rows have {data.num_classes}")
        if data.validation is None:
            raise ValueError(f"{name} is fitted on the validation rows, and there are none")
        if data.validation.labels.bincount(minlength=2).min() < 2:
            raise ValueError(f"{name} needs at least 2 validation rows of each class")

    def trial(self, trial: Trial, data: Splits, progress: Progress) -> Trial:
        """A plain trial, calibrated. The calibrator is saved in its run's folder."""
        run = read_run(trial.folder)
        held = self._validation(run, data, progress)
        calibrator = self._fit(held, slice(None), run)
        path = run.folder / f"calibrator-{self.method}.json"
        calibrator.save(path)

        predictions = partial(_predictions, run, calibrator)
        test = _evaluate(*predictions(), data)
        validation = _evaluate(held.labels, held.groups, self._cross_fitted(held, run), data)
        metrics = trial.metrics | test.to_dict()
        metrics["validation"] = validation.to_dict()
        metrics["reweighted"] = reweighted(test, data) if data.reweight else None
        own = {name for name, fit in calibrator.groups.items() if fit.map}
        metrics["pooled_groups"] = [name for name in test.areas.groups if name not in own]
        return replace(trial, metrics=metrics, predictions=predictions, calibrator=path)

    def _validation(self, run: SavedRun, data: Splits, progress: Progress) -> Evaluation:
        """A run's folder keeps no validation logits, so its weights make them again."""
        assert data.validation is not None
        device = choose_device(self.settings.device)
        data.prepare(Resources(device, self.settings.workers, progress))
        model, rows = run.model().to(device), data.validation.to(device)
        logits = predict(model, rows, self.settings.batch_size, Engine(model, progress=progress))
        return evaluate(logits, data.validation, data)

    def _fit(self, held: Evaluation, rows: Tensor | slice, run: SavedRun) -> "GroupCalibrator":
        groups = _named(held.groups[rows], run)
        return self.calibrator().fit(held.labels[rows], groups, logits=held.logits[rows])

    def _cross_fitted(self, held: Evaluation, run: SavedRun) -> Tensor:
        """Each fold under maps fitted on the others, as maps flatter the rows that they saw."""
        places = np.lexsort((held.groups.numpy(), held.labels.numpy())).argsort()
        logits = torch.empty(len(places), dtype=torch.float64)
        for fold in range(FOLDS):
            inside = torch.from_numpy(places % FOLDS == fold)
            groups, calibrator = _named(held.groups[inside], run), self._fit(held, ~inside, run)
            logits[inside] = calibrator.transform(groups, logits=held.logits[inside])
        return logits


def _predictions(run: SavedRun, calibrator: "GroupCalibrator") -> tuple[Tensor, Tensor, Tensor]:
    labels, groups, logits = run.predictions()
    return labels, groups, calibrator.transform(_named(groups, run), logits=logits)


def _named(groups: Tensor, run: SavedRun) -> NamedGroups:
    """A saved calibrator must know the groups as the user's files do, and not by id."""
    return NamedGroups(groups.masked_fill(groups == UNKNOWN, -1), run.group_names)


def _evaluate(labels: Tensor, groups: Tensor, logits: Tensor, data: Splits) -> Evaluation:
    return evaluate(logits, Split(logits, labels, groups), data)
