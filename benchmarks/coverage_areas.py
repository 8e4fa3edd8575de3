"""fairsel_fast.coverage_areas against its rivals, on generated predictions."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import coverage_rivals
import numpy as np
import torch
from timing import Report, argument_parser, medians, time_together
from torch import Tensor

import fairsel_fast as fs

Columns = tuple[Tensor, Tensor, Tensor]


def generate(rows: int, device: str, mean: float = -3.0) -> Columns:
    """Calibrated uint8 labels, two uint8 groups, and float32 logits from N(mean, 2.5²)."""
    torch.manual_seed(0)
    logits = torch.empty(rows, device=device).normal_(mean, 2.5)
    labels = torch.empty(rows, dtype=torch.uint8, device=device)
    for begin in range(0, rows, 2**17):  # In parts, to keep the peak memory at that of the input.
        labels[begin : begin + 2**17].bernoulli_(logits[begin : begin + 2**17].sigmoid())
    return labels, torch.randint(2, (rows,), dtype=torch.uint8, device=device), logits


def variants(rows: int, device: str) -> dict[str, Columns]:
    labels, groups, logits = generate(rows, device)
    order = logits.abs().argsort(descending=True)
    many = torch.randint(1000, (rows,), dtype=torch.int16, device=device)
    return {
        "plain": (labels, groups, logits),
        "1,000 groups": (labels, many, logits),
        "int64 labels and groups": (labels.long(), groups.long(), logits),
        "half predicted positive": generate(rows, device, mean=0.0),
        "heavy ties": (labels, groups, logits.round(decimals=1)),
        "sorted": (labels[order], groups[order], logits[order]),
        "bfloat16": (labels, groups, logits.bfloat16()),
        "float64": (
            labels,
            groups,
            logits.double() * (1 + 1e-7 * torch.rand_like(logits).double()),
        ),
    }


def ours(labels: Tensor, groups: Tensor, logits: Tensor) -> list[float]:
    areas = fs.coverage_areas(labels, groups, logits=logits)
    return [areas.accuracy_area, areas.precision_gap_area, *areas.group_accuracy_area.tolist()]


def peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def extra_bytes_per_row(rows: int, device: str, threads: int) -> float:
    """On the CPU this needs a new process, whose peak so far is its input."""
    torch.set_num_threads(threads)
    ours(*generate(2**16, device))
    columns = generate(rows, device)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    before = peak_bytes(device)
    ours(*columns)
    return (peak_bytes(device) - before) / rows


def against_rivals(report: Report, rows: int, device: str, extra_bytes: float) -> None:
    columns = generate(rows, device)
    rivals = {"torch": partial(coverage_rivals.with_torch, *columns)}
    sort = partial(torch.sort, columns[2])
    if device == "cpu":
        arrays = [column.numpy() for column in columns]
        rivals["numpy"] = partial(coverage_rivals.with_numpy, *arrays)
        rivals["polars"] = partial(coverage_rivals.with_polars, *arrays)
        sort = partial(np.sort, arrays[2])
    for name, rival in rivals.items():
        np.testing.assert_allclose(rival(), ours(*columns), rtol=0, atol=1e-10, err_msg=name)
    contenders = {"ours": partial(ours, *columns), **rivals, "sort alone": sort}
    times = time_together(contenders, device, rounds=9 if rows < 10**7 or device == "cuda" else 3)
    took = medians(times)
    report.add(
        f"{rows:,} rows",
        times,
        speedup=min(took[name] for name in rivals) / took["ours"],
        times_the_sort=took["ours"] / took["sort alone"],
        extra_bytes_per_row=extra_bytes,
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+")
    options = parser.parse_args()
    report, device = Report(options), options.device
    default_sizes = [2_000_000, 20_000_000] + ([200_000_000] if device == "cuda" else [])
    sizes = options.rows or ([50_000] if options.quick else default_sizes)

    measure = partial(extra_bytes_per_row, device=device, threads=options.threads)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        extra = list((map if device == "cuda" else processes.map)(measure, sizes))
    for rows, extra_bytes in zip(sizes, extra, strict=True):
        against_rivals(report, rows, device, extra_bytes)
        cases = {name: partial(ours, *columns) for name, columns in variants(rows, device).items()}
        times = time_together(cases, device, rounds=5)
        took = medians(times)
        report.add(
            f"{rows:,} rows, other inputs", times, many_groups=took["1,000 groups"] / took["plain"]
        )


if __name__ == "__main__":
    main()
