"""How the defaults of `fams` and `eiil` were chosen. Only the validation split is measured.

python benchmarks/fams_search.py fams adult adult-race-sex many-groups
python benchmarks/fams_search.py eiil adult-race-sex --variant irm_weight=10 warmup=0.2
"""

import argparse
import json
from dataclasses import replace

from fairsel_fast.training import load_data, make_settings, train

VARIANTS = {
    "erm": [{}],
    "fams": [
        {"lr": 0.005},
        {"lr": 0.02},
        {"lam": 0.1},
        {"lam": 2},
        {"divergence": "kl"},
        {"divergence": "kl", "lam": 0.4},
    ],
    "eiil": [{"irm_weight": weight} for weight in (1, 10, 100, 10_000)],
}


def parsed(pairs):
    def value(text):
        return text if text.isalpha() else json.loads(text)

    return {name: value(text) for name, text in (pair.split("=") for pair in pairs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method")
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--variant", nargs="*", action="append", metavar="NAME=VALUE")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    variants = list(map(parsed, options.variant)) if options.variant else VARIANTS[options.method]
    for dataset in options.datasets:
        data = load_data(make_settings(dataset))
        data = replace(data, test=data.validation, validation=None)
        for changes in variants:
            settings = make_settings(dataset, options.method, seed=options.seed, **changes)
            run = train(settings, data=data)
            areas = run.test.areas
            print(
                f"{dataset} {options.method} {changes}: accuracy {areas.accuracy:.4f}, "
                f"accuracy area {areas.accuracy_area:.4f}, "
                f"sufficiency gap {run.test.sufficiency_gap:.4f}, {run.train_seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
