"""Users' rows, checked once. Metrics, audits and rules all start from these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.counts.ranked import Ranked, gathered, kinds_of
from fairsel_fast.counts.ranking import rank, with_groups
from fairsel_fast.counts.recall import ranking_at_recall
from fairsel_fast.inputs.classes import NamedClasses, in_class_order
from fairsel_fast.inputs.columns import (
    Column,
    checked_device,
    common_device,
    number,
    read_clusters,
    read_counts,
    read_weights,
)
from fairsel_fast.inputs.groups import Groups, UnknownGroup, no_groups
from fairsel_fast.inputs.identities import (
    AnyGroups,
    Members,
    may_overlap,
    read_any_groups,
)
from fairsel_fast.inputs.input_warnings import (
    COUNTS_AS_WEIGHTS,
    QUICK_SAMPLE,
    SAMPLE,
    warn_of_order,
    warn_of_scores,
    warn_user,
)
from fairsel_fast.inputs.scores import GivenScores, Ranking
from fairsel_fast.ops.checks import MAX_CLASSES, MAX_COUNTED_ROWS, check_between, whole_number
from fairsel_fast.ops.coverage import OUTCOMES, ScoredRows
from fairsel_fast.ops.rank_rows import MAX_RANKED_ROWS
from fairsel_fast.ops.shuffle_blocks import MAX_DRAWS

MOST_TESTED_CLASSES = 100
MAX_DRAW_CELLS = 10**8  # Groups times draws.
_MOST_STRATA, _FEWEST_SAMPLED = 12, 30  # Distinct weights, and rows, of a weighted sample.


class RuleDecisions(NamedTuple):
    """What a rule does to each row. Its predictions differ from the model's if it moves the cut."""

    predictions: Tensor
    accepted: Tensor
    # The weights then only make up for missing labels, and a rate that needs none can do without.
    has_unlabelled_rows: bool = False


class ChosenCut(NamedTuple):
    recall: float  # This was asked for, and ties may raise the one reached.
    cut: float


