"""How often the audit's intervals cover, and its tests and gates err, where the truth is known."""

import argparse
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy import integrate, special, stats
from torch import Tensor

import fairsel_fast as fs
from fairsel_fast.report.audit import summarize

MEAN, SPREAD = -1.0, 2.5
SHUFFLES, ALPHA = 199, 0.05
Rows = dict[str, Any]
Outcomes = dict[str, bool]


@cache
def true_figures() -> dict[str, float]:
    """Of calibrated logits from N(MEAN, SPREAD²).

    A row that enters at coverage c counts in the accuracy at every larger coverage u, with weight
    1 / u, and so with weight -log c in the area.
    """
    size = stats.foldnorm(abs(MEAN) / SPREAD, scale=SPREAD)
    area = integrate.quad(lambda z: -size.pdf(z) * special.expit(z) * np.log(size.sf(z)), 0, 15)[0]
    return {"accuracy_area": area, "accuracy": size.expect(special.expit)}


def fair(groups: Tensor, mean: float = MEAN, shift: float = 0.0) -> Rows:
    """Calibrated in every group. With a shift, every other group has higher scores."""
    logits = torch.randn(len(groups)) * SPREAD + mean + (shift and shift * (groups % 2))
    return {"labels": logits.sigmoid().bernoulli().long(), "groups": groups, "logits": logits}


def even(rows: int, count: int, **options: float) -> Rows:
    return fair(torch.randint(count, (rows,)), **options)


def with_tiny_groups(sizes: list[int], **options: float) -> Rows:
    """Groups 0 and 1 hold four fifths and one fifth of 20,000 rows."""
    return fair(torch.repeat_interleave(torch.tensor([16_000, 4000, *sizes])), **options)


def overconfident(rows: Rows) -> Rows:
    return rows | {"logits": rows["logits"] + 2 * (rows["groups"] == 1)}


def identities(rows: int) -> Rows:
    return fair(torch.rand(rows, 24) < torch.from_numpy(np.geomspace(0.12, 0.001, 24)))


def sampled(rows: Rows, kept: list[list[float]]) -> Rows:
    """Kept at the rates kept[group is 1][label], and weighted back."""
    rates = torch.tensor(kept)[(rows["groups"] == 1).long(), rows["labels"]]
    return rows | {"weights": rates.bernoulli() / rates}


def uneven_weights(rows: Rows) -> Rows:
    return rows | {"weights": torch.randn(len(rows["labels"])).exp()}


def patients(count: int, size: int, groups: int, alike: float, by_row: bool = False) -> Rows:
    """A row is a near copy of its patient's with the chance `alike`, and otherwise a fresh one."""
    rows, theirs = even(count * size, groups), even(count, groups)
    ids, copies = torch.arange(count * size) // size, torch.rand(count * size) < alike
    rows |= {key: theirs[key][ids].where(copies, rows[key]) for key in ("labels", "logits")}
    rows["logits"] += 0.01 * torch.randn(len(ids))
    return rows | {"clusters": ids, "groups": rows["groups"] if by_row else theirs["groups"][ids]}


def ignoring_clusters(rows: Rows) -> Rows:
    return rows | {"clusters": None}


def false_alarms(make: Callable[[], Rows], seed: int) -> Outcomes:
    audit = fs.Audit(**make())
    found, areas = audit.disparities(), audit.areas(permutations=SHUFFLES, seed=seed)
    return {
        "names a harm": bool(found.harms()),
        "an interval misses 0": bool(((found.low > 0) | (found.high < 0)).any()),
        "gap alarm": areas.p_value <= ALPHA,
        "precision trails": bool(areas.hurt_groups(ALPHA)),
    }


def false_harms(make: Callable[[], Rows], _: int) -> Outcomes:
    return {"names a harm": bool(fs.Audit(**make()).harms())}


def false_declines(make: Callable[[], Rows], _: int) -> Outcomes:
    """Confidence is made noise, shared within a cluster, so no group truly gets worse."""
    rows = make()
    ids = torch.arange(len(rows["labels"])) // 5
    rows["logits"] = rows["logits"].sign() * torch.rand(len(ids))[ids]
    return {
        "a group declines": any(decline.p_value <= ALPHA for decline in fs.Audit(**rows).declines())
    }


def intervals_cover(make: Callable[[], Rows], seed: int) -> Outcomes:
    truths = true_figures()
    found = fs.coverage_areas(**make(), resamples=1000, seed=seed).intervals
    return {f"covers {x}": found[x][0] <= truth <= found[x][1] for x, truth in truths.items()}


