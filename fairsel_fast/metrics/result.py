"""What the metrics' results share."""

import math
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from fairsel_fast.metrics.result_printing import as_html, as_text
from fairsel_fast.metrics.result_tables import Rows, Tables


@dataclass(frozen=True, eq=False)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """The fields as strict JSON holds them: lists for tensors, None for NaN and infinity."""
        return {field.name: plain(getattr(self, field.name)) for field in fields(self)}

    def to_frame(self, by: Rows | None = None) -> Any:
        """A pandas DataFrame, with a column for each figure.

        Args:
            by: "overall" for one row, "group" for a row a group, "point" for a row at each point
                of a curve or bin of a histogram, or "group_point" for a row at each of both. The
                default is the first of group, group_point and overall that the result has.
        """
        return Tables(self).frame(by)

    def __str__(self) -> str:
        return as_text(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:  # IPython calls this and the next.
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return as_html(self)


def plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        value = value.tolist()
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
