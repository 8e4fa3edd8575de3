"""Each group's diagnostic figures, with an interval for each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.bounds import intervals
from fairsel_fast.counts.build import count_by_cluster
from fairsel_fast.counts.inputs import Inputs, checked_level, is_class
from fairsel_fast.counts.rates import ALL, DEFERRAL, FDR, FNR, POSITIVE, RATES, Rate
from fairsel_fast.counts.table import Array, Counts, ratio
from fairsel_fast.inputs.identities import rows_of_each

_PREVALENCE = Rate("prevalence", "prevalence", POSITIVE, ALL)
_RATES = {
    "prevalence": _PREVALENCE,
    "sensitivity": FNR.complement(),
    "specificity": RATES["fpr"].complement(),
    "ppv": FDR.complement(),
    "npv": RATES["for"].complement(),
    "selection": RATES["selection"],
    "deferral": DEFERRAL,
}
ESTIMATES = ["prevalence", "auc", *list(_RATES)[1:]]
ENDS = "", "_low", "_high"


def is_of_one_class(inputs: Inputs) -> bool:
    return inputs.ranking.kind.has_classes and (
        inputs.num_classes == 2 or not inputs.tests_every_class
    )


def counts_by_coverage(inputs: Inputs, coverage: float) -> dict[float, Counts]:
    """With nothing deferred, and then at the coverage reached if that defers any row."""
    if not inputs.ranking.kind.has_classes:
        raise ValueError("a subgroup table or a selection ratio needs a task with classes")
    if not is_of_one_class(inputs):
        raise ArgumentError("positive_class", "must name the one class that counts as flagged")
    decided, full = count_by_cluster(inputs, coverage)
    if not decided.rate(DEFERRAL)[-1] > 0:
        return {1.0: full}
    return {1.0: full, float(decided.rate(DEFERRAL.complement())[-1]): decided}


def with_unlabelled_rows(inputs: Inputs) -> Inputs:
    """Weights that only make up for missing labels would blur the rates that need none."""
    is_partial = inputs.rule is not None and inputs.rule.has_unlabelled_rows
    return replace(inputs, weights=None) if is_partial else inputs


def subgroup_rows(inputs: Inputs, coverage: float, level: float) -> list[dict[str, Any]]:
    """A row for each coverage and group. All rows together come last, as the group None."""
    tail = (1 - checked_level(level)) / 2
    labelled = everyone = counts_by_coverage(inputs, coverage)
    if (whole := with_unlabelled_rows(inputs)) is not inputs:
        everyone = counts_by_coverage(whole, coverage)
    rows = []
    for step, (reached, counts) in enumerate(everyone.items()):
        known = list(labelled.values())[min(step, len(labelled) - 1)]
        sizes = {"rows": counts.rows_in(DEFERRAL), "accepted": counts.rows_in(_PREVALENCE)}
        by_label = dict(zip(("positives", "negatives"), _PREVALENCE.split(known.rows), strict=True))
        cells = {name: _by_group(counts, x.astype(np.int64)) for name, x in sizes.items()}
        cells |= {name: _by_group(known, x.astype(np.int64)) for name, x in by_label.items()}
        found = {"auc": (known, _aucs(inputs, coverage if step else None, tail))}
        for table, needs_labels in (known, True), (counts, False):
            rates = {name: x for name, x in _RATES.items() if x.needs_labels == needs_labels}
            each = intervals(list(rates.values()), table, tail)
            found |= {name: (table, x) for name, x in zip(rates, each, strict=True)}
        for name in ESTIMATES:
            table, three = found[name]
            cells |= {name + end: _by_group(table, x) for end, x in zip(ENDS, three, strict=True)}
        for group in *counts.groups, None:  # A group with no labelled row is missing from `known`.
            own = {x: y.get(group, 0 if x in by_label else np.nan) for x, y in cells.items()}
            rows.append({"group": group, "coverage": reached} | own)
    return rows


def _by_group(counts: Counts, values: NDArray[Any]) -> dict[Any, Any]:
    return dict(zip([*counts.groups, None], values.tolist(), strict=True))


def _aucs(inputs: Inputs, coverage: float | None, tail: float) -> Array:
    """[3, groups + 1]: the accepted rows' AUC and its interval. None accepts every row."""
    ranked = inputs.ranked
    if not inputs.has_one_score:
        return np.full((3, len(ranked.names) + 1), np.nan)
    order, accepted = ranked.order.cpu().numpy(), np.ones(len(ranked), bool)
    if coverage is not None and inputs.rule is not None:
        accepted = inputs.rule.accepted.cpu().numpy()[order]
    elif coverage is not None:
        accepted[int(ranked.ends_reaching([coverage])) :] = False
    scores = inputs.ranking.by_one_score().values.detach().cpu().double().numpy()[order]
    scores = scores if inputs.positive_class else -scores
    positive = is_class(inputs.labels, inputs.positive_class).cpu().numpy()[order]
    weights = ranked.weighted(torch.ones_like(ranked.order)).cpu().numpy()
    clusters = None if ranked.clusters is None else ranked.clusters.cpu().numpy()
    found = []
    for members in _members(inputs):
        at = members[accepted[members]]
        units = None if clusters is None else np.unique(clusters[at], return_inverse=True)[1]
        found.append(_auc(scores[at], positive[at], weights[at], units, ranked.counts is not None))
    return _score_interval(np.array(found).T, tail)