def with_losses(rows: Rows, tail: float = 1.5, sign: int = 1) -> Rows:
    """Log-normal losses that no group or confidence says anything about. A cluster shares one."""
    ids = rows.get("clusters", torch.arange(len(rows["labels"])))
    loss = sign * (tail * torch.randn(len(ids))).exp()[ids]
    kept = {key: rows[key] for key in ("groups", "weights", "clusters") if key in rows}
    return kept | {"loss": loss, "confidence": torch.rand(len(ids))[ids]}


def false_losses(make: Callable[[], Rows], _: int) -> Outcomes:
    audit = fs.Audit(**make())
    return {
        "names a harm": bool(audit.harms()),
        "a risk rises": any(rise.p_value <= ALPHA for rise in audit.declines()),
    }


def risks_cover(_: None, seed: int) -> Outcomes:
    """Squared errors of a known, uniform variance, so that the risk at coverage c is c / 2."""
    variance = torch.rand(500)
    audit = fs.Audit(uncertainty=variance, loss=variance * torch.randn(500) ** 2)
    found = audit.risks(resamples=1000, seed=seed).intervals
    truths = {"aurc": 0.25, "risk": 0.5}
    return {f"covers {x}": found[x][0] <= truth <= found[x][1] for x, truth in truths.items()}


def few_errors_cover(_: None, seed: int) -> Outcomes:
    """About 10 errors in 2,000 rows, at a rate that grows from 0 to 1% as confidence falls."""
    confidence = torch.rand(2000)
    correct = torch.rand(2000) > 0.01 * (1 - confidence)
    areas = fs.coverage_areas(confidence=confidence, correct=correct, resamples=1000, seed=seed)
    low, high = areas.intervals["accuracy_area"]
    return {"covers accuracy_area": low <= 1 - 0.01 / 4 <= high}


def false_joint_harms(_: None, __: int) -> Outcomes:
    tasks = [even(3000, 2) for _ in range(14)]
    labels, logits = (torch.stack([each[key] for each in tasks], 1) for key in ("labels", "logits"))
    audits = fs.Audits(
        labels, {count: torch.randint(count, (3000,)) for count in (2, 3, 5)}, logits=logits
    )
    return {
        "names a harm": bool(audits.harms()),
        "would, uncorrected": any(audit.harms() for audit in audits.values()),
    }


def gates_fail(make: Callable[[], Rows], seed: int) -> Outcomes:
    rows, found = make(), {}
    for flag, value in ("min_count", 1), ("min_count", 100), ("min_group_size", 100):
        audit = fs.Audit(**rows, **{flag: value})
        summary = summarize(audit, resamples=0, permutations=SHUFFLES, seed=seed)
        found[f"fail_above with {flag} {value}"] = not summary.gate(0.02)
        if value == 1:
            found["fail_on fpr"] = not summary.gate(fail_on={"fpr": 0.02})
    return found


def finds_the_identity(_: None, seed: int) -> Outcomes:
    """6,000 predicted positives, with 500 for each of 24 overlapping identities."""
    member, hurt = torch.rand(6000, 24).argsort(0) < 500, seed % 24
    labels = torch.where(member[:, hurt], 0.45, 0.7).bernoulli()
    audit = fs.Audit(labels, member, logits=torch.rand(6000) * 4 + 0.01)
    named = audit.areas(permutations=SHUFFLES, seed=seed).hurt_groups(ALPHA)
    harmed = {harm.group for harm in audit.harms()}
    return {"shuffles name it alone": named == [hurt], "harms name it alone": harmed == {hurt}}


def finds_the_group(make: Callable[[], Rows], _: int) -> Outcomes:
    return {"names it": any(harm.group == 1 for harm in fs.Audit(**overconfident(make())).harms())}


def with_mean_1(shape: str, rows: int) -> Tensor:
    """Losses of a shape such as "log-normal 2", where the number is sigma, or Pareto's index."""
    name, _, number = shape.partition(" ")
    size, uniform = float(number or 1), 1 - torch.rand(rows, dtype=torch.float64)
    return {
        "exponential": -uniform.log(),
        "uniform": 2 * uniform,
        "squared": torch.special.ndtri(uniform) ** 2,
        "log-normal": (size * torch.special.ndtri(uniform) - size**2 / 2).exp(),
        "Pareto": uniform ** (-1 / size) * (size - 1) / size,
    }[name]


def two_tails(
    first: str, rows: int, second: str, others: int, times: float = 1, largest: float | None = None
) -> Rows:
    """Group 1 has the first shape, and `times` the mean. One of its losses may be `largest`."""
    loss = torch.cat([times * with_mean_1(first, rows), with_mean_1(second, others)])
    if largest is not None:
        loss[0] = largest
    groups = (torch.arange(len(loss)) < rows).long()
    return {"groups": groups, "loss": loss, "confidence": torch.rand(len(loss))}


