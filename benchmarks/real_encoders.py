"""Run a large data set's real pretrained model end to end, on a small generated download.

python benchmarks/real_encoders.py celeba

This shows that the pieces fit. The figures say nothing about the real data.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fairsel_fast.training import make_settings, train

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import downloads

DOWNLOADS = {
    "civilcomments": lambda folder: downloads.civilcomments(folder, "wilds", downloads.comments()),
    "celeba": lambda folder: downloads.celeba(folder, "official", downloads.faces()),
    "chexpert": lambda folder: downloads.chexpert(folder, "small", patients=10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", choices=DOWNLOADS)
    parser.add_argument("--methods", default="erm,dro,sufficiency")
    parser.add_argument("--encoder", help="in place of the data set's own")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    changes = {"epochs": args.epochs, "batch_size": 8}
    changes |= {"encoder": args.encoder} if args.encoder else {}
    with TemporaryDirectory() as scratch:
        data = DOWNLOADS[args.dataset](Path(scratch))
        for method in args.methods.split(","):
            settings = make_settings(args.dataset, method, data=data, **changes)
            run = train(settings, out=data / method)
            losses = " to ".join(f"{epoch['loss']:.3f}" for epoch in run.history)
            print(
                f"{settings.data_options['encoder']}, {method}, {settings.device}, "
                f"{settings.precision}: loss {losses}; accuracy {run.test.areas.accuracy:.2f} "
                f"on {run.test.areas.rows} test rows; {run.train_seconds:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
