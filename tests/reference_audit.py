"""The definitions for weights and overlapping groups, written out slowly in float64.

`member` is a boolean matrix [groups, rows], `rank` the value that orders the rows.
"""

import math

import numpy as np


def _share(part, whole):
    return part / whole if whole > 0 else math.nan


def _spread(precisions):
    defined = [value for value in precisions if not math.isnan(value)]
    return max(defined) - min(defined) if len(defined) > 1 else math.nan


def _mean_gap(spans, gaps):
    covered = math.fsum(span for span, gap in zip(spans, gaps, strict=True) if gap == gap)
    return _share(np.nansum(np.multiply(spans, gaps)), covered), covered


class Rows:
    def __init__(self, labels, predictions, rank, member, weights=None, min_count=1, positive=1):
        labels, predictions = np.asarray(labels).astype(int), np.asarray(predictions).astype(int)
        self.rank, self.member, self.min_count = np.asarray(rank), np.asarray(member), min_count
        self.weights = np.ones(len(labels)) if weights is None else np.asarray(weights, float)
        self.right, self.positive = labels == predictions, predictions == positive
        self.actual, self.everyone = labels == positive, self.weights > 0
        self.thresholds = np.unique(self.rank[self.everyone])[::-1]

    def mass(self, chosen):
        return self.weights[chosen].sum()

    def accuracy(self, chosen):
        return _share(self.mass(chosen & self.right), self.mass(chosen))

    def precision(self, chosen, min_count=None):
        chosen = chosen & self.positive & self.everyone
        return self.accuracy(chosen) if chosen.sum() >= (min_count or self.min_count) else math.nan

    def curves(self):
        def table(figure):
            return np.array(
                [[figure(rows, self.rank >= t) for t in self.thresholds] for rows in tables]
            )

        def agnostic(rows, accepted):
            kept = [
                self.mass(rows & side) * np.nan_to_num(_share(self.mass(accepted & side), total))
                for side in (self.right, ~self.right)
                for total in [self.mass(side)]
            ]
            return _share(kept[0], sum(kept))

        tables = [*(self.member & self.everyone), self.everyone]
        found = {
            "accepted": table(lambda rows, accepted: (rows & accepted).sum()),
            "coverage": table(lambda rows, kept: _share(self.mass(rows & kept), self.mass(rows))),
            "accuracy": table(lambda rows, accepted: self.accuracy(rows & accepted)),
            "recall": table(lambda rows, accepted: self.accuracy(rows & accepted & self.actual)),
        }
        return {
            **{name: values[-1] for name, values in found.items()},
            **{f"group_{name}": values[:-1] for name, values in found.items()},
            "precision": table(lambda rows, accepted: self.precision(rows & accepted, 1))[-1],
            "group_precision": table(lambda rows, accepted: self.precision(rows & accepted))[:-1],
            "group_agnostic_accuracy": table(agnostic)[:-1],
        }

    def areas(self):
        curves = self.curves()
        spans = np.diff(curves["coverage"], prepend=0)
        gap, covered = _mean_gap(spans, [_spread(at) for at in curves["group_precision"].T])
        own = np.diff(curves["group_coverage"], prepend=0) * curves["group_accuracy"]
        rows = curves["group_accepted"][:, -1]
        return {
            "accuracy_area": spans @ curves["accuracy"],
            "precision_gap_area": gap,
            "precision_gap_coverage": covered,
            "accuracy": curves["accuracy"][-1],
            "rows": self.everyone.sum(),
            "group_rows": rows,
            "group_accuracy_area": np.where(rows > 0, np.nansum(own, 1), np.nan),
            "group_precision_coverage": ~np.isnan(curves["group_precision"]) @ spans,
            "group_accuracy": curves["group_accuracy"][:, -1],
            "group_precision": curves["group_precision"][:, -1],
        }

    def leads(self, known):
        found = []
        for rows in self.member:
            leads, weights = [], []
            for row in np.flatnonzero(rows & self.positive & self.everyone):
                accepted = self.rank >= self.rank[row]
                lead = self.precision(rows & accepted) - self.precision(known & accepted, 1)
                if not math.isnan(lead):
                    leads.append(lead)
                    weights.append(self.weights[row])
            found.append(_share(np.dot(leads, weights), sum(weights)))
        return np.array(found)

    def own_coverage_gap(self):
        curves = self.curves()
        reached = np.nan_to_num(curves["group_coverage"])
        steps = np.unique([0, 1, *reached.flat])
        gaps = [
            _spread(
                precisions[np.argmax(own >= middle)]
                for own, precisions in zip(reached, curves["group_precision"], strict=True)
            )
            for middle in (steps[1:] + steps[:-1]) / 2
        ]
        gap, covered = _mean_gap(np.diff(steps), gaps)
        return {"precision_gap_area": gap, "precision_gap_coverage": covered}

    def auc(self, scores, positives, negatives):
        """Over every pair."""
        positives, negatives = positives & self.actual, negatives & ~self.actual
        high, low = scores[positives][:, None], scores[negatives]
        wins = (
            self.weights[positives] @ ((high > low) + (high == low) / 2) @ self.weights[negatives]
        )
        return _share(wins, self.mass(positives) * self.mass(negatives))

    def bias_aucs(self, scores, rated):
        pairs = [(rows, others & ~rows) for rows, others in zip(self.member, rated, strict=True)]
        return {
            "auc": self.auc(scores, self.everyone, self.everyone),
            "subgroup_auc": [self.auc(scores, rows, rows) for rows, _ in pairs],
            "bpsn_auc": [self.auc(scores, others, rows) for rows, others in pairs],
            "bnsp_auc": [self.auc(scores, rows, others) for rows, others in pairs],
        }
