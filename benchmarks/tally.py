"""Compares `fairsel tally` with DuckDB's own query, as whole commands, on generated rows.

    python benchmarks/tally.py [--rows 20000000] [--billion]

Times are processor time, user plus system, and the best of `--repeats` runs in turn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

IDENTITIES = [f"is_{index}" for index in range(24)]
GROUPS = ["--group", "g"]
CASES = {
    "8 groups": (GROUPS, "g"),
    "24 identities": (["--identity", "is_*"], ", ".join(f"sum({x})" for x in IDENTITIES)),
}
RIVAL = "import duckdb, sys; duckdb.connect(config={'threads': 2}).sql(sys.argv[1]).fetchnumpy()"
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
    """Returns a command's processor seconds and its peak megabytes."""
    env = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", program, *words]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def tally(folder: Path, flags: list[str]) -> tuple[float, float]:
    (out := folder.with_suffix(".parquet")).unlink(missing_ok=True)
    scores = "--label", "y", "--logit", "z"
    return measure(OURS, "tally", str(folder), *scores, *flags, "--out", str(out))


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
        # A child's peak memory starts at its parent's, so the rows are made in another process.
        made = f"from tally import *; generate(Path({str(part)!r}), {options.rows})"
        subprocess.run([sys.executable, "-c", made], cwd=Path(__file__).parent, check=True)
        for name, (flags, selected) in CASES.items():
            for times in (1, 10):
                folder = repeated(part, times)
                query = f"SELECT y, round(z * 256), count(*), {selected} FROM '{folder}/*.parquet'"
                runs = [
                    (tally(folder, flags), measure(RIVAL, f"{query} GROUP BY ALL"))
                    for _ in range(options.repeats if times == 1 else 1)
                ]
                ours, theirs = map(min, zip(*runs, strict=True))
                print(
                    f"{name}, {times * options.rows:,} rows: {ours[0]:.2f} s, {ours[1]:.0f} MB; "
                    f"DuckDB {theirs[0]:.2f} s, {theirs[1]:.0f} MB; {ours[0] / theirs[0]:.2f}×",
                    flush=True,
                )
        if options.billion:
            times, start = -(-(10**9) // options.rows), time.monotonic()
            seconds, megabytes = tally(repeated(part, times), GROUPS)
            print(
                f"8 groups, {times * options.rows:,} rows: {seconds:.1f} s, {megabytes:.0f} MB, "
                f"in {time.monotonic() - start:.0f} s by the clock"
            )


if __name__ == "__main__":
    main()
