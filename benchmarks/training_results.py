"""Train every method on one data set, and print the table of docs/training.md.

python benchmarks/training_results.py adult --seeds 3
"""

import argparse
import platform
from statistics import mean

import torch

from fairsel_fast.training import Run, make_settings, train
from fairsel_fast.training.recipes import RECIPES

ROWS = {
    "`erm`": {"method": "erm"},
    "`dro`": {"method": "dro"},
    "`sufficiency`, λ = 0.7": {"lam": 0.7},
    "`sufficiency`, λ = 0.7, alternating": {"lam": 0.7, "schedule": "alternating"},
    "`sufficiency`, λ = 3": {"lam": 3.0},
}
COLUMNS = [
    "Method",
    "Accuracy area",
    "Precision gap area",
    "Gap / ERM's",
    "Gap coverage",
    "Seconds",
]


def by_seed(values: list[float]) -> str:
    return f"**{mean(values):.3f}** ({', '.join(f'{value:.3f}' for value in values)})"


def caveats(run: Run) -> list[str]:
    undefined = run.test.areas.undefined_groups
    return run.warnings + [f"precision is never defined for {name}" for name in undefined]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", choices=RECIPES)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting from 0")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    print(f"{platform.machine()}, torch {torch.__version__}, {args.device}, ", end="")
    print(f"threads: {torch.get_num_threads()}\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    notes, erm_gap = [], None
    for name, changes in ROWS.items():
        runs = [
            train(make_settings(args.dataset, seed=seed, device=args.device, **changes))
            for seed in range(args.seeds)
        ]
        areas = [run.test.areas for run in runs]
        gaps = [area.precision_gap_area for area in areas]
        erm_gap = mean(gaps) if erm_gap is None else erm_gap
        cells = [
            name,
            by_seed([area.accuracy_area for area in areas]),
            by_seed(gaps),
            f"{mean(gaps) / erm_gap:.2f}",
            by_seed([area.precision_gap_coverage for area in areas]),
            f"{min(run.train_seconds for run in runs):.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        notes += [f"{name}, seed {run.settings.seed}: {x}" for run in runs for x in caveats(run)]
    print("", *(notes or ["Every group's precision is defined, and no run warned."]), sep="\n")


if __name__ == "__main__":
    main()
