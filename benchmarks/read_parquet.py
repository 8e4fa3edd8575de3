"""Reading generated predictions from Parquet and computing the areas, against `import torch`.

Each round is a new process, which imports torch and then does what `fairsel audit` does, so that
every other import and first-use cost counts against the reader. The operating system has both
torch and the file in its cache.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from timing import Report, argument_parser

import fairsel_fast as fs

IDENTITIES = 24
ROUND = """
import json, sys, time
start = time.perf_counter()
import torch
imported, import_cpu = time.perf_counter(), time.process_time()
torch.set_num_threads(int(sys.argv[2]))
from pathlib import Path
from fairsel_fast.data.predictions import Classes, Predictions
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


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    report = Report(options)
    rows, rounds = (20_000, 2) if options.quick else (2_000_000, 7)
    # Civil Comments has identity ratings for a little over a fifth of its rows.
    for rated_share in (0.22, 1.0):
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


if __name__ == "__main__":
    main()
