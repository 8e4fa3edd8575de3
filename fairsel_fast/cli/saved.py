"""Using a saved rule: its own settings fill in the flags that were left out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fairsel_fast.cli.columns import Columns
from fairsel_fast.cli.errors import errors_in_flags

if TYPE_CHECKING:
    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.report.audit.summary import AuditSummary
    from fairsel_fast.tables.predictions import Predictions

AnyColumns = TypeVar("AnyColumns", bound=Columns)


def columns_for(rule: "ThresholdRule", columns: AnyColumns) -> AnyColumns:
    """The score flags that the user gave, or else those that the rule was made with."""
    kind, named, saved = rule.scale.kind, columns.score_kinds(), rule.columns or {}
    if named != [kind] and (named or rule.kind not in saved):
        raise ValueError(
            f"the rule is in units of {rule.kind}; name their column with --{kind.flag}"
        )
    filled: dict[str, Any] = {}
    if not named:
        filled[kind.flag] = list(saved[rule.kind]) if kind.has_odds else saved[rule.kind][0]
    if columns.prediction is None and kind.companion and kind.companion in saved:
        filled["prediction"] = saved[kind.companion][0]
    if columns.cut is None and rule.cut != kind.usual_cut:
        filled["cut"] = rule.cut
    return replace(columns, **filled)


@dataclass(frozen=True)
class AuditedRule:
    """What `fairsel audit --rule` does beyond an audit of the model."""

    path: Path
    rule: "ThresholdRule"

    @classmethod
    def load(cls, path: Path, *, clashes: dict[str, bool]) -> "AuditedRule":
        """`clashes` says, for each flag that the rule overrides, whether it was given."""
        from fairsel_fast.decisions.rule import ThresholdRule

        for flag in filter(clashes.get, clashes):
            raise ValueError(f"{flag} does not go with --rule, whose own decisions are audited")
        return cls(path, ThresholdRule.load(path))

    def columns(self, given: AnyColumns) -> AnyColumns:
        return columns_for(self.rule, given)

    def positive_class(self, given: str | None) -> str:
        return str(self.rule.positive_class) if given is None else given

    def applied_to(
        self, summary: "AuditSummary", predictions: "Predictions", settings: dict[str, Any]
    ) -> "AuditSummary":
        """`summary` is the model's audit, and `settings` the keywords that made its `Audit`."""
        if summary.audit.tested_classes != [self.rule.positive_class]:
            flagged = summary.audit.class_name(self.rule.positive_class)
            raise ValueError(f"the rule flags class {flagged}; leave out --positive-class")
        with errors_in_flags(predictions):
            deployed = self.rule.deployed(**predictions.arguments, **settings)
        assert self.rule.threshold is not None
        summary = deployed.in_place_of_point(summary, self.rule.threshold)
        return replace(summary, name=f"{summary.name} under {self.path.name}")
