"""Any result as tables. The names and shapes of its fields tell which table each belongs in."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from torch import Tensor

Rows: TypeAlias = Literal["overall", "group", "point", "group_point"]


class Tables:
    """`columns[by]` holds single values, or arrays [groups], [points] or [groups, points]."""

    def __init__(self, result: Any) -> None:
        self.title = type(result).__name__
        self.groups: list[Any] = getattr(result, "groups", None) or []
        self.columns: dict[Rows, dict[str, Any]] = {}
        for name, value, by_group in _figures(result):
            if not isinstance(value, Tensor) or value.dim() == 0:
                value = value.item() if isinstance(value, Tensor) else value
                self.columns.setdefault("overall", {})[name] = value
                continue
            by: Rows = "point" if not by_group else "group" if value.dim() == 1 else "group_point"
            self.columns.setdefault(by, {})[name] = value.cpu().numpy()
            if by_group and not self.groups:
                self.groups = list(range(len(value)))

    def frame(self, by: Rows | None) -> Any:
        import pandas

        usual: list[Rows] = ["group", "group_point", "overall", "point"]
        usual = usual if self.groups else ["overall", "point"]
        by = by or next(rows for rows in usual if rows in self.columns)
        if by not in self.columns:
            choices = " or ".join(map(repr, self.columns))
            raise ValueError(f"by must be {choices} for {self.title}, not {by!r}")
        columns = self.columns[by]
        if by == "overall":
            return pandas.DataFrame([columns])
        if by == "point":
            return pandas.DataFrame(columns).rename_axis("point")
        groups = pandas.Index(self.groups, name="group")
        if by == "group":
            return pandas.DataFrame(columns, groups)
        points = pandas.RangeIndex(next(iter(columns.values())).shape[1], name="point")
        shared = {
            f"overall_{name}" if name in columns else name: np.tile(values, len(groups))
            for name, values in self.columns.get("point", {}).items()
        }
        own = {name: values.flatten() for name, values in columns.items()}
        return pandas.DataFrame(own | shared, pandas.MultiIndex.from_product([groups, points]))


def _figures(result: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each figure's name, its value, and whether its first axis runs over the groups."""
    values = {
        field.name: value
        for field in fields(result)
        if (value := getattr(result, field.name)) is not field.default  # Or it was not asked for.
    }
    for name, member in vars(type(result)).items():
        if isinstance(member, property) and not name.startswith("_"):
            values[name] = getattr(result, name)
    if "deferred" in values and "counts" in values:
        values |= _by_decision(result)
    has_groups = values.pop("groups", None) is not None
    all_by_group = has_groups and not any(
        isinstance(value, Tensor) and name.startswith("group_") for name, value in values.items()
    )
    suffixes = {"bands": "", "intervals": "", "differences": "_difference"}
    if "differences" in values:
        suffixes["intervals"] = "_difference"
    for field, held in values.items():
        if is_dataclass(held):
            for name, value, by_group in _figures(held):
                yield f"{field}_{name}", value, by_group
            continue
        figures = {field: held}
        if isinstance(held, dict):
            figures = {key + suffixes.get(field, f"_{field}"): item for key, item in held.items()}
        for name, figure in figures.items():
            for part, value in _parts(name.removeprefix("group_"), figure):
                yield part, value, all_by_group or name.startswith("group_")


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An interval takes two columns, as do the edges of bins."""
    if isinstance(value, Tensor) and name.endswith("edges"):
        name, value = "bin", (value[:-1], value[1:])
    if isinstance(value, tuple) and len(value) == 2:
        yield from zip((f"{name}_low", f"{name}_high"), value, strict=True)
    elif value is not None:
        yield name, value


def _by_decision(result: Any) -> dict[str, Any]:
    """A column for each label and decision of DecisionCounts, in place of its two tables."""
    from fairsel_fast.metrics.decisions import DECISIONS  # That module imports this one.

    columns: dict[str, Any] = {"counts": None, "group_counts": None}
    for label, kind in enumerate(("negatives", "positives")):
        for index, decision in enumerate(DECISIONS):
            columns[f"{kind}_{decision}"] = result.counts[label, index]
            columns[f"group_{kind}_{decision}"] = result.group_counts[:, label, index]
    return columns
