"""Several audits of the same rows: one for each label and attribute."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from os.path import commonprefix
from typing import Any

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.inputs import checked_level
from fairsel_fast.inputs.columns import as_array, has_names
from fairsel_fast.inputs.identities import Identities
from fairsel_fast.inputs.scores import ScoreArguments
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

    @keywords_of(Audit)
    def __init__(self, labels: Any = None, groups: Any = None, **options: Any) -> None:
        options["labels"] = labels
        outcome = next((x for x in ("correct", "loss") if options.get(x) is not None), "labels")
        tasks = [] if options[outcome] is None else list(_columns(outcome, options[outcome]))
        by_task: dict[str | None, dict[str, Any]] = {None: {}}
        if tasks:
            keywords = ({*ScoreArguments.__optional_keys__, outcome} - {"cut"}) & options.keys()
            paired = {x: _paired(x, options[x], tasks) for x in keywords if options[x] is not None}
            by_task = {task: {x: own[task] for x, own in paired.items()} for task in tasks}
        attributes: Mapping[Any, Any] = (
            _columns("groups", groups)
            if has_names(groups) and not isinstance(groups, Identities)
            else {None: groups}
        )
        self._audits = {
            Part(task, attribute): Audit(groups=attributes[attribute], **options | by_task[task])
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

    @keywords_of(Audit.summary, without=["against", "against_name", "audits"])
    def summary(self, **options: Any) -> JointSummary:
        """As :meth:`Audit.summary`, but by default with no resamples or shuffles."""
        if "against" in options:
            raise TypeError("compare two models in one audit at a time")
        return JointSummary.of(self, **options)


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
