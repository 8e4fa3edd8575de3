"""Give comments that have no identity columns a proxy group: whether they contain a keyword.

python benchmarks/training_comments.py comments.csv grouped.csv

The input has the columns `text` and `label`. A keyword is not an identity: it misses comments
that speak of one in other words, and catches others that only swear by it.
"""

import argparse
import csv
import re
from pathlib import Path

KEYWORDS = {
    "christian": r"\b(christian|catholic|church|jesus|bible)",
    "trump": r"\btrump",  # The first is the paper's topic, but rare. This one is commoner.
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("comments", type=Path)
    parser.add_argument("out", type=Path, help="a new file")
    options = parser.parse_args()

    with options.comments.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    with options.out.open("x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", *KEYWORDS])
        for row in rows:
            found = [re.search(words, row["text"], re.IGNORECASE) for words in KEYWORDS.values()]
            groups = ["keyword" if match else "other" for match in found]
            writer.writerow([row["text"], row["label"], *groups])


if __name__ == "__main__":
    main()