@dataclass(frozen=True)
class Inputs:
    """With a `rule`, its decisions are counted in place of those of a threshold on the ranking."""

    ranking: Ranking
    labels: Tensor
    groups: Groups | Members
    weights: Tensor | None
    positive_class: int
    clusters: Tensor | None = None
    min_group_size: int = 0
    will_rank: bool = False  # Whether more is asked than one sort and one scan give.
    tests_every_class: bool = False
    losses: Tensor | None = None
    class_names: list[str] | None = None
    rule: RuleDecisions | None = None
    counts: Tensor | None = None  # The rows that each line stands for. Then it has no `weights`.
    at_recall: ChosenCut | None = None

    def cut_for(self, recall: float) -> "Inputs":
        """The same rows at the strictest cut that finds this share of the positives."""
        positive = is_class(self.labels, self.positive_class)
        weights = self.weights if self.counts is None else self.counts
        sign = 1 if self.positive_class else -1
        ranking, cut = ranking_at_recall(self.ranking, positive, weights, recall, sign)
        return replace(self, ranking=ranking, at_recall=ChosenCut(recall, cut))

    def under(self, rule: RuleDecisions | None) -> "Inputs":
        """The same rows under a rule, or under none. They are not ranked again."""
        device = self.labels.device
        if rule is not None:
            rule = RuleDecisions(rule.predictions.to(device), rule.accepted.to(device), rule[2])
        inputs = replace(self, rule=rule)
        vars(inputs)["ranked"] = self.ranked
        return inputs

    def fused(self) -> ScoredRows | None:
        """The rows for the ops that sort and scan in one go, if those serve."""
        groups, ranking = self.groups, self.ranking
        if self.will_rank or isinstance(groups, Members):
            return None
        columns = ranking.values, self.labels, groups.ids, ranking.predictions
        settings = ranking.rule, ranking.cut, ranking.num_classes, self.positive_class
        return ScoredRows(*columns, *settings, groups.first, len(groups.names), groups.unknown)

    @cached_property
    def ranked(self) -> Ranked:
        with self.ranking.kind.in_errors():
            weights = self.weights if self.counts is None else self.counts
            ranked = rank(self.ranking, self.labels, self.positive_class, weights)
        if self.counts is not None:
            ranked = replace(ranked, counts=ranked.weights)
        ranked = with_groups(ranked, self.groups, self.min_group_size)
        if self.clusters is not None:
            count = int(self.clusters.max()) + 1 if len(self.clusters) else 0
            ranked = replace(
                ranked, clusters=gathered(self.clusters, ranked.order), num_clusters=count
            )
        if self.num_classes == 2 and self.positive_class < 2:
            return ranked
        return replace(ranked, kinds=self._kinds(ranked, self.positive_class))

    def ranked_for(self, positive_class: int) -> Ranked:
        """For tallies of another class. The flags stay those of the first."""
        if positive_class == self.positive_class:
            return self.ranked
        return replace(self.ranked, kinds=self._kinds(self.ranked, positive_class))

    def _kinds(self, ranked: Ranked, positive_class: int) -> Tensor:
        assert self.ranking.predictions is not None
        columns = self.ranking.predictions, self.labels
        predicted, actual = (gathered(is_class(x, positive_class), ranked.order) for x in columns)
        return kinds_of(ranked.right, predicted, actual)

    @property
    def outcomes(self) -> Tensor:
        return self.labels if self.losses is None else self.losses

    @cached_property
    def ranked_losses(self) -> Tensor | None:
        """None unless there are others than 0 and 1, which the flags and exact tests cover."""
        if self.losses is None or ((self.losses == 0) | (self.losses == 1)).all():
            return None
        losses: Tensor = gathered(self.losses, self.ranked.order)
        return losses if len(losses) else None

    def right_or_wrong(self) -> "Inputs":
        """Itself, for a figure that a loss does not have."""
        if self.losses is not None:
            raise TypeError(
                "a loss has no accuracy or precision; use Audit(...).risks() and .risk_curves()"
            )
        return self

    @cached_property
    def weights_look_like_counts(self) -> bool:
        """Whether the rows seem to be lines of a table of counts, which tests would undercount.

        Sampling weights can be whole numbers too, but those take a few values, on any rows.
        """
        if self.weights is None or self.weights.frac().any() or not (self.weights > 1).any():
            return False
        ranked = self.ranked
        start = max(len(ranked) - SAMPLE, 0) // 2  # Neighbours are taken, so that ties show.
        columns = ranked.weights, ranked.confidence, ranked.flags % OUTCOMES, ranked.groups
        weights, *cells = (x[start : start + SAMPLE].double() for x in columns if x is not None)
        values = weights.unique().tolist()
        if values[:3] == [1, 2, 3] or len(values) > _MOST_STRATA or len(weights) < _FEWEST_SAMPLED:
            return True
        if len(cells[0].unique()) > 0.8 * len(weights):
            return False
        # Lines that share scores, yet never repeat one another, were grouped.
        return len(np.unique(torch.column_stack(cells).cpu().numpy(), axis=0)) == len(weights)

    @property
    def has_one_score(self) -> bool:
        return self.ranking.has_one_score

    @cached_property
    def num_classes(self) -> int:
        """A caller's own predictions may be of any class, so there it is as many as occur."""
        count, predictions = self.ranking.num_classes, self.ranking.predictions
        if count < MAX_CLASSES or predictions is None:
            return count
        return max([2, *(int(ids.max()) + 1 for ids in (self.labels, predictions) if len(ids))])

    @property
    def tested_classes(self) -> list[int]:
        """With two classes, the second would only repeat the figures of the first."""
        if self.tests_every_class and 2 < self.num_classes <= MOST_TESTED_CLASSES:
            return list(range(self.num_classes))
        return [self.positive_class]


def is_class(ids: Tensor, index: int) -> Tensor:
    """Widened only for an index that a small integer type might wrap around."""
    return (ids if index < 128 else ids.long()) == index