def _members(inputs: Inputs) -> Iterator[NDArray[Any]]:
    """The places of each group's rows in the ranking, and last those of all rows."""
    groups, count = inputs.ranked.groups.cpu(), len(inputs.ranked.names)
    if groups.dim() == 2:
        yield from (rows.numpy() for rows in rows_of_each(groups, count))
    else:
        order = (ids := groups.numpy()).argsort(kind="stable")
        yield from np.split(order, ids[order].searchsorted(np.arange(count)))[1:]
    yield np.arange(len(groups))


def _auc(
    scores: Array,
    positive: NDArray[np.bool_],
    weights: Array,
    clusters: NDArray[np.intp] | None,
    are_counts: bool,
) -> list[float]:
    """The AUC, DeLong's variance summed by cluster, its degrees of freedom, and both sizes."""
    if positive.all() or not positive.any():
        return [np.nan] * 5
    ties = np.unique(scores, return_inverse=True)[1]
    sides = [weights * side / weights[side].sum() for side in (positive, ~positive)]
    masses = [np.bincount(ties, side) for side in sides]
    positives_below, negatives_below = ((mass.cumsum() - mass / 2)[ties] for mass in masses)
    auc = float(np.clip(sides[0] @ negatives_below, 0, 1))
    errors = sides[0] * (negatives_below - auc) + sides[1] * (1 - positives_below - auc)
    rows_each = weights if are_counts else 1.0
    sizes = [1 / float((side**2 / rows_each).sum()) for side in sides]
    if clusters is None:
        return [auc, float((errors**2 / rows_each).sum()), np.inf, *sizes]
    units = [1 / float(np.square(np.bincount(clusters, side)).sum()) for side in sides]
    variance, freedom = float(np.square(np.bincount(clusters, errors)).sum()), min(units) - 1
    if variance < 1e-20:  # Nothing shows how alike a cluster's rows are, so they count as one.
        return [auc, 0.0, np.inf, *units]
    return [auc, variance, max(freedom, 1), *sizes]


def _score_interval(measured: Array, tail: float) -> Array:
    """Inverts Hanley and McNeil's variance, scaled up to the measured one where that is larger.

    The measured variance alone is too small with few positives, and is 0 at an AUC of 1.
    """
    from scipy.special import stdtrit

    auc, variance, freedom, positives, negatives = measured

    def modelled(x: Array) -> Array:
        shared = ((positives + negatives) / 2 - 1) * ((1 - x) / (2 - x) + x / (1 + x))
        return np.asarray(x * (1 - x) * (1 + shared) / (positives * negatives))

    scale = stdtrit(freedom.clip(max=1e9), tail) ** 2 * np.fmax(ratio(variance, modelled(auc)), 1)
    inner, outer = np.stack([auc, auc]), np.array([[0.0], [1.0]])
    for _ in range(50):
        middle = (inner + outer) / 2
        fits = (middle - auc) ** 2 <= scale * modelled(middle)
        inner, outer = np.where(fits, middle, inner), np.where(fits, outer, middle)
    return np.vstack([auc, inner])
