"""Applying a saved run or remedy to new rows."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.data.features import Encoding, cell_notes, read_columns
from fairsel_fast.data.images import EACH_ITS_OWN, ImageSource, image_column
from fairsel_fast.data.sources import (
    InputSource,
    LazyInputs,
    Progress,
    Resources,
    WithFeatures,
    no_progress,
)
from fairsel_fast.data.splits import Names, Split
from fairsel_fast.data.text import text_source
from fairsel_fast.data.text_encoder import TextEncoder
from fairsel_fast.decisions import fitted_rows
from fairsel_fast.decisions.rule import ThresholdRule, name_decisions, tally_decisions
from fairsel_fast.decisions.runs import check_classes, mismatch_warnings
from fairsel_fast.inputs.groups import NamedGroups
from fairsel_fast.metrics.decisions import DECISIONS
from fairsel_fast.ops.class_confidence import class_confidence
from fairsel_fast.tables.formats.frame import Source, as_source, frame_like
from fairsel_fast.tables.table import Table
from fairsel_fast.training.distributed import choose_device, default_device
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.loop import predict
from fairsel_fast.training.model import Classifier

log = logging.getLogger(__name__)


class Scoring(NamedTuple):
    """Where a run's pretrained model is, if it has moved; where to work; and whom to tell."""

    encoder: str | None = None
    device: str | None = None
    on_progress: Progress = no_progress


class Scored(NamedTuple):
    """A whole table, each row's logits, and the share of its rows that the fit had seen."""

    table: Table
    logits: Tensor
    fitted_share: float


