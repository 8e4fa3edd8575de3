"""Measures how a calibrator changes the decisions and the metrics on some rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.decisions.calibrator import CPU, GroupCalibrator
from fairsel_fast.inputs.columns import Column, class_ids
from fairsel_fast.inputs.groups import GroupName, NamedGroups, no_groups, read_groups
from fairsel_fast.inputs.scores import given_kind, one_value_a_row
from fairsel_fast.metrics import coverage_areas, score_gaps
from fairsel_fast.metrics.result import json_value

# Indexed by 2 * label + prediction.
OUTCOMES = ("true_negatives", "false_positives", "false_negatives", "true_positives")


@dataclass(frozen=True)
class Changes:
    """`before` and `after` are confusion counts, and None without labels."""

    rows: int
    now_positive: int
    now_negative: int
    before: dict[str, int] | None
    after: dict[str, int] | None

    @classmethod
    def of(cls, counts: Any, labelled: bool) -> "Changes":
        """Builds this from counts indexed by [label, old prediction, new prediction]."""
        before, after = (
            dict(zip(OUTCOMES, counts.sum(other).ravel().tolist(), strict=True))
            if labelled
            else None
            for other in (2, 1)
        )
        moved = counts.sum(0).tolist()
        return cls(int(counts.sum()), moved[0][1], moved[1][0], before, after)


@dataclass(frozen=True)
class CalibrationEffect:
    logits: Tensor  # The logits and the predictions are the calibrated ones.
    predictions: Tensor
    overall: Changes  # This includes the rows of unknown group.
    groups: dict[GroupName, Changes]
    maps: dict[GroupName, str]  # "own", "pooled" or "unseen", which takes the pooled map too.
    figures: dict[str, tuple[float, float]]  # Each metric has its value before and after.

    def to_dict(self) -> dict[str, Any]:
        figures = {
            name: {"before": json_value(before), "after": json_value(after)}
            for name, (before, after) in self.figures.items()
        }
        groups = [
            {"name": name, "map": self.maps[name], **vars(changes)}
            for name, changes in self.groups.items()
        ]
        return {**vars(self.overall), **figures, "groups": groups}


def calibration_effect(
    calibrator: GroupCalibrator,
    groups: NamedGroups | None = None,
    labels: Column | None = None,
    cut: float | None = None,
    **scores: Column,
) -> CalibrationEffect:
    """Applies the calibrator to a file's rows, whose groups are matched to its own by their text.

    `cut` is in these scores' units. Left out, it is the calibrator's own.
    """
    kind, column = given_kind(**scores)
    if cut is not None:
        kind.check_cut(cut)
        is_bound = kind.has_odds and calibrator.cut is not None
        if is_bound and not math.isclose(kind.linear(cut), calibrator.logit_cut, abs_tol=1e-6):
            raise ArgumentError("cut", f"must be the calibrator's own, {calibrator.cut}, not {cut}")
    elif calibrator.kind is kind:
        cut = calibrator.cut
    elif calibrator.logit_cut:
        cut = float(kind.from_logits(torch.tensor([calibrator.logit_cut], dtype=torch.float64)))
    values = one_value_a_row(kind, column, CPU)
    if groups is None and calibrator.groups:
        raise ValueError("the calibrator was fitted by group; name the groups with --group")
    groups = no_groups(len(values)) if groups is None else groups
    coded, fitted = read_groups(groups, len(values), CPU, None), list(calibrator.groups)
    places = _places_among(fitted, coded.names)
    matched = NamedGroups(torch.tensor(places)[coded.indices()], fitted)
    given: dict[str, Any] = {kind.keyword: values}
    logits = calibrator.transform(matched, as_logits=True, **given)

    old_cut = (kind.usual_cut or 0.0) if cut is None else cut
    new_cut = float(kind.linear(old_cut)) if kind.has_odds else 0.0
    before, after = values.double() > old_cut, logits > new_cut
    cells, figures = 2 * before + after, {}
    if labels is not None:
        old, new = (
            _metrics(labels, groups, given, cut),
            _metrics(labels, groups, {"logits": logits}, new_cut),
        )
        figures = {name: (old[name], new[name]) for name in new}
        cells += 4 * class_ids("labels", labels, len(values), CPU)

    counts = coded.count(cells, 8).view(-1, 2, 2, 2).numpy()
    by_group = {
        coded.names[index]: Changes.of(counts[index], labels is not None)
        for index in coded.known(counts.sum((1, 2, 3))).tolist()
    }
    kinds = ["own" if fit.map else "pooled" for fit in calibrator.groups.values()]
    maps = {
        name: "unseen" if place < 0 else kinds[place]
        for name, place in zip(coded.names, places, strict=True)
        if name in by_group
    }
    overall = Changes.of(counts.sum(0), labels is not None)
    return CalibrationEffect(logits, after.to(torch.uint8), overall, by_group, maps, figures)


def _places_among(fitted: Sequence[GroupName], names: Sequence[GroupName | None]) -> list[int]:
    """A file has no types: its 1 is a number in one file, and a word beside "other" in the next."""
    places: dict[str, int] = {}
    for place, name in enumerate(fitted):
        text = str(name)
        spellings = [text.lower(), text.upper(), str(int(name))] if type(name) is bool else []
        places |= dict.fromkeys([text, *spellings], place)
    return [-1 if name is None else places.get(str(name), -1) for name in names]


def _metrics(
    labels: Column, groups: NamedGroups, scores: dict[str, Any], cut: float | None
) -> dict[str, float]:
    areas = coverage_areas(labels, groups, **scores, cut=cut)
    gaps = score_gaps(labels, groups, **scores) if given_kind(**scores)[0].has_odds else None
    return {
        "accuracy": areas.accuracy,
        "accuracy_area": areas.accuracy_area,
        "precision_gap_area": areas.precision_gap_area,
        "precision_gap_coverage": areas.precision_gap_coverage,
        "sufficiency_gap": gaps.sufficiency if gaps else math.nan,
        "calibration_error": gaps.calibration_error if gaps else math.nan,
    }
