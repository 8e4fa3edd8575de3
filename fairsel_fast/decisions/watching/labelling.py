"""Which rows have a label, and the chance that each row had of getting one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.common.errors import ArgumentError, RowError
from fairsel_fast.common.values import is_missing
from fairsel_fast.counts.rates import CLEARED, DEFERRED, FLAGGED, Rate
from fairsel_fast.counts.table import Array, ratio
from fairsel_fast.decisions.sample import Sample
from fairsel_fast.inputs.columns import Column, as_array
from fairsel_fast.metrics.decisions import DECISIONS

TO_LABEL, LABEL_CHANCE = "to_label", "label_chance"  # The columns that a spot check writes.
OUTCOMES_OF = [rows.outcomes for rows in (FLAGGED, CLEARED, DEFERRED)]  # In the order of DECISIONS.
LEAST_RESPONSE = 0.5  # Until this share of the labels that were asked for is in, none is used.
SURPRISING = 1e-3
SURELY_SEEN = 20  # Where so many rows are expected, chance never gives none.
Mask = NDArray[np.bool_]


def decisions_in(rate: Rate) -> list[int]:
    """The decisions of the rows that a rate is a share of."""
    return [at for at, outcomes in enumerate(OUTCOMES_OF) if outcomes & rate.among_outcomes]


def filled_labels(labels: Column, stand_ins: Tensor) -> tuple[Any, Mask | None]:
    """The labels with a stand-in for each missing one, and the mask of those that are not missing.

    The mask is None if no label is missing.
    """
    values = as_array("labels", labels)
    if isinstance(values, Tensor):
        values = values.double().cpu().numpy() if values.is_floating_point() else np.zeros(0)
    if values.dtype.kind == "O":
        missing = np.array([is_missing(value) for value in values], bool)
    else:
        missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(0, bool)
    if not missing.any() or missing.shape != stand_ins.shape:
        return labels, None
    return np.where(missing, stand_ins.cpu().numpy(), values), ~missing


@dataclass(frozen=True)
class Labelling:
    """How some rows came by their labels.

    Attributes:
        used: the rows whose labels count.
        chance: each row's chance of being among those.
        presence: each row's chance of being in the table, if the table holds only a sample.
        lacking: for each decision whose labels cannot be used, a sentence that says why.
        is_assumed: whether the labelled rows were taken for a random sample, for want of chances.
        unseen: the decisions that the rule makes, but of which the table has no row.
    """

    used: Mask
    chance: Array
    presence: Array | None = None
    lacking: dict[int, str] = field(default_factory=dict)
    is_assumed: bool = False
    unseen: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, decisions: Tensor, labelled: Mask | None, chance: Column | None, marks: Column | None
    ) -> Labelling | None:
        """None if the table holds every row with its label. `marks` is the column TO_LABEL."""
        decided = decisions.cpu().numpy()
        has_label = np.ones(len(decided), bool) if labelled is None else labelled
        if chance is None:
            if marks is not None:
                raise ArgumentError(TO_LABEL, f"needs {LABEL_CHANCE}, which goes with it")
            return None if labelled is None else cls._without_chances(decided, has_label)
        chances = _numbers(LABEL_CHANCE, chance, len(decided))
        if (bad := ~((chances > 0) & (chances <= 1))).any():
            row = int(bad.argmax())
            raise RowError(LABEL_CHANCE, row, chances[row], "a chance above 0 and at most 1")
        marked = None if marks is None else _numbers(TO_LABEL, marks, len(decided)) == 1
        by_luck = chances < 1
        if labelled is None and not by_luck.any():
            return None
        # A table in which far more rows were drawn than their chances allow has lost the others.
        drawn = (has_label if marked is None else marked)[by_luck]
        is_sample = bool(by_luck.any() and drawn.mean() > (1 + chances[by_luck].mean()) / 2)
        if is_sample and marked is None:
            marked = np.ones_like(has_label)
        # Labels that nobody asked for, such as complaints, are no random sample.
        used = has_label if marked is None else has_label & marked
        response, lacking = _response(decided, used, chances if marked is None else marked)
        return cls(used, chances * response[decided], chances if is_sample else None, lacking)

    @classmethod
    def _without_chances(cls, decided: NDArray[Any], used: Mask) -> Labelling:
        from scipy.special import chdtrc

        rows, labels, share = (
            np.bincount(decided, None, 3),
            np.bincount(decided, used, 3),
            used.mean(),
        )
        spread = np.nansum(ratio((labels - share * rows) ** 2, rows * share * (1 - share)))
        if (labels > 0)[rows > 0].all() and chdtrc(2, spread) > SURPRISING:
            return cls(used, np.full(len(used), share), is_assumed=True)
        lacking = {
            at: f"{labels[at]:,.0f} of the {rows[at]:,} {DECISIONS[at]} rows have a label"
            + (", and their chances of one are not given" if labels[at] else "")
            for at in np.flatnonzero(labels < rows).tolist()
        }
        return cls(used, np.ones(len(used)), lacking=lacking)

    @classmethod
    def if_filtered(
        cls, sample: Sample, decisions: Tensor, before: Sequence[float]
    ) -> Labelling | None:
        """For fully labelled rows that lack a decision which was common `before`, or else None."""
        rows, size = decisions.bincount(minlength=3), len(decisions)
        unseen = tuple(
            at for at in (0, 1) if not rows[at] and before[at] * size > SURELY_SEEN * sum(before)
        )
        if not unseen or sample.counts is not None or sample.clusters is not None:
            return None
        return cls(np.ones(size, bool), np.ones(size), unseen=unseen)

    def checked(self, sample: Sample, decisions: Tensor, made: list[int]) -> Labelling:
        """With the gaps that only the groups show, or the decisions that the rule has `made`."""
        from scipy.special import pdtr

        if self.presence is not None:
            rows = decisions.bincount(minlength=3)
            return replace(self, unseen=tuple(at for at in made if not rows[at]))
        labels, expected = (
            sample.groups.count(decisions, 3, torch.from_numpy(x).to(decisions.device))
            .cpu()
            .numpy()
            for x in (self.used.astype(float), self.chance)
        )
        # A group may lag as a whole. Its rates are false only if one of its decisions lags alone.
        expected = (
            expected * np.nan_to_num(ratio(labels.sum(1), expected.sum(1))).clip(0, 1)[:, None]
        )
        lags = (labels < LEAST_RESPONSE * expected) & (pdtr(labels, expected) < SURPRISING**2)
        lacking = {
            at: f"only {labels[group, at]:,.0f} {DECISIONS[at]} rows of "
            f"{sample.groups.names[group]!r} have a label, far fewer than its other rows suggest"
            for group, at in np.argwhere(lags[: len(sample.groups.names)]).tolist()
        }
        return replace(self, lacking=lacking | self.lacking)

    def notes(self) -> list[str]:
        if self.is_assumed:
            return [
                f"Only {self.used.sum():,} of {len(self.used):,} rows have a label. Each decision "
                "has its share of those, so they are taken for a random sample."
            ]
        if self.presence is not None:
            return ["The table holds only a sample, so each row is weighted by its chance."]
        return []

    def why_not(self, rate: Rate) -> str | None:
        """Why these labels say nothing about a rate, if that is so."""
        reasons = [self.lacking[at] for at in decisions_in(rate) if at in self.lacking]
        return "; ".join(reasons) if reasons and rate.needs_labels else None

    def doubt(self, rate: Rate) -> str | None:
        """Why these labels cannot show that a limit holds, though they may show it broken."""
        unseen = [DECISIONS[at] for at in decisions_in(rate) if at in self.unseen]
        return self.why_not(rate) or (f"the table has no {unseen[0]} row" if unseen else None)

    def weights(self, decisions: Tensor) -> Tensor:
        """The rows that each labelled row stands for. They add up to each decision's true count."""
        if self.lacking:
            raise ValueError(
                f"the labels depend on the rule's decisions: {'; '.join(self.lacking.values())}. "
                "An audit of those rows alone would mislead. Label a spot check of the others "
                "(`fairsel threshold --spot-check`), or give each row's chance with --label-chance."
            )
        weights, decided = self.used / self.chance, decisions.cpu().numpy()
        if self.presence is None:
            totals = np.bincount(decided, None, 3), np.bincount(decided, weights, 3)
            weights *= np.nan_to_num(ratio(*totals))[decided]
        return torch.from_numpy(weights)


