"""Whether decoding keeps up: an epoch on image files, against the same steps on one ready batch.

python benchmarks/image_loop.py INDEX.csv --label view --group sex

The table has a column `image` of paths. The contenders take turns, and medians are printed.
"""

import argparse
import time
from statistics import median

import torch

from fairsel_fast.data.sources import Resources
from fairsel_fast.training import load_data, make_settings
from fairsel_fast.training.loop import fit
from fairsel_fast.training.methods.erm import ERM
from fairsel_fast.training.recipes import build_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("--label", required=True)
    parser.add_argument("--group", required=True)
    parser.add_argument("--encoder", default="timm/resnet18.a1_in1k")
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=5)
    options = vars(parser.parse_args())
    table, repeats = options.pop("table"), options.pop("repeats")
    settings = make_settings(table, "erm", image="image", device="cpu", **options)
    data, size = load_data(settings), settings.batch_size
    method = ERM(build_model(settings, data.preprocessing, data.num_classes), data)
    optimizer = method.optimizer(settings.lr)
    data.prepare(Resources())
    ready = next(data.train.batches(size))

    def bare() -> None:
        for rows in torch.arange(len(data.train)).split(size):
            optimizer.zero_grad()
            method(type(ready)(*(column[: len(rows)] for column in ready)))[0].backward()
            optimizer.step()

    def loop(workers: int) -> None:
        data.prepare(Resources(workers=workers))
        next(fit(method, optimizer, data.train, epochs=1, batch_size=size, seed=0))

    contenders = {"bare steps": bare, "0 workers": lambda: loop(0), "1 worker": lambda: loop(1)}
    seconds = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: median(times[1:]) for name, times in seconds.items()}
    print(f"{torch.get_num_threads()} threads; the default is {settings.workers} workers")
    for name, value in medians.items():
        print(f"{name}: {value:.2f} s, {value / medians['bare steps']:.3f} times the bare steps")


if __name__ == "__main__":
    main()
