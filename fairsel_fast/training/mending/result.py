"""The remedies that `mend` tried, what each does, and the one that it chose."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fairsel_fast.common.atomic import atomic, write_text
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.common.wording import listed, percent
from fairsel_fast.counts.rates import FNR, Rate
from fairsel_fast.metrics.result import json_value
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.training.folder import claim_empty_folder
from fairsel_fast.training.frontier import Goal
from fairsel_fast.training.frontier_plot import COLOURS, SIZE
from fairsel_fast.training.mending.effects import AUDITED, Effect
from fairsel_fast.training.mending.remedy import Remedy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OWN = "own model"
REPORT, PICTURE = "report.json", "frontier.png"
FORMAT = 2


@dataclass(frozen=True, repr=False)
class Mending:
    """Every remedy that was tried, by name, and what each does.

    Attributes:
        validation: the effects on the rows that the remedies were fitted and chosen on.
        test: the effects on the other rows. `test_rows` holds their positions in the table.
        harm: the harm to mend, as an audit of all the rows gives it. None if there is none.
        other_harm: a harm of deferral, if that is all that the audit finds.
        is_guarded: whether no gap was allowed to grow past the largest before.
        leans_on: for each remedy that reads features, each feature's share in what it changes.
    """

    remedies: dict[str, Remedy]
    validation: dict[str, Effect]
    test: dict[str, Effect]
    test_rows: Tensor
    goal: Goal
    harm: Harm | None
    other_harm: Harm | None
    rate: Rate | None
    is_guarded: bool
    notes: list[str]
    leans_on: dict[str, dict[str, float]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Mending that chose {self.chosen!r} out of {list(self.remedies)}>"

    @property
    def chosen(self) -> str:
        """The allowed remedy with the smallest gap. Of two that are as good, it is the cheaper."""
        allowed = {x: e for x, e in self.validation.items() if x != OWN and e.objection is None}
        if (rate := self.rate) is None or not allowed:
            return OWN
        return min(allowed, key=lambda name: allowed[name].mean_gap(rate) + 2 * allowed[name].cost)

    @property
    def remedy(self) -> Remedy:
        """The chosen remedy, which may leave the model alone."""
        return self.remedies[self.chosen]

    @keywords_of(Remedy.predict)
    def predict(self, table: Any, **options: Any) -> Any:
        """As :meth:`Remedy.predict`, with the chosen remedy."""
        return self.remedy.predict(table, **options)

    def named(self, name: str | None) -> Remedy:
        """The remedy of this name, or with None the chosen one."""
        if (key := (name or self.chosen).strip().casefold()) not in self.remedies:
            raise ValueError(f"there is no remedy {name!r}; choose from {listed([*self.remedies])}")
        return self.remedies[key]

    def to_dict(self) -> dict[str, Any]:
        before, after = self.test[OWN], self.test[self.chosen]
        return {
            "format": FORMAT,
            "chosen": self.chosen,
            "rate": self.rate and self.rate.name,
            "harm": self.harm and self.harm.to_dict(),
            "guarded": self.is_guarded,
            "needs_group": self.remedy.needs_group,
            "columns": self.remedy.columns,
            "leans_on": self.leans_on.get(self.chosen, {}),
            "coverage": self.goal.coverage,
            "max_cost": self.goal.max_cost,
            "test_rows": len(self.test_rows),
            "before": before.to_dict(),
            "after": after.to_dict(),
            "worse": json_value([rise._asdict() for rise in after.rises(before)]),
            "test": {name: effect.to_dict() for name, effect in self.test.items()},
            "validation": {name: effect.to_dict() for name, effect in self.validation.items()},
            "notes": self.notes,
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame of the test rows' rates, by remedy, coverage and group."""
        import pandas

        return pandas.DataFrame(
            {"name": name, "chosen": name == self.chosen, "cost": effect.cost, **record}
            for name, effect in self.test.items()
            for record in effect.records()
        )

    def save(self, folder: Path | str, remedy: str | None = None) -> None:
        """Keep the chosen remedy, or the one named, in a new or empty folder."""
        with claim_empty_folder(Path(folder)) as draft:
            self.write(draft, self.named(remedy))

    def write(self, folder: Path, remedy: Remedy) -> None:
        from matplotlib.figure import Figure

        figure = Figure(SIZE, layout="constrained")
        self.plot(figure.add_subplot())
        with atomic(folder / PICTURE) as partial_file:
            figure.savefig(partial_file, format="png", dpi=130)
        report = self.to_dict() | {"saved": remedy.name}
        write_text(folder / REPORT, json.dumps(report, indent=2, allow_nan=False) + "\n")
        remedy.write(folder)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each remedy's gap in the mended rate against its largest other gap, on test rows."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
        rate = self.rate or FNR
        places = {}
        for index, (name, effect) in enumerate(self.test.items()):
            other, other_rate = effect.largest_other_gap(rate)
            places[name] = 100 * effect.gap(rate), 100 * other
            cost = "" if name == OWN else f", cost {effect.cost:.3f}"
            ax.plot(
                *places[name],
                "s" if self.remedies[name].needs_group else "o",
                color="black" if name == OWN else COLOURS[(index - 1) % len(COLOURS)],
                markersize=8,
                label=f"{name}\n(other gap: {other_rate}{cost})",
            )
        ring: dict[str, Any] = {"markersize": 16, "fillstyle": "none", "color": "black"}
        ax.plot(*places[self.chosen], "o", label="chosen", **ring)
        largest = 100 * max(self.test[OWN].gap(each) for each in AUDITED)
        ax.axhline(largest, color="grey", linestyle="--", zorder=0, label="the largest gap before")
        ax.set_xlabel(f"Gap in {rate.title}, in points")
        ax.set_ylabel("Largest other gap, in points")
        coverages = f"the larger of full and {percent(self.goal.coverage)} coverage"
        title = f"Gaps on {len(self.test_rows):,} test rows, at {coverages}"
        ax.set_title(title, loc="left", fontsize="medium")
        ax.set_xlim(0, 1.1 * max(1, *(x for x, _ in places.values())))
        ax.set_ylim(0, 1.1 * max(1, largest, *(y for _, y in places.values())))
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
        return ax