def _numbers(argument: str, column: Column, rows: int) -> Array:
    values = as_array(argument, column)
    if values.shape != (rows,):
        raise ArgumentError(argument, f"must have one number for each of the {rows:,} rows")
    return np.asarray(values.cpu() if isinstance(values, Tensor) else values, np.float64)


def _response(
    decided: NDArray[Any], used: Mask, asked: NDArray[Any]
) -> tuple[Array, dict[int, str]]:
    """For each decision, the share of the labels asked for that have arrived, and any lack.

    `asked` marks the rows that were drawn, or else holds their chances. Then the number drawn is
    not known, and a shortfall counts only if chance does not explain it.
    """
    from scipy.special import pdtr, pdtrc

    labels, expected = np.bincount(decided, used, 3), np.bincount(decided, asked, 3)
    response, lacking = np.nan_to_num(ratio(labels, expected), nan=1.0), {}
    if asked.dtype != bool:
        is_certain = np.bincount(decided, asked < 1, 3) == 0
        too_many = (labels > 0) & (pdtrc(labels - 1, expected) < SURPRISING**2)
        response[~is_certain & ~too_many & (pdtr(labels, expected) > SURPRISING)] = 1
        for at in np.flatnonzero(too_many).tolist():
            lacking[at] = (
                f"{labels[at]:,.0f} {DECISIONS[at]} rows have a label, where their chances would "
                f"give about {expected[at]:,.0f}; keep the column {TO_LABEL} to tell which count"
            )
    for at in np.flatnonzero(response < LEAST_RESPONSE).tolist():
        lacking[at] = (
            f"only {labels[at]:,.0f} of the {expected[at]:,.0f} labels of {DECISIONS[at]} rows "
            "have arrived"
        )
    return response.clip(LEAST_RESPONSE, 1), lacking
