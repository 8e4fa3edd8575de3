"""The arguments that the coverage metrics share, read once."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from fairsel_fast.metrics.columns import Column, common_device, read_labels, read_weights
from fairsel_fast.metrics.groups import Groups, UnknownGroup
from fairsel_fast.metrics.identities import (
    AnyGroups,
    Members,
    may_overlap,
    read_any_groups,
)
from fairsel_fast.metrics.ranked import Ranked, rank
from fairsel_fast.metrics.scores import Ranking, given_kind, read_ranking, scores_named
from fairsel_fast.ops.checks import check_between, whole_number
from fairsel_fast.ops.rank_rows import MAX_RANKED_ROWS
from fairsel_fast.ops.ranking import ScoredRows


@dataclass(frozen=True)
class Inputs:
    kind: str
    ranking: Ranking
    labels: Tensor
    groups: Groups | Members
    weights: Tensor | None
    positive_class: int

    def fused(self) -> ScoredRows | None:
        """The rows for the ops that sort and scan in one go, if those can take them."""
        groups, ranking = self.groups, self.ranking
        if self.weights is not None or isinstance(groups, Members):
            return None
        columns = ranking.values, self.labels, groups.ids, ranking.predictions
        settings = ranking.rule, ranking.cut, ranking.num_classes, self.positive_class
        return ScoredRows(*columns, *settings, groups.first, len(groups.names), groups.unknown)

    @cached_property
    def ranked(self) -> Ranked:
        with scores_named(self.kind):
            return rank(self.ranking, self.labels, self.positive_class, self.groups, self.weights)

    @property
    def is_ranked(self) -> bool:
        return "ranked" in vars(self)

    @property
    def has_one_score(self) -> bool:
        return self.ranking.predictions is None

    def is_positive(self) -> Tensor:
        """Whether each of the ranked rows is of the positive class."""
        return self.labels.index_select(0, self.ranked.order).long() == self.positive_class


def read_inputs(
    labels: Column,
    groups: AnyGroups,
    *,
    predictions: Column | None,
    cut: float | None,
    positive_class: int,
    unknown_group: UnknownGroup,
    weights: Column | None,
    label_cut: float | None,
    will_rank: bool = False,
    points: int | None = 1,
    **kinds: Column | None,
) -> Inputs:
    """`points` is how many values an op will hold for each group; None for up to one a row."""
    kind, column = given_kind(**kinds)
    device = common_device(column, labels, groups, predictions, weights)
    with scores_named(kind):
        ranking = read_ranking(kind, column, predictions, cut, device)
    rows = len(ranking.values)
    if will_rank or weights is not None or may_overlap(groups):
        check_between("the number of rows", rows, 0, MAX_RANKED_ROWS)
    coded = read_any_groups(groups, rows, device, unknown_group, points or rows)
    return Inputs(
        kind,
        ranking,
        read_labels(labels, rows, device, label_cut),
        coded,
        read_weights(weights, rows, device),
        whole_number("positive_class", positive_class, 0, ranking.num_classes - 1),
    )
