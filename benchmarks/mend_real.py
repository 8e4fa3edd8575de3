"""What `mend` does to the first harm of ordinary models on real data, beside two other libraries.

python benchmarks/mend_real.py FOLDER > benchmarks/results/mend_real.csv
python benchmarks/mend_real.py --table benchmarks/results/mend_real.csv

It needs `pip install fairlearn oxonfair`. For each pair and split, a model is fitted on a third of
the rows, mended on another, and measured on the last. The rates here are counted with NumPy, and
not by the library. fairlearn gives decisions and no scores, so it has no figures at 80% coverage.
"""

import argparse
import csv
import itertools
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from real_models import NO_GROUP, estimated_groups, scored_halves
from real_pairs import PAIRS
from scipy.special import expit

import fairsel_fast as fs
from fairsel_fast.training import mend

COVERAGE = 0.8
OXONFAIR_GAP = 0.01
OXONFAIR_GROUPS = 4  # With the five of RedditBias, its grid search asks for 132 GB.
FIELDS = "pair", "split", "method", "chosen", "rate", "harmed", "gap", "gap_full", "harmed_full"
FIELDS += "harmed_80", "other_gap", "flagged", "accuracy", "accuracy_area", "seconds"
FAIRLEARN = {"fpr": "false_positive_rate_parity", "fnr": "false_negative_rate_parity"}
OXONFAIR = {
    "fpr": "false_pos_rate",
    "fnr": "false_neg_rate",
    "fdr": "precision",
    "error": "accuracy",
}


def group_rates(rows, logits, coverage):
    """A frame with a row for each group and a column for each rate."""
    positive, flagged = rows["label"].to_numpy() == 1, logits > 0
    accepted = abs(logits) >= np.quantile(abs(logits), 1 - coverage)
    shares = {
        "error": np.where(accepted, flagged != positive, np.nan),
        "fdr": np.where(accepted & flagged, ~positive, np.nan),
        "fpr": np.where(accepted & ~positive, flagged, np.nan),
        "fnr": np.where(accepted & positive, ~flagged, np.nan),
        "deferral": ~accepted,
    }
    return pd.DataFrame(shares).groupby(rows["group"]).mean().drop(NO_GROUP, errors="ignore")


def measured(rows, logits, harm, has_scores=True):
    logits = np.asarray(logits, float)
    tables = [group_rates(rows, logits, x) for x in ((1, COVERAGE) if has_scores else (1,))]
    gaps = pd.DataFrame(table.max() - table.min() for table in tables)
    figures = {
        "gap_full": gaps[harm.figure].iloc[0],
        "harmed_full": tables[0].loc[harm.group, harm.figure],
        "accuracy": np.mean((logits > 0) == rows["label"]),
        "flagged": np.mean(logits > 0),
    }
    if has_scores:
        figures |= {
            "gap": gaps[harm.figure].max(),
            "harmed_80": tables[1].loc[harm.group, harm.figure],
            "other_gap": gaps.drop(columns=harm.figure).max().max(),
            "accuracy_area": fs.coverage_areas(rows["label"], logits=logits).accuracy_area,
        }
    return figures


def ours(mending, fresh):
    """The choice among the remedies that need no group is what `mend` makes without --use-group."""
    blind = {x: e for x, e in mending.validation.items() if not mending.remedies[x].needs_group}
    for suffix, each in ("", replace(mending, validation=blind)), (" --use-group", mending):
        yield suffix, each.chosen, each.predict(fresh)["logit"]


def with_fairlearn(known, fresh, rate):
    from fairlearn.postprocessing import ThresholdOptimizer
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression().fit(known[["logit"]], known["label"])
    rival = ThresholdOptimizer(estimator=model, constraints=FAIRLEARN[rate], prefit=True)
    rival.fit(known[["logit"]], known["label"], sensitive_features=known["group"])
    logits, own = fresh["logit"].to_numpy(copy=True), fresh[fresh["group"] != NO_GROUP]
    decided = rival.predict(own[["logit"]], sensitive_features=own["group"], random_state=0)
    logits[own.index] = 2 * decided - 1
    return logits


