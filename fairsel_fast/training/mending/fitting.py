"""Finding the harm to mend, fitting remedies for it, and testing them on rows they never saw."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from fairsel_fast.counts.rates import Rate, rate_named
from fairsel_fast.counts.table import Array
from fairsel_fast.data.feature_columns import NamedColumns
from fairsel_fast.data.features import ColumnArrays
from fairsel_fast.data.sources import Progress, no_progress
from fairsel_fast.decisions.fitted_rows import FittedRows, row_keys
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.inputs.scores import KINDS
from fairsel_fast.metrics.uncertainty.harms import Harm, disparities
from fairsel_fast.ops.checks import whole_number
from fairsel_fast.tables.formats.frame import as_source
from fairsel_fast.tables.predictions import Classes, Predictions
from fairsel_fast.training.frontier import COVERAGE, LEAST_COUNT, LEVEL, MAX_COST, Goal
from fairsel_fast.training.mending.corrections import (
    Correction,
    NoCorrection,
    Shift,
    ShiftByFeatures,
    ShiftByGroup,
    membership,
)
from fairsel_fast.training.mending.effects import Effect, Effects
from fairsel_fast.training.mending.features import Features, Prose
from fairsel_fast.training.mending.group_model import GroupModel
from fairsel_fast.training.mending.remedy import OwnScore, Remedy
from fairsel_fast.training.mending.result import OWN, Mending
from fairsel_fast.training.mending.rows import FOLDS, TEST, Labelled, features_of
from fairsel_fast.training.mending.search import Limits, best_shifts

log = logging.getLogger(__name__)
FEW_CLUSTERS = 50
MOST_SHIFTED = 12  # The search takes time in proportion to the groups that it shifts.
MOST_MODEL_ROWS = 100_000  # More rows hardly improve the estimate of the groups.
LEAST_GAIN = 0.1  # A remedy must close this share of the gap.


def mend(
    table: Any,
    *,
    label: str,
    group: str | Sequence[str] | None = None,
    logit: str | None = None,
    prob: str | None = None,
    score: str | None = None,
    cut: float | None = None,
    rate: str | None = None,
    use_group: bool = False,
    features: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    texts: str | Sequence[str] = (),
    max_cost: float = MAX_COST,
    min_count: int = 1,
    coverage: float = COVERAGE,
    seed: int = 0,
    positive: str | None = None,
    label_cut: float | None = None,
    unknown_groups: str | Sequence[str] = (),
    identities: str | Sequence[str] = (),
    identity_cut: float | None = None,
    bins: str | Sequence[str] = (),
    weight: str | None = None,
    cluster: str | None = None,
    where: str | Sequence[str] = (),
    drop_missing: bool = False,
) -> Mending:
    """Narrow the harm that an audit of a finished model finds first, or the gap in one rate.

    Args:
        table: a data frame, a dict of columns or a path. Its rows must be like those met in use,
            and not those that the model was trained on.
        label, group: columns. Several groups are intersected.
        logit, prob, score: the column of the model's score; give one. `score` needs `cut`.
        rate: the rate whose gap to narrow, whatever that does to the other gaps. By default it is
            the rate of the audit's first harm, and no gap may grow past the largest before.
        use_group: also try remedies that need each row's group at prediction time.
        features: the columns that a remedy may read. By default they are all that have no other
            use, except ids, times, protected attributes and those in `ignore`. `categories` and
            `texts` name features of those kinds.
        max_cost: the most accuracy area to give up.
        min_count: raises the number of rows that a group's rate must rest on to count in a gap.
        coverage: gaps are narrowed at this coverage, and with nothing deferred.
        seed: divides the rows into those to fit on and those to test on.

    The other keywords say how the table is read, as the command's flags of the same names do.
    """
    goal, given = (
        Goal(max_cost, min_count, coverage),
        {"logit": logit, "prob": prob, "score": score},
    )
    scores = {k.keyword: [x] for k in KINDS.values() if (x := given.get(k.flag)) is not None}
    if len(scores) != 1:
        raise TypeError("give exactly one of logit=, prob= and score=")
    rows = Predictions(
        as_source(table),
        scores=scores,
        label=label,
        group=group,
        cut=cut,
        classes=Classes(label_cut, positive),
        unknown_groups=_listed(unknown_groups),
        identities=_listed(identities),
        identity_cut=identity_cut,
        bins=_listed(bins),
        weight=weight,
        cluster=cluster,
        where=_listed(where),
        drop_missing=drop_missing,
    )
    for note in rows.notes:
        log.info(note)
    named = NamedColumns(*map(_listed, (features, ignore, categories, texts)))
    return mend_rows(rows, named, goal, rate=rate, use_group=use_group, seed=seed)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def mend_rows(
    rows: Predictions,
    named: NamedColumns,
    goal: Goal,
    *,
    rate: str | None,
    use_group: bool,
    seed: int,
    on_progress: Progress = no_progress,
) -> Mending:
    asked = None if rate is None else rate_named(rate)
    if asked is not None and asked.counts_deferrals and goal.coverage == 1:
        raise ValueError(f"a coverage of 1 defers no row, so it has no gap in {asked.name} to mend")
    labelled = Labelled.of(rows)
    parts = labelled.parts(whole_number("seed", seed, 0, 2**32 - 1))
    if labelled.clusters is not None and len(parts.unique()) <= FOLDS:
        raise ValueError("there are too few clusters to fit on some and test on others")
    fitted, tested = (parts != TEST).nonzero()[:, 0], (parts == TEST).nonzero()[:, 0]
    score, logits = _own_score(rows, labelled, fitted)
    (columns, prose, _), notes = features_of(rows, labelled, named)
    if labelled.clusters is not None and (count := len(labelled.clusters.unique())) < FEW_CLUSTERS:
        notes.append(f"With only {count} clusters, the intervals and the choice are rough.")
    for note in notes:
        log.info(note)

    harm, other_harm = _harm_to_mend(labelled, logits, goal.coverage, asked)
    validation = Effects(labelled.take(fitted), logits[fitted], goal, harm)
    test = Effects(labelled.take(tested), logits[tested], goal, harm, len(tested) / len(fitted))
    own = Remedy(OWN, score, rows.class_names or [0, 1], NoCorrection())
    mending = Mending(
        remedies={OWN: own},
        validation={OWN: validation.with_intervals(logits[fitted])},
        test={OWN: test.with_intervals(logits[tested])},
        test_rows=tested,
        goal=goal,
        harm=harm,
        other_harm=other_harm,
        rate=asked if harm is None else harm.rate,
        is_guarded=asked is None,
        notes=notes,
    )
    if harm is None or harm.group not in validation.own.groups:
        return mending

    shifted = _groups_to_shift(validation.own, harm)
    members = membership(labelled.groups, shifted)
    families = []
    if columns or prose:
        families.append(_by_features(columns, prose, shifted, members, parts))
    if use_group:
        by_group = partial(ShiftByGroup, shifted, grouping=rows.grouping)
        families.append(_Family("shift by group", members, by_group))
    own = replace(own, fitted_rows=FittedRows.of(row_keys([logits.numpy()]), fitted.numpy()))
    limits = Limits(validation.own, harm, goal.max_cost, guarded=asked is None)
    for done, family in enumerate(families):
        on_progress("Fitting remedies", done, len(families))
        seen = family.membership[fitted]
        for name, shift in best_shifts(validation, logits[fitted], seen, score.unit, limits):
            name, mended = f"{name} {family.name}", shift(logits, family.membership)
            effect = validation.with_intervals(mended[fitted])
            objection = limits.objection(effect) or _too_little_gain(effect, validation.own, harm)
            mending.remedies[name] = replace(own, name=name, correction=family.correction(shift))
            mending.validation[name] = replace(effect, objection=objection)
            mending.test[name] = replace(test.with_intervals(mended[tested]), objection=objection)
            mending.leans_on[name] = family.leans_on(shift)
        on_progress("Fitting remedies", done + 1, len(families))
    return mending


def _own_score(rows: Predictions, labelled: Labelled, fitted: Tensor) -> tuple[OwnScore, Tensor]:
    from fairsel_fast.decisions.calibration_maps import Platt, Tally  # SciPy is slow to load.

    keyword, columns = next(iter(rows.score_columns.items()))
    if (cut := KINDS[keyword].usual_cut if rows.cut is None else rows.cut) is None:
        raise ValueError("a score needs its cut, the value above which a row is predicted 1")
    score = OwnScore(keyword, columns, cut)
    centred = score.centred(rows)
    values = centred[fitted].numpy()
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.array([-1.0, 1.0])
    # A few huge scores, or the infinite logits of 0 and 1, would flatten the fit.
    low, high = np.quantile(finite, [0.001, 0.999])
    slope = Platt.fit(Tally.of(values.clip(low, high), labelled.labels[fitted].numpy() == 1)).slope
    if not slope > 0:
        raise ValueError(
            f"the score in {columns[-1]!r} does not rise with label 1, so there is no model to "
            "mend; is it reversed?"
        )
    score = replace(score, slope=slope)
    return score, score.logits(centred)


def _harm_to_mend(
    labelled: Labelled, logits: Tensor, coverage: float, asked: Rate | None
) -> tuple[Harm | None, Harm | None]:
    """The harm to mend; or else None, and any harm of deferral, which is mended only if asked.

    All the rows have a say in this, so that it is the harm which an audit of the file names first.
    """
    compared = disparities(
        labelled.inputs(logits), coverage, LEVEL, [asked.name] if asked else None
    )
    first = next(iter(compared.distinct_harms()), None)
    if asked is None and first is not None and first.rate.counts_deferrals:
        return None, first
    if asked is not None and first is None and (compared.high < 0).any():
        # One group does better than the rest beyond chance, so the gap is real.
        first = compared.at(*divmod(int(np.nanargmax(compared.low)), len(compared.groups)))
    if asked is not None and asked.two_sided and first is not None and first.difference > 0:
        # A group that is flagged more often than the rest leaves another that is flagged less.
        first = compared.at(*divmod(int(np.nanargmin(compared.high)), len(compared.groups)))
    return first, None


def _groups_to_shift(own: Effect, harm: Harm) -> list[GroupName]:
    """The harmed group, and those whose rate differs most clearly from that of all rows."""
    rate = own.rates.index(harm.rate)
    values, rows = own.values[:, rate], own.rows[:, rate]
    clearness = np.nan_to_num(abs(values - values[:, -1:]) * np.sqrt(rows)).max(0)[:-1]
    clearest = [own.groups[at] for at in np.argsort(-clearness) if rows[0, at] >= LEAST_COUNT]
    chosen = list(dict.fromkeys([harm.group, *clearest]))[:MOST_SHIFTED]
    return [name for name in own.groups if name in chosen]


@dataclass(frozen=True)
class _Family:
    """A way to tell each row's groups, and the correction that applies a shift in that way."""

    name: str
    membership: Array
    correction: Callable[[Shift], Correction]
    leans_on: Callable[[Shift], dict[str, float]] = lambda shift: {}


