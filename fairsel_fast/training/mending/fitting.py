"""Trying remedies on a finished model, choosing one, and testing it on rows that it never saw."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.common.atomic import atomic, write_text
from fairsel_fast.common.wording import listed
from fairsel_fast.data.sources import Progress, no_progress
from fairsel_fast.inputs.scores import KINDS
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.tables.formats.frame import as_source
from fairsel_fast.tables.predictions import Classes, Predictions
from fairsel_fast.training.folder import claim_empty_folder
from fairsel_fast.training.frontier import (
    COVERAGE,
    MAX_COST,
    Candidate,
    Frontier,
    FrontierBuilder,
    Goal,
    Point,
)
from fairsel_fast.training.frontier_plot import SIZE
from fairsel_fast.training.mending.correction import Correction, Lessons
from fairsel_fast.training.mending.features import Encoded, Features
from fairsel_fast.training.mending.remedy import OwnScore, Remedy
from fairsel_fast.training.mending.rows import FOLDS, TEST, Truth, read_features
from fairsel_fast.training.search import walk

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger(__name__)
OWN, PLATT = "own model", "platt by group"
# Each family's smoothing, first λ and most tries. A shift moves the rows that look like a group's,
# and hardly reads their labels. A rerank does read them, as it must where a feature misleads.
CORRECTIONS = {"shift": (1.0, 1.0, 5), "rerank": (0.0, 0.5, 3)}
AIM, LEAST_FACTOR = 0.95, 0.3  # A correction is scaled down to this share of the allowed cost.
FEW_CLUSTERS = 50
REPORT, PICTURE = "report.json", "frontier.png"
FORMAT = 1


@dataclass(frozen=True, repr=False)
class Mending:
    """Every remedy that was tried, by name, and what each does.

    On `validation`, each row was scored by a remedy that was fitted without it. The `test` rows
    had no part in fitting or choosing; `test_rows` holds their positions among the rows read.
    """

    remedies: dict[str, Remedy]
    validation: Frontier
    test: Frontier
    test_rows: Tensor
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Mending that chose {self.test.chosen!r} out of {list(self.remedies)}>"

    @property
    def remedy(self) -> Remedy:
        """The chosen one, which may leave the model alone."""
        return self.remedies[str(self.test.chosen)]

    def predict(self, table: Any, **options: Any) -> Any:
        """As :meth:`Remedy.predict`, with the chosen remedy."""
        return self.remedy.predict(table, **options)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the frontier of the test rows."""
        return self.test.plot(ax)

    def to_dict(self) -> dict[str, Any]:
        own, chosen = self.test[OWN], self.test[self.remedy.name]
        return {
            "format": FORMAT,
            "chosen": chosen.name,
            "reason": self.test.reason,
            "needs_group": chosen.needs_group,
            "columns": self.remedy.columns,
            "before": own.to_dict(),
            "after": chosen.to_dict(),
            "test": self.test.to_dict(),
            "validation": self.validation.to_dict(),
            "notes": self.notes,
        }

    def named(self, name: str | None) -> Remedy:
        """The chosen remedy, for None. "shift 4 x0.8" will do for "shift λ=4 ×0.8"."""
        if name is None:
            return self.remedy
        for known, remedy in self.remedies.items():
            if name.casefold() in (known, known.replace("λ=", "").replace("×", "x")):
                return remedy
        raise ValueError(f"there is no remedy {name!r}; choose from {listed(list(self.remedies))}")

    def save(self, folder: Path | str, remedy: str | None = None) -> None:
        """Keep the chosen remedy, or the one named, in a new or empty folder."""
        with claim_empty_folder(Path(folder)):
            self.write(Path(folder), self.named(remedy))

    def write(self, folder: Path, remedy: Remedy) -> None:
        from matplotlib.figure import Figure

        figure = Figure(SIZE, layout="constrained")
        self.plot(figure.add_subplot())
        with atomic(folder / PICTURE) as partial_file:
            figure.savefig(partial_file, format="png", dpi=130)
        report = self.to_dict() | {"saved": remedy.name}
        write_text(folder / REPORT, json.dumps(report, indent=2, allow_nan=False) + "\n")
        remedy.write(folder)


