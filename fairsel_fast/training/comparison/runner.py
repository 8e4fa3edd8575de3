"""Training several methods over several seeds, on one data set and in one folder."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from typing import Any

from fairsel_fast.data.sources import Progress, Resources, no_progress
from fairsel_fast.data.splits import Splits
from fairsel_fast.training.comparison.calibrated import Calibrated
from fairsel_fast.training.comparison.results import Comparison, Published, Row, Trial, value_text
from fairsel_fast.training.distributed import Processes, choose_device, is_main_process
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.evaluation import Evaluation, evaluate, measured, measured_clusters
from fairsel_fast.training.folder import (
    SavedRun,
    earlier_preprocessing,
    is_finished,
    read_description,
    read_run,
)
from fairsel_fast.training.frontier import COVERAGE, MAX_COST, Goal
from fairsel_fast.training.loop import predict
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.snn import SNN
from fairsel_fast.training.recipes import load_data, make_settings
from fairsel_fast.training.run import check_method, train
from fairsel_fast.training.settings import AUTO, CUSTOM, Settings

log = logging.getLogger(__name__)
# The settings that decide which rows are used. Results on different rows do not compare.
SAME_DATA = ("dataset", "data", "data_options", "validation", "limit")
MAY_DIFFER = (
    "epochs",
    "batch_size",
    "lr",
    "precision",
    "weight_decay",
    "lr_schedule",
    "class_weight",
    "keep",
)
# Lee, Bu et al., "Fair Selective Classification via Sufficiency" (ICML 2021).
PAPER_LAM = 0.7
TABLE_2 = {
    "adult": {"erm": (0.931, 0.220), "dro": (0.911, 0.116), "sufficiency": (0.887, 0.021)},
    "celeba": {"erm": (0.852, 0.094), "dro": (0.965, 0.018), "sufficiency": (0.975, 0.013)},
    "civilcomments": {"erm": (0.888, 0.026), "dro": (0.944, 0.013), "sufficiency": (0.943, 0.010)},
    "chexpert": {"erm": (0.929, 0.064), "dro": (0.933, 0.080), "sufficiency": (0.934, 0.031)},
}


def usual_methods(dataset: str | Path, **data_options: Any) -> list[str]:
    """The methods that compare fairly on this data set, baselines first."""
    names = list(dict.fromkeys(["erm", "dro", "sufficiency", "parity", "snn", "eiil", *METHODS]))
    settings = make_settings(dataset, "erm", **data_options)
    if settings.fine_tunes:
        log.info("Leaving out snn and fams, which freeze the encoder that the others fine-tune.")
        names = [name for name in names if not issubclass(METHODS[name], SNN)]
    if settings.data_options.get("identities"):
        unfit = [name for name in names if not METHODS[name].takes_identities]
        log.info("Leaving out what needs one group for each row: %s.", ", ".join(unfit))
        names = [name for name in names if name not in unfit]
    return names


def compare(
    rows: Sequence[Settings | Calibrated],
    *,
    out: Path | str,
    seeds: int = 3,
    max_cost: float = MAX_COST,
    min_count: int = 1,
    coverage: float = COVERAGE,
    on_progress: Progress = no_progress,
) -> Comparison:
    """Train each of `rows` with the seeds 0 to `seeds - 1`, each run in a folder under `out`.

    A run already there with the same settings and data is reused, or resumed if it is unfinished.
    A `Calibrated` row shares its runs with the plain one. Under torchrun every process makes this
    call, and gets the same result.

    A precision counts once it rests on `min_count` flags. Beside plain ERM, a row is chosen on the
    validation rows for at most `max_cost` of accuracy area. Groups' rates are taken at `coverage`.
    """
    goal, results = Goal(max_cost, min_count, coverage), _empty_rows(rows)
    _check(rows, results, seeds)
    first = _trained(rows[0])
    processes = Processes.join(choose_device(first.device))
    begun = sorted(Path(out).glob("*")) if is_main_process() else []
    data = load_data(first, processes.broadcast(earlier_preprocessing(begun, first)))
    for note in data.notes:
        log.info(note)
    for warning in data.warnings:  # A run that is reused may have been saved without it.
        log.warning("Warning: %s", warning)
    data.check()
    for row in rows:
        check_method(_trained(row).method, data)
        if isinstance(row, Calibrated):
            row.check(data)
    existing = _ExistingRuns(Path(out), data.fingerprint()) if is_main_process() else None

    # Seed by seed, so that a comparison that is cut short is whole for fewer seeds.
    for number, (seed, index) in enumerate(product(range(seeds), range(len(rows))), 1):
        row, result = rows[index], results[index]
        settings, title = replace(_trained(row), seed=seed), f"{result.name}, seed {seed}"
        place = existing.place(settings, result.shown) if existing else (Path(), False)
        folder, reused = processes.broadcast(place)
        log.info("Run %d/%d: %s%s", number, seeds * len(rows), title, " (reused)" if reused else "")
        trial, held = None, None
        try:
            if not reused:
                run = train(settings, data=data, out=folder, resume=True, on_progress=on_progress)
                held = run.validation
            if existing:
                saved = read_run(folder)
                held = held or _validation(saved, settings, data, on_progress)
                trial = Trial(seed, folder, saved.metrics, saved.predictions, reused)
                trial = replace(trial, validation=None if held is None else held.predicted)
                trial = row.trial(trial, data) if isinstance(row, Calibrated) else trial
                trial = trial if min_count == 1 else _measured_again(trial, data, min_count)
        except ValueError as error:
            raise ValueError(f"{title}: {error}") from error
        trial = processes.broadcast(trial)
        assert trial is not None
        result.trials.append(trial)
    clusters = {name: measured_clusters(split) for name, split in data.named().items()}
    facts = first.name, data.group_names, data.positive_class
    return Comparison(*facts, results, data.notes, goal, clusters)


def _validation(
    run: SavedRun, settings: Settings, data: Splits, progress: Progress
) -> Evaluation | None:
    """A run's folder keeps no validation logits, so its weights make them again."""
    if data.validation is None:
        return None
    device = choose_device(settings.device)
    data.prepare(Resources(device, settings.workers, progress))
    model, rows = run.model().to(device), data.validation.to(device)
    logits = predict(model, rows, settings.batch_size, Engine(model, progress=progress))
    return evaluate(logits, data.validation, data)


