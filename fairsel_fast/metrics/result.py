"""What the metrics' results share."""

import math
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from fairsel_fast.metrics.layout import By, Layout


@dataclass(frozen=True, eq=False)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """The fields as strict JSON holds them: lists for tensors, None for NaN and infinity."""
        return {field.name: json_value(getattr(self, field.name)) for field in fields(self)}

    def to_frame(self, by: By | None = None) -> Any:
        """A pandas DataFrame, with a column for each figure.

        Args:
            by: "overall" for one row, "group" for a row a group, "point" for a row at each point
                of a curve or bin of a histogram, or "group_point" for a row at each of both.
                Disparities have "group_rate". The default is the first of group, group_point,
                group_rate and overall that the result has.
        """
        return self._layout().frame(by)

    def __str__(self) -> str:
        return self._layout().text()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:  # IPython calls this and the next.
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self._layout().html()

    def _layout(self) -> Layout:
        layout = Layout(self)
        self._lay_out(layout)
        return layout

    def _lay_out(self, layout: Layout) -> None:
        """Puts each figure in its table. A result that holds tensors or dicts overrides this."""
        layout.add_attributes("overall", *(field.name for field in fields(self)))


def json_value(value: Any) -> Any:
    """A value as strict JSON holds it."""
    if isinstance(value, Tensor):
        value = value.tolist()
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