def with_oxonfair(known, fresh, rate, estimated=None):
    """`estimated` holds each group's probability for both frames, if the group may not be read."""
    from oxonfair import DataDict, FairPredictor, group_metrics

    own = fresh if estimated else fresh[fresh["group"] != NO_GROUP]
    fitted, applied = (
        np.column_stack([expit(rows["logit"]), *([extra] if estimated else [])])
        for rows, extra in zip((known, own), estimated or (None, None), strict=True)
    )
    rival = FairPredictor(
        lambda x: np.column_stack([1 - x[:, 0], x[:, 0]]),
        DataDict(known["label"].to_numpy(), fitted, known["group"].to_numpy(str)),
        inferred_groups=(lambda x: x[:, 1:]) if estimated else False,
    )
    rival.fit(group_metrics.accuracy, getattr(group_metrics, OXONFAIR[rate]).diff, OXONFAIR_GAP)
    unlabelled = DataDict(np.zeros(len(own)), applied, own["group"].to_numpy(str))
    scores = np.asarray(rival.predict_proba(unlabelled))
    logits = np.tanh(
        fresh["logit"].to_numpy() / 2
    )  # On the scale of a difference of probabilities.
    logits[own.index] = scores[:, 1] - scores[:, 0]
    return logits


def results(folder, name, seed):
    rows, fresh, features = scored_halves(folder, PAIRS[name], seed)
    columns = {"label": "label", "group": "group", "logit": "logit", "unknown_groups": NO_GROUP}
    start = time.process_time()
    default = mend(rows, **columns, features=features, use_group=True)
    seconds = time.process_time() - start
    if (harm := default.harm) is None:
        yield {"method": "own model", "rate": "none"}
        return
    facts = {"rate": harm.figure, "harmed": harm.group}
    yield {"method": "own model", **facts, **measured(fresh, fresh["logit"], harm)}
    asked = mend(rows, **columns, features=features, use_group=True, rate=harm.figure)
    for method, mending in ("mend", default), ("mend --rate", asked):
        for suffix, chosen, logits in ours(mending, fresh):
            timed = {"seconds": seconds} if method + suffix == "mend --use-group" else {}
            figures = measured(fresh, logits, harm) | timed
            yield {"method": method + suffix, "chosen": chosen, **facts, **figures}
    known = rows[rows["group"] != NO_GROUP]
    if harm.figure in FAIRLEARN:
        logits = with_fairlearn(known, fresh, harm.figure)
        yield {"method": "fairlearn", **facts, **measured(fresh, logits, harm, has_scores=False)}
    if known["group"].nunique() > OXONFAIR_GROUPS:
        return
    for method, estimated in {
        "OxonFair": None,
        "OxonFair, inferred groups": estimated_groups(known, fresh, features),
    }.items():
        logits = with_oxonfair(known, fresh, harm.figure, estimated)
        yield {"method": method, **facts, **measured(fresh, logits, harm)}


def print_table(path):
    """Means over the splits in which the audit found a harm."""
    rows = pd.read_csv(path)
    for pair, own in rows.groupby("pair", sort=False):
        harms = own[own["method"] == "own model"].value_counts(["harmed", "rate"])
        print(f"\n{pair}:", ", ".join(f"{' '.join(harm)} ×{n}" for harm, n in harms.items()))
        means = own[own["rate"] != "none"].groupby("method", sort=False).mean(numeric_only=True)
        print(means.drop(columns="split").round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--table", type=Path, help="only print the table of an earlier output")
    options = parser.parse_args()
    if options.table:
        print_table(options.table)
        return
    if options.folder is None:
        parser.error("give either the folder of data or --table")
    warnings.simplefilter("ignore", FutureWarning)
    writer = csv.DictWriter(sys.stdout, FIELDS, lineterminator="\n")
    writer.writeheader()
    for name, split in itertools.product(options.pairs, range(options.splits)):
        for row in results(options.folder, name, split):
            cells = {key: f"{x:.4f}" if isinstance(x, float) else x for key, x in row.items()}
            writer.writerow({"pair": name, "split": split, **cells})
        sys.stdout.flush()


if __name__ == "__main__":
    main()
