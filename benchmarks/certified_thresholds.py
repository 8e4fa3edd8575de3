"""How often a certified rule breaks its policy, on generated rows whose true risks are known.

Logits are N(-1, 2.5²). Each trial draws rows, certifies a rule, and integrates that rule's risks
for every group over the population. It fails if any is above its limit. Beside it stands the rule
that one would pick by eye: the threshold of most coverage whose observed risks are within them.

    python benchmarks/certified_thresholds.py > benchmarks/results/certified_thresholds.csv
    python benchmarks/certified_thresholds.py --check
    python benchmarks/certified_thresholds.py --speed
"""

import argparse
import csv
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import expit, ndtr, ndtri

import fairsel_fast as fs

DELTA = 0.05
Chance = Callable[[np.ndarray], np.ndarray]  # From the logit to the true P(label = 1).


def overconfident(logits):
    return expit(logits / 1.5)


def too_cautious(logits):
    """Far more rows are positive than the model says, so its own cut is in the wrong place."""
    return expit(logits + 2)


def wrong_at(rate):
    """From the chance of a mistake at each size of logit."""
    return lambda logits: np.where(logits > 0, 1 - rate(abs(logits)), rate(abs(logits)))


just_too_risky = wrong_at(lambda size: 0.0502)  # Every rule breaks a limit of 5%,
clearly_safe = wrong_at(lambda size: 0.02)
surest_are_wrong = wrong_at(lambda size: np.where(size > 6, 0.2, expit(-size - 1)))
# and here the risk crosses it again and again as the threshold moves.
wavy = wrong_at(lambda size: 0.05 + 0.04 * np.sin(4 * size))
counter_wavy = wrong_at(lambda size: 0.05 - 0.04 * np.sin(4 * size))


@dataclass(frozen=True)
class Kind:
    share: float
    groups: str  # A letter for each group that these rows belong to.
    chance: Chance = expit