def mend(
    table: Any,
    *,
    label: str,
    group: str | Sequence[str] | None = None,
    logit: str | None = None,
    prob: str | None = None,
    score: str | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    texts: Sequence[str] = (),
    use_group: bool = False,
    max_cost: float = MAX_COST,
    min_count: int = 1,
    coverage: float = COVERAGE,
    seed: int = 0,
    positive: str | None = None,
    label_cut: float | None = None,
    **reading: Any,
) -> Mending:
    """Narrow a finished model's precision gap, if held-out rows show that it can be done.

    Args:
        table: a data frame, a dict of columns or a path. Its rows must be like those met in use,
            and not those that the model was trained on.
        label, group: columns. Several groups are intersected.
        logit, prob, score: the column of the model's score; give one. `score` needs `cut`.
        features: the columns that a correction may read. By default, all that have no other use,
            but for those in `ignore`. `categories` and `texts` name some of those kinds.
        use_group: also try calibration by group, which needs the group to predict.
        max_cost: the most accuracy area to give up.
        min_count: raises the number of flags that a precision must rest on.
        coverage: where each group's rates are reported.
        seed: divides the rows, and starts the corrections.
        reading: `cut`, `unknown_groups`, `identities`, `identity_cut`, `bins`, `weight`,
            `cluster`, `where` and `drop_missing`, as the command's flags.
    """
    goal, given = (
        Goal(max_cost, min_count, coverage),
        {"logit": logit, "prob": prob, "score": score},
    )
    scores = {k.keyword: [x] for k in KINDS.values() if (x := given.get(k.flag)) is not None}
    if len(scores) != 1:
        raise TypeError("give exactly one of logit=, prob= and score=")
    lists = [[x] if isinstance(x, str) else x for x in (features, ignore, categories, texts)]
    for name in reading.keys() & {"unknown_groups", "identities", "bins", "where"}:
        reading[name] = [reading[name]] if isinstance(reading[name], str) else reading[name]
    source, classes = as_source(table), Classes(label_cut, positive)
    rows = Predictions(source, scores=scores, label=label, group=group, classes=classes, **reading)
    for note in rows.notes:
        log.info(note)
    return mend_rows(rows, lists, goal, use_group=use_group, seed=seed)


def mend_rows(
    rows: Predictions,
    named: Sequence[Sequence[str]],
    goal: Goal,
    *,
    use_group: bool,
    seed: int,
    on_progress: Progress = no_progress,
) -> Mending:
    """`named` holds the columns given as features, to ignore, as categories and as texts."""
    truth, seed = Truth.of(rows), whole_number("seed", seed, 0, 2**32 - 1)
    if use_group and (truth.overlap or truth.weights is not None):
        raise ValueError("calibration by group needs one group a row, and takes no weights")
    parts = truth.parts(seed)
    if truth.clusters is not None and len(parts.unique()) <= FOLDS:
        raise ValueError("there are too few clusters to fit on some and test on others")
    seen, tested = (parts != TEST).nonzero()[:, 0], (parts == TEST).nonzero()[:, 0]
    score, logits = _own_score(rows, truth, seen)
    columns, prose, notes = read_features(rows, truth, *named)
    if truth.clusters is not None and (count := len(truth.clusters.unique())) < FEW_CLUSTERS:
        notes.append(f"With only {count} clusters, the intervals and the choice are rough.")
    for note in notes:
        log.info(note)
    features = Features.fit(
        {name: values[seen.numpy()] for name, values in columns.items()},
        {name: [cells[row] for row in seen.tolist()] for name, cells in prose.items()},
    )
    own = Remedy(OWN, score, rows.class_names or [0, 1])
    encoded = features.apply(columns, prose, len(rows))
    trial = _Trial(own, logits, features, encoded, truth, parts, goal, on_progress)

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        points = [point for family in CORRECTIONS for point in trial.corrections(family, seed)]
    points += [trial.calibration(rows.grouping)] if use_group else []
    validation = trial.validation.frontier(points).with_choice()
    test = trial.tested([point.name for point in points]).with_choice(validation)
    remedies = {point.name: trial.remedies[point.name] for point in validation.points}
    return Mending(remedies, validation, test, tested, notes)


def _own_score(rows: Predictions, truth: Truth, seen: Tensor) -> tuple[OwnScore, Tensor]:
    from fairsel_fast.decisions.calibration_maps import Platt, Tally  # SciPy is slow to load.

    keyword, columns = next(iter(rows.score_columns.items()))
    if (cut := KINDS[keyword].usual_cut if rows.cut is None else rows.cut) is None:
        raise ValueError("a score needs its cut, the value above which a row is predicted 1")
    score = OwnScore(keyword, columns, cut)
    centred = score.centred(rows)
    values = centred[seen].numpy()
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.array([-1.0, 1.0])
    # A few huge scores, or the infinite logits of 0 and 1, would flatten the fit.
    low, high = np.quantile(finite, [0.001, 0.999])
    slope = Platt.fit(Tally.of(values.clip(low, high), truth.labels[seen].numpy() == 1)).slope
    if not slope > 0:
        raise ValueError(
            f"the score in {columns[-1]!r} does not rise with label 1, so there is no model to "
            "mend; is it reversed?"
        )
    score = replace(score, slope=slope)
    return score, score.logits(centred)


