"""How often a monitor raises a false alarm, and how soon it notices a breach.

python benchmarks/watching.py generated > benchmarks/results/watching_generated.csv
python benchmarks/watching.py replay FOLDER > benchmarks/results/watching_replay.csv
python benchmarks/watching.py speed

`generated` has four groups and a limit of 10% on fnr. `replay` deals real chest X-ray predictions
into days, labels a spot check of them, and lowers the women's scores from one day on.
"""

import argparse
import copy
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import fairsel_fast as fs

RULE = fs.ThresholdRule("logits", clear=0, flag=0)
LIMIT, GROUPS, LABELS = {"fnr": 0.1}, 4, 50


def a_day(random, rate, sampled):
    """Group 0 has this fnr, and the others are at the limit. Each gets about LABELS labels.

    If `sampled`, there are ten times the rows, and a flagged row is labelled more often.
    """
    groups = np.repeat(np.arange(GROUPS), LABELS * (10 if sampled else 1))
    missed = random.random(len(groups)) < np.where(groups == 0, rate, LIMIT["fnr"])
    rows = {"groups": groups, "logits": np.where(missed, -1, 1) * (1 + random.random(len(groups)))}
    if not sampled:
        return rows | {"labels": np.ones(len(groups))}
    chance = np.where(missed, 0.05, 0.105)
    labels = np.where(random.random(len(groups)) < chance, 1, np.nan)
    return rows | {"labels": labels, "label_chance": chance}


def first_alarm(monitor, random, rate, sampled, days):
    """The day on which a limit is first reported broken, counted from 1, or NaN."""
    alarms = (monitor.update(**a_day(random, rate, sampled)).broken for _ in range(days))
    return next((day for day, broken in enumerate(alarms, 1) if broken), np.nan)


def generated(trials):
    print("labels,true_rate,good_days,days,trials,alarms,median_labels,median_error_in_start")
    for sampled in False, True:
        random, name = np.random.default_rng(0), "sampled" if sampled else "all"
        alarms, late = 0, {0.15: [], 0.2: []}
        for _ in range(trials):
            monitor = fs.Monitor(RULE, max_risk=LIMIT)
            if not np.isnan(first_alarm(monitor, random, 0.1, sampled, 300)):
                alarms += 1
                continue
            for rate, delays in late.items():
                later = copy.deepcopy(monitor)
                day = first_alarm(later, random, rate, sampled, 200)
                delays.append((day, abs(later.status().limits[0].since - 301)))
        print(name, 0.1, 0, 300, trials, alarms, "", "", sep=",")
        for rate, delays in late.items():
            fresh = (fs.Monitor(RULE, max_risk=LIMIT) for _ in range(trials))
            early = np.array([first_alarm(each, random, rate, sampled, 200) for each in fresh])
            days, errors = np.array(delays).T
            for past, found, error in (0, early, ""), (300, days, np.median(errors)):
                median = LABELS * np.median(np.nan_to_num(found, nan=np.inf))
                print(
                    name,
                    rate,
                    past,
                    200,
                    len(found),
                    np.isfinite(found).sum(),
                    median,
                    error,
                    sep=",",
                )


def replay(folder, trials):
    rows = pd.read_parquet(folder / "nih_chestxray_predictions.parquet")
    rows = rows.assign(z=logit(rows["p_Effusion"].clip(1e-6, 1 - 1e-6)))[
        ["label", "sex", "z", "fold"]
    ]
    first, later = rows[rows["fold"] < 5], rows[rows["fold"] >= 5]
    policy = {"fnr": 0.2, "fpr": 0.3}
    rule = fs.certify_threshold(first.label, first.sex, logits=first.z, max_risk=policy)
    is_woman = later.sex == min(later.sex)
    print("drift,trial,true_fnr_of_women,labels_a_day,alarm_day,probably_since,groups")
    for drift in 0, 1, 2:
        drifted = later.assign(z=later.z - drift * is_woman)
        true = rule.check(drifted.label, drifted.sex, logits=drifted.z).limits
        [true_rate] = [x.rate for x in true if x.risk == "fnr" and x.group == min(later.sex)]
        for trial in range(trials):
            random, monitor = np.random.default_rng(trial), fs.Monitor(rule)
            for day in range(1, 121):  # The drift starts on day 61.
                today = (later if day <= 60 else drifted).sample(
                    2000, replace=True, random_state=random
                )
                drawn = rule.spot_check(0.1, today.sex, logits=today.z)
                labels = today.label.where(drawn.to_label.numpy())
                watch = monitor.update(
                    labels, today.sex, logits=today.z, label_chance=drawn.label_chance
                )
                if watch.broken:
                    break
            broken = [each for each in watch.limits if each.status == "broken"]
            alarm = (
                [day, broken[0].since, " ".join(x.group for x in broken)] if broken else [""] * 3
            )
            print(drift, trial, f"{true_rate:.3f}", int(drawn.to_label.sum()), *alarm, sep=",")


def speed():
    random, rule = np.random.default_rng(0), fs.ThresholdRule("logits", clear=-0.5, flag=0.5)
    logits, groups = 2.5 * random.standard_normal(10**6), random.integers(8, size=10**6)
    labels = (random.random(10**6) < expit(logits)).astype(np.uint8)
    drawn = rule.spot_check(0.01, groups, logits=logits)
    some = {"labels": np.where(drawn.to_label, labels, np.nan), "label_chance": drawn.label_chance}
    limits = {"max_risk": {"fnr": 0.2, "fpr": 0.2}, "review_budget": 0.2}
    for name, work in {
        "audit": lambda: fs.Audit(labels, groups, logits=logits).summary(),
        "every label": lambda: fs.Monitor(rule, **limits).update(labels, groups, logits=logits),
        "spot check": lambda: fs.Monitor(rule, **limits).update(
            groups=groups, logits=logits, **some
        ),
    }.items():
        seconds = timeit.repeat(work, timer=time.process_time, repeat=4, number=1)
        print(f"{name}: {min(seconds):.3f} s for a million rows")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["generated", "replay", "speed"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--trials", type=int, help="100 for generated, and 10 for replay")
    options = parser.parse_args()
    if options.part == "generated":
        generated(options.trials or 100)
    elif options.part == "replay":
        replay(options.folder, options.trials or 10)
    else:
        speed()


if __name__ == "__main__":
    main()
