"""The definitions, written out slowly in float64. Nothing here is shared with the package."""

import math

import numpy as np
import torch


def decide(kind, scores, cut=None):
    """Each row's prediction, the value that ranks it, and that value as a reported threshold."""
    scores = scores.double().cpu().numpy()
    with np.errstate(all="ignore"):
        if scores.ndim == 2:
            return decide_among_classes(kind, scores)
        if kind == "probs" and cut is None:
            doubt = np.minimum(scores, 1 - scores)
            return scores > 0.5, -doubt, (np.log1p(-doubt) - np.log(doubt)) / 2
        if kind == "probs":
            kappa = np.abs(np.log(scores / (1 - scores)) - math.log(cut / (1 - cut))) / 2
            return scores > cut, kappa, kappa
    distance = np.abs(scores - (cut or 0))
    return scores > (cut or 0), distance, distance / 2 if kind == "logits" else distance


def decide_among_classes(kind, scores):
    offset = math.log(scores.shape[1] - 1) / 2
    if kind == "probs":
        top = scores.max(1)
        return scores.argmax(1), top, np.log(top / (1 - top)) / 2 + offset
    ordered = np.sort(scores, axis=1)
    kappa = (ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)) / 2 + offset
    return scores.argmax(1), kappa, kappa


def coverage(labels, groups, predictions, rank, min_count=1, positive_class=1, unknown_group=None):
    """Tries every threshold on every row. Returns the areas, and the whole curves."""
    labels, groups, predictions = (np.asarray(c).astype(int) for c in (labels, groups, predictions))
    every_name, index = np.unique(groups, return_inverse=True)
    known = every_name != unknown_group
    right, positive = predictions == labels, predictions == positive_class

    # Each table has a line for each threshold, highest first, and a column for each row.
    thresholds = np.unique(rank)[::-1, None]
    accepted, entering = rank >= thresholds, rank == thresholds
    members = [index == group for group in np.flatnonzero(known)]

    def count(table, chosen):
        return np.count_nonzero(table.compress(chosen, axis=1), axis=1)

    def by_group(table, chosen=True):
        counts = [count(table, chosen & member) for member in members]
        return np.array(counts, int).reshape(len(members), len(thresholds))

    group_accepted, positives = by_group(accepted), by_group(accepted, positive)
    group_rows, total = group_accepted[:, -1:], np.count_nonzero(accepted, axis=1)
    with np.errstate(invalid="ignore"):
        precision = by_group(accepted, positive & right) / positives
        curves = {
            "row": entering.argmax(1),
            "weight": np.count_nonzero(entering, axis=1) / len(labels),
            "group_weight": by_group(entering) / group_rows,
            "accepted": total,
            "coverage": total / len(labels),
            "accuracy": count(accepted, right) / total,
            "group_accepted": group_accepted,
            "group_coverage": group_accepted / group_rows,
            "group_accuracy": by_group(accepted, right) / group_accepted,
            "group_predicted_positives": positives,
            "group_precision": np.where(positives >= min_count, precision, np.nan),
        }

    weight, defined = curves["weight"], ~np.isnan(curves["group_precision"])
    has_gap = np.flatnonzero(defined.sum(0) >= 2)
    gaps = [np.ptp(curves["group_precision"][defined[:, t], t]) for t in has_gap]
    gap_coverage = math.fsum(weight[has_gap])
    areas = {
        "accuracy_area": math.fsum(weight * curves["accuracy"]),
        "precision_gap_area": math.fsum(weight[has_gap] * gaps) / (gap_coverage or math.nan),
        "precision_gap_coverage": gap_coverage,
        "groups": every_name[known],
        "group_accuracy_area": np.nansum(curves["group_weight"] * curves["group_accuracy"], axis=1),
        "group_precision_coverage": (defined * weight).sum(1),
        "rows": len(labels),
        "unknown_rows": len(labels) - curves["group_accepted"][:, -1].sum(),
        "accuracy": curves["accuracy"][-1],
        "group_rows": curves["group_accepted"][:, -1],
        "group_accuracy": curves["group_accuracy"][:, -1],
        "group_precision": curves["group_precision"][:, -1],
        "group_predicted_positives": curves["group_predicted_positives"][:, -1],
    }
    return areas, curves


def score_gaps(labels, groups, probs, bins):
    labels, groups = np.asarray(labels, float), np.asarray(groups)
    probs = np.asarray(probs, float)

    def mean_given(values, *conditions):
        """For each row, the mean over the rows that share its conditions."""
        cells = list(zip(*conditions, strict=True))
        members = {}
        for cell, value in zip(cells, values, strict=True):
            members.setdefault(cell, []).append(value)
        means = {cell: math.fsum(found) / len(found) for cell, found in members.items()}
        return np.array([means[cell] for cell in cells])

    binned = np.minimum(np.floor(probs * bins), bins - 1)
    insufficiency = abs(mean_given(labels, binned) - mean_given(labels, binned, groups))
    return {
        "sufficiency": insufficiency.mean(),
        "independence": abs(probs.mean() - mean_given(probs, groups)).mean(),
        "separation": abs(mean_given(probs, labels) - mean_given(probs, labels, groups)).mean(),
        "group_sufficiency": [insufficiency[groups == name].mean() for name in np.unique(groups)],
    }


def regularizer(features, weight, bias, labels, groups, other_groups=None, group_probs=None):
    """Each row's penalty and head loss, one head at a time, for autograd to differentiate."""
    features, weight, bias = features.double(), weight.double(), bias.double()
    kept = groups != -100
    penalty = head_loss = 0
    for head in range(len(weight)):
        logits = features @ weight[head].T + bias[head]
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        loss = torch.nn.functional.cross_entropy(logits, labels * kept, reduction="none") * kept
        share = 1.0 if group_probs is None else float(group_probs[head])
        other = share if other_groups is None else (other_groups == head).double()
        penalty = penalty - loss * ((groups == head).double() - other)
        head_loss = head_loss + loss * (groups == head) / share
    return penalty, head_loss
