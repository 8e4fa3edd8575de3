"""Applying a saved run to new rows."""

import logging
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.data.features import Encoding, cell_notes, read_columns
from fairsel_fast.data.images import ImageSource
from fairsel_fast.data.sources import LazyInputs, Progress, Resources, no_progress
from fairsel_fast.data.splits import Split
from fairsel_fast.data.text import TextSource
from fairsel_fast.data.text_encoder import TextEncoder
from fairsel_fast.decisions.rule import ThresholdRule, name_decisions, tally_decisions
from fairsel_fast.decisions.runs import check_classes, doubts_about_run
from fairsel_fast.metrics.decisions import DECISIONS
from fairsel_fast.ops.class_confidence import class_confidence
from fairsel_fast.tables.table import Table
from fairsel_fast.tables.writer import check_new_file, write_with_columns
from fairsel_fast.training.distributed import choose_device, default_device
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.folder import SavedRun, read_run
from fairsel_fast.training.loop import predict

log = logging.getLogger(__name__)
IMAGE_COLUMN = "image"


def predict_file(
    run: Path | str,
    file: Path | str,
    out: Path | str,
    *,
    threshold: float | None = None,
    rule: ThresholdRule | Path | str | None = None,
    encoder: str | None = None,
    device: str | None = None,
    on_progress: Progress = no_progress,
) -> dict[str, Any]:
    """Copy the table `file` to the new table `out`, with the predictions of the folder `run`.

    A row is accepted when its confidence is at least `threshold`, which is in the units of
    `coverage_curves`, or else as `rule` says: a rule on this run's logits or probabilities, or
    the path of one. `encoder` says where the run's pretrained model is, if it has moved.

    Returns the counts of `rows` and of those `accepted`, and the `coverage`; with a rule, also
    the counts of those `flagged`, `cleared` and `deferred`.
    """
    out = Path(out)
    if threshold is not None and not threshold >= 0:
        raise ValueError(f"threshold must be at least 0, not {threshold}")
    if threshold is not None and rule is not None:
        raise ValueError("give a threshold or a rule, not both")
    check_new_file(out)
    saved = read_run(run)
    if rule is not None:
        rule = rule if isinstance(rule, ThresholdRule) else ThresholdRule.load(rule)
        _check_fit(rule, saved)
    for kind in ("text", "image"):
        if encoder is not None and kind in saved.preprocessing:
            saved.preprocessing[kind]["encoder"] = encoder
    model = saved.model()
    table = open_table(Path(file), saved.preprocessing)

    resources = Resources(choose_device(device or default_device()), 0, on_progress)
    # New rows are seldom seen twice, so their vectors are not kept.
    with TemporaryDirectory() as cache:
        inputs, notes = encode_rows(table, saved.preprocessing, Path(cache))
        for note in notes:
            log.info(note)
        if isinstance(inputs, LazyInputs):
            inputs.source.prepare(inputs.rows, resources)
        unlabelled = torch.zeros(len(inputs), dtype=torch.int64)
        rows = Split(inputs, unlabelled, unlabelled).to(resources.device)
        engine = Engine(model.to(resources.device), progress=on_progress)
        logits = predict(model, rows, saved.settings.batch_size, engine)

    logits = logits.cpu().double()
    probs = logits.sigmoid() if logits.dim() == 1 else logits.softmax(1)
    columns = _columns(saved, table, logits, probs)
    accepted, counts = columns["confidence"] >= (threshold or 0), {}
    if rule is not None:
        scores: dict[str, Any] = {rule.kind: rule.scale.kind.from_logits(logits)}
        scored = rule.read(**scores)
        decisions = rule.decide_on(scored)
        for doubt in doubts_about_run(rule, Path(run), saved.class_names, decisions):
            log.warning("Warning: %s", doubt)
        columns["prediction"] = _named(saved, scored.predictions)  # The rule may move the cut.
        columns["decision"], counts = name_decisions(decisions), tally_decisions(decisions)
        accepted = decisions != DECISIONS.index("deferred")
    if rule is not None or threshold is not None:
        columns["accepted"] = accepted
    write_with_columns(table, out, columns)
    count = int(accepted.sum())
    return {"rows": len(accepted), "accepted": count, "coverage": count / len(accepted), **counts}


