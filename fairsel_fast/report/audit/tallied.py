"""The audit of a tally, which also says how far its areas can be from the exact ones."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fairsel_fast.counts.grid import Grid
from fairsel_fast.inputs.identities import Members, rows_of_each
from fairsel_fast.metrics.area_error import AreaError, area_error
from fairsel_fast.report.audit.audit import Audit
from fairsel_fast.report.audit.summary import Summary


class TalliedAudit(Audit):
    """An :class:`Audit` of lines whose scores lie on `grid`, with coded groups and counts."""

    def __init__(self, grid: Grid, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._grid, self._lines = grid, arguments

    @cached_property
    def area_error(self) -> AreaError:
        """The most by which rounding the scores can have moved each area."""
        grid, lines = self._grid, self._lines
        scores, groups = lines[grid.kind], lines.get("groups")
        if "correct" in lines:
            predicted, is_right = np.full(len(scores), -1), lines["correct"] == 1
        else:
            predicted = lines["predictions"] if grid.cut is None else scores > grid.cut
            is_right = predicted == lines["labels"]
        own: dict[Any, Any] = {}
        if isinstance(groups, Members):
            each = (rows.numpy() for rows in rows_of_each(groups.bits, len(groups.names)))
            own = dict(zip(groups.names, each, strict=True))
        elif groups is not None:
            order = (ids := np.asarray(groups.ids)).argsort(kind="stable")
            starts = ids[order].searchsorted(np.arange(len(groups.names)))
            own = dict(zip(groups.names, np.split(order, starts)[1:], strict=True))
        areas = self.areas()
        return area_error(
            areas,
            grid.levels(scores),
            np.asarray(lines["counts"], np.float64),
            is_right,
            predicted == self.positive_class,
            [own[name] for name in areas.groups],
            self.min_count,
        )

    def summary(self, **options: Any) -> Summary:
        return replace(super().summary(**options), area_error=self.area_error)
