"""The audit of what one rule decides, rather than of a threshold that the audit picks."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

from fairsel_fast.decisions.scale import Scored
from fairsel_fast.metrics.audit import Audit
from fairsel_fast.metrics.summary import Figures
from fairsel_fast.metrics.uncertainty.harms import Disparities, Harm

AnyFigures = TypeVar("AnyFigures", bound=Figures)
_ANY_COVERAGE = 1e-12  # The accepted rows are tied, so the least coverage takes in all of them.


@dataclass(frozen=True, eq=False, repr=False)
class RuleDisparities(Disparities):
    """The figures with nothing deferred are there to compare with, and are no harm of the rule."""

    def harms(self, above: float = 0.0) -> list[Harm]:
        reached = min(rate.coverage for rate in self.rates)
        return [harm for harm in super().harms(above) if harm.coverage == reached]


class Deployed:
    """Decided rows, as an audit whose only threshold is the rule's.

    `options` are the keywords of :class:`Audit`, but for the scores.
    """

    def __init__(self, rows: Scored, accepted: Tensor, **options: Any) -> None:
        if not accepted.any():
            raise ValueError("the rule defers every one of these rows, so it decides none to audit")
        if rows.scale.kind.has_classes:
            options |= {
                "predictions": rows.predictions,
                "positive_class": rows.scale.positive_class,
            }
        else:
            options |= {"correct": rows.given.companion, "labels": None}
        self._audit = Audit(confidence=accepted.float(), **options)

    def disparities(self, level: float = 0.95) -> Disparities:
        return RuleDisparities(**vars(self._audit.disparities(_ANY_COVERAGE, level)))

    def in_place_of_point(self, figures: AnyFigures, threshold: float) -> AnyFigures:
        """A model's audit, with the rule's decisions where it had those of one coverage."""
        figures = figures.decided_by(self._audit, _ANY_COVERAGE, threshold)
        return replace(figures, disparities=self.disparities(figures.level))
