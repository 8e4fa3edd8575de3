"""What each method does to the precision gap on real data, tables and text.

python benchmarks/real_data.py FOLDER --out benchmarks/results/real_data.csv
python benchmarks/real_data.py --table benchmarks/results/real_data.csv

FOLDER holds the Parquet files that real_pairs.py names. Every setting is chosen on validation
rows: the epochs by ERM's accuracy area, DRO's step size by its gap, and λ by `lam="auto"`, which
keeps ERM where no λ gains beyond noise. Platt's maps are fitted on them. Each row of the output is
one seed's model on the test rows.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from real_pairs import PAIRS, load

import fairsel_fast as fs
from fairsel_fast.training import UNKNOWN, make_settings, train
from fairsel_fast.training.evaluation import named_groups
from fairsel_fast.training.frontier import GROUP_RATES, Candidate, FrontierBuilder, Goal

MAX_COST = 0.02
MOST_EPOCHS = 6
TRAINING = {"batch_size": 512, "lr": 0.003}
DRO_STEPS = (0.01, 0.1)
FIGURES = ("accuracy_area", "precision_gap_area", "null_gap")


def trained(data, method, **changes):
    settings = make_settings("spurious", method, **TRAINING, **changes)  # For its 80 SELUs.
    return train(settings, data=data)


def validation_gap(run):
    held = run.validation
    audit = fs.Audit(held.labels, held.groups, logits=held.logits, unknown_group=UNKNOWN)
    return np.nan_to_num(audit.steady_gap().precision_gap_area, nan=1)


def models(data, **shared):
    """Each method's name, its chosen setting, and its test logits. ERM is first."""
    erm = trained(data, "erm", **shared)
    yield "erm", "", erm.test.logits
    dros = {step: trained(data, "dro", step_size=step, **shared) for step in DRO_STEPS}
    step = min(dros, key=lambda step: validation_gap(dros[step]))
    yield "dro", f"step_size={step}", dros[step].test.logits
    for method, options in {"sufficiency": {"balance": 0}, "parity": {}}.items():
        run = trained(data, method, lam="auto", max_cost=MAX_COST, **options, **shared)
        yield method, run.search.chosen.removeprefix(f"{method} "), run.test.logits
    yield "parity λ=1", "", trained(data, "parity", lam=1, **shared).test.logits
    held, test, unknown = erm.validation, erm.test, {"unknown_group": UNKNOWN}
    maps = fs.GroupCalibrator().fit(held.labels, held.groups, logits=held.logits, **unknown)
    yield "erm+platt", "", maps.transform(test.groups, logits=test.logits, **unknown)


def results(name, data, seeds):
    history = trained(replace(data, test=data.validation), "erm", epochs=MOST_EPOCHS).history
    epochs = max(history, key=lambda epoch: epoch["validation_accuracy_area"])["epoch"]
    labels, groups = data.test.labels, named_groups(data.test.groups, data.group_names)
    for seed in range(seeds):
        builder = None
        for method, setting, logits in models(data, epochs=epochs, seed=seed):
            candidate = Candidate(method, [logits])
            builder = builder or FrontierBuilder(labels, groups, candidate, Goal(min_count=100))
            point = builder.first if method == "erm" else builder.point(candidate)
            low, high = point.intervals["precision_gap_area"]
            figures = {figure: getattr(point, figure) for figure in FIGURES}
            figures |= {"gap_low": low, "gap_high": high}
            figures |= {f"{rate}_gap": np.ptp(point.group_rates[rate]) for rate in GROUP_RATES}
            yield (
                {"pair": name, "method": method, "seed": seed, "epochs": epochs, "chosen": setting}
                | {figure: f"{value:.4f}" for figure, value in figures.items()}
                | {"fewest_positives": min(point.group_predicted_positives)}
            )


def print_table(path):
    """Each cell is the mean gap area, and then the change in accuracy area from ERM's."""
    rows = pd.read_csv(path)
    methods = list(rows["method"].unique())
    print("| Pair | By chance |", " | ".join(methods), "|\n|" + "---|" * (len(methods) + 2))
    for pair, own in rows.groupby("pair", sort=False):
        means = own.groupby("method")[list(FIGURES)].mean()
        accuracy, gap, chance = means.loc["erm"]
        cells = [f"{chance:.3f}", f"{gap:.3f} ({accuracy:.3f})"]
        for method in methods[1:]:
            area, gap, _ = means.loc[method]
            kept = (own["chosen"][own["method"] == method] == "erm").sum()
            cells.append(f"{gap:.3f} ({area - accuracy:+.3f})" + (f", ERM ×{kept}" if kept else ""))
        print(f"| {pair} |", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("real_data.csv"), help="a new file")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--table", type=Path, help="only print the table of an earlier output")
    options = parser.parse_args()
    if (options.folder is None) == (options.table is None):
        parser.error("give either the folder of data or --table")
    if options.folder:
        with options.out.open("x", encoding="utf-8", newline="", buffering=1) as file:
            writer = csv.writer(file, lineterminator="\n")
            for name in options.pairs:
                for row in results(name, load(options.folder, PAIRS[name]), options.seeds):
                    writer.writerows([row.values()] if file.tell() else [row, row.values()])
    print_table(options.table or options.out)


if __name__ == "__main__":
    main()
