"""The base class of results, which gives each of them JSON, a data frame, text and HTML."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from torch import Tensor

from fairsel_fast.common.display import notebook_html
from fairsel_fast.metrics.layout import By, Layout


@dataclass(frozen=True, eq=False)
class Result:
    # The properties that are shown and saved after the fields.
    _derived: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The fields as strict JSON holds them: lists for tensors, None for NaN and infinity."""
        names = *(field.name for field in fields(self)), *self._derived
        return {name: json_value(getattr(self, name)) for name in names}

    def to_frame(self, by: By | None = None) -> Any:
        """A pandas DataFrame, with a column for each field.

        Args:
            by: "overall" for one row, "group" for a row a group, "point" for a row at each point
                of a curve or bin of a histogram, or "group_point" for a row at each of both.
                Disparities have "group_rate". The default is the first of group, group_point,
                group_rate and overall that the result has.
        """
        return self._layout().frame(by)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._layout().tables()))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:  # IPython calls this and the next.
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return notebook_html(self._layout().tables())

    def _layout(self) -> Layout:
        groups, rates = (getattr(self, name, []) for name in ("groups", "rates"))
        return Layout(type(self).__name__, self._columns(), groups, rates)

    def _columns(self) -> Iterator[tuple[str, Any]]:
        """Each column's name and values. `Layout` tells from the two which table it is in."""
        defaults = {field.name: field.default for field in fields(self)}
        for name in *defaults, *self._derived:
            values = getattr(self, name)
            if name == "groups" or values is defaults.get(name):  # A default was not asked for.
                continue
            if name in ("intervals", "bands"):
                yield from values.items()
            elif name in ("edges", "bin_edges"):
                yield "bin", (values[:-1], values[1:])
            elif isinstance(values, dict):
                yield from ((f"{key}_{name}", value) for key, value in values.items())
            else:
                yield name, values


def json_value(value: Any) -> Any:
    """A value as strict JSON holds it."""
    if isinstance(value, float):  # Most values are, and the other checks are slow.
        return value if math.isfinite(value) else None
    if isinstance(value, Tensor):
        if not value.is_floating_point() or value.isfinite().all():
            return value.tolist()
        return json_value(value.tolist())
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    return value
