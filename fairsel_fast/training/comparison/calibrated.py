"""Rows of a comparison that calibrate a finished run by group, on the validation rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.data.splits import Splits
from fairsel_fast.training.comparison.results import Trial
from fairsel_fast.training.evaluation import (
    Evaluation,
    Predicted,
    measured,
    measured_clusters,
    named_groups,
    reweighted,
)
from fairsel_fast.training.folder import SavedRun, read_run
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
        if data.groups_overlap:
            raise ValueError(f"{name} needs one group for each row, and identities may overlap")
        if data.validation is None:
            raise ValueError(f"{name} is fitted on the validation rows, and there are none")
        if data.validation.labels.bincount(minlength=2).min() < 2:
            raise ValueError(f"{name} needs at least 2 validation rows of each class")

    def trial(self, trial: Trial, data: Splits) -> Trial:
        """A plain trial, calibrated. The calibrator is saved in its run's folder."""
        assert trial.validation is not None and data.validation is not None
        run, held = read_run(trial.folder), measured(trial.validation, data)
        calibrator = self._fit(held, slice(None), run)
        path = run.folder / f"calibrator-{self.method}.json"
        calibrator.save(path)

        predictions = partial(_predictions, run, calibrator)
        test, clusters = measured(predictions(), data), measured_clusters(data.validation)
        validation = held.labels, held.groups, self._cross_fitted(held, clusters, run)
        metrics = trial.metrics | test.to_dict()
        metrics["validation"] = measured(validation, data).to_dict()
        metrics["reweighted"] = reweighted(test, data) if data.reweight else None
        own = {name for name, fit in calibrator.groups.items() if fit.map}
        metrics["pooled_groups"] = [name for name in test.areas.groups if name not in own]
        return replace(
            trial, metrics=metrics, predictions=predictions, calibrator=path, validation=validation
        )

    def _fit(self, held: Evaluation, rows: Tensor | slice, run: SavedRun) -> "GroupCalibrator":
        groups = named_groups(held.groups[rows], run.group_names)
        return self.calibrator().fit(held.labels[rows], groups, logits=held.logits[rows])

    def _cross_fitted(self, held: Evaluation, clusters: Tensor | None, run: SavedRun) -> Tensor:
        """Each fold under maps fitted on the others, as maps flatter the rows that they saw."""
        places = np.lexsort((held.groups.numpy(), held.labels.numpy())).argsort()
        if clusters is not None:
            places = np.unique(clusters.numpy(), return_inverse=True)[1]
        logits = torch.empty(len(places), dtype=torch.float64)
        for fold in range(FOLDS):
            inside = torch.from_numpy(places % FOLDS == fold)
            groups = named_groups(held.groups[inside], run.group_names)
            calibrator = self._fit(held, ~inside, run)
            logits[inside] = calibrator.transform(groups, logits=held.logits[inside])
        return logits


def _predictions(run: SavedRun, calibrator: "GroupCalibrator") -> Predicted:
    labels, groups, logits = run.predictions()
    # A saved calibrator must know the groups as the user's files do, and not by id.
    named = named_groups(groups, run.group_names)
    return labels, groups, calibrator.transform(named, logits=logits)
