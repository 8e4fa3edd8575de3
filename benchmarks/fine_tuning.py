"""The four methods in the paper's own regime: a pretrained encoder, fine-tuned on real rows.

python benchmarks/fine_tuning.py posts hatexplain.parquet SCRATCH_FOLDER
python benchmarks/fine_tuning.py x-rays nih_chest/index.csv SCRATCH_FOLDER

It prints a row of CSV for each method and seed. Finished runs in the folder are reused.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from fairsel_fast.training import compare, make_settings

METHODS = ("erm", "dro", "sufficiency", "parity")
# Groups of a few rows have no precision to compare, and DRO would draw little else.
SMALL_GROUPS = ["Asian", "Hispanic", "Indian", "Indigenous"]
OLD = 65
COPIES = {"train": 2, "val": 2, "test": 4}


def posts(table: Path, _: Path) -> tuple[Path, dict]:
    """HateXplain under its own split, by the race that a post is about."""
    options = {"label": "label", "group": "race", "unknown_groups": SMALL_GROUPS, "split": "split"}
    options |= {"features": ["text"], "texts": ["text"], "fine_tune": True, "limit": 1900}
    return table, options | {
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "epochs": 2,
        "lr": 1e-4,
    }


def x_rays(index: Path, folder: Path) -> tuple[Path, dict]:
    """A patient's sex, with a planted mark whose brightness misleads for those of 65 or over.

    The mark is the misleading feature of `spurious`. Each X-ray is used several times, with a
    fresh mark, and its copies are a cluster.
    """
    random, rows = np.random.RandomState(0), []
    (folder / "marked").mkdir(parents=True, exist_ok=True)
    with index.open(newline="") as file:
        patients = list(csv.DictReader(file))
    for patient, part in zip(
        patients, random.choice(list(COPIES), len(patients), p=[0.6, 0.1, 0.3]), strict=True
    ):
        pixels = np.array(Image.open(index.parent / patient["image"]).convert("L").resize((96, 96)))
        is_old = int(patient["age"]) >= OLD
        for copy in range(COPIES[part]):
            cue = 1.5 * (1 if (patient["sex"] == "M") != is_old else -1) + random.normal()
            pixels[2:18, 2:18] = np.clip(128 + 30 * cue, 0, 255)
            name = f"marked/{patient['patient']}-{copy}.png"
            Image.fromarray(pixels).save(folder / name)
            age = f"{OLD} or over" if is_old else f"under {OLD}"
            rows.append([name, patient["patient"], patient["sex"], age, part])
    with (folder / "marked.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "patient", "sex", "age", "split"], *rows])
    options = {"label": "sex", "group": "age", "cluster": "patient", "split": "split"}
    options |= {"image": "image", "encoder": "timm/resnet18.a1_in1k", "image_size": 96}
    return folder / "marked.csv", options | {"epochs": 3, "augment": True}


def main() -> None:
    tasks = {"posts": posts, "x-rays": x_rays}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=tasks)
    parser.add_argument("table", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting from 0")
    parser.add_argument("--precision", default="bfloat16", help="float32 suits older processors")
    args = parser.parse_args()
    table, options = tasks[args.task](args.table, args.folder)
    rows = [make_settings(table, x, precision=args.precision, **options) for x in METHODS]
    comparison = compare(rows, out=args.folder / args.task, seeds=args.seeds, min_count=30)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    figures = ("accuracy", "accuracy_area", "precision_gap_area")
    groups = [f"accuracy: {name}" for name in comparison.group_names]
    writer.writerow(
        ["method", "seed", *figures, *groups, "null_gap", "gap_low", "gap_high", "warnings"]
    )
    for row in comparison.rows:
        null_gap = comparison.frontiers["test"][row.name].null_gap
        shared = null_gap, *comparison.intervals[row.name]["precision_gap_area"]
        for trial in row.trials:
            values = *map(trial.metrics.get, figures), *trial.metrics["group_accuracy"], *shared
            cells = ["" if value is None else f"{value:.4f}" for value in values]
            writer.writerow([row.method, trial.seed, *cells, len(trial.metrics["warnings"])])


if __name__ == "__main__":
    main()
