"""A rule that flags, clears or defers each row, stated in the user's own score units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.inputs import RuleDecisions
from fairsel_fast.decisions import views
from fairsel_fast.decisions.certificate import Certificate
from fairsel_fast.decisions.decided import Decided
from fairsel_fast.decisions.origin import (
    Origin,
    ScoreColumns,
    check_column_order,
    columns_from_dict,
    frame_columns,
)
from fairsel_fast.decisions.policy import BUDGET, check_task, probability, read_limits
from fairsel_fast.decisions.review import Review
from fairsel_fast.decisions.sample import read_sample
from fairsel_fast.decisions.scale import Scale, Scored, given_for_rule, read_scored
from fairsel_fast.decisions.storage import load_json, number_from_json, number_to_json, save_json
from fairsel_fast.inputs.columns import Column, as_array, common_device, number
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.input_warnings import warn_of_order
from fairsel_fast.inputs.scores import KINDS, GivenScores, ScoreArguments, given_kind, kind_named
from fairsel_fast.metrics.decisions import DECISIONS, DecisionCounts
from fairsel_fast.metrics.measurements import read_and_rank
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.uncertainty.harms import Harm, disparities

if TYPE_CHECKING:
    from fairsel_fast.decisions.check import RuleCheck

FORMAT, VERSION = "fairsel threshold rule", 2
_SCORE_KEYWORDS = ScoreArguments.__optional_keys__


@dataclass(frozen=True)
class ThresholdRule:
    """Flags a row that is predicted positive and clears any other, if it is sure enough.

    :func:`certify_threshold` and :func:`budget_threshold` make one, or write your own:
    ``ThresholdRule("probs", clear=0.08, flag=0.93)``. Rules are equal if they decide alike.

    Attributes:
        kind: the keyword that holds the scores: logits, probs, scores or confidence; or
            correct, for the confidence of answers that are only right or wrong.
        clear, flag: the cut-offs, which a row may equal. None defers that whole side. With
            one score a row they are scores, and may lie on either side of the cut; otherwise they
            are confidences: the user's own, the top probability, or the kappa of class logits.
        cut: the score above which the model predicts 1, if there is one score a row.
        classes: the number of columns, if there is one for each class.
        counts, certificate, review: what was found on the rows that the rule was chosen on.
            `unlabelled` takes the place of `counts` if they had no labels.
        columns, origin: where a file held the scores, by keyword, and how the rest was read.
    """

    kind: str
    _: KW_ONLY
    clear: float | None
    flag: float | None
    cut: float | None = None
    classes: int | None = None
    positive_class: int = 1
    counts: DecisionCounts | None = field(default=None, compare=False, repr=False)
    certificate: Certificate | None = field(default=None, compare=False, repr=False)
    review: Review | None = field(default=None, compare=False, repr=False)
    columns: ScoreColumns | None = field(default=None, compare=False, repr=False)
    unlabelled: Decided | None = field(default=None, compare=False, repr=False)
    origin: Origin | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.cut is None and self.classes is None:
            object.__setattr__(self, "cut", kind_named(self.kind).usual_cut)
        for name in ("clear", "flag", "cut"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, number(name, value))
        scale = self.scale
        object.__setattr__(self, "positive_class", int(self.positive_class))
        object.__setattr__(self, "classes", self.classes and int(self.classes))
        scale.check_cutoffs(self.clear, self.flag)

    @classmethod
    def on(cls, scale: Scale, clear: float | None, flag: float | None) -> ThresholdRule:
        return cls(clear=clear, flag=flag, **scale.to_dict())

    @property
    def scale(self) -> Scale:
        return Scale(kind_named(self.kind), self.cut, self.classes, self.positive_class)

    @property
    def moves_cut(self) -> bool:
        """Whether it flags rows that the model predicts negative, or clears predicted positives."""
        return self.scale.moved_cut(self.clear, self.flag) != self.cut

    @property
    def threshold(self) -> float | None:
        """The least confidence that is accepted, in the curves' units; None if there is none."""
        cutoffs = (value for value in (self.clear, self.flag) if value is not None)
        return 0.0 if self.moves_cut else min(map(self.scale.threshold, cutoffs), default=None)

    @property
    def decided(self) -> Decided | None:
        """What it did to the rows that it was chosen on, whatever their labels."""
        return self.unlabelled if self.counts is None else Decided.of(self.counts)

    @property
    def coverage(self) -> float | None:
        """The accepted share of the rows that the rule was chosen on."""
        return None if (decided := self.decided) is None else decided.coverage

    @keywords_of(ScoreArguments, without=["uncertainty", "loss"])
    def accept(self, **scores: Any) -> Tensor:
        """For each row, whether it is flagged or cleared rather than deferred.

        Name the scores as for the metrics, such as ``logits=z``. They must be of the rule's kind.
        """
        column = scores.get("confidence")
        if (
            self.kind == "confidence"
            and self.clear == self.flag
            and column is not None
            and scores.get("predictions") is None
        ):
            rows = len(as_array(self.kind, column))
            scores["predictions"] = torch.zeros(rows, dtype=torch.uint8)  # They make no difference.
        return self.accept_on(self.read(**scores))

    @keywords_of(ScoreArguments, without=["uncertainty", "loss"])
    def decide(self, **scores: Any) -> Tensor:
        """For each row, 0 if it is flagged, 1 if it is cleared and 2 if it is deferred."""
        return self.decide_on(self.read(**scores))

    @keywords_of(ScoreArguments, without=["uncertainty", "loss"])
    def count(
        self,
        labels: Column | None,
        groups: AnyGroups | None = None,
        *,
        weights: Column | None = None,
        label_cut: float | None = None,
        unknown_group: UnknownGroup = None,
        **scores: Any,
    ) -> DecisionCounts:
        """What the rule does to labelled rows, such as those of a later month."""
        rows = self.read(**scores)
        sample = read_sample(
            rows, labels, groups, label_cut=label_cut, unknown_group=unknown_group, weights=weights
        )
        return DecisionCounts.of(sample.count(self.accept_on(rows)).decided)

    @keywords_of(ScoreArguments, without=["uncertainty", "loss"])
    def check(
        self,
        labels: Column | None = None,
        groups: AnyGroups | None = None,
        *,
        max_risk: Mapping[str, float] | None = None,
        review_budget: float | None = None,
        delta: float = 0.05,
        clusters: Column | None = None,
        label_cut: float | None = None,
        unknown_group: UnknownGroup = None,
        **scores: Any,
    ) -> RuleCheck:
        """Each group's rates on later rows beside the rule's limits, and how its shares have moved.

        The result is false if a limit is broken beyond chance. While all hold, the chance of that
        is at most `delta`. Without labels, only the rates that need none can be checked.

        Args:
            max_risk, review_budget: limits to check in place of the rule's own.
        """
        from fairsel_fast.decisions.check import Promise, check_rule  # scipy.stats is slow to load.

        limits = self.certificate.policy if self.certificate else {}
        is_spent = review_budget is None and not (self.decided and self.decided.is_weighted)
        if self.review is not None and self.review.budget > 0 and is_spent:
            limits[BUDGET.name] = self.review.budget
        if max_risk is not None:
            budget = {name: x for name, x in limits.items() if name == BUDGET.name}
            limits = read_limits(max_risk) | budget
        if review_budget is not None:
            limits[BUDGET.name] = probability(BUDGET.name, review_budget)
        check_task(self.scale.kind, limits)
        tests = self.certificate.tests if self.certificate and max_risk is None else ()
        sample = read_sample(
            self.read(**scores),
            labels,
            groups,
            label_cut=label_cut,
            unknown_group=unknown_group,
            clusters=clusters,
            needs_labels=False,
        )
        if not len(sample):
            raise ValueError("there are no rows to check the rule on")
        promise = Promise(limits, self.decided, tests, is_spent and self.review is not None)
        return check_rule(sample, (self.clear, self.flag), promise, probability("delta", delta))

    @keywords_of(read_and_rank, without=["uncertainty", "loss"])
    def harms(
        self,
        labels: Column | None,
        groups: AnyGroups,
        *,
        level: float = 0.95,
        rates: Sequence[str] | None = None,
        **arguments: Any,
    ) -> list[Harm]:
        """As :meth:`Audit.harms`, for the rule's own decisions. It takes an audit's arguments."""
        self.check_positive_class(arguments.get("positive_class"))
        decisions = self.decisions_for(arguments)
        own: dict[str, Any] = {"cut": self.cut, "positive_class": self.positive_class}
        arguments.pop("min_count", None)  # An audit takes it, but no harm depends on it.
        inputs = read_and_rank(labels, groups, **arguments | own).under(decisions)
        return disparities(inputs, 1, level, rates).harms()

    def decisions_for(self, arguments: Mapping[str, Any]) -> RuleDecisions:
        """What an audit with these arguments needs in order to judge the rule."""
        rows = self.read(**{name: arguments[name] for name in arguments.keys() & _SCORE_KEYWORDS})
        if not (accepted := self.accept_on(rows)).any():
            raise ValueError("the rule defers every one of these rows, so it decides none to audit")
        return RuleDecisions(rows.predictions, accepted)

    def decide_on(self, rows: Scored) -> Tensor:
        return (~rows.flagged).long().masked_fill_(~self.accept_on(rows), 2)

    def accept_on(self, rows: Scored) -> Tensor:
        """`accept`, for rows that are read and checked already."""

        def reach(cutoff: float | None, flagged: bool) -> Tensor:
            if cutoff is None:
                return torch.zeros_like(rows.values, dtype=torch.bool)
            return rows.values >= cutoff if rows.scale.sign(flagged) > 0 else rows.values <= cutoff

        flagged = rows.flagged
        return (flagged & reach(self.flag, True)) | (~flagged & reach(self.clear, False))

    @keywords_of(ScoreArguments, without=["uncertainty", "loss"])
    def read(
        self, *, positive_class: int | None = None, **scores: Unpack[ScoreArguments]
    ) -> Scored:
        """New rows, checked against the rule's scale."""
        self.check_positive_class(positive_class)
        named: dict[str, Any] = dict(scores)
        own = self.scale.kind
        kind, column = given_kind(**{name: named.get(name) for name in KINDS})
        if kind.keyword != own.keyword:
            raise TypeError(
                f"the rule is in units of {own.keyword}=, and cannot take {kind.keyword}="
            )
        if (cut := named.get("cut")) is not None and number("cut", cut) != self.cut:
            raise ValueError(f"the rule's cut is {self.cut}, not {cut}")
        check_column_order(self.columns, frame_columns({own.keyword: column}), "rule")
        array = as_array(own.keyword, column)
        found = array.shape[1] if array.ndim == 2 else 1
        if found not in ([self.classes] if self.classes else [1, 1 + own.has_odds]):
            raise ValueError(f"the rule takes {self.classes or 1} {own.keyword} a row, not {found}")
        warn_of_order(**named)
        named |= {"cut": self.cut}
        given = GivenScores.of(named) if own.has_classes else given_for_rule(named)
        if given.kind is not own:
            raise TypeError(f"the rule goes with {own.companion}=, not {given.kind.companion}=")
        rows = read_scored(given, self.positive_class, common_device(*given.columns))
        if (moved := self.scale.moved_cut(self.clear, self.flag)) is None or moved == self.cut:
            return rows
        return replace(rows, predictions=(rows.values > moved).view(torch.uint8))

    def check_positive_class(self, given: int | None) -> None:
        if given not in (None, self.positive_class):
            raise ValueError(f"the rule's positive class is {self.positive_class}, not {given}")

    def clauses(self) -> dict[str, str]:
        """When to clear and to flag. The numbers are exact, so they can be typed elsewhere."""
        clear, flag, describe = self.clear, self.flag, self.scale.describe
        if not self.scale.kind.has_classes:
            return {"accept": describe(flag, True)}
        return {"clear": describe(clear, False, flag), "flag": describe(flag, True, clear)}

    def __str__(self) -> str:
        if self.clear is None and self.flag is None:
            return "defer every row"
        return (
            "".join(f"{verb} {rows}; " for verb, rows in self.clauses().items()) + "defer the rest"
        )

    def _repr_html_(self) -> str:
        decided = None if self.threshold is None else self.decided
        return views.rule_view(str(self), self.certificate, decided, self.decision_names)

    @property
    def decision_names(self) -> tuple[str, ...]:
        """Of what `decide` gives. An answer that is only right or wrong is accepted or deferred."""
        return DECISIONS if self.scale.kind.has_classes else ("accepted", *DECISIONS[1:])

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values. docs/thresholds.md describes the keys."""
        numbers = {"clear": self.clear, "flag": self.flag, "threshold": self.threshold}
        found: dict[str, Any] = {
            "counts": self.counts,
            "certificate": self.certificate,
            "review": self.review,
        }
        found |= {"unlabelled": self.unlabelled, "origin": self.origin}
        return {
            "format": FORMAT,
            "version": VERSION,
            "rule": str(self),
            **self.scale.to_dict(),
            **{key: value and number_to_json(value) for key, value in numbers.items()},
            "columns": self.columns and {key: list(names) for key, names in self.columns.items()},
            "coverage": json_value(self.coverage),
            **{key: value and value.to_dict() for key, value in found.items()},
        }

    def save(self, path: Path | str) -> None:
        save_json(path, FORMAT, VERSION, self.to_dict())

    @classmethod
    def load(cls, path: Path | str) -> ThresholdRule:
        return load_json(path, FORMAT, VERSION, cls._from_dict)

    @classmethod
    def _from_dict(cls, saved: dict[str, Any]) -> ThresholdRule:
        numbers = (saved[key] for key in ("clear", "flag", "cut"))
        clear, flag, cut = (None if value is None else number_from_json(value) for value in numbers)
        counts, certificate, review = map(saved.get, ("counts", "certificate", "review"))
        rule = cls(
            saved["kind"],
            clear=clear,
            flag=flag,
            cut=cut,
            classes=saved["classes"],
            positive_class=saved["positive_class"],
            counts=None if counts is None else _counts_from_dict(counts),
            certificate=None if certificate is None else Certificate.from_dict(certificate),
            review=None if review is None else Review.from_dict(review),
            columns=columns_from_dict(saved.get("columns")),
            unlabelled=(found := saved.get("unlabelled")) and Decided.from_dict(found),
            origin=Origin.from_dict(saved.get("origin")),
        )
        if saved["version"] == 1 and rule.moves_cut:
            raise ValueError("in version 1, clear and flag must each lie on its side of the cut")
        return rule


def name_decisions(decisions: Tensor, names: Sequence[str] = DECISIONS) -> NDArray[np.object_]:
    return np.asarray(np.array(names, dtype=object)[decisions.cpu().numpy()])


def tally_decisions(decisions: Tensor, names: Sequence[str] = DECISIONS) -> dict[str, int]:
    return dict(zip(names, decisions.bincount(minlength=3).tolist(), strict=True))


def _counts_from_dict(saved: dict[str, Any]) -> DecisionCounts:
    dtype = torch.int64 if isinstance(saved["counts"][0][0], int) else torch.float64
    groups = list(saved["groups"])
    try:
        counts = torch.tensor(saved["counts"], dtype=dtype).view(2, 3)
        by_group = torch.tensor(saved["group_counts"], dtype=dtype).view(len(groups), 2, 3)
    except RuntimeError as error:
        raise ValueError("its counts do not fit its groups") from error
    return DecisionCounts(counts, groups, by_group)
