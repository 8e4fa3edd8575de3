"""Whether the image loop learns, and the regularizer narrows the gap, on a planted cue.

python benchmarks/image_cue.py SCRATCH_FOLDER

Generated JPEGs of 40 × 40 in CelebA's layout train a small ResNet from random weights.
Finished runs in the folder are reused.
"""

import argparse
import sys
from pathlib import Path
from statistics import mean

from fairsel_fast.training import is_finished, make_settings, read_run, train

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import downloads

ROWS = {
    "erm": {"method": "erm"},
    "dro": {"method": "dro"},
    "sufficiency-0.7": {"lam": 0.7},
    "sufficiency-3": {"lam": 3.0},
}
FIGURES = ("accuracy_area", "precision_gap_area", "precision_gap_coverage")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting from 0")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    data, encoder = args.folder / "data", args.folder / "encoder"
    if not encoder.exists():
        downloads.celeba(data, "official", downloads.cued_images(4000, 1000, 4000))
        downloads.untrained_backbone(encoder)
    common = {"data": data, "encoder": encoder, "image_size": 40, "device": args.device}
    common |= {"epochs": 4, "batch_size": 32, "lr": 1e-3, "workers": 0}

    print(f"| Method | {' | '.join(FIGURES)} | Runs that warn |\n{'|---' * (len(FIGURES) + 2)}|")
    for name, changes in ROWS.items():
        results = []
        for seed in range(args.seeds):
            out = args.folder / f"{name}-seed{seed}"
            if not is_finished(out):
                train(make_settings("celeba", seed=seed, **common, **changes), out=out, resume=True)
            results.append(read_run(out).metrics)
        cells = [name]
        for figure in FIGURES:
            values = [result[figure] for result in results]
            cells.append(f"**{mean(values):.3f}** ({', '.join(f'{x:.3f}' for x in values)})")
        cells.append(str(sum(bool(result["warnings"]) for result in results)))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
