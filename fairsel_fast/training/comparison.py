"""Training several methods over several seeds, on one data set and in one folder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from fairsel_fast.data.sources import Progress, no_progress
from fairsel_fast.training.cluster import Cluster, choose_device, is_leader
from fairsel_fast.training.comparison_paper import published
from fairsel_fast.training.comparison_results import Comparison, Row, Trial, plain_value, row_name
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.recipes import load_data
from fairsel_fast.training.run import train
from fairsel_fast.training.saved import is_finished, read_description, read_run
from fairsel_fast.training.settings import CUSTOM, Settings

log = logging.getLogger(__name__)
# The settings that decide which rows are used. Results on different rows do not compare.
SAME_DATA = ("dataset", "data", "data_options", "validation", "limit")
MAY_DIFFER = ("epochs", "batch_size", "lr", "precision")


def compare(
    rows: Sequence[Settings],
    *,
    out: Path | str,
    seeds: int = 3,
    on_progress: Progress = no_progress,
) -> Comparison:
    """Train each of `rows` with the seeds 0 to `seeds - 1`, each run in a folder under `out`.

    A run already there with the same settings and data is reused, or resumed if it is unfinished.
    Under torchrun every process makes this call, and gets the same result.
    """
    _check(rows, seeds)
    shown = [_distinguishing(row, rows) for row in rows]
    cluster = Cluster.join(choose_device(rows[0].device))
    data = load_data(rows[0])
    for note in data.notes:
        log.info(note)
    data.check()
    shelf = _Shelf(Path(out), data.fingerprint()) if is_leader() else None

    trials: list[list[Trial]] = [[] for _ in rows]
    # Seed by seed, so that a comparison that is cut short is whole for fewer seeds.
    for seed in range(seeds):
        for index, row in enumerate(rows):
            settings = replace(row, seed=seed)
            title = f"{row_name(row.method, shown[index])}, seed {seed}"
            place = shelf.place(settings, shown[index]) if shelf else (Path(), False)
            folder, reused = cluster.from_leader(place)
            number = f"{seed * len(rows) + index + 1}/{seeds * len(rows)}"
            log.info("Run %s: %s%s", number, title, " (reused)" if reused else "")
            if not reused:
                try:
                    train(settings, data=data, out=folder, resume=True, on_progress=on_progress)
                except ValueError as error:
                    raise ValueError(f"{title}: {error}") from error
            saved = cluster.from_leader(read_run(folder) if shelf else None)
            assert saved is not None
            trials[index].append(Trial(seed, folder, saved.metrics, saved.predictions, reused))

    results = [
        Row(row.method, row.method_options, own, found, published(row))
        for row, own, found in zip(rows, shown, trials, strict=True)
    ]
    return Comparison(rows[0].name, data.group_names, data.positive_class, results, data.notes)


def _check(rows: Sequence[Settings], seeds: int) -> None:
    if seeds < 1:
        raise ValueError(f"seeds must be at least 1, not {seeds}")
    if not rows:
        raise ValueError("there is nothing to compare; name a method")
    if rows[0].dataset == CUSTOM:
        raise ValueError("compare needs a named data set or a table; train custom runs one by one")
    for name in SAME_DATA:
        if any(getattr(row, name) != getattr(rows[0], name) for row in rows):
            raise ValueError(f"the rows of a comparison must share their data, but {name} differs")
    unseeded = [replace(row, seed=0) for row in rows]
    for row in unseeded:
        if unseeded.count(row) > 1:
            raise ValueError(f"{row_name(row.method, _distinguishing(row, rows))} is named twice")


def _distinguishing(row: Settings, rows: Sequence[Settings]) -> dict[str, Any]:
    """λ, any option off the method's own default, and settings that vary within the method."""
    usual = METHODS[row.method].defaults
    kin = [other for other in rows if other.method == row.method]
    return {
        name: value
        for name, value in row.method_options.items()
        if name == "lam" or value != usual[name]
    } | {
        name: getattr(row, name)
        for name in MAY_DIFFER
        if any(getattr(other, name) != getattr(row, name) for other in kin)
    }


class _Shelf:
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
        for found, path in self.runs:
            if found == settings:
                return path, is_finished(path)
        options = (f"{name}{plain_value(value)}" for name, value in shown.items())
        name = "-".join([settings.method, *options, f"seed{settings.seed}"])
        paths = (self.folder / (name if number == 1 else f"{name}-{number}") for number in count(1))
        return next(path for path in paths if not path.exists()), False
