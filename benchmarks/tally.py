"""Compares `fairsel tally` with DuckDB's own queries, as whole commands, on generated rows.

    python benchmarks/tally.py [--rows 20000000] [--billion]

One query rounds logits to 1/256. The other uses a tally's finer grid, and must give its counts.
Times are medians of `--repeats` runs in turn, by the clock.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

import duckdb

IDENTITIES = [f"is_{index}" for index in range(24)]
GROUPS = ["--group", "g"]
CASES = {
    "8 groups": (GROUPS, "g, y", "count(*)"),
    "24 identities": (
        ["--identity", "is_*"],
        "y",
        ", ".join(["count(*)", *(f"sum({x})" for x in sorted(IDENTITIES))]),
    ),
}
CELLS = {
    "to 1/256": "round(z * 256)",
    "on our grid": "x * 1099511627777 - (x * 1099511627777 - x)",
}
RIVAL = """
import duckdb, sys
duckdb.connect(config={"threads": 2}).execute(sys.argv[1])
"""
OURS = "from fairsel_fast.cli import main; main()"


def generate(path: Path, rows: int) -> None:
    """Writes float32 logits from N(-3, 2.5²), calibrated labels, groups, and identities of 5%."""
    flags = ", ".join(f"(random() < 0.05)::UTINYINT AS {name}" for name in IDENTITIES)
    normal = "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(
        f"""SELECT z, (random() < 1 / (1 + exp(-z)))::UTINYINT AS y,
                   floor(8 * random())::UTINYINT AS g, {flags}
            FROM (SELECT (2.5 * {normal} - 3)::FLOAT AS z FROM range({rows}))"""
    ).write_parquet(str(path))


def measure(program: str, *words: str) -> tuple[float, float]:
    """Returns a command's seconds and its peak megabytes."""
    env = os.environ | {"OMP_NUM_THREADS": "2"}
    start, command = time.perf_counter(), [sys.executable, "-c", program, *words]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def tally(folder: Path, flags: list[str]) -> tuple[float, float]:
    (out := folder.with_suffix(".parquet")).unlink(missing_ok=True)
    scores = "--label", "y", "--logit", "z"
    return measure(OURS, "tally", str(folder), *scores, *flags, "--out", str(out))


def query(folder: Path, keys: str, cell: str, sums: str) -> tuple[float, float]:
    rows = f"SELECT *, z::DOUBLE + if(z > 0, 2, -2) AS x FROM '{folder}/*.parquet'"
    counts = f"SELECT {keys}, {cell} AS cell, {sums} FROM ({rows}) GROUP BY ALL"
    return measure(RIVAL, f"COPY ({counts}) TO '{folder}.rival.parquet'")


def check_same(folder: str, keys: str) -> None:
    """Line by line, the last query's counts must be the tally's."""
    ours, theirs = (
        duckdb.sql(f"SELECT * EXCLUDE ({score}) FROM '{file}' ORDER BY {keys}, {score}").fetchall()
        for file, score in ((f"{folder}.parquet", "z"), (f"{folder}.rival.parquet", "cell"))
    )
    width = len(theirs[0])  # A tally goes on with its counts of unrated rows.
    assert [tuple(map(int, line[:width])) for line in ours] == theirs


def apart(call: str) -> None:
    """A child's peak memory starts at its parent's, so large work is done in another process."""
    program = f"from tally import *; {call}"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, check=True)


def repeated(part: Path, times: int) -> Path:
    """Makes a folder that names one part many times."""
    (folder := part.with_name(f"times-{times}")).mkdir(exist_ok=True)
    for index in range(times):
        if not (link := folder / f"{index}.parquet").exists():
            link.symlink_to(part)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--billion", action="store_true", help="Also tally a billion rows.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        part = Path(scratch, "part.parquet")
        apart(f"generate(Path({str(part)!r}), {options.rows})")
        for (name, (flags, keys, sums)), times in product(CASES.items(), (1, 10)):
            folder = repeated(part, times)
            runs = [
                [tally(folder, flags), *(query(folder, keys, x, sums) for x in CELLS.values())]
                for _ in range(options.repeats)
            ]
            apart(f"check_same({str(folder)!r}, {keys!r})")
            ours, *theirs = ([*map(median, zip(*x, strict=True))] for x in zip(*runs, strict=True))
            print(f"{name}, {times * options.rows:,} rows: {ours[0]:.2f} s, {ours[1]:.0f} MB")
            for rival, (seconds, megabytes) in zip(CELLS, theirs, strict=True):
                ratio = ours[0] / seconds
                print(f"  DuckDB {rival}: {seconds:.2f} s, {megabytes:.0f} MB; {ratio:.2f}×")
        if options.billion:
            times = -(-(10**9) // options.rows)
            seconds, megabytes = tally(repeated(part, times), GROUPS)
            print(f"8 groups, {times * options.rows:,} rows: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
