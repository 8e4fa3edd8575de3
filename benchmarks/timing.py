"""Timing and reporting, shared by the benchmarks."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fairsel_fast.bench.timing import hardware, keep_freed_memory, medians, time_together

__all__ = ["Report", "argument_parser", "keep_freed_memory", "medians", "time_together"]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--out", type=Path, help="write the rows here, as JSON Lines")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the script out")
    return parser


class Report:
    """Prints each row, and writes it out with the hardware that it was measured on."""

    def __init__(self, options: argparse.Namespace) -> None:
        torch.set_num_threads(options.threads)
        self.hardware = hardware(options.device)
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
