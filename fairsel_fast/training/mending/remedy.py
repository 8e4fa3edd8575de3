"""One remedy, as it is applied to new rows and kept in a folder. docs/runs.md has the format."""

from __future__ import annotations

import hashlib
import logging
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.data.splits import Names
from fairsel_fast.decisions.fitted_rows import FittedRows, row_keys
from fairsel_fast.decisions.storage import load_json, save_json
from fairsel_fast.inputs.columns import CPU
from fairsel_fast.inputs.scores import kind_named, one_value_a_row
from fairsel_fast.tables.formats.frame import Source
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.training.checkpoint import read_tensors, write_tensors
from fairsel_fast.training.mending import version_1
from fairsel_fast.training.mending.corrections import KINDS_OF_CORRECTION, Correction
from fairsel_fast.training.prediction import Predictor, Scored, Scoring

log = logging.getLogger(__name__)
FORMAT, VERSION = "fairsel remedy", 2
DESCRIPTION, WEIGHTS = "remedy.json", "weights.safetensors"
LARGEST_LOGIT = 750.0  # Beyond that of any probability but 0 and 1.


@dataclass(frozen=True)
class OwnScore:
    """The user's score as a logit that is above 0 where their model flags a row.

    `slope` brings it to the scale of calibrated odds. A score that has no odds of its own is
    reported on that scale, and any other on its own.
    """

    kind: str
    columns: list[str]
    cut: float
    slope: float = 1.0

    def __post_init__(self) -> None:
        kind_named(self.kind).check_cut(self.cut)
        if not 0 < self.slope < math.inf:
            raise ValueError(f"the slope must be finite and above 0, not {self.slope}")

    @property
    def to_calibrated(self) -> float:
        return self.slope if kind_named(self.kind).has_odds else 1.0

    @property
    def unit(self) -> float:
        """The size of one calibrated logit, on the scale of the logits that are reported."""
        return 1 / self.to_calibrated

    def centred(self, rows: Predictions) -> Tensor:
        kind = kind_named(self.kind)
        with rows.errors_in_file_terms(lambda keyword: f"--{keyword.removesuffix('s')}"):
            values = one_value_a_row(kind, rows.scores[self.kind], CPU)
            kind.check_values(values, "other kinds of score go in {logits}, or {scores} with {cut}")
        return torch.from_numpy(kind.linear(values.double().numpy()) - kind.linear(self.cut))

    def logits(self, centred: Tensor) -> Tensor:
        return (centred * (self.slope / self.to_calibrated)).clamp(-LARGEST_LOGIT, LARGEST_LOGIT)


@dataclass(frozen=True, repr=False)
class Remedy(Predictor):
    """The user's score, with a correction that may leave it alone."""

    name: str
    score: OwnScore
    class_names: Names
    correction: Correction
    fitted_rows: FittedRows | None = None
    positive_class: int = 1
    folder: Path | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<Remedy {self.name!r}, which reads {self.columns}>"

    @property
    def columns(self) -> list[str]:
        return [*self.score.columns, *self.correction.columns]

    @property
    def needs_group(self) -> bool:
        return bool(self.correction.grouping)

    @property
    def gives_probabilities(self) -> bool:
        return self.score.cut == kind_named(self.score.kind).usual_cut

    def scored(self, path: Source, how: Scoring) -> Scored:
        if how.encoder is not None or how.device not in (None, "cpu"):
            log.info("A remedy has no encoder, and runs on the CPU.")
        scores = {self.score.kind: self.score.columns}
        # Every new row is predicted, so errors must not offer to drop any.
        rows = Predictions(path, scores=scores, drop_missing=None, **self.correction.grouping)
        own = self.score.logits(self.score.centred(rows))
        logits, notes = self.correction.apply(own, rows)
        for note in [*rows.notes, *notes]:
            log.info(note)
        seen = self.fitted_rows
        return Scored(rows.table, logits, seen.share_of(row_keys([own.numpy()])) if seen else 0.0)

    def write(self, folder: Path) -> None:
        """The description comes last, and marks the folder as whole."""
        described, tensors = self.correction.saved()
        if tensors:
            write_tensors(folder / WEIGHTS, tensors)
        description = {
            "name": self.name,
            "score": asdict(self.score),
            "classes": self.class_names,
            "correction": {"kind": self.correction.kind, **described},
            "fitted_rows": self.fitted_rows and self.fitted_rows.to_dict(),
            "weights_sha256": _digest(folder / WEIGHTS) if tensors else None,
        }
        save_json(folder / DESCRIPTION, FORMAT, VERSION, description)

    @classmethod
    def load(cls, folder: Path | str) -> Remedy:
        def restored(saved: dict[str, Any]) -> Remedy:
            score = OwnScore(*(saved["score"][key] for key in ("kind", "columns", "cut", "slope")))
            correction = _correction(saved, Path(folder, WEIGHTS), score)
            negative, positive = saved["classes"]
            parts = [negative, positive], correction, FittedRows.from_dict(saved.get("fitted_rows"))
            return cls(saved["name"], score, *parts, folder=Path(folder))

        return load_json(Path(folder, DESCRIPTION), FORMAT, VERSION, restored)


def _correction(saved: dict[str, Any], weights: Path, score: OwnScore) -> Correction:
    if saved["version"] == 1:
        return version_1.restored(saved, weights, score.to_calibrated)
    digest = saved["weights_sha256"]
    if digest is not None and digest != _digest(weights):
        raise ValueError(f"{weights.name} is not the file that was saved with it")
    tensors = {} if digest is None else read_tensors(weights)[0]
    return KINDS_OF_CORRECTION[saved["correction"]["kind"]](saved["correction"], tensors)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