def _measured_again(trial: Trial, data: Splits, min_count: int) -> Trial:
    metrics = trial.metrics | measured(trial.predictions(), data, min_count).to_dict()
    if trial.validation is not None:
        metrics["validation"] = measured(trial.validation, data, min_count).to_dict()
    return replace(trial, metrics=metrics)


def _trained(row: Settings | Calibrated) -> Settings:
    return row.settings if isinstance(row, Calibrated) else row


def _empty_rows(rows: Sequence[Settings | Calibrated]) -> list[Row]:
    trained, results = list(map(_trained, rows)), []
    for row, settings in zip(rows, trained, strict=True):
        calibration = row.method if isinstance(row, Calibrated) else None
        paper = None if calibration else published(settings)
        shown = _distinguishing(settings, trained)
        results.append(Row(settings.method, settings.method_options, shown, [], paper, calibration))
    return results


def _check(rows: Sequence[Settings | Calibrated], results: Sequence[Row], seeds: int) -> None:
    if seeds < 1:
        raise ValueError(f"seeds must be at least 1, not {seeds}")
    if not rows:
        raise ValueError("there is nothing to compare; name a method")
    trained = [replace(_trained(row), seed=0) for row in rows]
    if trained[0].dataset == CUSTOM:
        raise ValueError("compare needs a named data set or a table; train custom runs one by one")
    for name in SAME_DATA:
        if any(getattr(row, name) != getattr(trained[0], name) for row in trained):
            raise ValueError(f"the rows of a comparison must share their data, but {name} differs")
    keys = [(row, result.calibration) for row, result in zip(trained, results, strict=True)]
    for key, result in zip(keys, results, strict=True):
        if keys.count(key) > 1:
            raise ValueError(f"{result.name} is named twice")


def _distinguishing(row: Settings, rows: Sequence[Settings]) -> dict[str, Any]:
    """λ, any option off the method's own default, and settings that not all rows share."""
    usual = METHODS[row.method].defaults
    unused = {name for other in rows for name in METHODS[other.method].unused_settings}
    same_method = [other for other in rows if other.method == row.method]
    return {
        name: value
        for name, value in row.method_options.items()
        if name == "lam" or value not in (usual.get(name, MAX_COST), AUTO)
    } | {
        name: getattr(row, name)
        for name in MAY_DIFFER
        if any(getattr(other, name) != getattr(row, name) for other in same_method)
        or (name in unused and getattr(row, name))
    }


class _ExistingRuns:
    """The runs in a folder that were trained on these data, known by settings and not by name."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{folder} is not a folder")
        self.folder = folder
        self.runs: list[tuple[Settings, Path]] = []
        for path in sorted(folder.glob("*"), key=lambda path: (not is_finished(path), path)):
            try:
                settings, data = read_description(path)
            except ValueError:
                continue  # Not a run, or not one that this release reads. It is left alone.
            if data.get("fingerprint") == fingerprint:
                self.runs.append((settings, path))

    def place(self, settings: Settings, shown: dict[str, Any]) -> tuple[Path, bool]:
        """The folder for a run, and whether the run is finished there."""
        for stored, path in self.runs:
            if stored == settings:
                return path, is_finished(path)
        options = (f"{name}{value_text(value)}" for name, value in shown.items())
        name = "-".join([settings.method, *options, f"seed{settings.seed}"])
        paths = (self.folder / (name if number == 1 else f"{name}-{number}") for number in count(1))
        free = next(path for path in paths if not path.exists())
        self.runs.append((settings, free))
        return free, False


def published(settings: Settings) -> Published | None:
    """The paper's areas for this data set, method and λ, if it gives any."""
    areas = TABLE_2.get(settings.dataset, {}).get(settings.method)
    if areas is None or settings.method_options.get("lam", PAPER_LAM) != PAPER_LAM:
        return None
    return Published(*areas)