def read_inputs(
    labels: Column | None,
    groups: AnyGroups | None,
    scores: Mapping[str, Any],
    *,
    positive_class: int | str | None,
    unknown_group: UnknownGroup,
    weights: Column | None,
    label_cut: float | None,
    counts: Column | None = None,
    clusters: Column | None = None,
    min_group_size: int = 0,
    device: str | torch.device | None = None,
    will_rank: bool = False,
    points: int | None = 1,
    class_names: Sequence[object] | None = None,
    is_batch: bool = False,
    at_recall: float | None = None,
) -> Inputs:
    """`points` is how many values an op will hold for each group; None for up to one a row.

    The scores of a batch are too few to doubt, and may be those of an untrained model.
    """
    facts = {"weights": weights, "counts": counts, "clusters": clusters}
    warn_of_order(labels=labels, groups=groups, **facts, **scores)
    if at_recall is not None and scores.get("cut") is not None:
        raise ArgumentError("at_recall", "chooses the cut, so give only one of the two")
    if at_recall is not None and scores.get("scores") is not None:
        scores = {**scores, "cut": 0.0}  # Any cut serves until the labels have been read.
    given = GivenScores.of(scores, for_rule=False)
    if labels is not None and (class_names is not None or isinstance(positive_class, str)):
        named = NamedClasses.of(labels, positive_class, class_names)
        class_names, positive_class = named.names, named.positive
        labels, companion = named.ids("labels", labels), named.ids("predictions", given.companion)
        given = replace(
            given, column=in_class_order(given.column, class_names), companion=companion
        )
    columns = *given.columns, labels, groups, *facts.values()
    device = common_device(*columns) if device is None else checked_device(device)
    ranking = given.ranking(device)
    rows = len(ranking.values)
    groups = no_groups(rows) if groups is None else groups
    will_test = will_rank and not is_batch
    will_rank |= (
        may_overlap(groups) or given.kind.has_losses or weights is not None or clusters is not None
    )
    will_rank |= counts is not None
    if will_rank:
        check_between("the number of rows", rows, 0, MAX_RANKED_ROWS)
    coded = read_any_groups(groups, rows, device, unknown_group, points or rows)
    label_ids, losses = given.outcomes(labels, rows, device, label_cut)
    positive = 1 if positive_class is None else positive_class
    if positive != 1 and not given.kind.has_classes:
        raise ArgumentError("positive_class", "does not apply to a task with no classes")
    inputs = Inputs(
        ranking,
        label_ids,
        coded,
        read_weights(weights, rows, device),
        whole_number("positive_class", positive, 0, ranking.num_classes - 1),
        None if clusters is None else read_clusters(clusters, rows, device),
        whole_number("min_group_size", min_group_size, 0, MAX_COUNTED_ROWS),
        will_rank,
        tests_every_class=positive_class is None,
        losses=losses,
        counts=read_counts(counts, rows, device, weights=weights, clusters=clusters),
        class_names=None if class_names is None else list(map(str, class_names)),
    )
    if at_recall is not None:
        inputs = inputs.cut_for(number("at_recall", at_recall))
    # On a GPU, a quick call would wait for the sample longer than it works.
    if not is_batch and (will_rank or device.type == "cpu"):
        warn_of_scores(
            inputs.ranking, inputs.outcomes, SAMPLE if will_rank else QUICK_SAMPLE, inputs.counts
        )
    if will_test and inputs.weights_look_like_counts:
        warn_user(COUNTS_AS_WEIGHTS.text())
    return inputs


def checked_level(level: float) -> float:
    if not 0 < (found := number("level", level)) < 1:
        raise ArgumentError(
            "level", f"must lie strictly between 0 and 1, such as 0.95, not {found}"
        )
    return found


def checked_draws(argument: str, draws: int, groups: int, least: int = 0) -> int:
    return whole_number(argument, draws, least, min(MAX_DRAWS, MAX_DRAW_CELLS // max(groups, 1)))
