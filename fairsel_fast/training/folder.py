"""The folder that a run leaves. docs/cli.md describes its format."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from fairsel_fast import __version__
from fairsel_fast.training.recipes import Settings
from fairsel_fast.training.run import Run

# Raised only when a file or key changes its meaning. Additions leave it alone.
FORMAT = 1
RUNS = Path("runs")


@contextmanager
def claim_folder(settings: Settings, out: Path | None = None) -> Iterator[Path]:
    """Reserve `out`, or a new folder under `runs`, before any time is spent on training.

    A folder made here is removed again if the run stops before it has written anything.
    """
    folder = _new_folder(settings) if out is None else out
    made_here = out is None or not out.exists()
    folder.mkdir(parents=True, exist_ok=True)
    _refuse_used(folder)
    try:
        yield folder
    finally:
        if made_here and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def save_run(run: Run, folder: Path) -> None:
    """Write a run into a new or empty folder. `metrics.json` comes last and marks it finished."""
    folder.mkdir(parents=True, exist_ok=True)
    _refuse_used(folder)
    description = {
        "format": FORMAT,
        "versions": {"fairsel_fast": __version__, "torch": str(torch.__version__)},
        "settings": asdict(run.settings),
        "data": {
            "rows": {name: len(split) for name, split in run.data.named().items()},
            "groups": run.data.group_names,
            "preprocessing": run.data.preprocessing,
        },
    }
    # Exclusive creation: of two runs that race for one folder, the second stops here.
    _write_json(folder / "settings.json", description)
    (folder / "weights.safetensors").write_bytes(save(run.method.state_dict()))
    _write_predictions(folder / "predictions.csv", run)
    _write_json(folder / "metrics.partial", run.to_dict())
    (folder / "metrics.partial").rename(folder / "metrics.json")


def _new_folder(settings: Settings) -> Path:
    RUNS.mkdir(exist_ok=True)
    name = f"{settings.dataset}-{settings.method}-seed{settings.seed}"
    for attempt in count(1):
        folder = RUNS / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _refuse_used(folder: Path) -> None:
    if any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty, and a run never overwrites; name another folder")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.write(json.dumps(content, indent=2, allow_nan=False) + "\n")


def _write_predictions(path: Path, run: Run) -> None:
    test = run.data.test
    groups = [run.data.group_names[group] for group in test.groups.tolist()]
    with path.open("x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["label", "group", "logit"])
        # Python prints each logit in full, so an audit of the file repeats the run's figures.
        writer.writerows(zip(test.labels.tolist(), groups, run.test.logits.tolist(), strict=True))
