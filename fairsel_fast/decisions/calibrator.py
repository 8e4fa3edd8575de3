"""Calibration by group: a map for each group from the model's score to a probability."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.common.display import Paragraph, notebook_html
from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.decisions import views
from fairsel_fast.decisions.calibration_maps import MAPS, Array, Map, Tally
from fairsel_fast.decisions.fitted_rows import WARNING, FittedRows, row_keys
from fairsel_fast.decisions.origin import (
    Origin,
    ScoreColumns,
    check_column_order,
    columns_from_dict,
    frame_columns,
)
from fairsel_fast.decisions.storage import load_json, number_from_json, number_to_json, save_json
from fairsel_fast.inputs.columns import Column, class_ids, common_device, number
from fairsel_fast.inputs.groups import GroupName, NamedGroups, UnknownGroup, no_groups, read_groups
from fairsel_fast.inputs.input_warnings import warn_of_order, warn_of_scores, warn_user
from fairsel_fast.inputs.scores import ScoreKind, given_kind, kind_named, one_value_a_row
from fairsel_fast.ops.checks import MAX_ROWS, check_ids, whole_number

FORMAT, VERSION = "fairsel calibrator", 2
MIN_GROUP_SIZE = 50
# Values past these stand in for infinity, as a mask's -1e9 does, and would flatten a fit.
AS_INFINITE = {"logits": 1e6, "scores": 1e100}
CPU = torch.device("cpu")


@dataclass(frozen=True)
class GroupFit:
    rows: int
    positives: int
    map: Map | None  # None where the group takes the pooled map.


class GroupCalibrator:
    """Platt or isotonic maps for a binary label, one for each group.

    It changes decisions, needs each row's group at prediction time, and must be fitted on labelled
    rows like those met in use, which the model was not trained on.

    The pooled map, fitted on all rows, serves a group that has fewer than `min_group_size` rows or
    only one label, and any group that fitting did not see.

    Attributes:
        kind, cut: the kind of score that it was fitted on, and any cut that came with it.
        columns, origin: where a file held the scores, by keyword, and how the rest was read.
    """

    def __init__(
        self, method: Literal["platt", "isotonic"] = "platt", min_group_size: int = MIN_GROUP_SIZE
    ) -> None:
        if not isinstance(method, str) or method not in MAPS:
            raise ArgumentError("method", f"must be {' or '.join(map(repr, MAPS))}, not {method!r}")
        self.method = method
        self.min_group_size = whole_number("min_group_size", min_group_size, 1, MAX_ROWS)
        self.units = "logits"  # What the maps read: logits, or scores on the user's own scale.
        self.limits = (-math.inf, math.inf)  # Values are clipped to these first.
        self.pooled: Map | None = None
        self.groups: dict[GroupName, GroupFit] = {}
        self.kind: ScoreKind | None = None
        self.cut: float | None = None
        self.columns: ScoreColumns | None = None
        self.origin: Origin | None = None
        self._fitted_rows: FittedRows | None = None

    def fit(
        self,
        labels: Column,
        groups: Column | NamedGroups | None = None,
        *,
        logits: Column | None = None,
        probs: Column | None = None,
        scores: Column | None = None,
        cut: float | None = None,
        unknown_group: UnknownGroup = None,
    ) -> Self:
        """`scores` have any scale that rises with label 1. Unknown rows join the pooled map.

        `cut` is the score above which the model predicts 1. It is kept for :meth:`predict`.
        """
        kind, column = given_kind(logits=logits, probs=probs, scores=scores)
        if cut is not None:
            kind.check_cut(cut := number("cut", cut))
        units, values = _read(kind, column)
        label_ids = class_ids("labels", labels, len(values), CPU)
        check_ids("labels", label_ids, 2)
        warn_of_order(labels=labels, groups=groups, **{kind.keyword: column})
        warn_of_scores(kind.rank(one_value_a_row(kind, column, CPU), cut, None), label_ids)
        positive = label_ids.numpy() == 1
        if not 0 < positive.sum() < len(positive):
            reason = f"every label is {int(positive[0])}" if len(positive) else "there are no rows"
            raise ValueError(f"calibration needs rows of both labels, but {reason}")

        self._fitted_rows = FittedRows.of(row_keys([values]))
        limits = _limits(values, AS_INFINITE[units])
        values, fit_map, fits = values.clip(*limits), MAPS[self.method].fit, {}
        for name, rows in _members(groups, len(values), unknown_group):
            positives = int(positive[rows].sum())
            enough = len(rows) >= self.min_group_size and 0 < positives < len(rows)
            own = fit_map(Tally.of(values[rows], positive[rows])) if enough else None
            fits[name] = GroupFit(len(rows), positives, own)
        self.pooled = fit_map(Tally.of(values, positive))
        self.units, self.limits, self.groups = units, limits, fits
        self.kind, self.cut = kind, cut
        self.columns, self.origin = frame_columns({kind.keyword: column}), None
        return self

    def transform(
        self,
        groups: Column | NamedGroups | None = None,
        *,
        logits: Column | None = None,
        probs: Column | None = None,
        scores: Column | None = None,
        unknown_group: UnknownGroup = None,
        as_logits: bool = False,
    ) -> Tensor:
        """New logits for `logits`, else probabilities, in float64 on the input's device.

        `as_logits` gives logits for any kind of score; they keep apart what a sigmoid would merge.
        """
        pooled = self._fitted()
        kind, column = given_kind(logits=logits, probs=probs, scores=scores)
        units, values = _read(kind, column)
        if units != self.units:
            fitted = "scores" if self.units == "scores" else "logits or probabilities"
            raise ValueError(
                f"the calibrator was fitted on {fitted}, and cannot read {kind.keyword}"
            )
        warn_of_order(groups=groups, **{kind.keyword: column})
        if groups is None and self.groups:
            raise TypeError("the calibrator was fitted by group, and needs each row's group")
        check_column_order(self.columns, frame_columns({kind.keyword: column}), "calibrator")
        if share := self._fitted_share(values):
            warn_user(WARNING.format(share=share))
        values = values.clip(*self.limits)
        mapped, rest = np.empty_like(values), np.ones(len(values), bool)
        for name, rows in _members(groups, len(values), unknown_group):
            self._check_type(name)
            if (fit := self.groups.get(name)) and fit.map:
                mapped[rows], rest[rows] = fit.map(values[rows]), False
        mapped[rest] = pooled(values[rest])
        new = torch.from_numpy(mapped)
        new = new if as_logits else kind.from_logits(new)
        return new.to(common_device(column))

    @keywords_of(transform, without=["as_logits"])
    def predict(self, groups: Column | NamedGroups | None = None, **arguments: Any) -> Tensor:
        """Whether each row is predicted 1 once calibrated. It takes `transform`'s arguments."""
        return self.transform(groups, **arguments, as_logits=True) > self.logit_cut

    @keywords_of(transform, without=["as_logits", "groups", "unknown_group"])
    def fitted_share(self, **scores: Any) -> float:
        """Roughly the share of these rows that the maps were fitted on, and 0 for new rows."""
        return self._fitted_share(_read(*given_kind(**scores))[1])

    def _fitted_share(self, values: Array) -> float:
        return 0.0 if self._fitted_rows is None else self._fitted_rows.share_of(row_keys([values]))

    @property
    def logit_cut(self) -> float:
        """A cut on logits or probabilities stands for the costs of errors, so it still holds. One
        on other scores belongs to their scale, and gives way to a probability of one half."""
        if self.kind is None or self.cut is None or not self.kind.has_odds:
            return 0.0
        return float(self.kind.linear(self.cut))

    def _repr_html_(self) -> str:
        if self.pooled is None:
            return notebook_html([Paragraph(f"A {self.method} calibrator, not yet fitted.")])
        rows = [
            (name, f"{fit.rows:,}", f"{fit.positives:,}", _described(fit.map))
            for name, fit in self.groups.items()
        ]
        heading = f"A {self.method} calibrator of {self.units}. Pooled: {_described(self.pooled)}."
        by_group = [views.table(["Group", "Rows", "Positives", "Map"], rows)] if rows else []
        return notebook_html([Paragraph(heading), *by_group])

    @property
    def pooled_groups(self) -> list[GroupName]:
        """The groups that fitting saw, but left with the pooled map."""
        return [name for name, fit in self.groups.items() if fit.map is None]

    def to_dict(self) -> dict[str, Any]:
        # The groups go in a list, since the keys of a JSON object would all come back as text.
        groups = [{"name": name, **asdict(fit)} for name, fit in self.groups.items()]
        return {
            "method": self.method,
            "min_group_size": self.min_group_size,
            "units": self.units,
            "limits": list(map(number_to_json, self.limits)),
            "pooled": asdict(self._fitted()),
            "groups": groups,
            "kind": self.kind and self.kind.name,
            "cut": self.cut,
            "columns": self.columns and {key: list(x) for key, x in self.columns.items()},
            "origin": self.origin and self.origin.to_dict(),
        }

    def save(self, path: Path | str) -> None:
        fitted_rows = self._fitted_rows and self._fitted_rows.to_dict()
        save_json(path, FORMAT, VERSION, self.to_dict() | {"fitted_rows": fitted_rows})

    @classmethod
    def load(cls, path: Path | str) -> Self:
        return load_json(path, FORMAT, VERSION, cls._from_dict)

    @classmethod
    def _from_dict(cls, saved: dict[str, Any]) -> Self:
        self = cls(saved["method"], saved["min_group_size"])
        low, high = map(number_from_json, saved["limits"])
        if not low < high:
            raise ValueError(f"the limits must rise, not {saved['limits']}")
        if saved["units"] not in AS_INFINITE:
            raise ValueError(f"the units must be logits or scores, not {saved['units']!r}")
        read_map = MAPS[self.method].from_dict
        self.units, self.limits, self.pooled = (
            saved["units"],
            (low, high),
            read_map(saved["pooled"]),
        )
        if not isinstance(saved["groups"], list):
            raise ValueError("the groups must be a list")
        for group in saved["groups"]:
            name = group["name"]
            if not isinstance(name, int | str) or name in self.groups:
                raise ValueError(f"{name!r} is no group's name, or appears twice")
            self._check_type(name)
            rows = whole_number("rows", group["rows"], 1, MAX_ROWS)
            positives = whole_number("positives", group["positives"], 0, rows)
            own = None if group["map"] is None else read_map(group["map"])
            self.groups[name] = GroupFit(rows, positives, own)
        if saved.get("kind") is not None:
            self.kind = kind_named(saved["kind"])
            if saved["cut"] is not None:
                self.cut = number_from_json(saved["cut"])
                self.kind.check_cut(self.cut)
        self.columns = columns_from_dict(saved.get("columns"))
        self.origin = Origin.from_dict(saved.get("origin"))
        self._fitted_rows = FittedRows.from_dict(saved.get("fitted_rows"))
        return self

    def _fitted(self) -> Map:
        if self.pooled is None:
            raise ValueError("the calibrator is not fitted; call fit, or GroupCalibrator.load")
        return self.pooled

    def _check_type(self, name: GroupName) -> None:
        """Taking "1" for an unseen group, where 1 was fitted, would quietly pool every row."""
        fitted = next(iter(self.groups), name)
        if isinstance(name, str) != isinstance(fitted, str):
            raise TypeError(f"groups has {name!r}, but the calibrator's groups are like {fitted!r}")


