"""The six methods with their defaults, as in benchmarks/results/six_methods.csv.

    python benchmarks/fams_results.py adult-race-sex scratch
    python benchmarks/fams_results.py many-groups scratch

Runs are kept in the folder, and not trained twice. On `many-groups` the true gap is given too.
"""

import argparse
import statistics
from pathlib import Path

from fairsel_fast.data.many_groups import true_gap
from fairsel_fast.training import load_data, make_settings, train

METHODS = ["erm", "dro", "sufficiency", "snn", "eiil", "fams"]


def figures(run):
    areas = run.test.areas
    found = {
        "Accuracy": areas.accuracy,
        "Accuracy area": areas.accuracy_area,
        "Gap area": areas.precision_gap_area,
        "Sufficiency gap": run.test.sufficiency_gap,
    }
    if run.settings.dataset == "many-groups":
        found["True sufficiency gap"] = true_gap(run.method.model)
    return found


def print_table(results, cell):
    titles = list(next(iter(results.values()))[0])
    print("\n| Method |", " | ".join(titles), "|\n|" + "---|" * (len(titles) + 1))
    for method, seeds in results.items():
        print(f"| `{method}` |", " | ".join(cell([x[t] for x in seeds]) for t in titles), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    data = load_data(make_settings(options.dataset))
    results = {method: [] for method in options.methods}
    for method, seeds in results.items():
        for seed in range(options.seeds):
            out = options.folder / f"{options.dataset}-{method}-seed{seed}"
            settings = make_settings(options.dataset, method, seed=seed)
            run = train(settings, data=data, out=out, resume=True)
            seeds.append(figures(run))
            print(out.name, f"{run.train_seconds:.0f} s", *run.warnings, flush=True)
    print_table(results, lambda x: f"{statistics.mean(x):.3f} ± {statistics.stdev(x):.3f}")
    print_table(results, lambda x: " ".join(f"{1000 * value:.0f}" for value in x))


if __name__ == "__main__":
    main()
