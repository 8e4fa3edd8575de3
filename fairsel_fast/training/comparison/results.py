"""What a comparison found: a row for each method and setting, and in it a trial for each seed."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.data.splits import Names
from fairsel_fast.metrics import ScoreGaps
from fairsel_fast.metrics.result import json_value
from fairsel_fast.training.evaluation import Predicted, gaps_of, named_groups
from fairsel_fast.training.frontier import (
    AREAS,
    Candidate,
    Frontier,
    FrontierBuilder,
    Goal,
    Interval,
)
from fairsel_fast.training.settings import AUTO

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Raised only when a key of `Comparison.to_dict` changes its meaning.
FORMAT = 1
METRICS = (
    "accuracy_area",
    "precision_gap_area",
    "precision_gap_coverage",
    "accuracy",
    "sufficiency_gap",
)
PERMUTATIONS = 100


class Published(NamedTuple):
    accuracy_area: float
    precision_gap_area: float


@dataclass(frozen=True)
class Spread:
    """One metric in each seed. The mean and deviation pass over seeds where it is undefined."""

    values: list[float | None]

    @property
    def defined(self) -> list[float]:
        return [value for value in self.values if value is not None]

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.defined) if self.defined else None

    @property
    def std(self) -> float | None:
        """The sample standard deviation, which needs two seeds."""
        return statistics.stdev(self.defined) if len(self.defined) > 1 else None

    def to_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std, "values": self.values}


@dataclass(frozen=True)
class Trial:
    """One model's results. `predictions` reads the test rows' labels, group ids and logits."""

    seed: int
    folder: Path
    metrics: dict[str, Any]
    predictions: Callable[[], Predicted]
    reused: bool = False
    calibrator: Path | None = None
    validation: Predicted | None = None

    def predicted(self, split: str) -> Predicted | None:
        return self.predictions() if split == "test" else self.validation

    def measured(self, split: str) -> dict[str, Any]:
        """The metrics of "test", "validation" or "reweighted"; empty if they were not taken."""
        return self.metrics if split == "test" else self.metrics.get(split) or {}

    def to_dict(self) -> dict[str, Any]:
        keys = ("undefined_groups", "train_seconds", "warnings")
        own = {"seed": self.seed, "run": str(self.folder), "reused": self.reused}
        if self.calibrator:
            own["calibrator"] = str(self.calibrator)
            own["pooled_groups"] = self.metrics["pooled_groups"]
        if "search" in self.metrics:
            own["chosen"] = self.metrics["search"]["chosen"]
        return own | {key: self.metrics[key] for key in keys}


@dataclass(frozen=True)
class Row:
    """`shown` holds the options and settings that go into the row's name."""

    method: str
    options: dict[str, Any]
    shown: dict[str, Any]
    trials: list[Trial]
    paper: Published | None = None
    calibration: str | None = None

    @property
    def kind(self) -> str:
        """Such as "erm" or "erm+platt"."""
        return f"{self.method}+{self.calibration}" if self.calibration else self.method

    @property
    def name(self) -> str:
        return row_name(self.kind, self.shown)

    @property
    def lam(self) -> float | None:
        """Where it was given as a number."""
        return None if (lam := self.shown.get("lam")) == AUTO else lam

    @property
    def family(self) -> str:
        """The name of the rows that differ from this one in the number λ alone."""
        shown = {k: x for k, x in self.shown.items() if k != "lam" or self.lam is None}
        return row_name(self.kind, shown)

    def spread(self, metric: str, split: str = "test") -> Spread:
        return Spread([trial.measured(split).get(metric) for trial in self.trials])

    def fewest_positives(self, split: str = "test") -> int:
        """The fewest rows of any group, in any seed, that were predicted positive."""
        counts = (trial.measured(split)["group_predicted_positives"] for trial in self.trials)
        return min((count for seed in counts for count in seed), default=0)

    def undefined_groups(self, split: str = "test") -> dict[str | int, list[int]]:
        """The groups whose precision is never defined in some seeds, with those seeds."""
        seeds: dict[str | int, list[int]] = {}
        for trial in self.trials:
            for group in trial.measured(split)["undefined_groups"]:
                seeds.setdefault(group, []).append(trial.seed)
        return seeds

    def to_dict(self) -> dict[str, Any]:
        measured = self.trials[0].measured
        reweighted = {x: self.spread(x, "reweighted").to_dict() for x in measured("reweighted")}
        return {
            "name": self.name,
            "method": self.method,
            "options": self.options,
            "calibration": self.calibration,
            **self._summary("test"),
            "validation": self._summary("validation") if measured("validation") else None,
            "reweighted": reweighted or None,
            "paper": None if self.paper is None else self.paper._asdict(),
            "runs": [trial.to_dict() for trial in self.trials],
        }

    def _summary(self, split: str) -> dict[str, Any]:
        return {metric: self.spread(metric, split).to_dict() for metric in METRICS} | {
            "fewest_predicted_positives": self.fewest_positives(split),
            "undefined_groups": list(self.undefined_groups(split)),
        }


