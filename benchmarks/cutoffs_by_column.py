"""What cut-offs by a column cover on real data, and how often they fail on generated rows.

    python benchmarks/cutoffs_by_column.py real FOLDER > benchmarks/results/cutoffs_real.csv
    python benchmarks/cutoffs_by_column.py generated > benchmarks/results/cutoffs_generated.csv
    python benchmarks/cutoffs_by_column.py loosened --trials 400

A real model is fitted on a third of up to 120,000 rows, and its rule is certified on the rest.
A generated trial fails if the rule breaks any limit on the population, whose rates are integrated.
"""

import argparse
import csv
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import fairsel_fast as fs

RACES = ("white", "black", "asian")
NEVER_INPUTS = ["label", "split", "fold", "race", "sex", "age_group", "marital", "duration"]
# Each case has a file, its column of groups, the groups that are kept, the limits and `by`.
REAL = [
    ("davidson_dialect", "dialect", ("aae", "white"), {"fpr": 0.15, "fnr": 0.1}, "dialect"),
    ("acs_income", "race", RACES, {"fpr": 0.15, "fnr": 0.25}, "race"),
    ("acs_income", "sex", (), {"fdr": 0.2, "fnr": 0.3}, "sex"),
    ("acs_public_coverage", "race", RACES, {"fpr": 0.2, "fnr": 0.5}, "race"),
    ("bank_marketing", "age_group", (), {"error": 0.1}, "age_group"),
    ("acs_income", "race", RACES, {"fpr": 0.15, "fnr": 0.25}, "sex"),
    ("acs_income", "sex", (), {"fdr": 0.2, "fnr": 0.3}, "RELP"),
]


