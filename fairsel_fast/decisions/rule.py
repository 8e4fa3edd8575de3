"""A rule that flags, clears or defers each row, stated in the user's own score units."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.decisions.certificate import Certificate
from fairsel_fast.decisions.deployed import Deployed
from fairsel_fast.decisions.review import Review
from fairsel_fast.decisions.sample import read_sample
from fairsel_fast.decisions.scale import Scale, Scored, read_scored
from fairsel_fast.decisions.storage import load_json, number_from_json, number_to_json, save_json
from fairsel_fast.inputs.columns import Column, as_array, common_device, number
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import KINDS, GivenScores, ScoreArguments, given_kind, kind_named
from fairsel_fast.metrics.decisions import DECISIONS, DecisionCounts
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.uncertainty.harms import Harm

FORMAT, VERSION = "fairsel threshold rule", 1
_SCORE_KEYWORDS = ScoreArguments.__optional_keys__


@dataclass(frozen=True)
class ThresholdRule:
    """Flags a row that is predicted positive and clears any other, if it is sure enough.

    :func:`certify_threshold` and :func:`budget_threshold` make one, or write your own:
    ``ThresholdRule("probs", clear=0.08, flag=0.93)``. Rules are equal if they decide alike.

    Attributes:
        kind: the keyword that holds the scores: logits, probs, scores or confidence.
        clear, flag: the cut-offs, which a row may equal. None defers that whole side. With
            one score a row they are scores; otherwise they are confidences: the user's own, the
            top probability, or the kappa of class logits.
        cut: the score above which the prediction is 1, if there is one score a row.
        classes: the number of columns, if there is one for each class.
        counts, certificate, review: what was found on the rows that the rule was chosen on.
        columns: where a file held the scores, by keyword.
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
    columns: Mapping[str, Sequence[str]] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.cut is None and self.classes is None:
            object.__setattr__(self, "cut", kind_named(self.kind).usual_cut)
        for name in ("clear", "flag", "cut"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, number(name, value))
        scale = self.scale
        object.__setattr__(self, "positive_class", int(self.positive_class))
        object.__setattr__(self, "classes", self.classes and int(self.classes))
        for name, flagged, value in (("clear", False, self.clear), ("flag", True, self.flag)):
            if value is not None:
                scale.check_cutoff(name, value, flagged)

    @classmethod
    def on(cls, scale: Scale, clear: float | None, flag: float | None) -> "ThresholdRule":
        return cls(clear=clear, flag=flag, **scale.to_dict())

    @property
    def scale(self) -> Scale:
        return Scale(kind_named(self.kind), self.cut, self.classes, self.positive_class)

    @property
    def threshold(self) -> float | None:
        """The least confidence that is accepted, in the curves' units; None if there is none."""
        cutoffs = (value for value in (self.clear, self.flag) if value is not None)
        return min(map(self.scale.threshold, cutoffs), default=None)

    @property
    def coverage(self) -> float | None:
        """The accepted share of the rows that the rule was chosen on."""
        if self.counts is None:
            return None
        return float(self.counts.counts[:, :2].sum().double() / self.counts.counts.sum())

    def accept(self, **scores: Any) -> Tensor:
        """For each row, whether it is flagged or cleared rather than deferred.

        Name the scores as for the metrics, such as ``logits=z``. They must be of the rule's kind.
        """
        column, companion = scores.get(self.kind), kind_named(self.kind).companion
        if (
            companion
            and column is not None
            and scores.get(companion) is None
            and self.clear == self.flag
        ):
            rows = len(as_array(self.kind, column))
            scores[companion] = torch.zeros(rows, dtype=torch.uint8)  # They make no difference.
        return self.accept_on(self.read(**scores))

    def decide(self, **scores: Any) -> Tensor:
        """For each row, 0 if it is flagged, 1 if it is cleared and 2 if it is deferred."""
        return self.decide_on(self.read(**scores))

    def count(
        self,
        labels: Column,
        groups: AnyGroups,
        *,
        weights: Column | None = None,
        label_cut: float | None = None,
        unknown_group: UnknownGroup = None,
        **scores: Any,
    ) -> DecisionCounts:
        """What the rule does to labelled rows, such as those of a later month."""
        rows = self.read(**scores)
        sample = read_sample(rows, labels, groups, weights, label_cut, unknown_group)
        return sample.count(self.accept_on(rows))

    def harms(
        self, labels: Column, groups: AnyGroups, *, level: float = 0.95, **arguments: Any
    ) -> list[Harm]:
        """As :meth:`Audit.harms`, for the rule's own decisions. It takes an audit's arguments."""
        return self.deployed(labels=labels, groups=groups, **arguments).disparities(level).harms()

    def deployed(self, **arguments: Any) -> Deployed:
        scores = {name: arguments.pop(name) for name in arguments.keys() & _SCORE_KEYWORDS}
        rows = self.read(**scores)
        return Deployed(rows, self.accept_on(rows), **arguments)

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

    def read(
        self,
        **scores: Unpack[ScoreArguments],
    ) -> Scored:
        """New rows, checked against the rule's scale."""
        named: dict[str, Any] = dict(scores)
        kind, column = given_kind(**{name: named.get(name) for name in KINDS})
        if kind.keyword != self.kind:
            raise TypeError(
                f"the rule is in units of {self.kind}=, and cannot take {kind.keyword}="
            )
        if (cut := named.get("cut")) is not None and number("cut", cut) != self.cut:
            raise ValueError(f"the rule's cut is {self.cut}, not {cut}")
        array = as_array(self.kind, column)
        if (found := array.shape[1] if array.ndim == 2 else 1) != (self.classes or 1):
            raise ValueError(f"the rule takes {self.classes or 1} {self.kind} a row, not {found}")
        given = GivenScores.of(named | {self.kind: array, "cut": self.cut})
        return read_scored(given, self.positive_class, common_device(*given.columns))

    def clauses(self) -> dict[str, str]:
        """When to clear and to flag. The numbers are exact, so they can be typed elsewhere."""
        sides = (("clear", self.clear, False), ("flag", self.flag, True))
        return {verb: self.scale.describe(cutoff, flagged) for verb, cutoff, flagged in sides}

    def __str__(self) -> str:
        if self.clear is None and self.flag is None:
            return "defer every row"
        clear, flag = self.clauses().values()
        return f"clear {clear}; flag {flag}; defer the rest"

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values. docs/thresholds.md describes the keys."""
        numbers = {"clear": self.clear, "flag": self.flag, "threshold": self.threshold}
        found = {"counts": self.counts, "certificate": self.certificate, "review": self.review}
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
    def load(cls, path: Path | str) -> "ThresholdRule":
        return load_json(path, FORMAT, VERSION, cls._from_dict)

    @classmethod
    def _from_dict(cls, saved: dict[str, Any]) -> "ThresholdRule":
        numbers = (saved[key] for key in ("clear", "flag", "cut"))
        clear, flag, cut = (None if value is None else number_from_json(value) for value in numbers)
        counts, certificate, review = map(saved.get, ("counts", "certificate", "review"))
        return cls(
            saved["kind"],
            clear=clear,
            flag=flag,
            cut=cut,
            classes=saved["classes"],
            positive_class=saved["positive_class"],
            counts=None if counts is None else _counts_from_dict(counts),
            certificate=None if certificate is None else Certificate.from_dict(certificate),
            review=None if review is None else Review.from_dict(review),
            columns=_columns_from_dict(saved.get("columns")),
        )


def name_decisions(decisions: Tensor) -> NDArray[np.object_]:
    return np.asarray(np.array(DECISIONS, dtype=object)[decisions.cpu().numpy()])


def tally_decisions(decisions: Tensor) -> dict[str, int]:
    return dict(zip(DECISIONS, decisions.bincount(minlength=3).tolist(), strict=True))


def _counts_from_dict(saved: dict[str, Any]) -> DecisionCounts:
    dtype = torch.int64 if isinstance(saved["counts"][0][0], int) else torch.float64
    groups = list(saved["groups"])
    try:
        counts = torch.tensor(saved["counts"], dtype=dtype).view(2, 3)
        by_group = torch.tensor(saved["group_counts"], dtype=dtype).view(len(groups), 2, 3)
    except RuntimeError as error:
        raise ValueError("its counts do not fit its groups") from error
    return DecisionCounts(counts, groups, by_group)


def _columns_from_dict(saved: Any) -> dict[str, list[str]] | None:
    for names in (saved or {}).values():
        if not (isinstance(names, list) and names and all(isinstance(x, str) for x in names)):
            raise ValueError(f"expected a list of column names, not {names!r}")
    return saved or None
