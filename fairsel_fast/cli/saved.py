"""Using a saved rule or calibrator. Its settings fill in the flags that were left out, and a flag
that contradicts them is refused."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from fairsel_fast.cli.columns import Columns
from fairsel_fast.cli.errors import errors_in_flags, flag_of
from fairsel_fast.cli.output import warn
from fairsel_fast.common.atomic import new_file
from fairsel_fast.common.wording import exact, listed

if TYPE_CHECKING:
    from fairsel_fast.counts.inputs import RuleDecisions
    from fairsel_fast.decisions.calibrator import GroupCalibrator
    from fairsel_fast.decisions.origin import Origin, ScoreColumns
    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.inputs.scores import ScoreKind
    from fairsel_fast.report.audit.summary import Summary
    from fairsel_fast.tables.predictions import Predictions

AnyColumns = TypeVar("AnyColumns", bound=Columns)
_CHANCES = "label_chance", "to_label"
_GROUPING = "group", "identity", "unknown_group", "identity_cut", "by_label", "bins"


def origin_of(columns: Columns, predictions: "Predictions") -> "Origin":
    from fairsel_fast.decisions.origin import Origin, model_digest

    named = {name: getattr(columns, name) for name in (*_GROUPING, "label_cut", "cluster")}
    given: dict[str, Any] = {
        name: tuple(x) if isinstance(x, list) else x for name, x in named.items()
    }
    has_words = columns.positive is not None or bool(columns.classes)
    is_of_run = predictions.path.name == "predictions.csv"
    return Origin(
        label=predictions.label,
        **{name: value for name, value in given.items() if value is not None},
        classes=tuple(predictions.class_names or ()) if has_words else (),
        model=model_digest(predictions.path.parent) if is_of_run else None,
    )


def refuse_fitted_rows(predictions: "Predictions") -> None:
    from fairsel_fast.decisions.fitted_rows import COLUMN

    if predictions.has_column(COLUMN):
        raise ValueError(
            f"{predictions.path} has the column {COLUMN!r}: a calibrator, remedy or model was "
            "fitted on some of these rows, so a test on them would pass too easily. Apply it to "
            "rows that it never saw, and use those. To test the original scores, use the original "
            "file."
        )


def save_new(made: "ThresholdRule | GroupCalibrator", path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_file(path) as partial:
        made.save(partial)


@dataclass(frozen=True)
class Saved:
    """What a saved file knows of the rows that it was made on. Older files know less."""

    noun: ClassVar[str]

    kind: "ScoreKind | None"
    cut: float | None
    scores: "ScoreColumns"
    origin: "Origin | None"

    def columns(self, given: AnyColumns) -> AnyColumns:
        """With the flags for the scores and the classes filled in."""
        return replace(given, **self._score_flags(given), **self._class_flags(given))

    def read(self, file: Path, columns: Columns, **options: Any) -> "Predictions":
        from fairsel_fast.decisions.origin import check_column_order

        predictions = columns.read(file, **options)
        check_column_order(self.scores, predictions.score_columns, self.noun)
        for keyword, names in predictions.score_columns.items():
            before = list(self.scores.get(keyword, names))
            if before != names and all(map(predictions.has_column, before)):
                warn(f"the {self.noun} was made for {listed(before)}, not {listed(names)}.")
        return predictions

    def with_groups(self, given: AnyColumns, file: Path, *, same: bool = False) -> AnyColumns:
        """With the saved groups if none are named. `same` refuses others, unless just renamed."""
        if (origin := self.origin) is None or given.each:
            return given
        values = ((name, getattr(origin, name)) for name in _GROUPING)
        saved: dict[str, Any] = {name: list(x) if isinstance(x, tuple) else x for name, x in values}
        own, named = (
            [*origin.group, *origin.identity],
            [*(given.group or ()), *(given.identity or ())],
        )
        if not named and own and not self._finds(replace(given, **saved), file):
            return self._without_groups(given, file, own)
        if named and not _are_same(named, own):
            if same and (not own or self._finds(replace(given, **saved), file)):
                groups = f"the groups in {listed(own)}" if own else "all rows together"
                raise ValueError(
                    f"the {self.noun} was made for {groups}, not for {listed(named)}; "
                    f"leave out --{'group' if given.group else 'identity'}{self._other_groups}"
                )
            return given
        for name in _GROUPING[2:]:
            if getattr(given, name) in (None, False, [], ()):
                continue
            if same and name != "unknown_group" and getattr(given, name) != saved[name]:
                how = "with another" if saved[name] else "without"
                raise ValueError(f"the {self.noun} was made {how} {flag_of(name)}; leave it out")
            saved[name] = getattr(given, name)
        saved["by_label"] &= given.has_labels
        return replace(given, **saved)

    _other_groups: ClassVar[str] = ""

    def _finds(self, columns: Columns, file: Path) -> bool:
        return columns.has_groups(file) or (
            columns.join is not None and _has(columns.join, [*(columns.group or ())])
        )

    def _without_groups(self, given: AnyColumns, file: Path, own: list[str]) -> AnyColumns:
        raise ValueError(
            f"the {self.noun} was made for the groups in {listed(own)}, which {file} lacks; "
            "if they were renamed, name them with --group"
        )

    def _score_flags(self, given: Columns) -> dict[str, Any]:
        if (kind := self.kind) is None:
            return {}
        named, saved = given.score_kinds(), self.scores
        filled: dict[str, Any] = {}
        if not named and kind.keyword in saved:
            names = list(saved[kind.keyword])
            filled[kind.flag] = names if kind.has_odds else names[0]
        elif [each.keyword for each in named] != [kind.keyword]:
            return self._other_kind(given)
        if given.prediction is None and "predictions" in saved:
            filled["prediction"] = saved["predictions"][0]
        has_predictions = given.prediction is not None or "prediction" in filled
        if kind.companion and has_predictions != kind.has_classes:
            flag = "--prediction COL" if kind.has_classes else "--correct COL, or with nothing"
            raise ValueError(f"the {self.noun}'s confidence goes with {flag}")
        return filled | self._cut_flag(given, self.cut, kind)

    def _cut_flag(self, given: Columns, cut: float | None, kind: "ScoreKind") -> dict[str, Any]:
        if given.cut is not None and cut is not None and given.cut != cut:
            raise ValueError(f"the {self.noun}'s cut is {exact(cut)}, not {exact(given.cut)}")
        return {} if cut in (None, kind.usual_cut) else {"cut": cut}

    def _other_kind(self, given: Columns) -> dict[str, Any]:
        assert self.kind is not None
        raise ValueError(
            f"the {self.noun} is in units of {self.kind.keyword}; "
            f"name their column with --{self.kind.flag}"
        )

    def _class_flags(self, given: Columns) -> dict[str, Any]:
        """Classes may have been renamed, but one that keeps its name must keep its number."""
        if (origin := self.origin) is None or origin.label is None:
            return {}
        if None not in (given.label_cut, origin.label_cut) and given.label_cut != origin.label_cut:
            raise ValueError(f"the {self.noun} was made with --label-cut {origin.label_cut}")
        words = dict(enumerate(given.classes or ()))
        words |= {} if given.positive is None else {1: given.positive}
        before = list(origin.classes) or list(map(str, range(max(len(words), 2))))
        for index, word in words.items():
            if word.strip() in before and (place := before.index(word.strip())) != index:
                raise ValueError(
                    f"the {self.noun} was made with {word!r} as class {place}, not class {index}; "
                    f"leave out {'--class' if given.classes else '--positive'}"
                )
        if words or given.label_cut is not None:
            return {}
        is_renamed = (given.label or origin.label).casefold() != origin.label.casefold()
        if is_renamed and (origin.classes or origin.label_cut is not None):
            how = f"the classes {listed(origin.classes)}" if origin.classes else ""
            warn(
                f"{given.label!r} is read as the {self.noun}'s {origin.label!r} was, with "
                f"{how or f'--label-cut {origin.label_cut:g}'}. If it holds 0 and 1, "
                "add --positive 1."
            )
        if origin.classes[:1] == tuple(f"not {word}" for word in origin.classes[1:]) != ():
            return {"positive": origin.classes[1]}  # The other word never occurred.
        return {"classes": list(origin.classes) or None, "label_cut": origin.label_cut}


def _are_same(named: list[str], own: list[str]) -> bool:
    """A tally saves each column's own name, where a flag may hold a list or a pattern."""
    from fairsel_fast.tables.header import ColumnNames

    if sorted(map(str.casefold, named)) == sorted(map(str.casefold, own)):
        return True
    with suppress(ValueError):
        return sorted(ColumnNames(own).matching(named)) == sorted(own)
    return False