def held_out(folder, file):
    """The rows that the model was not fitted on, with its probability as `p`."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    rows = duckdb.read_parquet(str(folder / f"{file}.parquet")).df()
    rows = rows.sample(min(len(rows), 120_000), random_state=0)
    if "text" in rows:
        inputs = rows["text"]
        words = TfidfVectorizer(min_df=2, sublinear_tf=True)
        model = make_pipeline(words, LogisticRegression(C=4, max_iter=1000))
    else:
        inputs = pd.get_dummies(rows.drop(columns=NEVER_INPUTS, errors="ignore"))
        model = HistGradientBoostingClassifier(random_state=0)
    third = len(rows) // 3
    model.fit(inputs.iloc[:third], rows["label"].iloc[:third])
    return rows.iloc[third:].assign(p=model.predict_proba(inputs.iloc[third:])[:, 1])


def real(folder):
    scored = {file: held_out(folder, file) for file in dict.fromkeys(case[0] for case in REAL)}
    for file, group, kept, limits, by in REAL:
        rows = scored[file][scored[file][group].isin(kept)] if kept else scored[file]
        rule = fs.certify_threshold(
            rows["label"], rows[group], probs=rows["p"], max_risk=limits, by=rows[by]
        )
        yield {
            "data": file,
            "groups": group,
            "by": by,
            "policy": " ".join(f"{name}={limit}" for name, limit in limits.items()),
            "rows": len(rows),
            "shared_coverage": f"{rule.certificate.shared_coverage:.3f}",
            "coverage": f"{rule.coverage:.3f}",
            "deferred_groups": " ".join(rule.certificate.deferred_groups),
        }


def shifted(logits, group, site):
    """The model is too low in one group, and its scores are moved at two of the sites."""
    return expit(logits + 1.0 * group + np.array([0, 1.5, -1.5, 0])[site])


def just_too_risky(logits, group, site):
    """Every rule that accepts a row has an error above 10%."""
    return np.where(logits > 0, 1 - 0.1005, 0.1005)


SITES = np.array([[0.4, 0.2, 0.095, 0.005], [0.05, 0.1, 0.149, 0.001]])  # Shares, by group.
TWO_LIMITS = {"fpr": 0.1, "fnr": 0.2}
# Each setting has the chance of label 1, the limits, the budget, `by`, and copies of each row.
GENERATED = {
    "by group": (shifted, TWO_LIMITS, None, "group", 1),
    "by group, with a budget": (shifted, TWO_LIMITS, 0.55, "group", 1),
    "by group, every rule too risky": (just_too_risky, {"error": 0.1}, None, "group", 1),
    "by site": (shifted, TWO_LIMITS, None, "site", 1),
    "by site, with a budget": (shifted, TWO_LIMITS, 0.5, "site", 1),
    "by site, every rule too risky": (just_too_risky, {"error": 0.1}, None, "site", 1),
    "by site, in clusters of 2 copies": (shifted, TWO_LIMITS, None, "site", 2),
    "no column, one limit": (shifted, {"fnr": 0.05}, None, None, 1),
    "no column, every rule too risky": (just_too_risky, {"error": 0.1}, None, None, 1),
}


def truth(rule, chance, limits, budget, by):
    """Whether the rule breaks the policy on the population, and its coverage there."""
    quantiles = -1 + 2.5 * ndtri((np.arange(10_000) + 0.5) / 10_000)
    group, site, logits = (x.ravel() for x in np.meshgrid([0, 1], range(4), quantiles))
    column = {} if by is None else {"by": group if by == "group" else site}
    decision = rule.decide(logits=logits, **column).numpy()
    mass, positive = SITES[group, site] / len(quantiles), chance(logits, group, site)
    (found, missed, _), (false, cleared, _) = (
        np.bincount(decision * 2 + group, mass * share, 6).reshape(3, 2)
        for share in (positive, 1 - positive)
    )
    rates = {"fpr": (false, cleared), "fnr": (missed, found)}
    rates["error"] = false + missed, cleared + found
    broken = any((rates[x][0] > limit * sum(rates[x])).any() for x, limit in limits.items())
    deferred = mass[decision == 2].sum()
    return broken or deferred > (budget or 2), 1 - deferred


def generated(trials, size=8000):
    for name, (chance, limits, budget, by, copies) in GENERATED.items():
        results = []
        for seed in range(trials):
            rng = np.random.default_rng(seed)
            ids = np.arange(size // copies).repeat(copies)
            group, site = np.divmod(rng.choice(8, size, p=SITES.ravel())[ids], 4)
            logits = rng.normal(-1, 2.5, size)[ids]
            labels = rng.random(size)[ids] < chance(logits, group, site)
            column = {"group": group, "site": site, None: None}[by]
            policy = {"max_risk": limits, "review_budget": budget}
            rule = fs.certify_threshold(
                labels, group, logits=logits, clusters=ids, by=column, **policy
            )
            certificate = rule.certificate
            outcome = truth(rule, chance, limits, budget, by) if certificate.certified else (0, 0)
            results.append([certificate.certified, *outcome, certificate.shared_coverage or 0])
        certified, failed, coverage, shared = np.sum(results, 0)
        yield {
            "setting": name,
            "trials": trials,
            "certified": int(certified),
            "failed": int(failed),
            "coverage": f"{coverage / trials:.3f}",
            "shared_coverage": f"{shared / trials:.3f}" if by else "",
        }


def loosened(trials):
    """How often a random policy passes, while one with fewer or higher limits does not."""
    rates, results = ["error", "fdr", "fpr", "fnr", "for", "fpr_all", "fnr_all"], []
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        logits = rng.normal(rng.choice([-4, -2, 0]), 2, 4000)
        labels = rng.random(4000) < expit(logits + rng.choice([-2, 0, 3]))
        rows = {"labels": labels, "groups": rng.integers(2, size=4000), "logits": logits}
        limits = {str(x): rng.uniform(0.05, 0.5) for x in rng.choice(rates, 2, replace=False)}
        if fs.certify_threshold(**rows, max_risk=limits).certificate.certified:
            higher = {name: limit * 1.05 for name, limit in limits.items()}
            rules = (
                fs.certify_threshold(**rows, max_risk=x) for x in (higher, dict([limits.popitem()]))
            )
            results.append([not rule.certificate.certified for rule in rules])
    for change, lost in zip(
        ["limits 5% higher", "one of two limits dropped"], np.sum(results, 0), strict=True
    ):
        yield {"change": change, "certified": len(results), "lost": lost}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", choices=["real", "generated", "loosened"])
    parser.add_argument("folder", type=Path, nargs="?", help="that of the real data")
    parser.add_argument("--trials", type=int, default=100)
    options = parser.parse_args()
    if options.rows == "real" and options.folder is None:
        parser.error("give the folder of the real data")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    simulate = generated if options.rows == "generated" else loosened
    results = real(options.folder) if options.rows == "real" else simulate(options.trials)
    for index, result in enumerate(results):
        writer.writerows([result.values()] if index else [result, result.values()])
        sys.stdout.flush()


if __name__ == "__main__":
    main()
