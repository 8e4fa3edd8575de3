"""A rule that flags, clears or defers each row, stated in the user's own score units."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.common.wording import listed
from fairsel_fast.counts.inputs import RuleDecisions
from fairsel_fast.counts.table import Counts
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
from fairsel_fast.decisions.sample import Sample, read_sample
from fairsel_fast.decisions.scale import Cutoffs, Scale, Scored, given_for_rule, read_scored
from fairsel_fast.decisions.sql import SqlRule, rule_as_sql
from fairsel_fast.decisions.storage import load_json, number_from_json, number_to_json, save_json
from fairsel_fast.decisions.watching.labelling import (
    LABEL_CHANCE,
    TO_LABEL,
    Labelling,
    filled_labels,
)
from fairsel_fast.inputs.columns import Column, as_array, common_device, number
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.input_warnings import warn_of_order
from fairsel_fast.inputs.scores import KINDS, GivenScores, ScoreArguments, given_kind, kind_named
from fairsel_fast.metrics.decisions import CLEARED, DECISIONS, FLAGGED, DecisionCounts
from fairsel_fast.metrics.measurements import read_and_rank
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.uncertainty.harms import Harm, disparities
from fairsel_fast.ops.checks import MAX_ROWS, whole_number

if TYPE_CHECKING:
    from fairsel_fast.decisions.watching.check import Promise, RuleCheck
    from fairsel_fast.decisions.watching.spot_check import SpotCheck

FORMAT, VERSION = "fairsel threshold rule", 3
# A reader of version 2 ignores unknown keys, so only a new version stops it from giving every row
# the fallback cut-offs. Rules without `by` keep the version that it reads correctly.
_VERSION_WITHOUT_BY = 2
_ROW_KEYWORDS = ScoreArguments.__optional_keys__ | {"by"}


class _ByArgument(TypedDict, total=False):
    by: Column | None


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
        by: the cut-offs (clear, flag) for values of a column, by the values' text. Any other value
            falls back to `clear` and `flag`. New rows then need ``by=``, their column.
        by_column: that column's name in a file or a data frame, if it is known.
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
    by: Mapping[str, Cutoffs] | None = field(default=None, hash=False)
    by_column: str | None = field(default=None, compare=False)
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
        if self.by is not None:
            by = {
                str(value): tuple(x if x is None else number("by", x) for x in (clear, flag))
                for value, (clear, flag) in self.by.items()
            }
            object.__setattr__(self, "by", by)
        for pair in self._all_cutoffs():
            scale.check_cutoffs(*pair)

    @classmethod
    def on(
        cls, scale: Scale, clear: float | None, flag: float | None, by: Any = None
    ) -> ThresholdRule:
        return cls(clear=clear, flag=flag, by=by, **scale.to_dict())

    def _all_cutoffs(self) -> list[Cutoffs]:
        return [(self.clear, self.flag), *(self.by or {}).values()]

    def _for_each_row(self, rows: Scored, pick: Callable[..., float | None]) -> Tensor | float:
        """What `pick` makes of each row's two cut-offs, with NaN in place of None."""
        fallback = self.clear, self.flag
        if self.by is None or rows.by is None:
            return math.nan if (value := pick(*fallback)) is None else value
        keys = self.keys_for(rows.by.names)
        picked = [pick(*(fallback if key is None else self.by[key])) for key in keys]
        return torch.from_numpy(np.array(picked, float)).to(rows.values.device)[rows.by.ids]

    def keys_for(self, values: Sequence[str]) -> list[str | None]:
        """The key in `by` for each value, or None where it falls back."""
        own = self.by or {}
        respelled = {_plain_spelling(key): key for key in own}
        return [x if x in own else respelled.get(_plain_spelling(x)) for x in values]

    @property
    def scale(self) -> Scale:
        return Scale(kind_named(self.kind), self.cut, self.classes, self.positive_class)

    @property
    def moves_cut(self) -> bool:
        """Whether it flags rows that the model predicts negative, or clears predicted positives."""
        return any(self.scale.moved_cut(*pair) != self.cut for pair in self._all_cutoffs())

    @property
    def threshold(self) -> float | None:
        """The least confidence that is accepted, in the curves' units; None if there is none."""
        cutoffs = (value for pair in self._all_cutoffs() for value in pair if value is not None)
        return 0.0 if self.moves_cut else min(map(self.scale.threshold, cutoffs), default=None)

    @property
    def decided(self) -> Decided | None:
        """What it did to the rows that it was chosen on, whatever their labels."""
        return self.unlabelled if self.counts is None else Decided.of(self.counts)

    @property
    def coverage(self) -> float | None:
        """The accepted share of the rows that the rule was chosen on."""
        return None if (decided := self.decided) is None else decided.coverage

    @keywords_of(ScoreArguments, _ByArgument, without=["uncertainty", "loss"])
    def accept(self, **scores: Any) -> Tensor:
        """For each row, whether it is flagged or cleared rather than deferred.

        Name the scores as for the metrics, such as ``logits=z``. They must be of the rule's kind.
        A rule with cut-offs by value also takes ``by=``, as all its methods do.
        """
        column = scores.get("confidence")
        if (
            self.kind == "confidence"
            and all(clear == flag for clear, flag in self._all_cutoffs())
            and column is not None
            and scores.get("predictions") is None
        ):
            rows = len(as_array(self.kind, column))
            scores["predictions"] = torch.zeros(rows, dtype=torch.uint8)  # They make no difference.
        return self.accept_on(self.read(**scores))

    @keywords_of(ScoreArguments, _ByArgument, without=["uncertainty", "loss"])
    def decide(self, **scores: Any) -> Tensor:
        """For each row, 0 if it is flagged, 1 if it is cleared and 2 if it is deferred."""
        return self.decide_on(self.read(**scores))

    @keywords_of(ScoreArguments, _ByArgument, without=["uncertainty", "loss"])
    def count(
        self,
        labels: Column | None,
        groups: AnyGroups | None = None,
        *,
        weights: Column | None = None,
        counts: Column | None = None,
        label_cut: float | None = None,
        unknown_group: UnknownGroup = None,
        **scores: Any,
    ) -> DecisionCounts:
        """What the rule does to labelled rows, such as those of a later month."""
        rows = self.read(**scores)
        sample = read_sample(
            rows,
            labels,
            groups,
            label_cut=label_cut,
            unknown_group=unknown_group,
            weights=weights,
            counts=counts,
        )
        return DecisionCounts.of(self.count_on(sample))

    def count_on(self, sample: Sample) -> Counts:
        rows = self._with_own_predictions(sample.rows)
        return replace(sample, rows=rows).count(self.accept_on(rows)).decided

    @keywords_of(ScoreArguments, _ByArgument, without=["uncertainty", "loss"])
    def check(
        self,
        labels: Column | None = None,
        groups: AnyGroups | None = None,
        *,
        max_risk: Mapping[str, float] | None = None,
        review_budget: float | None = None,
        delta: float = 0.05,
        label_chance: Column | None = None,
        to_label: Column | None = None,
        counts: Column | None = None,
        clusters: Column | None = None,
        label_cut: float | None = None,
        unknown_group: UnknownGroup = None,
        **scores: Any,
    ) -> RuleCheck:
        """Each group's rates on later rows beside the rule's limits, and how its shares have moved.

        The result is false if a limit is broken beyond chance. While all hold, the chance of that
        is at most `delta`. Without labels, only the rates that need none can be checked. That is
        for one look; :class:`Monitor` is for many.

        Args:
            labels: NaN or None marks a row that has no label.
            label_chance, to_label: the two columns of :meth:`spot_check`. The first is enough if
                only the rows that were drawn have a label.
            max_risk, review_budget: limits to check in place of the rule's own.
        """
        from fairsel_fast.decisions.watching.check import check_rule  # scipy.stats loads slowly.

        promise, delta = self.promise(max_risk, review_budget), probability("delta", delta)
        rows = self.read_later_rows(
            labels,
            groups,
            label_chance=label_chance,
            to_label=to_label,
            counts=counts,
            clusters=clusters,
            label_cut=label_cut,
            unknown_group=unknown_group,
            **scores,
        )
        return check_rule(*rows, promise, delta)

    def promise(self, max_risk: Mapping[str, float] | None, review_budget: float | None) -> Promise:
        """The rule's own limits, or those that are given in their place."""
        from fairsel_fast.decisions.watching.check import Promise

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
        return Promise(limits, self.decided, tests, is_spent and self.review is not None)

    @keywords_of(check, without=["max_risk", "review_budget", "delta"])
    def read_later_rows(
        self, labels: Column | None = None, groups: AnyGroups | None = None, **columns: Any
    ) -> tuple[Sample, Tensor, Labelling | None]:
        """The checked rows, their decisions and, unless each has a label, how they came by one."""
        chances = [columns.pop(name, None) for name in (LABEL_CHANCE, TO_LABEL)]
        names = "counts", "clusters", "label_cut", "unknown_group"
        facts = {name: columns.pop(name, None) for name in names}
        labelled = None
        if (correct := columns.get("correct")) is not None:
            everyone = torch.ones(len(as_array("correct", correct)))
            columns["correct"], labelled = filled_labels(correct, everyone)
        rows = self.read(**columns)
        if labels is not None:
            labels, labelled = filled_labels(labels, rows.predictions)
        sample = read_sample(rows, labels, groups, **facts, needs_labels=False)
        if not sample.num_rows:
            raise ValueError("there are no rows to check the rule on")
        decisions = self.decide_on(rows)
        labelling = Labelling.of(decisions, labelled, *chances) if sample.has_labels else None
        if labelling is not None and sample.counts is not None:
            raise ValueError("a table of counts needs a label on every line, and takes no chances")
        if labelling is not None:
            clears, flags = (set(x) != {None} for x in zip(*self._all_cutoffs(), strict=True))
            made = [FLAGGED] * flags + [CLEARED] * (clears and self.scale.kind.has_classes)
            labelling = labelling.checked(sample, decisions, made)
        elif sample.has_labels and self.decided is not None:
            labelling = Labelling.if_filtered(sample, decisions, self.decided.counts)
        if labelling is None or sample.clusters is None:
            return sample, decisions, labelling
        if labelling.lacking or not labelling.is_assumed:
            raise ValueError(
                "with clusters, the labelled rows must be a plain random sample of all rows; "
                "keep one row of each cluster, and leave the clusters out"
            )
        used = np.flatnonzero(labelling.used)
        return sample.take(used), decisions.cpu()[used], None

    @keywords_of(ScoreArguments, _ByArgument, without=["uncertainty", "loss"])
    def spot_check(
        self,
        share: float,
        groups: AnyGroups | None = None,
        *,
        min_labels: int = 0,
        unknown_group: UnknownGroup = None,
        **scores: Any,
    ) -> SpotCheck:
        """Marks every deferred row for labelling, and each other row with a chance of `share`.

        Args:
            min_labels: a group's chance is raised until about this many of its accepted rows are
                marked.
        """
        from fairsel_fast.decisions.watching.spot_check import draw_spot_check

        if not 0 < number("spot_check", share) <= 1:
            raise ArgumentError("spot_check", f"must be a share such as 0.01, not {share}")
        min_labels = whole_number("min_labels", min_labels, 0, MAX_ROWS)
        if min_labels and groups is None and self.certificate and len(self.certificate.tests) > 1:
            raise ArgumentError("min_labels", "needs each row's group")
        read = self.read_later_rows(None, groups, unknown_group=unknown_group, **scores)[:2]
        return draw_spot_check(
            *read, share, min_labels, self.promise(None, None).limits, self.counts
        )

    def sql(self, score: str | Sequence[str] | None = None, prediction: str | None = None) -> str:
        """One SQL expression that gives 'flagged', 'cleared' or 'deferred' as `decide` does.

        It is NULL where the score is missing. The arguments name the columns, if they are not those
        that the rule was chosen on.
        """
        own = self.columns or {}
        names = [score] if isinstance(score, str) else score or own.get(self.scale.kind.keyword, ())
        words = self.origin.classes if self.origin else ()
        cutoffs = (self.clear, self.flag), self.by, self.by_column
        rule = SqlRule(self.scale, *cutoffs, self.decision_names, words)
        return rule_as_sql(rule, names, prediction or next(iter(own.get("predictions", ())), None))

    @keywords_of(read_and_rank, _ByArgument, without=["uncertainty", "loss"])
    def harms(
        self,
        labels: Column | None,
        groups: AnyGroups,
        *,
        level: float = 0.95,
        rates: Sequence[str] | None = None,
        label_chance: Column | None = None,
        to_label: Column | None = None,
        **arguments: Any,
    ) -> list[Harm]:
        """As :meth:`Audit.harms`, for the rule's own decisions. It takes an audit's arguments.

        Labels may be missing, as for :meth:`check`.
        """
        self.check_positive_class(arguments.get("positive_class"))
        arguments |= {"labels": labels}
        decisions = self.decisions_for(arguments, label_chance, to_label)
        arguments.pop("by", None)
        own: dict[str, Any] = {"cut": self.cut, "positive_class": self.positive_class}
        arguments.pop("min_count", None)  # An audit takes it, but no harm depends on it.
        inputs = read_and_rank(groups=groups, **arguments | own).under(decisions)
        return disparities(inputs, 1, level, rates).harms()

    def decisions_for(
        self,
        arguments: dict[str, Any],
        label_chance: Column | None = None,
        to_label: Column | None = None,
    ) -> RuleDecisions:
        """What an audit with these arguments needs in order to judge the rule.

        If only some rows have labels, `arguments` is changed to weigh them by their chances.
        """
        facts = _ROW_KEYWORDS | {"labels", "groups", "label_cut", "unknown_group"}
        given = {key: arguments[key] for key in arguments.keys() & facts}
        name, labelled = "labels" if arguments.get("correct") is None else "correct", None
        if name == "correct":
            everyone = torch.ones(len(as_array(name, arguments[name])))
            arguments[name], labelled = filled_labels(arguments[name], everyone)
        rows = self.read(**{key: arguments[key] for key in arguments.keys() & _ROW_KEYWORDS})
        if not (accepted := self.accept_on(rows)).any():
            raise ValueError("the rule defers every one of these rows, so it decides none to audit")
        if name == "labels" and arguments.get(name) is not None:
            arguments[name], labelled = filled_labels(arguments[name], rows.predictions)
        decisions = self.decide_on(rows)
        if Labelling.of(decisions, labelled, label_chance, to_label) is None:
            return RuleDecisions(rows.predictions, accepted)
        if arguments.get("weights") is not None or arguments.get("counts") is not None:
            raise ValueError(
                "rows with chances of a label, or with no label, take no other weights"
            )
        *_, labelling = self.read_later_rows(**given, label_chance=label_chance, to_label=to_label)
        assert labelling is not None
        arguments["weights"] = labelling.weights(decisions)
        return RuleDecisions(rows.predictions, accepted, labelling.presence is None)

    def decide_on(self, rows: Scored) -> Tensor:
        return (~rows.flagged).long().masked_fill_(~self.accept_on(rows), 2)

    def accept_on(self, rows: Scored) -> Tensor:
        """`accept`, for rows that are read and checked already."""

        def reach(flagged: bool) -> Tensor:  # No score reaches a cut-off of NaN.
            cutoff = self._for_each_row(rows, lambda clear, flag: flag if flagged else clear)
            return rows.values >= cutoff if rows.scale.sign(flagged) > 0 else rows.values <= cutoff

        return (rows.flagged & reach(True)) | (~rows.flagged & reach(False))

    @keywords_of(ScoreArguments, _ByArgument, without=["uncertainty", "loss"])
    def read(
        self,
        *,
        positive_class: int | None = None,
        by: Column | None = None,
        **scores: Unpack[ScoreArguments],
    ) -> Scored:
        """New rows, checked against the rule's scale."""
        if by is None and self.by is not None:
            column_name = repr(self.by_column) if self.by_column else "a column"
            raise TypeError(f"the rule's cut-offs differ by {column_name}; pass its values as by=")
        if by is not None and self.by is None:
            raise TypeError("the rule has the same cut-offs for every row, and takes no by=")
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
        width = array.shape[1] if array.ndim == 2 else 1
        if width not in ([self.classes] if self.classes else [1, 1 + own.has_odds]):
            raise ValueError(f"the rule takes {self.classes or 1} {own.keyword} a row, not {width}")
        warn_of_order(**named, by=by)
        named |= {"cut": self.cut}
        given = GivenScores.of(named) if own.has_classes else given_for_rule(named)
        if given.kind is not own:
            raise TypeError(f"the rule goes with {own.companion}=, not {given.kind.companion}=")
        rows = read_scored(given, self.positive_class, common_device(*given.columns))
        return self._with_own_predictions(rows if by is None else rows.with_by(by))

    def _with_own_predictions(self, rows: Scored) -> Scored:
        if not self.moves_cut:
            return rows
        cut = self._for_each_row(rows, self.scale.moved_cut)
        return replace(rows, predictions=(rows.values > cut).view(torch.uint8))

    def check_positive_class(self, given: int | None) -> None:
        if given not in (None, self.positive_class):
            raise ValueError(f"the rule's positive class is {self.positive_class}, not {given}")

    def clauses(self) -> dict[str, str]:
        """When to clear and to flag. The numbers are exact, so they can be typed elsewhere."""
        clear, flag, describe = self.clear, self.flag, self.scale.describe
        if not self.scale.kind.has_classes:
            return {"accept": describe(flag, True)}
        return {"clear": describe(clear, False, flag), "flag": describe(flag, True, clear)}

    def fallback_notes(self, values: Sequence[str]) -> list[str]:
        """Names the values that have no cut-offs of their own, since one may be misspelled."""
        others = [x for x, key in zip(values, self.keys_for(values), strict=True) if key is None]
        return [f"These values get the fallback cut-offs: {listed(others, 5)}."] * bool(others)

    def for_value(self, value: object) -> ThresholdRule:
        """The plain rule that decides the rows with this value of `by`."""
        [key] = self.keys_for([str(value)])
        clear, flag = (self.clear, self.flag) if key is None else (self.by or {})[key]
        return ThresholdRule.on(self.scale, clear, flag)

    def __str__(self) -> str:
        if self.by:
            own = "".join(f"for {value!r}, {self.for_value(value)}. " for value in self.by)
            others = ThresholdRule.on(self.scale, self.clear, self.flag)
            return f"{own}for any other value, {others}".replace(". for ", ". For ")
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
        """The names of the codes that `decide` gives. An answer with no class is "accepted"."""
        return DECISIONS if self.scale.kind.has_classes else ("accepted", *DECISIONS[1:])

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values. docs/thresholds.md describes the keys."""
        numbers = {"clear": self.clear, "flag": self.flag, "threshold": self.threshold}
        by = {
            value: {"clear": clear and number_to_json(clear), "flag": flag and number_to_json(flag)}
            for value, (clear, flag) in (self.by or {}).items()
        }
        record: dict[str, Any] = {
            "counts": self.counts,
            "certificate": self.certificate,
            "review": self.review,
        }
        record |= {"unlabelled": self.unlabelled, "origin": self.origin}
        return {
            "format": FORMAT,
            "version": _VERSION_WITHOUT_BY if self.by is None else VERSION,
            "rule": str(self),
            **self.scale.to_dict(),
            **{key: value and number_to_json(value) for key, value in numbers.items()},
            **({} if self.by is None else {"by_column": self.by_column, "by": by}),
            "columns": self.columns and {key: list(names) for key, names in self.columns.items()},
            "coverage": json_value(self.coverage),
            **{key: value and value.to_dict() for key, value in record.items()},
        }

    def save(self, path: Path | str) -> None:
        save_json(path, FORMAT, VERSION, self.to_dict())

    @classmethod
    def load(cls, path: Path | str) -> ThresholdRule:
        return load_json(path, FORMAT, VERSION, cls.from_dict)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> ThresholdRule:
        def read(entry: dict[str, Any], key: str) -> float | None:
            return None if entry[key] is None else number_from_json(entry[key])

        clear, flag, cut = (read(saved, key) for key in ("clear", "flag", "cut"))
        by = by_column = None
        if saved["version"] > _VERSION_WITHOUT_BY:
            by = {value: (read(x, "clear"), read(x, "flag")) for value, x in saved["by"].items()}
            if not isinstance(by_column := saved["by_column"], str | None):
                raise ValueError(f"{by_column!r} cannot be a column's name")
        counts, certificate, review = map(saved.get, ("counts", "certificate", "review"))
        rule = cls(
            saved["kind"],
            clear=clear,
            flag=flag,
            by=by,
            by_column=by_column,
            cut=cut,
            classes=saved["classes"],
            positive_class=saved["positive_class"],
            counts=None if counts is None else _counts_from_dict(counts),
            certificate=None if certificate is None else Certificate.from_dict(certificate),
            review=None if review is None else Review.from_dict(review),
            columns=columns_from_dict(saved.get("columns")),
            unlabelled=(record := saved.get("unlabelled")) and Decided.from_dict(record),
            origin=Origin.from_dict(saved.get("origin")),
        )
        if saved["version"] == 1 and rule.moves_cut:
            raise ValueError("in version 1, clear and flag must each lie on its side of the cut")
        return rule


def _plain_spelling(value: str) -> str:
    """Writers disagree on how to print True and 1.0, so a value is also looked up without that."""
    if value.lower() in ("true", "false"):
        return value.lower()
    return re.sub(r"^(-?\d+)\.0$", r"\1", value)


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
