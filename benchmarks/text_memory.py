"""The memory that `fairsel train civilcomments` needs for two million generated comments. Linux.

python benchmarks/text_memory.py SCRATCH_FOLDER  # once to generate, and again to measure

The table has the rows and the number of columns of Kaggle's all_data.csv. Embedding it would take
days on a CPU, so the cache, at its real size, is filled with random vectors; the encoder still
embeds the last few rows. The folder takes 4 GB.
"""

import argparse
import csv
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

WORDS = "the people of this country should know that government will never pay for what they want"
EMBEDDED_ROWS = 32


def comments(rows: int) -> list[str]:
    """About 300 characters each. Python holds those with wider characters in more bytes."""
    random = np.random.default_rng(0)
    corpus = " ".join(random.choice(WORDS.split(), 100_000))
    starts, lengths = random.integers(400_000, size=rows), random.exponential(310, rows) + 10
    ends = random.choice(
        [".", ', "no"\nway', "\u201d", "\U0001f600"], rows, p=[0.6, 0.24, 0.15, 0.01]
    )
    return [
        f"{corpus[start : start + length]}{end}".strip()
        for start, length, end in zip(starts, lengths.clip(max=1000).astype(int), ends, strict=True)
    ]


def generate(folder: Path, rows: int, encoder: str) -> None:
    from fairsel_fast.data.text import EmbeddingCache
    from fairsel_fast.data.text_encoder import TextEncoder

    texts, random = comments(rows), np.random.default_rng(1)
    cache = EmbeddingCache(texts, TextEncoder(encoder), folder)
    cache.folder.mkdir(parents=True, exist_ok=True)
    block = random.normal(size=(4096, cache.shape[1])).astype("<f2")
    with (cache.folder / "vectors.f16").open("wb") as file:
        for start in range(0, rows, len(block)):
            file.write(block[: rows - start].tobytes())
    np.ones(rows, np.uint8).tofile(cache.folder / "done.u8")

    toxic, identity = (
        random.random(rows) < 0.08,
        random.choice(["", 0, 1], rows, p=[0.78, 0.2, 0.02]),
    )
    with (folder / "all_data.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "comment_text", "split", "toxicity", "christian", *range(41)])
        for row, text in enumerate(texts):
            split = "test" if row % 10 == 0 else "train"
            writer.writerow([row, text, split, float(toxic[row]), identity[row], *["0.0"] * 41])


def peak_beyond_files(command: list[str], folder: Path) -> int:
    """The most anonymous memory that the command held, sampled 100 times a second."""
    peak = 0
    with subprocess.Popen(command, env=os.environ | {"FAIRSEL_CACHE": str(folder)}) as child:
        while child.poll() is None:
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, 1024 * int(found[1])) if found else peak
            time.sleep(0.01)
    if child.returncode:
        sys.exit(child.returncode)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_999_516)
    parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
    args, flags = parser.parse_known_args()  # The others go to fairsel train.
    if not (args.folder / "all_data.csv").exists():
        generate(args.folder, args.rows, args.encoder)
        print("Generated. Run the same command again to measure.")
        return

    (done,) = args.folder.glob("*/*/done.u8")
    done.write_bytes(b"\1" * (done.stat().st_size - EMBEDDED_ROWS) + b"\0" * EMBEDDED_ROWS)
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fairsel_fast", "train", "civilcomments", "--device=cpu"]
        command += [f"--data={args.folder}", f"--encoder={args.encoder}", f"--out={out}"]
        anonymous = peak_beyond_files([*command, "--epochs=1", *flags], args.folder)
    resident = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    sizes = {
        "Table": (args.folder / "all_data.csv").stat().st_size,
        "Cache": done.with_name("vectors.f16").stat().st_size,
        "Peak memory that no file backs": anonymous,
        "Peak resident memory, with the mapped cache and libraries": resident,
    }
    for title, size in sizes.items():
        print(f"{title}: {size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
