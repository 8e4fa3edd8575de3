"""Reruns the speed benchmarks on the CPU, and redraws the README's chart from their rows."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

from fairsel_fast.report.figures.drawing import COLOURS, styled

HERE = Path(__file__).parent
CHART = HERE.parent / "docs" / "figures" / "speed.png"
SCRIPTS = {
    "coverage_areas": [],
    "audit": [],
    "command": [],
    "read_parquet": [],
    "corners": [],
    "fams": [],
    "sufficiency": [],
}
# The label, the script and the start of its case.
BARS = [
    ("Both areas, 2 million rows", "coverage_areas", "2,000,000 rows"),
    ("Both areas, 20 million rows", "coverage_areas", "20,000,000 rows"),
    ("Jigsaw's AUCs, 24 identities", "audit", "Jigsaw"),
    ("1,000 bootstrap resamples", "audit", "1,000 resamples"),
    ("Both areas, 10,000 groups", "audit", "Both areas, 10,000"),
    ("Fused head, forward and backward", "sufficiency", "head, geometric mean"),
    ("Regularizer, forward and backward", "sufficiency", "one logit, geometric mean"),
]


def rows_file(script: str) -> Path:
    return HERE / "results" / f"cpu_{script}.jsonl"


def first_row(script: str, case: str) -> dict:
    rows = map(json.loads, rows_file(script).read_text().splitlines())
    return next(row for row in rows if row["case"].startswith(case))


@styled()
def draw() -> None:
    rows = {label: first_row(script, case) for label, script, case in reversed(BARS)}
    figure = Figure((7.5, 2.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(rows), [row["speedup"] for row in rows.values()], 0.6, color=COLOURS[0])
    axes.bar_label(bars, [f"{bar.get_width():.3g}×" for bar in bars], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1)
    axes.grid(False)
    machine = rows[BARS[0][0]]
    axes.set_xlabel(
        f"Times as fast as the fastest rival ({machine['device']}, {machine['threads']} threads)"
    )
    figure.savefig(CHART, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=SCRIPTS, default=list(SCRIPTS), help="none, to draw alone"
    )
    for script in parser.parse_args().only:
        fresh = rows_file(script).with_suffix(".partial")  # A failed run keeps the earlier rows.
        command = [sys.executable, HERE / f"{script}.py", "--out", fresh, *SCRIPTS[script]]
        subprocess.run(command, check=True)
        fresh.replace(rows_file(script))
    draw()


if __name__ == "__main__":
    main()