@dataclass(frozen=True)
class Setting:
    kinds: tuple[Kind, ...]
    limits: dict[str, float] = field(default_factory=lambda: {"error": 0.05})
    budget: float | None = None
    separate: bool = False
    rows: int = 10_000
    whole_scores: bool = False  # Logits rounded to whole numbers, so nearly every row is tied.
    rows_each: tuple[int, ...] = (1,)  # A cluster has one of these sizes.
    alike: float = 1.0  # The correlation of what sets a cluster's scores, and its labels.
    names_clusters: bool = True

    @property
    def groups(self):
        return sorted({name for kind in self.kinds for name in kind.groups})

    @property
    def is_policy(self):
        return len(self.limits) > 1 or self.budget is not None

    def draw(self, rng):
        """The arguments of a certificate. Each row by itself is drawn alike in any cluster."""
        sizes = rng.choice(self.rows_each, round(self.rows / np.mean(self.rows_each)))
        clusters = np.arange(len(sizes)).repeat(sizes)
        noise = rng.normal(size=(2, len(sizes)))[:, clusters] * self.alike**0.5
        if self.alike < 1:
            noise += rng.normal(size=noise.shape) * (1 - self.alike) ** 0.5
        logits = -1 + 2.5 * noise[0]
        shares = [kind.share for kind in self.kinds]
        kind_of = rng.choice(len(shares), len(sizes), p=shares)[clusters]
        chances = np.choose(kind_of, [kind.chance(logits) for kind in self.kinds])
        members = {
            name: np.array([name in kind.groups for kind in self.kinds])[kind_of]
            for name in self.groups
        }
        overlap = any(len(kind.groups) != 1 for kind in self.kinds)
        drawn = {
            "labels": ndtr(noise[1]) < chances,
            "groups": fs.Identities(members) if overlap else kind_of,
            **({"scores": logits.round(), "cut": 0} if self.whole_scores else {"logits": logits}),
        }
        is_clustered = self.rows_each != (1,) and self.names_clusters
        return drawn | ({"clusters": clusters} if is_clustered else {}), members

    def certify(self, drawn):
        policy = {"max_risk": self.limits, "review_budget": self.budget, "delta": DELTA}
        return fs.certify_threshold(**drawn, **policy, separate=self.separate or self.is_policy)

    @cached_property
    def population(self):
        """Scores at 200,000 quantiles, and running sums of each group's negatives and positives."""
        logits = -1 + 2.5 * ndtri((np.arange(200_000) + 0.5) / 200_000)
        parts = [
            sum(
                kind.share * np.array([1 - kind.chance(logits), kind.chance(logits)])
                for kind in self.kinds
                if name in kind.groups
            )
            for name in self.groups
        ]
        sums = np.pad(np.cumsum(parts, 2), ((0, 0), (0, 0), (1, 0)))
        return logits.round() if self.whole_scores else logits, sums

    def judge(self, scores, sums, clear, flag):
        """Whether the cut-offs, which may be arrays, break the policy; and their coverage."""
        low = scores.searchsorted(np.atleast_1d(clear), "right")
        high = np.maximum(scores.searchsorted(np.atleast_1d(flag)), low)
        cleared, missed = sums[..., low].transpose(1, 0, 2)
        false_flags, found = (sums[..., -1:] - sums[..., high]).transpose(1, 0, 2)
        risks = {
            "error": (missed + false_flags, cleared + found),
            "fdr": (false_flags, found),
            "fnr": (missed, found),
            "fpr": (false_flags, cleared),
        }
        deferred = (high - low) / len(scores)
        broken = deferred > (self.budget or 1)
        for name, limit in self.limits.items():
            wrong, right = risks[name]
            broken |= (wrong > limit * (wrong + right)).any(0)
        return broken, 1 - deferred

    def truth(self, clear, flag):
        return self.judge(*self.population, clear, flag)

    def best_coverage(self):
        sizes = np.linspace(0, 10, 10_001)
        pairs = -sizes, sizes
        if self.separate or self.is_policy:
            sizes = np.linspace(-4 if self.is_policy else 0, 10, 1001)
            pairs = np.meshgrid(-sizes, sizes)
        clear, flag = (each[pairs[0] <= pairs[1]] for each in pairs)
        broken, coverage = self.truth(clear, flag)
        return coverage[~broken].max(initial=0)

    def by_eye(self, drawn, members):
        """The lowest of 100 thresholds at which every observed risk is within its limit."""
        scores = drawn.get("logits", drawn.get("scores"))
        order = scores.argsort()
        labels = np.array([~drawn["labels"], drawn["labels"]])[:, order]
        sums = np.cumsum([labels * member[order] for member in members.values()], 2)
        sums = np.pad(sums, ((0, 0), (0, 0), (1, 0)))
        thresholds = np.sort(abs(scores))[np.arange(100) * len(scores) // 100]
        broken = self.judge(scores[order], sums, -thresholds, thresholds)[0]
        return thresholds[~broken].min(initial=math.inf)


EQUAL = (Kind(0.5, "a"), Kind(0.5, "b"))
UNEQUAL = (Kind(0.7, "a"), Kind(0.3, "b", overconfident))
OVERLAPPING = (Kind(0.3, "a"), Kind(0.3, "b"), Kind(0.2, "ab", overconfident), Kind(0.2, ""))
RISKY, SAFE = ((Kind(1.0, "a", chance),) for chance in (just_too_risky, clearly_safe))
ALONE, POLICY = (Kind(1.0, "a"),), {"fpr": 0.1, "fnr": 0.2}
SETTINGS = {
    "Calibrated": Setting(EQUAL),
    "One overconfident group": Setting(UNEQUAL, {"error": 0.1}),
    "Overlapping groups": Setting(OVERLAPPING),
    "Whole-number scores": Setting(EQUAL, whole_scores=True),
    "Separate cut-offs": Setting(EQUAL, separate=True),
    "1 − precision, overconfident": Setting(UNEQUAL, {"fdr": 0.2}),
    "False negatives, overconfident": Setting(UNEQUAL, {"fnr": 0.35}),
    "False negatives, separate": Setting(UNEQUAL, {"fnr": 0.1}, separate=True),
    "False positives, overconfident": Setting(UNEQUAL, {"fpr": 0.05}),
    "Every rule just too risky": Setting(RISKY),
    "The same, separate": Setting(RISKY, separate=True),
    "Calibrated, 3,000 rows": Setting(EQUAL, rows=3000),
    "Calibrated, 2,000 rows": Setting(EQUAL, rows=2000),
    "One calibrated group": Setting(ALONE),
    "One group of 300 rows": Setting(ALONE, {"error": 0.12}, rows=300),
    "The surest rows are often wrong": Setting((Kind(1.0, "a", surest_are_wrong),)),
    "Risk that waves about the limit": Setting((Kind(1.0, "a", wavy),)),
    "Two groups that wave in turn": Setting((Kind(0.5, "a", wavy), Kind(0.5, "b", counter_wavy))),
    "Policy": Setting(EQUAL, POLICY, 0.35),
    "Policy that must move the cut": Setting((Kind(1.0, "a", too_cautious),), POLICY, 0.3),
    "Policy just out of reach": Setting(ALONE, POLICY, 0.144),
    "Too risky, 5 copies, unnamed": Setting(RISKY, rows_each=(5,), names_clusters=False),
    "Too risky, 5 copies": Setting(RISKY, rows_each=(5,)),
    "Too risky, 20 copies": Setting(RISKY, rows_each=(20,)),
    "Too risky, 1 to 60 alike rows": Setting(RISKY, rows_each=(1, 1, 2, 6, 60), alike=0.5),
    "Safe, 20 copies": Setting(SAFE, rows_each=(20,)),
    "Safe, 20 alike rows": Setting(SAFE, rows_each=(20,), alike=0.5),
    "Calibrated, 5 alike rows": Setting(EQUAL, rows_each=(5,), alike=0.5),
}


def simulate(setting, trials, seed=0):
    """The shares of trials that certify and that fail, and the mean true coverage."""
    rng, results = np.random.default_rng(seed), []
    for _ in range(trials):
        drawn, members = setting.draw(rng)
        rule, eye = setting.certify(drawn), setting.by_eye(drawn, members)
        clear = -math.inf if rule.clear is None else rule.clear
        flag = math.inf if rule.flag is None else rule.flag
        broken, coverage = setting.truth([clear, -eye], [flag, eye])
        results.append([rule.threshold is not None, *(broken & (coverage > 0)), coverage[0]])
    means = np.mean(results, 0).tolist()
    return dict(zip(("certified", "failed", "failed_by_eye", "coverage"), means, strict=True))


def print_guarantees(most_trials, names):
    """Policies and clusters take longer, and get a fifth of the trials."""
    table = csv.writer(sys.stdout, lineterminator="\n")
    counted = "certified", "failed", "failed_by_eye"
    table.writerow(["setting", "limits", "trials", *counted, "coverage", "best_possible_coverage"])
    for name in names:
        setting = SETTINGS[name]
        trials = most_trials // 5 if setting.is_policy or setting.rows_each != (1,) else most_trials
        found = simulate(setting, trials)
        limits = setting.limits | ({"budget": setting.budget} if setting.budget else {})
        policy = " ".join(f"{risk}={limit}" for risk, limit in limits.items())
        counts = (round(found[key] * trials) for key in counted)
        coverages = f"{found['coverage']:.3f}", f"{setting.best_coverage():.3f}"
        table.writerow([name, policy, trials, *counts, *coverages])
        sys.stdout.flush()


def alarms(setting, trials, seed=0):
    """The share of trials in which a check says that deferring nothing breaks a 5% error rate."""
    rng, rule = np.random.default_rng(seed), fs.ThresholdRule("logits", clear=0, flag=0)
    checks = (rule.check(**setting.draw(rng)[0], max_risk={"error": 0.05}) for _ in range(trials))
    return np.mean([not check for check in checks])


def print_alarms(trials):
    print("true_error,rows_each,trials,alarms")
    for error in (0.05, 0.08):
        kinds = tuple(Kind(0.25, name, wrong_at(lambda size, x=error: x)) for name in "abcd")
        for each in (1, 5, 20):
            found = alarms(replace(Setting(kinds), rows_each=(each,), alike=0.5), trials)
            print(f"{error},{each},{trials},{round(found * trials)}", flush=True)


def print_speed(rows):
    logits = torch.randn(rows) * 2.5 - 1
    given = torch.rand(rows) < logits.sigmoid(), torch.randint(8, (rows,))
    rule = fs.ThresholdRule("logits", clear=-2, flag=2)
    calls = {
        "certify": lambda: fs.certify_threshold(*given, logits=logits, max_risk=0.05),
        "policy": lambda: fs.certify_threshold(
            *given, logits=logits, max_risk=POLICY, review_budget=0.3
        ),
        "budget": lambda: fs.budget_threshold(*given, logits=logits, review_budget=0.05),
        "budget, separate": lambda: fs.budget_threshold(
            *given, logits=logits, review_budget=0.05, separate=True
        ),
        "accept": lambda: rule.accept(logits=logits),
    }
    for name, call in calls.items():
        seconds = []
        for _ in range(3):
            start = time.process_time()
            call()
            seconds.append(time.process_time() - start)
        print(f"{name}: {min(seconds):.3f} s of processor time for {rows:,} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", action="append", choices=SETTINGS, metavar="SETTING")
    parser.add_argument("--check", action="store_true", help="count the alarms of later checks")
    parser.add_argument("--speed", action="store_true", help="time the functions instead")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if options.speed:
        print_speed(5_000_000)
    elif options.check:
        print_alarms(options.trials)
    else:
        print_guarantees(options.trials, options.only or SETTINGS)
