"""FAMS in its own regime, on real rows: a hundred or more groups with few training rows each.

python benchmarks/fams_real.py FOLDER occupation > benchmarks/results/fams_occupation.csv

FOLDER holds acs_income.parquet. Each method's settings and number of epochs are searched with
seed 0, on the validation rows alone. The winner then trains with each seed, and is tested.
"""

import argparse
import csv
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import fairsel_fast as fs
from fairsel_fast.data.features import Encoding
from fairsel_fast.data.sampling import TRAIN
from fairsel_fast.training import Split, Splits, make_settings, train
from fairsel_fast.training.model import perceptron

# The column, the fewest rows that a group needs, and its training and validation rows.
TRIALS = {"occupation": ("OCCP", 1000, 200, 200), "birthplace": ("POBP", 300, 50, 50)}
HIDDEN = (32, 16)
MOST_ROWS = 1000  # Of each group. Those not trained or validated on are tested.
MAX_COST = 0.01  # The accuracy that a setting may give up, against the best of ERM's.
SEARCHED = {
    "erm": [{"lr": lr, "epochs": 10} for lr in (3e-4, 1e-3, 3e-3)],
    "snn": [{"lr": lr, "epochs": 10} for lr in (1e-3, 3e-3)],
    "fams": [
        {"lr": 0.005},
        {"lr": 0.02},
        {"lr": 0.02, "lam": 0.05},
        {"lr": 0.02, "lam": 2},
        {"lr": 0.02, "group_lr": 0.01},
        {"lr": 0.02, "group_lr": 0.4},
        {"lr": 0.02, "divergence": "kl"},
        {"lr": 0.02, "divergence": "kl", "lam": 0.0005},
        {"lr": 0.02, "lam": 0.1, "sampled_groups": 200, "rounds": 4},  # The authors take them all.
    ],
}


def load(folder, trial):
    column, least, training, validating = TRIALS[trial]
    rows = pd.read_parquet(folder / "acs_income.parquet").sample(frac=1, random_state=0)
    rows = rows[rows.groupby(column)[column].transform("size") >= least]
    place = rows.groupby(column).cumcount().to_numpy()
    rows, place = rows[place < MOST_ROWS], place[place < MOST_ROWS]
    parts = np.searchsorted([training, training + validating], place, side="right")
    columns = {name: rows[name].to_numpy(float) for name in ("AGEP", "WKHP", "SCHL")}
    columns |= {x: rows[x].to_numpy(str) for x in ("RELP", "COW", "MAR", "sex", "race")}
    if column != "OCCP":  # Neighbouring codes are kindred occupations.
        columns["OCCP"] = (rows["OCCP"] // 400).to_numpy(str)
    encoding = Encoding.fit({name: values[parts == TRAIN] for name, values in columns.items()})
    names, groups = np.unique(rows[column], return_inverse=True)
    labels = torch.tensor(rows["label"].to_numpy()).long()
    split = Split(encoding.apply(columns), labels, torch.from_numpy(groups))
    return Splits.of(
        split, parts, True, group_names=names.tolist(), preprocessing=encoding.describe()
    )


def trained(data, method, changes):
    """All three methods get the same layers."""
    torch.manual_seed(changes.get("seed", 0))
    if method == "erm":
        featurizer = perceptron(data.preprocessing["width"], HIDDEN, 2, torch.nn.ELU).featurizer
    else:
        featurizer = torch.nn.Identity()
        changes = changes | {"hidden": HIDDEN, "prediction_draws": 8}
    settings = make_settings("custom", method, device="cpu", **changes)
    return train(settings, data=data, featurizer=featurizer)


def searched(data, method):
    """Each setting after each epoch, with its validation accuracy and sufficiency gap."""
    blind = replace(data, test=data.validation)
    for changes in SEARCHED[method]:
        for epoch in trained(blind, method, changes).history:
            figures = epoch["validation_accuracy"], epoch["validation_sufficiency_gap"]
            yield changes, epoch["epoch"], *figures


def tested(data, method, changes):
    test = trained(replace(data, validation=None), method, changes).test
    gaps = fs.score_gaps(test.labels, test.groups, probs=test.logits.sigmoid(), permutations=20)
    return test.areas.accuracy, gaps.sufficiency, gaps.null_gap, test.areas.accuracy_area


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("trial", choices=TRIALS)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    data = load(options.folder, options.trial)
    sizes = {name: len(split) for name, split in data.named().items()}
    print(len(data.group_names), "groups;", sizes, file=sys.stderr)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    titles = "accuracy", "sufficiency_gap", "by_chance", "accuracy_area"
    writer.writerow(["split", "method", "settings", "seed", *titles])

    def write(split, method, changes, seed, *figures):
        named = " ".join(f"{name}={value}" for name, value in changes.items())
        cells = [f"{x:.4f}" for x in figures] + [""] * (len(titles) - len(figures))
        writer.writerow([split, method, named, seed, *cells])
        sys.stdout.flush()

    least = None
    for method in SEARCHED:
        found = list(searched(data, method))
        least = least or max(accuracy for *_, accuracy, _ in found) - MAX_COST

        def rank(entry, least=least):
            """Those accurate enough, by their gap, and then the others by their accuracy."""
            return max(least - entry[2], 0), entry[3]

        for changes in SEARCHED[method]:
            _, epochs, *figures = min((x for x in found if x[0] is changes), key=rank)
            write("validation", method, changes | {"epochs": epochs}, 0, *figures)
        changes, epochs, *_ = min(found, key=rank)
        changes = changes | {"epochs": epochs}
        for seed in range(options.seeds):
            write("test", method, changes, seed, *tested(data, method, changes | {"seed": seed}))


if __name__ == "__main__":
    main()
