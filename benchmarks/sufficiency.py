"""sufficiency_loss and SufficiencyHead on six shapes, against the rivals of `fairsel bench`."""

import statistics
from functools import partial

import torch
from timing import Report, argument_parser, keep_freed_memory

from fairsel_fast.bench.regularizer import Case, time_head, time_regularizer

SHAPES = [
    (128, 80, 2),
    (4096, 80, 2),
    (65536, 80, 2),
    (256, 2048, 2),
    (4096, 768, 16),
    (4096, 80, 200),
]
STREAMING_SHAPE = (262144, 768, 2)  # Far larger than a GPU's cache.
CASES = {
    "head": (time_head, {}),
    "one logit": (time_regularizer, {}),
    "exact": (time_regularizer, {"exact": True}),
    "two logits": (time_regularizer, {"logits": 2}),
    "with heads": (partial(time_regularizer, heads=True), {}),
    "bfloat16": (time_regularizer, {"dtype": torch.bfloat16}),
}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--compile",
        nargs="*",
        choices=CASES,
        default=list(CASES),
        help="the cases that also get the compiled rivals, which are slow to build",
    )
    parser.add_argument("--cuda-graph", action="store_true", help="replay each step from one")
    options = parser.parse_args()
    report = Report(options)
    keep_freed_memory()

    def measure(name: str, shape: tuple[int, int, int]) -> dict[str, float]:
        time, changes = CASES[name]
        case = Case(*shape, device=options.device, **changes)
        timing = time(case, compiled=name in options.compile, graph=options.cuda_graph)
        figures, took = {"speedup": timing.speed_up}, timing.medians
        if name == "head":
            figures["times_plain"] = took["ours"] / took["plain linear"]
        report.add(f"{name} {shape}", timing.milliseconds, **figures)
        return figures

    for name in options.cases:
        found = [measure(name, shape) for shape in (SHAPES[:1] if options.quick else SHAPES)]
        means = {key: statistics.geometric_mean(each[key] for each in found) for key in found[0]}
        report.add(f"{name}, geometric mean", {}, **means)
        if options.device == "cuda":
            measure(name, STREAMING_SHAPE)


if __name__ == "__main__":
    main()
