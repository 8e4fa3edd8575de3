"""What `mend` does for a gradient-boosted model of ACS income, by sex.

python benchmarks/mend_acs.py FOLDER > benchmarks/results/mend_acs.csv

FOLDER holds acs_income.parquet. Each trial mends on 40,000 rows of its own. The remedy that it
chooses is measured on its own test rows and, with far less noise, on fresh rows that no trial has.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import fairsel_fast as fs
from fairsel_fast.training import mend

FEATURES = ["SCHL", "POBP", "OCCP", "RELP", "COW", "MAR", "WKHP", "AGEP"]
ROWS, TRIALS = 40_000, 5
AREAS = ("accuracy_area", "precision_gap_area")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    rows = pd.read_parquet(parser.parse_args().folder / "acs_income.parquet")
    rows = rows[rows["split"] == "test"].sample(frac=1, random_state=0)  # The other half tuned it.
    taught, rows = rows[:ROWS], rows[ROWS:].copy()
    model = HistGradientBoostingClassifier(random_state=0).fit(taught[FEATURES], taught["label"])
    rows["logit"] = model.decision_function(rows[FEATURES])
    fresh = rows[TRIALS * ROWS :]

    def on_fresh(logits):
        return fs.coverage_areas(fresh["label"], fresh["sex"], logits=logits, min_count=100)

    print("trial,chosen,seconds,rows,accuracy_before,gap_before,accuracy_after,gap_after")
    for trial in range(TRIALS):
        own, start = rows[trial * ROWS : (trial + 1) * ROWS], time.process_time()
        mending = mend(own, label="label", group="sex", logit="logit", features=FEATURES)
        seconds, test = time.process_time() - start, mending.test
        measured = {
            "test": (test[test.plain], test[test.chosen]),
            "fresh": (on_fresh(fresh["logit"]), on_fresh(mending.predict(fresh)["logit"])),
        }
        for name, pair in measured.items():
            figures = (f"{getattr(each, area):.4f}" for each in pair for area in AREAS)
            print(trial, test.chosen, f"{seconds:.0f}", name, *figures, sep=",", flush=True)


if __name__ == "__main__":
    main()
