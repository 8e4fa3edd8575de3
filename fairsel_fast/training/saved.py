"""Opening whatever a folder holds: a run of `train`, or a remedy of `mend`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fairsel_fast.data.sources import Progress, no_progress
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.tables.writer import check_new_file, write_with_columns
from fairsel_fast.training.folder import SavedRun, read_run
from fairsel_fast.training.mending.remedy import DESCRIPTION, Remedy
from fairsel_fast.training.prediction import Scoring


def load(folder: Path | str) -> SavedRun | Remedy:
    """Either has `predict`, for a data frame."""
    return Remedy.load(folder) if Path(folder, DESCRIPTION).exists() else read_run(folder)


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
    check_new_file(Path(out))
    how = Scoring(encoder, device, on_progress)
    table, columns, counts = load(run).decide(Path(file), threshold, rule, how)
    write_with_columns(table, Path(out), columns)
    return counts
