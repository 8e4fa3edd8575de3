"""What a comparison found: a row for each method and setting, and in it a trial for each seed."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from fairsel_fast.data.splits import Names

# Raised only when a key of `Comparison.to_dict` changes its meaning.
FORMAT = 1
FIGURES = (
    "accuracy_area",
    "precision_gap_area",
    "precision_gap_coverage",
    "accuracy",
    "sufficiency_gap",
)


class Published(NamedTuple):
    accuracy_area: float
    precision_gap_area: float


@dataclass(frozen=True)
class Spread:
    """One figure in each seed. The mean and deviation pass over seeds where it is undefined."""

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
    predictions: Callable[[], tuple[Tensor, Tensor, Tensor]]
    reused: bool = False

    def measured(self, split: str) -> dict[str, Any]:
        """The metrics of "test", "validation" or "reweighted"; empty if they were not taken."""
        return self.metrics if split == "test" else self.metrics.get(split) or {}

    def to_dict(self) -> dict[str, Any]:
        keys = ("undefined_groups", "train_seconds", "warnings")
        own = {"seed": self.seed, "run": str(self.folder), "reused": self.reused}
        return own | {key: self.metrics[key] for key in keys}


@dataclass(frozen=True)
class Row:
    """`shown` holds the options and settings that go into the row's name."""

    method: str
    options: dict[str, Any]
    shown: dict[str, Any]
    trials: list[Trial]
    paper: Published | None = None

    @property
    def name(self) -> str:
        return row_name(self.method, self.shown)

    def spread(self, figure: str, split: str = "test") -> Spread:
        return Spread([trial.measured(split).get(figure) for trial in self.trials])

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
            **self._summary("test"),
            "validation": self._summary("validation") if measured("validation") else None,
            "reweighted": reweighted or None,
            "paper": None if self.paper is None else self.paper._asdict(),
            "runs": [trial.to_dict() for trial in self.trials],
        }

    def _summary(self, split: str) -> dict[str, Any]:
        return {figure: self.spread(figure, split).to_dict() for figure in FIGURES} | {
            "fewest_predicted_positives": self.fewest_positives(split),
            "undefined_groups": list(self.undefined_groups(split)),
        }


@dataclass(frozen=True)
class Comparison:
    """Rows that share their data and their seeds. `notes` say what loading the data did."""

    dataset: str
    group_names: Names
    positive_class: int
    rows: list[Row]
    notes: list[str]

    @property
    def seeds(self) -> list[int]:
        return [trial.seed for trial in self.rows[0].trials]

    @property
    def splits(self) -> list[str]:
        """Those that were measured."""
        return [name for name in ("validation", "test") if self.rows[0].trials[0].measured(name)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "dataset": self.dataset,
            "groups": self.group_names,
            "seeds": self.seeds,
            "results": [row.to_dict() for row in self.rows],
            "notes": self.notes,
        }


def row_name(method: str, shown: dict[str, Any]) -> str:
    """Such as "sufficiency λ=0.7"."""
    return " ".join([method, *option_texts(shown.items())])


def option_texts(options: Iterable[tuple[str, Any]]) -> list[str]:
    return [f"{'λ' if name == 'lam' else name}={plain_value(value)}" for name, value in options]


def plain_value(value: Any) -> str:
    """3.0 reads as 3, and no two numbers read alike."""
    return str(value).removesuffix(".0")
