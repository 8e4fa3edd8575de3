"""The whole `fairsel audit` and `fairsel threshold` commands, against DuckDB counting the file.

The generated Parquet has one label, one float32 logit and 8 groups, as integers or as text. Every
run is a new process, and the contenders take turns. A command's start-up is its time on 13,000
rows. DuckDB counts by group, label and rounded logit; its query is timed within its process.
"""

import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from timing import Report, argument_parser, medians

START_UP_ROWS = 13_000
COMMANDS = {"audit": [], "threshold": ["--limit", "error=0.05"]}
FLAGS = ["--label", "label", "--logit", "logit", "--group", "group", "--json"]
DUCKDB = """
import json, sys, time, duckdb
db = duckdb.connect(config={"threads": int(sys.argv[2])})
db.execute("SET enable_progress_bar = false")
query = 'SELECT "group", label, round(logit * 256), count(*) FROM read_parquet(?) GROUP BY ALL'
start, start_cpu = time.perf_counter(), time.process_time()
counts = db.execute(query, [sys.argv[1]]).fetchall()
print(json.dumps([time.perf_counter() - start, time.process_time() - start_cpu, counts]))
"""
# A process's peak memory starts at that of its parent, so a small one starts each contender.
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
printed = subprocess.check_output([sys.executable, *sys.argv[1:]], text=True)
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, peak, json.loads(printed or "null")]))
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    printed: Any


def run(threads: int, *arguments: object) -> Run:
    command = [sys.executable, "-c", LAUNCHER, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return Run(*json.loads(subprocess.check_output(command, env=environment)))


def write_files(folder: Path, rows: int) -> dict[str, Path]:
    random = np.random.default_rng(0)
    logits = random.normal(-3, 2.5, rows).astype(np.float32)
    labels = (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(np.int64)
    frame = pl.DataFrame({"label": labels, "logit": logits, "group": random.integers(8, size=rows)})
    frames = {
        "start-up": frame.head(START_UP_ROWS),
        "integers": frame,
        "text": frame.with_columns(group=pl.format("group {}", "group")),
    }
    for name, each in frames.items():
        each.write_parquet(folder / f"{name}.parquet")
    return {name: folder / f"{name}.parquet" for name in frames}


def check_counts(result: dict[str, Any], lines: list[list[Any]]) -> None:
    """Both commands count each group's rows by decision and label. Their sums must be DuckDB's."""
    expected: dict[Any, list[int]] = defaultdict(lambda: [0, 0])
    for group, label, _, count in lines:
        expected[group][label] += count
    counts = result["counts"] if "certificate" in result else result["full_coverage"]["decisions"]
    ours = dict(zip(counts["groups"], np.sum(counts["group_counts"], 2).tolist(), strict=True))
    assert ours == expected, f"fairsel counted {ours}, and DuckDB {dict(expected)}"


def one_round(files: dict[str, Path], threads: int) -> dict[tuple[str, str], Run]:
    runs = {("import torch", "start-up"): run(threads, "-c", "import torch")}
    for file, path in files.items():
        process = runs["DuckDB's process", file] = run(threads, "-c", DUCKDB, path, threads)
        seconds, cpu_seconds, lines = process.printed
        runs["DuckDB's query", file] = Run(seconds, cpu_seconds, 0, None)
        for name, flags in COMMANDS.items():
            runs[name, file] = run(threads, "-m", "fairsel_fast", name, path, *FLAGS, *flags)
            check_counts(runs[name, file].printed, lines)
    return runs


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    report = Report(options)
    rows, count = (100_000, 1) if options.quick else (options.rows, options.rounds)
    with TemporaryDirectory() as folder:
        files = write_files(Path(folder), rows)
        rounds = [one_round(files, options.threads) for _ in range(count)]

    def median(name: str, file: str, field: str = "seconds") -> float:
        return statistics.median(getattr(runs[name, file], field) for runs in rounds)

    def beyond(name: str, file: str, field: str = "seconds") -> float:
        return median(name, file, field) - median(name, "start-up", field)

    for name in COMMANDS:
        times = {x: {"median": median(x, "start-up") * 1e3} for x in (name, "import torch")}
        ratio = medians(times)[name] / medians(times)["import torch"]
        cpu = [median(x, "start-up", "cpu_seconds") for x in times]
        report.add(f"{name}, start-up", times, over_import=ratio, cpu_over_import=cpu[0] / cpu[1])
        for file in ("integers", "text"):
            query, process = "DuckDB's query", "DuckDB's process"
            report.add(
                f"{name}, {rows:,} generated rows, groups as {file}",
                {x: {"median": median(x, file) * 1e3} for x in (name, query, process)},
                over_query=beyond(name, file) / median(query, file),
                over_process=beyond(name, file) / median(process, file),
                cpu_over_query=beyond(name, file, "cpu_seconds")
                / median(query, file, "cpu_seconds"),
                bytes_a_row=beyond(name, file, "peak_bytes") / rows,
            )


if __name__ == "__main__":
    main()