class Predictor(ABC):
    """What a saved run and a remedy share."""

    class_names: Names
    positive_class: int
    folder: Path | None  # Where it was saved, if it was.

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Those that new rows must have."""

    @property
    def gives_probabilities(self) -> bool:
        return True

    @abstractmethod
    def scored(self, path: Source, how: Scoring) -> Scored:
        """Reads the table, and scores every row of it."""

    def predict(
        self,
        table: Any,
        *,
        threshold: float | None = None,
        rule: ThresholdRule | Path | str | None = None,
        encoder: str | None = None,
        device: str | None = None,
    ) -> Any:
        """The columns that `fairsel predict` would add, for a pandas or polars data frame.

        They come in a frame of the same library, or in a dict for a dict or a path. The options
        are those of :func:`predict_file`. Images are found from the working folder.
        """
        rule = ThresholdRule.load(rule) if isinstance(rule, Path | str) else rule
        by = [rule.by_column] if rule and rule.by_column else []
        source, how = as_source(table, [*self.columns, *by]), Scoring(encoder, device)
        opened, columns, _ = self.decide(source, threshold, rule, how)
        opened.close()
        names = {str(name): name for name in self.class_names}
        columns["prediction"] = [names[text] for text in columns["prediction"].tolist()]
        return frame_like(table, columns)

    def decide(
        self,
        path: Source,
        threshold: float | None,
        rule: ThresholdRule | Path | str | None,
        how: Scoring,
    ) -> tuple[Table, dict[str, Any], dict[str, Any]]:
        """The table, the columns to add to it, and the counts that `predict_file` returns."""
        if threshold is not None and not threshold >= 0:
            raise ValueError(f"threshold must be at least 0, not {threshold}")
        if threshold is not None and rule is not None:
            raise ValueError("give a threshold or a rule, not both")
        if rule is not None:
            rule = rule if isinstance(rule, ThresholdRule) else ThresholdRule.load(rule)
            _check_fit(rule, self)
        table, logits, share = self.scored(path, how)
        columns, counts = _decided(self, table, logits.cpu().double(), threshold, rule)
        if share:
            log.warning("Warning: %s", fitted_rows.WARNING.format(share=share))
            columns[fitted_rows.COLUMN] = np.full(len(table), round(share, 2) or share)
        return table, columns, counts


def network_logits(
    model: Classifier, path: Source, preprocessing: Mapping[str, Any], batch_size: int, how: Scoring
) -> Scored:
    table = open_table(path, preprocessing)
    resources = Resources(choose_device(how.device or default_device()), 0, how.on_progress)
    # New rows are seldom seen twice, so their vectors are not kept.
    with TemporaryDirectory() as cache:
        inputs, notes, keys = encode_rows(table, preprocessing, Path(cache))
        for note in notes:
            log.info(note)
        if isinstance(inputs, LazyInputs):
            inputs.source.prepare(inputs.rows, resources)
        unlabelled = torch.zeros(len(inputs), dtype=torch.int64)
        rows = Split(inputs, unlabelled, unlabelled).to(resources.device)
        engine = Engine(model.to(resources.device), progress=how.on_progress)
        seen = fitted_rows.FittedRows.from_dict(preprocessing.get("fitted_rows"))
        share = 0.0 if seen is None else seen.share_of(keys)
        return Scored(table, predict(model, rows, batch_size, engine), share)


def _decided(
    saved: Predictor,
    table: Table,
    logits: Tensor,
    threshold: float | None,
    rule: ThresholdRule | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    probs = logits.sigmoid() if logits.dim() == 1 else logits.softmax(1)
    columns = _columns(saved, table, logits, probs)
    accepted, counts = columns["confidence"] >= (threshold or 0), {}
    if rule is not None:
        scores: dict[str, Any] = {rule.kind: rule.scale.kind.from_logits(logits)}
        if rule.by_column is not None:
            table.want([rule.by_column])
            values, ids = table.categories(rule.by_column)
            scores["by"] = NamedGroups(ids, values)
            for note in rule.fallback_notes(values):
                log.warning("Warning: %s", note)
        scored = rule.read(**scores)
        decisions = rule.decide_on(scored)
        for warning in mismatch_warnings(
            rule, decisions, saved.folder, saved.class_names, saved.columns
        ):
            log.warning("Warning: %s", warning)
        columns["prediction"] = _named(saved, scored.predictions)  # The rule may move the cut.
        columns["decision"], counts = name_decisions(decisions), tally_decisions(decisions)
        accepted = decisions != DECISIONS.index("deferred")
    if rule is not None or threshold is not None:
        columns["accepted"] = accepted
    count = int(accepted.sum())
    totals = {"rows": len(accepted), "accepted": count, "coverage": count / len(accepted)}
    return columns, totals | counts


def _check_fit(rule: ThresholdRule, saved: Predictor) -> None:
    if not rule.scale.kind.has_odds:
        raise ValueError(
            f"the rule is in units of {rule.kind}, and a run gives logits and probabilities; "
            "choose the rule on those"
        )
    if rule.by is not None and rule.by_column is None:
        raise ValueError(
            "the rule's cut-offs differ by a column whose name it does not know; "
            "name it with dataclasses.replace(rule, by_column=NAME)"
        )
    classes = len(saved.class_names)
    if (wanted := rule.classes or 1) != (given := 1 if classes == 2 else classes):
        raise ValueError(f"the rule takes {wanted} {rule.kind} a row, and the run gives {given}")
    check_classes(rule, saved.class_names)
    if rule.positive_class != saved.positive_class:
        flagged, own = (saved.class_names[each.positive_class] for each in (rule, saved))
        log.info("The rule flags %r, though the run's positive class is %r.", flagged, own)


def _columns(saved: Predictor, table: Table, logits: Tensor, probs: Tensor) -> dict[str, Any]:
    if not (finite := logits.reshape(len(logits), -1).isfinite().all(1)).all():
        row = int(finite.byte().argmin())
        raise ValueError(f"{table.path}, row {row + 1}: its numbers are too large to score")
    if logits.dim() == 1:
        confidence, predicted = logits.abs() / 2, (logits > 0).long()
        scores = {"probability": probs, "logit": logits}
        scores = scores if saved.gives_probabilities else {"logit": logits}
    else:
        confidence, predicted = class_confidence(logits)
        scores = {
            f"{kind}_{name}": column
            for kind, matrix in (("probability", probs), ("logit", logits))
            for name, column in zip(saved.class_names, matrix.T, strict=True)
        }
    return {"prediction": _named(saved, predicted), "confidence": confidence, **scores}


def _named(saved: Predictor, predicted: Tensor) -> NDArray[np.object_]:
    return np.asarray(np.array(list(map(str, saved.class_names)), object)[predicted.numpy()])


def needed_columns(preprocessing: Mapping[str, Any]) -> list[str]:
    encoding = _encoding(preprocessing)
    images = [image_column(preprocessing["image"])] if "image" in preprocessing else []
    texts = preprocessing["text"]["columns"] if "text" in preprocessing else []
    return [*images, *encoding.numbers, *encoding.categories, *texts]


def _encoding(preprocessing: Mapping[str, Any]) -> Encoding:
    only_images = preprocessing.keys() == {"image"}
    return Encoding({}, {}) if only_images else Encoding.described(preprocessing)


def open_table(path: Source, preprocessing: Mapping[str, Any]) -> Table:
    """The whole file, which must have every column that the run reads."""
    # A row with every input missing is predicted too, or later ones would move up a place.
    keep_empty = "image" not in preprocessing
    return Table(path, needed_columns(preprocessing), every_column=True, keep_empty=keep_empty)


def encode_rows(
    table: Table, preprocessing: Mapping[str, Any], cache: Path
) -> tuple[Tensor | LazyInputs, list[str], NDArray[np.uint32]]:
    """Every row's inputs as in training, notes on the cells that were filled in, and its key."""
    encoding, text = _encoding(preprocessing), preprocessing.get("text")
    if text is None and encoding.width and encoding.width != preprocessing["width"]:
        raise ValueError("the run's settings.json is damaged: its inputs do not fit its network")
    columns = read_columns(table, encoding.numbers, encoding.categories)
    dense = encoding.apply(columns) if columns else None
    prose = {name: table.texts(name) for name in text["columns"]} if text else {}
    notes = cell_notes(columns, encoding, prose)
    paths = table.texts(image_column(preprocessing["image"])) if "image" in preprocessing else None
    keys = fitted_rows.row_keys([*columns.values(), *prose.values(), *filter(None, [paths])])

    source: InputSource
    if image := preprocessing.get("image"):
        # A row's score must not depend on how bright the other new images are.
        source = ImageSource.of_column(table, {"bits": EACH_ITS_OWN, **image})
        source = source if dense is None else WithFeatures(source, dense)
    elif text:
        encoder = TextEncoder(text["encoder"])
        if encoder.fingerprint != text["fingerprint"]:
            raise ValueError(
                f"the encoder {encoder.name!r} is not the one that the run was trained on"
            )
        source = text_source(prose, encoder, text.get("fine_tune", False), dense, cache)
    elif dense is None:
        raise ValueError("the run's settings.json is damaged: it names no input")
    else:
        return dense, notes, keys
    return LazyInputs(source, torch.arange(len(table))), notes, keys
