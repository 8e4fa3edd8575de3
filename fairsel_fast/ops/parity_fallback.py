"""The parity penalty in plain PyTorch. csrc/common/parity.h has the same steps and constants.

Running counts, by group, bin of the logit and label, give each group's precision at a few
thresholds. The penalty is the mean over coverage of their soft maximum minus their soft minimum.
One batch would be far too noisy for that, so the batch only says which of its rows to move: its
gradient is that of the precisions, with a sigmoid in place of each threshold.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fairsel_fast.ops import checks
from fairsel_fast.ops.core import INTEGER_DTYPES

THRESHOLDS = 12  # At the logits 0, 0.5, 1 and so on.
STEP = 0.5  # This is also the width of the sigmoid that stands in for a threshold.
BINS = 2 * THRESHOLDS
ONE_ROW = 2**16  # Running counts are fixed-point integers, which .half() cannot round.
SOFTNESS = 0.01  # This is the temperature of the soft maximum over precisions.
PRIOR_ROWS = 30  # Each group's precision is shrunk by this many pooled rows.
LEAST_SHARE = 0.004  # This floor bounds the gradient of a tiny group's rows.
LEAST_COVERAGE = 0.02  # This floor bounds the gradient of a gap that is rarely defined.
MARGIN_ROWS = 10  # This many calibrated pseudo-rows are added near each threshold.
PRIOR_HITS = 2  # Keeps a group with few positives from seeming unflagged by chance.
LIFT = 0.1
MAX_GROUPS = 2**16


class ParityRows(NamedTuple):
    """`groups` is [n] ids, or [n, num_groups] of 0 and 1 where they overlap."""

    logits: Tensor
    labels: Tensor
    groups: Tensor
    num_groups: int
    ignore_index: int

    def checked(self) -> "ParityRows":
        checks.check_between("the number of groups", self.num_groups, 1, MAX_GROUPS)
        logits, labels = checks.checked_columns(self.logits, labels=self.labels)
        shape = (len(logits), self.num_groups)[: 2 if self.groups.dim() == 2 else 1]
        groups = checks.checked("groups", self.groups, shape, INTEGER_DTYPES, logits.device)
        return ParityRows(logits, labels, groups, self.num_groups, self.ignore_index)

    def check_ids(self) -> None:
        checks.check_rows("labels", self.labels, self.good_labels(), checks.describe_ids(2))
        if self.groups.dim() == 2:
            checks.check_ids("groups", self.groups, 2)
            return
        expected = f"{checks.describe_ids(self.num_groups)}, or {self.ignore_index} if unknown"
        checks.check_rows("groups", self.groups, self.good_groups(), expected)

    def labelled(self) -> Tensor:
        """Marks the labelled rows. Labels 0 and 1 count even if they equal `ignore_index`."""
        return (self.labels == 0) | (self.labels == 1)

    def good_labels(self) -> Tensor:
        return self.labelled() | (self.labels.long() == self.ignore_index)

    def good_groups(self) -> Tensor:
        ids = self.groups.long()
        if ids.dim() == 2:
            return ((ids == 0) | (ids == 1)).all(1)
        return ((ids >= 0) & (ids < self.num_groups)) | (ids == self.ignore_index)

    def members(self) -> Tensor:
        """Returns each row's membership of each group, as [n, num_groups] booleans."""
        if self.groups.dim() == 2:
            return self.groups == 1
        return self.groups[:, None] == torch.arange(self.num_groups, device=self.groups.device)

    @property
    def table(self) -> tuple[int, int, int]:
        """The counts have this shape. Their last group stands for all rows."""
        return self.num_groups + 1, BINS, 2

    @property
    def real(self) -> torch.dtype:
        return torch.float64 if self.logits.dtype is torch.float64 else torch.float32

    @property
    def wide(self) -> torch.dtype:
        """The fallback computes in this type. Apple's MPS has no float64."""
        return torch.float32 if self.logits.is_mps else torch.float64


def tally(rows: ParityRows) -> Tensor:
    """Returns the batch's flattened counts, then the number of rows with a bad id or NaN."""
    labels, labelled = rows.labels.long(), rows.labelled()
    good = rows.good_groups() & rows.good_labels() & ~(rows.logits.isnan() & labelled)
    steps = (rows.logits.to(rows.wide).nan_to_num() / STEP).ceil().clamp(1 - THRESHOLDS, THRESHOLDS)
    cells = (steps.long() + THRESHOLDS - 1) * 2 + (labels == 1)
    members = (torch.cat([rows.members(), good[:, None]], 1) & labelled[:, None]).long()
    counts = labels.new_zeros(2 * BINS, rows.num_groups + 1).index_add_(0, cells, members)
    return torch.cat([counts.T.flatten(), (~good).sum()[None]])


