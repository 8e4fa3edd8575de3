"""Reading generated predictions from Parquet and computing the areas, against `import torch`.

Each round is a new process, which imports torch and then does what `fairsel audit` does, so that
every other import and first-use cost counts against the reader. The operating system has both
torch and the file in its cache.

`--audit ROWS` instead runs the whole `fairsel audit` command once, on one thread, for its time and
its peak memory. `--file PATH` keeps the generated file there, or uses the one that is there.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from timing import Report, argument_parser

import fairsel_fast as fs

IDENTITIES = 24
RATED_SHARE = 0.22  # Civil Comments has identity ratings for a little over a fifth of its rows.
STORED = {"booleans": pl.Boolean, "integers": pl.Int64, "fractions": pl.Float64}
ROUND = """
import json, sys, time
start = time.perf_counter()
import torch
imported, import_cpu = time.perf_counter(), time.process_time()
torch.set_num_threads(int(sys.argv[2]))
from pathlib import Path
from fairsel_fast.tables.predictions import Classes, Predictions
predictions = Predictions(
    Path(sys.argv[1]), scores={"logits": ["logit"]}, label="toxicity", classes=Classes(cut=0.5),
    identities=["identity_*"], identity_cut=0.5,
)
read = time.perf_counter()
areas = predictions.areas()
done = time.perf_counter()
seconds = {"import torch": imported - start, "read": read - imported, "areas": done - read}
seconds["read and areas"] = done - imported
print(json.dumps([seconds, time.process_time() / import_cpu - 1, areas.to_dict()]))
"""


def generated(rows: int, rated_share: float) -> pl.DataFrame:
    """Float64 shares of ten raters. A row is rated for every identity or for none."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-2, 2, rows)
    rated = rng.random(rows) < rated_share
    toxicity = rng.binomial(10, 1 / (1 + np.exp(-logits))) / 10
    columns = {"id": np.arange(rows), "toxicity": toxicity, "logit": logits}
    for index, mentioned in enumerate(np.geomspace(0.2, 0.005, IDENTITIES)):
        shares = np.where(rng.random(rows) < mentioned, rng.integers(1, 11, rows) / 10, 0)
        columns[f"identity_{index}"] = np.where(rated, shares, np.nan)
    return pl.DataFrame(columns, nan_to_null=True)


def in_memory(frame: pl.DataFrame) -> dict:
    identities = fs.Identities(frame.select("^identity_.*$"), cut=0.5)
    return fs.coverage_areas(frame["toxicity"] >= 0.5, identities, logits=frame["logit"]).to_dict()


def write_predictions(path: Path, rows: int, stored: str) -> None:
    """A label, a float32 logit and the identities. Only fractions have rows that are not rated."""
    frame = generated(rows, RATED_SHARE if stored == "fractions" else 1.0)
    shares = pl.col("^identity_.*$")
    frame.select(
        (pl.col("toxicity") >= 0.5).cast(pl.Int8).alias("label"),
        pl.col("logit").cast(pl.Float32),
        shares if stored == "fractions" else (shares >= 0.5).cast(STORED[stored]),
    ).write_parquet(path)


def time_audit(options: Namespace, folder: str) -> None:
    options.threads = 1
    report, path = Report(options), options.file or Path(folder, "predictions.parquet")
    if not path.exists():
        # Elsewhere, since a process's peak memory starts at that of its parent.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_predictions, path, options.audit, options.stored).result()
    flags = "--label label --logit logit --identity identity_* --json"
    flags += " --identity-cut 0.5" if options.stored == "fractions" else ""
    command = [sys.executable, "-m", "fairsel_fast", "audit", str(path), *flags.split()]
    start = time.perf_counter()
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=one_thread) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0 and json.loads(printed)["rows"] == options.audit
    report.add(
        f"fairsel audit, {options.audit:,} generated rows, {IDENTITIES} {options.stored}",
        {"command": {"median": seconds * 1e3}},
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_gb=usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    )


def time_reading(options: Namespace) -> None:
    report = Report(options)
    rows, rounds = (20_000, 2) if options.quick else (2_000_000, 7)
    for rated_share in (RATED_SHARE, 1.0):
        frame = generated(rows, rated_share)
        expected = in_memory(frame)
        milliseconds: dict[str, list[float]] = {}
        cpu_shares = []  # Summed over the threads: the ratio that one core would give.
        with TemporaryDirectory() as folder:
            path = Path(folder, "predictions.parquet")
            frame.write_parquet(path)
            command = [sys.executable, "-c", ROUND, str(path), str(options.threads)]
            for _ in range(rounds):
                seconds, cpu_share, areas = json.loads(subprocess.check_output(command))
                assert areas == expected, "the file gave other areas than the columns in memory"
                cpu_shares.append(cpu_share)
                for name, value in seconds.items():
                    milliseconds.setdefault(name, []).append(value * 1e3)
        times = {
            name: dict(zip(("q1", "median", "q3"), statistics.quantiles(found), strict=True))
            | {"best": min(found)}
            for name, found in milliseconds.items()
        }
        ratio = times["read and areas"]["median"] / times["import torch"]["median"]
        case = f"{rows:,} generated rows, {IDENTITIES} identities, {rated_share:.0%} rated"
        report.add(case, times, share_of_import=ratio, cpu_share=statistics.median(cpu_shares))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--audit", type=int, metavar="ROWS", help="time the whole command")
    parser.add_argument("--stored", choices=STORED, default="booleans", help="its identities")
    parser.add_argument("--file", type=Path, help="its Parquet file, generated if absent")
    options = parser.parse_args()
    if options.audit is None:
        return time_reading(options)
    with TemporaryDirectory() as folder:
        time_audit(options, folder)


if __name__ == "__main__":
    main()