def _has(file: Path, names: list[str]) -> bool:
    from fairsel_fast.tables.table import Table

    return all(map(Table(file, [], optional=names).has, names))


@dataclass(frozen=True)
class SavedCalibrator(Saved):
    noun = "calibrator"

    calibrator: "GroupCalibrator"

    @classmethod
    def of(cls, calibrator: "GroupCalibrator") -> Self:
        scores = calibrator.columns or {}
        return cls(calibrator.kind, calibrator.cut, scores, calibrator.origin, calibrator)

    def _other_kind(self, given: Columns) -> dict[str, Any]:
        """The maps read logits and probabilities alike, but one column cannot hold both."""
        assert self.kind is not None
        named = given.score_kinds()
        if len(named) == 1 and named[0].has_odds and self.kind.has_odds:
            names = given.score_columns()[named[0].keyword]
            if list(self.scores.get(self.kind.keyword, ())) != list(names):
                return {}
        return super()._other_kind(given)


@dataclass(frozen=True)
class SavedRule(Saved):
    noun = "rule"
    _other_groups = ", or name the limits to check with --limit"

    path: Path
    rule: "ThresholdRule"

    @classmethod
    def load(cls, path: Path) -> Self:
        from fairsel_fast.decisions.rule import ThresholdRule

        return cls.of(ThresholdRule.load(path), path)

    @classmethod
    def of(cls, rule: "ThresholdRule", path: Path = Path()) -> Self:
        return cls(rule.scale.kind, rule.cut, rule.columns or {}, rule.origin, path, rule)

    def by_argument(self, predictions: "Predictions") -> dict[str, Any]:
        """The keyword `by` for these rows, if the rule's cut-offs differ by a column."""
        if self.rule.by is None:
            return {}
        if self.rule.by_column is None:
            raise ValueError(
                "the rule's cut-offs differ by a column whose name it does not know; "
                'give `fairsel threshold` --by COL, or set "by_column" in the rule\'s file'
            )
        column = predictions.text_column(self.rule.by_column)
        for note in self.rule.fallback_notes(list(map(str, column.names))):
            warn(note)
        return {"by": column}

    def chance_arguments(
        self, predictions: "Predictions", columns: Columns, named: str | None
    ) -> dict[str, Any]:
        """The columns that a spot check wrote, or the one that --label-chance names."""
        from fairsel_fast.decisions.watching.labelling import LABEL_CHANCE, TO_LABEL

        if named is not None and not columns.has_labels:
            raise ValueError("--label-chance needs --label COL")
        if named is None and not (predictions.has_column(LABEL_CHANCE) and columns.has_labels):
            self._check_unmatched(predictions, columns)
            return {}
        chances = {LABEL_CHANCE: predictions.number_column(named or LABEL_CHANCE)}
        if (named or LABEL_CHANCE) == LABEL_CHANCE and predictions.has_column(TO_LABEL):
            return chances | {TO_LABEL: predictions.number_column(TO_LABEL)}
        return chances

    def _check_unmatched(self, predictions: "Predictions", columns: Columns) -> None:
        """Rows that a join left out may be those of one decision, as a reviewers' file has them."""
        import numpy as np

        from fairsel_fast.decisions.watching.labelling import Labelling

        kept = predictions.table.taken
        if not columns.drop_unmatched or kept is None or columns.weight is not None:
            return
        every = columns.read(predictions.path, labels=False, groups=False)
        places = np.arange(len(every)) if every.table.taken is None else every.table.taken
        decisions = self.rule.decide(**every.arguments | self.by_argument(every))
        labelling = Labelling.of(decisions, np.isin(places, kept), None, None)
        if labelling is not None and labelling.lacking:
            raise ValueError(
                f"the rows that {columns.join} holds depend on the rule's decisions: "
                f"{'; '.join(labelling.lacking.values())}. Label a --spot-check of the others."
            )

    def with_clusters(self, given: AnyColumns, file: Path) -> AnyColumns:
        name, certificate = self.origin and self.origin.cluster, self.rule.certificate
        if given.cluster is None and name and _has(file, [name]):
            return replace(given, cluster=name)
        if given.cluster is None and (name or (certificate and certificate.clusters)):
            warn("the rule was made for clusters; without --cluster, rows count as independent.")
        return given

    def _without_groups(self, given: AnyColumns, file: Path, own: list[str]) -> AnyColumns:
        """New rows often lack them. With labels, all rows together could hide a broken limit."""
        if given.has_labels:
            return super()._without_groups(given, file, own)
        warn(f"{file} lacks the groups in {listed(own)}, so all rows are taken together.")
        return given


