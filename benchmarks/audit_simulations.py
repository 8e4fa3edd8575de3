"""How often the intervals cover, and the permutation test errs, where the truth is known."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import integrate, special, stats

import fairsel_fast as fs

MEAN, SPREAD = -1.0, 2.5
SHUFFLES, ALPHA = 199, 0.05


def true_accuracy_area() -> float:
    """Of calibrated logits from N(MEAN, SPREAD²).

    A row that enters at coverage c counts in the accuracy at every larger coverage u, with weight
    1 / u, and so with weight -log c in all.
    """
    size = stats.foldnorm(abs(MEAN) / SPREAD, scale=SPREAD)
    return integrate.quad(lambda z: -size.pdf(z) * special.expit(z) * np.log(size.sf(z)), 0, 15)[0]


def interval_covers(seed: int, rows: int, truth: float) -> dict[str, bool]:
    logits = torch.randn(rows) * SPREAD + MEAN
    labels, groups = logits.sigmoid().bernoulli(), torch.randint(2, (rows,))
    areas = fs.coverage_areas(labels, groups, logits=logits, resamples=1000, seed=seed)
    low, high = areas.intervals["accuracy_area"]
    return {"covers": low <= truth <= high}


def false_alarms(seed: int, count: int, shift: float = 0.0) -> dict[str, bool]:
    """Calibrated in every group. With a shift, every other group has higher scores."""
    groups = torch.randint(count, (15_000,))
    logits = torch.randn(15_000) * SPREAD + MEAN + shift * (groups % 2)
    labels = logits.sigmoid().bernoulli()
    areas = fs.coverage_areas(labels, groups, logits=logits, permutations=SHUFFLES, seed=seed)
    return alarms(areas)


def false_alarms_with_weights(seed: int, kept: list[list[float]]) -> dict[str, bool]:
    """A fair model whose rows were sampled at the rates kept[group][label], and weighted back."""
    groups, logits = torch.randint(2, (30_000,)), torch.randn(30_000) * SPREAD + MEAN
    labels = logits.sigmoid().bernoulli().long()
    rates = torch.tensor(kept)[groups, labels]
    weights = rates.bernoulli() / rates
    areas = fs.coverage_areas(
        labels, groups, logits=logits, weights=weights, permutations=SHUFFLES, seed=seed
    )
    return alarms(areas)


def alarms(areas: fs.CoverageAreas) -> dict[str, bool]:
    return {"gap alarm": areas.p_value <= ALPHA, "names a group": bool(areas.hurt_groups(ALPHA))}


def finds_the_identity(seed: int) -> dict[str, bool]:
    """6,000 predicted positives, with 500 for each of 24 overlapping identities."""
    member, hurt = torch.rand(6000, 24).argsort(0) < 500, seed % 24
    labels = torch.where(member[:, hurt], 0.45, 0.7).bernoulli()
    logits = torch.rand(6000) * 4 + 0.01
    areas = fs.coverage_areas(labels, member, logits=logits, permutations=SHUFFLES, seed=seed)
    named = areas.hurt_groups(ALPHA)
    return {
        "names it": hurt in named,
        "names it alone": named == [hurt],
        "gap alarm": areas.p_value <= ALPHA,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, truth = parser.parse_args().trials, true_accuracy_area()
    studies: dict[str, Callable[[int], dict[str, bool]]] = {
        "95% interval, 500 rows": partial(interval_covers, rows=500, truth=truth),
        "95% interval, 5,000 rows": partial(interval_covers, rows=5000, truth=truth),
        "fair, 2 groups": partial(false_alarms, count=2),
        "fair, 2 groups whose scores differ": partial(false_alarms, count=2, shift=2),
        "fair, 200 groups": partial(false_alarms, count=200),
        "fair, one group sampled": partial(false_alarms_with_weights, kept=[[1, 1], [0.1, 0.1]]),
        "fair, negatives sampled": partial(false_alarms_with_weights, kept=[[0.1, 1], [0.1, 1]]),
        "one of 24 identities cut from 0.7 to 0.45": finds_the_identity,
    }
    for name, study in studies.items():
        torch.manual_seed(0)
        outcomes = [study(seed) for seed in range(trials)]
        shares = (f"{key} {np.mean([each[key] for each in outcomes]):.1%}" for key in outcomes[0])
        print(f"{name}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main()