def _described(map: Map | None) -> str:
    if map is None:
        return "the pooled map"
    parts = asdict(map)
    if "slope" in parts:
        return f"slope {parts['slope']:.3g}, intercept {parts['intercept']:.3g}"
    return f"{len(parts['scores']):,} points"


def _read(kind: ScoreKind, column: Column) -> tuple[str, Array]:
    """The units and the values that a map reads."""
    values = one_value_a_row(kind, column, CPU)
    kind.check_values(values, other_kinds="other kinds of score go in {logits} or {scores}")
    return "logits" if kind.has_odds else "scores", kind.linear(values.double().numpy())


def _limits(values: Array, huge: float) -> tuple[float, float]:
    """What infinities count as, on each side that has any: twice the most extreme finite odds."""
    finite = values[np.abs(values) <= huge]
    return (
        float(finite.min(initial=0)) - math.log(2) if values.min() < -huge else -math.inf,
        float(finite.max(initial=0)) + math.log(2) if values.max() > huge else math.inf,
    )


def _members(
    groups: Column | NamedGroups | None, rows: int, unknown: UnknownGroup
) -> Iterator[tuple[GroupName, Array]]:
    """Each known group, with the positions of its rows."""
    coded = read_groups(no_groups(rows) if groups is None else groups, rows, CPU, unknown)
    indices = coded.indices().numpy()
    sizes = np.bincount(indices, minlength=len(coded.names))
    # NumPy sorts narrow integers by radix.
    order = indices.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    ends = sizes.cumsum()
    for index in coded.known(sizes).tolist():
        yield coded.names[index], order[ends[index] - sizes[index] : ends[index]]
