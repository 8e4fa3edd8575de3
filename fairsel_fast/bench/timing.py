"""Measures the time and peak memory of competing implementations."""

import ctypes
import json
import os
import platform
import statistics
import time
import tracemalloc
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from fairsel_fast.ops import backend_info
from fairsel_fast.training.distributed import choose_device

Contenders = Mapping[str, Callable[[], object]]


@dataclass(frozen=True)
class Timing:
    """This holds one case's times: "ours", the rivals', and some that only give a scale."""

    task: str
    case: dict[str, Any]
    rivals: list[str]
    milliseconds: dict[str, dict[str, float]]
    peak_bytes: dict[str, int]  # Beyond the inputs, for those whose allocator can be watched.
    notes: tuple[str, ...] = ()

    @property
    def medians(self) -> dict[str, float]:
        return medians(self.milliseconds)

    @property
    def fastest_rival(self) -> str:
        return min(self.rivals, key=self.medians.__getitem__)

    @property
    def speed_up(self) -> float:
        return self.medians[self.fastest_rival] / self.medians["ours"]

    def to_dict(self) -> dict[str, Any]:
        return {
            "task": self.task,
            **self.case,
            "speed_up": self.speed_up,
            "fastest_rival": self.fastest_rival,
            "rows_per_second": self.case["rows"] / self.medians["ours"] * 1e3,
            "peak_memory_bytes": self.peak_bytes["ours"],
            "contenders": {
                name: {"milliseconds": times, "peak_memory_bytes": self.peak_bytes.get(name)}
                for name, times in self.milliseconds.items()
            },
        }


def race(
    task: str,
    case: dict[str, Any],
    contenders: Contenders,
    beside: Contenders,
    *,
    graph: bool = False,
    rounds: int = 9,
) -> Timing:
    """Times "ours" and its rivals, and those `beside` them. With `graph`, as CUDA graphs."""
    device, everyone = case["device"], {**contenders, **beside}
    with nullcontext() if device == "cpu" else torch.cuda.device(device):
        runs = {name: _captured(run) for name, run in everyone.items()} if graph else everyone
        times = time_together(runs, device, rounds)
        peaks = {name: _peak_bytes(run, device) for name, run in everyone.items()}
    return Timing(task, case, [name for name in contenders if name != "ours"], times, peaks)


def check_agreement(rival: str, agrees: bool) -> None:
    if not agrees:
        raise ValueError(f"the results of {rival!r} differ from ours, so nothing was timed")


def check_memory(needed: int, device: str) -> None:
    if device == "cpu":
        there = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    else:
        there = torch.cuda.get_device_properties(device).total_memory
    if needed > there:
        raise ValueError(
            f"the rivals would need about {needed / 1e9:,.0f} GB for this size, and the device has "
            f"{there / 1e9:,.0f} GB"
        )


def _captured(run: Callable[[], object]) -> Callable[[], object]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


def _peak_bytes(run: Callable[[], object], device: str) -> int:
    """Measures one call's peak memory with torch's allocator, or else with NumPy's."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    tracemalloc.start()
    run()
    in_numpy = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would log each start and stop.
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(
        activities=activities, profile_memory=True, acc_events=True
    ) as profile:
        run()
    with TemporaryDirectory() as folder:
        profile.export_chrome_trace(path := os.path.join(folder, "trace.json"))
        events = json.loads(Path(path).read_bytes())["traceEvents"]
    changes = sorted((x["ts"], x["args"]["Bytes"]) for x in events if x.get("name") == "[memory]")
    return max([in_numpy, *accumulate(size for _, size in changes)])


def time_together(
    contenders: Contenders,
    device: str = "cpu",
    rounds: int = 9,
    seconds: float = 0.02,
    warm_up: bool = True,
    pause: float = 0.0,
) -> dict[str, dict[str, float]]:
    """Returns the quartiles and the best of each contender's milliseconds a call.

    Contenders take turns, so that a change in the machine's load reaches them all. A turn repeats
    a quick call for about `seconds`. Slow calls can do without `warm_up`, which finds how often.
    A `pause` before each turn lets the last one's threads stop spinning, as BLAS's do for a while.
    """

    def turn(run: Callable[[], object], calls: int) -> float:
        wait = (lambda: None) if device == "cpu" else partial(torch.cuda.synchronize, device)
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
        name: dict(zip(("q1", "median", "q3"), statistics.quantiles(samples), strict=True))
        | {"best": min(samples)}
        for name, samples in times.items()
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


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def hardware(device: str) -> dict[str, Any]:
    """Describes the hardware, and refuses a device that our kernels cannot use."""
    on_cpu = choose_device(device).type == "cpu"
    with nullcontext() if on_cpu else torch.cuda.device(device):
        info = backend_info()
    if not (on_cpu or info["cuda_usable"]):
        raise ValueError(f"the CUDA kernels cannot run: {info['cuda_problem']}")
    name = _processor() if on_cpu else info["cuda_device"]
    return {"device": name, **{key: info[key] for key in ("cpu_isa", "threads", "torch")}}