def gradient(
    rows: ParityRows, batch: Tensor, counts: Tensor, window: float, smoothing: float, processes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the penalty, its gradient and the new counts. A bad id or NaN gives NaN."""
    batch, spoiled = batch[:-1].view(rows.table), batch[-1] > 0
    size = batch[-1].sum().to(rows.wide)
    updated = (counts * (-size / window).exp().view(1, 1, 1)).long() + batch * ONE_ROW
    counts = torch.where(spoiled, counts, updated)
    penalty, slopes = _slopes(counts.to(rows.wide) / ONE_ROW, smoothing)

    logits = rows.logits.to(rows.wide)[:, None]
    accepted = ((logits - _thresholds(logits)) / STEP).sigmoid()
    shapes = torch.cat([accepted * (1 - accepted) / STEP, (-logits).sigmoid()], 1)
    by_label = (rows.members().to(rows.wide) @ slopes.flatten(1)).unflatten(1, (2, -1))
    own = torch.where(rows.labels[:, None] == 1, by_label[:, 1], by_label[:, 0])
    outputs = penalty, (own * shapes).sum(1).where(rows.labelled(), 0.0) * _share(processes, size)
    penalty, for_logits = (x.masked_fill(spoiled, math.nan).to(rows.real) for x in outputs)
    return penalty, for_logits, counts


def _slopes(counts: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Returns the penalty, and its slope for each [group, label, threshold + 1]."""
    by_bin, positives_by_bin = counts.sum(2), counts[..., 1]
    above, right = (x[:, THRESHOLDS:].flip(1).cumsum(1).flip(1) for x in (by_bin, positives_by_bin))
    total, pooled = by_bin[-1].sum(), (right[-1] + 0.5) / (above[-1] + 1)
    precision = (right[:-1] + PRIOR_ROWS * pooled) / (above[:-1] + PRIOR_ROWS)
    trust = above[:-1] / (above[:-1] + PRIOR_ROWS)
    # A softmax stays within float32, where the exponentials themselves would overflow.
    high, low = ((sign * precision / SOFTNESS + trust.log()).softmax(0) for sign in (1, -1))
    lead = (high - low).where(trust.sum(0) > 0, 0)

    # A threshold's weight is the coverage that it stands for, if two groups have a precision.
    pairs = ((trust.sum(0).square() - trust.square().sum(0)) / 2).clamp(0, 1)
    weights = (by_bin[-1, THRESHOLDS:] + by_bin[-1, :THRESHOLDS].flip(0)) * pairs
    weights = _share(weights, weights.sum() + LEAST_COVERAGE * total)

    # Smoothing replaces a row's label by its group's rate of positives near the threshold.
    near, near_right = (
        x[:-1, THRESHOLDS - 1 : -1] + x[:-1, THRESHOLDS:] for x in (by_bin, positives_by_bin)
    )
    rate = (near_right + MARGIN_ROWS * _thresholds(counts).sigmoid()) / (near + MARGIN_ROWS)
    outcomes = torch.stack([label + smoothing * (rate - label) for label in (0, 1)], 1)
    scale = weights * lead / (_share(above[:-1], total) + LEAST_SHARE)
    slopes = scale[:, None] * (outcomes - _share(right, above)[:-1, None])

    # As a group's recall falls from a half to a quarter of the other rows', its rows are no longer
    # pushed down. Below that it is charged for the shortfall, and its positives are lifted.
    positives, hits = positives_by_bin.sum(1), right[:, 0]
    others_recall = _share(hits[-1] - hits[:-1], positives[-1] - positives[:-1])
    kept = (hits[:-1] + PRIOR_HITS) / (positives[:-1] * others_recall + PRIOR_HITS)
    fade, shortfall = (4 * kept - 1).clamp(0, 1), (1 - 4 * kept).clamp(0, 1)
    slopes = torch.where(slopes > 0, slopes * fade[:, None, None], slopes)
    lift = -LIFT * shortfall / (_share(positives[:-1], total) + LEAST_SHARE)
    lifts = torch.stack([torch.zeros_like(lift), lift], 1)[..., None]
    return (weights * lead * precision).sum() + shortfall.sum(), torch.cat([slopes, lifts], 2)


def _thresholds(like: Tensor) -> Tensor:
    return STEP * torch.arange(THRESHOLDS, dtype=like.dtype, device=like.device)


def _share(part: Tensor | float, whole: Tensor) -> Tensor:
    return torch.where(whole > 0, part / whole, 0)