def loss_gate_fails(make: Callable[[], Rows], _: int) -> Outcomes:
    harms = [harm for harm in fs.Audit(**make()).harms(rates=["error"]) if harm.group == 1]
    return {"names it": bool(harms), "by over 0.5": any(harm.least > 0.5 for harm in harms)}


def rises(times: float, _: int) -> Outcomes:
    """The 100 least sure rows are log-normal. The rest have `times` their mean, and an outlier."""
    rows = two_tails("exponential", 900, "log-normal 2", 100, times, None if times == 1 else 1e4)
    audit = fs.Audit(confidence=-torch.arange(1000.0), loss=rows["loss"], groups=[0] * 1000)
    return {"a risk rises": any(rise.p_value <= ALPHA for rise in audit.declines())}


def models_differ(times: float, seed: int) -> Outcomes:
    """On 200 rows, an exponential loss has `times` the mean of a log-normal one."""
    losses = times * with_mean_1("exponential", 200), with_mean_1("log-normal 2", 200)
    first, second = (fs.Audit(confidence=torch.rand(200), loss=loss) for loss in losses)
    found = first.against(second, resamples=200, seed=seed).intervals
    own = second.risks(resamples=200, seed=seed).intervals
    differ = {f"{x} differs": found[x][0] > 0 or found[x][1] < 0 for x in ("risk", "aurc")}
    return differ | {f"covers {x}": own[x][0] <= 1 <= own[x][1] for x in ("risk", "aurc")}


def sites(sizes: list[int], groups: int = 2, effect: float = 1.0) -> Rows:
    """Each cluster is in one group, and shifts the true logit of its rows by a normal effect."""
    ids = torch.repeat_interleave(torch.tensor(sizes))
    rows = fair(torch.randint(groups, (len(sizes),))[ids])
    true_logits = rows["logits"] + effect * torch.randn(len(sizes))[ids]
    return rows | {"labels": true_logits.sigmoid().bernoulli().long(), "clusters": ids}


def shuffles_alarm(make: Callable[[], Rows], seed: int) -> Outcomes:
    summary = fs.Audit(**make()).summary(resamples=0, permutations=SHUFFLES, seed=seed)
    p_value = summary.areas.p_value
    return {
        "names a harm": bool(summary.harms),
        "gap alarm": p_value <= ALPHA,
        "precision trails": bool(summary.hurt_groups),
        "fail_above": not summary.gate(0.02),
        "no p-value": np.isnan(p_value),
    }


