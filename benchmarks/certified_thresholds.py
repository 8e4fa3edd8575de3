"""How often a certified rule breaks its limit, on generated rows whose true risk is known.

Logits are N(-1, 2.5²). Each trial draws rows, certifies a rule, and integrates that rule's risk
for every group over the population. It fails if any is above the limit. Beside it stands the rule
that one would pick by eye: the most coverage at which the observed risks are within the limit.

    python benchmarks/certified_thresholds.py
    python benchmarks/certified_thresholds.py --speed
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import expit, ndtri

import fairsel_fast as fs

DELTA = 0.05
Chance = Callable[[np.ndarray], np.ndarray]  # From the logit to the true P(label = 1).


def overconfident(logits):
    return expit(logits / 1.5)


def just_too_risky(logits):
    """Wrong 5.02% of the time however sure it is, so that every rule breaks a limit of 5%."""
    return np.where(logits > 0, 1 - 0.0502, 0.0502)


@dataclass(frozen=True)
class Kind:
    share: float
    groups: str  # A letter for each group that these rows belong to.
    chance: Chance = expit


@dataclass(frozen=True)
class Setting:
    kinds: tuple[Kind, ...]
    risk: str = "error"
    max_risk: float = 0.05
    separate: bool = False
    whole_scores: bool = False  # Logits rounded to whole numbers, so nearly every row is tied.

    @property
    def groups(self):
        return sorted({name for kind in self.kinds for name in kind.groups})

    def draw(self, rows, rng):
        logits = rng.normal(-1, 2.5, rows)
        kind_of = rng.choice(len(self.kinds), rows, p=[kind.share for kind in self.kinds])
        labels = rng.random(rows) < np.choose(kind_of, [kind.chance(logits) for kind in self.kinds])
        members = {
            name: np.array([name in kind.groups for kind in self.kinds])[kind_of]
            for name in self.groups
        }
        return labels, members, self.score(logits)

    def score(self, logits):
        return logits.round() if self.whole_scores else logits

    def tested_and_wrong(self, positive, flagged):
        """Each row's part in the risk's denominator and numerator. `positive` may be a chance."""
        false_flag, miss = flagged * (1.0 - positive), ~flagged * positive
        return {
            "error": (np.ones(len(flagged)), false_flag + miss),
            "fdr": (flagged * 1.0, false_flag),
            "fnr": (positive * 1.0, miss),
            "fpr": (1.0 - positive, false_flag),
        }[self.risk]

    @cached_property
    def population(self):
        """Scores at 200,000 quantiles, and each group's running sums of the risk's two parts."""
        logits = -1 + 2.5 * ndtri((np.arange(200_000) + 0.5) / 200_000)
        scores = self.score(logits)
        parts = [
            sum(
                kind.share * np.array(self.tested_and_wrong(kind.chance(logits), scores > 0))
                for kind in self.kinds
                if name in kind.groups
            )
            for name in self.groups
        ]
        return scores, np.pad(np.cumsum(parts, 2), ((0, 0), (0, 0), (1, 0)))

    def truth(self, clear, flag):
        """The worst group's true risk, and the true coverage. Cut-offs may be arrays."""
        scores, sums = self.population
        low = scores.searchsorted(np.atleast_1d(clear), "right")
        high = np.maximum(scores.searchsorted(np.atleast_1d(flag)), low)
        tested, wrong = (sums[..., low] + sums[..., -1:] - sums[..., high]).transpose(1, 0, 2)
        return (wrong / np.maximum(tested, 1e-300)).max(0), 1 - (high - low) / len(scores)

    def best_coverage(self):
        sizes = np.linspace(0, 10, 501 if self.separate else 10_001)
        pairs = np.meshgrid(sizes, sizes) if self.separate else (sizes, sizes)
        risk, coverage = self.truth(-pairs[0].ravel(), pairs[1].ravel())
        return coverage[risk <= self.max_risk].max(initial=0)

    def by_eye(self, labels, members, scores):
        """The lowest of 100 thresholds at which every observed risk is within the limit."""
        order = np.argsort(-abs(scores))
        sizes = abs(scores)[order]
        thresholds = sizes[np.arange(1, 101) * len(sizes) // 100 - 1]
        ends = np.searchsorted(-sizes, -thresholds, "right") - 1
        parts = np.array(self.tested_and_wrong(labels, scores > 0))
        fine = np.ones(100, bool)
        for member in members.values():
            tested, wrong = (parts * member)[:, order].cumsum(1)[:, ends]
            fine &= (tested > 0) & (wrong <= self.max_risk * tested)
        return thresholds[fine].min(initial=math.inf)


EQUAL = (Kind(0.5, "a"), Kind(0.5, "b"))
UNEQUAL = (Kind(0.7, "a"), Kind(0.3, "b", overconfident))
OVERLAPPING = (Kind(0.3, "a"), Kind(0.3, "b"), Kind(0.2, "ab", overconfident), Kind(0.2, ""))
RISKY = (Kind(1.0, "a", just_too_risky),)
SETTINGS = {
    "Calibrated": Setting(EQUAL),
    "One overconfident group": Setting(UNEQUAL, max_risk=0.1),
    "Overlapping groups": Setting(OVERLAPPING),
    "Whole-number scores": Setting(EQUAL, whole_scores=True),
    "Separate cut-offs": Setting(EQUAL, separate=True),
    "1 − precision, overconfident": Setting(UNEQUAL, "fdr", 0.2),
    "False negatives, overconfident": Setting(UNEQUAL, "fnr", 0.35),
    "False negatives, separate": Setting(UNEQUAL, "fnr", 0.1, separate=True),
    "False positives, overconfident": Setting(UNEQUAL, "fpr", 0.05),
    "Every rule just too risky": Setting(RISKY),
    "The same, separate": Setting(RISKY, separate=True),
}


def simulate(setting, trials, rows=10_000, seed=0):
    """The shares of trials that certify and that fail, and the mean true coverage."""
    rng, results = np.random.default_rng(seed), []
    for _ in range(trials):
        labels, members, scores = setting.draw(rows, rng)
        rule = fs.certify_threshold(
            labels,
            fs.Identities(members),
            **({"scores": scores, "cut": 0} if setting.whole_scores else {"logits": scores}),
            risk=setting.risk,
            max_risk=setting.max_risk,
            delta=DELTA,
            separate=setting.separate,
        )
        clear = -math.inf if rule.clear is None else rule.clear
        flag = math.inf if rule.flag is None else rule.flag
        eye = setting.by_eye(labels, members, scores)
        risk, coverage = setting.truth([clear, -eye], [flag, eye])
        results.append([rule.threshold is not None, *(risk > setting.max_risk), coverage[0]])
    means = np.mean(results, 0).tolist()
    return dict(zip(("certified", "failed", "failed_by_eye", "coverage"), means, strict=True))


def print_guarantees(trials):
    print("| Setting | Limit | Certified | Failed | Failed by eye | Coverage | Best possible |")
    print("|---|---|---|---|---|---|---|")
    for name, setting in SETTINGS.items():
        found = simulate(setting, trials)
        counts = [f"{round(found[key] * trials):,}" for key in list(found)[:3]]
        coverages = f"{found['coverage']:.3f}", f"{setting.best_coverage():.3f}"
        print(
            "|", " | ".join([name, f"{setting.max_risk:.0%}", *counts, *coverages]), "|", flush=True
        )


def print_speed(rows):
    logits = torch.randn(rows) * 2.5 - 1
    labels, groups = torch.rand(rows) < logits.sigmoid(), torch.randint(8, (rows,))
    rule = fs.ThresholdRule("logits", clear=-2, flag=2)
    calls = {
        "certify": lambda: fs.certify_threshold(labels, groups, logits=logits, max_risk=0.05),
        "budget": lambda: fs.budget_threshold(labels, groups, logits=logits, review_budget=0.05),
        "budget, separate": lambda: fs.budget_threshold(
            labels, groups, logits=logits, review_budget=0.05, separate=True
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
    parser.add_argument("--speed", action="store_true", help="time the functions instead")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print_speed(5_000_000) if options.speed else print_guarantees(options.trials)