def _check_fit(rule: ThresholdRule, saved: SavedRun) -> None:
    if not rule.scale.kind.has_odds:
        raise ValueError(
            f"the rule is in units of {rule.kind}, and a run gives logits and probabilities; "
            "choose the rule on those"
        )
    classes = len(saved.class_names)
    if (wanted := rule.classes or 1) != (given := 1 if classes == 2 else classes):
        raise ValueError(f"the rule takes {wanted} {rule.kind} a row, and the run gives {given}")
    check_classes(rule, saved.class_names)
    if rule.positive_class != saved.positive_class:
        flagged, own = (saved.class_names[each.positive_class] for each in (rule, saved))
        log.info("The rule flags %r, though the run's positive class is %r.", flagged, own)


def _columns(saved: SavedRun, table: Table, logits: Tensor, probs: Tensor) -> dict[str, Any]:
    if not (finite := logits.reshape(len(logits), -1).isfinite().all(1)).all():
        row = int(finite.byte().argmin())
        raise ValueError(f"{table.path}, row {row + 1}: its numbers are too large to score")
    if logits.dim() == 1:
        confidence, predicted = logits.abs() / 2, (logits > 0).long()
        scores = {"probability": probs, "logit": logits}
    else:
        confidence, predicted = class_confidence(logits)
        scores = {
            f"{kind}_{name}": column
            for kind, matrix in (("probability", probs), ("logit", logits))
            for name, column in zip(saved.class_names, matrix.T, strict=True)
        }
    return {"prediction": _named(saved, predicted), "confidence": confidence, **scores}


def _named(saved: SavedRun, predicted: Tensor) -> NDArray[np.object_]:
    return np.asarray(np.array(list(map(str, saved.class_names)), object)[predicted.numpy()])


def open_table(path: Path, preprocessing: Mapping[str, Any]) -> Table:
    """The whole file, which must have every column that the run reads."""
    if "image" in preprocessing:
        return Table(path, [IMAGE_COLUMN], every_column=True)
    texts = preprocessing["text"]["columns"] if "text" in preprocessing else []
    needed = [*preprocessing["numbers"], *preprocessing["categories"], *texts]
    # A row with every input missing is predicted too, or later ones would move up a place.
    return Table(path, needed, every_column=True, keep_empty=True)


def encode_rows(
    table: Table, preprocessing: Mapping[str, Any], cache: Path
) -> tuple[Tensor | LazyInputs, list[str]]:
    """Every row's inputs, prepared as in training, and notes on the cells that were filled in."""
    rows = torch.arange(len(table))
    if image := preprocessing.get("image"):
        names = table.texts(IMAGE_COLUMN)
        if "" in names:
            raise table.cell_error(IMAGE_COLUMN, names.index(""), "the path of an image")
        files = ImageSource(table.path.parent, names, image["size"], image["crop"])
        return LazyInputs(files, rows), []

    encoding = Encoding.described(preprocessing)
    columns = read_columns(table, encoding.numbers, encoding.categories)
    for name, seen in encoding.categories.items():
        # Cells are read in lower case, and a bundled data set's categories have capitals.
        spelling = {value.casefold(): value for value in seen}
        columns[name][:] = [spelling.get(value, value) for value in columns[name].tolist()]
    if (text := preprocessing.get("text")) is None:
        return encoding.apply(columns), cell_notes(columns, encoding, {})

    encoder = TextEncoder(text["encoder"])
    if encoder.fingerprint != text["fingerprint"]:
        raise ValueError(f"the encoder {encoder.name!r} is not the one that the run was trained on")
    prose = {name: table.texts(name) for name in text["columns"]}
    source = TextSource(prose, encoder, encoding.apply(columns) if columns else None, cache)
    return LazyInputs(source, rows), cell_notes(columns, encoding, prose)
