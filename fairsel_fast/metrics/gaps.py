"""How far a score is from sufficiency, independence, separation and calibration."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.inputs.columns import (
    Column,
    class_ids,
    common_device,
    read_clusters,
    sorted_values,
)
from fairsel_fast.inputs.groups import GroupName, Groups, NamedGroups, UnknownGroup, read_groups
from fairsel_fast.inputs.input_warnings import QUICK_SAMPLE, warn_of_order, warn_of_scores
from fairsel_fast.inputs.scores import given_kind, one_value_a_row
from fairsel_fast.metrics.gap_estimators import (
    Array,
    Baseline,
    baseline,
    binned,
    deviations,
    flipped,
    interpolated,
    shuffled,
)
from fairsel_fast.metrics.result import Result
from fairsel_fast.ops.checks import MAX_GROUPS, check_between, whole_number
from fairsel_fast.ops.score_bins import MAX_BIN_CELLS, score_bins


class Bins(NamedTuple):
    counts: NDArray[np.int64]
    sums: NDArray[np.float64]
    edges: Tensor  # [bins + 1] probabilities. A bin holds its lower edge.


def equal_width(scores: Tensor, labels: Tensor, groups: Groups, logits: bool, bins: int) -> Bins:
    ids = groups.ids, logits, groups.first, len(groups.names)
    counts, sums = map(_on_host, score_bins(scores, labels, *ids, bins))
    return Bins(counts, sums, torch.arange(bins + 1, dtype=torch.float64) / bins)


def equal_mass(scores: Tensor, labels: Tensor, groups: Groups, logits: bool, bins: int) -> Bins:
    """Rows are ranked by the stored scores, since a sigmoid would tie large logits."""
    num_groups = len(groups.names)
    check_between("bins", bins, 1, MAX_GROUPS // num_groups)
    if scores.element_size() < 4:
        scores = scores.float()
    scores, indices = scores.contiguous(), groups.indices()
    lowest = _lowest_scores(
        scores if groups.unknown < 0 else scores[indices != groups.unknown], bins
    )
    # To the op, each pair of group and bin is a group with one bin.
    cells = indices.mul_(bins).add_(torch.bucketize(scores, lowest, right=True, out_int32=True))
    outputs = score_bins(scores, labels, cells, logits, 0, num_groups * bins, 1)
    counts, sums = (_on_host(output).reshape(num_groups, bins, 2) for output in outputs)

    inner = lowest.cpu().double()
    edges = torch.ones(bins + 1, dtype=torch.float64)
    edges[0], edges[1 : len(inner) + 1] = 0, inner.sigmoid() if logits else inner
    return Bins(counts, sums, edges)


def _lowest_scores(scores: Tensor, bins: int) -> Tensor:
    """Where each bin after the first begins. Bins left empty at the top have no entry.

    A run of tied scores goes whole to the bin that holds its middle.
    """
    rows = len(scores)
    if rows == 0:
        return scores
    ordered = sorted_values(scores)
    cuts = torch.arange(1, bins, device=scores.device) * rows  # Positions, times `bins`.
    straddling = ordered[cuts // bins]
    start, end = (torch.searchsorted(ordered, straddling, right=side) for side in (False, True))
    firsts = torch.where((start + end) * bins >= 2 * cuts, start, end)
    return ordered[firsts[firsts < rows]]


def _on_host(tensor: Tensor) -> NDArray[Any]:
    return tensor.cpu().numpy()


T = TypeVar("T")
ESTIMATORS = {"binned": binned, "interpolated": interpolated}
BINNINGS = {"width": equal_width, "mass": equal_mass}
MAX_SHUFFLED_GAPS = 2**26  # Permutations times groups.
MOST_CLUSTERS, FEWEST_CLUSTERS, CLUSTER_CELLS = 256, 32, 2**20


@dataclass(frozen=True, eq=False)
class ScoreGaps(Result):
    """With f the score, Y the label and A the group. The tensors are on the CPU."""

    sufficiency: float  # E | E[Y | f] - E[Y | f, A] |
    independence: float  # E | E[f] - E[f | A] |
    separation: float  # E | E[f | Y] - E[f | Y, A] |
    groups: list[GroupName]
    group_sufficiency: Tensor
    group_rows: Tensor
    calibration_error: float  # E | E[Y | f] - f |, with f averaged over its bin
    group_calibration_error: Tensor

    # The reliability table: the rows, their mean score and their share of positives; NaN if empty.
    bin_edges: Tensor  # [bins + 1]
    bin_rows: Tensor  # [bins]
    bin_score: Tensor
    bin_rate: Tensor
    group_bin_rows: Tensor  # [groups, bins]
    group_bin_score: Tensor
    group_bin_rate: Tensor

    # With `permutations`: the sufficiency gap that chance alone gives.
    null_gap: float | None = None
    p_value: float | None = None
    group_null_gap: Tensor | None = None
    group_p_value: Tensor | None = None  # Corrected for the number of groups.


def score_gaps(
    labels: Column,
    groups: Column | NamedGroups,
    *,
    probs: Column | None = None,
    logits: Column | None = None,
    bins: int = 10,
    binning: Literal["width", "mass"] = "width",
    estimator: Literal["binned", "interpolated"] = "binned",
    permutations: int = 0,
    seed: int = 0,
    unknown_group: UnknownGroup = None,
    clusters: Column | None = None,
) -> ScoreGaps:
    """The three classic fairness gaps of a probability for a binary label, and its calibration.

    Logits are turned into probabilities in float64. Rows of `unknown_group` take no part.

    Args:
        binning: "width" cuts the probability into `bins` equal intervals. "mass" gives each bin
            about as many rows, and never parts tied scores.
        estimator: of sufficiency. "binned" compares groups within each bin. "interpolated", that
            of Shui et al. (2022), reads each group's curve at the pooled bin means, and weighs
            all bins and all groups alike.
        permutations: both estimators are biased upward for small groups. This many shuffles
            within the bins, drawn from `seed`, say how much of the gap is noise.
        clusters: an id that dependent rows share, such as a patient's, for those shuffles.
    """
    kind, column = given_kind(probs=probs, logits=logits)
    warn_of_order(labels=labels, groups=groups, clusters=clusters, probs=probs, logits=logits)
    device = common_device(column, labels, groups)
    bins = whole_number("bins", bins, 1, MAX_BIN_CELLS)
    make_bins = _chosen("binning", binning, BINNINGS)
    make_estimator = _chosen("estimator", estimator, ESTIMATORS)
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    values = one_value_a_row(kind, column, device)
    coded = read_groups(groups, len(values), device, unknown_group, cells_each=bins)
    label_ids = class_ids("labels", labels, len(values), device)
    with kind.in_errors(other_kinds="logits go in {logits}"):
        counts, sums, edges = make_bins(values, label_ids, coded, not kind.is_probability, bins)

    if device.type == "cpu":
        warn_of_scores(kind.rank(values, None, None), label_ids, QUICK_SAMPLE)

    known = coded.known(counts.sum((1, 2)))
    most = MAX_SHUFFLED_GAPS // max(len(known), 1)
    permutations = whole_number("permutations", permutations, 0, most)
    counts, sums = counts[known], sums[known]
    by_cluster = None
    if clusters is not None:
        ids = read_clusters(clusters, len(values), device)
        if permutations and len(known):
            pairs = _clusters_by_group(ids, coded, bins)
            cells = make_bins(values, label_ids, pairs, not kind.is_probability, bins).counts
            by_cluster = cells[:-1].reshape(-1, len(coded.names), bins, 2)[:, known]
    # NumPy reduces over so short an axis, or across one, many times more slowly.
    table = counts[..., 0] + counts[..., 1], sums[..., 0] + sums[..., 1], counts[..., 1]
    by_label = (np.einsum("gbl->gl", each) for each in (sums, counts))
    group_rows = counts.sum((1, 2))
    rows = int(group_rows.sum()) or math.nan
    independence = deviations(sums.sum((1, 2))[:, None], group_rows[:, None])
    return ScoreGaps(
        independence=float(independence.sum() / rows),
        separation=float(deviations(*by_label).sum() / rows),
        groups=coded.names_of(known),
        group_rows=torch.from_numpy(group_rows),
        bin_edges=edges,
        **_sufficiency(*table, by_cluster, make_estimator, permutations, seed),
        **_reliability("group_", *table),
        **_reliability("", *(each.sum(0) for each in table)),
    )


def _clusters_by_group(clusters: Tensor, groups: Groups, bins: int) -> Groups:
    """A group for each cluster's part of each group, and a last one for the unknown rows.

    Many clusters are joined into a few hundred, which loses only a little power.
    """
    count, indices = len(groups.names), groups.indices()
    joined = min(max(CLUSTER_CELLS // (count * bins), FEWEST_CLUSTERS), MOST_CLUSTERS)
    last = joined * count
    ids = (clusters.long() % joined * count + indices).masked_fill(indices == groups.unknown, last)
    return Groups(ids, 0, range(last + 1), last)


def _chosen(argument: str, name: str, choices: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in choices:
        raise ArgumentError(argument, f"must be {' or '.join(map(repr, choices))}, not {name!r}")
    return choices[name]


def _sufficiency(
    rows: Array,
    sums: Array,
    positives: Array,
    by_cluster: Array | None,
    make_estimator: Any,
    permutations: int,
    seed: int,
) -> dict[str, Any]:
    fields: dict[str, Any] = {"sufficiency": math.nan, "group_sufficiency": np.empty(0)}
    null = Baseline(math.nan, math.nan, np.empty(0), np.empty(0))
    if (used := rows.any(0)).any():
        rows, sums, positives = rows[:, used], sums[:, used], positives[:, used]
        estimate = make_estimator(rows, sums)
        fields["sufficiency"], fields["group_sufficiency"] = estimate(positives)
        if permutations:
            draw = (
                shuffled(rows, positives) if by_cluster is None else flipped(by_cluster[:, :, used])
            )
            null = baseline(estimate, draw, positives, permutations, seed)
    if permutations:
        fields |= null._asdict()
    return {name: _public(value) for name, value in fields.items()}


def _reliability(prefix: str, rows: Array, sums: Array, positives: Array) -> dict[str, Any]:
    with np.errstate(invalid="ignore"):
        fields = {
            "calibration_error": np.abs(positives - sums).sum(-1) / rows.sum(-1),
            "bin_rows": rows,
            "bin_score": sums / rows,
            "bin_rate": positives / rows,
        }
    return {prefix + name: _public(value) for name, value in fields.items()}


def _public(value: Any) -> Tensor | float:
    return torch.from_numpy(value) if np.ndim(value) else float(value)