@dataclass
class _Trial:
    """Fits each remedy once for each fold, on the other folds, and measures it on that fold."""

    own: Remedy
    logits: Tensor
    features: Features
    encoded: Encoded
    truth: Truth
    parts: Tensor
    goal: Goal
    progress: Progress

    def __post_init__(self) -> None:
        self.remedies = {OWN: self.own}
        self.validation = self._yardstick(self.parts != TEST)
        self._on_test: dict[str, Candidate] = {}

    def corrections(self, family: str, seed: int) -> list[Point]:
        """λ doubles until it costs too much. That correction is then scaled down until it fits."""
        smoothing, first, tries = CORRECTIONS[family]
        truth, calibrated = self.truth, self.logits * self.own.score.to_calibrated
        known = truth.labels, truth.groups, len(truth.names), truth.weights
        lessons = Lessons(calibrated, self.encoded, *known, self.features.sizes[1])
        fitted: dict[float | None, list[Correction]] = {}

        def point_at(lam: float) -> Point:
            torch.default_generator.manual_seed(seed)
            fitted[lam] = []
            for fold in range(FOLDS):
                fitted[lam].append(lessons.teach(self._others(fold), lam, smoothing))
                self.progress(f"Fitting {family} λ={lam:g}", fold + 1, FOLDS)
            return self._corrected(fitted[lam], Candidate(f"{family} λ={lam:g}", [], family, lam))

        most = self.goal.max_cost
        points = walk(point_at, first, most, tries, ratio=2.1)
        dear = point = next((each for each in points if each.cost > most), None)
        factor = 1.0
        while dear is not None and point is not None and point.cost > most:
            # The cost grows about as the square of the correction.
            factor = math.floor(100 * factor * math.sqrt(AIM * most / point.cost)) / 100
            if factor < LEAST_FACTOR:
                return points
            scaled = [each.scaled(factor) for each in fitted[dear.lam]]
            point = self._corrected(scaled, Candidate(f"{dear.name} ×{factor:g}", [], family))
        if dear is not None and point is not None:
            points.insert([each.name for each in points].index(dear.name), point)
        return points

    def _corrected(self, by_fold: list[Correction], candidate: Candidate) -> Point:
        """The one to keep is the mean of the folds', which is steadier than any one of them."""
        remedy = partial(replace, self.own, name=candidate.name, features=self.features)
        remedies = [remedy(correction=each) for each in (*by_fold, Correction.mean(by_fold))]
        return self._measured(remedies, candidate)

    def calibration(self, grouping: dict[str, Any]) -> Point:
        from fairsel_fast.decisions.calibrator import GroupCalibrator

        remedies = []
        for rows in map(self._others, range(FOLDS + 1)):
            truth, logits = self.truth.take(rows), self.logits[rows]
            maps = GroupCalibrator().fit(truth.labels, truth.for_metrics(), logits=logits)
            remedies.append(replace(self.own, name=PLATT, calibrator=maps, grouping=grouping))
        return self._measured(remedies, Candidate(PLATT, [], needs_group=True))

    def tested(self, names: Sequence[str]) -> Frontier:
        yardstick = self._yardstick(self.parts == TEST)
        return yardstick.frontier([yardstick.point(self._on_test[name]) for name in names])

    def _others(self, part: int) -> Tensor:
        return ((self.parts != part) & (self.parts != TEST)).nonzero()[:, 0]

    def _measured(self, remedies: Sequence[Remedy], candidate: Candidate) -> Point:
        """`remedies` has, for each part of the rows, the one that was fitted without it."""
        logits, is_test = torch.empty_like(self.logits), self.parts == TEST
        for part, remedy in enumerate(remedies):
            rows = self.parts == part
            groups = self.truth.take(rows).for_metrics()
            logits[rows] = remedy.apply(self.logits[rows], self.encoded.take(rows), groups)
        self.remedies[candidate.name] = remedies[TEST]
        self._on_test[candidate.name] = replace(candidate, logits=[logits[is_test]])
        return self.validation.point(replace(candidate, logits=[logits[~is_test]]))

    def _yardstick(self, rows: Tensor) -> FrontierBuilder:
        truth, own = self.truth.take(rows), Candidate(OWN, [self.logits[rows]])
        weights, clusters, groups = truth.weights, truth.clusters, truth.for_metrics()
        return FrontierBuilder(
            truth.labels, groups, own, self.goal, weights=weights, clusters=clusters
        )