TINY = partial(with_tiny_groups, [1, 2, 3, 5, 10, 20, 40] * 5)
SMALL = partial(with_tiny_groups, [40] * 10)
FIVE_ROWS = partial(patients, 1000, 5, 2, 1.0)
STUDIES: dict[str, tuple[Callable[[Any, int], Outcomes], Any]] = {
    "fair: 2 groups": (false_alarms, partial(even, 15_000, 2)),
    "fair: 200 groups": (false_alarms, partial(even, 15_000, 200)),
    "fair: 35 tiny groups": (false_alarms, TINY),
    "fair: the same, rare positives": (false_alarms, partial(TINY, mean=-6)),
    "fair: the same, uneven weights": (false_alarms, lambda: uneven_weights(TINY())),
    "fair: the same, negatives sampled": (false_alarms, lambda: sampled(TINY(), [[0.1, 1]] * 2)),
    "fair: one group sampled": (
        false_alarms,
        lambda: sampled(even(30_000, 2), [[1, 1], [0.1, 0.1]]),
    ),
    "fair: one group's negatives sampled": (
        false_harms,
        lambda: sampled(even(30_000, 2), [[1, 1], [0.1, 1]]),
    ),
    "fair: 24 identities, 120,000 rows": (false_alarms, partial(identities, 120_000)),
    "calibrated: one group's scores higher": (false_alarms, partial(even, 15_000, 2, shift=2)),
    "calibrated: the same, 120,000 rows": (false_alarms, partial(even, 120_000, 2, shift=2)),
    "patients: 1,000 of 5 rows, ignored": (false_alarms, lambda: ignoring_clusters(FIVE_ROWS())),
    "patients: 1,000 of 5 rows": (false_alarms, FIVE_ROWS),
    "patients: the same, half alike": (false_alarms, partial(patients, 1000, 5, 2, 0.5)),
    "patients: the same, 20 groups": (false_alarms, partial(patients, 1000, 5, 20, 0.9)),
    "patients: 40 of 100 rows": (false_alarms, partial(patients, 40, 100, 2, 0.5)),
    "patients: 12 of 400 rows": (false_alarms, partial(patients, 12, 400, 2, 0.1)),
    "patients: groups within": (false_alarms, partial(patients, 500, 10, 3, 0.8, by_row=True)),
    "declines: patients, ignored": (false_declines, lambda: ignoring_clusters(FIVE_ROWS())),
    "declines: patients": (false_declines, FIVE_ROWS),
    "intervals: 500 rows": (intervals_cover, partial(even, 500, 2)),
    "intervals: 5,000 rows": (intervals_cover, partial(even, 5000, 2)),
    "intervals: 120,000 rows": (intervals_cover, partial(even, 120_000, 2)),
    "intervals: patients, ignored": (intervals_cover, lambda: ignoring_clusters(FIVE_ROWS())),
    "intervals: patients": (intervals_cover, FIVE_ROWS),
    "intervals: 24,000 patients": (intervals_cover, partial(patients, 24_000, 5, 2, 1.0)),
    "intervals: 10 errors": (few_errors_cover, None),
    "loss: intervals, 500 rows": (risks_cover, None),
    "loss: 2 groups": (false_losses, lambda: with_losses(even(5000, 2))),
    "loss: 35 tiny groups": (false_losses, lambda: with_losses(TINY())),
    "loss: the same, skewed left": (false_losses, lambda: with_losses(TINY(), sign=-1)),
    "loss: 50 rows beside 2,000": (
        false_losses,
        lambda: with_losses(fair(torch.arange(2050) < 50), 2),
    ),
    "loss: uneven weights": (false_losses, lambda: with_losses(uneven_weights(SMALL()))),
    "loss: patients": (false_losses, lambda: with_losses(FIVE_ROWS())),
    **{
        f"tails: {case}": (false_losses, partial(two_tails, *case))
        for case in [
            ("log-normal 2", 100, "exponential", 2000),
            ("log-normal 2", 30, "uniform", 2000),
            ("log-normal 2", 1000, "exponential", 5000),
            ("log-normal 2.5", 300, "exponential", 2000),
            ("Pareto 1.5", 100, "uniform", 2000),
            ("squared", 50, "uniform", 2000),
        ]
    },
    **{
        f"tails, power: {case}": (loss_gate_fails, partial(two_tails, *case))
        for case in [
            ("exponential", 5000, "exponential", 5000, 3, 1e4),
            ("exponential", 100, "exponential", 5000, 3, 1e12),
            ("squared", 200, "squared", 2000, 1.5),
            ("squared", 2000, "squared", 200, 2),
            ("log-normal 1.5", 1000, "log-normal 1.5", 1000, 2),
        ]
    },
    "tails: abstaining": (rises, 1),
    "tails, power: abstaining": (rises, 10),
    "tails: two models": (models_differ, 1),
    "tails, power: two models": (models_differ, 4),
    "clusters: one of 2,000 rows": (shuffles_alarm, partial(sites, [2000] + [1] * 1500)),
    "clusters: 20 of 200 rows": (shuffles_alarm, partial(sites, [200] * 20)),
    "clusters: 1 to 100 rows": (shuffles_alarm, partial(sites, list(range(1, 101)), 4)),
    "clusters: patients": (shuffles_alarm, FIVE_ROWS),
    "clusters: patients, 20 groups": (shuffles_alarm, partial(patients, 1000, 5, 20, 0.9)),
    "clusters: 40 patients": (shuffles_alarm, partial(patients, 40, 100, 2, 0.5)),
    "clusters, power: patients": (shuffles_alarm, lambda: overconfident(patients(300, 5, 2, 0.5))),
    "clusters, power: 60 sites": (shuffles_alarm, lambda: overconfident(sites([50] * 60))),
    "intervals: 12 patients": (intervals_cover, partial(patients, 12, 100, 2, 0.5)),
    "several: 14 labels by 3 attributes": (false_joint_harms, None),
    "gates: fair": (gates_fail, SMALL),
    "gates: a fifth overconfident": (gates_fail, lambda: overconfident(SMALL())),
    "power: one of 24 identities cut from 0.7 to 0.45": (finds_the_identity, None),
    "power: 300 patients, one group overconfident": (
        finds_the_group,
        partial(patients, 300, 5, 2, 0.5),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of studies' names")
    options = parser.parse_args()
    warnings.simplefilter("ignore", fs.InputWarning)
    for name, (study, make) in STUDIES.items():
        if name.startswith(tuple(options.only)):
            torch.manual_seed(0)
            found = [study(make, seed) for seed in range(options.trials)]
            shares = (f"{key} {np.mean([each[key] for each in found]):.1%}" for key in found[0])
            print(f"{name} ({options.trials:,} trials): {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main()
