"""Timing and reporting, shared by the benchmarks."""

import argparse
import ctypes
import json
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

import fairsel_fast as fs

Contenders = Mapping[str, Callable[[], object]]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--out", type=Path, help="write the rows here, as JSON Lines")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the script out")
    return parser


def time_together(
    contenders: Contenders,
    device: str = "cpu",
    rounds: int = 9,
    seconds: float = 0.02,
    warm_up: bool = True,
    pause: float = 0.0,
) -> dict[str, dict[str, float]]:
    """Milliseconds for a call of each contender: the quartiles, and the best, over the rounds.

    Contenders take turns, so that a change in the machine's load reaches them all. A turn repeats
    a quick call for about `seconds`. Slow calls can do without `warm_up`, which finds how often.
    A `pause` before each turn lets the last one's threads stop spinning, as BLAS's do for a while.
    """

    def turn(run: Callable[[], object], calls: int) -> float:
        wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        wait()
        time.sleep(pause)
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return (time.perf_counter() - start) / calls

    calls = {
        name: max(int(seconds / min(turn(run, 1), turn(run, 1))), 1) if warm_up else 1
        for name, run in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            times[name].append(turn(run, calls[name]) * 1e3)
    return {
        name: dict(zip(("q1", "median", "q3"), statistics.quantiles(found), strict=True))
        | {"best": min(found)}
        for name, found in times.items()
    }


def medians(times: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    return {name: quantiles["median"] for name, quantiles in times.items()}


def keep_freed_memory() -> None:
    """Stops glibc from returning blocks of up to 32 MiB to the system.

    Otherwise whichever contender happens to free the top of the heap pays for page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


class Report:
    """Prints each row, and writes it out with the hardware that it was measured on."""

    def __init__(self, options: argparse.Namespace) -> None:
        torch.set_num_threads(options.threads)
        info = fs.backend_info()
        if options.device == "cuda" and not info["cuda_usable"]:
            raise SystemExit(f"the CUDA kernels cannot run: {info['cuda_problem']}")
        self.hardware = {
            "device": info["cuda_device"] if options.device == "cuda" else processor(),
            **{key: info[key] for key in ("cpu_isa", "threads", "torch")},
        }
        print(*(f"{key}: {value}" for key, value in self.hardware.items()), sep=", ")
        self.out = options.out
        if self.out:
            self.out.write_text("")

    def add(self, case: str, times: Mapping[str, Mapping[str, float]], **figures: float) -> None:
        shown = [f"{name} {value:.4g} ms" for name, value in medians(times).items()]
        shown += [f"{name} {value:.3g}" for name, value in figures.items()]
        print(f"{case}: {', '.join(shown)}", flush=True)
        if self.out:
            row = {"case": case, **figures, "milliseconds": times, **self.hardware}
            with self.out.open("a") as file:
                print(json.dumps(_rounded(row)), file=file)


def _rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value
