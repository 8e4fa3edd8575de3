"""Several audits of the same rows: one for each label and attribute."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from os.path import commonprefix
from typing import Any

import torch

from fairsel_fast.counts.inputs import checked_level
from fairsel_fast.inputs.columns import Column, as_array, has_names
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups, Identities
from fairsel_fast.report.audit.audit import Audit
from fairsel_fast.report.audit.joint import JointHarm, JointSummary, Part, joint_harms


class Audits(Mapping[Part, Audit]):
    """An audit for each label and attribute, as ``audits["y_a", "sex"]``, tested together.

    Args:
        labels: a column, or a frame, dict or matrix with one for each task. `correct` and `loss`
            may have several in the same way.
        groups: as for :class:`Audit`; but the columns of a frame or dict are taken each in turn.

    The keywords are those of :class:`Audit`. With several tasks, a score may have a column for
    each. They are paired by name, as `y_a` with `a` or `p_a`, and otherwise in order.
    """

    def __init__(
        self,
        labels: Column | None = None,
        groups: AnyGroups | None = None,
        *,
        logits: Column | None = None,
        probs: Column | None = None,
        scores: Column | None = None,
        confidence: Column | None = None,
        uncertainty: Column | None = None,
        predictions: Column | None = None,
        correct: Column | None = None,
        loss: Column | None = None,
        cut: float | None = None,
        min_count: int = 1,
        positive_class: int | str | None = None,
        unknown_group: UnknownGroup = None,
        weights: Column | None = None,
        label_cut: float | None = None,
        clusters: Column | None = None,
        min_group_size: int = 0,
        class_names: Sequence[object] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        audit = partial(
            Audit,
            cut=cut,
            min_count=min_count,
            positive_class=positive_class,
            unknown_group=unknown_group,
            weights=weights,
            label_cut=label_cut,
            clusters=clusters,
            min_group_size=min_group_size,
            class_names=class_names,
            device=device,
        )
        columns: dict[str, Any] = {
            "logits": logits,
            "probs": probs,
            "scores": scores,
            "confidence": confidence,
            "uncertainty": uncertainty,
            "predictions": predictions,
            "correct": correct,
            "loss": loss,
            "labels": labels,
        }
        columns = {name: table for name, table in columns.items() if table is not None}
        outcome = next((x for x in ("correct", "loss", "labels") if x in columns), None)
        by_task: dict[str | None, dict[str, Any]] = {None: columns}
        if outcome and (tasks := list(_columns(outcome, columns[outcome]))):
            paired = {name: _paired(name, table, tasks) for name, table in columns.items()}
            by_task = {task: {x: own[task] for x, own in paired.items()} for task in tasks}
        attributes: Mapping[Any, Any] = (
            _columns("groups", groups)
            if has_names(groups) and not isinstance(groups, Identities)
            else {None: groups}
        )
        self._audits = {
            Part(task, attribute): audit(groups=attributes[attribute], **by_task[task])
            for task, attribute in product(by_task, attributes)
        }
        if not self._audits:
            raise ValueError("groups has no columns")

    def __getitem__(self, part: tuple[str | None, str | None]) -> Audit:
        return self._audits[Part(*part)]

    def __iter__(self) -> Iterator[Part]:
        return iter(self._audits)

    def __len__(self) -> int:
        return len(self._audits)

    def __repr__(self) -> str:
        return f"<{len(self):,} audits>"

    def harms(
        self, coverage: float = 0.8, level: float = 0.95, *, rates: Sequence[str] | None = None
    ) -> list[JointHarm]:
        """As :meth:`Audit.harms`, with `label` and `attribute`. `level` holds over all audits."""
        each = 1 - (1 - checked_level(level)) / len(self)
        return joint_harms(
            {part: audit.harms(coverage, each, rates=rates) for part, audit in self.items()}
        )

    def summary(
        self,
        *,
        rates: Sequence[str] | None = None,
        at_coverage: float = 0.8,
        at_risk: float | None = None,
        convention: str = "fairsel",
        resamples: int | None = None,
        permutations: int | None = None,
        level: float = 0.95,
        seed: int = 0,
        name: str = "this model",
    ) -> JointSummary:
        """As :meth:`Audit.summary`, but by default with no resamples or shuffles."""
        return JointSummary.of(
            self,
            rates=rates,
            at_coverage=at_coverage,
            at_risk=at_risk,
            convention=convention,
            resamples=resamples,
            permutations=permutations,
            level=level,
            seed=seed,
            name=name,
        )


def _columns(argument: str, table: Any) -> dict[str, Any]:
    """By name. Empty for a single column."""
    if has_names(table):
        return {str(name): table[name] for name in getattr(table, "columns", table)}
    matrix = as_array(argument, table)
    return {str(at): matrix[:, at] for at in range(matrix.shape[1])} if matrix.ndim == 2 else {}


def _paired(argument: str, table: Any, tasks: list[str]) -> dict[str, Any]:
    columns = _columns(argument, table)
    by_stem, stems = dict(zip(_stems(columns), columns.values(), strict=True)), _stems(tasks)
    if has_names(table) and by_stem.keys() == set(stems):
        return {task: by_stem[stem] for task, stem in zip(tasks, stems, strict=True)}
    if columns and len(columns) != len(tasks):
        raise ValueError(f"{argument} has {len(columns):,} columns for {len(tasks):,} tasks")
    return dict(zip(tasks, list(columns.values()) or [table] * len(tasks), strict=True))


def _stems(names: Iterable[str]) -> list[str]:
    """Each name without the start and the end that all share."""
    stems = list(names)
    for _ in "start", "end":
        shared = len(commonprefix(stems))  # noqa: RUF071
        stems = [stem[shared:][::-1] for stem in stems]
    return stems
