"""One remedy, as it is applied to new rows and kept in a folder. docs/runs.md has the format."""

import logging
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.common.wording import listed
from fairsel_fast.data.features import cell_notes, read_columns
from fairsel_fast.data.splits import Names
from fairsel_fast.decisions.storage import load_json, save_json
from fairsel_fast.inputs.columns import CPU
from fairsel_fast.inputs.scores import kind_named, one_value_a_row
from fairsel_fast.tables.formats.frame import Source
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.tables.selection import DROP_MISSING
from fairsel_fast.tables.table import Table
from fairsel_fast.training.checkpoint import read_tensors, write_tensors
from fairsel_fast.training.mending.correction import Correction
from fairsel_fast.training.mending.features import Encoded, Features
from fairsel_fast.training.prediction import Predictor, Scoring

if TYPE_CHECKING:
    from fairsel_fast.decisions.calibrator import GroupCalibrator

log = logging.getLogger(__name__)
FORMAT, VERSION = "fairsel remedy", 1
DESCRIPTION, WEIGHTS, CALIBRATOR = "remedy.json", "weights.safetensors", "calibrator.json"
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
    """The user's score with a correction, or calibrated by group, or else left alone."""

    name: str
    score: OwnScore
    class_names: Names
    features: Features | None = None
    correction: Correction | None = None
    calibrator: "GroupCalibrator | None" = None
    grouping: dict[str, Any] | None = None  # The keywords by which Predictions reads the groups.
    positive_class: int = 1
    folder: Path | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<Remedy {self.name!r}, which reads {self.columns}>"

    @property
    def columns(self) -> list[str]:
        features = self.features.columns if self.features else []
        return [*self.score.columns, *features, *(self.grouping["group"] if self.grouping else [])]

    @property
    def gives_probabilities(self) -> bool:
        return self.score.cut == kind_named(self.score.kind).usual_cut

    def apply(self, logits: Tensor, rows: Encoded | None, groups: Any) -> Tensor:
        """From the logits of `score` to the new ones. 0 stays the user's point of decision."""
        if self.calibrator is not None:
            assert self.calibrator.pooled is not None
            at_cut = float(self.calibrator.pooled(np.zeros(1))[0])
            return self.calibrator.transform(groups, logits=logits) - at_cut
        if self.correction is None:
            return logits
        assert rows is not None
        scale = self.score.to_calibrated
        return logits + self.correction.predict(logits * scale, rows) / scale

    def scored(self, path: Source, how: Scoring) -> tuple[Table, Tensor]:
        if how.encoder is not None or how.device not in (None, "cpu"):
            log.info("A remedy has no encoder, and runs on the CPU.")
        scores = {self.score.kind: self.score.columns}
        try:
            rows, encoded = Predictions(path, scores=scores, **self.grouping or {}), None
        except ValueError as error:  # Every new row is predicted, so none can be dropped.
            raise ValueError(str(error).replace(DROP_MISSING, "").rstrip(". ")) from error
        table, features, notes = rows.table, self.features, list(rows.notes)
        if features is not None:
            table.want(features.columns)
            columns = read_columns(table, features.encoding.numbers, features.encoding.categories)
            prose = {name: table.texts(name) for name in features.words}
            encoded = features.apply(columns, prose, len(rows))
            notes += cell_notes(columns, features.encoding, prose)
        if self.calibrator is not None and rows.groups is not None:
            unseen = [name for name in rows.groups.names if name not in self.calibrator.groups]
            notes += [f"New groups, which take the pooled map: {listed(unseen)}."] * bool(unseen)
        for note in notes:
            log.info(note)
        try:
            return table, self.apply(
                self.score.logits(self.score.centred(rows)), encoded, rows.groups
            )
        except TypeError as error:  # Numbers for groups that were words, or the reverse.
            raise ValueError(f"{path}: {error}") from error

    def write(self, folder: Path) -> None:
        """The description comes last, and marks the folder as whole."""
        if self.correction is not None:
            write_tensors(folder / WEIGHTS, self.correction.state_dict())
        if self.calibrator is not None:
            self.calibrator.save(folder / CALIBRATOR)
        description = {
            "name": self.name,
            "score": asdict(self.score),
            "classes": self.class_names,
            "features": self.features and self.features.to_dict(),
            "grouping": self.grouping,
        }
        save_json(folder / DESCRIPTION, FORMAT, VERSION, description)

    @classmethod
    def load(cls, folder: Path | str) -> "Remedy":
        remedy = load_json(Path(folder, DESCRIPTION), FORMAT, VERSION, cls._described)
        remedy = replace(remedy, folder=Path(folder))
        if remedy.grouping is not None:
            from fairsel_fast.decisions.calibrator import GroupCalibrator  # SciPy is slow to load.

            return replace(remedy, calibrator=GroupCalibrator.load(Path(folder, CALIBRATOR)))
        if remedy.features is None:
            return remedy
        state, _ = read_tensors(Path(folder, WEIGHTS))
        try:
            return replace(remedy, correction=Correction.from_state(state, *remedy.features.sizes))
        except (KeyError, RuntimeError) as error:
            raise ValueError(f"{Path(folder, WEIGHTS)} does not fit {DESCRIPTION}") from error

    @classmethod
    def _described(cls, saved: dict[str, Any]) -> "Remedy":
        features, grouping = saved["features"], saved["grouping"]
        negative, positive = saved["classes"]
        return cls(
            saved["name"],
            OwnScore(*(saved["score"][key] for key in ("kind", "columns", "cut", "slope"))),
            [negative, positive],
            features=None if features is None else Features.from_dict(features),
            grouping=grouping and {x: grouping[x] for x in ("group", "unknown_groups", "bins")},
        )