@dataclass(frozen=True)
class AuditedRule:
    """What `fairsel audit --rule` does beyond an audit of the model."""

    saved: SavedRule

    @classmethod
    def load(cls, path: Path, *, clashes: dict[str, bool]) -> "AuditedRule":
        """`clashes` says, for each flag that the rule overrides, whether it was given."""
        for flag in filter(clashes.get, clashes):
            raise ValueError(f"{flag} does not go with --rule, whose own decisions are audited")
        return cls(SavedRule.load(path))

    def columns(self, given: AnyColumns, file: Path) -> AnyColumns:
        saved = self.saved
        return saved.with_clusters(saved.with_groups(saved.columns(given), file), file)

    def positive_class(self, given: str | None) -> str:
        return str(self.saved.rule.positive_class) if given is None else given

    def decisions(
        self, predictions: "Predictions", columns: Columns, label_chance: str | None
    ) -> "RuleDecisions":
        """If only some rows have labels, `predictions` gets weights from their chances."""
        from fairsel_fast.decisions.origin import check_column_order

        saved = self.saved
        check_column_order(saved.rule.columns, predictions.score_columns, "rule")
        arguments = predictions.arguments | saved.by_argument(predictions)
        chances = saved.chance_arguments(predictions, columns, label_chance)
        with errors_in_flags(predictions):
            decisions = saved.rule.decisions_for(arguments, *map(chances.get, _CHANCES))
        if arguments.get("weights") is not predictions.weights:
            predictions.labels = arguments[columns.outcome]
            predictions.weights = arguments["weights"].numpy()
            used = (predictions.weights > 0).sum()
            warn(f"{used:,} rows have a label to use. Each is weighted by its chance of one.")
        return decisions

    def applied_to(self, summary: "Summary", decisions: "RuleDecisions") -> "Summary":
        """`summary` is the audit of the model whose scores the rule decided on."""
        rule = self.saved.rule
        if summary.inputs.tested_classes != [rule.positive_class]:
            flagged = summary.class_name(rule.positive_class)
            raise ValueError(f"the rule flags class {flagged}; leave out --positive-class")
        assert rule.threshold is not None
        summary = summary.under_rule(decisions, rule.threshold)
        return replace(summary, name=f"{summary.name} under {self.saved.path.name}")