def _by_features(
    columns: ColumnArrays, prose: Prose, groups: list[GroupName], members: Array, parts: Tensor
) -> _Family:
    """Each fold's groups are estimated by a model that never saw it, as new rows' will be."""
    fitted = (parts != TEST).nonzero()[:, 0].numpy()
    features = Features.fit(
        {name: values[fitted] for name, values in columns.items()},
        {name: [cells[row] for row in fitted.tolist()] for name, cells in prose.items()},
    )
    matrix = features.matrix(features.apply(columns, prose, len(parts)))
    models = []
    for fold in range(FOLDS):
        others = np.random.RandomState(0).permutation(fitted[parts.numpy()[fitted] != fold])
        others = np.sort(others[:MOST_MODEL_ROWS])
        models.append(GroupModel.fit(matrix[others], members[others]))
    models.append(GroupModel.mean(models))
    estimated = np.empty_like(members)
    for part, model in enumerate(models):
        own = (parts == part).numpy()
        estimated[own] = model(matrix[own])

    def leans_on(shift: Shift) -> dict[str, float]:
        """Each feature's share of the variation in the move, to first order."""
        pull = models[TEST].weights @ (shift.move * (estimated * (1 - estimated)).mean(0))
        sample, owners = matrix[fitted[:: -(-len(fitted) // 10_000)]], features.owners()
        spread = {name: np.var(sample @ (pull * (owners == name))) for name in features.columns}
        total = max(sum(spread.values()), 1e-300)
        return {name: float(spread[name] / total) for name in sorted(spread, key=spread.get)[::-1]}  # type: ignore[arg-type]

    correction = partial(ShiftByFeatures, groups, features=features, model=models[TEST])
    return _Family("shift", estimated, correction, leans_on)


def _too_little_gain(effect: Effect, own: Effect, harm: Harm) -> str | None:
    if effect.mean_gap(harm.rate) > (1 - LEAST_GAIN) * own.mean_gap(harm.rate):
        return "hardly narrows the gap"
    if not any(low > 0 for _, (low, _) in effect.improved):
        return "helps the harmed group only within noise"
    return None if any(low > 0 for _, (low, _) in effect.narrowed) else "gains within noise"
