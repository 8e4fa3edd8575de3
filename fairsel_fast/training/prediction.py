"""Applying a saved run to new rows."""

import csv
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.data.files import atomic, inert
from fairsel_fast.data.header import name_key
from fairsel_fast.data.new_rows import open_table, read_inputs
from fairsel_fast.data.sources import LazyInputs, Progress, Resources, no_progress
from fairsel_fast.data.splits import Split
from fairsel_fast.data.table import Table
from fairsel_fast.ops.class_confidence import class_confidence
from fairsel_fast.training.cluster import choose_device, default_device
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.loop import predict
from fairsel_fast.training.saved import SavedRun, read_run

log = logging.getLogger(__name__)


def predict_file(
    run: Path | str,
    file: Path | str,
    out: Path | str,
    *,
    threshold: float | None = None,
    encoder: str | None = None,
    device: str | None = None,
    on_progress: Progress = no_progress,
) -> dict[str, Any]:
    """Copy the table `file` to the new CSV file `out`, with the predictions of the folder `run`.

    A row is accepted when its confidence is at least `threshold`, which is in the units of
    `coverage_curves`. `encoder` says where the run's pretrained model is, if it has moved.

    Returns the counts of `rows` and of those `accepted`, and the `coverage`.
    """
    out = Path(out)
    if threshold is not None and not threshold >= 0:
        raise ValueError(f"threshold must be at least 0, not {threshold}")
    if out.exists():
        raise ValueError(f"{out} exists, and is never overwritten; name a new file")
    if out.suffix.lower() in (".parquet", ".gz", ".xlsx", ".json"):
        raise ValueError(f"the predictions are plain CSV; name a .csv file, not {out.name}")
    saved = read_run(run)
    for kind in ("text", "image"):
        if encoder is not None and kind in saved.preprocessing:
            saved.preprocessing[kind]["encoder"] = encoder
    model = saved.model()
    table = open_table(Path(file), saved.preprocessing)
    out.parent.mkdir(parents=True, exist_ok=True)

    resources = Resources(choose_device(device or default_device()), 0, on_progress)
    # New rows are seldom seen twice, so their vectors are not kept.
    with TemporaryDirectory() as cache:
        inputs, notes = read_inputs(table, saved.preprocessing, Path(cache))
        for note in notes:
            log.info(note)
        if isinstance(inputs, LazyInputs):
            inputs.source.prepare(inputs.rows, resources)
        unlabelled = torch.zeros(len(inputs), dtype=torch.int64)
        rows = Split(inputs, unlabelled, unlabelled).to(resources.device)
        engine = Engine(model.to(resources.device), progress=on_progress)
        logits = predict(model, rows, saved.settings.batch_size, engine)

    columns = _columns(saved, table, logits)
    accepted = [value >= (threshold or 0) for value in columns["confidence"]]
    if threshold is not None:
        columns["accepted"] = ["true" if each else "false" for each in accepted]
    _write(out, table, columns)
    count = sum(accepted)
    return {"rows": len(accepted), "accepted": count, "coverage": count / len(accepted)}


def _columns(saved: SavedRun, table: Table, logits: Tensor) -> dict[str, list[Any]]:
    logits = logits.double()
    for row, total in enumerate(logits.reshape(len(logits), -1).sum(1).tolist()):
        if not math.isfinite(total):
            raise ValueError(f"{table.path}, row {row + 1}: its numbers are too large to score")
    if logits.dim() == 1:
        confidence, predicted = logits.abs() / 2, (logits > 0).long()
        scores = {"probability": logits.sigmoid(), "logit": logits}
    else:
        confidence, predicted = class_confidence(logits)
        scores = {
            f"{kind}_{name}": column
            for kind, matrix in (("probability", logits.softmax(1)), ("logit", logits))
            for name, column in zip(saved.class_names, matrix.T, strict=True)
        }
    names = list(map(inert, saved.class_names))
    return {
        "prediction": [names[index] for index in predicted.tolist()],
        "confidence": confidence.tolist(),
        **{title: column.tolist() for title, column in scores.items()},
    }


def _write(out: Path, table: Table, columns: dict[str, list[Any]]) -> None:
    titles = [_unused(title, table.names) for title in columns]
    with atomic(out) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, [*table.names, *titles]))
        for cells, *added in zip(table.rows(), *columns.values(), strict=True):
            writer.writerow([*map(inert, cells), *added])


def _unused(title: str, names: Sequence[str]) -> str:
    free = title
    while name_key(free) in map(name_key, names):
        free = f"new_{free}"
    if free != title:
        log.info("The file has a column %r already, so the new one is %r.", title, free)
    return free