@dataclass(frozen=True)
class RowGaps:
    """A row's `score_gaps` on the test split, for each seed. Their groups are ids."""

    binned: list[ScoreGaps]  # with a permutation baseline
    interpolated: list[ScoreGaps]

    @classmethod
    def of(cls, row: Row, positive: int, clusters: Tensor | None) -> "RowGaps":
        gaps = cls([], [])
        for trial in row.trials:
            measure = partial(gaps_of, trial.predictions(), positive, clusters)
            gaps.binned.append(measure(permutations=PERMUTATIONS))
            gaps.interpolated.append(measure(estimator="interpolated"))
        return gaps

    def spreads(self) -> dict[str, Spread]:
        metrics: dict[str, list[Any]] = {
            "null_sufficiency_gap": [each.null_gap for each in self.binned],
            "interpolated_sufficiency_gap": [each.sufficiency for each in self.interpolated],
            "calibration_error": [each.calibration_error for each in self.binned],
        }
        return {name: Spread(json_value(values)) for name, values in metrics.items()}

    def by_seed(self, name: str) -> Tensor:
        """A field of `ScoreGaps`, stacked. Every seed has the same test rows, and so groups."""
        return torch.stack([getattr(each, name) for each in self.binned])

    def to_dict(self, num_groups: int) -> dict[str, Any]:
        means = self.by_seed("group_sufficiency").mean(0).tolist()
        by_id = dict(zip(self.binned[0].groups, means, strict=True))
        metrics = {name: spread.to_dict() for name, spread in self.spreads().items()}
        return metrics | {"group_sufficiency_gap": list(map(by_id.get, range(num_groups)))}


@dataclass(frozen=True)
class Comparison:
    """Rows that share their data and their seeds. `notes` say what loading the data did."""

    dataset: str
    group_names: Names
    positive_class: int
    rows: list[Row]
    notes: list[str]
    goal: Goal = field(default_factory=Goal)
    clusters: dict[str, Tensor | None] = field(default_factory=dict)  # By split.

    @property
    def seeds(self) -> list[int]:
        return [trial.seed for trial in self.rows[0].trials]

    @property
    def splits(self) -> list[str]:
        """Those that were measured."""
        return [name for name in ("validation", "test") if self.rows[0].trials[0].measured(name)]

    @cached_property
    def gaps(self) -> list[RowGaps]:
        """One for each row, from the saved predictions."""
        return [
            RowGaps.of(row, self.positive_class, self.clusters.get("test")) for row in self.rows
        ]

    @cached_property
    def frontiers(self) -> dict[str, Frontier]:
        """By split: steady gaps with intervals, each group's rates, and any choice."""
        frontiers: dict[str, Frontier] = {}
        for split, (builder, candidates) in self._builders.items():
            frontier = builder.frontier([builder.point(each) for each in candidates[1:]])
            frontiers[split] = replace(frontier, points=[frontier[row.name] for row in self.rows])
        test = frontiers["test"]
        if "validation" not in frontiers:  # Nothing is chosen on test rows, or marked down.
            return {"test": replace(test, points=[replace(x, objection=None) for x in test.points])}
        validation = frontiers["validation"].with_choice()
        return {"validation": validation, "test": test.with_choice(validation)}

    def is_steady(self, split: str) -> bool:
        """Whether any row has enough flags for a gap at the frontier's `min_count`."""
        points = self.frontiers[split].points if split in self.frontiers else []
        return any(not math.isnan(point.precision_gap_area) for point in points)

    def area(self, row: Row, name: str, split: str = "test") -> Spread:
        """The one area that is printed and drawn: the frontier's, unless flags are too few."""
        if not self.is_steady(split):
            return row.spread(name, split)
        return Spread(json_value(self.frontiers[split][row.name].by_seed[name]))

    @cached_property
    def intervals(self) -> dict[str, dict[str, Interval]]:
        """By row: 95% intervals of its mean areas at the goal's `min_count`, on the test rows."""
        (builder, candidates), test = self._builders["test"], self.frontiers["test"]
        if test.min_count == self.goal.min_count:
            return {x.name: {name: x.intervals[name] for name in AREAS} for x in test.points}
        means = {
            row.name: {x: float(np.array(row.spread(x).values, float).mean()) for x in AREAS}
            for row in self.rows
        }
        return {each.name: builder.intervals(each, means[each.name]) for each in candidates}

    @cached_property
    def _builders(self) -> dict[str, tuple[FrontierBuilder, list[Candidate]]]:
        """The candidates start with plain ERM, if there is such a row."""
        rows, builders = sorted(self.rows, key=lambda row: row.kind != "erm"), {}
        for split in ("validation", "test"):
            if (first := rows[0].trials[0].predicted(split)) is None:
                continue
            candidates = []
            for row in rows:
                logits = [each[2] for trial in row.trials if (each := trial.predicted(split))]
                facts = row.family, row.lam, row.calibration is not None
                candidates.append(Candidate(row.name, logits, *facts))
            builder = FrontierBuilder(
                first[0],
                named_groups(first[1], self.group_names),
                candidates[0],
                self.goal,
                is_plain=rows[0].kind == "erm",
                positive_class=self.positive_class,
                clusters=self.clusters.get(split),
            )
            builders[split] = builder, candidates
        return builders

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the frontier of the test split."""
        return self.frontiers["test"].plot(ax)

    def to_dict(self) -> dict[str, Any]:
        results = [
            row.to_dict()
            | gaps.to_dict(len(self.group_names))
            | {"intervals": json_value(self.intervals[row.name])}
            for row, gaps in zip(self.rows, self.gaps, strict=True)
        ]
        return {
            "format": FORMAT,
            "dataset": self.dataset,
            "groups": self.group_names,
            "seeds": self.seeds,
            "min_count": self.goal.min_count,
            "chosen": self.frontiers["test"].chosen,
            "results": results,
            "frontiers": {split: each.to_dict() for split, each in self.frontiers.items()},
            "notes": self.notes,
        }


def row_name(method: str, shown: dict[str, Any]) -> str:
    """Such as "sufficiency λ=0.7"."""
    return " ".join([method, *option_texts(shown.items())])


def option_texts(options: Iterable[tuple[str, Any]]) -> list[str]:
    return [f"{'λ' if name == 'lam' else name}={value_text(value)}" for name, value in options]


def value_text(value: Any) -> str:
    """3.0 reads as 3, and no two numbers read alike."""
    return str(value).removesuffix(".0")
